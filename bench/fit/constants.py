"""The cost model's constants, in a copy of the extension where they can be written (CMakeLists.txt)."""

import ctypes
import importlib.util
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt

Vector = npt.NDArray[np.float64]

_EXTENSION = Path(__file__).parents[2] / "build/bench/fit/_native.abi3.so"


def use_writable_model() -> None:
    """Makes that copy the extension of the epigemm that is imported next."""
    if "epigemm" in sys.modules:
        raise RuntimeError("epigemm is imported already, with constants that cannot be written")
    spec = importlib.util.spec_from_file_location("epigemm._native", _EXTENSION)
    if not spec or not _EXTENSION.exists():
        raise FileNotFoundError(f"{_EXTENSION} is missing; run make")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def table() -> tuple[list[str], Vector]:
    """The constants' names, and the very memory that the copy's estimates read."""
    library = ctypes.CDLL(str(_EXTENSION))
    names = (ctypes.c_char_p.in_dll(library, "eg_fitted_names").value or b"").decode().split()
    values = (ctypes.c_double * len(names)).in_dll(library, "eg_fitted_values")
    return names, np.frombuffer(memoryview(values))
