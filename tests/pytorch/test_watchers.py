"""Whatever watches PyTorch sees a call of `gemm`, and autocast changes it."""

import numpy as np
import pytest

import epigemm
from compiling import PLACES
from gradients import leaf
from layers import K, Layers, N, assert_matches, gate, rows

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from epigemm._expression.aten import installed_dialect  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")

EPILOGUES = ["relu(accum + bias)", lambda accum, bias: (accum + bias).relu().to(accum.dtype)]


class SeesDispatch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


class SeesFunctions(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


def functional(model):
    state = dict(model.state_dict())
    return lambda x, state: torch.func.functional_call(model, state, (x,)), state


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("pre_dispatch", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_make_fx(mode, pre_dispatch, place):
    model = Layers(place)
    function, state = functional(model)
    graph = make_fx(function, tracing_mode=mode, pre_dispatch=pre_dispatch)(rows(6, place), state)
    x = rows(11, place) if mode == "symbolic" else -rows(6, place)
    outputs, exact = graph(x, state | {"weight": model.weight}), model.exact(x)
    assert_matches(outputs, exact)
    gradients = [torch.autograd.grad(each[1].sum() + each[4].sum(), model.weight) for each in (outputs, exact)]
    torch.testing.assert_close(*gradients)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has dropped torch.jit.trace")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("place", PLACES)
def test_jit_trace(place):
    model, x = Layers(place), rows(6, place)
    assert_matches(torch.jit.trace(model, x)(-x), model.exact(-x))
    with pytest.raises(epigemm.Error, match="would drop a call that writes to out"):
        torch.jit.trace(lambda x: epigemm.gemm(x, x.T, out=torch.empty(6, 6)), rows(6))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has dropped torch.jit.trace")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("function", [lambda h: h / h.shape[0], lambda h: h.var(0)])
def test_jit_trace_holds_a_function_to_its_sizes(function, tmp_path):
    w = torch.randn(K, N)
    torch.jit.trace(lambda x: epigemm.gemm(x, w, function), rows(6)).save(str(tmp_path / "traced.pt"))
    traced = torch.jit.load(tmp_path / "traced.pt")
    for _ in range(3):  # the later runs are optimised
        x = rows(6)
        torch.testing.assert_close(traced(x), function(x @ w))
    with pytest.raises(torch.jit.Error, match="only the example's types and shapes"):
        traced(rows(11))
    text = torch.jit.trace(lambda x: epigemm.gemm(x, w, "mean(accum, dim=0)"), rows(6))
    x = rows(11)
    torch.testing.assert_close(text(x), (x @ w).mean(0))


def test_a_checkpoint_does_not_see_a_function_being_traced():
    installed_dialect.cache_clear()
    a, b = leaf(5, K), leaf(K, N)
    ours = checkpoint(lambda a: epigemm.gemm(a, [b], lambda accum: (accum * 0.375).tanh()), a, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), a) for y in (ours, (a @ b * 0.375).tanh())))


def test_compiled_autograd():
    a, b, bias = leaf(5, K), leaf(K, N), leaf(N)
    y = epigemm.gemm(a, b, EPILOGUES[0], bias=bias).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        y.backward()
    torch.testing.assert_close((a.grad, bias.grad), torch.autograd.grad((a @ b + bias).relu().sum(), [a, bias]))


def test_only_a_float_made_of_sizes_becomes_a_tensor_when_compiled():
    def count_tensors(graph, _):
        counts.extend(len(node.args[0]) for node in graph.graph.nodes if "epigemm" in str(node.target))
        return graph

    counts, text = [], "accum * given * root"
    layer = lambda a, given: epigemm.gemm(a, a.T, text, given=given, root=len(a) ** -0.5)  # noqa: E731
    compiled = torch.compile(layer, backend=count_tensors, dynamic=True, fullgraph=True)
    for a in (rows(3), rows(5)):
        torch.testing.assert_close(compiled(a, 0.25), a @ a.T * 0.25 * len(a) ** -0.5)
    assert counts == [3]


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("mode", [SeesDispatch, SeesFunctions])
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_a_mode_sees_one_operator(mode, epilogue, grad_mode):
    a, b, bias = rows(5), rows(N).T, torch.randn(N)
    plain = epigemm.gemm(a, b, epilogue, bias=bias)
    with grad_mode(), mode() as watcher:
        watched = epigemm.gemm(a, b, epilogue, bias=bias)
    assert torch.equal(watched, plain)
    assert len([name for name in watcher.seen if name.startswith(("epigemm.", "aten."))]) == 1
    assert any(name.startswith("epigemm.") for name in watcher.seen)


@pytest.mark.parametrize("place", PLACES)
def test_the_profiler_sees_a_call_and_its_backward(place):
    a, b = leaf(5, K).to(place), leaf(K, N).to(place)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        epigemm.gemm(a.detach(), b.detach())
        epigemm.gemm(a, b).backward(torch.ones(5, N, device=place))
    assert [event.name for event in profile.events()].count("epigemm::gemm") >= 4
    assert any(event.name == "epigemm::differentiable_gemm" and event.cpu_time > 0 for event in profile.events())


def flops(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


@pytest.mark.parametrize(
    ("a", "b"), [((5, 8), (8, 3)), ((2, 5, 8), (8, 3)), ((2, 1, 5, 8), (4, 8, 3)), ((8,), (2, 8, 3))], ids=str
)
def test_the_flop_counter_counts_as_for_pytorchs_own(a, b):
    a, b, bias = leaf(*a), leaf(*b), leaf(3)
    ours = flops(lambda: epigemm.gemm(a, b, "gelu(accum + bias)", bias=bias).sum().backward())
    assert ours == 3 * 2 * (a @ b).numel() * 8
    out = (a @ b).detach()
    assert flops(lambda: epigemm.gemm(a.detach(), b.detach(), out=out)) == ours // 3


@pytest.mark.parametrize("place", PLACES)
def test_the_flop_counter_knows_packed_and_grouped_operands(place):
    assert flops(lambda: Layers(place)(rows(6, place))) == 7 * 2 * 6 * N * K


@pytest.mark.parametrize("kind", ["meta", "fake", "fake in its mode"])
def test_tensors_without_memory_give_shapes_and_gradients(kind):
    mode = FakeTensorMode()
    convert = (lambda x: x.detach().to("meta").requires_grad_()) if kind == "meta" else mode.from_tensor
    a, b, bias = map(convert, (leaf(3, 5, K), leaf(K, N), leaf(N)))
    with mode if kind == "fake in its mode" else torch.enable_grad():
        gated, greatest = epigemm.gemm(a, b, gate, bias=bias)
        gradients = torch.autograd.grad(gated.sum(), [a, b, bias])
        with torch.no_grad():
            plain = epigemm.gemm(a, b, out_dtype="bf16")
    assert [x.shape for x in (gated, greatest, *gradients)] == [(3, 5, N // 2), (3, 5), a.shape, b.shape, bias.shape]
    assert (type(plain), plain.device, plain.dtype) == (type(a), a.device, torch.bfloat16)


def test_a_subclass_is_asked():
    class Marked(torch.Tensor):
        pass

    a, b = rows(5), rows(N).T
    result = epigemm.gemm(a, b.as_subclass(Marked))
    assert type(result) is Marked and torch.equal(result, a @ b)


def test_out_and_other_frameworks_arrays_under_a_mode():
    a, b, bias = rows(5), rows(N).T, np.arange(N, dtype=np.float32)[::-1]
    first = torch.zeros(5, N)
    with SeesDispatch() as watcher:
        outputs = epigemm.gemm(a, b.numpy(), "return accum + bias, sum(accum)", bias=bias, out=(first, None))
    assert outputs[0] is first and first._version == 1 and "epigemm.gemm_into.default" in watcher.seen
    assert torch.equal(first, a @ b + torch.tensor(bias.copy())) and outputs[1] == (a @ b).sum()


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_errors_are_ours_under_a_mode(grad_mode):
    a = rows(4)
    for call, message in [
        (lambda: epigemm.gemm(a, a), "K"),
        (lambda: epigemm.gemm(a, a.T, "gleu(accum)"), "gleu"),
        (lambda: epigemm.gemm(a, a.T, out=a[:, :4]), "overlap"),
        (lambda: epigemm.gemm(a, a.T, "accum + x", x=2**70 + 1), "more than 64 bits"),
    ]:
        with grad_mode(), SeesDispatch(), pytest.raises(epigemm.Error, match=message):
            call()


@pytest.mark.parametrize("x", [True, -0.0, float("nan"), -(2**63), 2**64 - 1, 2**70, np.float16(0.1), np.int8(-3)])
def test_a_host_scalar_means_the_same_to_the_operator(x):
    a = torch.ones(1, 1)
    plain = epigemm.gemm(a, a, "return accum * x, cast(x, f64)", x=x)
    with SeesDispatch():
        watched = epigemm.gemm(a, a, "return accum * x, cast(x, f64)", x=x)
    assert [(y.dtype, y.numpy().tobytes()) for y in watched] == [(y.dtype, y.numpy().tobytes()) for y in plain]


# ---- Autocast ----


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_is_torch_mms(place, compiled, epilogue, dtype):
    def ours(a, b, bias):
        return epigemm.gemm(a, b, epilogue, bias=bias)

    given = [(x / 3).requires_grad_() for x in (rows(8, place), rows(N, place).T, rows(1, place)[0, :N])]
    seed, results = rows(8, place)[:, :N].to(dtype), []
    for function in (torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours, None):
        with torch.autocast(place, dtype):
            a, b, bias = given
            y = function(a, b, bias) if function else (torch.mm(a, b) + bias).relu().to(dtype)
        results.append([y, *torch.autograd.grad(y, given, seed)])
    torch.testing.assert_close(*results, rtol=2 * torch.finfo(dtype).eps, atol=8 * torch.finfo(dtype).eps)
    assert ours(*given).dtype == torch.float32


def test_autocast_leaves_quantised_operands_and_out_alone():
    model, x = Layers(), rows(4)
    fp8 = x.to(torch.float8_e4m3fn)
    with torch.autocast("cpu", torch.float16):
        weights_only = epigemm.gemm(x, epigemm.int4(model.packed).T)
        narrow = epigemm.gemm(fp8, fp8.T, out_dtype="f32")
        written = epigemm.gemm(x / 3, x.T, out=torch.empty(4, 4))
    assert torch.equal(weights_only, (x @ model.integers.T.float()).half()) and torch.equal(narrow, x @ x.T)
    torch.testing.assert_close(written, x / 3 @ x.T)


def test_a_traced_program_follows_autocast():
    graph = make_fx(lambda a, b: epigemm.gemm(a, b), pre_dispatch=True)(rows(4), rows(N).T)
    with torch.autocast("cpu"):
        assert torch.equal(graph(rows(4) / 3, rows(N).T), epigemm.gemm((rows(4) / 3).bfloat16(), rows(N).T.bfloat16()))


# ---- Streams and CUDA graphs ----


@pytest.mark.gpu
def test_the_operator_runs_on_the_current_stream():
    model, x, side = Layers("cuda"), torch.zeros(6, K, device="cuda"), torch.cuda.Stream()
    source = rows(6, "cuda")
    with SeesDispatch():
        model(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            outputs = model(x.copy_(source))
        named = epigemm.gemm(x, model.weight.T, "relu(accum)", stream=side)
    side.synchronize()
    assert_matches([*outputs, named], [*model.exact(source), model.exact(source)[4]])


@pytest.mark.gpu
def test_forward_and_backward_in_a_cuda_graph():
    def step():
        with torch.autocast("cuda", torch.bfloat16):
            y = epigemm.gemm(x, weight.T, "relu(accum + bias)", bias=bias)
        return y, *torch.autograd.grad(y.sum(), [weight, bias])

    x, graph, side = rows(32, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        weight, bias = rows(N, "cuda").requires_grad_(), torch.zeros(N, device="cuda", requires_grad=True)
        step()
    side.synchronize()
    with torch.cuda.graph(graph, stream=side):
        results = step()
    x.neg_()
    graph.replay()
    y = (x @ weight.T + bias).relu()
    exact = y, *torch.autograd.grad(y.sum(), [weight, bias])
    torch.testing.assert_close([each.float() for each in results], list(exact), rtol=2**-7, atol=0)
