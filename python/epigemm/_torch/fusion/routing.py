"""Around grouped products: the copies that put tokens into the experts' order, and back."""

import operator
from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch.fx import Graph, Node

from ..._problem import Operand, Problem
from ..op import gemm
from . import joint, nodes
from .domains import shape_of
from .edit import Edit, erase_unread

aten = torch.ops.aten

Pays = Callable[[Node, Node, int], bool]
"""Takes a call, the one that would replace it, and the bytes that Inductor would no longer move."""


def _index_of_rows(node: Node) -> Node | None:
    """Of an `index` or `index_put` that picks a matrix's rows."""
    source, indices = cast(tuple[Node, list[Node | None]], node.args[:2])
    index = indices[0] if len(indices) == 1 and len(shape_of(source)) == 2 else None
    if index is None or nodes.dtype_of(index) not in (torch.int32, torch.int64) or len(shape_of(index)) != 1:
        return None
    is_near = nodes.value_of(index).device == nodes.value_of(source).device
    return index if is_near and nodes.has_elements(index) and nodes.has_elements(source) else None


def is_copy_of_rows(node: Node) -> bool:
    return node.target is aten.index.Tensor and _index_of_rows(node) is not None


def _is_result(node: Node, operation: str, place: int) -> bool:
    return node.target is operator.getitem and node.args[1:] == (place,) and nodes.name_of(node.args[0]) == operation


# ---- Choices that name no expert ----


def limit_of(node: Node) -> int | None:
    """What all its elements are below, if they are the indices of a `topk`, in any order."""
    while not _is_result(node, "topk", 1):
        is_sorted = _is_result(node, "sort", 0)
        if not is_sorted and nodes.name_of(node) not in ("view", "reshape", "_unsafe_view", "clone"):
            return None
        if nodes.dtype_of(node) != torch.int64:  # a view may read the bits as another type
            return None
        node = nodes.viewed(nodes.viewed(node) if is_sorted else node)
    scores, _, axis, *_ = nodes.arguments_of(nodes.viewed(node)).values()
    size = nodes.value_of(scores).size(axis) if shape_of(scores) else 1
    return size if isinstance(size, int) else None


def _is_never_true(mask: Node) -> bool:
    comparison = nodes.past_views(mask)
    if comparison.target is not aten.ge.Scalar:
        return False
    choices, least = cast(tuple[Node, object], comparison.args)
    limit = limit_of(choices)
    return limit is not None and isinstance(least, int) and limit <= least


def _stands_in_for(value: Node, node: Node) -> bool:
    """Whether the readers of a node could not tell it from another that has its elements."""
    x, y = nodes.value_of(value), nodes.value_of(node)
    is_alike = (shape_of(value), x.dtype, x.device) == (shape_of(node), y.dtype, y.device)
    may_be_written = nodes.past_views(value).op != "call_function" or nodes.needs_its_own_memory(node)
    return is_alike and x.is_contiguous() and y.is_contiguous() and not may_be_written


def drop_idle_masks(graph: Graph) -> None:
    """A model that can share its experts among ranks blanks the choices of others' experts. On one rank it has none."""
    for node in graph.find_nodes(op="call_function", target=aten.where.self):
        mask, _, kept = cast(tuple[Node, Node, Node], node.args)
        if _is_never_true(mask) and _stands_in_for(kept, node):
            node.replace_all_uses_with(kept)
            erase_unread([node])


# ---- Back into the tokens' order ----


class _Scatter(NamedTuple):
    """Row i of `values` goes to row `order[i] // share` of `target`, where `order` is a permutation."""

    node: Node
    target: Node
    order: Node
    share: int
    values: Node
    adds: bool


def _before_division(index: Node) -> tuple[Node, int]:
    name = nodes.name_of(index)
    is_floor = name == "floor_divide" or (name == "div" and index.kwargs.get("rounding_mode") == "floor")
    if is_floor and isinstance(index.args[0], Node) and isinstance(index.args[1], int):
        return index.args[0], index.args[1]
    return index, 1


def is_permutation(node: Node) -> bool:
    return _is_result(node, "sort", 1) or _inverted_by(node) is not None


def _inverted_by(node: Node) -> Node | None:
    """The order of a sort, if the node writes each position into the place that it names."""
    if node.target is not aten.index_put.default:
        return None
    _, (order, *more), values, adds = nodes.arguments_of(node).values()
    counts = nodes.name_of(values) == "iota" and (values.kwargs["start"], values.kwargs["step"]) == (0, 1)
    if more or adds or not counts or not _is_result(order, "sort", 1):
        return None
    return order if len(shape_of(node)) == 1 and shape_of(node) == shape_of(order) == shape_of(values) else None


def _scatter(node: Node) -> _Scatter | None:
    index = _index_of_rows(node)
    target, _, values, adds = nodes.arguments_of(node).values()
    if index is None or (not adds and nodes.must_be_stored(node)):
        return None
    (order, share), (rows, width) = _before_division(index), shape_of(target)
    fits = shape_of(order) == (rows * share,) and shape_of(values) == (rows * share, width)
    is_alike = nodes.dtype_of(values) == nodes.dtype_of(target) and nodes.value_of(node).is_contiguous()
    if not (is_permutation(order) and fits and is_alike and (adds or share == 1)):
        return None
    return _Scatter(node, target, order, share, values, adds) if nodes.value_of(node).is_floating_point() else None


def _inverse(edit: Edit, order: Node) -> Node:
    places = edit.positions(shape_of(order)[0], nodes.value_of(order).device)
    return edit.add(aten.index_put.default, edit.empty_like(order), [order], places)


def invert_scatters(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    """Each token then collects its own rows. Inductor does that in the kernel that sums them, and with no atomics."""
    inverses: dict[Node, Node] = {}
    scatters = map(_scatter, graph.find_nodes(op="call_function", target=aten.index_put.default))
    for node, target, order, share, values, adds in filter(None, scatters):
        if not is_ours(nodes.value_of(node).device):
            continue
        edit, (rows, width) = Edit(node), shape_of(target)
        if order not in inverses:
            inverses[order] = _inverted_by(order) or _inverse(edit, order)
        result = edit.add(aten.index.Tensor, values, [inverses[order]])
        result = edit.add(aten.clone.default, result, memory_format=torch.contiguous_format)
        if share != 1:
            result = edit.add(aten.sum.dim_IntList, edit.reshaped(result, (rows, share, width)), [1])
        if adds:
            result = edit.add(aten.add.Tensor, result, target)
        edit.join_checkpoint()
        node.replace_all_uses_with(result)
        erase_unread([node])


# ---- Into the experts' order ----


def save_no_copies(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    """The backward gets the tokens and the index, in the place of a row for each of their experts."""
    for node in filter(is_copy_of_rows, graph.find_nodes(op="call_function", target=aten.index.Tensor)):
        source = nodes.viewed(node)
        is_operand = all(nodes.name_of(reader) == "_grouped_mm" for reader in nodes.readers_of(node))
        if is_operand and nodes.bytes_of(source) < nodes.bytes_of(node) and is_ours(nodes.value_of(node).device):
            _recompute_with_views(node)


def _recompute_with_views(node: Node) -> None:
    joint.recompute(node)
    for view in filter(nodes.is_view, node.users):
        _recompute_with_views(view)


def _copy_behind(operand: Node) -> tuple[Node, bool] | None:
    """With whether the operand is its transpose."""
    transposed = False
    while nodes.name_of(operand) in ("permute", "expand") and len(shape_of(operand)) == 2:
        is_turned = nodes.name_of(operand) == "permute" and nodes.arguments_of(operand)["dims"][0] % 2 == 1
        if not is_turned and shape_of(operand) != shape_of(nodes.viewed(operand)):
            return None
        operand, transposed = nodes.viewed(operand), transposed != is_turned
    return (operand, transposed) if is_copy_of_rows(operand) else None


def _spared_bytes(copy: Node) -> int:
    """A source that Inductor would compute on its way into the copy must now be stored."""
    source = nodes.past_views(nodes.viewed(copy))
    return 2 * nodes.bytes_of(copy) - (0 if nodes.is_in_memory(source) else 2 * nodes.bytes_of(source))


def _with_index(edit: Edit, call: Node, side: str, copy: Node, transposed: bool) -> Node:
    tensors, scalars, text = cast(tuple[list[Node], object, str], call.args)
    old, source = Problem.parse(text), nodes.viewed(copy)
    new = Problem.declare(old.declaration.with_index(side == "b", int(transposed)))
    inputs = dict(zip(old.inputs, tensors, strict=False))
    inputs[side] = edit.permuted(source, (1, 0) if transposed else (0, 1))
    inputs[f"{side}.index"] = edit.checked(cast(Node, _index_of_rows(copy)), shape_of(source)[0])
    return edit.add(gemm, [inputs[name] for name in new.inputs if name in inputs], scalars, new.text)


def is_grouped_call(node: Node) -> bool:
    return node.target is gemm and Problem.parse(cast(str, node.args[-1])).declaration.grouped


def absorb_copy(call: Node, pays: Pays) -> bool:
    """Returns whether a call of `gemm` now reads a gathered operand, in the place of a copy for such calls."""
    problem = Problem.parse(cast(str, call.args[-1]))
    declaration, inputs = problem.declaration, dict(zip(problem.inputs, cast(list[Node], call.args[0]), strict=False))
    if not declaration.grouped or declaration.a != Operand() or len(declaration.b) > 1:
        return False
    plain_sides = ("a", "b") if declaration.b[0] == Operand() else ("a",)
    for side in plain_sides:
        copy, transposed = _copy_behind(inputs[side]) or (None, False)
        readers = set(nodes.readers_of(copy)) if copy else set()
        if copy is None or not all(map(is_grouped_call, readers)):
            continue
        if sum(nodes.past_views(x) is copy for x in inputs.values()) > 1:
            continue
        edit, spared = Edit(min(call.users)), _spared_bytes(copy) // len(readers)
        gathering = _with_index(edit, call, side, copy, transposed)
        if pays(call, gathering, spared):
            call.replace_all_uses_with(gathering)
            erase_unread([call])
            return True
        edit.undo()
    return False
