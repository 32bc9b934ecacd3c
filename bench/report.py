"""A run as text, JSON and a picture."""

import dataclasses
import itertools
import re
from pathlib import Path

from . import record
from .goals import scores, teraflops
from .results import BARE, COMPILE_MODES, COMPILED_ON_THE_SPOT, HostFigure, Machine, Result, Run
from .warming import compiles


def machine_line(machine: Machine) -> str:
    bandwidth = f"a copy moves {machine.copy_bytes_per_second / 1e9:.0f} GB/s"
    return f"{machine.name}; {machine.versions}; {bandwidth}. Times are microseconds; Nx is speed over the best peer."


def _without_shared_parts(name: str, other: str) -> str:
    pairs = itertools.zip_longest(name.split("_"), other.split("_"), fillvalue="")
    # The tile, which is the first part with an x, is always shown.
    rest = itertools.dropwhile(lambda pair: pair[0] == pair[1] and not re.search(r"\dx\d", pair[0]), pairs)
    return "_".join(part for part, _ in rest if part) or name


def result_line(run: Run, result: Result) -> str:
    parts = [f"{result.workload.name:<42}"]
    if result.microseconds:
        speedup = result.speedup()
        parts.append(f"{result.microseconds:7.1f} " + (f"{speedup:5.2f}x" if speedup else " " * 6))
        bound_by_memory = result.workload.m <= 64
        parts.append(f"{run.bandwidth_share(result):4.0%} bw" if bound_by_memory else f"{teraflops(result):4.0f} TF")
    if result.best_peer:
        parts.append(f"{result.best_peer} {result.peers[result.best_peer]:.1f}")
    if BARE in result.peers:
        parts.append(f"(bare {result.peers[BARE]:.1f})")
    parts.append(result.kernel + (f" +{result.launches - 1}" if result.launches > 1 else ""))
    if result.workspace_bytes >= 50_000:
        parts.append(f"ws {result.workspace_bytes / 1e6:.1f}MB")
    for name, time in sorted(result.candidates.items(), key=lambda item: item[1]):
        faster = "*" if result.microseconds and time < 0.99 * result.microseconds else ""
        parts.append(f"| {_without_shared_parts(name, result.kernel)} {time:.1f}{faster}")
    parts += [f"! {name}: {reason}" for name, reason in result.failures.items()]
    return " ".join(parts)


def host_line(figure: HostFigure) -> str:
    value = "FAILED" if figure.value is None else format(figure.value, "7.2f")
    remarks = "; ".join(filter(None, [f"goal {figure.goal:g}" if figure.goal else "", figure.note]))
    return f"{figure.label:<42} {value}" + (f"  ({remarks})" if remarks else "")


def summary(run: Run, asked: int) -> str:
    lines = []
    for score in scores(run):
        goal = (
            f"goal {score.goal[0]:.2f} ({score.goal[1]:.2f}) {'met' if score.met else 'MISSED'}" if score.goal else ""
        )
        lines.append(f"{score.label:<32} {score.workloads:2} {score.mean:7.2f} {score.worst:7.2f}  {goal}".rstrip())
    lines = [f"\n{'':<32}  n geomean   worst", *lines] if lines else []
    timed = [result for result in run.results if result.microseconds]
    modes = COMPILED_ON_THE_SPOT.get(run.settings.peers, COMPILE_MODES)
    if run.settings.peers != "none" and (
        lacking := sum(compiles(r.workload) and any(name not in r.peers for name in modes) for r in timed)
    ):
        lines.append(f"{lacking} workloads lack a compiled peer, which flatters them: run --warm first, or --peers all")
    if failed := [result.workload.name for result in run.results if result.we_failed]:
        lines.append(f"FAILED: {' '.join(failed)}")
    if len(run.results) < asked:
        lines.append(f"out of time after {len(run.results)} of {asked} workloads")
    return "\n".join(lines)


def write_json(run: Run, path: Path) -> None:
    summaries = [score._asdict() for score in scores(run)]
    record.write({"version": record.FORMAT_VERSION, **dataclasses.asdict(run), "scores": summaries}, path)


def write_plot(run: Run, path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    rows = [(result, speedup) for result in run.results if (speedup := result.speedup())]
    if not rows or not run.machine:
        return
    groups = list(dict.fromkeys(result.workload.group for result, _ in rows))
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [colormaps["tab20"](shade) for shade in [*range(0, 20, 2), *range(1, 20, 2)]]
    for number, group in enumerate(groups):
        places = [place for place, (result, _) in enumerate(rows) if result.workload.group == group]
        bars = axes.barh(
            places, [rows[place][1] for place in places], color=colours[number % len(colours)], label=group
        )
        axes.bar_label(bars, [f" {rows[place][1]:.2f}x {rows[place][0].best_peer}" for place in places], fontsize=7)
    axes.set_yticks(range(len(rows)), [result.workload.name for result, _ in rows], fontsize=7)
    axes.set(xlim=(0, 1.3 * max(speedup for _, speedup in rows)), ylim=(len(rows) - 0.3, -0.7))
    axes.set(xlabel="speed over the best peer", title=f"{run.machine.name}; {run.machine.versions}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(fontsize=7, loc="upper right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
