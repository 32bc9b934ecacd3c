"""In a backward, a call writes its results over saved tensors that only it reads, as Inductor's own kernels do.

A backward begins with all that the forward saved, so its first results decide the peak of a training step.
"""

from typing import cast

import torch
from torch._inductor.utils import get_donated_idxs
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from ..._problem import Problem
from . import nodes
from .domains import elements, shape_of

_HOMES = "epigemm_homes"


def donated_places() -> tuple[int, ...]:
    """Among a backward's inputs, those that nothing outside the graph will read again. `retain_graph` leaves none."""
    return tuple(get_donated_idxs() or ())


def _storage(node: Node) -> StorageWeakRef | None:
    value = nodes.value_of(node)
    if not nodes.is_tensor(node) or value.layout != torch.strided:
        return None
    return StorageWeakRef(value.untyped_storage())  # type: ignore[no-untyped-call]


def _is_donated(node: Node) -> bool:
    """Not if it was saved along with a view of it."""
    inputs = node.graph.find_nodes(op="placeholder")
    if node not in inputs or inputs.index(node) not in donated_places():
        return False
    storage = _storage(node)
    return all(other is node or each != storage for other in inputs if (each := _storage(other)))


def _is_free_after(call: Node, node: Node) -> bool:
    source = nodes.past_views(node)
    if set(nodes.readers_of(source)) != {call} or elements(shape_of(node)) != elements(shape_of(source)):
        return False
    return sum(nodes.past_views(x) is source for x in cast(list[Node], call.args[0])) == 1 and _is_donated(source)


def _are_alike(x: Node, y: Node) -> bool:
    return (shape_of(x), nodes.dtype_of(x)) == (shape_of(y), nodes.dtype_of(y)) and is_contiguous_or_false(
        nodes.value_of(x)
    )


def choose_homes(call: Node) -> None:
    problem, tensors = Problem.parse(cast(str, call.args[-1])), cast(list[Node], call.args[0])
    inputs = [problem.inputs.index(name) for name in problem.declaration.tensors]
    homes: dict[int, int] = {}
    for result in sorted(user for user in call.users if nodes.is_marked(user, nodes.Mark.ELEMENTWISE)):
        alike = (place for place in inputs if place not in homes.values() and _are_alike(tensors[place], result))
        if free := [place for place in alike if _is_free_after(call, tensors[place])]:
            homes[cast(int, result.args[1])] = free[0]
    if homes:
        # The library must see that an input's sizes are accum's, and may not if it meets other values first.
        pins = "".join(f"{name} = _expand({name}, accum); " for name in (problem.inputs[x] for x in homes.values()))
        pinned = problem.declaration._replace(epilogue=pins + problem.declaration.epilogue)
        call.update_arg(len(call.args) - 1, Problem.declare(pinned).text)
        call.meta[_HOMES] = homes


def homes_of(call: Node) -> dict[int, int]:
    """By the number of a result, that of the tensor which it replaces. Later passes may have added readers."""
    homes: dict[int, int] = call.meta.get(_HOMES, {})
    tensors = cast(list[Node], call.args[0])
    return {result: place for result, place in homes.items() if _is_free_after(call, tensors[place])}
