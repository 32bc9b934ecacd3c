"""Compiles a graph's kernels on other threads, while Inductor lowers the graph and Triton compiles its own.

A call finds its kernels ready, or waits for those in flight. What fails here, or is never reached, the call compiles
itself, and it reports the failure.
"""

import collections
import contextlib
import functools
import os
import threading

import torch
from torch.fx import Graph, Node

from ... import _native
from ..._native import Error
from ..._problem import Layout, Problem
from ..op import gemm
from .estimate import question_of
from .nodes import value_of

_Job = tuple[Problem, tuple[Layout, ...]]

_WIDEST_ALIGNMENT = 256

_lock = threading.Lock()  # for starting workers, so that none starts between `_before_fork` and the fork
_workers: list[threading.Thread] = []


def _job(call: Node) -> _Job:
    """Layers whose weights are slices of one tensor give the same job."""
    problem, layouts = question_of(call)
    return problem, tuple(layout._replace(address=layout.address % _WIDEST_ALIGNMENT) for layout in layouts)


@functools.cache
def _turns() -> threading.Semaphore:
    """One graph's workers may still be busy when the next one's start."""
    return threading.Semaphore(_native.cpu_threads())


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _work(jobs: collections.deque[_Job], turns: threading.Semaphore) -> None:
    with turns:
        while not _is_exiting():
            try:
                problem, layouts = jobs.popleft()
            except IndexError:
                return
            with contextlib.suppress(Error, MemoryError):
                problem.compile(layouts)


def compile_ahead(graph: Graph) -> None:
    # Fake tensors can be on a GPU that this process has not opened, and that it may mean to leave to a forked child.
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return
    calls = graph.find_nodes(op="call_function", target=gemm)
    jobs = collections.deque(dict.fromkeys(_job(call) for call in calls if value_of(call)[0].is_cuda))
    # Python raises RuntimeError if the system has no more threads, or the interpreter is exiting.
    with _lock, contextlib.suppress(Error, RuntimeError):
        _workers[:] = filter(threading.Thread.is_alive, _workers)
        for _ in range(min(len(jobs), _native.cpu_threads())):
            # No daemon: NVRTC's destructors must not run while it compiles.
            worker = threading.Thread(target=_work, args=(jobs, _turns()), name="epigemm-compile", daemon=False)
            worker.start()
            _workers.append(worker)


def _before_fork() -> None:
    """A child would inherit NVRTC's locks, but not the threads that hold them."""
    _lock.acquire()
    for worker in _workers:
        worker.join()


os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
