"""The pages at the root and in docs/: every link leads somewhere, and the examples run."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import epigemm
import standin
from cutlass_support import bench_fixture as bench_fixture
from cutlass_support import emitting_fixture as emitting_fixture
from cutlass_support import torch
from devices import BUILD

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
STAND_INS = standin.environment(BUILD)


def examples(page, language):
    return [text for kind, text in BLOCK.findall(PAGES[page].read_text()) if kind == language]


def pages_with(language, *left_out):
    """The commands of performance.md are benchmarks, and never run."""
    return [page for page in PAGES if examples(page, language) and page not in ("performance.md", *left_out)]


def run(command, folder, **variables):
    """With a cache of its own, where a tuning result cannot change another test's kernel."""
    variables = os.environ | {"EPIGEMM_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": f"{BUILD}/python"} | variables
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# ---- Links ----


def prose(path):
    return BLOCK.sub("", path.read_text())


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    targets = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(path)))
    return [target for target in targets if "://" not in target]


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {str(path.relative_to(ROOT)) for path in PAGES.values()} - set(links(PAGES["README.md"])) == {"README.md"}


# ---- Shell and C ----


def run_shell(script, folder):
    """On the CPU, unless it chooses a target or a driver."""
    variables = STAND_INS | {"EPIGEMM_DRIVER": "/nonexistent/libcuda.so.1", "PATH": f"{BUILD}:{os.environ['PATH']}"}
    return run(["sh", "-ec", script], folder, **variables)


@standin.needs_build(BUILD)
@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("sh", "lowering.md"))
def test_shell_examples(page, tmp_path):
    for name, shape in {"x": (5, 7), "w": (6, 7), "b": (6,)}.items():
        np.save(tmp_path / name, np.ones(shape, np.float32))
    (tmp_path / "build").symlink_to(BUILD)
    for script in examples(page, "sh"):
        run_shell(script, tmp_path)


@standin.needs_build(BUILD)
def test_the_worked_example_quotes_what_explain_prints(tmp_path):
    assert examples("lowering.md", "text")
    printed = ""
    for kind, text in BLOCK.findall(PAGES["lowering.md"].read_text()):
        if kind == "sh":
            printed = run_shell(text, tmp_path)
        else:
            assert text in printed


C_PROGRAM = """
#include <epigemm.h>
#include <stdio.h>
#include <stdlib.h>

static void die(const char *message) {
  puts(message);
  exit(1);
}

static void *my_gpu_allocate(size_t bytes) {
  void *memory;
  if (eg_gpu_allocate(0, bytes + 1, &memory) != EG_OK) die(eg_last_error());
  return memory;
}

int main(void) {
  const int64_t m = 16, n = 32, k = 64;
  void *x = my_gpu_allocate(2 * m * k), *w = my_gpu_allocate(2 * n * k), *bias = my_gpu_allocate(4 * n);
  void *y = my_gpu_allocate(2 * m * n), *stream = NULL;
%s
}
"""


@standin.needs_build(BUILD)
def test_c_examples(tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM % "".join(examples("c.md", "c")))
    libraries = [BUILD / "libepigemm.a", "-lm", "-ldl", "-lpthread"]
    run(["cc", "-std=c11", "-Wall", "-Werror", f"-I{ROOT}/include", "main.c", *libraries], tmp_path)
    run(["./a.out"], tmp_path, **STAND_INS)


# ---- Python ----

# What a page's examples take for granted, and what follows each of them.
AROUND = {
    "README.md": ("import epigemm, torch; model = torch.nn.Sequential(torch.nn.Linear(8, 8))", ""),
    "cpu.md": ("import timeit; timeit.repeat = lambda call, **settings: [timeit.timeit(call, number=1)]", ""),
    "tuning.md": ("import epigemm, numpy; x = w = numpy.ones((8, 8), 'f'); bias = x[0]", ""),
    "pytorch.md": (
        "import epigemm, torch; torch.compiler.reset(); model = torch.nn.Linear(8, 8);"
        "x, weight, bias = torch.ones(4, 8, requires_grad=True), model.weight, model.bias",
        "assert torch.allclose(model(x), x @ weight.T + bias, atol=1e-5)",
    ),
}


# test_examples.py runs language.md, test_python_docs.py python.md, and test_cutlass_emit.py most of cutlass.md.
@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("python", "language.md", "python.md", "cutlass.md", "export.md"))
def test_python_examples(page, tmp_path):
    before, after = AROUND.get(page, ("", ""))
    program = "\n".join(f"{before}\n{example}{after}" for example in examples(page, "python"))
    run([sys.executable, "-c", program], tmp_path, TORCHINDUCTOR_VEC_ISA_OK="0", TORCHINDUCTOR_COMPILE_THREADS="1")


def test_the_example_that_installs_cutlass(tmp_path):
    (example,) = (text for text in examples("cutlass.md", "python") if "install()" in text)
    run([sys.executable, "-c", f"{example}from cutlass_cppgen import Gemm"], tmp_path)


def test_the_example_that_saves_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(examples("export.md", "python")[0], names)
    assert names["y"].shape == (100, 32)


@pytest.mark.devices("sm_90a")
def test_the_example_that_exports(bench, emitting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(epigemm, "plan", functools.partial(epigemm.plan, options=bench.device.options()))
    _, example = examples("export.md", "python")
    names = {}
    exec(example.replace('"cuda"', repr(bench.where)), names)
    x, w, bias, d = (names[name].double() for name in ("x", "w", "bias", "d"))
    torch.testing.assert_close(d, torch.nn.functional.gelu(0.5 * x @ w.T + bias), rtol=2**-7, atol=1e-3)


@pytest.mark.devices("sm_90a")
def test_the_example_that_emits_a_visitor(bench, emitting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *others = examples("cutlass.md", "python")
    (example,) = (text for text in others if "emit.pytorch" in text)
    names = {}
    exec(first, names)
    names |= {f"{name}_cuda": torch.from_numpy(names[name]).to(bench.where) for name in ("A", "B", "bias")}
    expected = names["D"]
    exec(example, names)
    np.testing.assert_array_equal(names["D"].cpu(), expected)
