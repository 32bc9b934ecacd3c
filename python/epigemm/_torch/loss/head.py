"""The loss and its gradients, a chunk of tokens at a time. The names are those of `formulas`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._arrays.types import type_name
from .formulas import Formulas
from .kernels import Kernels
from .labels import Labels
from .settings import Settings
from .sums import Layer, Smoothing, Sums, new_gradients

_LINE_ELEMENTS = 64  # TMA is fastest on lines that are aligned to 128 bytes
_LARGEST_STORED = 2.0**14  # leaves f16 as much range as can be for small probabilities

Inputs = dict[str, object]


class Forward(NamedTuple):
    loss: Tensor
    logits: Tensor
    """Empty, unless the settings ask for them."""
    statistics: Tensor
    """Each token's margin and total, as [2, tokens, 1]."""
    of_x: Tensor
    """This and the next two are the gradients for a loss whose own is 1, or are empty."""
    of_weight: Tensor
    of_bias: Tensor


def new_logits_and_statistics(layer: Layer, settings: Settings) -> tuple[Tensor, Tensor]:
    x, tokens = layer.x, layer.x.shape[0]
    shape = (0,) if settings.logits_type is None else (tokens, layer.weight.shape[0])
    return x.new_empty(shape, dtype=settings.logits_type), x.new_empty((2, tokens, 1), dtype=torch.float32)


class Head:
    def __init__(self, layer: Layer, target: Tensor, class_weight: Tensor | None, settings: Settings) -> None:
        self._layer, self._settings = layer, settings
        self._tokens, self._words = len(layer.x), len(layer.weight)
        self._step = settings.chunk_for(self._words)
        self._labels = Labels(target, class_weight, self._words, settings)
        self._kernels = Kernels(layer.x, settings.options)
        logits_type = None if settings.logits_type is None else type_name(settings.logits_type)
        self._formulas = Formulas(settings, layer.bias is not None, type_name(layer.x.dtype), logits_type)

    def forward(self, wanted: Sequence[bool]) -> Forward:
        """`wanted` is for the three gradients."""
        logits, statistics = new_logits_and_statistics(self._layer, self._settings)
        spread_logits = torch.empty_like(statistics[0]) if self._settings.smoothing else None
        extras = [x for x in (spread_logits, logits if self._settings.logits_type else None) if x is not None]
        (own,) = self._kernels.apply(
            self._formulas.own(), x=self._layer.x, weight=self._layer.weight, **self._inputs(slice(None))
        )
        if any(wanted):
            gradients = self._with_gradients(own, statistics, extras, wanted)
        else:
            self._without_gradients(own, statistics, extras)
            gradients = new_gradients(self._layer, wanted)
        loss = self._labels.loss(statistics[0], statistics[1], spread_logits)
        return Forward(loss, logits, statistics, *gradients)

    def backward(self, of_loss: Tensor, statistics: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
        """Computes the logits again."""
        sums = Sums(self._layer, wanted, self._kernels, None)
        if not self._tokens:
            return sums.gradients
        gradients = self._labels.gradients(of_loss)
        bounds = gradients.abs() * (self._labels.hard.abs() + self._labels.spread.abs().sum())
        factor = (bounds.nan_to_num(0, 0).amax() / _LARGEST_STORED).clamp(min=torch.finfo(torch.float32).tiny)
        gradients = gradients / factor
        for chunk, stored in self._chunks():
            inputs = self._inputs(chunk, gradient=gradients, margin=statistics[0], total=statistics[1])
            self._multiply(chunk, self._formulas.gradient_of_logits(), [stored], inputs)
            sums.add(chunk, stored, factor)
        return sums.gradients

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each with room for its logits, which is the same memory every time."""
        line = -(-self._words // _LINE_ELEMENTS) * _LINE_ELEMENTS
        buffer = self._layer.x.new_empty((min(self._tokens, self._step), line))
        for start in range(0, self._tokens, self._step):
            stop = min(start + self._step, self._tokens)
            yield slice(start, stop), buffer[: stop - start, : self._words]

    def _inputs(self, chunk: slice, **of_tokens: Tensor) -> Inputs:
        labels, settings = self._labels, self._settings
        sliced = {name: x[chunk] for name, x in {"label": labels.narrow, "hard": labels.hard, **of_tokens}.items()}
        of_words = {"bias": self._layer.bias, "spread": labels.spread}
        return {**sliced, **of_words, "soft": labels.soft, "scale": settings.scale, "cap": settings.cap}

    def _multiply(self, chunk: slice, text: str, out: Sequence[Tensor | None], inputs: Inputs) -> Sequence[Tensor]:
        return self._kernels.product(self._layer.x[chunk], self._layer.weight.T, text, out, None, **inputs)

    def _without_gradients(self, own: Tensor, statistics: Tensor, extras: list[Tensor]) -> None:
        """In chunks too, since the tiles' partial results grow with tokens x words."""
        margin, total = statistics
        for start in range(0, self._tokens, self._step):
            chunk = slice(start, start + self._step)
            out = [x[chunk] for x in (total, *extras)]
            self._multiply(chunk, self._formulas.statistics(), out, self._inputs(chunk))
        torch.sub(total, own, out=margin)
        torch.logaddexp(total, own, out=total)

    def _with_gradients(
        self, own: Tensor, statistics: Tensor, extras: list[Tensor], wanted: Sequence[bool]
    ) -> list[Tensor]:
        """The sum that divides the exponentials is a factor for each row, and so can wait for the next products."""
        labels, formulas = self._labels, self._formulas
        gradients = labels.gradients(own.new_ones(()))
        smoothing = Smoothing(gradients, labels.spread) if self._settings.smoothing else None
        sums = Sums(self._layer, wanted, self._kernels, smoothing)
        # The label's logit is known ahead, and as a rule near enough to the largest. An ignored token gets zeros.
        shift = torch.where(labels.counts, own, torch.inf) if formulas.may_overflow else torch.zeros_like(own)
        rows = torch.arange(min(self._tokens, self._step), device=own.device)
        for chunk, stored in self._chunks():
            inputs = self._inputs(chunk, own=own, shift=shift, counts=labels.counts, gradient=gradients)
            inputs |= self._store_exponentials(chunk, stored, [x[chunk] for x in extras], inputs)
            out = [*statistics[:, chunk], None, None]
            *_, factor, entry = self._kernels.apply(formulas.normalisation(), out, **inputs)
            stored[rows[: len(stored), None], labels.index[chunk]] = entry
            sums.add(chunk, stored, factor)
        return sums.gradients

    def _store_exponentials(self, chunk: slice, stored: Tensor, extras: list[Tensor], inputs: Inputs) -> Inputs:
        """Returns what else the normalisation reads."""
        formulas, kernels = self._formulas, self._kernels
        if not formulas.may_overflow:
            return {"sums": self._multiply(chunk, formulas.exponentials(), [stored, None, *extras], inputs)[1]}
        _, sums, largest, *_ = self._multiply(chunk, formulas.exponentials(), [stored, None, None, *extras], inputs)
        row = torch.arange(len(stored), dtype=torch.int32, device=stored.device)
        again, end = kernels.apply(formulas.overflows(), largest=largest, row=row, **inputs)
        found: Inputs = {"sums": sums, "largest": largest, "again": again}
        # The device decides how many rows are multiplied again. As a rule that is none.
        x, b, text = self._layer.x[chunk], self._layer.weight.T[None], formulas.exponentials_again()
        kernels.product(x, b, text, [stored], end, stored=stored, **inputs, **found)
        ones = x.new_ones((1, 1, self._words)).mT
        (found["sums_again"],) = kernels.product(stored, ones, "cast(accum, f32)", (), end)
        return found
