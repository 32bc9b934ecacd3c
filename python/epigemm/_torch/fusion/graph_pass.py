"""The passes themselves, and who decides about each region."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph

from ... import _native
from . import estimate, joint
from .nodes import Unsupported, value_of
from .products import Product, product_of
from .race import race
from .region import Region, bare_region, find_region
from .rewrite import Insertion
from .rounding import Precision, precision_of
from .translate import translate

NAME_IN_BACKENDS = "EPIGEMM"

_log = logging.getLogger("epigemm")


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

    def _products(self, graph: Graph) -> Iterator[Product]:
        """Those that we may take. The graph may change between them."""
        forced = self._is_forced()
        if _is_timed() and not forced and NAME_IN_BACKENDS not in gemm_backends(config.max_autotune_gemm_backends):
            return
        for node in list(graph.nodes):
            product = None if node._erased else product_of(node)
            if product and (forced or estimate.target_of(value_of(node).device)):
                yield product


class JointPass(_Pass):
    """Sees the forward and the backward as one graph, or an inference graph, before `FusionPass` does."""

    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            each(graph)
        if any(self._products(graph)):
            stable_topological_sort(graph)
            joint.merge_compared_duplicates(graph)
            if joint.has_a_backward(graph):
                joint.keep_compared_values(graph)
                joint.keep_offset_values(graph)


class FusionPass(_Pass):
    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            each(graph)
        if not any(isinstance(each, JointPass) for each in _listed(config.joint_custom_post_pass)):
            _log.warning("no product is taken: set joint_custom_post_pass before calling enable_in_inductor, not after")
            return
        precision = precision_of(graph)
        for product in self._products(graph):
            self._offer(product, precision)

    def _offer(self, product: Product, precision: Precision) -> None:
        for find in (functools.partial(find_region, wanted=precision.self_compared), bare_region):
            try:
                if region := find(product):
                    self._decide(region, precision)
                    return
            except Unsupported as reason:
                _log.info("%s: %s", product.node, reason)

    def _decide(self, region: Region, precision: Precision) -> None:
        node = region.product.node
        fusion = translate(region.product, region.members, precision, self.options)
        core = translate(region.product, region.core, precision, self.options)
        insertion = Insertion(node, fusion)
        taken, why = True, "forced"
        if not self._is_forced():
            target = self.options.get("target") or estimate.target_of(value_of(node).device)
            times = (race if _is_timed() else estimate.estimate)(region, core, insertion.call, str(target))
            taken = times is not None and times.ours < times.inductor
            why = "nothing to fuse" if times is None else f"{times.ours:.1f} us against {times.inductor:.1f}"
        verdict = "taken" if taken else "left to Inductor"
        _log.info("%s %s @ %s %s (%s): %s", node, fusion.a[1], fusion.b[1], verdict, why, fusion.declaration.epilogue)
        counters["inductor"]["epigemm_taken" if taken else "epigemm_left"] += 1
        if taken:
            insertion.commit()
        else:
            insertion.discard()
