"""Gates, and views of the product, of inputs and of outputs."""

import pytest

from arrays import Data, assert_canaries_live, blank
from reference import check

GATES = {
    "concatenated": "gate, up = chunk(accum * s + bias, 2); silu(gate) * up",
    "interleaved": "x = accum * s + bias; silu(x[..., 0::2]) * x[..., 1::2]",
}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("types", [("bf16", "bf16"), ("e4m3", "e4m3"), ("i8", "i4")], ids="-".join)
def test_a_gate_is_one_launch(device, gate, types):
    data = Data()
    for m in (150, 5):
        a, b = data.operands(types, m, 2 * 168, 96, whole=True)
        out = blank("bf16", m, 168)
        inputs = {"s": data.normal("f32", m, 1, scale=0.05), "bias": data.normal("bf16", 2 * 168)}
        check(device, a, b, GATES[gate], out=out, **inputs)
        assert_canaries_live(out)
        assert device.last_plan.launches == 1


@pytest.mark.parametrize("gate", GATES)
def test_a_gate_on_row_major_weights_of_odd_width(device, gate):
    data = Data()
    a, b = data.normal("f16", 70, 48), data.normal("f16", 48, 2 * 37)
    check(device, a, b, GATES[gate], s=0.25, bias=data.normal("f16", 2 * 37))


FOLDED = {
    "transposed": "permute(relu(accum), (1, 0))",
    "split_heads": "permute(reshape(accum + bias, (-1, 6, 32)), (1, 0, 2))",
    "split_sequences": "permute(reshape(accum, (-1, 50, 6, 32)), (0, 2, 1, 3))",
    "unflattened": "unflatten(unflatten(accum, 1, (-1, 32)) * bias[:32], 0, (3, 50))",
    "flattened_heads": "flatten(unflatten(accum, -1, (6, 32)) + unflatten(C, -1, (6, -1)), 1), flatten(accum)",
    "gate_keeping_its_input": "g, u = chunk(accum, 2); gelu(g) * u, accum",
    "three_parts": "q, k, v = chunk(accum + bias, 3); q * 0.125, k, v",
    "four_gates": "i, f, g, o = chunk(accum, 4); sigmoid(o) * tanh(sigmoid(f) + sigmoid(i) * tanh(g))",
    "rotary_halves": "x, y = chunk(accum, 2); c, s = chunk(C, 2); concat([x * c - y * s, y * c + x * s], -1)",
    "rotary_pairs": "x, y = accum[:, ::2], accum[:, 1::2]; reshape(stack([x * 0.6 - y * 0.8, y + x], -1), (-1, 192))",
    "window": "accum[10:-20, 8:168] + C[:120, 32:]",
    "transposed_input": "accum + permute(Ct, (1, 0))",
    "stacked": "stack([accum, accum * C], 0)",
}
OTHERS = {
    "reversed": "accum[::-1, ::-3] + bias[::3]",
    "neighbours": "accum[:, 1:] - accum[:, :-1], accum[1:] - accum[:-1]",
    "unequal_parts": "accum[:, :128], relu(accum[:, 128:160]), accum[:, 160:]",
    "single_elements": "accum[3], accum[:, -1], accum[-1, 5] * bias",
    "joined_inputs": "accum + concat([C[:, 100:], C[:, :100]], 1)",
    "appended_rows": "concat([C[:7], accum, bias[None]], 0) * 2",
    "flattened": "reshape(accum, (-1,))[5::7]",
    "regrouped": "reshape(permute(accum, (1, 0)), (-1, 64)) + bias[:64]",
    "square": "x = accum[:, :150]; x + permute(x, (1, 0))",
    "nothing": "accum[:, 5:5], accum[200:]",
}


def check_view(device, text):
    data = Data()
    inputs = {"C": data.normal("f16", 150, 192), "Ct": data.normal("f16", 192, 150), "bias": data.normal("f32", 192)}
    words = "".join(c if c.isalnum() else " " for c in text).split()
    check(device, *data.operands("f16", 150, 192, 64), text, **{name: x for name, x in inputs.items() if name in words})


@pytest.mark.parametrize("name", FOLDED)
def test_views_that_strides_express_cost_no_launch(device, name):
    check_view(device, FOLDED[name])
    assert device.last_plan.launches == 1


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_view_runs_too(device, name):
    check_view(device, OTHERS[name])


@pytest.mark.parametrize("shape", ["(-1, 16, 128)", "(24, 16, 128)"], ids=["free", "fixed"])
def test_an_input_that_is_a_three_dimensional_view_of_the_output(device, shape):
    data = Data()
    a, b = data.operands("bf16", 24 * 16, 128, 64)
    result = check(device, a, b, f"reshape(accum, {shape}) + X", X=data.normal("bf16", 24, 16, 128))
    assert result.shape == (24, 16, 128)
    assert device.last_plan.launches == 1


def test_a_plan_with_views_serves_other_sizes(device):
    data = Data()
    text = "reshape(accum, (-1, 2, 40))[:, 1] + accum[::2], accum[-3:], concat([accum, accum[1:]], 0)"
    plan = None
    for m in (64, 2, 0, 130):
        check(device, *data.operands("f16", m, 40, 32), text, plan=plan)
        plan = device.last_plan
