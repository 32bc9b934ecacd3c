"""The CUTLASS layer's epilogue visitors."""

import numpy as np
import pytest

import epigemm
import epigemm.cutlass as cutlass
from cutlass_support import ROW_MAJOR, assert_equal, cpu_and_hopper, cpu_only, product, torch, wide
from cutlass_support import bench_fixture as bench_fixture
from epigemm.cutlass import epilogue
from epigemm.cutlass.epilogue import max, maximum, minimum, multiply_add, permute, relu, reshape, sum
from epigemm.cutlass.utils.profiler import CUDAEventProfiler

F32 = torch.float32
L, M, N, K = 3, 10, 12, 8


def fake(*shape):
    return cutlass.Tensor(element=cutlass.DataType.f32, shape=shape, layout_tag=ROW_MAJOR)


def operands(bench, m=M, n=N, batch=(L,)):
    return bench.whole(*batch, m, K), bench.whole(*batch, K, n)


@pytest.mark.parametrize(("element", "cc"), [(torch.float16, None), (torch.float8_e4m3fn, 89)])
@cpu_and_hopper
def test_a_scaled_residual_equals_its_function_and_is_profiled(bench, element, cc):
    def scaled_residual(accum, alpha, C, beta, bias):
        D = (alpha * accum + beta * C) * bias
        return D

    a, b = bench.whole(32, 32, dtype=element), bench.whole(32, 32, dtype=element)
    inputs = {"alpha": 0.5, "C": bench.whole(32, 32), "beta": 0.5, "bias": bench.whole(32, 1)}
    d = bench.blank(32, 32)
    plan = bench.gemm(element_A=element, element_B=element, element_accumulator=F32, cc=cc)
    plan.epilogue_visitor = visitor = epilogue.trace(scaled_residual, {"accum": fake(32, 32), "D": d, **inputs})
    (native,) = plan.run(a, b, inputs["C"], d, visitor_args={"D": d, **inputs}).plans
    assert native.kernel.startswith("sm89_mma" if cc and bench.device.is_gpu else bench.device.prefix)
    assert torch.equal(d, visitor(a.half() @ b.half(), **inputs))
    assert_equal(d, (product(a, b) + wide(inputs["C"])) / 2 * wide(inputs["bias"]))

    again = bench.blank(32, 32)
    profiler = CUDAEventProfiler(plan, 1, 2, a, b, inputs["C"], again, visitor_args={"D": again, **inputs})
    assert torch.equal(again, d)
    assert profiler() > 0


@cpu_only
def test_the_profiler_launches_as_often_as_it_is_asked(bench):
    a, b = operands(bench)
    d = torch.zeros(L, M, N)
    CUDAEventProfiler(bench.gemm(), 2, 4, a, b, d, d, beta=1.0)()
    assert_equal(d, 7 * product(a, b))


def test_a_batched_graph_with_maxima_off_the_tile(bench):
    def graph(accum, alpha, C, beta, aux, bias):
        F = alpha * accum + (beta * C + aux)
        per_column = max(F, dim=[0, 1])
        E = relu(F + 1) + bias
        per_row = max(E, dim=[0, 2])
        D = E + F
        return D, F, per_column, per_row

    shape = batch, m, n = 3, 131, 75
    a, b = bench.whole(batch, m, 37), bench.whole(batch, 37, n)
    c, aux, bias = bench.whole(*shape), bench.whole(*shape), bench.whole(m, 1)
    inputs = {"alpha": 0.5, "C": c, "beta": 2.0, "aux": aux, "bias": bias}
    outputs = {"D": bench.blank(*shape), "F": bench.blank(*shape)}
    outputs |= {"per_column": bench.blank(n, dtype=F32), "per_row": bench.blank(m, 1, dtype=F32)}
    visitor = bench.visit(graph, a, b, **inputs, **outputs).epilogue_visitor
    assert (visitor.return_names, visitor.reduction_names) == (list(outputs), ["per_column", "per_row"])

    f = product(a, b) / 2 + 2 * wide(c) + wide(aux)
    e = (f + 1).clamp(min=0) + wide(bias)
    exact = e + f, f, f.amax((0, 1)), e.amax((0, 2))[:, None]
    for result, wanted, eager in zip(outputs.values(), exact, visitor(accum=a @ b, **inputs), strict=True):
        assert_equal(result, wanted)
        assert_equal(result.flatten(), wide(eager).flatten())


@cpu_and_hopper
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "exp", "gelu"])
def test_functions_give_pytorchs_bits(bench, name):
    function = getattr(epilogue, name)
    a, b, d = torch.arange(-64, 64, device=bench.where).half()[:, None], bench.whole(1, 16), bench.blank(128, 16)
    bench.visit(lambda accum: function(accum), a, b, D=d)
    assert torch.equal(d, (getattr(torch, name, None) or torch.nn.functional.gelu)(a * b))


@cpu_only
@pytest.mark.parametrize("shape", [(N,), (L, 1, N), (M, 1), (L, M, 1), (M, N), (L, 1, 1), (L, M, N)])
def test_every_broadcast(bench, shape):
    def mixed(accum, x, y, unused):
        D = minimum(maximum(multiply_add(accum, x, y), -9.0), x + 20) / 4
        return D

    a, b = operands(bench)
    x, y, d = bench.whole(*shape, dtype=F32), bench.whole(*shape), bench.blank(L, M, N)
    visitor = bench.visit(mixed, a, b, x=x, y=y, unused=1.0, D=d).epilogue_visitor
    assert_equal(d, (product(a, b) * wide(x) + wide(y)).clamp(min=-9).minimum(wide(x) + 20) / 4)
    assert_equal(d, wide(visitor(a @ b, x, y, 0)))
    assert_equal(d, wide(visitor((a @ b).numpy(), x.numpy(), y.numpy(), 0)))


@cpu_only
@pytest.mark.parametrize("batch", [(L,), ()])
@pytest.mark.parametrize("dim", [[2], [0, 2], [1], [0, 1], [1, 2], [0, 1, 2]])
def test_reductions_overwrite_outputs_of_every_shape(bench, dim, batch):
    def reduce(accum):
        total, peak = sum(accum, dim=dim), max(accum - 2.0**40, dim=dim)
        return total, peak

    a, b = operands(bench, batch=batch or (1,))
    exact = product(a, b)
    shape = exact.sum(dim, keepdim=True).shape[(0 in dim) + (dim[:2] == [0, 1]) :]
    total, peak = bench.blank(*shape, dtype=F32), bench.blank(*shape, dtype=F32)
    bench.visit(reduce, a, b, accum=(*batch, M, N), total=total, peak=peak)
    assert_equal(total.flatten(), exact.sum(dim).flatten())
    assert_equal(peak.flatten(), exact.amax(dim).flatten() - 2.0**40)


@cpu_only
@pytest.mark.parametrize(("dim", "shape", "axis"), [([0], (M, 1), 1), ([1], (1, M), 0), ([1], (M,), 1), ([0], (M,), 0)])
def test_the_shape_picks_the_axes_unless_dim_gives_that_very_shape(bench, dim, shape, axis):
    a, b = operands(bench, n=M, batch=())
    d = bench.blank(*shape, dtype=F32)
    bench.visit(lambda accum: sum(accum, dim=dim), a, b, D=d)
    assert_equal(d.flatten(), product(a, b).sum(axis))


@cpu_and_hopper
def test_permute_and_reshape(bench):
    def views(accum, C, rows):
        F = accum + reshape(rows, new_shape=(M, 1))
        D = permute(F, indices=(1, 0, 2)) + C
        G = reshape(permute(F, indices=(0, 2, 1)), new_shape=(L, 2, N // 2, M))
        return G, D

    a, b = operands(bench)
    c, rows, d, g = bench.whole(M, L, N), bench.whole(2, M // 2), bench.blank(M, L, N), bench.blank(L, 2, N // 2, M)
    visitor = bench.visit(views, a, b, C=c, rows=rows, D=d, G=g).epilogue_visitor
    f = product(a, b) + wide(rows).view(M, 1)
    assert_equal(d, f.transpose(0, 1) + wide(c))
    assert_equal(g, f.mT.reshape(g.shape))
    for convert in (lambda x: x, lambda x: x.cpu().numpy()):
        for result, eager in zip((g, d), visitor(*map(convert, (a @ b, c, rows))), strict=True):
            assert_equal(result, wide(eager))


@cpu_only
@pytest.mark.parametrize(("batch", "result"), [((), ()), ((5,), (5,)), ((2, 3), (6,)), ((2, 3), (2, 3)), ((1,), ())])
def test_one_trace_serves_other_shapes(bench, batch, result):
    plan = bench.gemm()
    examples = {"accum": fake(L, M, N), "C": fake(L, M, N), "D": fake(L, M, N)}
    plan.epilogue_visitor = epilogue.trace(lambda accum, C: accum - C, examples)
    a, b = operands(bench, 7, 5, batch)
    c, d = bench.whole(*result, 7, 5), bench.blank(*result, 7, 5)
    bench.run(plan, a, b, c, d, visitor_args={"accum": None, "other": 1})
    assert_equal(d, product(a, b).view(d.shape) - wide(c))


@cpu_only
def test_a_visitor_is_ordinary_python(bench):
    def centred(x):
        return x - reshape(max(x, dim=-1), (L, M, 1))

    def free(accum, a, b, half):
        D = -centred(accum * a + b)
        D = torch.relu(D) ** 2 * factor * half
        E = D > 4
        return D, E

    factor, half = 3, cutlass.Tensor(0.5, is_constant=True)
    a, b = operands(bench)
    outputs = {"D": bench.blank(L, M, N, dtype=F32), "E": bench.blank(L, M, N)}
    plan = bench.gemm()
    plan.epilogue_visitor = epilogue.trace(free, {"accum": fake(L, M, N), "a": 1, "b": 1.0, "half": half, **outputs})
    bench.run(plan, a, b, visitor_args={"a": 2, "b": np.float16(1), **outputs})
    x = 2 * product(a, b)
    assert_equal(outputs["D"], (x.amax(-1, keepdim=True) - x) ** 2 * 1.5)
    assert_equal(outputs["E"], wide(outputs["D"] > 4))


@cpu_only
def test_operations_need_no_import_and_functions_no_source(bench, tmp_path):
    source = "def f(accum):\n    D = relu(accum)\n    S = sum(D, dim=[0, 1])\n    return S, D"
    names = {}
    exec(source, names)
    a, b = operands(bench)
    for function in (source, names["f"]):
        d, s = bench.blank(L, M, N), bench.blank(N, dtype=F32)
        visitor = bench.visit(function, a, b, D=d, S=s).epilogue_visitor
        assert_equal(d, product(a, b).relu())
        assert_equal(s, product(a, b).relu().sum((0, 1)))
    visitor.visualize(tmp_path / "picture")
    assert "digraph" in (tmp_path / "picture.dot").read_text()


@cpu_only
@pytest.mark.parametrize(("cc", "written"), [(80, 1), (90, 0)])
def test_where_two_ds_are_given_the_one_that_cutlass_writes_is_written(bench, cc, written):
    a, b = operands(bench)
    ds = bench.blank(2, L, M, N)
    plan = bench.gemm(cc=cc)
    plan.epilogue_visitor = epilogue.trace(lambda accum: accum, {"accum": fake(L, M, N), "D": ds[0]})
    bench.run(plan, a, b, None, ds[0], visitor_args={"D": ds[1]})
    assert_equal(ds[written], product(a, b))
    assert ds[1 - written].isnan().all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "named accum"),
        (lambda accum, bias: accum + bias, "no entry for bias"),
        (lambda accum: (accum + 1, accum), "as names"),
        (lambda accum: permute(accum, indices=(1, 0)), r"D has the shape \(12, 10\)"),
        (lambda accum: sum(accum, dim=[0]) + 1, r"D has the shape \(12,\)"),
        ("def f(", "not Python"),
        (3, "a Python function"),
    ],
)
def test_a_bad_visitor_is_refused_when_it_is_traced(function, message):
    with pytest.raises(epigemm.Error, match=message):
        epilogue.trace(function, {"accum": fake(M, N), "D": fake(M, N)})


@cpu_only
def test_a_missing_argument_is_named(bench):
    a, b = operands(bench)
    d = bench.blank(L, M, N)
    plan = bench.visit(lambda accum, bias: accum + bias, a, b, bias=1.0, D=d)
    with pytest.raises(epigemm.Error, match="visitor_args has no entry for bias"):
        plan.run(a, b, d, d)
