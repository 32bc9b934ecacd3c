"""The 4-bit floats, whose values are looked up. These functions take NumPy arrays and PyTorch tensors."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

_NF4_NEGATIVE = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_POSITIVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_E2M1_SIGN = 8

CODEBOOKS: dict[str, NDArray[np.float32]] = {
    "e2m1": np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32),
    "nf4": np.array([*_NF4_NEGATIVE, 0, *_NF4_POSITIVE], np.float32),
}
"""What each code stands for."""


def _beside(x: Any, library: Any, table: NDArray[np.float32]) -> Any:
    return table if library is np else library.from_numpy(table).to(x.device)


def looked_up(codes: Any, library: Any, dtype: str) -> Any:
    return _beside(codes, library, CODEBOOKS[dtype])[codes if library is np else codes.int()]


def _nearest(x: Any, library: Any, ascending: NDArray[np.float32]) -> Any:
    halfway = (ascending[:-1] + ascending[1:]) / 2
    halfway[1::2] = np.nextafter(halfway[1::2], -np.inf, dtype=np.float32)  # so that a tie goes to the even code
    return library.searchsorted(_beside(x, library, halfway), x if library is np else x.contiguous())


def nearest_codes(x: Any, library: Any, dtype: str) -> Any:
    """Of finite f32 values."""
    if dtype == "nf4":
        return _nearest(x, library, CODEBOOKS[dtype])
    return _nearest(abs(x), library, CODEBOOKS[dtype][:_E2M1_SIGN]) + library.signbit(x) * _E2M1_SIGN
