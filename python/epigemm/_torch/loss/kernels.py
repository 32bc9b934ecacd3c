"""How the loss calls `gemm`."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ..._call.gemm import gemm

_VARIABLE = re.compile(r"[a-z_]+\b(?!\()")
_OPTIONS_OF_A_PASS = ("target", "precise", "debug")

Out = Sequence[Tensor | None]


@functools.lru_cache(maxsize=256)
def _names_in(text: str) -> frozenset[str]:
    return frozenset(_VARIABLE.findall(text))


class Kernels:
    """Inputs that a text does not name are dropped, so that all the texts can be offered the same ones."""

    def __init__(self, x: Tensor, options: str) -> None:
        follows_torch = x.is_cuda and x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        self._options = {"tf32": follows_torch, **dict(ast.literal_eval(options))}
        self._of_a_pass = {name: value for name, value in self._options.items() if name in _OPTIONS_OF_A_PASS}
        # An epilogue that does not read accum computes no product, but a call needs operands.
        self._unused = x.new_empty((1, 1), dtype=torch.float32)

    def product(
        self, a: Tensor, b: Tensor, text: str, out: Out, offsets: Tensor | None = None, **inputs: object
    ) -> Sequence[Tensor]:
        named = {name: x for name, x in inputs.items() if name in _names_in(text)}
        options = self._of_a_pass if a is self._unused else self._options
        results = gemm(a, b, text, out=tuple(out) or None, offsets=offsets, options=options, **named)
        return cast(Sequence[Tensor], results if isinstance(results, tuple) else (results,))

    def apply(self, text: str, out: Out = (), /, **inputs: object) -> Sequence[Tensor]:
        """A pass. Its floating results are f32, unless a cast or `out` decides."""
        return self.product(self._unused, self._unused, text, out, None, **inputs)
