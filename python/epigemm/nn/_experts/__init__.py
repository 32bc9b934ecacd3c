"""Mixtures of experts."""

from .mlp import experts

__all__ = ["experts"]
