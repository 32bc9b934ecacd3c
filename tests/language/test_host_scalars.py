"""Arithmetic among host scalars and literals, against Python's."""

import math
import random
import re

import numpy as np
import pytest

import epigemm

ONE, BYTE = np.ones((1, 1), np.float32), np.ones((1, 1), np.int8)
FUNCTIONS = {
    "maximum": max,
    "minimum": min,
    "where": lambda condition, x, y: x if condition else y,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "sqrt": math.sqrt,
    "log": math.log,
    "floor": math.floor,
}


def with_literals(text, scalars):
    return re.sub(r"\w+", lambda word: f"({scalars[word[0]]!r})" if word[0] in scalars else word[0], text)


CASES = {
    "2 ** -n": [{"n": 3}, {"n": 70}, {"n": 0}],
    "2 ** n + 1": [{"n": 3}, {"n": -3}, {"n": 100}],
    "1 / (n * m)": [{"n": 65536, "m": 65536}, {"n": 2**40, "m": -(2**40)}],
    "1 / n": [{"n": 3}, {"n": 10**10}, {"n": -(2**63)}],
    "t - u": [{"t": 1.7e9 + 30, "u": 1.7e9}],
    "x / y": [{"x": 1e300, "y": 1e299}],
    "n // m + n % m": [{"n": 2**62 + 7, "m": -(2**61)}],
    "(n << 40) + (n == m)": [{"n": 5, "m": 5}, {"n": 2**53, "m": 2**53 + 1}],
    "where(n > m, abs(m), maximum(n, x))": [{"n": 2**60 + 1, "m": 2**60, "x": 0.5}, {"n": 1, "m": 2, "x": 1e30}],
    "log(x) * sqrt(n)": [{"x": 1e300, "n": 2**62}],
    "n": [{"n": 2**64 - 1}, {"n": 2**63}],
    "1e30 / n": [{"n": 10**20}, {"n": -(2**70)}],
}


@pytest.mark.parametrize("text", CASES)
def test_one_plan_follows_the_values(device, text):
    plan = device.plan(ONE, ONE, f"accum * ({text})", **CASES[text][0])
    for scalars in CASES[text]:
        wanted = np.float32(float(eval(text, FUNCTIONS | scalars)))
        assert device.run(plan, ONE, ONE, **scalars)[0, 0] == wanted
        assert epigemm.gemm(ONE, ONE, f"accum * ({with_literals(text, scalars)})")[0, 0] == wanted


FORMS = [
    *(f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "//", "%", "&", "|", "^", "<", "==", ">=")),
    *("({} << ({} & 15))", "({} >> ({} & 63))", "({} ** ({} & 3))", "(-{})", "abs({})", "floor({})"),
    *("maximum({}, {})", "minimum({}, {})", "where({}, {}, {})", "clamp({}, {}, {})"),
]


def random_integer_text(rng, scalars, depth):
    """Every value on the way fits i64."""
    if depth == 0:
        return rng.choice(list(scalars))
    while True:
        text = rng.choice(FORMS).format(*(random_integer_text(rng, scalars, depth - 1) for _ in range(3)))
        try:
            if abs(eval(text, FUNCTIONS | scalars)) < 2**63:
                return text
        except ZeroDivisionError:
            continue


def test_random_integer_arithmetic(device):
    rng = random.Random(0)
    scalars = {f"n{bits}": rng.choice([1, -1]) * rng.getrandbits(bits) for bits in (2, 5, 20, 33, 45, 62)}
    texts = [random_integer_text(rng, scalars, rng.randint(1, 3)) for _ in range(40)]
    text = "stack([" + ", ".join(f"cast({text}, i64)" for text in texts) + "], 0)"
    wanted = [int(eval(text, FUNCTIONS | scalars)) for text in texts]
    assert device.gemm(ONE, ONE, text, **scalars).tolist() == wanted
    assert epigemm.gemm(ONE, ONE, with_literals(text, scalars)).tolist() == wanted


@pytest.mark.parametrize(
    ("text", "n", "message"),
    [
        ("accum + n", 3_000_000_000, "the host scalar 'n' does not fit i32"),
        ("accum < n * n", 2**16, "computed from the host scalar 'n' does not fit i32"),
        ("accum * 2 ** n", -1, "computed from the host scalar 'n' does not fit i32"),
        ("cast(accum, i64) + n * n", 2**32, "computed from the host scalar 'n' does not fit i64"),
        ("accum / (n * n * n % 7)", 3**20, "does not fit i64, as '%' needs"),
        ("accum / (n * n + 1 - n * n)", 3**30, "does not fit i64, as '-' needs"),
    ],
)
def test_an_integer_that_does_not_fit_is_refused(device, text, n, message):
    plan = device.plan(BYTE, BYTE, text, n=1)
    out = np.zeros_like(device.run(plan, BYTE, BYTE, n=1))
    with pytest.raises(epigemm.Error, match=message):
        device.run(plan, BYTE, BYTE, out=out, n=n)
    assert not out.any()


def test_integers_meet_i32_without_loss(device):
    text = """return (accum + 5000000000, accum + cast(n, i64), cast(accum * n, i64), col_index() < n,
        minimum(accum, n), accum & 0xffffffff, accum * 2 ** -m, accum * 10 ** 20)"""
    results = device.gemm(BYTE, BYTE, text, n=2**40, m=3)
    wanted = [5000000001, 2**40 + 1, 2**40, True, 1, 1, 0.125, float(np.float32(1e20))]
    assert [result.item() for result in results] == wanted
    assert [result.dtype.name for result in results] == ["int64"] * 3 + ["bool", "int32", "int32"] + ["float32"] * 2


@pytest.mark.parametrize("n", [2**64 + 1, -(2**63) - 1, 10**400])
def test_an_integer_past_64_bits_is_refused_unless_a_double_holds_it(n):
    with pytest.raises(epigemm.Error, match=r"n cannot be used.*more than 64 bits"):
        epigemm.gemm(ONE, ONE, "accum / n", n=n)


def test_gradients_see_the_same_arithmetic():
    torch = pytest.importorskip("torch")
    t, u = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (1.7e9 + 30, 1.7e9))
    a = torch.full((1, 1), 3.0, requires_grad=True)
    result = epigemm.gemm(a, torch.ones(1, 1), "accum * (t - u) ** 2 * 2 ** -n * 2 ** 33 / m", t=t, u=u, n=3, m=2**33)
    result.sum().backward()
    assert (result.item(), a.grad.item(), t.grad.item(), u.grad.item()) == (337.5, 112.5, 22.5, -22.5)


@pytest.mark.parametrize(
    ("text", "x", "message"),
    [
        ("accum * x", 1e40, "the host scalar 'x' is too large for f32"),
        ("accum / x", -1e40, "the host scalar 'x' is too large for f32"),
        ("accum * 3e38 - x", 4e38, "the host scalar 'x' is too large for f32"),
        ("accum * (x * x)", 1e20, "a float computed from the host scalar 'x' is too large for f32"),
        ("accum * 10 ** x", 40, "an integer computed from the host scalar 'x' is too large for f32"),
        ("accum / x", 1e-50, "the host scalar 'x' is too small for f32"),
    ],
)
def test_a_number_that_f32_would_spoil_is_refused(device, text, x, message):
    plan, out = device.plan(ONE, ONE, text, x=type(x)(1)), np.zeros_like(ONE)
    with pytest.raises(epigemm.Error, match=message):
        device.run(plan, ONE, ONE, out=out, x=x)
    assert not out.any()
    with pytest.raises(epigemm.Error, match=r"this (float|integer) is too (large|small) for f32"):
        epigemm.gemm(ONE, ONE, with_literals(text, {"x": x}))


def test_numbers_beyond_f32_where_the_result_is_right(device):
    text = """return (cast(accum * 2.0 ** -100, f64) * x, minimum(accum, x), clamp(accum, -x, x), accum < x,
        where(accum > 0, -x, 0), accum * infinite, accum * largest, accum + 1 / x / x, accum / zero)"""
    largest = float(np.finfo(np.float32).max)
    results = device.gemm(ONE, ONE, text, x=2.0**200, infinite=math.inf, largest=largest * (1 + 2**-26), zero=0.0)
    assert [result.item() for result in results] == [2.0**100, 1, 1, True, -math.inf, math.inf, largest, 1, math.inf]
