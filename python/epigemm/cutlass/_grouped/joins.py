"""Finds the entries that one call of the library can compute."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from . import costs
from .matrices import Lie, Matrix, as_one_view, joined_shape, may_overlap
from .ways import ANY_WAY, APART, PACKED_WAYS, Join, Operand, Way

_MOST_PARTS = 8


class Entry(NamedTuple):
    a: Matrix
    b: Matrix
    d: Matrix
    c: Matrix | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is one product, with a C that does not broadcast. The library judges the others."""
        a, b, d, c = self
        if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
            return False
        return d.shape == (a.shape[0], b.shape[1]) and (c is None or c.shape == d.shape)


class _Kind(NamedTuple):
    """What decides whether an entry can be joined to another."""

    m: int
    n: int
    k: int
    types: Hashable
    a: Matrix
    b: Matrix


def _kind(entry: Entry) -> _Kind:
    a, b, d, c = entry
    return _Kind(a.shape[0], b.shape[1], a.shape[1], (a.dtype, b.dtype, d.dtype, c and c.dtype), a, b)


def _by_buffer(members: list[int], entries: Sequence[Entry]) -> Iterator[list[int]]:
    """Cuts where D passes to another buffer."""
    filled = [(place, entries[i].d.buffer) for place, i in enumerate(members) if entries[i].d.bytes]
    cuts = [place for (_, before), (place, buffer) in itertools.pairwise(filled) if buffer != before]
    return (members[start:end] for start, end in itertools.pairwise([0, *cuts, len(members)]))


def _candidates(way: Way, free: dict[int, _Kind], entries: Sequence[Entry], may_pack: bool) -> Iterator[list[int]]:
    shared = [name for name, lie in (("a", way.a), ("b", way.b)) if lie is Lie.SHARED]
    key = operator.attrgetter("types", *way.alike, *shared)
    alike: dict[Hashable, list[int]] = {}
    for i, kind in free.items():
        alike.setdefault(key(kind), []).append(i)
    for members in alike.values():
        if len(members) == 1:
            continue
        if way is APART:
            filled = [i for i in members if entries[i].d.bytes]
            yield from (filled[start : start + _MOST_PARTS] for start in range(0, len(filled), _MOST_PARTS))
        else:
            yield from [members] if may_pack else _by_buffer(members, entries)


def _operand(members: list[int], matrices: Sequence[Matrix], lie: Lie, may_pack: bool) -> Operand | None:
    filled = {i: x for i, x in zip(members, matrices, strict=True) if x.bytes}
    if not filled:
        return None
    if lie is Lie.APART:
        return Operand(lie, filled, (), None)
    view = as_one_view(matrices, lie)
    return Operand(lie, filled, joined_shape(matrices, lie), view) if view or may_pack else None


def _join(way: Way, members: list[int], entries: Sequence[Entry], may_pack: bool) -> Join | None:
    lengths = [] if way.split is None else [entries[i].a.shape[way.split] for i in members]
    if len(set(lengths)) == 1:
        return None  # a batch needs no offsets
    operands = []
    lists = zip(*[entries[i] for i in members], strict=True)
    for matrices, lie in zip(lists, (way.a, way.b, way.d, way.d), strict=True):
        if matrices[0] is None:
            break  # C is not read
        if not (operand := _operand(members, matrices, lie, may_pack)):
            return None
        operands.append(operand)
    join = Join(members, operands, list(itertools.accumulate(lengths)))
    d = join.operands[2]
    # PyTorch copies into contiguous tensors with one launch, and into others with one each.
    if any(x.may_overlap_itself or (d.is_packed and not x.is_contiguous) for x in d.touched):
        return None
    return join


def _order_matters(joins: list[Join], rest: list[Entry]) -> bool:
    calls = [[operand.touched for operand in join.operands] for join in joins]
    calls += [[[x] for x in entry if x] for entry in rest]
    read: list[Matrix] = []
    written: list[Matrix] = []
    for a, b, d, *c in calls:
        read += a + b
        written += d
        # C may be its own D.
        read += [x for x, own in itertools.zip_longest(c[0] if c else [], d) if x and x != own]
    return may_overlap(read, written)


def find_joins(entries: Sequence[Entry], target: str, can_pack: bool, can_upload: bool) -> tuple[list[Join], list[int]]:
    """With the entries that are left. None is joined if one may touch another's D, since their order then matters."""
    free = {i: _kind(entry) for i, entry in enumerate(entries) if entry.is_plain}
    joins: list[Join] = []
    attempts = [(way, False) for way in ANY_WAY] + [(way, True) for way in PACKED_WAYS if can_pack]
    for way, may_pack in attempts:
        if not free or (way.split is not None and not can_upload):
            continue
        for members in list(_candidates(way, free, entries, may_pack)):
            if len(members) < (costs.FEWEST_PACKED if may_pack else 2):
                continue
            if (join := _join(way, members, entries, may_pack)) and costs.repays(join, target):
                joins.append(join)
                for i in members:
                    del free[i]
    taken = {i for join in joins for i in join.members}
    rest = [i for i in range(len(entries)) if i not in taken]
    if joins and _order_matters(joins, [entries[i] for i in rest]):
        return [], list(range(len(entries)))
    return joins, rest
