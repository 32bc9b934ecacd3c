"""Functions as epilogues under torch.compile.

Dynamo records the tape by following the function. It then sees the replay as one call, in which sizes may be symbols.
"""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from .._arrays.types import type_name
from .._expression.aten import torch_type
from .._expression.tracer import replay
from .._expression.tracer.outlines import Outline, Signature, question_of
from .._expression.tracer.trace import request_of
from .._expression.tracer.value import Trace, is_method
from . import op
from .shapes import layout_of, outputs_for
from .spec import decode

Tensors = list[torch.Tensor]
Arguments = tuple[torch.Tensor, torch.Tensor, Tensors, list[float], str]
"""As the generic operator's, but the specification holds a tape in the place of text."""


def _signature(a: torch.Tensor, b: torch.Tensor, tensors: Tensors, scalars: list[float], text: str) -> Signature:
    spec = decode(text)
    named = zip((*spec.tensors, *spec.scalars), (*tensors, *scalars), strict=True)
    inputs = tuple((name, Outline(*layout_of(x))) for name, x in named if "." not in name)
    b_outline = Outline(spec.b_type, (*b.shape[:-2], a.shape[-1], b.shape[-2])) if spec.b_type else layout_of(b)
    return Signature("torch", a.is_cuda, Outline(*layout_of(a)), Outline(*b_outline), bool(spec.blocks), inputs)


def _ask_with_symbols(text: str, signature: Signature) -> list[Outline]:
    return [Outline(*output) for output in outputs_for(*question_of(text, signature))]


def _has_symbols(signature: Signature) -> bool:
    outlines = (signature.a, signature.b, *(outline for _, outline in signature.inputs))
    return any(not isinstance(size, int) for outline in outlines for size in outline.shape)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_tape(
    a: torch.Tensor, b: torch.Tensor, tensors: Tensors, scalars: list[float], text: str, out: Tensors | None
) -> Tensors:
    spec, signature = decode(text), _signature(a, b, tensors, scalars, text)
    differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in (a, b, *tensors))
    request = request_of(out, spec.out_dtype, differentiated)
    if _has_symbols(signature):
        epilogue = replay.text_of(spec.epilogue, signature, request, _ask_with_symbols)
    else:
        epilogue = replay.known_text(spec.epilogue, signature, request)
    return op.call(a, b, tensors, scalars, spec._replace(epilogue=epilogue).encode(), out)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _stand_ins(
    a: torch.Tensor, b: torch.Tensor, tensors: Tensors, scalars: list[float], text: str
) -> torch.Tensor | Tensors:
    """Tensors like the tape's last value. Nothing reads them, so they do not stay in the graph."""
    found = replay.outlines_of(decode(text).epilogue, _signature(a, b, tensors, scalars, text), _ask_with_symbols)
    like = [a.new_empty(x.shape, dtype=torch_type(x.dtype)) for x in (found if isinstance(found, list) else [found])]
    return like if isinstance(found, list) else like[0]


_is_method = cast(Callable[[str], bool], torch.compiler.assume_constant_result(lambda name: is_method(name)))  # type: ignore[no-untyped-call]


class CompiledTrace(Trace):
    """Numbers and sizes may be symbols here, and torch.compile's guards keep the rest from going stale."""

    def __init__(
        self, a: object, b: object, offsets: object, inputs: dict[str, object], pack: Callable[..., Arguments]
    ) -> None:
        super().__init__(a, b, offsets, inputs, [])
        self._pack = pack

    def number(self, x: float) -> str:
        return self.literal(x) if has_static_value(x) else self.add_input("number", x)

    def literal(self, x: float) -> str:
        return f"{guard_scalar(x)!r}"

    def without_gradient(self) -> str:
        return replay.UNDER_NO_GRAD

    def is_method(self, name: str) -> bool:
        return _is_method(name)

    def ask(self, name: str) -> Outline | list[Outline]:
        like: torch.Tensor | Sequence[torch.Tensor] = _stand_ins(*self._pack(self.tape(name), self.arguments()))
        if isinstance(like, torch.Tensor):
            return Outline(type_name(like.dtype), like.shape)
        return [Outline(type_name(x.dtype), x.shape) for x in like]
