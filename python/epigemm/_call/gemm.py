"""`gemm` and `plan`."""

import json
import os
from collections.abc import Callable, Hashable, Mapping
from enum import IntEnum
from typing import Any

from .. import _native
from .._arrays.frameworks import stream_handle
from .._expression.tracer.trace import History, text_for, trace
from .._native import Error, NeedsGradient
from .._problem import Candidate
from .binding import Binding, Inputs, make_room, plan_and_bind, reuse_or_plan
from .dynamo import tracing_compiler
from .options import Options, parse_options

Epilogue = str | Callable[..., Any] | None

_bindings: dict[Hashable, Binding] = {}
_plans_for_every_m: dict[Hashable, list[object]] = {}
_history: History = {}


def _option_items(options: Any) -> Any:
    if options is None:
        return ()
    if type(options) is not dict and not isinstance(options, Mapping):
        raise Error(f"options must be a dict, not a {type(options).__name__}")
    return options.items()


def _torch_call() -> Any:
    """Imports PyTorch, so only for callers that use it."""
    from .._torch import call

    return call


def _bind(settings: Any, a: Any, b: Any, inputs: Inputs, out: Any) -> Binding:
    text, out_dtype, *items = (settings, None) if isinstance(settings, str) else settings
    options = parse_options(items, out_dtype)
    text = text_for(text, a, b, inputs, out, out_dtype)
    make_room(_bindings)
    if not options.max_m:
        return plan_and_bind(text, options, a, b, inputs, out)
    make_room(_plans_for_every_m, 64)
    return reuse_or_plan(_plans_for_every_m.setdefault((text, options), []), text, options, a, b, inputs, out)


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
            array that `a` is, on its device.
        epilogue: a formula as text, or a function of `accum` and the inputs, which is traced.
        out: an array, or a tuple in return order where None means allocate.
        out_dtype: the type of outputs that neither a cast nor `out` decides.
        offsets: each group's end, as i32 on the operands' device. With b [G, K, N] the groups split M; with b [K, N]
            they split K, and accum is [G, M, N].
        stream: the CUDA stream to run and allocate on; by default the current one of `a`'s framework.
        options: target, fast_accum, tf32, precise, batch_invariant, max_m, tune, allow, deny, max_candidates, debug.
        inputs: the arrays and numbers that the epilogue names.

    Returns:
        An array, or a tuple for several outputs. PyTorch's autograd can differentiate them.

    Raises:
        Error: the arguments or the epilogue break a rule. Nothing was written.
    """
    if (compiler := tracing_compiler()) is not None:
        if _torch_call().can_compile(a, out, stream):
            return _torch_call().compiled(a, b, epilogue, inputs, offsets, out, out_dtype, _option_items(options))
        eager = compiler.disable(gemm)
        return eager(
            a, b, epilogue, out=out, out_dtype=out_dtype, offsets=offsets, stream=stream, options=options, **inputs
        )
    if type(epilogue) is not str:
        epilogue = trace(epilogue, a, b, offsets, inputs, _history)
    if offsets is not None:
        inputs["offsets"] = offsets
    settings = epilogue if options is None and out_dtype is None else (epilogue, out_dtype, *_option_items(options))
    handle = None if stream is None else stream_handle(stream)
    try:
        return _native.run(a, b, inputs, out, handle, settings, _bindings, _bind)
    except NeedsGradient:
        pass
    return _torch_call().with_gradients(a, b, epilogue, inputs, out, out_dtype, handle, _option_items(options))


class _Description(IntEnum):
    """eg_description."""

    TEXT = 0
    JSON = 1
    DOT = 2
    SOURCE = 3
    KERNEL = 4


class Plan:
    """A compiled GEMM and epilogue, made by `plan`. Its properties describe the examples it was made from."""

    def __init__(
        self, a: Any, b: Any, epilogue: Epilogue, inputs: Inputs, offsets: Any, out: Any, options: Options
    ) -> None:
        self._epilogue = epilogue
        self._options = options
        self._out_dtype = options.out_dtype
        self._option_items = tuple((name, x) for name, x in options._asdict().items() if x and name != "out_dtype")
        self._history: History = {}
        self._bindings: dict[Hashable, Binding] = {}
        text = trace(epilogue, a, b, offsets, inputs, self._history)
        if offsets is not None:
            inputs["offsets"] = offsets
        text = text_for(text, a, b, inputs, out, self._out_dtype)
        first = plan_and_bind(text, options, a, b, inputs, out)
        self._plan = first.plan
        self._workspace_bytes = first.workspace_bytes
        self._plans = {text: [first.plan]}

    def __call__(
        self, /, a: Any, b: Any, *, out: Any = None, offsets: Any = None, stream: Any = None, **inputs: Any
    ) -> Any:
        """Runs like `gemm`. Arguments that the compiled kernels do not serve are planned for, and remembered."""
        if (compiler := tracing_compiler()) is not None:
            if _torch_call().can_compile(a, out, stream):
                return _torch_call().compiled(
                    a, b, self._epilogue, inputs, offsets, out, self._out_dtype, self._option_items
                )
            return compiler.disable(Plan.__call__)(self, a, b, out=out, offsets=offsets, stream=stream, **inputs)
        text = self._epilogue
        if type(text) is not str:
            text = trace(text, a, b, offsets, inputs, self._history)
        if offsets is not None:
            inputs["offsets"] = offsets
        handle = None if stream is None else stream_handle(stream)
        try:
            return _native.run(a, b, inputs, out, handle, text, self._bindings, self._bind)
        except NeedsGradient:
            pass
        return _torch_call().with_gradients(a, b, text, inputs, out, self._out_dtype, handle, self._option_items)

    def _bind(self, text: str, a: Any, b: Any, inputs: Inputs, out: Any) -> Binding:
        text = text_for(text, a, b, inputs, out, self._out_dtype)
        make_room(self._bindings)
        make_room(self._plans, 64)
        return reuse_or_plan(self._plans.setdefault(text, []), text, self._options, a, b, inputs, out)

    @property
    def kernel(self) -> str:
        """The name of the kernel that computes the product."""
        return _native.describe(self._plan, _Description.KERNEL)

    @property
    def kernels(self) -> list[str]:
        """The names of all the compiled kernels: follow-up passes too, and with `max_m` those for every M."""
        return list(self._details()["kernels"])

    @property
    def launches(self) -> int:
        return _native.launches(self._plan)

    @property
    def workspace_bytes(self) -> int:
        return self._workspace_bytes

    @property
    def source(self) -> str:
        """The whole source of every kernel."""
        return _native.describe(self._plan, _Description.SOURCE)

    @property
    def candidates(self) -> list[Candidate]:
        """The names of the kernels that could compute the product, best first."""
        return [Candidate.of(each) for each in self._details()["candidates"] if not each["dropped"]]

    def explain(self, format: str = "text") -> str:
        """The epilogue, stages, kernels, guards and candidates, as "text" or "json", or the stages as "dot"."""
        if format not in ("text", "json", "dot"):
            raise Error(f"the format must be 'text', 'json' or 'dot', not {format!r}")
        return _native.describe(self._plan, _Description[format.upper()])

    def __repr__(self) -> str:
        return f"<epigemm.Plan {self.kernel}>"

    def _details(self) -> Any:
        return json.loads(self.explain("json"))

    @property
    def _target(self) -> str:
        return str(self._details()["target"])

    def _emit(self, format: int, name: str, directory: str | os.PathLike[str]) -> None:
        _native.emit(self._plan, format, name, os.fsencode(directory))


def plan(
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
) -> Plan:
    """Chooses and compiles kernels for arguments like these, which are `gemm`'s, and runs nothing.

    Only the examples' layout is used, so `stream` has no effect here, and with a GPU `target` they may be host arrays.
    """
    return Plan(a, b, epilogue, inputs, offsets, out, parse_options(_option_items(options), out_dtype))
