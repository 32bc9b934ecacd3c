"""The benchmark of whole models, dry-run on the CPU at tiny sizes."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from bench.models import accuracy, families, report, worker  # noqa: E402
from bench.models.job import Job  # noqa: E402
from bench.models.results import Result  # noqa: E402
from bench.models.steps import OUTPUT, Subject  # noqa: E402
from bench.models.workloads import EAGER, INDUCTOR, OURS, QUANTIZED, WORKLOADS  # noqa: E402
from compiling import QUICK_ENVIRONMENT  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_a_family_has_random_gains_and_biases(family):
    model, inputs = families.build(family)
    assert all(weight.std() > 0 for weight in model.parameters())
    assert model(**inputs).last_hidden_state.isfinite().all()


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_step_repeats_and_is_near_f32(workload):
    subject = Subject(workload.tiny(), "cpu")
    exact = subject.in_f32()
    step = subject.step(subject.model)
    got, result = step(), Result(workload)
    assert torch.equal(step()[OUTPUT], got[OUTPUT])
    accuracy.compare(dict.fromkeys([EAGER, INDUCTOR, OURS], got), exact.step(exact.model)(), result)
    assert 0 < result.output_error[OURS] < 0.03
    assert bool(result.gradient_error) == workload.trains
    assert result.failures == []


def test_a_scheme_is_compared_with_the_rivals_that_were_timed():
    by_name = {workload.name: workload for workload in QUANTIZED}
    assert all(by_name[name].sides == (INDUCTOR,) for workload in QUANTIZED for name, _ in workload.rivals)
    ours = Result(by_name["decode16-nf4"], microseconds={OURS: 100.0})
    others = [
        Result(by_name["decode16-bf16"], microseconds={INDUCTOR: 200.0}),
        Result(by_name["decode16-torchao-w4a16"]),
    ]
    assert report.line(ours, others) == "decode16-nf4: 2.000x decode16-bf16 (goal 2.10, missed), 100.0 us"
    layers = Subject(ours.workload.tiny(), "cpu").model.layers
    assert layers[0].mlp.up_proj.scheme == "nf4"


@pytest.mark.parametrize(
    ("name", "trained", "error"), [("train-fp8", "proj.weight", 0.15), ("lora-nf4", "lora_A", 0.03)]
)
def test_quantised_training_is_near_f32(name, trained, error):
    pytest.importorskip("peft")
    (workload,) = (each for each in QUANTIZED if each.name == name)
    subject, result = Subject(workload.tiny(), "cpu"), Result(workload)
    got, exact = subject.step(subject.model)(), subject.in_f32()
    accuracy.compare(dict.fromkeys([EAGER, OURS], got), exact.step(exact.model)(), result)
    assert any(trained in each for each in got) and error / 10 < result.gradient_error[OURS] < error


@pytest.mark.parametrize("damage", [float("nan"), 1.1])
def test_the_check_finds_one_small_wrong_gradient(damage):
    exact = {OUTPUT: torch.randn(64), "matrix": torch.randn(64, 64), "gain": torch.randn(8) / 1000}
    rounded = {name: x.bfloat16() for name, x in exact.items()}
    result = Result(WORKLOADS[0])
    accuracy.compare(
        {EAGER: rounded, INDUCTOR: rounded, OURS: rounded | {"gain": exact["gain"] * damage}}, exact, result
    )
    assert [failure.partition(",")[0] for failure in result.failures] == ["gain"]


@pytest.mark.slow
def test_a_workload_that_fails_or_dies_does_not_stop_the_others(tmp_path):
    unknown = replace(WORKLOADS[0].tiny(), family="unknown")
    job = Job(unknown, "cpu", {}, 1, 1, tmp_path, False, tmp_path / "lock")
    dead, failing, late = workers = [worker.Worker(job) for _ in range(3)]
    try:
        assert list(worker.run_stage("prepare", [late], 0)) == [late]
        dead.process.kill()
        assert list(worker.run_stage("prepare", workers, 600)) == [dead, failing]
    finally:
        worker.stop(workers)
    assert "did not end" in late.result.failures[0]
    assert "has died" in dead.result.failures[0]
    assert "KeyError: 'unknown'" in failing.result.failures[0]


@pytest.mark.slow
def test_a_model_is_checked_and_timed_under_both_back_ends(tmp_path):
    name, path = "llama-2048-prefill", tmp_path / "models.json"
    flags = ["--device=cpu", f"--only={name}", "--option=force=1", "--turns=1", f"--json={path}"]
    command = [sys.executable, "-m", "bench.models", *flags]
    text = subprocess.check_output(command, cwd=ROOT, env=os.environ | QUICK_ENVIRONMENT, text=True)
    assert "(goal 1.11" in text
    result = json.loads(path.read_text())[name]
    for figures in ("microseconds", "compile_seconds", "kernels"):
        assert set(result[figures]) == {INDUCTOR, OURS}
    assert result["decisions"]
    assert any("epigemm" in kernel for _, kernel in result["kernels"][OURS])
    assert not any("epigemm" in kernel for _, kernel in result["kernels"][INDUCTOR])
