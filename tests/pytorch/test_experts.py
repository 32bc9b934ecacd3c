"""epigemm.nn.experts, and the gradients of gathered operands, against a loop over the experts in float64."""

import io
import itertools

import pytest
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import epigemm
from compiling import FORCE, PLACES, assert_close, random, torch, widened
from epigemm.nn import QuantizedWeight, experts
from epigemm.nn._schemes import Scheme
from gradients import run_calls_on
from quantized_layers import SCHEMES, relative_error, rounded_to

F = torch.nn.functional

TOKENS, WIDTH, INNER, EXPERTS, TOP = 21, 64, 32, 6, 3
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2**-7, torch.bfloat16: 2**-4}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def swiglu(h):
    return F.silu(h[..., : h.shape[-1] // 2]) * h[..., h.shape[-1] // 2 :]


def clamped(h):
    gate, up = h[..., ::2].clamp(max=70.0), h[..., 1::2]
    return (up + 1) * gate * torch.sigmoid(1.702 * gate)


def looped(x, gate_up, down, index, weights, gate=swiglu, gate_up_bias=None, down_bias=None):
    total = 0
    for e in range(len(gate_up)):
        h = gate(F.linear(x, gate_up[e], None if gate_up_bias is None else gate_up_bias[e]))
        y = F.linear(h, down[e], None if down_bias is None else down_bias[e])
        total = total + y * torch.where(index == e, weights, 0).sum(-1, keepdim=True)
    return total


def layer(tokens=(TOKENS,), dtype=torch.bfloat16, place="cpu", bias=False, width=WIDTH, inner=INNER, top=TOP, parts=2):
    given = {"place": place, "dtype": dtype}
    weights, index = torch.rand(*tokens, EXPERTS).topk(top)
    arguments = {
        "x": random(*tokens, width, **given),
        "gate_up": random(EXPERTS, parts * inner, width, scale=width**-0.5, **given),
        "down": random(EXPERTS, width, inner, scale=inner**-0.5, **given),
        "index": index.to(place),
        "weights": weights.to(place),
    }
    if bias:
        arguments |= {
            "gate_up_bias": random(EXPERTS, parts * inner, **given),
            "down_bias": random(EXPERTS, width, **given),
        }
    return arguments


def check(function, reference, arguments, tolerance, **constants):
    """The value, and the gradient of every floating argument."""
    arguments = {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in arguments.items()}
    exact = widened(arguments)
    results = function(**arguments, **constants), reference(**exact, **constants)
    seed = torch.randn_like(results[0])
    found, wanted = (
        [y, *torch.autograd.grad(y, [x for x in given.values() if x.requires_grad], seed.to(y))]
        for y, given in zip(results, (arguments, exact), strict=True)
    )
    assert_close(found, wanted, tolerance)
    return results[0]


# ---- Gathered operands ----


def picked(x, index):
    return F.pad(x, (0, 0, 0, 1))[torch.where((index >= 0) & (index < len(x)), index, len(x)).long()]


def gathered_arguments(dtype, place="cpu", width=24):
    index = torch.randint(-2, 12, (40,), device=place)
    index[index == 3] = 4
    shapes = {"x": (10, width), "w": (width, 16), "y": (40, 16)}
    return {name: random(*shape, dtype=dtype, place=place) for name, shape in shapes.items()} | {"index": index}


def gathered_products(multiply, pick):
    def products(x, w, y, index):
        rows = pick(x, index)
        parts = (
            multiply(rows, w),
            multiply(rows.T, y),
            multiply(y.T, rows),
            multiply(w.T, rows.T),
            multiply(rows, w[:, 0]),
        )
        return torch.cat([part.flatten() for part in parts])

    return products


OURS = gathered_products(lambda a, b: epigemm.gemm(a, b, lambda h: torch.tanh(h / 8)), epigemm.gathered)
THEIRS = gathered_products(lambda a, b: torch.tanh(a @ b / 8), picked)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_gathered_operands_have_gradients(dtype, place):
    check(OURS, THEIRS, gathered_arguments(dtype, place), TOLERANCES[dtype])


def test_gathered_operands_under_compile_with_any_sizes():
    compiled = torch.compile(OURS, backend="aot_eager", fullgraph=True, dynamic=True)
    check(compiled, THEIRS, gathered_arguments(torch.float32), 1e-4)
    other = gathered_arguments(torch.float32)
    other |= {"index": other["index"][:33], "y": other["y"][:33].clone(), "x": other["x"][:7].clone()}
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, THEIRS, {name: x.clone() for name, x in other.items()}, 1e-4)


def test_gathered_operands_follow_autocast_and_count_their_flops():
    x, w, _, index = gathered_arguments(torch.float32).values()
    with torch.autocast("cpu", torch.bfloat16), FlopCounterMode(display=False) as counter:
        result = epigemm.gemm(epigemm.gathered(x, index.int()), w)
    assert result.dtype == torch.bfloat16 and counter.get_total_flops() == 2 * 40 * 24 * 16
    assert_close(result, picked(x.double(), index) @ w.double(), 2**-6)


@pytest.mark.parametrize(("count", "rows"), [(0, 5), (5, 0)])
def test_gradients_of_nothing_gathered(count, rows):
    x, w = torch.ones(rows, 8, requires_grad=True), torch.ones(8, 8, requires_grad=True)
    epigemm.gemm(epigemm.gathered(x, torch.zeros(count, dtype=torch.int64)), w).sum().backward()
    assert torch.equal(x.grad, torch.zeros(rows, 8)) and torch.equal(w.grad, torch.zeros(8, 8))


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, 24), (torch.float16, 21), (torch.float32, 64)])
def test_the_gradient_of_a_gathered_operand_on_each_device(device, monkeypatch, dtype, width):
    plans = run_calls_on(device, monkeypatch)

    def run(x, w, y, index):
        return epigemm.gemm(epigemm.gathered(x, index), w, "accum + y", y=y)

    check(
        run, lambda x, w, y, index: picked(x, index) @ w + y, gathered_arguments(dtype, width=width), TOLERANCES[dtype]
    )
    assert "summed along its links" in plans[-1].explain()
    follows_the_index = device.target == "sm_90a" and dtype == torch.bfloat16
    assert sum(any(kernel.indexed for kernel in plan.candidates) for plan in plans) == 2 * follows_the_index


# ---- Plain experts ----


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_values_and_gradients(dtype, bias, place):
    arguments = layer((3, 7), dtype, place, bias)
    assert check(experts, looped, arguments, TOLERANCES[dtype]).dtype == dtype
    assert_close(experts(**arguments), looped(**widened(arguments)), TOLERANCES[dtype])


@pytest.mark.parametrize(("gate", "parts"), [(clamped, 2), (F.gelu, 1), (torch.nn.SiLU(), 1)])
def test_any_gate_and_any_strides(gate, parts):
    arguments = layer(dtype=torch.float32, bias=True, width=19, inner=13, parts=parts)
    arguments |= {name: arguments[name].mT.contiguous().mT for name in ("x", "gate_up", "down", "index", "weights")}
    check(experts, looped, arguments, 1e-4, gate=gate)


@pytest.mark.parametrize(
    "choose",
    [
        lambda index: torch.full_like(index, 4),
        lambda index: torch.where(index % 2 == 0, index, 5).to(torch.uint8),
        lambda index: index * 3 - 4,
        lambda index: index + (index % 2 << 32),
        lambda index: torch.full_like(index, EXPERTS),
    ],
    ids=["one expert", "unused experts", "out of range", "past i32", "no expert"],
)
def test_any_routing(choose):
    arguments = layer(dtype=torch.float32, bias=True)
    check(experts, looped, arguments | {"index": choose(arguments["index"])}, 1e-4)


@pytest.mark.parametrize(("tokens", "top"), [((), 2), ((1,), 1), ((0,), 2), ((4,), 0)])
def test_few_tokens_or_choices(tokens, top):
    check(experts, looped, layer(tokens, torch.float32, top=top), 1e-4)


def test_an_expert_that_is_not_chosen_may_hold_anything():
    arguments = layer(bias=True)
    arguments["index"] = torch.where(arguments["index"] == EXPERTS - 1, -1, arguments["index"])
    wanted = experts(**arguments)
    for name in "gate_up", "down", "gate_up_bias", "down_bias":
        arguments[name][-1] = torch.nan
    assert torch.equal(experts(**arguments), wanted)


@pytest.mark.parametrize("bias", [False, True])
def test_an_entry_that_names_no_expert_adds_nothing_to_the_gradients(bias):
    def ours(weights, index, **given):
        return experts(weights=weights + torch.where(index < 0, torch.nan, 0), index=index, **given)

    arguments = layer(dtype=torch.float32, bias=bias, parts=1)
    arguments["index"][::2, 1] = -1
    check(ours, looped, arguments, 1e-4, gate=lambda h: h / h.norm(dim=-1, keepdim=True))


def test_the_backward_keeps_no_rows_as_wide_as_the_model():
    arguments = {name: x.requires_grad_(x.is_floating_point()) for name, x in layer(width=256, bias=True).items()}
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        experts(**arguments)
    given = {x.untyped_storage().data_ptr() for x in arguments.values()}
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in kept}
    gates_and_results, routing = TOKENS * TOP * 3 * INNER * 2, TOKENS * TOP * 32
    assert sum(size for address, size in storages.items() if address not in given) <= gates_and_results + routing


def test_the_host_reads_nothing():
    arguments = {name: x.to("meta").requires_grad_(x.is_floating_point()) for name, x in layer(bias=True).items()}
    experts(**arguments).sum().backward()
    assert all(x.grad.shape == x.shape for x in arguments.values() if x.requires_grad)


def test_three_calls_and_no_other_product():
    class Calls(TorchDispatchMode):
        names = ()

        def __torch_dispatch__(self, function, types, args, kwargs=None):
            self.names += (function.name(),)
            return function(*args, **kwargs or {})

    with Calls() as calls:
        experts(**layer(bias=True))
    assert [name for name in calls.names if "mm" in name or "index" in name] == ["epigemm::gemm"] * 3


def test_on_each_device(device, monkeypatch):
    plans = run_calls_on(device, monkeypatch)
    check(experts, looped, layer(bias=True), TOLERANCES[torch.bfloat16])
    assert sum("_grouped" in plan.kernel for plan in plans) >= 6 * device.is_gpu


def test_under_torch_func():
    arguments = layer(dtype=torch.float32, bias=True)
    x = torch.stack([arguments.pop("x"), torch.randn(TOKENS, WIDTH)])
    found = torch.vmap(torch.func.grad(lambda x: experts(x, **arguments).square().sum()))(x)
    exact = x.double().requires_grad_()
    assert_close(found, torch.autograd.grad(looped(exact, **widened(arguments)).square().sum(), exact)[0], 1e-4)


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        result = check(experts, looped, layer(dtype=torch.float32, bias=True), 2**-4)
    assert result.dtype == torch.bfloat16


@pytest.mark.parametrize("place", PLACES)
def test_under_compile_with_any_number_of_tokens(place):
    compiled = torch.compile(experts, backend="epigemm", options=FORCE, fullgraph=True, dynamic=True)
    for tokens, stance in (TOKENS, "default"), (40, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            check(compiled, looped, layer((tokens,), place=place, bias=True), TOLERANCES[torch.bfloat16])


def test_export():
    class Layer(torch.nn.Module):
        def forward(self, x, gate_up, down, index, weights):
            return experts(x, gate_up, down, index, weights)

    tokens, file = {0: torch.export.Dim("tokens", max=1 << 20)}, io.BytesIO()
    example = layer(dtype=torch.float32)
    torch.export.save(
        torch.export.export(Layer(), (), example, dynamic_shapes=(tokens, None, None, tokens, tokens)), file
    )
    file.seek(0)
    check(torch.export.load(file).module(), looped, layer((9,), torch.float32), 1e-4)


@pytest.mark.gpu
def test_a_cuda_graph_follows_the_routing():
    arguments, graph = layer(place="cuda"), torch.cuda.CUDAGraph()
    experts(**arguments)
    with torch.cuda.graph(graph):
        result = experts(**arguments)
    arguments["index"].copy_(layer()["index"])
    graph.replay()
    assert_close(result, looped(**widened(arguments)), TOLERANCES[torch.bfloat16])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gate_up", lambda x: x[0], "gate_up must be a tensor or a QuantizedWeight of"),
        ("gate_up", lambda x: x.mT[:, :32], "the gate gives 16 features, but down takes 32"),
        ("down", lambda x: x[1:], "down has 5 experts, but gate_up has 6"),
        ("down_bias", lambda x: x[0], r"down_bias must be a tensor of shape \(6, 64\)"),
        ("x", lambda x: x.double(), "must be bf16, f16 or f32"),
        ("x", lambda x: x[:, 1:], "with gate_up's 64 features"),
        ("x", lambda x: x.half(), "f16"),
        ("index", lambda x: x.float(), "must hold integers and floats"),
        ("index", lambda x: x.tolist(), "must be tensors"),
        ("weights", lambda x: x[:, :1], "both must have the leading axes of x"),
    ],
)
def test_bad_input_is_refused_by_name(name, change, message):
    arguments = layer(bias=True)
    if name == "gate_up":
        del arguments["gate_up_bias"]
    with pytest.raises(epigemm.Error, match=message):
        experts(**arguments | {name: change(arguments[name])})


# ---- Quantised experts ----


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("scheme", "dtype"), list(zip(SCHEMES, itertools.cycle(TOLERANCES))))
def test_every_scheme(scheme, dtype, place):
    arguments = layer(dtype=dtype, place=place, bias=True, width=256, inner=160)
    plain = {
        name: arguments.pop(name) * torch.arange(1, EXPERTS + 1).to(place)[:, None, None] / 4
        for name in ("gate_up", "down")
    }
    weights = {name: QuantizedWeight.from_float(x, scheme) for name, x in plain.items()}
    exact = {name: x.dequantize().cpu().double() for name, x in weights.items()}
    for name, x in plain.items():
        assert torch.equal(exact[name][4], QuantizedWeight.from_float(x[4], scheme).dequantize().cpu().double())
    trained = check(
        lambda **given: experts(**given, **weights), lambda **given: looped(**given, **exact), arguments, 2**-4
    )
    result = experts(**arguments, **weights)
    assert result.dtype == trained.dtype == dtype
    # Quantised activations turn a difference of rounding into one of a whole step.
    tolerance = {None: 2**-4, "i8": 2**-3, "e4m3": 2**-1}[weights["down"]._scheme.activations]
    assert_close(result, looped(**widened(arguments), **exact), tolerance)
    assert relative_error(result, looped(**widened(arguments), **exact)) < tolerance / 6


def calibrated(plain, scheme, place):
    """With another order of the columns, or another scale for the input, in each expert."""
    weight = QuantizedWeight.from_float(plain, scheme)
    if scheme.reordered:
        weight.order.copy_(torch.rand(weight.order.shape).argsort())
    if scheme.static:
        weight.input_scale.copy_(torch.linspace(0.01, 0.04, EXPERTS)[:, None])
    return weight.to(place)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "scheme",
    [
        Scheme("u4", (1, 32), scales=None, reordered=True),
        Scheme("i8", activations="i8", static=True),
        Scheme("i4", (1, 32), activations="i8", static=True, reordered=True),
    ],
    ids=["order", "static", "both"],
)
def test_each_expert_has_its_own_order_and_scale_for_the_input(scheme, compiled, place):
    arguments = layer(dtype=torch.float32, place=place, bias=True)
    arguments["index"][::4, 0] = -1
    weights = {name: calibrated(arguments.pop(name), scheme, place) for name in ("gate_up", "down")}
    exact = {}
    for name, weight in weights.items():
        exact[name] = stored = epigemm.dequantize(weight.operand()).cpu().double()
        for e in range(EXPERTS if scheme.reordered else 0):
            stored[e][:, weight.order[e].cpu()] = stored[e].clone()
        assert torch.equal(weight.dequantize().cpu().double(), stored)
    function = torch.compile(experts, backend="aot_eager", fullgraph=True) if compiled else experts
    check(lambda **given: function(**given, **weights), lambda **given: looped(**given, **exact), arguments, 2**-4)

    def seen(x, name, e):
        return rounded_to(x.bfloat16().double(), "i8", weights[name].input_scale[e].item()) if scheme.static else x

    given, wanted = widened(arguments), 0
    for e in range(EXPERTS):
        share = torch.where(given["index"] == e, given["weights"], 0).sum(-1, keepdim=True)
        h = swiglu(F.linear(seen(given["x"], "gate_up", e), exact["gate_up"][e], given["gate_up_bias"][e]))
        wanted = wanted + F.linear(seen(h, "down", e), exact["down"][e], given["down_bias"][e]) * share
    assert_close(function(**arguments, **weights), wanted, 2**-5)


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16"])
def test_only_the_gate_is_trained(scheme):
    arguments = layer(dtype=torch.float32)
    weights = {name: QuantizedWeight.from_float(arguments.pop(name), scheme) for name in ("gate_up", "down")}
    exact = widened(arguments) | {name: x.dequantize().double() for name, x in weights.items()}
    check(
        lambda gain: experts(**arguments, **weights, gate=lambda h: swiglu(h) * gain),
        lambda gain: looped(**exact, gate=lambda h: swiglu(h) * gain),
        {"gain": torch.rand(INNER) + 0.5},
        2**-3,
    )
