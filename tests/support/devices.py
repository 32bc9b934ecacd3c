"""Where a behavioural test runs. Tests hand over NumPy arrays and get NumPy arrays back, whatever the device.

GPU memory comes from the C library and not from a framework. So any stride and address can be had, each buffer is an
allocation of its own that a sanitizer can watch, and a real GPU and the stand-in are treated alike.
"""

import ctypes
import functools
import math
from pathlib import Path

import numpy as np

import epigemm
from epigemm._arrays import frameworks as _frameworks
from epigemm._arrays.types import NUMPY_TYPES

BUILD = Path(epigemm.__file__).parents[2]
GPU_TARGETS = ["sm_90a", "sm_89", "sm_80"]
ALIGNMENT = 256


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("name", ctypes.c_char * 128),
        ("target", ctypes.c_char * 16),
        ("processors", ctypes.c_int),
        ("memory_bytes", ctypes.c_int64),
    )


@functools.cache
def library():
    loaded = ctypes.CDLL(str(BUILD / "libepigemm.so"))
    loaded.eg_last_error.restype = ctypes.c_char_p
    loaded.eg_gpu_allocate.argtypes = [ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p]
    loaded.eg_gpu_free.argtypes = [ctypes.c_int, ctypes.c_void_p]
    loaded.eg_gpu_copy.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
    return loaded


def check(status):
    if status:
        raise RuntimeError(library().eg_last_error().decode())


@functools.cache
def why_no_gpu(target=None):
    """None if GPU 0 exists and can run the target's code."""
    info = DeviceInfo(ctypes.sizeof(DeviceInfo))
    if library().eg_device_get_info(1, 0, ctypes.byref(info)):
        return library().eg_last_error().decode()
    own = info.target.decode()
    if target in (None, own) or (not target.endswith("a") and int(target[3:]) <= int(own[3:].rstrip("a"))):
        return None
    return f"this {own} card cannot run {target}"


def processors():
    """The multiprocessors of GPU 0."""
    info = DeviceInfo(ctypes.sizeof(DeviceInfo))
    check(library().eg_device_get_info(1, 0, ctypes.byref(info)))
    return info.processors


class GpuBuffer:
    def __init__(self, size):
        self.allocation = ctypes.c_void_p()
        self.library = library()
        check(self.library.eg_gpu_allocate(0, max(size, 1), ctypes.byref(self.allocation)))
        self.address = self.allocation.value

    def __del__(self):
        self.library.eg_gpu_synchronize(0)
        self.library.eg_gpu_free(0, self.allocation)


class GpuFramework(_frameworks.Framework):
    def describe(self, array, stream):
        return _frameworks.DeviceMemory(array.address, array.dtype, 0, array.shape, array.strides)

    def allocator(self, shape, dtype, gpu):
        element = NUMPY_TYPES[dtype]
        strides = tuple(element.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

        def allocate():
            size = element.itemsize * math.prod(shape)
            buffer = GpuBuffer(size)
            if size <= 1 << 24:
                # NaN in every float type, so that an element left unwritten cannot pass for the right one.
                poison = np.full(size, 0xFF, np.uint8)
                copy(buffer.address, poison.ctypes.data, size)
            return GpuArray(buffer, buffer.address, element, shape, strides)

        return allocate


class GpuArray(_frameworks.OwnArray):
    framework = GpuFramework()

    def __init__(self, buffer, address, dtype, shape, strides):
        self.buffer, self.address, self.dtype, self.shape, self.strides = buffer, address, dtype, shape, strides


def copy(to, source, size):
    if size:
        check(library().eg_gpu_copy(0, to, source, size))


def extent(array):
    """The first byte of an array and the byte after its last, as offsets from its address."""
    if 0 in array.shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + array.dtype.itemsize


def root_of(array):
    root = array
    while (array := getattr(array, "base", None)) is not None:
        if isinstance(array, np.ndarray):
            root = array
    return root


class Mirror:
    """A GPU copy of the whole buffer behind a NumPy array, margins included.

    The buffer starts 256-byte aligned, as a framework's would, so a view's offset alone decides its alignment. A buffer
    of bytes that was cut to an alignment on the host keeps its address modulo 256 instead.
    """

    def __init__(self, root, view):
        low, high = extent(root)
        self.root, self.host, self.size = root, root.ctypes.data + low, high - low
        skew = self.host % (ALIGNMENT if root.dtype != view.dtype else 16)
        self.buffer = GpuBuffer(skew + self.size)
        self.address = self.buffer.address + skew
        copy(self.address, self.host, self.size)

    def view(self, array):
        address = self.address + array.ctypes.data - self.host
        return GpuArray(self.buffer, address, array.dtype, array.shape, array.strides)

    def copy_back(self):
        if self.root.flags.writeable:
            copy(self.host, self.address, self.size)


class Device:
    """The CPU."""

    target = "cpu"
    is_gpu = emulated = False
    last_plan = None

    def options(self, **others):
        return {"target": self.target, **others}

    def put(self, array, mirrors=None):
        """An array, or a tuple or dict of them, on the device. Numbers stay on the host; arrays of rank 0 do not."""
        return array

    def get(self, array):
        return array

    def plan(self, a, b, epilogue=None, *, out=None, out_dtype=None, options=None, **inputs):
        a, b, out, inputs = self.put((a, b, out, inputs))
        options = self.options(**(options or {}))
        self.last_plan = epigemm.plan(a, b, epilogue, out=out, out_dtype=out_dtype, options=options, **inputs)
        self._check_target()
        return self.last_plan

    def run(self, plan, a, b, /, *, out=None, **inputs):
        """Calls a plan. Arrays that share memory do so on the device too, and all of them are copied back."""
        mirrors = {}
        a, b, placed_out, inputs = self.put((a, b, out, inputs), mirrors)
        try:
            results = plan(a, b, out=placed_out, **inputs)
        finally:
            for mirror in mirrors.values():
                mirror.copy_back()
        given = out if isinstance(out, (tuple, list)) else (out,)
        if not isinstance(results, tuple):
            return self.get(results if given[0] is None else given[0])
        given = given if out is not None else [None] * len(results)
        return tuple(self.get(new if old is None else old) for new, old in zip(results, given, strict=True))

    def gemm(self, a, b, epilogue=None, *, out=None, out_dtype=None, options=None, **inputs):
        """epigemm.gemm on this device. Its plan is left in `last_plan`."""
        plan = self.plan(a, b, epilogue, out=out, out_dtype=out_dtype, options=options, **inputs)
        return self.run(plan, a, b, out=out, **inputs)

    @property
    def prefix(self):
        return self.target.replace("_", "") + "_"

    def assert_family(self, family=None):
        """The last product ran on this family of kernels: by default the target's main one."""
        family = family or {"cpu": "", "sm_90a": "wgmma"}.get(self.target, "mma")
        assert self.last_plan.kernel.startswith(self.prefix + family), self.last_plan.kernel

    def _check_target(self):
        kernels = self.last_plan.kernels
        assert all(kernel.startswith(self.prefix) for kernel in kernels), kernels


class GpuDevice(Device):
    is_gpu = True

    def __init__(self, target, emulated):
        self.target, self.emulated = target, emulated

    def put(self, array, mirrors=None):
        mirrors = {} if mirrors is None else mirrors
        if isinstance(array, (tuple, list)):
            return tuple(self.put(item, mirrors) for item in array)
        if isinstance(array, dict):
            return {name: self.put(item, mirrors) for name, item in array.items()}
        if isinstance(array, epigemm.Int4):
            packed, *layout = array._parts
            return epigemm.Int4(self.put(packed, mirrors), *layout)
        if isinstance(array, epigemm.Scaled):
            *tensors, block = array._parts
            return epigemm.Scaled(*self.put(tensors, mirrors), block)
        if isinstance(array, epigemm.Gathered):
            *tensors, axis = array._parts
            return epigemm.Gathered(*self.put(tensors, mirrors), axis)
        if not isinstance(array, np.ndarray):
            return array
        root = root_of(array)
        if id(root) not in mirrors:
            mirrors[id(root)] = Mirror(root, array)
        return mirrors[id(root)].view(array)

    def get(self, array):
        if isinstance(array, tuple):
            return tuple(map(self.get, array))
        if not isinstance(array, GpuArray):
            return array
        low, high = extent(array)
        memory = np.empty(high - low, np.uint8)
        copy(memory.ctypes.data, array.address + low, high - low)
        return np.ndarray(array.shape, array.dtype, memory, -low, array.strides if high else None)
