"""What users receive: the exported symbols, `cmake --install`, and the wheel."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import epigemm
from devices import BUILD

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/c/linear"


def run(*command, cwd=None, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def symbols(path, *flags):
    return sorted(re.findall(r"^[0-9a-f]+ \w (\S+)$", run("nm", "--defined-only", *flags, path), re.MULTILINE))


def test_only_the_listed_names_are_exported():
    listed = (ROOT / "tests/project/exported_symbols.txt").read_text().split()
    header = (ROOT / "include/epigemm.h").read_text()
    assert sorted(re.findall(r"^EG_API [^(]*?(\w+)\(", header, re.MULTILINE)) == listed
    assert symbols(BUILD / "libepigemm.so", "--dynamic") == listed
    assert symbols(BUILD / "libepigemm.a", "--extern-only") == listed
    assert symbols(epigemm._native.__file__, "--dynamic") == ["PyInit__native"]


def test_the_type_stub_names_all_of_the_extension():
    stub = ast.parse((ROOT / "python/epigemm/_native.pyi").read_text())
    declared = {node.name for node in stub.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    declared |= {node.target.id for node in stub.body if isinstance(node, ast.AnnAssign)}
    assert declared == {name for name in dir(epigemm._native) if not name.startswith("__")}


def test_the_library_needs_only_the_c_runtime():
    needed = re.findall(r"NEEDED +(\S+?)\.so", run("objdump", "-p", BUILD / "libepigemm.so"))
    assert "libc" in needed
    assert all(name in ("libc", "libm", "libdl", "libpthread") or name.startswith("ld-") for name in needed), needed


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    path = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", path)
    return path


def test_the_c_example_builds_with_find_package(prefix, tmp_path):
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "linear")
    assert epigemm.__version__ in run(prefix / "bin/epigemm", "info")


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize("static", [False, True])
def test_the_c_example_builds_with_pkg_config(prefix, tmp_path, static):
    folder = next(prefix.rglob("epigemm.pc")).parent
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "epigemm"]
    flags = run(*query, PKG_CONFIG_PATH=str(folder)).split()
    flags = ["-l:libepigemm.a" if static and flag == "-lepigemm" else flag for flag in flags]
    run("cc", EXAMPLE / "linear.c", "-o", tmp_path / "linear", *flags)
    assert run(tmp_path / "linear", LD_LIBRARY_PATH="" if static else str(folder.parent))


def test_the_command_and_the_package_find_the_nvrtc_of_their_environment(tmp_path):
    # An empty file cannot be loaded, and the error names it.
    environment = tmp_path / "env [1]"
    packages = environment / "lib/python3.99/site-packages"
    (packages / "nvidia/cu13/lib").mkdir(parents=True)
    (packages / "nvidia/cu13/lib/libnvrtc.so.13").touch()
    (environment / "bin").mkdir()
    command = [shutil.copy(BUILD / "epigemm", environment / "bin"), "explain", "accum", "a=f16:8x8", "b=f16:8x8"]
    program = "import epigemm, numpy; epigemm.plan(*numpy.ones((2, 8, 8), 'e'), options={'target': 'sm_80'})"
    variables = {"PYTHONPATH": f"{BUILD}/python:{packages}", "EPIGEMM_CACHE_DIR": str(tmp_path), "EPIGEMM_NVRTC": ""}
    for words in ([*command, "--target=sm_80"], [sys.executable, "-c", program]):
        done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
        assert "python3.99/site-packages/nvidia/cu13/lib/libnvrtc.so.13" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_wheel_from_a_git_url_installs_and_brings_the_command(tmp_path):
    pytest.importorskip("scikit_build_core")
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", "--no-deps", "--no-cache-dir"]
    # Unoptimised, which compiles several times faster.
    settings = ["--no-build-isolation", "--config-settings=cmake.build-type=Debug"]
    run(*pip, "wheel", *offline, *settings, "git+" + ROOT.as_uri(), cwd=tmp_path)
    (wheel,) = tmp_path.glob("epigemm-*-cp310-abi3-*.whl")
    site = tmp_path / "site"
    run(*pip, "install", *offline, "--target", site, wheel)

    program = "import epigemm as e, numpy as n; print(e.__file__, e.gemm(*n.ones((2, 3, 3), 'f'), e.exp2).tolist())"
    printed = run(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=str(site))
    assert printed == f"{site}/epigemm/__init__.py {[[8.0] * 3] * 3}\n"
    assert (site / "epigemm/py.typed").exists()
    program = "from epigemm.cutlass.backend.utils import device; print(device.__file__)"
    assert run(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=str(site)).startswith(str(site))
    assert run(site / "bin/epigemm", "run", "relu(accum)", "a=f16:8x8", "b=f16:8x8", "--check", cwd=tmp_path)
