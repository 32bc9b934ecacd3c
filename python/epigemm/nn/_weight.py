"""A quantised weight as a module, so that its tensors are saved, moved and shared together."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar

import torch
from torch import Tensor

from .._arrays.gathered import Shaped
from .._arrays.nibbles import Int4
from .._arrays.scaled import Scaled
from .._arrays.types import type_name
from .._expression.aten import torch_type
from .._native import Error
from .._quantize.quantize import dequantize, quantize_blocks, tensor_scale_of
from ._schemes import Scheme, name_of, parse_record, record_of, scheme_of

if TYPE_CHECKING:
    from ._product import Product

FLOATS = (torch.bfloat16, torch.float16, torch.float32)

# Quantising keeps several f32 copies of what it is given, so it gets about this many elements at a time.
_SLAB_ELEMENTS = 1 << 20
_OF_ROWS = ("values", "scale", "tensor_scale", "zero")
"""The tensors that describe the weight, and not its input."""
_INTEGERS_BY_BYTES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_Self = TypeVar("_Self", bound="QuantizedWeight")
Device = torch.device | str | int | None


def check_quantizable(weight: Tensor, name: str) -> None:
    if type(weight) not in (Tensor, torch.nn.Parameter):
        raise Error(f"{name} is a {type(weight).__name__}, but only plain tensors can be quantised")
    if weight.dtype not in FLOATS:
        raise Error(f"{name} is {weight.dtype}, but only bf16, f16 and f32 can be quantised")
    if weight.ndim not in (2, 3) or weight.numel() == 0:
        raise Error(
            f"{name} has the shape {tuple(weight.shape)}, but must be a matrix with at least one element, "
            "or one such for each expert"
        )
    # The two reductions allocate nothing, whatever the strides.
    if not weight.is_meta and not (weight.detach().amax().isfinite() & weight.detach().amin().isfinite()):
        raise Error(f"{name} holds NaN or infinity, so it cannot be quantised")


def _stored_type(scheme: Scheme) -> torch.dtype:
    return torch.uint8 if scheme.is_packed else torch_type(scheme.weights)


def _stored_scale_type(scheme: Scheme, dtype: torch.dtype) -> torch.dtype:
    """e8m0 is kept as its bytes, since transformers and some releases of safetensors cannot store the type."""
    if scheme.scales is None:
        return torch.float16 if dtype == torch.float16 else torch.bfloat16
    return torch.uint8 if scheme.scales == "e8m0" else torch_type(scheme.scales)


def _e8m0(codes: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        from ._export import cannot_hold_e8m0, e8m0_as_bf16

        if cannot_hold_e8m0():
            return e8m0_as_bf16(codes)
    return codes.view(torch.float8_e8m0fnu)


def stored_format(record: Tensor) -> tuple[Scheme, tuple[int, ...]]:
    """The scheme and the shape that a weight's `format` holds."""
    return parse_record(bytes(record.flatten().to("cpu", torch.uint8).tolist()))


def _with_the_same_bits(convert: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Where `convert` would put x. Conversions of a module leave integers their type, all but `Module.type`."""
    bits = x.view(_INTEGERS_BY_BYTES[x.element_size()])
    moved = convert(bits)
    if moved is bits:
        return x
    return moved.view(x.dtype) if moved.dtype == bits.dtype else x.to(moved.device)


def _misuse(function: str, weight: str) -> Error:
    return Error(
        f"{function} was given {weight} of a quantised layer, which only that layer can multiply by; "
        "name the layer in quantize_model's skip"
    )


class QuantizedWeight(torch.nn.Module):
    """Stands for a matrix [N, K], or for [experts, N, K]. A new one is all zeros, for `load_state_dict` to fill."""

    __module__ = "epigemm.nn"  # so that a pickle holds the public name

    values: Tensor
    scale: Tensor
    tensor_scale: Tensor | None
    zero: Tensor | None
    order: Tensor | None
    input_scale: Tensor | None
    format: Tensor

    def __init__(
        self, shape: tuple[int, ...], scheme: str | Scheme, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self._scheme = scheme = scheme_of(scheme)
        self.dtype = dtype or torch.get_default_dtype()
        *count, n, k = self._shape = tuple(shape)
        rows, columns = scheme.block
        blocks = *count, -(-n // rows), -(-k // columns) if columns else 1

        def add(name: str, is_used: bool, sizes: tuple[int, ...], element: torch.dtype) -> None:
            self.register_buffer(name, torch.zeros(sizes, dtype=element, device=device) if is_used else None)

        add("values", True, (*count, n, -(-k // 2) if scheme.is_packed else k), _stored_type(scheme))
        add("scale", True, blocks, _stored_scale_type(scheme, self.dtype))
        # An expert's gate and up may each have come with one.
        add("tensor_scale", scheme.tensor_scale, (*count, n) if count else (1,), torch.float32)
        add("zero", scheme.has_zero, blocks, torch.uint8)
        add("order", scheme.reordered, (*count, k), torch.int32)
        add("input_scale", scheme.static, (*count, 1), torch.float32)
        self.register_buffer("format", self._record(device))
        self._products: dict[Hashable, tuple[list[int], Product]] = {}
        """What layers keep from call to call. It holds on to the tensors, so it must go when they do."""

    def _record(self, device: Device) -> Tensor:
        return torch.tensor(list(record_of(self._scheme, self._shape)), dtype=torch.uint8, device=device)

    @classmethod
    def from_float(cls: type[_Self], weight: Tensor, scheme: str | Scheme) -> _Self:
        """Rounds [N, K] or [experts, N, K] to nearest. A meta tensor gives a meta weight."""
        check_quantizable(weight, "the weight")
        result = cls(weight.shape, scheme, weight.device, weight.dtype)
        if not weight.is_meta:
            for expert in itertools.product(*map(range, weight.shape[:-2])):
                result._fill(weight.detach()[expert], expert)
        return result

    def _fill(self, weight: Tensor, expert: tuple[int, ...]) -> None:
        scheme, rows = self._scheme, self._scheme.block[0]
        blocks = max(_SLAB_ELEMENTS // (rows * weight.shape[1]), 1)
        scale = self._typed_scale()[expert]
        if self.tensor_scale is not None:
            largest = float(torch.maximum(weight.amax(), -weight.amin()))
            self.tensor_scale[expert] = tensor_scale_of(largest, scheme.weights, type_name(scale.dtype))
        for index, slab in enumerate(weight.split(blocks * rows)):  # type: ignore[no-untyped-call]
            x = slab if self.tensor_scale is None else slab.float() / self.tensor_scale[expert][:1]
            part = quantize_blocks(x, scheme.weights, scheme.block, type_name(scale.dtype))
            first = index * blocks
            self.values[expert][first * rows :][: len(slab)] = part.values.packed if scheme.is_packed else part.values
            scale[first : first + blocks] = part.scale
            if self.zero is not None:
                self.zero[expert][first : first + blocks] = part.zero

    @classmethod
    def _holding(
        cls: type[_Self], tensors: Mapping[str, Tensor], shape: tuple[int, ...], scheme: Scheme, dtype: torch.dtype
    ) -> _Self:
        """Takes over the tensors, which are named as the buffers are."""
        result = cls(shape, scheme, "meta", dtype)
        stored = {"format": result._record(next(iter(tensors.values())).device), **tensors}
        if stored.keys() != (buffers := dict(result.named_buffers())).keys():
            raise Error(f"it has the tensors {', '.join(stored)}, but {result.scheme} needs {', '.join(buffers)}")
        result._check_stored(stored)
        for name, x in stored.items():
            result.register_buffer(name, x.contiguous())
        return result

    @classmethod
    def _of_experts(cls: type[_Self], experts: Sequence[Sequence["QuantizedWeight"]]) -> _Self:
        """Each expert's parts follow each other along N."""
        first, parts = experts[0][0], [part for expert in experts for part in expert]
        # An expert that met no token in calibration has its columns in order.
        scheme, (n, k) = first._scheme._replace(reordered=any(part._scheme.reordered for part in parts)), first._shape
        if len({(part._scheme._replace(reordered=False), part._shape, part.scale.dtype) for part in parts}) > 1:
            raise Error("its experts, or their gates, are quantised in different ways")
        if len(experts[0]) > 1 and n % scheme.block[0]:
            raise Error(f"its gates have {n} rows, which are not whole blocks of {scheme.block[0]}")

        def stacked(name: str) -> Tensor:
            tensors = [part.get_buffer(name) for part in parts]
            joined = torch.cat([x.expand(n) if name == "tensor_scale" else x for x in tensors])
            return torch.unflatten(joined, 0, (len(experts), -1))

        def of_the_input(name: str, what: str) -> Tensor:
            in_order = torch.arange(k, dtype=torch.int32, device=first.device)
            own = [[in_order if (x := part._buffers[name]) is None else x for part in expert] for expert in experts]
            if not all(torch.equal(x, expert[0]) for expert in own for x in expert):
                raise Error(f"an expert's gate and up must share their input's {what}")
            return torch.stack([expert[0] for expert in own])

        tensors = {name: stacked(name) for name in _OF_ROWS if first._buffers[name] is not None}
        if scheme.reordered:
            tensors["order"] = of_the_input("order", "act-order")
        if scheme.static:
            tensors["input_scale"] = of_the_input("input_scale", "static scale")
        return cls._holding(tensors, (len(experts), len(experts[0]) * n, k), scheme, first.dtype)

    @property
    def scheme(self) -> str:
        return name_of(self._scheme)

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._shape)

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def data(self) -> NoReturn:
        raise Error(
            "the weight of a quantised layer is no tensor to read or update; read its dequantize(), "
            "and merge adapters into the model before it is quantised"
        )

    def _typed_scale(self) -> Tensor:
        return _e8m0(self.scale) if self._scheme.scales == "e8m0" else self.scale

    def operand(self) -> Scaled:
        """A view of the stored [N, K], whose `.T` is a `b`.

        With an `order`, its columns meet `x[..., order]`. A `tensor_scale` is left for the epilogue to multiply by.
        """
        scheme = self._scheme
        values = Int4(self.values, scheme.weights, self._shape[-1], False) if scheme.is_packed else self.values
        return Scaled(values, self._typed_scale(), self.zero, scheme.block)

    def _as_b(self) -> tuple[Shaped, Tensor | None]:
        """With the factor for the sums that is left to the epilogue, if there is one."""
        operand = self.operand().T
        return (
            (operand.values, self.scale.squeeze(-1)) if self._scheme.scales_the_sums else (operand, self.tensor_scale)
        )

    def dequantize(self) -> Tensor:
        """What it stands for, in f32."""
        stored: Tensor = dequantize(self.operand())
        if self.tensor_scale is not None:
            stored *= self.tensor_scale.unsqueeze(-1)
        return stored if self.order is None else stored.take_along_dim(self.order.argsort().unsqueeze(-2), -1)

    def extra_repr(self) -> str:
        return self.scheme

    @classmethod
    def __torch_function__(cls, function: Callable[..., object], *_: object, **__: object) -> NoReturn:
        """Having this also turns away the fast paths of torch.nn, which read their layers' weights themselves."""
        raise _misuse(function.__name__, "the weight")

    def __matmul__(self, _: object) -> NoReturn:
        raise _misuse("@", f"the {self._shape} weight")

    __rmatmul__ = __matmul__

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """Behind `to`, `half`, `cuda` and the like. Another type changes only what the weight says that it is."""
        self._products.clear()
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.device)).dtype
        for name, x in self._buffers.items():
            if x is not None:
                self._buffers[name] = _with_the_same_bits(fn, x)
        if self.format.device.type != "meta":  # `to_empty` keeps no contents
            self._rewrite_record()
        return self

    def _rewrite_record(self) -> None:
        with torch.inference_mode(self.format.is_inference()):
            self.format.copy_(self._record("cpu"))

    def _check_stored(self, stored: Mapping[str, Tensor]) -> None:
        if "format" not in stored:
            raise Error("its format is missing, so the meaning of its tensors is unknown")
        if not stored["format"].is_meta and (found := stored_format(stored["format"])) != (self._scheme, self._shape):
            raise Error(
                f"it is stored as {name_of(found[0])} of shape {found[1]}, "
                f"but the layer is {self.scheme} of shape {self._shape}"
            )
        for name, x in stored.items():
            own, has_any_type = self.get_buffer(name), name == "scale" and self._scheme.scales is None
            if x.dtype not in (FLOATS if has_any_type else [own.dtype]):
                raise Error(f"its {name} is stored as {x.dtype}, but must be {own.dtype}")
            if x.shape != own.shape:
                raise Error(f"its {name} has the shape {tuple(x.shape)}, but must have {tuple(own.shape)}")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: dict[str, object],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        stored = {name: state_dict[prefix + name] for name, _ in self.named_buffers() if prefix + name in state_dict}
        if stored:
            try:
                self._check_stored(stored)
            except Error as error:
                error_msgs.append(f"cannot load the quantised {prefix.removesuffix('.') or 'weight'}: {error}")
                return
            self._products.clear()
            if "scale" in stored:  # or copying would round them
                self.scale = self.scale.to(stored["scale"].dtype)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def __getstate__(self) -> dict[str, object]:
        state: dict[str, object] = super().__getstate__()  # type: ignore[no-untyped-call]
        # `pickle` cannot load PyTorch's FP8 tensors.
        buffers = self._buffers | {"values": self.values.view(torch.uint8)}
        if self._scheme.scales == "e4m3":
            buffers["scale"] = self.scale.view(torch.uint8)
        return state | {"_products": {}, "_scheme": record_of(self._scheme, self._shape), "_buffers": buffers}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._scheme, self._shape = parse_record(vars(self)["_scheme"])
        self._buffers.setdefault("tensor_scale", None)
        self.values = self.values.view(_stored_type(self._scheme))
        if self._scheme.scales == "e4m3":
            self.scale = self.scale.view(torch.float8_e4m3fn)
