"""The gradient of logits that a graph returns beside its loss.

A compiled graph is handed a gradient for every output that could have one, if only zeros, and would multiply those
too. So it returns the logits without one, and autograd runs this backward only if something does differentiate them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from .settings import Settings

Compiled = Callable[..., Sequence[Tensor]]


class Returned(NamedTuple):
    """Its places are among the graph's outputs."""

    places: list[int]
    operands: slice
    """Of x, the weight [words, width] and any bias."""
    dtype: torch.dtype
    """The product's, which autocast may have chosen."""
    settings: Settings


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    returned: Returned

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, returned: Returned, logits: Tensor, *operands: Tensor) -> Tensor:
        ctx.returned = returned
        ctx.save_for_backward(*operands)
        return logits.detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        settings, dtype = ctx.returned.settings, ctx.returned.dtype
        with torch.autocast(gradient.device.type, enabled=False):
            x, weight, *bias = (each.to(dtype) for each in ctx.saved_tensors)
            rows, gradient = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, len(weight))
            if settings.cap is not None:
                curve = torch.tanh(F.linear(rows, weight, *bias).float() * settings.scale)
                gradient = gradient * (settings.cap * (1 - curve * curve))
            gradient = (gradient if settings.scale == 1 else gradient * settings.scale).to(dtype)
            needs = ctx.needs_input_grad[2:]
            of_x = (gradient @ weight).view(x.shape) if needs[0] else None
            of_weight = gradient.T @ rows if needs[1] else None
            return None, None, of_x, of_weight, *(gradient.sum(0) if is_needed else None for is_needed in needs[2:])


def with_gradients(compiled: Compiled, all_returned: Sequence[Returned]) -> Compiled:
    """The operands follow the graph's own outputs."""

    def call(*arguments: object) -> Sequence[Tensor]:
        outputs = list(compiled(*arguments))
        with torch.enable_grad():  # as it was for the product, whatever the graph has left it
            for returned in all_returned:
                logits = _Logits.apply(returned, outputs[returned.places[0]], *outputs[returned.operands])  # type: ignore[no-untyped-call]
                for place in returned.places:
                    outputs[place] = logits
        return outputs[: all_returned[0].operands.start]

    return call if all_returned else compiled
