"""A norm or a quantising of a few stored rows, in front of a call, as a pass of ours.

Such kernels take the time of their launch. Ours is one, and starts while the kernel before it ends. Inductor's wait for
that, and for a long row they are three.
"""

import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch._inductor.lowering import fallbacks
from torch.fx import Graph, Node

from ..._arrays.types import type_name
from ..._call.options import parse_options
from ..._problem import Declaration
from ..op import gemm
from ..scalars import NO_SCALARS
from . import dependence, nodes
from .domains import elements, shape_of
from .edit import Edit
from .explicit import ExplicitCall
from .outputs import Members, is_read_again, outputs_of
from .pointwise import WIDE_FLOATS
from .rewrite import Insertion
from .rounding import Precision, precision_of
from .steps import NeedsFinerDomain, joining_step
from .translate import translate

_MOST_ELEMENTS = 1 << 20
"""Beyond these the bytes take longer than a launch."""
_OPTIONS = ("target", "precise", "batch_invariant", "debug")
"""The others choose among a product's kernels."""


def _is_stored(node: Node) -> bool:
    """Whatever reads it. Inductor would compute an embedding, say, in the kernel of its reader."""
    origin = nodes.past_views(node)
    origin = nodes.viewed(origin) if origin.target is operator.getitem else origin
    is_product = origin.target is gemm or nodes.name_of(origin) in nodes.PRODUCTS
    return is_product or origin.op == "placeholder" or origin.target in fallbacks


def _source_of(a: Node) -> Node | None:
    """The first stored tensor of its size that it is computed from."""
    computed = (node for node in dependence.cone([a]) if nodes.is_fusible(node) and not nodes.is_view(node))
    read = {x for node in computed for x in node.all_input_nodes if nodes.dtype_of(x) in WIDE_FLOATS}
    source = min((x for x in read if elements(shape_of(x)) == elements(shape_of(a)) and _is_stored(x)), default=None)
    if source is None or not shape_of(source) or not isinstance(shape_of(source)[-1], int):
        return None
    value = nodes.value_of(source)
    is_small = nodes.has_elements(source) and nodes.bytes_of(source) <= _MOST_ELEMENTS * value.itemsize
    return source if is_small and value.is_contiguous() else None


def _copy_of(edit: Edit, source: Node, options: Mapping[str, object]) -> ExplicitCall:
    """A call without a product, for the work to be appended to."""
    value = nodes.value_of(source)
    # A plan that knows the width keeps a row in registers, and sees that a gain is as wide.
    text = f"cast(unflatten(x, -1, [{shape_of(source)[-1]}]), {type_name(value.dtype)})"
    kept = parse_options(((name, x) for name, x in options.items() if name in _OPTIONS), None)
    dynamic = any(isinstance(size, torch.SymInt) for size in value.shape)
    problem = Declaration(text, ("x",), options=kept._replace(dynamic=dynamic)).text()
    unused = edit.add(torch.ops.aten.empty.memory_format, [1, 1], dtype=torch.float32, device=value.device)
    call = edit.add(gemm, [unused, unused, source], NO_SCALARS, problem)
    edit.add(operator.getitem, call, 0)
    return ExplicitCall(call)


def _members(start: ExplicitCall, between: list[Node]) -> Members:
    members = start.steps(start.rows)
    for node in between:
        step = joining_step(node, members)
        if step is None:
            raise nodes.Unsupported(f"no epilogue can compute {node}")
        members[node] = step
    reductions = [step for step in members.values() if step.reduced]
    if not reductions or any(step.reduced != (len(step.domain.sizes) - 1,) for step in reductions):
        raise nodes.Unsupported("it is no work on whole rows")
    if any(is_read_again(output, members) for output in outputs_of(members)):
        raise nodes.Unsupported("Inductor would keep its kernel")
    return members


def _take(call: Node, source: Node, precision: Precision, options: Mapping[str, object]) -> None:
    a, *inputs = cast(list[Node], call.args[0])
    following = dependence.fused_readers(source) - {source}
    own = dependence.cone([a])
    scales = [x for x in inputs if nodes.past_views(x) in own]
    between = sorted(dependence.cone([a, *scales]) & following)
    others = {x for node in between for x in node.all_input_nodes} - {source, *between}
    if not others.isdisjoint(dependence.descendants(between)):
        return
    if any(nodes.mutates(node) for node in source.graph.nodes if node < between[-1]):
        return
    edit = Edit(between[0])
    start = _copy_of(edit, source, options)
    for reader in set(between).intersection(source.users):
        edit.rewire(reader, source, start.nodes[0])
    with contextlib.suppress(nodes.Unsupported, NeedsFinerDomain):
        fusion = translate(start, _members(start, between), precision, {})
        Insertion(start.nodes, fusion).commit()
        return
    edit.undo()


def take_passes(graph: Graph, is_ours: Callable[[torch.device], bool], options: Mapping[str, object]) -> None:
    precision = precision_of(graph)
    for node in graph.find_nodes(op="call_function", target=gemm):
        a = cast(list[Node], node.args[0])[0]
        if is_ours(nodes.value_of(a).device) and (source := _source_of(a)):
            _take(node, source, precision, options)
