"""Shapes in the graph against shapes in the epilogue.

The graph reshapes and permutes freely, while the epilogue keeps the product's order of axes. Each value of a region
therefore has a *domain*: its shape in the epilogue, and the order in which the graph has those axes.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node

from ..shapes import hint

Shape = tuple[Any, ...]
"""Integers and SymPy expressions. Comparing those adds no guard."""

_REMEMBERED = 1024  # every layer, and every trial of a region, has the same few domains


def size_of(size: Any) -> Any:
    if not isinstance(size, torch.SymInt):
        return size
    expression = sympy.expand(size.node.expr)
    return int(expression) if expression.is_Integer else expression


def shape_of(node: Any) -> Shape:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return tuple(map(size_of, value.shape)) if isinstance(value, torch.Tensor) else ()


def elements(sizes: Iterable[Any]) -> Any:
    count = math.prod(sizes)
    return count if isinstance(count, int) else sympy.expand(count)


def sorting_order(keys: Sequence[float]) -> tuple[int, ...]:
    """Of a permutation, this is its inverse."""
    return tuple(sorted(range(len(keys)), key=keys.__getitem__))


def memory_order(node: Node) -> tuple[int, ...]:
    """The node's axes from the longest stride to the shortest."""
    shape, strides = shape_of(node), node.meta["val"].stride()
    spanned = iter(sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda i: -hint(strides[i])))
    return tuple(axis if size == 1 else next(spanned) for axis, size in enumerate(shape))


def is_packed(node: Node) -> bool:
    """In any order of its axes."""
    shape, strides, order = shape_of(node), node.meta["val"].stride(), memory_order(node)
    steps = (elements(shape[inner] for inner in order[place + 1 :]) for place in range(len(order)))
    return all(shape[axis] == 1 or size_of(strides[axis]) == step for axis, step in zip(order, steps, strict=True))


def _runs(shape: Shape, ends: list[Any]) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for axis, size in enumerate(shape):
        if size != 1:
            runs[-1].append(axis)
            if elements(shape[: axis + 1]) in ends:
                runs.append([])
    return runs[:-1]


@functools.lru_cache(_REMEMBERED)
def _matching_runs(shape: Shape, other: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that span the same elements on both sides. Axes of size 1 are in none."""
    ends = [elements(other[: axis + 1]) for axis in range(len(other))]
    shared = [end for axis in range(len(shape)) if (end := elements(shape[: axis + 1])) in ends]
    return list(zip(_runs(shape, shared), _runs(other, shared), strict=True))


def _factors(size: int, inner: Any, shape: Shape) -> list[int]:
    """An axis whose step spans `inner` elements, cut wherever an axis of the shape starts within it."""
    starts = (sympy.sympify(elements(shape[axis:])) / inner for axis in range(len(shape)))
    cuts = {int(start) for start in starts if start.is_Integer and 0 < start < size and size % int(start) == 0}
    return [outer // within for outer, within in itertools.pairwise(sorted({size, 1, *cuts}, reverse=True))]


class _Axis(NamedTuple):
    size: Any
    place: float
    """Sorts the axes into the graph's order."""


class Domain(NamedTuple):
    sizes: Shape
    order: tuple[int, ...]
    """`permute(value, order)` holds the elements as the graph's value does, in row-major order."""
    row_axes: int
    """The first so many are a's. The others divide the product's columns among them."""

    @staticmethod
    def plain(sizes: Shape) -> "Domain":
        return Domain(sizes, tuple(range(len(sizes))), max(len(sizes) - 1, 0))

    @property
    def permuted_sizes(self) -> Shape:
        return tuple(self.sizes[axis] for axis in self.order)

    @property
    def spanned(self) -> list[int]:
        """The order, less the axes of size 1, whose places mean nothing."""
        return [axis for axis in self.order if self.sizes[axis] != 1]

    @property
    def is_permuted(self) -> bool:
        return self.spanned != sorted(self.spanned)

    @property
    def columns(self) -> Shape:
        return self.sizes[self.row_axes :]

    def _axes(self) -> list[_Axis]:
        return list(map(_Axis, self.sizes, sorting_order(self.order)))

    def _with_columns(self, columns: Sequence[_Axis]) -> "Domain":
        axes = [*self._axes()[: self.row_axes], *(columns or [_Axis(1, math.inf)])]
        return Domain(tuple(axis.size for axis in axes), sorting_order([axis.place for axis in axes]), self.row_axes)

    @functools.lru_cache(_REMEMBERED)  # noqa: B019
    def _coarsest(self) -> "Domain":
        """With neighbouring columns merged, where they are neighbours in the graph too."""
        axes, follower = self._axes(), dict(itertools.pairwise(self.spanned))
        merged: list[_Axis] = []
        last = -1
        for axis in sorted(axis for axis in self.spanned if axis >= self.row_axes):
            size = merged.pop().size if follower.get(last) == axis else 1
            merged.append(axes[axis]._replace(size=size * axes[axis].size))
            last = axis
        return self._with_columns(merged)

    def is_like(self, other: "Domain") -> bool:
        return (self.sizes, self.spanned) == (other.sizes, other.spanned)

    def differs_by_a_reshape(self, other: "Domain") -> bool:
        """Whether regrouping the columns of a value in one domain gives it in the other."""
        return self == other or self._coarsest().is_like(other._coarsest())

    @functools.lru_cache(_REMEMBERED)  # noqa: B019  (a domain is a few numbers)
    def fitted(self, shape: Shape) -> "Domain":
        """With the columns divided into axes as `shape`, the value's in the graph, divides them."""
        if not all(isinstance(size, int) for size in self.columns) or 0 in self.sizes:
            return self
        coarsest = self._coarsest()
        columns = []
        for size, place in coarsest._axes()[self.row_axes :]:
            factors = _factors(size, elements(coarsest.permuted_sizes[int(place) + 1 :]), shape)
            columns += [_Axis(factor, place + number / len(factors)) for number, factor in enumerate(factors)]
        return coarsest._with_columns(columns)

    def axes_of(self, dims: Iterable[int], shape: Shape) -> list[int] | None:
        """The axes that span what `dims` span in the shape, if there are such."""
        if elements(shape) != elements(self.sizes):
            return None
        wanted = {dim % len(shape) for dim in dims if shape}
        found = []
        for in_shape, places in _matching_runs(shape, self.permuted_sizes):
            if wanted.issuperset(in_shape):
                found += [self.order[place] for place in places]
            elif wanted.intersection(in_shape):
                return None
        return found

    def isolating(self, dim: int, shape: Shape) -> "tuple[Domain, int] | None":
        """A domain in which `dim` of the shape is one axis of a constant size, and that axis."""
        fitted = self.fitted(shape)
        if shape[dim] != 1:
            axes = fitted.axes_of([dim], shape)
            return (fitted, axes[0]) if axes and len(axes) == 1 and isinstance(shape[dim], int) else None
        outer = fitted.axes_of(range(dim % len(shape)), shape)
        if outer is None or not all(isinstance(size, int) for size in self.columns):
            return None
        # A new column of size 1, after the axis that precedes it in the graph.
        axis = max(outer[-1] + 1 if outer else 0, self.row_axes)
        columns = fitted._axes()[self.row_axes :]
        columns.insert(axis - self.row_axes, _Axis(1, (fitted.order.index(outer[-1]) if outer else -1) + 0.5))
        return fitted._with_columns(columns), axis

    def permuted(self, dims: Sequence[int], shape: Shape) -> "Domain | None":
        """The domain of the value after `permute(dims)`. Its sizes may have been fitted to the shape."""
        moved = [dim % len(shape) for dim in dims if shape[dim] != 1]
        if moved == sorted(moved):
            return self
        fitted = self.fitted(shape)
        order: list[int] = []
        for dim in moved:
            if (axes := fitted.axes_of([dim], shape)) is None:
                return None
            order += axes
        return fitted._replace(order=(*(axis for axis in fitted.order if axis not in order), *order))

    def resized(self, axis: int, size: int) -> "Domain":
        return self._replace(sizes=(*self.sizes[:axis], size, *self.sizes[axis + 1 :]))

    def collapsed(self, axes: Iterable[int]) -> "Domain":
        ones = set(axes)
        return self._replace(sizes=tuple(1 if axis in ones else size for axis, size in enumerate(self.sizes)))

    def of_operand(self, operand: Shape, shape: Shape) -> "Domain | None":
        """The domain of an operand that is broadcast to `shape`, if it has one."""
        padded = (1,) * (len(shape) - len(operand)) + operand
        if len(padded) != len(shape) or any(size not in (1, full) for size, full in zip(padded, shape, strict=True)):
            return None
        axes = self.axes_of([dim for dim, size in enumerate(padded) if size == 1], shape)
        return None if axes is None else self.collapsed(axes)
