"""Which values depend on the last bits of which others.

Two kernels that compute one formula differ in those bits. That is harmless until the results are compared, or until a
step function or an overflow tells them apart.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch.fx import Graph, Node

from . import nodes
from .nodes import bundle_of, name_of, value_of

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_STEP_FUNCTIONS = {"floor", "ceil", "round", "trunc", "sign", "sgn", "remainder", "fmod", "floor_divide"}
_SUMS = {"sum", "mean", "prod", "var", "var_mean", "cumsum"}
_CHOICES = {"clone", "abs", "neg", "relu", "where", "maximum", "minimum", "clamp", "clamp_min", "clamp_max"}


def is_floating(node: object) -> bool:
    return nodes.is_tensor(node) and value_of(node).is_floating_point()


def is_elementwise(node: Node) -> bool:
    tags = node.target.tags if isinstance(node.target, torch._ops.OpOverload) else ()
    return torch.Tag.pointwise in tags or name_of(node) == "convert_element_type"


def passes_elements_on(node: Node) -> bool:
    """Whether each element of the result may be one of an operand's, but for its sign and its type."""
    name = name_of(bundle_of(node) or node)
    if is_elementwise(node):
        return name in _CHOICES or name == "convert_element_type"
    return name not in _SUMS and name not in nodes.PRODUCTS


def _is_decision(node: Node) -> bool:
    if not nodes.is_fusible(node) or not nodes.is_tensor(node):
        return False
    if name_of(node) in _STEP_FUNCTIONS or node.kwargs.get("rounding_mode"):
        return True
    return not is_floating(node) and any(map(is_floating, (bundle_of(node) or node).all_input_nodes))


def _reachable(starts: Iterable[Node], neighbours_of: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours_of(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


def ancestors(starts: Iterable[Node]) -> set[Node]:
    return _reachable(starts, lambda node: node.all_input_nodes)


def _fused_operands(node: Node) -> list[Node]:
    if name_of(node) in ("addmm", "baddbmm"):
        return node.all_input_nodes[:1]
    return node.all_input_nodes if nodes.is_fusible(node) or nodes.is_view(node) else []


def cone(starts: Iterable[Node]) -> set[Node]:
    """The nodes that one kernel could compute on its way to `starts`, and the products and tensors it begins with."""
    return _reachable(starts, _fused_operands)


def fused_readers(start: Node) -> set[Node]:
    """The nodes that one kernel could compute from `start`."""
    return _reachable([start], lambda node: (x for x in node.users if nodes.is_fusible(x) or nodes.is_view(x)))


def descendants(starts: Iterable[Node]) -> set[Node]:
    return _reachable(starts, lambda node: node.users)


def decisive(graph: Graph) -> set[Node]:
    """The values whose last bits can change a comparison, a position, an integer or a step function."""
    return cone(filter(_is_decision, graph.nodes))


def _passed_operands(node: Node) -> list[Node]:
    operands = node.all_input_nodes if passes_elements_on(node) else []
    return [x for x in operands if is_floating(x) or isinstance(value_of(x), (list, tuple))]


def _summarised(node: Node) -> set[Node]:
    """The values that reach `node` through a reduction, a sort or the like."""
    summaries = (x for x in cone([node]) if not (is_elementwise(x) or nodes.is_view(x) or name_of(x) in nodes.PRODUCTS))
    return cone(operand for summary in summaries for operand in summary.all_input_nodes)


def _first_shared(side: Node, behind_other: set[Node]) -> set[Node]:
    return behind_other & _reachable([side], lambda node: [] if node in behind_other else _passed_operands(node))


def _origin(node: Node) -> Node:
    """The earliest value that has the same bits whichever kernel goes on from it."""
    while True:
        name, source = name_of(node), nodes.viewed(node) if node.args else None
        from_memory = name == "convert_element_type" and isinstance(source, Node) and not nodes.is_fusible(source)
        if not isinstance(source, Node) or not (nodes.is_view(node) or name in ("abs", "neg", "clone") or from_memory):
            return node
        node = source


def _sides(graph: Graph, names: set[str]) -> Iterator[tuple[Node, Node, Node]]:
    for node in graph.nodes:
        if name_of(node) in names and all(map(is_floating, node.args[:2])):
            yield node, node.args[0], node.args[1]


def comparisons(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if name_of(node) in _COMPARISONS]


def compared_with_themselves(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each comparison such as `y == y.amax()` or `y >= y.topk(k).values`, with its y."""
    for node, left, right in _sides(graph, _COMPARISONS):
        for side, other in ((left, right), (right, left)):
            shared = _first_shared(side, _reachable([other], _passed_operands) | _summarised(other))
            yield from ((node, _origin(value)) for value in shared)


def offset_by_themselves(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each difference or quotient such as a softmax's `y - y.amax()`, with its y."""
    for node, left, right in _sides(graph, {"sub", "div"}):
        yield from ((node, _origin(value)) for value in _first_shared(left, _reachable([right], _passed_operands)))
