"""The models that are timed. Each has the widths of a published one, and few layers so that it compiles quickly."""

from dataclasses import dataclass, replace

from .sizes import TINY, Sizes


@dataclass(frozen=True)
class Workload:
    name: str
    family: str
    sizes: Sizes
    goal: float = 1.0
    trains: bool = False
    autocast: bool = False
    """The weights are f32, and autocast computes in bf16."""
    cached: int = 0
    """The tokens of each sequence that are in a static cache already."""

    def tiny(self) -> "Workload":
        return replace(self, sizes=TINY._replace(length=min(self.sizes.length, TINY.length)))


def _decoding(sizes: Sizes) -> Sizes:
    return sizes._replace(batch=16, length=1)


_LLAMA_3_8B = Sizes(4096, 14336, heads=32, kv_heads=8, layers=2, batch=8, length=1024)
_LLAMA_3_1B = Sizes(2048, 8192, heads=32, kv_heads=8, layers=3, batch=8, length=1024)
_QWEN3_SMALL = Sizes(1024, 3072, heads=16, kv_heads=8, layers=3, batch=8, length=1024, head=128)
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
    Workload("gpt2-768-prefill", "gpt2", _GPT2),
    Workload("bert-768-prefill", "bert", _BERT_BASE),
    Workload("t5-768-prefill", "t5", _T5_BASE),
    Workload("whisper-1280-prefill", "whisper", _WHISPER_LARGE),
    Workload("gemma-2048-prefill", "gemma", _GEMMA_2B),
    Workload("phi-2048-prefill", "phi", _PHI_1_5),
    Workload("mistral-5120-prefill", "mistral", _MISTRAL_NEMO),
    Workload("gpt2-768-train-autocast", "gpt2", _GPT2, trains=True, autocast=True),
    Workload("llama-2048-decode-cache", "llama", _decoding(_LLAMA_3_1B), cached=256),
]
