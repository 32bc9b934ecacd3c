"""One step of a workload, which any form of its model can take: eager, compiled or in f32."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor

from .families import build, build_with_loss, cast_inputs
from .quantizing import add_adapters, dequantized, quantize
from .workloads import Workload

OUTPUT = "output"
_CACHE_LENGTH_OVER_FILLED = 2

Step = Callable[[], dict[str, Tensor]]
"""Gives the output, and in training each parameter's gradient by name."""


class Subject:
    """A workload's model and data."""

    def __init__(self, workload: Workload, device: str) -> None:
        self.workload, self.device = workload, device
        dtype = torch.float32 if workload.autocast else torch.bfloat16
        self.model: Any
        builder = build_with_loss if workload.with_loss else build
        self.model, self.inputs = builder(workload.family, workload.sizes, device, dtype)
        self.model.train(workload.trains)
        if workload.scheme:
            quantize(self.model, workload.scheme, workload.trains and not workload.adapters)
        if workload.adapters:
            add_adapters(self.model)
        if workload.cached:
            shape = (workload.sizes.batch, workload.cached)
            self._prompt = torch.randint(self.model.config.vocab_size, shape, device=device)
        if workload.trains:
            with torch.no_grad():
                output = self._forward(self.model, self.inputs)
            self._output_gradient = torch.ones_like(output) if workload.with_loss else torch.randn_like(output)

    def in_f32(self) -> "Subject":
        exact = copy.copy(self)
        exact.workload = replace(self.workload, autocast=False)
        exact.model = dequantized(self.model)
        exact.inputs = cast_inputs(self.inputs, torch.float32)
        return exact

    def step(self, model: Any) -> Step:
        """`model` is this subject's own, or a compiled form of it."""
        if self.workload.trains:
            return self._training_step(model)
        if self.workload.cached:
            return self._cached_step(model)
        return torch.no_grad()(lambda: {OUTPUT: self._forward(model, self.inputs)})

    def _forward(self, model: Any, inputs: dict[str, Any]) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.workload.autocast):
            outputs = model(**inputs)
        output: Tensor = outputs.loss if self.workload.with_loss else outputs.last_hidden_state
        return output

    def _training_step(self, model: Any) -> Step:
        trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

        @torch.enable_grad()
        def step() -> dict[str, Tensor]:
            output = self._forward(model, self.inputs)
            gradients = torch.autograd.grad(output, list(trained.values()), self._output_gradient.to(output.dtype))
            return {OUTPUT: output.detach(), **dict(zip(trained, gradients, strict=True))}

        return step

    def _cached_step(self, model: Any) -> Step:
        """Each step has a cache of its own, or another's writes would hide those that it misses."""
        length = _CACHE_LENGTH_OVER_FILLED * self.workload.cached
        cache: Any = transformers.StaticCache(config=self.model.config, max_cache_len=length)
        caching = {"past_key_values": cache, "use_cache": True}
        with torch.no_grad():
            self.model(input_ids=self._prompt, **caching)
        positions = [layer.cumulative_length for layer in cache.layers]

        @torch.no_grad()
        def step() -> dict[str, Tensor]:
            output = self._forward(model, self.inputs | caching)
            # One more launch, so that every step is the same and the cache never overflows.
            torch._foreach_sub_(positions, self.workload.sizes.length)
            return {OUTPUT: output}

        return step
