"""The kernel reads a captured array after the function has returned, so the function must not have changed it since."""

import contextlib
from collections.abc import Callable

import numpy as np

from ..._arrays.imported import imported_torch
from ..._native import Error


class Watch(contextlib.ExitStack):
    """Entering gives the function to call with each captured array as it is used."""

    def __init__(self, is_first: bool) -> None:
        super().__init__()
        self._is_first = is_first
        self._states: list[tuple[object, object]] = []

    def _state(self, x: object) -> object:
        if hasattr(x, "is_inference"):
            return None if x.is_inference() else getattr(x, "_version")  # noqa: B009
        # Reading a GPU's memory waits for it, which only a function's first run can afford.
        is_readable = isinstance(x, np.ndarray) or (self._is_first and type(x).__module__ == "cupy")
        return getattr(x, "tobytes")() if is_readable else None  # noqa: B009

    def _note(self, x: object) -> object:
        self._states.append((x, self._state(x)))
        return x

    def __enter__(self) -> Callable[[object], object]:  # type: ignore[override]
        torch = imported_torch()
        if torch is not None and torch.is_inference_mode_enabled():
            # Inference tensors do not count their changes. Outside that mode none is made, and none can be changed.
            self.enter_context(torch.inference_mode(False))
            self.enter_context(torch.no_grad())
        self.push(self._check)
        return self._note

    def _check(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and any(self._state(x) != state for x, state in self._states):
            raise Error("an epilogue function changed an array in place after using it; compute a new one instead")
