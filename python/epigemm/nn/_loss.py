"""`linear_cross_entropy`: its checks, and its way to the operator. torch.compile traces this file."""

import math
from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from .._call.gemm import extras_of
from .._native import Error
from .._torch import autocast
from .._torch.loss.settings import OPERAND_TYPES, REDUCTIONS, Settings

_LABEL_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

_Setting = TypeVar("_Setting")


def _plain(setting: _Setting) -> _Setting:
    """PyTorch's loss takes NumPy's numbers too."""
    return cast(_Setting, setting.item()) if isinstance(setting, np.generic) else setting


def _check_tensors(x: Tensor, named: Mapping[str, Tensor]) -> None:
    for name, each in named.items():
        if not isinstance(each, Tensor):
            raise Error(f"{name} must be a tensor, not a {type(each).__name__}")
        if each.device != x.device:
            raise Error(f"{name} is on {each.device}, but x is on {x.device}")
        if name != "target" and each.dtype not in OPERAND_TYPES:
            raise Error(f"{name} is {each.dtype}, but must be float32, float16 or bfloat16")


def _check_layer(x: Tensor, weight: Tensor, target: Tensor, of_words: Mapping[str, Tensor]) -> None:
    if x.dtype != weight.dtype:
        raise Error(f"x is {x.dtype} and weight is {weight.dtype}, but outside autocast they must have one type")
    if x.ndim == 0 or weight.ndim != 2 or weight.shape[1] != x.shape[-1] or weight.shape[0] == 0:
        raise Error(
            f"x is {list(x.shape)} and weight is {list(weight.shape)}, but they must be [..., width] and "
            "[words, width], with at least one word"
        )
    if target.dtype not in _LABEL_TYPES:
        raise Error(f"target is {target.dtype}, but must hold integer labels; probabilities are not supported")
    if target.shape != x.shape[:-1]:
        raise Error(f"target is {list(target.shape)}, but must be {list(x.shape[:-1])}: a label for each row of x")
    for name, each in of_words.items():
        if each.shape != weight.shape[:1]:
            raise Error(f"{name} is {list(each.shape)}, but must be [{weight.shape[0]}]: a value for each word")


def _check_settings(reduction: str, label_smoothing: float, softcap: float | None, chunk_tokens: int | None) -> None:
    if reduction not in REDUCTIONS:
        raise Error(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not isinstance(label_smoothing, (int, float)) or not 0 <= label_smoothing <= 1:
        raise Error(f"label_smoothing must be a number from 0 to 1, not {label_smoothing!r}")
    if softcap is not None and not (isinstance(softcap, (int, float)) and 0 < softcap < math.inf):
        raise Error(f"softcap must be a positive, finite number or None, not {softcap!r}")
    if chunk_tokens is not None and not (isinstance(chunk_tokens, int) and chunk_tokens > 0):
        raise Error(f"chunk_tokens must be a positive integer or None, not {chunk_tokens!r}")


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    softcap: float | None = None,
    class_weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    chunk_tokens: int | None = None,
    options: Mapping[str, object] | None = None,
) -> Tensor:
    """The cross-entropy of `F.linear(x, weight, bias)` along its last axis, without storing those logits.

    Args:
        x, weight, bias: [..., width], [words, width] and [words].
        target: [...], each token's label.
        softcap: if given, a logit z becomes `softcap * tanh(z / softcap)`.
        class_weight: [words], which `F.cross_entropy` calls `weight`.
        ignore_index, reduction, label_smoothing: as in `F.cross_entropy`.
        chunk_tokens: how many tokens are worked on at a time, which decides the memory.
        options: `gemm`'s.

    Returns:
        The loss in f32: one number, or with `reduction="none"` one for each token, in the shape of `target`.

    Raises:
        Error: an argument breaks a rule.
    """
    of_words = {name: each for name, each in {"bias": bias, "class_weight": class_weight}.items() if each is not None}
    _check_tensors(x, {"x": x, "weight": weight, "target": target, **of_words})
    x, weight = autocast.operands([x, weight], [False, False])
    _check_layer(x, weight, target, of_words)
    softcap, label_smoothing = _plain(softcap), _plain(label_smoothing)
    ignore_index, chunk_tokens = _plain(ignore_index), _plain(chunk_tokens)
    _check_settings(reduction, label_smoothing, softcap, chunk_tokens)
    if class_weight is not None and class_weight.requires_grad and torch.is_grad_enabled():
        raise Error("class_weight requires a gradient, but the loss has none for it; detach it")
    if not isinstance(ignore_index, (int, torch.SymInt)):
        raise Error(f"ignore_index must be an integer, not {ignore_index!r}")
    scale = 1.0 if softcap is None else 1 / softcap
    items = repr(extras_of(None, options)[1:])
    settings = Settings(ignore_index, reduction, label_smoothing, scale, softcap, chunk_tokens, None, items)
    rows, labels = x.reshape(target.numel(), x.shape[-1]), target.reshape(-1)
    loss: Tensor = torch.ops.epigemm.linear_cross_entropy.default(rows, weight, bias, labels, class_weight, *settings)[
        0
    ]
    return loss.view(target.shape) if reduction == "none" else loss
