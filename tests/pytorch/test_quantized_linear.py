"""QuantizedLinear: its values, its kernels, and all that is done to a module."""

import copy
import io
import json
import pickle
import re

import numpy as np
import pytest
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import epigemm
from compiling import FORCE, PLACES, assert_close, random, run, torch
from epigemm._problem import Problem
from epigemm.nn import QuantizedLinear, QuantizedWeight, _product, _schemes, _weight
from quantized_layers import SCHEMES, as_multiplied, assert_same_state, expected, relative_error, rounded_weight
from torch_arrays import to_host

pytestmark = pytest.mark.usefixtures("fresh_compiler")
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)
everywhere = pytest.mark.parametrize("place", PLACES)

TOLERANCE = 2**-6
"""Covers the output's rounding, and that of each 4-bit weight to bf16."""


def layer_of(scheme, k=256, n=160, place="cpu", dtype=torch.bfloat16, bias=True, **settings):
    linear = torch.nn.Linear(k, n, bias).to(place, dtype).requires_grad_(False)
    return QuantizedLinear.from_linear(linear, scheme, **settings)


def scales_times(weight, power_of_two):
    """The name of a buffer, and what it must hold for the weight to be that much greater."""
    if weight.tensor_scale is not None:
        return "tensor_scale", weight.tensor_scale * power_of_two
    is_exponent = weight.scale.dtype == torch.uint8
    return "scale", weight.scale + power_of_two.bit_length() - 1 if is_exponent else weight.scale * power_of_two


def enlarge(weight, power_of_two):
    name, greater = scales_times(weight, power_of_two)
    weight.get_buffer(name).copy_(greater)


def exactly_quantizable(*shape, place):
    """Far from any tie in either type, so that a compiler's approximate division gives the same codes."""
    x = torch.randint(-3, 4, shape).float()
    x[..., ::64] = 7
    return (x * 2.0 ** torch.randint(-3, 1, (*shape[:-1], 1))).to(place, torch.bfloat16)


# ---- Values ----


@everywhere
@every_scheme
@pytest.mark.parametrize(
    ("k", "n", "dtype", "bias"),
    [(256, 160, torch.bfloat16, True), (201, 131, torch.float16, False), (24, 8, torch.float32, True)],
)
def test_values(scheme, k, n, dtype, bias, place):
    layer = layer_of(scheme, k, n, place, dtype, bias)
    for rows in [(2, 9), (), (0,)]:
        x = random(*rows, k, place=place, dtype=dtype)
        y = layer(x)
        assert (y.shape, y.dtype) == ((*rows, n), dtype)
        if x.numel():
            assert_close(y, expected(layer, x), TOLERANCE)


@every_scheme
def test_strided_and_zero_and_undefined_rows(scheme):
    layer, x = layer_of(scheme), random(256, 4).T
    x[0], x[1, 3], x[2, 200] = 0, torch.nan, torch.inf
    y = layer(x)
    assert torch.equal(y[0], layer.bias) and not y[1:3].isfinite().any()
    assert_close(y[3], expected(layer, x[3]), TOLERANCE)


@every_scheme
def test_the_error_is_that_of_rounding_to_nearest(scheme, monkeypatch):
    monkeypatch.setattr(_weight, "_SLAB_ELEMENTS", 50_000)
    linear = torch.nn.Linear(328, 300, bias=False).requires_grad_(False)
    linear.weight.copy_(torch.randn(300, 328) * torch.rand(300, 1) * torch.rand(328))
    x = random(64, 328, dtype=torch.float32)
    layer, rounded = QuantizedLinear.from_linear(linear, scheme), rounded_weight(linear.weight, scheme)
    weight_error, output_error = (
        relative_error(layer.weight.dequantize(), linear.weight),
        relative_error(layer(x), linear(x)),
    )
    assert weight_error == pytest.approx(relative_error(rounded, linear.weight), rel=0.05)
    assert output_error == pytest.approx(relative_error(as_multiplied(x, scheme) @ rounded.T, linear(x)), rel=0.05)


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4", "nf4"])
@pytest.mark.parametrize("size", [0, 1e-30, 1e37])
def test_4_bit_floats_hold_weights_of_any_size(scheme, size):
    weight = torch.randn(8, 64) * size
    error = QuantizedWeight.from_float(weight, scheme).dequantize().double() - weight
    assert error.norm() <= 0.13 * weight.double().norm()


@every_scheme
def test_one_kernel_quantises_and_one_multiplies(scheme, device):
    def on_host(x):
        if isinstance(x, (epigemm.Scaled, epigemm.Int4)):
            return type(x)(*map(on_host, x._parts))
        if isinstance(x, torch.Tensor) and x.ndim == 2 and not x.is_contiguous():
            return on_host(x.T).T
        return to_host(torch, x) if isinstance(x, torch.Tensor) else x

    def on_device(a, b, inputs, out, stream, text, first):
        result = device.gemm(on_host(a), on_host(b), text, **{name: on_host(x) for name, x in inputs.items()})
        launches.append(device.last_plan.launches)
        return result

    layer, x, launches = layer_of(scheme), random(2, 3, 256), []
    y = _product.Product(layer.weight, x.dtype, True, ()).run(x, layer.bias, on_device)
    assert_close(torch.from_numpy(y.astype(np.float32)), expected(layer, x), TOLERANCE)
    assert len(launches) == (2 if SCHEMES[scheme][2] else 1)
    if device.is_gpu:
        assert set(launches) == {1} and re.search(rf"mma_\w*{SCHEMES[scheme][0]}_nt", device.last_plan.kernel)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.problems, self.others = [], set()

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function.namespace == "epigemm":
            self.problems.append(Problem.parse(arguments[2]).declaration)
        elif not function.is_view:
            self.others.add(function.__name__)
        return function(*arguments, **(named or {}))


@everywhere
@every_scheme
def test_a_watched_call_runs_the_same_kernels(scheme, place):
    layer, x = layer_of(scheme, place=place, options={"batch_invariant": True}), random(3, 256, place=place)
    with Recording() as recording:
        y = layer(x)
    assert torch.equal(y, layer(x))
    assert len(recording.problems) == (2 if SCHEMES[scheme][2] else 1) and recording.others <= {"new_empty.default"}
    assert recording.problems[-1].options.batch_invariant


@everywhere
@every_scheme
def test_autocast(scheme, place):
    layer, x = layer_of(scheme, place=place, dtype=torch.float32), random(3, 256, place=place, dtype=torch.float32)
    with torch.autocast(place, torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    assert_close(y, expected(layer, x), TOLERANCE)


@every_scheme
def test_a_layer_of_f32_gives_what_f16_cannot_hold(scheme):
    layer, x = layer_of(scheme, dtype=torch.float32), random(3, 256, dtype=torch.float16, scale=1000)
    enlarge(layer.weight, 1024)
    assert layer(x).dtype == torch.float32
    assert_close(layer(x), expected(layer, x), TOLERANCE)


def test_bad_input_is_refused():
    layer = layer_of("fp8")
    with pytest.raises(epigemm.Error, match=r"must be bf16, f16 or f32, not torch\.float64"):
        layer(random(2, 256, dtype=torch.float64))
    with pytest.raises(epigemm.Error, match="255"):
        layer(random(2, 255))
    with pytest.raises(epigemm.Error, match="linear was given the weight of a quantised layer"):
        torch.nn.functional.linear(random(2, 256), layer.weight)
    with pytest.raises(epigemm.Error, match="cannot be set to a tensor"):
        layer.weight = torch.nn.Parameter(random(160, 256))
    with pytest.raises(epigemm.Error, match="not a Conv1d"):
        QuantizedLinear.from_linear(torch.nn.Conv1d(4, 4, 1), "fp8")


# ---- Gradients ----


def assert_gradients(function, layer, x):
    """They pass straight through the quantising of x. Nothing as large as a widened weight is kept for them."""
    kept, x = [], x.detach().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        y = function(x)
    assert max(each.untyped_storage().nbytes() for each in kept) <= layer.weight.values.nbytes
    assert_close(y, expected(layer, x), TOLERANCE)
    dy, trains_bias = torch.randn_like(y), layer.bias is not None and layer.bias.requires_grad
    found = torch.autograd.grad(y.mul_(1), [x, layer.bias][: 1 + trains_bias], dy)
    dy = dy.cpu().double()
    exact = dy @ layer.weight.dequantize().cpu().double(), dy.reshape(-1, layer.out_features).sum(0)
    assert_close(found, exact[: 1 + trains_bias], TOLERANCE)


def test_what_follows_a_frozen_layer_trains():
    layer, x, gain = layer_of("w4a16"), random(3, 256), torch.ones(160, requires_grad=True)
    (layer(x) * gain).sum().backward()
    assert_close(gain.grad, expected(layer, x).sum(0), TOLERANCE)


@everywhere
@every_scheme
@pytest.mark.parametrize(
    ("rows", "k", "n", "dtype"),
    [((2, 3), 256, 160, torch.bfloat16), ((), 201, 131, torch.float16), ((5,), 24, 8, torch.float32)],
)
def test_gradients(scheme, rows, k, n, dtype, place):
    layer = layer_of(scheme, k, n, place, dtype, bias=bool(rows)).requires_grad_()
    assert_gradients(layer, layer, random(*rows, k, place=place, dtype=dtype))


@pytest.mark.parametrize("scheme", ["fp8", "nf4"])
def test_gradients_under_autocast_and_of_the_bias_alone(scheme):
    layer, x = layer_of(scheme, dtype=torch.float32).requires_grad_(), random(3, 256, dtype=torch.float32)
    assert_gradients(torch.autocast("cpu", torch.bfloat16)(layer), layer, x)
    layer(x).sum().backward()
    assert torch.equal(layer.bias.grad, torch.full((160,), 3.0))


@pytest.mark.parametrize("activations", [None, "i8"])
def test_gradients_with_act_order(activations):
    scheme = _schemes.Scheme("i4", (1, 32), activations=activations, reordered=True)
    layer = QuantizedLinear.from_weight(QuantizedWeight.from_float(random(48, 64), scheme))
    layer.weight.order.copy_(torch.randperm(64))
    x, dy = random(3, 64).requires_grad_(), random(3, 48)
    layer(x).backward(dy)
    assert_close(x.grad, dy.double() @ layer.weight.dequantize().double(), TOLERANCE)


# ---- As a module ----


@every_scheme
def test_saving_and_loading(scheme):
    safetensors = pytest.importorskip("safetensors.torch")
    layer, x, file = layer_of(scheme, 201, 131), random(3, 201), io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    states = torch.load(file, weights_only=True), safetensors.load(safetensors.save(layer.state_dict()))
    for state, start in zip(states * 2, ["cpu", "cpu", "meta", "empty"], strict=True):
        other = QuantizedLinear(201, 131, scheme, device="cpu" if start == "cpu" else "meta", dtype=torch.bfloat16)
        if start == "cpu":
            assert not other(x).any()
        elif start == "empty":
            other.to_empty(device="cpu")
        other.load_state_dict(state, assign=start == "meta")
        assert_same_state(other, layer)
        assert torch.equal(other(x), layer(x))


def test_the_stored_format():
    """As version 1 wrote it."""
    record = (
        '{"version": 1, "shape": [1, 3], "weights": "u4", "block": [1, 128], "scales": null, "activations": null, '
        '"activation_block": null, "static": false, "reordered": false}'
    )
    state = {
        "weight.values": torch.tensor([[0x21, 0x0F]], dtype=torch.uint8),
        "weight.scale": torch.tensor([[1 + 2**-10]], dtype=torch.float16),
        "weight.zero": torch.tensor([[2]], dtype=torch.uint8),
        "weight.format": torch.tensor(list(record.encode()), dtype=torch.uint8),
    }
    layer = QuantizedLinear(3, 1, "w4a16", bias=False, dtype=torch.bfloat16)
    layer.load_state_dict(state)
    assert torch.equal(layer.weight.dequantize(), torch.tensor([[-1.0, 0, 13]]) * (1 + 2**-10))


@pytest.mark.parametrize(
    ("scheme", "fields", "tensors", "values"),
    [
        ("mxfp4", '"e2m1", "block": [1, 32], "scales": "e8m0"', {"scale": torch.tensor([[126]]).byte()}, [0.25, 3, -3]),
        (
            "nvfp4",
            '"e2m1", "block": [1, 16], "scales": "e4m3"',
            {"scale": torch.tensor([[1.5]]).to(torch.float8_e4m3fn), "tensor_scale": torch.tensor([4.0])},
            [3, 36, -36],
        ),
        ("nf4", '"nf4", "block": [1, 64], "scales": null', {"scale": torch.tensor([[2.0]])}, [-1.3923856, 0, 2]),
    ],
)
def test_the_stored_format_of_4_bit_floats(scheme, fields, tensors, values):
    record = (
        f'{{"version": 1, "shape": [1, 3], "weights": {fields}, "activations": null, "activation_block": null, '
        '"static": false, "reordered": false' + (', "tensor_scale": true}' if "tensor_scale" in tensors else "}")
    )
    stored = {"values": torch.tensor([[0x71, 0x0F]]).byte(), "format": torch.tensor(list(record.encode())).byte()}
    weight = QuantizedWeight((1, 3), scheme)
    weight.load_state_dict(stored | tensors)
    assert torch.equal(weight.dequantize(), torch.tensor([values], dtype=torch.float32))


def test_a_state_of_another_meaning_is_refused():
    def with_record(text):
        return state | {"weight.format": torch.tensor(list(text.encode()), dtype=torch.uint8)}

    layer, state = layer_of("w8a8"), layer_of("w8a8").state_dict()
    before = layer.weight.dequantize()
    cases = {
        r"stored as fp8 of shape \(160, 256\), but the layer is w8a8": layer_of("fp8").state_dict(),
        "stored as w8a16": layer_of("w8a16").state_dict(),
        "version 2 of the format": with_record(json.dumps({"version": 2})),
        "damaged": with_record("[]"),
        "its format is missing": {name: x for name, x in state.items() if name != "weight.format"},
        r"its scale is stored as torch\.bfloat16": state | {"weight.scale": state["weight.scale"].bfloat16()},
    }
    for message, other in cases.items():
        with pytest.raises(RuntimeError, match=message):
            layer.load_state_dict(other, strict=False)
        assert torch.equal(layer.weight.dequantize(), before)


@everywhere
@every_scheme
def test_moving_and_converting_rounds_nothing(scheme, place):
    layer = layer_of(scheme, dtype=torch.float16)
    original = copy.deepcopy(layer.weight)
    layer(random(3, 256, dtype=torch.float16))
    changes = [
        (torch.bfloat16, lambda: layer.to(place, torch.bfloat16)),
        (torch.float32, lambda: layer.double().float()),
        (torch.float16, lambda: layer.cpu().type(torch.float16).share_memory().to(place)),
    ]
    for dtype, change in changes:
        change()
        assert_same_state(layer.weight, original)
        assert (layer.weight.dtype, layer.weight.device.type, layer.bias.dtype) == (dtype, place, dtype)
        x = random(3, 256, place=place, dtype=dtype)
        assert_close(layer(x), expected(layer, x), TOLERANCE)


@every_scheme
def test_copies(scheme):
    layer, x = layer_of(scheme), random(3, 256)
    y = layer(x)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    layer.weight.scale.zero_()
    assert all(torch.equal(each(x), y) and each.scheme == scheme for each in copies)
    assert b"epigemm.nn._" not in pickle.dumps(layer)


@every_scheme
def test_a_call_follows_every_change_of_the_tensors(scheme):
    layer, x = layer_of(scheme, bias=False), random(3, 256)
    y, weight = layer(x), layer.weight
    enlarge(weight, 2)
    assert torch.equal(layer(x), 2 * y)
    name, greater = scales_times(weight, 2)
    weight.get_buffer(name).data = greater
    assert torch.equal(layer(x), 4 * y)
    assert torch.equal(torch.func.functional_call(layer, {f"weight.{name}": scales_times(weight, 2)[1]}, x), 8 * y)
    assert torch.equal(layer(x), 4 * y)
    layer.weight = QuantizedWeight((160, 256), scheme)
    assert not layer(x).any()


def test_inference_mode():
    x = random(3, 256)
    with torch.inference_mode():
        layer = layer_of("fp8")
        y = layer(x)
    assert torch.equal(layer.to("cpu")(x), y)


# ---- Tracers ----


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("scheme", ["fp8", "w4a8", "w4a16", "mxfp4", "nvfp4"])
def test_the_back_end_appends_what_follows(scheme, place):
    layer, x = layer_of(scheme, place=place), exactly_quantizable(2, 5, 256, place=place)
    compiled = torch.compile(lambda x: layer(x).relu(), backend="epigemm", options=FORCE, fullgraph=True)
    y, code = run(compiled, x)
    assert_close(y, expected(layer, x).relu(), TOLERANCE)
    code.assert_ours(1, kernels=bool(SCHEMES[scheme][2]))
    assert "relu" in code.epilogues[0]


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(("scheme", "k"), [("fp8-block", 256), ("fp8-block", 200), ("w4a16", 201), ("mxfp4", 201)])
def test_plain_inductor_with_dynamic_shapes(scheme, k, place):
    layer = layer_of(scheme, k, place=place)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for rows, stance in (5, "default"), (9, "fail_on_recompile"):
        x = exactly_quantizable(rows, k, place=place)
        with torch.compiler.set_stance(stance):
            assert_close(compiled(x), expected(layer, x), TOLERANCE)


@every_scheme
def test_the_compiled_operators_quantise_as_the_kernel_does(scheme):
    layer, x = layer_of(scheme), random(7, 256)
    x[0] = 0
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(x), layer(x))


@pytest.mark.parametrize(("scheme", "backend"), [("w4a8", "aot_eager"), ("nf4", "inductor"), ("fp8-block", "epigemm")])
def test_a_compiled_backward(scheme, backend):
    layer, options = layer_of(scheme).requires_grad_(), FORCE if backend == "epigemm" else None
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True, options=options)
    for rows, stance in (5, "default"), (9, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            assert_gradients(compiled, layer, exactly_quantizable(rows, 256, place="cpu"))


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("scheme", "strict"),
    [
        ("fp8", False),
        ("fp8-block", True),
        ("w4a8", True),
        ("w4a16", False),
        ("mxfp4", False),
        ("mxfp4", True),
        ("nvfp4", True),
    ],
)
def test_export(scheme, strict, place):
    layer, x, file = layer_of(scheme, place=place), exactly_quantizable(7, 256, place=place), io.BytesIO()
    rows = {0: torch.export.Dim("rows")}
    torch.export.save(torch.export.export(layer, (x[:3],), dynamic_shapes=[rows], strict=strict), file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    assert_close(loaded(x), expected(layer, x), TOLERANCE)
    assert_gradients(loaded, layer, x)


@pytest.mark.parametrize("tracer", [lambda layer, x: make_fx(layer)(x), lambda layer, _: torch.vmap(layer)])
def test_other_tracers(tracer):
    layer, x = layer_of("fp8-block"), random(3, 256)
    traced = tracer(layer, random(3, 256))
    assert torch.equal(traced(x), layer(x))
    with pytest.raises(epigemm.Error, match="gradient"):
        (traced(x.requires_grad_()).sum() + x.sum()).backward()


@pytest.mark.parametrize("trains", [False, True])
def test_a_tangent_is_refused(trains):
    layer, x = layer_of("w8a8").requires_grad_(trains), random(3, 256)
    with pytest.raises(epigemm.Error, match="no forward-mode derivative"):
        torch.func.jvp(layer, (x,), (x,))


def test_vmap_with_a_bias_that_requires_a_gradient():
    layer, x = layer_of("w8a8").requires_grad_(), random(3, 256)
    with pytest.raises(epigemm.Error, match="no gradient passes through a layer that quantises its activations"):
        torch.vmap(layer)(x)
    with torch.no_grad():
        assert torch.equal(torch.vmap(layer)(x), layer(x))
    layer = layer_of("w4a16").requires_grad_()
    assert_gradients(torch.vmap(layer), layer, x)


@pytest.mark.gpu
@every_scheme
def test_cuda_graphs(scheme):
    layer, x, graph = layer_of(scheme, place="cuda"), random(3, 256, place="cuda"), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    x.copy_(random(3, 256))
    layer.load_state_dict(layer_of(scheme).state_dict())
    graph.replay()
    assert torch.equal(y, layer(x))
    assert_close(y, expected(layer, x), TOLERANCE)
