"""Fills Inductor's cache from several processes, since compiling the peers one by one takes many minutes."""

import getpass
import hashlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .results import COMPILE_MODES
from .workloads import SCALED, Workload


def compiles(workload: Workload) -> bool:
    """Whether anything is left for torch.compile to fuse. An older target's code is not judged against it."""
    if "target" in workload.options:
        return False
    return workload.epilogue != ("D = " + SCALED if workload.is_row_scaled_fp8 else "D = accum")


def _marker(workload: Workload, peer: str) -> Path:
    """Lies in Inductor's cache, and so goes when that does."""
    default = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    options = {"fast_accum": bool(workload.options.get("fast_accum"))}
    problem = replace(workload, name="", group="", options=options)
    digest = hashlib.sha256(repr((problem, peer)).encode()).hexdigest()[:24]
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", default), "epigemm-bench", digest)


def is_warm(workload: Workload, peer: str) -> bool:
    return _marker(workload, peer).exists()


def _warm_one(job: tuple[Workload, str, str]) -> str:
    from .data import make_arguments
    from .peers import compiled_peer
    from .timing import set_up_torch

    workload, peer, device = job
    start = time.monotonic()
    try:
        compiled_peer(workload, peer)(make_arguments(workload, set_up_torch(device)))()
    except Exception as error:
        return f"{workload.name} {peer}: failed: {str(error)[:200]}"
    marker = _marker(workload, peer)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return f"{workload.name} {peer}: {time.monotonic() - start:.0f} s"


def share_cores(processes: int) -> None:
    """Among the Inductors of processes that are yet to start."""
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS=str(max(len(os.sched_getaffinity(0)) // processes, 1)))


def warm(workloads: Sequence[Workload], device: str, processes: int, seconds: float | None) -> None:
    """Plain torch.compile comes first, being quick. What is unfinished at the time limit stays cold."""
    cold = [(w, peer, device) for peer in COMPILE_MODES for w in workloads if compiles(w) and not is_warm(w, peer)]
    jobs = list({_marker(workload, peer): (workload, peer, device) for workload, peer, device in cold}.values())
    share_cores(processes)
    os.environ.update(OMP_NUM_THREADS="1")
    deadline = None if seconds is None else time.monotonic() + seconds
    with multiprocessing.get_context("spawn").Pool(max(min(processes, len(jobs)), 1)) as pool:
        lines = pool.imap_unordered(_warm_one, jobs)
        for done in range(len(jobs)):
            try:
                line = lines.next(None if deadline is None else max(deadline - time.monotonic(), 0))
            except multiprocessing.TimeoutError:
                print(f"out of time: {len(jobs) - done} of {len(jobs)} compiled peers stay cold")
                return
            print(f"[{done + 1}/{len(jobs)}] {line}", flush=True)
