"""Whether one call is quicker than a call for each entry. The host and the device work at once, so the slower counts.

Times are microseconds. The library estimates the products; the rest are round figures for PyTorch on an H100's host.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

import epigemm

from .._elements import library_type
from .._tensor import blank
from .matrices import Lie
from .ways import Join, Operand

if TYPE_CHECKING:
    import torch

_CALL, _JOINED_CALL = 8.0, 30.0
_VIEW = 2.0
_COPY_CALL = 24.0
_UPLOAD_CALL = 45.0
_FOR_EACH_MATRIX = 1.0
_COPY_KERNEL = 3.0
_GPU_BYTES, _CPU_BYTES = 7e5, 5e3
"""That a copy moves in a microsecond."""
_STRIDED_SLOWDOWN = 4

FEWEST_JOINED = 6
"""Fewer entries cannot repay the host for finding out where they lie."""
FEWEST_PACKED = 40
"""Fewer separate entries cannot repay the host for copying all their operands."""

_Array = tuple["torch.dtype", tuple[int, ...]]


def _on_host(operand: Operand) -> float:
    if operand.view:
        return _VIEW
    return _FOR_EACH_MATRIX * len(operand.matrices) + (0 if operand.lie is Lie.APART else _COPY_CALL)


def _copy(operand: Operand, target: str) -> float:
    moved = sum(x.bytes * (1 if x.is_contiguous else _STRIDED_SLOWDOWN) for x in operand.matrices.values())
    return _COPY_KERNEL + moved / (_CPU_BYTES if target == "cpu" else _GPU_BYTES)


@functools.lru_cache(maxsize=1024)
def _product(target: str, a: _Array, b: _Array, groups: int) -> float:
    blanks = [blank(library_type(dtype), shape) for dtype, shape in (a, b)]
    offsets = np.zeros(groups, np.int64) if groups else None
    return epigemm.problem(blanks[0], blanks[1], offsets=offsets).estimate(target).microseconds


def repays(join: Join, target: str) -> bool:
    count = len(join.members)
    host = _JOINED_CALL + sum(map(_on_host, join.operands)) + (_UPLOAD_CALL if join.ends else 0)
    if host >= count * _CALL:
        return False
    copies = sum(_copy(operand, target) for operand in join.operands if operand.is_packed)
    if not copies:
        return True
    a, b = join.operands[:2]
    typical = sorted(a.matrices.keys() & b.matrices.keys(), key=lambda i: a.matrices[i].bytes)
    one_a, one_b = (x.matrices[typical[len(typical) // 2]] for x in (a, b))
    alone = len(typical) * _product(target, (one_a.dtype, one_a.shape), (one_b.dtype, one_b.shape), 0)
    together = _product(target, (one_a.dtype, a.shape), (one_b.dtype, b.shape), len(join.ends))
    return copies + together < max(alone, count * _CALL)
