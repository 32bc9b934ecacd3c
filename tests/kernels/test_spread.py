"""A row that is wider than a tile is spread over the blocks of a cluster, and reduced in the product's launch."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
import standin
from devices import processors
from epigemm._problem import TARGETS
from spread_cases import EPILOGUES, arguments

SHARED, PINGPONG = "128x{}x64_shared_spread{}", "128x{}x64_pingpong_spread{}"

pytestmark = pytest.mark.devices("sm_90a")


def check(device, name, m, n, kernel, k=136, launches=1, **options):
    a, b, inputs = arguments(name, m, n, k)
    results = reference.check(
        device, a, b, EPILOGUES[name], options={"allow": kernel + "$", "deny": "copied"} | options, **inputs
    )
    assert re.search(kernel + "$", device.last_plan.kernel)
    assert device.last_plan.launches == launches, device.last_plan.explain()
    return results


@pytest.mark.parametrize(
    ("name", "n", "kernel"),
    [
        ("layer norm", 384, SHARED.format(192, 2)),
        ("layer norm", 768, PINGPONG.format(192, "4_multicast")),
        ("layer norm and statistics", 768, SHARED.format(256, "3_multicast")),
        ("layer norm and statistics", 600, PINGPONG.format(128, 5)),
        ("layer norm", 2048, SHARED.format(256, "8_multicast")),
        ("rms norm", 1024, PINGPONG.format(128, 8)),
        ("rms norm", 777, "256x128x64_shared_spread7_multicast"),
        ("softmax", 512, "64x256x64_pingpong_spread2_multicast"),
        ("softmax", 257, SHARED.format(96, 3)),
        ("quantize", 720, PINGPONG.format(128, "6_multicast")),
        ("gated norm", 640, SHARED.format(256, "3_multicast")),
        ("wide sum", 264, SHARED.format(64, 5)),
    ],
)
def test_a_wide_row_takes_one_launch(device, name, n, kernel):
    check(device, name, 300, n, kernel)


@pytest.mark.parametrize("kernel", [SHARED.format(128, "3_multicast"), PINGPONG.format(128, 3)])
def test_a_norms_backward_leaves_only_the_column_sums(device, kernel):
    check(device, "norm backward", 300, 328, kernel, launches=2)


@pytest.mark.parametrize("kernel", ["64x96x64_pingpong_spread3_multicast", SHARED.format(96, 3)])
@pytest.mark.parametrize("name", ["rms norm", "softmax"])
def test_each_cluster_takes_many_tiles(device, name, kernel):
    """With an odd number of rounds, tiles start at either mailbox."""
    check(device, name, 2 * 128 * processors() // 3 + 5, 264, kernel, k=72)


def test_no_more_clusters_are_launched_than_are_resident(device):
    if not device.emulated:
        pytest.skip("only the stand-in records launches")
    check(device, "rms norm", 700, 264, SHARED.format(192, 2), k=64)
    driver = standin.load(os.environ["EPIGEMM_DRIVER"])
    launch = driver.standin_launch_at(driver.standin_launch_count() - 1).contents
    assert launch.blocks == (processors() - 1) // 2 * 2  # the stand-in keeps one multiprocessor out of all clusters


TOP = "max({}, dim=-1, keepdim=True)"


@pytest.mark.parametrize(
    "text",
    [
        f"g, u = chunk(accum, 2); g * u - {TOP.format('g + u')}",
        f"h = accum[:, 0::2] * accum[:, 1::2]; h - {TOP.format('h')}",
        f"x = accum + res; return cast(x, f32), cast(x, bf16) - {TOP.format('cast(x, bf16)')}",
        f"x = cast(accum * 16, i32) + col_index(); (x - {TOP.format('x')}) * res",
        f"x = accum + res; y = x - {TOP.format('x')}; z = y * y - {TOP.format('y * y')}; z * {TOP.format('-z')} + x",
        f"y = accum - {TOP.format('accum')}; return y, argmax(y, dim=-1), sum(accum, dim=0)",
        "x = erf(tanh(sin(accum + res))) ** 3; cos(erf(x - logsumexp(x, dim=-1, keepdim=True)))",
    ],
    ids=["two needed", "pairs", "rounded", "integer", "chain", "column sums", "long"],
)
def test_later_sweeps_find_what_they_need(device, text):
    a, b, inputs = arguments("softmax", 70, 720, 64)
    inputs = inputs if "res" in text else {}
    options = {"allow": "_128x256x64_shared_spread3$"}
    reference.check(device, a, np.ascontiguousarray(b), text, options=options, **inputs)
    assert device.last_plan.launches == 1 + ("dim=0" in text)


def test_all_blocks_get_the_same_bits(device):
    a, b, _ = arguments("rms norm", 70, 1000, 64)
    text = "cast(sum(exp(accum), dim=-1, keepdim=True) + 0 * accum, f32)"
    sums = reference.check(device, a, b, text, options={"allow": "x128x64_shared_spread8$"})
    assert device.last_plan.launches == 1
    assert (sums == sums[:, :1]).all()


def test_the_residual_is_loaded_once_and_may_be_overwritten(device):
    a, b, inputs = arguments("layer norm", 150, 384, 64)
    options = {"allow": SHARED.format(128, 3) + "$"}
    reference.check(device, a, b, EPILOGUES["layer norm"], out=inputs["res"], options=options, **inputs)
    assert device.last_plan.launches == 1
    assert "#define CONFIG_LOAD_SWEEPS 1\n" in device.last_plan.source


def test_batches_and_integer_sums_are_spread(device):
    generator = np.random.default_rng(0)
    a, b = generator.integers(-3, 4, (3, 70, 128), np.int8), generator.integers(-3, 4, (3, 320, 128), np.int8)
    text = "x = accum * 0.125; x - max(x, dim=-1, keepdim=True)"
    reference.check(device, a, b.swapaxes(1, 2), text, options={"allow": "_spread3_multicast"})
    assert device.last_plan.launches == 1


def test_groups_of_rows_are_spread(device):
    a, b, _ = arguments("rms norm", 300, 3 * 320, 64)
    weights = b.T.reshape(3, 320, 64).swapaxes(1, 2)
    options = {"allow": "128x128x64_shared_spread3_multicast"}
    reference.check(
        device, a, weights, "softmax(accum, -1)", offsets=np.array([10, 10, 290], np.int32), options=options
    )
    assert device.last_plan.launches == 1


def test_a_plan_with_max_m_spreads_any_number_of_rows(device):
    a, b, inputs = arguments("rms norm", 200, 264, 64)
    plan = device.plan(a, b, EPILOGUES["rms norm"], options={"max_m": 200, "allow": SHARED.format(96, "3$")}, **inputs)
    assert plan.launches == 1
    for m in (0, 1, 200):
        reference.check(device, a[:m], b, EPILOGUES["rms norm"], plan=plan, **inputs)


# ---- The choice ----


def plan_for(m, n, k, **options):
    a, b = np.empty((m, k), ml_dtypes.bfloat16), np.empty((n, k), ml_dtypes.bfloat16).T
    options = {"target": "sm_90a"} | options
    return epigemm.plan(a, b, EPILOGUES["rms norm"], options=options, weight=np.empty(n, a.dtype))


@pytest.mark.parametrize(
    ("sizes", "options", "spreads"),
    [
        ((16384, 384, 384), {}, True),
        ((16, 2048, 4096), {}, False),
        ((16384, 2056, 768), {"deny": "_gang"}, False),
        ((16384, 768, 768), {"deny": "_spread"}, False),
        ((16384, 768, 768), {"batch_invariant": True}, False),
        ((16384, 768, 768), {"target": "sm_89"}, False),
    ],
    ids=str,
)
def test_rows_are_spread_only_where_that_pays_and_is_allowed(nvrtc, sizes, options, spreads):
    plan = plan_for(*sizes, **options)
    assert ("_spread" in plan.kernel, plan.launches) == (spreads, 1 if spreads else 2)


def test_both_ways_are_among_the_candidates(nvrtc):
    candidates = plan_for(16384, 768, 768).candidates
    assert {1, 3, 4} <= {candidate.spread for candidate in candidates}
    assert all(("_spread" in candidate) == (candidate.spread > 1) for candidate in candidates)
    assert len(plan_for(16384, 768, 768, max_candidates=3).candidates) == 3


def test_a_ladder_cuts_few_rows_and_spreads_many(nvrtc):
    source = plan_for(64, 768, 2048, max_m=16384, allow="64x128x64_single$|128x256x64_shared_spread3$").source
    assert all(kernel in source for kernel in ("_single", "_pass_reduce", "_spread3"))


def test_targets_tell_their_widest_row():
    assert (TARGETS["sm_90a"].widest_row, TARGETS["sm_80"].widest_row) == (8192, TARGETS["sm_80"].widest_tile)
