"""Finds in Dynamo's graph the way from a linear layer to a cross-entropy. It changes nothing."""

import enum
import inspect
import math
import operator
from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true

from .settings import OPERAND_TYPES


class Kind(enum.Enum):
    PRODUCT = ("linear", "matmul", "mm")
    MULTIPLY = ("mul", "multiply")
    DIVIDE = ("truediv", "div", "divide", "true_divide")
    TANH = ("tanh",)
    CONVERT = ("float", "bfloat16", "to", "type", "contiguous")
    RESHAPE = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
    SLICE = ("getitem",)
    PERMUTE = ("transpose", "permute", "movedim")
    QUESTION = ("size", "dim", "numel", "stride", "storage_offset")
    LOSS = ("cross_entropy",)


ARITHMETIC = (Kind.MULTIPLY, Kind.DIVIDE, Kind.TANH)
REORDERING = (Kind.SLICE, Kind.PERMUTE)
_KINDS = {name: kind for kind in Kind for name in kind.value}


def kind_of(node: Node) -> Kind | None:
    """An operator that has one writes to none of its arguments."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    is_known = node.op == "call_method" or any(getattr(x, name, None) is node.target for x in (torch, F, operator))
    return _KINDS.get(name) if is_known and "out" not in node.kwargs else None


def example_of(value: object) -> object:
    return value.meta.get("example_value") if isinstance(value, Node) else value


def tensor_of(node: Node) -> Tensor:
    return cast(Tensor, example_of(node))


def is_tensor(value: object) -> bool:
    return isinstance(example_of(value), Tensor)


def constant(value: object) -> float | None:
    """A symbolic number becomes a constant of the graph."""
    example = example_of(value)
    if isinstance(example, (torch.SymInt, torch.SymFloat)):
        return guard_scalar(example) if example.node.has_hint() else None
    return example if isinstance(example, (int, float)) else None


def source_of(step: Node) -> Node | None:
    """Its only tensor."""
    tensors = [x for x in step.args if is_tensor(x)]
    is_first = bool(tensors) and (tensors[0] is step.args[0] or kind_of(step) is Kind.MULTIPLY)
    return (
        cast(Node, tensors[0]) if is_first and len(tensors) == sum(map(is_tensor, step.all_input_nodes)) == 1 else None
    )


class Route(NamedTuple):
    nodes: list[Node]
    """The product, and each step from there to the loss's input."""
    loss: Node

    @property
    def arguments(self) -> Mapping[str, object]:
        """The loss's, by name."""
        bound = inspect.signature(F.cross_entropy).bind(*self.loss.args, **self.loss.kwargs)
        bound.apply_defaults()
        return bound.arguments

    @property
    def is_linear(self) -> bool:
        """Or else the weight is [width, words]."""
        return self.nodes[0].target is F.linear

    @property
    def operands(self) -> list[Node]:
        """x, the weight, and the bias if there is one."""
        return [x for x in (*self.nodes[0].args, self.nodes[0].kwargs.get("bias")) if isinstance(x, Node)]

    @property
    def logits_at(self) -> int:
        """The place of the last node that computes."""
        return max(place for place, node in enumerate(self.nodes) if kind_of(node) in (Kind.PRODUCT, *ARITHMETIC))

    def keeps_order(self, last: int) -> bool:
        """Whether the node at that place has all the product's elements, in their order."""
        return not any(kind_of(node) in REORDERING for node in self.nodes[: last + 1])


def route_to(loss: Node) -> Route | None:
    route = Route([], loss)
    node = cast(Node | None, route.arguments["input"])
    while node is not None and is_tensor(node) and (kind := kind_of(node)) not in (None, Kind.LOSS):
        route.nodes.insert(0, node)
        if kind is Kind.PRODUCT:
            is_layer = len(node.args) >= 2 and all(map(is_tensor, route.operands))
            return route if is_layer and tensor_of(route.operands[1]).ndim == 2 else None
        node = source_of(node)
    return None


def scale_and_cap(route: Route) -> tuple[float, float | None] | None:
    """As `Settings` has them. None if the steps compute something else."""
    factors = [1.0]  # before each tanh, and after the last
    for step in route.nodes:
        kind = kind_of(step)
        if kind is Kind.TANH:
            factors.append(1.0)
        elif kind in ARITHMETIC:
            number = constant(next(x for x in step.args if not is_tensor(x))) if len(step.args) == 2 else None
            if not number or step.kwargs:
                return None
            factors[-1] *= number if kind is Kind.MULTIPLY else 1 / number
    limits = torch.finfo(torch.float32)
    if len(factors) > 2 or not all(limits.tiny <= abs(x) <= limits.max for x in (*factors, math.prod(factors))):
        return None
    return factors[0], factors[1] if len(factors) == 2 else None


def _axis_after(step: Node, axis: int) -> int | None:
    """Where the step leaves the words. None if it does not keep them whole and apart from the tokens."""
    before, after, kind = tensor_of(cast(Node, source_of(step))), tensor_of(step), kind_of(step)
    if after.dtype not in OPERAND_TYPES or after.device != before.device:
        return None
    if kind is Kind.PERMUTE:
        if len(step.all_input_nodes) > 1:
            return None
        probe = torch.empty([2 if each == axis else 1 for each in range(before.ndim)], device="meta")
        call = getattr(Tensor, step.target) if isinstance(step.target, str) else step.target
        return list(call(probe, *step.args[1:], **step.kwargs).shape).index(2)
    if kind not in (Kind.RESHAPE, Kind.SLICE):
        return axis
    if axis != before.ndim - 1 or after.ndim == 0 or after.dtype != before.dtype:
        return None
    is_same_axis = kind is Kind.RESHAPE or (
        after._is_view() and statically_known_true(after.stride(-1) == before.stride(-1))
    )
    return after.ndim - 1 if is_same_axis and statically_known_true(after.shape[-1] == before.shape[-1]) else None


def classes_are_words(route: Route) -> bool:
    """Whether the loss's axis of classes, which is 1, is the product's last."""
    axis: int | None = tensor_of(route.nodes[0]).ndim - 1
    for step in route.nodes[1:]:
        axis = None if axis is None else _axis_after(step, axis)
    return axis == 1
