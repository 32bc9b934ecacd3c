"""Epilogues far larger than usual: they are right, and planning them takes memory in proportion to their size."""

import os
import subprocess

import numpy as np
import pytest

import epigemm
from arrays import Data
from devices import BUILD
from reference import check

M, N, K = 40, 72, 32
MIXED = [(N,), (M, 1), None, (M, N), ()]


def many_inputs(shapes, count):
    """Seven operations for each input. The inputs take these shapes in turn, where None is a host scalar."""
    data, lines, inputs = Data(1), ["x = accum"], {}
    for i in range(count):
        shape = shapes[i % len(shapes)]
        inputs[f"v{i}"] = i / 8 if shape is None else data.normal(["bf16", "f32"][i % 2], *shape)
        lines.append(f"x = {['tanh', 'relu', 'abs'][i % 3]}(x * 0.5 + v{i}) * 0.25 - minimum(x, {i}) * 0.75")
    return "\n".join(lines), inputs


@pytest.mark.devices("cpu", "sm_90a", "sm_80")
@pytest.mark.parametrize(("shapes", "count"), [(MIXED, 30), (MIXED, 64), ([(M, N)], 30)], ids=["30", "64", "30_full"])
def test_many_inputs_take_one_launch(device, shapes, count):
    if device.is_gpu and not device.emulated and (shapes, count) != (MIXED, 30):
        pytest.skip("slow to compile, and the emulator runs it")
    text, inputs = many_inputs(shapes, count)
    check(device, *Data().operands("bf16", M, N, K), text, out_dtype="f32", **inputs)
    assert device.last_plan.launches == 1


def test_too_many_inputs_are_refused():
    text, inputs = many_inputs(MIXED, 65)
    with pytest.raises(epigemm.Error, match="64 inputs"):
        epigemm.gemm(*Data().operands("bf16", M, N, K), text, **inputs)


@pytest.mark.devices("cpu", "sm_90a")
def test_a_chain_of_reductions_is_cut_into_stages(device):
    text = "x = accum\n" + "x = max(x, dim=-1, keepdim=True) - x\n" * 70 + "x + accum"
    check(device, *Data().operands("bf16", M, N, K, whole=True), text)
    assert 5 < device.last_plan.launches < 20


LONG = {
    "slices": "concat([" + ", ".join(f"accum[:, {i % N}:{i % N + 1}]" for i in range(1000)) + "], -1) + 1",
    "maxima": "x = accum\n" + "x = max(x, dim=-1, keepdim=True) - x\n" * 3000 + "x",
    "norms": "x = accum\n" + "x = x * rsqrt(mean(x * x, dim=-1, keepdim=True))\n" * 1000 + "x",
    "arithmetic": "x = accum\n" + "x = relu(x) + 1\n" * 4000 + "x",
}


@pytest.mark.parametrize("name", LONG)
def test_the_longest_programs_need_little_memory(tmp_path, name):
    a, b = Data().operands("f32", 4, N, K, whole=True)
    x = a.astype(np.float64) @ b
    wanted = {
        "slices": x[:, np.arange(1000) % N] + 1,
        "maxima": x - x.min(-1, keepdims=True),
        "norms": x / np.sqrt((x * x).mean(-1, keepdims=True)),
        "arithmetic": np.maximum(x, 0) + 4000,
    }
    (tmp_path / "text").write_text(LONG[name])
    np.save(tmp_path / "a", a)
    np.save(tmp_path / "b", b)
    limited = ["bash", "-c", 'ulimit -d 400000 && exec "$@"', "bash", BUILD / "epigemm"]
    words = ["run", "@text", "a=a.npy", "b=b.npy", "--target", "cpu", "-o", "d.npy"]
    subprocess.run([*limited, *words], cwd=tmp_path, env=os.environ | {"EPIGEMM_THREADS": "1"}, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "d.npy"), wanted[name], rtol=1e-4)
