"""Random arguments for a workload, scaled so that the product is about 1."""

from dataclasses import dataclass
from typing import Any

import torch

import epigemm

from .workloads import BITS, Workload

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "i4": torch.int8,
    "u4": torch.uint8,
    "e8m0": torch.float8_e8m0fnu,
    "e2m1": torch.uint8,
    "nf4": torch.uint8,
    "bool": torch.bool,
}
_VIEWS = {"i4": epigemm.int4, "u4": epigemm.uint4, "e2m1": epigemm.e2m1, "nf4": epigemm.nf4}
_CODEBOOKS = {
    "e2m1": [sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)],
    "nf4": [
        *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ],
}
_INTEGER_LIMITS = {"i8": 128, "i4": 8, "u4": 8}


@dataclass
class Scales:
    """For an operand that is [..., lines, K]: a itself, or b transposed."""

    scale: torch.Tensor
    zero: torch.Tensor | None
    block: tuple[int, int]

    def attach(self, stored: Any) -> epigemm.Scaled:
        return epigemm.scaled(stored, self.scale, self.zero, self.block)

    def transposed(self) -> "Scales":
        """For b itself."""
        return Scales(self.scale.mT, None if self.zero is None else self.zero.mT, (self.block[1], self.block[0]))

    def apply(self, stored: torch.Tensor) -> torch.Tensor:
        def spread(table: torch.Tensor) -> torch.Tensor:
            whole = table.to(stored.dtype).repeat_interleave(self.block[0], -2).repeat_interleave(self.block[1], -1)
            return whole[..., : stored.shape[-2], : stored.shape[-1]]

        return (stored if self.zero is None else stored - spread(self.zero)) * spread(self.scale)


def _clone(x: Any) -> Any:
    if isinstance(x, Scales):
        return Scales(_clone(x.scale), _clone(x.zero), x.block)
    if isinstance(x, dict):
        return {name: _clone(item) for name, item in x.items()}
    return x.clone() if isinstance(x, torch.Tensor) else x


@dataclass
class Arguments:
    a: torch.Tensor
    b: torch.Tensor
    """4-bit weights are held here as int8 or uint8, for the reference and the peers; floats as their codes."""
    packed: torch.Tensor | None
    inputs: dict[str, Any]
    """The epilogue's, and the offsets of groups."""
    b_type: str
    a_scales: Scales | None = None
    b_scales: Scales | None = None
    index: torch.Tensor | None = None
    """Gathers a along `index_axis`."""
    index_axis: int = 0

    @property
    def our_a(self) -> Any:
        if self.index is not None:
            return epigemm.gathered(self.a.T, self.index).T if self.index_axis else epigemm.gathered(self.a, self.index)
        return self.a_scales.attach(self.a) if self.a_scales else self.a

    @property
    def our_b(self) -> Any:
        weights = self.b.mT if self.packed is None else _VIEWS[self.b_type](self.packed, self.b.shape[-2])
        return (self.b_scales.attach(weights) if self.b_scales else weights).mT

    def values(self, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """The matrices that a and b stand for."""
        a, b = self.a.to(dtype), self.b.to(dtype)
        if self.index is not None:
            a = a.index_select(self.index_axis, self.index)
        if self.b_type in _CODEBOOKS:
            b = torch.tensor(_CODEBOOKS[self.b_type], dtype=dtype, device=b.device)[self.b.int()]
        return self.a_scales.apply(a) if self.a_scales else a, self.b_scales.apply(b.mT).mT if self.b_scales else b

    @property
    def bytes(self) -> int:
        tables = [x for scales in (self.a_scales, self.b_scales) if scales for x in (scales.scale, scales.zero)]
        tensors = [self.a, self.b if self.packed is None else self.packed, self.index, *tables, *self.inputs.values()]
        return sum(x.nbytes for x in tensors if isinstance(x, torch.Tensor))

    def copy(self) -> "Arguments":
        return Arguments(**_clone(vars(self)))


def _draw(dtype: str, shape: list[int], device: str, filled: bool, spread: float = 1) -> torch.Tensor:
    if not filled:
        return torch.empty(shape, dtype=DTYPES[dtype], device=device)
    if dtype == "bool":
        return torch.rand(shape, device=device) < 0.75
    if dtype in _CODEBOOKS:
        return torch.randint(0, 16, shape, dtype=DTYPES[dtype], device=device)
    if limit := _INTEGER_LIMITS.get(dtype):
        low = 0 if dtype == "u4" else -limit
        return torch.randint(low, low + 2 * limit, shape, dtype=DTYPES[dtype], device=device)
    return (torch.randn(shape, device=device) * spread).to(DTYPES[dtype])


def _input(workload: Workload, name: str, device: str, filled: bool) -> Any:
    if workload.inputs[name] == "scalar":
        return 0.5 + len(name) / 8
    dtype, sizes = workload.inputs[name].rstrip("]").split("[")
    shape = [int({"m": workload.m, "n": workload.n}.get(size, size)) for size in sizes.split(",")]
    if name not in ("sa", "sb") or not filled:
        return _draw(dtype, shape, device, filled)
    operand_spread = _INTEGER_LIMITS.get(workload.a if name == "sa" else workload.b, 3**0.5) / 3**0.5
    return (torch.rand(shape, device=device) + 0.5) / (operand_spread * workload.k**0.25)


def _scales(workload: Workload, stored: torch.Tensor, lines: int, spread: float) -> Scales:
    *batch, rows, k = stored.shape
    shape = [*batch, -(-rows // lines), -(-k // workload.block)]
    scale = (torch.rand(shape, device=stored.device) + 0.5) * spread
    zero = torch.randint(4, 12, shape, dtype=torch.uint8, device=stored.device) if workload.b == "u4" else None
    return Scales(
        scale.to(DTYPES[workload.scale or ("f32" if workload.is_fp8 else workload.a)]), zero, (lines, workload.block)
    )


def _add_scales(workload: Workload, arguments: Arguments) -> None:
    if not workload.is_fp8:
        limit = _INTEGER_LIMITS.get(workload.b) or max(_CODEBOOKS.get(workload.b, [3**0.5]))
        lines = workload.block if workload.b == "e4m3" and not workload.column_scales else 1
        arguments.b_scales = _scales(workload, arguments.b.mT, lines, 3**0.5 / limit * workload.k**-0.5)
        return
    arguments.a_scales = _scales(workload, arguments.a, 1, workload.k**-0.25)
    columns = 1 if workload.column_scales else workload.block
    arguments.b_scales = _scales(workload, arguments.b.mT, columns, workload.k**-0.25)
    if workload.a_scale_layout == "t":
        arguments.a_scales.scale = arguments.a_scales.scale.mT.contiguous().mT
        if workload.column_scales:
            arguments.b_scales.scale = arguments.b_scales.scale.mT.contiguous().mT


def _add_index(workload: Workload, arguments: Arguments) -> None:
    """As a router's sort leaves them: each group's tokens are drawn at random, and ascend."""
    axis = arguments.index_axis = int(workload.split == "k")
    choices = arguments.a.shape[axis]
    tokens = max(choices // workload.choices, 1)
    drawn = (torch.randperm(choices, device=arguments.a.device) % tokens).int()
    arguments.index = torch.cat([group.sort().values for group in drawn.tensor_split(workload.ends[:-1])])
    arguments.a = arguments.a.narrow(axis, 0, tokens).clone()


def make_arguments(workload: Workload, device: str, filled: bool = True) -> Arguments:
    """Unless `filled`, only the layout is meaningful."""
    batch = [workload.batch] if workload.batch else []
    b_batch = [workload.groups] if workload.groups and workload.split == "m" else batch

    def matrix(dtype: str, batch: list[int], rows: int, cols: int, layout: str, spread: float) -> torch.Tensor:
        stored = _draw(dtype, batch + ([cols, rows] if layout == "t" else [rows, cols]), device, filled, spread)
        return stored.mT if layout == "t" else stored

    m, n, k = workload.sizes
    is_scaled = "sb" in workload.inputs or workload.block
    a = matrix(workload.a, batch, m, k, workload.layout[0], 1)
    b = matrix(workload.b, b_batch, k, n, workload.layout[1], 1 if is_scaled else k**-0.5)
    packed = None
    if BITS[workload.b] == 4:
        shape = [*b_batch, n, (k + 1) // 2]
        packed = epigemm.pack_int4(b.mT) if filled else torch.empty(shape, dtype=torch.uint8, device=device)
    inputs = {name: _input(workload, name, device, filled) for name in workload.inputs}
    arguments = Arguments(a, b, packed, inputs, workload.b)
    if workload.groups:
        arguments.inputs["offsets"] = torch.tensor(workload.ends, dtype=torch.int32, device=device)
    if workload.choices:
        _add_index(workload, arguments)
    if workload.block:
        _add_scales(workload, arguments)
    return arguments
