"""Operands with scales and zero points, and 16-bit activations against integer weights."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import epigemm
from arrays import Data, assert_canaries_live, blank, same_bits, with_tables
from intervals import TYPES
from kernel_cases import kernel_by_size
from reference import check, plan_on_main_family
from scaled_cases import BLOCK_FP8, FP8, INTEGER, W4A16, WEIGHT_ONLY, Kind

# Every pair of types once. Between them they have every length of group, and tables of many types and layouts.
KINDS = [
    Kind(("f16", "i4"), None, (1, 32), "f16"),
    Kind(("f16", "u4"), None, (1, 64), "f16", "f16", tables={"order": "F"}),
    Kind(("f16", "i8")),
    Kind(("f16", "u8"), None, (3, 96), "f64", "i32", layout="tn", tables={"flip": (0, 1)}),
    Kind(("bf16", "i4")),
    W4A16,
    Kind(("bf16", "i8"), None, (1, None), "f32", "f32", tables={"step": 3}),
    Kind(("bf16", "u8"), None, (1, 32), "e4m3", "bf16", tables={"offset": 1, "pad": 1}),
    BLOCK_FP8,
    Kind(("e4m3", "e5m2"), (1, 32), (1, 64), "bf16", tables={"order": "F"}),
    Kind(("e5m2", "e4m3"), (50, 256), None, tables={"step": 2, "flip": (1,)}),
    Kind(("e5m2", "e5m2"), (None, None), (24, 128), "f16"),
    Kind(("i8", "i8"), (1, 128), (1, 96)),
    Kind(("i8", "u8"), (1, None), (1, 64), "f32", "f32"),
    Kind(("u8", "i8"), (1, 32), None, "u8"),
    Kind(("u8", "u8"), None, (None, 128), "f16", "i8"),
    Kind(("i8", "i4"), (1, None), (1, 128), tables={"order": "F"}),
    Kind(("i8", "u4"), None, (1, 32), "bf16", "u8"),
]


def test_the_kinds_have_every_pair_of_types():
    assert [kind.types for kind in KINDS] == WEIGHT_ONLY + FP8 + INTEGER


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_pair_of_types(device, kind):
    """Whole data must give the very bits. The last group is ragged at the odd K."""
    data, n, plan = Data(), 136, None
    for m, k, whole in [(150, 768, True), (70, 301, True), (3, 1031, True), (70, 544, False)]:
        out = blank("f32", m, n, pad=24)
        check(device, *kind.operands(data, m, n, k, whole=whole), plan=plan, out=out)
        assert_canaries_live(out)
        plan = device.last_plan
    kind.assert_family(device)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("isa", ["avx512", "avx2", "portable"])
@pytest.mark.parametrize("types", WEIGHT_ONLY + FP8 + INTEGER, ids="-".join)
def test_every_group_and_layout_on_each_instruction_set(device, types, isa):
    data = Data()
    if not any(name.startswith(f"cpu_{isa}") for name in device.plan(*data.operands("f32", 1, 1, 1)).candidates):
        pytest.skip(f"this processor lacks {isa}")
    shapes = [(53, 35, 301), (1, 48, 512), (48, 3, 288), (13, 17, 31)]
    for group, layout in zip((32, 64, 128, None), ("nt", "tn", "nn", "tt"), strict=True):
        a_block, zero = None if types in WEIGHT_ONLY else (5, group), None if types in FP8 else "f32"
        kind = Kind(types, a_block, (2, group), zero=zero, layout=layout)
        for shape in shapes:
            check(device, *kind.operands(data, *shape), options={"allow": f"cpu_{isa}"})


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("type_name", TYPES)
def test_tables_of_any_type(device, type_name):
    data = Data()
    a, b = data.operands(("f16", "u4"), 5, 40, 100)
    scale, zero = data.whole(type_name, 2, 4, 40)
    check(device, a, epigemm.scaled(b, scale, zero, block=(32, 1)))


@pytest.mark.parametrize("shape", [(), (1, 136)], ids=["one", "one_per_column"])
def test_zero_points_broadcast(device, shape):
    data = Data()
    a, b = W4A16.operands(data, 70, 136, 300, whole=True)
    check(device, a, epigemm.scaled(b.values, b.scale, data.zero_points("u8", *shape), b.block), out_dtype="f32")


@pytest.mark.parametrize("kind", [W4A16, BLOCK_FP8], ids=str)
def test_empty_sizes(device, kind):
    data = Data()
    plan = plan_on_main_family(device, *kind.operands(data, 150, 136, 768), out=blank("f32", 150, 136), options=None)
    for m, k in [(0, 256), (70, 0)]:
        check(device, *kind.operands(data, m, 136, k), plan=plan, out=blank("f32", m, 136))


@pytest.mark.parametrize("kind", [W4A16, BLOCK_FP8], ids=str)
def test_a_nan_scale_spoils_only_its_columns(device, kind):
    a, b = kind.operands(Data(), 150, 136, 768, whole=True)
    b.scale[2, 1] = np.nan
    result = check(device, a, b, out=blank("f32", 150, 136, pad=24))
    assert np.isnan(result).any(0).tolist() == (np.arange(136) // kind.b_block[0] == 1).tolist()


@pytest.mark.parametrize(
    ("kind", "batch", "b_batch"),
    [(W4A16, (2, 1), (3,)), (replace(BLOCK_FP8, a_block=(16, 128)), (3,), ())],
    ids=["broadcast", "shared_weights"],
)
def test_batches(device, kind, batch, b_batch):
    """With shared weights the batches may be folded into rows, but a's blocks of rows start anew in each."""
    a, b = kind.operands(Data(), 40, 136, 300, whole=True, batch=batch, b_batch=b_batch)
    check(device, a, b, out_dtype="f32")
    kind.assert_family(device)
    a, b = (
        with_tables(x, lambda table: np.broadcast_to(table[:1], table.shape) if table.ndim > 2 else table)
        for x in (a, b)
    )
    check(device, a, b, out_dtype="f32", plan=device.last_plan)


@pytest.mark.devices("cpu")
def test_tables_with_fewer_axes_than_their_operand(device):
    a, b = BLOCK_FP8.operands(Data(), 20, 136, 300, batch=(2, 3), b_batch=(3,))
    check(device, with_tables(a, lambda table: table[0]), with_tables(b, lambda table: table[1]))


GATES = {
    "halves": "gate, up = chunk(accum, 2); silu(gate) * up",
    "pairs": "silu(accum[..., 0::2]) * accum[..., 1::2]",
}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("kind", [W4A16, BLOCK_FP8], ids=str)
def test_gates(device, kind, gate):
    """The second half starts in the middle of a block of 128 columns."""
    check(device, *kind.operands(Data(), 70, 400, 256, whole=True), GATES[gate])
    kind.assert_family(device)
    assert device.last_plan.launches == 1


@pytest.mark.parametrize(
    ("head", "used", "shared"), [(128, 128, True), (96, 64, True), (72, 72, False), (68, 64, False)]
)
def test_the_columns_of_half_a_head_share_a_scale_if_they_lie_in_one_block(device, head, used, shared):
    text = f"x = unflatten(accum, -1, (4, {head})); x[..., :{used // 2}] - x[..., {used // 2}:{used}]"
    check(
        device, *BLOCK_FP8.operands(Data(), 130, 4 * head, 256, whole=True), text, options={"deny": "swapped|90a_mma"}
    )
    BLOCK_FP8.assert_family(device)
    if device.is_gpu:
        assert ("#define CONFIG_SCALE_COLS 1\n" not in device.last_plan.source) == shared


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    "text",
    [
        "accum[3:, 5:]",
        "accum[::-1, ::-3]",
        "accum[0::2] * accum[1::2]",
        "permute(accum, [1, 0])",
        "x = reshape(accum, (20, 3, 2, 8)); x[:, :, 0] * x[:, :, 1]",
        "sum(reshape(accum, (10, 2, 24, 2)), dim=(1, 3))",
    ],
)
def test_scales_follow_the_operands_lines_through_views(device, text):
    check(device, *Kind(("i8", "u4"), (3, 32), (5, 64), zero="f16").operands(Data(), 20, 48, 100), text)


def test_reductions(device):
    text = "accum + bias, sum(accum, dim=0), argmax(accum, dim=1)"
    data = Data()
    check(device, *W4A16.operands(data, 150, 648, 256, whole=True), text, bias=data.normal("f32", 648))
    W4A16.assert_family(device)


@pytest.mark.scaled_down
def test_a_gate_is_quantised_in_one_launch_and_feeds_the_next_product(device):
    data, m = Data(), 65
    a, b = BLOCK_FP8.operands(data, m, 512, 256, whole=True)
    a.values[3] = 0
    text = "gate, up = chunk(accum, 2); quantize(silu(gate) * up, e4m3, block=128)"
    out = blank("e4m3", m, 256), blank("f32", m, 2, order="F")
    q, scale = check(device, a, b, text, out=out)
    BLOCK_FP8.assert_family(device)
    assert device.last_plan.launches == 1
    assert not q[3].astype(np.float32).any()
    for buffer in out:
        assert_canaries_live(buffer)
    check(device, epigemm.scaled(q, scale), BLOCK_FP8.operands(data, m, 136, 256)[1])
    assert device.last_plan.launches == 1


def test_a_band_of_rows_keeps_its_own_scale_at_any_tile_size(device):
    ones = np.ones((256, 128), TYPES["e4m3"])
    a = epigemm.scaled(ones, np.float32([[2], [4]]), block=(128, 128))
    b = epigemm.scaled(ones[:128], np.float32([[1], [2]]), block=(64, 128)).T
    plan = device.plan(a, b)
    count = 3 if device.is_gpu and not device.emulated else 8
    for kernel in {kernel_by_size(plan, fraction) for fraction in np.linspace(0, 1, count)} if device.is_gpu else [""]:
        result = device.gemm(a, b, options={"allow": kernel} if kernel else None)
        np.testing.assert_array_equal(result.astype(np.float32), np.kron([[256, 512], [512, 1024]], np.ones((128, 64))))


@pytest.mark.scaled_down
@pytest.mark.parametrize("layout", ["nn", "tt"])
def test_fp8_in_the_layouts_of_training(device, layout):
    kind = Kind(("e4m3", "e4m3"), (1, 32), (1, 32), layout=layout)
    check(device, *kind.operands(Data(), 130, 96, 96, whole=True))
    kind.assert_family(device)


@pytest.mark.scaled_down
@pytest.mark.parametrize("group", [32, 64, 128])
def test_w4a8_groups_are_independent_of_the_tile(device, group):
    kind = Kind(("i8", "i4"), None, (1, group))
    check(device, *kind.operands(Data(), 130, 160, 320, whole=True))
    kind.assert_family(device)


@pytest.mark.scaled_down
def test_max_m_serves_every_m_with_a_handful_of_kernels(device, plans_made):
    data = Data()
    plan = device.plan(*BLOCK_FP8.operands(data, 1, 136, 256), options={"max_m": 16384})
    assert len(plan.kernels) <= 12
    plans_made()
    for m in (1, 2, 8, 9, 16, 17, 33, 64, 65, 129, 600):
        check(device, *BLOCK_FP8.operands(data, m, 136, 256, whole=True), plan=plan)
    assert plans_made() == 0, "a call was planned for again"


@pytest.mark.parametrize("kind", [W4A16, BLOCK_FP8], ids=str)
def test_a_row_does_not_depend_on_the_batch_around_it(device, kind):
    a, b = kind.operands(Data(), 140, 136, 1056)
    settings = {"out_dtype": "f32", "options": {"batch_invariant": True}}
    whole = device.gemm(a, b, **settings)
    for rows in (slice(139, 140), slice(61, 68)):
        part = epigemm.scaled(a.values[rows], a.scale[rows]) if kind.a_block else a[rows]
        assert same_bits(device.gemm(part, b, **settings), whole[rows])


def decoding_problems(device):
    """Few rows and a long K, so that a GPU splits K."""
    n, shorter = (128, 2) if device.emulated else (512, 1)
    for type_name, m, k in [("f16", 16, 3584), ("bf16", 1, 8192)]:
        yield Kind((type_name, "i4"), None, (1, 128), type_name).operands(Data(), m, n, k // shorter)


def digests(device):
    found = set()
    for a, b in decoding_problems(device):
        plan = device.plan(a, b, out_dtype="f32")
        found |= {hashlib.sha256(device.run(plan, a, b)).hexdigest() for _ in range(2 if device.emulated else 6)}
    return sorted(found)


def test_four_bit_decoding_gives_the_same_bits_in_every_run_and_process(device):
    for a, b in decoding_problems(device):
        check(device, a, b, out_dtype="f32", plan=device.plan(a, b, out_dtype="f32"))
    here = digests(device)
    assert len(here) == 2
    other = f"GpuDevice({device.target!r}, {device.emulated})" if device.is_gpu else "Device()"
    program = f"from devices import *; from test_scaled import digests; print(*digests({other}))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "EPIGEMM_THREADS": "5"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == here


def ones(type_name, *shape):
    return np.ones(shape, TYPES[type_name])


def weights(type_name="i8", *, scale=(8, 2), zero=None, block=(1, 64)):
    """A b of 128 x 8."""
    return epigemm.scaled(ones(type_name, 8, 128), ones("f32", *scale), zero and ones("f32", *zero), block).T


def activations(type_name, *, scale=(4, 2), zero=None, block=(1, 64)):
    return epigemm.scaled(ones(type_name, 4, 128), ones("f32", *scale), zero and ones("f32", *zero), block)


BAD_OPERANDS = {
    "too_few_scales": (ones("f16", 4, 128), weights(scale=(7, 2)), r"b\.scale"),
    "too_many_groups": (ones("f16", 4, 128), weights(scale=(8, 3)), r"b\.scale"),
    "scales_of_a": (activations("i8", scale=(5, 2)), ones("i8", 128, 8), r"a\.scale"),
    "batches_of_scales": (ones("f16", 4, 128), weights(scale=(3, 8, 2)), r"b\.scale"),
    "shape_of_zero": (ones("f16", 4, 128), weights(zero=(8, 3)), r"b\.zero"),
    "group_of_40": (ones("f16", 4, 128), weights(scale=(8, 4), block=(1, 40)), "multiple of 16"),
    "group_of_16_for_bytes": (ones("i8", 4, 128), weights(scale=(8, 8), block=(1, 16)), "multiple of 32"),
    "zero_on_a": (activations("i8", zero=(4, 2)), ones("i8", 128, 8), "zero"),
    "zero_on_fp8": (ones("e4m3", 4, 128), weights("e4m3", zero=(8, 2)), "zero"),
    "scaled_f16_a": (activations("f16"), weights(), "f16"),
    "scaled_f16_b": (ones("f16", 4, 128), weights("f16"), "f16"),
    "f32_a_and_f16_b": (ones("f32", 4, 128), ones("f16", 128, 8), "a is f32 and b is f16"),
    "fp8_weights_for_bytes": (ones("i8", 4, 128), weights("e4m3"), "b must be i8, u8, i4 or u4"),
}


@pytest.mark.parametrize("name", BAD_OPERANDS)
def test_bad_operands_are_named(device, name):
    a, b, message = BAD_OPERANDS[name]
    with pytest.raises(epigemm.Error, match=message):
        device.gemm(a, b)


@pytest.mark.devices("cpu")
def test_a_plan_checks_the_scales_of_every_call(device):
    a = ones("f16", 4, 128)
    plan = device.plan(a, weights())
    with pytest.raises(epigemm.Error, match=r"b\.scale"):
        plan(a, weights(scale=(8, 3)))
    longer = epigemm.scaled(ones("i8", 8, 192), ones("f32", 8, 2), block=(1, 64)).T
    with pytest.raises(epigemm.Error, match=r"b\.scale"):
        plan(ones("f16", 4, 192), longer)


@pytest.mark.devices("cpu")
def test_an_output_may_not_overwrite_scales(device):
    b = weights(scale=(8, 4), block=(1, 32))
    with pytest.raises(epigemm.Error, match=r"b\.scale"):
        device.gemm(ones("f16", 4, 128), b, out=b.scale)


@pytest.mark.devices("sm_90a")
def test_batch_invariant_keeps_one_family_where_only_narrow_tiles_fit(device):
    a, b = Data().scaled_operands(("i8", "i4"), 1024, 512, 256)
    gate, settings = "g, u = chunk(accum, 2); g * u", {"out_dtype": "f32", "options": {"batch_invariant": True}}
    whole = device.gemm(a, b, gate, **settings)
    device.assert_family()
    assert same_bits(device.gemm(a[:8], b, gate, **settings), whole[:8])
