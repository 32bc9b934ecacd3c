"""The packed tensors of GPTQ and AWQ checkpoints as scaled operands, for NumPy arrays and PyTorch tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.nibbles import uint4
from .._arrays.scaled import Scaled, scaled
from .._native import Error
from .quantize import converted, library_of, pack_int4, scale_type_name, without_gradient

# Where in a 32-bit word each of its consecutive values starts.
_GPTQ_SHIFTS = {4: range(0, 32, 4), 8: range(0, 32, 8)}
_AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)

# What a block along K must be a multiple of, against activations of 16 bits and of 8.
K_BLOCK_MULTIPLE, K_BLOCK_MULTIPLE_FOR_BYTES = 16, 32

_Indices = NDArray[np.int64]


def _check_tensors(qweight: Any, qzeros: Any, scales: Any) -> None:
    for name, x in (("qweight", qweight), ("qzeros", qzeros), ("scales", scales)):
        if library_of(x) is not library_of(qweight) or x.ndim < 2:
            raise Error(f"{name} must have at least two axes, and be the kind of array that qweight is")
        if name != "scales" and not str(x.dtype).endswith("int32"):
            raise Error(f"{name} must be int32, as the checkpoint holds it, not {x.dtype}")


def unpacked_words(words: Any, shifts: Sequence[int]) -> Any:
    """[..., count] as u8 [..., count * len(shifts)]."""
    mask = (1 << 32 // len(shifts)) - 1
    fields = library_of(words).stack([converted((words >> shift) & mask, "u8") for shift in shifts], -1)
    return fields.reshape(*words.shape[:-1], words.shape[-1] * len(shifts))


def _group_length(group_size: int, k: int) -> int:
    is_integer = isinstance(group_size, (int, np.integer))
    if not is_integer or (group_size != -1 and (group_size <= 0 or group_size % K_BLOCK_MULTIPLE)):
        raise Error(f"group_size must be a multiple of 16, or -1 for whole rows, not {group_size!r}")
    return max(k, 1) if group_size == -1 else int(group_size)


def _rows_of_columns(g_idx: Any, k: int, table_rows: int, group_size: int) -> _Indices:
    """For each of k columns, its row in the tables of scales and zero points."""
    length = _group_length(group_size, k)
    if g_idx is None:
        return np.arange(k) // length
    groups = np.asarray(g_idx if library_of(g_idx) is np else g_idx.cpu())
    if groups.shape[-1:] != (k,):
        raise Error(f"g_idx has the shape {groups.shape}, but must name the group of each of {k} columns")
    if groups.dtype.kind not in "iu":
        raise Error(f"g_idx must hold integers, not {groups.dtype}")
    if groups.size == 0:
        return np.arange(k) // length
    rows: _Indices = groups.reshape(-1, k)[0].astype(np.int64)
    if (groups != rows).any():
        raise Error("g_idx differs along its leading axes, but all the weights of a product share their groups")

    first, last = int(rows.min()), int(rows.max())
    tables_are_sliced = last - first + 1 == table_rows
    if first < 0 or (last >= table_rows and not tables_are_sliced):
        raise Error(
            f"g_idx names the groups {first} to {last}, but scales has {table_rows}: "
            "pass the whole layer's scales and qzeros, or those of just these groups"
        )
    if (largest := np.bincount(rows - first).max()) > length:
        raise Error(f"g_idx gives {largest} columns to one group, but group_size is {group_size}")
    if group_size == -1 and first != last:
        raise Error(f"g_idx names the groups {first} to {last}, but a group_size of -1 makes one group")
    return rows - first if tables_are_sliced else rows


def _checked_rows(weights: Any, zero: Any, scales: Any, g_idx: Any, bits: int, group_size: int) -> _Indices:
    """`_rows_of_columns` for weights [..., N, K], and zero points and scales [..., groups, N]."""
    *batch, n, k = weights.shape
    groups = -(-k // _group_length(group_size, k)) if g_idx is None else scales.shape[-2]
    for name, x in (("scales", scales), ("qzeros, unpacked,", zero)):
        if tuple(x.shape) != (wanted := (*batch, groups, n)):
            raise Error(
                f"{name} has the shape {tuple(x.shape)}, but {n} x {k} weights of {bits} bits "
                f"with a group_size of {group_size} need {wanted}"
                + ("; a shard of a layer needs its g_idx" if g_idx is None else "")
            )
    return _rows_of_columns(g_idx, k, groups, group_size)


def _block_length(rows: _Indices, group_size: int) -> int | None:
    """The longest block, up to a group, that never spans two groups. None is a whole row."""
    starts = np.flatnonzero(np.diff(rows)) + 1
    return None if group_size == -1 else math.gcd(group_size, *starts.tolist())


def _shortest_block(group_size: int) -> int:
    """Cutting a layer into shards must not narrow the choice of activations."""
    return math.gcd(max(group_size, 0), K_BLOCK_MULTIPLE_FOR_BYTES)


def _fits_blocks(rows: _Indices, group_size: int) -> bool:
    return (_block_length(rows, group_size) or 0) % _shortest_block(group_size) == 0


def _assembled(weights: Any, zero: Any, scales: Any, rows: _Indices, bits: int, group_size: int, dtype: Any) -> Scaled:
    """A group of several blocks repeats its scale and zero point."""
    block = _block_length(rows, group_size)
    of_blocks = rows[:: block or max(len(rows), 1)].tolist()
    scale = converted(
        scales.swapaxes(-1, -2)[..., of_blocks], scale_type_name(scales.dtype if dtype is None else dtype)
    )
    return scaled(
        uint4(pack_int4(weights), len(rows)) if bits == 4 else converted(weights, "u8"),
        without_gradient("converting a checkpoint", scale, scales),
        converted(zero.swapaxes(-1, -2)[..., of_blocks], "u8"),
        (1, block),
    )


def _unpacked_gptq(qweight: Any, qzeros: Any, scales: Any, bits: int, version: int) -> tuple[Any, Any]:
    _check_tensors(qweight, qzeros, scales)
    if bits not in _GPTQ_SHIFTS:
        raise Error(f"bits must be 4 or 8, not {bits!r}")
    if version not in (1, 2):
        raise Error(f"version must be 1 (the checkpoint format gptq) or 2 (gptq_v2), not {version!r}")
    shifts = _GPTQ_SHIFTS[bits]
    if version == 1:
        # The writer takes one from every field in a single subtraction, so a zero point of 0 borrows from the next.
        qzeros = qzeros + sum(1 << shift for shift in shifts)
    return unpacked_words(qweight.swapaxes(-1, -2), shifts), unpacked_words(qzeros, shifts)


def _sorted_and_padded(rows: _Indices, block: int) -> tuple[_Indices, _Indices]:
    """The columns in the order of their groups, and their rows. Every group but the last fills whole blocks.

    Padding names the column after the last, so that an x without a column of zeros there cannot be indexed. One of its
    own columns would not do, since infinity times a weight of zero is NaN.
    """
    order = rows.argsort(kind="stable")
    groups, sizes = np.unique(rows, return_counts=True)
    missing = -sizes % block
    missing[-1:] = 0
    return np.insert(order, sizes.cumsum().repeat(missing), len(rows)), groups.repeat(sizes + missing)


def from_gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    group_size: int,
    bits: int = 4,
    version: int = 1,
    dtype: Any = None,
) -> Scaled:
    """A copy of a GPTQ layer's weights as a scaled [..., N, K], whose `.T` is a `b`.

    Args:
        qweight, qzeros: int32 [..., K * bits / 32, N] and [..., groups, N * bits / 32].
        scales: [..., groups, N].
        g_idx: the group of each column, if the checkpoint has it. Groups must be runs of columns. A shard of the
            columns needs it; qzeros and scales may then be the whole layer's, or those of the shard's groups.
        group_size, bits: as in the checkpoint's configuration; a group_size of -1 is a whole row.
        version: 1 for the checkpoint format "gptq", which stores each zero point less one; 2 for "gptq_v2".
        dtype: of the scales; the activations' type is fastest. By default they keep their own.
    """
    weights, zero = _unpacked_gptq(qweight, qzeros, scales, bits, version)
    rows = _checked_rows(weights, zero, scales, g_idx, bits, group_size)
    if not _fits_blocks(rows, group_size):
        raise Error(
            "g_idx does not make groups of consecutive columns "
            f"that start at multiples of {_shortest_block(group_size)}; "
            "for a checkpoint with act-order (desc_act), or a shard that is cut elsewhere, use from_gptq_act_order"
        )
    return _assembled(weights, zero, scales, rows, bits, group_size, dtype)


def from_gptq_act_order(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any,
    *,
    group_size: int,
    bits: int = 4,
    version: int = 1,
    dtype: Any = None,
) -> tuple[Scaled, Any]:
    """Like `from_gptq` for groups of scattered columns. Gives `(w, order)`: the layer is `gemm(x[..., order], w.T)`.

    The uneven groups of a shard are padded with weights of zero, for which `order` holds the shard's K. Append a column
    of zeros to a shard's x, for those to read.
    """
    weights, zero = _unpacked_gptq(qweight, qzeros, scales, bits, version)
    rows = _checked_rows(weights, zero, scales, g_idx, bits, group_size)
    order, rows = _sorted_and_padded(rows, _shortest_block(group_size))
    k = weights.shape[-1]
    padding = np.flatnonzero(order == k)
    library = library_of(weights)
    columns = order if library is np else library.from_numpy(order).to(weights.device)
    weights = weights[..., columns % max(k, 1)]
    weights[..., padding.tolist()] = zero.swapaxes(-1, -2)[..., rows[padding].tolist()]
    return _assembled(weights, zero, scales, rows, bits, group_size, dtype), columns


def from_awq(
    qweight: Any, qzeros: Any, scales: Any, g_idx: Any = None, *, group_size: int, dtype: Any = None
) -> Scaled:
    """Like `from_gptq` for AWQ's 4-bit GEMM format: qweight is [..., K, N / 8] and qzeros [..., groups, N / 8].

    The format has no g_idx. For a shard of the columns from `start` to `end`, pass `arange(start, end) // group_size`.
    """
    _check_tensors(qweight, qzeros, scales)
    weights, zero = unpacked_words(qweight, _AWQ_SHIFTS).swapaxes(-1, -2), unpacked_words(qzeros, _AWQ_SHIFTS)
    rows = _checked_rows(weights, zero, scales, g_idx, 4, group_size)
    if not _fits_blocks(rows, group_size):
        raise Error(
            f"the groups of g_idx must start at multiples of {_shortest_block(group_size)}: "
            "cut the layer into shards at such columns"
        )
    return _assembled(weights, zero, scales, rows, 4, group_size, dtype)
