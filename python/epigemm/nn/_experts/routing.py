"""From each token's choices to rows in the experts' order, and back. torch.compile traces this file."""

from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ..._arrays.types import type_name
from ..._call.gemm import gemm
from .._product import Options

_NOWHERE = -1


class Routing(NamedTuple):
    """Each choice of each token gets a row. Those that name no expert come last, and belong to no token."""

    choices: Tensor
    """For each row, its place among all the choices."""
    tokens: Tensor
    """For each row."""
    experts: Tensor
    """For each row. Those of no expert have the number after the last."""
    rows: Tensor
    """For each choice, as [tokens, top k]."""
    ends: Tensor
    """Of each expert's rows."""


def route(index: Tensor, count: int) -> Routing:
    """Nothing is read on the host. An expert's rows keep the order of the tokens."""
    named = index.flatten().long()
    is_used = (named >= 0) & (named < count)
    # A radix sort takes a pass for each byte.
    keys = torch.where(is_used, named, count).to(torch.int16 if count < 1 << 15 else torch.int32)
    experts, choices = keys.sort(stable=True)
    numbers = torch.arange(count, dtype=keys.dtype, device=index.device)
    ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
    in_order = torch.arange(choices.shape[0], dtype=torch.int32, device=index.device)
    rows = torch.where(is_used, torch.empty_like(in_order).scatter(0, choices, in_order), _NOWHERE)
    tokens = torch.where(experts < count, choices // max(index.shape[1], 1), _NOWHERE)
    return Routing(choices, tokens.int(), experts, rows.view(index.shape), ends)


def _moved(value: str, x: Tensor, index: Tensor, options: Options) -> Tensor:
    unused = x.new_empty((1, 1))  # an epilogue that does not read accum computes no product
    return cast(
        Tensor, gemm(unused, unused, f"cast({value}, {type_name(x.dtype)})", options=dict(options), x=x, at=index)
    )


def spread(x: Tensor, tokens: Tensor, options: Options) -> Tensor:
    """A copy of its token for each row."""
    return _moved("take(x, at, 0)", x, tokens, options)


class _Context(Protocol):
    saved_tensors: tuple[Tensor, ...]
    options: Options

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Combine(torch.autograd.Function):
    """The derived gradient would have to search for each row's token."""

    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor, rows: Tensor, tokens: Tensor, options: Options) -> Tensor:
        return _moved("sum(take(x, at, 0), dim=1)", y, rows, options)

    @staticmethod
    def setup_context(ctx: _Context, inputs: tuple[Tensor, Tensor, Tensor, Options], output: Tensor) -> None:
        _, _, tokens, ctx.options = inputs
        ctx.save_for_backward(tokens)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return spread(gradient, ctx.saved_tensors[0], ctx.options), None, None, None


def combine(y: Tensor, routing: Routing, options: Options) -> Tensor:
    """The sum of each token's rows, in the order of its choices."""
    arguments = y, routing.rows, routing.tokens, options
    if not torch.is_grad_enabled():  # `apply` takes the host's time
        return _Combine.forward(*arguments)
    return cast(Tensor, _Combine.apply(*arguments))  # type: ignore[no-untyped-call]
