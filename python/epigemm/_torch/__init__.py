"""Everything that needs PyTorch."""

# This imports `registration`, which could not be done from within one of the modules that it needs.
import torch  # noqa: F401
