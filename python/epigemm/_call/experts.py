"""Offers our experts to transformers, which is never imported for that."""

import importlib
import sys

from .imports import when_imported

_MODULE = "transformers.integrations.moe"


def _register() -> None:
    stock = importlib.import_module("..nn._experts.stock", __package__)
    sys.modules[_MODULE].ALL_EXPERTS_FUNCTIONS.register(stock.IMPLEMENTATION, stock.forward)


def register_with_transformers() -> None:
    when_imported(_MODULE, _register)
