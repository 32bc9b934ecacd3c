"""Quantising the result per row and per block."""

import numpy as np
import pytest

from arrays import Data, assert_canaries_live, blank
from reference import check


@pytest.mark.parametrize(
    ("type_name", "block", "n"),
    [
        ("e4m3", None, 120),
        ("i8", None, 1100),
        ("e4m3", 128, 384),
        ("e5m2", 32, 200),
        ("i8", 128, 300),
        ("i8", 7, 45),
        ("bf16", 32, 72),
    ],
)
def test_codes_and_scales_are_exact(device, type_name, block, n):
    a, b = Data().operands("bf16", 140, n, 64, whole=True)
    a[3] = 0
    b[:, : n // 2] = 0
    q, scale = check(device, a, b, f"quantize(accum, {type_name}, block={block})")
    assert scale.shape == (140, -(-n // (block or n)))
    assert np.all(scale[3] == 1)
    assert np.all(q[3].astype(np.float32) == 0)


def test_a_short_last_block_touches_nothing_past_its_row(device):
    data = Data()
    out = blank("i8", 140, 208, pad=48), blank("f32", 140, 2)
    residual = data.whole("f16", 140, 208)
    check(device, *data.operands("f16", 140, 208, 64, whole=True), "quantize(accum + C, i8, 128)", out=out, C=residual)
    assert_canaries_live(out[0])


@pytest.mark.parametrize("m", [257, 3])
def test_gate_and_block_quantisation_are_one_launch_and_feed_the_next_product(device, m):
    data = Data()
    a, b = data.operands("e4m3", m, 768, 128, whole=True)
    text = "gate, up = chunk(accum * sa * sb, 2); Q, S = quantize(silu(gate) * up, e4m3, block=128)"
    inputs = {"sa": data.normal("f32", m, 1, scale=0.1), "sb": data.normal("f32", 768)}
    out = blank("e4m3", m, 384), blank("f32", m, 3, order="F")
    q, scale = check(device, a, b, text, out=out, **inputs)
    assert device.last_plan.launches == 1
    for buffer in out:
        assert_canaries_live(buffer)
    check(device, q[:, :128], b[:, :64], "accum * s", s=scale[:, :1])


def test_nan_stays_in_its_block(device):
    data = Data()
    x = data.normal("f32", 16, 256)
    x[2, 130] = np.nan
    a, b = np.zeros((16, 8), np.float16), np.zeros((8, 256), np.float16)
    q, scale = check(device, a, b, "quantize(accum + x, e4m3, block=128)", x=x)
    assert (np.isnan(q.astype(np.float32)).sum(), np.isnan(scale).sum()) == (128, 1)


def test_later_arithmetic_sees_the_rounded_codes(device):
    text = "q, s = quantize(accum, i8); sum(abs(q * s - accum), dim=-1), q"
    check(device, *Data().operands("f16", 70, 96, 64, whole=True, batch=(2,)), text)
