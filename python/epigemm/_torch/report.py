"""What the back end makes of a model, as text."""

import collections
import contextlib
import logging
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch._functorch import config as autograd_config
from torch._inductor import config

from .._native import Error
from .fusion.decisions import Decision, log

_WIDTH = 110
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=[. ])|(?<=mm)_\d+")


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.decisions: list[Decision] = []

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.args, Mapping) and isinstance(decision := record.args.get("decision"), Decision):
            self.decisions.append(decision)


@contextlib.contextmanager
def _collecting() -> Iterator[list[Decision]]:
    collector, level, propagates = _Collector(), log.level, log.propagate
    log.addHandler(collector)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield collector.decisions
    finally:
        log.removeHandler(collector)
        log.setLevel(level)
        log.propagate = propagates


def _labelled(label: str, text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=f"    {label + ':':<7}", subsequent_indent=" " * 11)


def _entry(decision: Decision, count: int) -> Iterator[str]:
    yield f"  {'taken' if decision.taken else 'left'}{f', {count} times' if count > 1 else ''}"
    yield from (f"    {product}" for product in decision.products)
    if decision.taken and decision.fused:
        yield _labelled("fused", ", ".join(decision.fused))
    if decision.taken:
        yield from (_labelled("left", text) for text in decision.left)
    yield _labelled("why", decision.reason)


def _section(title: str, decisions: Sequence[Decision]) -> Iterator[str]:
    taken = [decision for decision in decisions if decision.taken]
    ours, products = (sum(len(decision.products) for decision in some) for some in (taken, decisions))
    gains = [decision.gain for decision in taken if decision.gain is not None]
    gain = f"an estimated gain of {sum(gains):.0f} us over Inductor" if gains else "no estimate of a gain"
    yield f"{title}: {ours} of {products} products taken, in {len(taken)} calls, with {gain}"
    # Layers that are alike get one entry.
    alike = (
        each._replace(products=tuple(_LAYER_NUMBER.sub("*", name) for name in each.products)) for each in decisions
    )
    for decision, count in collections.Counter(each._replace(epilogue="") for each in alike).items():
        yield from _entry(decision, count)


def report(model: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    # A graph that is compiled already, or found in a cache, never meets the pass.
    torch.compiler.reset()
    uncached = autograd_config.patch(enable_autograd_cache=False, force_non_lazy_backward_lowering=True)
    with _collecting() as decisions, uncached, config.patch(fx_graph_cache=False, fx_graph_remote_cache=False):
        model(*args, **kwargs)
    if not decisions:
        raise Error('the back end met no product: pass a model that torch.compile(..., backend="epigemm") returned')
    sections = {"Forward": False, "Backward": True}
    parts = {title: [each for each in decisions if each.backward == backward] for title, backward in sections.items()}
    return "\n\n".join("\n".join(_section(title, part)) for title, part in parts.items() if part)
