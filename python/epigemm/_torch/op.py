"""torch.ops.epigemm.gemm: any product and epilogue as one operator, without gradients. Its outputs are packed."""

from collections.abc import Hashable, Mapping, Sized
from typing import Any

import torch

from .. import _native
from .._arrays.int4 import Int4
from .._arrays.scaled import Scaled, checked_block
from .._call.binding import make_room
from .._native import Error
from .shapes import torch_type
from .spec import decode, output_layouts

# For each specification: the inputs' names, how many are tensors and scalars, the settings as `gemm` forms them, the
# type of a packed b, and the blocks.
_Decoded = tuple[tuple[str, ...], tuple[int, int], Hashable, str | None, dict[str, Any]]
_decoded: dict[str, _Decoded] = {}


def _miscount(text: str, tensors: Sized, scalars: Sized) -> Error:
    spec = decode(text)
    return Error(
        f"the specification names {len(spec.tensors)} tensors and {len(spec.scalars)} scalars, "
        f"but the call has {len(tensors)} and {len(scalars)}"
    )


def _remember(text: str) -> _Decoded:
    spec = decode(text)
    make_room(_decoded)
    settings = (spec.epilogue, spec.out_dtype, *(spec.options or {}).items())
    blocks = {name: checked_block(block) for name, block in (spec.blocks or {}).items()}
    if any(f"{name}.scale" not in spec.tensors for name in blocks):
        raise Error("the specification gives an operand a block, but names no scale for it")
    counts = len(spec.tensors), len(spec.scalars)
    entry = _decoded[text] = (*spec.tensors, *spec.scalars), counts, settings, spec.b_type, blocks
    return entry


def with_scales(a: Any, b: Any, inputs: dict[str, Any], blocks: Mapping[str, Any]) -> list[Any]:
    """Moves the scales and zero points from `inputs` to their operands."""
    return [
        Scaled(x, inputs.pop(f"{name}.scale"), inputs.pop(f"{name}.zero", None), blocks[name]) if name in blocks else x
        for name, x in (("a", a), ("b", b))
    ]


def run(a: Any, b: Any, tensors: list[Any], scalars: list[Any], spec: str, out: Any = None) -> Any:
    names, counts, settings, b_type, blocks = _decoded.get(spec) or _remember(spec)
    if counts != (len(tensors), len(scalars)):
        raise _miscount(spec, tensors, scalars)
    if b_type:
        b = Int4(b, b_type == "i4", a.shape[-1], True)
    inputs = dict(zip(names, tensors + scalars, strict=True))
    if blocks:
        a, b = with_scales(a, b, inputs, blocks)
    result = _native.run(a, b, inputs, out, None, settings, None)
    return result if type(result) is tuple else (result,)


def _run_into(*arguments: Any) -> None:
    run(*arguments)


def outline_of_b(a: Any, b: Any, b_type: str | None) -> Any:
    """`b`, or for packed weights a tensor without contents that gives the same product's type and shape."""
    if b_type is None:
        return b
    shape = (*b.shape[:-2], a.shape[-1], b.shape[-2])
    return b.new_empty_strided(shape, [0] * len(shape), dtype=torch.int8)


def fake(a: Any, b: Any, tensors: list[Any], scalars: list[Any], spec: str) -> list[torch.Tensor]:
    names, counts, _, b_type, blocks = _remember(spec)
    if counts != (len(tensors), len(scalars)):
        raise _miscount(spec, tensors, scalars)
    decoded = decode(spec)
    inputs = dict(zip(names, [*tensors, *scalars], strict=True))
    inputs = {name: x for name, x in inputs.items() if "." not in name}
    layouts = output_layouts(decoded.epilogue, decoded.out_dtype, a, outline_of_b(a, b, b_type), inputs, bool(blocks))
    return [a.new_empty(shape, dtype=torch_type(dtype)) for dtype, shape in layouts]


SCHEMA = "(Tensor a, Tensor b, Tensor[] tensors, Scalar[] scalars, str spec) -> Tensor[]"

library: Any = torch.library.Library("epigemm", "FRAGMENT")  # type: ignore[no-untyped-call]
library.define("gemm" + SCHEMA, tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag))
library.impl("gemm", run, "CompositeExplicitAutograd")
# The call itself refuses a tensor that needs a gradient, so autograd's boxed fallback would only cost time.
library.impl("gemm", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("epigemm::gemm", fake, lib=library)

# The same with `out`.
library.define(
    "gemm_into(Tensor a, Tensor b, Tensor[] tensors, Scalar[] scalars, str spec, Tensor(a!)[] out) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
library.impl("gemm_into", _run_into, "CompositeExplicitAutograd")
library.impl("gemm_into", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("epigemm::gemm_into", lambda *_: None, lib=library)

gemm = torch.ops.epigemm.gemm.default


def call(
    a: torch.Tensor,
    b: torch.Tensor,
    tensors: list[torch.Tensor],
    scalars: list[float],
    spec: str,
    out: list[torch.Tensor] | None,
) -> list[torch.Tensor]:
    """The operator that stands for a call of `gemm` in a graph."""
    if out is None:
        return list(torch.ops.epigemm.differentiable_gemm.default(a, b, tensors, scalars, spec))
    torch.ops.epigemm.gemm_into.default(a, b, tensors, scalars, spec, out)
    return []
