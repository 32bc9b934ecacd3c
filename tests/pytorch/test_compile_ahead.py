"""The pass compiles its calls' kernels in the background. The tensors are fake, and the GPU is the stand-in."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import epigemm
import standin
from devices import BUILD, GpuArray, GpuBuffer
from epigemm._native import Error
from epigemm._problem import Problem
from epigemm._torch.fusion import ahead, graph_pass


def model(x, stacked, bias, narrow):
    """Two equal layers, an explicit call, and an unaligned bias."""
    for w in stacked:
        x = F.gelu(F.linear(x, w, bias[:256]))
    return x, epigemm.gemm(x, narrow.T, "accum * scale + bias", scale=0.5, bias=bias[1:65])


def run_pass():
    with FakeTensorMode():
        shapes = (2048, 256), (2, 256, 256), (512,), (64, 256)
        arguments = [torch.empty(shape, dtype=torch.float16, device="cuda:0") for shape in shapes]
        graph = make_fx(model, select_decomp_table())(*arguments).graph
    with config.patch(joint_custom_post_pass=graph_pass.JointPass({}, True, None)):
        graph_pass.FusionPass({}, True, None)(graph)
    return graph.find_nodes(op="call_function", target=torch.ops.epigemm.gemm.default)


def wait():
    for worker in ahead._workers:
        worker.join()


def test_fake_tensors_start_nothing_where_cuda_is_not_in_use(monkeypatch):
    started = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(threading.Thread, "start", started.append)
    assert (len(run_pass()), started) == (3, [])


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_equal_layers_are_one_job_and_failures_are_left_to_the_call(monkeypatch):
    threads = []

    def fail(*_):
        threads.append(threading.current_thread().name)
        raise Error("there is no NVRTC")

    monkeypatch.setattr(Problem, "compile", fail)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    run_pass()
    wait()
    assert threads == ["epigemm-compile"] * 2


# ---- In a process of its own ----


def kernels():
    return sorted(path.name for path in Path(os.environ["EPIGEMM_CACHE_DIR"]).glob("*/*"))


def on_the_gpu(fake):
    buffer = GpuBuffer(fake.untyped_storage().nbytes())
    strides = tuple(2 * stride for stride in fake.stride())
    return GpuArray(buffer, buffer.address + 2 * fake.storage_offset(), np.dtype("f2"), tuple(fake.shape), strides)


def call_for_real(call):
    a, b, *others = (on_the_gpu(node.meta["val"]) for node in call.args[0])
    declaration = Problem.parse(call.args[-1]).declaration
    inputs = dict(zip(declaration.tensors, others, strict=True)) | dict.fromkeys(declaration.scalars, 0.5)
    epigemm.gemm(a, b, declaration.epilogue, out_dtype=declaration.options.out_dtype, **inputs)


def calls_after_a_fork():
    calls = run_pass()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    compiled = kernels()
    assert len(compiled) == 2
    assert epigemm._native.plan_cache_info()["plans_made"] == 0
    for call in calls:
        call_for_real(call)
    assert kernels() == compiled


def calls_at_once():
    for call in run_pass():
        call_for_real(call)
    wait()
    assert len(kernels()) == 2


def exit_at_once():
    run_pass()


@standin.needs_build(BUILD)
@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("scenario", [calls_after_a_fork, calls_at_once, exit_at_once])
def test_with_the_real_compiler(scenario, tmp_path):
    variables = {
        "EPIGEMM_DRIVER": standin.environment(BUILD)["EPIGEMM_DRIVER"],
        "EPIGEMM_CACHE_DIR": str(tmp_path),
        "EPIGEMM_THREADS": "2",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    script = f"import {Path(__file__).stem} as t; t.torch.cuda.is_initialized = lambda: True; t.{scenario.__name__}()"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, check=False)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr.decode()
