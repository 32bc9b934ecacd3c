"""The types and sizes of an epilogue's outputs, for fake tensors whose sizes may be symbols.

The library works on numbers. So it is asked about several values of each symbol, and every output size is matched with
the arguments' sizes. What matches nothing is made static, which costs a recompilation and is never wrong.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from .. import _native
from .._arrays.types import NUMPY_TYPES, type_name
from .._call.options import parse_options
from .._expression.tracer.outlines import with_any_scale
from .._native import Error

Layout = tuple[str, tuple[Any, ...]]
"""A type and a shape."""
Point = Mapping[Any, int]
"""A value for each symbol."""

_UNKNOWN_SIZE = 256  # stands for a size that depends on data


def torch_type(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, NUMPY_TYPES[name].name)
    return dtype


def hint(size: Any) -> Any:
    """The value in the example that is being compiled. Unlike int(), this adds no guard."""
    if not isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return size
    return _UNKNOWN_SIZE if size.node.hint is None else size.node.hint


def layout_of(value: Any) -> Layout:
    if isinstance(value, torch.Tensor):
        return type_name(value.dtype), tuple(value.shape)
    return "bool" if isinstance(hint(value), bool) else "i64" if isinstance(hint(value), int) else "f64", ()


@functools.lru_cache(maxsize=1024)
def _ask(
    text: str, out_dtype: str | None, names: tuple[str, ...], layouts: tuple[Layout, ...], is_scaled: bool
) -> list[Layout]:
    a, b, *rest = (np.broadcast_to(np.zeros((), NUMPY_TYPES[dtype]), shape) for dtype, shape in layouts)
    inputs = dict(zip(names, rest, strict=True))
    weights = with_any_scale(b) if is_scaled else b
    plan = _native.create_plan(text, parse_options((), out_dtype), a, weights, inputs, None)
    answer = _native.layout(plan, a, weights, inputs, None)
    assert answer is not None
    return [(dtype, shape) for _, dtype, shape in answer[0]]


def _value_at(size: Any, point: Point) -> int:
    return int(size.node.expr.xreplace(point)) if isinstance(size, torch.SymInt) else int(size)


def _example_point(sizes: Sequence[torch.SymInt]) -> Point:
    known: dict[object, int] = {}
    for size in sizes:
        shape_env = size.node.shape_env
        # PyTorch 2.10 has only the second name, which later releases deprecate.
        values = shape_env.backed_var_to_val if hasattr(shape_env, "backed_var_to_val") else shape_env.var_to_val
        known |= {symbol: int(values.get(symbol, _UNKNOWN_SIZE)) for symbol in size.node.expr.free_symbols}
    return known


def _match(values: Sequence[int], points: Sequence[Point], sizes: Sequence[torch.SymInt]) -> Any:
    """A fixed multiple of a product of sizes that has these values at these points, or None."""
    for count in range(4):
        for factors in itertools.combinations(sizes, count):
            products = [math.prod(_value_at(size, point) for size in factors) for point in points]
            ratio = Fraction(values[0], products[0] or 1)
            if all(value == ratio * product for value, product in zip(values, products, strict=True)):
                multiple = math.prod(factors, start=ratio.numerator)
                return multiple if ratio.denominator == 1 else multiple // ratio.denominator
    return None


def output_layouts(
    text: str, out_dtype: str | None, a: Any, b: Any, inputs: Mapping[str, Any], is_scaled: bool = False
) -> list[Layout]:
    if a.ndim and b.ndim and hint(a.shape[-1]) == hint(k := b.shape[-2:][0]):
        torch._check(a.shape[-1] == k)  # type: ignore[no-untyped-call]
    layouts = [layout_of(value) for value in (a, b, *inputs.values())]
    symbolic = (size for _, shape in layouts for size in shape if isinstance(size, torch.SymInt))
    sizes = list({size.node.expr: size for size in symbolic if size.node.expr.free_symbols}.values())

    def ask(point: Point) -> list[Layout]:
        numbers = tuple((dtype, tuple(_value_at(size, point) for size in shape)) for dtype, shape in layouts)
        return _ask(text, out_dtype, tuple(inputs), numbers, is_scaled)

    example = _example_point(sizes)
    points, answers, stuck = [example], [ask(example)], []
    for symbol, value in example.items():
        asked = len(points)
        # The extremes expose slices with fixed bounds, and the odd value exposes rounding.
        for other in {2, value + 1, 2 * value, 3 * value, value << 12} - {value}:
            try:
                answers.append(ask({**example, symbol: other}))
            except ValueError:
                continue  # a call with this size is an error as well
            points.append({**example, symbol: other})
        if len(points) == asked:
            stuck.append(symbol)
    if _tie([size for size in sizes if size.node.expr in stuck]):
        return output_layouts(text, out_dtype, a, b, inputs, is_scaled)
    _make_static([size for size in sizes if size.node.expr.free_symbols.intersection(stuck)])

    outputs = []
    for index, (dtype, shape) in enumerate(answers[0]):
        matched = [_match([answer[index][1][axis] for answer in answers], points, sizes) for axis in range(len(shape))]
        if any(size is None for size in matched):
            _make_static(sizes)
            return answers[0]
        outputs.append((dtype, tuple(matched)))
    return outputs


def _tie(sizes: Sequence[torch.SymInt]) -> bool:
    """Sizes that cannot change alone, as the rows of `a` and of a residual, may change together. Returns if any did."""
    count = len({size.node.expr for size in sizes})
    for size, other in itertools.combinations(sizes, 2):
        if size.node.hint is not None and size.node.hint == other.node.hint:
            bool(size == other)  # the guard replaces one symbol by the other
    return len({size.node.expr for size in sizes}) < count


def _make_static(sizes: Sequence[torch.SymInt]) -> None:
    for size in sizes:
        if size.node.expr.free_symbols and size.node.hint is None:
            raise Error("the sizes of the outputs cannot be derived from sizes that depend on data")
        int(size)
