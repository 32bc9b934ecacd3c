"""F.dropout under the back end, against eager in float64 with the masks that docs/language.md gives for the seeds."""

import copy

import pytest

import epigemm
import generator
from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch, widened

pytestmark = pytest.mark.usefixtures("fresh_compiler")
F = torch.nn.functional
checkpoint = torch.utils.checkpoint.checkpoint

B, M, K, N = 2, 6, 8, 16


class KnownMasks(torch.overrides.TorchFunctionMode):
    def __init__(self, seeds):
        super().__init__()
        self.seeds = seeds

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not F.dropout or not kwargs["training"]:
            return function(*args, **kwargs or {})
        x, p = args[0], kwargs["p"]
        order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))  # positions count in the order of memory
        kept = torch.from_numpy(generator.kept(x.permute(order).shape, p, self.seeds.pop(0)))
        return x * kept.permute([order.index(axis) for axis in range(x.ndim)]) / (1 - p)


def arguments(m=M, dtype=torch.float32, place="cpu"):
    shapes = (B, m, K), (N, K), (N,), (K, N)
    return [random(*shape, dtype=dtype, place=place, scale=0.5).requires_grad_() for shape in shapes]


def step(function, leaves):
    """The result, the gradients, and what was saved for them."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = function(*leaves)
    weights = torch.linspace(-1, 2, result.numel()).view(result.shape).to(result)
    return result, torch.autograd.grad(result, leaves, weights, materialize_grads=True), saved


def check(compiled, function, leaves, exact_leaves=None, tolerance=1e-4):
    *found, saved = step(compiled, leaves)
    assert all(x.dtype != torch.bool for x in saved)
    (seeds,) = (x.tolist() for x in saved if x.dtype == torch.int64 and x.ndim == 1)
    with KnownMasks(seeds):
        *expected, _ = step(function, exact_leaves or widened(leaves))
    assert_close(found, expected, tolerance)


def draws(epilogues):
    return sum(epilogue.count("dropout(") for epilogue in epilogues)


def mlp(x, w, bias, down):
    return x + F.dropout(F.linear(F.dropout(F.gelu(F.linear(x, w, bias)), 0.25), down), 0.1)


def gated(x, w, bias, down):
    gate, up = F.linear(x, w, bias).chunk(2, -1)
    return F.dropout(F.silu(gate) * up, 0.5) @ down


def transposed(x, w, bias, down):
    return down @ F.dropout(F.linear(x, w, bias).mT, 0.5)


def heads(x, w, bias, down):
    """The forward's product has the heads side by side, and the backward's has them as batches."""
    h = F.linear(x, w, bias).unflatten(-1, (2, -1)).transpose(1, 2).contiguous()
    return F.dropout(h, 0.5) @ down


def attention(x, w, bias, down):
    return F.dropout((x @ x.mT).softmax(-1), 0.3) @ F.linear(x, w, bias)


def broadcast(x, w, bias, down):
    return F.linear(x, w) * F.dropout(bias, 0.5)


def sliced(x, w, bias, down):
    return F.linear(x, w)[..., :K] * F.dropout(bias.expand(B, M, N).contiguous(), 0.5)[..., K:]


@pytest.mark.parametrize(
    ("function", "forward", "backward"),
    [
        (mlp, 2, 1),
        (gated, 1, 1),
        (transposed, 1, 1),
        (heads, 1, 1),
        (attention, 1, 1),
        (broadcast, 0, 0),
        (sliced, 0, 0),
    ],
)
def test_both_sides_draw_one_mask(function, forward, backward):
    """The counts are of the masks that our kernels draw."""
    compiler = WithoutCodegen()
    check(compiler.compile(function), function, arguments())
    assert [draws(graph.epilogues) for graph in compiler.graphs] == [forward, backward]


def test_in_16_bits():
    compiler = WithoutCodegen()
    check(compiler.compile(mlp), mlp, arguments(dtype=torch.bfloat16), tolerance=2**-5)
    assert draws(compiler.epilogues) == 3


@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_the_seeds_are_saved_on_any_memory_budget(budget):
    with torch._functorch.config.patch(activation_memory_budget=budget):
        check(WithoutCodegen().compile(mlp), mlp, arguments())


def test_within_checkpoints():
    def twice(x, *weights):
        return mlp(mlp(x, *weights), *weights)

    def checkpointed(x, *weights):
        return checkpoint(mlp, checkpoint(mlp, x, *weights, use_reentrant=False), *weights, use_reentrant=False)

    compiler = WithoutCodegen()
    check(compiler.compile(checkpointed), twice, arguments())
    assert [draws(graph.epilogues) >= 4 for graph in compiler.graphs] == [True, True]


def test_a_call_of_gemm_goes_on_with_dropout():
    def called(x, w, bias, down):
        return F.dropout(epigemm.gemm(x, w.T, "relu(accum + bias)", bias=bias), 0.5)

    compiler = WithoutCodegen()
    check(compiler.compile(called), lambda x, w, bias, _: F.dropout(F.linear(x, w, bias).relu(), 0.5), arguments())
    assert [draws(graph.epilogues) for graph in compiler.graphs] == [1, 0]


def test_numbers_that_another_operator_reads_stay_with_inductor():
    def noisy(x, w, bias, down):
        numbers = torch.rand(B, M, N)
        return F.linear(x, w) * (numbers > 0.5), numbers

    compiler = WithoutCodegen()
    result, numbers = compiler.compile(noisy)(*arguments())
    assert torch.equal(result != 0, numbers > 0.5)
    assert (compiler.products, draws(compiler.epilogues)) == (1, 0)


def test_fallback_random_keeps_the_masks_of_eager():
    compiler, leaves = WithoutCodegen(), arguments()
    torch.manual_seed(0)
    *expected, _ = step(mlp, leaves)
    torch.manual_seed(0)
    with torch._inductor.config.patch(fallback_random=True):
        *found, _ = step(compiler.compile(mlp), leaves)
    assert_close(found, expected, 1e-4)
    assert compiler.products and not draws(compiler.epilogues)


@pytest.mark.parametrize("place", PLACES)
def test_inductors_kernels_draw_it_too_at_any_size(place):
    """The last dropout's gradient follows no product, so its forward is ours and its backward Inductor's."""
    compiled = torch.compile(mlp, backend="epigemm", options=FORCE, dynamic=True)
    _, code = run(check, compiled, mlp, arguments(place=place))
    assert draws(code.epilogues) == 3
    assert code.kernels and "_dropout_mask" not in code.text
    with torch.compiler.set_stance("fail_on_recompile"):
        leaves = arguments(11, place=place)
        check(compiled, mlp, leaves)
        torch.manual_seed(1)
        first, second = compiled(*leaves), compiled(*leaves)
        torch.manual_seed(1)
        assert torch.equal(compiled(*leaves), first) and not torch.equal(first, second)


@pytest.mark.gpu
@pytest.mark.slow
def test_each_replay_of_a_cuda_graph_draws_anew():
    compiled = torch.compile(mlp, backend="epigemm", options={**FORCE, "epigemm.mode": "reduce-overhead"})
    leaves = arguments(place="cuda")
    with torch.no_grad():
        results = [compiled(*leaves).clone() for _ in range(5)]
    assert len({tuple(result.flatten().tolist()) for result in results}) == len(results)


def test_a_stock_model_trains():
    transformers = pytest.importorskip("transformers")
    kind = transformers.BertModel
    sizes = {"vocab_size": 56, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = {"intermediate_size": 48, "use_cache": False, "attn_implementation": "eager", "initializer_range": 0.1}
    model, tokens = kind(kind.config_class(**sizes, **settings)).train(), torch.randint(56, (2, 8))
    exact, compiler = copy.deepcopy(model).double(), WithoutCodegen()

    def hidden(model):
        return lambda *_: model(tokens).last_hidden_state

    check(hidden(compiler.compile(model)), hidden(exact), list(model.parameters()), list(exact.parameters()), 1e-3)
    assert [draws(graph.epilogues) for graph in compiler.graphs] == [3, 3]
