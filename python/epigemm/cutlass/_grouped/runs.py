"""What lasts from run to run: which entries are joined, and the plans. The host sets the pace."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ... import Plan
from ..._arrays.imported import used_torch
from ..._call.binding import make_room
from .._launch import Arguments, Launch
from .._operation import Scalars, is_integer
from .calls import Call, on_stream
from .joins import find_joins
from .tensors import Tensors
from .ways import Join

_MOST_SCHEDULES = 64


class Planner(Protocol):
    def _prepare(self, inputs: Mapping[str, object], outputs: Mapping[str, object], stream: int | None) -> Launch: ...

    def _prepare_linear(
        self, A: object, B: object, C: object, D: object, scalars: Scalars, stream: int | None
    ) -> Launch: ...


class Run(NamedTuple):
    planner: Planner
    tensors: Tensors
    scalars: Scalars
    stream: int | None


class _Known(NamedTuple):
    plan: Plan
    has_integers: bool


class _Schedule(NamedTuple):
    joins: list[Join]
    rest: Sequence[int]
    plans: dict[int, _Known]
    """By the join's number."""


class Runs:
    """For one recipe, device and target. It holds no tensor."""

    def __init__(self, target: str, uploads: bool, names_kernels: bool) -> None:
        self._target, self._uploads, self._names_kernels = target, uploads, names_kernels
        self._plans: dict[Hashable, _Known] = {}
        """For entries that run by themselves."""
        self._schedules: dict[Hashable, _Schedule] = {}

    def prepare(self, run: Run) -> Arguments:
        arguments, tensors = Arguments(), run.tensors
        rest: Sequence[int] = range(tensors.count)
        # A view of several could hide a lazy negation, which the library refuses.
        if tensors.may_join() and not tensors.any_is_negated():
            rest = on_stream(functools.partial(self._add_joins, run, arguments), run.stream, tensors.gpu)
        if rest:
            self._add_entries(run, rest, arguments)
        return arguments

    def _schedule(self, tensors: Tensors) -> _Schedule:
        # A graph would read the offsets from host memory that is long gone.
        is_captured = tensors.gpu >= 0 and used_torch().cuda.is_current_stream_capturing()
        places = tensors.places()
        key = tensors.key(places), is_captured
        if (schedule := self._schedules.get(key)) is None:
            entries = tensors.entries(places)
            joins, rest = find_joins(entries, self._target, can_pack=not self._uploads, can_upload=not is_captured)
            make_room(self._schedules, _MOST_SCHEDULES)
            schedule = self._schedules[key] = _Schedule(joins, rest, {})
        return schedule

    def _add_joins(self, run: Run, arguments: Arguments) -> Sequence[int]:
        """Gives the entries that are left."""
        planner, tensors, scalars, stream = run
        schedule = self._schedule(tensors)
        for number, join in enumerate(schedule.joins):
            call = Call(join, tensors.lists)
            if known := schedule.plans.get(number):
                inputs = call.inputs | scalars.for_operands(known.has_integers)
                start = functools.partial(known.plan, out=tuple(call.outputs.values()), stream=stream, **inputs)
                arguments._add_repeat(known.plan, call.around(start, stream, tensors.gpu), tensors.gpu)
                continue
            has_integers = is_integer(tensors.lists[0][join.members[0]].dtype)
            launch = planner._prepare(call.inputs | scalars.for_operands(has_integers), call.outputs, stream)
            arguments._add(launch, call.around(launch.start, stream, tensors.gpu))
            if not self._uploads:
                schedule.plans[number] = _Known(launch.plan, has_integers)
        return schedule.rest

    def _add_entries(self, run: Run, entries: Sequence[int], arguments: Arguments) -> None:
        planner, tensors, scalars, stream = run
        # A plan serves other strides and addresses through the library's cache, unless its kernel was named.
        keys = tensors.keys_of_entries(with_layouts=self._names_kernels)
        a, b, d, *c = tensors.lists
        for i in entries:
            if known := self._plans.get(keys[i]):
                plan, has_integers = known
                inputs = scalars.for_operands(has_integers)
                inputs = {**inputs, "C": c[0][i]} if c else inputs
                start = functools.partial(plan, a[i], b[i], out=d[i], stream=stream, **inputs)
                arguments._add_repeat(plan, start, tensors.gpu)
                continue
            entry = a[i], b[i], c[0][i] if c else None, d[i]
            launch = planner._prepare_linear(*entry, scalars, stream)
            arguments._add(launch, launch.start)
            if launch.takes_as_they_are(*entry):
                make_room(self._plans)
                self._plans[keys[i]] = _Known(launch.plan, is_integer(a[i].dtype))
