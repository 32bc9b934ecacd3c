"""Reductions as outputs, and reductions that feed later arithmetic."""

import numpy as np
import pytest

from arrays import Data, assert_canaries_live, blank
from reference import check

KINDS = ["sum", "mean", "max", "min", "logsumexp", "argmax", "argmin"]


@pytest.mark.parametrize("dim", [-1, -2, None, 0, [0, 1], [0, 2], [1, 2]], ids=str)
def test_every_reduction_along(device, dim):
    """The shift keeps all values on one side of zero, so a tile's padding would win or count if it were not masked."""
    data = Data()
    text = "x = accum * 0.125 - 100\n" + ", ".join(
        f"{kind}({'-x' if 'min' in kind else 'x'}, dim={dim})" for kind in KINDS
    )
    plan = None
    for batch, m in [(2, 150), (3, 65)]:
        results = check(
            device, *data.operands("bf16", m, 296, 40, whole=True, batch=(batch,), b_batch=(batch,)), text, plan=plan
        )
        plan = device.last_plan
    assert [result.dtype for result in results] == [np.float32] * 5 + [np.int32] * 2


@pytest.mark.parametrize(
    ("text", "launches"),
    [
        ("relu(mean(accum, dim=[0, 1]) + bias)", 1),
        ("sum(accum, dim=1, keepdim=True) * bias", 1),
        ("sum(accum, dim=[0, 1]) + bias, sum(accum, dim=[1, 2])", None),
        ("sum(accum, dim=0) + bias", 2),
        ("sum(accum, dim=[0, 1]) + bias, accum", 2),
    ],
)
@pytest.mark.devices("cpu", "sm_90a")
def test_sums_over_batches_that_continue_k_are_one_product(device, text, launches):
    data, plan = Data(), None
    for batch, m, k in [((5, 6), 72, 24), ((2, 3), 136, 40), ((1, 1), 8, 16), ((2, 0), 8, 16)]:
        x, dy = data.whole("bf16", *batch, k, m), data.whole("bf16", *batch, k, 48)
        check(device, x.swapaxes(-1, -2), dy, text, plan=plan, bias=data.whole("f32", 48), most_unknown=1 - all(batch))
        if not plan:
            plan = device.last_plan
            assert launches in (None, plan.launches)


def test_reductions_beside_a_full_output(device):
    data = Data()
    text = """
        D = relu(accum + bias)
        return D, sum(D * D, dim=-1, keepdim=True), sum(D, dim=0), max(abs(D)), sum(D > 0)
    """
    out = (None, blank("f32", 300, 1), blank("bf16", 520, step=2), None, None)
    results = check(device, *data.operands("f16", 300, 520, 64), text, out=out, bias=data.normal("f16", 520))
    assert [result.dtype for result in results[3:]] == [np.float32, np.int32]
    assert_canaries_live(out[1])
    assert_canaries_live(out[2])


def test_integer_reductions_are_exact_and_wrap(device):
    text = "x = accum * 4099; sum(x, dim=1), sum(x), max(x, dim=0), min(x), argmin(x, dim=-1), mean(accum, dim=1)"
    check(device, *Data().operands("i8", 140, 300, 64), text)


@pytest.mark.parametrize("m", [1, 9])
def test_greedy_decoding_never_stores_the_logits(device, m):
    a, b = Data().operands("bf16", m, 4000, 512, whole=True)
    check(device, a, b, "argmax(accum, dim=-1), logsumexp(accum * 0.01, dim=-1)")
    tall = device.plan(np.zeros((512, 512), a.dtype), b, "argmax(accum, dim=-1)")
    assert not device.is_gpu or tall.workspace_bytes < 512 * 4000 // 2


def test_ties_nans_and_infinities(device):
    x = np.zeros((140, 600), np.float32)
    x[1, [599, 300, 17]] = 5
    x[2, [20, 580]] = np.nan
    x[3] = -np.inf
    x[4, :520] = -np.inf
    x[5, 333] = np.inf
    x[6], x[7] = 1e30, -1e9
    x[8] = np.linspace(-3000, 3000, 600)
    x[9, [1, 598]] = np.inf, np.nan
    a, b = np.zeros((140, 8), np.float16), np.zeros((8, 600), np.float16)
    text = (
        "v = accum + x\n" + ", ".join(f"{kind}(v, dim=1)" for kind in KINDS) + ", cast(softmax(v, 1), f32), argmax(v)"
    )
    results = dict(zip(KINDS, check(device, a, b, text, x=x), strict=False))
    assert results["argmax"][:6].tolist() == [0, 17, 20, 0, 520, 333]
    assert results["logsumexp"][[3, 5]].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(("m", "n", "dim"), [(0, 8, 0), (5, 0, 1)], ids=["M", "N"])
def test_reductions_over_nothing(device, m, n, dim):
    text = ", ".join(f"{kind}(accum, dim={dim})" for kind in KINDS[:5]) + ", sum(accum)"
    results = check(device, *Data().operands("f16", m, n, 16), text)
    np.testing.assert_equal([result.flat[0] for result in results], [0, np.nan, -np.inf, np.inf, -np.inf, 0])


def test_a_plan_that_reduces_rows_serves_any_number_of_them(device):
    data = Data()
    plan = None
    for m in (200, 0, 1, 129, 700):
        check(device, *data.operands("f16", m, 40, 32), "mean(accum, dim=0), max(accum)", plan=plan)
        plan = device.last_plan


NORMS = {
    "softmax": "softmax(accum * 4 + w, -1)",
    "rms_norm": "x = accum + C; x, x * rsqrt(mean(x * x, dim=-1, keepdim=True) + 1e-6) * w",
    "layer_norm": "x = accum - mean(accum, dim=1, keepdim=True); x / sqrt(mean(x**2, dim=1, keepdim=True) + 1e-5) * w",
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("n", [104, 1100])
def test_normalising_a_row(device, name, n):
    data = Data()
    inputs = {"w": data.normal("f32", n)} | ({"C": data.normal("bf16", 140, n)} if "C" in NORMS[name] else {})
    check(device, *data.operands("bf16", 140, n, 64), NORMS[name], **inputs)
    assert (device.last_plan.launches == 1) == (n == 104 or "_spread" in device.last_plan.kernel)


@pytest.mark.parametrize(
    "text",
    [
        "softmax(accum, 0)",
        "accum / max(abs(accum)) - mean(accum, dim=0) * sum(accum, dim=1, keepdim=True)",
        "mean(logsumexp(accum, dim=1) - sum(where(col_index() == target[:, None], accum, 0), dim=1))",
        "q = reshape(accum, (-1, 6, 32)); q * rsqrt(mean(q * q, dim=-1, keepdim=True))",
        "accum * rsqrt(mean(X * X, dim=-1, keepdim=True))",
    ],
    ids=["columns", "three_ways", "cross_entropy", "per_head", "of_an_input"],
)
def test_reductions_that_feed_arithmetic(device, text):
    data = Data()
    inputs = {"target": data.whole("i64", 150, low=0, high=191), "X": data.normal("f16", 150, 50)}
    check(device, *data.operands("f16", 150, 192, 64), text, **{k: v for k, v in inputs.items() if k in text})


def test_collapsing_each_two_by_two_block(device):
    data = Data()
    a, b = data.operands("i8", 128, 192, 64)
    result = check(device, a, b, "C + sum(reshape(accum, (-1, 2, 96, 2)), dim=[1, 3])", C=data.normal("i32", 64, 96))
    assert result.dtype == np.int32
    sliced = "C + accum[0::2, 0::2] + accum[0::2, 1::2] + accum[1::2, 0::2] + accum[1::2, 1::2]"
    check(device, a, b, sliced, C=data.normal("i32", 64, 96))
    assert not device.is_gpu or device.last_plan.workspace_bytes < 128 * 192 * 4
