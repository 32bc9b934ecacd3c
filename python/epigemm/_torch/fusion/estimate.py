"""Whether a region beats Inductor, by the library's cost model and by the bytes that Inductor's kernels would move."""

import functools
from typing import NamedTuple, cast

import torch
from torch.fx import Node

from ... import _native
from ..._arrays.types import type_name
from ..._call.options import parse_options
from ..._native import Error
from ..._problem import TARGETS, Layout, Problem
from ..packing import Arguments
from ..scalars import stand_ins
from ..shapes import gpu_of, hint, layout_of
from .nodes import bytes_of, is_view, name_of, value_of
from .products import Product
from .region import Region
from .translate import Fusion

_LAUNCH_MICROSECONDS = 2.0
_ELEMENTWISE_SHARE = 0.9  # of the bandwidth, which is what a simple kernel of Inductor's reaches
_TIE = 0.97  # a gain of less than 3% is a tie, which goes to cuBLAS


class Times(NamedTuple):
    """In microseconds."""

    ours: float
    inductor: float


def target_of(device: torch.device) -> str | None:
    """The target that the estimates are made for; None for a device on which only forced products run."""
    if device.type != "cuda" or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability(device)
    return _native.target_for_capability(10 * major + minor)


def memory_microseconds(count: float, target: str) -> float:
    if target not in TARGETS:
        raise Error(f"the target is {target}, but the tensors are on a GPU")
    return count / (_ELEMENTWISE_SHARE * TARGETS[target].bytes_per_microsecond)


def _speed_against_cublas(product: Product, is_hopper: bool) -> float:
    """Of a bare product on an H100: the means in docs/performance.md. Other targets have fewer figures."""
    dtype = value_of(product.a).dtype
    if dtype == torch.float32 and not product.options.get("tf32"):
        return 1.28 if is_hopper else 0.9
    if not is_hopper:
        return 0.64
    if dtype.is_floating_point and dtype.itemsize == 1:
        return 1.06 if product.options.get("fast_accum") else 1.10
    if not dtype.is_floating_point:
        return 2.11
    return 1.02 if dtype == torch.float32 else 1.11 if "offsets" in product.metadata else 1.01


def _layout(value: object) -> Layout:
    dtype, shape = layout_of(value)
    if not isinstance(value, torch.Tensor):
        return Layout(dtype, shape)
    # PyTorch aligns a storage well enough that only the offset into it counts.
    address = hint(value.storage_offset()) * value.itemsize
    return Layout(dtype, tuple(map(hint, shape)), tuple(map(hint, value.stride())), gpu_of(value), address)


def _question(call: Node) -> tuple[Problem, list[Layout]]:
    """The operator's problem, and its flat list."""
    tensors, scalars, text = cast(Arguments, torch.fx.node.map_arg(call.args, value_of))
    return Problem.parse(text), list(map(_layout, (*tensors, *stand_ins(scalars))))


def _bare(problem: Problem, product: Product) -> Problem:
    """What cuBLAS computes."""
    rounded = f"cast(accum, {type_name(value_of(product.node).dtype)})"
    options = parse_options(product.options.items(), None)
    return Problem.declare(problem.declaration._replace(epilogue=rounded, tensors=(), scalars=(), options=options))


@functools.lru_cache(maxsize=256)
def _microseconds(problem: Problem, layouts: tuple[Layout, ...], target: str) -> float:
    return problem.estimate(layouts, target).microseconds


def _needs_a_kernel(region: Region) -> bool:
    """Whether Inductor follows the product with a kernel for the core. A lone addition goes into addmm."""
    first, *rest = region.core
    computed = [node for node in rest if not is_view(node)]
    if name_of(first) == "mm" and rest == computed and [name_of(node) for node in rest] == ["add"]:
        return len({getattr(value_of(operand), "dtype", None) for operand in rest[0].args}) > 1
    return bool(computed)


def estimate(region: Region, core: Fusion, call: Node, target: str) -> Times | None:
    """None if there is nothing to gain."""
    spared = memory_microseconds(region.spared_bytes, target)
    if _needs_a_kernel(region):
        moved = bytes_of(region.product.node) + sum(bytes_of(node) for node, _ in (*core.tensors, *core.outputs))
        # A product that is an output is written by cuBLAS, and not again.
        moved -= sum(bytes_of(node) for node, _ in core.outputs if node is region.product.node)
        spared += _LAUNCH_MICROSECONDS + memory_microseconds(moved, target)
    speed = _TIE * _speed_against_cublas(region.product, target == "sm_90a")
    if spared <= 0 and speed < 1:
        return None

    problem, layouts = _question(call)
    by_name = dict(zip(problem.inputs, layouts, strict=True))
    bare = _bare(problem, region.product)
    alone = _microseconds(bare, tuple(by_name[name] for name in bare.inputs), target)
    return Times(_microseconds(problem, tuple(layouts), target), alone * speed + spared)
