"""The backward of a grouped product whose rows are then scaled, as a router's weights scale the experts' results.

For y = h @ b, a factor w for each row, and the gradient g of y * w, the factor commutes with the products:

    (g * w) @ b.T = (g @ b.T) * w        (g * w).T @ h = g.T @ (h * w)        sum(g * y) = sum((g @ b.T) * h)

So y is not saved, and where g repeats the tokens' rows, the products read it by an index and it is never written.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from . import dependence, joint, nodes
from .domains import shape_of
from .edit import Edit, erase_unread
from .routing import is_copy_of_rows

aten = torch.ops.aten


class _Repeated(NamedTuple):
    """`source[picks // share]`."""

    source: Node
    picks: Node
    share: int

    def copy(self, edit: Edit) -> Node:
        index = edit.add(aten.div.Tensor_mode, self.picks, self.share, rounding_mode="floor")
        return edit.add(aten.index.Tensor, self.source, [index])


def _is_zeros(node: object) -> bool:
    return isinstance(node, Node) and node.target is aten.full.default and node.args[1:2] == (0,)


def _repeated(rows: Node) -> _Repeated | None:
    """As the gradient of a sum over each token's rows has them."""
    shape = shape_of(rows)
    while rows.target is aten.clone.default or (rows.target is aten.add.Tensor and _is_zeros(rows.args[1])):
        rows = nodes.viewed(rows)
    if shape_of(rows) != shape or not is_copy_of_rows(rows):
        return None
    node, (picks,) = cast(tuple[Node, list[Node]], rows.args)
    for names in ("view", "reshape", "_unsafe_view"), ("clone",), ("expand",):
        if nodes.name_of(node) not in names:
            return None
        repeats, node = shape_of(node), nodes.viewed(node)
    if len(repeats) != 3 or not isinstance(repeats[1], int) or nodes.name_of(node) != "unsqueeze":
        return None
    source = nodes.viewed(node)
    fits = shape_of(node) == (repeats[0], 1, shape[1]) and shape_of(source) == (repeats[0], shape[1])
    return _Repeated(source, picks, repeats[1]) if fits and nodes.dtype_of(source) == torch.bfloat16 else None


def _other_factor(product: Node, factor: Node) -> Node | None:
    """Only in bf16, since f16 lacks the range to apply a factor later."""
    operands = product.all_input_nodes
    if product.target is not aten.mul.Tensor or len(operands) != 2 or factor not in operands:
        return None
    are_wide = all(nodes.dtype_of(x) == torch.bfloat16 for x in operands)
    return operands[operands[0] is factor] if are_wide else None


def _is_transpose(node: object, of: Node) -> bool:
    rank = len(shape_of(of))
    turned = [*range(rank - 2), rank - 1, rank - 2]
    return isinstance(node, Node) and nodes.name_of(node) == "permute" and node.args == (of, turned)


def _is_grouped(node: Node) -> bool:
    return node.target is aten._grouped_mm.default and len(node.args) == 3 and not node.kwargs


def _commute(y: Node, g: Node, total: Node) -> None:
    """`total` is the gradient of the factors."""
    h, b, offsets = cast(tuple[Node, Node, Node], y.args)
    rows, others = _repeated(g), [user for user in g.users if user is not nodes.viewed(total)]
    w = _other_factor(others[0], g) if len(others) == 1 else None
    if rows is None or w is None or shape_of(w) != (shape_of(y)[0], 1):
        return
    (scaled,) = others
    readers = list(nodes.readers_of(scaled))
    if not all(_is_grouped(x) and x.args[2] is offsets for x in readers):
        return
    for_h = [x for x in readers if x.args[0] is scaled and _is_transpose(x.args[1], b)]
    for_b = [x for x in readers if _is_transpose(x.args[0], scaled) and x.args[1] is h]
    if len(for_h) != 1 or len(for_h) + len(for_b) != len(readers):
        return
    edit = Edit(min(readers))
    copy = rows.copy(edit)
    for product in for_b:
        operands = edit.permuted(copy, (1, 0)), edit.add(aten.mul.Tensor, h, w)
        product.replace_all_uses_with(edit.add(aten._grouped_mm.default, *operands, offsets))
    unscaled = edit.copy(for_h[0], {scaled: copy})
    for_h[0].replace_all_uses_with(edit.add(aten.mul.Tensor, unscaled, w))
    total.replace_all_uses_with(edit.copy(total, {nodes.viewed(total): edit.add(aten.mul.Tensor, unscaled, h)}))
    erase_unread([total, *readers])
    if not joint.is_checkpointed(h):
        joint.save(h)  # or the backward would write it again, beside h * w


def commute_row_factors(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    backward = dependence.descendants(joint.tangents_of(graph))
    for y in filter(_is_grouped, graph.find_nodes(op="call_function", target=aten._grouped_mm.default)):
        if y._erased or not is_ours(nodes.value_of(y).device):
            continue
        if [len(shape_of(x)) for x in y.args[:2]] != [2, 3]:  # the groups must divide the rows
            continue
        for terms in list(y.users):
            g, total = _other_factor(terms, y), next(iter(terms.users), terms)
            is_total = len(terms.users) == 1 and total.target is aten.sum.dim_IntList and total.args[1] in ([1], [-1])
            if g and is_total and shape_of(g) == shape_of(y) and total in backward:
                _commute(y, g, total)
    stable_topological_sort(graph)
