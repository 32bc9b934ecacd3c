"""The graph pass's options, its decisions, dynamic shapes, CUDA graphs and Inductor's cache."""

import inspect
import json
import logging
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import epigemm
from compiling import FORCE, PLACES, QUICK_ENVIRONMENT, WithoutCodegen, assert_close, check, random, run, torch, widened
from epigemm._call.options import Options
from epigemm._torch.fusion import estimate, graph_pass

F = torch.nn.functional
config = torch._inductor.config
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def layer(x, w, bias):
    return F.gelu(F.linear(x, w, bias))


def product(a, b):
    return a @ b


def layer_arguments(place="cpu", rows=(2, 8), k=16, n=24):
    return random(*rows, k, place=place), random(n, k, place=place, scale=k**-0.5), random(n, place=place)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epigemm.precis": True}, "did you mean 'precise'"),
        ({"epigemm.force": "yes"}, "'force' must be True or False"),
        ({"no_such_setting": True}, "Unexpected optimization option"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        check(product, random(8, 8), random(8, 8), options=options)


def test_options_reach_the_kernel_and_an_earlier_pass_still_runs():
    seen = []
    options = {
        **FORCE,
        "epigemm.precise": True,
        "post_grad_custom_pre_pass": seen.append,
        "joint_custom_post_pass": seen.append,
    }
    assert check(layer, *layer_arguments(), options=options).specs[0].options == Options(precise=True)
    assert len(seen) == 2
    with pytest.raises(epigemm.Error, match="leave no kernel"):
        check(layer, *layer_arguments(), options={**FORCE, "epigemm.allow": "no_such_kernel"})


def test_whatever_torch_compile_forwards_is_accepted():
    named = {"name": "layer"} if "name" in inspect.signature(torch.compile).parameters else {}
    check(product, random(8, 16), random(16, 8), **named).assert_ours(1)


def test_the_cpu_takes_nothing_unless_forced():
    code = check(product, random(8, 16), random(16, 8), options={})
    assert (code.specs, len(code.other_products)) == ([], 1)


@pytest.mark.parametrize(("options", "alone"), [({"force": True}, False), (None, True)])
def test_plain_inductor_runs_the_pass_after_one_call(options, alone):
    with config.patch(config.get_config_copy()):
        epigemm.enable_in_inductor(options)
        assert config.max_autotune_gemm_backends.endswith(",EPIGEMM")
        settings = {"max_autotune": True, "max_autotune_gemm_backends": "EPIGEMM"} if alone else None
        arguments = layer_arguments()
        got, code = run(torch.compile(layer, options=settings), *arguments)
    code.assert_ours(1)
    assert_close(got, layer(*widened(arguments)), 2**-7)


@pytest.mark.parametrize("place", PLACES)
def test_dynamic_shapes_compile_once(place):
    def block(x, w, bias, position):
        y = F.linear(x, w, bias)
        return (y + position).relu() / x.shape[1], F.linear(x, w).sum((0, 1)), (x @ x.mT).amax(-1)

    compiled = torch.compile(block, backend="epigemm", options=FORCE, dynamic=True, fullgraph=True)
    for rows, calls in [((3, 5), 3), ((7, 125), 0), ((2, 2), 0)]:
        arguments = *layer_arguments(place, rows), random(rows[1], 24, place=place)
        with torch.compiler.set_stance("default" if calls else "fail_on_recompile"):
            got, code = run(compiled, *arguments) if calls else (compiled(*arguments), None)
        assert_close(got, block(*widened(arguments)), 2**-7)
        if calls:
            code.assert_ours(calls)


@pytest.mark.parametrize("place", PLACES)
def test_integers_and_sizes_keep_64_bits(place):
    def scaled(x, w, n, counts):
        y = x @ w
        return y * 1e9 / n, y + len(x) * 10**9, y / len(x) ** 12, y * 3_000_000_000, y * 1e9 > n, y.int() * counts + n

    backend = WithoutCodegen()
    compiled = backend.compile(scaled, dynamic=True)
    for rows, n in [(3, 10**9), (9, 10**10), (12, -(2**40) - 3)]:
        x, w = ((random(*shape, place=place, dtype=torch.float32) * 2).round() for shape in [(rows, 16), (16, 8)])
        arguments = x, w, n, w[0].int()
        torch.testing.assert_close(compiled(*arguments), scaled(*arguments), rtol=1e-5, atol=0)
    (epilogue,) = backend.epilogues
    assert epilogue.endswith("D4, D5")


def stop_compiling(graph):
    """The decisions have been made by now, and running at these sizes would take long."""
    raise InterruptedError


def test_the_cost_model_takes_what_it_can_win(monkeypatch, caplog):
    def block(x, w, bias):
        return F.gelu(F.linear(x, w, bias)), F.linear(x, w, bias), F.linear(x.float(), w.float())

    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    arguments = torch.empty(8192, 768), torch.empty(3072, 768), torch.empty(3072)
    options = {"post_grad_custom_post_pass": stop_compiling}
    with caplog.at_level(logging.INFO, "epigemm"), pytest.raises(Exception, match="InterruptedError"):
        torch.compile(block, backend="epigemm", options=options)(*(x.bfloat16() for x in arguments))
    decisions = [record.getMessage() for record in caplog.records if record.name == "epigemm"]
    assert [" taken " in decision for decision in decisions] == [True, False, True], decisions


@pytest.mark.parametrize("place", PLACES)
def test_max_autotune_keeps_the_faster_side(place, monkeypatch):
    races, real_race = [], graph_pass.race

    def race(*arguments):
        races.append(real_race(*arguments))
        return estimate.Times(len(races) - 1, 0.5)  # timings decide no test: ours wins the first race only

    def two(a, b, c):
        return torch.addmm(c, a, b), a @ b

    monkeypatch.setattr(graph_pass, "race", race)
    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    options = {"max_autotune": True, "max_autotune_gemm_backends": "ATEN,EPIGEMM", "epigemm.max_candidates": 2}
    arguments = [random(*shape, place=place) for shape in ((64, 32), (32, 48), (48,))]
    state = torch.get_rng_state()
    code = check(two, *arguments, options=options)
    assert len(races) == 2
    assert all(0 < microseconds < float("inf") for times in races for microseconds in times)
    assert [spec.tensors for spec in code.specs] == [("x0",)]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.gpu
@pytest.mark.slow
def test_by_default_a_large_layer_is_taken_on_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card")
    check(layer, *layer_arguments("cuda", (8, 512), 256, 1024), options={}).assert_ours(1)


@pytest.mark.gpu
@pytest.mark.slow
def test_cuda_graphs_replay_our_kernels():
    def summed(x, w, bias):
        return (y := layer(x, w, bias)), y.sum((0, 1))

    counters = torch._dynamo.utils.counters
    counters.clear()
    compiled = torch.compile(summed, backend="epigemm", options={**FORCE, "epigemm.mode": "reduce-overhead"})
    for _ in range(4):
        arguments = layer_arguments("cuda", (4, 125), 250, 72)
        assert_close(compiled(*arguments), summed(*widened(arguments)), 2**-7)
    assert (counters["inductor"]["epigemm_taken"], counters["inductor"]["cudagraph_skips"]) == (1, 0)
    assert torch._inductor.cudagraph_trees.get_container(0).tree_manager.new_graph_id().id == 1
    torch.compiler.reset()


FRESH_PROCESS = """
import json, sys, torch
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code
assert "epigemm" not in sys.modules
x, w = torch.arange(64.0).reshape(8, 8) - 30, torch.eye(8)
for options in json.loads(sys.argv[1]):
    counters.clear()
    y, (code,) = run_and_get_code(torch.compile(lambda x, w: (x @ w).relu(), backend="epigemm", options=options), x, w)
    assert torch.equal(y, x.relu()) and "torch.ops.epigemm.gemm" in code and "extern_kernels.mm" not in code
    print(counters["inductor"]["fxgraph_cache_hit"])
"""


@pytest.mark.slow
def test_a_fresh_process_finds_the_name_and_the_cached_code():
    environment = os.environ | QUICK_ENVIRONMENT | {"PYTHONPATH": str(Path(epigemm.__file__).parents[1])}
    unseen = {**FORCE, "epigemm.deny": uuid.uuid4().hex}

    def hits(*options):
        command = [sys.executable, "-c", FRESH_PROCESS, json.dumps(options)]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout.split()

    assert hits(unseen) == ["0"]
    assert hits(unseen, {**unseen, "epigemm.precise": True}) == ["1", "0"]


def test_training_under_autocast_with_dynamic_rows():
    def step(x, w, v):
        with torch.autocast("cpu", enabled=x.dtype != torch.float64):
            return F.linear(F.silu(F.linear(x, w)), v) + x

    compiled = torch.compile(step, backend="epigemm", options=FORCE, fullgraph=True)
    weights = [random(*shape, dtype=torch.float32, scale=0.2).requires_grad_() for shape in ((24, 16), (16, 24))]

    def gradients(function, x, *weights):
        return torch.autograd.grad(function(x, *weights).square().sum(), weights)

    first, second = (random(*rows, 16, dtype=torch.float32) for rows in ((3, 5), (4, 9)))
    torch._dynamo.mark_dynamic(first, [0, 1])
    _, code = run(gradients, compiled, first, *weights)
    code.assert_ours(5, kernels=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        got = gradients(compiled, second, *weights)
    assert_close(got, gradients(step, *widened([second, *weights])), 2**-5)


def test_sizes_that_depend_on_data_are_left():
    def selected(x, w, keep):
        return x[keep] @ w, (x @ w).relu()[keep]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        code = check(selected, random(8, 16), random(16, 8), torch.arange(8) % 3 > 0)
    assert (len(code.specs), len(code.other_products)) == (1, 1)


def test_a_computed_operand_has_the_layout_that_its_kernel_was_chosen_for():
    def function(table, b):
        return table.permute(2, 0, 1).sin().contiguous() @ b

    code = check(function, random(16, 8, 3, dtype=torch.float32), random(3, 8, 24, dtype=torch.float32))
    assert "((3, 16, 8), (128, 8, 1), torch.float32)" in code.text, code.text
