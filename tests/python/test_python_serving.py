"""Calls whose sizes vary, and copies of plans. tests/c/test_serving.c has the choice of GPU kernels."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import epigemm
from arrays import Data
from devices import BUILD
from epigemm import _native
from reference import check


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


A, B, BIAS = integers(40, 64), integers(64, 12), integers(12)


def drop_plans():
    limit = _native.plan_cache_info()["limit"]
    _native.set_plan_cache_limit(0)
    assert _native.plan_cache_info()["plans"] == 0
    _native.set_plan_cache_limit(limit)


def test_a_repeated_call_plans_once_and_sees_new_values(plans_made):
    for step in range(3):
        np.testing.assert_array_equal(
            epigemm.gemm(A + step, B, "once * accum", once=step + 0.5), (A + step) @ B * (step + 0.5)
        )
    assert plans_made() == 1


@pytest.mark.parametrize(("options", "plans"), [({}, 2), ({"max_m": 16}, 1), ({"dynamic": True}, 1)])
@pytest.mark.parametrize("epilogue", ["accum + varying", lambda accum, varying: varying - accum * -1])
def test_few_plans_serve_every_m(plans_made, epilogue, options, plans):
    for m in (9, 2, 5, 40, 1, *range(10, 30)):
        found = epigemm.gemm(A[:m], B, epilogue, varying=BIAS, options=options)
        np.testing.assert_array_equal(found, A[:m] @ B + BIAS)
    assert plans_made() == plans


def test_batches_and_depths_vary_too(plans_made):
    for size in range(2, 20):
        x = integers(size, 21 - size, 64)
        np.testing.assert_array_equal(epigemm.gemm(x, B, "accum + 17"), x @ B + 17)
    assert plans_made() <= 3
    for tokens in range(2, 40):
        np.testing.assert_array_equal(
            epigemm.gemm(A[:tokens].T, A[:tokens], "accum + 17"), A[:tokens].T @ A[:tokens] + 17
        )
    assert plans_made() == 2


def test_an_epilogue_that_fixes_m_gets_a_plan_for_each():
    for m in (2, 4, 6, 8, 4):
        found = epigemm.gemm(A[:m], B, "reshape(accum, (2, -1, 12))[0]")
        np.testing.assert_array_equal(found, A[: m // 2] @ B)
        scales = epigemm.gemm(A[:m], B, "quantize(permute(accum, (1, 0)), e4m3, block=32)")[1]
        np.testing.assert_allclose(scales, np.abs(A[:m] @ B).max(0)[:, None] / 448, rtol=1e-6)


def test_a_stored_winner_still_serves_its_shape(tmp_path, monkeypatch, plans_made):
    monkeypatch.setenv("EPIGEMM_CACHE_DIR", str(tmp_path))
    text = "accum + 23"
    epigemm.plan(A[:7], B, text, options={"tune": True})
    for m in (3, 4, 5):
        epigemm.gemm(A[:m], B, text)
    plans_made()
    for m, plans in [(6, 0), (7, 1), (8, 0)]:
        np.testing.assert_array_equal(epigemm.gemm(A[:m], B, text), A[:m] @ B + 23)
        assert plans_made() == plans


@pytest.mark.parametrize("seed", range(3))
def test_a_call_keeps_its_bits(seed):
    random = np.random.default_rng(seed)
    x, w = random.standard_normal((2, 300, 96), np.float32), random.standard_normal((96, 3000), np.float32)
    text = f"y = accum * {seed + 2}; return sum(y, dim=-1), sum(y, dim=(0, 1)), logsumexp(y, dim=-2)"
    calls = [x[: random.integers(1, 3), : round(300 ** random.random()) : random.integers(1, 3)] for _ in range(12)]
    results = [epigemm.gemm(a, w, text) for a in calls]
    for _ in range(2):
        for index in random.permutation(len(calls)):
            for found, first in zip(epigemm.gemm(calls[index], w, text), results[index], strict=True):
                assert found.tobytes() == first.tobytes()
        drop_plans()


@pytest.mark.devices("sm_90a")
def test_shared_kernels_are_right_for_every_m(device, plans_made):
    data, options = Data(), device.options(allow="_(8|16|32)x64x128_single_swapped$")
    for step, m in enumerate((8, 30, 1, 9, 17, 70, 8)):
        a, b = data.operands("bf16", m, 64, 128)
        check(
            device, a, b, "accum * 29", plan=lambda *x, **more: epigemm.gemm(*x, "accum * 29", options=options, **more)
        )
        assert (plans_made() > 0) == (step < 2)


_THOUSAND_M = """
import os, numpy as np, epigemm
def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
a, w = np.ones((1000, 16), "f4"), np.ones((16, 128), "f4")
quantized = "x = accum * rsqrt(mean(accum * accum, dim=-1, keepdim=True)); quantize(x, e4m3, block=32)"
for epilogue in (quantized, lambda accum: epigemm.gelu(accum + w[0, 0])):
    epigemm.gemm(a, w, epilogue)
    before = megabytes()
    for m in range(1, 1000):
        epigemm.gemm(a[:m], w, epilogue)
    print(megabytes() - before)
"""


def test_a_thousand_m_take_little_memory():
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    growths = subprocess.check_output([sys.executable, "-c", _THOUSAND_M], env=environment).split()
    assert len(growths) == 2
    assert max(map(float, growths)) < 10


# ---- Copies ----


def shifted(accum, bias):
    return accum + bias


class Layer:
    def __init__(self):
        self.bias = BIAS.copy()
        self.plan = epigemm.plan(A, B, self.epilogue)

    def epilogue(self, accum):
        return accum + self.bias


def by_pickle(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, by_pickle])
@pytest.mark.parametrize("epilogue", ["accum + bias", shifted])
def test_a_plan_copies_and_pickles(duplicate, epilogue):
    packed = epigemm.pack_int4(B.T.astype(np.int8))
    b = epigemm.scaled(epigemm.int4(packed), np.full((12, 2), 2, np.float32), block=(1, 32)).T
    a, options = A.astype(np.float16), {"allow": "portable"}
    plan = epigemm.plan(a, b, epilogue, bias=BIAS, out_dtype="f32", options=options)
    twin = duplicate(plan)
    np.testing.assert_array_equal(twin(a[:7], b, bias=BIAS), A[:7] @ B * 2 + BIAS, strict=True)
    assert (twin.explain(), twin.workspace_bytes) == (plan.explain(), plan.workspace_bytes)
    assert "portable" in twin.kernel


@pytest.mark.parametrize("duplicate", [copy.deepcopy, by_pickle])
def test_a_copied_method_reads_its_own_object(duplicate):
    layer = Layer()
    twin = duplicate(layer)
    twin.bias += 1
    np.testing.assert_array_equal(twin.plan(A, B), A @ B + BIAS + 1)
    np.testing.assert_array_equal(layer.plan(A, B), A @ B + BIAS)


def stored_state(gpu):
    """Format 1, which later releases must read."""
    operands = [("a", 256, (40, 64), (64, 1)), ("b", 512, (64, 12), (12, 1))]
    inputs = tuple((name, "f32", gpu, *layout, None, None, (0, 0)) for name, *layout in operands)
    problem = "epigemm problem 1;a=plain;b=plain;epilogue=-accum;"
    return {"version": 1, "epilogue": "-accum", "problem": problem, "examples": (inputs, ())}


def test_a_pickle_is_a_stored_format():
    plan = epigemm.plan(A, B, "-accum")
    assert b"epigemm\nPlan" in pickle.dumps(plan, protocol=2)
    assert plan.__getstate__().keys() == stored_state(None).keys()
    for gpu in (None, 63):  # a plan for a GPU that is not here still serves the CPU
        plan = epigemm.Plan.__new__(epigemm.Plan)
        plan.__setstate__(stored_state(gpu))
        np.testing.assert_array_equal(plan(A, B), -A @ B)
    with pytest.raises(epigemm.Error, match="pickled in format 2"):
        plan.__setstate__({"version": 2})
