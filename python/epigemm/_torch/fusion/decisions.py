"""What the pass decided, for the log and for `epigemm.explain`."""

import collections
import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from torch._dynamo.utils import counters
from torch.fx import Node

from . import nodes
from .domains import shape_of
from .explicit import ExplicitCall
from .region import Reason, Region

log = logging.getLogger("epigemm")


class Decision(NamedTuple):
    """About some products that are one call if they are taken."""

    products: tuple[str, ...]
    """Each with its module, if it has one, and its shapes."""
    taken: bool
    reason: str
    fused: tuple[str, ...] = ()
    """The operators that the call computes besides."""
    left: tuple[str, ...] = ()
    """Those that follow it and stay with Inductor, with the reasons."""
    epilogue: str = ""
    gain: float | None = None
    """In microseconds, over Inductor; None if nothing was estimated."""
    backward: bool = False

    def __str__(self) -> str:
        verdict = "taken" if self.taken else "left to Inductor"
        return f"{', '.join(self.products)} {verdict} ({self.reason}): {self.epilogue}"


READS_CODES = "reads the weights' codes, with no widened copy"


def going_on(earlier: list[Decision], later: Decision) -> Decision:
    """One decision for products that first became calls which read codes, and were then taken further."""
    gains = [each.gain for each in (*earlier, later) if each.gain is not None]
    products = (*(name for each in earlier for name in each.products), *later.products[len(earlier) :])
    reason = f"{later.reason}; {READS_CODES}"
    return later._replace(products=products, reason=reason, gain=sum(gains) if gains else None)


def record(decision: Decision) -> None:
    """The log's record holds the decision as its argument."""
    counters["inductor"]["epigemm_taken" if decision.taken else "epigemm_left"] += len(decision.products)
    log.info("%(decision)s", {"decision": decision})


def module_of(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return node.name
    path, _ = list(stack.values())[-1]
    # Dynamo spells it as L['self'].layers[0], or the like.
    parts = re.findall(r"\w+", re.sub(r"^L\['args'\]\[\d+\]|^L\['\w+'\]", "", path))
    return ".".join(part for part in parts if part != "_modules") or node.name


def describe_node(node: Node) -> str:
    """Of a product, or of a call of `gemm`."""
    first = node.args[0]
    operands = first if isinstance(first, list) else node.args[1:] if "add" in nodes.name_of(node) else node.args
    a, b = map(shape_of, cast(list[Node], operands)[:2])
    if isinstance(first, list) and ExplicitCall(node).problem.declaration.b[0].packed:
        b = (*b[:-2], a[-1], b[-2])  # the operator has its bytes, as [N, K / 2]
    return f"{module_of(node)} {'x'.join(map(str, a))} @ {'x'.join(map(str, b))}"


def _operators_of(members: Iterable[Node]) -> tuple[str, ...]:
    """Their names with their numbers, less those that only view or convert."""
    names = (nodes.name_of(nodes.bundle_of(node) or node) for node in members if not nodes.is_view(node))
    counts = collections.Counter(name for name in names if name not in {"", "convert_element_type", *nodes.PRODUCTS})
    return tuple(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _past_conversions(node: Node) -> Iterator[Node]:
    is_conversion = nodes.name_of(node) == "convert_element_type"
    yield from filter(nodes.is_fusible, nodes.readers_of(node)) if is_conversion else [node]


def about(region: Region, taken: bool, reason: str) -> Decision:
    start = region.start
    left = []
    for why in Reason:
        readers = (each for reader, own in region.left.items() if own is why for each in _past_conversions(reader))
        if names := _operators_of(readers):
            left.append(f"{', '.join(names)} and what follows: {why.value}")
    products = [start.call] if isinstance(start, ExplicitCall) else [each.reader for each in start.products]
    return Decision(tuple(map(describe_node, products)), taken, reason, _operators_of(region.members), tuple(left))
