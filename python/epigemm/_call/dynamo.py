"""For code that PyTorch may meet. PyTorch is never imported for it."""

import importlib
import sys
from types import ModuleType

from .._arrays import imported
from .imports import when_imported


def _register() -> None:
    imported.torch = sys.modules["torch"]
    # A PyTorch that is too old is refused when one of its tensors is passed, and not when it is imported.
    if hasattr(imported.torch.Tensor, "__dlpack_c_exchange_api__"):
        importlib.import_module(".._torch.registration", __package__)


def register_with_torch() -> None:
    """A saved program needs the operators, although it never calls `gemm`."""
    when_imported("torch", _register)


def tracing_compiler() -> ModuleType | None:
    """torch.compiler while it is tracing the caller, which must `disable` whatever no operator can stand for.

    That holds for the functions that a caller with a graph break goes on to call too, since Dynamo tries each.
    """
    torch = imported.imported_torch()
    return torch.compiler if torch is not None and torch.compiler.is_dynamo_compiling() else None
