"""The GPU's kernel for stages without a product: its copies, its ways to spread a reduction, and its conversions."""

import numpy as np
import pytest

from arrays import Data, assert_canaries_live, blank, place
from intervals import TYPES, convert
from kernel_cases import kernel_by_size
from reference import check

ONE_GPU = pytest.mark.devices("sm_90a")


def assert_has_pass(device, pattern):
    kernels = device.last_plan.kernels
    assert any(f"_pass_{pattern}" in kernel for kernel in kernels), kernels


@ONE_GPU
@pytest.mark.parametrize(
    ("type_name", "layout", "patch"),
    [
        ("f16", {"offset": 1}, "1x8"),
        ("i8", {"offset": 3, "pad": 2}, "1x16"),
        ("e4m3", {"order": "F", "pad": 11}, "16x8"),
        ("i8", {"order": "F", "offset": 1}, "16x8"),
        ("bf16", {"step": 2, "flip": (1,)}, "1x8"),
    ],
)
def test_repacking(device, type_name, layout, patch):
    plan = None
    for m, k in [(149, 275), (21, 19)]:
        a, b = Data().operands(type_name, m, 32, k, whole=True)
        a, b = place(a, **layout), place(b, order="F", pad=-k % 16)
        plan = plan or device.plan(a, b, options={"allow": "_mma_.*repacka", "deny": "split"})
        check(device, a, b, plan=plan)
    assert_has_pass(device, f"copy_{patch}")


@ONE_GPU
@pytest.mark.parametrize(
    ("n", "layout"),
    [(264, {}), (2048, {}), (1001, {"pad": 7}), (20_001, {}), (600, {"order": "F", "pad": 3})],
    ids=["warp", "block", "ragged", "reread", "transposed"],
)
def test_a_softmax_wider_than_a_tile(device, n, layout):
    a, b = Data().operands("bf16", 5, n, 16)
    out = blank("bf16", 5, n, **layout)
    check(device, a, b, "softmax(accum, -1)", out=out, options={"deny": "_spread"})
    assert_canaries_live(out)
    assert_has_pass(device, "")


@ONE_GPU
def test_neighbouring_threads_write_an_interleaved_output(device):
    (a, b), x = Data().operands("bf16", 1, 1, 16), Data().normal("bf16", 9, 136)
    check(device, a, b, "flatten(stack([x * 2, x + 1], -1), -2)", x=x)
    assert_has_pass(device, "map_1x1")


@ONE_GPU
@pytest.mark.parametrize("block", [11, 20, 300])
def test_blocks_that_no_tile_holds_with_a_short_last_one(device, block):
    a, b = Data().operands("f16", 19, 712, 16, whole=True)
    check(device, a, b, f"quantize(accum, i8, block={block})")
    assert_has_pass(device, "reduce")


@ONE_GPU
def test_column_sums_are_finished_for_any_number_of_tiles(device):
    text, plan = "sum(accum, dim=-2), max(accum)", None
    for m in (300, 1, 4500):
        a, b = Data(m).operands("f16", m, 40, 16, whole=True)
        plan = plan or device.plan(a, b, text, options={"allow": kernel_by_size(device.plan(a, b, text), 0)})
        check(device, a, b, text, plan=plan)
    assert_has_pass(device, "reduce")


def rounding_cases():
    """Every bf16, which covers each FP8 tie, then the f32 on either side of each."""
    bits = np.arange(1 << 16, dtype=np.uint32) << 16
    bits = bits[(np.abs((bits >> 23 & 255).astype(int) - 127) < 20) | (bits >> 16 & 0x3F == 0)]
    return np.resize(np.concatenate([bits, bits + 1, bits - 1]).view(np.float32), (272, 128))


def apply_to(device, text, **inputs):
    rows, cols = next(iter(inputs.values())).shape
    return device.gemm(np.zeros((rows, 16), np.int8), np.zeros((cols, 16), np.int8).T, text, **inputs)


@pytest.mark.devices("sm_80", "sm_89")
def test_narrowing_rounds_and_saturates(device):
    x, names = rounding_cases(), ["e4m3", "e5m2", "f16", "bf16", "i8", "u8", "i32"]
    text = "v = where(accum == 0, x, 1)\n" + ", ".join(f"cast(v, {name})" for name in names)
    with np.errstate(invalid="ignore"):
        for name, result in zip(names, apply_to(device, text, x=x), strict=True):
            np.testing.assert_array_equal(result.astype(np.float64), convert(x.astype(np.float64), name), name)


@pytest.mark.devices("sm_80", "sm_89")
def test_widening_every_byte(device):
    codes = np.arange(256, dtype=np.uint8).reshape(8, 32)
    inputs = {f"x_{name}": codes.view(TYPES[name]) for name in ("e4m3", "e5m2", "i8", "u8")}
    text = ", ".join(f"cast(accum + {name}, f32)" for name in inputs)
    for x, result in zip(inputs.values(), apply_to(device, text, **inputs), strict=True):
        np.testing.assert_array_equal(result, x.astype(np.float32))


@ONE_GPU
def test_quantizing_divides_exactly_at_every_magnitude(device):
    """Quotients next to a tie show a division that is off by one bit."""
    random = np.random.default_rng(0)
    largest = (random.uniform(1, 2, (270, 1)) * 2.0 ** np.arange(-143, 127)[:, None]).astype(np.float32)
    scale = largest / np.float32(127)
    x = ((random.integers(-126, 126, (270, 128)) + 0.5) * scale.astype(np.float64)).astype(np.float32)
    x[:, :1] = largest
    q, found_scale = apply_to(device, "quantize(where(accum == 0, x, 1), i8)", x=x)
    scale = np.abs(x).max(-1, keepdims=True) / np.float32(127)
    np.testing.assert_array_equal(found_scale, scale)
    np.testing.assert_array_equal(q, np.clip(np.rint(x / scale), -128, 127))
