"""Work on a few whole rows, in front of a call, that the back end makes a pass of ours."""

import pytest

import epigemm
from compiling import WithoutCodegen, assert_close, random, run, torch, widened
from epigemm._torch.fusion import estimate
from epigemm.nn._activations import by_operators

pytestmark = pytest.mark.usefixtures("fresh_compiler")

WIDTH = 256


@pytest.fixture
def backend(monkeypatch):
    """Decides as on an H100, and runs on the CPU."""
    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    return WithoutCodegen(force=False)


def passes(backend):
    return [text for text in backend.epilogues if "accum" not in text.partition(":")[2] and text.startswith("def")]


def layer_of(scheme, width=WIDTH):
    return epigemm.nn.QuantizedLinear.from_linear(torch.nn.Linear(width, 64).bfloat16(), scheme)


def normed(x, gain):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * gain


@pytest.mark.parametrize("scheme", ["w8a8", "w4a8", "fp8", "fp8-block"])
@pytest.mark.parametrize("width", [WIDTH, 14336])
def test_a_few_rows_are_quantised_by_one_pass(backend, scheme, width):
    layer, x = layer_of(scheme, width), random(3, 2, width)
    with torch.no_grad():
        assert_close(backend.compile(layer)(x), layer(x), 2**-7)
    assert (len(passes(backend)), backend.launches, backend.other_sizes) == (1, 2, [])


def test_a_norm_joins_the_pass_for_any_number_of_rows(backend):
    def block(x, gain, w):
        return epigemm.gemm(normed(x, gain), w)

    compiled, gain, w = backend.compile(block), random(WIDTH), random(WIDTH, 64)
    for x in random(5, WIDTH), random(300, WIDTH):
        torch._dynamo.mark_dynamic(x, 0)
        wide = widened((x, gain, w))
        assert_close(compiled(x, gain, w), normed(*wide[:2]) @ wide[2], 2**-6)
    assert (len(passes(backend)), backend.launches, backend.other_sizes) == (1, 2, [])


LEFT = {
    "many_rows": (8192, lambda x, gain, w: epigemm.gemm(normed(x, gain), w)),
    "columns": (8, lambda x, gain, w: epigemm.gemm(x / x.abs().amax(0), w)),
    "no_reduction": (8, lambda x, gain, w: epigemm.gemm(x * gain, w)),
    "read_again": (8, lambda x, gain, w: (epigemm.gemm(y := normed(x, gain), w), y.flip(0))),
    "through_a_sort": (8, lambda x, gain, w: epigemm.gemm((y := normed(x, gain)) * y.sort().values[:, :1], w)),
}


@pytest.mark.parametrize("name", LEFT)
def test_other_work_stays_with_inductor(backend, name):
    rows, function = LEFT[name]
    given = random(rows, WIDTH), random(WIDTH), random(WIDTH, 64)
    assert_close(backend.compile(function)(*given), function(*given), 2**-6)
    assert passes(backend) == []


def test_codes_are_one_cast_and_exact(backend):
    def codes(x, w):
        q, scale = by_operators(x, "i8", None, False, None)
        return epigemm.gemm(q, w, "accum * scale", scale=scale, out_dtype=torch.float32), q

    x, w = torch.arange(-127, 129, 0.5).clamp(max=127).repeat(3, 1), torch.ones(512, 8, dtype=torch.int8)
    x[1, 7], x[2] = float("nan"), 0
    _, q = backend.compile(codes)(x, w)
    assert torch.equal(q, torch.stack([x[0].round(), x[2], x[2]]).to(torch.int8))
    assert ["round" in text for text in passes(backend)] == [False]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["w4a8", "fp8"])
def test_on_a_gpu_inductor_is_left_no_kernel(scheme):
    if not estimate.keeps_up(torch.device("cuda")):
        pytest.skip("launches overlap only on Hopper")
    layer, x = layer_of(scheme, 14336).cuda(), random(16, 14336, place="cuda")
    with torch.no_grad():
        found, code = run(torch.compile(layer, backend="epigemm"), x)
        assert_close(found, layer(x).cpu(), 2**-6)
    assert code.kernels == []
