"""Which nodes join some products: all that can, less a tail that Inductor does better in a kernel it runs anyway."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch.fx import Node

from ..._problem import TARGETS
from ..op import gemm
from . import dependence, nodes
from .combinations import Combination
from .domains import Shape, elements, shape_of
from .explicit import ExplicitCall
from .outputs import Members, is_read_again, is_slice, outputs_of, outside_readers, with_ancestors
from .steps import NeedsFinerDomain, Step, is_repeat, joining_step

Start = Combination | ExplicitCall
"""What a region grows from."""

# That one tile holds on any GPU, so that its reduction can feed arithmetic in the same kernel.
WIDEST_BLOCK = min(target.widest_tile for target in TARGETS.values())
# That several tiles hold between them on some GPU.
_WIDEST_ROW = max(target.widest_row for target in TARGETS.values())
_MOST_MEMBERS = 200  # for each product
_MOST_AXES = 8


class Reason(enum.Enum):
    WIDE = "a reduction across tiles feeds arithmetic, which would take a second kernel"
    CHEAPER = "Inductor has a kernel there in any case, which does it with no more traffic"
    OTHER = "no epilogue of this product can compute it"


class Region(NamedTuple):
    start: Start
    members: Members
    core: Members
    """The members for which Inductor would need the products' kernels and at most one more."""
    spared_bytes: int
    """The traffic that the other members take off kernels that Inductor runs in any case."""
    left: Mapping[Node, Reason] = {}
    """The operators of Inductor's that read the outputs."""


class _Limits(NamedTuple):
    banned: frozenset[Node] = frozenset()
    widest: int = WIDEST_BLOCK
    """The longest reduction whose result may feed arithmetic."""


@dataclass
class _Growth:
    limits: _Limits
    members: dict[Node, Step] = field(default_factory=dict)
    finer: list[Shape] = field(default_factory=list)
    """Shapes whose rows a node that was left out would have needed in its domain."""
    wide: dict[Node, set[Node]] = field(default_factory=dict)
    """For each node, the reductions across tiles that it depends on."""
    fed_back: set[Node] = field(default_factory=set)
    """Reductions across tiles whose results return to larger values, as in a norm. They cost a second kernel."""
    blocked: set[Node] = field(default_factory=set)
    """Nodes that depend on one that was left out."""
    end: Node | None = None
    """The last node that was looked at."""

    def join(self, node: Node) -> bool:
        if nodes.is_marked(node, nodes.Mark.NO_MEMBER):
            return False
        try:
            step = joining_step(node, self.members)
        except NeedsFinerDomain:
            self.finer += [shape_of(node), shape_of(nodes.viewed(node))]
            return False
        if step is None:
            return False
        if self._would_cut_spread_rows(step):
            return False
        self.add(node, step)
        return True

    def _is_wide(self, step: Step) -> bool:
        source = step.operands[0][1].sizes
        return step.reduced != (len(source) - 1,) or not isinstance(source[-1], int) or source[-1] > self.limits.widest

    def _would_cut_spread_rows(self, step: Step) -> bool:
        """A sum over rows that follows a norm's gradient, as a bias's does, would take a pass of its own."""
        if self.limits.widest == WIDEST_BLOCK or not step.reduced or not self._is_wide(step):
            return False
        return any(each.reduced for each in with_ancestors([step.operands[0][0]], self.members).values())

    def leave(self, node: Node, blocked: bool) -> None:
        """A reduction's result may return to the members by way of nodes that are left out."""
        if blocked:
            self.blocked.add(node)
        if nodes.is_view(node) or dependence.is_elementwise(node):
            self.wide[node] = {each for operand in node.all_input_nodes for each in self.wide.get(operand, ())}
            if any(operand in self.members and not self.wide[operand] for operand in node.all_input_nodes):
                self.fed_back |= self.wide[node]

    def add(self, node: Node, step: Step) -> None:
        self.members[node] = step
        self.wide[node] = set()
        for operand, domain in step.operands:
            behind = self.wide.get(operand, set())
            self.wide[node] |= behind
            if any(size == 1 and full != 1 for size, full in zip(domain.sizes, step.domain.sizes, strict=True)):
                self.fed_back |= behind
        if step.reduced and self._is_wide(step):
            self.wide[node].add(node)
            if nodes.name_of(nodes.bundle_of(node) or node) in ("var", "var_mean"):
                self.fed_back.add(node)


def _sweep(products: dict[Node, Step], limits: _Limits) -> _Growth | None:
    """A node that depends on one that was left out may not join, or the region would need its own result."""
    growth = _Growth(limits)
    left_out: set[Node] = set()
    waiting = set(products)
    node = min(products).prev
    while waiting and len(growth.members) < _MOST_MEMBERS * len(products):
        growth.end = node = node.next
        follows = node in waiting
        blocked = any(operand in left_out for operand in node.all_input_nodes)
        waiting.discard(node)
        # The region may have to wait for an input, and all that depends on it waits too.
        if nodes.mutates(node) or ((follows or blocked) and nodes.keeps_its_order(node)):
            break
        if node in products:
            if blocked or any(operand in growth.members for operand in node.all_input_nodes):
                break
            growth.add(node, products[node])
            waiting.update(node.users)
        elif follows and not blocked and node not in limits.banned and (nodes.is_bundle(node) or growth.join(node)):
            waiting.update(node.users)
        elif follows or blocked:
            left_out.add(node)
            growth.leave(node, blocked)
    return growth if products.keys() <= growth.members.keys() else None


def _grow(start: Start, rows: Shape, limits: _Limits) -> _Growth | None:
    products = start.steps(rows)
    growth = _sweep(products, limits) if products else None
    if growth is None:
        return None
    for node in growth.members.keys() & ({*start.nodes, *start.additions[:-1]} if start.additions else ()):
        growth.members[node] = growth.members[node]._replace(is_part_of_sum=True)
    if not growth.fed_back:
        return growth
    # Inductor then reads these values in a kernel of its own, which takes the other wide reductions along.
    return _grow(start, rows, limits._replace(banned=limits.banned.union(*growth.wide.values())))


def _finer_rows(flat: Shape, shape: Shape) -> Shape | None:
    """a's rows may be split as the shape splits them, or else the batch that a and b share."""
    split = next((shape[:end] for end in range(2, len(shape) + 1) if elements(shape[:end]) == flat[0]), None)
    return (*split, *flat[1:]) if split and len(split) + len(flat) <= _MOST_AXES else None


def _computed(members: Members) -> list[Node]:
    return [node for node in members if not nodes.is_view(node)]


def _largest_growth(start: Start, limits: _Limits) -> _Growth | None:
    best = _grow(start, start.rows, limits)
    if best is None or not start.splits_rows:
        return best
    for rows in dict.fromkeys(_finer_rows(start.rows, shape) for shape in best.finer):
        other = _grow(start, rows, limits) if rows else None
        if other and len(_computed(other.members)) > len(_computed(best.members)):
            best = other
    return best


def _origin(node: Node) -> Node:
    while nodes.is_view(node) or (nodes.name_of(node) == "convert_element_type" and not nodes.is_in_memory(node)):
        node = nodes.viewed(node)
    return node


def is_stored_only_for(operand: Node, members: Members) -> bool:
    """Whether an input is in memory only because the members are one call."""
    origin, first = _origin(operand), next(iter(members))
    # As a residual is by the norm in front of the product.
    is_read_earlier = any(reader < first for reader in nodes.readers_of(origin))
    return not (nodes.is_in_memory(origin) or is_read_earlier)


def _traffic(members: Members) -> int:
    """The bytes that cross the region's edge, less those that Inductor's kernels no longer have to read."""
    total = sum(nodes.bytes_of(output) * (1 + is_read_again(output, members)) for output in outputs_of(members))
    inputs = {x for step in members.values() for x, _ in step.operands if nodes.is_tensor(x) and x not in members}
    for operand in (x for x in inputs if not nodes.is_mask(_origin(x))):
        size = min(nodes.bytes_of(_origin(operand)), nodes.bytes_of(operand))
        total += size if is_stored_only_for(operand, members) else -size
    return total


def bare_region(start: Start) -> Region | None:
    products = start.steps(start.rows)
    return Region(start, products, products, 0) if products else None


def _reason(reader: Node, growth: _Growth) -> Reason | None:
    """None for a reader that follows other work too, as the next addition to a residual does."""
    is_later = reader in growth.blocked or (growth.end is not None and reader > growth.end)
    if not nodes.is_fusible(reader) or is_later or nodes.is_marked(reader, nodes.Mark.TOTAL):
        return None
    if reader in dependence.cone(node for node in growth.limits.banned if not is_repeat(node)):
        return Reason.WIDE
    return Reason.CHEAPER if reader in growth.members else Reason.OTHER


def _trimmed(start: Start, growth: _Growth, wanted: Collection[Node]) -> Region:
    members = growth.members
    computed = _computed(members)
    needed = [node for node in computed if node in wanted or members[node].reduced or nodes.must_be_stored(node)]
    slices = [node for node in members if is_slice(node) and nodes.must_be_stored(node)]
    core = with_ancestors([*start.nodes, *start.additions, *needed, *slices], members)
    tail = [node for node in computed if node not in core]
    best = min((with_ancestors([*core, *tail[:count]], members) for count in range(len(tail) + 1)), key=_traffic)
    readers = (reader for output in outputs_of(best) for reader in outside_readers(output, best))
    left = {reader: why for reader in readers if (why := _reason(reader, growth))}
    return Region(start, best, core, _traffic(core) - _traffic(best), left)


def _spread_region(start: Start, banned: Collection[Node], wanted: Collection[Node]) -> Region | None:
    """The region in which each row is spread over tiles, if that lets in a reduction that was banned."""
    growth = _largest_growth(start, _Limits(widest=_WIDEST_ROW)) if banned else None
    if growth is None or growth.members.keys().isdisjoint(banned):
        return None
    region = _trimmed(start, growth, wanted)
    # Half a norm would leave Inductor its kernel.
    return None if any(map(dependence.is_elementwise, region.left)) else region


def _feeds_a_product(region: Region) -> bool:
    readers = (reader for output in outputs_of(region.members) for reader in outside_readers(output, region.members))
    return any(nodes.name_of(reader) in nodes.PRODUCTS or reader.target is gemm for reader in readers)


def _whole_growth(start: Start) -> _Growth | None:
    growth = _largest_growth(start, _Limits())
    return growth if growth and growth.members.keys() >= set(start.additions) else None


def can_grow(start: Start) -> bool:
    return _whole_growth(start) is not None


def find_regions(start: Start, wanted: Collection[Node], may_spread: bool = True) -> list[Region]:
    """Those that may be the fastest. The first is the one to take without an estimate.

    Those of `wanted` that can join do, even if Inductor could compute them for less.
    """
    growth = _whole_growth(start)
    if growth is None:
        return []
    regions = [_trimmed(start, growth, wanted)]
    repeats = frozenset(filter(is_repeat, regions[0].members))
    if repeats and (without_repeats := _largest_growth(start, _Limits(repeats))):
        regions.append(_trimmed(start, without_repeats, wanted))
    if may_spread and (spread := _spread_region(start, growth.limits.banned, wanted)):
        regions.insert(0 if _feeds_a_product(spread) else len(regions), spread)
    return regions
