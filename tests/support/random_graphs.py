"""Random PyTorch functions that start with a matrix product, and data for them with kinks, ties, overflow and NaN.

The data are small dyadic numbers, so a product is the same in any order of summation. Step functions are applied only
to values that are still exact, and so must land on the same side in any correct kernel.
"""

import random
from typing import NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

PRODUCTS = ["x @ w", "F.linear(x, w.T, bias)", "x @ w + bias", "torch.baddbmm(c, x, w.expand(len(x), -1, -1), alpha=2)"]

# {0} is the newest value, and {1} any of the same shape.
ARITHMETIC = [
    *("{0} * 2", "{0} * 0.25", "{0} + 1.5", "-{0}", "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0}.abs()", "{0}.relu()"),
    *("{0}.clamp(-1, 2)", "{0}.clamp_min(0.5)", "F.relu6({0})", "torch.maximum({0}, {1})", "torch.minimum({0}, -{1})"),
    *("{0}.float()", "{0}.to(low)", "{0}.clone()", "F.leaky_relu({0}, 0.5)", "{0}.detach() + {0}"),
    *("torch.nan_to_num(seen({0}), 0.5, 1000.0, -1000.0)", "torch.where(seen({0}).isfinite(), {0}, 3)"),
    *("{0} - {0}.amax(-1, keepdim=True)", "{0}.flip(-1) + {0}"),
]
WITH_INPUTS = [
    *("{0} + c", "{0} * c", "{0} + bias", "{0} * gain", "{0} * count", "{0}.masked_fill(mask, -2)", "{0} + c.abs()"),
    *("torch.where(mask, {0}, c)", "torch.maximum({0}, c)", "{0} * x.shape[1]", "{0} * (small > 3)", "{0} + small"),
]
FUNCTIONS = [
    *("F.layer_norm({0}, {0}.shape[-1:], eps=1.0)", "F.mish({0})", "F.logsigmoid({0})", "F.hardsigmoid({0})"),
    *("({0}.abs() + 1) ** -1.5", "{0}.clamp(-4, 4).expm1()", "{0}.clamp(-9, 9).sin()", "torch.lerp({0}, {0} * 3, 0.7)"),
    *("F.gelu({0})", "F.gelu({0}, approximate='tanh')", "F.silu({0})", "{0}.tanh()", "{0}.sigmoid()", "F.elu({0})"),
    *("F.softplus({0})", "F.hardswish({0})", "{0}.clamp(-4, 4).exp()", "({0}.abs() + 1).log()", "{0} / 3", "{0}.erf()"),
    *("({0}.abs() + 1).rsqrt()", "{0}.softmax(-1)", "{0}.log_softmax(-1)", "{0} * 0.1"),
]
STEPS = [
    *("seen({0}).fmod(4)", "seen({0}).div(4, rounding_mode='trunc')", "seen({0}).frac()"),
    *("F.hardshrink(seen({0}), 1.0)", "F.threshold(seen({0}), 1.0, -3.0)", "seen({0}).ceil()"),
    "seen({0}).div(2, rounding_mode='floor')",
    *("seen({0}).floor()", "seen({0}).round()", "seen({0}).trunc()", "seen({0}).sign()", "seen({0}) % 2"),
    *("torch.where(seen({0}) > 1, {0}, {1})", "{0} * (seen({0}) <= seen({1}))", "{0}.masked_fill(seen({0}) == 0, 5)"),
]
VIEWS = [
    *("{0}[..., ::2]", "{0}[..., 1:]", "{0}[..., -3:999]", "{0}[..., -999:-1]", "{0}[:, 1:]", "{0}.chunk(2, -1)[-1]"),
    *("{0}.split(3, -1)[-1]", "torch.cat([{0}, {1}], -1)", "torch.cat([{0}], 0)", "torch.cat([{1}, {0}], 1)"),
    *("torch.cat([{0}[..., :0], {0}, {0}[..., :1]], 2)", "{0}.flatten(0, 1)[None]", "{0}.transpose(0, 1)"),
]
SUMMARIES = [
    *("{0}.amax({dims})", "{0}.amin({dims})", "{0}.amax({dims}, keepdim=True)", "{0}.max()", "{0}.min()"),
    *("torch.linalg.vector_norm({0}, torch.inf, {dim})", "{0}.float().amax({dim})", "{0}.sum({dims})"),
    *("{0}.mean({dims})", "{0}.float().sum({dim})", "{0}.sum({dim}, dtype=torch.float32)", "{0}.logsumexp({dim})"),
    *("({0} == {0}.amax({dim}, keepdim=True)).any({dim})", "({0} <= {0}.min()).any()", "{0}.isnan().any({dims})"),
    *("{0}.float().abs().amax().isfinite()", "{0}.isinf()", "({0} - {0}.amax() == 0).any()"),
]
EXACT_SUMMARIES = [
    *("{0}.nan_to_num().clamp(-999, 999).byte() - 7", "({0}.nan_to_num().clamp(-999, 999).char() * 9).amax({dim})"),
    *("({0} > 1).sum({dim}, dtype=torch.int32)", "({0} != 0).all({dim})", "{0} > {0}.amin({dim}, keepdim=True) + 1"),
    *("{0}.argmax({dim})", "{0}.argmin()", "{0}.max({dim}).values", "{0}.min({dim}).indices", "({0} > 0).any({dims})"),
    *("{0} == {1}", "{0} >= 2", "{0} == 0.1", "{0}.bool()", "{0}.nan_to_num().clamp(-99, 99).to(torch.int8)"),
    *("{0}.nan_to_num().clamp(-1e4, 1e4).int() * 3", "{0} >= {0}.topk(1).values", "{0}.clamp(max=6e4) < 6e4"),
]
DIMS = ["-1", "-1", "1", "0", "[0, 1]", "[-1, 1]", "[]", "(2, 0)"]
INPUTS = "x, w, bias, c, gain, count, small, mask"


class Value(NamedTuple):
    name: str
    example: torch.Tensor
    exact: bool


class RandomGraph:
    def __init__(self, seed, place="cpu"):
        self.random, self.place = random.Random(seed), place
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = (torch.float32, torch.bfloat16, torch.float16)[seed % 3]
        self.trains, self.dynamic = seed % 2 == 0, seed % 5 == 1
        self.extreme = self.random.random() < (0.2 if self.trains else 0.6)
        self.width = self.random.choice([8, 24, 24, 264])
        self.products = 2
        self.lines, self.outputs = [], []
        self.scope = {**self._globals(wide=False), **dict(zip(INPUTS.split(", "), self.inputs(3, 5), strict=True))}
        with torch.no_grad():
            for _ in range(self.products):
                self._add_a_chain()
        body = "".join(f"    {line}\n" for line in self.lines)
        self.source = f"def graph({INPUTS}):\n{body}    return {', '.join(self.outputs)},\n"

    def _globals(self, wide):
        def stored(x):
            return x + (x.to(self.dtype).float() - x).detach().nan_to_num(0, torch.inf, -torch.inf) if wide else x

        low = torch.float32 if wide else self.dtype
        return {"torch": torch, "F": torch.nn.functional, "checkpoint": checkpoint, "low": low, "seen": stored}

    def function(self, wide=False):
        """If `wide`, for f32 arguments: it rounds only products, and what a step function sees."""
        scope = self._globals(wide)
        exec(self.source, scope)
        return scope["graph"]

    def _numbers(self, *shape, most=4, unit=0.5):
        return torch.randint(-most, most + 1, shape, generator=self.generator) * unit

    def inputs(self, batch, rows):
        x, w, c = self._numbers(batch, rows, 16), self._numbers(16, self.width), self._numbers(batch, rows, self.width)
        x[0, 1], w[:, 3] = x[0, 0], w[:, 2]
        x[1, 0] = 0
        if self.extreme:
            x[1, 1] *= 8192  # sums on both sides of f16's largest number
            x[2, 1] *= 4096
            if self.random.random() < 0.5:
                c[0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
                x[2, 2, 0] = torch.nan
        floats = [each.to(self.dtype) for each in (x, w, self._numbers(self.width), c)]
        floats.append(self._numbers(rows, 1))
        count, small = self._numbers(self.width, unit=1).int(), self._numbers(batch, 1, 1, most=9, unit=1).abs().byte()
        others = count, small, self._numbers(rows, self.width) > 0
        return [each.to(self.place).requires_grad_(self.trains) for each in floats] + [x.to(self.place) for x in others]

    def _define(self, expression, exact):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        exec(self.lines[-1], self.scope)
        return Value(name, self.scope[name], exact)

    def _apply(self, forms, values, keeps_exact=True):
        newest, form = values[-1], self.random.choice(forms)
        peers = [
            value for value in values if value.example.shape == newest.example.shape and value.exact >= newest.exact
        ]
        other = self.random.choice(peers)
        dims = {"dims": self.random.choice(DIMS), "dim": self.random.choice(DIMS[:4])}
        expression = form.format(newest.name, other.name, **dims)
        if self.trains and forms in (FUNCTIONS, SUMMARIES) and self.random.random() < 0.2:
            expression = f"checkpoint(lambda: {expression}, use_reentrant=False)"
        return self._define(expression, newest.exact and keeps_exact)

    def _add_a_chain(self):
        product = self.random.choice(PRODUCTS)
        # Each chain has weights of its own, or the partitioner would merge the products.
        product = product.replace(" w", f" w.roll({len(self.lines)}, 0)")
        values = [self._define(f"seen({product})", True)]
        for _ in range(self.random.randint(1, 5)):
            newest = values[-1]
            choices = [ARITHMETIC, ARITHMETIC, FUNCTIONS, FUNCTIONS]
            choices += [STEPS] * newest.exact + [VIEWS] * (min(newest.example.shape[1:]) > 2)
            choices += [WITH_INPUTS] * 2 * (newest.example.shape == values[0].example.shape)
            forms = self.random.choice(choices)
            values.append(self._apply(forms, values, forms is not FUNCTIONS))
            if self.random.random() < 0.15:
                self.outputs.append(values[-1].name)
        if values[-1].example.shape[-1] == self.width and not self.extreme and self.random.random() < 0.4:
            # The epilogue of this product's gradient recomputes the chain.
            self.outputs.append(self._define(f"seen({values[-1].name}.to(low) @ w.T)", False).name)
        for _ in range(self.random.randint(0, 2)):
            forms = self.random.choice([SUMMARIES, *[EXACT_SUMMARIES] * values[-1].exact])
            self.outputs.append(self._apply(forms, values).name)
        if not self.outputs or self.outputs[-1] != f"v{len(self.lines) - 1}" or self.random.random() < 0.2:
            self.outputs.append(values[-1].name)
