"""Emitted projects give the plan's bits. On the emulator the operator is made to take CPU tensors for CUDA ones."""

import ctypes
import gc
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import epigemm
import generator
import standin
from arrays import place
from devices import BUILD
from joint_cases import ROTARY, rotary_arguments
from kernel_cases import Case

torch = pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
hopper = pytest.mark.devices("sm_90a")
_exports = {}


def small_integers(shape, dtype, seed=0):
    """Products and sums of these are exact, so any kernel must give the reference's very value."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


class Export:
    def __init__(self, device, plan, module):
        self.device, self.plan, self.module = device, plan, module

    def tensor(self, array):
        if isinstance(array, epigemm.Int4):
            return self.tensor(array.packed).mT
        if not isinstance(array, np.ndarray):
            return array
        dtype = getattr(torch, array.dtype.name)
        strides = [stride // array.itemsize for stride in array.strides]
        packed = torch.frombuffer(bytearray(array.tobytes() or bytes(8)), dtype=dtype)[: array.size]
        placed = torch.empty_strided(
            array.shape, strides, dtype=dtype, device="cpu" if self.device.emulated else "cuda"
        )
        return placed.copy_(packed.reshape(array.shape))

    def run(self, a, b, **inputs):
        lists = {name: x if isinstance(x, list) else [x] for name, x in (("a", a), ("b", b))}
        operands = {f"{name}{index or ''}": x for name, parts in lists.items() for index, x in enumerate(parts)}
        for name, operand in operands.items():
            if isinstance(operand, epigemm.Gathered):
                operands[name], inputs[f"{name}_index"] = operand.source, operand.index
            if isinstance(operand, epigemm.Scaled):
                operands[name], inputs[f"{name}_scale"] = operand.values, operand.scale
                if operand.zero is not None:
                    inputs[f"{name}_zero"] = operand.zero
        return self.module.run(**{name: self.tensor(x) for name, x in (operands | inputs).items()})

    def assert_same_bits(self, results, a, b, **inputs):
        expected = as_tuple(self.device.run(self.plan, a, b, **inputs))
        for result, wanted in zip(as_tuple(results), expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, getattr(torch, wanted.dtype.name))
            assert result.cpu().flatten().view(torch.uint8).numpy().tobytes() == wanted.tobytes()

    def check(self, a, b, **inputs):
        results = self.run(a, b, **inputs)
        self.assert_same_bits(results, a, b, **inputs)
        return results


@pytest.fixture
def export(device, tmp_path, monkeypatch):
    def make(name, a, b, epilogue, options=None, **inputs):
        if (name, device.target) not in _exports:
            plan = device.plan(a, b, epilogue, options=options, **inputs)
            _exports[name, device.target] = plan, epigemm.emit.pytorch(plan, name, tmp_path, jit=True)
        return Export(device, *_exports[name, device.target])

    if not device.emulated:
        if not torch.cuda.is_available():
            pytest.skip("needs a PyTorch that can use the GPU")
        yield make
        return
    monkeypatch.setenv("CC", shlex.join(["cc", "-Wl,--wrap=dlsym", str(ROOT / "tests/export/pretend_cuda.c")]))
    driver = standin.load(os.environ["EPIGEMM_DRIVER"])
    driver.standin_adopt(4096, 1 << 56, 0)  # PyTorch's allocations may be anywhere
    yield make
    driver.standin_release(4096)


@hopper
def test_a_joint_launch(export):
    a, b, inputs = rotary_arguments(40, 72)
    exported = export("joint", a, b, ROTARY, {"allow": "wgmma"}, **inputs)
    assert exported.plan.launches == 1
    for m, k in [(40, 72), (700, 72), (9, 3)]:  # the last takes the general kernel
        a, b, inputs = rotary_arguments(m, k)
        exported.check(a, b, **inputs)


@hopper
def test_spread_rows(export):
    b = small_integers((328, 72), BF16, 1).T
    text = "accum - max(accum, dim=-1, keepdim=True)"
    exported = export("spread", small_integers((40, 72), BF16), b, text, {"allow": "128x128x64_shared_spread3$"})
    assert exported.plan.launches == 1
    exported.check(small_integers((700, 72), BF16), b)
    exported.check(small_integers((9, 3), BF16), b[:3])  # the general kernels, which cut the graph


@hopper
def test_stream_k(export):
    """Sums that round show that both split K alike."""
    b = normal((64, 4000), BF16, 1).T
    exported = export(
        "streamed", normal((64, 4000), BF16), b, "cast(accum, f32)", {"allow": "_64x64x64_single_streamk$"}
    )
    assert exported.plan.launches == 1
    for m in (64, 250):
        a = normal((m, 4000), BF16)
        exported.assert_same_bits(exported.run(a, b), a, b)
    exported.check(small_integers((130, 4000), BF16), small_integers((64, 4000), BF16, 1).T)


@hopper
def test_host_scalars_and_wide_values(export):
    a, b = small_integers((20, 32), np.int8), small_integers((24, 32), np.int8, 1).T
    inputs = {"ids": np.arange(24, dtype=np.uint64) + 2**63, "short": np.arange(24, dtype=np.int16), "n": 3, "t": 1.7e9}
    text = "return accum * 2 ** -n * (t - 1699999970), ids + n, cast(accum + short + n, i16), cast(sum(accum), u32)"
    exported = export("wide", a, b, text, **inputs)
    scaled, ids, *_ = exported.check(a, b, **inputs)
    assert scaled.tolist() == ((a.astype(int) @ b) * 30 / 8).tolist()
    assert ids.tolist() == [2**63 + 3 + i for i in range(24)]
    with pytest.raises(RuntimeError, match="the host scalar 'n' does not fit i32"):
        exported.run(a, b, **inputs | {"n": 2**40})


@hopper
def test_scaled_4_bit_parts_of_b(export):
    def arguments(m):
        packed = [epigemm.int4(small_integers((32, 32), np.uint8, seed)).T for seed in (1, 2)]
        b = [epigemm.scaled(x, np.full((2, 32), 2**i, np.float32), block=(32, 1)) for i, x in enumerate(packed)]
        return small_integers((m, 64), BF16), b

    exported = export("parts", *arguments(20), "g, u = chunk(accum, 2); relu(g) * u")
    exported.check(*arguments(70))


@hopper
def test_a_gathered_operand(export):
    x, b = small_integers((20, 64), BF16), small_integers((64, 32), BF16, 1)
    exported = export("gathered", epigemm.gathered(x, np.arange(9)), b, "accum")
    index = np.arange(70) * 7 % 20
    assert_equal(exported.run(epigemm.gathered(x, index), b), (x[index].astype(np.float64) @ b).astype(BF16))


@hopper
def test_a_sum_of_products(export):
    a, b = [small_integers((20, k), BF16) for k in (64, 16)], [small_integers((k, 32), BF16, 1) for k in (64, 16)]
    exported = export("summed", a, b, "accum")
    exported.check(a, b)
    a[1], b[1] = a[1][:, :5].copy(), b[1][:5].copy()  # for the general variant
    assert_equal(exported.run(a, b), (np.hstack(a).astype(np.float64) @ np.vstack(b).astype(np.float64)).astype(BF16))


@pytest.mark.devices("sm_80")
def test_dropout(export):
    a, b, seed = small_integers((40, 64), np.float16), small_integers((64, 24), np.float16), np.array([-7])
    exported = export("dropped", a, b, "dropout(accum, p, seed)", p=0.5, seed=seed)
    for rows, p in [(a, 0.5), (spaced(a[:9]), 0.75)]:  # the last takes the general kernel
        result = exported.run(rows, b, p=p, seed=seed)
        np.testing.assert_array_equal(result.cpu(), generator.dropout(rows @ b, p, -7))
    with pytest.raises(RuntimeError, match="dropout's p"):
        exported.run(a, b, p=1.5, seed=seed)


def layer_arguments(m, k=128, make=normal):
    return make((m, k), BF16), make((96, k), BF16, 1).T, {"alpha": 0.5, "bias": make(96, BF16, 2)}


@pytest.fixture
def layer(export):
    a, b, inputs = layer_arguments(70)
    text = "D = relu(accum * alpha + bias); return D, sum(D, dim=0)"
    return export("layer", a, b, text, {"allow": "wgmma"}, **inputs)


def layer_reference(a, b, alpha, bias):
    d = np.maximum(a.astype(np.float64) @ b.astype(np.float64) * alpha + bias.astype(np.float64), 0)
    return d.astype(BF16), d.sum(0)


def assert_equal(results, expected):
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        np.testing.assert_array_equal(result.cpu().double().numpy(), wanted.astype(np.float64))


@pytest.mark.devices("sm_90a", "sm_80")
def test_row_scale(device, export):
    a, b, s = (small_integers(shape, np.float16, seed) for seed, shape in enumerate([(8, 8), (8, 8), (8, 1)]))
    result = export("row_scale", a, b, "s * accum", s=s).check(a, b, s=s)
    assert device.last_plan.kernel.startswith(device.prefix)
    assert_equal(result, s * (a.astype(np.float64) @ b))


@hopper
def test_tf32_is_rounded_as_in_the_plan(export):
    a, b = normal((70, 64), np.float32), normal((96, 64), np.float32, 1).T
    exported = export("tf32", a, b, "accum", {"tf32": True, "allow": "wgmma"})
    assert "_tf32_" in exported.plan.kernel
    exported.check(a, b)


@hopper
def test_several_launches_and_outputs_at_other_sizes(layer):
    assert layer.plan.launches > 1
    for m, k in ((70, 128), (3, 64), (300, 200)):
        a, b, inputs = layer_arguments(m, k)
        layer.check(a, b, **inputs)


@hopper
def test_a_project_runs_in_the_callers_context_and_after_a_reset(device, layer):
    if not device.emulated:
        pytest.skip("only the stand-in driver records launches")
    driver = standin.load(os.environ["EPIGEMM_DRIVER"])
    a, b, inputs = layer_arguments(70, make=small_integers)
    green = driver.standin_create_context(0, 2, 8)
    assert not driver.cuCtxPushCurrent_v2(ctypes.c_void_p(green))
    try:
        assert_equal(layer.run(a, b, **inputs), layer_reference(a, b, **inputs))
    finally:
        assert not driver.cuCtxPopCurrent_v2(None)
    assert driver.standin_launch_at(driver.standin_launch_count() - 1).contents.context == green
    driver.standin_reset(0)
    assert_equal(layer.run(a, b, **inputs), layer_reference(a, b, **inputs))


@hopper
@pytest.mark.parametrize(("m", "k"), [(33, 37), (0, 64), (5, 0)])
def test_odd_and_empty_sizes(layer, m, k):
    a, b, inputs = layer_arguments(m, k, small_integers)
    assert_equal(layer.run(a, b, **inputs), layer_reference(a, b, **inputs))


@hopper
def test_other_strides_take_the_general_kernel(layer):
    _, _, inputs = layer_arguments(1, make=small_integers)
    a, b = small_integers((51, 120), BF16).T[::3], small_integers((51, 97), BF16, 1)[:, :96]
    inputs["bias"] = small_integers(192, BF16)[::2]
    assert_equal(layer.run(a, b, **inputs), layer_reference(a, b, **inputs))


@hopper
def test_wrong_arguments_are_named(layer):
    a, b, inputs = layer_arguments(70)
    for arguments, changes, message in (
        ((a, b[:, :64]), {"bias": inputs["bias"][:64]}, "96"),
        ((a[:, :64], b), {}, "K|inner|columns|rows"),
        ((a.astype(np.float16), b), {}, "'a' is bf16, not f16"),
        ((a[None], b), {}, "'a' has 2 axes, not 3"),
        ((a, b), {"bias": np.zeros(96, np.complex64)}, "'bias' has a dtype"),
    ):
        with pytest.raises(RuntimeError, match=message):
            layer.run(*arguments, **{**inputs, **changes})
    layer.check(a, b, **inputs)


@hopper
def test_fp8_batches_with_awkward_names(export):
    def arguments(batches, m):
        inputs = {"int": 3, "torch": normal((m, 1), np.float32), "op": normal((), np.float32)}
        return normal((batches, m, 256), E4M3), normal((batches, 64, 256), E4M3, 1).swapaxes(1, 2), inputs

    a, b, inputs = arguments(2, 40)
    fp8 = export("fp8", a, b, "Q, S = quantize(accum * torch * op + int, e4m3)", **inputs)
    fp8.check(a, b, **inputs)
    a, b, inputs = arguments(3, 17)
    fp8.check(a, b, **inputs)


@hopper
def test_int4_for_every_m(export):
    weights = np.random.default_rng(0).integers(-8, 8, (96, 256))
    b, scale = epigemm.int4(epigemm.pack_int4(weights)).T, small_integers(96, np.float32)
    a = small_integers((40, 256), np.int8)
    w4a8 = export("w4a8", a, b, "accum * scale", {"max_m": 40}, scale=scale)
    for m in (1, 40):
        assert_equal(w4a8.check(a[:m], b, scale=scale), a[:m] @ weights.T * scale)
    odd = epigemm.int4(b.packed[:, :51], k=101).T
    assert_equal(w4a8.run(a[:, :101], odd, scale=scale), a[:, :101] @ weights.T[:101] * scale)
    with pytest.raises(RuntimeError, match=r"pass packed\.mT"):
        w4a8.run(a, b.packed, scale=scale)


def int4_weights(k, step=1):
    """Weights [k, 96] in groups of 64, whose products with small integers are exact, and their values."""
    rng, groups = np.random.default_rng(k), np.arange(k) // 64
    stored, shape = rng.integers(0, 16, (96, k)), (96, groups[-1] + 1)
    scale, zero = (2.0 ** rng.integers(-2, 1, shape)).astype(BF16), rng.integers(6, 10, shape).astype(np.uint8)
    values = (stored - zero[:, groups]) * scale.astype(np.float64)[:, groups]
    packed = epigemm.uint4(epigemm.pack_int4(stored), k=k)
    return epigemm.scaled(packed, place(scale, step=step), place(zero, step=step), block=(1, 64)).T, values.T


@pytest.mark.devices("sm_90a", "sm_80")
def test_group_scaled_weights(export):
    (b, _), bias = int4_weights(256), small_integers(96, np.float32)
    w4a16 = export("w4a16", normal((16, 256), BF16), b, "accum + bias", {"max_m": 70}, bias=bias)
    for m, k in ((1, 256), (70, 512)):
        w4a16.check(normal((m, k), BF16), int4_weights(k)[0], bias=bias)
    a, (b, values) = small_integers((5, 101), BF16), int4_weights(101, step=3)
    assert_equal(w4a16.run(spaced(a), b, bias=bias), (a.astype(np.float64) @ values + bias).astype(BF16))
    with pytest.raises(RuntimeError, match=r"'b\.scale' is bf16, not f32"):
        w4a16.run(a, epigemm.Scaled(b.values, b.scale.astype(np.float32), b.zero, b.block), bias=bias)


def expert_arguments(ends, m, k=256, make=normal):
    def scales(*shape):
        return (2.0 ** small_integers(shape, np.int8).clip(-1, 1)).astype(np.float32)

    count, blocks = len(ends), -(-k // 128)
    a = epigemm.scaled(make((m, k), E4M3), scales(m, blocks))
    b = epigemm.scaled(make((count, 256, k), E4M3, 1), scales(count, 2, blocks), block=(128, 128)).mT
    return a, b, {"offsets": np.array(ends, np.int32), "c": make((count, 256), np.float32, 2)}


@hopper
def test_a_vector(device, export):
    a, b = normal((64,), BF16), normal((72, 64), BF16, 1).T
    vector = export("vector", a, b, "relu(accum)")
    assert vector.check(a, b).shape == (72,)
    assert vector.check(a[::2], b[:32]).shape == (72,)


@hopper
def test_block_scaled_experts(device, export):
    a, b, inputs = expert_arguments([30, 30, 100], 100)
    experts = export("experts", a, b, "accum + per_group(c)", **inputs)
    experts.check(a, b, **inputs)
    a, b, inputs = expert_arguments([0, 140, 141, 150, 190], 200)
    experts.check(a, b, **inputs)

    a, b, inputs = expert_arguments([7, 20], 20, 131, small_integers)
    spread = (epigemm.Scaled(spaced(x.values), spaced(x.scale), None, x.block) for x in (a, b))
    results = experts.run(*spread, **{name: spaced(x) for name, x in inputs.items()})
    if device.emulated:
        assert "_gather" in standin.last_product(os.environ["EPIGEMM_DRIVER"])
    rows = a.values.astype(np.float64) * a.scale.repeat(128, 1)[:, :131]
    weights = b.values.astype(np.float64) * b.scale.repeat(128, 1).repeat(128, 2)[:, :131]
    groups = (np.arange(20) >= 7).astype(int)
    assert_equal(results, (np.einsum("mk,mkn->mn", rows, weights[groups]) + inputs["c"][groups]).astype(BF16))


@hopper
def test_groups_along_k(export):
    a, b, offsets = normal((200, 64), BF16).T, normal((200, 72), BF16, 1), np.array([50, 50, 200], np.int32)
    gradients = export("gradients", a, b, "accum", offsets=offsets)
    assert gradients.check(a, b, offsets=offsets).shape == (3, 64, 72)
    assert gradients.check(a, b, offsets=np.array([9, 170], np.int32)).shape == (2, 64, 72)
    torch.library.opcheck(gradients.module.op, tuple(map(gradients.tensor, (a, b, offsets))))


@hopper
def test_opcheck(layer):
    a, b, inputs = layer_arguments(70)
    torch.library.opcheck(layer.module.op, tuple(map(layer.tensor, (a, b, inputs["alpha"], inputs["bias"]))))


@hopper
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=[pytest.mark.slow, pytest.mark.gpu])])
def test_torch_compile(layer, backend):
    """The work around the operator is doubling, which is exact. Triton's negation would lose the sign of a zero."""

    def model(a, b, bias):
        return tuple(2 * result for result in layer.module.run(a, b, alpha=0.5, bias=2 * bias))

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for m, stance in ((70, "default"), (33, "fail_on_recompile")):
        a, b, inputs = layer_arguments(m)
        with torch.compiler.set_stance(stance):
            results = compiled(layer.tensor(a), layer.tensor(b), layer.tensor(inputs["bias"]) / 2)
        layer.assert_same_bits(tuple(result / 2 for result in results), a, b, **inputs)


@hopper
@pytest.mark.gpu
def test_the_first_call_may_be_captured_in_a_graph(export):
    a, b, inputs = layer_arguments(70)
    fresh = export("captured", a, b, "D = relu(accum * alpha + bias); return D, sum(D, dim=0)", **inputs)
    static_a, static_b, bias = map(fresh.tensor, (np.zeros_like(a), b, inputs["bias"]))
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # freeing one of the device fixture's buffers would end the capture
    with torch.cuda.graph(graph):
        results = fresh.module.run(static_a, static_b, alpha=0.5, bias=bias)
    for values in (a, -a):
        static_a.copy_(fresh.tensor(values))
        graph.replay()
        fresh.assert_same_bits(results, values, b, **inputs)


@pytest.mark.devices("sm_80")
def test_the_c_example(device, tmp_path):
    if not (Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include/cuda.h").exists():
        pytest.skip("the example includes cuda.h")
    shutil.copytree(ROOT / "examples/ship", tmp_path, dirs_exist_ok=True)
    settings = [f"EPIGEMM={shlex.quote(str(BUILD / 'epigemm'))}", f"TARGET={device.target}"]
    if device.emulated:
        driver = Path(os.environ["EPIGEMM_DRIVER"])
        settings.append("DRIVER=" + shlex.join([str(driver), f"-Wl,-rpath,{driver.parent}"]))
    subprocess.run(["make", *settings], cwd=tmp_path, check=True)
    without_nvrtc = {**os.environ, "EPIGEMM_NVRTC": "none"}
    result = subprocess.run(["./ship"], cwd=tmp_path, env=without_nvrtc, capture_output=True, text=True, check=False)
    assert result.stdout == "6400 of 6400 results are right\n", result.stderr


@hopper
def test_an_example_of_one_row_serves_more(export):
    a, b, s = small_integers((5, 64), BF16), small_integers((64, 64), BF16, 1), small_integers((5, 1), BF16, 2)
    decode = export("decode", a[:1], b, "accum * s", s=s[:1])
    for scale in (s, s[:1]):
        assert_equal(decode.run(a, b, s=scale), (a.astype(np.float64) @ b.astype(np.float64) * scale).astype(BF16))


def spaced(array):
    """The same values, with no axis contiguous."""
    return array if isinstance(array, epigemm.Int4) else place(array, step=3, pad=1)


GENERAL_CASES = [
    Case("bf16", "nt", "residual", 40, 72, 100, batch=(2,)),
    Case("e4m3 e5m2", "nt", "reductions", 70, 136, 160),
    Case("f16", "nn", "halves", 70, 144, 100),
    Case("i8 u4", "nt", "vectors", 12, 72, 1100),
    Case("e4m3", "nt", "pairs", 70, 80, 160),
    Case("u8 i8", "tn", "bytes", 70, 40, 160),
    Case("f32", "tt", "transposed", 40, 50, 70),
    Case("f16", "nt", "centred", 40, 120, 70),
    Case("e5m2", "nt", "centred", 20, 600, 70),
]


@hopper
@pytest.mark.parametrize("case", GENERAL_CASES, ids=str)
def test_general_kernels_are_exact(device, export, case):
    """They assume no stride or alignment, and count in 64 bits."""
    a, b, inputs, _ = case.arguments()
    exported = export(f"general_{case.epilogue}_{case.n}", a, b, case.text, {"deny": "gather"}, **inputs)
    for m, k in ((case.m, case.k), (3, 37), (131, 9)):
        a, b, inputs, reference = case.arguments(m, k)
        results = exported.run(spaced(a), spaced(b), **{name: spaced(x) for name, x in inputs.items()})
        for result, exact in zip(as_tuple(results), reference(), strict=True):
            assert_equal(result, exact.astype(str(result.dtype).removeprefix("torch.")))
        if device.emulated:
            assert "_gather" in standin.last_product(os.environ["EPIGEMM_DRIVER"])
