"""Tuning and the cache. On the stand-in driver, the environment says which kernel is fast and which is broken."""

import json
import os
import pty
import random
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import epigemm
import standin
from arrays import Data
from devices import BUILD
from reference import verify

FIXTURES = Path(__file__).parents[1] / "fixtures" / "tuning"
ON_CPU = ("accum + bias", "a=f32:24x32", "b=f32:32x16", "bias=f32:16", "--target=cpu")
ON_GPU = ("accum + bias", "a=bf16:24x32", "b=bf16:16x32:T", "bias=f32:16", "--target=sm_80")
FEW = (*ON_GPU, "--max-candidates=3")
needs_standin = standin.needs_build(BUILD)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch, kernels):
    """The file of stored results, in a new cache that shares only its kernels."""
    (tmp_path / "cache").mkdir(mode=0o700)
    (tmp_path / "cache" / "kernels").symlink_to(kernels)
    monkeypatch.setenv("EPIGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache" / "tuning" / "results.1"


def cli(*words, code=0, **variables):
    """Standard output, or the message if the command is to fail."""
    env = os.environ | standin.environment(BUILD) | variables
    done = subprocess.run([BUILD / "epigemm", *words], capture_output=True, text=True, env=env, check=False)
    assert (done.returncode, bool(done.stderr)) == (code, code != 0), done.stderr
    return done.stderr if code else done.stdout


def plan_of(*words, **variables):
    return json.loads(cli(*words, "--json", **variables))


def usable(plan):
    return [candidate["name"] for candidate in plan["candidates"] if not candidate["dropped"]]


def file_of(*results):
    """Format 1, from its documentation."""
    lines = ["epigemm tuning 1"]
    for fields in results:
        checksum = 0xCBF29CE484222325
        for byte in "\t".join(fields).encode():
            checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
        lines.append("\t".join([f"{checksum:016x}", *fields]))
    return "\n".join([*lines, f"end {len(results)}", ""])


def results_in(path):
    return [line.split("\t")[1:] for line in path.read_text().splitlines()[1:-1]]


def set_winner(store, name):
    (fields,) = results_in(store)
    store.write_text(file_of([*fields[:5], name, *fields[6:]]))


# ---- Choosing ----


@needs_standin
def test_the_fastest_wins_and_later_processes_use_it(store):
    default, _, last = usable(plan_of("explain", *FEW))
    assert not store.exists()
    text = cli("tune", *FEW, STANDIN_FAST=last)
    assert f"default: {default}, 10.00 us\nwinner:  {last}, 5.00 us (2.000x)" in text

    for words in (("explain", *ON_GPU), ("tune", *FEW), ("explain", *ON_GPU, "--max-candidates=1")):
        plan = plan_of(*words, STANDIN_FAST=default)
        assert (plan["kernel"], usable(plan)[0], plan["tuning"]["default_kernel"]) == (last, last, default)
        assert plan["trials"] == []
    assert "a stored result" in cli("explain", *ON_GPU)
    assert last in cli("run", *ON_GPU, "--check")
    ladder = plan_of("explain", *ON_GPU, "--max-m=32")
    assert ladder["kernel"] == last
    assert len(ladder["variants"]) > 1


@needs_standin
def test_a_result_serves_only_its_own_problem():
    cli("tune", *FEW)
    assert plan_of("explain", *ON_GPU)["tuning"]
    assert not plan_of("explain", *ON_GPU, STANDIN_PROCESSORS="7")["tuning"]
    assert not plan_of("explain", ON_GPU[0], "a=bf16:25x32", *ON_GPU[2:])["tuning"]
    for flag in ("--deny=gather", "--precise", "--batch-invariant"):
        assert not plan_of("explain", *ON_GPU, flag)["tuning"]
    assert not plan_of("explain", *ON_GPU, EPIGEMM_DRIVER="/nonexistent")["tuning"]


def test_metadata_are_part_of_the_problem(store):
    plain = ("accum", "a=f16:24x128", "b=u4:3x16x128:T", "--target=cpu")
    metadata = ("offsets=i32:3", "b.scale=f16:2x16", "b.zero=u8:2x16")
    cli("tune", *plain, *metadata)
    assert results_in(store)[0][2] == (
        "a=f16[24,128] b=u4[3,128,16]/[2048,1,128] b.scale=f16[2,16] b.block=64x1 b.zero=u8[2,16] offsets=i32[3]"
        " -> D=f16[24,16]"
    )
    assert plan_of("explain", *plain, *reversed(metadata))["tuning"]
    for others in ((), metadata[1:], metadata[:2], (*metadata, "b.block=96x1")):
        assert not plan_of("explain", *plain, *others)["tuning"]


@pytest.mark.parametrize(
    "line",
    [
        "a=bf16:37x320 b=u8:50x320:T b.scale=bf16:3x50 b.zero=u8:3x50",
        "a=u8:37x4096 b=u8:50x4096:T a.scale=f32:37x32 b.scale=f32:32x1",
        "a=e4m3:37x256 b=e4m3:4x50x256:T a.scale=f32:37x2 b.scale=f32:4x2x1 offsets=i32:4",
        "a=bf16:37x300 b=bf16:300x50 offsets=i32:4",
    ],
)
def test_sound_kernels_agree_on_scaled_and_grouped_products(line):
    trials = plan_of("tune", "accum, accum > 0", *line.split(), "--target=cpu")["trials"]
    assert trials and not any(trial["dropped"] for trial in trials)


@needs_standin
def test_scaled_experts_are_tuned_on_a_gpu():
    words = ("a=f16:24x64", "b=u4:3x16x64:T", "b.scale=f16:3x2x16", "offsets=i32:3", "--target=sm_80")
    plan = plan_of("tune", "accum", *words, "--max-candidates=2")
    assert [trial["dropped"] for trial in plan["trials"]] == [None, None]


@needs_standin
def test_a_wrong_kernel_is_dropped_however_fast():
    default, broken, _ = usable(plan_of("explain", *FEW))
    plan = plan_of("tune", *FEW, STANDIN_FAST=broken, STANDIN_BROKEN=broken)
    assert plan["kernel"] == default
    assert broken not in usable(plan)
    (dropped,) = (trial for trial in plan["trials"] if trial["dropped"])
    assert dropped["name"] == broken
    assert "disagrees with the default kernel: an element of D is" in dropped["dropped"]


@needs_standin
def test_a_wider_search_times_again():
    assert len(plan_of("tune", *ON_GPU, "--max-candidates=2")["trials"]) == 2
    assert len(plan_of("tune", *FEW)["trials"]) == 3
    assert plan_of("tune", *ON_GPU, "--max-candidates=2")["tuning"]["candidates"] == 3


def test_a_winner_that_is_no_candidate_is_ignored(store):
    default = plan_of("tune", *ON_CPU)["tuning"]["default_kernel"]
    set_winner(store, "cpu_retired")
    assert plan_of("explain", *ON_CPU)["kernel"] == default
    assert "the stored winner, cpu_retired, is not a candidate" in cli("explain", *ON_CPU)
    assert plan_of("tune", *ON_CPU)["trials"]
    assert "cpu_retired" not in store.read_text()


@needs_standin
def test_explain_says_why_tiles_do_not_fit():
    words = ("explain", "quantize(accum, e4m3, block=128)", "a=bf16:64x64", "b=bf16:256x64:T", "--deny=single")
    reasons = {candidate["dropped"] for candidate in plan_of(*words)["candidates"]} - {None}
    assert all(any(cause in reason for reason in reasons) for cause in ("registers", "blocks of the reduction", "deny"))
    assert cli(*words).count(": dropped: ") == len(reasons)


def test_refusals(store):
    assert "leave no kernel" in cli("tune", *ON_CPU, "--allow=nothing", code=2)
    assert "batch-invariant" in cli("tune", *ON_CPU, "--batch-invariant", code=2)
    assert "needs a GPU" in cli("tune", *ON_GPU, code=1, EPIGEMM_DRIVER="/nonexistent")
    assert "not tuned: under batch_invariant" in cli("explain", *ON_CPU, "--tune", "--batch-invariant")
    assert "no product" in cli("tune", "accum", "a=f32:0x4", "b=f32:4x4", "--target=cpu")
    assert not store.exists()


# ---- Python ----


@pytest.mark.parametrize(
    ("types", "text"),
    [
        (("f32", "f32"), "D = gelu(accum * s + x); return D, sum(D, dim=0), argmax(accum, dim=-1)"),
        (("bf16", "bf16"), "softmax(accum * s / x, -1)"),
        (("e4m3", "e5m2"), "quantize(silu(accum * s) * x, i8)"),
        (("i8", "i4"), "accum * s + x"),
    ],
)
def test_sound_kernels_agree_and_the_callers_arrays_are_untouched(types, text, capfd):
    data = Data(1)
    (a, b), x = data.operands(types, 37, 50, 70), np.linspace(1, 2, 100, dtype=np.float32)[::-2]
    plan = epigemm.plan(a, b, text, s=0.5, x=x)
    results = plan(a, b, s=0.5, x=x)
    out = tuple(np.ones_like(result) for result in (results if isinstance(results, tuple) else (results,)))
    tuned = epigemm.plan(a, b, text, out=out, options={"tune": True}, s=0.5, x=x)
    trials = json.loads(tuned.explain("json"))["trials"]
    assert sorted(trial["name"] for trial in trials if trial["microseconds"]) == sorted(plan.candidates)
    assert all((array == 1).all() for array in out)
    verify(tuned(a, b, s=0.5, x=x), a, b, text, on_gpu=False, s=0.5, x=x)
    assert capfd.readouterr() == ("", "")


def test_python_uses_the_commands_winner(store):
    slowest = usable(plan_of("explain", *ON_CPU))[-1]
    cli("tune", *ON_CPU)
    set_winner(store, slowest)
    a, b, bias = (np.ones(shape, np.float32) for shape in ((24, 32), (32, 16), 16))
    assert epigemm.plan(a, b, ON_CPU[0], bias=bias).kernel == slowest
    assert "tuned:" not in epigemm.plan(a, b, ON_CPU[0], bias=bias, options={"batch_invariant": True}).explain()


SCRIPT = "import epigemm, numpy; x = numpy.ones((8, 8), 'f4'); epigemm.gemm(x, x, options={'tune': True})"


@pytest.mark.parametrize("command", [(BUILD / "epigemm", "tune", *ON_CPU), (sys.executable, "-c", SCRIPT)])
def test_a_terminal_gets_a_bar(command):
    screen, terminal = pty.openpty()
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env, check=True)
    os.close(terminal)
    assert b"tuning: timing    [##" in os.read(screen, 4096)
    os.close(screen)


def test_an_interrupt_reaches_the_caller(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", types.SimpleNamespace(isatty=interrupt))
    with pytest.raises(KeyboardInterrupt):
        epigemm.plan(np.ones((8, 8), np.float32), np.ones((8, 8), np.float32), options={"tune": True})


@pytest.mark.gpu
@pytest.mark.devices("sm_90a")
def test_on_a_gpu(device):
    data = Data(2)
    (a, b), bias = data.operands("bf16", 200, 512, 1024), data.normal("f32", 512)
    text = "D = gelu(accum + bias); return D, sum(D, dim=-1)"
    results = device.gemm(a, b, text, options={"tune": True, "max_candidates": 4}, bias=bias)
    verify(results, a, b, text, on_gpu=True, bias=bias)
    tuned = json.loads(device.last_plan.explain("json"))
    assert [trial["dropped"] for trial in tuned["trials"]] == [None] * 4
    assert 0 < tuned["tuning"]["microseconds"] <= tuned["tuning"]["default_microseconds"]
    assert device.plan(a, b, text, bias=bias).kernel == tuned["kernel"] == tuned["tuning"]["kernel"]


# ---- The cache ----


def test_export_clear_and_import(store):
    assert cli("cache") == "0 tuning results\n"
    cli("tune", "F = accum\t# \\ é\nF + bias", *ON_CPU[1:])
    cli("tune", *ON_CPU)
    listed = cli("cache", "list")
    assert "a=f32[24,32] b=f32[32,16] bias=f32[16] -> D=f32[24,16]" in listed
    assert "F = accum\\x09# \\x5c \\xc3\\xa9\nF + bias\n" in listed
    assert "exported 2 tuning results" in cli("cache", "export", "saved")
    assert Path("saved").read_text() == file_of(*results_in(store))
    cli("cache", "clear", "tuning")
    assert cli("cache", "list") == "0 tuning results\n"
    for _ in range(2):
        assert "imported 2 tuning results" in cli("cache", "import", "saved")
        assert cli("cache", "list") == listed


@needs_standin
def test_clearing_deletes_only_the_caches_own_files(tmp_path):
    cache = tmp_path / "other"
    cli("tune", *ON_GPU, "--max-candidates=1", EPIGEMM_CACHE_DIR=str(cache))
    (cache / "kernels" / "notes.txt").write_text("mine")
    for part, left in ((["kernels"], {"notes.txt", "lock", "results.1"}), ([], {"notes.txt", "lock"})):
        cli("cache", "clear", *part, EPIGEMM_CACHE_DIR=str(cache))
        assert {path.name for path in cache.glob("*/*")} == left


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "not a file of tuning results"),
        (lambda text: text.replace("tuning 1", "tuning 2"), "not in format 1"),
        (lambda text: text[: text.index("end ")], "cut short"),
        (lambda text: text[:-20], "damaged at line 3"),
        (lambda text: text.replace("sm_80", "sm_86"), "damaged at line 3"),
        (lambda text: "".join(line for line in text.splitlines(True) if "sm_80" not in line), "damaged at line 3"),
        (lambda text: text + "more", "damaged at line 5"),
        (lambda text: text.replace("sm_80", "sm_86").replace("\n", "\r\n\r\n"), "damaged at line 5"),
        (lambda text: text.replace("\t", " \t"), "damaged at line 2"),
    ],
)
def test_a_bad_import_changes_nothing(store, damage, message):
    cli("tune", *ON_CPU)
    before = store.read_bytes()
    Path("bad").write_text(damage((FIXTURES / "exported").read_text()))
    assert message in cli("cache", "import", "bad", code=2)
    assert store.read_bytes() == before


@pytest.mark.parametrize("seed", range(12))
def test_an_import_survives_editors_and_checkouts(seed):
    choose = random.Random(seed).choice
    exported = (FIXTURES / "exported").read_text()
    text = ["", "\ufeff"][seed % 2] + choose(["", "\n", " \r\n"])
    for line in exported.splitlines():
        text += choose(["", "  "]) + line + choose(["", " ", "\t "]) + choose(["\n", "\r\n", "\r", "\r\n \n\n"])
    Path("edited").write_bytes((text if seed % 3 else text.rstrip()).encode())
    assert "imported 2 tuning results" in cli("cache", "import", "edited")
    cli("cache", "export", "again")
    assert Path("again").read_bytes() == exported.encode()


def test_an_import_in_utf16_is_named():
    Path("wide").write_text((FIXTURES / "exported").read_text(), "utf-16")
    assert "UTF-16" in cli("cache", "import", "wide", code=2)


def test_bad_commands():
    os.mkfifo("pipe")
    for words, message in (
        (["import", "absent"], "cannot read absent"),
        (["import", "pipe"], "not a regular file"),
        (["export", "pipe"], "not a regular file"),
        (["export", "absent/file"], "cannot write absent/file"),
        (["export"], "needs a file"),
        (["clear", "all"], "no part 'all'"),
        (["purge"], "no action 'purge'"),
    ):
        assert message in cli("cache", *words, code=2)


def test_damage_costs_only_its_own_result(store):
    cli("cache", "import", FIXTURES / "exported")
    store.write_text(store.read_text().replace("sm_80", "sm_86"))
    cli("tune", *ON_CPU)
    assert [fields[1] for fields in results_in(store)] == ["cpu", "cpu"]


def test_tuning_works_without_a_cache(tmp_path):
    (tmp_path / "file").touch()
    text = cli("tune", *ON_CPU, EPIGEMM_CACHE_DIR=str(tmp_path / "file"))
    assert "winner:  cpu_" in text
    assert "not stored: cannot write" in text


def test_racing_writers_lose_nothing(store):
    for i in range(12):
        Path(f"part{i}").write_text(file_of([f"GPU {i}", "sm_80", "", "", "accum", "x", "1", "y", "2", "2"]))
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda i: cli("cache", "import", f"part{i}"), range(12)))
    assert len(results_in(store)) == 12


@needs_standin
@pytest.mark.parametrize("kind", ["stored", "exported"])
def test_format_1_keeps_loading(store, kind):
    """These files were written by release 0.1.0, and are never to be written again."""
    if kind == "stored":
        store.parent.mkdir(mode=0o700)
        shutil.copy(FIXTURES / "results.1", store)
    else:
        cli("cache", "import", FIXTURES / "exported")
    assert cli("cache", "list").endswith("2 tuning results\n")
    (winner,) = (fields[5] for fields in results_in(store) if fields[1] == "sm_80")
    text = cli("explain", *ON_GPU)
    assert f"kernel: {winner}\n" in text or f"the stored winner, {winner}, is not a candidate" in text


@needs_standin
@pytest.mark.parametrize("more", [("b[1]=bf16:8x32:T",), ("a[1]=bf16:24x8", "b[1]=bf16:16x8:T")])
def test_lists_are_tuned_as_problems_of_their_own(more):
    words = ("accum", *FEW[1:3], *FEW[4:])
    cli("tune", *words, *more)
    assert "b[1]=bf16" in cli("cache", "list")
    assert plan_of("explain", *words, *more)["tuning"]
    assert not plan_of("explain", *words)["tuning"]
