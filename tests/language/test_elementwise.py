"""Elementwise epilogues: operators, broadcasting, types and scalars."""

import numpy as np
import pytest

from arrays import Data, blank
from intervals import TYPES
from reference import check

# Past one tile of any kernel, and a multiple of none.
M, N, K = 150, 264, 72

SPECIAL_FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, -7.0, 1e-3, 1e6, np.inf, -np.inf, np.nan]
SPECIAL_INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 31, 32, 33, 46341, 2**24 + 1, 2**31 - 1, -(2**31), -(2**31) + 1]


def test_bias_and_activation_take_one_launch_at_every_size(device):
    data = Data()
    bias = data.normal("bf16", N)
    text = "gelu(accum + bias)"
    check(device, *data.operands("bf16", M, N, K), text, bias=bias)
    plan = device.last_plan
    device.assert_family()
    assert plan.launches == 1
    for m, k in [(127, 64), (128, 8), (129, 136), (257, 520)]:
        check(device, *data.operands("bf16", m, N, k), text, plan=plan, bias=bias)


def test_a_graph_with_shared_values_and_several_outputs(device):
    data = Data()
    text = """
        F = alpha * accum + beta * C
        unused = exp(F) + 1
        E = relu(F + 1) + bias
        E *= sigmoid(F)
        return E + F, cast(F, f32), F > aux
    """
    inputs = {"C": data.normal("f16", M, N), "aux": data.normal("f32", M, N), "bias": data.normal("f16", M, 1)}
    check(device, *data.operands("f16", M, N, K), text, alpha=0.5, beta=-2, **inputs)
    assert device.last_plan.launches == 1


def test_every_kind_of_broadcast(device):
    data = Data()
    shapes = [(), (1,), (1, 1), (N,), (1, N), (M, 1), (3, 1, 1), (3, 1, N), (3, M, 1), (M, N), (3, M, N)]
    inputs = {f"x{i}": data.whole("f16", *shape) for i, shape in enumerate(shapes)}
    text = "cast(accum + " + " + ".join(f"{i + 1} * {name}" for i, name in enumerate(inputs)) + ", f32)"
    check(device, *data.operands("f16", M, N, K, whole=True, batch=(3,)), text, **inputs)
    assert device.last_plan.launches == 1


def test_inputs_may_be_larger_than_the_product_and_outputs_smaller(device):
    data = Data()
    inputs = {"deep": data.normal("f32", 2, 33, 1), "bias": data.normal("f32", 40)}
    check(device, *data.operands("f16", 33, 40, K), "accum * deep, bias * 2, 1.5", **inputs)


@pytest.mark.parametrize(("m", "n"), [(1, 24), (24, 1)])
def test_a_product_with_one_row_or_column_broadcasts(device, m, n):
    data = Data()
    check(device, *data.operands("f16", m, n, K), "accum + C", C=data.normal("f16", 24, 24))


@pytest.mark.parametrize("shape", [(N,), (M, 1), (M, N)], ids=["columns", "rows", "full"])
def test_inputs_of_every_type(device, shape):
    data = Data()
    inputs = {f"x_{name}": data.normal(name, *shape) for name in TYPES}
    text = "cast(accum + " + " + ".join(inputs) + ", f32)"
    check(device, *data.operands("bf16", M, N, K), text, **inputs)


def test_wide_inputs_are_narrowed_where_they_meet_floats(device):
    a, b = Data().operands("f16", 4, 8, 16)
    whole = np.array([2**40, -(2**40), 2**31, -(2**31) - 1, 2**60 + 2**36 + 1, -5, 2**63 - 1, -(2**63)], np.int64)
    real = np.array([1 + 2**-24, 1 + 3 * 2**-24, 1e300, -1e300, 1e-300, np.nan, 0.1, 2**24 + 1], np.float64)
    text = "cast(accum * 0 + whole, f32), cast(accum * 0 + real, f32)"
    with np.errstate(over="ignore"):
        for result, given in zip(device.gemm(a, b, text, whole=whole, real=real), (whole, real), strict=True):
            np.testing.assert_array_equal(result, np.broadcast_to(given.astype(np.float32), (4, 8)))


def test_host_and_device_scalars_are_read_at_each_call(device):
    a, b = Data().operands("i8", 40, 48, 32)
    text = "accum * count + on_device, accum * scale, where(flag, accum, 0)"
    plan = None
    for count, scale, flag in [(3, 0.25, True), (-70000, -1e10, False), (2**31 - 1, float("inf"), True)]:
        inputs = {"count": count, "scale": scale, "flag": flag, "on_device": np.array(count % 1000, np.int32)}
        whole, real, _ = check(device, a, b, text, plan=plan, **inputs)
        plan = device.last_plan
        assert (whole.dtype, real.dtype) == (np.int32, np.float32)


def every_pair(values, dtype):
    column = np.array(values, dtype)[:, None]
    return {"x": column, "y": column.T.copy()}


@pytest.mark.parametrize(
    "outputs",
    [
        "u + y, u - y, u * y, u / y, u // y, u % y, u ** y, -u, multiply_add(u, y, 2)",
        "maximum(u, y), minimum(u, y), clamp(u, y, 2), relu(u), abs(u), sign(u), floor(u), ceil(u), round(u)",
        "(u < y) + 2 * (u <= y) + 4 * (u > y) + 8 * (u >= y) + 16 * (u == y) + 32 * (u != y), "
        "isnan(u) | ~isinf(y), where(u, y, 7), leaky_relu(u, 0.25), u ** 2 + u ** 3, u ** -1, u / 8",
    ],
    ids=["arithmetic", "rounding", "logic"],
)
def test_float_operators_on_special_values(device, outputs):
    a, b = np.zeros((16, 8), np.float16), np.zeros((8, 16), np.float16)
    text = f"u = where(accum == 0, x, 1)\n{outputs}"
    check(device, a, b, text, out_dtype="f32", **every_pair(SPECIAL_FLOATS, np.float32))


@pytest.mark.parametrize(
    "outputs",
    [
        "u + y, u - y, u * y, u // y, u % y, u ** y, -u, abs(u), u / 3, u // 8 + u % 8, u ** 3",
        "u & y, u | y, u ^ ~y, u << y, u >> y, u < y, clamp(u, y, 9), relu(u) + sign(y), u * 2654435761 & 0xffff0000",
    ],
    ids=["arithmetic", "bits"],
)
def test_integer_operators_wrap_and_follow_python(device, outputs):
    a, b = np.zeros((16, 16), np.int8), np.zeros((16, 16), np.int8).T
    check(device, a, b, f"u = accum + x\n{outputs}", **every_pair(SPECIAL_INTEGERS, np.int32))


def test_indices_are_accums_coordinates(device):
    text = "where(col_index() <= row_index(), accum, -inf), row_index() * 1000 + col_index()"
    check(device, *Data().operands("f16", M, N, K, batch=(2,)), text)


def conversion_samples():
    """Every f16 and so every tie of the 8-bit types, f32 values around the 16-bit ties, and each type's limits."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    patterns = np.random.default_rng(0).integers(0, 1 << 19, 1365, np.uint32) << 13
    near_ties = np.concatenate(
        [(patterns | bit) + step for bit in (0x1000, 0x8000) for step in np.uint32([0, 1, 0x7FFF])]
    )
    limits = np.float32([65519.996, 65520, 3.39e38, 3.4e38, 2**31, -(2**31), 2**31 - 128, 464.01, 61439, 1e-40])
    return np.resize(np.concatenate([limits, halves, near_ties.view(np.float32)]), (289, 256))


@pytest.mark.parametrize("by", ["cast", "buffer"])
def test_conversions_round_to_even_and_saturate(device, by):
    x = conversion_samples()
    a, b = np.zeros((len(x), 8), np.float16), np.zeros((8, 256), np.float16)
    if by == "cast":
        check(device, a, b, "v = accum + x\n" + ", ".join(f"cast(cast(v, {name}), f32)" for name in TYPES), x=x)
    else:
        out = tuple(blank(name, *x.shape) for name in TYPES)
        check(device, a, b, "v = accum + x\n" + ", ".join("v" for _ in TYPES), out=out, x=x)


def test_narrowing_saturates_in_the_last_column_too(device):
    a, b = np.full((5, 16), 5, np.int8), np.zeros((17, 16), np.int8).T
    b[0] = 40
    a[1::2] = -5
    signed, unsigned = check(device, a, b, "accum, cast(accum * 2, u8)", out_dtype="i8")
    assert signed.tolist() == [[127] * 17, [-128] * 17] * 2 + [[127] * 17]
    assert unsigned.tolist() == [[255] * 17, [0] * 17] * 2 + [[255] * 17]


def test_later_uses_see_an_output_unrounded_unless_it_was_cast(device):
    a, b = np.ones((8, 8), TYPES["bf16"]), np.ones((8, 8), TYPES["bf16"])
    text = "D = accum + 2 ** -10; R = cast(D, bf16); D, R, D - 8, R - 8"
    assert [result[0, 0] for result in check(device, a, b, text)] == [8, 8, 2**-10, 0]


def test_names_that_c_reserves_or_cannot_spell(device):
    data = Data()
    text = "int = accum * float + α; switch = int * threadIdx; sum = switch + x + eg_add; sum"  # noqa: RUF001
    inputs = {name: data.normal("f32", 16) for name in ("float", "\u03b1", "threadIdx", "x", "eg_add")}
    check(device, *data.operands("f16", 16, 16, 16), text, **inputs)


def test_a_long_epilogue_with_many_inputs(device):
    data = Data()
    shapes = [(72,), (40, 1), (40, 72), ()]
    inputs = {f"x{i}": data.normal(["f32", "bf16"][i % 3 % 2], *shapes[i % 4]) for i in range(30)}
    steps = [f"v = 0.5 * v + tanh(x{i} * 0.25 - v * 0.125) + {i}e-2" for i in range(30)]
    check(device, *data.operands("bf16", 40, 72, K), "\n".join(["v = accum", *steps]), out_dtype="f32", **inputs)
