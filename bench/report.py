"""A run as text, JSON and a picture."""

import dataclasses
import itertools
import re
from pathlib import Path

from . import plot, record
from .goals import scores, teraflops
from .results import BARE, COMPILE_MODES, COMPILED_ON_THE_SPOT, DECODING_ROWS, HostFigure, Machine, Result, Run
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
        bound_by_memory = result.workload.m <= DECODING_ROWS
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
    speeds = [(result, speedup) for result in run.results if (speedup := result.speedup())]
    bars = [plot.Bar(x.workload.name, x.workload.group, speedup, x.best_peer or "") for x, speedup in speeds]
    if bars and run.machine:
        plot.draw(bars, f"{run.machine.name}; {run.machine.versions}", path)
