"""Stream-K: tiles whose K several blocks share. The sizes follow the device, so that a GPU takes the same paths."""

import dataclasses
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import epigemm
from devices import GpuArray, GpuBuffer, GpuFramework, copy, processors
from epigemm._call import lookup
from kernel_cases import Case

pytestmark = pytest.mark.devices("sm_90a")

BLOCK_FP8 = {"a_scale": "f32:1x128", "b_scale": "f32:128x128"}


class Workspace:
    """Stands in for the allocator of workspaces, so that a test can fill one and look into it."""

    def __init__(self):
        self.array = None

    def take(self, size):
        if self.array is None or self.array.shape != (size,):
            buffer = GpuBuffer(size)
            self.array = GpuArray(buffer, buffer.address, np.dtype(np.uint8), (size,), (1,))
            self.fill(0xFF)
        return self.array

    def fill(self, contents):
        memory = np.empty(self.array.shape, np.uint8)
        memory[:] = contents
        copy(self.array.address, memory.ctypes.data, memory.size)

    def was_written(self, device):
        return (device.get(self.array) != 0xFF).any()


@pytest.fixture
def workspace(monkeypatch):
    own, usual = Workspace(), GpuFramework.allocator

    def allocator(self, shape, dtype, gpu):
        return (lambda: own.take(*shape)) if dtype == "u8" and len(shape) == 1 else usual(self, shape, dtype, gpu)

    monkeypatch.setattr(GpuFramework, "allocator", allocator)
    lookup._allocators.clear()
    yield own
    lookup._allocators.clear()


def sized(case, kernel):
    """The case with N a few of the kernel's tiles, and a function that gives the M for a share of one wave."""
    rows, columns = (int(size) for size in kernel.split("x")[:2])
    rows, columns = rows * (1 + ("pairm" in kernel)), columns * (1 + ("pairn" in kernel))
    clusters = processors() // (1 + ("pair" in kernel))
    across = max(clusters // 22, 1)

    def m_for(share):
        return math.ceil(share * clusters / across / math.prod(case.batch)) * rows - 3

    return dataclasses.replace(case, m=rows, n=across * columns - 8), m_for


def plan_for(device, case, kernel):
    a, b, inputs, _ = case.arguments()
    plan = device.plan(a, b, case.text, options={"allow": f"wgmma.*_{kernel}_streamk$"}, **inputs)
    assert plan.launches == 1 or case.epilogue == "reductions"  # passes join the tiles' results
    return plan


def check(device, case, plan, m, k=None):
    a, b, inputs, reference = case.arguments(m, k)
    results = device.run(plan, a, b, **inputs)
    for result, exact in zip(results if isinstance(results, tuple) else [results], reference(), strict=True):
        expected = exact.astype(result.dtype).astype(np.float64)
        np.testing.assert_array_equal(result.astype(np.float64), expected, f"{plan.kernel} with M = {m}, K = {k}")


KERNELS = [
    ("128x64x64_shared", Case("bf16", "nt", "residual", 0, 0, 4100)),
    ("64x64x64_pingpong_pairn", Case("f16", "tn", "vectors", 0, 0, 4100)),
    ("128x128x64_shared_pairm", Case("f16", "nt", "reductions", 0, 0, 4100)),
    ("64x64x128_pingpong", Case("i8", "nt", "reductions", 0, 0, 8200)),
    ("16x64x128_single_swapped", Case("bf16", "nt", "plain", 0, 0, 8200, batch=(2,))),
    ("128x128x128_shared", Case("e4m3", "nt", "narrow", 0, 0, 5000, **BLOCK_FP8)),
    ("32x128x128_shared_swapped", Case("f16 u4", "nt", "plain", 0, 0, 5000, b_scale="f16:1x64", zero="u8")),
    ("8x192x256_shared_swapped", Case("bf16 i4", "nt", "narrow", 0, 0, 8200, b_scale="bf16:1x128")),
]


@pytest.mark.parametrize(("kernel", "case"), KERNELS, ids=str)
def test_every_way_of_sharing_is_exact(device, workspace, kernel, case):
    """Partitions alone, with tails, tails alone, and those after a whole wave; then too little K to share."""
    case, m_for = sized(case, kernel)
    plan = plan_for(device, case, kernel)
    for share in (0.01, 0.3, 0.6, 1.6):
        check(device, case, plan, m_for(share))
        assert workspace.was_written(device), f"no tile was split at {share} waves"
        workspace.fill(0xFF)
    for m, k in ((m_for(1.6), 40), (5, 0)):
        check(device, case, plan, m, k)


GROUPED = [
    ("64x64x64_pingpong", Case("bf16", "nt", "experts", 200, 56, 6000, groups="m")),
    ("16x128x128_shared_swapped", Case("e4m3", "nt", "narrow", 40, 120, 9000, groups="m", **BLOCK_FP8)),
    ("64x64x64_pingpong", Case("bf16", "tn", "experts", 60, 56, 30000, groups="k")),
]


@pytest.mark.parametrize(("kernel", "case"), GROUPED, ids=str)
def test_groups(device, workspace, kernel, case):
    plan = plan_for(device, case, kernel)
    splits = 0
    for m in (1, 9, 70, 130, case.m):
        check(device, case, plan, m)
        splits += workspace.was_written(device)
        workspace.fill(0xFF)
    assert splits > 1


def test_the_bits_depend_neither_on_the_workspace_nor_on_who_is_last(device, workspace):
    """The emulator runs the blocks in another order each time."""
    generator = np.random.default_rng(0)
    a = generator.standard_normal((64 * max(processors() // 4, 1), 8000)).astype(np.float16)
    b = generator.standard_normal((64, 8000)).astype(np.float16).T
    a[0] = 0
    options = {"allow": "_64x64x64_single_streamk$"}
    first = device.gemm(a, b, "cast(accum, f32)", options=options)
    np.testing.assert_allclose(first, a.astype(np.float64) @ b.astype(np.float64), atol=0.02)
    assert workspace.was_written(device)
    noise = generator.integers(0, 256, workspace.array.shape)
    for contents in (None, None, 0, 1, 0x40, 0x7F, noise, None):
        if contents is not None:
            workspace.fill(contents)
        assert device.run(device.last_plan, a, b).tobytes() == first.tobytes()


def test_a_very_deep_k_is_added_up_in_rounds(device, workspace):
    if processors() < 29:
        arguments = [sys.executable, "-m", "pytest", "--standin", f"{__file__}::{sys._getframe().f_code.co_name}"]
        result = subprocess.run(arguments, env=os.environ | {"STANDIN_PROCESSORS": "29"}, capture_output=True)
        assert result.returncode == 0, result.stdout.decode()
        return
    case = Case("bf16", "nt", "plain", 16, 64, 1400 * processors())
    plan = plan_for(device, case, "16x64x128_single_swapped")
    for m in (16, 16, 30):
        check(device, case, plan, m)
    place_bytes = 16 * 64 * 4
    places = device.get(workspace.array)[: processors() * place_bytes].reshape(-1, place_bytes)
    assert (places != 0xFF).any(1).sum() > 24


def test_batch_invariant_plans_have_no_stream_k(device):
    a, b = np.empty((100, 8192), np.float16), np.empty((64, 8192), np.float16).T
    for batch_invariant in (False, True):
        candidates = epigemm.problem(a, b, options={"batch_invariant": batch_invariant}).estimate("sm_90a").candidates
        assert any(candidate.stream_k for candidate in candidates) != batch_invariant
