"""All that is generated in docs/performance.md."""

import re

from ..results import OURS, Race
from . import models, products
from .kept import Runs
from .markdown import MISSING, number, paragraphs, table

_NOTICEABLY_SLOWER = 0.97
_STEPS = {"bench.loss": "Loss", "bench.gradients": "`gemm`"}


def _method(runs: Runs) -> str:
    cells = [
        [
            *(f"[{name}](../bench/measured/{name})", f"`{run.benchmark}`", run.machine, number(run.turns, "d")),
            number(run.rest_seconds and run.rest_seconds * 1e3, ".0f"),
            products.compiled_peers(run.products) or MISSING,
            number(run.copy_bytes_per_second and run.copy_bytes_per_second / 1e12),
        ]
        for name, run in runs.items()
    ]
    failed = ", ".join(f"`{name}`" for run in runs.values() for name in run.failed)
    return paragraphs(
        table(["Run", "Benchmark", "Machine", "Turns", "Rest, ms", "Compiled peers", "A copy, TB/s"], cells),
        failed and f"These failed or ran out of time, and are in no table: {failed}.",
    )


def _against_peer(figures: dict[str, float]) -> tuple[float | None, float | None]:
    """A race has one peer at most."""
    return next((x for side, x in figures.items() if side != OURS), None), figures.get(OURS)


def _speed(race: Race) -> float | None:
    peer, ours = _against_peer(race.microseconds)
    return peer / ours if peer and ours else None


def _steps(runs: Runs) -> list[tuple[str, Race]]:
    rows = ((run.benchmark, race) for run in runs.values() if run.benchmark in _STEPS for race in run.races)
    return [(f"{_STEPS[benchmark]}, {race.name}", race) for benchmark, race in rows]


def _chains(runs: Runs) -> list[Race]:
    return [race for run in runs.values() if run.benchmark == "bench.chain" for race in run.races]


def _training(runs: Runs) -> str:
    cells = [
        [
            name,
            *(number(time, ".0f") for time in _against_peer(race.microseconds)),
            number(_speed(race)),
            *(number(size, ".0f") for size in _against_peer(race.working_megabytes)),
        ]
        for name, race in _steps(runs)
    ]
    return table(["Step", "Inductor, µs", "Ours, µs", "Speed", "Inductor's working memory, MB", "Ours, MB"], cells)


def _chain(runs: Runs) -> str:
    cells = [
        [
            race.name,
            *(number(time, ".1f") for time in _against_peer(race.microseconds)),
            *(number(_speed(race)), number(race.bytes_read / race.microseconds[OURS] / 1e6)),
        ]
        for race in _chains(runs)
    ]
    return table(["Weights, rows, width x inner width", "PyTorch, µs", "Ours, µs", "Speed", "Ours, TB/s"], cells)


def _slower(runs: Runs) -> str:
    found: list[tuple[float | None, str, str]] = [
        (speed, products.title(row), products.peer_name(row)) for speed, row in products.against_pytorch(runs)
    ]
    for model in models.all_of(runs):
        found += [(models.speed(model, peer), model.name, f"Inductor, {peer}") for peer in model.peers]
    found += [(_speed(race), name, "Inductor") for name, race in _steps(runs)]
    found += [(_speed(race), f"Chain, {race.name}", "PyTorch") for race in _chains(runs)]
    timed = sorted((speed, name, peer) for speed, name, peer in found if speed)
    cells = [[name, peer, number(speed)] for speed, name, peer in timed if round(speed, 2) < _NOTICEABLY_SLOWER]
    count = f"Of the {len(timed)} comparisons with PyTorch and torchao, {len(cells)} are below {_NOTICEABLY_SLOWER}."
    return paragraphs(count, table(["Workload", "Peer", "Speed"], cells)) if timed else ""


def _host(runs: Runs) -> str:
    cells = [
        [
            re.sub(r"\bus$", "µs", figure.label[0].upper() + figure.label[1:]),
            number(figure.value, ".0f" if figure.value is None or figure.value >= 100 else ".3g"),
            figure.note or MISSING,
        ]
        for run in runs.values()
        for figure in run.host
    ]
    return table(["What", "Figure", "Peer or detail"], cells)


def texts(runs: Runs) -> dict[str, str]:
    return {
        "runs": _method(runs),
        "models": models.unquantized(runs),
        "quantized": models.quantized(runs),
        "training": _training(runs),
        "groups": products.groups(runs),
        "workloads": products.workloads(runs),
        "chain": _chain(runs),
        "slower": _slower(runs),
        "host": _host(runs),
    }
