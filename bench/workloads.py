"""The problems. They are samples of what people run: tune rules, never these shapes."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

BITS = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
    "i8": 8,
    "i4": 4,
    "u4": 4,
    "e2m1": 4,
    "nf4": 4,
    "bool": 8,
}
SCALED = "accum * sa * sb"
SWIGLU = "gate, up = chunk(accum, 2); D = silu(gate) * up"
RMS_NORM = "D = H * rsqrt(mean(H * H, dim=-1, keepdim=True) + 1e-6) * weight"
LAYER_NORM = (
    "H = accum + res; C = H - mean(H, dim=-1, keepdim=True); "
    "D = C * rsqrt(mean(C * C, dim=-1, keepdim=True) + 1e-5) * weight + bias"
)
SCALES = {"sa": "f32[m,1]", "sb": "f32[1,n]"}


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    m: int
    n: int
    k: int
    a: str = "bf16"
    b: str = "bf16"
    out: str = "bf16"
    layout: str = "nt"
    """A letter for a and one for b: n is row-major, t is stored transposed. A linear layer is nt."""
    epilogue: str = "D = accum"
    inputs: dict[str, str] = field(default_factory=dict)
    """Each is "scalar", a host number, or like "bf16[m,1]"."""
    options: dict[str, Any] = field(default_factory=dict)
    batch: int = 0
    block: int = 0
    """The elements of K that share a scale. FP8 has 1 x block for a and block x block for b; u4 has zero points."""
    column_scales: bool = False
    """FP8 has 1 x block for b too, laid out like a's."""
    scale: str = ""
    """The scales' type, where it is neither f32 for FP8 nor a's."""
    a_scale_layout: str = "t"
    """_scaled_mm demands t, and the epilogue's quantize gives n."""
    groups: int = 0
    split: str = "m"
    """The axis that the groups split: m or k."""
    uneven: bool = False
    routed: bool = False
    """Each line goes to a group at random, as under a balanced router."""
    choices: int = 0
    """If any, a is gathered along the axis that the groups split, and each stored token is chosen so many times."""

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k * max(self.batch, 1)

    @property
    def weight_bytes(self) -> int:
        return self.n * self.k * BITS[self.b] // 8

    @property
    def is_fp8(self) -> bool:
        return self.a in ("e4m3", "e5m2")

    @property
    def is_row_scaled_fp8(self) -> bool:
        return self.is_fp8 and not self.block

    @property
    def ends(self) -> list[int]:
        """Of the groups. Uneven ones follow Zipf's law in shuffled order, and one in eight is empty."""
        shares = [1.0] * self.groups
        if self.uneven:
            shares = [0 if rank % 8 == 7 else 1 / (rank + 2) for rank in range(self.groups)]
            random.Random(0).shuffle(shares)
        length = self.k if self.split == "k" else self.m
        if self.routed:
            counts = Counter(random.Random(0).choices(range(self.groups), k=length))
            shares = [counts[group] for group in range(self.groups)]
        sums = list(itertools.accumulate(shares))
        return [round(part / sums[-1] * length) for part in sums]

    def resized(self, shape: str, name: str, group: str) -> "Workload":
        """The same problem at MxNxK or BxMxNxK. Where it has groups, B is their number."""
        *batch, m, n, k = map(int, shape.split("x"))
        resized = replace(self, name=name, group=group, m=m, n=n, k=k)
        if self.groups:
            return replace(resized, groups=batch[0] if batch else self.groups)
        return replace(resized, batch=batch[0] if batch else 0)

    def with_options(self, suffix: str, group: str, **options: Any) -> "Workload":
        return replace(self, name=self.name + suffix, group=group, options=self.options | options)

    def shrunk(self, factor: int) -> "Workload":
        """Smaller, with the same remainders modulo 64, or modulo the block."""
        unit = self.block or 64
        sizes = (self.batch, *self.sizes)
        batch, m, n, k = (x if x <= unit else max(x // factor // unit, 1) * unit + x % unit for x in sizes)
        return replace(self, batch=batch, m=m, n=n, k=k)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k


def _plain(name: str) -> Workload:
    dtype, layout = name.split("-")
    return Workload(name, "", 0, 0, 0, dtype, dtype, dtype, layout)


def _scaled(name: str, a: str, b: str) -> Workload:
    return Workload(name, "", 0, 0, 0, a, b, epilogue=f"D = {SCALED}", inputs=SCALES)


KINDS = {
    kind.name: kind
    for kind in [
        *(_plain(f"{dtype}-{layout}") for dtype in ("bf16", "f16", "f32") for layout in ("nt", "nn", "tn", "tt")),
        _scaled("fp8", "e4m3", "e4m3"),
        _scaled("w8a8", "i8", "i8"),
        _scaled("w4a8", "i8", "i4"),
        Workload("w4a16", "", 0, 0, 0, b="i4", block=128),
        Workload("w4a16-zero", "", 0, 0, 0, b="u4", block=128),
        Workload("w8a16", "", 0, 0, 0, b="i8", block=128),
        Workload("w4a16-block32", "", 0, 0, 0, b="i4", block=32),
        Workload("fp8-weights", "", 0, 0, 0, b="e4m3", block=128, scale="f32"),
        Workload("mxfp8-weights", "", 0, 0, 0, b="e4m3", block=32, column_scales=True, scale="e8m0"),
        Workload("mxfp4", "", 0, 0, 0, b="e2m1", block=32, scale="e8m0"),
        Workload(
            "nvfp4", "", 0, 0, 0, b="e2m1", block=16, scale="e4m3", epilogue="D = accum * s", inputs={"s": "scalar"}
        ),
        Workload("nf4", "", 0, 0, 0, b="nf4", block=64, scale="f32"),
        Workload("block-fp8", "", 0, 0, 0, "e4m3", "e4m3", block=128),
        Workload("block-fp8-rows", "", 0, 0, 0, "e4m3", "e4m3", block=128, a_scale_layout="n"),
        Workload("block-fp8-columns", "", 0, 0, 0, "e4m3", "e4m3", block=128, column_scales=True),
        Workload("block32-fp8-columns", "", 0, 0, 0, "e4m3", "e4m3", block=32, column_scales=True, a_scale_layout="n"),
        Workload(
            "block-fp8-columns-rows", "", 0, 0, 0, "e4m3", "e4m3", block=128, column_scales=True, a_scale_layout="n"
        ),
        Workload("grouped", "", 0, 0, 0, groups=8),
        Workload("grouped-uneven", "", 0, 0, 0, groups=8, uneven=True),
        Workload("grouped-swiglu", "", 0, 0, 0, epilogue=SWIGLU, groups=8),
        Workload("routed", "", 0, 0, 0, groups=8, routed=True),
        Workload("routed-swiglu", "", 0, 0, 0, epilogue=SWIGLU, groups=8, routed=True),
        Workload("routed-gathered-swiglu", "", 0, 0, 0, epilogue=SWIGLU, groups=8, choices=8, routed=True),
        Workload("routed-block-fp8", "", 0, 0, 0, "e4m3", "e4m3", block=128, groups=8, routed=True),
        Workload("grouped-k", "", 0, 0, 0, layout="tn", groups=8, split="k"),
        Workload("gathered-swiglu", "", 0, 0, 0, epilogue=SWIGLU, groups=8, choices=8),
        Workload("gathered-swiglu-uneven", "", 0, 0, 0, epilogue=SWIGLU, groups=8, choices=8, uneven=True),
        Workload("gathered-k", "", 0, 0, 0, layout="tn", groups=8, split="k", choices=8),
        Workload("grouped-block-fp8", "", 0, 0, 0, "e4m3", "e4m3", block=128, groups=8),
        Workload(
            "grouped-k-block-fp8", "", 0, 0, 0, "e4m3", "e4m3", block=128, column_scales=True, groups=8, split="k"
        ),
        Workload("grouped-w4a16", "", 0, 0, 0, b="i4", block=128, groups=8),
    ]
}


def _group(group: str, names: str) -> list[Workload]:
    """Workloads from names of the form KIND-SHAPE."""
    return [KINDS[name.rpartition("-")[0]].resized(name.rpartition("-")[2], name, group) for name in names.split()]


def _fused(name: str, problem: str, epilogue: str, group: str = "fused", /, **inputs: str) -> Workload:
    (base,) = _group(group, problem)
    return replace(base, name=name, epilogue=epilogue, inputs=base.inputs | inputs)


_PLAIN = _group(
    "plain",
    """bf16-nt-4096x4096x4096 bf16-nt-8192x8192x8192 bf16-nt-2048x6144x4096 bf16-nt-512x4096x4096
    f16-nn-4096x4096x4096 bf16-tn-4096x4096x8192 bf16-nt-1024x1024x16384 bf16-nt-1024x1024x1024""",
)
_FUSED = [
    _fused("bias-gelu", "bf16-nt-8192x3072x768", "D = gelu(accum + bias)", bias="bf16[n]"),
    _fused(
        "bias-gelu-keep-input",
        "bf16-nt-8192x8192x2048",
        "Z = accum + bias; D = gelu_tanh(Z); return D, Z",
        bias="bf16[n]",
    ),
    _fused("swiglu", "bf16-nt-4096x28672x4096", SWIGLU),
    _fused(
        "residual-sumsq",
        "bf16-nt-8192x4096x4096",
        "D = accum + res; S = sum(D * D, dim=-1); return D, S",
        res="bf16[m,n]",
    ),
    _fused(
        "two-output-dag",
        "f16-nn-8192x8192x512",
        "F = alpha * accum + (beta * C + aux); E = relu(F + 1) + bias; D = E + F; return D, F",
        alpha="scalar",
        beta="scalar",
        C="f16[m,n]",
        aux="f16[m,n]",
        bias="f16[m,1]",
    ),
    _fused(
        "relu-backward-bias-grad",
        "bf16-nn-8192x4096x1024",
        "D = where(y > 0, accum, 0); G = sum(D, dim=-2); return D, G",
        y="bf16[m,n]",
    ),
    _fused("logits-logsumexp", "bf16-nt-4096x32768x2048", "L = logsumexp(accum, dim=-1)"),
    _fused("row-scale", "f16-nn-4096x4096x1024", "D = scale * accum", scale="f16[m,1]"),
    _fused("fp8-swiglu", "fp8-4096x28672x4096", f"gate, up = chunk({SCALED}, 2); D = silu(gate) * up"),
]


def _norms(rounding: str, suffix: str, group: str) -> list[Workload]:
    plain = f"H = {rounding.format('accum')}; {RMS_NORM}"
    residual = f"H = {rounding.format('accum + res')}; {RMS_NORM}; return D, H"
    problem = "bf16-nt-8192x4096x4096"
    return [
        _fused(f"rms-norm{suffix}", problem, plain, group, weight="bf16[n]"),
        _fused(f"residual-rms-norm{suffix}", problem, residual, group, res="bf16[m,n]", weight="bf16[n]"),
    ]


_STAGED = [
    _fused(
        "gate-quantize",
        "fp8-4096x28672x4096",
        f"gate, up = chunk({SCALED}, 2); Q, S = quantize(silu(gate) * up, e4m3, block=128); return Q, S",
        "staged",
    ),
    *_norms("cast({}, bf16)", "", "staged"),
    # PyTorch rounds the product to bf16 before the norm. Without the cast we do not, and store twice as many bytes.
    *_norms("{}", "-unrounded", "unrounded"),
]
_ROWS = [
    *(
        _fused(
            f"residual-layer-norm-{width}",
            f"bf16-nt-16384x{width}x{width}",
            LAYER_NORM,
            "rows",
            res="bf16[m,n]",
            weight="bf16[n]",
            bias="bf16[n]",
        )
        for width in (384, 768, 2048)
    ),
    _fused(
        "rms-norm-1024",
        "bf16-nt-16384x1024x1024",
        "D = accum * rsqrt(mean(accum * accum, dim=-1, keepdim=True) + 1e-6) * weight",
        "rows",
        weight="bf16[n]",
    ),
]
_FP8 = _group("fp8", "fp8-4096x4096x4096 fp8-8192x8192x8192 fp8-2048x28672x4096 fp8-512x4096x14336 fp8-128x6144x4096")
_INT8 = _group("int8", "w8a8-4096x4096x4096 w8a8-2048x28672x4096 w8a8-256x4096x14336")
_W4A8 = _group("w4a8", "w4a8-4096x4096x4096 w4a8-2048x28672x4096 w4a8-256x4096x14336")
_DECODE = _group(
    "decode",
    """bf16-nt-1x28672x4096 bf16-nt-16x4096x14336 fp8-16x28672x4096 fp8-64x4096x14336
    w4a8-1x28672x4096 w4a8-16x28672x4096 w4a8-16x4096x14336 w4a8-64x8192x28672""",
)
_W4A16 = _group(
    "w4a16",
    "w4a16-1x28672x4096 w4a16-16x28672x4096 w4a16-16x4096x14336 w4a16-zero-16x28672x4096 w4a16-4096x4096x4096",
)
_BLOCK_FP8 = _group("block-fp8", "block-fp8-4096x7168x16384 block-fp8-4096x4096x7168 block-fp8-64x7168x16384")
_GROUPED = _group(
    "grouped",
    """grouped-8x8192x14336x4096 grouped-64x8192x1536x2048 grouped-uneven-64x8192x1536x2048
    grouped-swiglu-8x8192x14336x4096 grouped-swiglu-64x8192x1536x2048""",
)
_EXPERTS = _group(
    "experts",
    """grouped-swiglu-128x65536x1536x2048 gathered-swiglu-128x65536x1536x2048 gathered-swiglu-128x196608x512x1536
    routed-swiglu-128x65536x1536x2048 routed-gathered-swiglu-128x65536x1536x2048
    gathered-swiglu-uneven-32x16384x5760x2880 gathered-k-128x2048x1536x65536
    grouped-block-fp8-8x32768x4096x7168 grouped-block-fp8-32x16384x7168x2048 grouped-k-block-fp8-8x4096x7168x32768""",
)
_UNALIGNED = _group(
    "unaligned",
    "f16-nn-128x576x500 f16-nn-128x576x250 f16-nn-125x576x128 f16-nn-4095x4097x4099 bf16-nt-4096x50257x768",
)
_F32 = _group("f32", "f32-nt-4096x4096x4096")
_SCALING = [
    workload.with_options("-rowwise" + "-fast" * fast, "scaling", fast_accum=fast)
    for workload in _group("scaling", "fp8-4096x4096x4096 fp8-16384x4096x1024")
    for fast in (False, True)
]
_OTHER = _group(
    "other",
    """bf16-nt-2040x3584x3584 bf16-nt-100x8192x4096 bf16-nt-200x4096x4096 bf16-nt-333x14336x4096
    bf16-nt-777x5120x5120 bf16-nt-1100x4096x11008 bf16-nt-1500x2304x768 bf16-nn-4101x4096x4096
    f16-nt-32x1024x1024x128 bf16-nn-8x2048x1536x2048 fp8-700x7168x4096 w8a8-1300x5120x5120""",
)

WORKLOADS = [
    *_PLAIN,
    *_FUSED,
    *_STAGED,
    *_ROWS,
    *_FP8,
    *(workload.with_options("-fast", "fp8-fast", fast_accum=True) for workload in _FP8),
    *(w.with_options("-fast", "more-fast", fast_accum=True) for w in _FUSED + _DECODE if w.is_fp8),
    *_INT8,
    *_W4A8,
    *_DECODE,
    *_W4A16,
    *_BLOCK_FP8,
    *_GROUPED,
    *_EXPERTS,
    *_UNALIGNED,
    *_F32,
    *(workload.with_options("-tf32", "tf32", tf32=True) for workload in _F32),
    *(w.with_options("-sm80", "sm80", target="sm_80") for w in _PLAIN[:1] + _W4A8 + _DECODE[4:]),
    *_SCALING,
    *_OTHER,
]
