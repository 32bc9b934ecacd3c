"""What the host pays: compiling, loading from the cache, a repeated call, and the CPU back end."""

import functools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import epigemm

from . import layer_host
from .results import COMPILE_TIME, HostFigure
from .timing import host_microseconds

_EPILOGUES = [
    "gelu(accum * {} + bias)",
    "Z = accum * {} + bias; D = silu(Z); return D, Z",
    "gate, up = chunk(accum * {} + bias, 2); D = silu(gate) * up",
    "D = accum * {} + bias; S = sum(D * D, dim=-1); return D, S",
    "logsumexp(accum * {} + bias, dim=-1)",
]


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds_to_plan(epilogue: str, device: str) -> float:
    x = torch.empty(4096, 4096, dtype=torch.bfloat16, device=device)
    return _seconds(lambda: epigemm.plan(x, x.T, epilogue, bias=x[0]))


def _planning(device: str) -> Iterator[HostFigure]:
    # A constant that no cache has seen.
    epilogues = [text.format(random.SystemRandom().uniform(1, 2)) for text in _EPILOGUES]
    times = [seconds_to_plan(epilogue, device) for epilogue in epilogues]
    yield HostFigure(COMPILE_TIME, statistics.median(times), f"worst {max(times):.2f}", goal=1)
    script = "import sys, bench.host; print(bench.host.seconds_to_plan(*sys.argv[1:]))"
    printed = subprocess.check_output([sys.executable, "-c", script, epilogues[0], device], timeout=50)
    yield HostFigure("cached plan in a new process, ms", float(printed) * 1e3, goal=20)


def _call_microseconds(call: Callable[[], Any], device: str) -> float:
    return host_microseconds([call], device)[0]


def _calls(device: str) -> Iterator[HostFigure]:
    size = 128 if device == "cuda" else 2
    a, b, bias = (torch.randn(shape, device=device).bfloat16() for shape in [(size, size), (size, size), (size,)])
    b = b.T
    text = "relu(accum + bias)"
    plan = epigemm.plan(a, b, text, bias=bias)
    note = f"torch.mm {_call_microseconds(lambda: torch.mm(a, b), device):.1f}"
    calls = {
        "gemm with text": lambda: epigemm.gemm(a, b, text, bias=bias),
        "gemm with a lambda": lambda: epigemm.gemm(a, b, lambda accum: epigemm.relu(accum + bias)),
        "a plan": lambda: plan(a, b, bias=bias),
    }
    for label, call in calls.items():
        yield HostFigure(f"repeated call of {label}, us", _call_microseconds(call, device), note)
    if device == "cuda":
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            module = epigemm.emit.pytorch(plan, name="bench_emitted", sourcedir=folder, jit=True)
            yield HostFigure("emit and build a module, s", time.perf_counter() - start, goal=3)
            emitted = _call_microseconds(lambda: module.run(a, b, bias=bias), device)
            yield HostFigure("repeated call of an emitted module, us", emitted, note)


def _serving(device: str) -> Iterator[HostFigure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "serving.json")
        subprocess.check_output([sys.executable, "-m", "bench.serving", device, "--json", path], timeout=120)
        yield from (HostFigure(**row) for row in json.loads(path.read_text())["rows"])


def _cpu_speed(_device: str) -> Iterator[HostFigure]:
    a, b = np.random.default_rng(0).standard_normal((2, 2048, 2048), np.float32)
    if not np.allclose(epigemm.gemm(a, b), a.astype(np.float64) @ b, rtol=1e-4, atol=1e-2):
        raise AssertionError("WRONG result on the CPU")
    times: dict[Any, list[float]] = {epigemm.gemm: [], np.matmul: []}
    for function in [*times] * 5:
        time.sleep(0.15)  # until the other library's threads stop spinning
        function(a, b)
        times[function].append(_seconds(functools.partial(function, a, b)))
    ours, numpy = (statistics.median(values) for values in times.values())
    yield HostFigure("CPU f32 2048^3, speed over NumPy's", numpy / ours, f"{2 * 2.048**3 / ours:.0f} GFLOP/s", goal=0.7)


def measure_all(device: str, send: Callable[[Any], None]) -> None:
    groups = {
        "planning": _planning,
        "calls": _calls,
        "a layer": layer_host.figures,
        "serving": _serving,
        "CPU speed": _cpu_speed,
    }
    for label, figures in groups.items():
        send(f"measuring {label}")
        try:
            for figure in figures(device):
                send(figure)
        except Exception as error:
            send(HostFigure(label, None, str(error)[:300]))
