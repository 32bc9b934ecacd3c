"""Quantises a pretrained language model in each scheme, and prints its size, its speed, its perplexity and some text.

Needs transformers. It runs on the GPU in bf16 if there is one, and otherwise on the CPU in f32.
"""

import argparse
import copy
import math
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import cast

import torch
from torch import Tensor
from torch.nn import Module
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationMixin

import epigemm.nn

SCHEMES = ["w8a16", "fp8-weights", "w8a8", "fp8", "fp8-block", "w4a16", "nvfp4", "nf4", "mxfp4", "w4a8"]
WINDOW = 512


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder")
    parser.add_argument("--schemes", nargs="+", default=SCHEMES)
    parser.add_argument("--text", type=Path, help="for the perplexity; by default, Python's language reference")
    parser.add_argument("--tokens", type=int, default=16 * WINDOW, help="how much of the text to read")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--new-tokens", type=int, default=24)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def mebibytes(module: Module) -> float:
    return sum(x.nbytes for x in (*module.parameters(), *module.buffers())) / 2**20


def read(model: Module, text: Tensor) -> tuple[float, float]:
    """The perplexity, and the tokens read in a second."""
    windows = [window for window in torch.split(text, WINDOW, -1) if window.numel() > 1]
    for window in windows[:1] + windows[-1:] if text.is_cuda else ():  # which compiles the kernels
        model(window, labels=window).loss.item()
    start = time.perf_counter()
    total = sum(model(window, labels=window).loss.item() * (window.numel() - 1) for window in windows)
    seconds = time.perf_counter() - start
    return math.exp(total / sum(window.numel() - 1 for window in windows)), text.numel() / seconds


def write(model: Module, prompt: Tensor, count: int) -> tuple[list[int], float]:
    """The most likely tokens after the prompt, and how many are written in a second."""

    def generate(count: int) -> list[int]:
        mask, generator = torch.ones_like(prompt), cast(GenerationMixin, model)
        tokens = generator.generate(
            prompt, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, do_sample=False
        )
        return cast(Tensor, tokens)[0, -count:].tolist()

    generate(2)
    start = time.perf_counter()
    return generate(count), count / (time.perf_counter() - start)


@torch.no_grad()
def main() -> None:
    args = arguments()
    dtype = torch.float32 if args.device == "cpu" else torch.bfloat16
    original: Module = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    source = args.text.read_text(encoding="utf-8") if args.text else "\n".join(topics.values())
    text = tokenizer(source, return_tensors="pt", truncation=True, max_length=args.tokens).input_ids.to(args.device)
    prompt = tokenizer(args.prompt, return_tensors="pt").input_ids.to(args.device)
    if text.numel() < 2:
        raise SystemExit("the text must have at least two tokens")

    print(f"{args.model} in {dtype} on {args.device}, {text.numel()} tokens")
    print(f"{'scheme':<10}{'MiB':>8}{'perplexity':>12}{'change':>9}{'read/s':>9}{'written/s':>11}  {args.prompt} ...")
    baseline = None
    for scheme in [None, *args.schemes]:
        model = copy.deepcopy(original).to(args.device)
        if scheme:
            epigemm.nn.quantize_model(model, scheme)
        (perplexity, reading), (written, writing) = read(model, text), write(model, prompt, args.new_tokens)
        baseline = baseline or perplexity
        print(
            f"{scheme or 'original':<10}{mebibytes(model):>8.1f}{perplexity:>12.3f}{perplexity / baseline - 1:>+9.1%}"
            f"{reading:>9.0f}{writing:>11.1f}  {tokenizer.decode(written)!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
