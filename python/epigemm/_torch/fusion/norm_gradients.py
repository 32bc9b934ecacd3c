"""The backward of products whose norm is deferred. It is rewritten before the forward and the backward graph part.

With y = (x * g * r) @ w, and r a factor for each row:
- w's gradient is (x * g).T @ (dy * r), so the forward saves the operand that it stores anyway, and not the norm.
- The norm's gradient needs each row's sum of (dy @ w.T) * x * g * r, which is that of dy * y. Where the kernel that
  makes dy reads y, it leaves those sums, and the rest of the norm's gradient is elementwise.
"""

import collections
import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from . import dependence, joint, nodes, norms
from .domains import elements, shape_of
from .edit import Edit, erase_unread
from .nodes import Mark, Unsupported
from .pointwise import WIDE_FLOATS
from .products import Product, product_of
from .steps import is_reshape

aten = torch.ops.aten


class _Layer(NamedTuple):
    forward: Product
    of_input: Product
    of_weight: Product | None
    """None if the weight is frozen."""

    @property
    def gradient(self) -> Node:
        return self.of_input.a


def _transposes(node: Node) -> Iterator[Node]:
    return (user for user in node.users if nodes.name_of(user) == "permute" and user.args[1] == [1, 0])


def _bare_products(operand: Node) -> Iterator[Product]:
    return (product for user in operand.users if nodes.name_of(user) == "mm" and (product := product_of(user)))


def _weight_gradient(operand: Node, gradient: Node) -> Product | None:
    """Autograd makes it as dy.T @ h or as h.T @ dy, by the weight's layout."""
    for left, right in ((gradient, operand), (operand, gradient)):
        found = (each for turned in _transposes(left) for each in _bare_products(turned) if each.b is right)
        if product := next(found, None):
            return product
    return None


def _layer(forward: Product) -> _Layer:
    found = [each for turned in _transposes(forward.b) for each in _bare_products(turned) if each.b is turned]
    if len(found) != 1 or len(forward.b.users) != 2:
        raise Unsupported("a weight has other uses")
    return _Layer(forward, found[0], _weight_gradient(forward.a, found[0].a))


def _origin(node: Node) -> Node:
    """The earliest node with the same elements, but for rounding."""
    while is_reshape(node) or nodes.name_of(node) in ("convert_element_type", "clone"):
        if {nodes.dtype_of(node), nodes.dtype_of(nodes.viewed(node))} - set(WIDE_FLOATS):
            break
        node = nodes.viewed(node)
    return node


def _terms(node: Node) -> list[Node]:
    node = _origin(node)
    is_sum = nodes.name_of(node) == "add" and len(node.all_input_nodes) == len(node.args) and not node.kwargs
    return [term for operand in node.all_input_nodes for term in _terms(operand)] if is_sum else [node]


def _factors(node: object) -> list[object]:
    """Each tensor with the width at which it is read, which tells a value for each row from one for each column."""
    if not isinstance(node, Node):
        return [node]
    origin = _origin(node)
    if nodes.name_of(origin) == "mul" and shape_of(origin)[-1:] == shape_of(node)[-1:]:
        return [factor for operand in origin.args for factor in _factors(operand)]
    return [(origin, shape_of(node)[-1:])]


def _norms_gradient(layers: list[_Layer]) -> Node:
    """The sum of the layers' gradients of their input. Nothing else may read its parts."""
    parts = collections.Counter(layer.of_input.node for layer in layers)
    node = layers[0].of_input.node
    while collections.Counter(_terms(node)) != parts and len(node.users) == 1:
        node = next(iter(node.users))
    inner = dependence.cone([node]) - {node}
    if collections.Counter(_terms(node)) != parts or any(len(each.users) > 1 for each in inner if each >= min(parts)):
        raise Unsupported("the gradients of the norm are not simply added up")
    return node


def _divided(edit: Edit, value: Node, factor: Node) -> Node:
    """A factor is 0 where its sum overflowed, and then so is the gradient."""
    inverse = edit.add(aten.reciprocal.default, factor)
    is_zero = edit.add(aten.eq.Scalar, factor, 0)
    guarded = edit.add(aten.where.self, is_zero, factor, inverse)
    for node in (inverse, is_zero, guarded):
        nodes.mark(node, Mark.ROW_FACTOR)
    return edit.add(aten.mul.Tensor, value, edit.reshaped(guarded, (*shape_of(value)[:-1], 1)))


# ---- The sums of rows ----


def _is_had_in_an_epilogue(layers: list[_Layer]) -> bool:
    """Whether one product's epilogue can make all the gradients, and reads the results that they belong to."""
    cones = [dependence.cone([layer.gradient]) for layer in layers]
    results = {layer.forward.node for layer in layers}
    makers = {node for cone in cones for node in cone if nodes.name_of(node) in nodes.PRODUCTS} - results
    reads_results = results <= set().union(*cones) and all(nodes.name_of(node) == "mm" for node in results)
    shapes = {shape_of(node) for node in (*results, *makers)}
    return reads_results and len(makers) == 1 and len(shapes) == 1


def _mark_row_arithmetic(total: Node) -> None:
    rows, waiting = elements(shape_of(total)), [total]
    while waiting:
        for node in (each for user in waiting.pop().users for each in (user, *user.all_input_nodes)):
            is_new = nodes.is_tensor(node) and not nodes.is_marked(node, Mark.ROW_FACTOR)
            if is_new and elements(shape_of(node)) == rows and (is_reshape(node) or dependence.is_elementwise(node)):
                nodes.mark(node, Mark.ROW_FACTOR)
                waiting += [node] if total in dependence.cone([node]) else []


def _take_sums_earlier(norm: norms.Norm, layers: list[_Layer], gradient: Node, block: int) -> None:
    whole = collections.Counter([*_factors(norm.operand), *_factors(gradient)])
    factor = collections.Counter(_factors(norm.factor))
    for node in sorted(dependence.fused_readers(gradient)):
        taken = collections.Counter(_factors(nodes.viewed(node))) if norms.is_row_sum(node) else None
        if taken is None or whole not in (taken, taken + factor):
            continue
        edit = Edit(node)
        pairs = ([edit.converted(x, torch.float32) for x in (each.gradient, each.forward.node)] for each in layers)
        terms = functools.reduce(
            functools.partial(edit.add, aten.add.Tensor), [edit.add(aten.mul.Tensor, *pair) for pair in pairs]
        )
        _, total = norms.add_in_two_steps(edit, terms, block)
        result = total if whole == taken else _divided(edit, total, norm.factor)
        if nodes.name_of(node) == "mean":
            result = edit.add(aten.div.Scalar, result, shape_of(norm.source)[-1])
        node.replace_all_uses_with(edit.reshaped(result, shape_of(node)))
        _mark_row_arithmetic(total)
        erase_unread([node])


# ---- The weights' gradients ----


def _scaled_rows(edit: Edit, value: Node, factor: Node) -> Node:
    rows = edit.reshaped(factor, (*shape_of(value)[:-1], 1))
    scaled = edit.add(aten.mul.Tensor, edit.converted(value, torch.float32), rows)
    return edit.converted(scaled, nodes.value_of(value).dtype)


def _replace_operand(node: Node, old: Node, new: Node) -> None:
    """Of a product, which may take it transposed."""
    for operand in node.all_input_nodes:
        if operand is old or operand in _transposes(old):
            node.replace_input_with(operand, new if operand is old else Edit(node).permuted(new, (1, 0)))
            erase_unread([operand])


def _move_factor_to_gradients(norm: norms.Norm, layers: list[_Layer], gradient: Node) -> None:
    # The partitioner saves only what the forward needs, so the forward's norm is made from the new operand too.
    edit = Edit(norm.operand)
    unnormalised = nodes.mark(norms.without_factor(edit, norm), Mark.UNNORMALISED)
    factor = nodes.mark(edit.add(aten.mul.Tensor, norm.factor, norms.HEADROOM), Mark.ROW_FACTOR)
    normalised = edit.reshaped(_scaled_rows(edit, unnormalised, factor), shape_of(norm.operand))
    operand = edit.reshaped(unnormalised, shape_of(norm.operand))
    joint.save(unnormalised)
    joint.save(_origin(norm.source))
    for layer in layers:
        backward = [product.node for product in (layer.of_input, layer.of_weight) if product]
        scaled = _scaled_rows(Edit(min(backward)), layer.gradient, factor)
        _replace_operand(layer.forward.node, norm.operand, normalised)
        for node in backward:
            _replace_operand(node, layer.gradient, scaled)
            _replace_operand(node, norm.operand, operand)
    readers, edit = list(gradient.users), Edit(gradient.next)
    wide = _divided(edit, edit.converted(gradient, torch.float32), factor)
    restored = edit.converted(wide, nodes.value_of(gradient).dtype)
    for reader in readers:
        reader.replace_input_with(gradient, restored)


def _rewrite(norm: norms.Norm, rounded: Collection[Node], backward: Collection[Node]) -> None:
    """Raises `Unsupported`, and changes nothing, where the graph is not as this module's equations have it."""
    norms.check_exactness(norm, rounded)
    if nodes.name_of(norm.path[0]) != "mul" or any(map(joint.is_checkpointed, norm.path)):
        raise Unsupported("the norm divides, or is computed again")
    forward = [user for user in norm.operand.users if user not in backward and user not in _transposes(norm.operand)]
    products = [product for node in forward if (product := product_of(node)) and product.a is norm.operand]
    if not products or len(products) < len(forward):
        raise Unsupported("more than products read the norm")
    layers = list(map(_layer, products))
    gradient = _norms_gradient(layers)
    block = norms.block_for(shape_of(layers[0].gradient)[-1], norm.factor)
    if block and _is_had_in_an_epilogue(layers):
        _take_sums_earlier(norm, layers, gradient, block)
    makers = (nodes.past_views(layer.gradient) for layer in layers)
    is_scaled_for_free = all(nodes.is_fusible(node) or nodes.name_of(node) in nodes.PRODUCTS for node in makers)
    if is_scaled_for_free and any(layer.of_weight for layer in layers) and next(norms.producers_of(norm), None):
        # Or the forward could be made to store the normalised values after all, in the place of x.
        for node in dependence.fused_readers(norm.factor).difference(backward):
            if elements(shape_of(node)) == elements(shape_of(norm.source)):
                joint.recompute(node)
        _move_factor_to_gradients(norm, layers, gradient)


def rewrite_norm_gradients(products: list[Product], rounded: Collection[Node], backward: Collection[Node]) -> None:
    found = (norms.norm_before(product) for product in products if product.node not in backward)
    for norm in {norm.operand: norm for norm in found if norm}.values():
        with contextlib.suppress(Unsupported):
            _rewrite(norm, rounded, backward)
