"""Scaled operands and offsets as Python passes them: views, the caches of plans, tracing, and bad input."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import epigemm

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((9, 128)).astype(np.float16)
W = RANDOM.integers(0, 16, (24, 128), np.uint8)
SCALE = 2.0 ** RANDOM.integers(-3, 1, (24, 2)).astype(np.float16)
ZERO = RANDOM.integers(0, 16, (24, 2), np.uint8)
EXPERTS = RANDOM.standard_normal((3, 128, 24)).astype(np.float16)
ENDS = np.array([4, 4, 9], np.int32)
GROUP_OF_ROW = [0] * 4 + [2] * 5


def weights(zero=ZERO, block=(1, 64), scale=SCALE):
    return epigemm.scaled(epigemm.uint4(epigemm.pack_int4(W)), scale, zero, block)


def exact(zero=ZERO, length=64):
    group = np.arange(128) // length
    return X.astype(np.float64) @ ((W - np.broadcast_to(zero, (24, 2))[:, group].astype(float)) * SCALE[:, group]).T


def assert_near(got, wanted):
    np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-5, atol=1e-3)


def test_transposing_swaps_every_part_and_copies_none():
    w = weights().mT
    assert (w.shape, w.block, w.scale.shape, w.zero.shape) == ((128, 24), (64, 1), (2, 24), (2, 24))
    assert np.shares_memory(w.scale, SCALE)
    assert (w.T.shape, w.T.block) == ((24, 128), (1, 64))


@pytest.mark.parametrize("zero", [ZERO, ZERO[:, :1], ZERO[0], np.array(8, np.uint8)], ids=lambda x: str(x.shape))
def test_zero_points_broadcast_through_a_transposition(zero):
    assert_near(epigemm.gemm(X, weights(zero).T, out_dtype="f32"), exact(zero))
    assert_near(X.astype(np.float64) @ epigemm.dequantize(weights(zero).T), exact(zero))


@pytest.mark.parametrize("planned", [False, True])
def test_calls_that_differ_only_in_metadata_get_their_own_plans(planned):
    def gemm(a, b):
        return epigemm.gemm(a, b, out_dtype="f32")

    call = epigemm.plan(X, weights().T, out_dtype="f32") if planned else gemm
    for _ in range(2):
        assert_near(call(X, weights().T), exact())
        assert_near(call(X, weights(None).T), exact(0))
        assert_near(call(X, weights(block=(1, 96)).T), exact(length=96))
        assert_near(call(X, weights(scale=SCALE.astype(np.float32)).T), exact())
        assert_near(call(X, weights(scale=np.asfortranarray(SCALE)).T), exact())
        assert_near(call(X, weights().values.T), X.astype(np.float64) @ W.T)
        with pytest.raises(epigemm.Error, match=r"b\.scale"):
            call(X, weights(None, scale=SCALE[:5]).T)


def test_a_plan_is_called_with_other_offsets_and_without():
    plan = epigemm.plan(X, EXPERTS, offsets=ENDS, out_dtype="f32")
    every = X.astype(np.float64) @ EXPERTS
    assert_near(plan(X, EXPERTS, offsets=ENDS), every[GROUP_OF_ROW, range(9)])
    assert_near(plan(X, EXPERTS[:2], offsets=np.array([0, 9], np.int32)), every[1])
    assert_near(plan(X, EXPERTS), every)


def test_a_traced_function_reads_its_groups_own_values():
    bias = RANDOM.standard_normal((3, 24), np.float32)
    wanted = (X.astype(np.float64) @ EXPERTS)[GROUP_OF_ROW, range(9)] + bias[GROUP_OF_ROW]

    def with_shapes(accum, c):
        assert accum.shape == epigemm.per_group(c).shape == (9, 24)
        return accum + epigemm.per_group(c)

    for _ in range(3):
        assert_near(epigemm.gemm(X, EXPERTS, with_shapes, c=bias, offsets=ENDS, out_dtype="f32"), wanted)
        assert_near(
            epigemm.gemm(X, EXPERTS, lambda z: z + epigemm.per_group(bias), offsets=ENDS, out_dtype="f32"), wanted
        )


def test_a_traced_function_sees_that_scaled_integers_give_floats():
    seen = []
    a = np.ones((2, 128), np.int8)
    for left, right in [(a, a.T), (epigemm.scaled(a, np.ones((2, 1), np.float32)), a.T), (a, weights().T)]:
        epigemm.gemm(left, right, lambda accum: seen.append(accum.dtype) or accum)
    assert list(dict.fromkeys(seen)) == [np.int32, np.float32]
    assert seen[-1] == np.float32


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_the_result_is_the_kind_of_array_that_a_stores(library):
    module = pytest.importorskip(library)
    a, scale = np.arange(128, dtype=np.int8).reshape(2, 64), np.array([[1, 2], [4, 8]], np.float32)
    operand = epigemm.scaled(module.asarray(a), module.asarray(scale), block=(1, 32))
    got = epigemm.gemm(operand, operand.T)
    assert type(got) is type(operand.values)
    assert_near(got, (a * scale.repeat(32, 1)) @ (a * scale.repeat(32, 1)).T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weights(block=128), "block must be two sizes"),
        (lambda: weights(block=(1, 0)), "block must be two sizes"),
        (lambda: weights(block=(1, 2**70)), "block must be two sizes"),
        (lambda: weights(block=(1, 64.0)), "block must be two sizes"),
        (lambda: weights(zero=8), "zero must be an array"),
        (lambda: weights(scale=0.5), "scale must be an array"),
        (lambda: epigemm.scaled(weights(), SCALE), "scaled already"),
        (lambda: epigemm.scaled(W[0], SCALE), "rows, columns"),
        (lambda: epigemm.gemm(X, weights(scale=SCALE.astype(np.complex64)).T), r"b\.scale cannot be used"),
        (lambda: epigemm.gemm(X, weights(ZERO.astype(np.complex64)).T), r"b\.zero cannot be used"),
        (lambda: epigemm.gemm(X, weights().T, "accum + c", c=weights()), "only a and b"),
        (lambda: epigemm.gemm(X, weights().T, out=weights()), "only a and b"),
        (lambda: epigemm.gemm(X, EXPERTS, offsets=[4, 4, 9]), "offsets cannot be used"),
        (lambda: epigemm.gemm(X, EXPERTS, offsets=ENDS.astype(np.float32)), "offsets.*i32 or i64"),
        (lambda: epigemm.gemm(X.astype(ml_dtypes.bfloat16), weights(block=(1, 72)).T), "multiple of 16"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(epigemm.Error, match=message):
        call()


def test_weights_that_the_first_release_pickled_still_load():
    weights = pickle.loads((Path(__file__).parents[1] / "fixtures/operands/scaled_int4.0.1.0.pickle").read_bytes())
    expected = np.arange(-8, 8).repeat(4).reshape(2, 32) * [[1], [2]]
    np.testing.assert_array_equal(epigemm.gemm(np.eye(32, dtype=np.float16), weights.T), expected.T)
