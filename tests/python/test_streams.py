"""A call with arrays of several frameworks is ordered with the current stream of each."""

import ctypes
import os
import warnings
from ctypes import byref, c_void_p

import numpy as np
import pytest

import epigemm
import standin
from devices import GpuArray, GpuFramework
from epigemm._arrays import frameworks as _frameworks

RANDOM = np.random.default_rng(0)
A, W, BIAS = (RANDOM.integers(-2, 3, shape).astype(np.float16) for shape in [(40, 64), (32, 64), (32,)])
WANTED = A.astype(np.float64) @ W.T + BIAS
EPILOGUE = "accum + bias"
PAUSE_CYCLES = 100_000_000

# ---- On the stand-in, which knows what is ordered after what ----


class SecondFramework(GpuFramework):
    pass


class SecondArray(GpuArray):
    framework = SecondFramework()


def second(array):
    return SecondArray(**vars(array))


class Streams:
    """The current streams of the two frameworks, and one more."""

    def __init__(self, driver):
        self.driver = driver
        self.first, self.second, self.third = self.all = [self.create() for _ in range(3)]

    def create(self):
        stream = c_void_p()
        assert not self.driver.cuStreamCreate(byref(stream), 1)
        return stream.value

    def capture(self, *streams):
        for stream in streams:
            assert not self.driver.cuStreamBeginCapture_v2(c_void_p(stream), 2)

    def ordered_with(self, own, call):
        """The other streams that the call follows, and those whose next work follows the call."""
        others = [stream for stream in self.all if stream != own]
        self.driver.standin_forget_work()
        for stream in others:
            self.driver.standin_queue_work(stream)
        call()
        assert self.driver.standin_launch_at(self.driver.standin_launch_count() - 1).contents.stream == own
        before = [stream for stream in others if self.driver.standin_follows(own, stream)]
        for stream in others:
            self.driver.standin_queue_work(stream)
        return before, [stream for stream in others if self.driver.standin_follows(stream, own)]


@pytest.fixture
def streams(device, monkeypatch):
    if not device.emulated:
        pytest.skip("only the stand-in driver records the order of work")
    driver, context = standin.load(os.environ["EPIGEMM_DRIVER"]), c_void_p()
    assert not driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    assert not driver.cuCtxPushCurrent_v2(context)
    made = Streams(driver)
    monkeypatch.setattr(GpuFramework, "current_stream", lambda self, gpu: made.first)
    monkeypatch.setattr(SecondFramework, "current_stream", lambda self, gpu: made.second)
    yield made
    for stream in made.all:
        assert not driver.cuStreamDestroy_v2(c_void_p(stream))
    assert not driver.cuCtxPopCurrent_v2(None)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("foreign", [None, "packed", "scale", "zero", "offsets", "bias", "out"])
def test_any_argument_of_a_second_framework_is_ordered(device, streams, foreign, explicit):
    weights = np.random.default_rng(1).integers(0, 4, (2, 32, 64), np.uint8)
    arrays = {
        "a": A,
        "packed": weights[..., ::2] | weights[..., 1::2] << 4,
        "scale": np.full((2, 1, 32), 2, np.float16),
        "zero": np.ones((2, 1, 32), np.float16),
        "offsets": np.array([16, 40], np.int32),
        "bias": BIAS,
        "out": np.zeros((40, 32), np.float32),
    }
    given = {name: second(x) if name == foreign else x for name, x in device.put(arrays).items()}
    b = epigemm.scaled(
        epigemm.uint4(given.pop("packed"), 64).mT, given.pop("scale"), zero=given.pop("zero"), block=(64, 1)
    )
    own = streams.third if explicit else streams.first
    others = [stream for stream in (streams.first, streams.second) if foreign and stream != own]

    def call():
        epigemm.gemm(b=b, epilogue=EPILOGUE, stream=own if explicit else None, **given)

    assert streams.ordered_with(own, call) == (others, others)
    dense = (weights.astype(np.float64) - 1) * 2
    np.testing.assert_array_equal(
        device.get(given["out"]), np.vstack([A[:16] @ dense[0].T, A[16:] @ dense[1].T]) + BIAS
    )


@pytest.fixture
def mixed_call(device):
    a, b, bias = device.put((A, W.T, BIAS))
    return lambda: epigemm.gemm(a, b, EPILOGUE, bias=second(bias))


@pytest.mark.devices("sm_90a")
def test_a_capture_takes_in_no_other_stream(streams, mixed_call):
    streams.capture(streams.first)
    assert streams.ordered_with(streams.first, mixed_call) == ([], [])


@pytest.mark.devices("sm_90a")
def test_streams_within_a_capture_are_ordered(streams, mixed_call):
    streams.capture(streams.first, streams.second)
    assert streams.ordered_with(streams.first, mixed_call) == ([streams.second], [streams.second])


@pytest.mark.devices("sm_90a")
def test_a_call_that_a_capture_would_miss_is_refused(streams, mixed_call):
    streams.capture(streams.second)
    launches = streams.driver.standin_launch_count()
    with pytest.raises(epigemm.Error, match="the graph would lack the call"):
        mixed_call()
    assert streams.driver.standin_launch_count() == launches


class Managed:
    """A DLPack producer that passes a NumPy array off as managed memory."""

    MANAGED, DEVICE_OFFSET = 13, 8

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.MANAGED, 0

    def __dlpack__(self, stream):
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + self.DEVICE_OFFSET).value = self.MANAGED
        return capsule


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("managed", ["a", "bias", "out"])
def test_managed_memory_goes_with_the_other_arrays_gpu(streams, monkeypatch, managed):
    def describe(self, array, stream):
        return _frameworks.DeviceMemory(array.address, array.dtype, 1, array.shape, array.strides)

    monkeypatch.setattr(GpuFramework, "describe", describe)
    monkeypatch.setattr(GpuFramework, "current_stream", lambda self, gpu: 0)
    arrays = {"a": A, "b": W.T, "bias": BIAS, "out": np.zeros((40, 32), np.float32)}
    given = {name: GpuArray(None, x.ctypes.data, x.dtype, x.shape, x.strides) for name, x in arrays.items()}
    for x in arrays.values():
        streams.driver.standin_adopt(x.ctypes.data, x.nbytes, 1)
    try:
        epigemm.gemm(epilogue=EPILOGUE, **(given | {managed: Managed(arrays[managed])}))
    finally:
        for x in arrays.values():
            streams.driver.standin_release(x.ctypes.data)
    np.testing.assert_array_equal(arrays["out"], WANTED)


# ---- On a GPU. Each makes its call twice, since compiling the first outlasts the pause. ----


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def on_gpu(torch, *arrays):
    return [torch.tensor(x, device="cuda") for x in arrays]


@pytest.mark.gpu
@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("late", ["torch", "cupy"])
def test_an_input_of_a_second_framework_is_awaited(torch, cupy, late, explicit):
    a, w, bias, slot = on_gpu(torch, A, W, BIAS, BIAS)
    cupy_a, cupy_slot = cupy.from_dlpack(a), cupy.from_dlpack(slot)
    first, other = (a, cupy_slot) if late == "cupy" else (cupy_a, slot)
    sides = {"torch": torch.cuda.Stream(), "cupy": cupy.cuda.Stream(non_blocking=True)}
    slow = sides["torch"] if late == "torch" else torch.cuda.ExternalStream(sides["cupy"].ptr)
    own = torch.cuda.Stream() if explicit else None
    for _ in range(2):
        slot.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(slow):
            torch.cuda._sleep(PAUSE_CYCLES)
            slot.copy_(bias)
        with torch.cuda.stream(sides["torch"]), sides["cupy"]:
            d = epigemm.gemm(first, w.T, EPILOGUE, bias=other, stream=own)
        torch.cuda.synchronize()
        np.testing.assert_array_equal(torch.from_dlpack(d).cpu().numpy(), WANTED)


@pytest.mark.gpu
def test_a_second_framework_awaits_its_output(torch, cupy):
    a, w, bias = on_gpu(torch, A, W, BIAS)
    out, side = cupy.empty((40, 32), np.float32), cupy.cuda.Stream(non_blocking=True)
    for _ in range(2):
        out.fill(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), side:
            torch.cuda._sleep(PAUSE_CYCLES)
            epigemm.gemm(a, w.T, EPILOGUE, bias=bias, out=out)
            np.testing.assert_array_equal(out.get(side), WANTED)


@pytest.mark.gpu
def test_a_pytorch_graph_captures_a_call_with_a_cupy_input(torch, cupy):
    (a, w), bias = on_gpu(torch, A, W), cupy.asarray(BIAS)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        d = epigemm.gemm(a, w.T, EPILOGUE, bias=bias)
    torch.from_dlpack(bias).add_(1)
    graph.replay()
    np.testing.assert_array_equal(d.cpu().numpy(), WANTED + 1)


@pytest.mark.gpu
def test_cupy_allocates_on_a_given_stream_without_a_warning(cupy):
    a, w, bias = map(cupy.asarray, (A, W, BIAS))
    cupy.cuda.Device().synchronize()
    side = cupy.cuda.Stream(non_blocking=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = [epigemm.gemm(a, w.T, EPILOGUE, bias=bias, stream=side) for _ in range(2)]
    for d in results:
        np.testing.assert_array_equal(d.get(side), WANTED)
