"""Tile descriptions, and the candidates among epigemm's kernels that they stand for."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .. import Error
from .._problem import Candidate
from ._enums import EpilogueScheduleType, KernelScheduleType, OpcodeClass, TileSchedulerType

_SCHEDULES = {
    "multistage": KernelScheduleType.Multistage,
    "pingpong": KernelScheduleType.TmaWarpSpecializedPingpong,
    "shared": KernelScheduleType.TmaWarpSpecializedCooperative,
    "single": KernelScheduleType.TmaWarpSpecialized,
}

Wish = tuple[str, object]
"""One of `_traits`, and its value."""


@dataclasses.dataclass
class MathInstruction:
    instruction_shape: Sequence[int] | None = None
    opcode_class: OpcodeClass = OpcodeClass.TensorOp


@dataclasses.dataclass
class TileDescription:
    """A wish for a kernel. What is None is left to epigemm."""

    threadblock_shape: Sequence[int] | None = None
    stages: int | None = None
    warp_count: Sequence[int] | None = None
    math_instruction: MathInstruction = dataclasses.field(default_factory=MathInstruction)
    cluster_shape: Sequence[int] | None = None
    kernel_schedule: KernelScheduleType | None = None
    epilogue_schedule: EpilogueScheduleType | None = None
    tile_scheduler: TileSchedulerType | None = None


def updated(tile: TileDescription, wish: TileDescription | Mapping[str, Any] | None) -> TileDescription:
    """A copy of `wish`, or of `tile` with the entries of a dict."""
    if not isinstance(wish, (TileDescription, Mapping)) and wish is not None:
        raise Error(f"a tile description must be a TileDescription or a dict, not a {type(wish).__name__}")
    result = copy.deepcopy(wish if isinstance(wish, TileDescription) else tile)
    for key, value in wish.items() if isinstance(wish, Mapping) else ():
        owner = result.math_instruction if key == "instruction_shape" else result
        if key not in vars(owner):
            raise Error(f"a tile description has no {key!r}; it has instruction_shape, {', '.join(vars(result))}")
        setattr(owner, key, copy.copy(value))
    for key in ("threadblock_shape", "warp_count", "cluster_shape"):
        sizes = getattr(result, key)
        if sizes is not None and not (isinstance(sizes, Sequence) and len(sizes) == 3):
            raise Error(f"{key} must hold three sizes, not {sizes!r}")
    return result


def _description(
    tile: Sequence[int], warps: int | None, cluster: Sequence[int] = (1, 1), schedule: str = "", splits_k: bool = False
) -> TileDescription:
    return TileDescription(
        threadblock_shape=list(tile),
        stages=0,
        warp_count=[warps, 1, 1] if warps else None,
        cluster_shape=[*cluster, 1],
        kernel_schedule=_SCHEDULES.get(schedule),
        epilogue_schedule=EpilogueScheduleType.ScheduleAuto,
        tile_scheduler=TileSchedulerType.StreamK if splits_k else TileSchedulerType.Default,
    )


def placeholder() -> TileDescription:
    """For a machine without a GPU."""
    return _description((128, 128, 64), 4)


def _warps(kernel: Candidate) -> int | None:
    """On Hopper the schedule decides them."""
    return kernel.warps if kernel.family == "mma" else None


def _splits_k(kernel: Candidate) -> bool:
    return kernel.k_split > 1 or kernel.stream_k


def describe(kernel: Candidate) -> TileDescription:
    """The description that picks this GPU kernel."""
    return _description(kernel.tile, _warps(kernel), kernel.cluster, kernel.schedule, _splits_k(kernel))


def _traits(kernel: Candidate) -> dict[str, object]:
    return {
        "rows and columns": kernel.tile[:2],
        "tile": kernel.tile,
        "schedule": kernel.schedule,
        "splits K": _splits_k(kernel),
        "cluster": kernel.cluster,
        "warps": _warps(kernel),
    }


def wishes(tile: TileDescription, stream_k: bool) -> tuple[Wish, ...]:
    """What a kernel should be like, the most important first."""
    found: list[Wish] = []
    if shape := tile.threadblock_shape:
        found += [("rows and columns", tuple(shape[:2])), ("tile", tuple(shape))]
    if tile.kernel_schedule is not None:
        name = tile.kernel_schedule.name.removesuffix("FP8FastAccum").replace("CpAsync", "Tma")
        found += [("schedule", ours) for ours, schedule in _SCHEDULES.items() if schedule.name == name]
    if stream_k or tile.tile_scheduler is TileSchedulerType.StreamK:
        found.append(("splits K", True))
    if cluster := tile.cluster_shape:
        found.append(("cluster", (2, 1) if cluster[0] > 1 else (1, 2) if cluster[1] > 1 else (1, 1)))
    if tile.warp_count:
        found.append(("warps", math.prod(tile.warp_count)))
    return tuple(found)


def choose(candidates: list[Candidate], wanted: tuple[Wish, ...]) -> Candidate:
    """The best candidate, after each wish that any of them meets has narrowed the list."""
    for trait, value in wanted:
        candidates = [kernel for kernel in candidates if _traits(kernel)[trait] == value] or candidates
    return candidates[0]
