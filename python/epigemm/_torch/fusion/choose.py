"""Decides who computes each product: by itself, with others, or in a chain from which a norm vanishes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from torch.fx import Graph, Node

from ..op import gemm
from . import decisions, dequantizing, narrowing, norms, routing
from .combinations import Combination, Kind, combinations_of
from .decisions import Decision
from .edit import Edit
from .estimate import Times
from .explicit import ExplicitCall
from .nodes import Mark, Unsupported, bytes_of, is_view, mark
from .products import Product
from .region import Region, Start, bare_region, can_grow, find_regions
from .rewrite import Insertion
from .rounding import precision_of
from .stores import absorb_stores
from .translate import Fusion, translate

Judge = Callable[[Region, Fusion, Node], Times]
"""Takes a region, its core and its call."""


class Offer(NamedTuple):
    """A call that is in the graph, but that nothing reads yet."""

    region: Region
    epilogue: str
    insertion: Insertion
    times: Times | None
    """None where everything is taken."""

    @property
    def gain(self) -> float:
        return self.times.inductor - self.times.ours if self.times else 0.0


def _rivals_if_faster(apart: list[Times], chained: list[Times]) -> list[float]:
    """Inductor's time for each call of a chain, the producer first. Only in the chain does that include the norm."""
    rivals = [chained[0].inductor, *(times.inductor for times in apart[1:])]
    gain = sum(rivals) - sum(times.ours for times in chained)
    gain_apart = sum(max(times.inductor - times.ours, 0) for times in apart)
    if gain <= gain_apart:
        raise Unsupported(f"that is {gain_apart - gain:.1f} us faster")
    return rivals


class Chooser:
    def __init__(self, graph: Graph, options: Mapping[str, object], judge: Judge | None) -> None:
        """Without a judge, everything is taken."""
        self._precision = precision_of(graph)
        for node in self._precision.decisive:
            mark(node, Mark.COMPUTED_ONCE)
        self._options = options
        self._judge = judge
        self.decisions: dict[Node, Decision] = {}
        """By the first of their products."""
        self._places: dict[Node, Node] = {}
        """For each call that was put in, its key among the decisions."""
        self._kept_norms: dict[Node, str] = {}
        """For a product, why the norm in front of it stays."""

    def _offer_region(self, region: Region) -> Offer:
        fusion = translate(region.start, region.members, self._precision, self._options)
        insertion = Insertion(region.start.nodes, fusion)
        times = None
        if self._judge:
            core = translate(region.start, region.core, self._precision, self._options)
            times = self._judge(region, core, insertion.call)
        return Offer(region, fusion.declaration.epilogue, insertion, times)

    def _offer(self, start: Start, deferral: norms.Deferral | None = None, may_spread: bool = True) -> Offer:
        """The best of the regions, which compute what the deferral of the norm after them needs."""
        required, spared = (deferral.produced, deferral.spared_bytes) if deferral else ([], 0)
        regions = find_regions(start, {*self._precision.self_compared, *required}, may_spread)
        regions = [region for region in regions if region.members.keys() >= set(required)]
        regions = [region._replace(spared_bytes=region.spared_bytes + spared) for region in regions]
        if not regions:
            raise Unsupported("one call cannot compute them")
        if not self._judge:
            return self._offer_region(regions[0])
        # The first is most often the best, so it is offered last, and can then stay.
        others = [self._discarded(self._offer_region(region)) for region in regions[1:]]
        first = self._offer_region(regions[0])
        best = max([first, *others], key=lambda offer: offer.gain)
        if best is first:
            return first
        first.insertion.discard()
        return self._offer_region(best.region)

    def _discarded(self, offer: Offer) -> Offer:
        offer.insertion.discard()
        return offer

    def _wins(self, offer: Offer) -> bool:
        return self._judge is None or offer.gain > 0

    def _first_offer(self, product: Product, reasons: list[str]) -> Offer | None:
        """Of the ways to take the product, the first that wins, or else the last."""
        *several, alone = combinations_of(product, self._precision.rounded)
        for combination in several:
            with contextlib.suppress(Unsupported):
                if self._wins(offer := self._offer(combination)):
                    return offer
                offer.insertion.discard()
        try:
            return self._offer(alone)
        except Unsupported as reason:
            reasons.append(str(reason))
        try:
            region = bare_region(alone)
            return self._offer_region(region) if region else None
        except Unsupported:
            return None

    def _conclude(self, offer: Offer, taken: bool, notes: Sequence[str], is_final: bool = True) -> None:
        times = f"{offer.times.ours:.1f} us against {offer.times.inductor:.1f}" if offer.times else "forced"
        decision = decisions.about(offer.region, taken, times)
        notes = [*notes] if taken or decision.fused else ["nothing to fuse", *notes]
        decision = decision._replace(
            reason="; ".join([times, *notes]), epilogue=offer.epilogue, gain=offer.gain if offer.times else None
        )
        place = offer.region.start.nodes[0]
        calls = [cast(Node, node.args[0]) for node in offer.region.start.nodes]
        if earlier := [self._places.pop(call) for call in calls if call in self._places]:
            place, decision = earlier[0], decisions.going_on(list(map(self.decisions.pop, earlier)), decision)
        elif calls[0].target is gemm:
            decision = decision._replace(reason=f"{decision.reason}; goes on from a call of gemm")
        self.decisions[place] = decision
        if taken:
            self._places[offer.insertion.call] = place
            if is_final:
                mark(offer.insertion.call, Mark.DECIDED)
            offer.insertion.commit()
        else:
            offer.insertion.discard()

    def decide(self, product: Product) -> None:
        kept = self._kept_norms.get(product.reader)
        notes = [f"the norm before it stays: {kept}"] if kept else []
        offer = self._first_offer(product, notes)
        if product.call:
            self._go_on(offer, notes)
        elif offer is None:
            self.leave(product.node, "; ".join(notes))
        else:
            self._conclude(offer, self._wins(offer), notes)

    def decide_dequantized(self, product: Product) -> None:
        """Reads the codes of b, if that is faster. The call is then a product again, which may grow and join others."""
        b = dequantizing.dequantized_b(product)
        if b is None:
            return
        edit = Edit(product.node)
        with contextlib.suppress(Unsupported):
            region = bare_region(Combination((dequantizing.with_codes(edit, product, b),)))
            if region is None:
                raise Unsupported("an input cannot be read")
            offer = self._offer_region(region._replace(spared_bytes=bytes_of(b.codes) + bytes_of(product.b)))
            if self._wins(offer):
                self._conclude(offer, True, [decisions.READS_CODES], is_final=False)
                edit.keep()
                return
            offer.insertion.discard()
        edit.undo()

    def decide_narrowed(self, product: Product) -> None:
        """Takes a product of widened operands without the widening, if that is faster."""
        operands = narrowing.widened_operands(product)
        if operands is None:
            return
        edit = Edit(product.node)
        with contextlib.suppress(Unsupported):
            offer = self._offer(Combination((narrowing.narrowed(edit, product, *operands),)))
            if self._wins(offer):
                self._conclude(offer, True, ["multiplies the operands as they were before they were widened"])
                edit.keep()
                return
            offer.insertion.discard()
        edit.undo()

    def leave(self, node: Node, reason: str) -> None:
        self.decisions[node] = Decision((decisions.describe_node(node),), False, reason)

    def _go_on(self, offer: Offer | None, notes: Sequence[str]) -> None:
        """Replaces calls of `gemm` only by one that does more, and faster."""
        if offer is None:
            return
        results = offer.region.start.nodes
        is_joint = isinstance(offer.region.start, Combination) and len(results) > 1
        is_longer = not all(node in results or is_view(node) for node in offer.region.members)
        if (is_joint or is_longer) and self._wins(offer):
            self._conclude(offer, True, notes)
        else:
            offer.insertion.discard()

    def extend(self, call: ExplicitCall) -> None:
        """Lets a call of `gemm` compute what follows it too, if that is faster."""
        with contextlib.suppress(Unsupported):
            self._go_on(self._offer(call), [])

    def store_in_place(self, call: ExplicitCall) -> None:
        if count := absorb_stores(call):
            self._note_fused(call.call, f"{count} index_put")

    def gather(self, call: ExplicitCall, pays: routing.Pays) -> None:
        if routing.absorb_copy(call.call, pays):
            self._note_fused(call.call, "index")

    def _note_fused(self, call: Node, what: str) -> None:
        if place := self._places.get(call):
            decision = self.decisions[place]
            self.decisions[place] = decision._replace(fused=(*decision.fused, what))

    # ---- Chains ----

    def _consumers(self, products: list[Product]) -> list[Combination]:
        """The products, which share their operand, in as few calls as can be."""
        found: list[Combination] = []
        for product in products:
            if all(product.node not in combination.nodes for combination in found):
                ways = combinations_of(product, self._precision.rounded)
                way = next(way for way in ways if way.kind is Kind.SHARED_A)
                is_free = all(set(way.nodes).isdisjoint(combination.nodes) for combination in found)
                found.append(way if is_free and can_grow(way) else Combination((product,)))
        return found

    def _producer(self, norm: norms.Norm) -> Combination:
        product = next(norms.producers_of(norm), None)
        if product is None:
            raise Unsupported("no product that is not taken already feeds it")
        ways = (way for way in combinations_of(product, self._precision.rounded) if way.kind is Kind.SUM)
        return next((way for way in ways if can_grow(way)), Combination((product,)))

    def _trial(self, combination: Combination, deferral: norms.Deferral | None = None) -> Times | None:
        """Spread rows are no rival of a deferral: they take about as long, and their blocks must all run at once."""
        return self._discarded(self._offer(combination, deferral, may_spread=False)).times

    def _take_chain(self, norm: norms.Norm) -> None:
        norms.check_exactness(norm, self._precision.rounded)
        products = norms.consumers_of(norm)
        consumers, producer = self._consumers(products), self._producer(norm)
        apart = [times for each in (producer, *consumers) if self._judge and (times := self._trial(each))]
        deferral = norms.Deferral(norm, products)
        try:
            chained = [self._trial(producer, deferral), *map(self._trial, map(deferral.applied, consumers))]
            rivals = _rivals_if_faster(apart, list(filter(None, chained))) if self._judge else None
        except Unsupported:
            deferral.undo()
            raise
        self._conclude(
            self._offer(producer, deferral, may_spread=False), True, ["leaves the sums for the norm after it"]
        )
        for number, combination in enumerate(consumers, 1):
            offer = self._offer(deferral.applied(combination))
            if rivals and offer.times:
                offer = offer._replace(times=Times(offer.times.ours, rivals[number]))
            self._conclude(offer, True, ["applies the norm before it"])
        deferral.keep()

    def decide_chain(self, product: Product) -> None:
        """Takes the products on both sides of the norm before this one, if that is faster than keeping the norm."""
        norm = None if product.reader in self._kept_norms else norms.norm_before(product)
        if norm is None:
            return
        try:
            self._take_chain(norm)
        except Unsupported as reason:
            self._kept_norms |= dict.fromkeys(norm.operand.users, str(reason))
