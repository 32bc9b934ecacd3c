"""A CUTLASS visitor as an epilogue function that epigemm traces."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import epigemm
from epigemm import Error, Value

from ._enums import DataType
from ._functions import REDUCTIONS, Reduction
from ._source import return_names, runnable
from ._tensor import Tensor, blank, blank_like

Shape = tuple[int, ...]

_PARAMETERS_OF_GEMM = frozenset(inspect.signature(epigemm.gemm).parameters) - {"inputs"}


def _reduced_into(reduction: Reduction, shape: Shape) -> Value:
    """The reduction over the axes along which an output of this shape broadcasts."""
    x = reduction.operand[(None,) * max(len(shape) - reduction.operand.ndim, 0) + (...,)]
    sizes = x.shape
    missing = len(sizes) - len(shape)
    if any(size not in (1, whole) for size, whole in zip(shape, sizes[missing:], strict=True)):
        return reduction.result
    named = {axis % reduction.operand.ndim + len(sizes) - reduction.operand.ndim for axis in reduction.axes}
    kept = [size != 1 or (sizes[axis] == 1 and axis not in named) for axis, size in enumerate(shape, missing)]
    axes = [*range(missing), *(axis for axis, keep in enumerate(kept, missing) if not keep)]
    return reduction.function(x, dim=axes)[tuple(slice(None) if keep else None for keep in kept)] if axes else x


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fitted(name: str, result: Any, reductions: list[Reduction], shape: Shape) -> Value:
    if not isinstance(result, Value):
        raise Error(f"the visitor's output {name} is a {type(result).__name__}, computed from none of its parameters")
    value: Value = result
    # `dim` stands where it gives the very shape of the output, so that a sum per row stays one when M equals N.
    if value.shape == shape:
        return value
    for reduction in reductions:
        if reduction.result is value:
            value = _reduced_into(reduction, shape)
    found = value.shape
    if found == shape:
        return value
    regrouped = found[-2:] == shape[-2:] and math.prod(found) == math.prod(shape)
    if not regrouped and _without_ones(found) != _without_ones(shape):
        raise Error(f"the visitor's output {name} has the shape {found}, but its tensor has {shape}")
    return epigemm.reshape(value, shape)


class Visitor:
    """The result of `epilogue.trace`. It can be called like the function it was made from."""

    def __init__(self, function: Any, examples: Mapping[str, Any]) -> None:
        self._function = runnable(function)
        self.return_names = list(return_names(self._function))
        self.epilogue_stages = 1
        parameters = inspect.signature(self._function).parameters
        if "accum" not in parameters:
            raise Error("a visitor needs a parameter named accum")
        needed = [name for name, x in parameters.items() if name in examples or x.default is x.empty]
        if absent := [name for name in (*needed, *self.return_names) if name not in examples]:
            raise Error(f"example_tensors has no entry for {', '.join(absent)}")
        self._examples = {name: Tensor(examples[name]) for name in (*needed, *self.return_names)}
        self._accum = self._examples["accum"]
        if self._accum.rank < 2:
            raise Error(f"the example of accum must be (M, N) or (L, M, N), not {self._accum.shape}")
        self._native_names = {name: name for name in needed if name != "accum"}
        for name in _PARAMETERS_OF_GEMM.intersection(needed):
            while self._native_names[name] in parameters:
                self._native_names[name] += "_"
        self.reduction_names: list[str] = []
        self._example_plan(self.reduction_names)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def visualize(self, name: str = "dag_ir") -> None:
        """Writes the stages to NAME.dot, for Graphviz."""
        picture = self._example_plan().explain("dot")
        with open(f"{name}.dot", "w", encoding="utf-8") as file:
            file.write(picture)

    def _example_plan(self, reduction_names: list[str] | None = None) -> epigemm.Plan:
        *batch, m, n = self._accum.shape
        element = DataType.s8 if self._accum.element is DataType.s32 else DataType.f32
        inputs, outputs = self._blank_arguments()
        epilogue = self._epilogue(inputs, outputs, reduction_names)
        return epigemm.plan(blank(element, (*batch, m, 2)), blank(element, (2, n)), epilogue, out=outputs, **inputs)

    def _blank_arguments(self) -> tuple[dict[str, Any], tuple[Any, ...]]:
        inputs = {native: blank_like(self._examples[name]) for name, native in self._native_names.items()}
        outputs = (self._examples[name] for name in self.return_names)
        return inputs, tuple(blank(output.element, output.shape) for output in outputs)

    def _constants(self) -> dict[str, float]:
        return {name: x.value for name, x in self._examples.items() if x.is_constant and x.value is not None}

    def _arguments(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs under the names that epigemm knows them by, and the outputs."""
        given = {**self._constants(), **given}
        if absent := [name for name in (*self._native_names, *self.return_names) if given.get(name) is None]:
            raise Error(f"visitor_args has no entry for {', '.join(absent)}")
        inputs = {native: given[name] for name, native in self._native_names.items()}
        return inputs, {name: given[name] for name in self.return_names}

    def _as_declared(self, accum: Value, highest_rank: int) -> Value:
        """Operands may have a batch of one where the example has none, or several batch axes for its one."""
        *batch, m, n = accum.shape
        declared = self._accum.rank - 2
        if len(batch) < declared:
            return accum[(None,) * (declared - len(batch))]
        if len(batch) > declared and math.prod(batch) == 1:
            return accum[(0,) * (len(batch) - declared)]
        return epigemm.reshape(accum, (-1, m, n)) if len(batch) > 1 and highest_rank < len(batch) + 2 else accum

    def _epilogue(
        self, inputs: Mapping[str, Any], outputs: Sequence[Any], reduction_names: list[str] | None = None
    ) -> Callable[..., Any]:
        """The function for epigemm to trace, given arrays of these shapes."""
        shapes = [tuple(output.shape) for output in outputs]
        highest_rank = max(len(getattr(x, "shape", ())) for x in (*inputs.values(), *outputs))

        def epilogue(accum: Value, /, **values: Value) -> tuple[Value, ...]:
            reductions: list[Reduction] = []
            token = REDUCTIONS.set(reductions)
            try:
                # CUTLASS computes in the accumulator's type, as the language does, and not in the tensors' own.
                arguments = {name: epigemm.identity(values[native]) for name, native in self._native_names.items()}
                results = self._function(accum=self._as_declared(epigemm.identity(accum), highest_rank), **arguments)
            finally:
                REDUCTIONS.reset(token)
            results = results if isinstance(results, (tuple, list)) else (results,)
            if len(results) != len(shapes):
                raise Error("a visitor with several outputs must return them as names, as in `return D, F`")
            named = list(zip(self.return_names, results, shapes, strict=True))
            if reduction_names is not None:
                reduction_names[:] = [name for name, value, _ in named if any(x.result is value for x in reductions)]
            return tuple(_fitted(name, value, reductions, shape) for name, value, shape in named)

        return epilogue
