"""What the calls on a tape do to arrays, whichever library they belong to."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._native import Error
from .. import reductions
from ..conversions import FLOATS, HALVES, Dialect, Typed, as_stored, converted, detached, number, promoted
from ..elementwise import elementwise
from ..terms import Term, as_term, call, term, where
from .arrays import Array, Storage, Typing, View, broadcast, has_gradient, joined
from .outlines import Outline, Shape, Signature

Operand = Array | float
Ask = Callable[[str, Signature], list[Outline]]

_COMPUTED_IN = {"i64": "i64", "u32": "i64", "u64": "u64", "bool": "bool"}
_WITHOUT_64_BITS = {"f64": "f32", "i64": "i32", "u64": "u32"}


def typed(x: Operand) -> Typed:
    return x.typed() if isinstance(x, Array) else number(x)


def operand(x: object) -> Operand:
    if not isinstance(x, (Array, int, float)):
        raise Error(f"a traced epilogue computes with arrays and real numbers, not with a {type(x).__name__}")
    return x


def _arrays(operands: Sequence[object]) -> list[Array]:
    return [x for x in operands if isinstance(x, Array)]


def _spread(value: Term, like: Term) -> Term:
    """The value, broadcast to the shape of `like`."""
    return where(call("isnan", like), value, value)


class Machine:
    def __init__(self, signature: Signature, dialect: Dialect, ask: Ask) -> None:
        self.signature = signature
        self.dialect = dialect
        self._ask = ask
        self.records_gradients = True
        """False during a call that was made under no_grad."""

    def _available(self, dtype: str) -> str:
        return _WITHOUT_64_BITS.get(dtype, dtype) if self.signature.library == "jax32" else dtype

    def new(self, contents: Term, dtype: str, shape: Shape, operands: Sequence[object]) -> Array:
        arrays = _arrays(operands)
        loose = any(x.typing != Typing.FRAMEWORK for x in arrays)
        # Both libraries lay a result out as its operands are.
        contiguous = all(x.is_contiguous or x.rank < 2 for x in arrays)
        storage = Storage(contents if self.records_gradients else detached(contents, self.dialect))
        return Array(storage, self._available(dtype), shape, Typing.LOOSE if loose else Typing.FRAMEWORK, contiguous)

    def elementwise(self, name: str, operands: Sequence[Operand | None], dtype: str, meeting: str = "") -> Array:
        """`meeting` is the type in which the operands meet, if it is not the result's."""
        arrays = _arrays(operands)
        shape = broadcast(*(x.shape for x in arrays))
        has_double = any(x.dtype == "f64" and not x.is_number for x in arrays)
        if dtype == "f64" and not has_double and any(x.typing != Typing.FRAMEWORK for x in arrays):
            dtype = "f32"  # NumPy would widen an integer product and its scales, which the language does not
        values = [None if x is None else typed(x) for x in operands]
        return self.new(
            elementwise(name, values, self._available(meeting or dtype), self.dialect), dtype, shape, operands
        )

    def convert(self, x: Operand, dtype: str) -> Array:
        dtype, source = self._available(dtype), typed(x)
        if source.dtype == "f16":
            source = source._replace(term=as_stored(source.term, "f16"))  # an overflow shows in the wider type
        contents = as_stored(converted(source, dtype, self.dialect), dtype)
        return self.new(contents, dtype, x.shape if isinstance(x, Array) else (), [x])

    def declared(self, x: Array) -> Array:
        """The result of a conversion by name, which rounds even where the framework finds nothing to convert."""
        if x.dtype in HALVES:
            x = x.viewed(View(f"cast({{}}, {x.dtype})", lambda _, new: new), x.shape)
        return replace(x, is_converted=True)

    def full(self, value: Operand, dtype: str, like: Array) -> Array:
        shape = broadcast(like.shape, value.shape if isinstance(value, Array) else ())
        return self.new(_spread(self.convert(value, dtype).read(), like.read()), dtype, shape, [like])

    def assign(self, target: Array, value: Operand) -> Array:
        source = (
            value if isinstance(value, Array) and value.dtype == target.dtype else self.convert(value, target.dtype)
        )
        while source.rank > target.rank and source.shape[0] == 1:
            source = source.selected(0, 0)
        if broadcast(target.shape, source.shape) != target.shape:
            raise Error(f"a value of {list(source.shape)} cannot be written into one of {list(target.shape)}")
        contents = source.read() if source.shape == target.shape else _spread(source.read(), target.read())
        if self.dialect.kinks and not self.records_gradients and target.dtype in FLOATS:
            if has_gradient(target.storage.term):
                raise Error("a value that has a gradient cannot be changed in place under no_grad")
            contents = detached(contents, self.dialect)
        target.write(contents)
        target.typing = max(target.typing, min(source.typing, Typing.LOOSE))
        return target

    def join(self, parts: Sequence[Array], axis: int, dtype: str) -> Array:
        first = parts[0]
        for x in parts:
            if x.shape[:axis] + x.shape[axis + 1 :] != first.shape[:axis] + first.shape[axis + 1 :]:
                raise Error(f"cannot join values of {list(first.shape)} and {list(x.shape)} along axis {axis}")
        shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
        terms = [promoted(x.typed(), self._available(dtype), self.dialect) for x in parts]
        return self.new(joined("concat", terms, axis), dtype, shape, parts)

    def flip(self, x: Array, dims: Sequence[int]) -> Array:
        for dim in dims:
            x = x.sliced(x.axis(dim), None, None, -1)
        return x

    # ---- Reductions ----

    def axes(self, x: Array, dims: Sequence[int] | None) -> list[int]:
        axes = list(range(x.rank)) if dims is None else sorted(x.axis(dim) for dim in dims)
        if len(set(axes)) < len(axes):
            raise Error(f"the dimensions {dims} name one twice")
        return axes if x.rank else []

    def reduced(self, contents: Term, dtype: str, x: Array, axes: Sequence[int], keep: bool) -> Array:
        """`contents` still has the axes."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        kept = self.new(contents, dtype, shape, [x])
        return kept if keep else kept.squeezed(axes).copy()

    def reduce(self, name: str, x: Array, dims: Sequence[int] | None, keep: bool, dtype: str) -> Array:
        axes, dtype = self.axes(x, dims), self._available(dtype)
        if name in ("sum", "mean") and x.dtype in FLOATS and dtype not in (x.dtype, "f32", "f64"):
            x = self.convert(x, dtype)
        return self.reduced(reductions.reduction(name, x.typed(), axes, dtype, self.dialect), dtype, x, axes, keep)

    def variance(
        self, x: Array, dims: Sequence[int] | None, keep: bool, correction: float, dtype: str, root: bool = False
    ) -> Array:
        """With `root`, the standard deviation, which has room for the squares of any f32 since it computes in f64."""
        axes, count = self.axes(x, dims), 1
        for axis in axes if correction else ():
            count *= int(x.shape[axis])
        values = promoted(x.typed(), "f64" if root else dtype, self.dialect)
        contents = reductions.variance(values, axes, count, correction, self.dialect)
        if root:
            contents = promoted(Typed(reductions.root(contents, 2, self.dialect), "f64"), dtype, self.dialect)
        return self.reduced(contents, dtype, x, axes, keep)

    def norm(self, x: Array, order: float, dims: Sequence[int] | None, keep: bool, dtype: str) -> Array:
        axes = self.axes(x, dims)
        contents = reductions.norm(promoted(x.typed(), dtype, self.dialect), order, axes, self.dialect)
        return self.reduced(contents, dtype, x, axes, keep)

    # ---- The language's own operations ----

    def outlines(self, form: str, operands: Sequence[Operand]) -> list[Outline]:
        """The library is asked about this one operation, on inputs like its operands."""
        # A float that the host knows stays one, as dropout's p must. Its value changes no outline.
        operands = [0.5 if isinstance(x, Array) and x.is_number and x.dtype in FLOATS else x for x in operands]
        arrays = {f"x{i}": Outline(x.dtype, x.shape) for i, x in enumerate(operands) if isinstance(x, Array)}
        spelt = (f"x{i}" if isinstance(x, Array) else as_term(x).form for i, x in enumerate(operands))
        offsets = [item for item in self.signature.inputs if item[0] == "offsets"]
        text = f"def operation({', '.join(['accum', *arrays])}):\n  return {form.format(*spelt)}"
        return self._ask(text, self.signature._replace(inputs=(*arrays.items(), *offsets)))

    def language(self, form: str, operands: Sequence[Operand]) -> list[Array]:
        whole = term(form, *(typed(x).term for x in operands))
        outlines = self.outlines(form, operands)
        results = []
        for index, (dtype, shape) in enumerate(outlines):
            computed_in = "f32" if dtype in FLOATS else _COMPUTED_IN.get(dtype, "i32")
            contents = term(f"{{}}[{index}]", whole) if len(outlines) > 1 else whole
            results.append(replace(self.new(contents, computed_in, shape, operands), typing=Typing.LANGUAGE))
        return results
