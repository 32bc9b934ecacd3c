"""What keeps the peak of memory at or below Inductor's."""

import re

import pytest
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch, widened
from epigemm._problem import Problem
from epigemm._torch.fusion import estimate, graph_pass, nodes

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_compiler")

ROWS, WIDTH, INNER = 32, 32, 64
TOLERANCE = 1e-4


@pytest.mark.parametrize("place", PLACES)
def test_products_share_the_copy_of_a_converted_operand(place):
    def function(x, first, second):
        rows = x.bfloat16().flatten(0, 1)
        return rows @ first, second @ rows

    shapes = (WIDTH, INNER), (INNER, 2 * ROWS)
    arguments = [random(2, ROWS, WIDTH, place=place, dtype=torch.float32), *(random(*x, place=place) for x in shapes)]
    got, code = run(torch.compile(function, backend="epigemm", options=FORCE), *arguments)
    rows, first, second = widened([arguments[0].bfloat16().flatten(0, 1), *arguments[1:]])
    assert_close(got, (rows @ first, second @ rows), 2**-7)
    assert len(re.findall(r"= empty_strided_", code.text)) == 1


def attending(x, weight, allowed):
    for _ in range(3):
        x = F.linear(x, weight).tanh()
        x = F.scaled_dot_product_attention(x, x, x, allowed)
    return x


def attention_arguments():
    shapes = (2, 2, ROWS, WIDTH), (WIDTH, WIDTH)
    x, weight = (random(*shape, dtype=torch.float32, scale=0.3) for shape in shapes)
    return x, weight, torch.ones(ROWS, ROWS, dtype=torch.bool).tril()


def biases_of(fused):
    calls = (node for node in fused.calls[0].graph.nodes if "attention" in nodes.name_of(node))
    return [nodes.past_views(nodes.arguments_of(call)["attn_mask"]) for call in calls]


def test_layers_share_their_attention_bias():
    arguments, compiler = attention_arguments(), WithoutCodegen()
    assert_close(compiler.compile(attending)(*arguments), attending(*widened(arguments)), TOLERANCE)
    biases = biases_of(compiler.graphs[0])
    assert (len(biases), len(set(biases))) == (3, 1)


@pytest.mark.parametrize("compares_floats", [False, True])
def test_the_bias_is_saved_only_if_it_could_come_out_otherwise(compares_floats):
    def model(x, weight, allowed):
        return attending(x, weight, allowed | (x[0, 0] * 3 > 1) if compares_floats else allowed)

    def step(function, x, weight, allowed):
        y = function(x.requires_grad_(), weight.requires_grad_(), allowed)
        return y, torch.autograd.grad(y.square().sum(), (x, weight))

    arguments, compiler = attention_arguments(), WithoutCodegen()
    assert_close(step(compiler.compile(model), *arguments), step(model, *widened(arguments)), TOLERANCE)
    (bias,) = set(biases_of(compiler.graphs[1]))
    assert (bias.op == "placeholder") == compares_floats


def best_kernel(monkeypatch, rows, columns, depth, is_backward):
    """For a weight's gradient in f32, on an H100: the estimates with the call's options, and with none."""
    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    with FakeTensorMode():
        arguments = [torch.empty(depth, width, dtype=torch.bfloat16, device="cuda:0") for width in (rows, columns)]
        graph = make_fx(lambda x, y: (x.T @ y).float(), select_decomp_table())(*arguments).graph
    if is_backward:
        graph.find_nodes(op="placeholder")[1].target = "tangents_1"
    with config.patch(joint_custom_post_pass=graph_pass.JointPass({}, False, None)):
        graph_pass.FusionPass({}, False, None)(graph)
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.epigemm.gemm.default)
    problem, layouts = estimate.question_of(call)
    free = problem.declaration._replace(options=problem.declaration.options._replace(deny=None))
    return problem.estimate(layouts, "sm_90a"), Problem.declare(free).estimate(layouts, "sm_90a")


def test_in_a_backward_stream_k_must_earn_its_workspace(monkeypatch):
    outcomes = set()
    for sizes in [(3072, 768, 8192), (768, 2304, 8192), (2304, 2048, 8192), (1280, 3840, 16384), (1152, 2048, 32768)]:
        chosen, fastest = best_kernel(monkeypatch, *sizes, is_backward=True)
        if fastest.candidates[0].stream_k:
            plain = next(candidate for candidate in fastest.candidates if not candidate.stream_k)
            is_earned = fastest.candidates[0].microseconds < 0.97 * plain.microseconds
            assert (chosen.workspace_bytes > 0) == is_earned
            assert best_kernel(monkeypatch, *sizes, is_backward=False)[0].workspace_bytes > 0
            outcomes.add(is_earned)
    assert outcomes == {False, True}


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64], ids=str)
def test_a_mask_may_be_filled_anew_before_the_backward(is_inside, dtype):
    def model(x, weight, allowed):
        y = attending(x, weight, allowed[None, None].bool())
        if is_inside:
            allowed.fill_(1)
        return y

    def step(function, x, weight, allowed):
        allowed = allowed.to(dtype, copy=True)
        y = function(x.requires_grad_(), weight.requires_grad_(), allowed)
        if not is_inside:
            allowed.fill_(1)
        return y, torch.autograd.grad(y.square().sum(), (x, weight))

    arguments, compiler = attention_arguments(), WithoutCodegen()
    # With Inductor once, which drops the copies that it thinks idle.
    with_inductor = is_inside and dtype == torch.bool
    compiled = torch.compile(model, backend="epigemm", options=FORCE) if with_inductor else compiler.compile(model)
    assert_close(step(compiled, *arguments), step(model, *widened(arguments)), TOLERANCE)
    assert with_inductor or {nodes.name_of(bias) for bias in biases_of(compiler.graphs[1])} == {"where"}


RECOMPUTED = {
    "rows": lambda x, w, index: torch._grouped_mm(x[index], w.mT, torch.tensor([len(index)], dtype=torch.int32)),
    "widened": lambda x, w, index: x.float() @ w[0].float(),
}


@pytest.mark.parametrize("name", RECOMPUTED)
@pytest.mark.parametrize("trains_x", [False, True])
def test_nothing_is_computed_again_from_an_overwritten_input(name, trains_x):
    def model(x, w, index):
        y = RECOMPUTED[name](x, w, index)
        x.mul_(2)
        return y

    x, w, index = random(16, 16).requires_grad_(trains_x), random(1, 16, 16).requires_grad_(), torch.randint(16, (32,))
    found, wanted = (
        torch.autograd.grad(function(x.clone(), w, index).square().sum(), [w, x][: 1 + trains_x])
        for function in (WithoutCodegen().compile(model), model)
    )
    assert_close(found, wanted, 2**-5)
