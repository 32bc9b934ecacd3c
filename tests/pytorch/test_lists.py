"""Lists for b, and for both operands, in PyTorch: against float64 autograd on concatenated weights."""

import pytest

import epigemm
from epigemm._problem import Declaration, Layout, Operand, Problem
from gradients import leaf

torch = pytest.importorskip("torch")

GATE = "g, u = chunk(accum + bias, 2); silu(g) * u"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    torch.manual_seed(0)
    return request.param


def gate(accum, bias):
    g, u = (accum + bias).chunk(2, -1)
    return torch.nn.functional.silu(g) * u


def product(a, b):
    return sum(x @ y for x, y in zip(a, b, strict=True)) if isinstance(a, list) else a @ torch.cat(b, -1)


def side_by_side(place, *batch):
    return leaf(*batch, 10, 8, place=place), [
        leaf(7, 8, place=place).mT,
        leaf(8, 4, place=place),
        leaf(8, 5, place=place),
    ]


def summed(place, *batch):
    return [leaf(*batch, 10, k, place=place) for k in (8, 3)], [leaf(16, 8, place=place).mT, leaf(3, 16, place=place)]


def assert_like_float64(run, a, b, formula=gate, tolerance=1e-4):
    bias = leaf(16, place=b[0].device)
    sources = [x for x in (*(a if isinstance(a, list) else [a]), *b, bias) if x.requires_grad]
    wide_a = [x.double() for x in a] if isinstance(a, list) else a.double()
    wanted, found = formula(product(wide_a, [x.double() for x in b]), bias.double()), run(a, b, bias)
    seed = torch.randn_like(found)
    pairs = zip(
        torch.autograd.grad(found, sources, seed), torch.autograd.grad(wanted, sources, seed.double()), strict=True
    )
    for x, y in [(found, wanted), *pairs]:
        torch.testing.assert_close(x.double(), y.double(), rtol=tolerance, atol=tolerance * y.abs().max().item())


def by_text(a, b, bias):
    return epigemm.gemm(a, b, GATE, bias=bias)


def by_function(a, b, bias):
    return epigemm.gemm(a, b, gate, bias=bias)


@pytest.mark.parametrize("operands", [side_by_side, summed])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("run", [by_text, by_function])
def test_every_part_has_a_gradient(place, operands, batch, run):
    assert_like_float64(run, *operands(place, *batch))


@pytest.mark.parametrize("operands", [side_by_side, summed])
def test_some_parts_may_be_frozen(place, operands):
    a, b = operands(place)
    assert_like_float64(by_text, a, [b[0].detach(), *b[1:]])
    a = [a[0].detach(), a[1]] if isinstance(a, list) else a.detach()
    assert_like_float64(by_text, a, [b[0], *(x.detach() for x in b[1:])])


def test_vectors_and_batches_of_weights_have_gradients(place):
    a, b = side_by_side(place)
    assert_like_float64(by_text, a[0], b)
    assert_like_float64(by_text, a, [x.expand(2, -1, -1) for x in b])
    a, b = summed(place)
    assert_like_float64(by_text, [x[0] for x in a], b)


def test_the_input_of_4_bit_parts_has_a_gradient(place):
    a = leaf(10, 8, dtype=torch.bfloat16, place=place)
    packed = [torch.randint(0, 256, (n, 4), dtype=torch.uint8, device=place) for n in (6, 10)]
    epigemm.gemm(a, [epigemm.uint4(x).T for x in packed]).sum().backward()
    weights = torch.stack([torch.cat(packed) % 16, torch.cat(packed) // 16], -1).flatten(1)
    assert torch.equal(a.grad, weights.sum(0).to(a.dtype).expand_as(a))


@pytest.mark.parametrize("operands", [side_by_side, summed])
@pytest.mark.parametrize("run", [by_text, by_function])
@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_calls_take_lists_with_any_rows(place, operands, run):
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch in 3, 5:
        assert_like_float64(compiled, *operands(place, batch))


@pytest.mark.parametrize("operands", [side_by_side, summed])
def test_autocast_reaches_every_part(place, operands):
    def run(a, b, bias):
        with torch.autocast(place, torch.bfloat16):
            result = epigemm.gemm(a, b, "accum + bias", bias=bias)
        assert result.dtype == torch.bfloat16
        return result

    assert_like_float64(run, *operands(place), torch.add, 2**-5)


@pytest.mark.parametrize("operands", [side_by_side, summed])
def test_exported_programs_take_lists(place, operands):
    class Layer(torch.nn.Module):
        def forward(self, a, b, bias):
            return by_text(a, b, bias)

    a, b = operands(place)
    assert_like_float64(torch.export.export(Layer(), (a, b, leaf(16, place=place))).module(), a, b)


def test_flops_count_every_pair():
    from torch.utils.flop_counter import FlopCounterMode

    for operands, terms in (side_by_side, 8 * 16), (summed, 11 * 16):
        with FlopCounterMode(display=False) as counter:
            epigemm.gemm(*operands("cpu", 3))
        assert counter.get_total_flops() == 2 * 30 * terms


def test_a_declared_sum_runs_through_the_operator(place):
    import epigemm._torch.registration  # noqa: F401

    declaration = Declaration("accum + bias", ("bias",), b=(Operand(),) * 2, summed=True)
    problem = Problem.parse(declaration.text())
    assert (problem.declaration, problem.inputs) == (declaration, ("a", "a[1]", "b", "b[1]", "bias"))
    assert_like_float64(
        lambda a, b, bias: torch.ops.epigemm.gemm([*a, *b, bias], [0], problem.text)[0], *summed(place), torch.add
    )
    shapes = (4096, 4096), (4096, 1024), (4096, 2048), (1024, 2048), (2048,)
    estimate = problem.estimate([Layout("bf16", shape) for shape in shapes], "sm_90a")
    whole = Problem.declare(declaration._replace(b=(Operand(),))).estimate(
        [Layout("bf16", shape) for shape in ((4096, 5120), (5120, 2048), (2048,))], "sm_90a"
    )
    assert (estimate.launches, estimate.microseconds) == (1, pytest.approx(whole.microseconds))
