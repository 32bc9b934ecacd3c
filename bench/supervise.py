"""Measures in child processes, so that a kernel that faults or hangs costs one workload and not the run.

Each child compiles its share of the workloads. Once all have, they measure one at a time.
"""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from .results import OURS, HostFigure, Machine, Result, Settings
from .workloads import Workload

_PATIENCE_SECONDS = {"running " + OURS: 20, "timing": 30}
_USUAL_PATIENCE_SECONDS = 300

Finding = Machine | Result | HostFigure


class _OutOfTimeError(Exception):
    pass


def _serve(workloads: Sequence[Workload], settings: Settings, pipe: Connection) -> None:
    """Compiles, then runs each method of Measurer that it is sent. None ends an answer."""
    try:
        from .measure import Measurer

        measurer = Measurer(workloads, settings, pipe.send)
        while True:
            pipe.send(None)
            getattr(measurer, pipe.recv())()
    except EOFError:
        pass  # the parent has gone
    except Exception as error:
        pipe.send(RuntimeError(" ".join(f"{type(error).__name__}: {error}".split())[:300]))


class _Child:
    def __init__(self, workloads: Sequence[Workload], settings: Settings, deadline: float) -> None:
        self._remaining, self._settings, self._deadline = list(workloads), settings, deadline
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe: Connection
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._remaining, self._settings, theirs))
        self._process.start()
        theirs.close()
        self._is_ready = False

    def _listen(self) -> Iterator[Finding]:
        """Passes on one answer. Raises RuntimeError if the child ends early."""
        activity = "starting"
        while (left := self._deadline - time.monotonic()) > 0:
            limits = [seconds for start, seconds in _PATIENCE_SECONDS.items() if activity.startswith(start)]
            patience = limits[0] if limits and self._settings.device == "cuda" else _USUAL_PATIENCE_SECONDS
            try:
                if self._pipe.poll(min(patience, left)):
                    message = self._pipe.recv()
                elif left > patience:
                    message = RuntimeError("hung")
                else:
                    break
            except (EOFError, OSError):
                message = RuntimeError("crashed")
            if message is None:
                return
            if isinstance(message, RuntimeError):
                raise RuntimeError(f"while {activity}: {message}")
            if isinstance(message, str):
                activity = message
            else:
                yield message
        raise _OutOfTimeError

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            if self._pipe.closed:
                self._start()
            try:
                list(self._listen())
            except RuntimeError as error:
                raise SystemExit(f"the benchmark failed {error}") from None
            self._is_ready = True

    def ask(self, method: str) -> Iterator[Finding]:
        """After a failure, the next question goes to a new process."""
        self.wait_until_ready()
        try:
            self._pipe.send(method)
            yield from self._listen()
        except (RuntimeError, OSError) as error:
            self.stop()
            raise RuntimeError(error) from None

    def measure_next(self) -> Iterator[Finding]:
        try:
            yield from self.ask("measure_next")
        except RuntimeError as error:
            yield Result(self._remaining[0], failures={OURS: str(error)})
        self._remaining.pop(0)

    def stop(self) -> None:
        """It has nothing to save, and leaving in good order takes PyTorch seconds."""
        self._process.kill()
        self._pipe.close()
        self._is_ready = False


def findings(workloads: Sequence[Workload], settings: Settings, deadline: float) -> Iterator[Finding]:
    count = settings.processes
    children = [_Child(workloads[first::count], settings, deadline) for first in range(count)]
    try:
        for child in children:
            child.wait_until_ready()
        yield from children[0].ask("measure_machine")
        for index in range(len(workloads)):
            yield from children[index % count].measure_next()
        if settings.host:
            try:
                yield from children[0].ask("measure_host")
            except RuntimeError as error:
                yield HostFigure("host figures", None, str(error))
    except _OutOfTimeError:
        return
    except RuntimeError as error:
        raise SystemExit(f"the benchmark failed {error}") from None
    finally:
        for child in children:
            child.stop()
