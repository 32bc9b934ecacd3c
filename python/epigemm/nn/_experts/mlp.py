"""The routed MLP: two grouped products and a sum. torch.compile traces this file."""

import math
from collections.abc import Callable, Mapping
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._arrays.gathered import Shaped, gathered
from ..._arrays.scaled import Scaled
from ..._arrays.types import type_name
from ..._call.gemm import gemm
from ..._expression.tracer import operations
from ..._native import Error
from .. import _activations
from .._product import Options, autocast_type, options_of_a_pass
from .._weight import FLOATS, QuantizedWeight
from .routing import Routing, combine, route, spread

Gate = Callable[[Tensor], Tensor]
Weight = Tensor | QuantizedWeight


def swiglu(h: Tensor) -> Tensor:
    gate, up = h.chunk(2, dim=-1)
    return F.silu(gate) * up


def _of_group(x: Tensor) -> Tensor:
    return cast(Tensor, operations.per_group(x))


class _Layer:
    """One of the two products, for all the experts."""

    def __init__(self, weight: Weight, bias: Tensor | None, trains: bool, options: Options) -> None:
        self._options, self._scheme = options, None
        self._order: Tensor | None = None
        self._input_scale: Tensor | None = None
        self.b: Shaped
        self.inputs = {"bias": bias, "sa": None, "sb": None}
        if isinstance(weight, Tensor):
            self.b = weight.mT
            return
        self.b, self.inputs["sb"] = weight._as_b()
        self._width = weight._shape[-1]
        # Codes have no gradient.
        self._scheme = weight._scheme if weight._scheme.activations and not trains else None
        self._order, self._input_scale = weight.order, weight.input_scale if self._scheme else None

    def _a(self, x: Tensor, tokens: Tensor | None, experts: Tensor) -> tuple[Shaped, Tensor | None, Tensor | None]:
        """With the scale of each of its source's rows, if the epilogue is to apply one, and the index into those.

        A token is quantised only once, unless each expert has its own order or scale for it.
        """
        scheme, scale, options = self._scheme, None, options_of_a_pass(self._options)
        if self._order is not None or self._input_scale is not None:
            x, tokens = x if tokens is None else spread(x, tokens, options), None
            experts = experts.int().clamp(max=self.b.shape[0] - 1)
        if self._order is not None:
            x = x.gather(1, self._order.index_select(0, experts))
        a: Shaped = x
        if scheme:
            unused, text = x.new_empty((1, 1)), _activations.text_of(scheme, self._width)
            if self._input_scale is None:
                a, scale = gemm(unused, unused, text, options=dict(options), x=x)
            else:
                scale = self._input_scale.index_select(0, experts)
                a = gemm(unused, unused, text, options=dict(options), x=x, scale=scale)
            if scheme.activation_block:
                a, scale = Scaled(a, scale, None, (1, scheme.activation_block)), None
        return a if tokens is None else gathered(a, tokens), scale, tokens

    def run(
        self,
        x: Tensor,
        tokens: Tensor | None,
        routing: Routing,
        finish: Callable[[Tensor, Tensor | None], Tensor],
        dtype: torch.dtype,
    ) -> Tensor:
        """`finish` gets the product of x's rows, or those that `tokens` names, and their experts' bias."""
        a, scale, tokens = self._a(x, tokens, routing.experts)

        def epilogue(accum: Tensor, bias: Tensor | None, sa: Tensor | None, sb: Tensor | None) -> Tensor:
            if sa is not None:
                accum = accum * (sa if tokens is None else cast(Tensor, operations.take(sa, tokens, 0)))
            return finish(accum if sb is None else accum * _of_group(sb), None if bias is None else _of_group(bias))

        inputs = self.inputs | {"sa": scale}
        return cast(
            Tensor,
            gemm(a, self.b, epilogue, out_dtype=dtype, offsets=routing.ends, options=dict(self._options), **inputs),
        )


def _check_layer(name: str, weight: object, bias: object, count: int | None) -> None:
    if not isinstance(weight, (Tensor, QuantizedWeight)) or len(weight.shape) != 3 or weight.shape[0] == 0:
        raise Error(
            f"{name} must be a tensor or a QuantizedWeight of [experts, outputs, inputs], with at least one expert"
        )
    if count is not None and weight.shape[0] != count:
        raise Error(f"{name} has {weight.shape[0]} experts, but gate_up has {count}")
    if bias is not None and (not isinstance(bias, Tensor) or bias.shape != weight.shape[:2]):
        raise Error(f"{name}_bias must be a tensor of shape {tuple(weight.shape[:2])}")


def _check_routing(x: Tensor, index: Tensor, weights: Tensor, width: int) -> None:
    if not all([isinstance(each, Tensor) and each.ndim > 0 for each in (x, index, weights)]):  # noqa: C419
        raise Error("x, index and weights must be tensors with at least one axis")
    if x.dtype not in FLOATS or x.shape[-1] != width:
        raise Error(f"x is {x.dtype} {tuple(x.shape)}, but must be bf16, f16 or f32 with gate_up's {width} features")
    if index.is_floating_point() or index.dtype == torch.bool or not weights.is_floating_point():
        raise Error(f"index is {index.dtype} and weights is {weights.dtype}, but they must hold integers and floats")
    if index.shape[:-1] != x.shape[:-1] or weights.shape != index.shape:
        raise Error(
            f"index is {tuple(index.shape)} and weights is {tuple(weights.shape)}, "
            f"but both must have the leading axes of x, {tuple(x.shape[:-1])}, and then one for the choices"
        )


def experts(
    x: Tensor,
    gate_up: Weight,
    down: Weight,
    index: Tensor,
    weights: Tensor,
    *,
    gate: Gate = swiglu,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    options: Mapping[str, object] | None = None,
) -> Tensor:
    """For each token, the weighted sum of `gate(x @ gate_up[e].T) @ down[e].T` over the experts e that it chose.

    Args:
        x: [..., width].
        gate_up, down: [experts, 2 * inner, width] and [experts, width, inner], with any strides, or `QuantizedWeight`s.
        index, weights: [..., top k]. An entry that names no expert adds nothing.
        gate: a function that `gemm` can trace. By default it is SwiGLU, with the gates in the first half.
        gate_up_bias, down_bias: [experts, 2 * inner] and [experts, width].
        options: those of `gemm`, for both products.
    """
    _check_layer("gate_up", gate_up, gate_up_bias, None)
    _check_layer("down", down, down_bias, gate_up.shape[0])
    _check_routing(x, index, weights, gate_up.shape[2])
    given, items = (x, gate_up, down, weights, gate_up_bias, down_bias), tuple((options or {}).items())
    trains = torch.is_grad_enabled() and any([isinstance(each, Tensor) and each.requires_grad for each in given])  # noqa: C419
    result_type = autocast_type(x) or x.dtype
    is_quantized = isinstance(gate_up, QuantizedWeight), isinstance(down, QuantizedWeight)
    first_type, second_type = (
        torch.bfloat16 if each and result_type == torch.float32 else result_type for each in is_quantized
    )

    tokens = math.prod(x.shape[:-1])
    routing = route(index.reshape(tokens, index.shape[-1]), gate_up.shape[0])
    shares = weights.flatten().gather(0, routing.choices).float().unsqueeze(1)
    if trains:  # the rows of no expert are still computed, and a NaN among them would reach the gradients
        shares = torch.where(routing.tokens.unsqueeze(1) >= 0, shares, 0)
    # Applied before the second product, a share gets its gradient from the gate's backward, so the experts' results
    # need not be kept. f16 lacks the range for that, and a stored scale was chosen for the gate's own result.
    shares_first = second_type != torch.float16 and getattr(down, "input_scale", None) is None

    def gated(h: Tensor, bias: Tensor | None) -> Tensor:
        h = h if bias is None else h + bias
        h = gate(cast(Tensor, operations.cast(h, type_name(first_type))) if trains else h)  # the backward keeps this
        if h.shape[-1] != down.shape[2]:
            raise Error(f"the gate gives {h.shape[-1]} features, but down takes {down.shape[2]}")
        return h * shares if shares_first else h

    def weighted(y: Tensor, bias: Tensor | None) -> Tensor:
        y = y if shares_first else y * shares
        return y if bias is None else y + bias * shares

    rows = x.reshape(tokens, x.shape[-1]).to(first_type)
    h = _Layer(gate_up, gate_up_bias, trains, items).run(rows, routing.tokens, routing, gated, second_type)
    # The gate may have parameters of its own.
    y = _Layer(down, down_bias, trains or h.requires_grad, items).run(h, None, routing, weighted, result_type)
    return combine(y, routing, options_of_a_pass(items)).view(*x.shape[:-1], down.shape[1])
