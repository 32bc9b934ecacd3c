"""GPT-2's linear layer in FP8. It stays a Conv1D, by which libraries know that its weight is [K, N]."""

from torch import Tensor
from transformers.pytorch_utils import Conv1D

from .._product import Options
from .._schemes import SCHEMES
from .products import linear


class Fp8Conv1D(Conv1D):
    def __init__(self, nf: int, nx: int, scheme: str, options: Options) -> None:
        super().__init__(nf, nx)  # type: ignore[no-untyped-call]
        self.scheme, self._options = scheme, options

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias, SCHEMES[self.scheme], self._options)

    def __repr__(self) -> str:
        return f"Fp8Conv1D(nf={self.nf}, nx={self.nx}, scheme={self.scheme})"
