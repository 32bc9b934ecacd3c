"""Compares gradients with those of PyTorch's float64 autograd."""

import pytest

torch = pytest.importorskip("torch")


def leaf(*shape, dtype=torch.float32, place="cpu", scale=1.0):
    return (torch.randn(shape) * scale).to(place, dtype).requires_grad_()


def as_tuple(x):
    return x if isinstance(x, tuple) else (x,)


def compare(run, formula, a, b, tolerance=1e-4, **inputs):
    """Checks the outputs of run(a, b, **inputs), and the gradient of all that requires one."""
    given = {"a": a, "b": b, **inputs}
    tracked = [name for name, x in given.items() if torch.is_tensor(x) and x.requires_grad]
    wide = {name: x.detach().cpu().double() if torch.is_tensor(x) else x for name, x in given.items()}
    leaves = [wide[name].requires_grad_() for name in tracked]
    expected = as_tuple(formula(wide.pop("a") @ wide.pop("b"), **wide))
    outputs = as_tuple(run(a, b, **inputs))
    assert [x.requires_grad for x in outputs] == [x.requires_grad for x in expected]
    pairs = [(x, y) for x, y in zip(outputs, expected, strict=True) if y.requires_grad]
    seeds = [torch.randn(x.shape).to(x) for x, _ in pairs]
    ours = torch.autograd.grad([x for x, _ in pairs], [given[name] for name in tracked], seeds)
    theirs = torch.autograd.grad([y for _, y in pairs], leaves, [seed.cpu().double() for seed in seeds])
    for name, x, y in [*(("output", *pair) for pair in pairs), *zip(tracked, ours, theirs, strict=True)]:
        size = y.abs().max().item() if y.numel() else 0
        torch.testing.assert_close(
            x.cpu().double(), y, rtol=tolerance, atol=tolerance * size + 1e-6, msg=lambda text, n=name: f"{n}: {text}"
        )
