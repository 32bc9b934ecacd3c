"""Puts the loss's operator in the place of a linear layer and a cross-entropy, before the graph is differentiated.

The route's own nodes stay, for whatever asks for their sizes. Nothing reads their contents, so they are dropped later.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from ..fusion import estimate
from ..fusion.decisions import Decision, module_of, record
from ..shapes import hint
from .obstacles import obstacle_to, other_readers, returned_with_gradient
from .operators import loss_and_logits
from .returned import Returned
from .routes import ARITHMETIC, Kind, Route, constant, kind_of, route_to, scale_and_cap, source_of, tensor_of
from .settings import Settings

_SMALL_KERNELS_MICROSECONDS = 100.0  # some fifty launches, for the labels and between the products


class Policy(NamedTuple):
    options: Mapping[str, object]
    """`gemm`'s."""
    force: bool
    rounds_as_eager: bool


def _settings_of(route: Route, options: Mapping[str, object]) -> Settings:
    arguments, is_read = route.arguments, any(True for _ in other_readers(route))
    return Settings(
        cast(int, constant(arguments["ignore_index"])),
        cast(str, arguments["reduction"]),
        cast(float, constant(arguments["label_smoothing"])),
        *cast(tuple[float, float | None], scale_and_cap(route)),
        logits_type=tensor_of(route.nodes[route.logits_at]).dtype if is_read else None,
        options=repr(tuple(options.items())),
    )


def _gain(route: Route, settings: Settings, target: str) -> float:
    """In microseconds, by the bytes that are moved besides what the products hide."""
    product, weight = tensor_of(route.nodes[0]), tensor_of(route.operands[1])
    logits, words = hint(product.numel()), hint(product.shape[-1])
    # Inductor reads the logits for the loss, and again to write their gradient.
    spared = logits * (3 if product.requires_grad else 1)
    if product.requires_grad and weight.requires_grad:
        # Each chunk but the first reads the weight's gradient, and the backward reads and writes it.
        spared -= hint(weight.numel()) * (-(-logits // (words * settings.chunk_for(logits // words, words))) + 1)
    return estimate.memory_microseconds(spared * product.itemsize, target) - _SMALL_KERNELS_MICROSECONDS


def _decide(route: Route, policy: Policy) -> Decision:
    product, x = tensor_of(route.nodes[0]), tensor_of(route.operands[0])
    layer = module_of(route.nodes[0])

    def left(reason: str) -> Decision:
        return Decision((), False, f"the cross_entropy after {layer} is not joined to it: {reason}")

    if policy.rounds_as_eager:
        return left("emulate_precision_casts asks for rounded logits")
    if not policy.force and not estimate.keeps_up(product.device):
        return left("on this device only the option 'force' does that")
    if obstacle := obstacle_to(route):
        return left(obstacle)
    settings, gain = _settings_of(route, policy.options), None
    if not policy.force:
        if product.requires_grad and settings.recomputes(product.dtype):
            return left("its gradients would take a fourth product")
        gain = _gain(route, settings, cast(str, estimate.target_of(product.device)))
        if gain <= 0:
            return left("the logits are too few for a gain")
    tokens, width, words = hint(x.numel()) // hint(x.shape[-1]), hint(x.shape[-1]), hint(product.shape[-1])
    steps = (kind.value[0] for kind in map(kind_of, route.nodes) if kind in ARITHMETIC and kind)
    fused = (*steps, "cross_entropy", *["its gradients"] * product.requires_grad)
    reason = "stores the logits, which are used, and never reads them" if settings.logits_type else "stores no logits"
    return Decision((f"{layer} {tokens}x{width} @ {width}x{words}",), True, reason, fused, gain=gain)


class _Rewrite:
    """Its nodes go where the graph is inserting."""

    def __init__(self, route: Route, settings: Settings) -> None:
        self._route, self._settings, self._graph = route, settings, route.loss.graph
        self._tracer = GraphAppendingTracer(self._graph)
        self._product = tensor_of(route.nodes[0])
        x, weight, *bias = map(self._proxy, route.operands)
        self._operands = [x, weight if route.is_linear else weight.t(), *bias]
        self._tokens_shape = [x.size(axis) for axis in range(self._product.ndim - 1)]

    def _proxy(self, node: object) -> Proxy:
        return Proxy(cast(Node, node), self._tracer)

    def _repeat(self, step: Node, source: Node) -> Node:
        return self._graph.node_copy(step, lambda node: source if node is source_of(step) else node)

    def _tokens_of_labels(self, count: Proxy, words: Proxy) -> Proxy:
        """The views of the logits, applied to the tokens' numbers. Inductor makes that arithmetic on an index."""
        numbers = cast(Proxy, torch.arange(cast(int, count), device=self._product.device))
        node = numbers.view(*self._tokens_shape, 1).expand(*self._tokens_shape, words).node
        for step in self._route.nodes[1:]:
            if kind_of(step) not in (Kind.CONVERT, *ARITHMETIC):
                node = self._repeat(step, node)
                node.meta.pop("example_value")
                node.target = "reshape" if node.target == "view" else node.target
        return cast(Proxy, self._proxy(node).select(1, 0).reshape(-1))

    def replace_loss(self) -> Proxy:
        """Returns the stored logits."""
        route, settings = self._route, self._settings
        x, weight, *bias = (each if self._product.requires_grad else each.detach() for each in self._operands)
        rows, weight = x.reshape(-1, x.size(-1)).to(self._product.dtype), weight.to(self._product.dtype)
        target, class_weight = self._proxy(route.arguments["target"]), route.arguments["weight"]
        labels, tokens = target.reshape(-1), None
        if not route.keeps_order(len(route.nodes)):
            # A token that the views drop is ignored.
            tokens = self._tokens_of_labels(rows.size(0), weight.size(0))
            ignored = labels.new_full((rows.size(0),), settings.ignore_index, dtype=torch.int64)
            labels = ignored.index_copy(0, tokens, labels.long())
        tensors = (rows, weight, bias[0] if bias else None, labels, class_weight and self._proxy(class_weight))
        results = self._tracer.create_proxy("call_function", loss_and_logits, (*tensors, *settings), {})
        loss = results[0]
        if settings.reduction == "none":
            loss = (loss if tokens is None else loss.index_select(0, tokens)).view_as(target)
        route.loss.replace_all_uses_with(loss.to(tensor_of(route.loss).dtype).node)
        return cast(Proxy, results[1])

    def replace_logits(self, stored: Proxy) -> list[Node]:
        """Gives the other readers theirs. Returns a node for each of the route's."""
        route, readers = self._route, list(other_readers(self._route))
        nodes = [stored.view(*self._tokens_shape, stored.size(1)).node]
        for place, step in enumerate(route.nodes[1:], 1):
            is_done = place <= route.logits_at and kind_of(step) is not Kind.RESHAPE
            nodes.append(nodes[-1] if is_done else self._repeat(step, nodes[-1]))
        for place, reader in readers:
            reader.replace_input_with(route.nodes[place], nodes[place])
        return nodes

    def return_operands(self, logits: Node) -> Returned:
        output = self._graph.output_node()
        own = cast(Sequence[Node], output.args[0])
        output.args = ((*own, *(each.node for each in self._operands)),)
        places = [place for place, node in enumerate(own) if node is logits]
        return Returned(places, slice(len(own), len(own) + len(self._operands)), self._product.dtype, self._settings)


def rewrite_losses(module: GraphModule, policy: Policy) -> list[Returned]:
    """The logits that are returned still need `with_gradients`."""
    graph, all_returned = module.graph, []
    for route in filter(None, map(route_to, [node for node in graph.nodes if kind_of(node) is Kind.LOSS])):
        record(decision := _decide(route, policy))
        if not decision.taken:
            continue
        settings, returned = _settings_of(route, policy.options), returned_with_gradient(route)
        with graph.inserting_before(route.loss):
            rewrite = _Rewrite(route, settings)
            stored = rewrite.replace_loss()
            nodes = rewrite.replace_logits(stored) if settings.logits_type else []
        all_returned += [rewrite.return_operands(nodes[place]) for place in returned]
        graph.erase_node(route.loss)
        module.recompile()
    return all_returned
