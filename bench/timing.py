"""The method. Each contender is one CUDA graph of 8 or more calls, which rotate through enough copies of the inputs and
outputs to overflow L2. Contenders take turns in shuffled order. Before each turn the card rests, so that its power
limit decides no race, and the graph is replayed once untimed. The median turn counts.
"""

import functools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import epigemm

from .results import Settings

_LEAST_CALLS = 8
_LEAST_BYTES = 150_000_000
_MOST_COPIES = 32

Turn = Callable[[], float]
"""Gives the microseconds of one call."""


@functools.cache
def set_up_torch(device: str) -> str:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if device == "cuda":
        # Graphs cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    return device


def name_and_versions(device: str) -> tuple[str, str]:
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    return name, f"epigemm {epigemm.__version__}, PyTorch {torch.__version__}"


def copies_needed(bytes_of_one: int, device: str) -> int:
    return 1 if device == "cpu" else min(max(-(-_LEAST_BYTES // bytes_of_one), 2), _MOST_COPIES)


def _cpu_turn(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def host_microseconds(calls: Sequence[Callable[[], object]], device: str, burst: int = 100) -> list[float]:
    """What each call costs the host. They take turns, in bursts short enough that the launch queue never fills."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(21):
        for call, own in zip(calls, times, strict=True):
            if device == "cuda":
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(burst):
                call()
            own.append((time.perf_counter() - start) * 1e6 / burst)
    return list(map(statistics.median, times))


def record(calls: Sequence[Callable[[], Any]], device: str, least_calls: int = _LEAST_CALLS) -> Turn:
    """`calls` has one entry for each copy of the arguments, and the first has been run before."""
    if device == "cpu":
        return functools.partial(_cpu_turn, calls[0])
    count = len(calls) * -(-least_calls // len(calls))
    graph = torch.cuda.CUDAGraph()
    outputs: list[Any] = [None] * len(calls)
    torch.cuda.synchronize()
    graph.capture_begin()
    try:
        for i in range(count):
            outputs[i % len(calls)] = calls[i % len(calls)]()
    finally:
        graph.capture_end()

    # The graph points into the arguments, which only `calls` may be keeping alive.
    def turn(_kept: object = (calls, outputs)) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3 / count

    return turn


def race(turns: dict[str, Turn], settings: Settings) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(settings.turns):
        for name in random.sample(list(turns), len(turns)):
            time.sleep(settings.rest_seconds)
            times[name].append(turns[name]())
    return {name: statistics.median(values) for name, values in times.items()}


def copy_bandwidth(settings: Settings, device: str) -> float:
    """Bytes read and written per second by a copy far larger than the caches."""
    source = torch.rand((1 << 28) if device == "cuda" else (1 << 24), device=device)
    # A kernel, because in a graph copy_ goes to the copy engines, which reach only four fifths of the bandwidth.
    copy = functools.partial(torch.neg, source, out=torch.empty_like(source))
    copy()
    return 2 * source.nbytes / (race({"copy": record([copy], device)}, settings)["copy"] * 1e-6)
