"""The types and sizes of a problem's outputs, for fake tensors whose sizes may be symbols.

The library is asked about one example. It answers with formulas, which are evaluated on the symbols, and with the
conditions that they rest on, which become guards.
"""

import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any, cast

import torch

from .._arrays.types import type_name
from .._native import Error
from .._problem import Layout, Problem, Shapes

TypeAndShape = tuple[str, tuple[int, ...]]

# These stand for a size that depends on data. What holds for only one of them must not be assumed.
_UNKNOWN_SIZE, _OTHER_UNKNOWN_SIZE = 256, 768


def hint(size: Any, unknown: int = _UNKNOWN_SIZE) -> Any:
    """The value in the example that is being compiled. Unlike int(), this adds no guard."""
    if not isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return size
    if size.node.hint is not None:
        return size.node.hint
    shape_env, expression = size.node.shape_env, size.node.expr
    # PyTorch 2.10 has only the second name, which later releases deprecate.
    known = shape_env.backed_var_to_val if hasattr(shape_env, "backed_var_to_val") else shape_env.var_to_val
    return size.node.pytype(expression.subs({each: known.get(each, unknown) for each in expression.free_symbols}))


def layout_of(value: object) -> TypeAndShape:
    if isinstance(value, torch.Tensor):
        return type_name(value.dtype), tuple(value.shape)
    if isinstance(value, (bool, torch.SymBool)):
        return "bool", ()
    if type(value) is int and value >= 1 << 63:
        return "u64", ()
    return "i64" if isinstance(value, (int, torch.SymInt)) else "f64", ()


def gpu_of(value: object) -> int | None:
    return None if not isinstance(value, torch.Tensor) or value.is_cpu else value.device.index or 0


def _example(layouts: Sequence[Layout], unknown: int) -> tuple[Layout, ...]:
    return tuple(layout._replace(shape=tuple(hint(size, unknown) for size in layout.shape)) for layout in layouts)


_shapes = functools.lru_cache(maxsize=1024)(Problem.shapes)


@functools.lru_cache(maxsize=1024)
def _compiled(formula: str) -> CodeType:
    return compile(formula, "<formula>", "eval")


class _Evaluator:
    """The formulas hold only what the library writes, and nothing of the user's text."""

    def __init__(self, shapes: Shapes, layouts: Sequence[Layout]) -> None:
        self._names: dict[str, object] = {"inputs": layouts, "min": torch.sym_min, "max": torch.sym_max}
        for index, term in enumerate(shapes.terms):
            self._names[f"t{index}"] = self(term)

    def __call__(self, formula: str) -> int:
        return cast(int, eval(_compiled(formula), self._names))


def outputs_for(problem: Problem, layouts: Sequence[Layout]) -> list[TypeAndShape]:
    """The layouts' sizes may be symbols."""
    shapes = _shapes(problem, _example(layouts, _UNKNOWN_SIZE))
    evaluate, for_other_data = _Evaluator(shapes, layouts), _Evaluator(shapes, _example(layouts, _OTHER_UNKNOWN_SIZE))
    for formula, rule in shapes.conditions:
        if not for_other_data(formula):
            raise Error(
                f"the sizes of the outputs cannot be derived from sizes that depend on data: {formula} is needed"
            )
        torch._check(evaluate(formula), functools.partial(str, rule))  # type: ignore[no-untyped-call]
    return [(output.dtype, tuple(map(evaluate, output.formulas))) for output in shapes.outputs]


def output_layouts(problem: Problem, inputs: Sequence[object]) -> list[TypeAndShape]:
    """`inputs` is the problem's flat list of tensors and scalars."""
    return outputs_for(problem, [Layout(*layout_of(x), gpu=gpu_of(x)) for x in inputs])
