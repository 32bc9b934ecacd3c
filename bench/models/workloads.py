"""The models that are timed. Each has the widths of a published one, and few layers so that it compiles quickly."""

from dataclasses import dataclass, replace

from .sizes import TINY, Sizes

EAGER, INDUCTOR, OURS = "eager", "inductor", "epigemm"
TORCHAO = "torchao-"
"""Begins the name of a scheme of torchao's."""


@dataclass(frozen=True)
class Workload:
    name: str
    family: str
    sizes: Sizes
    goal: float = 1.0
    trains: bool = False
    with_loss: bool = False
    """The model has its language head, and is given labels."""
    autocast: bool = False
    """The weights are f32, and autocast computes in bf16."""
    cached: int = 0
    """The tokens of each sequence that are in a static cache already."""
    scheme: str | None = None
    """What its linear layers are quantised by."""
    adapters: bool = False
    """The weights are frozen, and peft's LoRA is what trains."""
    sides: tuple[str, ...] = (OURS, INDUCTOR)
    """Whatever the first still leaves warm counts against it."""
    rivals: tuple[tuple[str, float], ...] = ()
    """Where Inductor is no side: the workloads that it is compared with, and the goals."""

    def tiny(self) -> "Workload":
        return replace(self, sizes=TINY._replace(length=min(self.sizes.length, TINY.length)))


def _decoding(sizes: Sizes) -> Sizes:
    return sizes._replace(batch=16, length=1)


_LLAMA_3_8B = Sizes(4096, 14336, heads=32, kv_heads=8, layers=2, batch=8, length=1024)
_LLAMA_3_1B = Sizes(2048, 8192, heads=32, kv_heads=8, layers=3, batch=8, length=1024)
_QWEN3_SMALL = Sizes(1024, 3072, heads=16, kv_heads=8, layers=3, batch=8, length=1024, head=128)
_QWEN3_MOE = Sizes(2048, 768, heads=32, kv_heads=4, layers=1, batch=8, length=1024, head=128, experts=128)
_QWEN3_WITH_HEAD = _QWEN3_SMALL._replace(batch=4, words=151936)
_VIT_BASE = Sizes(768, 3072, heads=12, kv_heads=12, layers=3, batch=64, length=196)
_GPT2 = Sizes(768, 3072, heads=12, kv_heads=12, layers=3, batch=8, length=1024)
_BERT_BASE = Sizes(768, 3072, heads=12, kv_heads=12, layers=3, batch=16, length=512)
_T5_BASE = Sizes(768, 2048, heads=12, kv_heads=12, layers=2, batch=16, length=512)
_WHISPER_LARGE = Sizes(1280, 5120, heads=20, kv_heads=20, layers=2, batch=8, length=1500)
_GEMMA_2B = Sizes(2048, 16384, heads=8, kv_heads=1, layers=2, batch=8, length=1024)
_PHI_1_5 = Sizes(2048, 8192, heads=32, kv_heads=32, layers=2, batch=8, length=1024)
_MISTRAL_NEMO = Sizes(5120, 14336, heads=32, kv_heads=8, layers=2, batch=8, length=1024, head=128)

WORKLOADS = [
    Workload("llama-4096-prefill", "llama", _LLAMA_3_8B, goal=1.07),
    Workload("llama-2048-prefill", "llama", _LLAMA_3_1B, goal=1.11),
    Workload("qwen3-1024-prefill", "qwen3", _QWEN3_SMALL, goal=1.22),
    Workload("llama-4096-decode", "llama", _decoding(_LLAMA_3_8B), goal=1.17),
    Workload("qwen3-1024-decode", "qwen3", _decoding(_QWEN3_SMALL), goal=1.40),
    Workload("llama-2048-train", "llama", _LLAMA_3_1B, goal=1.07, trains=True),
    Workload("vit-768-train", "vit", _VIT_BASE, goal=1.15, trains=True),
    Workload("qwen3-1024-train-loss", "qwen3", _QWEN3_WITH_HEAD, goal=1.22, trains=True, with_loss=True),
    Workload("gpt2-768-prefill", "gpt2", _GPT2),
    Workload("bert-768-prefill", "bert", _BERT_BASE),
    Workload("t5-768-prefill", "t5", _T5_BASE),
    Workload("whisper-1280-prefill", "whisper", _WHISPER_LARGE),
    Workload("gemma-2048-prefill", "gemma", _GEMMA_2B),
    Workload("phi-2048-prefill", "phi", _PHI_1_5),
    Workload("mistral-5120-prefill", "mistral", _MISTRAL_NEMO),
    Workload("gpt2-768-train-autocast", "gpt2", _GPT2, trains=True, autocast=True),
    Workload("llama-2048-decode-cache", "llama", _decoding(_LLAMA_3_1B), cached=256),
    Workload("qwen3-moe-prefill", "qwen3_moe", _QWEN3_MOE, goal=1.30),
    Workload("qwen3-moe-decode", "qwen3_moe", _decoding(_QWEN3_MOE), goal=1.45),
    Workload("qwen3-moe-train", "qwen3_moe", _QWEN3_MOE, goal=1.25, trains=True),
]


def _quantized(work: str, sizes: Sizes, goals: dict[str, tuple[float, str, float]]) -> list[Workload]:
    """For each scheme, `goals` has that against bf16, torchao's nearest scheme, and the goal against that."""

    def workload(scheme: str | None, side: str, *rivals: tuple[str, float]) -> Workload:
        named = tuple((f"{work}-{name}", goal) for name, goal in rivals)
        return Workload(f"{work}-{scheme or 'bf16'}", "llama", sizes, scheme=scheme, sides=(side,), rivals=named)

    found = [workload(None, INDUCTOR)]
    found += [workload(TORCHAO + peer, INDUCTOR) for peer in dict.fromkeys(peer for _, peer, _ in goals.values())]
    for scheme, (over_bf16, peer, over_peer) in goals.items():
        found.append(workload(scheme, OURS, ("bf16", over_bf16), (TORCHAO + peer, over_peer)))
    return found


def _quantized_decoding(tokens: int, over_int4: float) -> list[Workload]:
    four_bits = dict.fromkeys(["w4a16", "w4a8", "mxfp4", "nvfp4", "nf4"], (2.1, "w4a16", over_int4))
    peers = {"w8a16": "w8a16", "w8a8": "w8a8", "fp8-weights": "fp8-weights", "fp8": "fp8", "fp8-block": "fp8"}
    eight_bits = {scheme: (1.6, peer, 1.2) for scheme, peer in peers.items()}
    return _quantized(f"decode{tokens}", _LLAMA_3_8B._replace(batch=tokens, length=1), four_bits | eight_bits)


def _training() -> list[Workload]:
    fp8 = _quantized("train", _LLAMA_3_8B, dict.fromkeys(["fp8", "fp8-block"], (1.4, "fp8", 1.12)))
    plain = Workload("lora-bf16", "llama", _LLAMA_3_8B, adapters=True, sides=(INDUCTOR,))
    ours = replace(plain, sides=(OURS,), rivals=((plain.name, 0.95),))
    over_4_bits = [replace(ours, name=f"lora-{scheme}", scheme=scheme) for scheme in ("nf4", "w4a16")]
    return [replace(workload, trains=True) for workload in (*fp8, plain, *over_4_bits)]


_PREFILL_GOALS = {"fp8": (1.6, "fp8", 1.15), "fp8-block": (1.6, "fp8", 1.15), "w8a8": (1.6, "w8a8", 1.6)}

QUANTIZED = [
    *_quantized("prefill", _LLAMA_3_8B, _PREFILL_GOALS),
    *_quantized_decoding(1, over_int4=1.4),
    *_quantized_decoding(16, over_int4=2.0),
    *_training(),
]
