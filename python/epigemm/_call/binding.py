"""The types that calls are made of."""

from collections.abc import Hashable
from typing import Any, TypeVar

from .._arrays.frameworks import Allocator, Framework

Inputs = dict[str, Any]
Settings = str | tuple[Any, ...]
"""The epilogue's text or tape; or that, `out_dtype`, and the items of the options."""
Allocators = tuple[Framework | Allocator, ...]
"""The framework, then the workspace's allocator, then each output's."""

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

_MOST_REMEMBERED = 1024


def make_room(cache: dict[_Key, _Value], limit: int = _MOST_REMEMBERED) -> None:
    """Drops the oldest entries of a full cache."""
    if len(cache) >= limit:
        for key in list(cache)[: limit // 4]:
            cache.pop(key, None)
