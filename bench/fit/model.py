"""Asks the library for its estimates. Nothing is compiled, and no GPU is needed."""

import torch

from epigemm._call.options import parse_options
from epigemm._problem import Declaration, Layout, Operand, Problem

from ..data import DTYPES, Scales, make_arguments
from ..workloads import BITS, Workload
from .score import Estimates
from .timings import TARGET

_TYPES = {dtype: name for name, dtype in DTYPES.items() if BITS.get(name) != 4} | {
    torch.uint8: "u8",
    torch.int32: "i32",
}
_questions: dict[str, tuple[Problem, list[Layout]]] = {}


def _layout(x: torch.Tensor | float) -> Layout:
    return Layout("f64", ()) if isinstance(x, float) else Layout(_TYPES[x.dtype], tuple(x.shape), x.stride())


def _operand(packed: str | None, scales: Scales | None) -> Operand:
    return Operand(packed, scales.block, scales.zero is not None) if scales else Operand(packed)


def _question(workload: Workload) -> tuple[Problem, list[Layout]]:
    x = make_arguments(workload, "meta", filled=False)
    b_scales = x.b_scales.transposed() if x.b_scales else None
    inputs = x.inputs | {"a": x.a, "b": x.b if x.packed is None else x.packed}
    if x.index is not None:
        inputs["a.index"] = x.index
    for side, scales in ("a", x.a_scales), ("b", b_scales):
        inputs |= {f"{side}.scale": scales.scale, f"{side}.zero": scales.zero} if scales else {}
    declaration = Declaration(
        workload.epilogue,
        tensors=tuple(name for name, kind in workload.inputs.items() if kind != "scalar"),
        scalars=tuple(name for name, kind in workload.inputs.items() if kind == "scalar"),
        options=parse_options((workload.options | {"target": TARGET}).items(), workload.out),
        a=_operand(None, x.a_scales)._replace(index_axis=None if x.index is None else x.index_axis),
        b=(_operand(None if x.packed is None else workload.b, b_scales),),
        grouped=workload.groups > 0,
    )
    problem = Problem.declare(declaration)
    return problem, [_layout(inputs[name]) for name in problem.inputs]


def estimates_for(workload: Workload) -> Estimates:
    """Each includes the passes that follow the product, as a timing does."""
    if workload.name not in _questions:
        _questions[workload.name] = _question(workload)
    problem, layouts = _questions[workload.name]
    estimate = problem.estimate(layouts)
    passes = estimate.microseconds - estimate.candidates[0].microseconds
    return {str(candidate): candidate.microseconds + passes for candidate in estimate.candidates}
