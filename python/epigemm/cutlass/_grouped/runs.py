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
from .repeats import Repeat, run_entries
from .tensors import Tensors
from .ways import Join

_MOST_SHAPES, _MOST_SCHEDULES = 64, 8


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


class _Schedule(NamedTuple):
    joins: list[Join]
    rest: Sequence[int]
    repeats: dict[int, Repeat]
    """By the join's number."""


class _Shapes:
    """What is known of the runs with some shapes and types, wherever their tensors lie."""

    def __init__(self, may_be_packed: bool) -> None:
        self.may_be_packed = may_be_packed
        self.schedules: dict[Hashable, _Schedule] = {}
        self.repeats: list[Repeat] = []
        """For each entry, once all have run by themselves."""
        self.plans: list[Plan] = []


class Runs:
    """For one recipe, device and target. It holds no tensor."""

    def __init__(self, target: str, uploads: bool, names_kernels: bool) -> None:
        self._target, self._uploads, self._names_kernels = target, uploads, names_kernels
        self._repeats: dict[Hashable, Repeat] = {}
        """For entries that run by themselves."""
        self._shapes: dict[Hashable, _Shapes] = {}

    def prepare(self, planner: Planner, tensors: Tensors, scalars: Scalars, stream: int | None) -> Arguments:
        if (shapes := self._shapes.get(tensors.kinds)) is None:
            make_room(self._shapes, _MOST_SHAPES)
            shapes = self._shapes[tensors.kinds] = _Shapes(tensors.may_be_packed())
        arguments = Arguments()
        # A view of several could hide a lazy negation, which the library refuses.
        if (shapes.may_be_packed or tensors.may_be_views()) and not tensors.any_is_negated():
            run = Run(planner, tensors, scalars, stream)
            rest = on_stream(functools.partial(self._add_joins, run, shapes, arguments), stream, tensors.gpu)
            if len(rest) < tensors.count:
                if rest:
                    self._add_entries(run, rest, arguments)
                return arguments
        if shapes.repeats:
            start = functools.partial(run_entries, shapes.repeats, tensors.all, scalars, stream)
            arguments._add_repeats(shapes.plans, start, tensors.gpu)
            return arguments
        repeats = self._add_entries(Run(planner, tensors, scalars, stream), range(tensors.count), arguments)
        if len(repeats) == tensors.count and not self._names_kernels:
            shapes.plans, shapes.repeats = [each.plan for each in repeats], repeats
        return arguments

    def _schedule(self, tensors: Tensors, shapes: _Shapes) -> _Schedule:
        # A graph would read the offsets from host memory that is long gone.
        is_captured = tensors.gpu >= 0 and used_torch().cuda.is_current_stream_capturing()
        places = tensors.places()
        if (schedule := shapes.schedules.get((places, is_captured))) is None:
            entries = tensors.entries(places)
            joins, rest = find_joins(entries, self._target, can_pack=not self._uploads, can_upload=not is_captured)
            make_room(shapes.schedules, _MOST_SCHEDULES)
            schedule = shapes.schedules[places, is_captured] = _Schedule(joins, rest, {})
        return schedule

    def _add_joins(self, run: Run, shapes: _Shapes, arguments: Arguments) -> Sequence[int]:
        """Gives the entries that are left."""
        planner, tensors, scalars, stream = run
        schedule, lists = self._schedule(tensors, shapes), tensors.lists()
        for number, join in enumerate(schedule.joins):
            call = Call(join, lists)
            if repeat := schedule.repeats.get(number):
                inputs = call.inputs | scalars.for_operands(repeat.has_integers)
                operands = inputs.pop("a"), inputs.pop("b")
                start = functools.partial(repeat.run, *operands, inputs, tuple(call.outputs.values()), stream)
                arguments._add_repeats([repeat.plan], call.around(start, stream, tensors.gpu), tensors.gpu)
                continue
            has_integers = is_integer(lists[0][join.members[0]].dtype)
            launch = planner._prepare(call.inputs | scalars.for_operands(has_integers), call.outputs, stream)
            arguments._add(launch, call.around(launch.start, stream, tensors.gpu))
            if not self._uploads:
                schedule.repeats[number] = Repeat(launch.plan, has_integers)
        return schedule.rest

    def _add_entries(self, run: Run, entries: Sequence[int], arguments: Arguments) -> list[Repeat]:
        """Gives those of them that can be repeated."""
        planner, tensors, scalars, stream = run
        # A plan serves other strides and addresses through the library's cache, unless its kernel was named.
        keys, repeats = tensors.keys_of_entries(with_layouts=self._names_kernels), []
        for i in entries:
            own = tensors.all[i :: tensors.count]
            if repeat := self._repeats.get(keys[i]):
                start = functools.partial(run_entries, [repeat], own, scalars, stream)
                arguments._add_repeats([repeat.plan], start, tensors.gpu)
            else:
                a, b, d, *c = own
                entry = a, b, c[0] if c else None, d
                launch = planner._prepare_linear(*entry, scalars, stream)
                arguments._add(launch, launch.start)
                if not launch.takes_as_they_are(*entry):
                    continue
                make_room(self._repeats)
                repeat = self._repeats[keys[i]] = Repeat(launch.plan, is_integer(a.dtype))
            repeats.append(repeat)
        return repeats
