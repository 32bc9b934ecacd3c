"""Quantised layers for PyTorch models. Importing this imports PyTorch.

epigemm.nn.quantize_model(model, "fp8")
"""

from ._convert import quantize_model
from ._linear import QuantizedLinear
from ._weight import QuantizedWeight

__all__ = ["QuantizedLinear", "QuantizedWeight", "quantize_model"]
