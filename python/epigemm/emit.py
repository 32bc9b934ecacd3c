"""Exports a GPU plan as a project that needs neither epigemm nor a CUDA compiler."""

from __future__ import annotations

import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Literal, overload

from . import Error

if TYPE_CHECKING:
    from . import Plan

__all__ = ["c", "pytorch"]

_FORMAT_C, _FORMAT_PYTORCH = 0, 1
_load_numbers = itertools.count()


def c(plan: Plan, name: str, sourcedir: str | os.PathLike[str]) -> None:
    """Writes NAME.h and NAME.c, which need only NVIDIA's driver."""
    plan._emit(_FORMAT_C, name, os.fspath(sourcedir))


@overload
def pytorch(plan: Plan, name: str, sourcedir: str | os.PathLike[str], jit: Literal[True]) -> ModuleType: ...
@overload
def pytorch(plan: Plan, name: str, sourcedir: str | os.PathLike[str], jit: bool = False) -> ModuleType | None: ...
def pytorch(plan: Plan, name: str, sourcedir: str | os.PathLike[str], jit: bool = False) -> ModuleType | None:
    """Writes a project that pip installs as the module NAME, whose `run` takes the plan's arguments.

    With `jit`, also builds the module and returns it. That needs a C compiler ($CC, or cc), but no GPU.
    """
    plan._emit(_FORMAT_PYTORCH, name, os.fspath(sourcedir))
    if not jit:
        return None
    package = Path(sourcedir).absolute() / name
    # Not in the system's temporary directory, which may forbid execution. A loaded library outlives its file.
    with tempfile.TemporaryDirectory(prefix=".build-", dir=package) as build:
        _compile(package / f"{name}_torch.c", Path(build) / "_native.abi3.so")
        return _load(package, build)


def _compile(source: Path, library: Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-std=c11", "-O2", "-shared", "-fPIC", "-fexceptions", "-fvisibility=hidden"]
    command = [*compiler, *flags, str(source), "-o", str(library), "-ldl", "-lpthread", "-lm"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Error(f"jit=True needs a C compiler: install one, or name it in CC ({error})") from error
    if result.returncode:
        raise Error(f"building the module failed: {shlex.join(command)}\n{result.stderr}")


def _load(package: Path, build: str) -> ModuleType:
    # torch.compile finds a function's module by name, so each load has one of its own.
    name = f"_epigemm_emitted_{next(_load_numbers)}_{package.name}"
    source = package / "__init__.py"
    module = ModuleType(name)
    module.__dict__.update(__file__=str(source), __package__=name, __path__=[str(package), build])
    sys.modules[name] = module
    try:
        # Importing could pick up the bytecode of a module that was emitted less than a second earlier.
        exec(compile(source.read_bytes(), source, "exec"), module.__dict__)
    except BaseException:
        del sys.modules[name]
        raise
    return module
