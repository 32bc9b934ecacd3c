"""Puts the generic operator into the graph."""

import functools
import operator
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._sympy.functions import FloorDiv

from ..._native import Error
from ..._problem import Problem
from ..op import gemm
from ..scalars import words_of_size
from .domains import Shape, shape_of, size_of
from .nodes import Unsupported, is_bundle, is_fusible, is_tensor, is_view, keeps_its_order, name_of, value_of
from .translate import Fusion

_ARITHMETIC = {sympy.Mul: operator.mul, sympy.Add: operator.add, sympy.Pow: operator.pow, FloorDiv: operator.floordiv}


class Insertion:
    """New nodes in front of a product. Nothing reads them until `commit`."""

    def __init__(self, product: Node, fusion: Fusion) -> None:
        self._product = product
        self._graph = product.graph
        self._added: list[Node] = []
        self._replacements: dict[Node, Node] = {}
        try:
            with self._graph.inserting_before(product), value_of(product).fake_mode, enable_python_dispatcher():
                self.call = self._insert(fusion)
        except (Unsupported, Error) as error:
            self.discard()
            raise Unsupported(str(error)) from error

    def _add(self, target: Any, *args: Any, **kwargs: torch.dtype | torch.device) -> Node:
        value = target(*map_arg(args, value_of), **kwargs)
        node = self._graph.call_function(target, args, dict(kwargs))
        node.meta.update({key: self._product.meta[key] for key in ("stack_trace",) if key in self._product.meta})
        node.meta["val"] = value
        self._added.append(node)
        return node

    def _size(self, size: Any) -> Any:
        """A node for a symbolic size, made from the graph's inputs."""
        if isinstance(size, (int, sympy.Integer)):
            return int(size)
        for node in self._graph.find_nodes(op="placeholder"):
            if isinstance(value_of(node), torch.SymInt) and size_of(value_of(node)) == size:
                return node
            if size in shape_of(node):
                return self._add(torch.ops.aten.sym_size.int, node, shape_of(node).index(size))
        if size.func not in _ARITHMETIC:
            raise Unsupported(f"the size {size} cannot be computed")
        return functools.reduce(functools.partial(self._add, _ARITHMETIC[size.func]), map(self._size, size.args))

    def _reshaped(self, node: Node, shape: Shape) -> Node:
        if shape_of(node) == shape:
            return node
        return self._add(torch.ops.aten.reshape.default, node, [self._size(size) for size in shape])

    def _call(self, fusion: Fusion) -> Node:
        tensors = [self._reshaped(*shaped) for shaped in (fusion.a, fusion.b, *fusion.tensors)]
        declaration = fusion.declaration
        inputs = dict(zip(Problem.declare(declaration).inputs, [*tensors, *fusion.scalars], strict=True))
        for name, views in fusion.views.items():
            for view, arguments in views:
                inputs[name] = self._add(view, inputs[name], *arguments)

        # The operator takes no float that is a symbol.
        reals = tuple(
            name for name in declaration.scalars if isinstance(value_of(inputs[name]), (float, torch.SymFloat))
        )
        sizes = tuple(name for name in declaration.scalars if name not in reals)
        for name in reals:
            inputs[name] = self._add(
                torch.ops.aten.full.default, [], inputs[name], dtype=torch.float64, device=value_of(tensors[0]).device
            )
        dynamic = any(isinstance(size, torch.SymInt) for x in tensors[:2] for size in value_of(x).shape)
        options = declaration.options._replace(dynamic=True) if dynamic else declaration.options
        problem = Problem.declare(
            declaration._replace(tensors=declaration.tensors + reals, scalars=sizes, options=options)
        )
        words = [len(sizes), *(word for name in sizes for word in words_of_size(inputs[name]))]
        return self._add(gemm, [inputs[name] for name in problem.inputs if name not in sizes], words, problem.text)

    def _insert(self, fusion: Fusion) -> Node:
        call = self._call(fusion)
        for index, (node, domain) in enumerate(fusion.outputs):
            result = self._add(operator.getitem, call, index)
            if shape_of(result) != domain or value_of(result).dtype != value_of(node).dtype:
                raise Unsupported(f"the epilogue gives {value_of(result)} for {node}")
            self._replacements[node] = self._reshaped(result, shape_of(node))
        return call

    def discard(self) -> None:
        for node in reversed(self._added):
            self._graph.erase_node(node)

    def commit(self) -> None:
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        unread = list(self._replacements)
        while unread:
            node = unread.pop()
            if not node._erased and not node.users and (node is self._product or _is_pure(node)):
                unread += node.all_input_nodes
                self._graph.erase_node(node)
        stable_topological_sort(self._graph)


def _is_pure(node: Node) -> bool:
    known = is_view(node) or is_fusible(node) or is_bundle(node) or (name_of(node) == "full" and is_tensor(node))
    return known and not keeps_its_order(node)
