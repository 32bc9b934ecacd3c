"""Weights of FP8, e2m1 and nf4, narrow weights against FP8 and f32, scales of e8m0, and blocks of 16."""

import numpy as np
import pytest

import epigemm
import nibbles
from arrays import Data, aligned, assert_canaries_live, blank, ends, place, with_tables
from intervals import SCALE_TYPES, TYPES
from reference import check
from reference_product import Operand
from scaled_cases import (
    ALONG_K,
    F32_BY_NARROW,
    FLOAT_WEIGHT_ONLY,
    FP8_BY_NIBBLES,
    MXFP4,
    MXFP8,
    NF4,
    NVFP4,
    Kind,
    hopper_main_loops,
)

ROWS, N, K = 32, 264, 384

# Every pair of types once, and between them every way of applying a scale.
KINDS = [
    Kind(("f16", "e4m3"), None, (1, 32), "e8m0", tables=ALONG_K),
    Kind(("f16", "e5m2"), None, (8, 16), "f16"),
    Kind(("f16", "e2m1"), None, (1, 32), "f32", tables=ALONG_K),
    Kind(("f16", "nf4"), None, (1, 64)),
    Kind(("bf16", "e4m3"), None, (128, 128)),
    Kind(("bf16", "e5m2")),
    NVFP4,
    NF4,
    Kind(("e4m3", "e2m1"), (1, 32), (1, 32), "e8m0"),
    Kind(("e4m3", "i4"), None, (1, 128)),
    Kind(("e4m3", "u4")),
    Kind(("e5m2", "e2m1")),
    Kind(("e5m2", "i4"), (1, None), (1, 64), "bf16"),
    Kind(("e5m2", "u4"), (1, 128), None),
    Kind(("f32", "i4")),
    Kind(("f32", "u4"), None, (1, 16), "f32", "u8"),
    Kind(("f32", "i8"), None, (1, 64), "f16", "f32"),
    Kind(("f32", "u8")),
    Kind(("f32", "e4m3"), None, (128, 128)),
    Kind(("f32", "e5m2"), None, (1, 32), "e8m0"),
    Kind(("f32", "e2m1"), None, (1, 16), "e4m3"),
    Kind(("f32", "nf4"), None, (1, 64)),
]


def test_the_kinds_have_every_pair_of_types():
    assert [kind.types for kind in KINDS] == FLOAT_WEIGHT_ONLY + FP8_BY_NIBBLES + F32_BY_NARROW


def main_loops(device, kind, a, b):
    """A plan for each way in which the device multiplies these operands. They have few rows."""
    has_wgmma = device.target == "sm_90a" and kind.types[0] != "f32"
    for options, late, table_pairs in hopper_main_loops(kind.types) if has_wgmma else [({}, False, 0)]:
        plan = device.plan(a, b, out_dtype="f32", options=options)
        kind.assert_family(device)
        assert ("_late" in plan.kernel) == late
        assert (f"_table{table_pairs}" in plan.kernel) if table_pairs else ("_table" not in plan.kernel)
        yield plan


def picking_rows(type_name):
    """Each row has a single 1, and together they have one at every place in 16 bytes of weights."""
    return np.eye(K, dtype=np.float32)[np.arange(ROWS) * 33 % K].astype(TYPES[type_name])


def every_code(type_name):
    """Weights [N, K] with every finite code at every K. Any other code has a line to itself, since it spoils it."""
    lines, depth = np.ogrid[:N, :K]
    if type_name in nibbles.VIEWS:
        return nibbles.VIEWS[type_name](nibbles.pack(lines + depth * (1 + lines // 16)))
    codes = np.arange(256, dtype=np.uint8).view(TYPES[type_name])
    is_finite = np.isfinite(codes.astype(np.float32))
    finite, others = codes[is_finite], codes[~is_finite]
    weights = finite[(lines + 7 * depth) % len(finite)]
    own = np.arange(len(others))
    weights[N - 1 - own, own * 33] = others
    return weights


def with_scales(data, kind, a, weights):
    a, weights = aligned(a), aligned(weights)
    a = data.scaled(a, kind.a_block, scale=kind.scale, whole=True) if kind.a_block else a
    if kind.b_block:
        weights = data.scaled(weights, kind.b_block, scale=kind.scale, zero=kind.zero, whole=True)
    return (with_tables(x, lambda table: place(table, **kind.tables)) for x in (a, weights.T))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_pair_of_types(device, kind, plans_made):
    """Each code comes out as its value, and then random operands are multiplied, at a K that ends within a block."""
    data = Data()
    a, b = with_scales(data, kind, picking_rows(kind.types[0]), every_code(kind.types[1]))
    with np.errstate(invalid="ignore"):
        exact = Operand.of(a).value @ Operand.of(b).value
    for plan in main_loops(device, kind, a, b):
        plans_made()
        if kind.types[1] == "nf4":
            check(device, a, b, plan=plan, out_dtype="f32")
        else:
            np.testing.assert_array_equal(device.run(plan, a, b), exact, plan.kernel)
        for m, k, whole in [(70, 1021, True), (3, 256, False)]:
            out = blank("f32", m, N)
            check(device, *kind.operands(data, m, N, k, whole=whole), plan=plan, out=out)
            assert_canaries_live(out)
        assert plans_made() == 0, "another kernel ran"


@pytest.mark.parametrize(
    "kind",
    [MXFP4, Kind(("f16", "e2m1"), None, (1, 32), "e8m0"), Kind(("f16", "e2m1"), None, (1, 16), "e4m3"), MXFP8],
    ids=str,
)
def test_every_code_of_a_scale(device, kind):
    """Each line has another. Only where numerics.md lets a weight underflow may the result be other than exact."""
    a_type, b_type = kind.types
    codes = np.arange(N).astype(np.uint8).view(SCALE_TYPES[kind.scale])
    scale = np.repeat(codes[:, None], K // kind.b_block[1], 1)
    stored = every_code(b_type) if b_type == "e2m1" else Data().whole(b_type, N, K, low=-4, high=4)
    a, b = picking_rows(a_type), epigemm.scaled(aligned(stored), scale, block=kind.b_block).T
    a *= TYPES[a_type].type(1 / 8)
    exact = a.astype(np.float64) @ Operand.of(b).value
    lost = 2.0**-28 if (a_type, kind.scale) == ("f16", "e8m0") else 2.0**-136
    for plan in main_loops(device, kind, a, b):
        np.testing.assert_allclose(device.run(plan, a, b), exact, rtol=0, atol=lost, err_msg=plan.kernel)


@pytest.mark.parametrize(
    "kind",
    [
        Kind(("bf16", "u4"), None, (1, 16), "f32", "f16"),
        Kind(("f16", "i8"), None, (1, 16), "e8m0"),
        Kind(("bf16", "e2m1"), None, (1, 48), "e4m3"),
    ],
    ids=str,
)
def test_blocks_of_sixteen(device, kind):
    data, plan = Data(), None
    for m, k, whole in [(150, 400, True), (5, 301, True), (70, 544, False)]:
        a, b = kind.operands(data, m, 136, k, whole=whole)
        if kind.scale == "f32":
            b.scale[::2] = 1  # every other block could take the quick way
            b.zero[::2] = 3
        check(device, a, b, plan=plan, out_dtype="f32")
        plan = device.last_plan
    kind.assert_family(device)


@pytest.mark.parametrize("change", ["count", "pitch", "address"])
def test_a_plan_serves_scales_that_are_no_whole_words(device, change):
    data = Data()
    plan = device.plan(*NVFP4.operands(data, 5, 136, 256), out_dtype="f32")
    tables = {"count": {"pad": 1}, "pitch": {"pad": 2}, "address": {"offset": 1}}[change]
    kind = Kind(NVFP4.types, None, NVFP4.b_block, NVFP4.scale, tables=ALONG_K | tables)
    check(device, *kind.operands(data, 5, 136, 240 if change == "count" else 256), plan=plan, out_dtype="f32")


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    ("kind", "m", "kernel"),
    [
        (NVFP4, 16, "_late_table2_16x256x256_shared_swapped_split2"),
        (NVFP4, 16, "_late_table4_16x128x128_shared_swapped_streamk"),
        (NVFP4, 5, "_late_table2_8x320x128_single_swapped"),
        (MXFP4, 16, "_late_table2_16x192x256_shared_swapped"),
        (MXFP4, 7, "_late_table4_8x64x256_pingpong_swapped"),
        (NF4, 200, "_table4_128x128x64_shared_swapped_pairn"),
    ],
    ids=str,
)
def test_codes_are_looked_up_in_every_kind_of_block(device, kind, m, kernel):
    a, b = kind.operands(Data(), m, 328, 1344, whole=True)
    check(device, a, b, out_dtype="f32", options={"allow": f"{kernel}$"})
    assert device.last_plan.kernel.endswith(kernel)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("kernel", ["_late_table2_", "grouped_table4_"])
def test_experts_share_a_table_of_pairs(device, kernel):
    data = Data()
    a, codes = data.operands(NVFP4.types, 40, 136, 832, b_batch=(3,), whole=True)
    b = data.scaled(aligned(codes.mT), NVFP4.b_block, scale=NVFP4.scale, whole=True).mT
    check(device, aligned(a), b, out_dtype="f32", offsets=ends(7, 0, 33), options={"allow": kernel})
    assert kernel in device.last_plan.kernel


def test_tf32_takes_narrow_weights(device):
    kind = Kind(("f32", "nf4"), None, (1, 64))
    check(device, *kind.operands(Data(), 150, 136, 301), options={"tf32": True})
    kind.assert_family(device)


def test_another_groups_nan_weights_are_not_read(device):
    kind = Kind(("bf16", "e4m3"), None, (1, 32), "e8m0")
    a, b = kind.operands(Data(), 40, 136, 300, whole=True)
    b.values[100:107] = np.nan
    result = check(device, a, b, out_dtype="f32", offsets=ends(100, 7, 193))
    assert np.isnan(result).any((1, 2)).tolist() == [False, True, False]
    kind.assert_family(device, groups_split_k=True)
