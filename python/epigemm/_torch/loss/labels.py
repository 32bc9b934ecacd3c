"""What the labels, the class weights and the smoothing ask of each token. The names are those of `formulas`."""

import torch
from torch import Tensor

from ..._native import Error
from .kernels import Kernels
from .settings import Settings

# An index of i64 would make the products' kernels wide.
_READING = """
    counts = target != ignore_index
    index = where(counts, target, 0)
    own_weight = where(counts, {weight}, 0.0)
    are_in_range = sum(where((index < 0) | (index >= words), 1, 0)) == 0
    return counts, cast(index, i32), own_weight * kept, sum(own_weight), are_in_range
"""
# PyTorch's softmax is NaN beside a logit of infinity.
_LOSSES = """
    losses = hard * (maximum(margin, 0) + log1p(exp(-abs(margin)))){smoothed}
    losses = where(counts, where(total == inf, nan, losses), 0)
"""
_REDUCED = {"none": "losses[:, 0]", "sum": "sum(losses)", "mean": "sum(losses) / divisor"}


def _check_range(target: Tensor, are_in_range: Tensor, words: int, settings: Settings) -> None:
    """A GPU reports the error itself, as it does for PyTorch's loss: nothing waits."""
    rule = f"a label must be from 0 to {words - 1}, or be ignore_index, which is {settings.ignore_index}"
    if not target.is_cpu:
        torch._assert_async(are_in_range, f"linear_cross_entropy: {rule}")
    elif not are_in_range:
        labels = target.reshape(-1).tolist()
        wrong = next(x for x in labels if x != settings.ignore_index and not 0 <= x < words)
        raise Error(f"target holds {wrong}, but {rule}")


class Labels:
    def __init__(
        self, target: Tensor, class_weight: Tensor | None, words: int, settings: Settings, kernels: Kernels
    ) -> None:
        self._settings, self._kernels = settings, kernels
        self.counts, self.index, self.hard, total_weight, are_in_range = kernels.apply(
            _READING.format(weight="1.0" if class_weight is None else "take(class_weight, target, 0)"),
            target=target.reshape(-1, 1).long(),
            class_weight=class_weight,
            ignore_index=settings.ignore_index,
            words=words,
            kept=1.0 - settings.smoothing,
        )
        _check_range(target, are_in_range, words, settings)
        self.divisor = total_weight if settings.reduction == "mean" else 1.0
        self.spread: Tensor | None = None
        self.soft: Tensor | float = 0.0
        if settings.smoothing:
            weights = self.hard.new_ones(words) if class_weight is None else class_weight.float()
            self.spread = weights * (settings.smoothing / words)
            self.soft = self.spread.sum(0, keepdim=True)

    def loss(self, margin: Tensor, total: Tensor, spread_logits: Tensor | None) -> Tensor:
        """Reduced, or else [tokens]."""
        text = _LOSSES.format(smoothed="" if spread_logits is None else " + (soft * total - spread_logits)")
        own = {"counts": self.counts, "hard": self.hard, "soft": self.soft, "divisor": self.divisor}
        text += _REDUCED[self._settings.reduction]
        return self._kernels.apply(text, margin=margin, total=total, spread_logits=spread_logits, **own)[0]

    def gradients(self, of_loss: Tensor) -> Tensor:
        """Of each token's loss, times the constant factors of a logit's derivative."""
        return torch.where(self.counts, of_loss.reshape(-1, 1) * self._settings.slope / self.divisor, 0)
