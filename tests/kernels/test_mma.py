"""The mma.sync family: each of its loaders, transforms and ways to sum, forced with `allow`."""

import numpy as np
import pytest

import epigemm
from arrays import Data, assert_canaries_live, blank, place, same_bits
from intervals import TYPES
from kernel_cases import candidate_by_size, kernel_by_size
from reference import check

AMPERE = pytest.mark.devices("sm_80")
BEFORE_HOPPER = pytest.mark.devices("sm_80", "sm_89")
IN_PLACE = "repack|split"


def forced(pattern="", deny=IN_PLACE, **others):
    return {"allow": f"_mma_.*{pattern}", "deny": deny, **others}


def sized(device, fraction, a, b, text=None, options=None, **inputs):
    """The options, narrowed to the kernel whose tile has this rank in size."""
    options = options or forced()
    return options | {"allow": kernel_by_size(device.plan(a, b, text, options=options, **inputs), fraction)}


def aligned(array, order):
    """In lines whose pitch is a multiple of 16 elements, with NaN in the padding."""
    line = array.shape[-2 if order == "F" else -1]
    return place(array, order=order, pad=-max(line, 1) % 16)


@AMPERE
@pytest.mark.parametrize(
    ("type_name", "orders", "size"),
    [
        ("bf16", (None, "F"), 1),
        ("bf16", ("F", None), 0.9),
        ("f16", (None, None), 0.75),
        ("f16", ("F", "F"), 0.05),
        ("f16", ("F", None), 0.2),
        ("f32", (None, "F"), 1),
        ("f32", ("F", None), 0.5),
        ("f32", ("F", None), 0),
        ("i8", (None, "F"), 0.65),
    ],
)
def test_tiles_at_their_edges(device, type_name, orders, size):
    def operands(m, n, k):
        return map(aligned, Data(m).operands(type_name, m, n, k, whole=True), orders)

    kernel = candidate_by_size(device.plan(*operands(40, 40, 40), options=forced()), size)
    options, plan = forced() | {"allow": f"^{kernel}$"}, None
    rows, cols, depth = kernel.tile
    for m, k in [(rows + 3, 9 * depth + 5), (rows, depth), (2, 3), (rows - 1, 0)]:
        a, b = operands(m, cols + 8, k)
        plan = plan or device.plan(a, b, options=options)
        check(device, a, b, plan=plan)
    assert "gather" not in plan.kernel


@AMPERE
@pytest.mark.parametrize(("order", "pad"), [(None, 4), ("F", 2)])
def test_lines_aligned_to_8_or_4_bytes_are_copied_in_place(device, order, pad):
    a, b = Data().operands("f16", 40, 72, 200)
    check(device, place(a, order=order, pad=pad), place(b, order=order, pad=pad), options=forced())
    assert "gather" not in device.last_plan.kernel


@AMPERE
def test_the_pitch_of_a_single_line_need_not_be_aligned(device):
    a, b = Data().operands("f32", 5, 33, 1)
    check(device, place(a), place(b), options=forced(deny="gather|repack"))


@AMPERE
@pytest.mark.parametrize(
    ("types", "layout"),
    [
        ("f16", {"offset": 1}),
        ("f32", {"step": 2, "flip": (0, 1)}),
        (("u8", "i8"), {"order": "F", "step": 3}),
    ],
)
def test_any_strides_are_gathered(device, types, layout):
    a, b = Data().operands(types, 37, 43, 251)
    out = blank("f32", 37, 43, pad=1)
    check(device, place(a, **layout), place(b, **layout), out=out, options=forced("gather"))
    assert_canaries_live(out)


@AMPERE
@pytest.mark.parametrize("b_type", ["i4", "u4"])
@pytest.mark.parametrize(("size", "k"), [(1, 416), (0.1, 1056), (0.3, 251)])
def test_four_bit_weights(device, b_type, size, k):
    a, b = Data().operands(("i8", b_type), 35, 136, k)
    check(device, a, b, options=sized(device, size, a, b))


@AMPERE
def test_four_bit_sums_use_all_32_bits(device):
    k = 140_000
    a, b = np.full((1, k), -128, np.int8), epigemm.int4(np.full((8, k // 2), 0x88, np.uint8)).T
    assert np.all(device.gemm(a, b, options=sized(device, 0, a, b)) == 128 * 8 * k)


@BEFORE_HOPPER
@pytest.mark.parametrize("types", [("e4m3", "e5m2"), ("e5m2", "e4m3")])
def test_every_pair_of_fp8_codes(device, types):
    a, b = (np.zeros((256, 32), np.uint8) for _ in types)
    for position in (0, 13, 18, 31):
        a[:], b[:] = 0, 0
        a[:, position] = b[:, position] = np.arange(256)
        x, y = a.view(TYPES[types[0]]), b.view(TYPES[types[1]])
        with np.errstate(invalid="ignore"):
            expected = np.outer(x[:, position].astype(np.float64), y[:, position].astype(np.float64))
        np.testing.assert_array_equal(device.gemm(x, y.T, out_dtype="f32", options=forced()), expected)


@pytest.mark.devices("sm_90a")
def test_f32_is_as_accurate_as_ordinary_arithmetic(device):
    """Terms of one sign show any truncation, in the operands or in the running sum."""
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 2, (16, 2048)).astype(np.float32), random.uniform(1, 2, (2048, 32)).astype(np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    error = device.gemm(a, b, options=forced()) / exact - 1
    assert np.abs(error).max() < 1e-6
    assert abs(error.mean()) < 2e-7


@pytest.mark.devices("sm_90a")
def test_f32_at_the_ends_of_its_range(device):
    largest = np.finfo(np.float32).max
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    a, b = np.zeros((16, 2048), np.float32), np.zeros((2048, 32), np.float32)
    a[:8, 5] = np.concatenate([np.float32([np.inf, -np.inf, largest, -largest, 1e-30]), nans])
    b[5, :6] = [0.5, 0.3, -0.7, 0, np.inf, 1e-5]
    with np.errstate(invalid="ignore"):
        expected = np.outer(a[:, 5].astype(np.float64), b[5].astype(np.float64))
    np.testing.assert_allclose(device.gemm(a, b, options=forced()), expected, rtol=1e-6)


@pytest.mark.devices("sm_80", "sm_90a")
@pytest.mark.parametrize("types", ["bf16", ("i8", "i4")])
def test_a_split_k_gives_the_same_bits_whatever_the_workspace_held(device, types):
    text, split = "F = accum + C; return F, sum(F, dim=0)", forced("_split4", deny="repack")
    plan = None
    for m, k in [(9, 4160), (20, 96), (90, 672)]:  # more tiles leave room for fewer splits
        data = Data(m)
        (a, b), c = data.operands(types, m, 64, k), data.whole("i8", m, 64)
        plan = plan or device.plan(a, b, text, C=c, options=sized(device, 0, a, b, text, split, C=c))
        first = check(device, a, b, text, plan=plan, C=c)
        assert all(map(same_bits, first, device.run(plan, a, b, C=c)))


@AMPERE
@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("g, u = chunk(accum, 2); g * u", None),
        ("accum[..., 0::2] * accum[..., 1::2]", None),
        ("x, y, z = chunk(accum, 3); x * y - z", "F"),
        ("accum[0::2, 0::2] + accum[1::2, 1::2]", "F"),
        ("quantize(accum, i8, block=24)", None),
        ("accum - max(accum, dim=-1, keepdim=True)", "F"),
    ],
)
def test_parts_and_blocks_take_one_launch(device, text, order):
    a, b = Data().operands("f16", 70, 240, 72, whole=True)
    check(device, a, place(b, order=order), text, options=forced())
    assert device.last_plan.launches == 1
    assert "gather" not in device.last_plan.kernel


@pytest.mark.devices("sm_89")
def test_batch_invariant_tiles_agree_to_the_bit(device):
    a, b = Data().operands("e4m3", 40, 64, 640)
    choices = [sized(device, size, a, b, options=forced(batch_invariant=True)) for size in (0, 0.7)]
    assert choices[0] != choices[1]
    results = [device.gemm(a, b, out_dtype="f32", options=options) for options in choices]
    assert same_bits(*results)
