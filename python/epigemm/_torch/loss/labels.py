"""What the labels, the class weights and the smoothing ask of each token. The names are those of `formulas`."""

import torch
from torch import Tensor

from ..._native import Error
from .settings import Settings


def _check_range(labels: Tensor, words: int, settings: Settings) -> None:
    """Ignored labels are 0 by now. A GPU reports the error itself, as it does for PyTorch's loss: nothing waits."""
    is_wrong = (labels < 0) | (labels >= words)
    rule = f"a label must be from 0 to {words - 1}, or be ignore_index, which is {settings.ignore_index}"
    if not labels.is_cpu:
        torch._assert_async(~is_wrong.any(), f"linear_cross_entropy: {rule}")
    elif is_wrong.any():
        raise Error(f"target holds {int(labels[is_wrong][0])}, but {rule}")


class Labels:
    def __init__(self, target: Tensor, class_weight: Tensor | None, words: int, settings: Settings) -> None:
        self._settings = settings
        target = target.reshape(-1, 1).long()
        self.counts = target != settings.ignore_index
        self.index = torch.where(self.counts, target, 0)
        _check_range(self.index, words, settings)
        self.narrow = self.index.int()
        """An i64 would make the products' kernels wide."""
        weights = target.new_ones(words, dtype=torch.float32) if class_weight is None else class_weight.float()
        own_weights = torch.where(self.counts, weights[self.index], 0)
        self.hard = own_weights * (1 - settings.smoothing)
        self.spread = weights * (settings.smoothing / words)
        self.soft = self.spread.sum(0, keepdim=True)
        self._divisor = own_weights.sum() if settings.reduction == "mean" else 1

    def loss(self, margin: Tensor, total: Tensor, spread_logits: Tensor | None) -> Tensor:
        """Reduced, or else [tokens]."""
        losses = self.hard * torch.logaddexp(margin, margin.new_zeros(()))
        if spread_logits is not None:
            losses += self.soft * total - spread_logits
        # PyTorch's softmax is NaN beside a logit of infinity.
        losses = torch.where(self.counts, torch.where(total == torch.inf, torch.nan, losses), 0)
        return losses.view(-1) if self._settings.reduction == "none" else losses.sum() / self._divisor

    def gradients(self, of_loss: Tensor) -> Tensor:
        """Of each token's loss, times the constant factors of a logit's derivative."""
        cap, scale = self._settings.cap, self._settings.scale
        factor = scale if cap is None else cap * scale
        return torch.where(self.counts, of_loss.reshape(-1, 1) * factor / self._divisor, 0)
