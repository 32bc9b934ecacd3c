"""Which GPU is meant, and which of epigemm's targets a compute capability means."""

import os

from .. import Error
from .._arrays import gpu as _gpu

_OLDEST = 80


def _configured_gpu() -> int:
    setting = os.environ.get("CUTLASS_CUDA_DEVICE_ID") or "0"
    if not setting.isdecimal():
        raise Error(f"CUTLASS_CUDA_DEVICE_ID must be a GPU's index, not {setting!r}")
    return int(setting)


def default_gpu() -> int | None:
    """Where host arrays go; None if they stay on the CPU."""
    gpu = _configured_gpu()
    return gpu if _gpu.target(gpu) else None


def capability(gpu: int = -1) -> int:
    target = _gpu.target(_configured_gpu() if gpu < 0 else gpu)
    return int(target.removeprefix("sm_").removesuffix("a")) if target else _OLDEST


def target_for(cc: int) -> str:
    """The newest target that a card of this capability runs."""
    if not isinstance(cc, int):
        raise Error(f"cc must be a compute capability such as 80 or 90, not {cc!r}")
    return "sm_90a" if cc == 90 else f"sm_{max((x for x in (86, 89, 100, 120) if x <= cc), default=_OLDEST)}"
