"""A 16-bit call keeps no more for its backward than PyTorch does, and its gradients are no less accurate."""

import pytest

import epigemm
from gradients import compare, leaf, run_calls_on

torch = pytest.importorskip("torch")
F = torch.nn.functional

M, K, N = 96, 32, 64
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


GELU = "gelu(accum + bias)", lambda x, bias: F.gelu(x + bias)
SWIGLU = "gate, up = chunk(accum + bias, 2); silu(gate) * up", lambda x, bias: swiglu(x + bias)
SMOOTH = [
    (*GELU, BF16, BF16),
    (*GELU, BF16, F32),
    (*GELU, F16, F16),
    (*SWIGLU, BF16, BF16),
    (GELU[1], GELU[1], BF16, BF16),
    ("accum * bias", lambda x, bias: x * bias, BF16, BF16),
    ("relu(accum + bias) ** 2", lambda x, bias: (x + bias).relu() ** 2, BF16, BF16),
    ("sin(accum + bias * 1000)", lambda x, bias: (x + bias * 1000).sin(), BF16, F32),
    ("logsumexp(accum * 8 + bias, dim=-1)", lambda x, bias: (x * 8 + bias).logsumexp(-1), BF16, BF16),
    (
        "x = accum + bias; x * rsqrt(mean(x * x, dim=-1, keepdim=True))",
        lambda x, bias: F.rms_norm(x + bias, [N]),
        BF16,
        BF16,
    ),
]


def arguments(dtype, bias_type):
    return leaf(M, K, dtype=dtype), leaf(K, N, dtype=dtype, scale=K**-0.5), leaf(N, dtype=bias_type)


def with_kept(function, *given):
    """The result, and the types of the matrices that are kept beside the arguments."""
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        result = function(*given)
    return result, [x.dtype for x in kept if all(x is not each for each in given) and x.numel() > M]


def ours(epilogue):
    return lambda a, b, bias: epigemm.gemm(a, b, epilogue, bias=bias)


@pytest.mark.parametrize(("epilogue", "formula", "dtype", "bias_type"), SMOOTH)
def test_16_bits_are_kept(epilogue, formula, dtype, bias_type):
    given = arguments(dtype, bias_type)
    wide = [x.detach().double().requires_grad_() for x in given]
    result, kept = with_kept(ours(epilogue), *given)
    assert kept == [dtype]
    seed = torch.randn(result.shape).to(dtype)
    results = [(result, given), *((formula(a @ b, bias), (a, b, bias)) for a, b, bias in (given, wide))]
    for got, eager, exact in zip(*(torch.autograd.grad(y, x, seed.to(y.dtype)) for y, x in results), strict=True):
        errors = [(x - exact).abs() for x in (got, eager)]
        assert errors[0].norm() <= 1.1 * errors[1].norm() and errors[0].max() <= 2 * errors[1].max()


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("gelu(cast(accum, f32) + bias)", BF16),
        ("max(accum + bias, dim=-1)", BF16),
        ("where(accum > bias, accum * accum, 0)", BF16),
        ("clamp(accum, bias, 1) ** 2", BF16),
        ("relu(accum * bias + 1) ** 2", BF16),
        (SWIGLU[0], F16),
        ("gelu(accum * bias)", F16),
    ],
)
def test_f32_is_kept_where_rounding_could_change_a_branch_or_overflow(text, dtype):
    assert with_kept(ours(text), *arguments(dtype, dtype))[1] == [F32]


def test_a_bias_that_cancels_the_product():
    a, b, bias = arguments(BF16, BF16)
    with torch.no_grad():
        a[:, 0], b[0] = 1, 512
        bias.fill_(-512)
    compare(ours(GELU[0]), GELU[1], a, b, 1e-2, bias=bias)


def test_a_certain_prediction_has_no_gradient():
    """The logit is 100.2, which bf16 rounds to 100. Against the forward's logsumexp its probability would be 0.82."""
    a, b = torch.tensor([[100, 0.2]], dtype=BF16), torch.tensor([[1, 0], [1, 0]], dtype=BF16, requires_grad=True)
    epigemm.gemm(a, b, "logsumexp(accum, dim=-1) - accum[:, 0]").sum().backward()
    assert b.grad.abs().max() < 1e-6


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "softplus", "tanh", "sigmoid"])
def test_sums_beyond_f16(name):
    a, b = torch.full((1, 1), 1000, dtype=F16), torch.tensor([[1000, -1000, 0]], dtype=F16)
    bias = torch.tensor([0, 0, torch.nan], dtype=F16, requires_grad=True)
    result, _ = with_kept(ours(f"{name}(accum + bias) / 1024"), a, b, bias)
    result.sum().backward()
    slope = 0 if name in ("tanh", "sigmoid") else 1 / 1024
    torch.testing.assert_close(bias.grad, torch.tensor([slope, 0, torch.nan], dtype=F16), equal_nan=True)


@pytest.mark.devices("cpu", "sm_90a")
@pytest.mark.parametrize(("text", "formula"), [GELU, SWIGLU], ids=["gelu", "swiglu"])
def test_the_gradients_of_accum_and_the_bias_take_one_pass(device, monkeypatch, text, formula):
    plans = run_calls_on(device, monkeypatch)
    a, b, bias = arguments(BF16, BF16)
    compare(ours(text), formula, a, b, 1e-2, bias=bias)
    assert plans[1].explain().count("\nstage ") == 1
    assert not device.is_gpu or [plan.launches for plan in plans] == [1] * 4
