"""A workload's process. Only it imports PyTorch, so that all can start at once."""

import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from .job import Job
from .results import Result


def _serve(job: Job, parent: Connection) -> None:
    """Runs each stage that it is sent, and answers whether that succeeded, with the result so far."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(job.threads))
    os.environ.update(OMP_NUM_THREADS=str(job.threads), EPIGEMM_CACHE_DIR=str(job.folder / "kernels"))
    result = Result(job.workload)
    try:
        from .measure import Measurement

        measurement = Measurement(job, result)
        for stage in iter(parent.recv, None):
            getattr(measurement, stage)()
            parent.send((True, result))
    except EOFError:
        pass  # the parent has gone
    except Exception:
        result.failures.append(traceback.format_exc())
        parent.send((False, result))


class Worker:
    def __init__(self, job: Job) -> None:
        self.result = Result(job.workload)
        self.alive = True
        context = multiprocessing.get_context("spawn")
        self.pipe: Connection
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(job, theirs))
        self.process.start()
        theirs.close()

    def receive(self) -> None:
        try:
            succeeded, self.result = self.pipe.recv()
        except (EOFError, OSError):
            succeeded = False
            self.result.failures.append("the process has died")
        if not succeeded:
            stop([self])


def stop(workers: Sequence[Worker]) -> None:
    """They have nothing to save, and leaving in good order takes PyTorch seconds."""
    for worker in workers:
        worker.alive = False
        worker.process.kill()
    for worker in workers:
        worker.process.join()


def run_stage(stage: str, workers: Sequence[Worker], seconds: float) -> Iterator[Worker]:
    """Has the living workers run a method of Measurement at once, and yields each as it ends or fails."""
    deadline = time.monotonic() + seconds
    waiting: dict[Any, Worker] = {worker.pipe: worker for worker in workers if worker.alive}
    for pipe in waiting:
        # A worker that has died is reported when its pipe is read.
        with contextlib.suppress(OSError):
            pipe.send(stage)
    while waiting and (pipes := wait(list(waiting), max(deadline - time.monotonic(), 0))):
        for worker in map(waiting.pop, pipes):
            worker.receive()
            yield worker
    stop(list(waiting.values()))
    for worker in waiting.values():
        worker.result.failures.append(f"'{stage}' did not end in {seconds:.0f} s")
        yield worker
