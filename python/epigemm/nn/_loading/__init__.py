"""Loading quantised checkpoints through transformers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from .._linear import checked_options


def enable_in_transformers(options: Mapping[str, object] | None = None) -> AbstractContextManager[object]:
    """Makes `from_pretrained` load quantised checkpoints as `QuantizedLinear` layers, or refuse them by name.

    That lasts for the process, or in a `with` statement for its block.

    Args:
        options: those of `gemm`, for every layer's product.
    """
    from .hooks import install

    checked_options(options)
    return install(options)
