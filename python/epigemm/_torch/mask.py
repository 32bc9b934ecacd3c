"""The mask of the language's `dropout` as an operator, for the kernels that stay with Inductor.

docs/language.md defines the generator. Here each word is an i64, in which no product overflows.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from . import op

_Integers = TypeVar("_Integers")

_WORD_BITS, _FRACTION_BITS = 32, 24
_ALL_ONES = (1 << _WORD_BITS) - 1
_GOLDEN_RATIO = 0x9E3779B9


def is_kept(
    seed: _Integers, position: _Integers, p: float, apply: Callable[[str, _Integers, _Integers | int], _Integers]
) -> _Integers:
    """`apply` takes the name of an operation, which is the same in PyTorch and in Inductor's loops."""

    def wrapped(x: _Integers) -> _Integers:
        return apply("bitwise_and", x, _ALL_ONES)

    def high(x: _Integers) -> _Integers:
        return wrapped(apply("bitwise_right_shift", x, _WORD_BITS))

    def times(x: _Integers, factor: int) -> _Integers:
        return wrapped(apply("mul", x, int(np.uint32(factor).view(np.int32))))

    def folded(x: _Integers, shift: int) -> _Integers:
        return apply("bitwise_xor", x, apply("bitwise_right_shift", x, shift))

    def mix(x: _Integers, key: _Integers | int) -> _Integers:
        x = times(folded(x, 17), 0xED5AD4BB)
        x = times(apply("bitwise_xor", folded(x, 11), key), 0xAC4C1B51)
        return times(folded(x, 15), 0x31848BAB)

    key, turn = mix(high(seed), mix(wrapped(seed), _GOLDEN_RATIO)), times(high(position), _GOLDEN_RATIO)
    counter = wrapped(apply("add", apply("add", position, mix(key, wrapped(seed))), turn))
    least = math.ceil(float(np.float32(p)) * (1 << _FRACTION_BITS)) << (_WORD_BITS - _FRACTION_BITS)
    return apply("ge", mix(counter, apply("bitwise_xor", key, turn)), least)


def _in_eager(seed: Tensor, shape: Sequence[int], p: float) -> Tensor:
    positions = torch.arange(math.prod(shape), device=seed.device).view(shape)
    return is_kept(seed, positions, p, lambda name, x, y: getattr(torch, name)(x, y))


op.define("_dropout_mask(Tensor seed, SymInt[] shape, float p) -> Tensor")
dropout_mask: OpOverload = torch.ops.epigemm._dropout_mask.default
op.implement(dropout_mask, _in_eager, "CompositeExplicitAutograd")
torch.library.register_fake(
    dropout_mask, lambda seed, shape, p: seed.new_empty(shape, dtype=torch.bool), lib=op.library
)
