"""The tables of whole models."""

from ..models.workloads import EAGER, INDUCTOR, OURS
from .kept import Model, Runs
from .markdown import number, paragraphs, table

PREFILL, DECODING, TRAINING, LORA = WORKS = "Prefill", "Decoding", "Training", "LoRA"
BF16, WITH_TORCHAO = "bf16", "torchao"


def all_of(runs: Runs) -> list[Model]:
    return sorted((row for run in runs.values() for row in run.models), key=lambda row: WORKS.index(row.work))


def speed(row: Model, peer: str = BF16) -> float | None:
    return row.peers[peer] / row.microseconds if peer in row.peers else None


def _both(figures: dict[str, float], peer: str, form: str) -> list[str]:
    return [number(figures.get(side), form) for side in (peer, OURS)]


def unquantized(runs: Runs) -> str:
    rows = [row for row in all_of(runs) if not row.scheme]
    headings = ["Workload", "Layers", "Tokens", "Inductor, µs", "Ours, µs", "Speed"]
    headings += ["Inductor's peak, MB", "Ours, MB", "Eager's error", "Ours"]
    cells = [
        [
            *(row.name, row.layers, row.tokens),
            *(number(row.peers.get(BF16), ".0f"), number(row.microseconds, ".0f"), number(speed(row))),
            *_both(row.peak_megabytes, INDUCTOR, ".1f"),
            *_both(row.errors, EAGER, ".2%"),
        ]
        for row in rows
    ]
    compiling = ""
    if ratios := [row.compile_seconds[OURS] / row.compile_seconds[INDUCTOR] for row in rows if row.compile_seconds]:
        compiling = (
            f"A cold compilation took {min(ratios):.1f} to {max(ratios):.1f} times as long as Inductor's, "
            "with all of a run's workloads compiling at once."
        )
    return paragraphs(table(headings, cells), compiling)


def quantized(runs: Runs) -> str:
    headings = ["Work", "Tokens", "Scheme", "Ours, µs", "Speed over bf16", "Over torchao", "Peak, MB"]
    cells = [
        [
            *(row.work, row.tokens, f"`{row.scheme}`", number(row.microseconds, ".0f")),
            *(number(speed(row)), number(speed(row, WITH_TORCHAO)), number(row.peak_megabytes.get(OURS), ".1f")),
        ]
        for row in all_of(runs)
        if row.scheme
    ]
    return table(headings, cells)
