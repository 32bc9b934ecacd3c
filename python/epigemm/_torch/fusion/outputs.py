"""Which members of a region its call stores."""

from collections.abc import Iterable, Iterator, Mapping

from torch.fx import Node

from . import dependence, nodes
from .steps import Step

Members = Mapping[Node, Step]
"""In the graph's order, a product first."""


def with_ancestors(chosen: Iterable[Node], members: Members) -> Members:
    kept = set(chosen)
    for node in reversed(list(members)):
        if node in kept:
            kept.update(operand for operand, _ in members[node].operands if operand in members)
    return {node: step for node, step in members.items() if node in kept}


def outside_readers(node: Node, members: Members) -> Iterator[Node]:
    for user in nodes.users_of(node):
        if nodes.is_view(user):
            yield from outside_readers(user, members) if user in members else nodes.readers_of(user)
        elif user not in members:
            yield user


def is_slice(node: Node) -> bool:
    return nodes.is_view(node) and nodes.bytes_of(node) < nodes.bytes_of(nodes.viewed(node))


def _needed_slices(node: Node, members: Members) -> list[Node]:
    """What is read of the node outside: some of its slices, or else the node itself."""
    slices = []
    for user in nodes.users_of(node):
        if user not in members:
            return [node]
        if nodes.is_view(user) and any(outside_readers(user, members)):
            needed = [user] if is_slice(user) else _needed_slices(user, members)
            if not all(map(is_slice, needed)):
                return [node]
            slices += needed
    return slices


def _stored_parts(node: Node, members: Members) -> list[Node]:
    """Where the epilogue goes on from part of a value, as from q and k but not v, only the rest is stored."""
    readers = list(nodes.readers_of(node))
    if not any(reader in members for reader in readers) or any(nodes.name_of(x) == "as_strided" for x in readers):
        return [node]
    slices = _needed_slices(node, members)
    return slices if sum(map(nodes.bytes_of, slices)) < nodes.bytes_of(node) else [node]


def _can_be_computed_again(node: Node, members: Members) -> bool:
    if any(members[operand].is_part_of_sum for operand in node.all_input_nodes if operand in members):
        return False
    is_repeatable = dependence.is_elementwise(node) and not nodes.is_marked(node, nodes.Mark.COMPUTED_ONCE)
    return nodes.is_view(node) or is_repeatable


def _least_to_store(needed: list[Node], members: Members) -> list[Node]:
    """The steps of an activation that its gradient reads too are cheaper to compute again than to store."""
    # An extreme is of the unrounded values, which those that are computed again could pass.
    if any(step.reduced and nodes.name_of(node) not in ("sum", "mean") for node, step in members.items()):
        return needed
    stored = {node for node in needed if not all(map(nodes.is_fusible, outside_readers(node, members)))}
    sources = set(needed)
    for node in reversed(list(members)):
        if node in sources and node not in stored and _can_be_computed_again(node, members):
            sources.remove(node)
            sources.update(operand for operand, _ in members[node].operands if nodes.is_tensor(operand))
    if sum(map(nodes.bytes_of, sources)) >= sum(map(nodes.bytes_of, needed)):
        return needed
    return [node for node in members if node in sources]


def outputs_of(members: Members) -> list[Node]:
    """Any other member that is needed outside stays in the graph, and is computed from these."""
    needed = [node for node in members if not nodes.is_view(node) and any(outside_readers(node, members))]
    least = _least_to_store(needed, members)
    return [part for node in least for part in _stored_parts(node, members)] if least is needed else least


def is_read_again(output: Node, members: Members) -> bool:
    """By a kernel of Inductor's, which could have had the value in its registers."""
    readers = list(outside_readers(output, members))
    # With none, it is stored for the members that stay in the graph.
    return not readers or any(map(nodes.is_fusible, readers))
