"""gemm and plan as Python users meet them, on NumPy arrays."""

import gc
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest

import epigemm


def integers(*shape, dtype=np.float32, seed=0):
    """Small integers, so that results are exact."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


A, B, BIAS = integers(9, 20), integers(20, 12), integers(12)
PRODUCT = A.astype(np.float64) @ B


def test_one_output_is_an_array_and_several_are_a_tuple():
    np.testing.assert_array_equal(epigemm.gemm(A, B), PRODUCT.astype(np.float32), strict=True)
    d, s = epigemm.gemm(A, B, "D = accum + bias; S = sum(D, dim=-1); return D, S", bias=BIAS)
    np.testing.assert_array_equal(d, PRODUCT + BIAS)
    np.testing.assert_array_equal(s, (PRODUCT + BIAS).sum(-1))


def test_out_is_written_and_returned_and_none_allocates():
    given = np.zeros((12, 9), np.float16).T
    d, e = epigemm.gemm(A, B, "D = accum; E = -accum; return D, E", out=(None, given))
    assert e is given
    np.testing.assert_array_equal(d, PRODUCT)
    np.testing.assert_array_equal(given, -PRODUCT)


@pytest.mark.parametrize("spelling", ["bf16", "bfloat16", epigemm.bf16, ml_dtypes.bfloat16, np.dtype("bfloat16")])
def test_out_dtype_takes_names_and_dtypes(spelling):
    np.testing.assert_array_equal(
        epigemm.gemm(A, B, out_dtype=spelling), PRODUCT.astype(ml_dtypes.bfloat16), strict=True
    )


@pytest.mark.parametrize(
    "number", [2, 2.5, True, np.float32(0.5), np.int8(-3), np.bool_(True), ml_dtypes.bfloat16(1.5), np.array(4.0)]
)
def test_host_scalars(number):
    np.testing.assert_array_equal(epigemm.gemm(A, B, "accum * s", s=number), PRODUCT * float(number))


def test_an_integer_scalar_keeps_integer_arithmetic():
    a, b = A.astype(np.int8), B.astype(np.int8)
    np.testing.assert_array_equal(epigemm.gemm(a, b, "accum * s", s=3), (PRODUCT * 3).astype(np.int32), strict=True)
    assert epigemm.gemm(a, b, "accum * s", s=3.0).dtype == np.float32
    with pytest.raises(epigemm.Error, match="'s' does not fit i32"):
        epigemm.gemm(a, b, "maximum(accum, s)", s=10**10)


def test_calls_that_differ_in_anything_are_told_apart():
    column = integers(9, 1)
    np.testing.assert_array_equal(epigemm.gemm(A, B, "accum * x + y", x=BIAS, y=column), PRODUCT * BIAS + column)
    np.testing.assert_array_equal(epigemm.gemm(A, B, "accum * x + y", y=BIAS, x=column), PRODUCT * column + BIAS)
    np.testing.assert_array_equal(epigemm.gemm(A, B, "accum * x + y", x=2, y=column), PRODUCT * 2 + column)
    for a in (A, A[:5], np.asfortranarray(A), A[::-1], integers(9, 21)[:, 1:], A[None]):
        np.testing.assert_array_equal(epigemm.gemm(a, B), a @ B)


def test_the_cache_keeps_no_array_alive():
    a = integers(3, 20)
    plan = epigemm.plan(a, B)
    np.testing.assert_array_equal(plan(a, B), epigemm.gemm(a, B))
    watch = weakref.ref(a)
    del a
    gc.collect()
    assert watch() is None


def test_calls_leak_no_references():
    a, out, weights = A.astype(np.int8), np.empty((9, 12), np.float32), epigemm.pack_int4(B.T.astype(np.int8))
    b = epigemm.int4(weights).T
    watched = (a, b, out, weights, BIAS)

    def call():
        epigemm.gemm(a, b, "accum + bias", bias=BIAS, out=out)
        with pytest.raises(epigemm.Error):
            epigemm.gemm(a, b, "accum + bias", bias=BIAS, out=(out, out))

    call()
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    for _ in range(10):
        call()
    gc.collect()
    assert list(map(sys.getrefcount, watched)) == before


def test_a_plan_serves_other_sizes_and_plans_again_when_it_must(plans_made):
    plan = epigemm.plan(A, B, "accum + bias", bias=BIAS)
    a = integers(30, 20)
    np.testing.assert_array_equal(plan(a, B, bias=BIAS), a @ B + BIAS)
    assert plans_made() == 1
    for a in (A, A):
        np.testing.assert_array_equal(plan(a, B[:, :7], bias=BIAS[:7]), a @ B[:, :7] + BIAS[:7])
    assert plans_made() <= 1


def test_a_plan_follows_changes_of_type_rank_and_output():
    plan = epigemm.plan(A, B, "accum + bias", bias=BIAS)
    np.testing.assert_array_equal(plan(A.astype(np.float16), B.astype(np.float16), bias=BIAS), PRODUCT + BIAS)
    np.testing.assert_array_equal(plan(A[None], B, bias=2), PRODUCT[None] + 2)
    np.testing.assert_array_equal(plan(A, B, bias=BIAS, out=np.empty((12, 9), np.int8).T), PRODUCT + BIAS)
    assert plan(A, B, bias=BIAS).dtype == np.float32


def test_a_plan_describes_itself():
    plan = epigemm.plan(A, B, "relu(accum + bias)", bias=BIAS)
    assert plan.kernel.startswith("cpu_")
    assert plan.kernel in plan.candidates
    assert plan.kernels == [plan.kernel]
    assert plan.launches == 1
    assert "relu" in plan.explain()
    assert "digraph" in plan.explain("dot")


def test_threads_plan_and_run_at_once():
    results = {}

    def work(n):
        results[n] = [epigemm.gemm(A[:m], B, f"accum + {n % 2}") for m in range(1, 10)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in range(6):
        for m, result in enumerate(results[n], 1):
            np.testing.assert_array_equal(result, PRODUCT[:m] + n % 2)


class OnlyDLPack:
    def __init__(self, array):
        self.__dict__["array"] = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_any_dlpack_producer_is_read_but_not_allocated_for():
    np.testing.assert_array_equal(epigemm.gemm(A, OnlyDLPack(np.asfortranarray(B))), PRODUCT)
    out = np.empty((9, 12), np.float32)
    epigemm.gemm(OnlyDLPack(A), B, out=OnlyDLPack(out))
    np.testing.assert_array_equal(out, PRODUCT)
    with pytest.raises(epigemm.Error, match="pass out"):
        epigemm.gemm(OnlyDLPack(A), B)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": A.tolist()}, "a is a list of 9, so b must be a list of as many"),
        ({"a": "A"}, "a cannot be used: a str is neither"),
        ({"a": A.astype(np.float64)}, "f64"),
        ({"b": B.astype(np.complex64)}, "b cannot be used: its type is complex64"),
        ({"b": B.astype(">f4")}, "its type is >f4"),
        ({"b": np.ma.masked_array(B)}, "masked"),
        ({"a": A.reshape((1,) * 7 + A.shape)}, "9 dimensions"),
        ({"b": np.zeros((20, 12), "f4,u1")["f0"]}, "no whole number of elements"),
        ({"epilogue": 3}, "text or a function"),
        ({"epilogue": "accum\0"}, "NUL"),
        ({"epilogue": "accum + bias"}, "bias"),
        ({"epilogue": "accum + bias", "bias": None}, "bias cannot be used"),
        ({"bais": BIAS}, "bais"),
        ({"out": np.broadcast_to(np.float32(0), (9, 12))}, "writable"),
        ({"out": (None, None)}, "2"),
        ({"out": np.zeros((9, 11), np.float32)}, "11"),
        ({"out_dtype": "complex64"}, "complex64 is not a type"),
        ({"options": {"percise": True}}, "did you mean 'precise'"),
        ({"options": {"max_m": "8"}}, "'max_m' must be an integer"),
        ({"options": {"allow": ["x"]}}, "'allow' must be a string"),
        ({"options": {"max_m": 10**30}}, "options"),
        ({"options": "precise"}, "options must be a dict"),
        ({"stream": "default"}, "stream must be"),
        ({"offsets": np.zeros(1, np.float32)}, "offsets"),
        ({f"x{i}": 1 for i in range(300)}, "at most"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(change, message):
    out = np.full((9, 12), 7, np.float32)
    with pytest.raises(epigemm.Error, match=message) as raised:
        epigemm.gemm(**({"a": A, "b": B, "out": out} | change))
    assert isinstance(raised.value, ValueError)
    assert (out == 7).all()
