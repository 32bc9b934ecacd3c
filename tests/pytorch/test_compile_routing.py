"""The back end's rewrites around grouped products, against a loop over the experts in float64."""

import re

import pytest

from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch, widened
from epigemm._problem import Problem
from epigemm._torch.fusion import nodes

pytestmark = pytest.mark.usefixtures("fresh_compiler")
checkpoint = torch.utils.checkpoint.checkpoint

EXPERTS, CHOICES, WIDTH, INNER = 4, 3, 40, 16
TOLERANCE = 2**-4


def routed(x, up, down, weights, index):
    experts, order = index.flatten().sort()
    ends = (experts < torch.arange(1, EXPERTS + 1, device=x.device)[:, None]).sum(1, dtype=torch.int32)
    h = torch._grouped_mm(x[order // CHOICES], up.mT, ends).tanh()
    y = torch._grouped_mm(h, down.mT, ends)
    y = torch.empty_like(y).index_put((order,), y)
    return (y.view(len(x), CHOICES, WIDTH) * weights[..., None]).sum(1)


def masked(x, up, down, weights, index, least=EXPERTS):
    """As transformers 5.17 has it: with masks for other ranks' experts, and the way back by an inverse permutation."""
    experts, order = index.flatten().sort()
    ends = (experts < torch.arange(1, EXPERTS + 1, device=x.device)[:, None]).sum(1, dtype=torch.int32)
    absent = (experts >= least).unsqueeze(-1)
    h = torch._grouped_mm(x[order // CHOICES].masked_fill(absent, 0), up.mT, ends).masked_fill(absent, 0).tanh()
    y = torch._grouped_mm(h, down.mT, ends).masked_fill(absent, 0) * weights.flatten()[order].unsqueeze(-1)
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order), device=x.device)
    return y[inverse].view(len(x), CHOICES, WIDTH).sum(1)


def looped(x, up, down, weights, index):
    return sum(
        (weights * (index == e)).sum(1, keepdim=True) * ((x @ up[e].T).tanh() @ down[e].T) for e in range(EXPERTS)
    )


def arguments(tokens=24, place="cpu"):
    shapes = (tokens, WIDTH), (EXPERTS, INNER, WIDTH), (EXPERTS, WIDTH, INNER), (tokens, CHOICES)
    leaves = [random(*shape, place=place, scale=0.3).requires_grad_() for shape in shapes]
    return *leaves, torch.randint(EXPERTS, (tokens, CHOICES), device=place)


def step(function, *given):
    result = function(*given)
    return result, torch.autograd.grad(result, given[:-1], torch.linspace(-1, 2, WIDTH).to(result).expand_as(result))


def check(compiled, given):
    """Returns what the forward saved."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = step(compiled, *given)
    assert_close(found, step(looped, *widened(given)), TOLERANCE)
    return saved


def gathered_operands(graph):
    inputs = [name for call in graph.calls for name in Problem.parse(call.args[-1]).inputs]
    return [name for name in inputs if name.endswith(".index")]


def scatters(graph):
    found = (node for node in graph.calls[0].graph.nodes if nodes.name_of(node) == "index_put")
    return sum(nodes.value_of(node).is_floating_point() for node in found)


def test_tokens_are_neither_copied_nor_scattered_nor_saved_for_each_expert():
    compiler = WithoutCodegen()
    saved = check(compiler.compile(routed), arguments())
    assert [gathered_operands(graph) for graph in compiler.graphs] == [["a.index"], ["a.index", "a.index", "b.index"]]
    assert [scatters(graph) for graph in compiler.graphs] == [0, 0]
    assert sum(x.numel() == 24 * CHOICES * WIDTH for x in saved) == 1  # the results, for the router's gradient


@pytest.mark.parametrize(
    ("least", "gathered"), [(EXPERTS, [["a.index"], ["a.index", "a.index", "b.index"]]), (EXPERTS - 1, [[], []])]
)
def test_masks_go_only_if_the_router_cannot_set_them(least, gathered):
    def chosen(x, up, down, weights, scores):
        return masked(x, up, down, weights, scores.topk(CHOICES).indices, least)

    compiler, (*leaves, _), scores = WithoutCodegen(), arguments(), torch.rand(24, EXPERTS)
    index = scores.topk(CHOICES).indices
    exact = step(looped, *widened(leaves), index.masked_fill(index >= least, -1))
    assert_close(step(compiler.compile(chosen), *leaves, scores), exact, TOLERANCE)
    assert [sorted(gathered_operands(graph)) for graph in compiler.graphs] == gathered
    assert [scatters(graph) for graph in compiler.graphs] == [0, 1]  # of the router's weights alone


def chosen_experts(x, up, down, weights, scores):
    return masked(x, up, down, weights, scores.topk(CHOICES).indices)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("trains_down", [True, False])
def test_the_experts_results_are_not_saved_for_the_routers_gradient(place, trains_down):
    (x, up, down, weights, _), scores = arguments(place=place), torch.rand(24, EXPERTS, device=place)
    leaves = [x, up, weights, down][: 3 + trains_down]
    seed, saved = random(24, WIDTH, place=place), []
    compiled = torch.compile(chosen_experts, backend="epigemm", options=FORCE, fullgraph=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = compiled(x, up, down.requires_grad_(trains_down), weights, scores)
    assert all(x.numel() != 24 * CHOICES * WIDTH for x in saved)
    x, up, down, weights = widened((x, up, down, weights))
    exact = looped(x, up, down, weights, scores.topk(CHOICES).indices.cpu())
    wanted = torch.autograd.grad(exact, [x, up, weights, down][: len(leaves)], seed.cpu().double())
    assert_close(torch.autograd.grad(result, leaves, seed), wanted, TOLERANCE)


def test_the_routers_gradient_under_a_checkpoint_and_for_any_number_of_tokens():
    compiler = WithoutCodegen()
    compiled = compiler.compile(lambda *given: checkpoint(chosen_experts, *given, use_reentrant=False))
    for tokens in 24, 41:
        (*leaves, _), scores = arguments(tokens), torch.rand(tokens, EXPERTS)
        for x in leaves[0], leaves[3], scores:
            torch._dynamo.mark_dynamic(x, 0)
        exact = step(looped, *widened(leaves), scores.topk(CHOICES).indices)
        assert_close(step(compiled, *leaves, scores), exact, TOLERANCE)
    assert len(compiler.graphs) == 2


def test_factors_stay_where_the_groups_divide_the_columns():
    def scaled(h, b, factors, rows):
        y = torch._grouped_mm(h, b.mT, torch.tensor([16, WIDTH], dtype=torch.int32))
        other = torch._grouped_mm(h[0], b[None].mT, torch.tensor([24], dtype=torch.int32))
        inverse = torch.empty_like(rows).index_put((rows.argsort(),), torch.arange(24))
        return (y * factors)[inverse].view(-1, CHOICES, WIDTH).sum(1) + other[:8]

    leaves = [random(*shape, scale=0.3).requires_grad_() for shape in [(2, 24, 16), (WIDTH, 16), (24, 1)]]
    rows = torch.randperm(24)
    assert_close(step(WithoutCodegen().compile(scaled), *leaves, rows), step(scaled, *leaves, rows), TOLERANCE)


def test_masks_stay_for_choices_from_elsewhere():
    compiler, (*leaves, index) = WithoutCodegen(), arguments()
    check(compiler.compile(masked), (*leaves, index + (index == 1) * EXPERTS))
    assert [gathered_operands(graph) for graph in compiler.graphs] == [[], []]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("choices", [8, 10])
def test_a_tokens_rows_are_added_without_a_reduction(place, choices):
    def summed(x, w, rows):
        y = torch._grouped_mm(x, w.mT, torch.tensor([len(x)], dtype=torch.int32, device=place))
        return y[rows].view(-1, choices, WIDTH).sum(1)

    x, w = random(80, 16, place=place), random(1, WIDTH, 16, place=place)
    rows = torch.randperm(80, device=place)
    found, code = run(torch.compile(summed, backend="epigemm", options=FORCE, fullgraph=True), x, w, rows)
    assert_close(found, (x.double() @ w[0].T.double())[rows].view(-1, choices, WIDTH).sum(1).cpu(), 2**-6)
    assert not re.search("triton_(per|red)_|_acc", code.text), code.text


@pytest.mark.parametrize("place", PLACES)
def test_heads_that_share_a_key_are_added_without_a_reduction(place):
    def summed(heads, x, w):
        return heads.transpose(0, 2).sum(-3, keepdim=True), x @ w

    given = random(5, 8, 2, WIDTH, place=place), random(8, 16, place=place), random(16, WIDTH, place=place)
    found, code = run(torch.compile(summed, backend="epigemm", options=FORCE, fullgraph=True), *given)
    assert_close(found, summed(*widened(given)), 2**-6)
    assert [x.stride() for x in found] == [x.stride() for x in summed(*given)]
    assert not re.search("triton_(per|red)_|_acc", code.text), code.text


def test_a_checkpoint_saves_no_rows():
    compiled = WithoutCodegen().compile(lambda *given: checkpoint(routed, *given, use_reentrant=False))
    assert all(len(x) != 24 * CHOICES or x.ndim == 1 for x in check(compiled, arguments()))


@pytest.mark.parametrize("place", PLACES)
def test_with_inductor_for_any_number_of_tokens(place):
    compiled, given = torch.compile(routed, backend="epigemm", options=FORCE, fullgraph=True), arguments(place=place)
    for x in given[0], *given[3:]:
        torch._dynamo.mark_dynamic(x, 0)
    _, code = run(check, compiled, given)
    assert sum(spec.a.index_axis is not None or spec.b[0].index_axis is not None for spec in code.specs) == 4
    check(compiled, arguments(40, place))


def test_an_index_keeps_pytorchs_meaning():
    def picked(x, w, index):
        return torch._grouped_mm(x[index], w.mT, torch.tensor([2], dtype=torch.int32))

    compiler, x, w = WithoutCodegen(), random(8, 16), random(1, 8, 16)
    compiled = compiler.compile(picked)
    assert_close(compiled(x, w, torch.tensor([-1, 3])), x[[7, 3]].double() @ w[0].T.double(), 2**-7)
    assert gathered_operands(compiler.graphs[0]) == ["a.index"]
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(x, w, torch.tensor([8, 3]))


@pytest.mark.parametrize("rows", [lambda keys: keys, lambda keys: keys.argsort() // 2, lambda keys: keys.sort()[0]])
def test_rows_that_are_no_permutation_are_scattered(rows):
    def scattered(x, w, keys):
        y = torch._grouped_mm(x, w.mT, torch.tensor([4], dtype=torch.int32))
        return torch.ones_like(y).index_put((rows(keys),), y, accumulate=True) * 2

    compiler, given = WithoutCodegen(), (random(4, 16), random(1, 8, 16), torch.tensor([2, 0, 2, 1]))
    assert_close(compiler.compile(scattered)(*given), scattered(*given), 2**-6)
    assert scatters(compiler.graphs[0]) == 1


@pytest.mark.parametrize("dims", [(1, 0), (-1, -2), (-1, 0), (0, -1)])
def test_a_square_copy_keeps_its_order_of_axes(dims):
    def picked(x, w, index):
        return torch._grouped_mm(x[index].permute(dims), w.mT, torch.tensor([16], dtype=torch.int32))

    compiler, x, w, index = WithoutCodegen(), random(8, 16), random(1, 8, 16), torch.randint(8, (16,))
    assert_close(compiler.compile(picked)(x, w, index), x[index].permute(dims).double() @ w[0].T.double(), 2**-7)
    assert gathered_operands(compiler.graphs[0]) == ["a.index"]
