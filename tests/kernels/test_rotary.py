"""Tables that repeat for each head, interleaved accesses, and operands whose columns come in runs."""

import re

import ml_dtypes
import numpy as np
import pytest

import reference
from arrays import assert_canaries_live, blank, place
from joint_cases import whole

pytestmark = pytest.mark.devices("sm_90a", "sm_89", "sm_80")
hopper = pytest.mark.devices("sm_90a")
BF16 = ml_dtypes.bfloat16


def rotated(x, width, rotary, interleaved):
    first, second = (
        (f"0:{rotary}:2", f"1:{rotary}:2") if interleaved else (f":{rotary // 2}", f"{rotary // 2}:{rotary}")
    )
    low, high = f"{x}[..., {first}]", f"{x}[..., {second}]"
    parts = (
        f"[{low} * c[..., {first}] - {high} * s[..., {first}], {high} * c[..., {second}] + {low} * s[..., {second}]]"
    )
    turned = f"reshape(stack({parts}, -1), (-1, {x[1:]}, {rotary}))" if interleaved else f"concat({parts}, -1)"
    return turned if rotary == width else f"concat([{turned}, {x}[..., {rotary}:]], -1)"


def projection(width, rotary, interleaved):
    """Six heads of q, and two each of k and v."""
    return f"""
c = cos[:, None]; s = sin[:, None]; x = reshape(accum, (-1, 10, {width})); q6 = x[:, :6]; k2 = x[:, 6:8]
return {rotated("q6", width, rotary, interleaved)}, {rotated("k2", width, rotary, interleaved)}, x[:, 8:]
"""


def arguments(m, n, rotary, k=72):
    tables = {"cos": whole((m, rotary), BF16, 1), "sin": whole((m, rotary), BF16, 2)}
    return whole((m, k), BF16), whole((n, k), BF16, 3).T, tables


def constant(plan, name):
    return int(re.search(rf"#define CONFIG_{name} (\d+)", plan.source)[1])


def usual_kernel(device):
    return "_128x256x64_shared_pairm$" if device.target == "sm_90a" else "_mma_.*_64x128x32_4warps$"


@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])
@pytest.mark.parametrize(("width", "rotary"), [(64, 64), (128, 128), (64, 32), (80, 32), (128, 96)])
def test_every_rotary_layout_is_one_launch_with_buffered_tensors(device, width, rotary, interleaved):
    text = projection(width, rotary, interleaved)
    a, b, tables = arguments(150, 10 * width, rotary)
    plan = device.plan(a, b, text, options={"allow": usual_kernel(device)}, **tables)
    assert plan.launches == 1
    assert "int ROLE = DIRECT" not in plan.source or device.target != "sm_90a"  # mma's warps are narrower
    for m in (150, 531):
        a, b, tables = arguments(m, 10 * width, rotary)
        reference.check(device, a, b, text, plan=plan, **tables)


@pytest.mark.parametrize(
    ("kernel", "width", "heads", "kept"),
    [
        ("wgmma.*_128x256x64_shared$", 64, 9, 1),
        ("wgmma.*_128x128x64_pingpong$", 32, 9, 1),  # two atoms
        ("wgmma.*_128x240x64_shared$", 48, 11, 3),  # a piece is no whole number of cycles
        ("wgmma.*_64x128x64_single_split2$", 32, 7, 1),
    ],
)
@hopper
def test_a_table_is_loaded_once_for_the_heads_of_a_tile(device, kernel, width, heads, kept):
    text = f"reshape(accum, (-1, {heads}, {width})) * cos[:, None] + sin[:, None]"
    a, b, tables = arguments(150, heads * width, width, 136)
    plan = device.plan(a, b, text, options={"allow": kernel}, **tables)
    assert constant(plan, "KEPT_PIECES") == kept
    for m in (150, 777):
        a, b, tables = arguments(m, heads * width, width, 136)
        reference.check(device, a, b, text, plan=plan, **tables)


def test_an_input_of_two_sweeps_is_loaded_once(device):
    a, b, r = whole((700, 72), BF16), whole((128, 72), BF16).T, whole((700, 128), BF16)
    kernel = "_128x128x64_shared$" if device.target == "sm_90a" else "_64x128x32_4warps$"
    text = "x = accum + r; (x - max(x, dim=-1, keepdim=True)) * r"
    reference.check(device, a, b, text, options={"allow": kernel}, r=r)
    assert constant(device.last_plan, "KEPT_PIECES") == 2


@hopper
@pytest.mark.parametrize(
    ("kernel", "heads", "rows"),
    [("_128x256x64_shared$", 8, 128), ("_128x256x64_shared_pairm$", 6, 64), ("x256x64_shared_swapped$", 4, 128)],
)
def test_a_box_takes_the_halves_of_several_heads(device, kernel, heads, rows):
    a, b = whole((150, 72), BF16), whole((heads * 64, 72), BF16).T
    reference.check(
        device, a, b, f"x, y = chunk(reshape(accum, (-1, {heads}, 64)), 2); x - 2 * y", options={"allow": kernel}
    )
    operand = "x" if "swapped" in kernel else "y"
    assert re.search(rf"struct {operand}_operand .*?BOX_ROWS = (\d+)", device.last_plan.source, re.DOTALL)[1] == str(
        rows
    )


@pytest.mark.parametrize("m", [150, 531])
def test_repeated_heads_are_stored_from_one_buffer(device, m):
    a, b = whole((m, 72), BF16), whole((6 * 64, 72), BF16).T
    text = "x = reshape(accum, (-1, 6, 1, 64)); permute(concat([x, x, x], 2), (1, 2, 0, 3))"
    reference.check(device, a, b, text, options={"allow": usual_kernel(device)})
    assert (device.last_plan.launches, device.last_plan.source.count("IS_ECHO = 1")) == (1, 2)


COUPLES = "x = accum[:, 0::2]; y = accum[:, 1::2]; reshape(stack([x * r[:, 1::2], y + r[:, 0::2]], -1), (-1, 136))"


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f16"), (np.int16, "i16"), (np.uint16, "u16")])
@pytest.mark.parametrize("m", [9, 150])
def test_interleaved_accesses_travel_as_couples(device, dtype, name, m):
    operands = np.float16 if name == "f16" else np.int8
    a, b, r = whole((m, 80), operands), whole((136, 80), operands).T, whole((m, 136), dtype)
    swapped = "wgmma.*swapped$" if m < 64 else "wgmma.*(shared|pingpong)$"
    options = {"allow": swapped if device.target == "sm_90a" else "_mma_.*_64x128x"}
    out = blank(name, m, 136, pad=8)
    reference.check(device, a, b, COUPLES, out=out, options=options, r=r)
    assert device.last_plan.source.count(f"HALF_TYPE = {name.upper()},") == 2
    assert_canaries_live(out)


@pytest.mark.parametrize("layout", [{"offset": 1}, {"pad": 1}], ids=str)
def test_couples_need_their_alignment(device, layout):
    a, b, r = whole((70, 80), BF16), whole((136, 80), BF16).T, whole((70, 136), BF16)
    plan = device.plan(a, b, COUPLES, r=r)
    reference.check(device, a, b, COUPLES, plan=plan, r=place(r, **layout))


def test_couples_may_overwrite_their_input(device):
    a, b, r = whole((70, 80), BF16), whole((136, 80), BF16).T, whole((70, 136), BF16)
    text = COUPLES.replace("r[:, 1::2]", "R").replace("r[:, 0::2]", "r[:, 1::2]").replace("R", "r[:, 0::2]")
    reference.check(device, a, b, text, out=r, r=r)
    assert "HALF_TYPE = BF16" in device.last_plan.source


def test_couples_are_put_at_an_index(device):
    a, b, r = whole((20, 80), BF16), whole((136, 80), BF16).T, whole((20, 136), BF16)
    cache, index = whole((50, 136), BF16, 1), np.arange(60, 0, -3, dtype=np.int32) - 4
    text = COUPLES.replace("reshape(", "put(cache, index, reshape(") + ", 0)"
    reference.check(device, a, b, text, out=cache, r=r, cache=cache, index=index)
    assert device.last_plan.source.count("HALF_TYPE = BF16,") == 2


@hopper
@pytest.mark.parametrize("m", [1, 16])
def test_few_rows_of_repeated_heads_are_one_launch(device, m):
    repeated = lambda x: f"stack([{', '.join([x] * 8)}], 2)"  # noqa: E731
    q, k = (rotated(x, 128, 128, False) for x in ("q6", "k2"))
    text = f"""
c = cos[:, None]; s = sin[:, None]; x = reshape(accum, (-1, 10, 128)); q6 = x[:, :6]; k2 = x[:, 6:8]
k = {k}; v = x[:, 8:]
return {q}, {repeated("k")}, {repeated("v")}
"""
    a, b, tables = arguments(m, 1280, 128)
    reference.check(device, a, b, text, options={"allow": "_swapped"}, **tables)
    assert device.last_plan.launches == 1
