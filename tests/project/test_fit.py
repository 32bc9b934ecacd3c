"""The choice of kernel against the checked-in timings, and the programs that take and fit them. Nothing needs a GPU."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.fit import sample, score, solver, timings

ROOT = Path(__file__).parents[2]
RACES = timings.read(timings.CHECKED_IN)
KERNEL = "  sm90a_wgmma_bf16_nt_128x256x64_shared 25.31"


def run_fit(*arguments):
    return subprocess.run([sys.executable, "-m", "bench.fit", *arguments], cwd=ROOT, capture_output=True, text=True)


def write(path, *lines):
    path.write_text("".join(f"{line}\n" for line in (timings.FIRST_LINE, *lines)))
    return path


@pytest.fixture(scope="module")
def estimates():
    pytest.importorskip("torch")
    from bench.fit.model import estimates_for

    return {race.workload.name: estimates_for(race.workload) for race in RACES}


def class_of(workload):
    return "grouped" if workload.groups else "few rows" if workload.m <= sample.FEW_ROWS else "many rows"


# Measured: regrets of 1.2%, 3.0% and 2.8%, at worst 22.0%, 17.1% and 37.8%, and median errors of 5.1%, 13.3% and 11.1%.
@pytest.mark.parametrize(
    ("name", "mean_regret", "worst_regret", "median_error"),
    [("many rows", 1.015, 1.25, 1.06), ("few rows", 1.045, 1.30, 1.16), ("grouped", 1.034, 1.40, 1.12)],
)
def test_the_choice_is_near_the_fastest_kernel_timed(estimates, name, mean_regret, worst_regret, median_error):
    races = [race for race in RACES if class_of(race.workload) == name]
    result = score.score(races, [estimates[race.workload.name] for race in races])
    assert result.mean_regret < mean_regret
    assert result.worst_regret < worst_regret
    assert result.median_error < median_error
    assert result.untimed_choices <= len(races) // 20, "the timings no longer judge the choice; collect new ones"


def test_every_kernel_timed_is_still_a_candidate(estimates):
    lost = [(r.workload.name, x) for r in RACES for x in r.microseconds if x not in estimates[r.workload.name]]
    assert lost == []


def test_a_score_by_hand():
    workload = sample.workload_of("bf16-nt", "8x8x8")
    races = [timings.Race("card", workload, times) for times in ({"x": 12.1, "y": 10.0}, {"x": 4.0, "y": 8.0})]
    result = score.score(races, [{"x": 11.0, "y": 20.0}, {"z": 1.0, "x": 4.0, "y": 12.0}])
    assert (result.problems, result.timings, result.untimed_choices) == (2, 4, 1)
    assert (result.median_error, result.mean_regret, result.worst_regret) == pytest.approx((1.3, 1.1, 1.21))


def test_each_round_of_the_sample_has_every_kind():
    workloads = list(itertools.islice(sample.draw_workloads(7), 2 * len(sample.ROUND)))
    assert {workload.group for workload in workloads[: len(sample.ROUND)]} == set(sample.KINDS)
    assert {workload.group for workload in workloads[len(sample.ROUND) :]} == set(sample.KINDS)
    assert [sample.workload_of(workload.group, sample.shape_of(workload)) for workload in workloads] == workloads


def test_the_solver_recovers_constants_despite_an_outlier():
    sizes = np.geomspace(1, 1000, 200)
    times = 3 + sizes / 7
    times[50] *= 5

    def residuals_of(trials):
        return [np.log((launch + sizes / rate) / times) for launch, rate, _ in trials]

    found = solver.solve(residuals_of, np.array([1.0, 20.0, 5.0]), 20, lambda step, loss: None)
    assert found == pytest.approx([3, 7, 5], rel=0.01)


@pytest.mark.parametrize(
    "lines",
    [
        ["problem bf16-nt 8x8x8"],
        ["card H100", KERNEL],
        ["card H100", "problem nonesuch 8x8x8"],
        ["card H100", "problem bf16-nt 8x8"],
        ["card H100", "problem bf16-nt 8x8x8", "  kernel 0.00"],
        ["card H100", "problem bf16-nt 8x8x8", "  kernel"],
    ],
)
def test_a_wrong_line_is_named(tmp_path, lines):
    with pytest.raises(ValueError, match=rf"timings.txt:{len(lines) + 1}: expected"):
        timings.read(write(tmp_path / "timings.txt", *lines))


def test_two_cards_are_not_fitted_together(tmp_path):
    race = ["problem bf16-nt 8x8x8", KERNEL]
    result = run_fit("--timings", write(tmp_path / "timings.txt", "card H100", *race, "card H200", *race))
    assert result.returncode == 2
    assert "the timings are of H100 and H200" in result.stderr


def test_a_fit_varies_the_librarys_own_constants(tmp_path):
    pytest.importorskip("torch")
    race = next(race for race in RACES if race.workload.name == "bf16-nt-149x22016x1792")
    result = run_fit("--steps=2", "--timings", write(tmp_path / "timings.txt", *timings.lines_of(race, None)))
    assert result.returncode == 0, result.stderr
    printed = re.findall(r"EG_FITTED\((\w+), \S+\) +// was (\S+)", result.stdout)
    shipped = re.findall(r"^EG_FITTED\((\w+), (\S+)\)", (ROOT / "src/cuda/fitted.def").read_text(), re.MULTILINE)
    assert [(name, float(value)) for name, value in printed] == [(name, float(value)) for name, value in shipped]
    before, after = map(float, re.findall(r"^fitted, \w+ +1 +\d+ +([\d.]+)%", result.stdout, re.MULTILINE))
    assert after < before / 2


def test_collecting_on_the_cpu(tmp_path):
    pytest.importorskip("torch")
    path = tmp_path / "timings.txt"
    result = run_fit("collect", "--device=cpu", f"--problems={len(sample.ROUND)}", "--output", path)
    assert result.returncode == 0, result.stdout + result.stderr
    races = timings.read(path)
    assert sorted(race.workload.group for race in races) == sorted(sample.ROUND)
    assert {race.card for race in races} == {"CPU"}
    assert all(any(kernel.startswith("cpu_portable") for kernel in race.microseconds) for race in races)
