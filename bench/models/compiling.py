"""Compiling under both back ends in one process, so that neither profits from the other's work."""

import contextlib
import logging
import logging.handlers
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import clear_caches
from torch._subclasses.fake_tensor import FakeTensorMode

from epigemm._torch.backend import backend

from .families import build
from .workloads import OURS

_DUMMY_SHAPE = (64, 64)


def compiled(model: Any, side: str, options: dict[str, Any]) -> Any:
    prefixed = {f"epigemm.{name}": value for name, value in options.items()}
    ours: dict[str, Any] = {"backend": backend, "options": prefixed}
    return torch.compile(model, fullgraph=True, dynamic=False, **(ours if side == OURS else {}))


def use_cache_folder(folder: Path) -> None:
    """Also forgets what is cached in memory. Code that is compiled already keeps working."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"), TRITON_CACHE_DIR=str(folder / "triton"))
    clear_caches()
    FakeTensorMode.cache_clear()
    sympy.core.cache.clear_cache()


def warm_up(family: str, device: str) -> None:
    """Pays what only a process's first compilation does: imports, source files, Triton, NVRTC and the workers."""

    def dummy(x: Tensor, weight: Tensor) -> Tensor:
        return (x.cumsum(-1) @ weight).relu()

    AsyncCompile.warm_pool()
    model, inputs = build(family)
    torch.compile(model, backend="eager", fullgraph=True)(**inputs)
    x, weight = (torch.randn(_DUMMY_SHAPE, device=device, dtype=torch.bfloat16) for _ in range(2))
    compiled(dummy, OURS, {"force": True})(x, weight)
    AsyncCompile.wait_pool_ready()
    torch.compiler.reset()


@contextlib.contextmanager
def decisions_into(lines: list[str]) -> Iterator[None]:
    logger, handler = logging.getLogger("epigemm"), logging.handlers.BufferingHandler(sys.maxsize)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        lines += [record.getMessage() for record in handler.buffer]
