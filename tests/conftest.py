"""The `device` fixture, which runs a test on the CPU and on each GPU target, and the process's environment."""

import collections
import functools
import os
import re
import zlib

import numpy as np
import pytest

import epigemm
import standin
from devices import BUILD, GPU_TARGETS, Device, GpuDevice, why_no_gpu


def pytest_addoption(parser):
    parser.addoption("--devices", help="comma-separated targets for the device fixture, such as cpu,sm_90a")
    parser.addoption("--standin", action="store_true", help="run only the device tests, on the stand-in's emulator")
    parser.addoption("--one-target", action="store_true", help="with --standin, run each case on one of its targets")


def pytest_configure(config):
    os.environ.setdefault("EPIGEMM_CACHE_DIR", str(BUILD / "test-cache"))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if getattr(config.option, "numprocesses", None):
        # Workers inherit these; each would otherwise start a thread for every core.
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(name, "1")
        os.environ.setdefault("EPIGEMM_THREADS", "2")  # so that the CPU's plans are still tested on several
    if config.getoption("--standin"):
        os.environ.update(standin.environment(BUILD), EPIGEMM_CACHE_DIR=str(BUILD / "standin-cache"))


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    emulated = metafunc.config.getoption("--standin")
    chosen = metafunc.config.getoption("--devices")
    targets = chosen.split(",") if chosen else GPU_TARGETS if emulated else ["cpu", *GPU_TARGETS]
    if only := metafunc.definition.get_closest_marker("devices"):
        targets = [target for target in targets if target in only.args]
    if metafunc.definition.get_closest_marker("scaled_down") and not emulated:
        targets = [target for target in targets if target == "cpu"]
    real = {target: [] if emulated or target == "cpu" else [pytest.mark.gpu] for target in targets}
    metafunc.parametrize("device", [pytest.param(target, marks=real[target]) for target in targets], indirect=True)


def one_target_each(items):
    """The same choice every time. Hopper counts twice, since the other two share their main loop."""
    cases = collections.defaultdict(list)
    for item in items:
        target = str(item.callspec.params["device"])  # a test for the CPU alone has a placeholder here
        cases[item.nodeid.replace(target, "")] += [item] * (2 if target == "sm_90a" else 1)
    return [choices[zlib.crc32(name.encode()) % len(choices)] for name, choices in cases.items()]


@functools.cache
def uses_torch(path):
    return bool(re.search(r"\btorch\b", path.read_text(encoding="utf-8")))


def pytest_itemcollected(item):
    if uses_torch(item.path):
        item.add_marker("torch")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--standin"):
        emulated = [item for item in items if "device" in item.fixturenames and not item.get_closest_marker("gpu")]
        kept = set(one_target_each(emulated) if config.getoption("--one-target") else emulated)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session")
def nvrtc():
    """Skips the test if NVRTC is not installed, unless EPIGEMM_TEST_REQUIRE_NVRTC is set. Other errors fail it."""
    square = np.zeros((8, 8), np.float16)
    try:
        epigemm.plan(square, square, options={"target": "sm_80"})
    except epigemm.Error as error:
        if "needs NVRTC" not in str(error) or os.environ.get("EPIGEMM_TEST_REQUIRE_NVRTC"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def device(request):
    if request.param == "cpu":
        return Device()
    if reason := why_no_gpu(request.param):
        pytest.skip(f"needs a GPU: {reason}")
    return GpuDevice(request.param, emulated=request.config.getoption("--standin"))


@pytest.fixture
def fresh_compiler():
    """torch.compile runs its passes, rather than finding their result in a cache, and probes no instruction sets."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch._inductor.config.patch({"fx_graph_cache": False, "compile_threads": 1, "cpp.vec_isa_ok": False}):
        yield


@pytest.fixture
def plans_made():
    """A function that tells how many plans the library has made since it was last called, or since the test began."""
    counts = [epigemm._native.plan_cache_info()["plans_made"]]

    def since():
        counts.append(epigemm._native.plan_cache_info()["plans_made"])
        return counts[-1] - counts[-2]

    return since
