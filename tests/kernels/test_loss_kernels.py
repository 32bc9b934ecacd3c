"""The loss's epilogues on each GPU target, and at a language model's sizes with the real NVRTC."""

import numpy as np
import pytest
from test_kernel_compiles import check_compiled

import epigemm
from devices import GPU_TARGETS
from losses import check, make

torch = pytest.importorskip("torch")

from epigemm._arrays.types import NUMPY_TYPES, type_name  # noqa: E402
from epigemm._expression.aten import torch_type  # noqa: E402
from epigemm._torch.loss import kernels  # noqa: E402
from epigemm._torch.loss.settings import Settings  # noqa: E402

SPILLED_BYTES = 64  # outside the main loop, in tiles that use every register


def run_on(device, monkeypatch):
    """PyTorch keeps the tensors on the CPU, and each call of gemm takes them to the device and back."""

    def gemm(a, b, text, out, offsets, options, **inputs):
        views = {}  # so that an output in place is the very same array as its input

        def view(x):
            if not torch.is_tensor(x):
                return x
            bits = x.detach().view(getattr(torch, f"int{8 * x.itemsize}")).numpy()
            return views.setdefault((x.data_ptr(), x.shape, x.stride()), bits.view(NUMPY_TYPES[type_name(x.dtype)]))

        def tensor(x):
            return torch.from_numpy(np.array(x).view(f"i{x.itemsize}")).view(torch_type(type_name(x.dtype)))

        named = {name: view(x) for name, x in {**inputs, "offsets": offsets}.items() if x is not None}
        if "accum" in text and device.target == "sm_90a":
            options = options | {"allow": "wgmma"}  # which larger products get
        results = device.gemm(view(a), view(b), text, out=out and tuple(map(view, out)), options=options, **named)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(tensor(x) if y is None else y for x, y in zip(results, out or [None] * len(results), strict=True))

    monkeypatch.setattr(kernels, "gemm", gemm)


def with_logits(x, weight, target, bias, softcap=None, label_smoothing=0.0, reduction="mean", chunk_tokens=None):
    """As the back end calls the operator."""
    settings = Settings(-100, reduction, label_smoothing, 1 / (softcap or 1), softcap, chunk_tokens, x.dtype)
    loss, logits = torch.ops.epigemm.linear_cross_entropy(x, weight, bias, target, None, *settings)
    exact = torch.addmm(bias.double(), x.double(), weight.double().T)
    exact = exact if softcap is None else softcap * torch.tanh(exact / softcap)
    torch.testing.assert_close(logits.double(), exact, rtol=torch.finfo(x.dtype).eps, atol=1e-3)
    return loss


@pytest.mark.devices(*GPU_TARGETS)
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [(torch.bfloat16, {"label_smoothing": 0.1}), (torch.float16, {"softcap": 50.0, "reduction": "none"})],
    ids=["from exponentials", "recomputed"],
)
def test_the_loss_and_its_gradients(device, monkeypatch, dtype, settings):
    run_on(device, monkeypatch)
    data = make(tokens=(144,), width=72, words=300, dtype=dtype)
    if dtype == torch.bfloat16:
        data.x.data[[3, 40, 100]] *= 40  # these are multiplied again
    check(data, with_logits, chunk_tokens=72, **settings)


@pytest.mark.devices(*GPU_TARGETS)
@pytest.mark.parametrize("tokens", [0, 1, 3000])
def test_the_passes_over_the_labels(device, monkeypatch, tokens):
    run_on(device, monkeypatch)
    with torch.no_grad():
        check(make(tokens=(tokens,), width=8, words=16), class_weight=torch.linspace(0.5, 2, 16))


@pytest.mark.slow
@pytest.mark.parametrize("width", [1024, 4096])
def test_a_language_models_products_compile_cleanly(nvrtc, monkeypatch, width):
    """Nothing runs, so the large tensors are never touched."""
    plans = {}

    def gemm(a, b, text, out, offsets, options, **rest):
        if "accum" in text and offsets is None and text not in plans:
            plans[text] = epigemm.plan(a, b, text, out=out, options=options | {"target": "sm_90a"}, **rest)
        outputs = epigemm.problem(a, b, text, out=out, offsets=offsets, **rest).outputs
        results = [torch.empty(each.shape, dtype=torch_type(each.dtype)) for each in outputs]
        return tuple(x if x.is_floating_point() else x.fill_(1) for x in results)  # labels must be in range

    monkeypatch.setattr(kernels, "gemm", gemm)
    x, weight = (torch.empty(rows, width, dtype=torch.bfloat16, requires_grad=True) for rows in (8192, 151936))
    torch.autograd.grad(epigemm.nn.linear_cross_entropy(x, weight, torch.zeros(8192, dtype=torch.long)), weight)
    assert len(plans) == 5  # the weight's gradient has a first chunk, a last one, and those between
    for plan in plans.values():
        assert plan.kernel.startswith("sm90a_wgmma") and "_copied" not in plan.kernel, plan.kernel
        check_compiled(plan, SPILLED_BYTES)
