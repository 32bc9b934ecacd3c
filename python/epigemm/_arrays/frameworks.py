"""What differs between array libraries: how an array is read, where outputs come from, and which stream is current.

None of them but NumPy is imported here: whoever passes one of their arrays has imported it already.
"""

import functools
import numbers
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .. import _native
from .._native import Error, NeedsOperator
from .gathered import Gathered
from .nibbles import Int4
from .scaled import Scaled
from .types import NUMPY_TYPES

Allocator = Callable[[], Any]


class Reader(IntEnum):
    """The extension's ways of reading an object."""

    DESCRIBED = 0
    NUMPY = 1
    TORCH = 2
    NIBBLES = 3
    TRUTH = 4
    INTEGER = 5
    REAL = 6


class DeviceMemory(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    gpu: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]


class Framework:
    """Any producer of DLPack capsules. The subclasses know more."""

    synchronous = False
    """Whether arrays are immutable values that know no stream: the call then waits for its own kernels."""

    def describe(self, array: Any, stream: int) -> object:
        """A DLPack capsule or a DeviceMemory, whose contents are ready for work on `stream`."""
        # DLPack spells the default stream 1, and takes none for host memory.
        on_gpu = array.__dlpack_device__()[0] in (2, 13)
        wait = {"stream": stream or 1} if on_gpu else {}
        try:
            return array.__dlpack__(max_version=(1, 1), **wait)
        except TypeError:
            return array.__dlpack__(**wait)

    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        """A function that makes a packed row-major array each time it is called."""

        def refuse() -> None:
            raise Error("epigemm allocates only for an `a` from NumPy, PyTorch, CuPy or JAX; convert it, or pass out")

        return refuse

    def allocate_on(self, allocator: Allocator, stream: int, gpu: int) -> Any:
        return allocator()

    def current_stream(self, gpu: int) -> int:
        return 0

    def written(self, array: Any) -> None:
        """Called when an output has been overwritten behind the framework's back."""


class NumPy(Framework):
    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        return functools.partial(np.empty, shape, NUMPY_TYPES[dtype])


class Torch(Framework):
    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.grad_enabled = self.torch.is_grad_enabled

    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        torch = self.torch
        element = getattr(torch, NUMPY_TYPES[dtype].name)
        device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        # Inductor's allocator skips the dispatcher, which costs more than the rest of a call. It is private, so it
        # may be missing, and it serves only the current GPU.
        direct = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
        if direct is None or (gpu is not None and torch.cuda.device_count() > 1):
            return functools.partial(torch.empty, shape, dtype=element, device=device)
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        return functools.partial(direct, shape, tuple(strides), element)

    def allocate_on(self, allocator: Allocator, stream: int, gpu: int) -> Any:
        cuda = self.torch.cuda
        with cuda.stream(cuda.ExternalStream(stream, gpu) if stream else cuda.default_stream(gpu)):
            return allocator()

    def written(self, array: Any) -> None:
        self.torch.autograd.graph.increment_version(array)


class _ForeignStream(NamedTuple):
    """A stream's handle, under the CUDA stream protocol."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CuPy(Framework):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def describe(self, array: Any, stream: int) -> object:
        return DeviceMemory(array.data.ptr, array.dtype, array.device.id, array.shape, array.strides)

    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        def allocate() -> Any:
            with self.cupy.cuda.Device(gpu):
                return self.cupy.empty(shape, NUMPY_TYPES[dtype])

        return allocate

    def allocate_on(self, allocator: Allocator, stream: int, gpu: int) -> Any:
        cuda = self.cupy.cuda
        wrap = getattr(cuda.Stream, "from_external", None)  # from CuPy 14, which deprecates ExternalStream
        with cuda.Device(gpu), wrap(_ForeignStream(stream)) if wrap else cuda.ExternalStream(stream, gpu):
            return allocator()

    def current_stream(self, gpu: int) -> int:
        return int(self.cupy.cuda.get_current_stream(gpu).ptr)


class Jax(Framework):
    """JAX shows no stream, so a call waits for its inputs and then for its own kernels."""

    synchronous = True

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def has_64_bits(self) -> bool:
        """The extension asks every synchronous framework."""
        return bool(self.jax.config.jax_enable_x64)

    def describe(self, array: Any, stream: int) -> object:
        return array.block_until_ready().__dlpack__()

    def allocator(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Allocator:
        devices = self.jax.local_devices(backend="cpu" if gpu is None else "gpu")
        device = next(device for device in devices if gpu is None or device.local_hardware_id == gpu)
        element = NUMPY_TYPES[dtype]

        def allocate() -> object:
            if self.jax.dtypes.canonicalize_dtype(element) != element:
                raise Error(
                    f"an output is {dtype}, which JAX has only with jax_enable_x64; set that, or cast to 32 bits"
                )
            return self.jax.numpy.zeros(shape, element, device=device)

        return allocate


class OwnArray:
    """An array type that is ours, and so can name its framework itself."""

    framework: ClassVar[Framework]


@functools.cache
def _shared(framework: type[Framework]) -> Framework:
    return framework()


def _is_subclass(kind: type, module: str, *path: str) -> bool:
    base: Any = sys.modules.get(module)
    for name in path:
        base = getattr(base, name, None)
    return base is not None and issubclass(kind, base)


def _number_reader(kind: type) -> Reader | None:
    if issubclass(kind, (bool, np.bool_)):
        return Reader.TRUTH
    if issubclass(kind, numbers.Integral):
        return Reader.INTEGER
    if issubclass(kind, numbers.Real) or any(kind is dtype.type for dtype in NUMPY_TYPES.values()):
        return Reader.REAL
    return None


def _choose(kind: type) -> tuple[Framework, Reader]:
    if issubclass(kind, OwnArray):
        return kind.framework, Reader.DESCRIBED
    if _is_subclass(kind, "numpy.ma", "MaskedArray"):
        raise Error("it is a masked array, whose mask would be ignored; pass its filled()")
    if issubclass(kind, np.ndarray):
        return _shared(NumPy), Reader.NUMPY
    if _is_subclass(kind, "torch", "Tensor"):
        if getattr(kind, "__torch_dispatch__", None) is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise NeedsOperator(f"a {kind.__name__} has no memory of its own; pass a real, plain tensor")
        if not hasattr(kind, "__dlpack_c_exchange_api__"):
            raise Error("epigemm needs PyTorch 2.10 or later")
        return _shared(Torch), Reader.TORCH
    if _is_subclass(kind, "cupy", "ndarray"):
        return _shared(CuPy), Reader.DESCRIBED
    if _is_subclass(kind, "jax", "core", "Tracer"):
        raise Error("it is a JAX tracer, and epigemm runs only on concrete arrays, outside jit, grad and vmap")
    if kind.__module__.startswith("jax") and hasattr(kind, "block_until_ready"):
        return _shared(Jax), Reader.DESCRIBED
    if issubclass(kind, Int4):
        return _shared(Framework), Reader.NIBBLES
    if issubclass(kind, Scaled):
        raise Error("only a and b themselves may be scaled")
    if issubclass(kind, Gathered):
        raise Error("only a and b themselves may be gathered; in the epilogue, write take(x, index, 0)")
    if reader := _number_reader(kind):
        return _shared(Framework), reader
    if hasattr(kind, "__dlpack__"):
        return _shared(Framework), Reader.DESCRIBED
    raise Error(f"a {kind.__name__} is neither an array nor a real number")


def _overrides_torch(kind: type) -> bool:
    torch = sys.modules["torch"]
    hook = getattr(kind, "__torch_function__", None)
    return kind is not torch.Tensor and hook is not torch._C._disabled_torch_function_impl


def _framework_of(kind: type) -> tuple[Framework, int, bool, bool, object]:
    framework, reader = _choose(kind)
    overrides = reader == Reader.TORCH and _overrides_torch(kind)
    return framework, reader, framework.synchronous, overrides, getattr(kind, "__dlpack_c_exchange_api__", None)


def stream_handle(stream: Any) -> int:
    """The CUstream behind an integer or a framework's stream object."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise Error(f"stream must be a PyTorch or CuPy stream, or a CUDA stream's handle as an int, not {stream!r}")
    return handle


def set_up_extension() -> None:
    """Tells the extension how to read arrays."""
    type_codes = {dtype: _native.type_code(name) for name, dtype in NUMPY_TYPES.items()}
    _native.set_up(_framework_of, type_codes, Scaled, Gathered)
