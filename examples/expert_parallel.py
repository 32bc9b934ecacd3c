"""Expert parallelism: each of two ranks holds half of the experts, and all of the tokens.

A rank shifts the router's choices to its own numbers. Those of the other rank's experts are then out of range, so they
cost no product, and a sum over the ranks gives the whole result. Here the ranks are CPU processes that talk by gloo.
"""

import tempfile

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

import epigemm

RANKS, EXPERTS, TOP, TOKENS, WIDTH, INNER = 2, 8, 2, 48, 64, 32


def run(rank: int, store: str) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)  # so that the ranks agree
    x = torch.randn(TOKENS, WIDTH, requires_grad=True)
    gate_up, down = torch.randn(EXPERTS, 2 * INNER, WIDTH) / 8, torch.randn(EXPERTS, WIDTH, INNER) / 8
    weights, index = torch.randn(TOKENS, EXPERTS).softmax(-1).topk(TOP)
    gradient = torch.randn(TOKENS, WIDTH)

    first, count = rank * EXPERTS // RANKS, EXPERTS // RANKS
    own = slice(first, first + count)
    part = epigemm.nn.experts(x, gate_up[own], down[own], index - first, weights)
    y, (dx,) = part.detach().clone(), torch.autograd.grad(part, x, gradient)
    dist.all_reduce(y)
    dist.all_reduce(dx)

    whole = epigemm.nn.experts(x, gate_up, down, index, weights)
    torch.testing.assert_close((y, dx), (whole, *torch.autograd.grad(whole, x, gradient)))
    print(f"rank {rank}: experts {first} to {first + count - 1}; the result and the gradient are those of one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        spawn(run, (f"{folder}/store",), RANKS)  # type: ignore[no-untyped-call]
