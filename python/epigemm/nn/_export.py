"""Scales of e8m0 in an exported program. Importing this imports PyTorch's compiler."""

import torch
from torch import Tensor
from torch._export.serde.schema import ScalarType


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def cannot_hold_e8m0() -> bool:
    """PyTorch 2.11 cannot save the type. Its compiler also takes `is_exporting` for true, wherever it traces a call."""
    return torch.compiler.is_exporting() and not hasattr(ScalarType, "FLOAT8E8M0FNU")


def e8m0_as_bf16(codes: Tensor) -> Tensor:
    """A code is bf16's exponent. At both ends the next bit is set too, which makes 2^-127 and NaN."""
    is_at_an_end = (codes == 0) | (codes == 0xFF)
    return (codes.short() * 0x80 + is_at_an_end.short() * 0x40).view(torch.bfloat16)
