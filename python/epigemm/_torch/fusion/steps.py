"""One node of the graph as one step of an epilogue: elementwise, a reshape, a slice, a join or a reduction."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression.reductions import reduction, variance
from ..._expression.terms import term
from .domains import Shape, collapsed, domain_axes, elements, operand_domain, shape_of
from .nodes import arguments_of, bundle_of, is_view, name_of, value_of, viewed, without_expansion
from .pointwise import WIDE_FLOATS, Builder, Pointwise, dialect_of, is_readable, pointwise, typed

_RESHAPES = {"reshape", "view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "expand"}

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
    domain: Shape
    operands: list[tuple[Any, Shape]]
    """Each with the domain in which it is read."""
    build: Builder
    reduced: tuple[int, ...] = ()


class NeedsFinerDomain(Exception):
    """The node tells apart rows that the domain has merged, such as a batch's from a sequence's."""


def is_reshape(node: Node) -> bool:
    return name_of(node) in _RESHAPES and elements(shape_of(node)) == elements(shape_of(node.args[0]))


def pointwise_step(node: Node, operation: Pointwise, domain: Shape) -> Step | None:
    operands = []
    for operand in map(without_expansion, operation.operands):
        if not is_readable(operand, value_of(node).device):
            return None
        read_in = operand_domain(shape_of(operand), shape_of(node), domain)
        if read_in is None:
            raise NeedsFinerDomain
        operands.append((operand, read_in))
    return Step(domain, operands, operation.build)


def _joining_pointwise(node: Node, operation: Pointwise, members: Mapping[Node, Step]) -> Step | None:
    domains = [members[operand].domain for operand in node.all_input_nodes if operand in members]
    whole = next((domain for domain in domains if elements(domain) == elements(shape_of(node))), None)
    step = None if whole is None else pointwise_step(node, operation, whole)
    if step and all(members[operand].domain == domain for operand, domain in step.operands if operand in members):
        return step
    return None


def _axis(dim: int, source: Node, domain: Shape) -> int | None:
    """The one axis of the domain that is `dim` of the source, provided that its size is a constant."""
    axes = domain_axes([dim], shape_of(source), domain)
    return axes[0] if axes and len(axes) == 1 and isinstance(domain[axes[0]], int) else None


def _resized(domain: Shape, axis: int, size: int) -> Shape:
    return (*domain[:axis], size, *domain[axis + 1 :])


def _slice(node: Node, source: Node, domain: Shape) -> Step | None:
    bundle = bundle_of(node)
    arguments = arguments_of(bundle or node)
    dim = arguments["dim"]
    axis = _axis(dim, source, domain)
    if axis is None:
        return None
    if bundle:
        index: Any = node.args[1]
        sizes = [piece.shape[dim] for piece in value_of(bundle)]
        bounds = sum(sizes[:index]), sum(sizes[: index + 1]), 1
    else:
        bounds = arguments["start"], arguments["end"], arguments["step"]
    if not all(bound is None or isinstance(bound, int) for bound in bounds):
        return None
    start, stop, stride = slice(*bounds).indices(domain[axis])
    if start >= stop:
        return None
    form = f"{{}}[{':, ' * axis}{start}:{stop}:{stride}]"
    return Step(_resized(domain, axis, len(range(start, stop, stride))), [(source, domain)], lambda x: term(form, x))


def _concatenation(node: Node, members: Mapping[Node, Step]) -> Step | None:
    pieces, dim = arguments_of(node).values()
    if not all(piece in members and value_of(piece).dtype == value_of(node).dtype for piece in pieces):
        return None
    domains = [members[piece].domain for piece in pieces]
    axis, *others = (_axis(dim, piece, domain) for piece, domain in zip(pieces, domains, strict=True))
    if axis is None or set(others) - {axis} or len({_resized(domain, axis, 1) for domain in domains}) > 1:
        return None
    form = f"concat([{', '.join('{}' for _ in pieces)}], {axis})"
    joined = _resized(domains[0], axis, sum(domain[axis] for domain in domains))
    return Step(joined, list(zip(pieces, domains, strict=True)), lambda *terms: term(form, *terms))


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


def _reduction(node: Node, source: Node, domain: Shape) -> Step | None:
    bundle = bundle_of(node)
    arguments = arguments_of(bundle or node)
    if "other" in arguments or not is_readable(source, value_of(node).device):
        return None
    # With `dtype`, each element is converted before it is added.
    if arguments.get("dtype") not in (None, torch.float32, torch.int32, value_of(source).dtype):
        return None
    axes = domain_axes(_reduced_dims(bundle or node, len(shape_of(source))), shape_of(source), domain)
    if axes is None:
        raise NeedsFinerDomain
    index: Any = node.args[1] if bundle else 0
    kind = _REDUCTIONS[name_of(bundle or node)][index]
    count = elements(domain[axis] for axis in axes)
    builder = _variance(node, source, axes, count) if kind == "var" else _reducer(kind, node, source, axes)
    return Step(collapsed(domain, axes), [(source, domain)], builder, tuple(axes)) if builder else None


def joining_step(node: Node, members: Mapping[Node, Step]) -> Step | None:
    """The step for a node that reads some of `members`, if the language has one."""
    name = name_of(bundle_of(node) or node)
    value = value_of(node)
    # The operator's outputs are packed, so only a packed value can be replaced by one.
    if not name or not isinstance(value, torch.Tensor) or not (is_view(node) or is_contiguous_or_false(value)):
        return None
    if operation := pointwise(node):
        return _joining_pointwise(node, operation, members)
    if name == "cat":
        return _concatenation(node, members)
    source = viewed(node)
    if not isinstance(source, Node) or source not in members:
        return None
    domain = members[source].domain
    if is_reshape(node) and value.dtype == value_of(source).dtype:
        return Step(domain, [(source, domain)], lambda x: x)
    if name in ("slice", "split", "split_with_sizes"):
        return _slice(node, source, domain)
    return _reduction(node, source, domain) if name in _REDUCTIONS else None
