"""The stages of measuring one workload. They share a process, and each fills in more of the result."""

import contextlib
import fcntl
import functools
import importlib
import time
from collections.abc import Iterator

import torch
import transformers
from torch import Tensor
from torch.profiler import ProfilerActivity

from .. import timing
from ..results import Settings
from . import accuracy, compiling
from .job import Job
from .results import Result
from .steps import Step, Subject
from .workloads import EAGER, OURS, TORCHAO

_REST_SECONDS = 0.05
_TRAINING_STEPS_A_TURN = 3
_DECODING_STEPS_A_GRAPH = 8


def _synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def _training_turn(step: Step, device: str) -> float:
    """Without a graph, so the host's time counts wherever the GPU waits for it."""
    step()
    _synchronize(device)
    start = time.perf_counter()
    for _ in range(_TRAINING_STEPS_A_TURN):
        step()
    _synchronize(device)
    return (time.perf_counter() - start) * 1e6 / _TRAINING_STEPS_A_TURN


def _peak_megabytes(step: Step) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def _kernels(step: Step, device: str) -> list[tuple[float, str]]:
    """On the CPU, operators stand in for kernels."""
    activity = ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity], acc_events=True) as profile:
        step()
        _synchronize(device)
    events = [x for x in profile.events() if x.device_type.name == activity.name and not x.is_user_annotation]
    # Our kernels start early and wait for the one before, so each is counted from where that ends.
    found, busy_until = [], 0.0
    for event in sorted(events, key=lambda x: x.time_range.start):
        start, end = event.time_range.start, event.time_range.end
        found.append((round(end - (max(start, busy_until) if device == "cuda" else start), 1), event.name))
        busy_until = max(busy_until, end)
    return found


class Measurement:
    def __init__(self, job: Job, result: Result) -> None:
        self._job, self._result = job, result
        self._steps: dict[str, Step] = {}

    def prepare(self) -> None:
        """Compiles and checks. Other workloads do so at the same time."""
        job, result = self._job, self._result
        timing.set_up_torch(job.device)
        processor = torch.cuda.get_device_name() if job.device == "cuda" else "CPU"
        result.machine = f"{processor}, PyTorch {torch.__version__}, transformers {transformers.__version__}"
        if (job.workload.scheme or "").startswith(TORCHAO):
            result.machine += f", torchao {importlib.import_module('torchao').__version__}"
        if job.cold:
            compiling.use_cache_folder(job.folder / "warm-up")
            compiling.warm_up(job.workload.family, job.device)
        subject = Subject(job.workload, job.device)
        torch.cuda.empty_cache()  # the model was made in f32
        # Eager is first, so that neither side pays for loading cuBLAS and cuDNN.
        results = {EAGER: subject.step(subject.model)()}
        with compiling.decisions_into(result.decisions):
            results |= {side: self._compile(subject, side) for side in job.workload.sides}
        # All the models in f32 at once would not fit the GPU.
        with self._alone():
            if OURS in results:
                self._check(subject, results)
            results.clear()
            torch.cuda.empty_cache()

    def time(self) -> None:
        """Nothing else runs meanwhile."""
        job = self._job
        if job.device == "cuda":
            self._result.peak_megabytes = {side: _peak_megabytes(step) for side, step in self._steps.items()}
        settings = Settings(job.device, "none", None, job.turns, _REST_SECONDS, False)
        turns = {side: self._turn(step) for side, step in self._steps.items()}
        self._result.microseconds, self._result.turns = timing.race(turns, settings), job.turns
        turns.clear()
        torch.cuda.empty_cache()

    def profile(self) -> None:
        """Last, because the profiler slows a process from then on."""
        device = self._job.device
        # The profiler is slow to start, so all processes start theirs at once.
        _kernels(lambda: {"": torch.zeros(1, device=device)}, device)
        with self._alone():
            self._result.kernels = {side: _kernels(step, device) for side, step in self._steps.items()}
            torch.cuda.empty_cache()

    def _compile(self, subject: Subject, side: str) -> dict[str, Tensor]:
        job = self._job
        step = self._steps[side] = subject.step(compiling.compiled(subject.model, side, job.options))
        compiling.use_cache_folder(job.folder / side)
        torch.cuda.empty_cache()
        start = time.monotonic()
        results = step()
        _synchronize(job.device)
        if job.cold:
            self._result.compile_seconds[side] = time.monotonic() - start
        torch.cuda.empty_cache()
        return results

    def _check(self, subject: Subject, results: dict[str, dict[str, Tensor]]) -> None:
        exact = subject.in_f32()
        accuracy.compare(results, exact.step(exact.model)(), self._result)

    def _turn(self, step: Step) -> timing.Turn:
        workload, device = self._job.workload, self._job.device
        if workload.trains:
            return functools.partial(_training_turn, step, device)
        return timing.record([step], device, _DECODING_STEPS_A_GRAPH if workload.sizes.length == 1 else 1)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """A file's lock, because the system frees it if its holder dies."""
        with self._job.lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
