"""Sibling stages share one launch. The data are small whole numbers, so a misplaced element cannot hide."""

import json
import math
import os
import re

import ml_dtypes
import numpy as np
import pytest

import epigemm
import reference
from arrays import same_bits, transposed
from devices import processors
from joint_cases import ROTARY, ROTARY_WIDTH, rotary_arguments, whole
from kernel_cases import spread

pytestmark = pytest.mark.devices("sm_90a", "sm_89", "sm_80")
hopper = pytest.mark.devices("sm_90a")
BF16 = ml_dtypes.bfloat16
THREE = "return relu(accum[:, :160]), accum[:, 160:232] * 2, accum[:, 232:] + 1"


def launches(plan):
    return json.loads(plan.explain("json"))["launches"]


def stages_of_kernels(plan):
    return [(step["stage"], step["last_stage"]) for step in launches(plan)]


def bodies(plan):
    return [int(count) for count in re.findall(r"::params stages\d+\[(\d+)\]", plan.source)]


def check_rotary(device, plan, m, k):
    a, b, inputs = rotary_arguments(m, k)
    return reference.check(device, a, b, ROTARY, plan=plan, **inputs)


def test_q_k_and_v_are_one_launch_and_q_and_k_one_body(device):
    """Under a tile that is wider than k, their boxes would differ."""
    a, b, inputs = rotary_arguments(200, 136)
    plan = device.plan(a, b, ROTARY, options={"allow": "_64x64x", "deny": "_split"}, **inputs)
    assert (plan.launches, stages_of_kernels(plan), bodies(plan)) == (1, [(0, 2)], [2, 1])
    assert f"{plan.kernel} (stages 1 to 3)" in plan.explain()
    for m in (200, 1, 0, 333):
        check_rotary(device, plan, m, 136)


@pytest.mark.parametrize("m", [16, 300])
def test_forced_kernels_are_exact(device, m):
    a, b, inputs = rotary_arguments(m, 1032)
    count = int(os.environ.get("EPIGEMM_TEST_KERNELS", 4 if device.target == "sm_90a" else 2))
    for kernel in spread(m, device.plan(a, b, ROTARY, **inputs).candidates, count):
        plan = device.plan(a, b, ROTARY, options={"allow": f"^{kernel}$"}, **inputs)
        assert (plan.kernel, stages_of_kernels(plan)) == (kernel, [(0, 2)])
        rows, columns, depth = kernel.tile
        several_waves = math.ceil(2.5 * processors() / math.ceil(ROTARY_WIDTH / columns)) * rows - 3
        for sizes in [(m, 1032), (rows + 1, 0), (several_waves, depth + 8)]:
            check_rotary(device, plan, *sizes)


@hopper
@pytest.mark.parametrize(
    "kind", ["_shared_pairm$", "_pingpong_pairn$", "_pingpong$", "_swapped_split2$", "_pair._split2$"]
)
def test_each_kind_of_hopper_kernel_joins(device, kind):
    a, b, inputs = rotary_arguments(16 if "swapped" in kind else 136, 264)
    plan = device.plan(a, b, ROTARY, options={"allow": f"wgmma.*{kind}"}, **inputs)
    assert re.search(kind, plan.kernel)
    assert plan.launches == 1
    for m in (len(a), 96 * processors() + 5):
        check_rotary(device, plan, m, 264)


def test_split_mma_kernels_share_a_launch(device):
    a, b, inputs = rotary_arguments(9, 2056)
    plan = device.plan(a, b, ROTARY, options={"allow": "_mma_.*_split2$"}, **inputs)
    assert [step["name"] for step in launches(plan)] == [plan.kernel]
    for m in (9, 9, 70):
        check_rotary(device, plan, m, 2056)


@pytest.mark.parametrize(
    "text",
    [
        # The first stage's tiles must hold whole heads, and the second's need not; then the other way round.
        "q = reshape(accum[:, :256], (-1, 2, 128)); return q - max(q, dim=-1, keepdim=True), accum[:, 256:]",
        "q = reshape(accum[:, 72:], (-1, 2, 128)); return accum[:, :72], q - max(q, dim=-1, keepdim=True)",
        # Partial results take their size from each stage's own tile.
        "return sum(accum[:, :200], dim=0), max(accum[:, 200:], dim=0)",
        # The stages differ in their rows, and one of them can be empty.
        "return accum[:8] * 2, relu(accum[8:])",
        "g, u = chunk(accum[:, :256], 2); return g * u, cast(accum[:, 256:], i64)",
    ],
)
def test_unlike_stages_join(device, text):
    a, b = whole((150, 72), BF16), whole((328, 72), BF16).T
    options = {"allow": "wgmma" if device.target == "sm_90a" else "mma"}
    plan = device.plan(a, b, text, out_dtype="f32", options=options)
    assert stages_of_kernels(plan)[0] == (0, 1)
    for m in (150, 8):
        reference.check(device, a[:m], b, text, plan=plan, out_dtype="f32")


def test_scaled_weights_join(device):
    a, scale = whole((16, 256), BF16), np.abs(whole((328, 2), BF16)) + BF16(1)
    b = transposed(epigemm.Scaled(whole((328, 256), np.int8), scale, None, (1, 128)))
    plan = device.plan(a, b, THREE, options={"allow": "_late" if device.target == "sm_90a" else "mma"})
    assert stages_of_kernels(plan) == [(0, 2)]
    reference.check(device, a, b, THREE, plan=plan)


@pytest.mark.parametrize("options", [{"max_m": 200}, {"batch_invariant": True}], ids=str)
def test_plans_for_varying_rows_join(device, options):
    a, b = whole((200, 72), BF16), whole((328, 72), BF16).T
    plan = device.plan(a[:40], b, THREE, options=options)
    assert plan.launches == 1
    for m in (3, 40, 200):
        reference.check(device, a[:m], b, THREE, plan=plan)


@hopper
def test_the_plan_cache_serves_varying_rows(device):
    a, b = whole((300, 72), BF16), whole((328, 72), BF16).T
    for m in (40, 3, 300, 17):
        results = epigemm.gemm(*device.put((a[:m], b)), THREE, options=device.options())
        reference.verify(device.get(results), a[:m], b, THREE, on_gpu=True)


@hopper
def test_tuning_races_whole_launches(device, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIGEMM_CACHE_DIR", str(tmp_path))
    a, b = whole((40, 72), BF16), whole((328, 72), BF16).T
    plan = device.plan(a, b, THREE, options={"tune": True, "max_candidates": 3})
    assert plan.launches == 1
    assert "\ntuning\n" in plan.explain()
    reference.check(device, a, b, THREE, plan=plan)


def test_batch_invariant_rows_have_the_same_bits_in_any_plan(device):
    a, b, inputs = rotary_arguments(300, 264)
    a = np.random.default_rng(0).standard_normal(a.shape).astype(BF16)
    options = {"batch_invariant": True}
    many = device.gemm(a, b, ROTARY, options=options, **inputs)
    few = device.gemm(a[:5], b, ROTARY, options=options, **{name: table[:5] for name, table in inputs.items()})
    assert device.last_plan.launches == 1
    assert all(same_bits(x[:5], y) for x, y in zip(many, few, strict=True))


def test_an_input_that_a_sibling_overwrites_is_copied_first(device):
    a, b, r = whole((70, 72), BF16), whole((200, 72), BF16).T, whole((70, 72), BF16)
    text = "return accum[:, :128] + r[:, :1], accum[:, 128:] + r"
    out = (np.zeros((70, 128), BF16), r)
    plan = device.plan(a, b, text, out=out, r=r)
    first, last = stages_of_kernels(plan)[-1]
    assert (first > 0, last) == (True, first + 1)
    reference.check(device, a, b, text, plan=plan, out=out, r=r)


# ---- Stages that stay apart ----


def assert_apart(plan, reason):
    assert re.search(f"apart from stage \\d, because .*{reason}", plan.explain())


@hopper
def test_stages_that_copy_an_operand_stay_apart(device):
    a, b = whole((70, 75), BF16), whole((328, 75), BF16).T
    plan = device.plan(a, b, THREE, options={"allow": "wgmma"})
    assert_apart(plan, "need other launches")
    reference.check(device, a, b, THREE, plan=plan)


def test_grouped_stages_stay_apart(device):
    a, b, offsets = whole((70, 72), BF16), whole((2, 328, 72), BF16).mT, np.array([30, 70], np.int32)
    reference.check(device, a, b, THREE, offsets=offsets)
    assert_apart(device.last_plan, "grouped")


@hopper
def test_stages_join_while_their_parameters_have_room(device):
    a, b = whole((70, 72), BF16), whole((328, 72), BF16).T
    text = "return " + ", ".join(
        f"accum[:, {part}] * {i}" for part in (":160", "160:232", "232:") for i in range(2, 10)
    )
    plan = device.plan(a, b, text, options={"allow": "wgmma"})
    assert len(stages_of_kernels(plan)) == 2
    assert_apart(plan, "no room for the parameters")
    reference.check(device, a, b, text, plan=plan)
