"""Operands whose rows or columns an index picks."""

import os
import pickle

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
from arrays import place
from commands import cli
from epigemm import gathered
from kernel_cases import spread
from reference_product import copied

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
TOKENS = 50
ENDS = np.array([5, 5, 90, 131], np.int32)


def whole_numbers(*shape, dtype=BF16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def entries(count, limit=TOKENS, dtype=np.int64):
    """Some are repeated, and some out of range at either end."""
    return np.random.default_rng(count).integers(-2, limit + 2, count).astype(dtype)


def powers_of_two(*shape, dtype=np.float32):
    return (2.0 ** np.random.default_rng(shape).integers(-2, 3, shape)).astype(dtype)


def check(device, a, b, text="accum", *, copies=1, indexed=True, **arguments):
    """By the index too, where Hopper's loader should be able to follow it. The last plan is that which copies."""
    is_hopper = device.target == "sm_90a"
    if is_hopper and indexed:
        reference.check(device, a, b, text, options={"allow": "_indexed"}, **arguments)
    options = {"allow": "wgmma", "deny": "_indexed"} if is_hopper and indexed else None
    results = reference.check(device, a, b, text, options=options, **arguments)
    assert device.last_plan.explain().count("it gathers") >= copies
    assert not any(kernel.indexed for kernel in device.last_plan.candidates)
    device.assert_family()
    return results


def check_kernels(device, a, b, text="accum", *, count=4, **arguments):
    """A spread of the kernels that load by the index. Each is the only launch."""
    candidates = device.plan(a, b, text, options={"allow": "_indexed"}, **arguments).candidates
    for kernel in spread(text, candidates, int(os.environ.get("EPIGEMM_TEST_KERNELS", count)) + 1):
        reference.check(device, a, b, text, options={"allow": f"^{kernel}$"}, **arguments)
        assert (device.last_plan.kernel, device.last_plan.launches, kernel.indexed) == (kernel, 1, True)


@pytest.mark.parametrize("dtype", [BF16, np.float16, E4M3, np.int8])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_rows_of_a(device, dtype, index_type):
    a = gathered(whole_numbers(TOKENS, 96, dtype=dtype), entries(140, dtype=index_type))
    check(device, a, whole_numbers(72, 96, dtype=dtype).T, "accum * row_index()", out_dtype="f32")
    assert device.last_plan.launches == 2


@pytest.mark.parametrize("layout", [{"order": (1, 0)}, {"pad": 3, "offset": 1}, {"flip": (0, 1)}])
def test_any_strides(device, layout):
    index = entries(2 * 37)[::-2]
    check(device, gathered(place(whole_numbers(TOKENS, 45), **layout), index), whole_numbers(45, 24), indexed=False)


def test_the_experts_three_products(device):
    x, dy = gathered(whole_numbers(TOKENS, 64), entries(140)), whole_numbers(140, 48)
    check(device, x, whole_numbers(4, 96, 64).mT, "g, u = chunk(accum, 2); relu(g) * u", offsets=ENDS)
    check(device, x.T, dy, offsets=ENDS, out_dtype="f32")
    check(device, dy.T, x, offsets=ENDS, out_dtype="f32")


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_kernels_that_pick_rows(device, dtype):
    """K ends within a step, before NaN."""
    x = np.full((TOKENS, 656), np.nan, dtype)[:, 16:640]
    x[:] = whole_numbers(*x.shape, dtype=dtype)
    w, index = whole_numbers(4, 144, 624, dtype=dtype), entries(2 * 531)[::2]
    check_kernels(device, gathered(x, index), w[0].T, out_dtype="f32")
    check_kernels(device, w[0], gathered(x, index[:271].astype(np.int32)).T, "accum + 1", out_dtype="f32")
    gate = "g, u = chunk(accum, 2); relu(g) * u"
    check_kernels(device, gathered(x, index), w.mT, gate, offsets=np.array([5, 5, 500, 520]), out_dtype="f32")


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("offsets", [None, np.array([5, 5, 290, 331], np.int32)], ids=["plain", "grouped"])
def test_kernels_that_pick_along_k(device, offsets):
    x, dy = gathered(whole_numbers(TOKENS, 280)[:, :264], entries(340)), whole_numbers(340, 136)
    check_kernels(device, x.T, dy, offsets=offsets, out_dtype="f32")
    check_kernels(device, dy.T, x, "accum + 1", offsets=offsets, out_dtype="f32")


@pytest.mark.devices("sm_90a")
def test_another_groups_lines_reach_no_sum(device):
    x, index = whole_numbers(TOKENS, 64), entries(200, TOKENS - 3)
    x[-1], index[70:90] = np.nan, TOKENS - 1
    ends = np.array([70, 90, 200], np.int32)
    sums = check(device, gathered(x, index).T, whole_numbers(200, 48), offsets=ends, out_dtype="f32")
    assert np.isnan(sums).mean((1, 2)).tolist() == [0, 1, 0]


def test_picked_rows_need_a_copy_where_groups_split_k(device):
    check(
        device, gathered(whole_numbers(TOKENS, 136), entries(70)), whole_numbers(136, 48), offsets=ENDS, indexed=False
    )


def test_lines_that_end_within_16_bytes_need_a_copy(device):
    check(
        device, gathered(whole_numbers(TOKENS, 64)[:, :61], entries(9)), whole_numbers(24, 64)[:, :61].T, indexed=False
    )


@pytest.mark.parametrize("text", ["accum[1:]", "accum[::2]", "accum[:32] * accum[32:]"])
def test_views_of_the_rows_need_a_copy(device, text):
    check(device, gathered(whole_numbers(TOKENS, 64), entries(64)), whole_numbers(24, 64).T, text, indexed=False)


def test_sums_that_overflow_early_are_taken_again_by_the_index(device):
    x, w = whole_numbers(TOKENS, 256, dtype=E4M3), np.zeros((32, 256), E4M3)
    w[:, 128:] = whole_numbers(32, 128)
    a = epigemm.scaled(x, np.tile(np.float32([2**100, 1]), (TOKENS, 1)), block=(1, 128))
    b = epigemm.scaled(w, np.float32([[2**100, 1]]), block=(128, 128)).T
    assert np.isfinite(check(device, gathered(a, entries(70)), b, out_dtype="f32")).all()


@pytest.mark.parametrize(("n", "indexed"), [(512, True), (28672, False)])
def test_a_copy_is_chosen_where_many_columns_repay_it(n, indexed):
    x, w, index = np.empty((8192, 2048), BF16), np.empty((8, n, 2048), BF16), np.empty(32768, np.int32)
    estimate = epigemm.problem(gathered(x, index), w.mT, offsets=index[:8]).estimate("sm_90a")
    assert {kernel.indexed for kernel in estimate.candidates} == {False, True}
    assert (estimate.candidates[0].indexed, estimate.workspace_bytes == 0) == (indexed, indexed)


def test_both_operands_and_the_columns_of_b(device):
    a, w = gathered(whole_numbers(TOKENS, 32), entries(20)), whole_numbers(300, 32)
    check(device, a, gathered(w, entries(40, 300)).T, "softmax(accum / 16, -1)", copies=2)


def test_a_serves_lists_batches_vectors_and_4_bits(device):
    a = gathered(whole_numbers(TOKENS, 64), entries(33))
    check(device, a, [whole_numbers(n, 64).T for n in (32, 48)])
    check(device, a, whole_numbers(3, 64, 16), "sum(accum, dim=0)")
    check(device, a, whole_numbers(64))
    packed = epigemm.int4(whole_numbers(32, 32, dtype=np.uint8)).T
    check(device, a, packed)
    check(device, gathered(whole_numbers(TOKENS, 16), entries(64)).T, packed)


@pytest.mark.parametrize(
    ("block", "shape", "scale_type"),
    [
        ((1, 128), (TOKENS, 2), np.float32),
        ((1, 32), (TOKENS, 8), ml_dtypes.float8_e8m0fnu),
        ((1, None), (TOKENS, 1), BF16),
        ((None, 128), (1, 2), np.float32),
    ],
)
def test_rows_take_their_scales_along(device, block, shape, scale_type):
    a = epigemm.scaled(whole_numbers(TOKENS, 256, dtype=E4M3), powers_of_two(*shape, dtype=scale_type), block=block)
    index = entries(140) % TOKENS if scale_type is ml_dtypes.float8_e8m0fnu else entries(140)  # which has no zero
    b = epigemm.scaled(whole_numbers(4, 32, 256, dtype=E4M3), powers_of_two(4, 1, 2), block=(128, 128)).T
    check(device, gathered(a, index), b, offsets=ENDS)


@pytest.mark.parametrize("count", [12, 140])
def test_experts_with_a_scale_for_each_token_and_column(device, count):
    index, ends = entries(count, dtype=np.int32), ENDS * count // 140
    a, b = gathered(whole_numbers(TOKENS, 128, dtype=E4M3), index), whole_numbers(4, 128, 128, dtype=E4M3).mT
    text = "g, u = chunk(accum * take(sa, at, 0) * per_group(sb), 2); relu(g) * u"
    check(device, a, b, text, offsets=ends, at=index, sa=powers_of_two(TOKENS, 1), sb=powers_of_two(4, 128))
    assert device.last_plan.launches == 2


def test_what_is_not_picked_does_not_count(device):
    x = whole_numbers(TOKENS, 32)
    x[[0, -1]] = np.nan
    index = np.array([-1, 1, TOKENS, 2**40 + 3, -(2**40) + 3, TOKENS - 2])
    result = check(device, gathered(x, index), np.eye(32, dtype=BF16))
    assert np.array_equal(result, np.stack([0 * x[1], x[1], *[0 * x[1]] * 3, x[-2]]))


def test_a_plan_serves_other_sizes(device):
    b = whole_numbers(40, 64).T
    plan = reference.plan_on_main_family(device, gathered(whole_numbers(TOKENS, 64), entries(20)), b, options=None)
    assert plan.candidates[0].indexed == (device.target == "sm_90a")
    reference.check(device, gathered(place(whole_numbers(TOKENS, 64), pad=3, offset=1), entries(20)), b, plan=plan)
    for rows, count in (TOKENS, 200), (1, 9), (7, 1), (0, 4), (9, 0):
        a = gathered(whole_numbers(max(rows, 1), 64)[:rows], entries(max(count, 1), rows)[:count])
        reference.check(device, a, b, plan=plan)


def test_an_epilogue_without_accum_gathers_nothing(device):
    a, c = gathered(whole_numbers(TOKENS, 32), entries(9)), whole_numbers(9, 8)
    reference.check(device, a, whole_numbers(32, 8), "C + row_index()", C=c)
    assert device.last_plan.launches == 1


def test_repeated_calls_tell_indices_and_axes_apart():
    x, b = whole_numbers(16, 16, dtype=np.float32), np.eye(16, dtype=np.float32)
    index = np.arange(16)[::-1]
    for a, expected in (x, x), (gathered(x, index), x[index]), (gathered(x.T, index).T, x[:, index]), (x, x):
        assert np.array_equal(epigemm.gemm(a, b), expected)
    for count in 3, 5:  # a function may read the shape
        result = epigemm.gemm(gathered(x, index[:count]), b, lambda h: h * h.shape[0])
        assert np.array_equal(result, x[index[:count]] * count)


def test_plans_pickle_tune_and_serve_other_kinds():
    x, index, b = whole_numbers(16, 16, dtype=np.float32), entries(16, 16), whole_numbers(16, 8, dtype=np.float32)
    a = gathered(x, index).T
    plan = pickle.loads(pickle.dumps(epigemm.plan(a, b, offsets=ENDS, options={"tune": True})))
    reference.verify(plan(pickle.loads(pickle.dumps(a)), b, offsets=ENDS), copied(a), b, offsets=ENDS)
    for other in a.T, x:
        reference.verify(plan(other, b, offsets=ENDS), copied(other), b, offsets=ENDS)


def test_refusals():
    x, index, b = whole_numbers(64, 64, dtype=np.int8), entries(64), whole_numbers(64, 64, dtype=np.int8)
    a, ones = gathered(x, index), np.ones((2, 2), np.float32)
    for message, call in {
        "an array of two axes": lambda: gathered(x[None], index),
        "with one axis": lambda: gathered(x, [0, 1]),
        "gathered already": lambda: gathered(a, index),
        r"write gathered\(scaled": lambda: epigemm.scaled(a, ones),
        r"a\.index is f32 \[64\], but it must be i32 or i64": lambda: epigemm.gemm(gathered(x, index.astype("f")), b),
        "once gathered, a has 9 columns and b has 64 rows": lambda: epigemm.gemm(gathered(x, index[:9]).T, b),
        "a sum of products takes no index": lambda: epigemm.gemm([x, a], [b, b]),
        "the parts of a list cannot be gathered": lambda: epigemm.gemm(x, [b, a]),
        "only a and b themselves may be gathered": lambda: epigemm.gemm(x, b, "accum + C", C=a),
        "4 bits cannot be gathered": lambda: epigemm.gemm(x, gathered(epigemm.int4(x[:, :32].view("u1")), index).T),
        "blocks of 32 along the axis that is gathered, but they must be 1": lambda: epigemm.gemm(
            gathered(epigemm.scaled(x, ones, block=(32, 32)), index), b
        ),
        "must span K": lambda: epigemm.gemm(gathered(epigemm.scaled(x, ones, block=(32, 32)), index).T, b),
    }.items():
        with pytest.raises(epigemm.Error, match=message):
            call()


@pytest.mark.parametrize(
    "values",
    [
        "a=bf16:50x64 a.rows=i32:90 b=bf16:4x32x64:T offsets=i32:4",
        "a=bf16:50x64:T a.columns=i64:90 b=bf16:70x32 b.rows=i32:90 offsets=i32:4",
        "a=e4m3:50x256 a.scale=f32:50x2 a.rows=i32:90 b=e4m3:32x256:T",
    ],
)
def test_the_command_checks_it(values):
    assert "check:  passed" in cli("run", "accum", *values.split(), "--check")
