"""Where a model's linear layers are, which of them to leave, and putting another layer in one's place."""

import collections
import fnmatch
from collections.abc import Iterable

import torch
from torch.nn import Module

from .._native import Error
from ._linear import is_linear

HEAD, ROUTERS = "<head>", "<routers>"

_HEAD_NAMES = ("lm_head", "head", "classifier", "score", "qa_outputs")
_HOOKS = (
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_backward_hooks",
    "_backward_pre_hooks",
    "_is_full_backward_hook",
)
_INITIALIZED = "_is_hf_initialized"  # without it, a model of transformers that adopts the layer initialises it again


def parent_of(model: Module, name: str) -> Module:
    return model.get_submodule(name.rpartition(".")[0])


def _adapter_holders(module: Module) -> tuple[str, ...]:
    """The children in which a layer of peft keeps what is to be trained."""
    return getattr(type(module), "adapter_layer_names", ())


def has_adapters(module: Module) -> bool:
    return bool(_adapter_holders(module))


def adapters(model: Module) -> set[Module]:
    return {
        inner
        for module in model.modules()
        for name, child in module.named_children()
        if name in _adapter_holders(module)
        for inner in child.modules()
    }


def linear_layers(model: Module) -> dict[str, Module]:
    """By each of their names, without adapters. MultiheadAttention never calls its own, but reads its weight."""
    left = adapters(model)
    return {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if is_linear(module)
        and module not in left
        and not isinstance(parent_of(model, name), torch.nn.MultiheadAttention)
    }


def matches(name: str, pattern: str) -> bool:
    """Whether whole parts of the name do, so that a module's name stands for all that it holds."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _heads(model: Module, layers: dict[str, Module]) -> set[str]:
    askable = (getattr(module, "get_output_embeddings", None) for module in model.modules())
    declared = [ask() for ask in askable if ask]
    embeddings = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    return {
        name
        for name, layer in layers.items()
        if layer in declared or id(layer.weight) in embeddings or any(matches(name, each) for each in _HEAD_NAMES)
    }


def _is_router(model: Module, name: str) -> bool:
    """A gate is one only beside experts, since an MLP may have a layer of that name too."""
    is_gate = name.rpartition(".")[2].endswith("gate") and hasattr(parent_of(model, name), "experts")
    return is_gate or matches(name, "router")


def patterns_of(skip: str | Iterable[str]) -> list[str]:
    if not isinstance(skip, Iterable):
        raise Error(f"skip must be names or patterns of modules, not a {type(skip).__name__}")
    return [skip] if isinstance(skip, str) else list(skip)


def skipped(model: Module, layers: dict[str, Module], skip: Iterable[str]) -> set[str]:
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    found: set[str] = set()
    for pattern in skip:
        if pattern == HEAD:
            found |= _heads(model, layers)
        elif pattern == ROUTERS:
            found.update(name for name in layers if _is_router(model, name))
        elif isinstance(pattern, str) and any(matches(name, pattern) for name in names):
            found.update(name for name in layers if matches(name, pattern))
        else:
            raise Error(f"skip has {pattern!r}, which is the name of no module of the model")
    return found


def names_by_weight(layers: dict[str, Module]) -> list[list[str]]:
    """Tied layers come together."""
    groups = collections.defaultdict(list)
    for name, layer in layers.items():
        groups[id(layer.weight), type(layer).forward].append(name)
    return list(groups.values())


def check_replaceable(layer: Module, name: str) -> None:
    hook = getattr(layer, "_hf_hook", None)
    if any(getattr(each, "offload", False) for each in getattr(hook, "hooks", [hook])):
        raise Error(f"{name} is offloaded by accelerate, but a quantised layer must stay on its device")
    if hook is None and "forward" in vars(layer):
        raise Error(f"{name} has been given a forward of its own, which a quantised layer would lose; skip it")


def replace(model: Module, name: str, new: Module) -> None:
    """The new layer takes over the old one's hooks, whose handles still remove them."""
    old = model.get_submodule(name)
    vars(new).update({hooks: vars(old)[hooks] for hooks in _HOOKS})
    if _INITIALIZED in vars(old):
        vars(new)[_INITIALIZED] = vars(old)[_INITIALIZED]
    if hasattr(old, "_hf_hook"):  # it moves the input to the layer's GPU
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, old._hf_hook)
    parent_of(model, name).register_module(name.rpartition(".")[2], new.train(old.training))


def untie(model: Module) -> None:
    """Makes a model of transformers forget the ties of weights that are no longer parameters."""
    for module in model.modules():
        if ties := vars(module).get("all_tied_weights_keys"):
            parameters = {name for name, _ in module.named_parameters(remove_duplicate=False)}
            vars(module)["all_tied_weights_keys"] = {to: of for to, of in ties.items() if {to, of} <= parameters}
