"""For torch.jit.trace, which has no guards: the text of an epilogue function is right only for one layout."""

import functools
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from .._expression.aten import undisturbed
from .op import Tensors

_Check = Callable[[Tensor, list[int], torch.dtype], Tensor]


def _unchanged(x: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    if list(x.shape) != shape or x.dtype != dtype:
        raise ValueError(
            "epigemm: under torch.jit.trace an epilogue function serves only the example's types and shapes, here "
            f"{shape}; write the epilogue as text, or use torch.export"
        )
    return x


@functools.cache
def _check() -> _Check:
    """A trace keeps a branch only inside TorchScript."""
    return cast(_Check, torch.jit.script(_unchanged))


def pinned(tensors: Tensors) -> Tensors:
    """The same tensors, by way of a recorded check that they have their present types and shapes."""
    with undisturbed():
        check, shapes = _check(), [list(x.shape) for x in tensors]
    return [check(x, shape, x.dtype) for x, shape in zip(tensors, shapes, strict=True)]
