"""Before the forward and the backward graph part: small tables of sines and cosines are saved.

The partitioner counts only bytes, and would have the backward work out a rotary embedding's for every head.
"""

import math
from collections.abc import Callable

import torch
from torch.fx import Graph, Node

from ..shapes import hint
from . import dependence, joint, nodes

_COSTLY = ("sin", "cos")
_LEAST_READINGS = 8  # of each element


def _elements(node: Node) -> int:
    return math.prod(map(hint, nodes.value_of(node).shape)) if nodes.is_tensor(node) else 0


def save_tables(graph: Graph, backward: set[Node], is_ours: Callable[[torch.device], bool]) -> None:
    for start in graph.nodes:
        if nodes.name_of(start) not in _COSTLY or start in backward or not is_ours(nodes.value_of(start).device):
            continue
        for node in dependence.fused_readers(start) - backward:
            if nodes.is_view(node) or joint.is_checkpointed(node) or not 0 < _elements(node) <= _elements(start):
                continue
            readers = backward.intersection(nodes.readers_of(node))
            if any(nodes.is_fusible(x) and _elements(x) >= _LEAST_READINGS * _elements(start) for x in readers):
                joint.save(node)
