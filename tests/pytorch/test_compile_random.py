"""Random graphs through the graph pass, forward and backward, against PyTorch. EPIGEMM_TEST_SEEDS picks others."""

import os

import pytest

from compiling import FORCE, PLACES, WithoutCodegen, run, torch
from random_graphs import RandomGraph

pytestmark = [pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]

SEEDS = range(*map(int, os.environ.get("EPIGEMM_TEST_SEEDS", "0:12").split(":")))
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-5, torch.float16: 2**-8}


def results(function, inputs):
    """The outputs, and the gradients of a sum in which their elements have unequal weights."""
    outputs = function(*inputs)
    graded = [x for x in outputs if x.requires_grad]
    weights = [(torch.arange(x.numel(), device=x.device) % 3 - 0.5).reshape(x.shape).to(x.dtype) for x in graded]
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(graded, leaves, weights, materialize_grads=True) if graded else ()
    return [x.detach().cpu() for x in (*outputs, *gradients)]


def in_f32(graph, inputs, like):
    widened = [x.detach().float().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    return [x.to(other.dtype) for x, other in zip(results(graph.function(wide=True), widened), like, strict=True)]


def agrees(got, references, tolerance, is_gradient):
    """For each element, whether it equals one of the references, or lies among them to within rounding."""
    if not got.is_floating_point():
        return (got == torch.stack(references)).any(0)
    got, references = got.double(), torch.stack(references).double()
    same = ((got == references) | (got.isnan() & references.isnan())).any(0)
    # Where one sum has overflowed on the way, another may meet infinities of both signs.
    same |= ~got.isfinite() & ~references.isfinite().all(0) & is_gradient
    finite = references.nan_to_num(0, 0, 0)
    typical = finite.square().mean([0, -1] if got.ndim else 0, keepdim=True)[0].sqrt()
    spread = finite.amax(0) - finite.amin(0)
    slack = tolerance * (finite.abs() + typical + 1) + spread
    return same | (((got - references).abs() <= slack) & references.isfinite()).any(0)


def compare(graph, inputs, got, other):
    eager = results(graph.function(), inputs)
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in eager], graph.source
    for index, (x, *references) in enumerate(zip(got, eager, other, in_f32(graph, inputs, eager), strict=True)):
        is_gradient = index >= len(graph.outputs)
        wrong = ~agrees(
            x, references if x.is_floating_point() else references[:2], TOLERANCES[graph.dtype], is_gradient
        )
        values = [each[wrong][:4].tolist() for each in (x, *references)]
        assert not wrong.any(), (
            f"result {index}, {graph.dtype}, at {wrong.nonzero()[:4].tolist()}: {values}\n{graph.source}"
        )


def examples(graph):
    """A dynamic graph runs at further sizes too."""
    inputs = graph.inputs(3, 5)
    if graph.dynamic:
        for x in inputs:
            for axis in range(x.ndim - 1):
                if x.shape[axis] in (3, 5):
                    torch._dynamo.maybe_mark_dynamic(x, axis)
    return [inputs, graph.inputs(4, 9)] if graph.dynamic else [inputs]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_passes_keep_a_graphs_meaning(seed, place):
    graph, backend = RandomGraph(seed, place), WithoutCodegen()
    compiled = backend.compile(graph.function())
    for inputs in examples(graph):
        backend.fused = True
        got = results(compiled, inputs)
        backend.fused = False
        compare(graph, inputs, got, results(compiled, inputs))
    assert backend.products >= graph.products
    assert backend.other_products == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[4::12])
def test_with_inductors_kernels(seed, place):
    graph = RandomGraph(seed, place)
    inputs = examples(graph)[0]
    compiled = torch.compile(graph.function(), backend="epigemm", options=FORCE, fullgraph=True)
    got, code = run(results, compiled, inputs)
    assert code.products >= graph.products
    assert code.other_products == []
    try:
        compare(graph, inputs, got, results(graph.function(), inputs))
    except AssertionError:
        compare(graph, inputs, got, results(torch.compile(graph.function()), inputs))
