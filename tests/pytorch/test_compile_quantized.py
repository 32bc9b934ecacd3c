"""Quantised layers under the back end: ours, torchao's, and those that dequantise by hand."""

import copy

import pytest

import epigemm
from compiling import FORCE, PLACES, WithoutCodegen, assert_close, check, random, run, torch
from quantized_layers import SCHEMES, relative_error

pytest.importorskip("transformers")
from bench.models.families import build
from bench.models.quantizing import dequantized
from bench.models.sizes import Sizes

pytestmark = pytest.mark.usefixtures("fresh_compiler")

SIZES = Sizes(width=384, inner=256, heads=3, kv_heads=1, layers=2, batch=2, length=16, head=128)
E4M3 = torch.float8_e4m3fn


def output_of(model, inputs):
    with torch.no_grad():
        return model(**inputs).last_hidden_state


def assert_as_accurate_as_eager(got, model, inputs, exact):
    """Rounding an activation to 8 bits turns a difference in its last bit into a whole step, so errors vary more."""
    assert relative_error(got, exact) <= 1.15 * relative_error(output_of(model, inputs), exact)


def in_float64(model):
    return dequantized(model).cpu().double()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "scheme"), [*(("llama", scheme) for scheme in SCHEMES), ("qwen2", "w4a16"), ("gpt2", "fp8")]
)
def test_a_quantised_layer_is_four_calls(family, scheme):
    (model, inputs), backend = build(family, SIZES), WithoutCodegen()
    epigemm.nn.quantize_model(model, scheme)
    got = output_of(backend.compile(model), inputs)
    assert_as_accurate_as_eager(got, model, inputs, output_of(in_float64(model), inputs))
    assert (len(backend.epilogues), backend.other_products, backend.wide_norms) == (4 * SIZES.layers, [], 2)
    if dtype := SCHEMES[scheme][2]:
        # All inputs but the first layer's and attention's results are quantised by the product before.
        assert sum(f", {dtype})" in epilogue for epilogue in backend.epilogues) == 3 * SIZES.layers - 1
    else:
        assert backend.launches == 4 * SIZES.layers


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["fp8-block", "w8a8", "w4a16", "nvfp4"])
def test_a_quantised_model_on_a_gpu(scheme):
    model, inputs = build("llama", SIZES, "cuda")
    epigemm.nn.quantize_model(model, scheme)
    got, code = run(output_of, torch.compile(model, backend="epigemm", options=FORCE), inputs)
    exact = output_of(in_float64(model), {name: x.cpu() for name, x in inputs.items()})
    assert_as_accurate_as_eager(got, model, inputs, exact)
    assert [len(spec.b) for spec in code.specs if len(spec.b) > 1] == [3, 2] * SIZES.layers
    assert code.other_products == []


class Siblings(torch.nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x).relu() for layer in self.layers]


def quantized(scheme, n=128, **options):
    return epigemm.nn.QuantizedLinear.from_linear(torch.nn.Linear(256, n).bfloat16(), scheme, options=options)


@pytest.mark.parametrize(
    ("layers", "calls"),
    [
        ([("w4a16", 128), ("w4a16", 72)], 1),
        ([("nvfp4", 128), ("nvfp4", 64), ("nvfp4", 8)], 1),
        ([("fp8-block", 136), ("fp8-block", 200)], 1),
        ([("w4a16", 128), ("nf4", 128), ("w4a16", 128), ("mxfp4", 128)], 3),
        ([("w8a8", 128), ("w4a8", 128), ("fp8", 128), ("fp8-block", 128), ("w8a16", 128)], 5),
    ],
    ids=str,
)
def test_only_layers_of_one_scheme_share_a_call(layers, calls):
    model, x, backend = Siblings(*(quantized(*layer) for layer in layers)), random(3, 5, 256), WithoutCodegen()
    with torch.no_grad():
        assert_close(backend.compile(model)(x), model(x), 2**-7)
    assert len(backend.epilogues) == calls


def test_a_layer_keeps_its_options():
    layers = quantized("fp8", fast_accum=True), quantized("fp8"), quantized("fp8", fast_accum=True)
    model, x, backend = Siblings(*layers), random(5, 256), WithoutCodegen()
    with torch.no_grad():
        assert_close(backend.compile(model)(x), model(x), 2**-7)
    texts = [call.args[-1] for call in backend.graphs[0].calls]
    assert sorted("fast_accum" in text for text in texts) == [False, True]


def test_sizes_may_vary():
    model, backend = Siblings(quantized("fp8-block"), quantized("fp8-block")), WithoutCodegen()
    compiled = backend.compile(model, dynamic=True)
    for x in (random(3, 5, 256), random(2, 70, 256)):
        with torch.no_grad():
            assert_close(compiled(x), model(x), 2**-7)
    assert len(backend.epilogues) == 1


def test_the_gradient_passes_through_merged_layers():
    model, x, backend = Siblings(quantized("w8a16"), quantized("w8a16")), random(5, 256), WithoutCodegen()

    def gradient(form, x):
        return torch.autograd.grad(sum(y.square().sum() for y in form(x.requires_grad_())), x)

    assert_close(gradient(backend.compile(model), x), gradient(in_float64(model), x.detach().double()), 2**-5)
    assert len(backend.graphs[0].epilogues) == 1


def test_explain_gives_the_shape_of_packed_weights(capsys):
    compiled = torch.compile(Siblings(quantized("w4a16", 72)), backend="epigemm", options=FORCE)
    with torch.no_grad():
        epigemm.explain(compiled, random(5, 256))
    assert "5x256 @ 256x72" in capsys.readouterr().out


# ---- Graphs that dequantise ----

N, K = 48, 256


def in_groups(q, s, z=None, length=64):
    codes = q.view(N, -1, length).to(s.dtype)
    return ((codes if z is None else codes - z[..., None]) * s[..., None]).view(N, K)


def in_squares(q, s):
    return (q.view(3, 16, 2, 128).float() * s.view(3, 1, 2, 1)).view(N, K)


def codes(dtype=torch.int8):
    if dtype == E4M3:
        return random(N, K, scale=30).to(E4M3)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, (N, K), dtype=dtype)


def table(*shape, dtype=torch.bfloat16):
    return (torch.rand(shape) / 100 + 0.001).to(dtype)


def zeros(*shape):
    return torch.randint(100, 156, shape, dtype=torch.uint8)


# How the weight [N, K] is made, and from what.
READ_AS_CODES = {
    "unscaled": (lambda q: q, lambda: [codes()]),
    "rows": (lambda q, s: q * s, lambda: [codes(), table(N, 1)]),
    "one_scale": (lambda q, s: s * q.float(), lambda: [codes(E4M3), table(dtype=torch.float32)]),
    "groups": (in_groups, lambda: [codes(), table(N, 4)]),
    "zero_points": (in_groups, lambda: [codes(torch.uint8), table(N, 4), zeros(N, 4)]),
    "squares": (in_squares, lambda: [codes(E4M3), table(3, 2, dtype=torch.float32)]),
    "stored_transposed": (lambda q, s: (q * s).T, lambda: [codes().view(K, N), table(N)]),
    "a_difference_that_wraps": (lambda q, s, z: (q - z) * s, lambda: [codes(torch.uint8), table(N, 1), zeros(N, 1)]),
}
WIDENED = {
    "a_scale_for_each_k": (lambda q, s: q * s, lambda: [codes(), table(K)]),
    "short_groups": (lambda q, s: in_groups(q, s, length=8), lambda: [codes(), table(N, 32)]),
    "interleaved_groups": (lambda q, s: (q.view(N, 64, 4) * s).view(N, K), lambda: [codes(), table(N, 1, 4)]),
    "an_offset_after_scaling": (lambda q, s: q * s + s, lambda: [codes(), table(N, 1)]),
    "a_doubled_zero": (
        lambda q, s, z: torch.sub(q.float(), z, alpha=2) * s,
        lambda: [codes(torch.uint8), table(N, 1), zeros(N, 1)],
    ),
    "a_zero_for_fp8": (lambda q, s: (q.float() - s * 1000) * s, lambda: [codes(E4M3), table(N, 1)]),
}


@pytest.mark.parametrize("name", READ_AS_CODES | WIDENED)
def test_a_product_reads_the_codes_of_a_dequantised_weight_where_it_can(name):
    def layer(x, bias, *stored):
        return torch.nn.functional.linear(x, weight_of(*stored).to(x.dtype), bias).relu()

    weight_of, make = (READ_AS_CODES | WIDENED)[name]
    x, bias, (q, *tables), backend = random(7, K), random(N), make(), WithoutCodegen()
    exact = [each.double() if each.is_floating_point() else each for each in (x, bias, q, *tables)]
    with torch.no_grad():
        assert_close(backend.compile(layer)(x, bias, q, *tables), layer(*exact), 2**-6)
    (call,) = backend.graphs[0].calls
    assert (call.args[0][1].meta["val"].dtype == q.dtype) == (name in READ_AS_CODES)


@pytest.mark.parametrize("place", PLACES)
def test_inductor_is_left_no_weight_to_widen(place):
    def layer(x, q, s, z):
        return (x @ in_groups(q, s, z).T).relu()

    arguments = random(7, K), codes(torch.uint8), table(N, 4), zeros(N, 4)
    check(layer, *(each.to(place) for each in arguments), tolerance=2**-6).assert_ours(1)


def test_scales_that_are_trained_get_their_gradients():
    def loss(x, s):
        return (x @ in_groups(q, s).T).tanh().sum()

    def gradients(function, *arguments):
        return torch.autograd.grad(function(*(x.requires_grad_() for x in arguments)), arguments)

    q, x, s = codes(), random(7, K, dtype=torch.float32, scale=0.1), table(N, 4, dtype=torch.float32)
    wanted = gradients(loss, x.double(), s.double())
    assert_close(gradients(WithoutCodegen().compile(loss), x, s), wanted, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "int4", "fp8"])
def test_a_weight_only_model_of_torchao_is_four_launches_a_layer(weights):
    ao = pytest.importorskip("torchao.quantization")
    config = {
        "int8": ao.Int8WeightOnlyConfig(set_inductor_config=False),
        "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128)),
        "fp8": ao.Float8WeightOnlyConfig(set_inductor_config=False),
    }[weights]
    (model, inputs), backend = build("llama", SIZES), WithoutCodegen()
    plain = copy.deepcopy(model).double()
    ao.quantize_(model, config)
    for name, weight in model.named_parameters():
        plain.get_parameter(name).data = weight.detach().dequantize().double()
    assert_as_accurate_as_eager(output_of(backend.compile(model), inputs), model, inputs, output_of(plain, inputs))
    assert (backend.launches, backend.other_products, backend.wide_norms) == (4 * SIZES.layers, [], 2)
    assert all(call.args[0][1].meta["val"].itemsize == 1 for call in backend.graphs[0].calls)
    assert max(backend.other_sizes) <= SIZES.batch * SIZES.length * SIZES.width
