"""Whether a region beats Inductor, by the library's cost model and by the bytes that Inductor's kernels would move."""

import functools
from typing import NamedTuple, cast

import torch
from torch.fx import Node

from ... import _native
from ..._arrays.types import type_name
from ..._call.options import parse_options
from ..._native import Error
from ..._problem import TARGETS, Declaration, Estimate, Layout, Problem
from ..packing import Arguments
from ..scalars import stand_ins
from ..shapes import gpu_of, hint, layout_of
from .called import any_product_of
from .explicit import ExplicitCall
from .nodes import bytes_of, is_view, name_of, past_views, readers_of, value_of
from .outputs import is_read_again
from .products import Product, name_for_part
from .region import Region, Start, is_stored_only_for
from .translate import Fusion

_LAUNCH_MICROSECONDS = 2.0
_ELEMENTWISE_SHARE = 0.9  # of the bandwidth, which is what a simple kernel of Inductor's reaches
_VECTOR_BYTES = 16
_SPREAD_IN_A_MODEL = 1.15  # on an H100, spread rows took 8 to 30% longer there than the cost model says
TIE = 0.97  # a gain of less than 3% is a tie; with nothing to fuse, that goes to cuBLAS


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


def _is_aligned(operand: Node) -> bool:
    value = value_of(operand)
    return all(hint(stride) == 1 or hint(stride) * value.itemsize % _VECTOR_BYTES == 0 for stride in value.stride())


def _speed_against_cublas(product: Product, is_hopper: bool) -> float:
    """Of a bare product, in the mean of the benchmark's on an H100. Other targets have fewer figures."""
    dtype = value_of(product.a).dtype
    if dtype == torch.float32 and not product.options.get("tf32"):
        # cuBLAS reads f32 element by element, and so loses nothing where lines are not aligned.
        return 1.28 if is_hopper and _is_aligned(product.a) and _is_aligned(product.b) else 0.9
    if not is_hopper:
        return 0.64
    if dtype.is_floating_point and dtype.itemsize == 1:
        return 1.06 if product.options.get("fast_accum") else 1.10
    if not dtype.is_floating_point:
        return 2.11
    return 1.02 if dtype == torch.float32 else 1.11 if "offsets" in product.metadata else 1.01


def keeps_up(device: torch.device) -> bool:
    """Whether our 16-bit kernels are as fast as cuBLAS's there, so that a rewrite which counts on them is safe."""
    return target_of(device) == "sm_90a"


def _layout(value: object) -> Layout:
    dtype, shape = layout_of(value)
    if not isinstance(value, torch.Tensor):
        return Layout(dtype, shape)
    # PyTorch aligns a storage well enough that only the offset into it counts.
    address = hint(value.storage_offset()) * value.itemsize
    return Layout(dtype, tuple(map(hint, shape)), tuple(map(hint, value.stride())), gpu_of(value), address)


def question_of(call: Node) -> tuple[Problem, tuple[Layout, ...]]:
    """The operator's problem, and its flat list."""
    tensors, scalars, text = cast(Arguments, torch.fx.node.map_arg(call.args, value_of))
    return Problem.parse(text), tuple(map(_layout, (*tensors, *stand_ins(scalars))))


@functools.lru_cache(maxsize=256)
def best_of(problem: Problem, layouts: tuple[Layout, ...], target: str) -> Estimate:
    """With only the first candidate. Listing the hundreds of others takes longer than finding it."""
    declaration = problem.declaration
    alone = Problem.declare(declaration._replace(options=declaration.options._replace(max_candidates=1)))
    return alone.estimate(layouts, target)


def _microseconds(problem: Problem, layouts: tuple[Layout, ...], target: str) -> float:
    found = best_of(problem, layouts, target)
    spreads = any(best.spread > 1 for best in found.candidates)
    return found.microseconds * (_SPREAD_IN_A_MODEL if spreads else 1)


def _bare_microseconds(product: Product, part: int, call: Node, target: str) -> float:
    """`call` would compute the product, as that part."""
    rounded = f"cast(accum, {type_name(value_of(product.node).dtype)})"
    options = parse_options(product.options.items(), None)
    problem, layouts = question_of(call)
    a, b = product.kinds
    bare = Problem.declare(Declaration(rounded, options=options, a=a, b=(b,), grouped=problem.declaration.grouped))
    operands = {"a": _layout(value_of(product.a)), "b": _layout(value_of(product.b))}
    by_name = dict(zip(problem.inputs, layouts, strict=True)) | operands
    return _microseconds(bare, tuple(by_name[name_for_part(name, part)] for name in bare.inputs), target)


def _needs_a_kernel(region: Region) -> bool:
    """Whether Inductor follows the products with a kernel for the core. A lone addition goes into addmm."""
    first = region.start.nodes[0]
    rest = [node for node in region.core if node not in region.start.nodes]
    computed = [node for node in rest if not is_view(node)]
    if name_of(first) == "mm" and rest == computed and [name_of(node) for node in rest] == ["add"]:
        return len({getattr(value_of(operand), "dtype", None) for operand in rest[0].args}) > 1
    return bool(computed)


def _core_microseconds(region: Region, core: Fusion, target: str) -> float:
    """What Inductor's kernels are spared, after cuBLAS has written the products."""
    products = region.start.nodes
    results = [node for node, _ in core.outputs if past_views(node) not in products]
    read = [node for node in products if any(reader in region.core for reader in readers_of(node))]
    inputs = dict.fromkeys(node for node, _ in core.tensors.values())
    # Inductor would compute these in its kernel. For a call, it stores them in a kernel of their own.
    stored = [node for node in inputs if is_stored_only_for(node, region.core)]
    read += [node for node in inputs if node not in stored]
    last = [node for node in results if not any(reader in region.core for reader in readers_of(node))]
    # A kernel that goes on from a result is still launched, and now reads it.
    continued = [node for node in last if is_read_again(node, region.core)]
    moved = sum(map(bytes_of, read)) + sum(-bytes_of(node) if node in continued else bytes_of(node) for node in results)
    moved -= sum(map(bytes_of, stored))
    launches = min(len(last) - len(continued), len(products))
    return launches * _LAUNCH_MICROSECONDS + memory_microseconds(moved, target)


def _call_microseconds(call: Node, target: str) -> float:
    return _microseconds(*question_of(call), target)


def is_faster(call: Node, rival: Node, spared_bytes: int, target: str) -> bool:
    """Whether the call beats another, and a kernel of Inductor's that moves so many bytes."""
    spared = _LAUNCH_MICROSECONDS + memory_microseconds(spared_bytes, target)
    return _call_microseconds(call, target) < _call_microseconds(rival, target) + spared


def _product_microseconds(product: Product, part: int, call: Node, target: str) -> float:
    if product.call:
        return _call_microseconds(product.call, target)
    return _speed_against_cublas(product, target == "sm_90a") * _bare_microseconds(product, part, call, target)


def _start_microseconds(start: Start, call: Node, target: str) -> float:
    """Where `call` does not replace it."""
    if isinstance(start, ExplicitCall):
        return _call_microseconds(start.call, target)
    products = filter(None, map(any_product_of, start.nodes))  # with the operands that the graph gives them
    return sum(_product_microseconds(product, part, call, target) for part, product in enumerate(products))


def estimate(region: Region, core: Fusion, call: Node, target: str) -> Times:
    spared = memory_microseconds(region.spared_bytes, target)
    if _needs_a_kernel(region):
        spared += _core_microseconds(region, core, target)
    before = _start_microseconds(region.start, call, target)
    return Times(_call_microseconds(call, target), before + spared if spared > 0 else before * TIE)
