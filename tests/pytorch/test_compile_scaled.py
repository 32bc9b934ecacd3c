"""Scaled operands and groups under torch.compile: PyTorch's operators through the graph pass, and `gemm` itself."""

import contextlib
import functools
import itertools
import sys
import threading
import types

import pytest

import epigemm
from compiling import FORCE, PLACES, WithoutCodegen, assert_close, check, random, run, torch, widened
from epigemm._torch.fusion import estimate, graph_pass

F = torch.nn.functional
pytestmark = [pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]


@pytest.fixture
def make(place):
    return functools.partial(random, place=place)


def ends_of(place, *sizes):
    return torch.tensor(sizes, device=place).cumsum(0, dtype=torch.int32)


def grouped(a, b, ends):
    spans = [slice(*span) for span in itertools.pairwise([0, *ends.tolist()])]
    if b.ndim == 2:
        return torch.stack([a[:, span] @ b[span] for span in spans])
    return torch.cat([a[span] @ expert for span, expert in zip(spans, b, strict=True)])


def swiglu(h):
    gate, up = h.chunk(2, -1)
    return F.silu(gate) * up


def experts(x, w, ends, routing, product=torch._grouped_mm):
    return swiglu(product(x, w.mT, ends)) * routing


def experts_arguments(make, place, *sizes):
    return make(sum(sizes), 64), make(len(sizes), 48, 64, scale=0.2), ends_of(place, *sizes), make(sum(sizes), 1)


def test_groups_of_rows_with_a_gate(make, place):
    code = check(
        experts, *experts_arguments(make, place, 5, 0, 40), reference=functools.partial(experts, product=grouped)
    )
    code.assert_ours(1)
    assert "silu(" in code.epilogues[0]
    assert code.specs[0].grouped


def test_groups_along_k_added_to_a_gradient(make, place):
    def accumulate(x, dy, ends, total, product=torch._grouped_mm):
        return total + product(dy.T, x, ends)

    arguments = make(56, 32), make(56, 24), ends_of(place, 16, 0, 40), make(3, 24, 32, dtype=torch.float32)
    check(accumulate, *arguments, reference=functools.partial(accumulate, product=grouped)).assert_ours(1)


def test_other_numbers_of_rows_compile_nothing(make, place):
    compiled = torch.compile(experts, backend="epigemm", options=FORCE, fullgraph=True)
    x, w, ends, routing = experts_arguments(make, place, 5, 0, 40)
    torch._dynamo.mark_dynamic(x, 0)
    torch._dynamo.mark_dynamic(routing, 0)
    run(compiled, x, w, ends, routing)[1].assert_ours(1)
    with torch.compiler.set_stance("fail_on_recompile"):
        arguments = experts_arguments(make, place, 70, 3, 9)
        assert_close(compiled(*arguments), experts(*widened(arguments), grouped), 2**-7)


def test_training_takes_all_three_grouped_products(make, place):
    def step(function, x, w, ends, dy):
        return torch.autograd.grad(function(x, w, ends), (x, w), dy)

    x, w, ends, _ = experts_arguments(make, place, 16, 0, 24)
    arguments = x.requires_grad_(), w.requires_grad_(), ends, make(40, 48)
    compiled = torch.compile(lambda x, w, ends: torch._grouped_mm(x, w.mT, ends), backend="epigemm", options=FORCE)
    got, code = run(step, compiled, *arguments)
    code.assert_ours(3)
    assert_close(got, step(lambda x, w, ends: grouped(x, w.mT, ends), *widened(arguments)), 2**-7)


def test_groups_of_columns_are_left(make, place):
    code = check(torch._grouped_mm, make(2, 8, 32), make(48, 32).T, ends_of(place, 16, 32), reference=by_columns)
    assert code.specs == []


def by_columns(a, b, ends):
    return grouped(b.T, a.mT, ends).T


def block_fp8(make, m, n, k, a_rows, b_columns):
    a, b = (make(lines, k, dtype=torch.float8_e4m3fn) for lines in (m, n))
    sa = make(-(-k // 128), -(-m // a_rows), dtype=torch.float32).abs().T
    return a, b.T, sa, make(-(-n // b_columns), -(-k // 128), dtype=torch.float32, scale=0.1).abs().T


def gated_fp8(a, b, sa, sb):
    return swiglu(torch._scaled_mm(a, b, sa, sb, out_dtype=torch.bfloat16))


@pytest.mark.parametrize(("a_rows", "b_columns"), [(1, 128), (1, 1), (128, 1)])
def test_block_scaled_fp8_with_a_gate(make, place, a_rows, b_columns):
    def exact(a, b, sa, sb):
        group = torch.arange(a.shape[1]) // 128
        rows, columns = torch.arange(len(a)) // a_rows, torch.arange(b.shape[1]) // b_columns
        return swiglu((a * sa[rows][:, group]) @ (b * sb[group][:, columns]))

    code = check(gated_fp8, *block_fp8(make, 132, 256, 512, a_rows, b_columns), reference=exact, tolerance=2**-6)
    code.assert_ours(1)
    assert (code.specs[0].a.block, code.specs[0].b[0].block) == ((a_rows, 128), (128, b_columns))


def scaled_mm(a, b, sa, sb, bias, recipes):
    """What F.scaled_mm calls. Dynamo traces that function itself only in later releases."""
    return torch.ops.aten._scaled_mm_v2(a, b, [sa], recipes[:1], [0], [sb], recipes[1:], [0], bias, torch.bfloat16)


@pytest.mark.parametrize(
    "recipes",
    [
        ("TensorWise", "TensorWise"),
        ("RowWise", "RowWise"),
        ("BlockWise1x128", "BlockWise1x128"),
        ("BlockWise1x128", "BlockWise128x128"),
        ("BlockWise128x128", "BlockWise1x128"),
    ],
    ids="-".join,
)
def test_each_recipe_of_scaled_mm(make, place, recipes):
    def scale(recipe, is_b):
        """As PyTorch lays it out, and for each element of [lines, K]."""
        lines = {"TensorWise": 1, "BlockWise128x128": size // 128}.get(recipe, size)
        values = make(lines, k // 128 if "Block" in recipe else 1, dtype=torch.float32, scale=0.1).abs()
        each = values.repeat_interleave(size // lines, 0).repeat_interleave(k // values.shape[1], 1)
        if recipe == "BlockWise128x128":
            return F.pad(values, (0, 1), value=1e3).T, each
        return values.T.contiguous().T if "Block" in recipe else values.T if is_b else values, each

    # Every size of a scale is 3 or 384, so that only the recipe tells its layout.
    size = k = 384
    a, b = (make(size, k, dtype=torch.float8_e4m3fn) for _ in "ab")
    (sa, each_a), (sb, each_b) = map(scale, recipes, (False, True))
    bias = None if "Block" in recipes[0] else make(size)
    arguments = a, b.T, sa, sb, bias, [getattr(F.ScalingType, recipe).value for recipe in recipes]
    exact = (a.double() * each_a) @ (b.double() * each_b).T + (0 if bias is None else bias)
    compiled = torch.compile(lambda *x: scaled_mm(*x).relu(), backend="epigemm", options=FORCE, fullgraph=True)
    got, code = run(compiled, *arguments)
    code.assert_ours(1)
    assert_close(got, exact.relu().cpu(), 2**-6)
    if place == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert_close(scaled_mm(*arguments), exact.cpu(), 2**-6)


def test_an_fp8_product_is_rounded_before_it_is_read(make):
    def widened_product(a, b, scale):
        return torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.float8_e4m3fn).float()

    a, b = ((make(32, 32) * 4).round().to(torch.float8_e4m3fn) for _ in "ab")
    backend, scale = WithoutCodegen(), torch.full((), 2.0, device=a.device)  # a fifth of the results overflow
    got, wanted = backend.compile(widened_product)(a, b, scale), widened_product(a, b, scale)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
    assert len(backend.epilogues) == 1


def test_block_scales_follow_a_dynamic_number_of_rows(make, place):
    compiled = torch.compile(gated_fp8, backend="epigemm", options=FORCE, fullgraph=True)
    for m in (8, 12, 200):
        a, b, sa, sb = block_fp8(make, m, 256, 512, 1, 128)
        with torch.compiler.set_stance("fail_on_recompile" if m == 200 else "default"):
            got = compiled(a, b, sa, sb)
        values = [epigemm.dequantize(epigemm.scaled(*x)) for x in [(a, sa), (b, sb, None, (128, 128))]]
        assert_close(got, swiglu(torch.mm(*widened(values))), 2**-6)


@pytest.mark.slow
def test_the_race_gives_both_sides_valid_offsets(make, place, monkeypatch):
    real_race = graph_pass.race

    def race(*arguments):
        assert all(0 < microseconds < float("inf") for microseconds in real_race(*arguments))
        return estimate.Times(0, 1)

    def plain(x, w, ends, _, product=torch._grouped_mm):
        return product(x, w.mT, ends)

    monkeypatch.setattr(graph_pass, "race", race)
    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    options = {"max_autotune": True, "max_autotune_gemm_backends": "ATEN,EPIGEMM", "epigemm.max_candidates": 2}
    arguments = experts_arguments(make, place, 5, 0, 60)
    code = check(plain, *arguments, options=options, reference=functools.partial(plain, product=grouped))
    assert [(spec.tensors, spec.grouped) for spec in code.specs] == [((), True)]


@pytest.mark.slow
def test_the_cost_model_plans_with_scales_and_offsets(make, place, monkeypatch):
    def both(x, w, ends, routing, a, b, sa, sb):
        return experts(x, w, ends, routing), gated_fp8(a, b, sa, sb)

    def estimate_and_take(*arguments):
        estimates.append(real_estimate(*arguments))
        return estimate.Times(0, 1)

    estimates, real_estimate = [], estimate.estimate
    monkeypatch.setattr(estimate, "estimate", estimate_and_take)
    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    arguments = *experts_arguments(make, place, 5, 0, 40), *block_fp8(make, 132, 256, 512, 1, 128)
    run(torch.compile(both, backend="epigemm"), *arguments)[1].assert_ours(2)
    assert [0 < times.ours < times.inductor for times in estimates] == [True, True]


def quantised_experts(x, packed, scale, zero, ends, bias):
    w = epigemm.scaled(epigemm.uint4(packed), scale, zero, block=(1, 32)).mT
    return epigemm.gemm(x, w, lambda accum: swiglu(accum + epigemm.per_group(bias)), offsets=ends)


def quantised_arguments(make, place, *sizes):
    w = epigemm.quantize_blocks(make(len(sizes), 48, 64), "u4", (1, 32), "bf16")
    return make(sum(sizes), 64), w.values.packed, w.scale, w.zero, ends_of(place, *sizes), make(len(sizes), 48)


def test_gemm_is_one_operator(make, place):
    compiled = torch.compile(quantised_experts, fullgraph=True)
    for sizes in [(5, 0, 40), (7, 9, 1), (30, 2, 2)]:
        arguments = quantised_arguments(make, place, *sizes)
        with torch.compiler.set_stance("fail_on_recompile" if sizes[0] == 30 else "default"):
            assert torch.equal(compiled(*arguments), quantised_experts(*arguments))
    run(torch.compile(quantised_experts, fullgraph=True), *arguments)[1].assert_ours(1)


@contextlib.contextmanager
def imports_in_the_background():
    done, names, interval = threading.Event(), [], sys.getswitchinterval()

    def add_modules():
        while not done.wait(1e-3):
            names.append(f"imported_in_the_background_{len(names)}")
            sys.modules[names[-1]] = types.ModuleType(names[-1])

    thread = threading.Thread(target=add_modules)
    sys.setswitchinterval(1e-4)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
        for name in names:
            del sys.modules[name]


def test_another_thread_may_import_during_compilation(make, place):
    def layer(x, w):
        return epigemm.gemm(x, epigemm.quantize_blocks(w, "i8", (1, 32)).T, lambda accum: epigemm.relu(accum).float())

    x, w = make(9, 64), make(32, 64)
    with imports_in_the_background():
        got = torch.compile(layer, backend="eager", fullgraph=True)(x, w)
    assert torch.equal(got, layer(x, w))


def test_quantised_values_feed_a_plan_in_one_graph(make, place):
    x = epigemm.quantize_blocks(make(9, 256), "e4m3")
    w = epigemm.quantize_blocks(make(256, 256), "e4m3", (128, 128)).T
    plan = epigemm.plan(x, w)

    def two_layers(x):
        return plan(epigemm.scaled(*epigemm.gemm(x, w, "quantize(relu(accum), e4m3, block=128)")), w)

    got, code = run(torch.compile(two_layers, fullgraph=True), x)
    code.assert_ours(2)
    assert torch.equal(got, two_layers(x))


@pytest.mark.parametrize("index", [0, 2, 5], ids=["a", "scale", "input"])
def test_a_gradient_through_scales_is_refused(make, place, index):
    arguments = quantised_arguments(make, place, 3, 4)
    arguments[index].requires_grad_()
    with pytest.raises(epigemm.Error, match="a product with scaled operands has none"):
        quantised_experts(*arguments)
    with pytest.raises(Exception, match="a product with scaled operands has none"):
        torch.compile(quantised_experts, backend="aot_eager")(*arguments)
    with torch.no_grad():
        assert quantised_experts(*arguments).shape == (7, 24)
