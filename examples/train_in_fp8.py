"""Fine-tunes a pretrained language model in bf16 and in FP8, on the same batches, and prints their losses side by side.

Needs transformers. The parameters are f32, under autocast. It runs on the GPU if there is one.
"""

import argparse
import contextlib
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import epigemm.nn

HELD_OUT_WINDOWS = 8
REPORTS = 4


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder")
    parser.add_argument("--schemes", nargs="+", default=["fp8", "fp8-block"])
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--tokens", type=int, default=256, help="of each step")
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


class WideProducts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Sums bf16 products by the f32 kernels, which on a CPU without bf16 instructions are many times as fast."""

    def __torch_dispatch__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Tensor, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func is torch.ops.aten.mm.default and args[0].dtype == torch.bfloat16:
            return torch.mm(args[0].float(), args[1].float()).bfloat16()
        return func(*args, **kwargs or {})


def loss_of(model: Module, window: Tensor) -> Tensor:
    with torch.autocast(window.device.type, torch.bfloat16):
        loss: Tensor = model(window, labels=window, use_cache=False).loss
    return loss


@torch.no_grad()
def mean_loss(model: Module, windows: Tensor) -> float:
    return sum(loss_of(model.eval(), window).item() for window in windows) / len(windows)


def train(model: Module, windows: Tensor, rate: float) -> list[float]:
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), rate, fused=True), []
    for window in windows:
        loss = loss_of(model, window)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    args = arguments()
    source = args.text.read_text(encoding="utf-8") if args.text else "\n".join(dict.fromkeys(topics.values()))
    text = AutoTokenizer.from_pretrained(args.model)(source, return_tensors="pt", verbose=False).input_ids[0]
    count = len(text) // args.tokens
    if args.steps < REPORTS or count < args.steps + HELD_OUT_WINDOWS:
        raise SystemExit(f"it takes at least {REPORTS} steps, and the text has enough for {count - HELD_OUT_WINDOWS}")
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    windows = text[: count * args.tokens].view(count, 1, args.tokens)[order].to(args.device)
    held_out, trained_on = windows[-HELD_OUT_WINDOWS:], windows[: args.steps]

    print(f"{args.model} on {args.device}: the mean loss in each of {REPORTS} parts of {args.steps} steps")
    for scheme in [None, *args.schemes]:
        torch.manual_seed(0)
        model: Module = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
        if scheme:
            epigemm.nn.quantize_model(model, scheme, train=True)
        with WideProducts() if args.device == "cpu" else contextlib.nullcontext():  # type: ignore[no-untyped-call]
            before = mean_loss(model.to(args.device), held_out)
            parts = torch.tensor(train(model, trained_on, args.rate)).tensor_split(REPORTS)
            after = mean_loss(model, held_out)
        losses = "".join(f"{part.mean():8.3f}" for part in parts)
        print(f"{scheme or 'bf16':<10}{losses}   held out: {before:.3f} before, {after:.3f} after", flush=True)


if __name__ == "__main__":
    main()
