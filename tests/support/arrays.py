"""Seeded test data, and the layouts to put it in."""

import numpy as np

import epigemm
import nibbles
from intervals import INTEGER_TYPES, SCALE_TYPES, TYPES

# NaN in every float type, so a stray read shows in the result as a stray write does in the margin.
CANARY = 0xFF
MARGIN = 256
CODE_SIZES = {"i4": 4, "u4": 8, "i8": 64, "u8": 128, "e2m1": 2, "nf4": 0.5}  # typical magnitudes


class Data:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def normal(self, type_name, *shape, scale=1.0):
        """Floats from a normal distribution; integers and bools from a uniform one."""
        if type_name in INTEGER_TYPES:
            low, high = (0, 1) if type_name == "bool" else (0, 255) if type_name.startswith("u") else (-128, 127)
            return self.whole(type_name, *shape, low=low, high=high)
        return np.asarray(self.random.standard_normal(shape, np.float32) * np.float32(scale)).astype(TYPES[type_name])

    def whole(self, type_name, *shape, low=-3, high=3):
        """Small integers, whose sums no accumulator rounds."""
        low = max(low, 0) if type_name == "bool" or type_name.startswith("u") else low
        return np.asarray(self.random.integers(low, high + 1, shape, np.int16)).astype(TYPES[type_name])

    def operands(self, types, m, n, k, *, whole=False, batch=(), b_batch=()):
        """A row-major a and a column-major b, of one type or a pair. A product of normal floats has a variance of 1."""
        a_type, b_type = (types, types) if isinstance(types, str) else types
        a = self.whole(a_type, *batch, m, k) if whole else self.normal(a_type, *batch, m, k)
        if b_type in nibbles.VIEWS:
            packed = self.normal("u8", *b_batch, n, (k + 1) // 2)
            return a, nibbles.VIEWS[b_type](packed, k).T
        b = (
            self.whole(b_type, *b_batch, n, k)
            if whole
            else self.normal(b_type, *b_batch, n, k, scale=max(k, 1) ** -0.5)
        )
        return a, np.swapaxes(b, -1, -2)

    def scales(self, type_name, *shape, whole=False, around=1.0):
        """Of either sign and over a factor of eight. With `whole` they are powers of two, and so round nothing."""
        if type_name in INTEGER_TYPES:
            return self.whole(type_name, *shape, low=1, high=4)
        sizes = 2.0 ** (self.random.integers(-2, 2, shape) if whole else self.random.uniform(-2, 1, shape))
        signs = 1 if type_name == "e8m0" else self.random.choice([-1, 1], shape)
        return np.asarray(sizes * signs * (1 if whole else around), SCALE_TYPES[type_name])

    def zero_points(self, type_name, *shape, whole=False):
        """From 0 to 8. Those of a floating type have fractions: with `whole`, halves."""
        if type_name in INTEGER_TYPES:
            return self.whole(type_name, *shape, low=0, high=8)
        points = self.random.integers(0, 17, shape) / 2 if whole else self.random.uniform(0, 8, shape)
        return np.asarray(points, TYPES[type_name])

    def scaled(self, values, block, *, scale="f32", zero=None, whole=False, around=1.0):
        """`values` with scales and perhaps zero points of these types, one for each block of its last two axes."""
        *batch, rows, columns = values.shape
        counts = [-(-size // length) if length else 1 for size, length in zip((rows, columns), block, strict=True)]
        scales = self.scales(scale, *batch, *counts, whole=whole, around=around)
        points = self.zero_points(zero, *batch, *counts, whole=whole) if zero else None
        return epigemm.scaled(values, scales, zero=points, block=block)

    def scaled_operands(self, types, m, n, k, *, a_block=None, b_block=(1, 128), scale="f32", zero=None, **settings):
        """Like `operands`. A block is (rows of a or columns of b, length along K); None leaves the operand unscaled."""
        a, b = self.operands(types, m, n, k, **settings)
        a_type, b_type = (types, types) if isinstance(types, str) else types
        whole = settings.get("whole", False)
        if a_block:
            a = self.scaled(a, a_block, scale=scale, whole=whole, around=1 / CODE_SIZES.get(a_type, 1))
        if b_block:
            around = max(k, 1) ** -0.5 / CODE_SIZES[b_type] if b_type in CODE_SIZES else 1
            b = self.scaled(transposed(b), b_block, scale=scale, zero=zero, whole=whole, around=around).mT
        return a, b


def transposed(operand):
    return np.swapaxes(operand, -1, -2) if isinstance(operand, np.ndarray) else operand.T


def ends(*sizes):
    """The offsets of groups of these sizes."""
    return np.cumsum(sizes, dtype=np.int32)


def place(array, *, order=None, pad=0, offset=0, step=1, flip=()):
    """A copy of the array in a buffer of its own that is otherwise filled with canaries.

    Args:
        order: the axes from outermost to innermost in memory; "F" swaps the last two.
        pad: unused elements after each run along an axis.
        offset: elements between a 256-byte boundary and the lowest address.
        step: the innermost stride.
        flip: the axes whose strides are negative.
    """
    axes = list(range(array.ndim))
    order = axes if order is None else axes[:-2] + axes[-2:][::-1] if isinstance(order, str) else order
    strides, length = [0] * array.ndim, step
    for axis in reversed(order):
        strides[axis] = length * array.itemsize
        length = length * max(array.shape[axis], 1) + pad
    buffer = np.full((offset + length) * array.itemsize + 3 * MARGIN, CANARY, np.uint8)
    start = -buffer.ctypes.data % MARGIN + MARGIN + offset * array.itemsize
    placed = np.ndarray(array.shape, array.dtype, buffer, start, strides)
    placed = np.flip(placed, flip) if flip else placed
    placed[...] = array
    return placed


def aligned(operand, *, order=None):
    """An operand among canaries, with lines that start on multiples of 32 elements. One kernel then serves any size."""
    if isinstance(operand, epigemm.Scaled):
        values, *tables = operand._parts
        return epigemm.Scaled(aligned(values, order=order), *tables)
    if isinstance(operand, epigemm.Int4):
        packed, *layout = operand._parts
        return epigemm.Int4(aligned(packed), *layout)
    width = max(operand.shape[-2 if order else -1], 1)
    return place(operand, order=order, pad=32 + -width % 32)


def with_tables(operand, change):
    """An operand with `change` applied to its scales and zero points, if it has any."""
    if not isinstance(operand, epigemm.Scaled):
        return operand
    values, scale, zero, block = operand._parts
    return epigemm.Scaled(values, change(scale), zero if zero is None else change(zero), block)


def blank(type_name, *shape, **layout):
    """An output buffer that is all canaries."""
    dtype = TYPES[type_name]
    return place(np.full((*shape, dtype.itemsize), CANARY, np.uint8).view(dtype)[..., 0], **layout)


def assert_canaries_live(placed):
    """Nothing around or between the elements of a placed array was written."""
    buffer = placed
    while isinstance(buffer.base, np.ndarray):
        buffer = buffer.base
    copy = buffer.copy()
    if placed.size:
        start = placed.ctypes.data - buffer.ctypes.data
        np.ndarray((*placed.shape, placed.itemsize), np.uint8, copy, start, (*placed.strides, 1))[...] = CANARY
    assert np.all(copy == CANARY), f"{np.sum(copy != CANARY)} bytes outside the array were written"


def same_bits(x, y):
    return x.dtype == y.dtype and x.shape == y.shape and x.tobytes() == y.tobytes()
