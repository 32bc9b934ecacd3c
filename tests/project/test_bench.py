"""The benchmark, dry-run on the CPU at small sizes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import epigemm
from bench.workloads import KINDS, WORKLOADS

ROOT = Path(__file__).parents[2]


def test_every_workload_is_checked_and_timed(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    flags = ["--device=cpu", "--shrink=64", "--quick", "--peers=library"]
    files = ["--json", tmp_path / "run.json", "--plot", tmp_path / "run.png"]
    subprocess.run([sys.executable, "-m", "bench", *flags, *files], cwd=ROOT, check=True)
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert [result["workload"]["name"] for result in results] == [workload.name for workload in WORKLOADS]
    assert [result for result in results if result["failures"] or not result["microseconds"]] == []
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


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
        x.b_scales.scale[..., -1, -1] *= 2
    else:
        x.inputs["offsets"][:-1] += 1
    with pytest.raises(AssertionError, match="WRONG"):
        run_and_check()
