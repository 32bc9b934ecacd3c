"""PyTorch's matrix products, each as operands and the first step of an epilogue."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.nn.functional import ScalingType, SwizzleType

from ..._arrays.types import type_name
from ..._expression.conversions import Typed, converted
from ..._expression.terms import Term
from ..._problem import Operand
from ..shapes import hint
from .domains import Domain, shape_of
from .nodes import PRODUCTS, arguments_of, has_elements, is_tensor, name_of, value_of, without_expansion
from .pointwise import FP8, WIDE_FLOATS, Builder, dialect_of, is_readable
from .steps import Step

BYTES = (torch.int8, torch.uint8)
_BLOCK = 128
_LINES_OF_RECIPES = {ScalingType.BlockWise1x128.value: 1, ScalingType.BlockWise128x128.value: _BLOCK}
_STEP_PADDING = 4

View = tuple[torch._ops.OpOverload, tuple[object, ...]]
"""An operator, and its arguments after the tensor."""


def name_for_part(name: str, part: int) -> str:
    """Of metadata, where its product is that part of a call."""
    return name.replace("b.", f"b[{part}].") if part else name


class Product(NamedTuple):
    node: Node
    a: Node
    b: Node
    operands: list[Any]
    """What the operator itself applies to a @ b."""
    build: Builder
    """Takes a @ b, and then the operands."""
    options: Mapping[str, object]
    metadata: Mapping[str, Node] = {}
    """The offsets, or the scales that vary along K, by the generic operator's names."""
    kinds: tuple[Operand, Operand] = (Operand(), Operand())
    """Of a and b."""
    views: Mapping[str, tuple[View, ...]] = {}
    """For metadata whose layout is not the generic operator's."""

    is_unscaled: bool = False
    """Whether `build` only adds to a @ b."""
    call: Node | None = None
    """The call of `gemm` whose result `node` is, if it is none of PyTorch's products."""

    @property
    def reader(self) -> Node:
        """The node that has the operands as its arguments."""
        return self.call or self.node

    def follows_rows(self, name: str) -> bool:
        """Whether that metadata has a row for each of a's, so that the two can be reshaped alike."""
        is_plain = name.startswith("a.") and name not in self.views and "offsets" not in self.metadata
        return is_plain and shape_of(self.metadata[name])[:-1] == shape_of(self.a)[:-1]

    def step(self, domain: Domain, accum: Term) -> Step | None:
        has_fixed_rows = any(not name.startswith("b.") and not self.follows_rows(name) for name in self.metadata)
        if has_fixed_rows and domain.sizes != shape_of(self.node):
            return None
        operands = []
        for operand in map(without_expansion, self.operands):
            read_in = domain.of_operand(shape_of(operand), shape_of(self.node))
            if read_in is None or not is_readable(operand, value_of(self.node).device):
                return None
            operands.append((operand, read_in))
        return Step(domain, operands, functools.partial(self.build, accum))


def _floating(node: Node, a: Node, b: Node, operands: list[Any], build: Builder, alpha: object = 1) -> Product | None:
    value = value_of(a)
    if value.dtype not in WIDE_FLOATS or value_of(b).dtype != value.dtype:
        return None
    tf32 = value.is_cuda and value.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return Product(node, a, b, operands, build, {"tf32": True} if tf32 else {}, is_unscaled=alpha == 1)


def _with_bias(node: Node) -> Product | None:
    arguments = arguments_of(node)
    bias, a, b = list(arguments.values())[:3]
    alpha, beta = arguments["alpha"], arguments["beta"]
    # A factor of zero means that its term is not even read, so NaN in it has no effect.
    if alpha == 0:
        return None
    if beta == 0:
        return _floating(node, a, b, [alpha], operator.mul, alpha)
    return _floating(
        node, a, b, [alpha, bias, beta], lambda accum, alpha, bias, beta: accum * alpha + bias * beta, alpha
    )


def _lines_in_a_block(operand: Node, scale: Node, axis: int) -> int | None:
    """The rows of a (axis 0) or columns of b (axis 1) that share a scale, if it is one for each 128 of K."""
    sizes, counts = value_of(operand).shape, value_of(scale).shape
    if len(counts) != 2 or value_of(scale).dtype != torch.float32 or value_of(scale).device != value_of(operand).device:
        return None
    # PyTorch's own check of these shapes has guarded the sizes that are symbols.
    if hint(counts[1 - axis]) != -(-hint(sizes[1 - axis]) // _BLOCK):
        return None
    return next((lines for lines in (1, _BLOCK) if hint(counts[axis]) == -(-hint(sizes[axis]) // lines)), None)


def _fp8_product(node: Node, factors: list[Node]) -> Product | None:
    """Of either form of `_scaled_mm`, with the scales that do not vary along K."""
    arguments = arguments_of(node)
    a, b, bias, cols = arguments["self"], arguments["mat2"], arguments["bias"], shape_of(node)[1]
    if {value_of(a).dtype, value_of(b).dtype} - set(FP8) or shape_of(bias) not in [(), (cols,), (1, cols)]:
        return None
    if any(value_of(factor).dtype != torch.float32 for factor in factors):
        return None
    dtype = value_of(node).dtype

    def build(accum: Term, bias: Term | None, *scales: Term) -> Term:
        scaled = functools.reduce(operator.mul, scales, accum)
        result = scaled if bias is None else scaled + bias
        return converted(Typed(result, "f32"), type_name(dtype), dialect_of(node)) if dtype in FP8 else result

    return Product(node, a, b, [bias, *factors], build, {"fast_accum": True} if arguments["use_fast_accum"] else {})


def _scaled_outside(node: Node, scale_a: Node, scale_b: Node) -> Product | None:
    rows, cols = shape_of(node)
    whole = [(), (1,), (1, 1)]
    fits = shape_of(scale_a) in [*whole, (rows, 1)] and shape_of(scale_b) in [*whole, (cols,), (1, cols)]
    return _fp8_product(node, [scale_a, scale_b]) if fits else None


def _scaled_in_blocks(node: Node, scale_a: Node, scale_b: Node, a_lines: int, b_lines: int) -> Product | None:
    """Scales for blocks vary along K, so they go with the operands."""
    product = _fp8_product(node, [])
    kinds = Operand(block=(a_lines, _BLOCK)), Operand(block=(_BLOCK, b_lines))
    return product and product._replace(metadata={"a.scale": scale_a, "b.scale": scale_b}, kinds=kinds)


def _scaled(node: Node) -> Product | None:
    """`_scaled_mm` tells its recipe by the shapes of the scales."""
    arguments = arguments_of(node)
    a, b, scale_a, scale_b = list(arguments.values())[:4]
    if arguments["scale_result"] is not None:
        return None
    if product := _scaled_outside(node, scale_a, scale_b):
        return product
    a_lines, b_lines = _lines_in_a_block(a, scale_a, 0), _lines_in_a_block(b, scale_b, 1)
    return _scaled_in_blocks(node, scale_a, scale_b, a_lines, b_lines) if a_lines and b_lines else None


def _block_scale_views(operand: Node, scale: Node, lines: int, axis: int) -> tuple[View, ...] | None:
    """What gives a scale of `F.scaled_mm` its operand's order of axes: `axis` is 0 for a's rows, 1 for b's columns.

    Scales of 1x128 are [lines, steps of K]. Those of 128x128 are [steps and padding, blocks of lines].
    """
    value, sizes = value_of(scale), value_of(operand).shape
    if value.ndim != 2 or value.dtype != torch.float32 or value.device != value_of(operand).device:
        return None
    count, steps = (sizes[axis] + lines - 1) // lines, (sizes[1 - axis] + _BLOCK - 1) // _BLOCK
    transposed: View = torch.ops.aten.permute.default, ([1, 0],)
    if lines == 1:
        return None if value.shape != (count, steps) else (transposed,) if axis == 1 else ()
    if value.shape != ((steps + _STEP_PADDING - 1) // _STEP_PADDING * _STEP_PADDING, count):
        return None
    unpadded: View = torch.ops.aten.slice.Tensor, (0, 0, int(steps))
    return (unpadded, transposed) if axis == 0 else (unpadded,)


def _scaled_by_recipe(node: Node) -> Product | None:
    """`_scaled_mm_v2`, which `F.scaled_mm` calls."""
    arguments = arguments_of(node)
    swizzled = any(swizzle != SwizzleType.NO_SWIZZLE.value for side in "ab" for swizzle in arguments[f"swizzle_{side}"])
    scales, recipes = ([*arguments[f"{kind}_a"], *arguments[f"{kind}_b"]] for kind in ("scale", "recipe"))
    if swizzled or list(arguments["contraction_dim"]) not in ([], [1, 0], [-1, -2]):
        return None
    if any(len(arguments[f"{kind}_{side}"]) != 1 for kind in ("scale", "recipe") for side in "ab"):
        return None
    if set(recipes) <= {ScalingType.TensorWise.value, ScalingType.RowWise.value}:
        return _scaled_outside(node, *scales)
    if not set(recipes) <= _LINES_OF_RECIPES.keys():
        return None
    (scale_a, scale_b), (a_lines, b_lines) = scales, (_LINES_OF_RECIPES[recipe] for recipe in recipes)
    a_views = _block_scale_views(arguments["self"], scale_a, a_lines, 0)
    b_views = _block_scale_views(arguments["mat2"], scale_b, b_lines, 1)
    product = _scaled_in_blocks(node, scale_a, scale_b, a_lines, b_lines)
    if product is None or a_views is None or b_views is None:
        return None
    return product._replace(views={"a.scale": a_views, "b.scale": b_views})


def _grouped(node: Node) -> Product | None:
    a, b, offsets, bias = list(arguments_of(node).values())[:4]
    # With a 3-D a the groups split N. PyTorch pads odd rows of the result, and the operator's outputs are packed.
    if value_of(a).ndim != 2 or offsets is None or bias is not None or not is_contiguous_or_false(value_of(node)):
        return None
    product = _floating(node, a, b, [], lambda accum: accum)
    return product and product._replace(metadata={"offsets": offsets})


def product_of(node: Node) -> Product | None:
    name = name_of(node)
    if name not in PRODUCTS:
        return None
    for x in filter(is_tensor, (node, *node.all_input_nodes)):
        if not has_elements(x) or value_of(x).layout != torch.strided or value_of(x).device.type not in ("cpu", "cuda"):
            return None
    if name in ("addmm", "baddbmm"):
        return _with_bias(node)
    if name == "_scaled_mm":
        return _scaled(node)
    if name == "_scaled_mm_v2":
        return _scaled_by_recipe(node)
    if name == "_grouped_mm":
        return _grouped(node)
    a, b = list(arguments_of(node).values())[:2]
    if name != "_int_mm":
        return _floating(node, a, b, [], lambda accum: accum)
    known = value_of(a).dtype in BYTES and value_of(b).dtype in BYTES
    return Product(node, a, b, [], lambda accum: accum, {}) if known else None
