"""Compares gradients with those of PyTorch's float64 autograd."""

import numpy as np
import pytest

import epigemm
from reference import plan_on_main_family

torch = pytest.importorskip("torch")


def leaf(*shape, dtype=torch.float32, place="cpu", scale=1.0):
    return (torch.randn(shape) * scale).to(place, dtype).requires_grad_()


def as_tuple(x):
    return x if isinstance(x, tuple) else (x,)


def compare(run, formula, a, b, tolerance=1e-4, **inputs):
    """Checks the outputs of run(a, b, **inputs), and the gradient of all that requires one."""

    def exact(a, b, **inputs):
        return formula(a @ b, **inputs)

    assert_gradients(lambda a, b, **inputs: run(a, b, **inputs), exact, tolerance, a=a, b=b, **inputs)


def assert_gradients(run, exact, tolerance=1e-4, /, **given):
    """The same for any two functions. The second gets the tensors in float64."""
    tracked = [name for name, x in given.items() if torch.is_tensor(x) and x.requires_grad]
    wide = {name: x.detach().cpu().double() if torch.is_tensor(x) else x for name, x in given.items()}
    leaves = [wide[name].requires_grad_() for name in tracked]
    expected = as_tuple(exact(**wide))
    outputs = as_tuple(run(**given))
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


def _as_array(x):
    """With the same memory and strides."""
    bits = x.detach().view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[x.element_size()])
    return bits.numpy().view(np.dtype(str(x.dtype).removeprefix("torch.")))


def _as_tensor(array):
    bits = torch.from_numpy(np.array(array).view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def _operand(inputs, name, kind, k):
    x = inputs.pop(name)
    if kind.packed:
        x = epigemm.Int4(x, kind.packed, k, True)
    if kind.block:
        x = epigemm.Scaled(x, inputs.pop(f"{name}.scale"), inputs.pop(f"{name}.zero", None), kind.block)
    return x if kind.index_axis is None else epigemm.Gathered(x, inputs.pop(f"{name}.index"), kind.index_axis)


def run_calls_on(device, monkeypatch):
    """Sends the forward's and the backward's calls to the device, which needs no PyTorch with CUDA.

    Returns a list that gets each call's plan.
    """
    from epigemm._torch import op

    plans = []

    def run(tensors, scalars, text):
        problem = op.Problem.parse(text)
        declared, inputs = problem.declaration, dict(zip(problem.inputs, map(_as_array, tensors), strict=True))
        names, k = iter(problem.inputs), tensors[0].shape[-1]
        a, b = ([_operand(inputs, next(names), kind, k) for kind in side] for side in (declared.a_parts, declared.b))
        options = {name: x for name, x in declared.options._asdict().items() if x}
        out_dtype = options.pop("out_dtype", None)
        a, b = (parts if len(parts) > 1 else parts[0] for parts in (a, b))
        plans.append(
            plan_on_main_family(device, a, b, declared.epilogue, out_dtype=out_dtype, options=options, **inputs)
        )
        return [_as_tensor(x) for x in as_tuple(device.run(plans[-1], a, b, **inputs))]

    monkeypatch.setattr(op, "run", run)
    return plans
