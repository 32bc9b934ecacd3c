"""take: the slices of a value at an index."""

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
from commands import cli
from kernel_cases import spread

SLICES = 50
COMBINE = "sum(take({}, at, 0) * share[..., None], dim=1)"


def whole_numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def entries(*shape, limit=SLICES, dtype=np.int64):
    """Some are out of range, at either end."""
    return np.random.default_rng(shape).integers(-2, limit + 2, shape).astype(dtype)


def operands(m, n, k=32):
    return whole_numbers(m, k), whole_numbers(n, k).T


def check(device, a, b, text, launches, **arguments):
    results = reference.check(device, a, b, text, **arguments)
    assert device.last_plan.launches == launches, device.last_plan.explain()
    if "accum" in text:
        device.assert_family()
    return results


@pytest.mark.parametrize(
    ("taken", "shape", "count"),
    [
        ("take(table, at, 0)", (SLICES, 136), 70),
        ("take(table, at, 1)", (70, SLICES), 136),
        ("take(table, at, 0)", (SLICES,), 136),
        ("take(table, at[:, None], 0)", (SLICES,), 70),
        ("take(table[::-1, 3:139], at, 0)", (SLICES, 140), 70),
        ("take(permute(table, (1, 0)), at[::2], 0)", (136, SLICES), 140),
        ("take(flatten(table, 1), at, 0)", (SLICES, 17, 8), 70),
        ("take(table, at, 0)[:, 0::2] * take(table, at, 0)[:, 1::2]", (SLICES, 272), 70),
    ],
)
def test_a_table_joins_the_product(device, taken, shape, count):
    check(device, *operands(70, 136), f"accum + {taken}", 1, table=whole_numbers(*shape), at=entries(count))


def test_an_entry_for_each_element(device):
    check(device, *operands(40, 72), "accum * take(table, at, 0)", 1, table=whole_numbers(SLICES), at=entries(40, 72))


@pytest.mark.parametrize("m", [5, 150])
def test_a_spread_of_kernels_rotates_by_position(device, m):
    text = """
        h = unflatten(accum, -1, (4, 64))
        c, s = take(cos, at, 0)[:, None], take(sin, at, 0)[:, None]
        h * c + concat([-h[..., 32:], h[..., :32]], -1) * s"""
    (a, b), (cos, sin) = operands(m, 256, 1088), whole_numbers(2, SLICES, 64)
    inputs = {"cos": cos, "sin": sin, "at": entries(m)}
    for kernel in spread(m, device.plan(a, b, text, **inputs).candidates, 4 if device.target == "sm_90a" else 2):
        reference.check(device, a, b, text, options={"allow": f"^{kernel}$"}, **inputs)
        assert device.last_plan.kernel == kernel


def test_batches_have_entries_of_their_own(device):
    a, b = whole_numbers(3, 20, 32), whole_numbers(3, 32, 40)
    check(device, a, b, "accum + take(table, at, 0)", 1, table=whole_numbers(SLICES, 40), at=entries(3, 20))


def test_beside_groups(device):
    a, b, offsets = whole_numbers(70, 32), whole_numbers(3, 32, 40), np.array([9, 9, 70], np.int32)
    inputs = {"share": whole_numbers(SLICES), "bias": whole_numbers(3, 40), "at": entries(70)}
    check(device, a, b, "(accum + per_group(bias)) * take(share, at, 0)[:, None]", 1, offsets=offsets, **inputs)
    check(device, a, b, "take(per_group(bias), at, 0) * take(share, at[:40], 0) + accum", 2, offsets=offsets, **inputs)


@pytest.mark.parametrize(("choices", "width"), [(1, 64), (2, 72), (8, 256), (8, 37), (20, 64)])
def test_the_weighted_sum_of_each_tokens_rows_is_one_pass(device, choices, width):
    a, b = operands(9 * choices, width)
    inputs = {"at": entries(9, choices, limit=len(a)), "share": whole_numbers(9, choices, dtype=np.float32)}
    check(device, a, b, COMBINE.format("cast(accum, f16)"), 2, **inputs)
    if device.is_gpu and choices <= 16:
        assert "_pass_map_" in device.last_plan.explain()


@pytest.mark.parametrize(
    ("text", "launches"),
    [
        ("take(accum, at, 0)", 2),
        ("take(relu(accum), at, -1)", 2),
        ("take(accum, at, 0) + accum", 2),
        ("accum + take(table * 2, at // 2, 0)", 3),
        ("accum + take(table, take(at, at, 0), 0)", 2),
        ("accum + take(table, 3, 0)", 2),
        ("take(table, argmax(accum + col_index() / 32, dim=-1), 0)", 2),
        ("accum - sum(take(table, at, 0), dim=-1, keepdim=True)", 2),
        ("accum + sum(take(table, at, 0), dim=0)", 2),
    ],
)
def test_computed_values_and_indices(device, text, launches):
    inputs = {"table": whole_numbers(SLICES, 24), "at": entries(20, limit=20)}
    check(device, *operands(20, 24), text, launches, **{name: x for name, x in inputs.items() if name in text})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_entries_out_of_range_give_zeros_whatever_their_type(device, dtype):
    far = np.iinfo(dtype)
    at = np.array([0, SLICES - 1, SLICES, far.max, far.min, far.max // 2 + 8, 7], dtype)
    whole = np.full((3 * SLICES, 24), np.nan, np.float16)
    table = whole[SLICES:-SLICES]
    table[:] = whole_numbers(SLICES, 24)
    assert np.isfinite(
        reference.check(device, *operands(7, 24), "accum + take(table, at, 0)", table=table, at=at)
    ).all()


@pytest.mark.parametrize(
    "dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.uint32, np.int64, np.float64, bool]
)
@pytest.mark.parametrize("width", [32, 7])
def test_a_table_has_any_type(device, dtype, width):
    table, at = abs(whole_numbers(SLICES, width)).astype(dtype), entries(5, 3)
    out = np.empty((5, 3, width), dtype)
    check(device, *operands(4, 8), "take(table, at, 0)", 1, table=table, at=at, out=out)


@pytest.mark.parametrize("at", [entries(40)[::-2], np.broadcast_to(np.int64(7), 20)], ids=["reversed", "repeated"])
def test_an_index_has_any_stride(device, at):
    check(device, *operands(20, 24), "accum + take(table, at, 0)", 1, table=whole_numbers(SLICES, 24), at=at)


def test_a_plan_serves_other_sizes_and_empty_tables(device):
    text, (a, b) = "accum + take(table, at, 0)", operands(20, 24)
    plan = device.plan(a, b, text, table=whole_numbers(SLICES, 24), at=entries(20))
    for m, slices in [(33, 7), (5, 0), (0, 9)]:
        reference.check(device, *operands(m, 24), text, plan=plan, table=whole_numbers(slices, 24), at=entries(m))


def test_an_output_in_the_place_of_the_table(device):
    table = whole_numbers(20, 24)
    check(device, *operands(20, 24), "accum + take(table, at, 0)", 2, table=table, at=entries(20, limit=20), out=table)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("text", ["{}", "accum + {}"])
def test_the_way_back_adds_in_the_order_of_the_index(device, dtype, text):
    """Sums of these values round at nearly every step."""
    (a, b), at, rng = operands(9, 24), entries(30, 4, limit=9), np.random.default_rng(0)
    gradient = (rng.standard_normal((30, 4, 24)) * 4.0 ** rng.integers(-6, 6, (30, 4, 24))).astype(dtype)
    expected = np.zeros((9, 24), np.promote_types(dtype, np.float32))
    for entry, row in zip(at.flatten(), gradient.reshape(-1, 24), strict=True):
        if 0 <= entry < len(expected):
            expected[entry] += row
    if "accum" in text:
        expected = a.astype(np.float32) @ b + expected.astype(np.float32)
    result = device.gemm(a, b, text.format("_untake(g, at, accum, 0)"), g=gradient, at=at, out=np.empty_like(expected))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("take(table, at / 2, 0)", "must hold integers, not floats"),
        ("take(table, at > 2, 0)", "must hold integers, not bools"),
        ("take(table, at, 2)", "no axis 2"),
        ("take(table, at)", "needs its argument 'dim'"),
        ("take(table, at[None, None, None, None, None, None, None], 0)", "more than 8 axes"),
        ("index_select(table, 0, at)", "did you mean take"),
    ],
)
def test_misuse_is_refused_by_name(text, cause):
    with pytest.raises(epigemm.Error, match=cause):
        epigemm.gemm(*operands(4, 32), text, table=whole_numbers(9, 32), at=entries(4))


def test_in_a_traced_function():
    (a, b), table, at = operands(4, 32), whole_numbers(9, 32), np.array([8, 0, 8, 3])
    result = epigemm.gemm(a, b, lambda accum, table, at: accum + epigemm.take(table, at, 0), table=table, at=at)
    np.testing.assert_array_equal(result, a @ b + table[at])


def test_the_judge_agrees(tmp_path):
    np.save(tmp_path / "at.npy", np.array([[2, -1, 2], [9, 1 << 32, 0]]))
    text = "return take(accum, at, 0), take(table, argmax(accum, dim=-1), 1), _untake(take(table, at, 1), at, table, 1)"
    cli("run", text, "a=f16:6x16", "b=f16:16x32", "table=f16:9x32", f"at={tmp_path}/at.npy", "--check")


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_an_export_has_general_kernels_too(tmp_path, target):
    inputs = {"at": entries(9, 2), "share": whole_numbers(9, 2), "gain": whole_numbers(SLICES, 64), "row": entries(18)}
    text = COMBINE.format("accum * take(gain, row, 0)")
    plan = epigemm.plan(*operands(18, 64), text, options={"target": target}, **inputs)
    epigemm.emit.c(plan, name="combine", sourcedir=tmp_path)
    sources = [path.read_text() for path in tmp_path.rglob("*.cu")]
    assert any("#define CONFIG_COORD i64" in source and "INDEXED = 1" in source for source in sources)


def test_the_estimate_counts_the_slices_that_are_read():
    def microseconds(text, **inputs):
        return epigemm.problem(*operands(1, 1), text, options={"target": "sm_90a"}, **inputs).estimate().microseconds

    x, at = np.empty((1 << 16, 512), np.float16), entries(1 << 13, 8)
    assert microseconds("sum(take(x, at, 0), dim=1)", x=x, at=at) == pytest.approx(
        microseconds("sum(x, dim=1)", x=x.reshape(-1, 8, 512)), rel=0.05
    )
