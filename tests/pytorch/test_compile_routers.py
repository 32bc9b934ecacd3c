"""The back end's rewrites of a router's `topk`, and of the sort and the histogram of its choices."""

import math

import pytest

from compiling import FORCE, PLACES, WithoutCodegen, random, run, torch
from epigemm._torch.fusion import nodes

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def with_a_grouped_product(function):
    def both(*given):
        x, w = (torch.ones(shape, dtype=torch.bfloat16, device=given[0].device) for shape in [(8, 16), (1, 16, 8)])
        return function(*given), torch._grouped_mm(x, w, torch.tensor([8], dtype=torch.int32, device=x.device))

    return both


def operators(compiler):
    return {nodes.name_of(node) for node in compiler.graphs[0].calls[0].graph.nodes}


def hard_scores(experts, dtype, place="cpu"):
    """With ties, both zeros, the ends of the range, and NaNs of both signs."""
    limits = torch.finfo(dtype)
    special = torch.tensor([0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan, -math.nan, limits.min, limits.max])
    rows = [torch.randn(6, experts), special[torch.randint(len(special), (24, experts))]]
    return torch.cat([*rows, special[:, None].expand(-1, experts)]).to(place, dtype)


def first_largest(scores, count):
    def rank(score):
        return (1, 0, 0) if math.isnan(score) else (0, score, math.copysign(1, score))

    return [sorted(range(len(row)), key=lambda i: rank(row[i]), reverse=True)[:count] for row in scores.tolist()]


def assert_top_k(values, indices, scores, count):
    assert indices.tolist() == first_largest(scores, count)
    torch.testing.assert_close(values, scores.gather(1, indices), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("experts", "count"), [(4, 4), (60, 1), (128, 8), (1024, 16)])
def test_top_k_gives_the_first_of_the_largest(dtype, experts, count):
    compiler, scores = WithoutCodegen(), hard_scores(experts, dtype)
    (values, indices), _ = compiler.compile(with_a_grouped_product(lambda x: x.topk(count)))(scores)
    assert_top_k(values, indices, scores, count)
    assert "topk" not in operators(compiler)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.topk(3, largest=False), lambda x: x.topk(3, 0), lambda x: x.topk(17), lambda x: x.double().topk(3)],
)
def test_any_other_top_k_stays(function):
    compiler, scores = WithoutCodegen(), torch.randn(20, 20)
    found, _ = compiler.compile(with_a_grouped_product(function))(scores)
    assert all(map(torch.equal, found, function(scores)))
    assert "topk" in operators(compiler)


def routed(scores, count, bins, highest):
    values, indices = scores.topk(count)
    experts, order = indices.flatten().sort(stable=True)
    counts = torch.histc(experts.int() if scores.is_cuda else experts.float(), bins, 0, highest)
    return values, indices, experts, order, counts.cumsum(0, dtype=torch.int32)


def assert_routed(found, scores, count, bins, highest):
    values, indices, experts, order, ends = found
    assert_top_k(values, indices, scores, count)
    choices = indices.flatten().tolist()
    assert (experts.dtype, experts.tolist()) == (torch.int64, sorted(choices))
    assert order.tolist() == sorted(range(len(choices)), key=choices.__getitem__)
    counts = torch.histc(indices.cpu().double(), bins, 0, highest)
    assert (ends.dtype, ends.tolist()) == (torch.int32, counts.cumsum(0).tolist())


@pytest.mark.parametrize(
    ("experts", "bins", "highest", "is_counted"),
    [(256, 256, 255, True), (257, 257, 256, True), (6, 9, 8, True), (8, 6, 5, False), (8, 8, 15, False)],
)
def test_choices_are_sorted_and_counted_as_small_integers(experts, bins, highest, is_counted):
    compiler, scores = WithoutCodegen(), hard_scores(experts, torch.float32)
    scores[0, -1] = 100
    found, _ = compiler.compile(with_a_grouped_product(lambda x: routed(x, 3, bins, highest)))(scores)
    assert_routed(found, scores, 3, bins, highest)
    assert ("histc" not in operators(compiler)) == is_counted
    (sort,) = (node for node in compiler.graphs[0].calls[0].graph.nodes if nodes.name_of(node) == "sort")
    assert nodes.dtype_of(sort.args[0]) == (torch.uint8 if experts <= 256 else torch.int16)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float64], ids=str)
def test_choices_that_are_viewed_as_another_type_are_sorted_as_that(dtype):
    def function(scores):
        return scores.topk(2).indices.view(dtype).sort().values

    scores = torch.randn(6, 5)
    found, _ = WithoutCodegen().compile(with_a_grouped_product(function))(scores)
    torch.testing.assert_close(found, function(scores), rtol=0, atol=0)


@pytest.mark.parametrize(("rows", "is_checked"), [(6, False), (7, True)])
def test_an_order_is_not_checked_against_as_many_rows(rows, is_checked):
    compiler, x, keys = WithoutCodegen(), torch.randn(rows, 4), torch.randn(6)
    found, _ = compiler.compile(with_a_grouped_product(lambda x, keys: x[keys.argsort()]))(x, keys)
    assert torch.equal(found, x[keys.argsort()])
    assert ("index" in operators(compiler)) == is_checked


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.bfloat16, True)], ids=str)
def test_with_inductor(place, dtype, dynamic):
    function = with_a_grouped_product(lambda x: routed(x, 4, 200, 199))
    scores = torch.cat([hard_scores(200, dtype, place), random(3, 200, place=place, dtype=dtype)])
    if dynamic:
        torch._dynamo.mark_dynamic(scores, 0)
    (found, _), code = run(torch.compile(function, backend="epigemm", options=FORCE, fullgraph=True), scores)
    assert_routed(found, scores, 4, 200, 199)
    assert "aten.topk.default(" not in code.text
    assert "aten.histc.default(" not in code.text
