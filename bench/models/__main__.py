"""Compiles every model with Inductor and with epigemm at once, a process each, and then times them one at a time.

The method is that of bench.timing: CUDA graphs, shuffled turns with a rest before each, and the median.
"""

import argparse
import functools
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from .. import timing
from ..options import parse_option
from ..results import Settings
from .networks import NETWORKS
from .worker import Job, serve

_SIDES = ("inductor", "epigemm")
_ANSWER_SECONDS = 60


class Failure(Exception):
    pass


class Worker:
    def __init__(self, job: Job) -> None:
        self.name = f"{job.network} {job.side}"
        context = multiprocessing.get_context("spawn")
        self.pipe: Connection
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(job, theirs))
        self.process.start()
        theirs.close()

    def answer(self) -> Any:
        try:
            succeeded, value = self.pipe.recv() if self.pipe.poll(_ANSWER_SECONDS) else (False, "no answer")
        except (EOFError, OSError):
            succeeded, value = False, "the process has died"
        if not succeeded:
            raise Failure(f"{self.name} FAILED: {value}")
        return value

    def ask(self, command: str) -> Any:
        self.pipe.send(command)
        return self.answer()


def _stop(workers: list[Worker], grace_seconds: float) -> None:
    """An idle worker leaves when its pipe closes."""
    deadline = time.monotonic() + grace_seconds
    for worker in workers:
        worker.pipe.close()
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    add("--option", action="append", default=[], metavar="NAME[=VALUE]", help="for our side, such as epigemm.force")
    add("--go", type=Path, metavar="FILE", help="after compiling, wait until this file exists before timing")
    add("--compile-limit", type=float, default=600, metavar="SECONDS", help="then go on with the models that are ready")
    add("--turns", type=int, default=11)
    add("--no-profile", action="store_true", help="leave out the time of each kernel")
    add("--device", choices=["cuda", "cpu"], help="by default the GPU, if there is one")
    add("--shrink", type=int, choices=[1, 2, 4, 8, 16, 32], help="divide the sizes; by default 32 on the CPU")
    return parser


def _wait_until_ready(workers: list[Worker], seconds: float) -> list[Worker]:
    deadline = time.monotonic() + seconds
    waiting: dict[Any, Worker] = {worker.pipe: worker for worker in workers}
    ready = []
    while waiting and (pipes := wait(list(waiting), max(deadline - time.monotonic(), 0))):
        for worker in map(waiting.pop, pipes):
            try:
                print(f"{worker.name}: {worker.answer()}", flush=True)
                ready.append(worker)
            except Failure as failure:
                print(failure, flush=True)
    for worker in waiting.values():
        print(f"{worker.name} FAILED: still compiling after {seconds:.0f} s", flush=True)
    _stop(list(waiting.values()), 0)
    return ready


def _compare(name: str, pair: dict[str, Worker], settings: Settings) -> None:
    times = timing.race({side: functools.partial(worker.ask, "turn") for side, worker in pair.items()}, settings)
    both = ", ".join(f"{side} {microseconds:.1f} us" for side, microseconds in times.items())
    print(f"{name}: {both}: {times['inductor'] / times['epigemm']:.3f}x (goal {NETWORKS[name].goal}x)", flush=True)


def _run(pairs: dict[str, dict[str, Worker]], args: argparse.Namespace, device: str) -> bool:
    ready = _wait_until_ready([worker for pair in pairs.values() for worker in pair.values()], args.compile_limit)
    while args.go and not args.go.exists():
        time.sleep(0.05)
    complete = {name: pair for name, pair in pairs.items() if all(worker in ready for worker in pair.values())}
    for name, pair in complete.items():
        _compare(name, pair, Settings(device, "none", None, args.turns, 0.05, False))
    # Last, because the profiler slows a process from then on.
    for worker in [] if args.no_profile else sorted(ready, key=lambda worker: worker.name):
        print(f"{worker.name}, one step:\n{worker.ask('profile')}", flush=True)
    return len(complete) == len(pairs)


def main() -> int:
    args = _parser().parse_args()
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    shrink = args.shrink or (32 if device == "cpu" else 1)
    options = dict(map(parse_option, args.option))
    pairs = {name: {side: Worker(Job(name, side, device, shrink, options)) for side in _SIDES} for name in args.only}
    try:
        print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, PyTorch {torch.__version__}", flush=True)
        return 0 if _run(pairs, args, device) else 1
    except Failure as failure:
        print(failure)
        return 1
    finally:
        _stop([worker for pair in pairs.values() for worker in pair.values()], 3)


if __name__ == "__main__":
    sys.exit(main())
