"""`epigemm.problem`, and `b` as a list."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import epigemm
from arrays import Data
from epigemm._problem import Declaration, Problem

X, W, BIAS = np.ones((70, 128), np.float16), np.ones((96, 128), np.float16), np.ones(96, np.float32)


def test_questions_need_neither_nvrtc_nor_a_driver():
    script = """if True:
        import numpy as np, epigemm
        x = np.empty((4096, 4096), np.float16)
        asked = epigemm.problem(x, x.T, lambda accum: epigemm.softmax(accum, -1), options={"target": "sm_90a"})
        older = asked.estimate("sm_80")
        print(asked, asked.candidates[0].family, older.candidates[0].family, older.launches)
        epigemm.plan(x, x.T, options={"target": "sm_90a"})
    """
    absent = {"EPIGEMM_NVRTC": "/nonexistent/libnvrtc.so", "EPIGEMM_DRIVER": "/nonexistent/libcuda.so.1"}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | absent, capture_output=True, text=True)
    assert done.stdout == "<epigemm.SizedProblem of D: f16[4096, 4096]> hopper mma 2\n", done.stderr
    assert "NVRTC" in done.stderr.splitlines()[-1]


def test_the_answers_are_the_plans(device):
    weights = epigemm.quantize_blocks(W, "u4", (1, 32), "f16").T
    arguments = X, weights, "y = alpha * accum + bias; return y[1:], max(y)"
    settings = {"bias": BIAS, "alpha": 2.0, "options": {"target": device.target}}
    asked, plan = epigemm.problem(*arguments, **settings), epigemm.plan(*arguments, **settings)
    estimate, details = asked.estimate(), json.loads(plan.explain("json"))
    assert asked.inputs == ("a", "b", "bias", "b.scale", "b.zero", "alpha")
    assert [output[:3] for output in asked.outputs] == [("D0", "f16", (69, 96)), ("D1", "f32", ())]
    assert (estimate.launches, estimate.workspace_bytes) == (plan.launches, plan.workspace_bytes)
    assert estimate.microseconds == pytest.approx(details["microseconds"], abs=1e-3)
    assert asked.candidates == plan.candidates
    for ours, theirs in zip(asked.candidates, plan.candidates, strict=True):
        assert vars(ours) == vars(theirs) | {"microseconds": pytest.approx(theirs.microseconds, abs=1e-3)}


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_fields_tell_candidates_apart_and_agree_with_their_names(target):
    a, b = np.empty((300, 4099), np.float16), np.empty((4000, 4099), np.float16).T
    candidates = epigemm.problem(a, b).estimate(target).candidates
    assert len({str(vars(each) | {"microseconds": 0}) for each in candidates}) == len(candidates) > 50
    for each in candidates:
        assert "_{}x{}x{}_".format(*each.tile) in each
        assert (each.swapped, each.k_split > 1, each.stream_k) == tuple(
            word in each for word in ("_swapped", "_split", "_streamk")
        )
    assert not vars(candidates[0]).keys() & dir(str)
    copy = pickle.loads(pickle.dumps(candidates[0]))
    assert (copy, vars(copy)) == (candidates[0], vars(candidates[0]))


def test_the_text_keeps_any_epilogue_and_needs_no_escape():
    comment = "".join(map(chr, [*range(1, 10), *range(14, 300)]))
    epilogue = f"# {comment} ??/ \U0001f600\naccum + é"
    text = Declaration(epilogue, ("é",)).text()
    assert json.dumps(text) == f'"{text}"'
    assert repr(text) == f"'{text}'"
    assert Problem.parse(text).declaration.epilogue == epilogue


@pytest.mark.parametrize("epilogue", ["accum + bias", lambda accum, bias: accum + bias + 0 * accum.shape[-1]])
def test_b_may_be_a_list_of_one(epilogue):
    a, b = Data().operands("f16", 20, 96, 32, whole=True)
    expected = (a.astype(np.float64) @ b.astype(np.float64) + BIAS).astype(np.float16)
    for parts in ([b], (b,)):
        np.testing.assert_array_equal(epigemm.gemm(a, parts, epilogue, bias=BIAS), expected)


@pytest.mark.parametrize("epilogue", ["accum + bias", lambda accum, bias: accum + bias + 0 * accum.shape[-1]])
def test_several_parts_are_a_problem_of_their_own(epilogue):
    parts = [W[:32].T, np.ascontiguousarray(W[32:].T)]
    assert epigemm.problem(X, parts, epilogue, bias=BIAS).outputs[0].shape == (70, 96)
    for _ in range(2):  # neither call is taken for the other
        assert epigemm.gemm(X, parts, epilogue, bias=BIAS).shape == (70, 96)
        assert epigemm.gemm(X, parts[:1], epilogue, bias=BIAS[:32]).shape == (70, 32)
    for count in (0, 9):
        with pytest.raises(epigemm.Error, match=f"b has {count} parts"):
            epigemm.gemm(X, [W.T] * count, epilogue, bias=np.ones(1))
