"""Where the CUTLASS layer's tests run: on the CPU, on a GPU with CUDA tensors, or on the emulator with host ones."""

import os
import shlex
from pathlib import Path

import pytest

import epigemm.cutlass as cutlass
import standin
from epigemm._arrays import gpu as _gpu

torch = pytest.importorskip("torch")

ROW_MAJOR = cutlass.LayoutType.RowMajor
cpu_only = pytest.mark.devices("cpu")
cpu_and_hopper = pytest.mark.devices("cpu", "sm_90a")


class Bench:
    def __init__(self, device):
        self.device = device
        self.cc = int(device.target[3:5]) if device.is_gpu else None
        self.where = "cuda" if device.is_gpu and not device.emulated else "cpu"
        self.generator = torch.Generator().manual_seed(0)

    def whole(self, *shape, dtype=torch.float16):
        """Small integers, on which f16 arithmetic is exact."""
        return torch.randint(-3, 4, shape, generator=self.generator).to(dtype).to(self.where)

    def blank(self, *shape, dtype=torch.float16):
        return torch.full(shape, torch.nan, dtype=dtype, device=self.where)

    def gemm(self, kind=cutlass.Gemm, **settings):
        return kind(**{"element": torch.float16, "layout": ROW_MAJOR, "cc": self.cc, **settings})

    def run(self, plan, *args, **kwargs):
        arguments = plan.run(*args, **kwargs)
        kernels = [native.kernel for native in arguments.plans]
        assert all(kernel.startswith(self.device.prefix) for kernel in kernels), kernels
        return arguments

    def visit(self, function, a, b, accum=None, **arguments):
        """Traces the function with these arguments as its examples, and runs it."""
        shape = accum or (*a.shape[:-1], b.shape[-1])
        example = cutlass.Tensor(element=torch.float32, shape=shape, layout_tag=ROW_MAJOR)
        plan = self.gemm()
        plan.epilogue_visitor = cutlass.epilogue.trace(function, {"accum": example, **arguments})
        self.run(plan, a, b, arguments.get("C", arguments.get("D")), arguments.get("D"), visitor_args=arguments)
        return plan


@pytest.fixture(name="bench")
def bench_fixture(device, monkeypatch):
    if not device.is_gpu:
        monkeypatch.setattr(_gpu, "target", lambda gpu: "")
    elif not device.emulated and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that can use the GPU")
    return Bench(device)


@pytest.fixture(name="emitting")
def emitting_fixture(bench, monkeypatch):
    """On the emulator, an emitted operator takes CPU tensors for CUDA ones."""
    if not bench.device.emulated:
        yield
        return
    monkeypatch.setenv(
        "CC", shlex.join(["cc", "-Wl,--wrap=dlsym", str(Path(__file__).parents[1] / "export/pretend_cuda.c")])
    )
    driver = standin.load(os.environ["EPIGEMM_DRIVER"])
    driver.standin_adopt(4096, 1 << 56, 0)
    yield
    driver.standin_release(4096)


def wide(x):
    return torch.as_tensor(x).cpu().double()


def product(a, b):
    return wide(a) @ wide(b)


def assert_equal(result, exact):
    """The result is the float64 value, rounded once."""
    torch.testing.assert_close(wide(result), exact.cpu().to(torch.as_tensor(result).dtype).double(), rtol=0, atol=0)
