"""A result that is only copied into slices of an input, as into a static cache of keys, is stored there by its call."""

import operator
from typing import NamedTuple, cast

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression import terms
from ..._expression.terms import Term, program_text, term
from ..._problem import Declaration, Problem
from ..op import gemm_into
from . import dependence, nodes
from .domains import shape_of
from .edit import Edit, erase_unread
from .explicit import ExplicitCall
from .steps import is_reshape

aten = torch.ops.aten

# With more, the library needs a launch to find the entries that are equal.
_MOST_ENTRIES = 32


class _Store(NamedTuple):
    node: Node
    target: Node
    entries: Node
    dim: int
    value: Node


def _store(node: Node) -> _Store | None:
    """An `index_put` along one axis, which then becomes the contents of an input that nothing else reads."""
    if nodes.name_of(node) != "index_put":
        return None
    target, indices, value, accumulates = nodes.arguments_of(node).values()
    *skipped, index = indices
    others = [user for user in target.users if user is not node]
    is_written_back = [(user.target, user.args) for user in others] == [(aten.copy_.default, (target, node))]
    if accumulates or any(skipped) or target.op != "placeholder" or not is_written_back:
        return None
    if nodes.dtype_of(index) not in (torch.int32, torch.int64) or len(shape_of(index)) != 1:
        return None
    dim, (entries,), shape = len(skipped), shape_of(index), shape_of(target)
    is_short = isinstance(entries, int) and 0 < entries <= _MOST_ENTRIES and isinstance(shape[dim], int)
    fits = shape_of(value) == (*shape[:dim], entries, *shape[dim + 1 :]) and nodes.has_elements(target)
    is_near = nodes.value_of(index).device == nodes.value_of(target).device
    return _Store(node, target, index, dim, value) if is_short and fits and is_near else None


def _view_form(view: Node) -> str | None:
    shape = shape_of(view)
    if nodes.name_of(view) == "permute":
        return f"permute({{}}, {list(nodes.arguments_of(view)['dims'])})"
    if is_reshape(view) and nodes.dtype_of(view) == nodes.dtype_of(nodes.viewed(view)):
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return f"reshape({{}}, {sizes})" if sizes.count(-1) <= 1 else None
    split = nodes.bundle_of(view)
    if split is None or not all(isinstance(size, int) for size in shape[1:]):
        return None
    dim = nodes.arguments_of(split)["dim"] % len(shape)
    start = sum(piece.shape[dim] for piece in nodes.value_of(split)[: cast(int, view.args[1])])
    return f"{{}}[{':, ' * dim}{start}:{start + shape[dim]}]" if isinstance(shape[dim], int) else None


def _value(node: Node, results: dict[Node, Term]) -> Term | None:
    if node in results or not nodes.is_view(node):
        return results.get(node)
    form, viewed = _view_form(node), _value(nodes.viewed(node), results)
    return term(form, viewed) if form and viewed else None


def _call_into(edit: Edit, call: ExplicitCall, later: Declaration, inputs: dict[str, Node], out: list[Node]) -> Node:
    """In functional form, as Inductor has any operator that writes. It then drops the copies that this implies."""
    tensors, scalars, _ = cast(tuple[list[Node], object, str], call.call.args)
    problem = call.problem.append(Problem.declare(later))
    by_name = dict(zip(call.problem.inputs, tensors, strict=False)) | inputs
    places = {f"_out_{place}_base_index": place for place in range(len(out))}
    return edit.add(
        auto_functionalized_v2,
        gemm_into,
        tensors=[by_name[name] for name in problem.inputs if name in by_name],
        scalars=scalars,
        problem=problem.text,
        _all_bases=out,
        _out_length=len(out),
        **places,
    )


def absorb_stores(call: ExplicitCall) -> int:
    """Returns how many the call now makes itself."""
    results = {result: call.term_of(result) for result in call.nodes}
    readers = {result: set(nodes.readers_of(result)) for result in results}
    candidates = filter(None, map(_store, sorted(set().union(*readers.values()))))
    values = {store: value for store in candidates if (value := _value(store.value, results))}
    stores = [store for store in values if call.call not in dependence.ancestors([store.entries])]
    if not stores:
        return 0

    edit = Edit(min(results))
    kept = [result for result in results if not readers[result] <= {store.node for store in stores}]
    outputs, out = [results[result] for result in kept], list(map(edit.empty_like, kept))
    inputs: dict[str, Node] = {}
    for number, store in enumerate(stores):
        target, index = f"{call.prefix}target{number}", f"{call.prefix}index{number}"
        inputs |= {target: store.target, index: edit.checked(store.entries, shape_of(store.target)[store.dim])}
        value = terms.cast(values[store], type_name(nodes.value_of(store.value).dtype))
        outputs.append(term(f"put({target}, {index}, {{}}, {store.dim})", value))
        out.append(store.target)
    written = _call_into(edit, call, call.going_on(program_text(outputs), tuple(inputs), ()), inputs, out)
    replaced = [*kept, *(store.node for store in stores)]
    for place, node in enumerate(replaced, 1):
        node.replace_all_uses_with(edit.add(operator.getitem, written, place))
    edit.settle()
    erase_unread([*replaced, *results, call.call])
    return len(stores)
