"""The arrays of a replay. As in the frameworks, a view shares its storage, so a write to one is seen by all."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from ..._native import Error
from ..conversions import FLOATS, Typed
from ..terms import Term, call, term
from .outlines import Shape

_LONGEST_WRITTEN_STEP = 8  # a write to every nth element takes n slices


class Typing(IntEnum):
    """Whose rules give an output its type. A result gets the last of these that one of its operands has."""

    FRAMEWORK = 0
    LOOSE = 1
    """The function cannot be run by the framework, so the language decides."""
    LANGUAGE = 2
    """Made by an operation of the language, whose rules hold for operators too."""


@dataclass(eq=False)
class Storage:
    term: Term
    owner: str | None = None
    """The name of the caller's array, which is never written."""
    twins: list["Storage"] = field(default_factory=list)
    """These are copies or the same memory, depending on strides that the replay does not know."""
    is_doubtful: bool = False
    """A twin has been written."""


class View(NamedTuple):
    form: str
    restore: Callable[[Term, Term], Term]
    """From what is viewed, and new contents for the view, to new contents for what is viewed."""


def has_gradient(x: Term) -> bool:
    seen, waiting = {x}, [x]
    while waiting:
        top = waiting.pop()
        if not top.operands and top.number is None:
            return True
        fresh = set(top.operands) - seen if top.form != "stop_gradient({})" else set()
        seen |= fresh
        waiting += fresh
    return False


def joined(function: str, parts: Sequence[Term], axis: int) -> Term:
    return term(f"{function}([{', '.join('{}' for _ in parts)}], {axis})", *parts)


def _subscript(axis: int, index: object) -> str:
    return f"{{}}[{':, ' * axis}{index}]"


def _refusal(message: str) -> Callable[[Term, Term], Term]:
    def refuse(_whole: Term, _new: Term) -> Term:
        raise Error(message)

    return refuse


def _is_constant(size: object) -> bool:
    return isinstance(size, int)


def _reshape_form(shape: Shape, free: int | None) -> str:
    """One size is left open, so that the text serves other numbers of rows too."""
    free = next((axis for axis, size in enumerate(shape) if not _is_constant(size)), free)
    sizes = [-1 if axis == free else int(size) for axis, size in enumerate(shape)]
    return f"reshape({{}}, {[int(size) for size in shape] if 0 in sizes else sizes})"


def broadcast(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise Error(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(result)


@dataclass(eq=False)
class Array:
    storage: Storage
    dtype: str
    shape: Shape
    typing: Typing
    is_contiguous: bool = True
    """False if it may not be."""
    is_number: bool = False
    """A Python number that is passed as an input."""
    is_converted: bool = False
    """The function asked for this very type."""
    views: tuple[View, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def _chain(self) -> Iterator[Term]:
        """The storage's contents, and those of each view in turn."""
        if self.storage.is_doubtful:
            raise Error(
                "a value was changed in place after a reshape or contiguous() that may or may not have copied it; "
                "copy it first, or compute the result out of place"
            )
        current = self.storage.term
        yield current
        for view in self.views:
            current = term(view.form, current)
            yield current

    def read(self) -> Term:
        *_, contents = self._chain()
        return contents

    def typed(self) -> Typed:
        return Typed(self.read(), self.dtype, self.is_number)

    def write(self, contents: Term) -> None:
        if self.storage.owner is not None:
            raise Error(f"an epilogue cannot change {self.storage.owner} in place")
        for view, whole in reversed(list(zip(self.views, self._chain(), strict=False))):
            contents = view.restore(whole, contents)
        self.storage.term = contents
        for twin in self.storage.twins:
            twin.is_doubtful = True

    def copy(self) -> "Array":
        return replace(self, storage=Storage(self.read()), views=())

    def view_or_copy(self) -> "Array":
        """For what a framework copies unless the strides allow a view."""
        twin = replace(self.copy(), is_contiguous=True)
        for other in (*self.storage.twins, self.storage):
            other.twins.append(twin.storage)
            twin.storage.twins.append(other)
        return twin

    # ---- Views ----

    def viewed(self, view: View, shape: Shape, stays_contiguous: bool = True) -> "Array":
        contiguous = self.is_contiguous and stays_contiguous
        return replace(self, shape=shape, views=(*self.views, view), is_contiguous=contiguous, is_number=False)

    def axis(self, dim: int, extra: int = 0) -> int:
        rank = max(self.rank + extra, 1)
        if not -rank <= dim < rank:
            raise Error(f"dimension {dim} is out of range for {self.rank + extra} dimensions")
        return dim % rank

    def _resized(self, axis: int, *sizes: int) -> Shape:
        return (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])

    def detached(self) -> "Array":
        def restore(whole: Term, new: Term) -> Term:
            if has_gradient(whole):
                raise Error("a value that has a gradient cannot be changed in place through detach() or .data")
            return call("stop_gradient", new)

        return self.viewed(View("stop_gradient({})", restore), self.shape) if self.dtype in FLOATS else self

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Array":
        if not start and stop is None and step == 1:
            return replace(self)
        size = int(self.shape[axis])
        taken = range(size)[start:stop:step]

        def restore(whole: Term, new: Term) -> Term:
            if not taken:
                return whole
            if step == 1:
                before = [term(_subscript(axis, f":{taken.start}"), whole)] if taken.start else []
                after = [term(_subscript(axis, f"{taken.stop}:"), whole)] if taken.stop < size else []
                return joined("concat", [*before, new, *after], axis)
            if not 1 < step <= _LONGEST_WRITTEN_STEP or len(taken) * step != size:
                raise Error(f"a slice with a step of {step} cannot be changed in place here; use where or stack")
            phases = [new if i == taken.start else term(_subscript(axis, f"{i}::{step}"), whole) for i in range(step)]
            return term(_reshape_form(self.shape, 0), joined("stack", phases, axis + 1))

        bounds = ":".join("" if bound is None else str(bound) for bound in (start, stop, step))
        return self.viewed(View(_subscript(axis, bounds), restore), self._resized(axis, len(taken)), False)

    def selected(self, axis: int, index: int) -> "Array":
        if not -self.shape[axis] <= index < self.shape[axis]:
            raise Error(f"index {index} is out of range for a dimension of {self.shape[axis]}")

        def restore(whole: Term, new: Term) -> Term:
            line = self.sliced(axis, index, index + 1 or None).views[-1]
            return line.restore(whole, term(_subscript(axis, None), new))

        return self.viewed(View(_subscript(axis, index), restore), self._resized(axis), self.shape[axis] == 1)

    def unsqueezed(self, axis: int) -> "Array":
        view = View(_subscript(axis, None), lambda _, new: term(_subscript(axis, 0), new))
        return self.viewed(view, (*self.shape[:axis], 1, *self.shape[axis:]))

    def squeezed(self, axes: Sequence[int]) -> "Array":
        result = replace(self)
        for axis in sorted(axes, reverse=True):
            if self.rank and self.shape[axis] == 1:
                result = result.selected(axis, 0)
        return result

    def permuted(self, dims: Sequence[int]) -> "Array":
        order = [self.axis(dim) for dim in dims]
        if sorted(order) != list(range(self.rank)):
            raise Error(f"{list(dims)} does not name each of {self.rank} dimensions once")
        if order == sorted(order):
            return replace(self)
        back = f"permute({{}}, {[order.index(axis) for axis in range(self.rank)]})"
        view = View(f"permute({{}}, {order})", lambda _, new: term(back, new))
        return self.viewed(view, tuple(self.shape[axis] for axis in order), False)

    def swapped(self, first: int, second: int) -> "Array":
        order = list(range(self.rank))
        if order:
            order[self.axis(first)], order[self.axis(second)] = self.axis(second), self.axis(first)
        return self.permuted(order)

    def reshaped(self, sizes: Sequence[int]) -> "Array":
        count, known = math.prod(self.shape), math.prod(size for size in sizes if size != -1)
        free = [axis for axis, size in enumerate(sizes) if size == -1]
        shape = tuple(count // known if size == -1 and known != 0 else size for size in sizes)
        if len(free) > 1 or any(size < 0 for size in shape) or math.prod(shape) != count:
            raise Error(f"cannot reshape {list(self.shape)} to {list(sizes)}")
        form = _reshape_form(shape, free[0] if free else 0)
        return self.viewed(View(form, lambda _, new: term(_reshape_form(self.shape, 0), new)), shape)

    def expanded(self, sizes: Sequence[int]) -> "Array":
        own = (1,) * (len(sizes) - self.rank) + self.shape
        shape = tuple(have if size == -1 else size for have, size in zip(own, sizes, strict=False))
        if len(own) != len(sizes) or broadcast(own, shape) != shape:
            raise Error(f"cannot broadcast {list(self.shape)} to {list(sizes)}")
        if shape == self.shape:
            return replace(self)
        wanted = [-1 if have == size else int(size) for have, size in zip(own, shape, strict=True)]
        view = View(f"broadcast_to({{}}, {wanted})", _refusal("a broadcast value cannot be changed in place"))
        return self.viewed(view, shape, False)

    def pieces(self, axis: int, ends: Sequence[int]) -> tuple["Array", ...]:
        return tuple(self.sliced(axis, start, stop) for start, stop in zip([0, *ends], ends, strict=False))

    def indexed(self, index: object) -> "Array":
        """NumPy's basic indexing."""
        items = list(index) if isinstance(index, tuple) else [index]
        missing = self.rank - sum(item is not None and item is not Ellipsis for item in items)
        if missing < 0 or sum(item is Ellipsis for item in items) > 1:
            raise Error(f"too many indices for a value of {self.rank} dimensions")
        result, axis = replace(self), 0
        for item in items:
            if isinstance(item, slice):
                start, stop, step = (
                    None if x is None else plain_integer(x) for x in (item.start, item.stop, item.step)
                )
                result = result.sliced(axis, start, stop, 1 if step is None else step)
            elif item is None:
                result = result.unsqueezed(axis)
            elif item is not Ellipsis:
                result, axis = result.selected(axis, plain_integer(item)), axis - 1
            axis += missing if item is Ellipsis else 1
        return result


def plain_integer(x: object) -> int:
    if isinstance(x, bool) or not hasattr(x, "__index__"):
        what = "an input or a computed value" if isinstance(x, Array) else repr(x)
        raise Error(f"an index, an axis or a size must be a plain integer, not {what}")
    return int(x.__index__())
