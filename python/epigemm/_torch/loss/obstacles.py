"""Why a route must stay as it is. Dynamo's graph is not functional, and has no gradients yet."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ..shapes import hint
from .routes import Kind, Route, classes_are_words, constant, example_of, kind_of, scale_and_cap, tensor_of
from .settings import REDUCTIONS

_TYPES = (torch.float32, torch.bfloat16)  # f16 logits overflow in eager, and would not in an epilogue
_LABEL_TYPES = (torch.int64, torch.uint8)


def other_readers(route: Route) -> Iterator[tuple[int, Node]]:
    """Each with the place of the node whose contents it reads."""
    for place, node in enumerate(route.nodes):
        others = (x for x in node.users if x not in (*route.nodes, route.loss) and kind_of(x) is not Kind.QUESTION)
        yield from ((place, reader) for reader in others)


def returned_with_gradient(route: Route) -> list[int]:
    places = (place for place, reader in other_readers(route) if reader.op == "output")
    return [place for place in places if tensor_of(route.nodes[place]).requires_grad]


def _tensors_in(node: Node) -> list[Tensor]:
    return [x for x in tree_leaves(example_of(node)) if isinstance(x, Tensor)]


def _storages_of(node: Node) -> set[StorageWeakRef]:
    storages = (x.untyped_storage() for x in _tensors_in(node) if x.layout == torch.strided)
    return set(map(StorageWeakRef, storages))


def _of_types(route: Route) -> str:
    arguments = route.arguments
    nodes = [*route.operands, *route.nodes, route.loss, *route.loss.all_input_nodes]
    tensors = [x for node in nodes for x in _tensors_in(node)]
    if any(type(x) is not FakeTensor or x.layout != torch.strided for x in tensors):
        return "its tensors are not plain ones"
    if any(free_unbacked_symbols(x) or hint(x.numel()) == 0 for x in tensors):
        return "its sizes are 0, or depend on data"
    if tensor_of(cast(Node, arguments["target"])).dtype not in _LABEL_TYPES:
        return "its target holds probabilities"
    if any(x.is_floating_point() and x.dtype not in _TYPES for x in tensors):
        return "it has values that are neither bf16 nor f32"
    if any(tensor_of(bias).shape != tensor_of(route.nodes[0]).shape[-1:] for bias in route.operands[2:]):
        return "its bias is not one value for each word"
    has_old_arguments = arguments["size_average"] is not None or arguments["reduce"] is not None
    numbers = [constant(arguments[name]) for name in ("ignore_index", "label_smoothing")]
    if has_old_arguments or arguments["reduction"] not in REDUCTIONS or None in numbers:
        return "it has deprecated arguments, or ones that depend on data"
    return ""


def _of_steps(route: Route) -> str:
    if scale_and_cap(route) is None:
        return "the logits meet more than constant factors and one tanh"
    if not classes_are_words(route):
        return "a view cuts the words, or mixes them with the tokens"
    if len({tensor_of(node).requires_grad for node in (*route.nodes, route.loss)}) > 1:
        return "grad mode changes on the way to it"
    return ""


def _of_readers(route: Route) -> str:
    """The loss's operator can store the logits, but takes no gradient for them."""
    for place, reader in other_readers(route):
        is_stored = place >= route.logits_at and route.keeps_order(route.logits_at)
        if not is_stored or not tensor_of(route.nodes[0]).is_contiguous() or reader < route.loss:
            return f"{reader.name} reads the logits before the loss does, or before their last factor"
        if str(getattr(reader.target, "__name__", reader.target)).endswith("_"):
            return f"{reader.name} changes the logits"
        results = _tensors_in(reader)
        may_pass_a_gradient = reader.op != "output" and (not results or any(x.requires_grad for x in results))
        if may_pass_a_gradient and tensor_of(route.nodes[place]).requires_grad:
            return f"{reader.name} differentiates the logits too"
    returned = returned_with_gradient(route)
    if len(returned) > 1 or not all(map(route.keeps_order, returned)):
        return "the logits are returned twice, or in another order"
    return ""


def _of_writes(route: Route) -> str:
    """The operands are now read at the loss, and for returned logits also after the graph has ended."""
    operands = set().union(*map(_storages_of, route.operands))
    last = None if returned_with_gradient(route) else route.loss
    node = route.nodes[0]
    while (node := node.next) is not last and node.op != "output":
        if kind_of(node) is None and any(operands & _storages_of(x) for x in node.all_input_nodes):
            return f"{node.name} may write to the layer's operands"
    return ""


def obstacle_to(route: Route) -> str:
    """Empty if there is none."""
    return _of_types(route) or _of_steps(route) or _of_readers(route) or _of_writes(route)
