"""`gemm` by way of the operators: for tensors that need a gradient, and under torch.compile, which traces this file."""

import contextlib
import functools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .._arrays.int4 import Int4
from .._arrays.scaled import Scaled, stored
from .._call.binding import Inputs
from .._call.options import parse_options
from .._expression.tracer.trace import Tape, run_traced, text_for
from .._native import Error
from . import autograd, op, refusal
from .spec import Spec
from .tracing import Arguments, CompiledTrace, run_tape

_Items = Iterable[tuple[str, Any]]
_Output = TypeVar("_Output")


def _encode(
    text: str, tensors: Any, scalars: Any, out_dtype: Any, items: _Items, b_type: str | None, blocks: Any
) -> str:
    options = parse_options(items, out_dtype)
    given = {name: getattr(options, name) for name, _ in items}
    plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in given.items()}
    return Spec(text, tensors, scalars, options.out_dtype, plain, b_type, dict(blocks)).encode()


_encode_once = functools.lru_cache(maxsize=1024)(_encode)
_encode_while_compiling: Any = torch.compiler.assume_constant_result(_encode)  # type: ignore[no-untyped-call]


def _tensor(x: Any, name: str) -> Any:
    if not isinstance(x, torch.Tensor):
        raise Error(f"{name} is a {type(x).__name__}, but autograd and torch.compile take only tensors and numbers")
    return x


def _number(x: Any, name: str) -> Any:
    if isinstance(x, (int, float)):
        return x
    if isinstance(x, np.generic):
        return x.item()
    return float(x) if isinstance(x, numbers.Real) else _tensor(x, name)


def _arguments(a: Any, b: Any, text: str, inputs: Inputs, out_dtype: Any, items: _Items, encode: Any) -> Any:
    """For the generic operator and its twins."""
    tensors = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}
    scalars = {name: _number(x, name) for name, x in inputs.items() if name not in tensors}
    blocks = []
    for name, operand in (("a", a), ("b", b)):
        if isinstance(operand, Scaled):
            tensors[f"{name}.scale"] = _tensor(operand.scale, f"{name}.scale")
            if operand.zero is not None:
                tensors[f"{name}.zero"] = _tensor(operand.zero, f"{name}.zero")
            blocks.append((name, (_constant(operand.block[0]), _constant(operand.block[1]))))
    a, b, b_type = stored(a), stored(b), None
    if isinstance(b, Int4):
        b, signed, k, transposed = b._parts
        if not transposed or (k,) != _tensor(a, "a").shape[-1:]:
            raise Error("4-bit weights must be [..., K, N], the .T of what int4 gives, with the K of a")
        b_type = "i4" if signed else "u4"
    spec = encode(text, tuple(tensors), tuple(scalars), out_dtype, items, b_type, tuple(blocks))
    return _tensor(a, "a"), _tensor(b, "b"), list(tensors.values()), list(scalars.values()), spec


def _listed(out: _Output | Sequence[_Output]) -> list[_Output]:
    return list(out) if isinstance(out, (tuple, list)) else [cast(_Output, out)]


def _result(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


_NO_OUT = "out cannot be used where an argument requires a gradient; leave it out, or use torch.no_grad()"


def _run_into(
    out: Sequence[Tensor | None], a: Tensor, b: Tensor, tensors: list[Tensor], scalars: list[float], spec: str
) -> list[Tensor]:
    """For inference with grad mode on, where arguments require gradients only because a parameter was quantised."""
    given = [_tensor(x, "out") for x in out if x is not None]
    if refusal.could_train([a, b, *tensors, *given]):
        raise Error(_NO_OUT)
    with torch.no_grad():
        written = op.run(a, b, tensors, scalars, spec, out)
    for x in given:
        if x._base is None:
            x.detach_()  # or the history of a buffer would grow with every call
    tied = refusal.tie([x.detach() for x in written], [a, b, *tensors], _NO_OUT)
    # A copy onto itself moves nothing, but gives the caller's own tensor the history.
    return [x.copy_(source) for x, source in zip(written, tied, strict=True)]


def with_gradients(
    a: Any, b: Any, text: str, inputs: Inputs, out: Any, out_dtype: Any, stream: int | None, items: _Items
) -> Any:
    items = tuple(items)
    try:
        hash((out_dtype, items))
    except TypeError:
        parse_options(items, out_dtype)  # says what is wrong
    text = text_for(text, a, b, inputs, out, out_dtype, differentiated=True)
    arguments = _arguments(a, b, text, inputs, out_dtype, items, _encode_once)
    place: Any = contextlib.nullcontext()
    if stream is not None and (a := stored(a)).is_cuda:
        # Autograd runs the backward on the stream that was current in the forward.
        cuda: Any = torch.cuda
        place = cuda.stream(cuda.ExternalStream(stream, a.device) if stream else cuda.default_stream(a.device))
    with place:
        if out is not None and any(x is not None for x in _listed(out)):
            return _result(_run_into(_listed(out), *arguments))
        return _result(autograd.run(*arguments))


def _write_with_gradients(
    a: object, b: object, text: str, is_tape: bool, inputs: Inputs, out: object, out_dtype: object, items: _Items
) -> object:
    return with_gradients(a, b, Tape(text) if is_tape else text, inputs, out, out_dtype, None, items)


_outside_the_graph = torch.compiler.disable(_write_with_gradients, reason=_NO_OUT)  # type: ignore[no-untyped-call]


def _constant(x: Any) -> Any:
    return guard_scalar(x) if isinstance(x, (int, float)) else x


def can_compile(a: Any, out: Any, stream: Any) -> bool:
    allocates_some = isinstance(out, (tuple, list)) and any(x is None for x in out)
    return isinstance(stored(a), torch.Tensor) and stream is None and not allocates_some


def compiled(
    a: Any, b: Any, epilogue: Any, inputs: Inputs, offsets: Any, out: Any, out_dtype: Any, items: _Items
) -> Any:
    def pack(tape: str, known: Inputs) -> Arguments:
        return cast(Arguments, _arguments(a, b, tape, known, None, (), _encode_while_compiling))

    text, run = "accum" if epilogue is None else epilogue, op.call
    if not isinstance(text, str):
        text, run = run_traced(epilogue, CompiledTrace(a, b, offsets, inputs, pack), dict(inputs)), run_tape
    if offsets is not None:
        inputs["offsets"] = offsets
    items = tuple((name, _constant(x)) for name, x in items)
    arguments: Arguments = _arguments(a, b, text, inputs, out_dtype, items, _encode_while_compiling)
    if out is None:
        return _result(run(*arguments, None))
    outputs = _listed(out)
    if torch.is_grad_enabled() and any(x.requires_grad for x in (*arguments[:2], *arguments[2], *outputs)):
        return _outside_the_graph(a, b, text, run is run_tape, inputs, out, out_dtype, items)
    run(*arguments, outputs)
    return _result(outputs)
