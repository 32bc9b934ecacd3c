"""`problem`: what a call of `gemm` would give and cost, found without compiling."""

from collections.abc import Mapping

from .._expression.tracer.trace import History, trace
from .._native import Error
from .._problem import Candidate, Condition, Estimate, Examples, Output, Problem
from .gemm import Epilogue, extras_of
from .lookup import infer


class SizedProblem:
    """A problem with the layout of some arguments, made by `problem`. It keeps no array."""

    __module__ = "epigemm"

    def __init__(self, problem: Problem, examples: Examples) -> None:
        self._problem, self._examples = problem, examples
        self._shapes = problem.shapes(examples)

    @property
    def text(self) -> str:
        """The problem as C's eg_problem_parse reads it. It has no sizes."""
        return self._problem.text

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of what formulas call `inputs[i]`."""
        return self._problem.inputs

    @property
    def outputs(self) -> tuple[Output, ...]:
        """Each has a name, a dtype, a shape, and that shape as formulas."""
        return self._shapes.outputs

    @property
    def terms(self) -> tuple[str, ...]:
        """The formulas that others call t0, t1 and so on."""
        return self._shapes.terms

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """What other sizes must meet for the formulas to serve them."""
        return self._shapes.conditions

    @property
    def candidates(self) -> list[Candidate]:
        """The kernels that could compute the product, best first."""
        return self.estimate().candidates

    def estimate(self, target: str | None = None) -> Estimate:
        """The cost model's time, the launches, the workspace and the candidates, for any target, present or not."""
        if target is not None and not isinstance(target, str):
            raise Error(f"the target must be a string, not {target!r}")
        return self._problem.estimate(self._examples, target)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{output.name}: {output.dtype}{list(output.shape)}" for output in self.outputs)
        return f"<epigemm.SizedProblem of {outputs}>"


def problem(
    a: object,
    b: object,
    epilogue: Epilogue = None,
    *,
    out: object = None,
    out_dtype: object = None,
    offsets: object = None,
    options: Mapping[str, object] | None = None,
    **inputs: object,
) -> SizedProblem:
    """Checks arguments like `gemm`'s, and tells their outputs, candidate kernels and estimated time.

    It reads no element and compiles nothing, so it needs neither a GPU nor NVRTC.
    """
    text, extras = trace(epilogue, a, b, offsets, inputs, History()), extras_of(out_dtype, options)
    if offsets is not None:
        inputs["offsets"] = offsets
    declared, examples = infer((text, *extras) if extras else text, a, b, inputs, out)
    return SizedProblem(declared, Examples(examples))
