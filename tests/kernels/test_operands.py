"""Every pair of operand types, from one row to many, alone and in batches."""

import numpy as np
import pytest

from arrays import Data, place
from intervals import TYPES
from reference import check, plan_on_main_family

PAIRS = [
    ("f16", "f16"),
    ("bf16", "bf16"),
    ("f32", "f32"),
    ("e4m3", "e4m3"),
    ("e4m3", "e5m2"),
    ("e5m2", "e4m3"),
    ("e5m2", "e5m2"),
    ("i8", "i8"),
    ("i8", "u8"),
    ("u8", "i8"),
    ("u8", "u8"),
    ("i8", "i4"),
    ("i8", "u4"),
]
SCALED = "accum * sa * sb + bias"


def scales(data, m, n):
    return {"sa": data.normal("f32", m, 1), "sb": data.normal("f32", 1, n), "bias": data.normal("bf16", n)}


@pytest.mark.parametrize("types", PAIRS, ids="-".join)
def test_products(device, types):
    data = Data()
    wide = "i32" if types[0] in ("i8", "u8") else "f32"
    plan = None
    for m, k, whole in [(200, 416, False), (200, 416, True), (129, 32, True), (256, 128, False)]:
        check(device, *data.operands(types, m, 144, k, whole=whole), plan=plan, out_dtype=wide)
        plan = device.last_plan
    if types[0] != "f32":
        device.assert_family()


@pytest.mark.parametrize("types", [("bf16", "bf16"), ("e4m3", "e4m3"), ("i8", "i8"), ("i8", "i4")], ids="-".join)
def test_decode_sizes(device, types):
    """Few rows and a long K, which GPUs split."""
    data = Data()
    for m in (1, 7, 16, 33, 64):
        a, b = data.operands(types, m, 136, 2080, whole=types[0] != "i8")
        check(device, a, b, f"relu({SCALED})", **scales(data, m, 136))
        device.assert_family()


@pytest.mark.devices("sm_90a", "sm_80")
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_tf32_rounds_to_nearest(device, layout):
    """The tensor cores alone would truncate, which pulls every sum towards zero."""
    a = np.tile(np.float32([1 + 3 * 2**-12, -1 - 2**-12]), (72, 32))
    b = np.diag(np.full(64, 1 + 3 * 2**-12, np.float32))
    a, b = (a, b.T) if layout == "nt" else (np.asfortranarray(a), b)
    plan = device.plan(a, b, None, options={"tf32": True, "allow": "wgmma" if device.target == "sm_90a" else "mma"})
    assert "_tf32_" in plan.kernel
    np.testing.assert_array_equal(device.run(plan, a, b), np.tile([(1 + 2**-10) ** 2, -1 - 2**-10], (72, 32)))


def with_largest(m, n, k):
    """The largest f32 meets zeros and small numbers in both operands, so that every sum fits."""
    generator, largest = np.random.default_rng(k), np.finfo(np.float32).max
    a, b = (generator.integers(-3, 4, shape).astype(np.float32) for shape in [(m, k), (k, n)])
    a[[0, m - 1], k - 2], b[k - 2] = [largest, -largest], b[k - 2] / 16
    b[1, [2, n - 1]], a[:, 1] = [largest, -largest], a[:, 1] / 16
    return a, b


@pytest.mark.devices("sm_90a", "sm_80")
@pytest.mark.parametrize("kernels", ["", "_swapped", "_pingpong", "_split", "_streamk", "_mma_"])
def test_tf32_keeps_the_largest_numbers_finite(device, kernels):
    a, b = with_largest(70, 72, 1000)
    allow = kernels if device.target == "sm_90a" or kernels == "_split" else ""
    sums = check(device, a, b, options={"tf32": True, "allow": allow or None})
    assert np.isfinite(sums).all()
    assert allow in device.last_plan.kernel


def test_tf32_keeps_them_finite_in_lists_parts_and_groups(device):
    (a, b), (c, d), options = with_largest(70, 72, 100), with_largest(70, 72, 45), {"tf32": True}
    gate = "g, u = chunk(accum, 2); maximum(g, u)"
    results = [
        check(device, [a, c], [b, d], options=options),
        check(device, a, b, gate, options=options),
        check(device, a, b, offsets=np.int32([30, 100]), options=options),
        check(device, a, np.stack([b, -b]), offsets=np.int32([30, 70]), options=options),
    ]
    assert all(np.isfinite(result).all() for result in results)


def test_tf32_keeps_every_nan_and_infinity(device):
    a, b = np.ones((70, 64), np.float32), np.ones((64, 72), np.float32)
    a.view(np.uint32)[:4, 5] = [0x7F800001, 0xFF801FFF, 0x7F800000, 0xFF800000]
    plan = plan_on_main_family(device, a, b, None, options={"tf32": True})
    rows = np.float32([np.nan, np.nan, np.inf, -np.inf, *[64] * 66])
    np.testing.assert_array_equal(device.run(plan, a, b), np.tile(rows[:, None], 72))


def test_tf32_is_opt_in(device):
    a = np.full((64, 64), 1 + 2**-20, np.float32)
    b = np.eye(64, dtype=np.float32)
    assert np.all(check(device, a, b) == a)
    check(device, *Data().operands("f32", 130, 72, 200), options={"tf32": True})


@pytest.mark.parametrize("fast_accum", [False, True], ids=["accurate", "fast"])
def test_fp8_with_scales_per_tensor_row_and_column(device, fast_accum):
    data = Data()
    a, b = data.operands("e4m3", 200, 144, 400)
    inputs = scales(data, 200, 144) | {"tensor": np.array(0.5, np.float32)}
    check(device, a, b, f"({SCALED}) * tensor", options={"fast_accum": fast_accum}, **inputs)
    assert device.last_plan.launches == 1


def test_an_output_scale_on_the_device_is_applied(device):
    a, b = np.ones((32, 64), TYPES["e4m3"]), np.ones((32, 64), TYPES["e4m3"]).T
    for scale, expected in [(0.25, 16), (0.5, 32), (100, 448)]:
        result = check(device, a, b, "cast(s * accum, e4m3)", s=np.array(scale, np.float32))
        assert np.all(result.astype(np.float32) == expected)


def test_fp8_sums_lose_at_most_one_block_beside_a_large_term(device):
    a, b = np.ones((16, 4096), TYPES["e4m3"]), np.ones((64, 4096), TYPES["e4m3"]).T
    a[:, 0] = b[0] = 448
    result = device.gemm(a, b, out_dtype="f32")
    assert np.all(np.abs(result - 204799) <= 127)


@pytest.mark.parametrize("k", [256, 251])
def test_int4_weights_with_row_and_column_scales(device, k):
    data = Data()
    a, b = data.operands(("i8", "i4"), 33, 96, k)
    r, c = (np.exp2(data.whole("f32", *shape)) for shape in [(33, 1), (96,)])
    assert check(device, a, b, "accum * r * c", r=r, c=c).dtype == np.float32


def test_zero_points_are_corrected_in_exact_integers(device):
    data = Data()
    a, b = data.operands(("u8", "i8"), 70, 48, 4096)
    b = np.abs(b // 2)  # the sums pass 2^24, where f32 would round
    zero, sums = data.normal("u8", 70, 1), b.sum(0, dtype=np.int32)
    result = check(device, a, b, "accum - zero * sums", zero=zero, sums=sums)
    assert np.array_equal(result, (a.astype(np.int32) - zero) @ b.astype(np.int32))


def test_integer_sums_wrap(device):
    a, b = np.full((2, 33280), 255, np.uint8), np.full((8, 33280), 255, np.uint8).T
    assert np.all(check(device, a, b) == 255 * 255 * 33280 - 2**32)


def test_nan_and_infinity_stay_in_their_row_and_column(device):
    a, b = Data().operands("f16", 70, 40, 72)
    a[3, 71], a[69, 0], b[70, 39] = np.nan, np.inf, np.nan
    assert np.isnan(check(device, a, b)).sum() == 70 + 40 - 1


@pytest.mark.parametrize("types", ["f16", "i8"])
@pytest.mark.parametrize("a_order", [None, "F"], ids=["a_rows", "a_columns"])
@pytest.mark.parametrize("b_order", [None, "F"], ids=["b_rows", "b_columns"])
def test_all_four_layouts_give_the_same_result(device, types, a_order, b_order):
    data = Data()
    a, b = data.operands(types, 64, 96, 128, whole=True)
    check(device, place(a, order=a_order), place(b, order=b_order), "s * accum", s=data.whole("f32", 64, 1))
    device.assert_family()


@pytest.mark.parametrize(
    ("batch", "b_batch"),
    [((3,), (3,)), ((3,), ()), ((), (3,)), ((2, 1), (3,)), ((1,), (1,))],
    ids=["both", "shared_b", "shared_a", "crossed", "one"],
)
def test_batches_broadcast(device, batch, b_batch):
    data = Data()
    a, b = data.operands("bf16", 70, 40, 48, batch=batch, b_batch=b_batch)
    check(device, a, b, "accum + bias", bias=data.normal("f32", *b_batch, 1, 40))


def test_batched_int4_weights(device):
    check(device, *Data().operands(("i8", "i4"), 20, 40, 96, batch=(3,), b_batch=(3,)))


def test_a_plan_for_one_row_and_batch_serves_more(device):
    data = Data()
    plan = None
    for batch, m, scale_rows in [(1, 1, 1), (1, 5, 5), (1, 5, 1), (3, 1, 1), (2, 70, 70)]:
        a, b = data.operands("f16", m, 40, 64, batch=(batch,))
        inputs = {"sa": data.normal("f32", batch, scale_rows, 1), "sb": data.normal("f32", 1, 40)}
        check(device, a, b, "accum * (sa * sb)", plan=plan, **inputs)
        plan = device.last_plan
