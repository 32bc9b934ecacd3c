"""For code that torch.compile may meet. PyTorch is never imported for it."""

import sys
from types import ModuleType


def tracing_compiler() -> ModuleType | None:
    """torch.compiler while it is tracing the caller, which must `disable` whatever no operator can stand for.

    That holds for the functions that a caller with a graph break goes on to call too, since Dynamo tries each.
    """
    torch = sys.modules.get("torch")
    return torch.compiler if torch is not None and torch.compiler.is_dynamo_compiling() else None
