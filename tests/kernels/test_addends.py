"""A product finishes the partial sums that the product before it left, as it loads them."""

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
from kernel_cases import spread

FACTOR = "r = rsqrt(sum(parts, dim=-1, keepdim=True) / 512 + 1e-6); "
READERS = {
    "plain": FACTOR + "accum * r",
    "mean": "accum * rsqrt(mean(parts, dim=-1, keepdim=True))",
    "gate": FACTOR + "gate, up = chunk(accum * r, 2); silu(gate) * up",
    "rotary": FACTOR + "h = reshape(accum * r, (-1, 4, 64)); h + concat([-h[..., 32:], h[..., :32]], -1) * 0.5",
    "head norm": FACTOR + "h = reshape(accum * r, (-1, 4, 64)); h * rsqrt(mean(h * h, dim=-1, keepdim=True) + 1)",
    "two inputs": FACTOR + "(accum - sum(others, dim=-1)[:, None] / 512 * bias) * r",
    "partial sums": FACTOR + "x = accum * r; return x, sum(reshape(x * x, (-1, 4, 64)), dim=-1) * r",
}


def operands(rows, n=256, k=64, dtype=np.float16):
    generator = np.random.default_rng(0)
    return generator.integers(-2, 3, (*rows, k)).astype(dtype), generator.integers(-2, 3, (n, k)).astype(dtype).T


def positive(*shape):
    return np.random.default_rng(shape).uniform(0.5, 40, shape).astype(np.float32)


def check(device, a, b, text, launches=1, **arguments):
    results = reference.check(device, a, b, text, **arguments)
    assert device.last_plan.launches == launches, device.last_plan.explain()
    device.assert_family()
    return results


def in_the_documented_order(parts):
    shares = np.zeros((4, len(parts)), np.float32)
    for j in range(parts.shape[1]):
        shares[j // 4 % 4] += parts[:, j]
    return (shares[0] + shares[1]) + (shares[2] + shares[3])


@pytest.mark.parametrize(("rows", "count"), [(16, 64), (150, 8)])
@pytest.mark.parametrize("reader", READERS)
def test_the_sum_is_part_of_the_readers_launch(device, reader, rows, count):
    inputs = {"parts": positive(rows, count)}
    if reader == "two inputs":
        inputs |= {"others": positive(rows, 12), "bias": positive(256)}
    check(device, *operands([rows]), READERS[reader], **inputs)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("accum * sum(parts, dim=-1, keepdim=True)", positive(3, 20, 7)),
        ("accum * sum(parts, dim=-1, keepdim=True)", positive(3, 20, 33)[..., 1:]),
        ("accum * reshape(sum(parts, dim=-1), (3, -1, 1))", positive(60, 16)),
        ("accum * sum(reshape(parts, (3, -1, 16)), dim=-1, keepdim=True)", positive(60, 16)),
        ("accum * sum(parts[..., ::-2, 1], dim=-1, keepdim=True)", positive(3, 20, 18, 2)),
        ("accum * sum(parts, dim=0)", positive(9, 3, 20, 1)),
        ("accum * sum(parts * 0.3)", positive(40)),
    ],
    ids=["odd", "misaligned", "flat", "reshaped", "sliced", "outermost", "one for all"],
)
def test_addends_may_lie_anywhere(device, text, parts):
    check(device, *operands([3, 20], 72), text, parts=parts)


def test_a_mean_of_large_addends_is_finite(device):
    parts = positive(20, 16) * np.float32(8e36)
    result = device.gemm(*operands([20], 72), "cast(accum + mean(parts, dim=-1, keepdim=True), f32)", parts=parts)
    assert device.last_plan.launches == 1
    np.testing.assert_allclose(result, np.repeat(parts.mean(-1, np.float64, keepdims=True), 72, 1), rtol=1e-6)


def test_a_sum_that_differs_between_columns_has_a_stage_of_its_own(device):
    check(device, *operands([20], 72), "accum * sum(parts, dim=-1)", launches=2, parts=positive(20, 72, 8))


@pytest.mark.parametrize(("rows", "count"), [(16, 32), (40, 21), (300, 256)])
def test_every_kernel_adds_in_one_order(device, rows, count):
    a, b = operands([rows], 136, 2100)
    text, parts = "cast(accum * 0 + sum(parts, dim=-1, keepdim=True), f32)", positive(rows, count)
    candidates = device.plan(a, b, text, parts=parts).candidates
    stream_k = [kernel for kernel in candidates if kernel.stream_k][:1]
    assert stream_k or device.target != "sm_90a"
    for kernel in spread(rows, candidates, 4 if device.target == "sm_90a" else 2) + stream_k:
        result = device.gemm(a, b, text, parts=parts, options={"allow": f"^{kernel}$"})
        assert device.last_plan.kernel == kernel
        assert device.last_plan.launches == 1 + sum(kernel.copies)
        np.testing.assert_array_equal(result, np.repeat(in_the_documented_order(parts)[:, None], 136, 1), kernel)


def test_rows_in_groups(device):
    a, b = operands([70], 72)
    offsets = np.array([9, 9, 61], np.int32)
    check(device, a, np.stack([b, -b, b + 1]), READERS["plain"], parts=positive(70, 8), offsets=offsets)


def test_new_partial_sums_in_the_place_of_the_old_are_read_from_a_copy(device):
    parts = positive(150, 8)
    text = FACTOR + "x = accum * r; sum(reshape(x * x, (-1, 8, 64)), dim=-1)"
    check(device, *operands([150], 512), text, launches=2, parts=parts, out=parts)


def test_a_plan_serves_other_counts(device):
    a, b = operands([20], 72)
    text = "cast(accum * 0 + sum(parts, dim=-1, keepdim=True), f32)"
    plan = reference.plan_on_main_family(device, a, b, text, options=None, parts=positive(20, 7))
    for count in (0, 1, 17, 1001):
        parts = positive(20, count + 1)[:, :count]
        np.testing.assert_array_equal(device.run(plan, a, b, parts=parts)[:, 71], in_the_documented_order(parts))


@pytest.mark.parametrize("block", [64, 128, 256])
@pytest.mark.parametrize("rows", [(16,), (2, 70)])
def test_leaving_partial_sums_takes_one_launch(device, rows, block):
    shape = (-1, 512 // block, block)
    text = f"X = cast(accum + x, bf16); return X, sum(reshape(X * X, {shape}), dim=-1)"
    a, b = operands(rows, 512, 1024, ml_dtypes.bfloat16)
    splits = device.is_gpu and rows == (16,)
    options = {"allow": "wgmma.*_split" if device.target == "sm_90a" else "_split"} if splits else None
    check(device, a, b, text, options=options, x=positive(*rows, 512))


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("rows", [16, 4096])
def test_a_layers_kernel_does_not_wait_for_its_addends(rows):
    a, b = (np.zeros(shape, np.float16) for shape in [(rows, 4096), (8192, 4096)])
    plan = epigemm.plan(a, b.T, READERS["gate"], parts=positive(rows, 32), options={"target": "sm_90a"})
    assert "wgmma" in plan.kernel
    assert "#define CONFIG_HOLDS_ADDENDS 1" in plan.source or "pingpong" in plan.kernel
    assert "0 bytes stack frame, 0 bytes spill stores" in plan.explain("json")
