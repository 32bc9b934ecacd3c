"""Puts the generic operator into the graph."""

import operator
from typing import cast

import torch
from torch.fx import Node

from ..._native import Error
from ..._problem import Problem
from ..op import gemm
from ..scalars import words_of_size
from .domains import Domain, memory_order, shape_of, sorting_order
from .edit import Edit, erase_unread
from .nodes import Unsupported, value_of
from .translate import Fusion


class Insertion:
    """New nodes in front of the products. Nothing reads them until `commit`."""

    def __init__(self, products: list[Node], fusion: Fusion) -> None:
        self._products = products
        calls = (node for product in products for node in product.all_input_nodes if node.target is gemm)
        self._replaced = [*products, *calls]
        self._edit = Edit(min(products))
        self._replacements: dict[Node, Node] = {}
        try:
            self.call = self._insert(fusion)
        except (Unsupported, Error) as error:
            self.discard()
            raise Unsupported(str(error)) from error

    def _input(self, node: Node, domain: Domain) -> Node:
        if not domain.is_permuted:
            return self._edit.reshaped(node, domain.sizes)
        return self._edit.permuted(self._edit.reshaped(node, domain.permuted_sizes), sorting_order(domain.order))

    def _inputs(self, fusion: Fusion) -> dict[str, Node]:
        """The tensors, by name. The operator takes no float that is a symbol, so such a scalar becomes one too."""
        inputs = {name: self._input(*placed) for name, placed in fusion.tensors.items()}
        for name, views in fusion.views.items():
            for view, arguments in views:
                inputs[name] = self._edit.add(view, inputs[name], *arguments)
        device = value_of(self._products[0]).device
        for name, scalar in fusion.scalars.items():
            if isinstance(value_of(scalar), (float, torch.SymFloat)):
                inputs[name] = self._edit.add(
                    torch.ops.aten.full.default, [], scalar, dtype=torch.float64, device=device
                )
        return inputs

    def _call(self, fusion: Fusion) -> Node:
        inputs, declaration = self._inputs(fusion), fusion.declaration
        reals = tuple(name for name in fusion.scalars if name in inputs)
        sizes = tuple(name for name in fusion.scalars if name not in inputs)
        words: list[object] = [word for name in sizes for word in words_of_size(fusion.scalars[name])]
        operands = [self._input(*placed) for placed in fusion.operands]
        dynamic = any(isinstance(size, torch.SymInt) for x in operands for size in value_of(x).shape)
        options = declaration.options._replace(dynamic=True) if dynamic else declaration.options
        problem = Problem.declare(
            declaration._replace(tensors=declaration.tensors + reals, scalars=sizes, options=options)
        )
        inputs.update(zip(problem.inputs, operands, strict=False))
        if fusion.earlier:
            tensors, (_, *earlier_words), _ = cast(tuple[list[Node], list[object], str], fusion.earlier.call.args)
            inputs.update(zip(fusion.earlier.problem.inputs, tensors, strict=False))
            problem, words = fusion.earlier.problem.append(problem), [*earlier_words, *words]
        count = len(problem.declaration.scalars)
        arguments = [inputs[name] for name in problem.inputs[: len(problem.inputs) - count]]
        return self._edit.add(gemm, arguments, [count, *words], problem.text)

    def _insert(self, fusion: Fusion) -> Node:
        call = self._call(fusion)
        for index, (node, domain) in enumerate(fusion.outputs):
            result = self._edit.add(operator.getitem, call, index)
            order = memory_order(node)
            if shape_of(result) != domain.sizes or value_of(result).dtype != value_of(node).dtype:
                raise Unsupported(f"the epilogue gives {value_of(result)} for {node}")
            packed = self._edit.reshaped(result, tuple(shape_of(node)[dim] for dim in order))
            self._replacements[node] = self._edit.permuted(packed, sorting_order(order))
        return call

    def discard(self) -> None:
        self._edit.undo()

    def commit(self) -> None:
        for old, new in self._replacements.items():
            old.replace_all_uses_with(new)
        self._edit.settle()
        erase_unread([*self._replaced, *self._replacements])
