"""Changes to a graph that can be taken back."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.node import Argument, map_arg
from torch.utils._sympy.functions import FloorDiv

from .domains import Shape, shape_of, size_of
from .nodes import (
    Unsupported,
    dtype_of,
    is_bundle,
    is_constant,
    is_fusible,
    is_view,
    keeps_its_order,
    value_of,
    viewed,
)
from .steps import is_reshape

_ARITHMETIC = {sympy.Mul: operator.mul, sympy.Add: operator.add, sympy.Pow: operator.pow, FloorDiv: operator.floordiv}
_INHERITED = ("stack_trace", "partitioner_tag")
_OF_CHECKPOINTS = ("recompute", "ac_graph_id")


def _is_pure(node: Node) -> bool:
    known = is_view(node) or is_fusible(node) or is_bundle(node) or is_constant(node)
    return known and not keeps_its_order(node)


def erase_unread(nodes: Iterable[Node]) -> None:
    """Those of the nodes that nothing reads, whatever they are, and all that is pure and served only them."""
    unread = list(nodes)
    doomed = set(unread)
    while unread:
        node = unread.pop()
        if not node._erased and not node.users and (node in doomed or _is_pure(node)):
            unread += node.all_input_nodes
            node.graph.erase_node(node)


class Edit:
    """New nodes go in front of `place`."""

    def __init__(self, place: Node) -> None:
        self._place = place
        self._added: list[Node] = []
        self._former: list[tuple[Node, tuple[Argument, ...], dict[str, Argument]]] = []

    def add(self, target: Callable[..., object], *args: Any, **kwargs: Any) -> Node:
        with value_of(self._place).fake_mode, enable_python_dispatcher():
            value = target(*map_arg(args, value_of), **map_arg(kwargs, value_of))
        with self._place.graph.inserting_before(self._place):
            node = self._place.graph.call_function(target, args, kwargs)
        node.meta.update({key: self._place.meta[key] for key in _INHERITED if key in self._place.meta})
        node.meta["val"] = value
        self._added.append(node)
        return node

    def copy(self, node: Node, replacements: dict[Node, Node]) -> Node:
        args, kwargs = map_arg((node.args, node.kwargs), lambda operand: replacements.get(operand, operand))
        assert callable(node.target)
        return self.add(node.target, *args, **kwargs)

    def _size(self, size: Any) -> Any:
        """A node for a symbolic size, made from the graph's inputs."""
        if isinstance(size, (int, sympy.Integer)):
            return int(size)
        for node in self._place.graph.find_nodes(op="placeholder"):
            if isinstance(value_of(node), torch.SymInt) and size_of(value_of(node)) == size:
                return node
            if size in shape_of(node):
                return self.add(torch.ops.aten.sym_size.int, node, shape_of(node).index(size))
        if size.func not in _ARITHMETIC:
            raise Unsupported(f"the size {size} cannot be computed")
        return functools.reduce(functools.partial(self.add, _ARITHMETIC[size.func]), map(self._size, size.args))

    def reshaped(self, node: Node, shape: Shape) -> Node:
        """An earlier form of the node is taken if it has the shape: a reshape from it may have been a copy."""
        form = node
        while shape_of(form) != shape and is_reshape(form) and dtype_of(viewed(form)) == dtype_of(node):
            form = viewed(form)
        if shape_of(form) == shape:
            return form
        return self.add(torch.ops.aten.reshape.default, node, [self._size(size) for size in shape])

    def empty_like(self, node: Node) -> Node:
        sizes, value = [self._size(size) for size in shape_of(node)], value_of(node)
        return self.add(torch.ops.aten.empty.memory_format, sizes, dtype=value.dtype, device=value.device)

    def positions(self, length: int | sympy.Expr, device: torch.device) -> Node:
        iota, count = torch.ops.prims.iota.default, self._size(length)
        return self.add(iota, count, start=0, step=1, dtype=torch.int64, device=device, requires_grad=False)

    def checked(self, index: Node, length: int | sympy.Expr) -> Node:
        """Looking the entries up wraps those that are negative, and fails for those out of range, as PyTorch does."""
        return self.add(torch.ops.aten.index.Tensor, self.positions(length, value_of(index).device), [index])

    def permuted(self, node: Node, dims: tuple[int, ...]) -> Node:
        return node if dims == tuple(sorted(dims)) else self.add(torch.ops.aten.permute.default, node, list(dims))

    def converted(self, node: Node, dtype: torch.dtype) -> Node:
        conversion = torch.ops.prims.convert_element_type.default
        return node if value_of(node).dtype == dtype else self.add(conversion, node, dtype)

    def rewire(self, reader: Node, old: Node, new: Node) -> None:
        """What is then left unread reads nothing either, so that it keeps no value alive."""
        self._former.append((reader, reader.args, dict(reader.kwargs)))
        reader.replace_input_with(old, new)
        unread = [old]
        while unread:
            node = unread.pop()
            if not node.users and node.all_input_nodes and _is_pure(node):
                unread += node.all_input_nodes
                self._former.append((node, node.args, dict(node.kwargs)))
                node.args, node.kwargs = (), {}

    def settle(self) -> None:
        """Delays each new node until what it reads is there, and their readers likewise. The rest keep their order.

        This looks no further than it must: sorting the whole graph for each call takes quadratic time.
        """
        start = cursor = self._added[0].prev
        settled: set[Node] = set()
        waiting: dict[Node, list[Node]] = {}
        following = start.next
        while waiting or self._added[-1] not in settled:
            assert following.op != "root", "the graph has a cycle"
            pending, following = [following], following.next
            while pending:
                node = pending.pop()
                if missing := [x for x in node.all_input_nodes if x > start and x not in settled]:
                    waiting.setdefault(missing[-1], []).append(node)
                    continue
                if cursor.next is not node:
                    cursor.append(node)
                settled.add(cursor := node)
                pending += reversed(waiting.pop(node, ()))

    def join_checkpoint(self) -> None:
        """The new nodes are computed again in the backward, if the place is."""
        for node in self._added:
            node.meta.update({key: self._place.meta[key] for key in _OF_CHECKPOINTS if key in self._place.meta})

    def keep(self) -> None:
        erase_unread(node for node, _, _ in self._former if not node.args)
        erase_unread(self._added)

    def undo(self) -> None:
        for node, args, kwargs in reversed(self._former):
            node.args, node.kwargs = args, kwargs
        for node in reversed(self._added):
            node.graph.erase_node(node)
