"""One call of `run`: arrays brought to one device, their plan, and the way back."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import epigemm

from .. import Error
from .._arrays import gpu as _gpu
from .._arrays.frameworks import stream_handle
from ._devices import default_gpu
from ._elements import numpy_type
from ._functions import is_torch
from ._tensor import is_number, strides_of


def _host_view(array: Any) -> np.ndarray[Any, Any]:
    if not is_torch(array):
        return np.asarray(array)
    # NumPy knows PyTorch's bf16 and FP8 only as bits.
    bits = array.view(getattr(sys.modules["torch"], f"int{8 * array.element_size()}"))
    view: np.ndarray[Any, Any] = bits.numpy().view(numpy_type(array.dtype))
    return view


def _layout(x: Any) -> object:
    if is_number(x):
        return type(x)
    if isinstance(x, list):
        return tuple(map(_layout, x))
    # A plan that a tile description ties to one kernel could not plan again for an address of another alignment.
    is_cupy = isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))
    address = x.data_ptr() if is_torch(x) else x.data.ptr if is_cupy else 0
    return x.dtype, tuple(x.shape), strides_of(x), address % 16


def handle_of(stream: object) -> int | None:
    if stream is None:
        return None
    return stream_handle(int(stream) if type(stream).__name__ == "CUstream" else stream)  # type: ignore[call-overload]


def _parts(name: str, x: object) -> list[object]:
    return x if name == "b" and isinstance(x, list) else [x]


class Launch:
    """Arrays in host memory are copied to the GPU, if there is one. `inputs` holds the operands too, as a and b."""

    plan: epigemm.Plan

    def __init__(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], stream: int | None) -> None:
        self._stream = stream
        self._uploads: list[tuple[_gpu.GpuArray, np.ndarray[Any, Any]]] = []
        self._downloads: list[tuple[_gpu.GpuArray, np.ndarray[Any, Any]]] = []
        inputs = {name: float(x) if isinstance(x, np.floating) else _detached(x) for name, x in inputs.items()}
        outputs = {name: _detached(x) for name, x in outputs.items()}
        arrays = (*inputs.items(), *outputs.items())
        gpus = {id(x): _gpu.inspect(name, x)[2] for name, given in arrays for x in _parts(name, given)}
        self.gpu = next((gpu for gpu in gpus.values() if gpu is not None), None)
        if self.gpu is None:
            self.gpu = default_gpu()
        self.inputs: dict[str, Any] = {}
        for name, given in inputs.items():
            placed = [x if gpus[id(x)] is not None else self._uploaded(x) for x in _parts(name, given)]
            self.inputs[name] = placed if isinstance(given, list) else placed[0]
        self.outputs = tuple(x if gpus[id(x)] is not None else self._mirrored(name, x) for name, x in outputs.items())

    def _uploaded(self, array: Any) -> Any:
        if self.gpu is None or is_number(array) or array.ndim == 0:
            return array
        host = _host_view(array)
        self._uploads.append((_gpu.GpuArray(host, self.gpu), host))
        return self._uploads[-1][0]

    def _mirrored(self, name: str, array: Any) -> Any:
        if is_number(array):
            raise Error(f"the output {name} must be an array, not a number")
        if self.gpu is None:
            return array
        host = _host_view(array)
        if not host.flags.writeable:
            raise Error(f"the output {name} is read-only")
        self._downloads.append((_gpu.GpuArray(host, self.gpu), host))
        return self._downloads[-1][0]

    def signature(self) -> tuple[Any, ...]:
        """Equal for launches that one plan suits best."""
        arrays = (*self.inputs.values(), *self.outputs)
        return (self.gpu, *self.inputs, *map(_layout, arrays))

    def takes_as_they_are(self, a: object, b: object, c: object, d: object) -> bool:
        """Whether none of A, B, C and D was copied, detached or reshaped."""
        return self.inputs["a"] is a and self.inputs["b"] is b and self.inputs.get("C", c) is c and self.outputs[0] is d

    def upload(self) -> None:
        for copy, host in self._uploads:
            copy.upload(host)

    def start(self) -> None:
        self.plan(out=self.outputs, stream=None if self.gpu is None else self._stream, **self.inputs)

    def copy_back(self) -> None:
        """Outputs in host memory are written once, before `run` returns."""
        if self._downloads and self.gpu is not None:
            _gpu.synchronize(self.gpu)
        for copy, host in self._downloads:
            copy.download(host)


def _detached(x: Any) -> Any:
    return x.detach() if getattr(x, "requires_grad", False) else x


class Arguments:
    """The result of `run`."""

    def __init__(self, launches: Iterable[Launch] = ()) -> None:
        self.plans: list[epigemm.Plan] = []
        """The epigemm plan of each call."""
        self._starts: list[Callable[[], object]] = []
        self._gpus: set[int] = set()
        self._launches: dict[int, Launch] = {}
        """By their place among the starts."""
        for launch in launches:
            self._add(launch, launch.start)

    def sync(self) -> None:
        """Waits until the outputs are written."""
        for gpu in self._gpus:
            if gpu >= 0:
                _gpu.synchronize(gpu)

    def _add(self, launch: Launch, start: Callable[[], object]) -> None:
        self._launches[len(self._starts)] = launch
        self._add_repeats([launch.plan], start, -1 if launch.gpu is None else launch.gpu)

    def _add_repeats(self, plans: list[epigemm.Plan], start: Callable[[], object], gpu: int) -> None:
        """For arrays that are on their device already. The host's `gpu` is negative."""
        self.plans += plans
        self._starts.append(start)
        self._gpus.add(gpu)

    def _launch(self) -> None:
        """Again, on what is on the device."""
        for start in self._starts:
            start()

    def _run(self) -> None:
        """Each call has its own copies of host arrays, so it reads them only once those before it have written."""
        for place, start in enumerate(self._starts):
            if launch := self._launches.get(place):
                launch.upload()
            start()
            if launch:
                launch.copy_back()
