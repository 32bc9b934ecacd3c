"""The layer's gradients, summed from those of the logits a chunk of tokens at a time."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ..._arrays.types import type_name
from .kernels import Kernels, Out

_MOST_ROUNDINGS = 8  # a sum that is rounded so often has twice the error of one that is rounded once


class Layer(NamedTuple):
    x: Tensor
    """[tokens, width]"""
    weight: Tensor
    """[words, width]"""
    bias: Tensor | None


class Smoothing(NamedTuple):
    """Takes `gradient * spread` off the logits' gradient. That has rank one, and so needs no product."""

    gradient: Tensor
    """[tokens, 1]"""
    spread: Tensor
    """[words]"""


class Term(NamedTuple):
    """A chunk's part of the weight's gradient, before it is multiplied: `values.T @ x - spread[:, None] * spread_x`."""

    values: Tensor
    x: Tensor
    spread: Tensor
    """This and the next are empty without smoothing."""
    spread_x: Tensor

    def text(self) -> str:
        return "accum - spread[:, None] * spread_x" if len(self.spread) else "accum"

    def multiply(self, text: str, out: Out, kernels: Kernels, **inputs: object) -> Tensor:
        inputs |= {"spread": self.spread, "spread_x": self.spread_x}
        return kernels.product(self.values.T, self.x, text, out, None, **inputs)[0]


def type_of_sum(dtype: torch.dtype, tokens: int, chunk_tokens: int) -> torch.dtype:
    """That holds a gradient between chunks."""
    return torch.float32 if tokens > _MOST_ROUNDINGS * chunk_tokens else dtype


def no_term(x: Tensor) -> Term:
    return Term._make(x.new_empty(0) for _ in Term._fields)


def new_gradients(layer: Layer, wanted: Sequence[bool]) -> list[Tensor]:
    """For x, the weight and the bias. An operator cannot return None, so one that is not wanted is empty."""
    pairs = zip(layer, wanted, strict=True)
    return [x.new_empty(x.shape) if x is not None and is_wanted else layer.x.new_empty(0) for x, is_wanted in pairs]


class Sums:
    def __init__(
        self, layer: Layer, wanted: Sequence[bool], kernels: Kernels, smoothing: Smoothing | None, defers: bool = False
    ) -> None:
        """With `defers`, the weight's gradient lacks the `last_term`, and may be f32, or empty for lack of others."""
        self._layer, self._wanted, self._kernels, self._smoothing = layer, wanted, kernels, smoothing
        self.gradients = new_gradients(layer, [wanted[0], wanted[1] and not defers, wanted[2]])
        self._defers = defers
        self.last_term = no_term(layer.x)
        self._partial: dict[int, Tensor] = {}
        """By the place of a gradient, its sum over the chunks so far."""
        if not len(layer.x):
            torch._foreach_zero_(self.gradients)
        elif smoothing and wanted[0]:
            text = "sum(spread[:, None] * weight, dim=0)"
            (self._spread_weight,) = kernels.apply(text, spread=smoothing.spread, weight=layer.weight)

    def add(self, chunk: slice, values: Tensor, factor: Tensor) -> None:
        """The gradient of the chunk's logits is `values * factor`, with one factor or one for each token."""
        steps = (self._add_to_x, self._add_to_weight, self._add_to_bias)
        for step, is_wanted in zip(steps, self._wanted, strict=True):
            if is_wanted:
                step(chunk, values, factor)

    def _add_to_x(self, chunk: slice, values: Tensor, factor: Tensor) -> None:
        text, inputs = "accum * factor", {"factor": factor}
        if self._smoothing:
            text += " - gradient * spread_weight"
            inputs |= {"gradient": self._smoothing.gradient[chunk], "spread_weight": self._spread_weight}
        self._kernels.product(values, self._layer.weight, text, [self.gradients[0][chunk]], None, **inputs)

    def _add_to_weight(self, chunk: slice, values: Tensor, factor: Tensor) -> None:
        x = self._layer.x[chunk]
        spread, spread_x = x.new_empty(0), x.new_empty(0)
        if self._smoothing:
            spread, gradient = self._smoothing.spread, self._smoothing.gradient[chunk]
            (spread_x,) = self._kernels.apply("sum(gradient * x, dim=0)", gradient=gradient, x=x)
        if factor.ndim:  # it varies along this product's K
            (x,) = self._kernels.apply(f"cast(x * factor, {type_name(x.dtype)})", x=x, factor=factor)
        term = Term(values, x, spread, spread_x)
        if self._defers and chunk.stop == len(self._layer.x):
            self.last_term, self.gradients[1] = term, self._partial.get(1, self.gradients[1])
            return
        text, out, earlier = self._continued(1, chunk, term.text() if factor.ndim else "accum * factor")
        term.multiply(text, [out], self._kernels, earlier=earlier, factor=factor)

    def _add_to_bias(self, chunk: slice, values: Tensor, factor: Tensor) -> None:
        text, inputs = "sum(values * factor, dim=0)", {"values": values, "factor": factor}
        if self._smoothing:
            text += " - spread * gradient"
            inputs |= {"spread": self._smoothing.spread, "gradient": self._smoothing.gradient[chunk].sum(0)}
        text, out, earlier = self._continued(2, chunk, text)
        self._kernels.apply(text, [out], earlier=earlier, **inputs)

    def _continued(self, place: int, chunk: slice, text: str) -> tuple[str, Tensor, Tensor | None]:
        """The text that adds the chunk's term to the earlier ones, where its result goes, and those."""
        whole, earlier, tokens = self.gradients[place], self._partial.get(place), len(self._layer.x)
        if earlier is None:
            like = cast(Tensor, self._layer[place])
            dtype = type_of_sum(like.dtype, tokens, chunk.stop)
            is_at_hand = (whole.shape, whole.dtype) == (like.shape, dtype)
            self._partial[place] = whole if is_at_hand else like.new_empty(like.shape, dtype=dtype)
        out = whole if chunk.stop == tokens else self._partial[place]
        return text if earlier is None else f"{text} + earlier", out, earlier
