"""The command never clips or reinterprets a value. NumPy, ml_dtypes and safetensors write the files."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import nibbles
from commands import cli, result

FLOATS = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
INTEGERS = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
RANGES = {name: (np.iinfo(dtype).min, np.iinfo(dtype).max) for name, dtype in INTEGERS.items()} | {"bool": (0, 1)}
ONE = ("a=one.npy", "b=one.npy")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("one", np.ones((1, 1), np.float32))


def loaded(array, suffix):
    """The values of an input, as the epilogue sees them."""
    np.save("c", array)
    out_dtype = "f32" if suffix in FLOATS else "u64" if suffix == "u64" else "i64"
    flags = ("--out-dtype", out_dtype, "--check", "--debug")  # the last, to run once instead of timing
    return result("where(accum > 0, c, c)", *ONE, f"c=c.npy:{suffix}", *flags)[0].tolist()


def refusal(*words):
    before = set(Path().iterdir())
    message = cli("run", *words, "--check", *(() if "-o" in words else ("-o", "refused.npy")), code=2)
    assert set(Path().iterdir()) == before
    return message


def refusal_of(array, suffix):
    np.save("c", array)
    return refusal("accum * c", *ONE, f"c=c.npy:{suffix}")


@pytest.mark.parametrize("target", RANGES)
@pytest.mark.parametrize("source", INTEGERS)
def test_integers_are_kept_or_refused(source, target):
    (lowest, highest), (least, most) = RANGES[source], RANGES[target]
    ends = [max(lowest, least), min(highest, most)]
    assert loaded(np.array(ends, INTEGERS[source]), target) == ends
    for value in (least - 1, most + 1):
        if lowest <= value <= highest:
            message = refusal_of(np.array([0, value], INTEGERS[source]), target)
            assert f"'c' holds {value} at [1], which is outside {target}'s range" in message


@pytest.mark.parametrize("target", RANGES)
def test_floats_become_integers_only_if_they_are(target):
    assert loaded(np.array([-0.0, 1.0]), target) == [0, 1]
    for value in (0.5, 1 + 2**-40, math.nan):
        assert "not a whole number" in refusal_of(np.array([value]), target)
    for value in (math.inf, -1e30, float(RANGES[target][1] + 1)):
        assert f"outside {target}'s range" in refusal_of(np.array([value]), target)


@pytest.mark.parametrize("target", FLOATS)
def test_floats_round_as_ml_dtypes_does_and_never_overflow(target):
    dtype = FLOATS[target]
    largest = float(ml_dtypes.finfo(dtype).max)
    step = float(ml_dtypes.finfo(dtype).eps) * 2 ** math.floor(math.log2(largest))
    random = np.random.default_rng(0).standard_normal(3000, np.float32)
    values = np.array([*random, largest, -largest - step / 4, math.nan], np.float64)
    np.testing.assert_array_equal(loaded(values, target), values.astype(dtype).astype(np.float64))
    for value in (largest + step / 2, largest + step * 0.51, -2 * largest, 1e300, math.inf):
        with np.errstate(over="ignore"):
            rounded = float(np.float64(value).astype(dtype))
        if math.isfinite(rounded) or rounded == value:
            assert loaded(np.array([value]), target) == [rounded]
        else:
            assert f"at [3003], which is outside {target}'s range" in refusal_of(np.append(values, value), target)


def test_rounding_is_reported():
    np.save("c", np.array([1, 1.1, 1e-9, 0], np.float32))
    printed = cli("run", "accum * c", *ONE, "c=c.npy:e4m3", "--check")
    assert "c is rounded to e4m3, which changes 2 of 4 elements, 1 of them to zero" in printed
    assert "rounded" not in cli("run", "accum * c", *ONE, "c=c.npy:f64")


def test_an_f64_input_must_fit_f32():
    np.save("c", np.asfortranarray([[1, 2, 1e39], [3, 4, 5]]))
    assert "1e+39 at [0, 2], which is outside f32's range" in refusal("accum * c", *ONE, "c=c.npy")
    np.save("c", [1.7e9 + 30])
    assert result("accum * (c - start)", *ONE, "c=c.npy", "start=1.7e9", "--check") == 30


@pytest.mark.parametrize("kind", "iu")
@pytest.mark.parametrize("target", ["bf16", "e4m3", "e5m2"])
def test_bits_saved_as_integers_are_refused_with_advice_that_works(target, kind):
    values = np.array([3, -0.5], FLOATS[target])
    bits = values.view(f"{kind}{values.itemsize}")
    advised = re.search(r"save bits as x\.view\('(\w+)'\)", refusal_of(bits, target))[1]
    assert loaded(bits.view(advised), target) == [3, -0.5]


def test_the_fp8_types_are_not_taken_for_each_other():
    e5m2, e4m3 = np.array([3, -0.5], FLOATS["e5m2"]), np.array([3, -0.5], FLOATS["e4m3"])
    assert loaded(e5m2, "e4m3") == loaded(e5m2, "f32") == loaded(e4m3, "e4m3") == [3, -0.5]
    assert "does not hold e5m2" in refusal_of(e4m3, "e5m2")
    assert ":e4m3 for float8_e4m3fn" in refusal_of(e4m3, "f32")
    np.save("a", e5m2[None])
    assert result("accum", "a=a.npy", "b=a.npy:T") == 9.25


@pytest.mark.parametrize(("name", "dtype", "lowest"), [("i4", ml_dtypes.int4, -8), ("u4", ml_dtypes.uint4, 0)])
def test_four_bit_integers(name, dtype, lowest):
    values = np.arange(lowest, lowest + 16)[None]
    np.save("w", values.astype(dtype))
    np.testing.assert_array_equal(result("accum", "a=one.npy:i8", f"b=w.npy:{name}"), values)
    assert f":{name} for {dtype.__name__}" in refusal("accum", "a=one.npy:i8", "b=w.npy")
    assert "write :i4 or :u4" in refusal("accum", "a=one.npy:e4m3", "b=w.npy:e4m3")
    for wrong, cause in (
        (values.astype(FLOATS["e4m3"]), "more than 4 bits"),
        (values + 1, f"outside {name}'s range"),
        (values + 256, f"outside {name}'s range"),
        (values / 2, "not a whole number"),
    ):
        np.save("w", wrong)
        assert cause in refusal("accum", "a=one.npy:i8", f"b=w.npy:{name}")


@pytest.mark.parametrize("name", ["e2m1", "nf4"])
def test_four_bit_floats_come_as_values_or_as_nameless_codes(name):
    values = nibbles.VALUES[name][None]
    for stored in (values, np.arange(16, dtype=np.uint8)[None].view("V1")):
        np.save("w", stored)
        np.testing.assert_array_equal(result("accum", "a=one.npy:f32", f"b=w.npy:{name}"), values)
    np.save("w", np.float32([[0.3]]))
    assert f"not one of {name}'s values" in refusal("accum", "a=one.npy:f32", f"b=w.npy:{name}")


def test_e8m0_scales():
    powers = 2.0 ** np.float32([[-100, 0, 3, 127]])
    np.save("w", np.ones((1, 4), np.float32))
    for stored in (powers, powers.astype(ml_dtypes.float8_e8m0fnu)):
        np.save("s", stored)
        np.testing.assert_array_equal(result("accum", "a=one.npy:f32", "b=w.npy:e2m1", "b.scale=s.npy:e8m0"), powers)
    np.save("s", powers * 0.75)
    assert "not one of e8m0's values" in refusal("accum", "a=one.npy:f32", "b=w.npy:e2m1", "b.scale=s.npy:e8m0")


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f8"])
def test_the_advice_for_an_operand_keeps_its_values(dtype):
    np.save("c", np.array([[200], [1000]], dtype))
    advised = re.search(r"as in (a=[\w.:]+)", refusal("accum", "a=c.npy", "b=one.npy"))[1]
    assert result("accum", advised, "b=one.npy").tolist() == [[200], [1000]]
    assert "holds 200 at [0, 0]" in refusal("accum", "a=c.npy:i8", "b=one.npy:i8")


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_outputs_are_written_and_printed_whole(name):
    ends = np.array([RANGES[name]], INTEGERS[name])
    np.save("c", ends)
    printed = cli("run", f"cast(where(accum > 0, c, c), {name})", *ONE, "c=c.npy", "-o", "d.npy", "--check")
    np.testing.assert_array_equal(np.load("d.npy"), ends, strict=True)
    assert "= {}, {}\n".format(*RANGES[name]) in printed


@pytest.mark.parametrize("text", ["3000000000", "-9223372036854775808", "9007199254740993", "0xFFFFFFFF", "010"])
def test_an_integer_on_the_command_line_keeps_its_value(text):
    found = result("cast(accum, i32) * c", *ONE, f"c={text}", "--out-dtype=i64", "--check")
    assert found.item() == int(text, 16 if "x" in text else 10)


@pytest.mark.parametrize("text", [str(2**63), str(-(2**63) - 1), str(10**30), "1e39", "-1e999", "1e-60", "1e-999"])
def test_a_number_out_of_range_is_refused(text):
    assert f"'c' is {text}, which is outside" in refusal("accum * c", *ONE, f"c={text}")


def test_other_formats_are_named():
    np.savez("x.npz", np.ones((1, 1)))
    np.savetxt("x.csv", np.ones((9, 9)))
    assert "zip archive, as .npz" in refusal("accum", "a=x.npz", "b=one.npy")
    assert "not a .npy file: save one array with numpy.save" in refusal("accum", "a=x.csv", "b=one.npy")
    pytest.importorskip("safetensors.numpy").save_file({"x": np.ones((1, 1))}, "x.safetensors")
    assert "but safetensors: read it with" in refusal("accum", "a=x.safetensors", "b=one.npy")


@pytest.mark.parametrize("name", ["d.npz", "d.csv", "d.CSV", "d.safetensors"])
def test_an_output_is_not_named_for_another_format(name):
    assert "write -o d.npy" in refusal("accum", *ONE, "-o", name)
    assert "must name a directory" in refusal("accum, -accum", *ONE, "-o", name)
    cli("run", "accum", *ONE, "-o", f"{name}/")
    assert np.load(f"{name}/D.npy") == 1
