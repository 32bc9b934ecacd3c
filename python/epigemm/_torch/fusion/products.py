"""PyTorch's matrix products, each as operands and the first step of an epilogue."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from ..._expression.terms import Term, term
from ..shapes import hint
from .domains import Shape, operand_domain, shape_of
from .nodes import arguments_of, is_tensor, name_of, value_of, without_expansion
from .pointwise import FP8, WIDE_FLOATS, Builder, is_readable
from .steps import Step

ACCUM = term("accum")
_BYTES = (torch.int8, torch.uint8)
_BLOCK = 128


class Product(NamedTuple):
    node: Node
    a: Node
    b: Node
    operands: list[Any]
    """What the operator itself applies to a @ b."""
    build: Builder
    options: dict[str, bool]
    companions: Mapping[str, Node] = {}
    """The offsets, or the scales that vary along K, by the generic operator's names. They keep their shapes."""
    blocks: Mapping[str, tuple[int, int]] = {}

    def step(self, domain: Shape) -> Step | None:
        if self.companions and domain != shape_of(self.node):
            return None
        operands = []
        for operand in map(without_expansion, self.operands):
            read_in = operand_domain(shape_of(operand), shape_of(self.node), domain)
            if read_in is None or not is_readable(operand, value_of(self.node).device):
                return None
            operands.append((operand, read_in))
        return Step(domain, operands, self.build)


def _floating(node: Node, a: Node, b: Node, operands: list[Any], build: Builder) -> Product | None:
    value = value_of(a)
    if value.dtype not in WIDE_FLOATS or value_of(b).dtype != value.dtype:
        return None
    tf32 = value.is_cuda and value.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return Product(node, a, b, operands, build, {"tf32": True} if tf32 else {})


def _with_bias(node: Node) -> Product | None:
    arguments = arguments_of(node)
    bias, a, b = list(arguments.values())[:3]
    alpha, beta = arguments["alpha"], arguments["beta"]
    # A factor of zero means that its term is not even read, so NaN in it has no effect.
    if alpha == 0:
        return None
    if beta == 0:
        return _floating(node, a, b, [alpha], lambda alpha: ACCUM * alpha)
    return _floating(node, a, b, [alpha, bias, beta], lambda alpha, bias, beta: ACCUM * alpha + bias * beta)


def _lines_in_a_block(operand: Node, scale: Node, axis: int) -> int | None:
    """The rows of a (axis 0) or columns of b (axis 1) that share a scale, if it is one for each 128 of K."""
    sizes, counts = value_of(operand).shape, value_of(scale).shape
    if len(counts) != 2 or value_of(scale).dtype != torch.float32 or value_of(scale).device != value_of(operand).device:
        return None
    # PyTorch's own check of these shapes has guarded the sizes that are symbols.
    if hint(counts[1 - axis]) != -(-hint(sizes[1 - axis]) // _BLOCK):
        return None
    return next((lines for lines in (1, _BLOCK) if hint(counts[axis]) == -(-hint(sizes[axis]) // lines)), None)


def _scaled(node: Node) -> Product | None:
    arguments = arguments_of(node)
    a, b, scale_a, scale_b, bias = list(arguments.values())[:5]
    if {value_of(a).dtype, value_of(b).dtype} - set(FP8) or arguments["scale_result"] is not None:
        return None

    def biased(x: Term, bias: Term | None) -> Term:
        return x if bias is None else x + bias

    rows, cols = shape_of(node)
    whole = [(), (1,), (1, 1)]
    options = {"fast_accum": True} if arguments["use_fast_accum"] else {}
    if shape_of(scale_a) in [*whole, (rows, 1)] and shape_of(scale_b) in [*whole, (1, cols)]:
        return Product(node, a, b, [scale_a, scale_b, bias], lambda sa, sb, c: biased(ACCUM * sa * sb, c), options)

    # Scales for blocks vary along K, so they go with the operands.
    a_lines, b_lines = _lines_in_a_block(a, scale_a, 0), _lines_in_a_block(b, scale_b, 1)
    if a_lines is None or b_lines is None:
        return None
    scales, blocks = {"a.scale": scale_a, "b.scale": scale_b}, {"a": (a_lines, _BLOCK), "b": (_BLOCK, b_lines)}
    return Product(node, a, b, [bias], lambda c: biased(ACCUM, c), options, scales, blocks)


def _grouped(node: Node) -> Product | None:
    a, b, offsets, bias = list(arguments_of(node).values())[:4]
    # With a 3-D a the groups split N. PyTorch pads odd rows of the result, and the operator's outputs are packed.
    if value_of(a).ndim != 2 or offsets is None or bias is not None or not is_contiguous_or_false(value_of(node)):
        return None
    product = _floating(node, a, b, [], lambda: ACCUM)
    return product and product._replace(companions={"offsets": offsets})


def product_of(node: Node) -> Product | None:
    name = name_of(node)
    if name not in ("mm", "bmm", "addmm", "baddbmm", "_scaled_mm", "_int_mm", "_grouped_mm"):
        return None
    for value in (value_of(x) for x in (node, *node.all_input_nodes) if is_tensor(x)):
        sizes = [size.node.hint if isinstance(size, torch.SymInt) else size for size in value.shape]
        if not all(sizes) or value.layout != torch.strided or value.device.type not in ("cpu", "cuda"):
            return None  # empty, or of a size that depends on data
    if name in ("addmm", "baddbmm"):
        return _with_bias(node)
    if name == "_scaled_mm":
        return _scaled(node)
    if name == "_grouped_mm":
        return _grouped(node)
    a, b = list(arguments_of(node).values())[:2]
    if name != "_int_mm":
        return _floating(node, a, b, [], lambda: ACCUM)
    known = value_of(a).dtype in _BYTES and value_of(b).dtype in _BYTES
    return Product(node, a, b, [], lambda: ACCUM, {}) if known else None
