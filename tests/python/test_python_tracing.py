"""Functions as epilogues. Where a function also runs eagerly, that run in float64 is the reference."""

import functools
import math
import re
import types
from pathlib import Path

import numpy as np
import pytest

import epigemm
from epigemm._expression.tracer import trace as _trace

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((6, 8), np.float32) / 2, RANDOM.standard_normal((8, 12), np.float32)
BIAS, OTHER = RANDOM.standard_normal((2, 12), np.float32)
PRODUCT = A.astype(np.float64) @ B


def assert_close(got, wanted):
    got, wanted = (x if isinstance(x, (tuple, list)) else [x] for x in (got, wanted))
    for one, other in zip(got, wanted, strict=True):
        assert one.shape == other.shape
        np.testing.assert_allclose(np.asarray(one, np.float64), np.asarray(other, np.float64), rtol=1e-4, atol=1e-5)


def test_every_operation_of_the_language_has_a_function():
    table = (Path(__file__).parents[2] / "src/lang/operations.def").read_text()
    names = re.findall(r'^EG_OPERATION\(\w+,\s+"(\w+)"', table, re.MULTILINE)
    assert len(names) > 30
    assert set(names) <= set(epigemm.__all__)


@pytest.mark.parametrize(
    "text",
    [
        "gelu(accum + bias) + leaky_relu(accum) - leaky_relu(bias, 0.2)",
        "where(row_index() >= col_index(), clamp(accum, -1, 1), multiply_add(accum, 2, bias))",
        "cast(-accum ** 2 + (-2) ** 2 * bias, f16)",
        "(sum(accum, dim=0), max(accum), logsumexp(accum + bias, dim=[-1], keepdim=True), argmin(accum, dim=1))",
        "softmax(accum + bias, -1)",
        "reshape(permute(stack([accum[..., 0::2], accum[..., 1::2]], 0), [1, 0, 2]), [-1, 12]) + bias",
        "concat([accum, accum * bias], -1)",
        "quantize(accum + bias, i8, block=4)",
        "chunk(accum + bias, 3)",
    ],
)
def test_a_function_gives_the_bits_of_its_text(text):
    function = eval(f"lambda accum, bias: {text}", {name: getattr(epigemm, name) for name in epigemm.__all__})
    names = {"quantize": "Q, S = ", "chunk": "X, Y, Z = "}.get(text.split("(")[0], "")
    got = epigemm.gemm(A, B, function, bias=BIAS)
    wanted = epigemm.gemm(A, B, f"P, Q, R, S = {text}" if text[0] == "(" else names + text, bias=BIAS)
    for one, other in zip(*(x if isinstance(x, tuple) else [x] for x in (got, wanted)), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


NUMPY_FUNCTIONS = [
    lambda x: np.tanh(BIAS + x) * np.float32(2) - 3 / (1 + np.exp(-x)),
    lambda x: np.where(np.logical_and(x > 0, x > BIAS), np.sqrt(abs(x)), -math.inf),
    lambda x: np.clip(x, None, 0.5) + x.clip(-1, 1) + np.maximum(BIAS, x) + np.square(x) + np.ones_like(x),
    lambda x: (x - x.mean(-1, keepdims=True)) / np.std(x, axis=-1, keepdims=True, ddof=1),
    lambda x: (x.max(0), np.sum(x, axis=(0, 1)), np.argmax(x, axis=1), x.var(1)),
    lambda x: np.concatenate(np.split(x, 3, axis=-1)[::-1], axis=-1),
    lambda x: x.reshape(-1, 3, x.shape[-1] // 3).transpose(1, 0, 2),
    lambda x: x.T,
    lambda x: x / np.abs(x).max(axis=1)[:, None],
    lambda x: (x * 3).astype(np.int32),
    lambda x: sum(x**n / math.factorial(n) for n in range(4)),
]


@pytest.mark.parametrize("function", NUMPY_FUNCTIONS)
def test_numpy_functions_and_methods(function):
    assert_close(epigemm.gemm(A, B, function), function(PRODUCT))


@pytest.mark.parametrize(
    "text",
    [
        "F.gelu(bias + x) + F.gelu(x, approximate='tanh') + F.silu(x) + torch.sigmoid(x) + x.tanh()",
        "(bias - x) * (bias / (x * x + 1)) + (bias > x) + bias.abs() ** x.clamp(min=-1, max=1)",
        "F.relu(x + 1, inplace=True) + F.leaky_relu(x, 0.2) + F.softplus(x, beta=2) + F.hardswish(x) + F.relu6(x)",
        "F.elu(x) + F.mish(x) + F.hardsigmoid(x) + F.logsigmoid(x) + F.hardtanh(x) + F.dropout(x, training=False)",
        "torch.where(x > 0, x, bias) + x.where(x < 0, 2.0) + bias.where(x < 0, x) + x.masked_fill(bias > 0, 3)",
        "torch.add(bias, x, alpha=2) + torch.addcmul(x, x, bias, value=3) + torch.lerp(x, bias, 0.25)",
        "(x * 1).mul_(2).add_(bias)",
        "F.rms_norm(x, (12,), bias, 1e-6) + F.layer_norm(x, (12,), bias, bias)",
        "(F.softmax(x, dim=-1), x.log_softmax(0), x.std(-1), x.var(dim=0, correction=0), x.pow(2).mean(-1, True))",
        "(*x.max(-1), torch.min(x, 0).values, torch.max(x, bias), x.amax((0, 1)), torch.logsumexp(x, 1))",
        "(F.glu(x), torch.cat(x.chunk(2, -1)[::-1], -1), x.split([4, 8], dim=1)[1])",
        "torch.stack(x.unflatten(-1, (-1, 2)).unbind(-1)[::-1], -1).flatten(-2)",
        "x.view(x.size(0), 3, 4).transpose(0, 1) + x.sum(1).unsqueeze(-1)",
        "torch.nn.Sequential(torch.nn.GELU(), torch.nn.Softmax(-1))(x.float())",
        "(x.to(torch.bfloat16).float(), x.half().to(x.dtype), (x * 3).int())",
    ],
)
def test_torch_functions_and_methods(text):
    torch = pytest.importorskip("torch")

    def function(bias):
        return eval(f"lambda x: {text}", {"torch": torch, "F": torch.nn.functional, "bias": bias})

    a, b, bias = map(torch.from_numpy, (A, B, BIAS))
    assert_close(epigemm.gemm(a, b, function(bias)), function(bias.double())(torch.from_numpy(PRODUCT)))


def test_any_callable_and_any_parameter_order():
    def reordered(bias, accum, unused, *, scale=2):
        return accum * scale + bias

    assert_close(epigemm.gemm(A, B, reordered, bias=BIAS, unused=OTHER), PRODUCT * 2 + BIAS)
    assert_close(epigemm.gemm(A, B, epigemm.relu), np.maximum(PRODUCT, 0))
    assert_close(epigemm.gemm(A, B, functools.partial(np.add, BIAS)), PRODUCT + BIAS)
    assert_close(epigemm.gemm(A, B, lambda x, D, _0: (x + 1) * D + _0, D=BIAS, _0=OTHER), (PRODUCT + 1) * BIAS + OTHER)


@pytest.mark.parametrize("planned", [False, True])
def test_nothing_captured_goes_stale_and_a_changing_number_compiles_twice(plans_made, planned):
    state = types.SimpleNamespace(rate=0.125 + planned, bias=BIAS)

    def helper(x):
        return x * state.rate

    def function(accum):
        return helper(accum) + state.bias

    call = epigemm.plan(A, B, function) if planned else lambda a, b: epigemm.gemm(a, b, function)
    for step in range(5):
        assert_close(call(A, B), PRODUCT * state.rate + state.bias)
        state.rate, state.bias = step + 0.5, BIAS + step
    assert plans_made() <= 2


@pytest.mark.parametrize(
    ("text", "skips"),
    [
        ("ops.gelu(x + bias) * state.rate", True),
        ("ops.sum(x[..., 0::2] * -rate, dim=-1) + ops.max(state.bias)", True),
        ("x * (rate / 2)", True),
        ("x + bias * 2", False),
        ("x + bias + bias[0]", False),
        ("x * bias + state.bias", None),  # one array at first, and then two
        ("x * np.sum(bias)", False),
        ("x * table[0]", False),
        ("x + bias if rate > 1 else x", False),
        ("x / x.shape[0]", None),  # until the rows change, and the number with them
        ("np.split(x + bias, 2, -1)[0].clip(0, rate)", True),
        ("helper(x + bias)", True),
        ("x * np.random.default_rng(len(table)).random()", False),
        ("x * np.sqrt(rate)", False),
    ],
)
def test_a_trace_is_skipped_only_where_that_changes_nothing(monkeypatch, text, skips):
    traces, run = [], _trace.run_traced
    monkeypatch.setattr(_trace, "run_traced", lambda *arguments: traces.append(1) or run(*arguments))
    bias = BIAS.copy()
    state, table = types.SimpleNamespace(rate=0.25, bias=bias), [0.5]
    scope = {"np": np, "ops": epigemm, "state": state, "table": table, "rate": 0.75}
    scope["helper"] = eval("lambda x: np.tanh(x * rate) + state.bias", scope)
    close_over = eval(f"lambda bias: lambda x: {text}", scope)

    def check(a=A):
        function = close_over(bias)
        always_traced = functools.partial(function)
        assert_close(epigemm.gemm(a, B, function), epigemm.gemm(a, B, always_traced))

    for _ in range(5):
        check()
    traces.clear()
    epigemm.gemm(A, B, close_over(bias))
    assert skips is None or skips == (not traces)

    for step in range(2):
        bias += 1
        check()
        bias = OTHER + step
        check()
        state.bias, state.rate = BIAS - step, step - 0.5
        check()
        scope["rate"] = table[0] = 2.0 + step
        check()
        scope["ops"] = types.SimpleNamespace(gelu=epigemm.tanh, sum=epigemm.mean, max=epigemm.min)
        check()
        check(A[:3])
        scope["helper"] = eval("lambda x: x - rate", scope)
        check()


def test_one_shortcut_serves_the_methods_of_both_libraries(monkeypatch):
    torch = pytest.importorskip("torch")
    traces, run = [], _trace.run_traced
    monkeypatch.setattr(_trace, "run_traced", lambda *arguments: traces.append(1) or run(*arguments))

    def function(x):
        return x.clip(0, 1).var(1)

    assert_close(epigemm.gemm(torch.from_numpy(A), torch.from_numpy(B), function), function(torch.from_numpy(PRODUCT)))
    traces.clear()
    assert_close(epigemm.gemm(A, B, function), function(PRODUCT))
    assert not traces


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else 0, "neither true nor false"),
        (lambda x: math.exp(x), "not math's"),
        (lambda x: np.cumsum(x), "NumPy's cumsum cannot be traced"),
        (lambda x: np.sum(x, where=BIAS > 0), "with these arguments"),
        (lambda x: x @ B.T, "another matrix product"),
        (lambda x: epigemm.max(x, 0), "use maximum"),
        (lambda x: x + "1", "not with a str"),
        (lambda x: None, "must return a traced value"),
        (lambda x, bias: x + bias, "missing a required argument: 'bias'"),
    ],
)
def test_what_cannot_be_traced_says_why(function, message):
    with pytest.raises(epigemm.Error, match=message):
        epigemm.gemm(A, B, function)


def test_values_and_operations_live_only_inside_their_trace():
    kept = []
    epigemm.gemm(A, B, lambda x: kept.append(x) or x)
    with pytest.raises(epigemm.Error, match="another call"):
        epigemm.gemm(A, B, lambda x: x + kept[0])
    with pytest.raises(epigemm.Error, match="only inside an epilogue"):
        epigemm.gelu(A)
