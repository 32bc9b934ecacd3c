"""What a worker is to do."""

from pathlib import Path
from typing import Any, NamedTuple

from .workloads import Workload


class Job(NamedTuple):
    workload: Workload
    device: str
    options: dict[str, Any]
    turns: int
    threads: int
    folder: Path
    """Holds this workload's caches."""
    cold: bool
    """The folder is new, so compile times mean something."""
    lock: Path
    """The same file for all workers."""
