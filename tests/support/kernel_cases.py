"""Problems that between them reach every part of the GPU kernels, and a way to sample the kernels offered for one.

The data are small integers, so every sum is exact in any order and results must equal the reference bit for bit.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import epigemm
import nibbles

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "i8": np.int8,
    "u8": np.uint8,
    "i32": np.int32,
}
PITCH = 32  # elements; it keeps every line aligned, whatever the sizes


@dataclass(frozen=True)
class Epilogue:
    text: str
    reference: Callable
    inputs: str = ""  # name:type:axes, for each


def gated(gate, up):
    return [np.maximum(gate, 0) * up]


EPILOGUES = {
    "plain": Epilogue("cast(accum, f32)", lambda accum: [accum]),
    "narrow": Epilogue("cast(accum, bf16)", lambda accum: [accum]),
    "vectors": Epilogue(
        "cast(accum * row + col, f16)", lambda accum, row, col: [accum * row + col], "row:f32:m1 col:f16:n"
    ),
    "residual": Epilogue(
        "F = accum + C; return cast(F, bf16), cast(relu(F) - E, f32)",
        lambda accum, C, E: [accum + C, np.maximum(accum + C, 0) - E],
        "C:bf16:mn E:f32:mn",
    ),
    "bytes": Epilogue("cast(accum + C, i8)", lambda accum, C: [np.clip(accum + C, -128, 127)], "C:i8:mn"),
    "reductions": Epilogue(
        "return cast(accum, bf16), sum(accum, dim=-1), max(accum, dim=-2)",
        lambda accum: [accum, accum.sum(-1), accum.max(-2)],
    ),
    "wide": Epilogue(
        "x = (cast(accum, i64) + col) << 33\n"
        "return cast(x >> 33, f32), cast(sum(x, dim=-2) >> 33, f32), cast(max(x, dim=-1), f32)",
        lambda accum, col: [accum + col, (accum + col).sum(-2), (accum + col).max(-1) * 2.0**33],
        "col:i32:n",
    ),
    "centred": Epilogue(
        "cast(accum - max(accum, dim=-1, keepdim=True), f16)", lambda x: [x - x.max(-1, keepdims=True)]
    ),
    "halves": Epilogue("g, u = chunk(accum, 2); cast(relu(g) * u, f32)", lambda accum: gated(*np.split(accum, 2, -1))),
    "pairs": Epilogue(
        "cast(relu(accum[..., 0::2]) * accum[..., 1::2], f32)", lambda x: gated(x[..., 0::2], x[..., 1::2])
    ),
    "experts": Epilogue("cast(accum + per_group(c), f32)", lambda accum, c: [accum + c], "c:f16:gn"),
    "transposed": Epilogue("cast(permute(accum, [1, 0]), bf16)", lambda accum: [accum.T]),
}


def integers(generator, type_name, shape):
    if type_name == "nf4":
        return generator.integers(-1, 2, shape)
    least = {"u8": 0, "u4": 0}.get(type_name, -2)
    return generator.integers(least, least + 5, shape)


def padded(values, dtype):
    """The values in lines whose pitch is aligned, with padding that would spoil any sum it entered."""
    *batch, lines, width = values.shape
    view = np.full((*batch, lines + 1, (width // PITCH + 1) * PITCH), 96, dtype)[..., :lines, :width]
    view[...] = values
    return view


def operand(values, type_name, contiguous_last):
    """`values` as an operand, and its last axis is K."""
    if type_name in nibbles.VIEWS:
        packed = padded(nibbles.pack(nibbles.codes_of(values, type_name), padding=6), np.uint8)
        return nibbles.VIEWS[type_name](packed, values.shape[-1])
    if contiguous_last:
        return padded(values, TYPES[type_name])
    return padded(values.swapaxes(-1, -2), TYPES[type_name]).swapaxes(-1, -2)


def scale_table(generator, spec, values):
    """A table for `values`, whose last axis is K, and its entry for each of them. `spec` is like f16:1x128."""
    type_name, block = spec.split(":")
    lines, depth = map(int, block.split("x"))
    *batch, height, k = values.shape
    shape = (*batch, -(-height // lines), -(-k // depth))
    table = 2.0 ** generator.integers(-1, 2, shape)
    return (
        padded(table, TYPES[type_name]),
        (lines, depth),
        lambda x: x.repeat(lines, -2).repeat(depth, -1)[..., :height, :k],
    )


def scaled(generator, stored, values, spec, zero_type=""):
    """`stored` with scales and zero points, and the values that it then stands for."""
    if not spec:
        return stored, values
    scale, block, spread_out = scale_table(generator, spec, values)
    zero = None
    if zero_type:
        halves = (generator.random(scale.shape) < 0.1) / 2 * (zero_type[0] == "f")  # these take the slow way
        zero = padded(generator.integers(0, 4, scale.shape) + halves, TYPES[zero_type])
        values = values - spread_out(zero.astype(np.float64))
    return epigemm.scaled(stored, scale, zero, block), values * spread_out(scale.astype(np.float64))


GROUPS = 5


def group_ends(length):
    """Uneven groups, one of them empty, that end a little before the axis does."""
    return np.array(
        [length // 7, length // 7, length * 2 // 5, length * 2 // 5 + 1, length - length // 9], np.int32
    ).clip(0, length)


def grouped_product(a, b, ends, axis):
    """The product, and for each of its rows the group."""
    ends = np.maximum.accumulate(ends)
    ranges = [slice(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]
    if axis == "k":
        return np.stack([a[:, part] @ b[:, part].T for part in ranges]), np.arange(GROUPS)[:, None]
    accum = np.zeros((len(a), b.shape[1]))
    for weights, part in zip(b, ranges, strict=True):
        accum[part] = a[part] @ weights.T
    return accum, np.searchsorted(ends, np.arange(len(a)), "right").clip(0, GROUPS - 1)


@dataclass(frozen=True)
class Case:
    types: str  # of a and b
    layout: str  # of a and b: n is row-major, t column-major
    epilogue: str
    m: int  # of the example, which decides what kernels are offered
    n: int
    k: int
    batch: tuple = ()
    option: str = ""
    m_multiple: int = 1  # that the example's kernels rely on
    in_words: bool = False  # they load b's scales in words, so any other K is lengthened to end in a fourth block
    a_scale: str = ""  # type:block, with K last
    b_scale: str = ""
    zero: str = ""  # its type
    groups: str = ""  # the axis that they split

    def __str__(self):
        words = (self.types.replace(" ", ""), self.layout, self.epilogue, self.option)
        words += (self.a_scale, self.b_scale, self.zero, self.groups)
        return "-".join([*filter(None, words), "x".join(map(str, (*self.batch, self.m, self.n, self.k)))])

    @property
    def text(self):
        return EPILOGUES[self.epilogue].text

    def options(self, kernel=None):
        return ({self.option: True} if self.option else {}) | ({"allow": f"^{kernel}$"} if kernel else {})

    def arguments(self, m=None, k=None):
        """a, b, the inputs, and a function that gives the outputs in float64."""
        m, k = self.m if m is None else m, self.k if k is None else k
        if self.in_words:
            block = int(self.b_scale.rpartition("x")[2])
            k += -k // block % 4 * block
        generator = np.random.default_rng([m, k])
        a_type, b_type = (self.types.split() * 2)[:2]
        b_batch = (GROUPS,) if self.groups == "m" else self.batch
        a, b = integers(generator, a_type, (*self.batch, m, k)), integers(generator, b_type, (*b_batch, self.n, k))
        epilogue, inputs = EPILOGUES[self.epilogue], {}
        for name, type_name, axes in (word.split(":") for word in epilogue.inputs.split()):
            shape = [{"m": m, "n": self.n, "g": GROUPS, "1": 1}[axis] for axis in axes]
            inputs[name] = integers(generator, type_name, shape).astype(TYPES[type_name])
        rows, a = scaled(generator, operand(a, a_type, self.layout[0] == "n"), a, self.a_scale)
        weights, b = scaled(generator, operand(b, b_type, self.layout[1] == "t"), b, self.b_scale, self.zero)
        offsets = {"offsets": group_ends(m if self.groups == "m" else k)} if self.groups else {}

        def reference():
            values = {name: value.astype(np.float64) for name, value in inputs.items()}
            if not self.groups:
                return epilogue.reference(a.astype(np.float64) @ b.astype(np.float64).swapaxes(-1, -2), **values)
            accum, group = grouped_product(a.astype(np.float64), b.astype(np.float64), offsets["offsets"], self.groups)
            if self.epilogue == "experts":
                values["c"] = values["c"][group]
            return epilogue.reference(accum, **values)

        return (
            rows,
            weights.swapaxes(-1, -2) if isinstance(weights, np.ndarray) else weights.mT,
            inputs | offsets,
            reference,
        )


# N is just under, at or just over a multiple of the tiles. Few tiles and a long K bring the kernels that split K.
CASES = [
    Case("bf16", "nt", "narrow", 600, 264, 200),
    Case("bf16", "nn", "residual", 300, 248, 200),
    Case("f16", "tn", "vectors", 300, 256, 200),
    Case("f16", "tt", "plain", 300, 257, 200),
    Case("bf16", "nt", "vectors", 24, 120, 1100),
    Case("f16", "nn", "reductions", 100, 136, 1100),
    Case("bf16", "nt", "residual", 40, 136, 300, batch=(3,)),
    Case("bf16", "nt", "halves", 200, 272, 200),
    Case("f16", "nn", "pairs", 200, 272, 200),
    Case("bf16", "nt", "transposed", 200, 130, 200, m_multiple=8),
    Case("f16", "nt", "centred", 200, 120, 200),
    Case("e4m3", "nt", "vectors", 300, 264, 400),
    Case("e5m2 e4m3", "nt", "narrow", 24, 128, 2100, option="fast_accum"),
    Case("i8", "nt", "bytes", 300, 272, 400),
    Case("u8 i8", "tn", "reductions", 100, 127, 1100),
    Case("i8 i4", "nt", "vectors", 300, 264, 400),
    Case("i8 u4", "nt", "residual", 12, 120, 2100),
    Case("f32", "nn", "vectors", 200, 136, 100),
    Case("f32", "tt", "plain", 40, 120, 500, option="tf32"),
    Case("bf16 i4", "nt", "narrow", 300, 264, 330, b_scale="bf16:1x128"),
    Case("f16 u4", "nt", "halves", 12, 272, 1100, b_scale="f16:1x32", zero="u8"),
    Case("bf16 i8", "tn", "vectors", 40, 136, 201, b_scale="f32:2x64", zero="f16", batch=(2,)),
    Case("e4m3", "nt", "narrow", 300, 264, 400, a_scale="f32:1x128", b_scale="f32:128x128"),
    Case("e5m2 e4m3", "nt", "halves", 40, 384, 1100, a_scale="f32:1x96", b_scale="bf16:64x64"),
    Case("i8 i4", "nt", "plain", 100, 136, 320, b_scale="f16:1x64"),
    Case("bf16", "nt", "experts", 700, 264, 200, groups="m"),
    Case("f16", "tn", "residual", 90, 136, 200, groups="m"),
    Case("e4m3", "nt", "pairs", 400, 512, 300, a_scale="f32:1x128", b_scale="f32:128x128", groups="m"),
    Case("bf16", "tn", "experts", 200, 136, 700, groups="k"),
    Case("i8", "nt", "wide", 150, 136, 400),
    Case("e4m3", "nt", "reductions", 101, 264, 900, a_scale="f32:1x128", b_scale="f32:1x128", groups="k"),
]

FORMAT_CASES = [
    Case("bf16 e2m1", "nt", "halves", 12, 272, 1152, b_scale="e8m0:1x32", in_words=True),
    Case("f16 e2m1", "nt", "narrow", 24, 264, 1088, b_scale="e4m3:1x16", in_words=True),
    Case("bf16 e2m1", "nt", "experts", 300, 136, 384, b_scale="e8m0:1x32", in_words=True, groups="m"),
    Case("f16 nf4", "tn", "vectors", 100, 136, 330, b_scale="f32:1x48", batch=(2,)),
    Case("bf16 e4m3", "nn", "narrow", 200, 264, 300, b_scale="f32:128x128"),
    Case("e4m3 e2m1", "nt", "narrow", 200, 136, 400, a_scale="e8m0:1x32", b_scale="e8m0:1x32"),
    Case("f32 u4", "nt", "narrow", 100, 136, 330, b_scale="f16:1x16", zero="u8"),
]

# These bring the kernels that a model's layers get.
LARGE_CASES = [
    Case("bf16", "nt", "narrow", 4096, 2048, 2048),
    Case("bf16", "nn", "vectors", 4096, 2048, 512),
    Case("f16", "nt", "halves", 4096, 2048, 1024),
    Case("bf16", "nt", "narrow", 16, 2048, 4096),
    Case("e4m3", "nt", "vectors", 4096, 2048, 2048),
    Case("bf16 u4", "nt", "narrow", 16, 2048, 4096, b_scale="bf16:1x128", zero="u8"),
    Case("bf16 i4", "nt", "narrow", 4096, 2048, 2048, b_scale="bf16:1x128"),
    Case("e4m3", "nt", "narrow", 4096, 2048, 2048, a_scale="f32:1x128", b_scale="f32:128x128"),
    Case("bf16", "nt", "halves", 4096, 2048, 1024, groups="m"),
    Case("i8 i4", "nt", "narrow", 4096, 2048, 2048, b_scale="f16:1x128"),
    Case("i8 i4", "nt", "vectors", 4096, 2048, 2048),
]


def candidate_by_size(plan, fraction):
    """One of the plan's candidates, from that with the smallest tile (0) to the largest (1)."""
    ranked = sorted(plan.candidates, key=lambda kernel: (math.prod(kernel.tile[:2]), kernel.tile, kernel))
    return ranked[round(fraction * (len(ranked) - 1))]


def kernel_by_size(plan, fraction):
    """The same as a pattern."""
    return f"^{candidate_by_size(plan, fraction)}$"


def traits_of(kernel):
    fields = {name: value for name, value in vars(kernel).items() if name not in ("microseconds", "tile")}
    return {*fields.items(), ("rows", kernel.tile[0]), ("columns", kernel.tile[1])}


def spread(case, candidates, count):
    """Some candidates, each with as many traits as can be that those before it lack.

    The first is drawn at random for the case, so that small samples from many cases cover many combinations.
    """
    left = sorted(candidates)
    random.Random(str(case)).shuffle(left)
    chosen = [left.pop()]
    while left and len(chosen) < count:
        seen = set().union(*map(traits_of, chosen))
        chosen.append(max(left, key=lambda kernel: len(traits_of(kernel) - seen)))
        left.remove(chosen[-1])
    return chosen
