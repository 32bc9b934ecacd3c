"""The passes themselves."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from ... import _native
from ..op import gemm
from . import dependence, estimate, joint, routing
from .ahead import compile_ahead
from .called import any_product_of
from .choose import Chooser
from .combinations import Combination, share_operands
from .decisions import log, record
from .dropout import draw_masks_from_seeds
from .explicit import ExplicitCall, explicit_call
from .layouts import follow_products
from .narrowing import widened_operands
from .nodes import PRODUCTS, name_of, value_of
from .norm_gradients import rewrite_norm_gradients
from .passes import take_passes
from .products import Product, product_of
from .race import race
from .region import Region
from .rounding import precision_of
from .row_factors import commute_row_factors
from .short_sums import unroll_short_sums
from .sorting import simplify_routers
from .tables import save_tables
from .translate import Fusion
from .workspaces import drop_idle_workspace

NAME_IN_BACKENDS = "EPIGEMM"


def gemm_backends(names: str) -> list[str]:
    return [name.strip().upper() for name in names.split(",") if name.strip()]


def _listed(passes: object) -> list[Callable[[Graph], None]]:
    return [each for each in (passes if isinstance(passes, (list, tuple)) else [passes]) if callable(each)]


def _is_timed() -> bool:
    return bool(config.max_autotune or config.max_autotune_gemm)


class _Pass(CustomGraphPass):
    def __init__(self, options: Mapping[str, Any], force: bool, earlier: object) -> None:
        """`earlier` is what held Inductor's slot before."""
        self.options = dict(options)
        self.force = force
        self.earlier: list[Callable[[Graph], None]] = (
            earlier.earlier if isinstance(earlier, _Pass) else _listed(earlier)
        )

    def uuid(self) -> Any:
        """A hit in Inductor's cache never runs the pass, so this names all that its result depends on."""
        earlier = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self.earlier]
        if None in earlier:
            return None
        source = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))
        return _native.version, source.hexdigest(), repr(sorted(self.options.items())), self.force, tuple(earlier)

    def _is_forced(self) -> bool:
        return self.force or gemm_backends(config.max_autotune_gemm_backends) == [NAME_IN_BACKENDS]

    def _obstacle(self, device: torch.device) -> str:
        """Why nothing may be taken on the device; empty if something may."""
        if self._is_forced():
            return ""
        if _is_timed() and NAME_IN_BACKENDS not in gemm_backends(config.max_autotune_gemm_backends):
            return f"max_autotune_gemm_backends lacks {NAME_IN_BACKENDS}"
        return (
            "" if estimate.target_of(device) else f"on this {device.type} device only the option 'force' takes products"
        )

    def _counts_on(self, device: torch.device) -> bool:
        """Whether a rewrite may expect the products there to be taken."""
        return self._is_forced() or (not self._obstacle(device) and estimate.keeps_up(device))

    def _products(self, graph: Graph, find: Callable[[Node], Product | None] = product_of) -> Iterator[Product]:
        """Those that we may take. The graph may change between them."""
        for node in list(graph.nodes):
            product = None if node._erased else find(node)
            if product and product.node is node and not self._obstacle(value_of(node).device):
                yield product


class JointPass(_Pass):
    """Sees the forward and the backward as one graph, or an inference graph, before `FusionPass` does."""

    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            each(graph)
        if any(self._products(graph)) or graph.find_nodes(op="call_function", target=gemm):
            stable_topological_sort(graph)
            draw_masks_from_seeds(graph, lambda device: not self._obstacle(device))
            if any("offsets" in product.metadata for product in self._products(graph)):
                routing.drop_idle_masks(graph)
                routing.invert_scatters(graph, self._counts_on)
                routing.save_no_copies(graph, self._counts_on)
                commute_row_factors(graph, self._counts_on)
            joint.merge_duplicates(graph)
            if joint.tangents_of(graph):
                joint.keep_compared_values(graph)
                joint.keep_offset_values(graph)
                self._prepare_backward(graph)
                joint.save_no_biases(graph)
                joint.insist_on_saving(graph)

    def _prepare_backward(self, graph: Graph) -> None:
        """The rewrites that change what the forward saves."""
        share_operands(list(self._products(graph)))
        products = [each for each in self._products(graph) if self._counts_on(value_of(each.node).device)]
        backward = dependence.descendants(joint.tangents_of(graph))
        for side in (side for product in products for side in widened_operands(product) or ()):
            for node in set(side.path) - backward:
                joint.recompute(node)
        save_tables(graph, backward, self._counts_on)
        rewrite_norm_gradients(products, precision_of(graph).rounded, backward)


class FusionPass(_Pass):
    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            each(graph)
        if not any(isinstance(each, JointPass) for each in _listed(config.joint_custom_post_pass)):
            log.warning("no product is taken: set joint_custom_post_pass before calling enable_in_inductor, not after")
            return
        follow_products(graph, self._products(graph, any_product_of))
        places = {node: place for place, node in enumerate(graph.nodes)}
        chooser = Chooser(graph, self.options, None if self._is_forced() else self._judge)
        for call in self._calls(graph):
            if not any_product_of(call.call):
                chooser.extend(call)
        for product in self._products(graph):
            chooser.decide_dequantized(product)
        share_operands(list(self._products(graph, any_product_of)))
        # A rewrite comes first, or the regions of other products could take the nodes that it would remove.
        for decide in (chooser.decide_narrowed, chooser.decide_chain, chooser.decide):
            for product in self._products(graph, any_product_of):
                decide(product)
        for call in self._calls(graph):
            chooser.store_in_place(call)
        for call in self._calls(graph):
            chooser.gather(call, self._pays)
        for node in graph.nodes:
            if name_of(node) in PRODUCTS and node not in chooser.decisions:
                chooser.leave(node, self._obstacle(value_of(node).device) or "no kernel takes its types or arguments")
        is_backward = bool(joint.tangents_of(graph))
        for node in sorted(chooser.decisions, key=places.__getitem__):
            record(chooser.decisions[node]._replace(backward=is_backward))
        if is_backward and not self._is_forced() and not _is_timed():
            for call in self._calls(graph):
                drop_idle_workspace(call.call, self._target(call.call))
        if graph.find_nodes(op="call_function", target=gemm):
            if not self._is_forced():
                take_passes(graph, self._counts_on, self.options)
            unroll_short_sums(graph, self._counts_on)
            simplify_routers(graph, self._counts_on)
        compile_ahead(graph)

    def _calls(self, graph: Graph) -> Iterator[ExplicitCall]:
        for node in graph.find_nodes(op="call_function", target=gemm):
            if not self._obstacle(value_of(node)[0].device) and (call := explicit_call(node)):
                yield call

    def _target(self, call: Node) -> str:
        return str(self.options.get("target") or estimate.target_of(value_of(call)[0].device))

    def _pays(self, call: Node, replacement: Node, spared_bytes: int) -> bool:
        return self._is_forced() or estimate.is_faster(replacement, call, spared_bytes, self._target(call))

    def _judge(self, region: Region, core: Fusion, call: Node) -> estimate.Times:
        target = self._target(call)
        product = region.start.products[0] if isinstance(region.start, Combination) else None
        # A race needs the graph's own product of the same operands.
        if _is_timed() and product and {product.a, product.b} <= set(product.node.all_input_nodes):
            return race(region, product, core, call, target)
        return estimate.estimate(region, core, call, target)
