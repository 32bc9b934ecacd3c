"""64-bit values and the other integer types, against Python's own integers."""

import operator
import random
import re

import numpy as np
import pytest

import epigemm
from intervals import TYPES
from reference import check, plan_on_main_family

M, N = 21, 40
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]


def limits(type_name):
    info = np.iinfo(TYPES[type_name])
    return int(info.min), int(info.max)


def draw(rng, type_name, *shape):
    """Values of every length, with the ends of the type and the edges of 32 bits among them."""
    low, high = limits(type_name)
    edges = [low, high, 0, 1, -1, 2**31, 2**31 - 1, -(2**31) - 1, 2**32, 2**63, 2**53 + 1]

    def one():
        value = rng.choice(edges) if rng.random() < 0.2 else rng.choice([1, -1]) * rng.getrandbits(rng.randint(1, 64))
        return value if low <= value <= high else one()

    return np.array([one() for _ in range(np.prod(shape))], TYPES[type_name]).reshape(shape)


def exact(array):
    return np.asarray(array).astype(object)


def wrap(x, type_name):
    low, _ = limits(type_name)
    return (x - low) % 2**64 + low


def operands(m=M, n=N, k=32, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-128, 128, (m, k), np.int8), rng.integers(-128, 128, (n, k), np.int8).T
    return a, b, exact(a.astype(np.int64) @ b)


def run(device, a, b, text, *, out=None, out_dtype=None, **inputs):
    plan = plan_on_main_family(device, a, b, text, options=None, out=out, out_dtype=out_dtype, **inputs)
    results = device.run(plan, a, b, out=out, **inputs)
    return results if isinstance(results, tuple) else (results,)


def assert_equal(results, wanted, type_name):
    for index, (result, value) in enumerate(zip(results, wanted, strict=True)):
        assert result.dtype == TYPES[type_name], index
        assert result.tolist() == np.asarray(value, object).tolist(), index


def power(x, y):
    return pow(x, y, 2**64) if y >= 0 else x ** (y % 2) if abs(x) == 1 else 0


OPERATIONS = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} // {}": lambda x, y: x // y if y else 0,
    "{} % {}": lambda x, y: x % y if y else 0,
    "{} ** {}": power,
    "{} & {}": operator.and_,
    "{} | {}": operator.or_,
    "{} ^ ~{}": lambda x, y: x ^ ~y,
    "{} << ({} & 127)": lambda x, y: x << (y & 127),
    "{} >> ({} & 127)": lambda x, y: x >> (y & 127),
    "maximum({}, {})": max,
    "minimum({}, {})": min,
    "abs({}) + sign({})": lambda x, y: abs(x) + (y > 0) - (y < 0),
    "relu({}) + -{}": lambda x, y: max(x, 0) - y,
    "where({0} < {1}, {0}, 7)": lambda x, y: x if x < y else 7,
    "where({0} >= {1}, 5000000000, {1})": lambda x, y: 5000000000 if x >= y else y,
    "({0} == {1}) + {0} // 8 + {1} % 4294967296": lambda x, y: (x == y) + x // 8 + y % 2**32,
    "clamp({}, 3, {})": lambda x, y: min(max(x, 3), y),
    "multiply_add({0}, {1}, {0})": lambda x, y: x * y + x,
}


@pytest.mark.parametrize(("type_name", "half"), [("i64", 0), ("i64", 1), ("u64", 0), ("u64", 1)])
def test_random_programs_match_python(device, type_name, half):
    """Between them the cases use every operation, on every kind of input and on each other's results."""
    rng = random.Random(f"{type_name} {half}")
    a, b, accum = operands()
    shapes = {"X": (M, N), "row": (M, 1), "col": (N,)}
    inputs = {name: draw(rng, type_name, *shape) for name, shape in shapes.items()}
    inputs |= {"small": draw(rng, "u32", M, N), "n": int(draw(rng, type_name, 1)[0])}
    values = {name: exact(value) for name, value in inputs.items() if name != "small"}
    values["p"] = wrap(exact(inputs["small"]) * abs(accum), type_name)
    statements = [f"p = cast(abs(accum), {type_name}) * small"]
    for number, (form, function) in enumerate(list(OPERATIONS.items())[half::2]):
        x, y = rng.sample([name for name in values if name != "n"], 2)
        statements.append(f"v{number} = {form.format(x, y)}")
        values[f"v{number}"] = wrap(np.frompyfunc(function, 2, 1)(values[x], values[y]), type_name)
    statements.append("everything = p + X + row + col + n")
    values["everything"] = wrap(sum(values[name] for name in ("p", "X", "row", "col", "n")), type_name)
    names = [name for name in values if name not in inputs]
    results = run(device, a, b, "\n".join([*statements, "return " + ", ".join(names)]), **inputs)
    assert_equal(results, [values[name] for name in names], type_name)


@pytest.mark.parametrize("type_name", ["i64", "u64"])
@pytest.mark.parametrize(("m", "n"), [(M, N), (150, 300)])
def test_reductions_match_python(device, type_name, m, n):
    a, b, accum = operands(m, n)
    given = draw(random.Random(m), type_name, m, n)
    x = wrap(exact(given) + abs(accum), type_name)
    text = f"""x = X + cast(abs(accum), {type_name})
        return (sum(x, dim=1), sum(x, dim=0), max(x, dim=1), min(x, dim=0),
            x - max(x, dim=1, keepdim=True), argmax(x, dim=1), argmin(x, dim=0))"""
    *results, last, first = run(device, a, b, text, X=given)
    wanted = [x.sum(1), x.sum(0), x.max(1), x.min(0), x - x.max(1, keepdims=True)]
    assert_equal(results, [wrap(value, type_name) for value in wanted], type_name)
    assert_equal([last, first], [x.argmax(1), x.argmin(0)], "i32")


def test_views_and_joins_keep_64_bits(device):
    a, b, accum = operands()
    given = draw(random.Random(1), "i64", N, M)
    x = exact(given).T
    text = "x = permute(X, (1, 0)); return concat([x[:, ::2], accum], -1), reshape(x ^ accum, (-1, 8))[::-1]"
    wanted = [np.concatenate([x[:, ::2], accum], -1), (x ^ accum).reshape(-1, 8)[::-1]]
    assert_equal(run(device, a, b, text, X=given), wanted, "i64")


@pytest.mark.parametrize(
    ("text", "settings", "added"),
    [
        ("sum(accum, dim=-1)", {"out": np.zeros(8, np.int64)}, 0),
        ("sum(accum, dim=-1)", {"out_dtype": "i64"}, 0),
        ("cast(sum(accum, dim=-1, keepdim=True)[:, 0] + n, i64)", {"n": 2**40}, 2**40),
    ],
)
def test_a_sum_into_i64_does_not_wrap(device, text, settings, added):
    a, b = np.full((8, 512), -128, np.int8), np.full((300, 512), -128, np.int8).T
    assert_equal(run(device, a, b, text, **settings), [[128 * 128 * 512 * 300 + added] * 8], "i64")


WIDENED = [
    "x * 100",
    "x * n",
    "x + x",
    "-x - x",
    "x ** 2",
    "x << 9",
    "abs(x - 2147483647 - 2147483647)",
    "x * 0x9E3779B1",
]


@pytest.mark.parametrize("way", ["cast", "out", "out_dtype"])
def test_arithmetic_into_i64_does_not_wrap(device, way):
    a, b, accum = operands()
    given = draw(random.Random(3), "i32", M, N)
    texts = [*WIDENED, "-x & 0xffffffff", "x * (x > 0) * 3"]
    wanted = [eval(text, {"x": exact(given) ^ accum, "n": 100}) for text in texts]
    returned = ", ".join(f"cast({text}, i64)" if way == "cast" else text for text in texts)
    settings = {"out": {"out": tuple(np.zeros((M, N), np.int64) for _ in texts)}, "out_dtype": {"out_dtype": "i64"}}
    results = run(device, a, b, f"x = X ^ accum; return {returned}", X=given, n=100, **settings.get(way, {}))
    assert_equal(results, wanted, "i64")


def test_a_cast_to_i32_keeps_the_wrapping(device):
    a, b, accum = operands()
    wanted = (accum * 10**6 + 2**31) % 2**32 - 2**31
    assert_equal(run(device, a, b, "cast(cast(accum * 1000000, i32), i64)"), [wanted], "i64")


def test_ids_compare_in_full(device):
    a, b, accum = operands(2, 2)
    ids = np.array([5_000_000_001, 5_000_000_002])
    text = (
        "where(q[:, None] == k, accum, 0), where(col_index() == k - 5000000001, accum, 0), accum * (k > 5000000001.5)"
    )
    assert_equal(run(device, a, b, text, q=ids, k=ids), [accum * np.eye(2, dtype=int), accum, accum * [0, 1]], "i32")


@pytest.mark.parametrize("source", [*INTEGERS, "f32", "f64"])
def test_casts_saturate_and_round_once(device, source):
    a, b, _ = operands()
    given = draw(random.Random(source), source if source in INTEGERS else "i64", M, N).astype(TYPES[source])
    if source not in INTEGERS:
        given[0, :8] = [0.5, 1.5, -2.5, 2.0**63, 2.0**64, np.inf, -np.inf, np.nan]
    elif given.itemsize == 8:
        given[0, 0] = 2**60 + 2**36 + 1  # through a double it would be a tie
    types = [*INTEGERS, "f32", "f64"]
    text = "x = where(accum == accum, X, X); return " + ", ".join(f"cast(x, {name})" for name in types)
    if source == "f64":
        text = text.replace("where(accum == accum, X, X)", "X")
    for name, result in zip(types, run(device, a, b, text, X=given), strict=True):
        if name in INTEGERS:
            low, high = limits(name)
            wanted = [[round(min(max(x, low), high)) if x == x else 0 for x in row] for row in given.tolist()]
            assert_equal([result], [wanted], name)
        else:
            np.testing.assert_array_equal(result, given.astype(TYPES[name]), strict=True)


@pytest.mark.parametrize("type_name", ["i16", "u16", "u32", "u64"])
def test_the_other_integer_types_in_the_reference(device, type_name):
    a, b, _ = operands(70, 96)
    rng = random.Random(2)
    inputs = {
        name: draw(rng, "i16", *shape).astype(TYPES[type_name]) >> (20 if type_name == "u64" else 0)
        for name, shape in {"X": (70, 96), "v": (96,)}.items()
    }
    check(device, a, b, "abs(accum) * 0.5 + X + v", out_dtype=type_name, **inputs)


@pytest.mark.parametrize("text", ["max(row_index() + accum)", "argmax(accum)"])
def test_positions_past_i32_are_refused(text):
    a, b = np.broadcast_to(np.float32(1), (2**31, 1)), np.ones((1, 1), np.float32)
    with pytest.raises(epigemm.Error, match="a position is an i32, which cannot number 2147483648 elements"):
        epigemm.plan(a, b, text)


@pytest.mark.parametrize(("scale_type", "scale", "zero_type"), [("i64", -(2**40), "i16"), ("u32", 2**31, "u64")])
def test_scales_and_zero_points_keep_their_values(device, scale_type, scale, zero_type):
    a, b, _ = operands(k=64)
    scales, zeros = np.full((2, N), scale, TYPES[scale_type]), np.full((2, N), 3, TYPES[zero_type])
    check(device, a, epigemm.scaled(b, scales, zeros, block=(32, 1)))


def test_u64_does_not_meet_signed_tensors(device):
    a, b, _ = operands()
    with pytest.raises(epigemm.Error, match="a u64 meets a signed integer"):
        device.gemm(a, b, "accum + u", u=np.ones(N, np.uint64))
    u = np.full(N, 2**63 + 5, np.uint64)
    results = run(device, a, b, "u - 2 ** 63, u ^ 0xffffffffffffffff, u - n, u + col_index()", u=u, n=2**63 + 1)
    assert_equal(results, [[5] * N, [2**63 - 6] * N, [4] * N, [2**63 + 5 + i for i in range(N)]], "u64")


def test_f64_keeps_its_digits_until_it_meets_accum(device):
    a, b = np.ones((3, 8), np.float16), np.full((8, N), 0.125, np.float16)
    t, u = 1.7e9 + np.arange(N) * 0.25, np.array([1.7e9])
    text = """return (accum * (t - u), accum * (t > u), accum * (maximum(t, u + 2) - u), accum * (t - mean(t)),
        accum * (t % 3), accum * log(t * 1e290), accum * (where(accum > 0, t, 0) - u), accum * (max(t) - t),
        accum + t)"""
    wanted = [t - u, t > u, np.maximum(t, u + 2) - u, t - t.mean(), t % 3, np.log(t * 1e290), t - u, t.max() - t, 1 + t]
    buffers = tuple(np.zeros((3, N), np.float32) for _ in wanted)
    for result, value in zip(run(device, a, b, text, out=buffers, t=t, u=u), wanted, strict=True):
        np.testing.assert_array_equal(result, np.broadcast_to(value.astype(np.float32), (3, N)))


@pytest.mark.parametrize(
    "text",
    [
        "where(~max(accum > 40000, dim=-1, keepdim=True), 1, 0), ~min(accum > -60000, dim=0), ~amax(mask)",
        "~((accum > 0) * mask), ~maximum(accum > 0, mask), ~minimum(accum > 0, mask), ~clamp(mask, accum > 9, True)",
        "max(mask[:0]), min(mask[:0])",
    ],
)
def test_bools_stay_bools(device, text):
    a, b, _ = operands()
    results = check(device, a, b, text, mask=np.arange(N) % 3 == 0)
    assert all(result.dtype == np.bool_ for result in results[1:])


@pytest.mark.parametrize(
    "text",
    [
        "cast(argmax(accum, dim=-1), i64), cast(sum(accum > 0, dim=-1), i64), cast(accum, f64)",
        "where(cast(col_index(), i64) == target[:, None], accum, 0) + bias[::2], (col_index() < n) * n",
    ],
)
def test_kernels_that_need_no_wide_value_have_none(device, text):
    a, b = np.ones((M, 8), np.float16), np.ones((8, N), np.float16)
    inputs = {"target": np.arange(M) * 2**32 + 1, "bias": np.ones(2 * N), "n": 7} if "target" in text else {}
    check(device, a, b, text, **inputs)
    if device.is_gpu:
        assert set(re.findall(r"#define CONFIG_VALUE_BITS (.*)", device.last_plan.source)) == {"u32"}
