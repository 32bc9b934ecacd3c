"""The tables and the plot of single products."""

from collections.abc import Iterable
from pathlib import Path

from .. import plot
from ..results import BARE, COMPILE_MODES, DECODING_ROWS
from ..workloads import WORKLOADS
from .kept import Product, Runs
from .markdown import MISSING, mean_and_worst, number, paragraphs, table

PLOT = "performance.png"

_GROUPS = {
    "plain": "Plain 16-bit products",
    "fused": "Fused epilogues",
    "staged": "Gate and quantise; RMS norms of a rounded product",
    "unrounded": "RMS norms of an unrounded product, which PyTorch rounds",
    "rows": "Norms of narrow rows",
    "fp8": "FP8 with row and column scales",
    "fp8-fast": "The same with `fast_accum`",
    "more-fast": "SwiGLU and decoding with `fast_accum`",
    "int8": "int8",
    "w4a8": "4-bit weights against int8",
    "decode": "Decoding",
    "w4a16": "4-bit weights against bf16",
    "block-fp8": "Block-scaled FP8",
    "grouped": "Experts in bf16, with and without SwiGLU",
    "experts": "Experts at the sizes of real mixtures, some gathered",
    "unaligned": "Odd sizes and strides",
    "f32": "f32",
    "tf32": "f32 with `tf32`",
    "sm80": "The Ampere kernels",
    "scaling": "Row and column scales, against our own tensor-wise ones",
    "other": "Other shapes",
    "layers": "Real layers in bf16, forward and backward, drawn from a seed",
    "breadth": "Many epilogues and shapes, drawn from a seed",
}
_FIXED_GROUPS = {workload.group for workload in WORKLOADS}
_NOT_AGAINST_PYTORCH = "sm80", "scaling"


def all_of(runs: Runs) -> list[Product]:
    order = {group: place for place, group in enumerate(_GROUPS)}
    rows = (row for run in runs.values() for row in run.products)
    return sorted(rows, key=lambda row: order.get(row.group, len(order)))


def _is_flattered(row: Product) -> bool:
    return row.compiles and row.best_peer is not None and not row.peers.keys() & COMPILE_MODES


def _over_best_peer(row: Product) -> float | None:
    return row.peers[row.best_peer] / row.microseconds if row.best_peer else None


def speeds(rows: Iterable[Product]) -> list[tuple[float, Product]]:
    """Of those that met a fair peer."""
    return [(speed, row) for row in rows if (speed := _over_best_peer(row)) and not _is_flattered(row)]


def against_pytorch(runs: Runs) -> list[tuple[float, Product]]:
    """With the kernels that the card gets by default."""
    return speeds(row for row in all_of(runs) if row.group not in _NOT_AGAINST_PYTORCH)


def compiled_peers(rows: list[Product]) -> str:
    """Which modes of torch.compile took part."""
    count = sum(row.compiles and row.best_peer is not None for row in rows)
    met = {mode: sum(mode in row.peers for row in rows) for mode in COMPILE_MODES}
    modes = [f"`{mode}`" + (f" for {n} of {count}" if n < count else "") for mode, n in met.items() if n]
    return ", ".join(modes)


def title(row: Product) -> str:
    shape = "x".join(map(str, row.shape))
    return row.name if shape in row.name else f"{row.name}, {shape}"


def peer_name(row: Product) -> str:
    return MISSING if not row.best_peer else f"`{row.best_peer}`" if row.best_peer.startswith("_") else row.best_peer


def groups(runs: Runs) -> str:
    found: dict[str, list[float]] = {}
    for speed, row in speeds(all_of(runs)):
        found.setdefault(row.group, []).append(speed)
    cells = [[f"`{name}`", _GROUPS.get(name, MISSING), len(x), *mean_and_worst(x)] for name, x in found.items()]
    picture = f"![Speed over the best peer, for each workload]({PLOT})" if _bars(runs) else ""
    return paragraphs(table(["Group", "What", "Workloads", "Mean", "Worst"], cells), picture)


def _rate(row: Product) -> str:
    if row.shape[-3] <= DECODING_ROWS:
        return f"{row.bandwidth_share:.0%} of copy"
    return f"{row.operations / row.microseconds / 1e6:.0f}"


def workloads(runs: Runs) -> str:
    rows = [row for row in all_of(runs) if row.group in _FIXED_GROUPS or row.group not in _GROUPS]
    cells = [
        [
            *(row.group, title(row), number(row.microseconds, ".1f"), _rate(row), peer_name(row)),
            number(row.peers.get(row.best_peer or ""), ".1f"),
            number(_over_best_peer(row)) + "†" * _is_flattered(row),
            number(row.peers.get(BARE), ".1f"),
        ]
        for row in rows
    ]
    note = "† `torch.compile` did not take part, which flatters it. It is in no mean, and not in the plot."
    headings = ["Group", "Workload", "Ours, µs", "Rate", "Peer", "Peer, µs", "Speed", "Bare product, µs"]
    return paragraphs(table(headings, cells), note if any(map(_is_flattered, rows)) else "")


def _bars(runs: Runs) -> list[plot.Bar]:
    fixed = speeds(row for row in all_of(runs) if row.group in _FIXED_GROUPS)
    return [plot.Bar(row.name, row.group, speed, row.best_peer or "") for speed, row in fixed]


def draw(runs: Runs, path: Path) -> None:
    if bars := _bars(runs):
        plot.draw(bars, "; ".join(dict.fromkeys(run.machine for run in runs.values() if run.products)), path)
    else:
        path.unlink(missing_ok=True)
