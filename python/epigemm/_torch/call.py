"""`gemm` by way of the operators: for gradients, for whatever watches PyTorch, and under torch.compile.

That traces `can_compile` and `compiled`.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arrays.gathered import Gathered, Shaped
from .._arrays.nibbles import Int4
from .._arrays.scaled import Scaled, stored
from .._arrays.types import type_name
from .._call.binding import Inputs
from .._call.options import parse_options
from .._expression.aten import torch_type
from .._expression.tracer.trace import History, Tape, run_traced, trace
from .._native import Error
from . import autograd, following, op, pinning, refusal, tracing
from .autograd import NO_OUT
from .op import Tensors
from .packing import Arguments, Items, pack, problem_of_tensors, tensor, with_autocast
from .registration import new_layouts
from .scalars import NO_SCALARS

_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter])


def _result(outputs: Sequence[object]) -> object:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _listed(out: object) -> Sequence[object]:
    return out if isinstance(out, (tuple, list)) else [out]


def _as_tensors(x: object) -> object:
    """Another framework's array becomes a tensor, where possible with the same memory."""
    if isinstance(x, Scaled):
        values, scale, zero = map(_as_tensors, x._parts[:3])
        return Scaled(values, scale, zero, x.block)
    if isinstance(x, Gathered):
        source, index = (cast(Shaped, _as_tensors(each)) for each in x._parts[:2])
        return Gathered(source, index, x._parts[2])
    if isinstance(x, Int4):
        return Int4(_as_tensors(x.packed), *x._parts[1:])
    if isinstance(x, (tuple, list)):
        return list(map(_as_tensors, x))
    if isinstance(x, Tensor) or not hasattr(x, "__dlpack__"):
        return x
    _native.inspect(x)  # refuses what a plain call refuses
    if not isinstance(x, np.ndarray):
        return torch.from_dlpack(x)  # type: ignore[attr-defined]
    can_be_shared = x.flags.writeable and min(x.strides, default=0) >= 0
    bits = (x if can_be_shared else x.copy()).view(f"u{x.itemsize}")
    return torch.from_numpy(bits).view(torch_type(type_name(x.dtype)))


def _completed(out: Sequence[object], arguments: Arguments) -> Tensors:
    """Allocates where `out` has None."""
    if all(x is not None for x in out):
        return [tensor(x, "out") for x in out]
    new = new_layouts(*arguments)
    if len(new) != len(out):
        raise Error(f"out has {len(out)} entries, but the epilogue returns {len(new)}; None allocates one")
    return [
        arguments.tensors[0].new_empty(shape, dtype=dtype) if x is None else tensor(x, "out")
        for x, (dtype, shape) in zip(out, new, strict=True)
    ]


def _run_into(out: Tensors, arguments: Arguments) -> Tensors:
    if torch._C._is_tracing():
        raise Error("torch.jit.trace would drop a call that writes to out; leave it out, and use the result")
    if not autograd.needs_gradient([*arguments.tensors, *out]):
        op.call(*arguments, out)
        return out
    # This is inference with grad mode on, if arguments require gradients only because a parameter was quantised.
    if refusal.could_train([*arguments.tensors, *out]):
        raise Error(NO_OUT)
    with torch.no_grad():
        op.call(*arguments, out)
    for x in out:
        if x._base is None:
            x.detach_()  # or the history of a buffer would grow with every call
    tied = refusal.tie([x.detach() for x in out], arguments.tensors, NO_OUT)
    # A copy onto itself moves nothing, but gives the caller's own tensor the history.
    return [x.copy_(source) for x, source in zip(out, tied, strict=True)]


def _on_stream(a: object, stream: int | None) -> contextlib.AbstractContextManager[object]:
    """Autograd runs the backward on the stream that was current in the forward."""
    if stream is None or not (values := tensor(stored(a), "a")).is_cuda:
        return contextlib.nullcontext()
    if stream == 0:
        return torch.cuda.stream(torch.cuda.default_stream(values.device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, values.device))  # type: ignore[no-untyped-call]


def _is_plain(x: object) -> bool:
    return type(x) in _PLAIN_TYPES and not cast(Tensor, x).is_meta


def _tape(function: object, a: object, b: object, inputs: Inputs, history: History) -> str:
    offsets = inputs.pop("offsets", None)
    if _native.is_watched() or not _is_plain(stored(a)):
        text = trace(function, a, b, offsets, inputs, history, tracing.WatchedTrace)
    else:
        text = trace(function, a, b, offsets, inputs, history)
    if offsets is not None:
        inputs["offsets"] = offsets
    return text


def _run(
    a: object, b: object, epilogue: object, inputs: Inputs, out: object, out_dtype: object, items: Items, past: History
) -> Sequence[Tensor]:
    outputs = None if out is None or all(x is None for x in _listed(out)) else _listed(out)
    is_watched, is_special = _native.is_watched(), _native.needs_operator(a)
    if is_special:
        a, b = _as_tensors(a), _as_tensors(b)
        if outputs is None:
            a, b = with_autocast(a, b)
    text = epilogue if type(epilogue) in (str, Tape) else _tape(epilogue, a, b, inputs, past)
    if is_special:
        inputs = {name: _as_tensors(x) for name, x in inputs.items()}
    if type(text) is Tape:
        tensors, scalars, declared = pack(a, b, None, inputs, out_dtype, items, is_special)
        problem = tracing.problem_of(text, tensors, scalars, declared, outputs)
        is_recorded = is_watched and torch._C._is_tracing()
        arguments = Arguments(pinning.pinned(tensors) if is_recorded else tensors, scalars, problem)
    else:
        arguments = pack(a, b, cast(str, text), inputs, out_dtype, items, is_special)
    if outputs is not None:
        written = _run_into(_completed(cast(list[object], _as_tensors(outputs)), arguments), arguments)
        return [own if x is None else cast(Tensor, x) for x, own in zip(outputs, written, strict=True)]
    if is_watched or not _PLAIN_TYPES.issuperset(map(type, arguments.tensors)):
        return op.call(*arguments, None)
    return autograd.run(*arguments)


def by_operator(
    a: object,
    b: object,
    epilogue: object,
    inputs: Inputs,
    out: object,
    out_dtype: object,
    stream: int | None,
    option_items: Iterable[tuple[str, object]],
    history: History,
) -> object:
    """`epilogue` may be traced already, and `inputs` has the offsets."""
    if torch.compiler.is_dynamo_compiling():  # after a graph break in the caller
        return _without_dynamo(a, b, epilogue, inputs, out, out_dtype, stream, option_items, history)
    items = tuple(option_items)
    try:
        hash((out_dtype, items))
    except TypeError:
        parse_options(items, out_dtype)  # says what is wrong
    if stream is None and out is None and type(epilogue) in (str, Tape) and not _native.needs_operator(a):
        tensors = cast(Tensors, [a, b, *inputs.values()])
        if _PLAIN_TYPES.issuperset(map(type, tensors)):  # as in most training, where the host sets the pace
            if type(epilogue) is Tape:
                declared = problem_of_tensors(None, out_dtype, items, *inputs)
                problem = tracing.problem_of_plain_call(epilogue, tensors, declared)
            else:
                problem = problem_of_tensors(epilogue, out_dtype, items, *inputs)
            return _result(autograd.run(tensors, NO_SCALARS, problem))
    if stream is None:
        return _result(_run(a, b, epilogue, inputs, out, out_dtype, items, history))
    with _on_stream(a, stream):
        return _result(_run(a, b, epilogue, inputs, out, out_dtype, items, history))


def _write_with_gradients(
    a: object, b: object, text: str, is_tape: bool, inputs: Inputs, out: object, out_dtype: object, items: Items
) -> object:
    return by_operator(a, b, Tape(text) if is_tape else text, inputs, out, out_dtype, None, items, History())


_without_dynamo = torch.compiler.disable(by_operator)  # type: ignore[no-untyped-call]
_outside_the_graph = torch.compiler.disable(_write_with_gradients, reason=NO_OUT)  # type: ignore[no-untyped-call]


def can_compile(a: object, out: object, stream: object) -> bool:
    allocates_some = isinstance(out, (tuple, list)) and any(x is None for x in out)
    return isinstance(stored(a), Tensor) and stream is None and not allocates_some


def compiled(
    a: object,
    b: object,
    epilogue: str | tracing.Function | None,
    inputs: Inputs,
    offsets: object,
    out: object,
    out_dtype: object,
    option_items: Iterable[tuple[str, object]],
) -> object:
    """NotImplemented if the call must run eagerly."""
    if callable(epilogue) and (not torch.compiler.is_dynamo_compiling() or following.is_outermost("compiled")):
        return NotImplemented  # the graph broke in here, so the function would run where no test of type is noticed
    if out is None:
        a, b = with_autocast(a, b)
    given = "accum" if epilogue is None else epilogue
    is_tape, items = not isinstance(given, str), tuple(option_items)
    if isinstance(given, str):
        text = given
    else:
        named, inputs, start = inputs, dict(inputs), following.mark()
        text = run_traced(given, tracing.CompiledTrace(a, b, offsets, inputs), named)
        if following.tested_a_type(start):
            torch._dynamo.graph_break(msg=following.TESTS_A_TYPE)
            return NotImplemented
    if offsets is not None:
        inputs["offsets"] = offsets
    tensors, scalars, problem = pack(a, b, None if is_tape else text, inputs, out_dtype, items)
    outputs = None if out is None else [tensor(x, "out") for x in _listed(out)]
    if outputs and torch.is_grad_enabled() and any(x.requires_grad for x in (*tensors, *outputs)):
        return _outside_the_graph(a, b, text, is_tape, inputs, out, out_dtype, items)
    if is_tape:
        results = tracing.run_tape(text, tensors, scalars, problem, outputs)
    else:
        results = op.call(tensors, scalars, problem, outputs)
    return _result(outputs or results)
