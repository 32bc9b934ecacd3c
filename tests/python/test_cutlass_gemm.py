"""The CUTLASS layer without a visitor: constructors, runs, settings, groups and names."""

import logging
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import epigemm
import epigemm.cutlass as cutlass
from cutlass_support import ROW_MAJOR, assert_equal, cpu_and_hopper, cpu_only, product, torch, wide
from cutlass_support import bench_fixture as bench_fixture
from devices import BUILD
from epigemm.cutlass.backend.utils.device import device_cc
from epigemm.cutlass.shape import GemmCoord
from epigemm.cutlass.utils.datatypes import torch_type

COLUMN_MAJOR = cutlass.LayoutType.ColumnMajor
F16 = cutlass.DataType.f16


def problem(bench, m=40, n=24, k=32):
    return bench.whole(m, k), bench.whole(k, n), bench.whole(m, n), bench.blank(m, n)


@cpu_and_hopper
def test_constructor_forms(bench):
    a, b, c, d = problem(bench)
    own = {"element_A": np.float16, "element_B": torch.float16, "element_C": F16, "element_D": F16}
    for plan, arguments in (
        (cutlass.Gemm(a, b, c, d, 2.0, -1.0), ()),
        (cutlass.op.Gemm(A=a, B=b, element=F16, layout=ROW_MAJOR, beta=-1), (None, None, c, d, np.float16(2))),
        (cutlass.Gemm(**own, layout_A=ROW_MAJOR, layout_B=ROW_MAJOR, layout_C=ROW_MAJOR), (a, b, c, d, 2, -1)),
    ):
        d.fill_(torch.nan)
        bench.run(plan, *arguments, sync=False).sync()
        assert_equal(d, 2 * product(a, b) - wide(c))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": ROW_MAJOR}, "element of A is unknown"),
        ({"element": F16}, "layout of A is unknown"),
        ({"element": F16, "layout": "row"}, "LayoutType.RowMajor"),
        ({"element": np.complex64, "layout": ROW_MAJOR}, "complex64"),
        ({"A": np.zeros((2, 2), np.float16), "element_A": F16}, "not both"),
    ],
)
def test_a_bad_constructor_call_is_explained(settings, message):
    with pytest.raises(epigemm.Error, match=message):
        cutlass.Gemm(**settings)


@cpu_only
def test_a_bad_run_writes_nothing(bench):
    a, b, c, d = problem(bench)
    for arguments, keywords, message in (
        ((a, b, c), {}, "D is missing"),
        ((a, b, None, d, 1, 1), {}, "C is missing"),
        ((a[0], b, c, d), {}, "A must be an array with two axes"),
        ((a, b[1:], c, d), {}, "31"),
        ((a.double(), b.double(), c, d), {}, "f64"),
        ((a, b, c, d), {"visitor_args": {"D": d}}, "epilogue_visitor"),
    ):
        with pytest.raises(epigemm.Error, match=message):
            bench.gemm().run(*arguments, **keywords)
    assert d.isnan().all()


@cpu_and_hopper
def test_c_is_read_only_where_it_counts(bench):
    a, b, c, d = problem(bench)
    for plan, arguments in (
        (bench.gemm(), (torch.full_like(c, torch.nan), d)),
        (bench.gemm(element_C=cutlass.DataType.void), (None, d, 1.0, 2.0)),
    ):
        bench.run(plan, a.requires_grad_(), b, *arguments)
        assert_equal(d, product(a.detach(), b))
    expected = product(a.detach(), b) + wide(c)
    bench.run(bench.gemm(), a, b, c, c, beta=1.0)
    assert_equal(c, expected)


@cpu_and_hopper
def test_host_arrays_are_read_by_their_strides_and_written_back(bench):
    a, b, c = (bench.whole(*shape).cpu() for shape in ((40, 64), (24, 32), (40, 24)))
    a, b = a[:, ::2], b.t()
    for convert in (lambda x: x, torch.Tensor.numpy):
        frame = torch.full((40, 30), 7.0, dtype=torch.float16)
        bench.run(bench.gemm(layout=COLUMN_MAJOR), *map(convert, (a, b, c, frame[:, 3:27])), 1.0, 2.0)
        assert_equal(frame, torch.nn.functional.pad(product(a, b) + 2 * wide(c), (3, 3), value=7))
    read_only = np.broadcast_to(np.zeros((40, 24), np.float16), (40, 24))
    with pytest.raises(epigemm.Error, match=r"read-only|writable"):
        bench.gemm().run(a, b, c, read_only)


@cpu_and_hopper
def test_an_array_has_its_own_type(bench):
    a, b = (bench.whole(32, 32).cpu().numpy().astype(ml_dtypes.float8_e4m3fn) for _ in range(2))
    d = torch.zeros(32, 32, dtype=torch.bfloat16)
    bench.run(bench.gemm(element=torch.float8_e4m3fn, element_C=np.float32), a, b.T, a, d)
    assert_equal(d, product(a.astype(np.float32), b.T.astype(np.float32)))


@cpu_only
def test_integer_products_stay_exact(bench):
    a, c = np.full((2, 2051), 127, np.int8), np.full((2, 2), 2, np.int32)
    d = np.zeros_like(c)
    bench.run(cutlass.Gemm(a, a.T, c, d), beta=1.0)
    np.testing.assert_array_equal(d, np.full((2, 2), 127 * 127 * 2051 + 2))


@pytest.mark.gpu
@pytest.mark.devices("sm_90a")
def test_cupy_arrays(bench):
    cupy = pytest.importorskip("cupy")
    a, b, c, d = problem(bench)
    plan = bench.gemm(element=cupy.float16)
    bench.run(plan, *map(cupy.from_dlpack, (a, b, c, d)), 2.0, -1.0)
    assert_equal(d, 2 * product(a, b) - wide(c))


@pytest.mark.gpu
@pytest.mark.devices("sm_90a")
def test_a_stream(bench):
    a, b, c, d = problem(bench)
    torch.cuda.synchronize()
    bench.run(bench.gemm(), a, b, c, d, sync=False, stream=torch.cuda.Stream()).sync()
    assert_equal(d, product(a, b))


@cpu_only
@pytest.mark.parametrize(
    "batches", [[(2, 3)] * 3, [(2, 3), (), ()], [(), (2, 3), (2, 3)], [(6,), (2, 3), (1,)], [(2, 3), (1, 1, 1), (6,)]]
)
def test_batches(bench, batches):
    a, b, c = (bench.whole(*batch, *shape) for batch, shape in zip(batches, [(5, 8), (8, 7), (5, 7)], strict=True))
    d = bench.blank(2, 3, 5, 7)
    bench.run(cutlass.Gemm(a, b, c, d), beta=2.0)
    a, b, c = (x.reshape(-1, *x.shape[-2:]) for x in (a, b, c))
    assert_equal(d.flatten(0, 1), product(a, b) + 2 * wide(c))


@cpu_and_hopper
@pytest.mark.parametrize("name", ["gelu", "hardswish", "identity", "leaky_relu", "relu", "sigmoid", "silu", "tanh"])
def test_activations_give_pytorchs_bits(bench, name):
    a, b, c, d = problem(bench, 64, 64, 8)
    plan = bench.gemm()
    plan.activation = name
    assert plan.activation is getattr(cutlass.epilogue, name)
    assert plan.activation in plan.activations()
    bench.run(plan, a, b, c, d)
    special = {"identity": lambda x: x, "leaky_relu": lambda x: torch.nn.functional.leaky_relu(x, 0.2)}
    function = special.get(name) or getattr(torch.nn.functional, name)
    assert torch.equal(d, plan.activation(a @ b))
    torch.testing.assert_close(wide(d), function(product(a, b)), rtol=2**-10, atol=2e-7)
    on_numpy = plan.activation((a @ b).cpu().numpy())
    assert on_numpy.dtype == np.float16
    torch.testing.assert_close(wide(on_numpy), function(product(a, b)), rtol=2**-10, atol=2e-7)


@cpu_only
def test_the_slope_of_leaky_relu_is_used(bench):
    a, b, c, d = problem(bench)
    plan = bench.gemm()
    plan.activation = ("leaky_relu", 0.5)
    bench.run(plan, a, b, c, d)
    assert_equal(d, torch.nn.functional.leaky_relu(product(a, b), 0.5))
    plan.epilogue_functor = cutlass.epilogue.get_activation_epilogue(cutlass.epilogue.relu, F16, 8, F16, F16)
    bench.run(plan, a, b, c, d)
    assert_equal(d, product(a, b).relu())
    for choice, message in (("rulu", "no activation 'rulu'"), (("relu", 1), "too many")):
        with pytest.raises(epigemm.Error, match=message):
            plan.activation = choice


@cpu_and_hopper
def test_settings_without_a_counterpart_are_accepted(bench, capsys, caplog):
    a, b, c, d = problem(bench)
    plan = bench.gemm()
    assert plan.opclass is cutlass.OpcodeClass.TensorOp
    plan.opclass = cutlass.OpcodeClass.Simt
    plan.math_operation = cutlass.MathOperation.multiply_add_fast_f32
    plan.swizzling_functor = cutlass.swizzle.IdentitySwizzle4
    plan.tile_description = {"threadblock_shape": [7, 7, 7], "stages": 99, "instruction_shape": [16, 8, 16]}
    plan.compile(alignment_A=1)
    with caplog.at_level(logging.WARNING, "epigemm.cutlass"):
        caplog.handler.setLevel(logging.INFO)
        cutlass.set_log_level(logging.INFO)
        (native,) = bench.run(plan, a, b, c, d, print_module=True).plans
    assert_equal(d, product(a, b))
    assert native.kernel in capsys.readouterr().out
    assert native.kernel in caplog.text
    for wish, message in (({"tile": 1}, "no 'tile'"), ({"cluster_shape": [2]}, "three sizes"), (3, "or a dict")):
        with pytest.raises(epigemm.Error, match=message):
            plan.tile_description = wish


@pytest.mark.devices("cpu", "sm_90a", "sm_80")
def test_tiles_and_stream_k_pick_candidates(bench):
    a, b, c, d = problem(bench, 128, 128, 2048)
    plan = bench.gemm()
    tile = next(tile for tile in plan.tile_descriptions() if list(tile.threadblock_shape[:2]) == [128, 128])
    assert "128" in str(tile)
    if plan.cc == 90:
        tile.kernel_schedule = cutlass.KernelScheduleType.TmaWarpSpecializedCooperative
        tile.epilogue_schedule = cutlass.EpilogueScheduleType.TmaWarpSpecializedCooperative
        tile.tile_scheduler = cutlass.TileSchedulerType.StreamK
    else:
        plan.swizzling_functor = cutlass.swizzle.ThreadblockSwizzleStreamK
    plan.compile(tile)
    (native,) = bench.run(plan, a, b, c, d).plans
    assert_equal(d, product(a, b))
    wanted = {"cpu": "cpu", "sm_90a": r"wgmma.*_128x128x\d+_shared.*_(split|streamk)", "sm_80": "_128x128x.*_split"}
    assert re.search(wanted[bench.device.target], native.kernel)


@cpu_and_hopper
def test_groups(bench):
    a, b, c, d = map(
        list, zip(*(problem(bench, *size) for size in [(40, 24, 32), (3, 16, 9), (0, 24, 8)]), strict=True)
    )
    plan = bench.gemm(cutlass.GroupedGemm)
    with pytest.raises(epigemm.Error, match="one length"):
        plan.run(a, b[1:], c, d)
    with pytest.raises(epigemm.Error):
        plan.run(a, [b[0], b[0], b[2]], c, d, 2.0, -1.0)
    assert d[0].isnan().all()
    bench.run(plan, a, b, c, d, 2.0, -1.0)
    for i in range(3):
        assert_equal(d[i], 2 * product(a[i], b[i]) - wide(c[i]))


@cpu_and_hopper
def test_grouped_runs_follow_what_changes(bench):
    plan = bench.gemm(cutlass.GroupedGemm)
    for alpha, beta, transposed in (
        (2.0, 0.0, False),
        (2.0, 0.0, False),
        (2.0, 1.0, False),
        (-1.0, 1.0, True),
        (-1.0, 1.0, False),
    ):
        a, b, c, d = ([bench.whole(16, 16) for _ in range(3)] for _ in range(4))
        b = [x.T for x in b] if transposed else b
        bench.run(plan, a, b, c, d, alpha, beta)
        for i in range(3):
            assert_equal(d[i], alpha * product(a[i], b[i]) + beta * wide(c[i]))


@cpu_and_hopper
def test_the_small_names(bench):
    assert device_cc() == bench.gemm(cc=None).cc == (bench.cc or 80)
    assert GemmCoord(1, 2, 3).n == 2
    tensor = cutlass.Tensor(element=np.int8, shape=(2, 3, 4), layout_tag=COLUMN_MAJOR)
    assert (torch_type(tensor.element), tensor.stride, tensor.rank) == (torch.int8, (12, 1, 3), 3)
    tensor = cutlass.Tensor(np.zeros((3, 4), np.float16)[:, ::2])
    assert (tensor.element, tensor.shape, tensor.stride) == (F16, (3, 2), (4, 2))
    with pytest.raises(epigemm.Error, match="exactly one"):
        cutlass.Tensor(element=F16, shape=(2, 2))


def test_the_names_of_cutlass_are_taken_only_on_request():
    program = """
import sys, types
import epigemm.cutlass as ours
assert not {"cutlass", "cutlass_cppgen", "torch"} & set(sys.modules)
sys.modules["cutlass"] = types.ModuleType("cutlass")
try:
    ours.install()
except ValueError as error:
    print(error)
assert "cutlass_cppgen" not in sys.modules
ours.install("cutlass_cppgen")
assert sys.modules.pop("cutlass") is not ours
ours.install()
import cutlass, cutlass_cppgen.backend.evt
from cutlass_cppgen.backend import *
from cutlass.epilogue import *
from cutlass.utils.profiler import CUDAEventProfiler
assert cutlass is cutlass_cppgen is ours and DataType is ours.DataType and max is ours.epilogue.max
print(sum(np.ones((2, 3)), dim=[1]), device_cc is ours.backend.utils.device.device_cc)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=BUILD / "python", capture_output=True, text=True)
    assert re.fullmatch(r"another cutlass is already imported.*\n\[3\. 3\.\] True\n", done.stdout), done.stderr
