"""Tells PyTorch's tools what the operators mean, and the extension how to notice those tools.

It is imported along with PyTorch, so that a saved program loads. It loads no more of PyTorch than that.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch._C import DispatchKey, DispatchKeySet

from .. import _native
from .._call.imports import when_imported
from .._call.options import Options
from .._expression.aten import torch_type
from .._native import Error
from .._problem import TARGETS, Layout, Problem
from . import autocast, autograd, op, straight_through  # noqa: F401  (the last defines its operator)
from .derivative import Outline, outline
from .loss import operators  # noqa: F401
from .op import Tensors
from .scalars import Words, stand_ins
from .shapes import output_layouts


def new_layouts(tensors: Tensors, scalars: Words, text: str) -> list[tuple[torch.dtype, Sequence[int]]]:
    op.check_counts(tensors, scalars, text)
    for name, x in zip(Problem.parse(text).inputs, tensors, strict=False):
        if x.device != tensors[0].device and not (x.is_cpu and x.ndim == 0):
            raise Error(f"{name} is on {x.device}, but a is on {tensors[0].device}")
    layouts = output_layouts(Problem.parse(text), [*tensors, *stand_ins(scalars)])
    return [(torch_type(dtype), shape) for dtype, shape in layouts]


def fake(tensors: Tensors, scalars: Words, text: str) -> Tensors:
    return [tensors[0].new_empty(shape, dtype=dtype) for dtype, shape in new_layouts(tensors, scalars, text)]


def _with_autocast(tensors: Tensors, scalars: Words, text: str) -> Tensors:
    declaration = Problem.parse(text).declaration
    scaled = [operand.block is not None for operand in (*declaration.a_parts, *declaration.b)]
    operands = autocast.operands(tensors[: len(scaled)], scaled)
    outputs: Tensors = op.gemm([*operands, *tensors[len(scaled) :]], scalars, text)
    return outputs


def _report_writes(keys: DispatchKeySet, tensors: Tensors, scalars: Words, text: str, out: Tensors) -> None:
    with torch._C._AutoDispatchBelowADInplaceOrView():
        op.gemm_into.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, tensors, scalars, text, out)
    torch.autograd.graph.increment_version(out)


class _Batch(Protocol):
    batch_size: int


def _for_each_example(
    batch: _Batch, axes: tuple[list[int | None], ...], tensors: Tensors, scalars: Words, text: str
) -> tuple[Tensors, list[int]]:
    """An epilogue may count axes from the left or reduce them all, so it cannot be given one more."""
    pairs = list(zip(tensors, axes[0], strict=True))
    if batch.batch_size == 0:
        example = [x if axis is None else x.new_empty(x.movedim(axis, 0).shape[1:]) for x, axis in pairs]
        outputs = [x.new_empty((0, *x.shape)) for x in fake(example, scalars, text)]
    else:
        columns = [[x] * batch.batch_size if axis is None else x.unbind(axis) for x, axis in pairs]
        results = [op.gemm(list(example), scalars, text) for example in zip(*columns, strict=True)]
        outputs = [torch.stack(each) for each in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


@functools.lru_cache(maxsize=1024)
def _has_product(text: str, inputs: Outline) -> bool:
    problem = Problem.declare(Problem.parse(text).declaration._replace(options=Options()))
    layouts = [Layout(dtype, shape) for dtype, shape, _, _ in inputs]
    return bool(problem.estimate(layouts, next(iter(TARGETS))).candidates)  # a GPU has them only for a product


def _flops(tensors: Tensors, scalars: Words, text: str, *_: object, **__: object) -> int:
    """Of the product alone, as PyTorch counts them. The backward of an epilogue has none."""
    if not _has_product(text, outline([*tensors, *stand_ins(scalars)])):
        return 0
    problem, stored = Problem.parse(text), [tuple(x.shape) for x in tensors]
    declaration, a_count = problem.declaration, len(problem.declaration.a_parts)
    shapes = [problem.operand_shape(stored, position) for position in range(a_count + len(declaration.b))]
    parts = zip(shapes[a_count:], declaration.b, strict=True)
    widths = [1 if len(b) == 1 else b[-2 if kind.packed else -1] for b, kind in parts]
    batches = () if declaration.grouped else torch.broadcast_shapes(*(shape[:-2] for shape in shapes))  # type: ignore[no-untyped-call]
    terms = sum(math.prod(a[-2:]) * n for a, n in zip(itertools.cycle(shapes[:a_count]), widths))
    return 2 * math.prod(batches) * terms


def _teach_the_flop_counter() -> None:
    from torch.utils.flop_counter import register_flop_formula

    register_flop_formula([torch.ops.epigemm.gemm, torch.ops.epigemm.gemm_into], get_raw=True)(_flops)


def _teach_inductor() -> None:
    from . import lowering  # noqa: F401


def _bits(*keys: DispatchKey) -> int:
    return sum(DispatchKeySet(key).raw_repr() for key in keys)


def _register() -> None:
    for key in ("CompositeImplicitAutograd", "FuncTorchBatched"):
        op.implement(op.differentiable_gemm, _with_autocast, key)
    op.implement(op.gemm, autograd.kernel, "Autograd", with_keyset=True)
    op.implement(op.gemm_no_grad, torch.library.fallthrough_kernel, "Autograd")
    op.implement(op.gemm_into, autograd.kernel_with_out, "Autograd", with_keyset=True)
    op.implement(op.gemm_into, _report_writes, "ADInplaceOrView", with_keyset=True)
    for operator in (op.gemm, op.gemm_no_grad):
        torch.library.register_fake(operator, fake, lib=op.library)
        torch.library.register_vmap(operator, _for_each_example, lib=op.library)
    torch.library.register_fake(op.gemm_into, lambda *_: None, lib=op.library)
    when_imported("torch.utils.flop_counter", _teach_the_flop_counter)
    when_imported("torch._inductor.lowering", _teach_inductor)
    _native.set_up_watchers(
        _bits(DispatchKey.ADInplaceOrView),  # inference mode changes it
        _bits(DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA),
        torch._C._is_torch_function_mode_enabled,
        torch.get_default_dtype,
        vars(torch.autograd.profiler),
        vars(torch.autograd.forward_ad),
    )


_register()
