"""A node of the graph as a row of the elementwise table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression.aten import as_elementwise, installed_dialect
from ..._expression.conversions import FP8 as FP8_NAMES
from ..._expression.conversions import Dialect, Typed, converted, number
from ..._expression.elementwise import PREDICATES, elementwise, has_builder
from ..._expression.terms import Term
from .nodes import arguments_of, dtype_of, is_constant, is_tensor, name_of, value_of
from .saturation import saturated

WIDE_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_COMPUTED = (*WIDE_FLOATS, torch.int32, torch.int8, torch.uint8, torch.bool)

Builder = Callable[..., Term]


class Pointwise(NamedTuple):
    operands: list[Any]
    """Nodes, numbers and None."""
    build: Builder
    """Takes a term, or None, for each operand."""


def is_float(operand: Any) -> bool:
    value = value_of(operand)
    return bool(value.is_floating_point()) if is_tensor(operand) else isinstance(value, (float, torch.SymFloat))


def is_readable(operand: Any, device: torch.device) -> bool:
    """Whether an epilogue on this device sees the operand's true value."""
    value = value_of(operand)
    if not is_tensor(operand):
        return isinstance(value, (int, float, torch.SymInt, torch.SymFloat)) or operand is None
    # A Python float is traced as an f64 of rank 0. On a GPU it stays out: a CUDA graph would freeze its value.
    types = (*_COMPUTED, *FP8, *([torch.float64] if value.ndim == 0 else []))
    return value.dtype in types and value.device == device and value.layout == torch.strided


def _example_number(operand: object) -> float:
    value = value_of(operand)
    return value if isinstance(value, (int, float)) else 1.0 if is_float(operand) else 1


def typed(x: Term, operand: object) -> Typed:
    if is_tensor(operand):
        return Typed(x, type_name(value_of(operand).dtype))
    return number(_example_number(operand))._replace(term=x)


def dialect_of(node: Node) -> Dialect:
    dialect = installed_dialect(value_of(node).is_cuda, False)
    # Triton's conversions saturate, and cost less.
    return dialect._replace(saturating=FP8_NAMES) if dialect.gpu else dialect


def _compared_as(operands: list[object]) -> torch.dtype:
    examples = [value_of(x) if is_tensor(x) else _example_number(x) for x in operands]
    return torch.result_type(examples[0], examples[-1])


def _conversion(node: Node, source: object) -> Pointwise | None:
    to = value_of(node).dtype
    if to not in (*_COMPUTED, *FP8):
        return None
    if dtype_of(source) == torch.float64 and to not in WIDE_FLOATS:
        return None  # the epilogue would read it as f32
    if isinstance(source, (int, float)):
        return Pointwise([], lambda: converted(number(source), type_name(to), dialect_of(node)))
    return Pointwise(
        [source], lambda x: saturated(x, to) or converted(typed(x, source), type_name(to), dialect_of(node))
    )


def pointwise(node: Node) -> Pointwise | None:
    name = name_of(node)
    if not name or not is_tensor(node):
        return None
    arguments = arguments_of(node)
    if is_constant(node):
        constant = arguments.get("fill_value", arguments.get("s"))
        return _conversion(node, constant) if isinstance(constant, (int, float)) else None
    if name == "convert_element_type":
        return _conversion(node, node.args[0])
    row = as_elementwise(name, arguments, is_tensor)
    if row is None:
        return None
    dtype = _compared_as(row.operands) if row.name in PREDICATES else value_of(node).dtype
    if dtype not in _COMPUTED or not has_builder(row.name, type_name(dtype)):
        return None

    def build(*terms: Term | None) -> Term:
        operands = [typed(x, operand) if x else None for x, operand in zip(terms, row.operands, strict=True)]
        return elementwise(row.name, operands, type_name(dtype), dialect_of(node))

    return Pointwise(row.operands, build)
