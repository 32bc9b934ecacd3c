"""Every operation and derivative on finite numbers at both ends of f32: a result that f32 holds is never lost."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from epigemm._problem import Declaration, Layout, Problem
from intervals import TYPES
from reference_operations import FUNCTIONS, erfc, sigmoid

F32 = np.finfo(np.float32)
LARGEST, LEAST_NORMAL, LEAST = float(F32.max), float(F32.tiny), float(F32.smallest_subnormal)
WIDTH = 128


def numbers():
    """The ends of f32, the places where squares, cubes and exponentials reach them, and others drawn between."""
    roots = [end ** (1 / n) * side for end in (LARGEST, LEAST_NORMAL) for n in (1.5, 2, 3, 4) for side in (0.99, 1.01)]
    fixed = [0, LEAST, 3 * LEAST, 1e-42, 1e-40, LEAST_NORMAL / 3, LEAST_NORMAL, 1e-3, 0.1, 0.5, 0.9, 1, 2, 3.5, 11]
    fixed += [88, 88.7, 104, 127.9, 150, 2.0**24, 2.0**126, LARGEST / 1.5, LARGEST]
    sizes = np.array([*fixed, *roots, *np.exp2(np.random.default_rng(0).uniform(-149, 128, 24))], np.float32)
    return np.concatenate([sizes, -sizes])


def gelu_tanh_slope(x):
    c = math.sqrt(8 / math.pi)
    u = c * (x + 0.044715 * x**3)
    return sigmoid(u) * (1 + sigmoid(-u) * x * c * (1 + 3 * 0.044715 * x * x))


# Of the functions of one operand, in float64.
SLOPES = {
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "rsqrt": lambda x: -0.5 * x**-1.5,
    "exp": np.exp,
    "exp2": lambda x: np.exp2(x) * math.log(2),
    "expm1": np.exp,
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / x / math.log(2),
    "log1p": lambda x: 1 / (1 + x),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "erf": lambda x: np.exp(-x * x) * 2 / math.sqrt(math.pi),
    "sigmoid": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh": lambda x: np.cosh(x) ** -2,
    "silu": lambda x: sigmoid(x) * (1 + x * sigmoid(-x)),
    "gelu": lambda x: erfc(-x / math.sqrt(2)) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": gelu_tanh_slope,
    "hardswish": lambda x: np.where(x <= -3, 0, np.where(x < 3, x / 3 + 0.5, 1)),
    "softplus": sigmoid,
}


def shares(x, y):
    return (x > y) + (x == y) / 2


def power_of(n):
    return lambda x, y: x**n, lambda x, y: n * x ** (n - 1), None


def quotient_by(n):
    return lambda x, y: x / n, lambda x, y: 1 / n + 0 * x, None


def flat(function):
    return lambda x, y: function(x), lambda x, y: 0 * x, None


# text: the value, and its derivatives by x and by y
OF_ONE = {
    **{
        f"{name}(x)": (lambda x, y, f=f: f(x), lambda x, y, n=name: SLOPES[n](x), None)
        for name, (f, _) in FUNCTIONS.items()
    },
    **{f"x ** {n}": power_of(n) for n in (2, 3, 4, 0.5, -0.5, -1, -2, 0.25)},
    **{f"x / {n}": quotient_by(n) for n in (3, 2.0**-99, 2.0**127, 2.0**-140)},
    **{
        f"{name}(x)": flat(f)
        for name, f in [("floor", np.floor), ("ceil", np.ceil), ("round", np.rint), ("sign", np.sign)]
    },
    "-identity(x)": (lambda x, y: -x, lambda x, y: -1 + 0 * x, None),
    "stop_gradient(x)": flat(np.positive),
    "abs(x)": (lambda x, y: abs(x), lambda x, y: np.sign(x), None),
    "relu(x)": (lambda x, y: np.maximum(x, 0), lambda x, y: 1.0 * (x > 0), None),
}
OF_TWO = {
    "x + y": (np.add, lambda x, y: 1 + 0 * x, lambda x, y: 1 + 0 * x),
    "x - y": (np.subtract, lambda x, y: 1 + 0 * x, lambda x, y: -1 + 0 * x),
    "x * y": (np.multiply, lambda x, y: y, lambda x, y: x),
    "x / y": (np.divide, lambda x, y: 1 / y, lambda x, y: -x / y / y),
    "x // y": (np.floor_divide, lambda x, y: 0 * x, lambda x, y: 0 * x),
    "x % y": (np.mod, lambda x, y: 1 + 0 * x, lambda x, y: -(x // y)),
    "x ** y": (
        np.power,
        lambda x, y: np.where(abs(y) < 2**24, y * x ** (y - 1), np.where(x > 0, y * x**y / x, np.nan)),
        lambda x, y: x**y * np.log(x),
    ),
    "maximum(x, y)": (np.maximum, shares, lambda x, y: shares(y, x)),
    "minimum(x, y)": (np.minimum, lambda x, y: shares(y, x), shares),
    "clamp(x, y, 3e38)": (
        lambda x, y: np.minimum(np.maximum(x, y), 3e38),
        lambda x, y: 1.0 * ((x >= y) & (x <= 3e38)),
        lambda x, y: 1.0 * ((x < y) & (y <= 3e38)),
    ),
    "multiply_add(x, y, -3e38)": (lambda x, y: x * y - float(np.float32(3e38)), lambda x, y: y, lambda x, y: x),
    "where(x < y, x, y)": (np.minimum, lambda x, y: 1.0 * (x < y), lambda x, y: 1.0 * (x >= y)),
    "leaky_relu(x, y)": (
        lambda x, y: np.where(x < 0, x * y, x),
        lambda x, y: np.where(x > 0, 1, y),
        lambda x, y: np.minimum(x, 0),
    ),
}
FORMULAS = OF_ONE | OF_TWO
GRADIENTS = np.array([1, 0, 1e-20, 1e20, 3.4e38], np.float32)


def grid(*axes):
    return [np.resize(axis, (-(-axis.size // WIDTH), WIDTH)) for axis in np.meshgrid(*axes, indexing="ij")]


def operands(rows, width=WIDTH):
    return np.zeros((rows, 8), np.float32), np.zeros((8, width), np.float32)


def holds(exact):
    return abs(exact) <= LARGEST


def assert_kept(label, result, exact, matters, arguments, absolute=1e-6):
    with np.errstate(all="ignore"):
        wrong = matters & holds(exact) & ~(abs(result - exact) <= 2e-5 * abs(exact) + absolute)
    examples = np.stack([x[wrong][:5] for x in (*arguments, result, exact)], -1)
    assert not wrong.any(), f"{label}: {wrong.sum()} are wrong. Arguments, found and right:\n{examples}"


def test_every_operation_on_floats_is_covered():
    table = (Path(__file__).parents[2] / "src/lang/operations.def").read_text()
    spellings = re.findall(r'^EG_OPERATION\(\w+,\s+"([^"]+)",\s+\d, (?:SAME|FLOAT|SELECT)', table, re.MULTILINE)
    assert len(spellings) > 30
    assert set(spellings) <= set(re.findall(r"\w+|[-+*/%]+", " ".join(FORMULAS)))


def groups_of(size):
    return [list(texts)[i : i + size] for texts in (OF_ONE, OF_TWO) for i in range(0, len(texts), size)]


def arguments_of(texts, *more):
    return grid(numbers(), numbers() if texts[0] in OF_TWO else np.ones(1, np.float32), *more)


@pytest.mark.parametrize("precise", [False, True], ids=["fast", "precise"])
@pytest.mark.parametrize("texts", groups_of(13), ids=lambda texts: texts[0])
def test_values(device, texts, precise):
    x, y = arguments_of(texts)
    text = ", ".join(texts) + ", accum + y"
    arguments = (*operands(len(x)), text)
    instruction_sets = [] if device.is_gpu else device.plan(*arguments, x=x, y=y).candidates
    for choice in [{"allow": f"^{kernel}$"} for kernel in instruction_sets] or [{}]:
        *results, _ = device.gemm(*arguments, options={"precise": precise, **choice}, x=x, y=y)
        for text, result in zip(texts, results, strict=True):
            with np.errstate(all="ignore"):
                exact = np.asarray(FORMULAS[text][0](x.astype(float), y.astype(float)), float)
            assert_kept(f"{text} on {device.last_plan.kernel}", result, exact, True, (x, y))


@pytest.mark.parametrize("texts", groups_of(7), ids=lambda texts: texts[0])
def test_derivatives(device, texts):
    """Wherever f32 holds the value, the derivative, and its product with the result's gradient."""
    x, y, g = arguments_of(texts, GRADIENTS)
    # One program has them all, each with inputs and a gradient of its own.
    inputs = {
        f"{name}{i}": value
        for i, text in enumerate(texts)
        for name, value in (("x", x), ("y", y))
        if re.search(rf"\b{name}\b", text)
    }
    program = ", ".join(re.sub(r"\b([xy])\b", rf"\g<1>{i}", text) for i, text in enumerate(texts)) + ", accum"
    backward, gradients, names = derive(program, *operands(len(x)), inputs, tuple(inputs))
    results = device.gemm(*operands(len(x)), backward, **inputs, **dict.fromkeys(filter(None, gradients), g))
    computed = dict(zip([name for name in names if name and name not in gradients], results, strict=True))
    for wanted, name in zip(inputs, names, strict=True):
        text = texts[int(wanted[1:])]
        result = g if name and name in gradients else computed.get(name, 0 * g)
        with np.errstate(all="ignore"):
            value, *slopes = (f and np.asarray(f(x.astype(float), y.astype(float)), float) for f in FORMULAS[text])
            slope = slopes["xy".index(wanted[0])]
            exact, absolute = g * slope, 2e-6 * np.maximum(g.astype(float), 1)
        assert_kept(f"{text} by {wanted[0]}", result, exact, holds(value) & holds(slope), (x, y, g), absolute)


def derive(text, a, b, inputs, wanted):
    """The backward's text, the names of its gradients, and where the results are."""
    layouts = [Layout("f32", x.shape) for x in (a, b, *inputs.values())]
    derivative = Problem.declare(Declaration(text, tuple(inputs))).derivative(layouts, wanted)
    return Problem.parse(derivative.backward).declaration.epilogue, derivative.gradients, derivative.results


def rows_at_the_ends(width):
    """Rows of one number, and rows of numbers of either sign up to it."""
    sizes = np.array([LEAST, 1e-42, LEAST_NORMAL, 1e-30, 1, 1e19, 1e37, LARGEST / 2, LARGEST])[:, None]
    mixed = sizes * np.random.default_rng(width).uniform(-1, 1, (len(sizes), width))
    return np.concatenate([sizes + 0 * mixed, 0 * mixed - sizes, mixed, abs(mixed)]).astype(np.float32)


@pytest.mark.parametrize("width", [3, 1000])
@pytest.mark.parametrize("dim", [-1, -2])
def test_reductions(device, width, dim):
    x = rows_at_the_ends(width)
    x = x if dim == -1 else x.T.copy()
    root = np.sqrt(abs(x)) * np.float32(0.999)
    text = f"v = accum + x; mean(v, dim={dim}), mean(r * r, dim={dim}), logsumexp(v, dim={dim}), softmax(v, dim={dim})"
    mean, square, logsumexp, softmax = device.gemm(*operands(*x.shape), text, x=x, r=root)
    x, root = x.astype(float), root.astype(float)
    weights = np.exp(x - x.max(dim, keepdims=True))
    assert np.all(abs(mean - x.mean(dim)) <= 1e-5 * abs(x).mean(dim) + LEAST)
    np.testing.assert_allclose(square, (root * root).mean(dim), rtol=1e-5, atol=2 * width * LEAST)
    np.testing.assert_allclose(logsumexp, x.max(dim) + np.log(weights.sum(dim)), rtol=1e-5)
    np.testing.assert_allclose(softmax, weights / weights.sum(dim, keepdims=True), rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("name", ["mean", "logsumexp", "softmax"])
def test_derivatives_of_reductions(device, name):
    """The operand is a product, which a GPU may fuse with what follows it."""
    x = rows_at_the_ends(40)
    g = np.random.default_rng(0).uniform(-1, 1, x.shape if name == "softmax" else len(x)).astype(np.float32)
    inputs, zeros = {"x": x, "s": np.full(40, 0.7, np.float32)}, operands(*x.shape)
    text = f"{name}(x * s, dim=-1), accum"
    backward, gradients, _ = derive(text, *zeros, inputs, ("x",))
    result = device.gemm(*zeros, backward, **inputs, **{gradients[0]: g})
    v = (x * inputs["s"]).astype(float)
    p = np.exp(v - v.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    if name == "softmax":
        exact = p * (g - (g * p).sum(-1, keepdims=True))
    elif name == "logsumexp":  # as in PyTorch, from the rounded result
        result_in_f32 = np.logaddexp.reduce(v, -1, keepdims=True).astype(np.float32)
        exact = g[:, None] * np.exp(v - result_in_f32)
    else:
        exact = g[:, None] / np.full(x.shape, 40)
    np.testing.assert_allclose(result, 0.7 * exact, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("type_name", "block"), [("e4m3", 32), ("e5m2", None), ("i8", 32), ("f16", None), ("bf16", 32), ("f32", None)]
)
def test_quantize(device, type_name, block):
    maxima = np.concatenate([LEAST * np.array([1, 63, 64, 224, 225, 650, 28672, 28673, 80000]), abs(numbers())])
    x = (maxima[:, None] * np.random.default_rng(0).uniform(-1, 1, (len(maxima), 64))).astype(np.float32)
    x[:, 0::32], x[:, 1] = maxima[:, None], 0
    q, scale = device.gemm(*operands(*x.shape), f"quantize(accum + x, {type_name}, block={block})", x=x)
    scale = np.repeat(scale.astype(float), 64 // scale.shape[1], 1)
    assert np.all(np.isfinite(scale) & (scale > 0))
    info = None if type_name == "i8" else ml_dtypes.finfo(TYPES[type_name])
    precision, largest = (float(info.eps), float(info.max)) if info else (1 / 127, 127)
    # A subnormal scale is off by up to half of the least number.
    lost = min(largest, 65504) * LEAST
    assert np.all(abs(q.astype(float) * scale - x) <= precision * maxima[:, None] + lost)
