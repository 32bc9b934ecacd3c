"""The epigemm command, run as a user runs it."""

import json
import math
import resource

import ml_dtypes
import numpy as np
import pytest

import epigemm
import standin
from commands import cli, result
from devices import BUILD

RNG = np.random.default_rng(0)
# Small integers, so that every type holds them and every product is exact.
X = RNG.integers(-8, 8, (5, 7)).astype(np.float32)
W = RNG.integers(-8, 8, (6, 7)).astype(np.float32)
BIAS = RNG.integers(-8, 8, 6).astype(np.float32)
PRODUCT = X.astype(np.float64) @ W.T.astype(np.float64)
OPERANDS = ("a=x.npy", "b=w.npy:T")
LAYER = ("gelu(accum + bias)", "a=bf16:70x128", "b=bf16:96x128:T", "bias=f32:96")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in (("x", X), ("w", W), ("bias", BIAS)):
        np.save(name, array)
    return tmp_path


def test_run_writes_the_result_and_says_where_and_how_fast():
    printed = cli("run", "gelu(accum / 16 + bias)", *OPERANDS, "bias=bias.npy", "-o", "d.npy", "--check")
    for words in ("device: CPU", "kernel: cpu_", "FLOP/s", "D f32[5, 6]", "passed; compared 30 of 30"):
        assert words in printed
    z = PRODUCT / 16 + BIAS
    np.testing.assert_allclose(np.load("d.npy"), z * (1 + np.vectorize(math.erf)(z / 2**0.5)) / 2, 1e-5, 1e-6)


def test_run_on_each_device(device):
    words = ("a=x.npy:bf16", "b=w.npy:bf16:T", "bias=bias.npy", "s=2", "--out-dtype=f32", "--target", device.target)
    printed = cli("run", "relu(s * accum + bias)", *words, "--check", "-o", "d.npy", env={})
    assert f"kernel: {device.prefix}" in printed
    assert ("device: GPU 0" in printed) == device.is_gpu
    np.testing.assert_array_equal(np.load("d.npy"), np.maximum(2 * PRODUCT + BIAS, 0))


@standin.needs_build(BUILD)
def test_a_gpu_is_the_default(folder):
    env = standin.environment(BUILD) | {"EPIGEMM_CACHE_DIR": str(folder / "cache")}
    assert "GPU 0: " in cli("info", env=env)
    printed = cli("run", *LAYER, "--allow=wgmma", "--check", env=env)
    assert "kernel: sm90a_wgmma_" in printed
    assert "check:  passed" in printed


def test_several_outputs_go_to_a_directory():
    cli("run", "Σ = sum(accum); P = accum > 0; R = argmax(accum, dim=-1); return Σ, P, R", *OPERANDS, "-o", "é b/c")
    for name, dtype, expected in (("Σ", "f4", PRODUCT.sum()), ("P", "?", PRODUCT > 0), ("R", "i4", PRODUCT.argmax(1))):
        np.testing.assert_array_equal(np.load(f"é b/c/{name}.npy"), np.asarray(expected, dtype), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("e4m3", ml_dtypes.float8_e4m3fn)])
def test_types_that_npy_lacks(name, dtype):
    np.save("narrow", X.astype(dtype))
    found = result("accum", f"a=narrow.npy:{name}", f"b=w.npy:{name}:T", "--out_dtype", name)
    np.testing.assert_array_equal(found, PRODUCT.astype(dtype).astype(np.float32), strict=True)
    assert f":{name}" in cli("run", "accum", "a=narrow.npy", "b=w.npy:T", code=2)


@pytest.mark.parametrize("b", ["w.npy:i4:T", "w.npy:T:i4", "wt.npy:i4"])
def test_four_bit_weights_are_packed_on_loading(b):
    np.save("wt", np.ascontiguousarray(W.T))
    np.testing.assert_array_equal(result("accum", "a=x.npy:i8", f"b={b}"), PRODUCT.astype(np.int32), strict=True)


def test_scales_and_zero_points_from_files(device):
    x, w = RNG.integers(-2, 3, (5, 300)), RNG.integers(0, 16, (6, 300))
    scale, zero = 2.0 ** RNG.integers(-2, 2, (6, 3)), RNG.integers(6, 10, (6, 3))
    for name, array in (("x", x), ("w", w), ("scale", scale), ("zero", zero)):
        np.save(name, array)
    words = ("b.zero=zero.npy:u8:T", "a=x.npy:f16", "b=w.npy:u4:T", "b.scale=scale.npy:f16:T", "--out-dtype=f32")
    cli("run", "accum", *words, "--target", device.target, "--check", "-o", "d.npy", env={})
    groups = np.arange(300) // 128
    np.testing.assert_array_equal(np.load("d.npy"), x @ ((w - zero[:, groups]) * scale[:, groups]).T)


@pytest.mark.parametrize(
    "line",
    [
        "a=f16:20x64 b=i8:32x64:T b.scale=f32:2x32 b[1]=i8:32x64:T b[1].scale=f32:2x32",
        "a=f16:2x20x64 b=f16:64x48 a[1]=f16:2x20x9 b[1]=f16:9x48",
    ],
)
def test_operands_have_parts(device, line):
    words = ("g, u = chunk(accum, 2); silu(g) * u", *line.split(), "--target", device.target)
    cli("run", *words, "--check", env={})
    picture = cli("explain", *words, "--dot")
    assert all(f"argument{number} -> stage0" in picture for number in range(len(line.split())))


def test_a_number_serves_a_whole_operand():
    found = result("accum", "a=x.npy:i8", "b=w.npy:i8:T", "a.scale=0.5", "b.scale=3", "b.zero=-2")
    np.testing.assert_array_equal(found, X @ (W.T + 2) * 1.5)


def test_offsets_from_a_file(device):
    np.save("experts", np.stack([W, 0 * W, -W]))
    np.save("ends", [2, 2, 5])
    words = ("a=x.npy:bf16", "b=experts.npy:bf16:T", "offsets=ends.npy", "--out-dtype=f32")
    cli("run", "accum", *words, "--target", device.target, "--check", "-o", "d.npy", env={})
    np.testing.assert_array_equal(np.load("d.npy"), np.vstack([PRODUCT[:2], -PRODUCT[2:]]))


@pytest.mark.parametrize(
    ("k", "line", "block"),
    [
        (256, "b=i8:256x200 b.scale=f32:2x200", [128, 1]),
        (288, "b=i8:288x300 b.scale=f32:3x3 b.block=96x128", [96, 128]),
        (480, "b=i8:480x260 b.scale=f32:5x3", [96, 128]),
        (200, "b=i8:200x8 b.scale=f32:2x1", [128, 0]),
        (200, "b=i8:8x200:T b.scale=f32:8x1:T", [0, 1]),
        (0, "b=i8:0x8 b.scale=f32:0x8", [32, 1]),
    ],
)
def test_blocks_are_inferred(k, line, block):
    words = ("explain", "accum", f"a=f16:4x{k}", *line.split())
    assert json.loads(cli(*words, "--json"))["inputs"][2]["block"] == block
    assert f"for blocks of {block}" in cli(*words)


def test_random_scales_and_zero_points_keep_weights_small():
    np.save("identity", np.eye(64, dtype=np.float16))
    weights = result("accum", "a=identity.npy", "b=u8:64x40", "b.scale=f16:2x40", "b.zero=u8:2x40", "--check")
    assert 0.9 < abs(weights).max() < 1.1
    assert abs(weights.mean()) < 0.1


def test_random_offsets_cover_their_axis():
    np.save("ones", np.ones((1, 500), np.float32))
    words = ("a=ones.npy", "b=ones.npy:T", "offsets=i32:8", "--check")
    sizes = result("accum", *words).ravel()
    assert sizes.sum() == 500 and len(np.unique(sizes)) > 4
    np.save("numbers", np.arange(1, 9, dtype=np.float32).reshape(8, 1, 1))
    groups = result("accum", "a=ones.npy:T", "b=numbers.npy", "offsets=i32:8").ravel()
    np.testing.assert_array_equal(groups, np.repeat(np.arange(1, 9), sizes.astype(int)))


def test_the_picture_joins_metadata_to_their_stage():
    words = ("a=f16:9x64", "b=u4:3x64x8", "b.scale=f16:3x2x8", "b.zero=u8:3x2x8", "offsets=i32:3")
    picture = cli("explain", "accum", *words, "--dot")
    assert all(f"argument{number} -> stage0" in picture for number in range(5))


def test_numbers_keep_their_kind():
    words = ("a=x.npy:i8", "b=w.npy:i8:T")
    np.testing.assert_array_equal(result("-accum * s", *words, "s=-3"), (3 * PRODUCT).astype(np.int32), strict=True)
    np.testing.assert_array_equal(result("accum * s", *words, "s=5e-1"), (PRODUCT / 2).astype(np.float32), strict=True)


@pytest.mark.parametrize("b", ["i4:2x33x31:T", "u4:31x33", "u8:31x33", "i8:31x0"])
def test_random_data_is_repeatable_and_checks(b):
    first = result("accum", "a=i8:2x9x31", f"b={b}", "--check")
    assert len(np.unique(first)) >= first.size / 2
    np.testing.assert_array_equal(result("accum", "a=i8:2x9x31", f"b={b}"), first)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_npy_versions_and_orders(version, order):
    batch = np.stack([X, -X]).astype(">f4", order=order)
    with open("my été.npy", "wb") as file:
        np.lib.format.write_array(file, batch, version)
    np.testing.assert_array_equal(result("accum", "a=my été.npy", "b=w.npy:T"), [PRODUCT, -PRODUCT])


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"])
def test_npy_element_types(byte_order, code):
    c = (PRODUCT % 100 - (50 if code[0] in "fi" else 0)).astype(byte_order + code)
    np.save("c", c)
    np.testing.assert_array_equal(result("accum + c", *OPERANDS, "c=c.npy"), PRODUCT + c)


def test_epilogue_from_a_file(folder):
    (folder / "e.py").write_bytes("\ufeff# déjà vu\r\nF = accum + bias\r\nD = relu(F)\r\n".encode())
    np.testing.assert_array_equal(result("@e.py", *OPERANDS, "bias=bias.npy"), np.maximum(PRODUCT + BIAS, 0))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "a command is missing"),
        ("walk", "no command 'walk'"),
        ("run a=x.npy b=w.npy:T", "the epilogue is missing"),
        ("run accum + 1", "put that in quotes"),
        ("run accum a=x.npy", "'b' is missing"),
        ("run accum a=x.npy b=w.npy", "7"),
        ("run accum+ a=x.npy b=w.npy:T", "^"),
        ("run accum+s a=x.npy b=w.npy:T", "'s' is missing"),
        ("run accum a=x.npy b=w.npy:T s=1", "no input named 's'"),
        ("run accum a=x.npy a=x.npy b=w.npy:T", "twice"),
        ("run accum a=double.npy b=w.npy:T", "a=double.npy:f32"),
        ("run accum a=absent.npy b=w.npy:T", "cannot read 'absent.npy'"),
        ("run accum a=x.npy:float32 b=w.npy:T", "the types are f32"),
        ("run accum a=archive.npz b=w.npy:T", ".npz"),
        ("run accum a=complex.npy b=w.npy:T", "'<c8'"),
        ("run accum a=f32:5,7 b=w.npy:T", "as in 16x4096"),
        ("run accum a=f32:99999999999x99999999999 b=w.npy:T", "too large"),
        ("run accum a=x.npy:i8 b=w.npy:u4:T", "outside u4's range"),
        ("run accum+s a=x.npy b=w.npy:T s=bias.npy:T", "two axes"),
        ("run b.scale=1 a=x.npy b=w.npy:T", "the epilogue is missing"),
        ("run accum a=x.npy b=w.npy:T b.bias=1", "there is no 'b.bias'"),
        ("run accum+s a=x.npy b=w.npy:T s=1 s.scale=1", "only a and b have members"),
        ("run accum a=x.npy b.scale=1", "the operand 'b' is missing"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=1 b.scale=2", "'b.scale' is passed twice"),
        ("run accum a=f16:4x64 b=i8:64x8 b.zero=1", "no scale"),
        ("run accum a=f16:4x64 b=i8:64x8 b.block=32x1", "no scale"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=f32:2x8 b.block=32", "as in 128x1"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=f32:2x8 b.block=32x4", "b.scale"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=f32:2x7", "suggests no block"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=f32:8x8", "multiple of 16"),
        ("run accum a=f16:4x64 b=i8:64x8 b.scale=f32:8", "needs two axes"),
        ("run accum a=f16:4x288 b=i8:288x8 b.scale=f32:3x8", "every 96 or every 128 of 288 elements"),
        ("run accum a=x.npy b=w.npy:T offsets=f32:3", "i32 or i64"),
        ("run accum a=x.npy b=w.npy:T offsets=3", "offsets"),
        ("run @absent a=x.npy b=w.npy:T", "cannot read 'absent'"),
        ("run @utf16.py a=x.npy b=w.npy:T", "UTF-8"),
        ("run accum a=x.npy b=w.npy:T --fast", "no option '--fast'"),
        ("run accum a=x.npy b=w.npy:T --json", "does not go with run"),
        ("run accum a=x.npy b=w.npy:T --max-m many", "whole number"),
        ("run accum a=x.npy b=w.npy:T --target", "needs a value"),
        ("run accum a=x.npy b=w.npy:T --target sm_7", "no target 'sm_7'"),
        ("run accum a=x.npy b=w.npy:T --deny cpu", "deny"),
        ("run accum,-accum a=x.npy b=w.npy:T -o d.npy", "must name a directory"),
        ("run accum a=x.npy b=w.npy:T -o absent/d.npy", "cannot write 'absent/d.npy'"),
        ("explain accum a=x.npy b=w.npy:T --json --dot", "choose one"),
        ("emit accum a=x.npy b=w.npy:T --format c -o out", "--name"),
        ("emit accum a=x.npy b=w.npy:T --format c --name f -o out", "--target"),
    ],
)
def test_bad_input_names_the_cause_and_writes_nothing(folder, line, cause):
    np.save("double", X.astype(np.float64))
    np.save("complex", X.astype(np.complex64))
    np.savez("archive", X)
    (folder / "utf16.py").write_text("accum", "utf-16")
    before = set(folder.iterdir())
    assert cause in cli(*line.split(), code=2)
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("length", [0, 7, 9, 40, 128, -1])
def test_a_truncated_file_is_refused(folder, length):
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:length])
    assert "'cut.npy'" in cli("run", "accum", "a=cut.npy", "b=w.npy:T", code=2)


def test_a_failed_write_leaves_earlier_files_whole(folder):
    words = ("run", "S = sum(accum); D = accum; return S, D", "b=f32:8x64", "-o", "out")
    cli(*words, "a=f32:1x8")
    before = {path: path.read_bytes() for path in (folder / "out").iterdir()}
    message = cli(
        *words, "a=f32:64x8", code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert "cannot write 'out/D.npy'" in message
    assert {path: path.read_bytes() for path in (folder / "out").iterdir()} == before


def test_replacing_a_file_keeps_its_link_and_permissions(folder):
    (folder / "real.npy").touch(0o600)
    (folder / "d.npy").symlink_to("real.npy")
    result("accum", *OPERANDS)
    np.testing.assert_array_equal(np.load("real.npy"), PRODUCT)
    assert (folder / "real.npy").stat().st_mode & 0o777 == 0o600


def test_explain_shows_stages_and_their_reasons():
    words = ("explain", "softmax(accum, -1)", "a=f32:8x16", "b=f32:16x5000")
    plan = json.loads(cli(*words, "--json"))
    assert plan["version"] == 1
    assert plan["outputs"][0]["shape"] == [8, 5000]
    assert [stage["product"] for stage in plan["stages"]] == [True, False]
    assert [launch["name"] for launch in plan["launches"]] == plan["kernels"]
    text, picture = cli(*words), cli(*words, "--dot")
    assert all(part in text for part in (plan["kernel"], plan["stages"][1]["reason"], *plan["guards"]))
    assert picture.startswith("strict digraph")
    assert plan["stages"][1]["reason"] in picture


def test_explain_estimates_without_nvrtc():
    printed = cli("explain", *LAYER, "--target", "sm_90a", "--estimate", env={"EPIGEMM_NVRTC": "/nonexistent"})
    assert "D: bf16[70, 96], in general [inputs[0].shape[0], inputs[1].shape[1]]" in printed
    assert "launches: 1\n" in printed
    assert "candidates\n  sm90a_" in printed


@pytest.mark.usefixtures("nvrtc")
def test_explain_compiles_for_a_gpu_without_one():
    words = ("explain", *LAYER, "--target", "sm_90a", "--allow=wgmma")
    plan = json.loads(cli(*words, "--json"))
    assert plan["kernel"].startswith("sm90a_wgmma_")
    assert plan["candidates"][0]["name"] == plan["kernel"]
    source = cli(*words, "--source")
    assert "wgmma.mma_async" in source
    assert "#include" not in source
    assert "no CUDA driver" in cli("run", *words[1:], code=1)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("kind", "file"), [("c", "layer.h"), ("pytorch", "setup.py")])
def test_emit(folder, kind, file):
    choice = ("--allow=wgmma", "--deny=gather", "--max-candidates=1")  # none of which applies to the general kernel
    cli("emit", *LAYER, "--target", "sm_90a", *choice, "--format", kind, "--name", "layer", "-o", "out")
    assert (folder / "out" / file).exists()
    source = "".join(path.read_text() for path in (folder / "out").rglob("*.c"))
    assert "sm90a_wgmma_" in source
    assert "_gather" in source


def test_info_help_and_version():
    assert cli("--version") == f"epigemm {epigemm.__version__}\n"
    assert all(words in cli("info") for words in ("CPU: ", "no GPU: no CUDA driver"))
    assert "--batch-invariant" in cli("run", "--help")
