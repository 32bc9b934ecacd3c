"""The CUTLASS layer's PyTorch extensions, and the programs in its manual."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import epigemm
import epigemm.cutlass as cutlass
from cutlass_support import ROW_MAJOR, assert_equal, cpu_only, product, torch, wide
from cutlass_support import bench_fixture as bench_fixture
from cutlass_support import emitting_fixture as emitting_fixture
from installing import pip_install
from reference import check

hopper = pytest.mark.devices("sm_90a")


def row_scale(accum, scale):
    D = scale * accum
    return D


@pytest.mark.devices("sm_90a", "sm_80")
def test_an_emitted_visitor_gives_the_same_bits(bench, emitting, tmp_path):
    generator = torch.Generator().manual_seed(1)
    a, b, scale = (torch.randn(8, n, generator=generator).half().to(bench.where) for n in (8, 8, 1))
    d = bench.blank(8, 8)
    plan = bench.visit(row_scale, a, b, scale=scale, D=d)
    torch.testing.assert_close(wide(d), wide(scale) * product(a, b), rtol=2**-10, atol=1e-5)
    module = cutlass.emit.pytorch(plan.construct(), name="row_scale", cc=plan.cc, sourcedir=tmp_path, jit=True)
    assert torch.equal(module.run(a, b, scale=scale).view(torch.int16), d.view(torch.int16))
    given = bench.blank(8, 8)
    module.run(a, b, scale=scale, D=given)
    assert torch.equal(given, d)
    with pytest.raises(TypeError, match="lacks scale"):
        module.run(a, b)


@cpu_only
def test_a_row_scale_on_the_cpu(bench):
    a, b, scale, d = bench.whole(8, 8), bench.whole(8, 8), bench.whole(8, 1), bench.blank(8, 8)
    plan = bench.visit(row_scale, a, b, scale=scale, D=d)
    assert_equal(d, wide(scale) * product(a, b))
    assert plan.construct({"stages": 3}).tile_description.stages == 3


@hopper
def test_an_emitted_gemm_serves_every_size(bench, emitting, tmp_path):
    plan = bench.gemm()
    plan.activation = "relu"
    plan.tile_description = {"threadblock_shape": [128, 128, 64]}
    module = cutlass.emit.pytorch(plan.construct(), "plain", plan.cc, True, tmp_path)
    for batch, m, n, k in (((), 70, 512, 64), ((), 1, 256, 8), ((2,), 9, 37, 21)):
        a, b, c = bench.whole(*batch, m, k), bench.whole(k, n), bench.whole(m, n)
        assert_equal(module.run(a, b), product(a, b).relu())
        d = module.run(a, b, c, 2.0, -1.0)
        assert_equal(d, (2 * product(a, b) - wide(c)).relu())
        assert d.is_contiguous()


@pytest.mark.devices("sm_80")
def test_an_emitted_group(bench, emitting, tmp_path):
    plan = bench.gemm(cutlass.GroupedGemm, element_C=cutlass.DataType.void, layout_B=cutlass.LayoutType.ColumnMajor)
    module = cutlass.emit.pytorch(plan.construct(), "group", plan.cc, True, tmp_path)
    a, b = [bench.whole(5, 16), bench.whole(40, 32)], [bench.whole(300, 16).t(), bench.whole(8, 32).t()]
    for x, y, d in zip(a, b, module.run(a, b, alpha=2.0), strict=True):
        assert_equal(d, 2 * product(x, y))


def visitor_operation():
    plan = cutlass.Gemm(element=torch.float16, layout=ROW_MAJOR)
    examples = {name: torch.empty(8, n).half() for name, n in (("accum", 8), ("scale", 1), ("D", 8))}
    plan.epilogue_visitor = cutlass.epilogue.trace(row_scale, examples)
    return plan.construct()


def test_bad_names_and_files_in_the_way_are_refused(tmp_path):
    (tmp_path / "mine.py").write_text("precious")
    for name, message in (("mine", "not as epigemm wrote it"), ("../up", "cannot name"), ("class", "cannot name")):
        with pytest.raises(epigemm.Error, match=message):
            cutlass.emit.pytorch(visitor_operation(), name, 80, sourcedir=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.py", "precious")]


@pytest.mark.slow
@pytest.mark.usefixtures("nvrtc")
def test_a_project_builds_and_installs_without_a_gpu(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    assert cutlass.emit.pytorch(visitor_operation(), "scaled", 80, sourcedir=project) is None
    module = cutlass.emit.pytorch(visitor_operation(), "scaled", 80, sourcedir=project, jit=True)
    assert list(inspect.signature(module.run).parameters) == ["A", "B", "inputs"]
    pip_install(project, site)
    program = (
        "import sys, torch; sys.modules['epigemm'] = None; import scaled; x = torch.empty(8, 8, device='meta').half();"
        "print(scaled.run(x[:5], x, scale=x[:5, :1]).shape)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=site, capture_output=True, text=True)
    assert done.stdout == "torch.Size([5, 8])\n", done.stderr


@cpu_only
def test_the_manual_runs(bench):
    """Its programs assert their own results. Those that start with a comment need a GPU or a process of their own."""
    manual = (Path(__file__).parents[2] / "docs/cutlass.md").read_text()
    names = {}
    for program in re.findall(r"```python\n([^#].*?)```", manual, re.DOTALL):
        exec(program, names)
    spellings = re.findall(r"^\|.*\| `([^`]+)` \|$", manual.partition("## C++ visitor trees")[2], re.MULTILINE)
    assert len(spellings) > 10
    inputs = {name: names[name] for name in ("C", "aux", "bias")}
    inputs |= {"alpha": 2.0, "beta": 0.5, "v": names["aux"][0], "scale": 0.5}
    for text in spellings:
        check(
            bench.device,
            names["A"],
            names["B"],
            text,
            **{k: x for k, x in inputs.items() if re.search(rf"\b{k}\b", text)},
        )
