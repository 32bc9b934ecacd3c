"""gemm under torch.compile, with gradients and without: one graph, and eager mode's results."""

import pytest

import epigemm
from gradients import compare, leaf

torch = pytest.importorskip("torch")
F = torch.nn.functional

M, K, N = 10, 6, 12


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **settings):
    """The function, and a list that gets each of its graphs."""
    graphs = []

    def record(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, examples)

    return torch.compile(function, backend=record, fullgraph=True, **settings), graphs


def gate(accum, bias):
    left, right = (accum + bias).chunk(2, dim=-1)
    return F.silu(left) * right * 0.5, torch.logsumexp(accum, -1)


def test_text():
    def run(a, b, bias, alpha):
        return epigemm.gemm(a, b, "gelu(alpha * accum + bias)", bias=bias, alpha=alpha, options={"max_m": 64})

    run, graphs = compiled(run)
    compare(run, lambda x, bias, alpha: F.gelu(alpha * x + bias), leaf(M, K), leaf(K, N), bias=leaf(N), alpha=0.5)
    assert "epigemm.differentiable_gemm" in graphs[0].code


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_traced_function(dynamic):
    run, graphs = compiled(lambda a, b, bias: epigemm.gemm(a, b, gate, bias=bias), dynamic=dynamic)
    for batches, m in [(3, M), (4, 7), (5, 9)][: 3 if dynamic else 1]:
        compare(run, gate, leaf(batches, m, K), leaf(N, K).T, bias=leaf(N))
    assert len(graphs) == 1


def test_a_residual_keeps_the_rows_dynamic():
    text = "x = accum + C; return x * rsqrt(mean(x * x, dim=-1, keepdim=True)), mean(x)"
    run, graphs = compiled(lambda a, b, C: epigemm.gemm(a, b, text, C=C))
    for m in (M, 7, 9, 17):
        formula = lambda x, C: (F.rms_norm(x + C, (N,)), (x + C).mean())  # noqa: E731
        compare(run, formula, leaf(m, K), leaf(K, N), C=leaf(m, N))
    assert len(graphs) == 2


def test_what_a_function_captures_gets_its_gradient_and_never_goes_stale():
    def run(a, b, bias, scale):
        return epigemm.gemm(a, b, lambda accum: epigemm.tanh(bias + accum * scale) - bias * accum.softmax(-1))

    run, _ = compiled(run)
    for scale in (0.5, 0.25, 3):
        formula = lambda x, bias, scale: (bias + x * scale).tanh() - bias * x.softmax(-1)  # noqa: E731
        compare(run, formula, leaf(M, K), leaf(K, N), bias=leaf(N), scale=scale)


def test_the_idioms_of_pytorch_trace():
    def idioms(accum, bias):
        accum += bias
        heads = accum.view(-1, 2, accum.shape[-1] // 2)
        masked = torch.where(torch.logical_not(accum > 0), bias, accum)
        return heads.var(-1), masked.max(-1).values / accum.shape[0], torch.cat([accum.T, -accum.T], dim=0)

    run, _ = compiled(lambda a, b, bias: epigemm.gemm(a, b, idioms, bias=bias), dynamic=True)
    for m in (M, 7):
        compare(run, idioms, leaf(m, K), leaf(K, N), bias=leaf(N))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_function_means_the_same_when_compiled(dynamic):
    def function(accum, bias):
        with torch.no_grad():
            scale = accum.abs().amax(-1, keepdim=True)
        accum[:, :4].mul_(2)
        rounded = accum + (accum.round() - accum).detach()
        masked = torch.where(((accum > 0) * (bias > 0)).logical_not(), rounded, F.elu(accum))
        return F.normalize(masked / scale).to(accum.dtype), accum.view(-1, 3, 4).argmax(-1)

    run, graphs = compiled(lambda a, b, bias: epigemm.gemm(a, b, function, bias=bias), dynamic=dynamic)
    for m in (M, 7)[: 1 + dynamic]:
        compare(run, function, leaf(m, K), leaf(K, N), bias=torch.randn(N))
    assert len(graphs) == 1


def test_a_custom_backward_is_not_lost_when_compiled():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.round()

        @staticmethod
        def backward(context, gradient):
            return gradient

    run = torch.compile(lambda a, b: epigemm.gemm(a, b, lambda h: StraightThrough.apply(h)), backend="aot_eager")
    with pytest.raises(Exception, match=r"autograd\.Function"):
        run(leaf(M, K), leaf(K, N))


def test_what_breaks_the_graph_is_still_right():
    def magnitude(accum):
        return torch.where(~(accum > 0), -accum, accum)

    run = torch.compile(lambda a, b: epigemm.gemm(a, b, magnitude), backend="aot_eager")
    compare(run, torch.abs, leaf(M, K), leaf(K, N))


def test_a_test_of_type_takes_the_same_branch_when_compiled():
    def function(accum):
        return accum * (2 if isinstance(accum, torch.Tensor) else 3) + torch.is_tensor(accum)

    run = torch.compile(lambda a, b: epigemm.gemm(a, b, function), backend="aot_eager")
    compare(run, function, leaf(M, K), leaf(K, N))


class Tester:
    kinds = (torch.Tensor,)

    def by_isinstance(self, x):
        return 2 if isinstance(x, self.kinds) else 3

    def by_is_tensor(self, x):
        return 2 if torch.is_tensor(x) else 3

    def by_pattern(self, x):
        match x:
            case torch.Tensor():
                return 2
        return 3

    def after_a_break(self, x):
        torch._dynamo.graph_break()
        return self.by_isinstance(x)


@pytest.mark.parametrize("helper", ["by_isinstance", "by_is_tensor", "by_pattern", "after_a_break"])
def test_so_does_one_in_a_helper(helper):
    test, runs = getattr(Tester(), helper), []

    def function(accum, bias):
        runs.append(helper)
        return accum * test(accum) + bias

    run = torch.compile(lambda a, b, bias: epigemm.gemm(a * 1, b, function, bias=bias) * 1, backend="aot_eager")
    for _ in range(2):
        compare(run, lambda accum, bias: accum * 2 + bias, leaf(M, K), leaf(K, N), bias=leaf(N))
    assert len(runs) == 2


def test_a_whole_graph_refuses_a_test_of_type():
    tester = Tester()
    run, _ = compiled(lambda a, b: epigemm.gemm(a, b, lambda h: h * tester.by_isinstance(h)))
    with pytest.raises(Exception, match="tests a type"):
        run(leaf(M, K), leaf(K, N))


def test_a_flag_is_itself_when_compiled():
    def function(accum, flag):
        return accum * (2 if flag is True else 3) + flag

    run, _ = compiled(lambda a, b, flag: epigemm.gemm(a, b, function, flag=flag))
    for flag in (True, False):
        compare(run, function, leaf(M, K), leaf(K, N), flag=flag)


def test_a_module_with_a_method_and_a_plan():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(K, K))
            self.norm = torch.nn.LayerNorm(K)
            self.plan = epigemm.plan(torch.empty(M, K), self.weight, "sin(accum)", options={"precise": True})

        def epilogue(self, accum):
            return self.norm(accum).to(torch.bfloat16)

        def forward(self, x):
            return epigemm.gemm(self.plan(x, self.weight), self.weight.T, self.epilogue)

    layer, x, seed = Layer(), leaf(M, K), torch.randn(M, K).bfloat16()
    results = []
    for run in (layer, compiled(layer)[0]):
        output = run(x)
        results.append([output, *torch.autograd.grad(output, [x, *layer.parameters()], seed)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    def run(a, b, bias, a8, packed, C):
        epigemm.gemm(a, b, "accum + C", C=C, out=C)
        weights = epigemm.int4(packed).T
        return epigemm.gemm(a, b, gate, bias=bias), epigemm.gemm(a8, weights, out_dtype=torch.float16)

    integers = torch.randint(-8, 8, (M, K), dtype=torch.int8), torch.randint(256, (N, K // 2), dtype=torch.uint8)
    given = leaf(M, K), leaf(K, N), leaf(N), *integers
    with mode():
        ours, theirs = torch.ones(M, N), torch.ones(M, N)
        results = compiled(run, dynamic=True)[0](*given, ours), run(*given, theirs)
    torch.testing.assert_close((results[0], ours), (results[1], theirs), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inductor(place):
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    run, _ = compiled(lambda a, b, bias: epigemm.gemm(a, b, gate, bias=bias), "inductor")
    compare(run, gate, leaf(3, M, K, place=place), leaf(N, K, place=place).T, bias=leaf(N, place=place))
