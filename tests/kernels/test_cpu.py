"""What is particular to the CPU: the interpreter on each instruction set, bits that never vary, and the threads."""

import hashlib
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import epigemm
import nibbles

STRIP_ROWS, WIDEST_TILE, CHUNK = 48, 512, 1024
INT32 = np.iinfo(np.int32)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.fixture(params=["avx512", "avx2", "portable"])
def gemm(request):
    """epigemm.gemm on one instruction set."""
    prefix = f"cpu_{request.param}_"
    if not any(name.startswith(prefix) for name in epigemm.plan(normal(1, 1), normal(1, 1)).candidates):
        pytest.skip(f"this processor lacks {request.param}")

    def run(a, b, epilogue=None, *, precise=False, **arguments):
        plan = epigemm.plan(a, b, epilogue, options={"allow": prefix, "precise": precise}, **arguments)
        assert all(kernel.startswith(prefix) for kernel in plan.kernels), plan.kernels
        return plan(a, b, **arguments)

    return run


def pointwise(gemm, expression, precise=False, **vectors):
    """The expression at each element of the vectors. Its accum is zero, and only makes a product part of the plan."""
    ones = np.ones((1, len(vectors["x"])), np.float32)
    inputs = {name: vector[None] for name, vector in vectors.items()}
    return gemm(np.zeros((1, 1), np.float32), ones, f"{expression}, accum", precise=precise, **inputs)[0][0]


def awkward_floats():
    edges = [0, 1, 0.3, 0.5, 87.3, 88.7, 89, 126, 127.99, 128, 1e-45, 1e-38, 3.4e38, np.inf, np.nan, np.pi, np.pi / 2]
    magnitudes = np.concatenate([edges, np.linspace(0, 20, 4001), np.geomspace(1e-44, 3e38, 4001)])
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in ["sqrt", "exp", "exp2", "log", "log2", "log1p", "sin", "cos", "tanh", "floor", "ceil", "round"]
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x / 2 * erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "softplus": lambda x: np.logaddexp(x, 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("precise", "relative", "absolute"), [(False, 1e-5, 1e-30), (True, 4e-7, 1e-36)])
def test_functions_keep_their_relative_accuracy(gemm, name, precise, relative, absolute):
    x = awkward_floats()
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    if name.startswith("gelu") and not precise:
        absolute = 1e-10  # deep in the tail, rounding the exponent's argument is more than the relative bound
    np.testing.assert_allclose(pointwise(gemm, f"{name}(x)", precise, x=x), expected, relative, absolute)


def integer_power(x, y):
    return pow(x, y, 1 << 32) if y >= 0 else x ** (-y % 2) if abs(x) == 1 else 0


INTEGER_OPERATORS = {
    "//": lambda x, y: x // y if y else 0,
    "%": lambda x, y: x % y if y else 0,
    "*": lambda x, y: x * y,
    "**": integer_power,
    "<<": lambda x, y: x << y if 0 <= y < 32 else 0,
    ">>": lambda x, y: x >> (y if 0 <= y < 32 else 31),
}


@pytest.mark.parametrize("operator", INTEGER_OPERATORS)
def test_integer_operators_at_their_edges(gemm, operator):
    edges = [INT32.min, INT32.min + 1, -33, -7, -2, -1, 0, 1, 2, 3, 31, 32, 46341, INT32.max - 1, INT32.max]
    x, y = (grid.ravel() for grid in np.meshgrid(np.int32(edges), np.int32(edges)))
    expected = np.int64(list(map(INTEGER_OPERATORS[operator], x.tolist(), y.tolist()))).astype(np.int32)
    np.testing.assert_array_equal(pointwise(gemm, f"x {operator} y", x=x, y=y), expected, strict=True)


NARROW_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_every_code_loads_and_every_tie_rounds_to_even(gemm, name):
    dtype = np.dtype(NARROW_FLOATS[name])
    codes = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        values = codes.astype(np.float32)
        np.testing.assert_array_equal(pointwise(gemm, "cast(x, f32)", x=codes), values)

        ties = values[:-1] / 2 + values[1:] / 2
        x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2), awkward_floats()])
        largest = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else np.inf
        saturated = np.where(np.isinf(x) & (name == "e5m2"), x, np.clip(x, -largest, largest))
        expected = saturated.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(pointwise(gemm, f"cast(x, {name})", x=x).astype(np.float32), expected)


@pytest.mark.parametrize(("name", "dtype"), [("i8", np.int8), ("u8", np.uint8), ("i32", np.int32)])
def test_casts_to_integers_round_and_saturate(gemm, name, dtype):
    x = np.concatenate([awkward_floats(), np.arange(-300, 300, 0.5), [2**31, -(2**31), 2**31 - 128]]).astype(np.float32)
    expected = np.clip(np.rint(np.nan_to_num(x.astype(np.float64))), np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(pointwise(gemm, f"cast(x, {name})", x=x), expected.astype(dtype), strict=True)


@pytest.mark.parametrize("rows", [1, STRIP_ROWS + 1])
@pytest.mark.parametrize("cols", [1, 17, WIDEST_TILE, WIDEST_TILE + 1, 2 * CHUNK + 1])
@pytest.mark.parametrize("dim", [-1, -2])
def test_reductions_around_the_tile(gemm, rows, cols, dim):
    a, b = normal(2, rows, 3), normal(3, cols)
    x = a.astype(np.float64) @ b
    exponentials = np.exp(x).sum(dim, keepdims=True)
    expected = [x.sum(dim), x.min(dim), x.argmax(dim), np.log(exponentials).squeeze(dim), np.exp(x) / exponentials]
    epilogue = ", ".join(f"{name}(accum, dim={dim})" for name in ("sum", "min", "argmax", "logsumexp", "softmax"))
    for actual, wanted in zip(gemm(a, b, epilogue), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5)


def test_nan_survives_a_maximum_at_any_position(gemm):
    c = np.where(np.eye(90, 89), np.float32(np.nan), normal(90, 89))
    zeros = np.zeros((90, 1), np.float32)
    across, down = gemm(zeros, normal(1, 89), "max(accum + c, dim=-1), min(accum + c, dim=0)", c=c)
    np.testing.assert_array_equal(across, c.max(-1))
    np.testing.assert_array_equal(down, c.min(0))


def test_a_very_long_sum_stays_accurate(gemm):
    x = np.full((1, 1 << 22), 0.1, np.float32)
    _, total = gemm(normal(1, 1), normal(1, 1), "accum, sum(x, dim=-1)", x=x)
    np.testing.assert_allclose(total, x.sum(-1, np.float64), 1e-6)


def assert_rows_keep_their_bits(gemm, a, b):
    """Returns accum. Each count of rows takes other loops."""
    epilogue = "cast(accum, f32), cast(gelu(accum), f32), logsumexp(accum, dim=-1)"
    whole = gemm(a, b, epilogue)
    for first, count in [(0, 1), (9, 2), (3, 3), (51, 4), (50, 5), (7, 12), (30, 13), (2, STRIP_ROWS)]:
        rows = slice(first, first + count)
        for actual, expected in zip(gemm(a[rows], b, epilogue), whole, strict=True):
            assert actual.tobytes() == expected[rows].tobytes(), count
    return whole[0]


def assert_is_product(actual, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (abs(actual - a @ b) <= 1e-6 * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
@pytest.mark.parametrize(("cols", "k"), [(3, 600), (2, 8300), (165, 603), (70, 512)])
def test_a_rows_bits_do_not_depend_on_m_or_its_position(gemm, dtype, orders, cols, k):
    a, b = normal(STRIP_ROWS + 7, k).astype(dtype, orders[0]), normal(k, cols).astype(dtype, orders[1])
    assert_is_product(assert_rows_keep_their_bits(gemm, a, b), a, b)


@pytest.mark.parametrize("name", ["i4", "u4", "i8", "u8"])
@pytest.mark.parametrize(
    ("k", "group", "has_zero", "order"),
    [
        (2400, 96, True, "C"),  # groups cross the blocks of K, and the 2048 that are opened at once
        (2400, 32, False, "F"),
        (2138, 16, True, "C"),  # a step of 4-bit codes has two groups, and so has the part of one at the end
        (2416, 48, False, "C"),
        (4600, 2080, False, "C"),
        (610, None, False, "C"),
        (610, None, True, "C"),
    ],
)
def test_codes_give_the_same_bits_decoded_in_registers_and_packed(gemm, name, k, group, has_zero, order):
    random, cols, bits = np.random.default_rng(k), 37, int(name[1])
    codes = random.integers(0, 1 << bits, (cols, k)) - (name[0] == "i") * (1 << bits - 1)
    if bits == 8:
        stored = codes.astype(f"{name[0]}1")
    else:
        view = epigemm.int4 if name == "i4" else epigemm.uint4
        stored = view((codes[:, ::2] & 15 | codes[:, 1::2] << 4).astype(np.uint8))
    groups = np.arange(k) // (group or k)
    scale = np.asarray(normal(cols, groups[-1] + 1) / 64, order=order)
    zero = normal(*scale.shape, seed=1) * has_zero
    a = normal(STRIP_ROWS + 7, k).astype(ml_dtypes.bfloat16)
    b = epigemm.scaled(stored, scale, zero if has_zero else None, block=(1, group)).T
    assert_is_product(assert_rows_keep_their_bits(gemm, a, b), a, ((codes - zero[:, groups]) * scale[:, groups]).T)


SCALE_TYPES = NARROW_FLOATS | {"e8m0": ml_dtypes.float8_e8m0fnu, "f32": np.float32}


def float_weights(codes, name):
    """What holds the codes [N, K], and their values."""
    if name in nibbles.VIEWS:
        return nibbles.VIEWS[name](nibbles.pack(codes), codes.shape[1]), nibbles.VALUES[name][codes & 15]
    stored = codes.view(NARROW_FLOATS[name])
    return stored, stored.astype(np.float32)


@pytest.mark.parametrize("name", ["e2m1", "nf4", "e4m3", "e5m2"])
@pytest.mark.parametrize(
    ("k", "group", "scale_type", "order"),
    [
        (2400, 32, "e8m0", "C"),
        (2139, 16, "e4m3", "C"),
        (2416, 48, "e5m2", "C"),
        (608, 16, "e8m0", "F"),
        (610, None, "f32", "C"),
        (624, None, None, "C"),
    ],
)
def test_floats_give_the_same_bits_decoded_in_registers_and_packed(gemm, name, k, group, scale_type, order):
    random, cols, groups = np.random.default_rng(k), 37, np.arange(k) // (group or k)
    finite = random.integers(0, 0x7C, (cols, k), np.uint8) | random.integers(0, 2, (cols, k), np.uint8) << 7
    b, values = float_weights(finite, name)
    if scale_type:
        scale = np.exp2(random.uniform(-8, 2, (cols, groups[-1] + 1))).astype(SCALE_TYPES[scale_type], order)
        b, values = epigemm.scaled(b, scale, block=(1, group)), values * scale.astype(np.float64)[:, groups]
    a = normal(STRIP_ROWS + 7, k).astype(ml_dtypes.bfloat16)
    assert_is_product(assert_rows_keep_their_bits(gemm, a, b.T), a, values.T)


@pytest.mark.parametrize("name", ["e2m1", "nf4", "e4m3", "e5m2"])
@pytest.mark.parametrize("rows", [1, 32])
def test_every_code_of_a_weight_is_decoded_at_every_position(gemm, name, rows):
    codes = (np.arange(256, dtype=np.uint8)[:, None, None] * np.eye(32, dtype=np.uint8)).reshape(-1, 32)
    (b, values), a = float_weights(codes, name), np.eye(32, dtype=np.float16)
    actual = np.concatenate([gemm(a[i : i + rows], b.T, "cast(accum, f32)") for i in range(0, 32, rows)])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual, a.astype(np.float64) @ values.T)


@pytest.mark.parametrize("scale_type", ["e8m0", "e4m3", "e5m2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_code_of_a_scale_is_decoded(gemm, scale_type, order):
    scale = np.arange(256, dtype=np.uint8).view(SCALE_TYPES[scale_type]).reshape(-1, 1).repeat(17, 1).copy(order)
    ones, a = epigemm.e2m1(np.full((256, 17 * 8), 0x22, np.uint8)), np.eye(17 * 16, dtype=np.float16)[::16]
    actual = gemm(a, epigemm.scaled(ones, scale, block=(1, 16)).T, "cast(accum, f32)")
    wanted = scale.astype(np.float32).T
    np.testing.assert_array_equal(actual, np.where(np.isinf(wanted), np.nan, wanted))  # infinity also meets zeros


@pytest.mark.parametrize("rows", [1, STRIP_ROWS + 1])
def test_a_weight_may_overflow_with_its_scale(gemm, rows):
    a, sixes = np.full((rows, 64), 2.0**-100, ml_dtypes.bfloat16), epigemm.e2m1(np.full((3, 32), 0x77, np.uint8))
    b = epigemm.scaled(sixes, np.full((3, 2), 2.0**127, SCALE_TYPES["e8m0"]), block=(1, 32)).T
    np.testing.assert_array_equal(gemm(a, b, "cast(accum, f32)"), np.full((rows, 3), 64 * 6 * 2.0**27))


@pytest.mark.parametrize("cols", [3, 37])
@pytest.mark.parametrize("order", ["C", "F"])
def test_fp8_rows_keep_their_bits(gemm, cols, order):
    """A row-major b of few columns lets a stream."""
    a = normal(STRIP_ROWS + 7, 600).astype(NARROW_FLOATS["e4m3"])
    b = normal(600, cols).astype(NARROW_FLOATS["e5m2"], order)
    assert_is_product(assert_rows_keep_their_bits(gemm, a, b), a, b)


@pytest.mark.parametrize("rows", [1, STRIP_ROWS + 1])
def test_a_sum_may_overflow_before_its_scale(gemm, rows):
    a, codes = np.full((rows, 64), 2.0**126, ml_dtypes.bfloat16), np.full((3, 64), 64, np.int8)
    b = epigemm.scaled(codes, np.full((3, 1), 2.0**-100, np.float32), block=(1, None)).T
    np.testing.assert_array_equal(gemm(a, b, "cast(accum, f32)"), np.full((rows, 3), 2.0**38))


@pytest.mark.parametrize(("rows", "cols"), [(1, 5), (3, 1), (5, 19)])
def test_small_products_that_share_an_epilogue_keep_their_own_batch_and_row(gemm, rows, cols):
    a, b = normal(7, 30, rows, 6), normal(7, 30, 6, cols)
    inputs = {"c": normal(7, 30, rows, cols), "v": normal(30, 1, cols), "w": normal(7, 1, rows, 1)}
    epilogue = "x = accum * c + v * w + row_index(); x, permute(x, [1, 3, 0, 2]), softmax(x, dim=-1), max(x, dim=-1)"
    x = (a.astype(np.float64) @ b) * inputs["c"] + inputs["v"] * inputs["w"] + np.arange(rows)[:, None]
    expected = x, x.transpose(1, 3, 0, 2), np.exp(x) / np.exp(x).sum(-1, keepdims=True), x.max(-1)
    for actual, wanted in zip(gemm(a, b, epilogue, **inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5)
    assert gemm(a, b)[3, 11].tobytes() == gemm(a[3, 11], b[3, 11]).tobytes()


def test_integer_sums_wrap(gemm):
    a = np.full((2, 40000), 255, np.uint8)
    np.testing.assert_array_equal(gemm(a, a.T), np.full((2, 2), 255 * 255 * 40000).astype(np.int32), strict=True)


def digest():
    """Of products that are large enough for every thread to take part."""
    epilogue = "softmax(accum / 16, dim=-1), sum(accum, dim=0), sum(accum)"
    results = epigemm.gemm(normal(300, 300), normal(300, 1100), epilogue)
    a, offsets = normal(300, 300).astype(np.float16), np.int32([3, 3, 52, 290])
    experts = epigemm.scaled((normal(4, 300, 300) * 20).astype(np.int8), normal(4, 300, 3)).T
    results += epigemm.gemm(a, experts, epilogue, offsets=offsets) + epigemm.gemm(a, a, epilogue, offsets=offsets)
    results += epigemm.gemm(a[:2], experts, epilogue) + epigemm.gemm(normal(3, 300), normal(300, 5000), epilogue)
    results += (epigemm.gemm(normal(3000, 8, 8), normal(3000, 8, 9)),)
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


def run_with_threads(threads, program, **variables):
    paths = os.pathsep.join(sys.path)
    environment = os.environ | variables | {"EPIGEMM_THREADS": threads, "PYTHONPATH": paths}
    command = [sys.executable, "-c", f"import os; from test_cpu import digest\n{program}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("threads", ["1", "7"])
def test_bits_do_not_depend_on_the_thread_count_or_on_a_fork(threads):
    result = run_with_threads(threads, "print(digest(), flush=True)\nif os.fork(): os.wait()\nprint(digest())")
    assert result.stdout.split() == [digest()] * 3, result.stderr


def test_a_bad_thread_count_is_named():
    assert "EPIGEMM_THREADS is 'many'" in run_with_threads("many", "digest()").stderr


@pytest.mark.parametrize(
    ("own", "openmp", "threads"), [("", "1", 1), ("", " 1 ,4", 1), ("3", "1", 3), ("", "1x", None)]
)
def test_the_openmp_variable_limits_the_default_thread_count(own, openmp, threads):
    count = "len(os.listdir('/proc/self/task'))"
    result = run_with_threads(own, f"before = {count}\ndigest()\nprint({count} - before + 1)", OMP_NUM_THREADS=openmp)
    assert result.stdout.split() == [str(threads or len(os.sched_getaffinity(0)))], result.stderr


def test_concurrent_callers_get_the_same_bits():
    with ThreadPoolExecutor(4) as callers:
        assert set(callers.map(lambda _: digest(), range(12))) == {digest()}


def test_the_workspace_does_not_grow_with_the_problem():
    def workspace(size):
        operand = np.broadcast_to(np.float32(0), (size, size))
        return epigemm.plan(operand, operand, "gelu(accum)").workspace_bytes

    assert workspace(1 << 12) == workspace(1 << 15)
