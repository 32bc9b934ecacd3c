"""Passes that reduce down columns: elementwise work on the same tensors joins them, and long columns are divided."""

import numpy as np
import pytest

from arrays import Data
from reference import check

UNUSED = (np.ones((1, 1), np.float32),) * 2


def inputs(*shape):
    data = Data()
    return {name: data.normal("bf16", *shape) for name in ("x", "g")}


@pytest.mark.parametrize(
    ("reduced", "shape", "launches"),
    [
        ("sum(d, dim=0)", (70, 40), 1),
        ("sum(d, dim=[0, 1]), mean(d * x, dim=[0, 1])", (3, 350, 72), 2),
        ("argmax(x, dim=0), logsumexp(d, dim=0)", (1030, 67), 3),
    ],
)
@pytest.mark.devices("cpu", "sm_90a")
def test_elementwise_work_joins_the_reduction(device, reduced, shape, launches):
    text = f"d = g * x; return cast(d, bf16), {reduced}"
    check(device, *UNUSED, text, **inputs(*shape))
    plan = device.last_plan
    assert plan.explain().count("load bf16 g") == 1
    assert not device.is_gpu or (plan.launches == launches and plan.kernels[0].endswith("_down"))
    for rows in 2, 2100:
        check(device, *UNUSED, text, plan=plan, **inputs(*shape[:-2], rows, shape[-1]))


@pytest.mark.devices("cpu", "sm_90a")
def test_the_halves_of_a_gate_and_an_output_in_the_place_of_an_input(device):
    given = inputs(1100, 80)
    text = "p, q = chunk(x, 2); d = concat([q * g[:, :40], p * g[:, :40]], -1); return cast(d, bf16), sum(d, dim=0)"
    check(device, *UNUSED, text, **given)
    assert not device.is_gpu or device.last_plan.launches == 1
    check(device, *UNUSED, "d = g * x; return cast(d, bf16), sum(d, dim=0)", out=(given["g"], None), **given)


@pytest.mark.parametrize(("shape", "patch"), [((136, 264), "8x8"), ((132, 264), "4x8"), ((33, 70), "")])
@pytest.mark.devices("cpu", "sm_90a")
def test_a_tensor_that_is_stored_both_ways_round_is_read_once(device, shape, patch):
    data, text = Data(), "return cast(x * per_row, e4m3), permute(cast(x * per_column, e4m3), (1, 0))"
    factors = {"per_row": data.normal("f32", shape[0], 1), "per_column": data.normal("f32", shape[1])}
    check(device, *UNUSED, text, x=data.normal("bf16", *shape), **factors)
    plan = device.last_plan
    assert plan.explain().count("load bf16 x") == 1
    assert not device.is_gpu or (plan.launches == 1 and f"_map_{patch}" in plan.kernel)


@pytest.mark.devices("cpu", "sm_90a")
def test_tiles_with_factors_for_their_rows_and_a_reduction_down_their_columns(device):
    text = """
        tiles = reshape(x, (-1, 128, 3, 128))
        turned = permute(tiles, (2, 3, 0, 1))
        peak = max(abs(turned), dim=-1, keepdim=True)
        return cast(turned * peak, e4m3), peak, cast(tiles * reshape(factor, (-1, 128, 3, 1)), e4m3)
    """
    data = Data()
    check(device, *UNUSED, text, x=data.normal("bf16", 256, 384), factor=data.normal("f32", 256, 3))
    assert device.last_plan.explain().count("load bf16") == 1
