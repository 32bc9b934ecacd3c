"""Races stock transformers models under plain torch.compile and the back end. Exits with 1 if one fails or is wrong.

Each workload compiles in a process of its own, all at once. When all are ready, they are timed one by one.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ..options import parse_option
from . import report
from .job import Job
from .worker import Worker, run_stage, stop
from .workloads import QUANTIZED, WORKLOADS, Workload

_TIMING_LIMIT_SECONDS = 20
_TURN_LIMIT_SECONDS = 1
_PROFILING_LIMIT_SECONDS = 60


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="the workloads whose names match")
    add("--quantized", action="store_true", help="each scheme, against bf16 and torchao under plain torch.compile")
    add("--option", action="append", default=[], metavar="NAME[=VALUE]", help="for the back end, such as force=1")
    add("--cache", type=Path, metavar="DIR", help="keep compiled code there between runs, and report no compile times")
    add("--json", type=Path, default=Path("build/models.json"), help="also has kernels and decisions (%(default)s)")
    add("--layers", type=int, help="in place of each workload's own number")
    add("--turns", type=int, default=11)
    add("--compile-limit", type=float, default=300, metavar="SECONDS", help="then go on with those that are ready")
    add("--no-profile", action="store_true", help="neither count nor time the kernels")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU gives a dry run at tiny sizes")
    add("--list", action="store_true", help="only name the workloads")
    return parser


def _select(args: argparse.Namespace) -> list[Workload]:
    chosen = [
        workload for workload in (QUANTIZED if args.quantized else WORKLOADS) if re.search(args.only, workload.name)
    ]
    if not chosen:
        raise ValueError("no workload matches")
    if args.device == "cpu":
        chosen = [workload.tiny() for workload in chosen]
    return [replace(each, sizes=each.sizes._replace(layers=args.layers or each.sizes.layers)) for each in chosen]


def _jobs(workloads: list[Workload], args: argparse.Namespace, scratch: Path) -> list[Job]:
    options = dict(map(parse_option, args.option))
    threads = max(len(os.sched_getaffinity(0)) // len(workloads), 1)
    root = (args.cache or scratch).resolve()
    return [
        Job(each, args.device, options, args.turns, threads, root / each.name, args.cache is None, scratch / "lock")
        for each in workloads
    ]


def _run(workers: list[Worker], args: argparse.Namespace) -> None:
    start = time.monotonic()

    def note(worker: Worker, text: str) -> None:
        print(f"[{time.monotonic() - start:3.0f} s] {text}", flush=True)
        if not worker.alive:
            print(report.failures(worker.result), flush=True)
        report.write_json([each.result for each in workers], args.json)

    def line(worker: Worker) -> str:
        return report.line(worker.result, [each.result for each in workers])

    for worker in run_stage("prepare", workers, args.compile_limit):
        note(worker, f"{worker.result.workload.name} {'is ready' if worker.alive else 'FAILED'}")
    print(report.LEGEND, flush=True)
    for each in workers:
        for worker in run_stage("time", [each], _TIMING_LIMIT_SECONDS + _TURN_LIMIT_SECONDS * args.turns):
            note(worker, line(worker))
    for worker in run_stage("profile", [] if args.no_profile else workers, _PROFILING_LIMIT_SECONDS):
        note(worker, f"{worker.result.workload.name} {'is profiled' if worker.alive else 'FAILED'}")
    print(f"\n{max(worker.result.machine for worker in workers)}")
    for worker in workers:
        print(line(worker), flush=True)
        if worker.alive and worker.result.failures:
            print(report.failures(worker.result), flush=True)


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    try:
        workloads = _select(args)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if args.list:
        print("\n".join(workload.name for workload in workloads))
        return 0
    # The compilers' helper processes may still be writing there as it is removed.
    with tempfile.TemporaryDirectory(prefix="epigemm-models-", ignore_cleanup_errors=True) as scratch:
        workers = [Worker(job) for job in _jobs(workloads, args, Path(scratch))]
        try:
            _run(workers, args)
        finally:
            stop(workers)
    return int(any(worker.result.failures for worker in workers))


if __name__ == "__main__":
    sys.exit(main())
