"""The reference must accept right answers and, above all, reject wrong ones."""

import numpy as np
import pytest

from arrays import Data, assert_canaries_live, place
from intervals import TYPES, convert
from reference import evaluate, verify
from reference_product import dense


@pytest.mark.parametrize("type_name", ["f32", "f16", "bf16"])
def test_a_float32_computation_passes_and_small_faults_do_not(type_name):
    a, b = Data().operands(type_name, 20, 24, 512)

    def compute(k):
        return np.tanh(a[:, :k].astype(np.float32) @ b[:k].astype(np.float32)).astype(a.dtype)

    verify(compute(512), a, b, "tanh(accum)")
    with pytest.raises(AssertionError, match="elements are wrong"):
        verify(compute(511), a, b, "tanh(accum)")
    for fault in (np.nan, np.inf, compute(512)[3, 4] * 1.05):
        result = compute(512)
        result[3, 4] = fault
        with pytest.raises(AssertionError, match=r"1 of 480 .* at \(3, 4\)"):
            verify(result, a, b, "tanh(accum)")


def test_exact_arithmetic_allows_one_answer():
    a, b = Data().operands("bf16", 9, 8, 64, whole=True)
    for value in evaluate(a, b, "x = relu(accum) * 0.5 + 1; sum(2 * x), argmax(x, dim=0), quantize(x, e4m3), x > 3"):
        assert np.array_equal(value.low, value.high)


def test_an_expected_nan_is_demanded():
    a, b = Data().operands("f32", 2, 2, 2)
    with pytest.raises(AssertionError, match="elements are wrong"):
        verify(np.zeros((2, 2), np.float32), a, b, "accum * nan")


def test_an_answer_that_says_nothing_is_refused():
    a, b = Data().operands("f32", 2, 2, 2)
    with pytest.raises(AssertionError, match="says too little"):
        verify(np.zeros((2, 2), np.float32), a, b, "1 / (accum - accum)")


def test_conversions():
    values = [2.5, -3.5, 1e9, -np.inf, np.nan]
    np.testing.assert_equal(convert(values, "i8"), [2, -4, 127, -128, 0])
    np.testing.assert_equal(convert(values, "e4m3"), [2.5, -3.5, 448, -448, np.nan])
    np.testing.assert_equal(convert(values, "e5m2"), [2.5, -3.5, 57344, -np.inf, np.nan])
    np.testing.assert_equal(convert(values, "f16"), [2.5, -3.5, np.inf, -np.inf, np.nan])


def test_canaries_notice_a_write_between_rows():
    wide = place(np.zeros((3, 4), TYPES["f16"]), pad=1, flip=(0,))
    assert_canaries_live(wide)
    with pytest.raises(AssertionError, match="6 bytes outside"):
        assert_canaries_live(wide[:, :3])


@pytest.mark.parametrize("types", [("bf16", "u4"), ("f16", "i8"), ("e4m3", "e4m3"), ("i8", "i4")], ids="-".join)
def test_one_wrong_scale_fails_even_with_a_gpus_allowance(types):
    a, b = Data().scaled_operands(types, 20, 24, 512)
    scales = np.repeat(b.scale, 128, 0)

    def compute():
        weights = dense(b).astype(np.float32) * scales
        return a.astype(np.float32) @ (weights.astype(a.dtype) if a.itemsize == 2 else weights).astype(np.float32)

    verify(compute(), a, b, on_gpu=True)
    scales[128:256, 5] *= 1.25
    with pytest.raises(AssertionError, match=r"elements are wrong.*, 5\)"):
        verify(compute(), a, b, on_gpu=True)


@pytest.mark.parametrize("types", [("bf16", "u4"), ("e4m3", "e4m3"), ("i8", "i4")], ids="-".join)
def test_scales_that_are_powers_of_two_allow_one_answer(types):
    zero = None if types[1] == "e4m3" else "f16"
    [value] = evaluate(*Data().scaled_operands(types, 9, 8, 300, zero=zero, whole=True), on_gpu=True)
    assert np.array_equal(value.low, value.high)


def test_groups_by_hand():
    offsets, x = np.int32([1, -5, 3]), np.float32([10, 20, 30])
    a, b = np.ones((4, 1), np.float32), np.float32([1, 2, 3]).reshape(3, 1, 1)
    [along_m] = evaluate(a, b, "accum + per_group(x)", offsets=offsets, x=x)
    [along_k] = evaluate(a.T, a, "accum + per_group(x)", offsets=offsets, x=x)
    assert (along_m.low.tolist(), along_k.low.tolist()) == ([[11], [33], [33], [30]], [[[11]], [[20]], [[32]]])
