"""A row of up to 8192 columns is spread over a gang of blocks, which exchange its statistics through the workspace."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
import standin
from devices import processors
from spread_cases import EPILOGUES, arguments

pytestmark = pytest.mark.devices("sm_90a")

CLEAR_AND_PRODUCT = 2


def check(device, name, m, n, kernel, k=136, launches=CLEAR_AND_PRODUCT):
    a, b, inputs = arguments(name, m, n, k)
    reference.check(device, a, b, EPILOGUES[name], options={"allow": kernel + "_gang$"}, **inputs)
    assert re.search(kernel + "_gang$", device.last_plan.kernel)
    assert device.last_plan.launches == launches, device.last_plan.explain()


@pytest.mark.parametrize(
    ("name", "n", "kernel"),
    [
        ("layer norm and statistics", 512, "128x256x64_shared_pairm_spread2"),
        ("layer norm", 328, "128x128x64_pingpong_pairn_spread3"),
        ("softmax", 257, "128x96x64_shared_spread3"),
        ("quantize", 720, "128x128x64_pingpong_spread6"),
        ("gated norm", 1024, "128x256x64_shared_pairn_spread4"),
    ],
)
def test_a_wide_row_is_reduced_in_the_products_launch(device, name, n, kernel):
    check(device, name, 300, n, kernel)


@pytest.mark.parametrize(
    ("name", "n", "kernel"),
    [
        ("rms norm", 4096, "128x256x64_shared_pairm_spread16"),
        ("layer norm", 2500, "128x128x64_pingpong_pairn_spread20"),
        ("softmax", 8192, "128x256x64_shared_spread32"),
    ],
)
def test_rows_may_be_wider_than_any_cluster(device, name, n, kernel):
    if processors() < 32:
        pytest.skip("too few multiprocessors")
    check(device, name, 1100, n, kernel, k=64)


def test_a_norms_backward_leaves_only_the_column_sums(device):
    check(device, "norm backward", 300, 328, "128x128x64_shared_spread3", launches=CLEAR_AND_PRODUCT + 1)


def test_each_gang_takes_many_tiles_and_the_launch_has_whole_gangs(device):
    check(device, "softmax", 64 * processors() + 5, 264, "64x80x64_pingpong_spread4", k=72)
    if device.emulated:
        driver = standin.load(os.environ["EPIGEMM_DRIVER"])
        assert driver.standin_launch_at(driver.standin_launch_count() - 1).contents.blocks == processors() // 4 * 4


def test_all_blocks_get_the_same_bits_in_every_batch(device):
    a, b, _ = arguments("rms norm", 3 * 70, 700, 64)
    text = "cast(sum(exp(accum), dim=-1, keepdim=True) + 0 * accum, f32)"
    b = np.stack([b, -b, b])
    sums = reference.check(device, a.reshape(3, 70, 64), b, text, options={"allow": "x128x64_shared_spread6_gang$"})
    assert (sums == sums[..., :1]).all()


def test_a_plan_with_max_m_serves_any_number_of_rows(device):
    a, b, inputs = arguments("rms norm", 200, 264, 64)
    options = {"max_m": 200, "allow": "128x96x64_shared_spread3_gang$"}
    plan = device.plan(a, b, EPILOGUES["rms norm"], options=options, **inputs)
    for m in (200, 0, 1):
        reference.check(device, a[:m], b, EPILOGUES["rms norm"], plan=plan, **inputs)


@pytest.mark.parametrize(
    ("sizes", "in_gang"), [((8192, 4096, 4096), True), ((16, 4096, 4096), False), ((8192, 8200, 4096), False)], ids=str
)
def test_gangs_are_chosen_only_where_they_pay_and_fit(sizes, in_gang):
    m, n, k = sizes
    a, b = np.empty((m, k), ml_dtypes.bfloat16), np.empty((n, k), ml_dtypes.bfloat16).T
    problem = epigemm.problem(a, b, EPILOGUES["rms norm"], weight=np.empty(n, a.dtype))
    assert problem.estimate("sm_90a").candidates[0].endswith("_gang") == in_gang
