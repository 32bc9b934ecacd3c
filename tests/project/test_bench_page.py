"""The generator of the pages' figures, on invented runs that the benchmarks' own code writes."""

import dataclasses
import json

import pytest

from bench import record, report
from bench.models import report as model_report
from bench.models import results as model_results
from bench.models import workloads as models
from bench.page import __main__ as page
from bench.page import kept, performance, readme
from bench.results import COMPILE_TIME, HostFigure, Machine, Race, Result, Run, Settings
from bench.workloads import WORKLOADS

SETTINGS = Settings("cuda", "compiled", None, 5, 0.015, host=False)
PRODUCTS = {workload.name: workload for workload in WORKLOADS}
MODELS = {workload.name: workload for workload in models.WORKLOADS + models.QUANTIZED}
CUBE, SMALL_CUBE = "bf16-nt-4096x4096x4096", "bf16-nt-1024x1024x1024"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(page.products.plot, "draw", lambda bars, title, path: path.write_text(repr(bars)))
    (tmp_path / "docs").mkdir()
    for name, module in ("README.md", readme), ("docs/performance.md", performance):
        places = (f"<!-- generated: {place} -->\nstale\n<!-- end -->\n" for place in module.texts({}))
        (tmp_path / name).write_text("Prose.\n" + "".join(places))
    return tmp_path


def generate(root, *files):
    page.update(root, files)
    return (root / "README.md").read_text(), (root / "docs/performance.md").read_text()


def products(path, *results, host=(), card="Invented"):
    report.write_json(Run(SETTINGS, Machine(card, "PyTorch 0", 2e12, 4), list(results), list(host)), path)
    return path


def product(name, ours, peers, **others):
    return Result(PRODUCTS[name], microseconds=ours, peers=peers, compulsory_bytes=10**8, **others)


def model(name, failures=(), **times):
    kernels = {"epigemm": [(1.0, "bulky")]}
    return model_results.Result(MODELS[name], "Invented, PyTorch 0", 3, times, kernels=kernels, failures=list(failures))


def test_products(root):
    path = products(
        root / "run.json",
        product(CUBE, 100.0, {"cuBLAS": 200.0}),
        product(SMALL_CUBE, 10.0, {"cuBLAS": 5.0}),
        product("bf16-nt-1x28672x4096", 100.0, {}),
        product("swiglu", 100.0, {"eager": 300.0, "torch.compile": 150.0, "bare GEMM": 90.0}),
        product("row-scale", 10.0, {"eager": 90.0}),
        product("bias-gelu", 1.0, {"eager": 2.0}, failures={"epigemm": "WRONG"}),
        host=[HostFigure(COMPILE_TIME, 0.52, "worst 0.9", goal=1)],
    )
    front, text = generate(root, path)
    assert "| Invented, PyTorch 0, 4 cores | 5 | 15 | `torch.compile` for 1 of 2 | 2.00 |" in text
    assert "| `plain` | Plain 16-bit products | 2 | 1.00 | 0.50 |" in text
    assert "| `fused` | Fused epilogues | 1 | 1.50 | 1.50 |" in text
    assert f"| plain | {CUBE} | 100.0 | 1374 | cuBLAS | 200.0 | 2.00 |" in text
    assert "| 100.0 | 50% of copy |" in text
    assert "| 9.00† |" in text
    assert "in no table: `bias-gelu`." in text and text.count("bias-gelu") == 1
    assert f"| {SMALL_CUBE} | cuBLAS | 0.50 |" in text
    assert "| Compile a new epilogue, median s | 0.52 | worst 0.9 |" in text
    assert "| Geometric mean | 1.00 | 1.50 |\n| Worst | 0.50 | 1.50 |" in front
    assert f"{SMALL_CUBE}, at 0.50" in front and "compiles in 0.5 s" in front
    assert "`torch.compile`; not `max-autotune`" in front and "max-autotune" not in text
    assert "goal" not in (front + text).lower()
    assert "swiglu" in (root / "docs/performance.png").read_text()
    assert generate(root) == (front, text)


def test_models_with_rivals_missing(root):
    results = [
        model("llama-4096-prefill", epigemm=100.0, inductor=120.0),
        model("llama-2048-prefill", ["it is wrong"], epigemm=1.0, inductor=120.0),
        model("decode16-bf16", inductor=400.0),
        model("decode16-torchao-w4a16", inductor=180.0),
        model("decode16-w4a16", epigemm=200.0),
        model("decode16-fp8", epigemm=250.0),
        model("prefill-fp8", epigemm=70.0),
    ]
    model_report.write_json(results, root / "models.json")
    front, text = generate(root, root / "models.json")
    assert "| llama-4096-prefill | 2 | 8192 | 120 | 100 | 1.20 |" in text
    assert "| Decoding | 16 | `w4a16` | 200 | 2.00 | 0.90 |" in text
    assert f"| Decoding | 16 | `fp8` | 250 | 1.60 | {page.markdown.MISSING} |" in text
    assert "| decode16-w4a16 | Inductor, torchao | 0.90 |" in text
    assert "in no table: `llama-2048-prefill`." in text
    assert "| Prefill | Decoding, 4 bits | Decoding, 8 bits |" in front and "| Worst | 1.20 | 2.00 | 1.60 |" in front
    assert "bulky" not in (root / "bench/measured/models.json").read_text()


def test_the_small_benchmarks(root, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("bench.timing.name_and_versions", lambda device: ("Invented", "PyTorch 0"))
    step = Race("8x4x2", {"Inductor": 30.0, "epigemm": 20.0}, {"Inductor": 8.0, "epigemm": 2.0})
    record.write_rows("loss", SETTINGS, [step], root / "loss.json")
    record.write_rows("chain", SETTINGS, [Race("w4a16", {"epigemm": 2.0}, bytes_read=5 * 10**6)], root / "chain.json")
    on_host = dataclasses.replace(SETTINGS, host=True)
    record.write_rows("serving", on_host, [HostFigure("a call, us", 1234.5, goal=9)], root / "serving.json")
    _, text = generate(root, root / "loss.json", root / "chain.json", root / "serving.json")
    assert "| Loss, 8x4x2 | 30 | 20 | 1.50 | 8 | 2 |" in text
    assert "| w4a16 | 2.0 | 2.50 |" in text
    assert "| A call, µs | 1234 |" in text


def test_a_later_run_takes_the_rows_that_it_measured_again(root):
    first = product(CUBE, 100.0, {"cuBLAS": 200.0}), product(SMALL_CUBE, 10.0, {"cuBLAS": 5.0})
    generate(root, products(root / "first.json", *first))
    generate(root, products(root / "second.json", product(SMALL_CUBE, 4.0, {"cuBLAS": 5.0})))
    runs = kept.load(root / "bench/measured")
    assert {name: run.names for name, run in runs.items()} == {"first.json": {CUBE}, "second.json": {SMALL_CUBE}}
    generate(root, products(root / "third.json", *first))
    assert list(kept.load(root / "bench/measured")) == ["third.json"]


def test_what_is_refused_changes_nothing(root):
    good = products(root / "good.json", product(CUBE, 1.0, {}))
    (root / "newer.json").write_text(json.dumps({"version": 99}))
    for bad, message in (
        (products(root / "dry.json", product(CUBE, 1.0, {}), card="CPU"), "dry run on the CPU"),
        (root / "newer.json", "format 99"),
        (root / "README.md", "not as a benchmark writes it"),
        (products(root / "other/good.json"), "one name"),
    ):
        with pytest.raises(ValueError, match=message):
            generate(root, good, bad)
    assert not (root / "bench").exists()
    (root / "README.md").write_text("No place.\n")
    with pytest.raises(ValueError, match=r"README\.md: its places"):
        generate(root)


def test_the_pages_show_the_kept_runs():
    for path, text in page.pages(page.ROOT).items():
        assert path.read_text("utf-8") == text, f"run python -m bench.page, which rewrites {path.name}"
