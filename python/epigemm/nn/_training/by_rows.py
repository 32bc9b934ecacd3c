"""The operands of "fp8". torch.compile traces this file.

The backward multiplies the forward's own codes, transposed. Their scales then lie along its sums, where no epilogue can
apply them, so the gradient takes them in before it is quantised. It takes the peaks rather than the scales: a row of
zeros has the scale 1, which would crowd out the other rows.
"""

import torch
from torch import Tensor

from .._activations import peaks_of, scales_of
from .._product import Options
from .operands import Kept, Operands, Quantized, by_a_pass, scale_text

_TRANSPOSED = "permute(q, (1, 0))"


def _with_peaks(x: Tensor, options: Options) -> tuple[Quantized, Tensor]:
    outputs = {"q": "q", "scale": "scale", "peak": "cast(max(abs(x), dim=-1, keepdim=True), f32)"}
    found = by_a_pass("q, scale = quantize(x, e4m3)", outputs, options, x=x)
    return Quantized(found["q"], found["scale"]), found["peak"]


def of_weight(weight: Tensor, options: Options) -> tuple[Quantized, Kept]:
    rows, peak = _with_peaks(weight, options)
    return rows, Kept(weight, peak)


def of_input(x: Tensor, options: Options) -> tuple[Quantized, Kept]:
    if not torch.compiler.is_dynamo_compiling():
        rows, peak = _with_peaks(x, options)
        return rows, Kept(
            by_a_pass("q = cast(x, e4m3)", {"turned": _TRANSPOSED}, options, x=rows.codes)["turned"], peak
        )
    peak = peaks_of(x.float())
    scale = scales_of(peak, "e4m3")
    found = by_a_pass("q = cast(x / scale, e4m3)", {"q": "q", "turned": _TRANSPOSED}, options, x=x, scale=scale)
    return Quantized(found["q"], scale), Kept(found["turned"], peak)


def _transposed_weight(weight: Kept, options: Options) -> Quantized:
    codes = f"q = cast(x / {scale_text('peak')}, e4m3)"
    return Quantized(
        by_a_pass(codes, {"turned": _TRANSPOSED}, options, x=weight.values, peak=weight.table)["turned"], None
    )


def _gradient(gradient: Tensor, factors: dict[str, Tensor], options: Options) -> dict[str, Quantized]:
    """Its "rows" and its "columns", if they are named, each times its factors."""
    statements, outputs, inputs = [], {}, {"x": gradient}
    for side, factor in factors.items():
        turned = "{}" if side == "rows" else "permute({}, (1, 0))"
        inputs[f"{side}_factor"], outputs[side], scale = factor, side, f"{side}_scale"
        if torch.compiler.is_dynamo_compiling():
            inputs[scale] = scales_of(peaks_of(gradient * factor, 1 if side == "rows" else 0), "e4m3")
            statements.append(f"{side} = " + turned.format(f"cast(x * {side}_factor / {scale}, e4m3)"))
        else:
            outputs[scale] = scale
            statements.append(f"{side}, {scale} = quantize({turned.format(f'x * {side}_factor')}, e4m3)")
    found = {**inputs, **by_a_pass("; ".join(statements), outputs, options, **inputs)}
    return {side: Quantized(found[side], found[f"{side}_scale"].view(-1, 1)) for side in factors}


def of_backward(
    gradient: Tensor, weight: Kept | None, x: Kept | None, options: Options
) -> tuple[Operands | None, Operands | None]:
    """For the gradient of x if the weight was kept, and for the weight's if x was."""
    factors = {}
    if weight is not None:
        factors["rows"] = weight.table.squeeze(-1)
    if x is not None:
        factors["columns"] = x.table
    sides = _gradient(gradient, factors, options) if factors else {}
    return (
        None if weight is None else (sides["rows"], _transposed_weight(weight, options)),
        None if x is None else (sides["columns"], Quantized(x.values, None)),
    )
