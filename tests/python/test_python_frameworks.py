"""PyTorch, CuPy and JAX arrays: types, views, streams and allocators."""

import os

import numpy as np
import pytest

import epigemm
import standin
from devices import GpuFramework

RANDOM = np.random.default_rng(0)
A, W, BIAS = (RANDOM.integers(-2, 3, shape).astype(np.float32) for shape in [(40, 64), (32, 64), (32,)])
WANTED = A.astype(np.float64) @ W.T + BIAS
EPILOGUE = "accum + bias"
GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensors(torch, where="cpu", dtype=None):
    return [torch.tensor(x, device=where).to(dtype or torch.bfloat16) for x in (A, W, BIAS)]


def assert_right(tensor, wanted=WANTED):
    np.testing.assert_array_equal(tensor.double().cpu().numpy(), wanted)


@pytest.mark.parametrize("where", ["cpu", GPU])
@pytest.mark.parametrize(
    ("operands", "result"), [("float16", "float16"), ("float8_e4m3fn", "bfloat16"), ("int8", "int32")]
)
def test_torch_gives_ordinary_tensors(torch, where, operands, result):
    a, w, bias = tensors(torch, where, getattr(torch, operands))
    d = epigemm.gemm(a[8:], w.T, EPILOGUE, bias=bias.expand(32, 32))
    assert (type(d), d.dtype, d.device) == (torch.Tensor, getattr(torch, result), a.device)
    assert d.is_contiguous()
    assert d.untyped_storage().resizable()
    assert_right(d, WANTED[8:])


def test_the_kind_of_a_decides_the_kind_of_the_output(torch):
    a, w, _ = tensors(torch, dtype=torch.float32)
    assert_right(epigemm.gemm(a, W.T, EPILOGUE, bias=BIAS, out_dtype=torch.float16))
    np.testing.assert_array_equal(epigemm.gemm(A, w.T, EPILOGUE, bias=BIAS), WANTED.astype(np.float32), strict=True)
    assert epigemm.gemm(a[:0], w.T).shape == (0, 32)


def test_autograd_learns_that_out_was_written(torch):
    a, w, bias = tensors(torch)
    out = torch.ones(40, 32)
    loss = (torch.ones(40, 32, requires_grad=True) * out).sum()
    assert epigemm.gemm(a, w.T, EPILOGUE, bias=bias, out=out) is out
    assert_right(out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_is_never_dropped_silently(torch):
    a, w, bias = tensors(torch)
    bias = torch.nn.Parameter(bias)
    plan = epigemm.plan(a, w.T, EPILOGUE, bias=bias)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_right(plan(a, w.T, bias=bias, out=torch.empty(40, 32)))
    assert plan(a, w.T, bias=bias).requires_grad


def test_tensors_that_are_not_their_memory_are_refused(torch):
    a, w, _ = tensors(torch, dtype=torch.float32)
    for bad, message in [
        (a._neg_view(), "a is a lazily negated view"),
        (a.to("meta"), "b is on cpu, but a is on meta"),
        (a.to_sparse(), "a cannot be used"),
        (a.cfloat(), "torch.complex64"),
    ]:
        with pytest.raises(epigemm.Error, match=message):
            epigemm.gemm(bad, w.T)


@pytest.mark.parametrize("epilogue", [EPILOGUE, lambda accum, bias: accum + bias])
def test_a_call_inside_torch_compile_is_right(torch, epilogue):
    a, w, bias = tensors(torch)
    plan = epigemm.plan(a, w.T, epilogue, bias=bias)

    @torch.compile(backend="eager")
    def layer(x):
        return epigemm.gemm(x * 2, w.T, epilogue, bias=bias * 2) - plan(x, w.T, bias=bias)

    for rows in (40, 7):
        assert_right(layer(a[:rows]), WANTED[:rows])


@pytest.mark.gpu
@pytest.mark.parametrize("explicit", [False, True])
def test_torch_work_is_ordered_on_its_stream(torch, explicit):
    a, w, bias = tensors(torch, "cuda")
    late, side = torch.zeros_like(a), torch.cuda.Stream()
    epigemm.gemm(late, w.T, EPILOGUE, bias=bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        late.copy_(a)
    with torch.cuda.stream(None if explicit else side):
        d = epigemm.gemm(late, w.T, EPILOGUE, bias=bias, stream=side if explicit else None)
    torch.cuda.synchronize()
    assert_right(d)


@pytest.mark.gpu
def test_a_torch_graph_replays_a_call_with_a_workspace(torch):
    a, w, bias = tensors(torch, "cuda")
    rows = a.repeat(100, 1)
    plan = epigemm.plan(rows, w.T, f"sum({EPILOGUE}, dim=0)", bias=bias)
    assert plan.workspace_bytes
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = plan(rows, w.T, bias=bias)
    for step in range(1, 3):
        bias += 1
        graph.replay()
        assert_right(total, (WANTED + step).sum(0) * 100)


@pytest.mark.gpu
def test_torch_devices_must_agree(torch):
    a, w, _ = tensors(torch, "cuda")
    with pytest.raises(epigemm.Error, match="one device"):
        epigemm.gemm(a, w.cpu().T)


@pytest.mark.gpu
@pytest.mark.parametrize("explicit", [False, True])
def test_cupy(explicit):
    cupy = pytest.importorskip("cupy")
    side = cupy.cuda.Stream(non_blocking=True)
    with side:
        a, w, bias = (cupy.asarray(x.astype(np.float16)) for x in (A, W, BIAS[::-1]))
    with cupy.cuda.Stream.null if explicit else side:
        d = epigemm.gemm(a, w.T, EPILOGUE, bias=bias[::-1], stream=side if explicit else None)
    assert isinstance(d, cupy.ndarray)
    np.testing.assert_array_equal(d.get(side), WANTED.astype(np.float16), strict=True)


@pytest.mark.parametrize("where", ["cpu", GPU])
def test_jax(where):
    jax = pytest.importorskip("jax")
    place = jax.devices(where)[0]
    a, b, bias = (jax.device_put(x.astype(jax.numpy.bfloat16), place) for x in (A, W.T.copy(), BIAS))
    first, second = (epigemm.gemm(a, b, lambda accum, s: s * (bias + accum), s=s) for s in (1, -1))
    assert isinstance(first, jax.Array)
    assert (first.dtype, first.devices()) == (a.dtype, {place})
    np.testing.assert_array_equal(np.asarray(first, np.float64), WANTED)
    np.testing.assert_array_equal(np.asarray(second, np.float64), -WANTED)
    totals = [epigemm.gemm(a, b, "s * sum(accum + bias)", bias=bias, s=s) for s in (1, -1)]
    assert list(map(float, totals)) == [WANTED.sum(), -WANTED.sum()]
    assert not jax.numpy.zeros((), "float32", device=place)
    with pytest.raises(epigemm.Error, match="writable"):
        epigemm.gemm(a, b, out=first)
    with pytest.raises(epigemm.Error, match="tracer"):
        jax.jit(epigemm.gemm)(a, b)


def test_jax_gets_a_wide_output_only_if_it_has_that_type():
    jax = pytest.importorskip("jax")
    a, b = (jax.device_put(x, jax.devices("cpu")[0]) for x in (A, W.T.copy()))
    with jax.enable_x64(True):
        d = epigemm.gemm(a, b, "cast(accum, i64)")
        np.testing.assert_array_equal(np.asarray(d), (A @ W.T).astype(np.int64), strict=True)
    with pytest.raises(epigemm.Error, match="i64, which JAX has only with jax_enable_x64"):
        epigemm.gemm(a, b, "cast(accum, i64)")


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize("explicit", [None, 0, 0x5000])
def test_the_stream_reaches_the_driver(device, monkeypatch, explicit):
    if not device.emulated:
        pytest.skip("only the stand-in driver records launches")
    monkeypatch.setattr(GpuFramework, "current_stream", lambda self, gpu: 0x7000)
    a, b, bias = device.put((A, W.T, BIAS))
    d = epigemm.gemm(a, b, lambda accum: (accum + bias)[..., : accum.shape[-1] // 2], stream=explicit)
    driver = standin.load(os.environ["EPIGEMM_DRIVER"])
    launch = driver.standin_launch_at(driver.standin_launch_count() - 1).contents
    assert (launch.stream or 0) == (0x7000 if explicit is None else explicit)
    np.testing.assert_array_equal(device.get(d), WANTED[:, :16])
