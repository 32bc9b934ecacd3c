"""linear_cross_entropy against PyTorch in float64: its values, its work and memory, and what it refuses."""

import functools
import itertools
import math

import numpy as np
import pytest

import epigemm
from losses import check, loss_of, make

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from compiling import PLACES  # noqa: E402
from epigemm.nn import linear_cross_entropy  # noqa: E402

TYPES = [torch.bfloat16, torch.float16, torch.float32]
REDUCTIONS = ["mean", "sum", "none"]
places = pytest.mark.parametrize("place", PLACES)
both_ways = pytest.mark.parametrize("reduction", ["mean", "none"])

# ---- Values ----


@places
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_combination_of_settings(dtype, reduction, place):
    weights = torch.rand(203, generator=torch.Generator().manual_seed(0)).to(place) * (torch.arange(203) % 7).to(place)
    for bias, cap, smoothing, class_weight in itertools.product([0, 1], [None, 3, 50.0], [0, 0.2], [None, weights]):
        settings = {"softcap": cap, "label_smoothing": smoothing, "class_weight": class_weight, "reduction": reduction}
        check(make(dtype=dtype, bias=bias, place=place), chunk_tokens=16, **settings)
        with torch.no_grad():
            check(make(dtype=dtype, bias=bias, place=place), chunk_tokens=16, **settings)


@both_ways
@pytest.mark.parametrize(
    "sizes", [{"tokens": each} for each in [(), (1,), (2, 3, 5), (0,), (3, 0)]] + [{"words": 1}, {"width": 0}], ids=str
)
def test_shapes(sizes, reduction):
    check(make(**sizes), reduction=reduction)
    if "words" not in sizes:  # with one, the exact gradient is zero, and so is its bound
        check(make(**sizes), reduction=reduction, label_smoothing=0.1)


@both_ways
def test_strides_and_types_of_the_arguments(reduction):
    data = make(tokens=(6, 5), words=100)
    data.x, data.weight = data.x.transpose(0, 1), data.weight.T.contiguous().T
    data.bias = data.bias.float().repeat_interleave(2)[::2]
    for dtype in (torch.int64, torch.int32, torch.uint8):
        data.target = make(tokens=(6, 5), words=100).target.clamp(min=0).T.to(dtype)
        check(data, reduction=reduction, ignore_index=0)


def test_settings_may_be_numpys_numbers():
    floats = {"softcap": np.float32(30), "label_smoothing": np.float16(0.25)}
    check(make(), ignore_index=np.int64(-100), chunk_tokens=np.int32(16), **floats)


@both_ways
@pytest.mark.parametrize("trained", ["x", "weight", "bias"])
def test_one_gradient_alone(trained, reduction):
    data = make()
    for name in {"x", "weight", "bias"} - {trained}:
        getattr(data, name).requires_grad_(False)
    assert len(check(data, reduction=reduction, label_smoothing=0.1, chunk_tokens=16)) == 2


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("chunk_tokens", [None, 16])
def test_all_labels_ignored(reduction, chunk_tokens):
    """A trainer divides the sum by the number of labels, and so gives it an infinite gradient."""
    data = make()
    data.target[:] = -100
    _, *gradients = check(data, reduction=reduction, seed=math.inf, chunk_tokens=chunk_tokens)
    assert not any(each.any() for each in gradients)


@places
@both_ways
@pytest.mark.parametrize("cap", [None, 40.0, 500.0])
@pytest.mark.parametrize("spread", [15, 300])
def test_logits_far_from_the_labels(spread, cap, reduction, place):
    data = make(spread=spread, place=place)
    data.target[::3] = (data.x @ data.weight.T)[::3].argmax(-1)
    # A saturated tanh has a slope that is only as exact as f32 is near 1.
    data.x.requires_grad_(cap is None)
    check(data, reduction=reduction, softcap=cap, chunk_tokens=16)


@places
@both_ways
@pytest.mark.parametrize("spread", [1e6, 1e30])
def test_any_finite_logits_give_finite_results(spread, reduction, place):
    assert all(each.isfinite().all() for each in check(make(spread=spread, place=place), reduction=reduction))


@both_ways
def test_a_sure_prediction_keeps_its_digits(reduction):
    data = make(dtype=torch.float32)
    data.target[:] = 5
    data.bias.data[5] = 28
    loss, *_ = check(data, reduction=reduction)
    exact = loss_of(data.x.double() @ data.weight.double().T + data.bias, data.target, reduction=reduction)
    torch.testing.assert_close(loss.double(), exact, rtol=1e-3, atol=0)


@both_ways
def test_words_that_a_bias_rules_out(reduction):
    data = make()
    data.bias.data[data.target[0]] = data.bias.data[7] = -math.inf
    check(data, reduction=reduction)


@both_ways
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("word", [0, 1])
def test_a_logit_that_is_no_number_shows(word, value, reduction):
    data = make()
    data.target[:] = 0
    data.bias.data[word] = value
    loss = linear_cross_entropy(*data, reduction=reduction)
    assert not loss.isfinite().any()
    assert not any(each.isfinite().all() for each in torch.autograd.grad(loss.sum(), data.leaves))


def test_many_chunks_are_summed_in_f32():
    data = make(tokens=(600,), words=16)
    data.x.data[:], data.target[:] = data.x[0].clone(), 3  # a sum of equal terms in bf16 would stop growing
    check(data, chunk_tokens=1)


@pytest.mark.parametrize("seed", [2.0**16, 2.0**-4])
def test_loss_scaling_keeps_small_f16_gradients(seed):
    check(make(tokens=(500,), words=2000, dtype=torch.float16), seed=seed, chunk_tokens=128)


@places
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype, place):
    data, narrow = make(dtype=torch.float32, place=place), make(dtype=dtype, place=place)
    narrow.bias = data.bias
    with torch.autocast(place, dtype):
        loss = linear_cross_entropy(*data)
        gradients = torch.autograd.grad(loss, data.leaves)
    for got, wanted in zip((loss, *gradients), check(narrow, seed=1), strict=True):
        assert got.dtype == torch.float32 and torch.equal(got, wanted.float())


@places
@both_ways
@pytest.mark.parametrize("chunk_tokens", [None, 16, 4])
def test_a_retained_graph_and_a_checkpoint_give_the_same_bits(reduction, chunk_tokens, place):
    data = make(place=place)
    function = functools.partial(linear_cross_entropy, reduction=reduction, chunk_tokens=chunk_tokens)
    loss = 3 * function(*data).sum()
    runs = [torch.autograd.grad(loss, data.leaves, retain_graph=retains) for retains in (True, True, False)]
    runs.append(torch.autograd.grad(3 * checkpoint(function, *data, use_reentrant=False).sum(), data.leaves))
    assert all(torch.equal(x, y) for run in runs for x, y in zip(run, runs[0], strict=True))


# ---- Work and memory ----


def multiplied(monkeypatch, data, **settings):
    """How many products of tokens x width x words a step takes."""
    from epigemm._torch.loss import kernels

    terms = []

    def gemm(a, b, text, offsets, **rest):
        if "accum" in text and b.shape[-1] > 1:
            terms.append((len(a) if offsets is None else int(offsets)) * b.numel())
        return epigemm.gemm(a, b, text, offsets=offsets, **rest)

    monkeypatch.setattr(kernels, "gemm", gemm)
    check(data, chunk_tokens=16, **settings)
    return sum(terms) / (len(data.x) * data.weight.numel())


def test_the_number_of_products(monkeypatch):
    count = functools.partial(multiplied, monkeypatch)
    assert count(make()) == count(make(), reduction="sum", label_smoothing=0.1) == count(make(), softcap=30) == 3
    assert count(make(), reduction="none") == count(make(dtype=torch.float16)) == count(make(), softcap=50) == 4
    assert 3 < count(make(spread=100)) <= 4
    frozen = make()
    frozen.weight.requires_grad_(False)
    assert count(frozen) == 2
    with torch.no_grad():
        assert count(make()) == 1


def test_no_pass_scales_the_weights_gradient(monkeypatch):
    from epigemm._torch.loss import kernels

    data, passed = make(), []

    def gemm(a, b, text, **rest):
        if "accum" not in text:
            passed.extend(x.shape for name, x in rest.items() if torch.is_tensor(x) and name != "weight")
        return epigemm.gemm(a, b, text, **rest)

    monkeypatch.setattr(kernels, "gemm", gemm)
    check(data, chunk_tokens=16)
    assert data.x.shape in passed and data.weight.shape not in passed


def peak_bytes(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@both_ways
def test_memory_is_the_gradients_and_one_chunk(reduction):
    tokens, words, chunk = 2048, 16384, 256
    data = make(tokens=(tokens,), width=32, words=words)

    def step():
        linear_cross_entropy(*data, reduction=reduction, chunk_tokens=chunk).sum().backward()

    needed = sum(each.nbytes for each in data.leaves) + chunk * words * data.x.itemsize
    # The CPU's working space follows the machine's caches and threads.
    working = peak_bytes(lambda: epigemm.gemm(data.x.detach()[:chunk], data.weight.detach().T, "sum(accum, dim=-1)"))
    assert needed <= peak_bytes(step) < 1.1 * needed + working
    assert 1.1 * needed < tokens * words * data.x.itemsize / 3


# ---- PyTorch's tools ----


class Module(torch.nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def forward(self, x, weight, target, bias, **_):
        return linear_cross_entropy(x, weight, target, bias, **self.settings)


@places
@both_ways
def test_one_compiled_graph_serves_every_size(fresh_compiler, reduction, place):
    settings = {"reduction": reduction, "softcap": 30.0, "chunk_tokens": 16, "options": {"precise": True}}
    compiled = torch.compile(Module(**settings), backend="aot_eager", fullgraph=True, dynamic=True)
    check(make(tokens=(3, 7), place=place), compiled, **settings)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(make(tokens=(5, 11), place=place), compiled, **settings)


@places
@pytest.mark.parametrize("chunk_tokens", [None, 16])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("epigemm", marks=pytest.mark.slow)])
def test_compiled_for_one_size(fresh_compiler, backend, chunk_tokens, place):
    settings = {"label_smoothing": 0.1, "chunk_tokens": chunk_tokens}
    check(make(place=place), torch.compile(Module(**settings), backend=backend, fullgraph=True), **settings)


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_program_trains_whatever_its_example_did(decomposed):
    example = tuple(each.detach() for each in make())
    tokens = {0: torch.export.Dim("tokens")}
    program = torch.export.export(Module(label_smoothing=0.1), example, dynamic_shapes=(tokens, None, tokens, None))
    module = (program.run_decompositions() if decomposed else program).module()
    assert len(check(make(tokens=(50,)), lambda *given, **_: module(*given), label_smoothing=0.1)) == 4


@both_ways
@pytest.mark.parametrize(("smoothing", "chunk_tokens"), [(0.0, None), (0.1, 16), (0.0, 4)])
def test_the_operators_say_what_they_do(reduction, smoothing, chunk_tokens):
    wanted = [reduction == "mean"] * 3
    x, weight, target, bias = make()
    settings = (-100, reduction, smoothing, 1.0, None, chunk_tokens, torch.bfloat16, "()")
    arguments = (x, weight, bias, target, None, wanted, wanted[1], *settings)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.epigemm.linear_cross_entropy_forward.default, arguments, test_utils=checks)


@both_ways
def test_nothing_is_read_on_the_host(reduction):
    """A meta tensor has nothing to read."""
    from epigemm._torch.loss.head import Head, Layer, Settings

    x, weight, target, bias = (each.detach().to("meta") for each in make())
    head = Head(Layer(x, weight, bias), target, bias, Settings(-100, reduction, 0.1, chunk_tokens=16))
    forward = head.forward([reduction == "mean"] * 3)
    head.backward(forward.loss, forward.statistics, [True] * 3)


# ---- Refusals ----


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1.0]}, "x must be a tensor, not a list"),
        ({"x": torch.zeros(37, 24, dtype=torch.float64)}, "x is torch.float64, but must be"),
        ({"x": torch.zeros(37, 24)}, "must have one type"),
        ({"x": torch.zeros(37, 25).bfloat16()}, r"x is \[37, 25\] and weight is \[203, 24\]"),
        ({"weight": torch.zeros(0, 24).bfloat16()}, "at least one word"),
        ({"target": torch.zeros(37, 203)}, "probabilities are not supported"),
        ({"target": torch.zeros(36, dtype=torch.long)}, r"target is \[36\], but must be \[37\]"),
        ({"target": torch.full((37,), 203)}, "target holds 203, but a label must be from 0 to 202"),
        ({"target": torch.full((37,), -1)}, "target holds -1"),
        ({"target": torch.full((37,), 2**32)}, "target holds 4294967296"),
        ({"bias": torch.zeros(3)}, r"bias is \[3\], but must be \[203\]"),
        ({"bias": torch.zeros(203, device="meta")}, "bias is on meta, but x is on cpu"),
        ({"class_weight": torch.zeros(203, requires_grad=True)}, "class_weight requires a gradient"),
        ({"reduction": "max"}, "reduction must be"),
        ({"label_smoothing": 1.5}, "label_smoothing must be"),
        ({"softcap": 0}, "softcap must be"),
        ({"softcap": math.inf}, "softcap must be"),
        ({"ignore_index": None}, "ignore_index must be"),
        ({"chunk_tokens": 0}, "chunk_tokens must be"),
        ({"options": {"precis": True}}, "did you mean 'precise'"),
        ({"options": "precise"}, "options must be a dict"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(epigemm.Error, match=message):
        linear_cross_entropy(**vars(make()) | change)


def test_other_derivatives_are_refused():
    x, *rest = make()
    with pytest.raises(epigemm.Error, match="no second derivative"):
        torch.autograd.grad(linear_cross_entropy(x, *rest), x, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(epigemm.Error, match="no forward-mode derivative"):
        linear_cross_entropy(forward_ad.make_dual(x.detach(), x.detach()), *rest)
    with pytest.raises(epigemm.Error, match=r"torch\.func"):
        torch.func.grad(linear_cross_entropy)(x, *rest)
