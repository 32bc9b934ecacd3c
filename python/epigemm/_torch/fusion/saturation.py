"""Rounding, clamping to a type's range and converting are one `cast` of the language, and one instruction."""

import torch

from ..._arrays.types import type_name
from ..._expression.terms import Term, cast


def _within(value: Term, form: str, bound: int) -> Term | None:
    return value.operands[0] if value.form == form and value.operands[1].number == bound else None


def saturated(value: Term, dtype: torch.dtype) -> Term | None:
    """The value converted, if it is such a clamp. Either way a NaN gives 0."""
    if dtype not in (torch.int8, torch.uint8):
        return None
    limits = torch.iinfo(dtype)
    raised = _within(value, "minimum({}, {})", limits.max)
    whole = raised and _within(raised, "maximum({}, {})", limits.min)
    return cast(whole.operands[0], type_name(dtype)) if whole and whole.form == "round({})" else None
