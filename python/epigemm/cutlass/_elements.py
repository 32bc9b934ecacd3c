"""Between `DataType` and the frameworks' types."""

import importlib
from typing import Any

import numpy as np

from .. import Error
from .._arrays.types import NUMPY_TYPES, type_name
from ._enums import DataType

_RENAMED = {"i8": DataType.s8, "i16": DataType.s16, "i32": DataType.s32, "i64": DataType.s64, "bool": DataType.b1}
_BY_NAME = {name: _RENAMED.get(name) or DataType[name] for name in NUMPY_TYPES if name != "e8m0"}
_NUMPY = {element: NUMPY_TYPES[name] for name, element in _BY_NAME.items()} | {DataType.tf32: NUMPY_TYPES["f32"]}


def library_type(dtype: Any) -> DataType:
    """The DataType for a NumPy, PyTorch or CuPy type, or for itself."""
    if isinstance(dtype, DataType):
        return dtype
    if (name := type_name(dtype)) not in _BY_NAME:
        raise Error(f"{name} is a type of scales, which this interface does not take")
    return _BY_NAME[name]


def numpy_type(dtype: Any) -> np.dtype[Any]:
    element = library_type(dtype)
    if element not in _NUMPY:
        raise Error(f"no array that epigemm takes has the type {element}")
    return _NUMPY[element]


def torch_type(dtype: Any) -> Any:
    return getattr(importlib.import_module("torch"), numpy_type(dtype).name)
