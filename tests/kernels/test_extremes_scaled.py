"""Scaled products whose scales, zero points and operands lie at the ends of their types."""

import zlib

import ml_dtypes
import numpy as np
import pytest

import epigemm
from arrays import Data, aligned, ends
from intervals import SCALE_TYPES
from kernel_cases import spread
from reference import check
from reference_product import Operand, group_ranges
from scaled_cases import Kind, hopper_main_loops

N, K = 136, 600  # both are padded to any tile


def seeded(*names):
    return Data(zlib.crc32(repr(names).encode()))


def powers(data, type_name, exponents):
    """Numbers of either sign near 2 ** exponents, clipped to the type's finite range."""
    info = ml_dtypes.finfo(SCALE_TYPES[type_name])
    sizes = np.exp2(exponents + data.random.uniform(0, 1, exponents.shape))
    sizes = sizes.clip(float(info.smallest_subnormal), float(info.max))
    signs = 1 if type_name == "e8m0" else data.random.choice([-1, 1], sizes.shape)
    return (sizes * signs).astype(SCALE_TYPES[type_name])


def assert_product(result, a, b, relative, offsets=None):
    """Each element is finite, and off by no more than this share of the sum of its terms' magnitudes."""
    a, b = Operand.of(a).value, Operand.of(b).value
    if offsets is None:
        exact, magnitude = a @ b, abs(a) @ abs(b)
    else:
        parts = [
            (a[part], b[group]) if b.ndim == 3 else (a[None, :, part], b[part])
            for group, part in enumerate(group_ranges(offsets, offsets[-1]))
        ]
        exact, magnitude = (np.concatenate([f(x) @ f(y) for x, y in parts]) for f in (np.positive, np.abs))
    assert magnitude.max() < 1e38, "the case is not representable"
    wrong = ~(abs(result - exact) <= relative * magnitude + 2.0**-126)
    assert not wrong.any(), f"{wrong.sum()} are wrong, such as {result[wrong][:3]} for {exact[wrong][:3]}"


def check_kernels(device, case, a, b, relative, **inputs):
    """On the best kernel of the device's main family, and on a GPU on another that is drawn at random."""
    settings = {"out_dtype": "f32", **inputs}
    candidates = device.plan(a, b, **settings).candidates
    best = next((kernel for kernel in candidates if "wgmma" in kernel), candidates[0])
    for kernel in [best, *spread(case, candidates, 1)] if device.is_gpu else [best]:
        assert_product(device.gemm(a, b, options={"allow": f"^{kernel}$"}, **settings), a, b, relative, **inputs)
        assert device.last_plan.kernel == kernel


def weights(data, kind, exponents, batch=()):
    """A b whose scales, [N, blocks], are near 2 ** exponents."""
    _, codes = data.operands(kind.types, 1, N, K, b_batch=batch)
    zero = data.zero_points(kind.zero, *exponents.shape) if kind.zero else None
    scale = powers(data, kind.scale, exponents)
    return epigemm.scaled(aligned(codes.mT), scale, zero, kind.b_block).mT


def blocks(kind):
    return -(-K // kind.b_block[1])


def test_the_padding_of_k_meets_a_large_zero_times_scale(device):
    a = np.full((40, 32), 0.001, np.float16)
    b = epigemm.scaled(
        np.full((8, 32), 129, np.uint8), np.full((8, 1), 600, np.float16), np.full((8, 1), 128, np.uint8)
    )
    np.testing.assert_allclose(check(device, a, b.T, "accum").astype(np.float32), 19.2, rtol=1e-3)
    device.assert_family()


@pytest.mark.parametrize(
    ("kind", "m", "highest"),
    [
        (Kind(("f16", "u8"), None, (1, 128), "f16", "u8"), 70, 16),
        (Kind(("f16", "i4"), None, (1, 32), "f32"), 70, 100),
        (Kind(("f16", "u4"), None, (1, 64), "bf16", "f16"), 5, 100),
        (Kind(("f16", "i8"), None, (1, 128), "f16", "i8"), 5, 16),
        (Kind(("f16", "e2m1"), None, (1, 32), "e8m0"), 70, 100),
    ],
    ids=str,
)
def test_weights_beyond_f16(device, kind, m, highest):
    """Columns of any size lie side by side, and a column's scales rise and fall along K."""
    data = seeded(kind)
    levels = data.random.choice([0, 8, 15, highest // 2, highest], (N, 1))
    b = weights(data, kind, levels - data.random.integers(0, 11, (N, blocks(kind))))
    a = data.normal("f16", m, K, scale=0.01)
    a[::2, 128:] = 0
    check_kernels(device, kind, aligned(a), b, 2**-10)


@pytest.mark.parametrize("axis", ["m", "k"])
def test_weights_beyond_f16_in_groups(device, axis):
    kind = Kind(("f16", "u8"), None, (1, 64), "f16", "u8")
    data, batch = seeded(axis), (3,) if axis == "m" else ()
    b = weights(data, kind, data.random.integers(-8, 16, (*batch, N, blocks(kind))), batch)
    offsets = ends(3, 0, 67) if axis == "m" else ends(100, 0, K - 100)
    check_kernels(device, kind, aligned(data.normal("f16", 70, K)), b, 2**-10, offsets=offsets)


@pytest.mark.parametrize(
    ("kind", "m"),
    [
        (Kind(("bf16", "u8"), None, (1, 128), "bf16", "u8"), 70),
        (Kind(("bf16", "i8"), None, (1, 64), "f32"), 5),
        (Kind(("bf16", "u4"), None, (1, 128), "bf16", "u8"), 12),
        (Kind(("bf16", "e2m1"), None, (1, 32), "e8m0"), 12),
    ],
    ids=str,
)
def test_bf16_at_one_end_meets_scales_at_the_other(device, kind, m):
    data = seeded(kind)
    scale_sizes = np.resize([127, -100, 0, 120, -60], blocks(kind))
    a_sizes = np.repeat(np.resize([-105, 127, 20, -100, 90], blocks(kind)), kind.b_block[1])[:K]
    a = powers(data, "bf16", np.broadcast_to(a_sizes, (m, K)))
    b = weights(data, kind, np.broadcast_to(scale_sizes, (N, blocks(kind))))
    check_kernels(device, kind, aligned(a), b, 2**-7)


@pytest.mark.parametrize(
    "types",
    [("f16", "e5m2"), ("bf16", "e5m2"), ("bf16", "e4m3"), ("bf16", "nf4"), ("f16", "nf4"), ("f32", "e5m2")],
    ids="-".join,
)
def test_the_largest_float_weights_meet_the_largest_scales_and_activations(device, types):
    a_type, b_type = types
    a_info, largest = ml_dtypes.finfo(SCALE_TYPES[a_type]), np.finfo(np.float32).max
    if b_type == "nf4":
        stored = epigemm.nf4(np.full((8, 128), 0xFF, np.uint8))
    else:
        stored = np.full((8, 256), ml_dtypes.finfo(SCALE_TYPES[b_type]).max, SCALE_TYPES[b_type])
    scale = np.float32([[largest, 2.0**-30], [1, 2.0**-30]] * 4)
    a = np.zeros((2, 256), SCALE_TYPES[a_type])
    a[0, 5] = 2.0**-20
    if a_type != "f16":
        a[1, 128:] = a_info.max
    b = epigemm.scaled(stored, scale).T
    has_wgmma = device.target == "sm_90a" and a_type != "f32"
    for options in [options for options, _, _ in hopper_main_loops(types)] if has_wgmma else [{}]:
        assert_product(device.gemm(a, b, out_dtype="f32", options=options), a, b, 2**-7)
        Kind(types).assert_family(device)


EIGHT_BITS = [
    Kind(("e4m3", "e4m3"), (1, 128), (128, 128)),
    Kind(("e5m2", "e4m3"), (1, 64), (1, 64), "bf16"),
    Kind(("i8", "i4"), (1, 128), (1, 128)),
    Kind(("e4m3", "e4m3"), (1, 32), (1, 32), "e8m0"),
]


@pytest.mark.parametrize("kind", EIGHT_BITS, ids=str)
def test_two_scales_at_the_ends_of_f32(device, kind):
    """In most rows the scales cancel each other. In some their product overflows, and meets zeros or small codes."""
    data, m, length = seeded(kind), 70, kind.a_block[1]
    a, b = data.operands(kind.types, m, N, K)
    b_sizes = np.resize([127, -120, 35, 0], blocks(kind))
    a_sizes = np.tile(np.resize([-120, 127, -35, 0], blocks(kind)), (m, 1))
    a_sizes[::16, 0], a[::16, :length] = 127, 0
    if kind.types[0] != "i8":
        a_sizes[5::16, 2], a[5::16, 2 * length : 3 * length] = 100, 0
        a[5::16, 2 * length], b[2 * length] = 2.0**-9, 2.0**-7
    b_scale = powers(data, kind.scale, np.tile(b_sizes, (-(-N // kind.b_block[0]), 1)))
    a = epigemm.scaled(aligned(a), powers(data, kind.scale, a_sizes), block=kind.a_block)
    b = epigemm.scaled(aligned(b.T), b_scale, block=kind.b_block).T
    check_kernels(device, kind, a, b, 2**-18 if kind.types[0] == "i8" else 2**-8)


@pytest.mark.parametrize("form", ["gate", "batch", "m", "k", "e2m1"])
def test_two_huge_scales_in_parts_batches_and_groups(device, form):
    kind, m = Kind(("e4m3", "e2m1"), (1, 128)) if form == "e2m1" else EIGHT_BITS[0], 40
    data, batch = seeded(form), (3,) if form in ("batch", "m") else ()
    a, b = data.scaled_operands(kind.types, m, N, K, a_block=kind.a_block, b_block=(8, 128), whole=True, b_batch=batch)
    codes, a_scale, b_scale = a._parts[0], a._parts[1], b._parts[1]
    codes[:, 128:256] = 0
    a_scale[::9, 1] = b_scale[..., 1, :] = 2.0**100
    inputs = {"m": {"offsets": ends(3, 0, m - 3)}, "k": {"offsets": ends(200, 0, K - 200)}}.get(form, {})
    text = "gate, up = chunk(accum, 2); gate - 2 * up" if form == "gate" else "accum"
    check(device, aligned(a), aligned(b, order="F"), text, out_dtype="f32", **inputs)
    kind.assert_family(device)


@pytest.mark.parametrize("a_type", ["i8", "f16", "bf16"])
def test_huge_zero_points_with_tiny_scales(device, a_type):
    kind = Kind((a_type, "u8"), None, (1, 128), "f32", "f32")
    data = seeded(kind)
    sizes = data.random.choice([3, 60, 101, 126], (N, blocks(kind)), p=[0.8, 0.1, 0.07, 0.03])
    a, codes = data.operands(kind.types, 36, N, K)
    b = epigemm.scaled(aligned(codes.T), powers(data, "f32", -sizes), powers(data, "f32", sizes)).T
    check_kernels(device, kind, aligned(a), b, 2**-7)
