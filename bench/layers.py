"""The group `layers`: real models' linear layers, forward and backward, at token counts that the seed draws."""

import random
from typing import NamedTuple

from .drawing import MOST_OPERATIONS, draw_size, in_rounds
from .workloads import KINDS, Workload

_LEAST_TOKENS, _MOST_TOKENS = 256, 16384
_LEAST_TRAINING_TOKENS = 1024


class _Model(NamedTuple):
    width: int
    inner: int
    queries: int
    """The width of all the query heads."""
    keys: int
    gated: bool = True

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each has its outputs, then its inputs."""
        up = {self.inner, 2 * self.inner if self.gated else self.inner}
        widening = sorted({self.queries, self.queries + 2 * self.keys, *up})
        return [*((size, self.width) for size in widening), (self.width, self.queries), (self.width, self.inner)]


_MODELS = {
    "bert-base": _Model(768, 3072, 768, 768, gated=False),
    "vit-large": _Model(1024, 4096, 1024, 1024, gated=False),
    "siglip-400m": _Model(1152, 4304, 1152, 1152, gated=False),
    "whisper-large": _Model(1280, 5120, 1280, 1280, gated=False),
    "gpt2-xl": _Model(1600, 6400, 1600, 1600, gated=False),
    "llama-3.2-1b": _Model(2048, 8192, 2048, 512),
    "llama-3.2-3b": _Model(3072, 8192, 3072, 1024),
    "llama-2-7b": _Model(4096, 11008, 4096, 4096),
    "llama-3-8b": _Model(4096, 14336, 4096, 1024),
    "llama-2-13b": _Model(5120, 13824, 5120, 5120),
    "llama-3-70b": _Model(8192, 28672, 8192, 1024),
    "qwen2.5-1.5b": _Model(1536, 8960, 1536, 256),
    "qwen2.5-7b": _Model(3584, 18944, 3584, 512),
    "qwen3-0.6b": _Model(1024, 3072, 2048, 1024),
    "qwen3-4b": _Model(2560, 9728, 4096, 1024),
    "qwen3-32b": _Model(5120, 25600, 8192, 1024),
    "gemma-2-2b": _Model(2304, 9216, 2048, 1024),
    "gpt-oss": _Model(2880, 2880, 4096, 512),
}


def draw_layer(rng: random.Random, layout: str) -> Workload:
    """nt is the forward product, nn the input's gradient, and tn the weight's."""
    while True:
        outputs, inputs = rng.choice(rng.choice(list(_MODELS.values())).layers)
        if layout == "tn":
            tokens = draw_size(rng, _LEAST_TRAINING_TOKENS, _MOST_TOKENS, rng.choice([8, 128, 512]))
        else:
            tokens = draw_size(rng, _LEAST_TOKENS, _MOST_TOKENS, rng.choice([1, 16, 512]))
        sizes = {"nt": (tokens, outputs, inputs), "nn": (tokens, inputs, outputs), "tn": (outputs, inputs, tokens)}
        shape = "x".join(map(str, sizes[layout]))
        workload = KINDS[f"bf16-{layout}"].resized(shape, f"bf16-{layout}-{shape}", "layers")
        if workload.operations <= MOST_OPERATIONS:
            return workload


def draw_layers(seed: int, count: int = 60) -> list[Workload]:
    return in_rounds(seed, count, ["nt", "nn", "tn"], draw_layer)
