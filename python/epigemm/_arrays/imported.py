"""PyTorch, if the process has imported it, for code that torch.compile may trace.

Dynamo walks the whole of any dict that it sees read. With `sys.modules`, it fails if a thread imports meanwhile.
"""

import sys
from types import ModuleType

torch: ModuleType | None = None
"""Noted when PyTorch is imported, which is before anything can be traced."""


def imported_torch() -> ModuleType | None:
    return sys.modules.get("torch") if torch is None else torch


def used_torch() -> ModuleType:
    """For a caller that has met one of its tensors or settings."""
    return sys.modules["torch"] if torch is None else torch
