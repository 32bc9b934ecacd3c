"""Before the forward and the backward graph part: a dropout's mask becomes a function of its seed alone.

Any kernel on either side can then draw the mask for itself, be it ours or Inductor's, and only the seed is saved.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import torch
from torch._inductor import inductor_prims
from torch.fx import Graph, Node

from ..mask import dropout_mask
from . import dependence, joint, nodes
from .edit import Edit, erase_unread

# What rand_like puts between the numbers and their comparison.
_ARRANGEMENTS = ("permute", "clone")
_CONVERSION = "convert_element_type"


class _Dropout(NamedTuple):
    numbers: Node
    arrangements: list[Node]
    comparison: Node
    p: float


def _only_reader(node: Node) -> Node | None:
    """Any other would see numbers that do not fit the mask."""
    return next(iter(node.users)) if len(node.users) == 1 else None


def _dropout_from(numbers: Node) -> _Dropout | None:
    _, seed, distribution, *_ = nodes.arguments_of(numbers).values()
    # With align_random_eager the seed is another node, and the numbers must be eager's.
    if distribution != "rand" or seed.target is not inductor_prims.lookup_seed:
        return None
    between, reader = [], _only_reader(numbers)
    while reader and nodes.name_of(reader) in (*_ARRANGEMENTS, _CONVERSION) and dependence.is_floating(reader):
        between.append(reader)
        reader = _only_reader(reader)
    p = reader.args[1] if reader and nodes.name_of(reader) == "gt" else None
    if reader is None or not isinstance(p, float) or not 0 < p < 1:
        return None
    return _Dropout(numbers, [node for node in between if nodes.name_of(node) != _CONVERSION], reader, p)


def _dropouts(graph: Graph) -> Iterator[_Dropout]:
    """Under fallback_random Inductor makes no such numbers."""
    return filter(None, map(_dropout_from, graph.find_nodes(op="call_function", target=inductor_prims.random)))


def _replace(dropout: _Dropout) -> None:
    shape, lookup = dropout.numbers.args[0], cast(Node, dropout.numbers.args[1])
    seeds, index = lookup.args
    edit = Edit(dropout.comparison)
    # Inductor's own lookup would take a kernel to hand the seed to ours.
    added = [edit.add(torch.ops.aten.select.int, seeds, 0, index)]
    added.append(edit.add(dropout_mask, added[-1], shape, dropout.p))
    for node in dropout.arrangements:
        added.append(edit.copy(node, {nodes.viewed(node): added[-1]}))
    for node in added:
        # What passes from one checkpoint to a later one is saved.
        node.meta["ac_graph_id"] = dropout.comparison.meta.get("ac_graph_id", 0)
        joint.recompute(node)
    joint.save(cast(Node, seeds))
    dropout.comparison.replace_all_uses_with(added[-1])
    erase_unread([dropout.comparison, dropout.numbers, lookup])


def draw_masks_from_seeds(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    for dropout in _dropouts(graph):
        if is_ours(nodes.value_of(dropout.numbers).device):
            _replace(dropout)
