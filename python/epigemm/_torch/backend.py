"""backend="epigemm" of torch.compile: Inductor with the fusion pass. Importing this module registers its name."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch._dynamo.backends import registry
from torch._inductor import config

from .._call.options import parse_options
from .._native import Error
from .fusion.graph_pass import NAME_IN_BACKENDS, FusionPass, JointPass, gemm_backends
from .loss.returned import with_gradients
from .loss.rewrite import Policy, rewrite_losses

_PREFIX = "epigemm."
_PASSES = {"joint_custom_post_pass": JointPass, "post_grad_custom_pre_pass": FusionPass}


def _flag(options: dict[str, object], name: str, default: bool) -> bool:
    """Takes it out of the options."""
    value = options.pop(name, default)
    if not isinstance(value, int) or value not in (0, 1):
        raise Error(f"the option {name!r} must be True or False, not {value!r}")
    return bool(value)


def _settings(options: Mapping[str, Any], inductors: Mapping[str, object]) -> dict[str, Any]:
    """Inductor's settings that run our passes, each after the one that `inductors` or its configuration has."""
    ours = dict(options)
    force = _flag(ours, "force", default=False)
    checked = parse_options(ours.items(), None)
    plain = {name: value.item() if hasattr(value := getattr(checked, name), "item") else value for name in ours}
    settings: dict[str, object] = {
        slot: kind(plain, force, inductors.get(slot, getattr(config, slot))) for slot, kind in _PASSES.items()
    }
    backends = gemm_backends(config.max_autotune_gemm_backends)
    settings["max_autotune_gemm_backends"] = ",".join(dict.fromkeys([*backends, NAME_IN_BACKENDS]))
    if force:
        # These would pad a product, or turn one with a single row into a reduction, before the pass sees it.
        settings |= {"shape_padding": False, "coordinate_descent_tuning": False}
    return settings


def _policy(inductors: Mapping[str, object]) -> Policy:
    fusion = cast(FusionPass, inductors["post_grad_custom_pre_pass"])
    rounds_as_eager = inductors.get("emulate_precision_casts", config.emulate_precision_casts)
    return Policy(fusion.options, fusion.force, bool(rounds_as_eager))


def enable_in_inductor(options: Mapping[str, Any] | None) -> None:
    for name, value in _settings(options or {}, {}).items():
        setattr(config, name, value)


class Backend:
    __name__ = "epigemm"

    def __init__(self) -> None:
        self._uses_cuda_graphs = False

    def __call__(
        self, module: torch.fx.GraphModule, inputs: Any, *, mode: str | None = None, options: Any = None, **rest: object
    ) -> Any:
        """`rest` is whatever else torch.compile hands to Inductor's own wrapper, such as `name`."""
        given = dict(options or {})
        ours = {name.removeprefix(_PREFIX): given.pop(name) for name in list(given) if name.startswith(_PREFIX)}
        # torch.compile takes a mode or options but not both, so the mode may come as an option.
        inductor = torch._TorchCompileInductorWrapper(ours.pop("mode", mode), given, None, **rest)  # type: ignore[no-untyped-call]
        joins_losses = _flag(ours, "loss", default=True)
        settings = _settings(ours, inductor.config)
        inductor.config.update(
            {name: value for name, value in settings.items() if name in _PASSES or name not in given}
        )
        self._uses_cuda_graphs |= inductor.config.get("triton.cudagraphs", config.triton.cudagraphs)
        returned = rewrite_losses(module, _policy(inductor.config)) if joins_losses else []
        return with_gradients(inductor(module, inputs), returned)

    def reset(self) -> None:
        if self._uses_cuda_graphs:
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


backend = Backend()

# When Dynamo imports this module through the entry point, it registers the name itself, and refuses a second time.
if "epigemm" not in torch.compiler.list_backends(exclude_tags=()):
    registry.register_backend(backend, name="epigemm")
