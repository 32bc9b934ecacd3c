"""The public way into the torch.compile pass. PyTorch is imported only when it is used."""

from collections.abc import Callable, Mapping
from typing import Any


def enable_in_inductor(options: Mapping[str, Any] | None = None) -> None:
    """Makes plain `torch.compile` fuse products as `backend="epigemm"` does, from now on.

    Args:
        options: `gemm`'s options, and `force`. A second call replaces those of the first.
    """
    from ._torch import backend

    backend.enable_in_inductor(options)


def explain(model: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    """Prints what the back end fuses in a compiled model, what it leaves and why, and the gain that it estimates.

    This resets torch.compile, and calls the model once with the arguments.
    """
    from ._torch.report import report

    print(report(model, args, kwargs))
