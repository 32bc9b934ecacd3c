"""Checks each workload against float64, then races it against PyTorch. Exits with 1 if one of our kernels fails."""

import argparse
import ctypes
import math
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import report
from .breadth import BREADTH_KINDS, draw_breadth
from .layers import draw_layers
from .options import parse_option
from .results import COMPILED_ON_THE_SPOT, Machine, Result, Run, Settings
from .supervise import findings
from .warming import compiles, share_cores, warm
from .workloads import KINDS, WORKLOADS, Workload

_MOST_PROCESSES = 16  # each holds a context on the GPU
_SEEDED = {"layers": draw_layers, "breadth": draw_breadth}
_GROUPS = [*dict.fromkeys(workload.group for workload in WORKLOADS), *_SEEDED, "host"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--group", default="", help=f"comma-separated, from {', '.join(_GROUPS)}")
    add("--seed", type=int, default=0, help=f"draws the cases of {' and '.join(_SEEDED)}, which run only if named")
    add("--count", type=int, help="the cases in each of those groups")
    add("--only", metavar="REGEX", help="the workloads whose names match")
    add(
        "--shape",
        nargs="+",
        default=[],
        metavar="[KIND-][Bx]MxNxK",
        help="workloads of your own, like fp8-64x512x512; for a grouped kind B counts the groups",
    )
    add("--like", default="bf16-nt", metavar="NAME", help="the kind or workload of a --shape that names none")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="an epigemm option for every workload")
    add(
        "--peers",
        choices=["none", "library", "warmed", "compiled", "all"],
        help="beside the library calls: those torch.compile peers that --warm has compiled, which is the default; "
        "plain torch.compile, the default with a seeded group; or its max-autotune mode too",
    )
    add("--candidates", metavar="N|REGEX", help="also check and time our N best kernels, or those that match")
    add(
        "--quick",
        action="store_true",
        help="3 turns with 10 ms of rest, not 11 with 50, or for seeded groups 5 with 15",
    )
    add("--warm", nargs="?", type=int, const=8, metavar="PROCESSES", help="only compile the torch.compile peers")
    add("--time-limit", type=float, metavar="SECONDS", help="stop then, and report what is done")
    add("--device", choices=["cuda", "cpu"], help="by default the GPU, if there is one")
    add("--shrink", type=int, metavar="FACTOR", help="divide the sizes; by default 16 on the CPU")
    add("--json", type=Path, default=Path("build/bench.json"), help="rewritten after each workload (%(default)s)")
    add("--plot", type=Path, help="by default build/bench.png, unless --quick")
    add("--list", action="store_true", help="only name the workloads")
    return parser


def _own_workload(text: str, like: str) -> Workload:
    models = KINDS | BREADTH_KINDS | {workload.name: workload for workload in WORKLOADS}
    kind, _, shape = text.rpartition("-")
    if (kind or like) not in models or not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2,3}", shape):
        raise ValueError(
            f"{text} is not [KIND-][Bx]MxNxK, where KIND is a workload or one of {', '.join(KINDS | BREADTH_KINDS)}"
        )
    return models[kind or like].resized(shape, f"{kind or like}-{shape}", "own")


def _members(group: str, args: argparse.Namespace) -> list[Workload]:
    if group not in _SEEDED:
        return [workload for workload in WORKLOADS if workload.group == group]
    return _SEEDED[group](args.seed) if args.count is None else _SEEDED[group](args.seed, args.count)


def _select(args: argparse.Namespace) -> tuple[list[Workload], bool]:
    """The workloads, and whether the host's figures are wanted."""
    groups = args.group.split(",") if args.group else []
    if unknown := set(groups) - set(_GROUPS):
        raise ValueError(f"no group is named {', '.join(unknown)}")
    listed = [workload for group in groups for workload in _members(group, args)]
    if not groups and (args.only or not args.shape):
        listed = WORKLOADS
    chosen = [workload for workload in listed if re.search(args.only or "", workload.name)]
    chosen += [_own_workload(text, args.like) for text in args.shape]
    host = "host" in groups or not (groups or args.only or args.shape or args.quick or args.candidates)
    if not chosen and not host:
        raise ValueError("no workload matches")
    options = dict(map(parse_option, args.option))
    return [replace(workload, options=workload.options | options) for workload in chosen], host


def _default_device() -> str:
    try:
        return "cuda" if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0 else "cpu"
    except OSError:
        return "cpu"


def _settings(workloads: list[Workload], device: str, host: bool, args: argparse.Namespace) -> Settings:
    # Seeded groups have many cases, whose mean evens out the noise of a shorter race.
    seeded = any(workload.group in _SEEDED for workload in workloads)
    turns, rest = (3, 0.01) if args.quick else (5, 0.015) if seeded else (11, 0.05)
    peers = args.peers or ("compiled" if seeded else "warmed")
    to_compile = sum(map(compiles, workloads)) if peers in COMPILED_ON_THE_SPOT else 0
    processes = max(min(len(os.sched_getaffinity(0)), to_compile, _MOST_PROCESSES), 1)
    return Settings(device, peers, args.candidates, turns, rest, host, processes)


def _measure(workloads: list[Workload], settings: Settings, args: argparse.Namespace) -> Run:
    run = Run(settings)
    for finding in findings(workloads, settings, time.monotonic() + (args.time_limit or math.inf)):
        if isinstance(finding, Machine):
            if run.machine is None:
                run.machine = finding
                print(report.machine_line(finding), flush=True)
        elif isinstance(finding, Result):
            run.results.append(finding)
            print(f"{len(run.results):2}/{len(workloads)} {report.result_line(run, finding)}", flush=True)
        else:
            run.host.append(finding)
            print(report.host_line(finding), flush=True)
        report.write_json(run, args.json)
    return run


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    try:
        workloads, host = _select(args)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if args.list:
        print("\n".join(f"{workload.group:<10} {workload.name}" for workload in workloads))
        return 0
    # These are part of Inductor's cache key, so warming and measuring must agree on them.
    os.environ.update(
        TORCHINDUCTOR_AUTOTUNE_NUM_CHOICES_DISPLAYED="0", TORCHINDUCTOR_MAX_AUTOTUNE_REPORT_CHOICES_STATS="0"
    )
    device = args.device or _default_device()
    if (factor := args.shrink or (16 if device == "cpu" else 1)) > 1:
        print(f"Sizes are divided by about {factor}.")
        workloads = [workload.shrunk(factor) for workload in workloads]
    if args.warm:
        warm(workloads, device, args.warm, args.time_limit)
        return 0

    settings = _settings(workloads, device, host, args)
    if settings.processes > 1:
        share_cores(settings.processes)
    run = _measure(workloads, settings, args)
    print(report.summary(run, len(workloads)), flush=True)
    if args.plot or not args.quick:
        report.write_plot(run, args.plot or Path("build/bench.png"))
    return int(any(result.we_failed for result in run.results) or any(figure.value is None for figure in run.host))


if __name__ == "__main__":
    sys.exit(main())
