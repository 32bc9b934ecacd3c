"""What keeps the peak of memory at or below Inductor's."""

import re

import pytest
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import fresh_cache
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch, widened
from epigemm._problem import Problem
from epigemm._torch.fusion import estimate, graph_pass, nodes

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_compiler")

ROWS, WIDTH, INNER = 32, 32, 64
TOLERANCE = 1e-4


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def with_halves_swapped(x, gate, up, down):
    y = F.silu(F.linear(x, gate)) * F.linear(x, up)
    return F.linear(torch.cat(y.chunk(2, -1)[::-1], -1), down)


def with_gate_returned(x, gate, up, down):
    y = F.linear(x, gate)
    return F.linear(F.silu(y) * F.linear(x, up), down), y.detach()


def with_a_second_reader(x, gate, up, down):
    y = F.linear(x, gate).tanh()
    return F.linear(y, down) + F.linear(F.linear(x, up), down)


def arguments_on(place, rows=ROWS):
    shapes = (rows, WIDTH), (INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)
    return [random(*shape, place=place, dtype=torch.float32, scale=0.3).requires_grad_() for shape in shapes]


def step(function, arguments, backwards=1):
    outputs = function(*arguments)
    y = outputs[0] if isinstance(outputs, tuple) else outputs
    seed = torch.arange(y.numel()).sin().view(y.shape).to(y)
    return outputs, [torch.autograd.grad(y, arguments, seed, retain_graph=backwards > 1) for _ in range(backwards)]


def overwritten_inputs(compiled, function, arguments, backwards=1):
    """Checks a step, and counts the results that its code writes over inputs."""
    got, code = run(step, compiled, arguments, backwards)
    assert_close(got, step(function, widened(arguments), backwards), TOLERANCE)
    outs = re.findall(r"gemm_into\.default\(.*', \[(.*)\]\)", code.text)
    return sum(len(re.findall(r"\b(?!buf|reinterpret)[a-z]\w*", out)) for out in outs)


def compile_forced(function, **settings):
    return torch.compile(function, backend="epigemm", options=FORCE, fullgraph=True, **settings)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("function", "count"), [(gated, 2), (with_gate_returned, 1), (with_halves_swapped, 0), (with_a_second_reader, 0)]
)
def test_gradients_replace_saved_tensors_that_nothing_else_reads(place, function, count):
    assert overwritten_inputs(compile_forced(function), function, arguments_on(place)) == count


@pytest.mark.parametrize("place", PLACES)
def test_so_does_that_of_a_deferred_norm(place):
    """Its input meets the row's total before it meets the product."""

    def block(x, out, gain, gate, up, down):
        x = x + F.linear(x, out)
        return x + gated(gain * (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)), gate, up, down)

    shapes = (ROWS, 320), (320, 320), (320,), (INNER, 320), (INNER, 320), (320, INNER)
    arguments = [random(*shape, place=place, dtype=torch.float32, scale=0.1).requires_grad_() for shape in shapes]
    assert overwritten_inputs(compile_forced(block), block, arguments) == 3


@pytest.mark.parametrize("place", PLACES)
def test_they_do_so_for_any_number_of_rows(place):
    compiled, first = compile_forced(gated), arguments_on(place)
    torch._dynamo.mark_dynamic(first[0], 0)
    assert overwritten_inputs(compiled, gated, first) == 2
    later = arguments_on(place, rows=5)
    assert_close(step(compiled, later), step(gated, widened(later)), TOLERANCE)


@pytest.mark.parametrize("place", PLACES)
def test_a_retained_graph_keeps_its_tensors_even_if_the_cache_has_code_that_would_not(place):
    arguments = arguments_on(place)
    with fresh_cache(), config.patch(fx_graph_cache=True), torch._functorch.config.patch(enable_autograd_cache=False):
        assert overwritten_inputs(compile_forced(gated), gated, arguments) == 2
        torch.compiler.reset()
        assert overwritten_inputs(compile_forced(gated), gated, arguments, backwards=2) == 0


@pytest.mark.parametrize("place", PLACES)
def test_products_share_the_copy_of_a_converted_operand(place):
    def function(x, first, second):
        rows = x.bfloat16().flatten(0, 1)
        return rows @ first, second @ rows

    shapes = (WIDTH, INNER), (INNER, 2 * ROWS)
    arguments = [random(2, ROWS, WIDTH, place=place, dtype=torch.float32), *(random(*x, place=place) for x in shapes)]
    got, code = run(compile_forced(function), *arguments)
    rows, first, second = widened([arguments[0].bfloat16().flatten(0, 1), *arguments[1:]])
    assert_close(got, (rows @ first, second @ rows), 2**-7)
    assert len(re.findall(r"= empty_strided_", code.text)) == 1


def test_layers_share_their_attention_mask():
    def model(x, weight, allowed):
        for _ in range(3):
            x = F.linear(x, weight).relu()
            x = F.scaled_dot_product_attention(x, x, x, allowed)
        return x

    def biases(graph):
        calls = (node for node in graph.nodes if "attention" in nodes.name_of(node))
        return [nodes.past_views(nodes.arguments_of(call)["attn_mask"]) for call in calls]

    x, weight = (random(*shape, dtype=torch.float32, scale=0.3) for shape in [(2, 2, ROWS, WIDTH), (WIDTH, WIDTH)])
    arguments, compiler = (x, weight, torch.ones(ROWS, ROWS, dtype=torch.bool).tril()), WithoutCodegen()
    assert_close(compiler.compile(model)(*arguments), model(*widened(arguments)), TOLERANCE)
    found = biases(compiler.graphs[0].calls[0].graph)
    assert (len(found), len(set(found))) == (3, 1)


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
