"""What the collector's processes do: many compile into the kernel cache, and one times what they have compiled."""

import functools
import json
import os
from dataclasses import dataclass, field

import torch

import epigemm

from .. import check, timing
from ..data import Arguments, make_arguments
from ..results import Settings
from ..workloads import Workload
from .sample import draw_kernels
from .timings import Race


@dataclass
class Job:
    workload: Workload
    target: str
    kernels: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def plan(self, x: Arguments, kernel: str | None = None) -> epigemm.Plan:
        workload = self.workload
        options = workload.options | {"target": self.target} | ({"allow": f"^{kernel}$"} if kernel else {})
        return epigemm.plan(x.our_a, x.our_b, workload.epilogue, out_dtype=workload.out, options=options, **x.inputs)

    def note_failure(self, what: str, error: Exception) -> None:
        self.failures.append(f"{self.workload.name} {what}: {' '.join(repr(error).split())[:300]}")


def become_compiler() -> None:
    """Stays off the GPU, and out of the way of the process that times."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.nice(10)
    torch.set_num_threads(1)


def compile_kernels(job: Job) -> Job:
    try:
        examples = make_arguments(job.workload, "cpu", filled=False)
        candidates = json.loads(job.plan(examples).explain("json"))["candidates"]
    except Exception as error:
        job.note_failure("planning", error)
        return job
    estimates = {each["name"]: each["microseconds"] for each in candidates if not each["dropped"]}
    for kernel in draw_kernels(job.workload, estimates):
        try:
            job.plan(examples, kernel)
            job.kernels.append(kernel)
        except Exception as error:
            job.note_failure(kernel, error)
    return job


def open_card(device: str) -> str:
    torch.set_num_threads(1)
    timing.set_up_torch(device)
    return torch.cuda.get_device_name() if device == "cuda" else "CPU"


def _rotation(job: Job, examples: Arguments, device: str) -> list[tuple[Arguments, tuple[torch.Tensor, ...]]]:
    """Copies of the arguments and outputs, which all the kernels share."""
    x = make_arguments(job.workload, device)
    outputs = job.plan(examples)(x.our_a, x.our_b, **x.inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    copies = timing.copies_needed(x.bytes + sum(output.nbytes for output in outputs), device)
    return [(x, outputs), *((x.copy(), tuple(map(torch.empty_like, outputs))) for _ in range(1, copies))]


def time_kernels(job: Job, settings: Settings) -> tuple[Race, list[str]]:
    """Also gives the failures. Raises if the GPU is beyond use."""
    device = settings.device
    card = open_card(device)
    # The compilers' own examples, so that each kernel is found in the cache.
    examples = make_arguments(job.workload, "cpu", filled=False)
    copies = _rotation(job, examples, device)
    arguments, outputs = copies[0]
    wanted = check.reference(job.workload, arguments)
    turns = {}
    for kernel in job.kernels:
        try:
            plan = job.plan(examples, kernel)
            calls = [functools.partial(plan, x.our_a, x.our_b, out=out, **x.inputs) for x, out in copies]
            for output in outputs:
                output.fill_(torch.nan)
            calls[0]()
            check.check_roughly(outputs, wanted)  # a kernel that skips its work would win
            turns[kernel] = timing.record(calls, device)
        except Exception as error:
            job.note_failure(kernel, error)
            if device == "cuda":
                torch.cuda.synchronize()  # raises again if the context is lost
    race = Race(card, job.workload, timing.race(turns, settings))
    if device == "cuda" and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
        torch.cuda.empty_cache()  # the pools of dead graphs are returned only on request
    return race, job.failures
