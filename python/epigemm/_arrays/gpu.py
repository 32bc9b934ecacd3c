"""Devices and their memory, for callers that have no GPU array framework."""

import functools
import weakref
from typing import Any

import numpy as np

from .. import _native
from .._native import Error
from .frameworks import Allocator, DeviceMemory, Framework, OwnArray
from .types import NUMPY_TYPES

synchronize = _native.gpu_synchronize


@functools.cache
def target(gpu: int) -> str:
    """The GPU's own target; empty on a machine that has no usable GPU."""
    return _native.gpu_target(gpu)


def inspect(name: str, array: Any) -> tuple[str, tuple[int, ...], int | None]:
    """An array's type, shape and GPU, which is None on the host."""
    try:
        return _native.inspect(array)[1:]
    except Error as error:
        raise Error(f"{name}: {error}") from None


class _GpuArrays(Framework):
    def describe(self, array: Any, stream: int) -> object:
        return DeviceMemory(array.address, array.dtype, array.gpu, array.shape, array.strides)

    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        return lambda: GpuArray(np.empty(shape, NUMPY_TYPES[dtype]), gpu or 0)


class GpuArray(OwnArray):
    """Uninitialised GPU memory for the elements of `like`, with its axes in the same order."""

    framework = _GpuArrays()

    def __init__(self, like: np.ndarray[Any, Any], gpu: int) -> None:
        self._host = np.empty_like(like, subok=False)
        self.dtype, self.shape, self.strides, self.gpu = like.dtype, like.shape, self._host.strides, gpu
        self.address = _native.gpu_allocate(gpu, max(like.nbytes, 1))
        weakref.finalize(self, _native.gpu_free, gpu, self.address).atexit = False

    def upload(self, source: np.ndarray[Any, Any]) -> None:
        if source.strides != self.strides:
            np.copyto(self._host, source)
            source = self._host
        _native.gpu_copy(self.gpu, self.address, source.ctypes.data, source.nbytes)

    def download(self, to: np.ndarray[Any, Any]) -> None:
        _native.gpu_copy(self.gpu, self._host.ctypes.data, self.address, self._host.nbytes)
        np.copyto(to, self._host)
