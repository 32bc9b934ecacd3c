"""Which nodes join a product: all that can, less a tail that Inductor does better in a kernel it runs anyway."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch.fx import Node

from ..._problem import TARGETS
from . import nodes
from .domains import Shape, elements, shape_of
from .products import Product
from .steps import NeedsFinerDomain, Step, joining_step

Members = Mapping[Node, Step]
"""In the graph's order, the product first."""

# That one tile holds on any GPU, so that its reduction can feed arithmetic in the same kernel.
_WIDEST_ROW = min(target.widest_tile for target in TARGETS.values())
_MOST_MEMBERS = 200


class Region(NamedTuple):
    product: Product
    members: Members
    core: Members
    """The members for which Inductor would need the product's kernel and at most one more."""
    spared_bytes: int
    """The traffic that the other members take off kernels that Inductor runs in any case."""


@dataclass
class _Growth:
    members: dict[Node, Step]
    finer: list[Shape] = field(default_factory=list)
    """Shapes that a node which was left out would have needed as the domain."""
    wide: dict[Node, set[Node]] = field(default_factory=dict)
    """For each member, the reductions across tiles that it depends on."""
    fed_back: set[Node] = field(default_factory=set)
    """Reductions across tiles whose results return to larger values, as in a norm. They cost a second kernel."""

    def join(self, node: Node) -> bool:
        if nodes.is_barred(node, nodes.Role.MEMBER):
            return False
        try:
            step = joining_step(node, self.members)
        except NeedsFinerDomain:
            self.finer += [shape_of(node), shape_of(nodes.viewed(node))]
            return False
        if step is None:
            return False
        self.members[node] = step
        self.wide[node] = set()
        for operand, domain in step.operands:
            behind = self.wide.get(operand, set())
            self.wide[node] |= behind
            if any(size == 1 and full != 1 for size, full in zip(domain, step.domain, strict=True)):
                self.fed_back |= behind
        if step.reduced:
            source = step.operands[0][1]
            if step.reduced != (len(source) - 1,) or not isinstance(source[-1], int) or source[-1] > _WIDEST_ROW:
                self.wide[node].add(node)
                if nodes.name_of(nodes.bundle_of(node) or node) in ("var", "var_mean"):
                    self.fed_back.add(node)
        return True


def _sweep(product: Product, first: Step, banned: set[Node]) -> _Growth:
    """A node that depends on one that was left out may not join, or the region would need its own result."""
    growth = _Growth({product.node: first})
    left_out: set[Node] = set()
    waiting = set(product.node.users)
    node = product.node
    while waiting and len(growth.members) < _MOST_MEMBERS:
        node = node.next
        follows = node in waiting
        blocked = any(operand in left_out for operand in node.all_input_nodes)
        waiting.discard(node)
        # The region may have to wait for an input, and all that depends on it waits too.
        if nodes.mutates(node) or ((follows or blocked) and nodes.keeps_its_order(node)):
            break
        if follows and not blocked and node not in banned and (nodes.is_bundle(node) or growth.join(node)):
            waiting.update(node.users)
        elif follows or blocked:
            left_out.add(node)
    return growth


def _grow(product: Product, domain: Shape) -> _Growth | None:
    first = product.step(domain)
    banned: set[Node] = set()
    while first:
        growth = _sweep(product, first, banned)
        if not growth.fed_back:
            return growth
        banned |= growth.fed_back
    return None


def _largest_growth(product: Product) -> _Growth | None:
    flat = shape_of(product.node)
    best = _grow(product, flat)
    kept_axes = len(flat) - 1  # a's rows may be split, or else the batch that a and b share
    for domain in dict.fromkeys(best.finer if best else ()):
        if len(flat) < len(domain) <= 8 and domain[-kept_axes:] == flat[-kept_axes:]:
            other = _grow(product, domain) if elements(domain) == elements(flat) else None
            if best and other and len(other.members) > len(best.members):
                best = other
    return best


def _outside_readers(node: Node, members: Members) -> Iterator[Node]:
    for user in nodes.users_of(node):
        if nodes.is_view(user):
            yield from _outside_readers(user, members) if user in members else nodes.readers_of(user)
        elif user not in members:
            yield user


def outputs_of(members: Members) -> list[Node]:
    """Views are never outputs: one that is needed outside stays in the graph, as a view of an output."""
    return [node for node in members if not nodes.is_view(node) and any(_outside_readers(node, members))]


def _with_ancestors(chosen: Iterable[Node], members: Members) -> Members:
    kept = set(chosen)
    for node in reversed(list(members)):
        if node in kept:
            kept.update(operand for operand, _ in members[node].operands if operand in members)
    return {node: step for node, step in members.items() if node in kept}


def _origin(node: Node) -> Node:
    while nodes.is_view(node) or (nodes.name_of(node) == "convert_element_type" and not nodes.is_in_memory(node)):
        node = nodes.viewed(node)
    return node


def _traffic(members: Members) -> int:
    """The bytes that cross the region's edge, less those that Inductor's kernels no longer have to read."""
    total = 0
    for output in outputs_of(members):
        read_again = any(nodes.is_fusible(reader) for reader in _outside_readers(output, members))
        total += nodes.bytes_of(output) * (1 + read_again)
    inputs = {x for step in members.values() for x, _ in step.operands if nodes.is_tensor(x) and x not in members}
    for operand in inputs:
        origin = _origin(operand)
        size = min(nodes.bytes_of(origin), nodes.bytes_of(operand))
        total += -size if nodes.is_in_memory(origin) else size
    return total


def bare_region(product: Product) -> Region | None:
    first = product.step(shape_of(product.node))
    return Region(product, {product.node: first}, {product.node: first}, 0) if first else None


def find_region(product: Product, wanted: Collection[Node]) -> Region | None:
    """Those of `wanted` that can join do, even if Inductor could compute them for less."""
    growth = _largest_growth(product)
    if growth is None:
        return None
    members = growth.members
    computed = [node for node in members if not nodes.is_view(node)]
    needed = [node for node in computed if node in wanted or members[node].reduced or nodes.must_be_stored(node)]
    core = _with_ancestors([product.node, *needed], members)
    tail = [node for node in computed if node not in core]
    best = min((_with_ancestors([*core, *tail[:count]], members) for count in range(len(tail) + 1)), key=_traffic)
    return Region(product, best, core, _traffic(core) - _traffic(best))
