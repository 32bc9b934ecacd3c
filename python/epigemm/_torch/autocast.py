"""Autocast: a and b are cast as torch.mm's are. torch.compile traces this file."""

from collections.abc import Sequence

import torch
from torch import Tensor

_CAST = (torch.float32, torch.float16, torch.bfloat16)


def operands(values: Sequence[Tensor], scaled: Sequence[bool]) -> list[Tensor]:
    """The parts of a and b. Quantised ones stay, and so does one whose partner is scaled and could not follow it."""
    device = values[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return list(values)
    if any([is_scaled and x.dtype in _CAST for x, is_scaled in zip(values, scaled, strict=True)]):  # noqa: C419
        return list(values)
    dtype = torch.get_autocast_dtype(device)
    return [x.to(dtype) if x.dtype in _CAST and x.dtype != dtype else x for x in values]
