"""What the loss's operators take besides tensors. torch.compile traces this file."""

from typing import NamedTuple

import torch

OPERAND_TYPES = (torch.float32, torch.float16, torch.bfloat16)
REDUCTIONS = ("mean", "sum", "none")
SCHEMA = (
    "SymInt ignore_index, str reduction, float smoothing, float scale, float? cap, SymInt? chunk_tokens, "
    "ScalarType? logits_type, str options"
)
LARGEST_EXPONENT = 40
"""Of a stored exponential. The other half of f32's range is for what they are summed over and multiplied by."""

# Each chunk reads and writes the weight's gradient, which a short product would not hide.
_LEAST_CHUNK_TOKENS, _AMPLE_CHUNK_TOKENS = 1536, 2048
_CHUNKS = 5  # between those sizes
_TILE_TOKENS = 128
_LEAST_CHUNK_BESIDE_LOGITS = 8192  # where all logits are stored, there is less memory to be saved
_LEAST_CHUNK_LOGITS = 2**27  # or launches would take longer than the products


class Settings(NamedTuple):
    """A logit is `scale * (x @ weight.T + bias)`, or with a cap, `cap * tanh` of that."""

    ignore_index: int
    reduction: str
    smoothing: float
    scale: float = 1.0
    cap: float | None = None
    chunk_tokens: int | None = None
    logits_type: torch.dtype | None = None
    """Given if the logits are to be stored after all."""
    options: str = "()"
    """The `repr` of the items of `gemm`'s."""

    @property
    def slope(self) -> float:
        """The constant factors of a logit's derivative."""
        return self.scale if self.cap is None else self.cap * self.scale

    def chunk_for(self, tokens: int, words: int) -> int:
        share = -(-tokens // (_CHUNKS * _TILE_TOKENS)) * _TILE_TOKENS
        least = min(max(share, _LEAST_CHUNK_TOKENS), _AMPLE_CHUNK_TOKENS)
        least = least if self.logits_type is None else _LEAST_CHUNK_BESIDE_LOGITS
        return self.chunk_tokens or least * max(_LEAST_CHUNK_LOGITS // (least * words), 1)

    def recomputes(self, dtype: torch.dtype) -> bool:
        """Whether the gradients wait for the backward, and so take a fourth product."""
        has_a_gradient_for_each_token = self.reduction == "none"
        # For exponentials that are not yet divided by their sum. Those of capped logits have no shift.
        lacks_the_range = dtype == torch.float16 or abs(self.cap or 0) > LARGEST_EXPONENT
        smoothing_has_full_rank = self.smoothing != 0 and self.cap is not None
        return has_a_gradient_for_each_token or lacks_the_range or smoothing_has_full_rank
