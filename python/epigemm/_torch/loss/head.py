"""The loss and its gradients, a chunk of tokens at a time. The names are those of `formulas`."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._arrays.types import type_name
from .formulas import Formulas
from .kernels import Kernels
from .labels import Labels
from .settings import Settings
from .sums import Layer, Smoothing, Sums, Term, new_gradients, no_term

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
    values: Tensor
    """From here on the `Term` that `of_weight` lacks, if that was deferred."""
    x: Tensor
    spread: Tensor
    spread_x: Tensor


def new_chunk(layer: Layer, tokens: int) -> Tensor:
    """Room for the logits of so many tokens."""
    words = layer.weight.shape[0]
    line = (words + _LINE_ELEMENTS - 1) // _LINE_ELEMENTS * _LINE_ELEMENTS
    return layer.x.new_empty_strided((tokens, words), (line, 1))


def new_logits_and_statistics(layer: Layer, settings: Settings) -> tuple[Tensor, Tensor]:
    x, tokens = layer.x, layer.x.shape[0]
    shape = (0,) if settings.logits_type is None else (tokens, layer.weight.shape[0])
    return x.new_empty(shape, dtype=settings.logits_type), x.new_empty((2, tokens, 1), dtype=torch.float32)


class Head:
    def __init__(self, layer: Layer, target: Tensor, class_weight: Tensor | None, settings: Settings) -> None:
        self._layer, self._settings = layer, settings
        self._tokens, self._words = len(layer.x), len(layer.weight)
        self._step = settings.chunk_for(self._tokens, self._words)
        self._kernels = Kernels(layer.x, settings.options)
        self._labels = Labels(target, class_weight, self._words, settings, self._kernels)
        logits_type = None if settings.logits_type is None else type_name(settings.logits_type)
        self._formulas = Formulas(settings, layer.bias is not None, type_name(layer.x.dtype), logits_type)

    def forward(self, wanted: Sequence[bool], defers: bool = False) -> Forward:
        """`wanted` is for the three gradients. `defers` leaves the last product of the weight's to the backward."""
        logits, statistics = new_logits_and_statistics(self._layer, self._settings)
        spread_logits = torch.empty_like(statistics[0]) if self._settings.smoothing else None
        extras = [x for x in (spread_logits, logits if self._settings.logits_type else None) if x is not None]
        if any(wanted):
            gradients, term = self._with_gradients(statistics, extras, wanted, defers)
        else:
            self._without_gradients(statistics, extras)
            gradients, term = new_gradients(self._layer, wanted), no_term(self._layer.x)
        loss = self._labels.loss(statistics[0], statistics[1], spread_logits)
        return Forward._make([loss, logits, statistics, *gradients, *term])

    def backward(self, of_loss: Tensor, statistics: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
        """Computes the logits again."""
        sums = Sums(self._layer, wanted, self._kernels, None)
        if not self._tokens:
            return sums.gradients
        gradients = self._labels.gradients(of_loss)
        spread = self._labels.spread
        bounds = gradients.abs() * (self._labels.hard.abs() + (0 if spread is None else spread.abs().sum()))
        factor = (bounds.nan_to_num(0, 0).amax() / _LARGEST_STORED).clamp(min=torch.finfo(torch.float32).tiny)
        gradients = gradients / factor
        for chunk, stored in self._chunks():
            inputs = self._inputs(chunk, gradient=gradients, margin=statistics[0], total=statistics[1])
            self._multiply(chunk, self._formulas.gradient_of_logits(), [stored], inputs)
            sums.add(chunk, stored, factor)
        return sums.gradients

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each with room for its logits, which is the same memory every time."""
        buffer = new_chunk(self._layer, min(self._tokens, self._step))
        for start in range(0, self._tokens, self._step):
            stop = min(start + self._step, self._tokens)
            yield slice(start, stop), buffer[: stop - start]

    def _inputs(self, chunk: slice, **of_tokens: Tensor) -> Inputs:
        labels, settings = self._labels, self._settings
        sliced = {name: x[chunk] for name, x in {"label": labels.index, "hard": labels.hard, **of_tokens}.items()}
        of_words = {"bias": self._layer.bias, "spread": labels.spread}
        return {**sliced, **of_words, "soft": labels.soft, "scale": settings.scale, "cap": settings.cap}

    def _multiply(self, chunk: slice, text: str, out: Sequence[Tensor | None], inputs: Inputs) -> Sequence[Tensor]:
        return self._kernels.product(self._layer.x[chunk], self._layer.weight.T, text, out, None, **inputs)

    def _of_labels(self, text: str) -> Sequence[Tensor]:
        labels, layer = self._labels, self._layer
        inputs = self._inputs(slice(None), counts=labels.counts, x=layer.x) | {"weight": layer.weight}
        return self._kernels.apply(text, slope=self._settings.slope, divisor=labels.divisor, **inputs)

    def _without_gradients(self, statistics: Tensor, extras: list[Tensor]) -> None:
        """In chunks too, since the tiles' partial results grow with tokens x words."""
        (own,), (margin, total) = self._of_labels(self._formulas.own()), statistics
        for start in range(0, self._tokens, self._step):
            chunk = slice(start, start + self._step)
            out = [x[chunk] for x in (total, *extras)]
            self._multiply(chunk, self._formulas.statistics(), out, self._inputs(chunk))
        torch.sub(total, own, out=margin)
        torch.logaddexp(total, own, out=total)

    def _with_gradients(
        self, statistics: Tensor, extras: list[Tensor], wanted: Sequence[bool], defers: bool
    ) -> tuple[list[Tensor], Term]:
        """The sum that divides the exponentials is a factor for each row, and so can wait for the next products."""
        labels, formulas = self._labels, self._formulas
        own, gradients = self._of_labels(formulas.beginnings())
        # The label's logit is known ahead, and as a rule near enough to the largest.
        shift = own if formulas.may_overflow else torch.zeros_like(own)
        smoothing = None if labels.spread is None else Smoothing(gradients, labels.spread)
        sums = Sums(self._layer, wanted, self._kernels, smoothing, defers)
        for chunk, stored in self._chunks():
            inputs = self._inputs(chunk, own=own, shift=shift, counts=labels.counts, gradient=gradients)
            inputs |= self._store_exponentials(chunk, stored, [x[chunk] for x in extras], inputs)
            out = [*statistics[:, chunk], None, None]
            *_, factor, entry = self._kernels.apply(formulas.normalisation(), out, **inputs)
            stored[self._rows[: len(stored), None], labels.index[chunk]] = entry
            sums.add(chunk, stored, factor)
        return sums.gradients, sums.last_term

    @functools.cached_property
    def _rows(self) -> Tensor:
        return torch.arange(min(self._tokens, self._step), dtype=torch.int32, device=self._layer.x.device)

    @functools.cached_property
    def _ones(self) -> Tensor:
        return self._layer.x.new_ones((1, 1, self._words)).mT

    def _store_exponentials(self, chunk: slice, stored: Tensor, extras: list[Tensor], inputs: Inputs) -> Inputs:
        """Returns what else the normalisation reads."""
        formulas, kernels = self._formulas, self._kernels
        if not formulas.may_overflow:
            return {"sums": self._multiply(chunk, formulas.exponentials(), [stored, None, *extras], inputs)[1]}
        _, sums, largest, *_ = self._multiply(chunk, formulas.exponentials(), [stored, None, None, *extras], inputs)
        again, end = kernels.apply(formulas.overflows(), largest=largest, row=self._rows[: len(stored)], **inputs)
        found: Inputs = {"sums": sums, "largest": largest, "again": again}
        # The device decides how many rows are multiplied again. As a rule that is none.
        x, b, text = self._layer.x[chunk], self._layer.weight.T[None], formulas.exponentials_again()
        kernels.product(x, b, text, [stored], end, stored=stored, **inputs, **found)
        (found["sums_again"],) = kernels.product(stored, self._ones, "cast(accum, f32)", (), end)
        return found
