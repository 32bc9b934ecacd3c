"""The values that a traced function computes with. Each use of one adds a line to its trace's tape."""

import functools
import importlib.util
import numbers
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from ..._arrays.imported import imported_torch, used_torch
from ..._arrays.scaled import stored
from ..._arrays.types import NUMPY_TYPES, type_name
from ..._native import Error
from .outlines import Outline, Shape, signature_of
from .replay import IN_A_CUSTOM_FUNCTION, RECORDED, UNDER_NO_GRAD, known_outlines

_VARYING = object()
_MOST_INPUTS = 48  # beyond these a number stays a constant, which leaves room under the library's limit

# Any number that these take is an operand, and so may become an input. Elsewhere it may be a size or an axis.
_ELEMENTWISE = """add sub mul div true_divide pow remainder lt le gt ge eq ne where masked_fill clamp clip clamp_min
    clamp_max leaky_relu lerp addcmul addcdiv full_like"""
_TAKE_OPERANDS = frozenset(name + ending for name in _ELEMENTWISE.split() for ending in ("", "_"))
# Only a replay knows how many values these give.
_GIVE_SEVERAL = frozenset(
    ["chunk", "split", "split_with_sizes", "tensor_split", "hsplit", "vsplit", "unbind", "max", "min"]
)


class Trace:
    """The tape of one run of a function, and the inputs that it needs."""

    def __init__(
        self, a: object, b: object, offsets: object, inputs: dict[str, object], earlier_numbers: list[object]
    ) -> None:
        self.a = a
        self.b = b
        self.offsets = offsets
        self.inputs = inputs
        self.prefix = "_"
        self.earlier_numbers = earlier_numbers
        self.number_count = 0
        self.lines: list[str] = []
        self.make_value: Callable[[Trace, str], Value] = Value
        self.on_capture: Callable[[object], object] = _copied
        """Gives what is passed for a captured array, which the function might go on to change."""
        self.was_asked = False  # about the arguments' types, shapes or device
        torch = imported_torch()
        # If gradients are off already, what the function does about them cannot matter.
        is_on = torch is not None and torch.is_grad_enabled()
        self.grad_enabled: Callable[[], bool] | None = torch.is_grad_enabled if torch and is_on else None

    def record(self, call: str) -> "Value":
        lines, grad_enabled = self.lines, self.grad_enabled
        lines.append((RECORDED if grad_enabled is None or grad_enabled() else self.without_gradient()) + call)
        return self.make_value(self, f"values[{len(lines) - 1}]")

    def without_gradient(self) -> str:
        torch = used_torch()
        # Of the ways to turn gradients off, only the forward of an autograd.Function stops forward-mode ones too.
        is_custom = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        return IN_A_CUSTOM_FUNCTION if is_custom else UNDER_NO_GRAD

    def tape(self, result: str) -> str:
        return "\n".join([*self.lines, RECORDED + result])

    def arguments(self) -> dict[str, object]:
        """What a call passes by name."""
        return self.inputs if self.offsets is None else {**self.inputs, "offsets": self.offsets}

    def ask(self, name: str) -> Outline | list[Outline]:
        self.was_asked = True
        return known_outlines(self.tape(name), signature_of(self.a, self.b, self.arguments()))

    def ask_a(self, attribute: str) -> object:
        self.was_asked = True
        return getattr(stored(self.a), attribute, None)

    def is_method(self, name: str) -> bool:
        return is_method(name)

    # ---- How the tape spells an argument ----

    def operand(self, x: object) -> str:
        if type(x) is float or type(x) is int:
            return self.number(x)
        if isinstance(x, Value):
            return x._spelling if x._trace is self else self.setting(x)
        if isinstance(x, np.generic) and x.dtype in NUMPY_TYPES.values():
            return f"scalar({type_name(x.dtype)!r}, {self.operand(x.item())})"
        if type(x) is not bool and isinstance(x, numbers.Real):
            return self.number(int(x) if isinstance(x, numbers.Integral) else float(x))
        return self.setting(x)

    def setting(self, x: object) -> str:
        """As `operand`, but a number is always a constant."""
        if isinstance(x, Value):
            if x._trace is not self:
                raise Error("a traced value was kept from another call; it is valid only inside its own epilogue")
            return x._spelling
        if x is None or x is Ellipsis or isinstance(x, bool):
            return "..." if x is Ellipsis else f"{x}"
        if type(x) is int or type(x) is float:
            return self.literal(x)
        if isinstance(x, numbers.Real):
            return self.literal(int(x) if isinstance(x, numbers.Integral) else float(x))
        if isinstance(x, (tuple, list, range)):
            items = "".join([f"{self.setting(item)}, " for item in x])
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        if isinstance(x, slice):
            return f"slice({self.setting(x.start)}, {self.setting(x.stop)}, {self.setting(x.step)})"
        if isinstance(x, str):
            return repr(str(x))
        if isinstance(x, (type, np.dtype)):
            return f"dtype('numpy', {type_name(x)!r})"
        if hasattr(x, "shape"):
            return self.captured(x)
        return self._torch_setting(x)

    def _torch_setting(self, x: object) -> str:
        kind = type(x).__name__ if type(x).__module__ == "torch" else None
        if kind == "dtype":
            return f"dtype('torch', {type_name(x)!r})"
        if kind == "device":
            return repr(str(x))
        if kind in ("memory_format", "layout"):
            return f"torch_constant({str(x).removeprefix('torch.')!r})"
        raise Error(f"a traced epilogue computes with arrays and real numbers, not with a {type(x).__name__}")

    def captured(self, x: object) -> str:
        x = self.on_capture(x)
        for name, known in self.inputs.items():
            if known is x:
                return spelt_input(name, x)
        return self.add_input("captured", x)

    def add_input(self, stem: str, x: object) -> str:
        name = f"{self.prefix}{stem}{len(self.inputs)}"
        self.inputs[name] = x
        return spelt_input(name, x)

    def number(self, x: float) -> str:
        # A number is a constant until the function is seen to use another in its place. From then on it is a host
        # scalar, so that a changing learning rate, say, does not compile a kernel at every step.
        position, earlier = self.number_count, self.earlier_numbers
        self.number_count += 1
        if position >= len(earlier):
            earlier.append(x)
        elif earlier[position] != x and len(self.inputs) < _MOST_INPUTS:
            earlier[position] = _VARYING
            return self.add_input("number", x)
        return self.literal(x)

    def literal(self, x: float) -> str:
        return f"{x!r}"

    def call(self, function: str, path: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """Records a call of a framework's function or method."""
        name = path.rpartition(".")[2]
        spell = self.operand if name in _TAKE_OPERANDS or function == "ufunc" else self.setting
        given = "".join([f"{spell(x)}, " for x in args])
        named = ", ".join([f"{key!r}: {spell(x)}" for key, x in kwargs.items()]) if kwargs else ""
        result = self.record(f"{'numpy' if function == 'ufunc' else function}({path!r}, ({given}), {{{named}}})")
        outlines = self.ask(result._spelling) if name in _GIVE_SEVERAL else None
        if not isinstance(outlines, list):
            return result
        parts = result._parts(len(outlines))
        return _Extreme(*parts) if name in ("max", "min") else list(parts) if function == "numpy" else parts


def _copied(x: object) -> object:
    """For torch.compile, which drops the copy unless the original does change."""
    return x.clone() if hasattr(x, "clone") else x


def spelt_input(name: str, x: object) -> str:
    if isinstance(x, np.generic):
        return f"scalar({type_name(x.dtype)!r}, number({name!r}))"
    is_number = isinstance(x, numbers.Real) or type(x).__name__ in ("SymInt", "SymFloat", "SymBool")
    return f"number({name!r})" if is_number else f"array({name!r})"


@functools.cache
def is_method(name: str) -> bool:
    if callable(getattr(np.ndarray, name, None)):
        return True
    return importlib.util.find_spec("torch") is not None and callable(getattr(__import__("torch").Tensor, name, None))


class _Active(threading.local):
    """Not a ContextVar, which torch.compile cannot follow."""

    def __init__(self) -> None:
        # A class's default would make Dynamo guard that the thread has none of its own, which its first trace breaks.
        self.trace: Trace | None = None


ACTIVE = _Active()


def active_trace(operation: str) -> Trace:
    trace = ACTIVE.trace
    if trace is None:
        raise Error(f"{operation} works only inside an epilogue function that gemm or plan is tracing")
    return trace


def constant(x: object, what: str) -> str:
    """The text of an integer, or a list of them, that must be known when the epilogue is compiled."""
    if isinstance(x, (tuple, list)):
        return f"[{', '.join(constant(item, what) for item in x)}]"
    if isinstance(x, Value):
        raise Error(f"{what} must be a plain integer, not an input or a computed value")
    try:
        return str(operator.index(x))  # type: ignore[arg-type]
    except TypeError:
        raise Error(f"{what} must be an integer, not {x!r}") from None


Binary = Callable[["Value", object], "Value"]


def _binary(name: str, function: str = "operator") -> Binary:
    def apply(self: "Value", other: object) -> "Value":
        trace = ACTIVE.trace or active_trace(name)
        return trace.record(f"{function}('{name}', {trace.operand(self)}, {trace.operand(other)})")

    return apply


def _arithmetic(name: str) -> tuple[Binary, Binary, Binary]:
    """The plain, the reflected and the augmented form."""

    def reflected(self: "Value", other: object) -> "Value":
        trace = ACTIVE.trace or active_trace(name)
        return trace.record(f"operator('{name}', {trace.operand(other)}, {trace.operand(self)})")

    return _binary(name), reflected, _binary(name, "augmented")


def _unary(pattern: str) -> Callable[["Value"], "Value"]:
    def apply(self: "Value") -> "Value":
        trace = active_trace("a traced value")
        return trace.record(pattern.format(trace.operand(self)))

    return apply


def recorded_method(name: str) -> Callable[..., object]:
    return lambda *args, **kwargs: active_trace(name).call("method", name, args, kwargs)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise Error(message)

    return refuse


class Value:
    """Stands for `accum`, an input, or something computed from them, while an epilogue function is traced."""

    def __init__(self, trace: Trace, spelling: str) -> None:
        self._trace = trace
        self._spelling = spelling

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __neg__, __invert__ = _unary("operator('neg', {})"), _unary("operator('invert', {})")
    __pos__, __abs__ = _unary("positive({})"), _unary("operator('abs', {})")
    __floor__, __ceil__ = _unary("language('floor({{}})', {})"), _unary("language('ceil({{}})', {})")
    __hash__ = object.__hash__

    __bool__ = _refusal("a traced value is neither true nor false; use where, maximum, minimum, & and | to choose")
    __float__ = __int__ = __array__ = item = tolist = _refusal(
        "a traced value has no contents yet; apply epigemm's, NumPy's or PyTorch's functions to it, not math's"
    )
    __iter__ = _refusal("a traced value cannot be iterated over or unpacked; use chunk or slices")
    __matmul__ = __rmatmul__ = _refusal("an epilogue cannot hold another matrix product; call gemm again")

    def __round__(self, digits: int | None = None) -> "Value":
        if digits is not None:
            raise Error("round cannot be traced with digits; use the round of NumPy or PyTorch")
        return _unary("language('round({{}})', {})")(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: object) -> "Value":
        trace = active_trace("a traced value")
        return trace.record(f"getitem({trace.operand(self)}, {trace.setting(index)})")

    def __setitem__(self, index: object, value: object) -> None:
        trace = active_trace("a traced value")
        trace.record(f"setitem({trace.operand(self)}, {trace.setting(index)}, {trace.operand(value)})")

    def _parts(self, count: int) -> tuple["Value", ...]:
        return tuple([self._trace.make_value(self._trace, f"{self._spelling}[{index}]") for index in range(count)])

    # ---- What can be read ----

    def _outline(self) -> Outline:
        outline = self._trace.ask(self._spelling)
        if isinstance(outline, list):
            raise Error("a call in the epilogue function gives several values, which cannot be traced")
        return outline

    def _is_torch(self) -> bool:
        return self._trace.ask_a("is_cuda") is not None

    @property
    def shape(self) -> Shape:
        shape = self._outline().shape
        return used_torch().Size(shape) if self._is_torch() else shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> object:
        """As the library of `a` has it."""
        dtype = NUMPY_TYPES[self._outline().dtype]
        return getattr(used_torch(), dtype.name) if self._is_torch() else dtype

    @property
    def device(self) -> object:
        return self._trace.ask_a("device")

    @property
    def is_cuda(self) -> bool:
        return bool(self._trace.ask_a("is_cuda"))

    @property
    def size(self) -> object:
        """A method to PyTorch, and a number to NumPy."""
        return self._size if self._is_torch() else self.numel()

    def _size(self, dim: int | None = None) -> Shape | int:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return functools.reduce(operator.mul, self.shape, 1)

    def is_floating_point(self) -> bool:
        return self._outline().dtype[0] not in "iu" and self._outline().dtype != "bool"

    T = property(_unary("transposed({}, False)"))
    mT = property(_unary("transposed({}, True)"))
    data = property(_unary("method('detach', ({},), {{}})"))

    def __repr__(self) -> str:
        return f"<epigemm traced value {self._spelling}>"

    # ---- The frameworks' functions and methods ----

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_") or not self._trace.is_method(name):
            raise AttributeError(f"a traced value has no {name!r}: the epilogue language has no counterpart")
        return functools.partial(recorded_method(name), self)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = function.__name__
        if name in ("__get__", "__set__"):
            attribute = getattr(getattr(function, "__self__", None), "__name__", "this attribute")
            raise Error(f"a traced value's {attribute} cannot be traced: the epilogue language has no counterpart")
        if name in ("numel", "is_floating_point") and isinstance(args[0], Value):
            return getattr(args[0], name)()
        module = getattr(function, "__module__", None)
        owner = "Tensor" if module in (None, "torch._tensor") else module
        return active_trace(name).call("torch", f"{owner}.{name}", args, kwargs or {})

    def __array_function__(
        self, function: Callable[..., object], _types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        name = function.__name__
        if name in ("shape", "ndim", "size") and len(args) == 1 and not kwargs:
            return self.numel() if name == "size" else getattr(self, name)
        return active_trace(name).call("numpy", name, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> object:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return active_trace(name).call("ufunc", name, args, kwargs)


class _Extreme(NamedTuple):
    """What torch.max gives along a dimension."""

    values: Value
    indices: Value
