"""A process that measures. It reports through `send`, and ends when the GPU is beyond use."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import epigemm

from . import check, timing
from .data import Arguments, make_arguments
from .peers import UNCHECKED, Call, Contender, peers_of
from .results import COMPILE_MODES, OURS, Machine, Result, Settings
from .workloads import Workload

Send = Callable[[Any], None]
Plans = dict[str, epigemm.Plan | Exception]


def _plan(workload: Workload, device: str, kernel: str | None = None) -> epigemm.Plan | Exception:
    options = workload.options | ({"allow": f"^{kernel}$"} if kernel else {})
    if device == "cpu":
        options["target"] = "cpu"
    try:
        x = make_arguments(workload, device, filled=False)
        return epigemm.plan(x.our_a, x.our_b, workload.epilogue, out_dtype=workload.out, options=options, **x.inputs)
    except Exception as error:
        return error.with_traceback(None)


def _chosen_candidates(plan: epigemm.Plan | Exception, choice: str | None) -> list[str]:
    if choice is None or isinstance(plan, Exception):
        return []
    names = plan.candidates
    chosen = names[: int(choice)] if choice.isdigit() else [name for name in names if re.search(choice, name)]
    return [name for name in chosen if name != plan.kernel]


def plan_all(workloads: Sequence[Workload], settings: Settings, send: Send) -> list[Plans]:
    """Compiles on every core, and before anything is timed."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        plans: list[Plans] = []
        others = []
        for workload, default in zip(workloads, pool.map(lambda w: _plan(w, settings.device), workloads), strict=True):
            send(f"compiling {workload.name}")
            plans.append({OURS: default})
            for kernel in _chosen_candidates(default, settings.candidates):
                others.append((plans[-1], kernel, pool.submit(_plan, workload, settings.device, kernel)))
        for entry, kernel, future in others:
            send(f"compiling {kernel}")
            entry[f"{OURS} {kernel}"] = future.result()
    return plans


def _ours(plan: epigemm.Plan | Exception) -> Contender:
    def prepare(x: Arguments) -> Call:
        if isinstance(plan, Exception):
            raise plan
        return functools.partial(plan, x.our_a, x.our_b, **x.inputs)

    return prepare


@contextlib.contextmanager
def _noting_failure(result: Result, name: str, device: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        result.failures[name] = " ".join(str(error).split())[:300] or repr(error)
        if device == "cuda":
            torch.cuda.synchronize()  # raises again if the context is lost


def _enter(result: Result, contenders: dict[str, Contender], device: str, send: Send) -> dict[str, timing.Turn]:
    """Checks each contender, and records those that are right."""
    workload = result.workload
    sets = [make_arguments(workload, device)]
    wanted = check.reference(workload, sets[0])
    output_width = 4 if workload.out == "f32" else 2
    result.compulsory_bytes = sets[0].bytes + sum(x.numel() for x in wanted) * output_width
    sets += [sets[0].copy() for _ in range(1, timing.copies_needed(result.compulsory_bytes, device))]
    turns = {}
    for name, contender in contenders.items():
        send(f"running {name}")
        with _noting_failure(result, name, device):
            calls = [contender(arguments) for arguments in sets]
            outputs = calls[0]()
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            if name.startswith(OURS):
                check.check_every_element(workload, outputs, wanted)
            elif name not in UNCHECKED:
                check.check_roughly(outputs, wanted)
            for output in outputs:
                # The next contender gets this memory, and must not find the answer in it.
                output.reshape(-1).view(torch.uint8).fill_(0xFF)
            del outputs, output
            turns[name] = timing.record(calls, device)
    return turns


def _set_precision(workload: Workload) -> None:
    torch.set_float32_matmul_precision("high" if workload.options.get("tf32") else "highest")


def measure(workload: Workload, plans: Plans, peers: dict[str, Contender], settings: Settings, send: Send) -> Result:
    result = Result(workload)
    if isinstance(default := plans[OURS], epigemm.Plan):
        result.kernel, result.launches, result.workspace_bytes = (
            default.kernel,
            default.launches,
            default.workspace_bytes,
        )
    _set_precision(workload)
    contenders = {name: _ours(plan) for name, plan in plans.items()} | peers
    turns = _enter(result, contenders, settings.device, send)
    send("timing")
    for name, time in timing.race(turns, settings).items():
        if name == OURS:
            result.microseconds = time
        elif name.startswith(OURS):
            result.candidates[name.removeprefix(OURS + " ")] = time
        else:
            result.peers[name] = time
    return result


def _compile_peers(workload: Workload, settings: Settings) -> dict[str, Contender]:
    peers = peers_of(workload, settings)
    for name in peers.keys() & COMPILE_MODES:
        # A failure comes again when the workload is measured, and is recorded then.
        with contextlib.suppress(Exception):
            peers[name](make_arguments(workload, settings.device))()
    return peers


class Measurer:
    """Compiles everything when it is made, and then measures on request."""

    def __init__(self, workloads: Sequence[Workload], settings: Settings, send: Send) -> None:
        self._settings, self._send = settings, send
        timing.set_up_torch(settings.device)
        self._remaining = []
        for workload, plans in zip(workloads, plan_all(workloads, settings, send), strict=True):
            send(f"compiling the peers of {workload.name}")
            _set_precision(workload)
            self._remaining.append((workload, plans, _compile_peers(workload, settings)))
        self._return_memory()

    def _return_memory(self) -> None:
        """The pools of dead graphs are returned only on request."""
        if self._settings.device == "cuda" and (
            self._settings.processes > 1 or torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]
        ):
            torch.cuda.empty_cache()

    def measure_machine(self) -> None:
        self._send("copying")
        device = self._settings.device
        self._send(Machine(*timing.name_and_versions(device), timing.copy_bandwidth(self._settings, device)))

    def measure_next(self) -> None:
        self._send("making the data and the reference")
        result = measure(*self._remaining.pop(0), self._settings, self._send)
        self._return_memory()
        self._send(result)

    def measure_host(self) -> None:
        from . import host  # it imports Inductor, which takes seconds

        host.measure_all(self._settings.device, self._send)
