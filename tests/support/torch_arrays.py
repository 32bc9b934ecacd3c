"""Data that is made and compared on a real GPU."""

import numpy as np

from intervals import TYPES


def random(torch, type_name, *shape):
    """Small integers: their sums are exact in every accumulator, so one misplaced term shows."""
    values = torch.randint(-2, 3, shape, dtype=torch.int8, device="cuda")
    return values.to(getattr(torch, TYPES[type_name].name))


def to_host(torch, tensor):
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return tensor.contiguous().view(torch.uint8).cpu().numpy().view(dtype)


def assert_same_bits(torch, x, y):
    assert torch.equal(x.reshape(-1).view(torch.uint8), y.reshape(-1).view(torch.uint8))
