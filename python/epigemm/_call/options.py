"""The `options` dict, checked and put in the order that the extension reads."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.types import type_name
from .._native import Error


class Options(NamedTuple):
    target: str | None = None
    out_dtype: str | None = None
    fast_accum: bool = False
    tf32: bool = False
    precise: bool = False
    batch_invariant: bool = False
    debug: bool = False
    max_m: int = 0
    allow: str | None = None
    deny: str | None = None
    max_candidates: int = 0
    tune: bool = False
    dynamic: bool = False


_DEFAULTS = {name: value for name, value in Options._field_defaults.items() if name != "out_dtype"}


def _checked(name: Any, value: Any) -> Any:
    if name == "out_dtype":
        raise Error("out_dtype is a parameter of its own, not an option")
    if name not in _DEFAULTS:
        close = difflib.get_close_matches(str(name), list(_DEFAULTS), 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(_DEFAULTS)}"
        raise Error(f"there is no option {name!r}; {hint}")
    default = _DEFAULTS[name]
    if value is None:
        return default
    if default is None:
        valid, wanted = isinstance(value, str), "a string"
    elif isinstance(default, bool):
        valid, wanted = isinstance(value, (int, np.bool_)) and value in (0, 1), "True or False"
    else:
        valid, wanted = isinstance(value, numbers.Integral) and int(value) >= 0, "an integer, 0 or more"
    if not valid:
        raise Error(f"the option {name!r} must be {wanted}, not {value!r}")
    return value


def parse_options(items: Iterable[tuple[Any, Any]], out_dtype: Any) -> Options:
    given = {name: _checked(name, value) for name, value in items}
    return Options(out_dtype=None if out_dtype is None else type_name(out_dtype), **given)
