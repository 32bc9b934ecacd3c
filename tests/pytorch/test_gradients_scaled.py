"""The gradient of a through packed and scaled weights, against their values in float64."""

import numpy as np
import pytest

import epigemm
import nibbles
from gradients import assert_gradients, leaf, run_calls_on

torch = pytest.importorskip("torch")

M, K, N = 10, 128, 48
BYTES = {"i8": torch.int8, "u8": torch.uint8, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 2e-2}

# The weights' type, their block, the scales' type, and whether they have zero points.
FORMATS = {
    "int8": ("i8", (1, None), torch.float32, False),
    "uint8": ("u8", (4, 32), torch.float16, True),
    "int4": ("i4", (1, 64), torch.bfloat16, False),
    "gptq": ("u4", (1, 32), torch.float16, True),
    "block-fp8": ("e4m3", (32, 32), torch.float32, False),
    "mxfp8": ("e5m2", (1, 32), torch.float8_e8m0fnu, False),
    "mxfp4": ("e2m1", (1, 32), torch.float8_e8m0fnu, False),
    "nvfp4": ("e2m1", (1, 16), torch.float8_e4m3fn, False),
    "nf4": ("nf4", (1, 64), torch.float32, False),
    "one-scale": ("u4", (None, None), torch.float64, True),
    "bare-e2m1": ("e2m1", None, None, False),
    "bare-nf4": ("nf4", None, None, False),
}
every_format = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def weights(name, *shape, size=1.0):
    """A b from [..., N, K], and its values."""
    dtype, block, scale_type, has_zero = FORMATS[name]
    if dtype in BYTES:
        stored = (torch.rand(shape) * 100).to(BYTES[dtype])
        values = stored.double()
    else:
        codes = torch.randint(0, 16, shape)
        stored = epigemm.Int4(epigemm.pack_int4(codes), dtype, shape[-1], False)
        table = {"u4": np.arange(16), "i4": np.r_[0:8, -8:0]}.get(dtype, nibbles.VALUES.get(dtype))
        values = torch.from_numpy(table).double()[codes]
    if block is None:
        return stored.mT, values.mT
    rows, columns = (torch.arange(length) // (step or length) for length, step in zip(shape[-2:], block, strict=True))
    counts = (*shape[:-2], rows[-1] + 1, columns[-1] + 1)
    scale = ((torch.rand(counts) + 0.25) * size).to(scale_type)
    zero = torch.randint(0, 16, counts, dtype=torch.uint8) if has_zero else None
    if has_zero:
        values -= zero[..., rows, :][..., columns]
    return epigemm.scaled(stored, scale, zero, block).mT, (values * scale.double()[..., rows, :][..., columns]).mT


def check(b, values, a, wrap=lambda function: function):
    factor = 1 / (values.abs().max().item() * a.shape[-1] ** 0.5)
    run = wrap(lambda a, bias: epigemm.gemm(a, b, f"sin(accum * {factor} + bias)", bias=bias))
    exact = lambda a, bias: (a @ values * factor + bias).sin()  # noqa: E731
    assert_gradients(run, exact, TOLERANCES[a.dtype], a=a, bias=leaf(values.shape[-1]))


@every_format
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("k", "n"), [(K, 64), (77, 35), (15, 3)], ids=["whole", "ragged", "within-a-block"])
def test_each_format(name, dtype, k, n):
    check(*weights(name, n, k), leaf(2, M, k, dtype=dtype))


@pytest.mark.parametrize(("name", "k"), [("gptq", K), ("block-fp8", 80), ("mxfp4", K), ("nf4", 96)])
def test_on_each_device(device, monkeypatch, name, k):
    plans = run_calls_on(device, monkeypatch)
    check(*weights(name, N, k), leaf(M, k, dtype=torch.bfloat16))
    *_, decoding, of_a = plans
    if device.is_gpu:
        assert all("_pass_" in kernel for kernel in decoding.kernels) and (k != K or decoding.launches == 1)
        assert ("wgmma" if device.target == "sm_90a" else "mma") + "_bf16_nn" in of_a.kernel


@pytest.mark.parametrize("name", ["gptq", "mxfp4", "bare-nf4"])
def test_under_compile(name):
    check(*weights(name, N, 77), leaf(M, 77), lambda run: torch.compile(run, backend="aot_eager", fullgraph=True))


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_weights_outside_f16(size):
    (b, values), a = weights("nf4", N, K, size=size), leaf(M, K, dtype=torch.float16)
    seeds = torch.randn(M, N) / size
    epigemm.gemm(a, b, out_dtype="f32").backward(seeds)
    exact = seeds.double() @ values.T
    torch.testing.assert_close(a.grad.double(), exact, rtol=0, atol=1e-2 * exact.abs().max().item())


def test_the_ends_of_e8m0():
    scale = torch.tensor([[0, 254, 255]], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    b, a = epigemm.scaled(torch.ones(1, 96, dtype=torch.int8), scale, block=(1, 32)).T, leaf(1, 96)
    epigemm.gemm(a, b).backward(torch.ones(1, 1))
    torch.testing.assert_close(a.grad, scale.float().repeat_interleave(32, 1), rtol=0, atol=0, equal_nan=True)


def test_batches_that_share_scales_and_one_zero_point():
    stored, scale = torch.randint(0, 256, (3, K, N), dtype=torch.uint8), torch.rand(K // 32, N)
    b = epigemm.scaled(stored, scale, torch.tensor(100, dtype=torch.uint8), block=(32, 1))
    check(b, (stored.double() - 100) * scale.repeat_interleave(32, 0), leaf(M, K))


def test_parts_with_scales_of_their_own():
    (first, left), (second, right) = weights("gptq", N, K), weights("gptq", 16, K)
    check([first, second], torch.cat([left, right], -1), leaf(M, K))


@pytest.mark.parametrize("name", ["int8", "gptq", "block-fp8", "mxfp4"])
def test_experts(name):
    (b, values), ends = weights(name, 3, N, K), torch.tensor([4, 4, 9])
    groups, is_used = torch.tensor([0] * 4 + [2] * 6), torch.arange(M)[:, None] < 9

    def run(a, bias):
        return epigemm.gemm(a, b, "sin(accum / 256 + per_group(bias))", bias=bias, offsets=ends)

    def exact(a, bias):
        return (torch.einsum("mk,mkn->mn", a, values[groups]) * is_used / 256 + bias[groups]).sin()

    a = leaf(M, K)
    assert_gradients(run, exact, a=a, bias=leaf(3, N))
    frozen = a.detach()
    assert_gradients(lambda bias: run(frozen, bias), lambda bias: exact(frozen.double(), bias), bias=leaf(3, N))


def test_groups_along_k():
    (b, values), ends = weights("gptq", N, K), torch.tensor([64, K])
    exact = lambda a: torch.stack([a[:, :64] @ values[:64], a[:, 64:] @ values[64:]])  # noqa: E731
    assert_gradients(lambda a: epigemm.gemm(a, b, offsets=ends), exact, a=leaf(M, K))


@pytest.mark.parametrize("dtype", ["e4m3", "i8"])
def test_inputs_have_gradients_beside_a_scaled_a(dtype):
    a, b = (epigemm.quantize_blocks(torch.randn(rows, K) / 4, dtype, (1, 32)) for rows in (M, N))
    accum = epigemm.dequantize(a).double() @ epigemm.dequantize(b).double().T
    run = lambda gain: epigemm.gemm(a, b.T, "sin(accum * gain)", gain=gain)  # noqa: E731
    assert_gradients(run, lambda gain: (accum * gain).sin(), 2e-2, gain=leaf(N))


@pytest.mark.parametrize("compiles", [False, True])
def test_scales_have_no_gradient(compiles):
    def run(a, scale):
        return epigemm.gemm(a, epigemm.scaled(torch.ones(K, N, dtype=torch.int8), scale, block=(64, 1)))

    a, scale = leaf(M, K), leaf(2, N)
    result = (torch.compile(run, backend="aot_eager", fullgraph=True) if compiles else run)(a, scale).sum()
    if not compiles:
        (gradient,) = torch.autograd.grad(result, a, retain_graph=True)
        torch.testing.assert_close(gradient, scale.sum(1).repeat_interleave(64).expand(M, K))
    with pytest.raises(epigemm.Error, match=r"b\.scale needs a gradient, but the scales and zero points"):
        result.backward()
