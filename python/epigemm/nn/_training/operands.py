"""What the schemes' operands share. torch.compile traces this file.

There PyTorch's operators find the *peaks* of an activation, its largest magnitudes, so that they join the kernel that
computes it. One pass of ours then reads it, and writes its codes both ways round.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._call.gemm import gemm
from ..._quantize.quantize import LARGEST_E4M3
from .. import _activations
from .._product import Options, options_of_a_pass
from .._schemes import Scheme


class Quantized(NamedTuple):
    codes: Tensor
    """Row-major, since Hopper's FP8 instructions need both operands contiguous along the sum."""
    scale: Tensor | None
    """None where the other operand has taken in this one's peaks."""
    block: tuple[int, int | None] = (1, None)


class Kept(NamedTuple):
    """For the backward."""

    values: Tensor
    """The weight itself, or the input's transposed codes."""
    table: Tensor
    """Its peaks or its scales, as the scheme needs."""


Operands = tuple[Quantized, Quantized]
"""The a and b of a @ b.T."""


def scale_text(peak: str) -> str:
    """As `quantize` has it."""
    return f"where({peak} / {LARGEST_E4M3} == 0, 1.0, {peak} / {LARGEST_E4M3})"


def by_a_pass(statements: str, outputs: dict[str, str], options: Options, **inputs: Tensor) -> dict[str, Tensor]:
    """The values of the outputs' expressions. One of the inputs is `x`."""
    text = f"{statements}\nreturn {', '.join(outputs.values())}"
    unused = inputs["x"].new_empty((1, 1), dtype=torch.int8)
    results = gemm(unused, unused, text, options=dict(options_of_a_pass(options)), **inputs)
    return dict(zip(outputs, cast(tuple[Tensor, ...], results if len(outputs) > 1 else (results,)), strict=True))


def quantized_rows(x: Tensor, scheme: Scheme, options: Options) -> Quantized:
    """As the scheme's activations are, where no product needs them transposed."""
    block = scheme.activation_block
    # Inductor leaves a short last block unwritten.
    if torch.compiler.is_dynamo_compiling() and (block is None or statically_known_true(x.shape[1] % block == 0)):
        codes, scale = _activations.by_operators(x, "e4m3", block, False, None)
        return Quantized(codes.contiguous(), scale, (1, block))
    found = by_a_pass(f"q, scale = quantize(x, e4m3, block={block})", {"q": "q", "scale": "scale"}, options, x=x)
    return Quantized(found["q"], found["scale"], (1, block))
