"""One node of the graph as one step of an epilogue: elementwise, a view, a join or a reduction."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression.reductions import reduction, variance
from ..._expression.terms import term
from .domains import Domain, elements, is_packed, memory_order, shape_of
from .nodes import arguments_of, bundle_of, is_tensor, is_view, name_of, value_of, viewed, without_expansion
from .pointwise import WIDE_FLOATS, Builder, Pointwise, dialect_of, is_readable, pointwise, typed

_RESHAPES = {"reshape", "view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "expand"}
_MOST_COPIES = 8

# The language's reduction for each of an operator's results.
_REDUCTIONS = {
    **{name: (name,) for name in ("sum", "mean", "argmax", "argmin", "any", "var")},
    "amax": ("max",),
    "amin": ("min",),
    "max": ("max", "argmax"),
    "min": ("min", "argmin"),
    "var_mean": ("var", "mean"),
}


class Step(NamedTuple):
    domain: Domain
    operands: list[tuple[Any, Domain]]
    """Each with the domain in which it is read."""
    build: Builder
    reduced: tuple[int, ...] = ()
    is_part_of_sum: bool = False
    """The epilogue has only the whole of that sum, and so not this node's value."""


class NeedsFinerDomain(Exception):
    """The node tells apart rows that the domain has merged, such as a batch's from a sequence's."""


def is_reshape(node: Node) -> bool:
    return name_of(node) in _RESHAPES and elements(shape_of(node)) == elements(shape_of(node.args[0]))


def is_repeat(node: Node) -> bool:
    """Whether it is an expansion that is then copied."""
    return name_of(node) == "expand" and not is_reshape(node) and all(name_of(user) == "clone" for user in node.users)


def pointwise_step(node: Node, operation: Pointwise, domain: Domain, members: Collection[Node] = ()) -> Step | None:
    operands = []
    for given in operation.operands:
        operand = given if isinstance(given, Node) and given in members else without_expansion(given)
        if not is_readable(operand, value_of(node).device):
            return None
        read_in = domain.of_operand(shape_of(operand), shape_of(node))
        if read_in is None:
            raise NeedsFinerDomain
        operands.append((operand, read_in))
    return Step(domain, operands, operation.build)


def _whole_domain(node: Node, members: Mapping[Node, Step]) -> Domain | None:
    """That of an operand as large as the node, or else, where it only spreads a reduction, of a member like it."""
    shape = shape_of(node)
    operands = (x for x in node.all_input_nodes if x in members and elements(shape_of(x)) == elements(shape))
    like = next(operands, None) or max((member for member in members if shape_of(member) == shape), default=None)
    return members[like].domain.fitted(shape) if like else None


def _joining_pointwise(node: Node, operation: Pointwise, members: Mapping[Node, Step]) -> Step | None:
    whole = _whole_domain(node, members)
    step = None if whole is None else pointwise_step(node, operation, whole, members)
    if step and all(members[x].domain.differs_by_a_reshape(domain) for x, domain in step.operands if x in members):
        return step
    return None


def _permutation(node: Node, source: Node, domain: Domain) -> Step:
    permuted = domain.permuted(arguments_of(node)["dims"], shape_of(source))
    if permuted is None:
        raise NeedsFinerDomain
    unchanged = domain if permuted is domain else domain.fitted(shape_of(source))
    return Step(permuted, [(source, unchanged)], lambda x: x)


def _slice(node: Node, source: Node, domain: Domain) -> Step | None:
    bundle = bundle_of(node)
    arguments = arguments_of(bundle or node)
    dim = arguments["dim"]
    isolated = domain.isolating(dim, shape_of(source))
    if isolated is None:
        return None
    domain, axis = isolated
    if bundle:
        index: Any = node.args[1]
        sizes = [piece.shape[dim] for piece in value_of(bundle)]
        bounds = sum(sizes[:index]), sum(sizes[: index + 1]), 1
    elif "index" in arguments:
        chosen = arguments["index"]
        bounds = chosen, (chosen + 1 or None) if isinstance(chosen, int) else chosen, 1
    else:
        bounds = arguments["start"], arguments["end"], arguments["step"]
    if not all(bound is None or isinstance(bound, int) for bound in bounds):
        return None
    start, stop, stride = slice(*bounds).indices(domain.sizes[axis])
    if start >= stop:
        return None
    form = f"{{}}[{':, ' * axis}{start}:{stop}:{stride}]"
    return Step(domain.resized(axis, len(range(start, stop, stride))), [(source, domain)], lambda x: term(form, x))


def _joined(pieces: Sequence[Node], dim: int, members: Mapping[Node, Step]) -> Step | None:
    isolated = [found for piece in pieces if (found := members[piece].domain.isolating(dim, shape_of(piece)))]
    if len(isolated) < len(pieces):
        return None
    first, axis = isolated[0]
    length = sum(domain.sizes[own_axis] for domain, own_axis in isolated)
    joined = first.resized(axis, length)
    if not all(own_axis == axis and domain.resized(axis, length).is_like(joined) for domain, own_axis in isolated):
        return None
    form = f"concat([{', '.join('{}' for _ in pieces)}], {axis})"
    operands = [(piece, domain) for piece, (domain, _) in zip(pieces, isolated, strict=True)]
    return Step(joined, operands, lambda *terms: term(form, *terms))


def _concatenation(node: Node, members: Mapping[Node, Step]) -> Step | None:
    pieces, dim = arguments_of(node).values()
    known = all(piece in members and value_of(piece).dtype == value_of(node).dtype for piece in pieces)
    return _joined(pieces, dim, members) if known else None


def _repeat(node: Node, source: Node, members: Mapping[Node, Step]) -> Step | None:
    """A few copies side by side, as of the heads of grouped-query attention, are as many stores of one value."""
    before, after = shape_of(source), shape_of(node)
    if len(before) != len(after):
        return None
    dim, *others = (dim for dim, size in enumerate(after) if size != before[dim])
    is_few = not others and isinstance(after[dim], int) and 1 < after[dim] <= _MOST_COPIES
    return _joined([source] * after[dim], dim, members) if is_few else None


def _expansion(node: Node, source: Node, members: Mapping[Node, Step]) -> Step | None:
    """Along columns, as the gradient of a mean has it."""
    whole = _whole_domain(node, members)
    read_in = whole.of_operand(shape_of(source), shape_of(node)) if whole else None
    if whole is None or read_in is None or not members[source].domain.differs_by_a_reshape(read_in):
        return None
    rows = whole.sizes[: whole.row_axes]
    if read_in.sizes[: whole.row_axes] != rows or not all(isinstance(size, int) for size in whole.columns):
        return None
    form = f"broadcast_to({{}}, {[*(-1 for _ in rows), *whole.columns]})"
    return Step(whole, [(source, read_in)], lambda x: term(form, x))


def _variance(node: Node, source: Node, axes: list[int], count: Any) -> Builder | None:
    correction = arguments_of(bundle_of(node) or node).get("correction", "unknown")
    correction = 1 if correction is None else correction
    known = isinstance(correction, (int, float)) and isinstance(count, int) and count > correction
    if value_of(source).dtype not in WIDE_FLOATS or not (known or correction == 0):
        return None
    return lambda x: variance(x, axes, count, correction, dialect_of(node))


def _reducer(kind: str, node: Node, source: Node, axes: list[int]) -> Builder | None:
    dtype = value_of(node).dtype
    if kind in ("argmax", "argmin"):
        known = bool(axes) and value_of(source).dtype != torch.bool
    else:
        known = dtype in (*WIDE_FLOATS, torch.int32, torch.bool)
    return (lambda x: reduction(kind, typed(x, source), axes, type_name(dtype), dialect_of(node))) if known else None


def _reduced_dims(node: Node, rank: int) -> Sequence[int]:
    """An empty list means no axis to `any`, and every axis to the other reductions."""
    dims: int | list[int] | None = arguments_of(node).get("dim")
    if dims is None or (dims == [] and name_of(node) != "any"):
        return range(rank)
    return [dims] if isinstance(dims, int) else dims


def _reduction(node: Node, source: Node, domain: Domain) -> Step | None:
    bundle = bundle_of(node)
    arguments = arguments_of(bundle or node)
    if "other" in arguments or not is_readable(source, value_of(node).device):
        return None
    # With `dtype`, each element is converted before it is added.
    if arguments.get("dtype") not in (None, torch.float32, torch.int32, value_of(source).dtype):
        return None
    domain = domain.fitted(shape_of(source))
    axes = domain.axes_of(_reduced_dims(bundle or node, len(shape_of(source))), shape_of(source))
    if axes is None:
        raise NeedsFinerDomain
    index: Any = node.args[1] if bundle else 0
    kind = _REDUCTIONS[name_of(bundle or node)][index]
    if kind in ("argmax", "argmin") and axes != sorted(axes):
        return None  # the epilogue would count the positions in another order
    count = elements(domain.sizes[axis] for axis in axes)
    builder = _variance(node, source, axes, count) if kind == "var" else _reducer(kind, node, source, axes)
    return Step(domain.collapsed(axes), [(source, domain)], builder, tuple(axes)) if builder else None


def _step(node: Node, name: str, members: Mapping[Node, Step]) -> Step | None:
    if operation := pointwise(node):
        return _joining_pointwise(node, operation, members)
    if name == "cat":
        return _concatenation(node, members)
    source = viewed(node)
    if not isinstance(source, Node) or source not in members:
        return None
    domain = members[source].domain
    if is_reshape(node) and value_of(node).dtype == value_of(source).dtype:
        return Step(domain, [(source, domain)], lambda x: x)
    if name == "expand":
        return (_repeat if is_repeat(node) else _expansion)(node, source, members)
    if name == "permute":
        return _permutation(node, source, domain)
    if name in ("slice", "select", "split", "split_with_sizes"):
        return _slice(node, source, domain)
    return _reduction(node, source, domain) if name in _REDUCTIONS else None


def stored_domain(node: Node, domain: Domain) -> Domain | None:
    """With the axes in the order of the node's memory."""
    return domain.permuted(memory_order(node), shape_of(node))


def joining_step(node: Node, members: Mapping[Node, Step]) -> Step | None:
    """The step for a node that reads some of `members`, if the language has one."""
    name = name_of(bundle_of(node) or node)
    step = _step(node, name, members) if name and is_tensor(node) else None
    if step is None or is_view(node):
        return step
    # The operator's outputs are packed, so only a packed value can be replaced by one.
    return step if is_packed(node) and stored_domain(node, step.domain) else None
