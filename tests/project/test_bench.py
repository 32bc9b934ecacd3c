"""The benchmark, dry-run on the CPU at small sizes."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import epigemm
from bench.breadth import BREADTH_KINDS, draw_breadth
from bench.layers import draw_layers
from bench.workloads import KINDS, WORKLOADS

ROOT = Path(__file__).parents[2]


def test_every_workload_is_checked_and_timed(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    count = len(BREADTH_KINDS)
    workloads = WORKLOADS + draw_layers(5, count) + draw_breadth(5)
    groups = ",".join(dict.fromkeys(workload.group for workload in workloads))
    flags = ["--device=cpu", "--shrink=64", "--quick", "--peers=library", f"--group={groups}"]
    flags += ["--seed=5", f"--count={count}"]
    files = ["--json", tmp_path / "run.json", "--plot", tmp_path / "run.png"]
    subprocess.run([sys.executable, "-m", "bench", *flags, *files], cwd=ROOT, check=True)
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert sorted(result["workload"]["name"] for result in results) == sorted(workload.name for workload in workloads)
    assert [result for result in results if result["failures"] or not result["microseconds"]] == []
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("draw", [draw_layers, draw_breadth])
def test_a_seed_decides_the_cases(draw):
    assert draw(1) == draw(1)
    assert draw(1, 100)[: len(draw(1))] == draw(1)
    assert sum(one == other for one, other in zip(draw(1), draw(2), strict=True)) <= 2


def test_every_seed_has_every_kind():
    assert [workload.name.rpartition("-")[0] for workload in draw_breadth(3)] == list(BREADTH_KINDS)
    assert {workload.layout for workload in draw_layers(3)} == {"nt", "nn", "tn"}


@pytest.mark.parametrize("seed", range(3))
def test_every_drawn_case_has_a_kernel(seed):
    pytest.importorskip("torch")
    from bench import data

    for workload in draw_layers(seed) + draw_breadth(seed):
        x = data.make_arguments(workload, "cpu", filled=False)
        estimate = epigemm.problem(x.our_a, x.our_b, workload.epilogue, **x.inputs).estimate("sm_90a")
        assert estimate.candidates[0].startswith("sm90a_"), workload.name


def rows_of(path):
    return json.loads(path.read_text())["rows"]


def test_the_chain_is_checked_and_timed(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "bench.chain", "--layer=256x384", "--json", tmp_path / "run.json"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert [line.partition(",")[0] for line in printed.splitlines() if "TB/s" in line] == ["bf16-nt", "w4a16"]
    assert [set(row["microseconds"]) for row in rows_of(tmp_path / "run.json")] == [{"epigemm", "PyTorch"}, {"epigemm"}]


@pytest.mark.parametrize(
    ("name", "flags", "results"),
    [("loss", ["--shape=96x32x200", "--chunk-tokens=64"], [3]), ("gradients", ["--shape=96x64x32"], [4, 3])],
)
def test_training_steps_are_checked_and_timed(name, flags, results, monkeypatch, capsys, tmp_path):
    torch = pytest.importorskip("torch")
    from bench import training

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # Inductor's C++ compiler is slow
    monkeypatch.setattr(training.timing, "set_up_torch", lambda device: device)  # which would outlast the test
    monkeypatch.setattr(sys, "argv", [name, *flags, f"--json={tmp_path / 'run.json'}"])
    monkeypatch.setattr(training, "_REST_SECONDS", 0)
    importlib.import_module(f"bench.{name}").main()
    assert capsys.readouterr().out.count("errors of") == 2 * len(results)
    assert [len(row["errors"]["epigemm"]) for row in rows_of(tmp_path / "run.json")] == results


@pytest.mark.parametrize("damage", [float("nan"), 0.5])
def test_the_check_finds_one_wrong_element(damage):
    pytest.importorskip("torch")
    from bench import check, data

    workload = WORKLOADS[0].shrunk(32)
    wanted = check.reference(workload, data.make_arguments(workload, "cpu"))
    got = wanted[0].bfloat16()
    check.check_every_element(workload, [got], wanted)
    got[5, 7] += damage
    with pytest.raises(AssertionError, match=r"1 of \d+ elements, first at \(5, 7\)"):
        check.check_every_element(workload, [got], wanted)


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.block or kind.groups])
def test_the_check_finds_one_wrong_scale_or_offset(kind):
    pytest.importorskip("torch")
    from bench import check, data

    workload = KINDS[kind].resized("40x256x320", kind, "own")
    x = data.make_arguments(workload, "cpu")
    wanted = check.reference(workload, x)

    def run_and_check():
        check.check_every_element(workload, [epigemm.gemm(x.our_a, x.our_b, workload.epilogue, **x.inputs)], wanted)

    run_and_check()
    if workload.block:
        x.b_scales.scale[..., -1, -1] = 2 * x.b_scales.scale[..., -1, -1].float()
    else:
        x.inputs["offsets"][:-1] += 1
    with pytest.raises(AssertionError, match="WRONG"):
        run_and_check()
