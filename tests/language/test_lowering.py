"""Random programs made mostly of views and reductions, which is where lowering has choices to make.

The data are small whole numbers, so nearly every result is exact and a misplaced element cannot hide in a tolerance.
"""

import functools
import math
import random
import re

import numpy as np
import pytest

import epigemm
import reference

WIDTHS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 48, 64, 130, 200, 256, 520, 768, 1152]
HEIGHTS = [0, 1, 1, 2, 3, 4, 6, 8, 12, 50, 128, 192]
MOST_ELEMENTS = 200_000


class Program:
    """Grows statement by statement. Shapes are tracked by applying each view to an array of zeros."""

    def __init__(self, rng, shape):
        self.rng, self.lines, self.inputs = rng, [], {}
        self.shapes = {"accum": shape}

    def pick(self, least_rank=0):
        names = [name for name, shape in self.shapes.items() if len(shape) >= least_rank]
        name = names[-1] if self.rng.random() < 0.55 else self.rng.choice(names)
        return name, self.shapes[name]

    def define(self, text, shape):
        if len(shape) <= 6 and math.prod(shape) <= MOST_ELEMENTS:
            self.lines.append(f"v{len(self.lines)} = {text}")
            self.shapes[f"v{len(self.lines) - 1}"] = tuple(shape)
        return list(self.shapes)[-1]

    def new_input(self, shape):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = tuple(shape)
        return name

    def slice(self):
        x, shape = self.pick(1)
        axis = self.rng.choice([len(shape) - 1, self.rng.randrange(len(shape))])
        bounds = [None, None, 0, 1, 2, -1, shape[axis] // 2, shape[axis] // 3]
        cut = slice(self.rng.choice(bounds), self.rng.choice(bounds), self.rng.choice([1, 1, 1, 2, 2, 3, -1, -2]))
        result = np.zeros(shape)[(slice(None),) * axis + (cut,)].shape
        if result[axis] or self.rng.random() < 0.1:
            parts = ":".join("" if part is None else str(part) for part in (cut.start, cut.stop, cut.step))
            self.define(f"{x}[{':, ' * axis}{parts}]", result)

    def gate(self):
        x, shape = self.pick(1)
        count = self.rng.choice([2, 2, 3, 4])
        if shape[-1] % count == 0:
            form = self.rng.choice(["chunk({x}, {count})[{i}]", "{x}[..., {i}::{count}]"])
            chosen = self.rng.sample(range(count), 2)
            parts = [self.define(form.format(x=x, count=count, i=i), (*shape[:-1], shape[-1] // count)) for i in chosen]
            self.define(f"{parts[0]} - 2 * {parts[1]}", self.shapes[parts[0]])

    def permute(self):
        x, shape = self.pick(2)
        order = self.rng.sample(range(len(shape)), len(shape))
        self.define(f"permute({x}, {order})", [shape[axis] for axis in order])

    def reshape(self):
        x, shape = self.pick(1)
        first = self.rng.randrange(len(shape))
        end = self.rng.randint(first + 1, len(shape))
        count = math.prod(shape[first:end])
        inner = self.rng.choice([d for d in (1, 2, 3, 4, 8, 16, 64, 128) if count % d == 0])
        middle = self.rng.choice([[count], [count // inner, inner], [inner, count // inner]])
        result = [*shape[:first], *middle, *shape[end:]]
        free = math.prod(result[1:]) and self.rng.random() < 0.8
        self.define(f"reshape({x}, {[-1, *result[1:]] if free else result})", result)

    def join(self):
        x, shape = self.pick(1)
        axis = self.rng.choice([len(shape) - 1, self.rng.randrange(len(shape))])
        alike = [name for name, other in self.shapes.items() if other == shape]
        parts = [x, *self.rng.choices([*alike, self.new_input(shape)], k=self.rng.randint(1, 2))]
        self.rng.shuffle(parts)
        name, function = self.rng.choice([("concat", np.concatenate), ("stack", np.stack)])
        self.define(f"{name}([{', '.join(parts)}], {axis})", function([np.zeros(shape)] * len(parts), axis).shape)

    def reduce(self):
        x, shape = self.pick(1)
        axes = self.rng.choice(
            [[len(shape) - 1], self.rng.sample(range(len(shape)), self.rng.randint(1, min(len(shape), 3)))]
        )
        name = self.rng.choice(["sum", "sum", "max", "min", "argmax", "argmin", "logsumexp", "mean"])
        keep = self.rng.random() < 0.6
        result = self.define(
            f"{name}({x}, dim={axes}, keepdim={keep})", np.zeros(shape).sum(tuple(axes), keepdims=keep).shape
        )
        if keep and self.rng.random() < 0.5:
            self.define(f"{x} - {result}", shape)

    def combine(self):
        x, shape = self.pick()
        fitting = [name for name, other in self.shapes.items() if name != x and broadcasts(shape, other)]
        if fitting and self.rng.random() < 0.7:
            y = self.rng.choice(fitting)
            result = np.broadcast_shapes(shape, self.shapes[y])
        else:
            own = [size if self.rng.random() < 0.7 else 1 for size in shape[self.rng.randint(0, len(shape)) :]]
            y, result = self.new_input(own), shape
        form = self.rng.choice(["{} + {}", "{} - {}", "maximum({}, {})", "3 * {} + {}"])
        self.define(form.format(x, y), result)

    def read_a_view_of_an_input(self):
        x, shape = self.pick(2)
        if self.rng.random() < 0.5:
            self.define(f"{x} + reshape({self.new_input(shape[::-1])}, {list(shape)})", shape)
        else:
            self.define(f"{x} + permute({self.new_input(shape[::-1])}, {list(range(len(shape)))[::-1]})", shape)

    def finish(self):
        x, shape = self.pick(1)
        block = self.rng.choice([2, 8, 16, 128])
        choice = self.rng.randrange(4)
        if choice == 0:
            self.define(f"softmax({x}, {self.rng.choice([-1, -1, 0])})", shape)
        elif choice == 1:
            self.define(f"cast({x}, {self.rng.choice(['bf16', 'i8', 'f32'])})", shape)
        elif choice == 2 and shape == self.shapes["accum"]:
            self.define(f"{x} + row_index() - 2 * col_index()", shape)
        elif choice == 3:
            self.define(f"quantize({x}, i8, block={block})[1]", (*shape[:-1], -(-shape[-1] // block)))
            self.define(f"quantize({x}, i8, block={block})[0]", shape)

    def text(self):
        names = list(self.shapes)
        outputs = dict.fromkeys([names[-1], *self.rng.choices(names, k=self.rng.choice([0, 0, 1, 2]))])
        return "\n".join([*self.lines, "return " + ", ".join(outputs)])


def broadcasts(x, y):
    return all(p == q or 1 in (p, q) for p, q in zip(x[::-1], y[::-1], strict=False))


def whole_numbers(rng, shape, dtype):
    """Packed, or else with its axes in any order, and with gaps and reversals."""
    plain = rng.random() < 0.6
    order = list(range(len(shape))) if plain else rng.sample(range(len(shape)), len(shape))
    steps = [1 if plain else rng.choice([1, 1, 2, -1]) for _ in shape]
    sizes = [shape[axis] * abs(steps[axis]) for axis in order]
    array = np.random.default_rng(rng.getrandbits(32)).integers(-3, 4, sizes).astype(dtype)
    return array.transpose(np.argsort(order).tolist())[(*(slice(None, None, step) for step in steps), ...)]


def random_case(seed):
    rng = random.Random(seed)
    batch = rng.choice([(), (), (), (1,), (2,), (3,), (2, 2)])
    m, n = rng.choice(HEIGHTS), rng.choice(WIDTHS)
    m = m if math.prod(batch) * m * n <= MOST_ELEMENTS else 4
    program = Program(rng, (*batch, m, n))
    steps = [Program.slice, Program.gate, Program.permute, Program.reshape, Program.reshape, Program.join]
    steps += [Program.reduce, Program.reduce, Program.combine, Program.combine]
    steps += [Program.read_a_view_of_an_input, Program.finish, Program.finish]
    for step in rng.choices(steps, k=rng.randint(1, 7)):
        step(program)
    return rng, program


def random_arguments(rng, shapes, dtype, k, shared_b):
    *batch, m, n = shapes["accum"]
    a = whole_numbers(rng, (*batch, m, k), dtype)
    b = whole_numbers(rng, (k, n) if shared_b else (*batch, k, n), dtype)
    return a, b, {name: whole_numbers(rng, shape, np.float32) for name, shape in shapes.items() if name != "accum"}


def is_valid(a, b, text, inputs):
    try:
        reference.evaluate(a, b, text, **inputs)
    except (ValueError, IndexError):
        return False
    return True


def check_case(device, seed):
    """Runs one plan on its examples, on other strides, with an output in an input's place, and on another M."""
    rng, program = random_case(seed)
    text = program.text()
    shapes = {name: shape for name, shape in program.inputs.items() if re.search(rf"\b{name}\b", text)}
    shapes["accum"] = program.shapes["accum"]
    kinds = rng.choice([np.float16, np.float16, np.int8]), rng.choice([0, 3, 16, 16]), rng.random() < 0.6
    print(f"seed {seed}, {shapes}:\n{text}")
    a, b, inputs = random_arguments(rng, shapes, *kinds)
    plan = device.plan(a, b, text, out_dtype="f32", **inputs)
    check = functools.partial(reference.check, device, epilogue=text, plan=plan, out_dtype="f32")
    outputs = check(a, b, **inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)

    a, b, inputs = random_arguments(rng, shapes, *kinds)
    out = [whole_numbers(rng, output.shape, output.dtype) for output in outputs]
    check(a, b, out=tuple(out), **inputs)

    pairs = [(i, x) for i, y in enumerate(out) for x in inputs.values() if (x.shape, x.dtype) == (y.shape, y.dtype)]
    if pairs:
        index, out[index] = rng.choice(pairs)
        try:
            check(a, b, out=tuple(out), **inputs)
        except epigemm.Error as error:
            assert "overlap" in str(error)

    m, other_m = shapes["accum"][-2], rng.choice(HEIGHTS[:-1])
    shapes = {name: tuple(other_m if size == m else size for size in shape) for name, shape in shapes.items()}
    shapes["accum"] = (*program.shapes["accum"][:-2], other_m, program.shapes["accum"][-1])
    if all(math.prod(shape) <= MOST_ELEMENTS for shape in shapes.values()):
        a, b, inputs = random_arguments(rng, shapes, *kinds)
        if is_valid(a, b, text, inputs):
            check(a, b, **inputs)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_random_views_and_reductions(device, first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_case(device, seed)
