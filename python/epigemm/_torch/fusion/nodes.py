"""Facts about the nodes of a graph, and about what Inductor would do with them."""

import enum
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Node

from ..._expression.aten import named_arguments
from ..mask import dropout_mask
from ..shapes import hint

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "_scaled_mm", "_scaled_mm_v2", "_int_mm", "_grouped_mm"}
# Operators with several results, each of which is treated as an operation on the operator's first argument.
_BUNDLES = {"split", "split_with_sizes", "var_mean", "max", "min"}
_FUSED_BY_INDUCTOR = {
    *("convert_element_type", "cat", "copy", "constant_pad_nd", "flip", "rev", "gather", "index"),
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "var", "var_mean"),
}


class Mark(enum.Enum):
    """What one part of the pass tells another about a node."""

    NO_MEMBER = "epigemm_no_member"
    """No epilogue may compute it from the product."""
    NO_INPUT = "epigemm_no_input"
    """No epilogue may compute it as an input, which does not depend on the product."""
    COMPUTED_ONCE = "epigemm_computed_once"
    """Its last bits matter, so two kernels may not both compute it."""
    UNNORMALISED = "epigemm_unnormalised"
    """Times a factor for each row, it is the operand of some products."""
    PARTIALS = "epigemm_partials"
    """It holds the sums of blocks of each row, and only a TOTAL reads it."""
    TOTAL = "epigemm_total"
    """It adds up each row's PARTIALS. The epilogues that need it do that themselves."""
    ROW_FACTOR = "epigemm_row_factor"
    """It is arithmetic on a TOTAL, which they do as well."""
    DECIDED = "epigemm_decided"
    """It is a call that the pass has put in, and takes no further."""


class Unsupported(Exception):
    """The epilogue language cannot say what the graph says."""


class _Operator(NamedTuple):
    name: str = ""
    is_view: bool = False
    is_fusible: bool = False


@functools.lru_cache(maxsize=1024)
def _operator(target: object) -> _Operator:
    """The pass asks this of each node thousands of times."""
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims"):
        return _Operator(is_fusible=target is dropout_mask)
    name = target.overloadpacket.__name__
    is_view = name == "_unsafe_view" or (name != "as_strided" and target.is_view)
    return _Operator(
        name, is_view, name in _FUSED_BY_INDUCTOR or torch.Tag.pointwise in target.tags or "random" in name
    )


def name_of(node: object) -> str:
    """The name of an ATen or primitive operator without its overload; empty for any other node."""
    return _operator(node.target).name if isinstance(node, Node) else ""


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, in the schema's order, with defaults filled in."""
    target: Any = node.target
    return named_arguments(target, node.args, node.kwargs)


def value_of(node: Any) -> Any:
    """The fake tensor or symbol of a node. A constant is its own value."""
    return node.meta.get("val") if isinstance(node, Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def dtype_of(node: object) -> torch.dtype | None:
    value = value_of(node)
    return value.dtype if isinstance(value, torch.Tensor) else None


def bytes_of(node: Node) -> int:
    value = value_of(node)
    return int(math.prod(map(hint, value.shape)) * value.element_size()) if isinstance(value, torch.Tensor) else 0


def has_elements(node: Node) -> bool:
    """False too if its size depends on data."""
    return all(size.node.hint if isinstance(size, torch.SymInt) else size for size in value_of(node).shape)


def is_bundle(node: object) -> bool:
    return name_of(node) in _BUNDLES and isinstance(value_of(node), (list, tuple))


def bundle_of(node: Node) -> Node | None:
    return cast(Node, node.args[0]) if node.target is operator.getitem and is_bundle(node.args[0]) else None


def users_of(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from user.users if is_bundle(user) else (user,)


def is_view(node: Node) -> bool:
    return _operator((bundle_of(node) or node).target).is_view


def viewed(node: Node) -> Any:
    return (bundle_of(node) or node).args[0]


def past_views(node: Node) -> Node:
    while is_view(node):
        node = viewed(node)
    return node


def without_expansion(node: Any) -> Any:
    while name_of(node) == "expand":
        node = node.args[0]
    return node


def readers_of(node: Node) -> Iterator[Node]:
    """The users that do more than view the node, or a view of it."""
    for user in users_of(node):
        yield from readers_of(user) if is_view(user) else (user,)


def is_mask(node: Node) -> bool:
    """Whether it is a dropout's mask, or a view of one. Any kernel can draw that for itself."""
    return past_views(node).target is dropout_mask


def is_fusible(node: Node) -> bool:
    """Whether Inductor generates the node's code itself, and so can take its operands from registers."""
    return _operator((bundle_of(node) or node).target).is_fusible


def is_constant(node: Node) -> bool:
    return name_of(node) in ("full", "scalar_tensor") and is_tensor(node)


def must_be_stored(node: Node) -> bool:
    return not all(is_fusible(reader) for reader in readers_of(node))


def is_in_memory(node: Node) -> bool:
    """Whether the value exists before the kernel that reads it starts, rather than being computed in that kernel."""
    return not is_fusible(node) or any(not is_fusible(reader) and reader.op != "output" for reader in readers_of(node))


def mark(node: Node, *marks: Mark) -> Node:
    """Also the copies of the node in the forward and the backward graph."""
    node.meta.update({each.value: True for each in marks})
    return node


def is_marked(node: Node, wanted: Mark) -> bool:
    return wanted.value in node.meta


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def needs_its_own_memory(node: Node) -> bool:
    """Whether the graph, or its caller, may write to it."""
    return any(reader.op == "output" or mutates(reader) for reader in readers_of(node))


def keeps_its_order(node: Node) -> bool:
    """Collectives must be issued in the same order by every rank, and random numbers drawn in the program's order."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return isinstance(target, torch._ops.HigherOrderOperator)
    return "c10d" in target.namespace or torch.Tag.nondeterministic_seeded in target.tags
