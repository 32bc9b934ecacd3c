"""Element types: epigemm's names for them, and the frameworks'."""

from typing import Any

import ml_dtypes
import numpy as np

from .._native import Error

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f64": np.dtype(np.float64),
    "bool": np.dtype(np.bool_),
}

# NumPy, PyTorch, CuPy and JAX agree on the long names.
_NAMES = {dtype.name: name for name, dtype in NUMPY_TYPES.items()} | {name: name for name in NUMPY_TYPES}


def type_name(dtype: Any) -> str:
    """Our name for a type that is given by name or as a framework's dtype."""
    if isinstance(dtype, str):
        spelling = dtype
    elif type(dtype).__module__ == "torch":
        spelling = str(dtype).removeprefix("torch.")
    else:
        try:
            spelling = "None" if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            spelling = repr(dtype)
    if spelling not in _NAMES:
        raise Error(f"{spelling} is not a type that epigemm has: those are {', '.join(NUMPY_TYPES)}")
    return _NAMES[spelling]
