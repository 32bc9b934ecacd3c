"""Times a seeded spread of problems, and of kernels for each, until time is up. Writes as it goes."""

import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.context import BaseContext
from multiprocessing.pool import Pool
from pathlib import Path
from typing import TextIO

import epigemm

from ..results import Settings
from ..workloads import Workload
from . import timings, workers
from .sample import draw_workloads
from .timings import Race
from .workers import Job

_TURNS, _REST_SECONDS = 5, 0.005
_PATIENCE_SECONDS = {"cuda": 15, "cpu": 300}
_TARGETS = {"cuda": timings.TARGET, "cpu": "cpu"}
_CPU_SHRINKING = 32


class _Timer:
    """The process that times. A kernel that faults or hangs costs it one problem, and then another takes over."""

    def __init__(self, context: BaseContext, device: str) -> None:
        self._context = context
        self._settings = Settings(device, "none", None, _TURNS, _REST_SECONDS, host=False)
        self._pool = context.Pool(1)

    def open_card(self) -> None:
        self._pool.apply(workers.open_card, (self._settings.device,))

    def race(self, job: Job, deadline: float) -> tuple[Race | None, list[str]]:
        patience = min(_PATIENCE_SECONDS[self._settings.device], deadline - time.monotonic())
        try:
            return self._pool.apply_async(workers.time_kernels, (job, self._settings)).get(max(patience, 0))
        except Exception as error:
            if time.monotonic() < deadline:
                job.note_failure("timing", error)
                self.close()
                self._pool = self._context.Pool(1)
            return None, job.failures

    def close(self) -> None:
        self._pool.terminate()


def _compiled(compilers: Pool, jobs: Sequence[Job], deadline: float) -> Iterator[Job]:
    """Starts the compilers at once."""
    results = compilers.imap_unordered(workers.compile_kernels, jobs)

    def in_time() -> Iterator[Job]:
        try:
            for _ in jobs:
                if time.monotonic() < deadline:
                    yield results.next(deadline - time.monotonic())
        except multiprocessing.TimeoutError:
            return

    return in_time()


def _write_races(file: TextIO, jobs: Iterator[Job], timer: _Timer, deadline: float) -> tuple[int, int]:
    card, timed, failed = None, 0, 0
    for job in jobs:
        race, failures = timer.race(job, deadline) if job.kernels else (None, job.failures)
        lines = [f"# failed: {failure}" for failure in failures]
        failed += len(failures)
        if race and race.microseconds:
            lines += timings.lines_of(race, card)
            card = race.card
            timed += len(race.microseconds)
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        print(f"{deadline - time.monotonic():4.0f} s left, {timed} timings: {job.workload.name}", *failures, flush=True)
    return timed, failed


def collect(output: Path, workloads: Sequence[Workload], device: str, seconds: float) -> bool:
    """Whether something was timed and nothing failed. Never replaces a file."""
    deadline = time.monotonic() + seconds
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([workers.__name__])
    processes = max(len(os.sched_getaffinity(0)) - 1, 1)
    with output.open("x") as file, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["EPIGEMM_CACHE_DIR"] = cache  # thousands of kernels would crowd out the user's
        file.write(f"{timings.FIRST_LINE}\n# epigemm {epigemm.__version__}; ")
        file.write(f"the median of {_TURNS} turns, each after {_REST_SECONDS * 1e3:g} ms of rest\n")
        timer = _Timer(context, device)
        try:
            with context.Pool(processes, workers.become_compiler) as compilers:
                jobs = _compiled(compilers, [Job(workload, _TARGETS[device]) for workload in workloads], deadline)
                timer.open_card()
                timed, failed = _write_races(file, jobs, timer, deadline)
        finally:
            timer.close()
    print(f"{timed} timings and {failed} failures are in {output}")
    return timed > 0 and failed == 0


def sample(seed: int, count: int, device: str) -> list[Workload]:
    workloads = itertools.islice(draw_workloads(seed), count)
    return [workload.shrunk(_CPU_SHRINKING) if device == "cpu" else workload for workload in workloads]
