"""`plan` and `Plan`."""

import copy
import functools
import json
import os
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, TypedDict

from .. import _native
from .._arrays.scaled import stored
from .._expression.tracer.trace import History, trace
from .._native import Error
from .._problem import Candidate, Problem
from .binding import Inputs
from .gemm import Caller, Epilogue, Extras, dispatch, extras_of
from .lookup import infer
from .options import Options

_PICKLE_VERSION = 1


class _Pickle(TypedDict):
    version: int
    epilogue: Epilogue
    problem: str
    examples: "_native._Examples"


class _Description(IntEnum):
    """eg_description."""

    TEXT = 0
    JSON = 1
    DOT = 2
    SOURCE = 3
    KERNEL = 4


def _extras_of(options: Options) -> Extras:
    given = {name: x for name, x in options._asdict().items() if x and name != "out_dtype"}
    return extras_of(options.out_dtype, given or None)


class Plan(Caller):
    """A compiled GEMM and epilogue, made by `plan`. Its properties describe the examples it was made from."""

    __module__ = "epigemm"  # pickles name the class by this

    def __init__(
        self, a: object, b: object, epilogue: Epilogue, inputs: Inputs, offsets: object, out: object, extras: Extras
    ) -> None:
        super().__init__()
        text = trace(epilogue, a, b, offsets, inputs, self._history)
        if offsets is not None:
            inputs["offsets"] = offsets
        problem, examples = infer((text, *extras) if extras else text, a, b, inputs, out)
        self._define(epilogue, problem, examples)
        self._made = _native.create_plan(
            problem.handle, examples, stored(a) if problem.declaration.options.tune else None
        )
        self._first = self._made[0]

    def _define(self, epilogue: Epilogue, problem: Problem, examples: "_native._Examples") -> None:
        self._epilogue = "accum" if epilogue is None else epilogue
        self._problem, self._examples = problem, examples
        self._extras = _extras_of(problem.declaration.options)

    def __call__(
        self, /, a: Any, b: Any, *, out: Any = None, offsets: Any = None, stream: Any = None, **inputs: Any
    ) -> Any:
        """Runs like `gemm`, which also serves the arguments that the compiled kernels do not."""
        return dispatch(self, a, b, self._epilogue, inputs, offsets, out, stream, self._extras)

    # Only an unpickled plan comes to these two, so that loading one needs no GPU and compiles nothing.
    @functools.cached_property
    def _made(self) -> tuple[object, int]:
        """The library's plan, and the bytes of its workspace."""
        return _native.create_plan(self._problem.handle, self._examples, None)

    @functools.cached_property
    def _first(self) -> object:
        _, _, gpu, *_ = self._examples[0][0]
        return self._made[0] if not isinstance(gpu, int) or gpu < _native.gpu_count() else None

    def __getstate__(self) -> _Pickle:
        return _Pickle(
            version=_PICKLE_VERSION, epilogue=self._epilogue, problem=self._problem.text, examples=self._examples
        )

    def __setstate__(self, state: _Pickle) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Error(
                f"the plan was pickled in format {state['version']}, but epigemm {_native.version} reads only "
                f"format {_PICKLE_VERSION}: a newer release is needed"
            )
        super().__init__()
        self._define(state["epilogue"], Problem.parse(state["problem"]), state["examples"])

    def __copy__(self) -> "Plan":
        twin = Plan.__new__(type(self))
        twin.__dict__.update(self.__dict__, _history=History())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> "Plan":
        """The kernels are shared. A method or a module as the epilogue follows the copy of its owner."""
        twin = memo[id(self)] = self.__copy__()
        twin._epilogue = copy.deepcopy(self._epilogue, memo)
        return twin

    @property
    def kernel(self) -> str:
        """The name of the kernel that computes the product."""
        return _native.describe(self._made[0], _Description.KERNEL)

    @property
    def kernels(self) -> list[str]:
        """The names of all the compiled kernels: follow-up passes too, and with `max_m` those for every M."""
        return list(self._details()["kernels"])

    @property
    def launches(self) -> int:
        return _native.launches(self._made[0])

    @property
    def workspace_bytes(self) -> int:
        return self._made[1]

    @property
    def source(self) -> str:
        """The whole source of every kernel."""
        return _native.describe(self._made[0], _Description.SOURCE)

    @property
    def candidates(self) -> list[Candidate]:
        """The names of the kernels that could compute the product, best first."""
        return [Candidate.of(each) for each in self._details()["candidates"] if not each["dropped"]]

    def explain(self, format: str = "text") -> str:
        """The epilogue, stages, kernels, guards and candidates, as "text" or "json", or the stages as "dot"."""
        if format not in ("text", "json", "dot"):
            raise Error(f"the format must be 'text', 'json' or 'dot', not {format!r}")
        return _native.describe(self._made[0], _Description[format.upper()])

    def __repr__(self) -> str:
        return f"<epigemm.Plan {self.kernel}>"

    def _details(self) -> Any:
        return json.loads(self.explain("json"))

    @property
    def _target(self) -> str:
        return str(self._details()["target"])

    def _emit(self, format: int, name: str, directory: str | os.PathLike[str]) -> None:
        _native.emit(self._made[0], format, name, os.fsencode(directory))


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
    return Plan(a, b, epilogue, inputs, offsets, out, extras_of(out_dtype, options))
