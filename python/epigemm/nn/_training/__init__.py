"""Training in FP8: the parameters keep their type, and each product quantises its operands."""

from .layers import check_scheme, convert

__all__ = ["check_scheme", "convert"]
