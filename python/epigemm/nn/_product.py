"""x times a quantised weight. torch.compile traces this file."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._arrays.scaled import Scaled
from .._call.binding import Inputs, Settings
from .._call.gemm import gemm
from .._native import Error
from .._torch.autograd import refuse_tangents
from .._torch.packing import pack
from . import _activations
from ._weight import QuantizedWeight

Options = tuple[tuple[str, object], ...]
"""The items of `gemm`'s."""
_Run = Callable[[object, object, Inputs, None, None, Settings, None], object]

_OUTPUT_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
# The others choose among a product's kernels.
_OPTIONS_OF_A_PASS = ("target", "debug")


def _by_gemm(a: object, b: object, inputs: Inputs, out: None, stream: None, settings: Settings, first: None) -> object:
    """What `_native.run` does for plain tensors that nothing watches."""
    if isinstance(settings, str):
        return gemm(a, b, settings, **inputs)
    return gemm(a, b, settings[0], options=dict(settings[2:]), **inputs)


def _settings(text: str, options: Options) -> Settings:
    return (text, None, *options) if options else text


def options_of_a_pass(options: Options) -> Options:
    return tuple(item for item in options if item[0] in _OPTIONS_OF_A_PASS)


def epilogue_of(value: str, has_sb: bool, has_bias: bool, dtype: torch.dtype) -> str:
    value += (" * sb" if has_sb else "") + (" + bias" if has_bias else "")
    return f"cast({value}, {_OUTPUT_TYPES[dtype]})"


class Product:
    """All that does not change from call to call: the views of the weight, and the epilogues."""

    def __init__(self, weight: QuantizedWeight, dtype: torch.dtype, has_bias: bool, options: Options) -> None:
        """`dtype` is the result's."""
        scheme = weight._scheme
        self.activations, self.block = scheme.activations, scheme.activation_block
        self.powers_of_two, self.width = scheme.powers_of_two, weight._shape[-1]
        self.order, self.input_scale = weight.order, weight.input_scale
        self.b, sb = weight._as_b()
        self.inputs: Inputs = {} if sb is None else {"sb": sb}

        value = "accum * sa" if self.activations and not self.block else "accum"
        self.settings = _settings(epilogue_of(value, sb is not None, has_bias, dtype), options)
        self.quantizing: Settings | None = None
        """None where the compiler is left to do it."""
        # Inductor's code for the CPU leaves a short last block unwritten.
        has_short_block = self.block is not None and self.width % self.block != 0
        if self.activations and (has_short_block or not torch.compiler.is_dynamo_compiling()):
            self.quantizing = _settings(_activations.text_of(scheme, self.width), options_of_a_pass(options))
            # An epilogue that does not read accum computes no product, but a call needs operands.
            self.unused = weight.values.new_empty((1, 1), dtype=torch.int8)

    def run(self, x: Tensor, bias: Tensor | None, run: _Run = _by_gemm) -> Tensor:
        if self.block and x.ndim == 1:  # a scaled operand is a matrix
            return self.run(x.unsqueeze(0), bias, run).squeeze(0)
        inputs = self.inputs.copy()
        if bias is not None:
            inputs["bias"] = bias
        if self.order is not None:
            x = _reordered(x, self.order)
        a: object
        if self.activations is None:
            a = x.bfloat16() if x.dtype is torch.float32 else x
        else:
            scale = self.input_scale
            if self.quantizing is None:
                a, scale = _activations.by_operators(x, self.activations, self.block, self.powers_of_two, scale)
            elif scale is None:
                _check_width(x, self.width)
                a, scale = run(self.unused, self.unused, {"x": x}, None, None, self.quantizing, None)  # type: ignore[misc]
            else:
                a = run(self.unused, self.unused, {"x": x, "scale": scale}, None, None, self.quantizing, None)
            if self.block:
                a = Scaled(a, scale, None, (1, self.block))
            else:
                inputs["sa"] = scale
        return run(a, self.b, inputs, None, None, self.settings, None)  # type: ignore[return-value]


def _check_width(x: Tensor, width: int) -> None:
    if x.shape[-1:] != (width,):
        raise Error(f"the input has the shape {tuple(x.shape)}, but the layer takes {width} features")


def _reordered(x: Tensor, order: Tensor) -> Tensor:
    _check_width(x, order.shape[0])
    return x.index_select(-1, order)


def result_type(weight: QuantizedWeight | Tensor, of_input: torch.dtype) -> torch.dtype:
    """A model of 16 bits keeps a layer in f32 where its results would overflow, as T5 does."""
    if of_input not in _OUTPUT_TYPES:
        raise Error(f"the input of a quantised layer must be bf16, f16 or f32, not {of_input}")
    return torch.float32 if weight.dtype == torch.float32 else of_input


def autocast_type(x: Tensor) -> torch.dtype | None:
    device = x.device.type
    return torch.get_autocast_dtype(device) if device in ("cpu", "cuda") and torch.is_autocast_enabled(device) else None


def known_product(weight: QuantizedWeight, dtype: torch.dtype, has_bias: bool, options: Options) -> Product:
    """For plain tensors that nothing watches. In decoding the host sets the pace."""
    key = dtype, has_bias, options
    # Views follow what is written into a tensor, but not a change of its memory or of the module's buffers.
    addresses = [each.data_ptr() for each in weight._buffers.values() if each is not None]
    known = weight._products.get(key)
    if known is None or known[0] != addresses:
        if known is not None:
            weight._products.clear()
        known = weight._products[key] = addresses, Product(weight, result_type(weight, dtype), has_bias, options)
    return known[1]


def _straight_through(
    result: Tensor, x: Tensor, weight: QuantizedWeight, bias: Tensor | None, options: Options
) -> Tensor:
    """Gives the result the gradients that it would have if x had not been quantised."""
    if x.ndim == 1:
        return _straight_through(result.unsqueeze(0), x.unsqueeze(0), weight, bias, options).squeeze(0)
    a = x if weight.order is None else _reordered(x, weight.order)
    inputs: Inputs = {name: each for name, each in (("sb", weight.tensor_scale), ("bias", bias)) if each is not None}
    text = epilogue_of("accum", "sb" in inputs, "bias" in inputs, result.dtype)
    tensors, _, problem = pack(a, weight.operand().T, text, inputs, None, options)
    passed: Tensor = torch.ops.epigemm.straight_through.default(result, tensors, problem)
    return passed


def multiply(x: Tensor, weight: QuantizedWeight, bias: Tensor | None, options: Options) -> Tensor:
    """By way of the operators, which PyTorch's tools see."""
    dtype, scheme = result_type(weight, x.dtype), weight._scheme
    if (narrow := autocast_type(x)) is not None:
        dtype = narrow
        x = x if scheme.activations else x.to(dtype)
    product = Product(weight, dtype, bias is not None, options)
    if not scheme.activations:  # gemm has this product's gradients
        return product.run(x, bias)

    sources = [x] if bias is None else [x, bias]
    needs_gradient = torch.is_grad_enabled() and any([each.requires_grad for each in sources])  # noqa: C419
    # An exported program may be run with gradients later. In other tracers' graphs gemm itself refuses them.
    if not needs_gradient and not torch.compiler.is_exporting():
        return product.run(x, bias)
    if not torch.compiler.is_dynamo_compiling():
        refuse_tangents(sources)
    result = product.run(x.detach(), None if bias is None else bias.detach())
    return _straight_through(result, x, weight, bias, options)
