"""Training in FP8: the parameters keep their type, and each product quantises its operands."""

from .layers import Fp8Linear, checked_scheme, convert

__all__ = ["Fp8Linear", "checked_scheme", "convert"]
