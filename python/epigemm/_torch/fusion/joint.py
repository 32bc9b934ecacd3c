"""Before the forward and the backward graph part: a value that is compared with itself is computed once.

The gradient of a maximum goes to the elements that equal it. If one kernel computed the maximum, and another computed
the elements again, none might.
"""

import operator
from collections.abc import Hashable, Iterable
from typing import cast

import torch
from torch._functorch import config as partitioning
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from ..op import gemm
from . import dependence, nodes
from .edit import Edit, erase_unread
from .rounding import has_16_bits, precision_of

_LEAST_BUDGET = 1e-9


def _is_unused_operand(node: object) -> bool:
    return nodes.name_of(node).startswith("empty")


def _belongs_to_a_pass(node: Node) -> bool:
    """Whether it is a call of `gemm` without a product, which has empty tensors for operands, or part of one."""
    if node.target is operator.getitem:
        return _belongs_to_a_pass(cast(Node, node.args[0]))
    if node.target is gemm:
        return _is_unused_operand(cast(list[Node], node.args[0])[0])
    return _is_unused_operand(node) and all(user.target is gemm for user in node.users)


def _is_repeatable(node: Node) -> bool:
    known = nodes.is_fusible(node) or nodes.is_view(node) or nodes.name_of(node) in nodes.PRODUCTS
    return (known or nodes.is_constant(node) or _belongs_to_a_pass(node)) and not nodes.keeps_its_order(node)


def _attention_masks(graph: Graph) -> list[Node]:
    calls = (nodes.arguments_of(node) for node in graph.nodes if nodes.name_of(node).startswith("_scaled_dot_product"))
    masks = (arguments.get("attn_bias", arguments.get("attn_mask")) for arguments in calls)
    return [mask for mask in masks if isinstance(mask, Node)]


def merge_duplicates(graph: Graph) -> None:
    """Of what is compared, of what calls of `gemm` read, and of attention's masks.

    `f(x) == f(x).amax()` has f twice, and a region might take just one. Layers that each quantise one input can be one
    call only if they read the same codes. Each layer's attention converts the mask anew, and Inductor would make
    those of nearby layers all at once: the more of them, the fewer nodes we leave between.
    """
    calls = graph.find_nodes(op="call_function", target=gemm)
    wanted = dependence.ancestors([*dependence.comparisons(graph), *calls, *_attention_masks(graph)])
    firsts: dict[Hashable, Node] = {}
    equals: dict[Node, Node] = {}
    merged = []
    for node in list(graph.nodes):
        if nodes.mutates(node):
            firsts.clear()
        if node not in wanted or not _is_repeatable(node):
            continue
        # As text, because 1, 1.0 and True are equal, and so are the two zeros.
        arguments = repr(map_arg((node.args, node.kwargs), lambda operand: equals.get(operand, operand)))
        first = equals[node] = firsts.setdefault((node.target, arguments, node.meta.get("recompute")), node)
        if first is node or nodes.is_view(node) or not nodes.is_tensor(node):
            continue
        if nodes.needs_its_own_memory(node):
            node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (first,), {}
        else:
            node.replace_all_uses_with(first)
            merged.append(node)
    erase_unread([*merged, *(call for call in calls if equals.get(call, call) is not call)])


def is_checkpointed(node: Node) -> bool:
    return node.meta.get("recompute") in (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def _is_recomputed_whole(value: Node, reader: Node) -> bool:
    """Whether the backward graph computes both the value and the maximum of it that `reader` reads."""
    between = {value}
    earlier = dependence.ancestors(reader.all_input_nodes)
    for node in value.graph.nodes:
        if node in earlier and not between.isdisjoint(node.all_input_nodes):
            between.add(node)
    summaries = (node for node in between if not dependence.is_elementwise(node) and not nodes.is_view(node))
    return is_checkpointed(value) and all(map(is_checkpointed, summaries))


def save(value: Node) -> None:
    if value.op == "call_function" and nodes.is_tensor(value):
        value.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def keep_compared_values(graph: Graph) -> None:
    """Makes the partitioner save them, as eager does."""
    for comparison, value in dependence.compared_with_themselves(graph):
        # Inductor would compare a recomputed 16-bit value unrounded, even with a maximum of the same graph.
        if has_16_bits(value) or not _is_recomputed_whole(value, comparison):
            save(value)


def keep_offset_values(graph: Graph) -> None:
    """The backward of a softmax subtracts the saved maximum from recomputed values, and exp magnifies any difference.

    Saving them is the cure only in f32. Inductor takes the maximum of a 16-bit value before it rounds and stores it, so
    there an epilogue must do as Inductor does, and never see the value rounded.
    """
    rounded = precision_of(graph).rounded
    for difference, value in dependence.offset_by_themselves(graph):
        if not nodes.is_fusible(value):
            continue
        sources = dependence.cone([value])
        narrow = [node for node in sources if has_16_bits(node) and nodes.is_fusible(node)]
        if not any(map(has_16_bits, sources)) and not _is_recomputed_whole(value, difference):
            save(value)
        for reader in nodes.readers_of(value) if narrow else ():
            nodes.mark(reader, nodes.Mark.NO_INPUT)
        for node in rounded.intersection(narrow):
            nodes.mark(node, nodes.Mark.NO_MEMBER)


def insist_on_saving(graph: Graph) -> None:
    """With a budget of exactly 0 the partitioner ignores `save`, and so would draw the seeds again."""
    if partitioning.activation_memory_budget == 0:
        graph.output_node().meta.setdefault("memory_budget", _LEAST_BUDGET)


def _written_inputs(graph: Graph) -> set[Node]:
    """By the graph, or by PyTorch after it, from one of its outputs."""
    outputs = graph.output_node().meta.get("desc", ())
    later = [each.mutated_input for each in outputs if isinstance(each, InputMutationAOTOutput)]
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    written = {nodes.past_views(nodes.viewed(copy)) for copy in copies}
    return written.union(x for x in graph.find_nodes(op="placeholder") if later and x.meta.get("desc") in later)


def _insist_on_recomputing(value: Node) -> None:
    value.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
    value.meta.setdefault("ac_graph_id", 0)


def recompute(value: Node) -> None:
    """Unless it comes from an input that the forward overwrites: the backward would find the new contents there."""
    written = _written_inputs(value.graph)
    if not written or written.isdisjoint(dependence.cone([value])):
        _insist_on_recomputing(value)


def _read_saved_copies(readers: Iterable[Node]) -> None:
    """In the place of the graph's inputs."""
    copies: dict[Node, Node] = {}
    for reader in sorted(node for node in readers if nodes.is_fusible(node) and not nodes.is_view(node)):
        for x in reader.all_input_nodes:
            if nodes.is_tensor(x) and nodes.past_views(x).op == "placeholder":
                if x not in copies:
                    copies[x] = Edit(reader).add(torch.ops.aten.clone.default, x)
                    save(copies[x])
                reader.replace_input_with(x, copies[x])


def _is_converted_mask(bias: Node) -> bool:
    if nodes.name_of(bias) != "where" or not all(map(nodes.is_constant, bias.all_input_nodes[1:])):
        return False
    # A comparison of floats might come out otherwise the second time.
    return not any(map(dependence.is_floating, dependence.cone(bias.all_input_nodes[:1])))


def save_no_biases(graph: Graph) -> None:
    """Attention converts its mask to a bias. The backward does so again, once it is past its peak of memory.

    It reads copies of the inputs, since eager lets a caller fill a mask anew before the backward.
    """
    found = map(nodes.past_views, _attention_masks(graph))
    biases = [bias for bias in found if _is_converted_mask(bias) and not is_checkpointed(bias)]
    _read_saved_copies(dependence.cone(biases))
    for bias in biases:
        _insist_on_recomputing(bias)


def tangents_of(graph: Graph) -> list[Node]:
    """Only a graph with a backward has any."""
    return [node for node in graph.find_nodes(op="placeholder") if "tangents" in str(node.target)]
