"""The CUTLASS layer's GroupedGemm: its values, and how many launches they take."""

import itertools

import numpy as np
import pytest

import epigemm
import epigemm.cutlass as cutlass
from cutlass_support import assert_equal, cpu_and_hopper, cpu_only, product, torch, wide
from cutlass_support import bench_fixture as bench_fixture
from epigemm.cutlass.utils.profiler import CUDAEventProfiler

LENGTHS = [24, 0, 8, 40, 8, 16] * 2
GROUPS, TOTAL = len(LENGTHS), sum(LENGTHS)
FEW, MANY = 7, 4 * GROUPS


def separate(bench, sizes, dtype=torch.float16):
    a, b = [bench.whole(m, k, dtype=dtype) for m, _, k in sizes], [bench.whole(k, n, dtype=dtype) for _, n, k in sizes]
    return a, b, [bench.whole(m, n) for m, n, _ in sizes], [bench.blank(m, n) for m, n, _ in sizes]


def batch(bench):
    return bench.whole(FEW, 24, 32), bench.whole(FEW, 16, 32).mT, bench.whole(FEW, 24, 16), bench.blank(FEW, 24, 16)


def heads(bench):
    a, c, d = bench.whole(24, FEW, 32), bench.whole(24, FEW, 16), bench.blank(24, FEW, 16)
    return a.unbind(1), bench.whole(FEW, 32, 16), c.unbind(1), d.unbind(1)


def groups_along_m(bench):
    a, c, d = (x.split(LENGTHS) for x in (bench.whole(TOTAL, 32), bench.whole(TOTAL, 16), bench.blank(TOTAL, 16)))
    return a, bench.whole(GROUPS, 32, 16), c, d


def groups_along_k(bench):
    a, b = bench.whole(TOTAL, 24).T.split(LENGTHS, 1), bench.whole(TOTAL, 16).split(LENGTHS)
    return a, b, bench.whole(GROUPS, 24, 16), bench.blank(GROUPS, 24, 16)


def one_b(bench):
    a, b, c, d = groups_along_m(bench)
    return a, [b[0]] * GROUPS, c, d


def columns_of_b(bench):
    b, c, d = (x.split(LENGTHS, 1) for x in (bench.whole(32, TOTAL), bench.whole(24, TOTAL), bench.blank(24, TOTAL)))
    return [bench.whole(24, 32)] * GROUPS, b, c, d


def one_a(bench):
    a, b, c, d = separate(bench, [(24, n, 32) for n in (64, 16, 16, 8, 24, 8, 40)])
    return [a[0]] * 7, b, c, d


def small_batch(bench):
    return separate(bench, [(24, 16, 32)] * MANY)


def small_along_m(bench):
    return separate(bench, [(m, 16, 32) for m in LENGTHS * 4])


def small_along_k(bench):
    return separate(bench, [(24, 16, k) for k in LENGTHS * 4])


def small_weights(bench):
    a, c, d = (
        x.split(LENGTHS * 4)
        for x in (bench.whole(4 * TOTAL, 32), bench.whole(4 * TOTAL, 16), bench.blank(4 * TOTAL, 16))
    )
    return a, [bench.whole(16, 32).T for _ in range(MANY)], c, d


VIEWS = [batch, heads, groups_along_m, groups_along_k, one_b, columns_of_b, one_a]
PACKED = [small_batch, small_along_m, small_along_k, small_weights]


def check(bench, plan, lists, alpha=2.0, beta=-1.0, activation=lambda x: x, **settings):
    a, b, c, d = map(list, lists)
    wanted = [activation(alpha * product(x, y) + beta * wide(z)) for x, y, z in zip(a, b, c, strict=True)]
    arguments = bench.run(plan, a, b, c, d, alpha, beta, **settings)
    for got, exact in zip(d, wanted, strict=True):
        assert_equal(got, exact)
    return arguments.plans


def needs_tensors_on_the_device(bench):
    if bench.device.emulated:
        pytest.skip("tensors that must be uploaded are not packed")


@cpu_and_hopper
@pytest.mark.parametrize("case", VIEWS + PACKED)
def test_entries_share_one_launch(bench, case):
    if case in PACKED:
        needs_tensors_on_the_device(bench)
    plan = bench.gemm(cutlass.GroupedGemm)
    plan.activation = "relu"
    lists = case(bench)
    for alpha, beta in (2.0, -1.0), (-3.0, 2.0), (1.0, 0.0):
        (native,) = check(bench, plan, lists, alpha, beta, torch.relu)
        assert native.launches == 1 or not bench.device.is_gpu
    a, b, c, _ = case(bench)
    assert len(check(bench, plan, (a, b, c, c), activation=torch.relu)) == 1


@cpu_only
@pytest.mark.parametrize("case", VIEWS + PACKED)
def test_joined_integers_are_exact(bench, case, monkeypatch):
    whole = bench.whole
    monkeypatch.setattr(bench, "whole", lambda *shape, dtype=None: whole(*shape, dtype=torch.int8))
    monkeypatch.setattr(bench, "blank", lambda *shape: torch.zeros(shape, dtype=torch.int32))
    assert len(check(bench, bench.gemm(cutlass.GroupedGemm), case(bench), alpha=2.0**20 + 1)) == 1


@cpu_only
def test_each_part_has_its_own_activation(bench):
    plan = bench.gemm(cutlass.GroupedGemm)
    plan.activation = "gelu"
    a, b, _, d = one_a(bench)
    assert len(plan.run(a, b, None, d).plans) == 1
    for x, y, got in zip(a, b, d, strict=True):
        torch.testing.assert_close(got, torch.nn.functional.gelu(product(x, y)).half())


@cpu_and_hopper
def test_entries_of_other_shapes_run_beside_the_joined(bench):
    plan = bench.gemm(cutlass.GroupedGemm)
    odd = separate(bench, [(40, 24, 32), (3, 16, 9), (0, 24, 8)])
    odd[2][0] = odd[2][0][0]  # a C that broadcasts
    lists = [[*x, *y, *z] for x, y, z in zip(batch(bench), odd, batch(bench), strict=True)]
    for _ in range(2):
        assert len(check(bench, plan, lists)) == 2 + 3


@cpu_only
def test_large_entries_are_not_packed(bench):
    assert len(check(bench, bench.gemm(cutlass.GroupedGemm), separate(bench, [(1, 512, 512)] * MANY))) == MANY


@cpu_only
def test_views_that_are_unevenly_spaced_are_not_joined(bench):
    lists = [[x[i] for i in (0, 1, 2, 3, 4, 6)] for x in batch(bench)]
    assert len(check(bench, bench.gemm(cutlass.GroupedGemm), lists)) == 6


@cpu_only
def test_neighbours_in_memory_are_not_taken_for_one_buffer(bench):
    plan, lists = bench.gemm(cutlass.GroupedGemm), batch(bench)
    assert len(check(bench, plan, lists)) == 1
    assert len(check(bench, plan, [[torch.from_numpy(x.numpy()) for x in some] for some in lists])) == FEW


@cpu_only
@pytest.mark.parametrize("count", [FEW, MANY])
def test_entries_that_touch_each_other_run_in_order(bench, count):
    plan, shift = bench.gemm(cutlass.GroupedGemm), torch.eye(8, dtype=torch.float16).roll(1, 0)
    chain = bench.whole(count + 1, 8, 8)
    plan.run(list(chain[:-1]), [shift] * count, None, list(chain[1:]))
    for before, after in itertools.pairwise(chain):
        assert_equal(after, product(before, shift))

    a, b, total = bench.whole(count, 8, 8), bench.whole(count, 8, 8), bench.whole(8, 8)
    wanted = wide(total) + product(a, b).sum(0)
    plan.run(list(a), list(b), [total] * count, [total] * count, beta=1.0)
    assert_equal(total, wanted)


@cpu_and_hopper
@pytest.mark.parametrize("kind", [torch.from_numpy, np.asarray], ids=["torch", "numpy"])
def test_entries_in_host_memory_see_what_earlier_ones_wrote(bench, kind):
    plan = bench.gemm(cutlass.GroupedGemm)
    ones, first, second = (np.full((8, 8), value, np.float16) for value in (1, 0, 0))
    one, d0, d1 = map(kind, (ones, first, second))
    plan.run([one, one, d0], [one] * 3, [d0, d0, d1], [d0, d0, d1], beta=1.0)
    assert (first == 16).all() and (second == 128).all()


@cpu_only
@pytest.mark.parametrize("case", [batch, small_batch])
def test_a_bad_entry_leaves_all_unwritten(bench, case):
    plan = bench.gemm(cutlass.GroupedGemm)
    check(bench, plan, case(bench))
    a, b, c, d = map(list, case(bench))
    with pytest.raises(epigemm.Error, match="one length"):
        plan.run(a, b[1:], c, d)
    with pytest.raises(epigemm.Error):
        plan.run(a, [*b[:-1], b[-1][1:]], c, d, 2.0, -1.0)
    with pytest.raises(epigemm.Error, match="C is missing"):
        plan.run(a, b, [*c[:-1], None], d, 2.0, -1.0)
    assert all(x.isnan().all() for x in d)


@cpu_and_hopper
def test_runs_follow_what_changes(bench):
    plan = bench.gemm(cutlass.GroupedGemm)
    for alpha, beta, transposed in (2.0, 0.0, False), (2.0, 1.0, False), (-1.0, 1.0, True), (-1.0, 1.0, False):
        a, b, c, d = separate(bench, [(16, 16, 16)] * 3)
        check(bench, plan, (a, [x.T for x in b] if transposed else b, c, d), alpha, beta)


@cpu_only
def test_parameters_numpy_arrays_and_no_entries(bench):
    plan = bench.gemm(cutlass.GroupedGemm)
    a, b, c, d = small_batch(bench)
    assert len(plan.run(a, list(map(torch.nn.Parameter, b)), None, d).plans) == 1
    for x, y, got in zip(a, b, d, strict=True):
        assert_equal(got, product(x, y))
        assert not got.requires_grad
    a, b, c, d = batch(bench)
    assert len(check(bench, plan, (np.asarray(a), b, np.asarray(c), np.asarray(d)))) == FEW
    assert plan.run([], [], [], []).plans == []


@cpu_only
def test_copying_back_counts_as_a_write(bench):
    plan, lists = bench.gemm(cutlass.GroupedGemm), small_batch(bench)
    assert len(check(bench, plan, lists)) == 1
    assert all(x._version for x in lists[3])
    with torch.inference_mode():
        lists = small_batch(bench)
    assert len(check(bench, plan, lists)) == 1


@cpu_only
def test_the_profiler_repeats_the_copies(bench):
    a, b, c, _ = small_batch(bench)
    wanted = [wide(z) + 4 * product(x, y) for x, y, z in zip(a, b, c, strict=True)]
    CUDAEventProfiler(bench.gemm(cutlass.GroupedGemm), 1, 2, a, b, c, c, beta=1.0)()
    for got, exact in zip(c, wanted, strict=True):
        assert_equal(got, exact)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("case", [groups_along_m, small_batch, small_along_m])
def test_a_run_on_another_stream_and_in_a_graph(bench, case):
    needs_tensors_on_the_device(bench)
    plan, stream, graph = bench.gemm(cutlass.GroupedGemm), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    a, b, c, d = lists = [list(x) for x in case(bench)]
    torch.cuda.synchronize()
    assert len(check(bench, plan, lists, stream=stream)) == 1
    with torch.cuda.graph(graph):
        plan.run(a, b, c, d, sync=False)
    graph.replay()
    for x, y, got in zip(a, b, d, strict=True):
        assert_equal(got, product(x, y))
