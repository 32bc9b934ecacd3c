"""Random valid programs, with operands, inputs and outputs of random types, shapes and layouts."""

import math
import random

import numpy as np

import epigemm
from arrays import Data, place
from intervals import TYPE_NAMES
from reference import evaluate

OPERAND_TYPES = ["f16", "bf16", "f32", "e4m3", ("e5m2", "e4m3"), "i8", ("u8", "i8"), ("i8", "i4")]
INPUT_TYPES = ["f32", "f16", "bf16", "e4m3", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "f64", "bool"]

# Formulas stay clear of singularities and overflow, where the reference would allow any answer.
UNARY = [
    *("-{}", "abs({})", "relu({})", "{} * 0.5", "{} + 3", "floor({} * 0.25)", "sign({})", "clamp({}, -9, 20)"),
    *("tanh({} * 0.1)", "sigmoid({})", "gelu({})", "silu({})", "leaky_relu({})", "sqrt(abs({}))", "log1p(abs({}))"),
    *("cast({}, bf16)", "cast({}, e4m3)", "cast({}, i8)", "cast({}, i32) % 5", "{} > 1", "clamp({}, -8, 8) ** 2"),
]
BINARY = [
    *("{} + {}", "{} - {}", "{} * clamp({}, -2, 2)", "{} / (abs({}) + 1)", "maximum({}, {})", "minimum({}, {})"),
    *("where({} > 0, {}, 1)", "({} < 2) & ({} >= 0)", "multiply_add({}, 2, {})"),
]
REDUCTIONS = ["sum", "mean", "max", "min", "logsumexp", "argmax", "argmin"]


def divisors(number):
    return [d for d in range(1, number + 1) if number % d == 0] or [1]


class RandomProgram:
    def __init__(self, seed):
        self.random, self.data = random.Random(seed), Data(seed)
        self.inputs, self.statements = {}, []
        self._make_operands()
        self.shapes = {"accum": self._shape_of("accum")}
        steps = self._steps()
        for _ in range(self.random.randint(1, 7)):
            name = self.random.choice(list(self.shapes)[-3:])
            if expression := self.random.choice(steps)(name, self.shapes[name]):
                self._assign(expression)
        names = list(self.shapes)
        outputs = [names[-1], *self.random.sample(names, min(self.random.randint(0, 2), len(names)))]
        self.text = "\n".join([*self.statements, "return " + ", ".join(outputs)])

    def layout(self, rank, writable=False):
        """Arguments for `place`; half the time those of a packed, aligned tensor."""
        if self.random.random() < 0.5:
            return {}
        return {
            "order": self.random.sample(range(rank), rank) if self.random.random() < 0.4 else None,
            "pad": self.random.choice([0, 1, 8, 16]),
            "offset": self.random.choice([0, 0, 1, 16]),
            "step": self.random.choice([1, 1, 1, 2]),
            "flip": tuple(axis for axis in range(rank) if not writable and self.random.random() < 0.15),
        }

    def with_other_rows(self):
        """`a` and the inputs for another M, or None if the program does not fit that."""
        old, new = self.a.shape[-2], self.random.choice([0, 1, 2, 12, 48, 150])

        def resized(array, axes):
            shape = [new if axis in axes else size for axis, size in enumerate(array.shape)]
            return self.data.whole(TYPE_NAMES[array.dtype], *shape)

        def follow(x):
            axes = [axis for axis, size in enumerate(np.shape(x)) if size == old and (old != 1 or axis == x.ndim - 2)]
            return resized(x, axes) if axes else x

        a, inputs = resized(self.a, [self.a.ndim - 2]), {name: follow(x) for name, x in self.inputs.items()}
        try:
            evaluate(a, self.b, self.text, **inputs)
        except (ValueError, IndexError):
            return None
        return a, inputs

    def _steps(self):
        steps = [self._unary] * 3 + [self._binary] * 2 + [self._with_input] * 3 + [self._reduce] * 2
        views = [self._gate, self._slice, self._permute, self._reshape, self._join]
        return [*steps, self._normalise, *views, self._quantize]

    def _placed(self, array):
        return place(array, **self.layout(array.ndim))

    def _make_operands(self):
        choice = self.random.choice
        m, n = choice([0, 1, 2, 6, 17, 24, 64, 70, 132]), choice([1, 3, 8, 12, 24, 40, 64, 96, 130, 264, 576])
        batch, b_batch = choice([((), ())] * 5 + [((2,), ()), ((3,), (3,)), ((), (2,)), ((2, 1), (2,)), ((1,), ())])
        k = choice([0, 1, 5, 16, 32, 72, 160])
        a, b = self.data.operands(choice(OPERAND_TYPES), m, n, k, whole=True, batch=batch, b_batch=b_batch)
        self.a = self._placed(a)
        self.b = b if isinstance(b, epigemm.Int4) else self._placed(b) if choice([0, 1]) else b

    def _shape_of(self, expression):
        return evaluate(self.a, self.b, "\n".join([*self.statements, expression]), **self.inputs)[0].shape

    def _assign(self, expression):
        name = f"v{len(self.statements)}"
        self.shapes[name] = self._shape_of(expression)
        self.statements.append(f"{name} = {expression}")
        return name

    def _axis(self, shape):
        return self.random.randrange(-len(shape), len(shape))

    # Each step gives an expression on the named value, or None if that has no fitting shape.

    def _unary(self, name, shape):
        return self.random.choice(UNARY).format(name)

    def _binary(self, name, shape):
        def fits(other):
            sizes = zip(shape[::-1], other[::-1], strict=False)
            return all(x == y or 1 in (x, y) for x, y in sizes) and math.prod(np.broadcast_shapes(shape, other)) < 2e5

        rows, cols = self.shapes["accum"][-2:]
        shapes = self.shapes | {"row_index()": (rows, 1), "col_index()": (cols,)}
        others = [other for other in shapes if fits(shapes[other])]
        return others and self.random.choice(BINARY).format(name, self.random.choice(others))

    def _with_input(self, name, shape):
        sizes = [size if self.random.random() < 0.6 else 1 for size in shape[self.random.randint(0, len(shape)) // 2 :]]
        tensor = self._placed(self.data.whole(self.random.choice(INPUT_TYPES), *sizes))
        other = f"x{len(self.inputs)}"
        self.inputs[other] = self.random.choice([tensor] * 6 + [2, -0.75])
        return self.random.choice(BINARY).format(*self.random.sample([name, other], 2))

    def _reduce(self, name, shape):
        if not shape:
            return None
        dim = self.random.choice([-1, self._axis(shape), None, self.random.sample(range(len(shape)), len(shape[:2]))])
        return f"{self.random.choice(REDUCTIONS)}({name}, dim={dim}, keepdim={self.random.random() < 0.6})"

    def _normalise(self, name, shape):
        forms = ["softmax({0} * 0.1, {1})", "{0} - mean({0}, dim={1}, keepdim=True)"]
        return shape and self.random.choice(forms).format(name, self.random.choice([-1, self._axis(shape)]))

    def _gate(self, name, shape):
        if not shape or shape[-1] % 2:
            return None
        halves = [f"chunk({name}, 2)[0]", f"chunk({name}, 2)[1]"], [f"{name}[..., 0::2]", f"{name}[..., 1::2]"]
        return self.random.choice(BINARY).format(*self.random.choice(halves))

    def _slice(self, name, shape):
        def index(size):
            start, stop = (self.random.choice(["", "", self.random.randint(-size - 1, size + 1)]) for _ in range(2))
            single = [str(self.random.randrange(-size, size))] if size else []
            return self.random.choice([":", "1:", f"{start}:{stop}:{self.random.choice([1, 1, 2, 3, -1])}", *single])

        return shape and f"{name}[{', '.join(map(index, shape))}]"

    def _permute(self, name, shape):
        return shape and f"permute({name}, {self.random.sample(range(len(shape)), len(shape))})"

    def _reshape(self, name, shape):
        if not shape or 0 in shape or len(shape) > 5:
            return None
        inner = self.random.choice(divisors(shape[-1]))
        outer = self.random.choice(divisors(math.prod(shape[:-1])))
        options = [
            (-1, shape[-1] // inner, inner),
            (-1, outer, shape[-1]),
            (-1, inner),
            (*shape[:-1], -1, inner),
            (-1,),
        ]
        return f"reshape({name}, {self.random.choice(options)})"

    def _join(self, name, shape):
        if not shape or len(shape) > 5 or math.prod(shape) > 1e5:
            return None
        other = self.random.choice([other for other in self.shapes if self.shapes[other] == shape])
        return f"{self.random.choice(['concat', 'stack'])}([{name}, {other} + 1], {self._axis(shape)})"

    def _quantize(self, name, shape):
        if not shape:
            return None
        call = (
            f"quantize({name}, {self.random.choice(['e4m3', 'i8'])}, block={self.random.choice([None, 5, 8, 32, 128])})"
        )
        self._assign(call + "[1]")
        return call + "[0]"


class TakingProgram(RandomProgram):
    """Also takes slices of its values, and of tables."""

    def _steps(self):
        return super()._steps() + [self._take, self._with_table] * 4

    def _new_input(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self._placed(array)
        return name

    def _index(self, shape, slices):
        entries = np.random.default_rng(len(self.inputs)).integers(-1, slices + 1, shape)
        return self._new_input(entries.astype(self.random.choice([np.int16, np.int32, np.int64])))

    def _take(self, name, shape):
        if not shape or len(shape) > 5 or math.prod(shape) > 2e4:
            return None
        axis = self._axis(shape)
        sizes = self.random.choice([(shape[axis],), (1,), (5,), (3, 2), (2, 8)])
        return f"take({name}, {self._index(sizes, shape[axis])}, {axis})"

    def _with_table(self, name, shape):
        if not shape:
            return None
        first = self.random.randrange(len(shape))
        end, slices = self.random.randint(first + 1, len(shape)), self.random.choice([0, 1, 9])
        table = self._new_input(self.data.whole(self.random.choice(INPUT_TYPES), *shape[:first], slices, *shape[end:]))
        taken = f"take({table}, {self._index(shape[first:end], slices)}, {first})"
        return self.random.choice(BINARY).format(*self.random.sample([name, taken], 2))


class DroppingProgram(RandomProgram):
    def _steps(self):
        return super()._steps() + [self._dropout] * 6

    def _dropout(self, name, _):
        return f"dropout({name}, {self.random.choice([0.5, 0.75])}, {self.random.getrandbits(64)})"
