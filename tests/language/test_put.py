"""put: slices of an input replaced at an index, as in the write into a static KV cache."""

import json

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
from commands import cli
from kernel_cases import spread

HEADS = "permute(reshape({}, ({}, -1, 3, 64)), (0, 2, 1, 3))"
SLOTS = 90


def whole_numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def positions(count, dtype=np.int64):
    return np.random.default_rng(count).permutation(SLOTS)[:count].astype(dtype)


def layer(batch, count, k=64):
    """The operands, the text and the cache."""
    text = f"put(cache, at, {HEADS.format('accum', batch)}, 2)"
    return whole_numbers(batch, count, k), whole_numbers(192, k).T, text, whole_numbers(batch, 3, SLOTS, 64)


def check(device, a, b, text, launches, **arguments):
    results = reference.check(device, a, b, text, **arguments)
    assert device.last_plan.launches == launches, device.last_plan.explain()
    device.assert_family()
    return results


@pytest.mark.parametrize(("batch", "count", "launches"), [(16, 1, 1), (1, 1, 1), (2, 9, 1), (1, 32, 1), (2, 70, 2)])
@pytest.mark.parametrize("in_place", [True, False], ids=["in place", "copied"])
def test_heads_go_into_a_cache(device, batch, count, launches, in_place):
    """A long index takes a launch that masks its repeats."""
    a, b, text, cache = layer(batch, count)
    check(
        device, a, b, text, launches + (not in_place), cache=cache, at=positions(count), out=cache if in_place else None
    )
    assert ("load f16 cache" in device.last_plan.explain()) != in_place


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("count", [12, 48])
def test_the_last_of_equal_entries_wins_and_those_out_of_range_do_nothing(device, count, dtype):
    far = np.iinfo(dtype)
    at = np.resize([5, -1, SLOTS, 5, far.max, far.min, 0, SLOTS - 1, 0, far.max // 2 + 8, -SLOTS], count).astype(dtype)
    a, b, text, _ = layer(2, count)
    whole = whole_numbers(2, 3, 3 * SLOTS, 64)
    before, cache = whole.copy(), whole[:, :, SLOTS:-SLOTS]
    check(device, a, b, text, 1 + (count > 32), cache=cache, at=at, out=cache)
    before[:, :, SLOTS:-SLOTS] = cache
    np.testing.assert_array_equal(whole, before)


@pytest.mark.parametrize("at", [positions(10)[::-2], np.broadcast_to(np.int64(7), 5)], ids=["reversed", "repeated"])
def test_an_index_has_any_stride(device, at):
    a, b, text, cache = layer(2, 5)
    check(device, a, b, text, 1, cache=cache, at=at, out=cache)


@pytest.mark.parametrize(("batch", "count"), [(16, 1), (3, 30)])
def test_a_spread_of_kernels(device, batch, count):
    a, b, text, cache = layer(batch, count, 2112)
    at = positions(count) % 20
    candidates = device.plan(a, b, text, cache=cache, at=at, out=cache).candidates
    stream_k = [kernel for kernel in candidates if kernel.stream_k][:1]
    for kernel in spread(count, candidates, 4 if device.target == "sm_90a" else 2) + stream_k:
        cache = -cache
        reference.check(device, a, b, text, options={"allow": f"^{kernel}$"}, cache=cache, at=at, out=cache)
        assert device.last_plan.kernel == kernel


def test_q_k_and_v_of_a_layer_are_one_launch(device):
    text = f"""
        q, k, v = chunk(accum * rsqrt(sum(parts, dim=-1, keepdim=True)), 3)
        h = {HEADS.format("k", 4)}
        n = h * rsqrt(mean(h * h, dim=-1, keepdim=True) + 1e-6)
        K = put(keys, at, n * cos + concat([-n[..., 32:], n[..., :32]], -1) * sin, 2)
        return q, K, put(values, at, {HEADS.format("v", 4)}, 2)"""
    keys, values = whole_numbers(2, 4, 3, SLOTS, 64)
    cos, sin = whole_numbers(2, 2, 64)
    inputs = {"parts": np.ones((4, 2, 8), np.float32), "cos": cos, "sin": sin, "keys": keys, "values": values}
    a, b, out = whole_numbers(4, 2, 64), whole_numbers(576, 64).T, (whole_numbers(4, 2, 192), keys, values)
    reference.check(device, a, b, text, at=positions(2), out=out, **inputs)
    device.assert_family()
    assert device.last_plan.launches == 1 or not device.is_gpu, device.last_plan.explain()


@pytest.mark.parametrize(
    ("value", "shape", "dim", "launches"),
    [
        ("accum", (SLOTS, 24), 0, 1),
        ("accum[:, :20]", (20, SLOTS), -1, 1),
        ("permute(accum, (1, 0))", (24, SLOTS), 1, 1),
        ("concat([accum[10:, :], accum[:10, :]], 0)", (SLOTS, 24), 0, 1),
        ("max(accum, dim=-1)", (SLOTS,), 0, 1),
        ("sum(accum[:, :20], dim=0)", (SLOTS,), 0, 2),
        ("accum - max(accum, dim=0)", (SLOTS, 24), 0, 2),
    ],
)
def test_any_value_along_any_axis(device, value, shape, dim, launches):
    cache, at = whole_numbers(*shape), positions(20) % 30
    text = f"put(cache, at, {value.replace('accum', 'reshape(accum, (20, 24))')}, {dim})"
    check(device, whole_numbers(20, 16), whole_numbers(24, 16).T, text, launches, cache=cache, at=at, out=cache)


@pytest.mark.parametrize(
    "dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.uint32, np.int64, np.float64, bool]
)
def test_the_result_has_the_inputs_type(device, dtype):
    cache = abs(whole_numbers(SLOTS, 32)).astype(dtype)
    a, b = whole_numbers(5, 16), whole_numbers(32, 16).T
    assert check(device, a, b, "put(cache, at, accum / 2, 0)", 2, cache=cache, at=positions(5)).dtype == dtype


def test_a_plan_made_for_a_new_output_also_writes_in_place(device):
    a, b, text, cache = layer(2, 3)
    plan = device.plan(a, b, text, cache=cache, at=positions(3))
    reference.check(device, a, b, text, plan=plan, cache=cache, at=positions(3), out=cache)


def test_a_plan_made_in_place_also_fills_another_output(device):
    a, b, text, cache = layer(2, 3)
    plan = device.plan(a, b, text, cache=cache, at=positions(3), out=cache)
    reference.check(device, a, b, text, plan=plan, cache=cache, at=positions(3), out=np.zeros_like(cache))
    a = whole_numbers(2, 80, 64)
    reference.check(device, a, b, text, plan=plan, cache=cache, at=positions(80) % 50, out=cache)


def test_an_empty_index(device):
    a, b, text, cache = layer(2, 0)
    np.testing.assert_array_equal(device.gemm(a, b, text, cache=cache, at=positions(0)), cache)


def test_an_input_that_is_read_elsewhere_is_not_overwritten(device):
    a, b, cache = whole_numbers(4, 16), whole_numbers(32, 16).T, whole_numbers(SLOTS, 32)
    text, at = "put(cache, at, accum + cache[:4], 0)", np.array([1, 0, 3, 2])
    check(device, a, b, text, 2, cache=cache, at=at)
    with pytest.raises(epigemm.Error, match="overlaps"):
        device.gemm(a, b, text, cache=cache, at=at, out=cache)


def test_an_output_in_the_place_of_the_index(device):
    a, b, cache = whole_numbers(20, 16), whole_numbers(32, 16).T, whole_numbers(SLOTS, 32)
    text, at = "return put(cache, at, accum, 0), argmax(accum, dim=-1)", positions(20, np.int32) % 9
    check(device, a, b, text, 2, cache=cache, at=at, out=(cache, at))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("put(cache * 2, at, accum, 0)", "'x' must be an input tensor itself"),
        ("put(cache, at + 1, accum, 0)", "'index' must be an input tensor itself"),
        ("put(cache, cache, accum, 0) + at[0]", "can only be an output"),
        ("return put(cache, cache, accum, 0), at", "must be i32 or i64 with one axis"),
        ("put(cache, at, accum[1:], 0)", r"is \[3, 32\], but .* must be \[4, 32\]"),
        ("put(cache, at, 1, 0)", r"must be \[4, 32\]"),
        ("put(cache, at, accum, 2)", "no axis 2"),
        ("put(cache, at, accum)", "needs its argument 'dim'"),
    ],
)
def test_misuse_is_refused_by_name(text, cause):
    with pytest.raises(epigemm.Error, match=cause):
        epigemm.gemm(whole_numbers(4, 16), whole_numbers(16, 32), text, cache=whole_numbers(9, 32), at=positions(4))


def test_in_a_traced_function():
    a, b, cache, at = whole_numbers(4, 16), whole_numbers(16, 32), whole_numbers(SLOTS, 32), positions(4)
    expected = cache.copy()
    expected[at] = a @ b
    epigemm.gemm(a, b, lambda accum, cache, at: epigemm.put(cache, at, accum, 0), cache=cache, at=at, out=cache)
    np.testing.assert_array_equal(cache, expected)


def test_a_plan_in_place_can_be_tuned(tmp_path, monkeypatch):
    monkeypatch.setenv("EPIGEMM_CACHE_DIR", str(tmp_path / "cache"))
    a, b, text, cache = layer(2, 3)
    before, inputs = cache.copy(), {"cache": cache, "at": positions(3)}
    plan = epigemm.plan(a, b, text, options={"tune": True}, out=cache, **inputs)
    assert json.loads(plan.explain("json"))["trials"]
    reference.verify(plan(a, b, out=cache, **inputs), a, b, text, **inputs | {"cache": before})


def test_the_judge_agrees(tmp_path):
    np.save(tmp_path / "at.npy", np.array([2, -1, 2, 9, 1 << 32, 0]))
    cli(
        "run",
        "put(cache, at, accum, 0)",
        "a=f16:6x16",
        "b=f16:16x32",
        "cache=f16:9x32",
        f"at={tmp_path}/at.npy",
        "--check",
    )


@pytest.mark.usefixtures("nvrtc")
def test_an_export_has_general_kernels_too(tmp_path):
    """Those have 64-bit coordinates, and assume neither a short index nor an output in place."""
    a, b, text, cache = layer(2, 3)
    plan = epigemm.plan(a, b, text, options={"target": "sm_80"}, cache=cache, at=positions(3), out=cache)
    epigemm.emit.c(plan, name="keys", sourcedir=tmp_path)
    sources = [path.read_text() for path in tmp_path.rglob("*.cu")]
    assert any("#define CONFIG_COORD i64" in source and "LAST_WINS = 0" in source for source in sources)


@pytest.mark.parametrize("text", ["accum + 1", "accum + C"])
def test_a_grouped_product_skips_only_the_rows_that_are_dropped(device, text):
    """Whole warps have none left. Row 250 is past the last end, and is still written."""
    a, b, x = whole_numbers(300, 64), whole_numbers(2, 200, 64).swapaxes(1, 2), whole_numbers(300, 200)
    at = np.full(300, -1, np.int32)
    at[[3, 47, 136, 250]] = [9, 0, 299, 100]
    inputs = {"C": whole_numbers(300, 200) * 2} if "C" in text else {}
    expected = np.zeros((300, 200))
    expected[:20], expected[20:140] = a[:20] @ b[0], a[20:140] @ b[1]
    wanted = x.copy()
    wanted[at[at >= 0]] = (expected + inputs.get("C", 1))[at >= 0]
    ends = np.array([20, 140], np.int32)
    device.gemm(a, b, f"put(x, at, {text}, 0)", x=x, at=at, offsets=ends, out=x, **inputs)
    np.testing.assert_array_equal(x, wanted)
