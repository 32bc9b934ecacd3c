"""Functions as epilogues, where tensors may have no contents and sizes may be symbols.

The problem that goes with a tape declares the inputs and the options, and the tape's replay gives it its epilogue.
Dynamo records the tape by following the function, and then sees the replay as one call.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._guards import CompileContext
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from .. import _native
from .._arrays.scaled import parts_of, stored
from .._arrays.types import type_name
from .._call.binding import make_room
from .._expression.aten import torch_type, undisturbed
from .._expression.tracer import replay
from .._expression.tracer.outlines import Outline, Signature, question_of, whole_b
from .._expression.tracer.replay import Request
from .._expression.tracer.trace import request_of, run_traced
from .._expression.tracer.value import Trace, Value, is_method
from .._native import Error
from .._problem import Problem
from . import autograd, op
from .op import Tensors
from .packing import SYMBOLS, Arguments, pack
from .scalars import NO_SCALARS, Words, stand_ins
from .shapes import layout_of, outputs_for

Function = Callable[..., object]

_type_name = functools.cache(type_name)


def _outlines(tensors: Tensors, scalars: Words) -> tuple[Outline, ...]:
    of_scalars = [Outline(*layout_of(x)) for x in stand_ins(scalars)]
    return *[Outline(_type_name(x.dtype), tuple(x.shape)) for x in tensors], *of_scalars


def _signature(problem: Problem, outlines: Sequence[Outline], gpu: bool) -> Signature:
    declaration = problem.declaration
    a_count, shapes = len(declaration.a_parts), [x.shape for x in outlines]
    operands = [
        Outline(outlines[i].dtype, problem.operand_shape(shapes, i)) for i in range(a_count + len(declaration.b))
    ]
    a = operands[0]
    parts = [
        Outline(kind.packed, (*x.shape[:-2], a.shape[-1], x.shape[-2])) if kind.packed else x
        for kind, x in zip(declaration.b, operands[a_count:], strict=True)
    ]
    is_scaled = any(operand.block for operand in (declaration.a, *declaration.b))
    named = (*declaration.tensors, *declaration.scalars, "offsets")
    inputs = tuple((name, x) for name, x in zip(problem.inputs, outlines, strict=True) if name in named)
    return Signature("torch", gpu, a, whole_b(parts, declaration.summed), is_scaled, inputs, torch.get_default_dtype())


def _ask_with_symbols(text: str, signature: Signature) -> list[Outline]:
    return [Outline(*output) for output in outputs_for(*question_of(text, signature))]


def _has_symbols(outlines: Sequence[Outline]) -> bool:
    return any(type(size) is not int for outline in outlines for size in outline.shape)


def _with_epilogue(problem: Problem, epilogue: str) -> str:
    return problem.declaration._replace(epilogue=epilogue).text()


@functools.lru_cache(1024)
def _known_problem(
    tape: str, declared: str, outlines: tuple[Outline, ...], gpu: bool, request: Request, _default_float: torch.dtype
) -> str:
    problem = Problem.parse(declared)
    return _with_epilogue(problem, replay.known_text(tape, _signature(problem, outlines, gpu), request))


def _may_be_differentiated() -> bool:
    """Although no tensor requires a gradient: a transform hides that, or the call is recorded to run with others."""
    if torch._C._is_tracing():
        return True  # torch.jit.trace checks that it records the same with gradients off
    if not torch.is_grad_enabled():
        return False
    has_no_guards = get_proxy_mode() is not None and CompileContext.try_get() is None
    is_recorded = has_no_guards or torch.compiler.is_exporting()
    return is_recorded or torch._C._are_functorch_transforms_active()


def problem_of(tape: str, tensors: Tensors, scalars: Words, declared: str, out: Sequence[object] | None) -> str:
    problem, differentiated = Problem.parse(declared), autograd.needs_gradient(tensors)
    gpu, out_dtype = tensors[0].is_cuda, problem.declaration.options.out_dtype
    default_float = torch.get_default_dtype()
    if not _native.is_watched() and not _has_symbols(outlines := _outlines(tensors, scalars)):
        return _known_problem(tape, declared, outlines, gpu, request_of(out, out_dtype, differentiated), default_float)
    request = request_of(out, out_dtype, differentiated or (out is None and _may_be_differentiated()))
    with undisturbed():
        outlines = _outlines(tensors, scalars)
        if not _has_symbols(outlines):
            return _known_problem(tape, declared, outlines, gpu, request, default_float)
        signature = _signature(problem, outlines, gpu)
        return _with_epilogue(problem, replay.text_of(tape, signature, request, _ask_with_symbols))


_plain_problems: dict[tuple[object, ...], str] = {}


def problem_of_plain_call(tape: str, tensors: Tensors, declared: str) -> str:
    """The same with one look-up, where nothing watches and there are only plain tensors."""
    mode = autograd.needs_gradient(tensors), torch.get_default_dtype(), tensors[0].is_cuda
    key = tape, declared, mode, *[(x.shape, x.dtype) for x in tensors]
    problem = _plain_problems.get(key)
    if problem is None:
        make_room(_plain_problems)
        problem = _plain_problems[key] = problem_of(tape, tensors, NO_SCALARS, declared, None)
    return problem


def _last_value(tape: str, tensors: Tensors, scalars: Words, declared: str) -> Outline | list[Outline]:
    with undisturbed():
        outlines = _outlines(tensors, scalars)
        signature = _signature(Problem.parse(declared), outlines, tensors[0].is_cuda)
        if _has_symbols(outlines):
            return replay.outlines_of(tape, signature, _ask_with_symbols)
        return replay.known_outlines(tape, signature)


def _declared(trace: Trace) -> Arguments:
    return pack(trace.a, trace.b, None, trace.arguments(), None, ())


class WatchedTrace(Trace):
    """Outside torch.compile, where a symbol is no number."""

    def operand(self, x: object) -> str:
        return self.add_input("number", x) if isinstance(x, SYMBOLS) else super().operand(x)

    def setting(self, x: object) -> str:
        return super().setting(guard_scalar(x) if isinstance(x, SYMBOLS) else x)

    def ask(self, name: str) -> Outline | list[Outline]:
        self.was_asked = True
        return _last_value(self.tape(name), *_declared(self))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_tape(tape: str, tensors: Tensors, scalars: Words, declared: str, out: Tensors | None) -> Tensors:
    return op.call(tensors, scalars, problem_of(tape, tensors, scalars, declared, out), out)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _like_last_value(tape: str, tensors: Tensors, scalars: Words, declared: str) -> Tensor | Tensors:
    """Nothing reads these, so they do not stay in the graph."""
    found = _last_value(tape, tensors, scalars, declared)
    outlines = found if isinstance(found, list) else [found]
    like = [tensors[0].new_empty(x.shape, dtype=torch_type(x.dtype)) for x in outlines]
    return like if isinstance(found, list) else like[0]


_is_method = cast(Callable[[str], bool], torch.compiler.assume_constant_result(lambda name: is_method(name)))  # type: ignore[no-untyped-call]


def _forwards(kind: type[torch.autograd.Function]) -> Iterator[object]:
    for subclass in kind.__subclasses__():
        yield getattr(getattr(subclass, "forward", None), "__code__", None)
        yield from _forwards(subclass)


def _refuse_a_custom_function(context: ComptimeContext) -> None:
    """Dynamo may follow an autograd.Function's forward as plain code, with gradients on."""
    forwards = set(_forwards(torch.autograd.Function))
    frame: InstructionTranslatorBase | None = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    while frame is not None and frame.f_code is not run_traced.__code__:
        if frame.f_code in forwards:
            raise Error(replay.NO_CUSTOM_FUNCTIONS)
        frame = frame.parent


class CompiledTrace(Trace):
    """Numbers and sizes may be symbols here, and torch.compile's guards keep the rest from going stale."""

    def __init__(self, a: object, b: object, offsets: object, inputs: dict[str, object]) -> None:
        super().__init__(a, b, offsets, inputs, [])

    def record(self, call: str) -> Value:
        given = [*[stored(part) for part in (*parts_of(self.a), *parts_of(self.b))], *self.inputs.values()]
        if self.grad_enabled is not None and any([isinstance(x, Tensor) and x.requires_grad for x in given]):  # noqa: C419
            comptime(_refuse_a_custom_function)
        return super().record(call)

    def number(self, x: float) -> str:
        return self.literal(x) if has_static_value(x) else self.add_input("number", x)

    def literal(self, x: float) -> str:
        return f"{guard_scalar(x)!r}"

    def without_gradient(self) -> str:
        return replay.UNDER_NO_GRAD

    def is_method(self, name: str) -> bool:
        return _is_method(name)

    def ask(self, name: str) -> Outline | list[Outline]:
        like: Tensor | Sequence[Tensor] = _like_last_value(self.tape(name), *_declared(self))
        if isinstance(like, Tensor):
            return Outline(type_name(like.dtype), like.shape)
        return [Outline(type_name(x.dtype), x.shape) for x in like]
