"""Whether a region beats Inductor, by the library's cost model and by the bytes that Inductor's kernels would move."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch.fx import Node
from torch.fx.node import map_arg

from ..._arrays.types import NUMPY_TYPES, type_name
from ..._call.gemm import plan
from ..op import with_scales
from ..shapes import hint
from ..spec import Spec, decode
from .nodes import bytes_of, is_view, name_of, value_of
from .region import Region
from .translate import Fusion

_LAUNCH_MICROSECONDS = 2.0

_TARGETS = [
    ((12, 0), "sm_120"),
    ((10, 0), "sm_100"),
    ((9, 0), "sm_90a"),
    ((8, 9), "sm_89"),
    ((8, 6), "sm_86"),
    ((8, 0), "sm_80"),
]

# What a simple elementwise kernel reaches on the usual card of a target.
_BYTES_PER_MICROSECOND = {"sm_100": 6.5e6, "sm_120": 1.5e6, "sm_90a": 2.7e6, "sm_80": 1.6e6}
_OTHER_BYTES_PER_MICROSECOND = 0.8e6


class Times(NamedTuple):
    """In microseconds."""

    ours: float
    inductor: float


class _Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def target_of(device: torch.device) -> str | None:
    """The target that the estimates are made for; None for a device on which only forced products run."""
    if device.type != "cuda" or torch.version.hip:
        return None
    capability = torch.cuda.get_device_capability(device)
    return next((name for least, name in _TARGETS if capability >= least), None)


def memory_microseconds(count: float, target: str) -> float:
    return count / _BYTES_PER_MICROSECOND.get(target, _OTHER_BYTES_PER_MICROSECOND)


def _speed_against_cublas(dtype: torch.dtype, tf32: bool, grouped: bool, target: str) -> float:
    """Of a bare product on an H100, with the kernel family that the target uses. A tie goes to cuBLAS."""
    if dtype == torch.float32:
        return 0.5 if tf32 else 1.3 if target == "sm_90a" else 0.9
    return 0.6 if target != "sm_90a" else 1.01 if grouped else 0.98


def _layout(node: Node) -> Any:
    value = value_of(node)
    if not isinstance(value, torch.Tensor):
        return type(hint(value))(1)
    shape, strides = (tuple(hint(size) for size in sizes) for sizes in (value.shape, value.stride()))
    return _Layout(type_name(value.dtype), shape, strides, hint(value.storage_offset()) % (16 // value.itemsize))


def _strides_as_misaligned(layout: _Layout) -> list[int]:
    """A host example's address counts as aligned, so its lines are put as far off alignment by their strides."""
    pitch = min((stride for stride in layout.strides if stride > 1), default=1)
    skewed = pitch | (layout.offset & -layout.offset)
    return [stride // pitch * skewed + stride % pitch for stride in layout.strides]


def _example(layout: Any) -> Any:
    """Planning reads no element, so a few bytes can stand for any array."""
    if not isinstance(layout, _Layout):
        return layout
    dtype = NUMPY_TYPES[layout.dtype]
    first = np.zeros(1, f"u{dtype.itemsize}")
    strides = [stride * dtype.itemsize for stride in _strides_as_misaligned(layout)] or [dtype.itemsize]
    return as_strided(first, layout.shape or (1,), strides, writeable=False).view(dtype)


@functools.lru_cache(maxsize=256)
def _planned_microseconds(text: str, layouts: tuple[Any, ...], target: str) -> float:
    spec = decode(text)
    a, b, *rest = map(_example, layouts)
    inputs = dict(zip([*spec.tensors, *spec.scalars], rest, strict=True))
    a, b = with_scales(a, b, inputs, spec.blocks or {})
    options = {name: value for name, value in (spec.options or {}).items() if name not in ("tune", "max_m")}
    details = json.loads(plan(a, b, spec.epilogue, options={**options, "target": target}, **inputs).explain("json"))
    product = next(each["microseconds"] for each in details["candidates"] if each["name"] == details["kernel"])
    products = sum(stage["product"] for stage in details["stages"])
    passes = len(details["stages"]) - products
    temporaries = memory_microseconds(2 * details["workspace_bytes"], target) if passes else 0
    return float(products * product + passes * _LAUNCH_MICROSECONDS + temporaries)


def _needs_a_kernel(region: Region) -> bool:
    """Whether Inductor follows the product with a kernel for the core. A lone addition goes into addmm."""
    first, *rest = region.core
    computed = [node for node in rest if not is_view(node)]
    if name_of(first) == "mm" and rest == computed and [name_of(node) for node in rest] == ["add"]:
        return len({getattr(value_of(operand), "dtype", None) for operand in rest[0].args}) > 1
    return bool(computed)


def estimate(region: Region, core: Fusion, call: Node, target: str) -> Times | None:
    """None if there is nothing to gain. That is known without planning, which compiles."""
    arguments: Any = map_arg(call.args, _layout)
    a, b, tensors, scalars, text = arguments
    spec = decode(text)
    spared = memory_microseconds(region.spared_bytes, target)
    if _needs_a_kernel(region):
        moved = bytes_of(region.product.node) + sum(bytes_of(node) for node, _ in (*core.tensors, *core.outputs))
        # A product that is an output is written by cuBLAS, and not again.
        moved -= sum(bytes_of(node) for node, _ in core.outputs if node is region.product.node)
        spared += _LAUNCH_MICROSECONDS + memory_microseconds(moved, target)
    options = spec.options or {}
    metadata, dtype = region.product.metadata, value_of(region.product.a).dtype
    speed = _speed_against_cublas(dtype, options.get("tf32", False), "offsets" in metadata, target)
    if spared <= 0 and speed < 1:
        return None

    kept = {name: value for name, value in options.items() if name in region.product.options}
    cast = f"cast(accum, {type_name(value_of(region.product.node).dtype)})"
    bare = Spec(cast, list(metadata), options=kept, blocks=spec.blocks).encode()
    with ThreadPoolExecutor(1) as pool:
        alone = pool.submit(_planned_microseconds, bare, (a, b, *tensors[len(tensors) - len(metadata) :]), target)
        ours = _planned_microseconds(text, (a, b, *tensors, *scalars), target)
        return Times(ours, alone.result() * speed + spared)
