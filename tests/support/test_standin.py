"""The stand-ins' own tests: a correct kernel runs, and each mistake that they exist to catch is caught."""

import ctypes
import re
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import standin
from devices import BUILD

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "src" / "cuda" / "kernels"
KERNEL = ROOT / "tests" / "standin" / "mistakes.cu"
PATHS = standin.environment(BUILD)
SHARED_BYTES = 8192 + 2048 + 4096 + 512 + 16

pytestmark = standin.needs_build(BUILD)

MISTAKES = {
    "REFILLS_EARLY": "more than its 1 arrivals",
    "RELEASES_EARLY": "races with a wgmma",
    "RELEASES_UNFENCED_READ": "follows a read by thread 0 with no fence.proxy.async",
    "MULTIPLIES_EARLY": "races with a",
    "EXPECTS_TOO_MUCH": r"(?s)deadlock.*lacks 0 of 1 arrivals and 16 bytes",
    "STARTS_BOX_BADLY": "not a multiple of 16 bytes",
    "OMITS_WGMMA_FENCE": "no wgmma.fence",
    "READS_ACCUMULATOR_EARLY": "register of a wgmma that has not been waited for",
    "OMITS_PROXY_FENCE": "no fence.proxy.async",
    "MISCOUNTS_BARRIER": r"(?s)deadlock.*threads 0 to 127: waiting at named barrier 1",
    "REUSES_STAGING_EARLY": "races with a wgmma or bulk store",
    "ABANDONS_STORE": "exits before a tensor store",
    "READS_COPY_EARLY": "races with a copy",
    "OVERRUNS_GLOBAL": "outside the memory of device 0",
    "OVERRUNS_SHARED": f"overruns the block's {SHARED_BYTES}",
    "MISALIGNS_VECTOR": "misaligned",
    "SIGNALS_PEER_EARLY": "no mbarrier has been initialised",
    "OMITS_GRID_WAIT": "before griddepcontrol.wait",
    "TAKES_TOO_MANY_REGISTERS": r"(?s)deadlock.*setmaxnreg",
    "EXITS_BEFORE_PEER": "which has exited",
}


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("extents", c_uint * 6),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


def aligned_bytes(count):
    raw = np.zeros(count + 128, np.uint8)
    return raw[-raw.ctypes.data % 128 :][:count]


@pytest.fixture(scope="module")
def driver():
    driver = standin.load(PATHS["EPIGEMM_DRIVER"])
    context = c_void_p()
    assert not driver.cuInit(0)
    assert not driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    assert not driver.cuCtxPushCurrent_v2(context)
    yield driver
    driver.cuCtxPopCurrent_v2(None)


@pytest.fixture(scope="module")
def kernel(driver):
    nvrtc = ctypes.CDLL(PATHS["EPIGEMM_NVRTC"])
    source = f'#include "{KERNELS / "base.cuh"}"\n#include "{KERNEL}"\n'
    program, module, function, size = c_void_p(), c_void_p(), c_void_p(), c_size_t()
    assert not nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"mistakes.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90a"))
    product = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, byref(size))
    data = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, data)
    nvrtc.nvrtcDestroyProgram(byref(program))
    assert not failed, data.value.decode()
    assert not driver.cuLibraryLoadData(byref(module), data, None, None, 0, None, None, 0)
    assert not driver.cuLibraryGetKernel(byref(function), module, b"mistakes")
    yield function
    driver.cuLibraryUnload(module)


def encode(driver, to, address, sizes, strides, box, *, element_type=1, swizzle=3):
    arrays = (c_uint64 * 6)(*sizes), (c_uint64 * 6)(*strides), (c_uint32 * 6)(*box), (c_uint32 * 6)(*[1] * 6)
    pointer = c_void_p(to.ctypes.data)
    return driver.cuTensorMapEncodeTiled(
        pointer, element_type, len(sizes), c_void_p(address), *arrays, 0, swizzle, 0, 0
    )


def launch(driver, kernel, parameters, blocks=2, threads=256, shared_bytes=SHARED_BYTES):
    overlaps = (c_int * 18)(6, 0, 1)
    config = LaunchConfig((blocks, 1, 1, threads, 1, 1), shared_bytes, None, ctypes.addressof(overlaps), 1)
    failed = driver.cuLaunchKernelEx(byref(config), kernel, (c_void_p * 1)(parameters.ctypes.data), None)
    return driver.standin_last_fault().decode() if failed else None


def run(driver, kernel, mistake, seed):
    """The fault, or None after checking the results."""
    random = np.random.default_rng(seed)
    a, b = (random.integers(-8, 8, shape).astype(np.float16) for shape in ((100, 200), (12, 200)))
    d, words = np.full((100, 12), np.nan, np.float32), np.arange(128, dtype=np.uint32)
    parameters = aligned_bytes(512)
    for i, (array, box) in enumerate(((a, (64, 64)), (b, (64, 8)), (d, (16, 64)))):
        layout = {"element_type": 7, "swizzle": 2} if array is d else {}
        assert not encode(
            driver, parameters[128 * i :], array.ctypes.data, array.shape[::-1], array.strides[:1], box, **layout
        )
    parameters[384:392].view(np.uint64)[0] = words.ctypes.data
    parameters[392:400].view(np.int32)[:] = 4, mistake
    for array in (a, b, d, words):
        driver.standin_adopt(array.ctypes.data, array.nbytes, 0)
    driver.standin_seed(seed)
    fault = launch(driver, kernel, parameters)
    for array in (a, b, d, words):
        driver.standin_release(array.ctypes.data)
    if fault is None:
        np.testing.assert_array_equal(d, a.astype(np.float64) @ b.astype(np.float64).T)
        np.testing.assert_array_equal(words, np.arange(128) + 1)
    return fault


def test_a_correct_kernel_runs_in_every_order(driver, kernel):
    assert [run(driver, kernel, 0, seed) for seed in range(20)] == [None] * 20


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_caught(driver, kernel, name):
    number = re.findall(r"^  ([A-Z_]+),$", KERNEL.read_text(), re.MULTILINE).index(name)
    faults = (run(driver, kernel, number, seed) for seed in range(20))
    assert any(fault and re.search(MISTAKES[name], fault) for fault in faults)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"blocks": 0}, "0 blocks"),
        ({"blocks": 3}, "clusters of 2"),
        ({"threads": 288}, "outside 1 to 256"),
        ({"shared_bytes": 49153}, "opted in"),
    ],
)
def test_a_bad_launch_is_refused(driver, kernel, change, reason):
    assert reason in launch(driver, kernel, aligned_bytes(512), **change)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"address": 4104}, "base"),
        ({"sizes": (0, 8)}, "size 0"),
        ({"sizes": (64, 2**32 + 1)}, "size 1"),
        ({"sizes": (64,) * 6}, "rank"),
        ({"strides": (136,)}, "stride 1"),
        ({"strides": (2**40,)}, "stride 1"),
        ({"box": (64, 257)}, "box extent 1"),
        ({"box": (12, 8)}, "not a multiple of 16"),
        ({"swizzle": 2}, "more than the swizzle's 64"),
    ],
)
def test_a_bad_tensor_map_is_refused(driver, change, reason):
    good = {"address": 4096, "sizes": (64, 8), "strides": (128,), "box": (64, 8)}
    assert not encode(driver, aligned_bytes(128), **good)
    assert encode(driver, aligned_bytes(128), **(good | change))
    assert reason in driver.standin_last_fault().decode()


@pytest.mark.parametrize(
    ("number", "dtype"),
    [(0, np.float16), (1, ml_dtypes.bfloat16), (3, ml_dtypes.float8_e4m3fn), (4, ml_dtypes.float8_e5m2)],
)
def test_conversions_agree_with_numpy(driver, number, dtype):
    driver.standin_widen.restype = ctypes.c_float
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    codes = np.arange(0, 256**bits.itemsize, 1 if bits.itemsize == 1 else 31, dtype=bits)
    values = codes.view(dtype).astype(np.float32)
    np.testing.assert_array_equal([driver.standin_widen(number, int(code)) for code in codes], values)

    exact = np.sort(values[np.isfinite(values)])
    samples = np.concatenate([exact, exact[1:] / 2 + exact[:-1] / 2])
    narrowed = [driver.standin_narrow(number, ctypes.c_float(sample), 0) for sample in samples]
    np.testing.assert_array_equal(narrowed, samples.astype(dtype).view(bits))


@pytest.mark.parametrize("path", sorted((KERNELS / "ptx").glob("*.cuh")), ids=lambda path: path.name)
def test_every_instruction_has_a_host_version(path):
    names = re.compile(r"^(?:INLINE [^(]*?|\w+_INSTRUCTION\()(\w+)[(,]", re.MULTILINE)
    host = ROOT / "tests" / "standin" / "ptx" / path.name
    assert set(names.findall(path.read_text())) <= set(names.findall(host.read_text()))
