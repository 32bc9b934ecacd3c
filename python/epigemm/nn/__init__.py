"""Quantised layers for PyTorch models. Importing this imports PyTorch.

epigemm.nn.quantize_model(model, "fp8")
"""

from ._convert import quantize_model
from ._experts import experts
from ._linear import QuantizedLinear
from ._loading import enable_in_transformers
from ._weight import QuantizedWeight

__all__ = ["QuantizedLinear", "QuantizedWeight", "enable_in_transformers", "experts", "quantize_model"]
