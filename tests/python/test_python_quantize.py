"""4-bit views, and the helpers that pack and quantise."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import epigemm
import nibbles

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((2, 24, 65), np.float32)


@pytest.fixture(params=["numpy", "torch"])
def convert(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


def as_f64(x):
    return x.astype(np.float64) if isinstance(x, np.ndarray) else x.double().numpy()


def test_the_low_nibble_comes_first(convert):
    packed = epigemm.pack_int4(convert(np.array([[1, -2, -8, 7, 3]], np.int8)))
    np.testing.assert_array_equal(np.asarray(packed), np.array([[0xE1, 0x78, 0x03]], np.uint8), strict=True)


@pytest.mark.parametrize("k", [16, 13])
@pytest.mark.parametrize(("view", "low"), [(epigemm.int4, -8), (epigemm.uint4, 0)])
def test_packed_weights_unpack_and_multiply(convert, view, low, k):
    random = np.random.default_rng(k)
    w, a = random.integers(low, low + 16, (2, 10, k), np.int8), random.integers(-128, 128, (5, k), np.int8)
    b = view(epigemm.pack_int4(convert(w))[:, ::2], k).T
    wanted = w[:, ::2].swapaxes(1, 2)
    assert b.shape == wanted.shape
    np.testing.assert_array_equal(np.asarray(epigemm.unpack_int4(b)), wanted, strict=True)
    np.testing.assert_array_equal(np.asarray(epigemm.gemm(convert(a), b)), a.astype(np.float64) @ wanted)


@pytest.mark.parametrize(
    ("for_x", "for_w", "bound"),
    [("i8", "i8", 0.015), ("i8", "i4", 0.15), ("e4m3", "e4m3", 0.05), ("e5m2", "e4m3", 0.08)],
)
def test_a_quantised_layer_is_close(convert, for_x, for_w, bound):
    x, sa = epigemm.quantize_activations(convert(X), for_x)
    w, sb = epigemm.quantize_weights(convert(W), for_w)
    got = as_f64(epigemm.gemm(x, w.T, "accum * sa * sb", sa=sa, sb=sb, out_dtype="f32"))
    stored = as_f64(epigemm.unpack_int4(w) if for_w == "i4" else w)
    np.testing.assert_allclose(got, as_f64(x) @ stored.T * as_f64(sa) * as_f64(sb), atol=1e-4)
    assert np.linalg.norm(got - X @ W.T) < bound * np.linalg.norm(X @ W.T)


def test_a_row_of_zeros_has_a_scale_of_one(convert):
    q, scale = epigemm.quantize_activations(convert(np.array([[0, 0], [254, -2]], np.float32)), "i8")
    assert (q.tolist(), scale.tolist()) == ([[0, 0], [127, -1]], [[1], [2]])


@pytest.mark.parametrize("block", [(1, 32), (16, 64), (1, None), (None, 32), (128, 128)])
@pytest.mark.parametrize(("dtype", "steps"), [("i4", 7), ("u4", 7.5), ("i8", 127), ("u8", 127.5), ("e4m3", 14)])
def test_each_block_is_within_half_of_its_own_step(convert, dtype, steps, block):
    rows, columns = (np.arange(size) // (step or size) for size, step in zip(W.shape, block, strict=True))
    x = np.stack([X, W]) * np.float32(4) ** ((rows[:, None] + columns) % 5).astype(np.float32)
    x[0][np.ix_(rows == 0, columns == 0)] = 0
    q = epigemm.quantize_blocks(convert(x), dtype, block)
    assert (q.shape, tuple(q.scale.shape)) == (x.shape, (2, rows[-1] + 1, columns[-1] + 1))
    assert (q.zero is not None) == dtype.startswith("u")
    error = abs(as_f64(epigemm.dequantize(q)) - x)
    for row, column in np.ndindex(q.scale.shape[1:]):
        inside = (rows[:, None] == row) & (columns == column)
        assert (error[:, inside].max(1) <= abs(x[:, inside]).max(1) / steps * 0.501).all()


@pytest.mark.parametrize("scale_dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize(
    ("dtype", "steps"), [("i4", 7), ("u4", 7), ("i8", 127), ("u8", 127), ("e4m3", 14), ("e5m2", 7)]
)
def test_blocks_at_the_ends_of_the_range_come_back(convert, dtype, steps, scale_dtype):
    largest = 4e5 if scale_dtype == "f16" else np.finfo(np.float32).max
    maxima = np.geomspace(1e-45, float(largest), 300)[:, None]
    x = (maxima * np.random.default_rng(0).uniform(-1, 1, (300, 64))).astype(np.float32)
    x[:, :1], x[:, 1:2], x[:, 32:33] = maxima, -maxima, -maxima
    back = as_f64(epigemm.dequantize(epigemm.quantize_blocks(convert(x), dtype, (1, 32), scale_dtype)))
    unresolved = {"f32": 2.0**-133, "bf16": 2.0**-133, "f16": 2.0**-24}[scale_dtype]
    rounding_of_scale = 2.0**-7
    assert np.all(abs(back - x) <= (1 / steps + rounding_of_scale) * maxima + unresolved)


@pytest.mark.parametrize(("scale_dtype", "value"), [("f16", 1e6), ("e4m3", 7 * 465)])
def test_a_scale_beyond_its_type_is_refused(convert, scale_dtype, value):
    with pytest.raises(epigemm.Error, match=f"needs scales beyond {scale_dtype}"):
        epigemm.quantize_blocks(convert(np.full((2, 32), value, np.float32)), "i4", (1, 32), scale_dtype)


@pytest.mark.parametrize("scale_dtype", ["f32", "bf16", "e4m3"])
@pytest.mark.parametrize("dtype", ["e2m1", "nf4"])
def test_4_bit_floats_take_the_nearest_value(convert, dtype, scale_dtype):
    q = epigemm.quantize_blocks(convert(W), dtype, (1, 16), scale_dtype)
    values, scale = nibbles.VALUES[dtype], as_f64(q.scale).repeat(16, 1)[:, :65]
    largest = np.maximum.reduceat(abs(W), range(0, 65, 16), 1)
    np.testing.assert_allclose(as_f64(q.scale), largest / values.max(), rtol=2**-4, atol=2**-9)
    wanted = (values[nibbles.nearest_codes(W / scale, dtype)] * scale).astype(np.float32)
    np.testing.assert_array_equal(as_f64(epigemm.dequantize(q)), wanted)
    np.testing.assert_array_equal(as_f64(epigemm.dequantize(q.T)), wanted.T)


def test_ties_of_e2m1_go_to_even(convert):
    x = np.arange(-6, 6.25, 0.25, dtype=np.float32)[None]
    back = epigemm.dequantize(epigemm.quantize_blocks(convert(x), "e2m1", (1, None)))
    np.testing.assert_array_equal(as_f64(back), x.astype(ml_dtypes.float4_e2m1fn).astype(np.float64))


@pytest.mark.parametrize(("dtype", "top"), [("e2m1", 2), ("e4m3", 8), ("e5m2", 15)])
def test_scales_of_e8m0_step_up_at_one_and_three_quarters(convert, dtype, top):
    """`top` is the exponent of the type's largest value."""
    exponents, fractions = (x.ravel() for x in np.meshgrid(np.arange(-140, 128), [1, 1.74, 1.75, 1.99]))
    x = np.float32([*(fractions * 2.0**exponents), 0, np.inf, np.nan])[:, None] * np.float32([-1, 0.5])
    with np.errstate(invalid="ignore"):
        q = epigemm.quantize_blocks(convert(x), dtype, (1, 32), "e8m0")
    wanted = 2.0 ** (exponents + (fractions >= 1.75) - top).clip(-127, 127 - top)
    np.testing.assert_array_equal(as_f64(q.scale)[:, 0], [*wanted, 1, np.nan, np.nan])
    back = as_f64(epigemm.dequantize(q))[:-2]
    assert (abs(back - x[:-2]) <= abs(x[:-2, :1]) / 4 + 2.0**-128).all()


def test_a_layer_in_groups_is_close(convert):
    w = epigemm.quantize_blocks(convert(W), "u4", (1, 32), "f16")
    assert str(w.scale.dtype).endswith("float16")
    got = as_f64(epigemm.gemm(convert(X.astype(np.float16)), w.T))
    assert np.linalg.norm(got - X @ W.T) < 0.1 * np.linalg.norm(X @ W.T)


def test_dequantize_takes_tables_with_fewer_axes(convert):
    values, scale = convert(np.full((3, 64), 5, np.int8)), convert(np.array([1, 2], np.float32))
    got = epigemm.dequantize(epigemm.scaled(values, scale, convert(np.array(3, np.uint8)), (None, 32)))
    assert (as_f64(got) == np.repeat([2, 4], 32)).all()
    assert (epigemm.dequantize(epigemm.scaled(np.ones((3, 64), np.int8), np.float32(2), block=(None, None))) == 2).all()


BYTES = np.zeros((4, 8), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: epigemm.pack_int4(np.array([-1, 8])), "from -1 to 8"),
        (lambda: epigemm.pack_int4(X), "integers"),
        (lambda: epigemm.int4(BYTES[0]), "shape"),
        (lambda: epigemm.int4(BYTES, k=14), "hold 16 weights"),
        (lambda: epigemm.gemm(np.zeros((1, 16), np.int8), epigemm.int4(BYTES.astype(np.int32)).T), "uint8"),
        (lambda: epigemm.gemm(np.zeros((1, 8), np.int8), epigemm.int4(BYTES[:, ::2]).T), "adjacent"),
        (lambda: epigemm.gemm(np.zeros((1, 4), np.int8), epigemm.int4(BYTES)), "along K"),
        (lambda: epigemm.quantize_weights(W, "f16"), "one of i4, i8"),
        (lambda: epigemm.quantize_blocks(W, "f16"), "one of i4, i8"),
        (lambda: epigemm.quantize_blocks(W, "i8", scale_dtype="i8"), "scales must be"),
        (lambda: epigemm.quantize_blocks(W, "nf4", scale_dtype="e8m0"), "only for e2m1, e4m3, e5m2"),
        (lambda: epigemm.quantize_blocks(W[0], "i8"), "shape"),
        (lambda: epigemm.dequantize(W), "epigemm.scaled"),
        (lambda: epigemm.dequantize(epigemm.scaled(BYTES, np.ones((4, 2)))), r"need \(4, 1\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(epigemm.Error, match=message):
        call()


def test_a_pickled_operand_names_no_private_module():
    rng = np.random.default_rng(0)
    packed, scale = rng.integers(0, 256, (6, 32), np.uint8), rng.random((6, 2), np.float32)
    pickled = pickle.dumps(epigemm.scaled(epigemm.uint4(packed), scale, block=(1, 32)))
    assert b"epigemm._" not in pickled
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).reshape(6, 64)
    np.testing.assert_array_equal(epigemm.dequantize(pickle.loads(pickled)), nibbles * scale.repeat(32, axis=1))
