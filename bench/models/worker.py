"""One model under Inductor or epigemm, in a process of its own: it compiles, checks, then obeys the parent."""

import collections
import copy
import functools
import logging
import logging.handlers
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.utils import counters

from epigemm._torch.backend import backend

from .. import timing
from .networks import NETWORKS

_LEARNING_RATE = 1e-3
_MOST_PROFILE_LINES = 14


class Job(NamedTuple):
    network: str
    side: str
    device: str
    shrink: int
    options: dict[str, Any]


def _evaluate(model: Any, inputs: Sequence[Tensor], trains: bool) -> list[Tensor]:
    """The outputs, and in training the gradients after them."""
    with torch.set_grad_enabled(trains):
        outputs = model(*inputs)
        return [*outputs, *torch.autograd.grad(outputs, list(model.parameters()))] if trains else list(outputs)


def _step(model: Any, inputs: Sequence[Tensor], trains: bool) -> list[Tensor]:
    results = _evaluate(model, inputs, trains)
    if trains:
        torch._foreach_add_(list(model.parameters()), results[1:], alpha=-_LEARNING_RATE)
    return [result.detach() for result in results]


def _check(got: Sequence[Tensor], eager: Sequence[Tensor], exact: Sequence[Tensor]) -> str:
    """Against f32, no element may be much further off than eager's worst, nor the whole further than eager's."""
    worst = 0.0
    for index, (x, y, wanted) in enumerate(zip(got, eager, exact, strict=True)):
        for order, factor in ((2.0, 1.5), (float("inf"), 3.0)):
            ours, theirs, size = (float(torch.linalg.vector_norm(z, order)) for z in (x - wanted, y - wanted, wanted))
            if not ours <= factor * theirs + size * 2**-9:
                raise AssertionError(f"result {index} is off by {ours:.3g} in norm {order}, and eager by {theirs:.3g}")
            worst = max(worst, ours / size)
    return f"within {worst:.1e} of f32"


def _converted(inputs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]


def _prepare(job: Job) -> tuple[Callable[[], Any], str]:
    """One step, and a report on how it was compiled."""
    start = time.monotonic()
    network = NETWORKS[job.network]
    decisions = logging.handlers.BufferingHandler(10_000)
    logging.getLogger("epigemm").addHandler(decisions)
    logging.getLogger("epigemm").setLevel(logging.INFO)
    with torch.device(timing.set_up_torch(job.device)):
        model, inputs = network.make(job.shrink)
    model, inputs = model.bfloat16(), _converted(inputs, torch.bfloat16)
    exact = _evaluate(copy.deepcopy(model).float(), _converted(inputs, torch.float32), network.trains)
    eager = _evaluate(model, inputs, network.trains)
    ours: dict[str, Any] = {"backend": backend, "options": job.options}
    compiled = torch.compile(model, fullgraph=True, **(ours if job.side == "epigemm" else {}))
    got = _evaluate(compiled, inputs, network.trains)
    report = _check(*([x.detach() for x in results] for results in (got, eager, exact)))
    report += f", ready after {time.monotonic() - start:.0f} s"
    if job.side == "epigemm":
        taken, left = (counters["inductor"][f"epigemm_{name}"] for name in ("taken", "left"))
        report += f", {taken} of {taken + left} products taken"
    kinds = collections.Counter(record.getMessage().partition(" ")[2][:200] for record in decisions.buffer)
    report += "".join(f"\n  {count:3} x {kind}" for kind, count in kinds.items())
    return functools.partial(_step, compiled, inputs, network.trains), report


def _profile(step: Callable[[], Any], device: str) -> str:
    activity = torch.profiler.ProfilerActivity.CUDA if device == "cuda" else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity], acc_events=True) as profile:
        step()
        if device == "cuda":
            torch.cuda.synchronize()
    own_time = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    rows = sorted(((getattr(row, own_time), row.count, row.key) for row in profile.key_averages()), reverse=True)
    return "\n".join(
        f"  {total:8.1f} us = {count:3} x {total / count:7.1f}  {name[:80]}"
        for total, count, name in rows[:_MOST_PROFILE_LINES]
        if total
    )


def serve(job: Job, parent: Connection) -> None:
    """Every answer is (succeeded, value). The first comes unasked."""
    try:
        torch._inductor.config.compile_threads = 1  # there is a process for each model and side already
        step, report = _prepare(job)
        step()
        turn = timing.record([step], job.device)
        turn()
        parent.send((True, report))
        commands: dict[str, Callable[[], Any]] = {"turn": turn, "profile": lambda: _profile(step, job.device)}
        for command in iter(parent.recv, None):
            parent.send((True, commands[command]()))
    except EOFError:
        pass  # the parent has gone
    except Exception:
        parent.send((False, traceback.format_exc()))
