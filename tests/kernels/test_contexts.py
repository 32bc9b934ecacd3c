"""A caller's own context, green contexts and resets. Each scenario has a process to itself."""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import byref, c_int, c_uint, c_void_p

import numpy as np
import pytest

import epigemm
import standin
from arrays import Data
from devices import GpuDevice, processors

A, B = Data().operands("bf16", 136, 264, 1024, whole=True)
WANTED = A.astype(np.float64) @ B.astype(np.float64)
ALONE, PAIRED, SPLIT = "wgmma.*_64x32x.*_single$", "wgmma.*_pair[mn]$", r"wgmma.*[^mn]_split[0-9]$"
RESOURCE_WORDS, SM_RESOURCE, IGNORE_COSCHEDULING, WITH_DEFAULT_STREAM, NON_BLOCKING = 18, 1, 1, 1, 1


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def make(self, name, *arguments):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle

    def push(self, context):
        self.call("cuCtxPushCurrent_v2", context)

    def pop(self):
        return self.make("cuCtxPopCurrent_v2")

    def primary_is_active(self):
        flags, active = c_uint(), c_int()
        self.call("cuDevicePrimaryCtxGetState", 0, byref(flags), byref(active))
        return bool(active.value)

    def reset(self):
        self.call("cuDevicePrimaryCtxReset_v2", 0)

    def push_own_context(self):
        self.make("cuCtxCreate_v2", 0, 0)

    def push_green_context(self, fine):
        """A fine one has two multiprocessors, and no promise of clusters."""
        whole, part = ((ctypes.c_uint64 * RESOURCE_WORDS)() for _ in range(2))
        self.call("cuDeviceGetDevResource", 0, whole, SM_RESOURCE)
        flags, least = (IGNORE_COSCHEDULING, 2) if fine else (0, 16)
        self.call("cuDevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, flags, least)
        green = self.make("cuGreenCtxCreate", self.make("cuDevResourceGenerateDesc", part, 1), 0, WITH_DEFAULT_STREAM)
        self.push(self.make("cuCtxFromGreenCtx", green))


class StandinDriver(Driver):
    def __init__(self):
        self.library = standin.load(os.environ["EPIGEMM_DRIVER"])

    def reset(self):
        self.library.standin_reset(0)

    def push_own_context(self):
        self.push(c_void_p(self.library.standin_create_context(0, 0, 0)))

    def push_green_context(self, fine):
        self.push(c_void_p(self.library.standin_create_context(0, *((2, 2) if fine else (16, 8)))))


def plan_for(device, allow, **options):
    plan = device.plan(A, B, out_dtype="f32", options={"allow": allow, **options})
    assert re.search(allow, plan.kernel)
    return plan


def assert_right(device, plan):
    np.testing.assert_array_equal(device.run(plan, A, B), WANTED)


def resets(driver, device):
    old = plan_for(device, ALONE)
    assert_right(device, old)
    driver.reset()
    assert_right(device, old)
    driver.push(driver.make("cuDevicePrimaryCtxRetain", 0))  # as under the CUDA runtime
    driver.reset()
    for plan in (plan_for(device, PAIRED), plan_for(device, ALONE), old):
        assert_right(device, plan)


def own_context(driver, device):
    driver.push_own_context()
    plan = plan_for(device, ALONE)
    assert_right(device, plan)
    assert not driver.primary_is_active()
    driver.pop()
    assert_right(device, plan)


def green_context(driver, device):
    whole = processors()
    plans = [plan_for(device, ALONE, debug=True), plan_for(device, SPLIT)]
    driver.push_green_context(fine=False)
    assert processors() == 16 < whole
    for plan in (*plans, plan_for(device, PAIRED)):
        assert_right(device, plan)
    stream = driver.make("cuStreamCreate", NON_BLOCKING)
    green = driver.pop()
    a, b = device.put((A, B))
    d = plans[0](a, b, stream=stream.value)
    driver.push(green)
    driver.call("cuStreamSynchronize", stream)
    np.testing.assert_array_equal(device.get(d), WANTED)


def stream_k_in_green_context(driver, device):
    """Few of its blocks run at once there."""
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((lines, 20000)).astype(np.float16) for lines in (40, 64))
    plan = device.plan(a, b.T, out_dtype="f32", options={"allow": "_8x64x128_single_swapped_streamk$"})
    on_the_whole_gpu = device.run(plan, a, b.T)
    np.testing.assert_allclose(on_the_whole_gpu, a.astype(np.float64) @ b.T.astype(np.float64), atol=0.05)
    driver.push_green_context(fine=False)
    assert device.run(plan, a, b.T).tobytes() == on_the_whole_gpu.tobytes()


def gangs_in_green_contexts(driver, device):
    options = {"allow": "_128x96x64_shared_spread3_gang$"}
    plan = device.plan(A, B, "accum - max(accum, dim=-1, keepdim=True)", out_dtype="f32", options=options)
    driver.push_green_context(fine=False)
    np.testing.assert_array_equal(device.run(plan, A, B), WANTED - WANTED.max(-1, keepdims=True))
    driver.pop()
    driver.push_green_context(fine=True)
    with pytest.raises(epigemm.Error, match=r"gangs of 3 blocks.*deny='_gang'"):
        device.run(plan, A, B)


def fine_green_context(driver, device):
    large_clusters = plan_for(device, r"wgmma.*(_split[48]|_pair._split[24])$")
    driver.push_green_context(fine=True)
    try:
        assert_right(device, large_clusters)
        assert not device.emulated  # a GPU may find room, with several blocks on a multiprocessor
    except epigemm.Error as error:
        assert re.search(r"clusters of [48] blocks.*deny='_split\|_pair\|_spread'", str(error)), error
    assert_right(device, plan_for(device, "wgmma", deny="_split|_pair|_spread"))


def pytorch_green_context(driver, device):
    import torch
    from torch.cuda.green_contexts import GreenContext

    a, b = (torch.tensor(x.astype(np.float32), device="cuda").bfloat16() for x in (A, B))
    late = torch.zeros_like(a)
    green = GreenContext.create(num_sms=16, device_id=0)
    torch.cuda.synchronize()
    green.set_context()
    for _ in range(2):  # the first time, loading kernels may wait for the stream
        late.zero_()
        torch.cuda._sleep(100_000_000)
        late.copy_(a)
        d = epigemm.gemm(late, b, out_dtype=torch.float32)
        np.testing.assert_array_equal(d.cpu().numpy(), WANTED)
    assert processors() == 16
    green.pop_context()


def run_alone(scenario, emulated):
    """Returns what it wrote to stderr."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "STANDIN_PROCESSORS": "132"}
    command = [sys.executable, __file__, scenario.__name__, *(["emulated"] if emulated else [])]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180, check=False)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stderr


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    "scenario", [resets, own_context, stream_k_in_green_context, gangs_in_green_contexts, fine_green_context]
)
def test_scenario(device, scenario):
    run_alone(scenario, device.emulated)


@pytest.mark.devices("sm_90a")
def test_grids_fit_a_green_context(device):
    grids = re.findall(r"(\d+) blocks of", run_alone(green_context, device.emulated))
    assert len(grids) == 2
    assert all(int(blocks) <= 16 for blocks in grids)


@pytest.mark.gpu
def test_work_is_ordered_with_pytorchs_green_context():
    pytest.importorskip("torch")
    run_alone(pytorch_green_context, emulated=False)


if __name__ == "__main__":
    on_standin = "emulated" in sys.argv
    the_driver = StandinDriver() if on_standin else Driver()
    the_driver.call("cuInit", 0)
    globals()[sys.argv[1]](the_driver, GpuDevice("sm_90a", on_standin))
