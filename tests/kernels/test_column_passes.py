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
