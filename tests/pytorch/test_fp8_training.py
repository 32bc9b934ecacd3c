"""quantize_model(train=True), against float64 products of operands that an independent quantiser has rounded."""

import copy
import pickle

import pytest

import epigemm
from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch
from epigemm._torch import op
from gradients import run_calls_on
from quantized_layers import SCHEMES, relative_error, round_to_nearest

every_scheme = pytest.mark.parametrize("scheme", ["fp8", "fp8-block"])
everywhere = pytest.mark.parametrize("place", PLACES)
TOLERANCE = 2**-7


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def converted(module, scheme, **settings):
    return epigemm.nn.quantize_model(torch.nn.Sequential(module), scheme, train=True, **settings)[0]


def layer_of(scheme, k=256, n=128, dtype=torch.bfloat16, place="cpu", bias=True):
    return converted(torch.nn.Linear(k, n, bias, place, dtype), scheme)


def rounded(x, block):
    """With how far each element may lie from that: an approximate division can round a tie either way."""
    values = round_to_nearest(x, "e4m3", block)
    x = x.detach().cpu().float()
    peaks = x.abs() == peaks_around(x, block)
    up, down = (round_to_nearest(torch.where(peaks, x, x * (1 + by)), "e4m3", block) for by in (2**-21, -(2**-21)))
    return values, (up - down).abs()


def peaks_around(x, block):
    size = block[0], block[1] or x.shape[1]
    peaks = torch.nn.functional.max_pool2d(x.abs()[None], size, ceil_mode=True)[0]
    return peaks.repeat_interleave(size[0], 0).repeat_interleave(size[1], 1)[: x.shape[0], : x.shape[1]]


def product(a, b):
    """a @ b, and what ties may add to it."""
    return a[0] @ b[0], a[1] @ (b[0].abs() + b[1]) + a[0].abs() @ b[1]


def expected(scheme, x, weight, bias, dy):
    """The result, and the gradients of x, the weight and the bias, each with what ties may add."""
    _, tile, _, block = SCHEMES[scheme]
    x, weight, dy = (each.detach().cpu().float().reshape(-1, each.shape[-1]) for each in (x, weight, dy))

    def gradient(dy, other):
        if block:
            return product(rounded(dy, (1, block)), rounded(other, tile))
        peaks = other.abs().amax(-1, keepdim=True)
        return product(rounded(dy * peaks.T, (1, None)), [each / peaks for each in rounded(other, (1, None))])

    y, ties = product(rounded(x, (1, block)), [each.T for each in rounded(weight, tile)])
    found = [(y + (0 if bias is None else bias.detach().cpu()), ties), gradient(dy, weight), gradient(dy.T, x)]
    return found if bias is None else [*found, (dy.double().sum(0), 0)]


def step(function, layer, x, dy):
    x = x.detach().requires_grad_()
    y = function(x)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], dy)]


def check(layer, *rows, function=None, dtype=None, result_type=None):
    """Tokens and features differ in size, so that a scale along the wrong axis shows."""
    (n, k), place = layer.weight.shape, layer.weight.device
    dtype = dtype or layer.weight.dtype
    x, dy = (random(*rows, size, dtype=torch.float32) * torch.rand(*rows, 1) * torch.rand(size) for size in (k, n))
    x, dy = x.to(place, dtype), dy.to(place, result_type or dtype)
    got = step(layer if function is None else function, layer, x, dy)
    assert [each.dtype for each in got] == [each.dtype for each in (dy, x, *layer.parameters())]
    assert [each.shape for each in got] == [each.shape for each in (dy, x, *layer.parameters())]
    for ours, (exact, ties) in zip(got, expected(layer.scheme, x, layer.weight, layer.bias, dy), strict=True):
        values = ours.detach().cpu().double().view_as(exact)
        assert_close(values - (values - exact).clamp(-ties, ties), exact, TOLERANCE)


@everywhere
@every_scheme
@pytest.mark.parametrize(
    ("rows", "k", "n", "dtype"),
    [
        ((2, 128), 256, 384, torch.bfloat16),
        ((3, 47), 201, 131, torch.float16),
        ((5,), 128, 7, torch.float32),
        ((), 24, 128, torch.bfloat16),
        ((1,), 1, 1, torch.bfloat16),
    ],
)
def test_the_three_products(scheme, rows, k, n, dtype, place):
    check(layer_of(scheme, k, n, dtype, place, bias=bool(rows)), *rows)


@every_scheme
def test_on_each_device(device, monkeypatch, scheme):
    plans = run_calls_on(device, monkeypatch)
    monkeypatch.setattr(op, "call", lambda tensors, scalars, problem, _: op.run(tensors, scalars, problem))
    with torch.profiler.profile():  # calls that are watched go by way of the operator
        check(layer_of(scheme), 256)
    if device.is_gpu:  # so no operand was copied, or read across its lines
        kernels = [kernel for plan in plans for kernel in plan.kernels]
        assert len(kernels) == {"fp8": 9, "fp8-block": 10}[scheme]
        assert sum("mma_e4m3_nt" in kernel and "gather" not in kernel for kernel in kernels) == 3
        assert sum(kernel.endswith("_down") for kernel in kernels) == 3  # those that transpose


@every_scheme
@pytest.mark.parametrize("size", [0.0, 2.0**-100, 2.0**60])
def test_a_power_of_two_passes_through_the_gradients(scheme, size):
    layer, x, dy = layer_of(scheme), random(130, 256), random(130, 128)
    for scaled, usual in zip(step(layer, layer, x, dy * size)[1:], step(layer, layer, x, dy)[1:], strict=True):
        assert torch.equal(scaled, usual * size)


@every_scheme
def test_subnormal_gradients_and_weights_of_zero(scheme):
    layer, x, dy = layer_of(scheme, dtype=torch.float32), random(130, 256).float(), random(130, 128).float()
    with torch.no_grad():
        layer.weight[:, 128:] = 0
    _, of_x, of_weight, _ = step(layer, layer, x, dy * 2.0**-128)
    assert not of_x[:, 128:].any() and relative_error(of_x.double() * 2.0**128, dy @ layer.weight) < 0.06
    assert relative_error(of_weight.double() * 2.0**128, dy.T @ x) < 0.06


@every_scheme
def test_rows_of_zeros_do_not_crowd_out_small_ones(scheme):
    layer, x, dy = layer_of(scheme), random(130, 256, scale=1e-6), random(130, 128)
    with torch.no_grad():
        layer.weight.mul_(1e-5)
        layer.weight[3] = x[5] = 0
    _, of_x, of_weight, _ = step(layer, layer, x, dy)
    assert relative_error(of_x, dy.double() @ layer.weight.double()) < 0.06
    assert relative_error(of_weight, dy.T.double() @ x.double()) < 0.06


@every_scheme
@pytest.mark.parametrize("compiles", [False, True])
def test_either_gradient_alone(scheme, compiles):
    layer, x, dy = layer_of(scheme), random(128, 256), random(128, 128)
    _, of_x, of_weight, _ = step(layer, layer, x, dy)
    function = WithoutCodegen().compile(layer) if compiles else layer
    assert_close(torch.autograd.grad(function(x), layer.weight, dy), [of_weight], TOLERANCE)
    layer.requires_grad_(False)
    assert_close(torch.autograd.grad(function(x.requires_grad_()), x, dy), [of_x], TOLERANCE)


@every_scheme
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_gradient_scaler_sees_an_overflow(scheme, value):
    layer, dy = layer_of(scheme), random(9, 128)
    dy[3, 5] = value
    _, of_x, of_weight, _ = step(layer, layer, random(9, 256), dy)
    assert not of_x[3].isfinite().any() and not of_weight[5].isfinite().any()


@every_scheme
def test_no_tokens(scheme):
    layer = layer_of(scheme)
    y, *gradients = step(layer, layer, random(2, 0, 256), random(2, 0, 128))
    assert y.shape == (2, 0, 128) and not any(each.any() for each in gradients)


@every_scheme
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_autocast(scheme, dtype):
    layer = layer_of(scheme, dtype=torch.float32)
    check(layer, 40, function=torch.autocast("cpu", torch.bfloat16)(layer), dtype=dtype, result_type=torch.bfloat16)


@every_scheme
def test_one_byte_of_each_input_is_kept_and_no_copy_of_the_weight(scheme):
    def kept_by(layer, x):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
            layer(x).mul_(2).sum().backward()
        return [(each.dtype, each.shape) for each in kept if each is not layer.weight and each.numel() > 256]

    layer, x = layer_of(scheme), random(128, 256).requires_grad_()
    assert kept_by(layer, x) == kept_by(layer, x.detach()) == [(torch.float8_e4m3fn, (256, 128))]
    assert kept_by(layer.requires_grad_(False), x) == []


@every_scheme
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_bits(scheme, reentrant):
    layer, x = layer_of(scheme), random(9, 256).requires_grad_()
    _, *wanted = step(layer, layer, x, dy := random(9, 128))
    torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=reentrant).backward(dy)
    assert all(map(torch.equal, [x.grad, layer.weight.grad, layer.bias.grad], wanted))


@every_scheme
def test_the_forward_is_that_of_the_scheme_for_inference(scheme):
    plain, x = torch.nn.Linear(200, 136, dtype=torch.bfloat16), random(9, 200)
    with torch.inference_mode():
        assert torch.equal(converted(plain, scheme)(x), epigemm.nn.QuantizedLinear.from_linear(plain, scheme)(x))


# ---- Under torch.compile ----


@everywhere
@pytest.mark.parametrize(("scheme", "backend"), [("fp8", "inductor"), ("fp8", "epigemm"), ("fp8-block", "epigemm")])
def test_compiled(scheme, backend, place):
    layer = layer_of(scheme, 512, 384, place=place)
    compiled = torch.compile(layer, backend=backend, fullgraph=True, options=FORCE if backend == "epigemm" else None)
    _, code = run(lambda: check(layer, 1024, function=compiled))
    assert sum("accum" in text for text in code.epilogues) == 3


@every_scheme
def test_compiled_for_any_number_of_tokens_with_a_checkpoint_and_autocast(scheme):
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    layer = layer_of(scheme, 200, 128, torch.float32)
    compiled = WithoutCodegen().compile(function, dynamic=True)
    for tokens, stance in (256, "default"), (177, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            check(layer, tokens, function=compiled, result_type=torch.bfloat16)


@every_scheme
def test_two_layers_compile_with_dynamic_shapes(scheme):
    model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Linear(128, 128))
    epigemm.nn.quantize_model(model, scheme, train=True)
    x = torch.randn(130, 128, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", dynamic=True, fullgraph=True)
    found, wanted = (torch.autograd.grad(form(x).sum(), x)[0] for form in (compiled, model))
    torch.testing.assert_close(found, wanted, rtol=0.05, atol=0.05 * wanted.std().item())


@every_scheme
def test_a_gradient_near_the_end_of_the_range_is_finite(scheme):
    layer = layer_of(scheme, 128, 128, torch.float32)
    layer(torch.full((1, 128), 1e3)).backward(torch.full((1, 128), 1e33))
    torch.testing.assert_close(layer.weight.grad, torch.full((128, 128), 1e36), rtol=1e-3, atol=0)


@every_scheme
@pytest.mark.slow
def test_a_compiled_model_reads_each_activation_once(scheme):
    pytest.importorskip("transformers")
    from bench.models.families import build
    from bench.models.sizes import Sizes

    sizes = Sizes(width=256, inner=512, heads=2, kv_heads=1, layers=1, batch=2, length=128, head=128)
    plain, inputs = build("llama", sizes)
    model, backend = epigemm.nn.quantize_model(copy.deepcopy(plain), scheme, train=True), WithoutCodegen()

    def gradients(model):
        y = model(**inputs).last_hidden_state
        return torch.autograd.grad(y, list(model.parameters()), torch.arange(y.numel()).view_as(y).sin())

    assert max(map(relative_error, gradients(backend.compile(model)), gradients(plain))) < 0.15
    forward, backward = ([text for text in graph.epilogues if "accum" not in text] for graph in backend.graphs)
    for_each_input = {"fp8": 1, "fp8-block": 2}[scheme]  # a small pass finds the scales of its tiles
    assert (len(forward), len(backward)) == (7 + 4 * for_each_input, 7 + 7)  # beside one for each weight
    assert sum("accum[..., " in text for text in backend.graphs[0].epilogues) == 2  # q, k and v; gate and up
    assert any("accum" in text and "concat" in text for text in backend.graphs[0].epilogues)  # the rotation
    assert any("accum" in text and text.count("max(") >= 2 for text in backend.graphs[1].epilogues)


# ---- Models ----


@every_scheme
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_model_keeps_its_parameters_and_trains(scheme, family):
    pytest.importorskip("transformers")
    from bench.models.families import build

    plain, inputs = build(family, dtype=torch.float32)
    model = copy.deepcopy(plain)
    before = model.state_dict(keep_vars=True)
    epigemm.nn.quantize_model(model, scheme, train=True)
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[name] is before[name] for name in before)
    assert not hasattr(model.config, "quantization_config") and f"scheme={scheme}" in repr(model)

    def gradients(model):
        y = model(**inputs).last_hidden_state
        return torch.autograd.grad(y, list(model.parameters()), torch.arange(y.numel()).view_as(y).sin())

    ours = gradients(model)
    assert all(each.is_contiguous() for each in ours)
    assert 0.01 < max(map(relative_error, ours, gradients(plain))) < 0.15
    assert all(map(torch.equal, gradients(pickle.loads(pickle.dumps(model))), ours))


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name not in ("fp8", "fp8-block")])
def test_other_schemes_are_refused(scheme):
    with pytest.raises(epigemm.Error, match=f"training takes fp8 or fp8-block, not {scheme};"):
        layer_of(scheme)


def test_bad_calls_are_refused():
    layer, x = layer_of("fp8"), random(4, 256).requires_grad_()
    with pytest.raises(epigemm.Error, match="the layer takes 256 features"):
        layer(random(4, 1))
    with pytest.raises(epigemm.Error, match="must be bf16, f16 or f32"):
        layer(x.double())
    with pytest.raises(epigemm.Error, match="no second derivative"):
        torch.autograd.grad(layer(x).sum(), x, create_graph=True)
