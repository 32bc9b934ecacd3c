"""Whether Dynamo can follow an epilogue function. Its stand-ins have no disguise, since it would see through one."""

import os
from collections.abc import Callable
from types import CodeType
from typing import cast

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext

from .._expression.tracer.disguises import asks_for_types

TESTS_A_TYPE = "an epilogue function or its helper tests a type, which Dynamo would get wrong for a traced value"

# PyTorch's code and ours know of stand-ins.
_TRUSTED_FOLDERS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))


def _followed() -> list[CodeType]:
    return TracingContext.get().traced_code


def _is_outermost(name: str) -> bool:
    code = InstructionTranslator.current_tx().f_code
    return code.co_name == name and code.co_filename.startswith(_TRUSTED_FOLDERS)


def _tested_a_type(since: int) -> bool:
    return any(
        asks_for_types(code) for code in _followed()[since:] if not code.co_filename.startswith(_TRUSTED_FOLDERS)
    )


_while_compiling = cast(Callable[[object], object], torch.compiler.assume_constant_result)

is_outermost = cast(Callable[[str], bool], _while_compiling(_is_outermost))
"""Whether Dynamo is compiling our function of this name by itself, as it does if the graph broke inside it."""
mark = cast(Callable[[], int], _while_compiling(lambda: len(_followed())))
tested_a_type = cast(Callable[[int], bool], _while_compiling(_tested_a_type))
"""Whether any function that Dynamo has followed since the `mark` may have done so."""
