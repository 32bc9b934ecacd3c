"""`gemm`, and the way of every call."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .._arrays import imported
from .._arrays.frameworks import stream_handle
from .._expression.tracer.trace import History, trace
from .._native import Error, NeedsOperator
from . import lookup  # noqa: F401
from .binding import Inputs

Epilogue = str | Callable[..., Any] | None
Extras = tuple[Any, ...]
"""`out_dtype`, then the items of the options; or nothing."""


class Caller:
    """What lasts from call to call of `gemm`, or of one plan."""

    def __init__(self) -> None:
        self._history = History()

    @functools.cached_property
    def _first(self) -> object:
        """The plan to try before the cache."""
        return None


_GEMM = Caller()


def extras_of(out_dtype: object, options: Mapping[str, object] | None) -> Extras:
    if options is None:
        return () if out_dtype is None else (out_dtype,)
    if type(options) is not dict and not isinstance(options, Mapping):
        raise Error(f"options must be a dict, not a {type(options).__name__}")
    return out_dtype, *options.items()


def _torch_call() -> Any:
    """Imports PyTorch, so only for callers that use it."""
    from .._torch import call

    return call


_known_torch_call = functools.cache(_torch_call)  # torch.compile would warn of this one


def dispatch(
    caller: Caller,
    a: object,
    b: object,
    epilogue: Epilogue,
    inputs: Inputs,
    offsets: object,
    out: object,
    stream: object,
    extras: Extras,
) -> Any:
    # This is `tracing_compiler`, whose call would be a twentieth of the host's time.
    torch = imported.torch or imported.imported_torch()
    if torch is not None and torch.compiler.is_dynamo_compiling():
        if _torch_call().can_compile(a, out, stream):
            out_dtype = extras[0] if extras else None
            result = _torch_call().compiled(a, b, epilogue, inputs, offsets, out, out_dtype, extras[1:])
            if result is not NotImplemented:
                return result
        return torch.compiler.disable(dispatch)(caller, a, b, epilogue, inputs, offsets, out, stream, extras)
    if epilogue is None:
        epilogue = "accum"
    elif type(epilogue) is not str and not _native.needs_operator(a):
        epilogue = trace(epilogue, a, b, offsets, inputs, caller._history)
    if offsets is not None:
        inputs["offsets"] = offsets
    handle = None if stream is None else stream_handle(stream)
    try:
        return _native.run(a, b, inputs, out, handle, (epilogue,) + extras if extras else epilogue, caller._first)  # noqa: RUF005
    except NeedsOperator:
        pass
    out_dtype = extras[0] if extras else None
    return _known_torch_call().by_operator(a, b, epilogue, inputs, out, out_dtype, handle, extras[1:], caller._history)


def gemm(
    a: Any,
    b: Any,
    epilogue: Epilogue = None,
    *,
    out: Any = None,
    out_dtype: Any = None,
    offsets: Any = None,
    stream: Any = None,
    options: Mapping[str, Any] | None = None,
    **inputs: Any,
) -> Any:
    """Computes `accum = a @ b` and the epilogue on it, in one kernel where one can do it.

    Args:
        a, b: [..., M, K] and [..., K, N], with any strides; either may be made by `scaled`. Outputs are the kind of
            array that `a` is, on its device. With a list for b, accum is the products side by side along N; with
            lists of one length for both, it is the sum of the pairs' products.
        epilogue: a formula as text, or a function of `accum` and the inputs, which is traced.
        out: an array, or a tuple in return order where None means allocate.
        out_dtype: the type of outputs that neither a cast nor `out` decides.
        offsets: each group's end, as i32 on the operands' device. With b [G, K, N] the groups split M; with b [K, N]
            they split K, and accum is [G, M, N].
        stream: the CUDA stream to run and allocate on; by default the current one of `a`'s framework.
        options: target, fast_accum, tf32, precise, batch_invariant, dynamic, max_m, tune, allow, deny, max_candidates,
            debug.
        inputs: the arrays and numbers that the epilogue names.

    Returns:
        An array, or a tuple for several outputs. PyTorch's autograd can differentiate them.

    Raises:
        Error: the arguments or the epilogue break a rule. Nothing was written.
    """
    extras = () if options is None and out_dtype is None else extras_of(out_dtype, options)
    return dispatch(_GEMM, a, b, epilogue, inputs, offsets, out, stream, extras)
