"""Operands and their product as float64 intervals, for reference.py."""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

import epigemm
import nibbles
from intervals import (
    INTEGER_TYPES,
    TYPE_NAMES,
    TYPES,
    Value,
    convert,
    lift,
)
from reference_operations import is_whole, join, summation_error


def copied(operand):
    """A gathered operand as an ordinary one."""
    if not isinstance(operand, epigemm.Gathered):
        return operand
    source, index, axis = operand._parts
    entries = np.where((index >= 0) & (index < source.shape[axis]), index, source.shape[axis])

    def pick(x):
        zeros = np.zeros_like(x, shape=(1, x.shape[1]) if axis == 0 else (x.shape[0], 1))
        return np.take(np.concatenate([x, zeros], axis), entries, axis)

    if not isinstance(source, epigemm.Scaled):
        return pick(source)
    values, scale, zero, block = source._parts
    return epigemm.Scaled(pick(values), scale if block[axis] is None else pick(scale), zero, block)


def dense(operand):
    """An operand's stored elements as a NumPy array, with 4-bit weights unpacked."""
    if isinstance(operand, epigemm.Scaled):
        return dense(operand._parts[0])
    return nibbles.unpack(operand) if isinstance(operand, epigemm.Int4) else operand


def per_element(table, block, shape):
    """Scales or zero points, repeated over their blocks. An axis of one entry broadcasts."""
    table = np.atleast_2d(convert(table, "f32"))
    for axis, length in zip((-2, -1), block, strict=True):
        if table.shape[axis] != 1:
            table = np.take(table, np.arange(shape[axis]) // length, axis)
    return table


def grain(x):
    """A power of two of which all finite elements are multiples; 0 if there is no large one."""
    finite = x[np.isfinite(x)]
    return next((2.0**-bits for bits in (0, 1, 2, 3, 4) if is_whole(finite * 2**bits)), 0)


@dataclass(frozen=True)
class Operand:
    type_name: str
    scaled: bool
    grain: float  # of the value and of everything that it is computed from
    stored: np.ndarray
    value: np.ndarray
    reach: np.ndarray  # the magnitude before the zero point cancels any of it

    @classmethod
    def of(cls, operand):
        values = operand.values if isinstance(operand, epigemm.Scaled) else operand
        type_name = values.dtype if isinstance(values, epigemm.Int4) else TYPE_NAMES[values.dtype]
        stored = dense(operand).astype(np.float64)
        if not isinstance(operand, epigemm.Scaled):
            return cls(type_name, False, is_whole(stored[np.isfinite(stored)]), stored, stored, np.abs(stored))
        _, scale, zero, block = operand._parts
        scale, zero = (per_element(table, block, stored.shape) for table in (scale, 0 if zero is None else zero))
        value, reach = (stored - zero) * scale, (np.abs(stored) + np.abs(zero)) * np.abs(scale)
        unit = min(grain(stored), grain(zero)) * grain(scale)
        return cls(type_name, True, unit, np.broadcast_to(stored, value.shape), value, reach)

    def __getitem__(self, index):
        return replace(self, stored=self.stored[index], value=self.value[index], reach=self.reach[index])


def rounding_of_weights(b, type_name):
    """How far each weight moves if it is computed in f32 and then rounded to the type."""
    slack = 2.0**-22 * b.reach
    return np.maximum(*(np.abs(convert(b.value + side * slack, type_name) - b.value) for side in (-1, 1)))


def rounding_of_nf4(b, type_name):
    """How far each weight moves if its code's value is rounded to the type, and so are its scale and their product."""
    of_code = np.abs(convert(b.stored, type_name) - b.stored)
    if not b.scaled:
        return of_code
    info = ml_dtypes.finfo(TYPES[type_name])
    scale = np.abs(b.value / np.where(b.stored == 0, 1, b.stored))
    return of_code * scale + 1.01 * float(info.eps) * b.reach + float(info.smallest_subnormal) * (b.stored != 0)


def multiply(a, b, options, on_gpu):
    k, exact = a.value.shape[-1], a.value @ b.value
    if a.type_name in INTEGER_TYPES and not (a.scaled or b.scaled):
        return lift(exact.astype(np.int64).astype(np.int32))
    error, magnitude = summation_error(k), a.reach @ b.reach
    unrounded = magnitude < 2**24 * a.grain * b.grain
    if a.type_name == "f32" and options.get("tf32"):
        error, unrounded = error + 2**-9, unrounded & (magnitude < 2**11)
    if a.type_name in ("e4m3", "e5m2") and on_gpu:
        # FP8 tensor cores keep 14 bits of a sum, for 128 terms at a time or, with fast_accum, for all of them.
        error += 2**-8 * (math.sqrt(max(k / 128, 1)) if options.get("fast_accum") else 1)
        unrounded &= np.abs(a.stored) @ np.abs(b.stored) < 2**13 * grain(a.stored) * grain(b.stored)
    bound = np.where(unrounded, 0, error * magnitude)
    if b.type_name == "nf4" and a.type_name != "f32" and on_gpu:
        bound = bound + a.reach @ rounding_of_nf4(b, a.type_name)
    elif a.type_name in ("f16", "bf16") and b.scaled and on_gpu:
        is_kept = (convert(b.value, a.type_name) == b.value) & (b.grain > 0)
        bound = bound + a.reach @ np.where(is_kept, 0, rounding_of_weights(b, a.type_name))
    return Value(exact, exact).widened(absolute=bound)


def group_ranges(offsets, length):
    ends = np.maximum.accumulate(np.clip(offsets, 0, length)).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def first_part(operand):
    return operand[0] if isinstance(operand, list) else operand


def product(a, b, offsets, options, on_gpu):
    if isinstance(a, list):
        a, b = np.concatenate(a, -1), np.concatenate(b, -2)
    if isinstance(b, list):
        return join(np.concatenate, [product(a, part, offsets, options, on_gpu) for part in b], -1)
    a, b = Operand.of(a), Operand.of(b)
    if offsets is None:
        return multiply(a, b, options, on_gpu)
    (m, k), n = a.value.shape, b.value.shape[-1]
    if b.value.ndim == 3:
        shape = (m, n)
        parts = [(rows, a[rows], b[group]) for group, rows in enumerate(group_ranges(offsets, m))]
    else:
        shape = (len(offsets), m, n)
        parts = [(group, a[:, terms], b[terms]) for group, terms in enumerate(group_ranges(offsets, k))]
    is_integer = a.type_name in INTEGER_TYPES and not (a.scaled or b.scaled)
    accum = Value(np.zeros(shape), np.zeros(shape), "int" if is_integer else "float")
    for index, a_part, b_part in parts:
        part = multiply(a_part, b_part, options, on_gpu)
        accum.low[index], accum.high[index] = part.low, part.high
    return accum


def per_group(x, offsets, shape):
    """`shape` is accum's. Rows past the last end count as the last group's."""
    x = x.view(lambda bound: np.expand_dims(bound, tuple(range(1, 4 - bound.ndim))))
    if len(shape) == 3:
        return x
    groups = np.full(shape[0], len(offsets) - 1)
    for group, rows in enumerate(group_ranges(offsets, shape[0])):
        groups[rows] = group
    return x[groups, np.arange(shape[0]) if x.shape[1] != 1 else 0]
