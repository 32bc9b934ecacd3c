"""Quantised layers and a loss for PyTorch models. Importing this imports PyTorch.

epigemm.nn.quantize_model(model, "fp8")
"""

from ._convert import quantize_model
from ._experts import experts
from ._linear import QuantizedLinear
from ._loading import enable_in_transformers
from ._loss import linear_cross_entropy
from ._training import Fp8Linear
from ._weight import QuantizedWeight

__all__ = [
    "Fp8Linear",
    "QuantizedLinear",
    "QuantizedWeight",
    "enable_in_transformers",
    "experts",
    "linear_cross_entropy",
    "quantize_model",
]
