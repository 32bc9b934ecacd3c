"""Kinds of product, with or without scales, that can be made at any size."""

from dataclasses import dataclass, field

import nibbles
from arrays import aligned, place, with_tables

WEIGHT_ONLY = [(a, b) for a in ("f16", "bf16") for b in ("i4", "u4", "i8", "u8")]
FLOAT_WEIGHT_ONLY = [(a, b) for a in ("f16", "bf16") for b in ("e4m3", "e5m2", "e2m1", "nf4")]
F32_BY_NARROW = [("f32", b) for b in ("i4", "u4", "i8", "u8", "e4m3", "e5m2", "e2m1", "nf4")]
FP8_BY_NIBBLES = [(a, b) for a in ("e4m3", "e5m2") for b in ("e2m1", "i4", "u4")]
FP8 = [(a, b) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")]
INTEGER = [*((a, b) for a in ("i8", "u8") for b in ("i8", "u8")), ("i8", "i4"), ("i8", "u4")]


@dataclass(frozen=True)
class Kind:
    types: tuple
    a_block: tuple | None = None  # (rows of a or columns of b, length along K)
    b_block: tuple | None = None
    scale: str = "f32"
    zero: str | None = None
    layout: str = "nt"  # of a and b: n is row-major, t column-major
    tables: dict = field(default_factory=dict)  # the layout of the scales and zero points, for `place`

    def __str__(self):
        blocks = [f"{name}{block[0]}x{block[1]}" for name, block in (("a", self.a_block), ("b", self.b_block)) if block]
        return "-".join([*self.types, self.layout, *blocks, *([f"zero_{self.zero}"] if self.zero else [])])

    def operands(self, data, m, n, k, **settings):
        settings |= {"a_block": self.a_block, "b_block": self.b_block, "scale": self.scale, "zero": self.zero}
        return tuple(
            with_tables(aligned(operand, order="F" if letter == "t" else None), lambda x: place(x, **self.tables))
            for operand, letter in zip(data.scaled_operands(self.types, m, n, k, **settings), self.layout, strict=True)
        )

    def assert_family(self, device, *, groups_split_k=False):
        a_type, b_type = self.types
        needs_mma = a_type == "f32" or (self.zero and a_type in ("i8", "u8"))
        needs_mma = needs_mma or (
            groups_split_k and (b_type in nibbles.VIEWS or self.types in WEIGHT_ONLY + FLOAT_WEIGHT_ONLY)
        )
        device.assert_family("mma" if needs_mma and device.is_gpu else None)


ALONG_K = {"order": "F"}  # b's tables as checkpoints store them
W4A16 = Kind(("bf16", "u4"), None, (1, 128), "bf16", "u8")
BLOCK_FP8 = Kind(("e4m3", "e4m3"), (1, 128), (128, 128))
MXFP8 = Kind(("e4m3", "e4m3"), (1, 32), (1, 32), "e8m0")
MXFP4 = Kind(("bf16", "e2m1"), None, (1, 32), "e8m0", tables=ALONG_K)
NVFP4 = Kind(("bf16", "e2m1"), None, (1, 16), "e4m3", tables=ALONG_K)
NF4 = Kind(("bf16", "nf4"), None, (1, 64))


def hopper_main_loops(types):
    """For each way in which Hopper multiplies few rows of these types: its options, `late_scales` and `table_pairs`."""
    ways = [(False, 0)]
    if types[0] in ("f16", "bf16"):
        ways.append((True, 0))
        if types[1] in ("e2m1", "nf4"):
            ways += [(False, 4), (True, 2), (True, 4)]
    for late, pairs in ways:
        wanted = "_late" * late + f"_table{pairs}" * (pairs > 0)
        unwanted = "|".join(["_late"] * (not late) + ["_table"] * (pairs == 0))
        yield {"allow": f"wgmma.*{wanted}"} | ({"deny": unwanted} if unwanted else {}), late, pairs
