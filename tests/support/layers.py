"""A model with every kind of call of `gemm`, beside the same model in PyTorch's own float64 operators."""

import math

import pytest

import epigemm

torch = pytest.importorskip("torch")
F = torch.nn.functional

K, N, GROUPS = 64, 16, 2


def gate(accum, bias):
    left, right = (accum + bias).chunk(2, dim=-1)
    return F.silu(left) * right / accum.shape[0], accum.amax(-1)


class Layers(torch.nn.Module):
    """The weights are small integers, so they are the same in every PyTorch, and exact in every type."""

    def __init__(self, place="cpu"):
        super().__init__()
        weights = (torch.arange(GROUPS * N * K, device=place) * 7 % 11 - 5).view(GROUPS, N, K)
        self.weight = torch.nn.Parameter(weights[0] / 16)
        self.bias = torch.nn.Parameter(torch.arange(N, device=place) / 8 - 1)
        self.register_buffer("integers", weights[1].clone())
        self.register_buffer("packed", epigemm.pack_int4(weights[1]))
        self.register_buffer("scale", (torch.arange(N * 2, device=place).view(N, 2) % 3 + 1).bfloat16() / 8)
        self.register_buffer("experts", weights.mT.bfloat16().contiguous())
        self.plan = epigemm.plan(torch.ones(4, K, device=place), self.weight.T, "relu(accum)")

    def forward(self, x):
        rows, half = x.shape[0], x.detach().bfloat16()
        text = "where(accum > 0, gelu(alpha * accum + bias), floor_) + rows * root + keep"
        numbers = {"alpha": 0.5, "floor_": -math.inf, "rows": rows, "root": rows**-0.5, "keep": True}
        four_bits = epigemm.int4(self.packed)
        scaled = epigemm.scaled(four_bits, self.scale, block=(1, 32))
        offsets = torch.arange(1, 1 + GROUPS, device=x.device, dtype=torch.int32) * rows // GROUPS
        return (
            epigemm.gemm(x, self.weight.T, text, bias=self.bias, **numbers),
            *epigemm.gemm(x, self.weight.T, gate, bias=self.bias),
            epigemm.gemm(x, self.weight.T, lambda accum: accum * rows + self.bias),
            self.plan(x, self.weight.T),
            epigemm.gemm(half, four_bits.T, out_dtype=torch.float32),
            epigemm.gemm(half, scaled.T, out_dtype=torch.float32),
            epigemm.gemm(half, self.experts, offsets=offsets, out_dtype=torch.float32),
        )

    def exact(self, x):
        x, weight, bias = x.double(), self.weight.double(), self.bias.double()
        rows, accum, half = len(x), x @ weight.T, x.detach().bfloat16().double()
        experts = self.experts.double()
        return (
            torch.where(accum > 0, F.gelu(0.5 * accum + bias), -math.inf) + rows**0.5 + 1,
            *gate(accum, bias),
            accum * rows + bias,
            accum.relu(),
            half @ self.integers.double().T,
            half @ (self.integers * self.scale.double().repeat_interleave(32, 1)).T,
            torch.cat([half[: rows // 2] @ experts[0], half[rows // 2 :] @ experts[1]]),
        )


def rows(count, place="cpu"):
    """Multiples of 1/4, whose products are exact."""
    return torch.randint(-8, 9, (count, K), generator=torch.Generator().manual_seed(count)).to(place) / 4


def assert_matches(outputs, exact):
    for x, wanted in zip(outputs, exact, strict=True):
        torch.testing.assert_close(x.detach().cpu().double(), wanted.detach().cpu(), rtol=1e-5, atol=1e-5)
