"""What the emitter writes, and that it builds and loads without epigemm. Nothing here needs a GPU."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import epigemm
from installing import pip_install

pytestmark = pytest.mark.usefixtures("nvrtc")

EPILOGUE = "unused = accum * spare; D = relu(accum * alpha + bias); return D, sum(D, dim=-1)"


def make_plan(epilogue=EPILOGUE, **options):
    a, w = np.zeros((64, 128), np.float16), np.zeros((96, 128), np.float16)
    inputs = {"alpha": 0.5, "bias": np.zeros(96, np.float16)} if epilogue == EPILOGUE else {}
    return epigemm.plan(a, w.T, epilogue, options={"target": "sm_90a", **options}, **inputs)


@pytest.fixture(scope="module")
def plan():
    return make_plan()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(*command, **arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, capture_output=True, text=True, check=False, env=environment, **arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_project_holds_its_kernels_and_says_its_format(plan, tmp_path):
    epigemm.emit.c(plan, "mlp", tmp_path / "new folder" / "é")
    files = contents(tmp_path / "new folder" / "é")
    stem = f"mlp_kernels/0_{plan.kernel}"
    assert files[f"{stem}.cubin"].startswith(b"\x7fELF")
    assert b".target sm_90a" in files[f"{stem}.ptx"] and b".loc" not in files[f"{stem}.ptx"]
    assert b"bias" in files[f"{stem}.cu"]
    for name in ("mlp.c", "mlp.h", f"{stem}.cu", f"{stem}.ptx"):
        assert re.match(rb"// Emitted by epigemm \S+, format 1\.\n", files[name])
    assert b"stderr" not in files["mlp.c"]


def test_debug_adds_line_information_and_printing(tmp_path):
    epigemm.emit.c(make_plan("accum", debug=True), "mlp", tmp_path)
    source = (tmp_path / "mlp.c").read_text()
    assert ".loc" in source and ".print_step = eg_print_step" in source
    run("cc", "-std=c11", "-fsyntax-only", "-Wall", "-Werror", "mlp.c", cwd=tmp_path)


def test_two_c_projects_link_into_one_program(plan, tmp_path):
    for name in ("first", "second"):
        epigemm.emit.c(plan, name, tmp_path)
        run("cc", "-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-c", f"{name}.c", cwd=tmp_path)
    exported = run("nm", "--defined-only", "--extern-only", "--format=just-symbols", "first.o", cwd=tmp_path).split()
    assert exported == [f"first_{end}" for end in ("last_error", "load", "output_info", "run", "workspace_size")]
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "first.h"\n#include "second.h"\n'
        "int main(void) {\n"
        "  first_run(&(eg_arguments){sizeof(eg_arguments)}, NULL, 0, NULL);\n"
        '  printf("%d|%s|%s", second_output_count, first_last_error(), second_last_error());\n'
        "}\n"
    )
    run("cc", "main.c", "first.o", "second.o", "-o", "main", "-ldl", "-lpthread", cwd=tmp_path)
    assert re.fullmatch(r"2\|the operand 'a' is missing[^|]*\|", run("./main", cwd=tmp_path))


@pytest.mark.parametrize("name", ["", "my-op", "3d", "../up", "a b", "é", 'x"; //', "x" * 101, "eg_plan", "class"])
def test_a_bad_name_is_refused(plan, tmp_path, name):
    with pytest.raises(epigemm.Error, match=r"not an identifier|reserved"):
        epigemm.emit.pytorch(plan, name, tmp_path)
    assert not contents(tmp_path)


def test_an_input_that_python_cannot_name_is_refused(tmp_path):
    with pytest.raises(epigemm.Error, match="'_op_' cannot be a parameter"):
        epigemm.emit.pytorch(make_plan("dead = _op_; accum"), "mlp", tmp_path)


def test_metadata_keep_clear_of_the_epilogues_names(plan, tmp_path):
    a, table = np.zeros((16, 128), np.float16), np.zeros((96, 2), np.float16)
    b = epigemm.scaled(np.zeros((96, 128), np.uint8), table, table, block=(1, 64)).T
    scaled = epigemm.plan(a, b, "dead = b_scale_; accum * b_scale", options={"target": "sm_90a"}, b_scale=0.5)
    epigemm.emit.pytorch(scaled, "mlp", tmp_path)
    module = (tmp_path / "mlp/__init__.py").read_text()
    assert "def run(a, b, *, b_scale, b_scale__, b_zero, b_scale_=None):" in module
    assert "input b_scale__: f16, rank 2, for blocks of [64, 1]" in module
    assert "input b.scale: f16, rank 2, for blocks of [64, 1]" in (tmp_path / "mlp/mlp.h").read_text()


def test_a_cpu_plan_is_refused(tmp_path):
    with pytest.raises(epigemm.Error, match="only a GPU plan"):
        epigemm.emit.c(make_plan("accum", target="cpu"), "mlp", tmp_path)


@pytest.mark.parametrize("path", ["setup.py", "mlp/__init__.py", "mlp/mlp.c", "mlp/mlp_torch.manifest"])
def test_someone_elses_file_stops_the_export(plan, tmp_path, path):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text("mine")
    with pytest.raises(epigemm.Error, match=re.escape(path)):
        epigemm.emit.pytorch(plan, "mlp", tmp_path)
    assert contents(tmp_path) == {path: b"mine"}


def test_exporting_again_replaces_only_unedited_files(plan, tmp_path):
    other = make_plan("accum", debug=True)
    epigemm.emit.c(other, "mlp", tmp_path / "fresh")
    again = tmp_path / "again"
    epigemm.emit.c(plan, "mlp", again)
    (again / "mlp_kernels/notes.txt").write_text("mine")
    epigemm.emit.c(other, "mlp", again)
    assert contents(again) == {**contents(tmp_path / "fresh"), "mlp_kernels/notes.txt": b"mine"}

    with (again / "mlp.h").open("a") as header:
        header.write("// an edit\n")
    before = contents(again)
    with pytest.raises(epigemm.Error, match=r"mlp\.h"):
        epigemm.emit.c(plan, "mlp", again)
    assert contents(again) == before


def test_a_directory_that_cannot_be_made_is_named(plan, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises((epigemm.Error, OSError), match=r"cannot write .*file"):
        epigemm.emit.c(plan, "mlp", tmp_path / "file")


def test_jit_needs_no_gpu_and_shapes_stay_symbolic(plan, tmp_path):
    torch = pytest.importorskip("torch")
    module = epigemm.emit.pytorch(plan, "mlp", tmp_path, jit=True)
    a, b, bias = (torch.zeros(shape, dtype=torch.float16) for shape in ((5, 32), (32, 96), (96,)))
    with pytest.raises(RuntimeError, match="'a' must be a CUDA tensor"):
        module.run(a, b, alpha=2.0, bias=bias, spare=None)
    with pytest.raises(RuntimeError, match="no gradient"):
        module.run(a, b, alpha=2.0, bias=bias.clone().requires_grad_())
    with pytest.raises(TypeError, match="bias"):
        module.run(a, b, alpha=2.0)

    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda a, b, bias: module.run(a, b, alpha=2.0, bias=bias), tracing_mode="symbolic")(a, b, bias)
    rows = next(iter(graph.graph.nodes)).meta["val"].shape[0]
    d, total = next(node.meta["val"] for node in graph.graph.nodes if node.target == module.op)
    assert isinstance(rows, torch.SymInt) and not rows.node.expr.is_number
    assert [str(d.shape), str(total.shape)] == [f"torch.Size([{rows}, 96])", f"torch.Size([{rows}])"]
    assert (d.dtype, total.dtype) == (torch.float16, torch.float32)


@pytest.mark.slow
def test_pip_installs_modules_that_load_without_epigemm(plan, tmp_path):
    pytest.importorskip("torch")
    for name in ("first", "second"):
        epigemm.emit.pytorch(plan, name, tmp_path / "project")
    pip_install(tmp_path / "project", tmp_path / "site")
    script = """
import sys
sys.modules["epigemm"] = None
import first, second, torch
a, b, bias = (torch.zeros(shape, dtype=torch.float16, device="meta") for shape in ((5, 32), (32, 96), (96,)))
print(first.op != second.op, [list(x.shape) for x in second.run(a, b, alpha=1.0, bias=bias)])
print("libepigemm" in open("/proc/self/maps").read())
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path / "site").splitlines() == ["True [[5, 96], [5]]", "False"]
