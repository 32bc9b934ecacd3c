"""uniform and dropout: random numbers from a seed and a position."""

import numpy as np
import pytest

import epigemm
import generator
from commands import cli
from kernel_cases import spread
from reference import plan_on_main_family

SEED = 0x8123456789ABCDEF
SIGNED_SEED = SEED - 2**64


def whole_numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def operands(m=70, n=136, k=32):
    return whole_numbers(m, k), whole_numbers(n, k).T


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def check(device, a, b, text, expected, options=None, **inputs):
    """Every bit, from one launch."""
    plan = plan_on_main_family(device, a, b, text, out_dtype=expected.dtype, options=options, **inputs)
    np.testing.assert_array_equal(device.run(plan, a, b, **inputs), expected, strict=True)
    assert plan.launches == 1, plan.explain()
    if "accum" in text:
        device.assert_family()
    return plan


# ---- Values ----


@pytest.mark.parametrize(
    ("text", "given", "seed", "wide"),
    [
        (str(SEED), None, SEED, False),
        ("seed - 1", SEED, SEED - 1, False),
        ("seed", np.array([SIGNED_SEED]), SEED, False),
        ("seed[1:, 2]", np.array([[0] * 6, [1, 2, 3, 4, SEED, 6]], np.uint64)[:, ::2], SEED, False),
        ("seed", np.array([-5], np.int32), -5, False),
        ("seed + 1", np.array([SEED], np.uint64), SEED + 1, True),
    ],
    ids=["literal", "host", "i64", "a view of u64", "i32", "computed"],
)
def test_each_kind_of_seed(device, text, given, seed, wide):
    (a, b), inputs = operands(), {} if given is None else {"seed": given}
    plan = check(device, a, b, f"dropout(accum, 0.3, {text})", generator.dropout(product(a, b), 0.3, seed), **inputs)
    if device.is_gpu:
        assert ("#define CONFIG_VALUE_BITS u64" in plan.source) == wide


def test_one_plan_serves_every_seed_and_p_and_size(device):
    (a, b), bias = operands(), whole_numbers(136)
    plan = device.plan(a, b, "dropout(accum + bias, p, seed)", out_dtype="f32", bias=bias, p=0.5, seed=1)
    for rows, p, seed in [(70, 0.0, 0), (3, 1.0, 1), (33, 0.1, SIGNED_SEED), (70, 0.999, 2**32), (1, 1e-9, -1)]:
        result = device.run(plan, a[:rows], b, bias=bias, p=p, seed=seed)
        np.testing.assert_array_equal(result, generator.dropout(product(a[:rows], b) + bias, p, seed))


@pytest.mark.parametrize("m", [5, 150])
def test_a_spread_of_kernels_gives_one_mask(device, m):
    (a, b), residual = operands(m, 256, 520), whole_numbers(m, 256)
    text, inputs = "dropout(accum, 0.75, seed) + C", {"seed": np.array([SIGNED_SEED]), "C": residual}
    expected = generator.dropout(product(a, b), 0.75, SEED) + residual
    for kernel in spread(m, device.plan(a, b, text, out_dtype="f32", **inputs).candidates, 2):
        plan = device.plan(a, b, text, out_dtype="f32", options={"allow": f"^{kernel}$"}, **inputs)
        np.testing.assert_array_equal(device.run(plan, a, b, **inputs), expected)
        assert plan.kernel == kernel


@pytest.mark.parametrize(
    ("text", "view"),
    [
        ("accum[:, :68] * accum[:, 68:]", lambda x: x[:, :68] * x[:, 68:]),
        ("permute(reshape(accum, (-1, 17, 8)), (1, 0, 2))", lambda x: x.reshape(-1, 17, 8).transpose(1, 0, 2)),
        ("accum[::-1, 3::2]", lambda x: x[::-1, 3::2]),
    ],
)
def test_positions_are_those_of_the_operand(device, text, view):
    a, b = operands()
    check(device, a, b, f"dropout({text}, 0.5, 7)", generator.dropout(view(product(a, b)), 0.5, 7))


def test_a_pass_gives_the_mask_whatever_the_layout(device):
    x = whole_numbers(3, 40, 24, dtype=np.float32).transpose(2, 0, 1)
    plan = check(device, *operands(), "dropout(x, 0.2, seed)", generator.dropout(x, 0.2, 9), x=x, seed=np.array([9]))
    assert "pass" in plan.kernel


@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((3, 20, 32), (3, 32, 40)), ((2, 3, 5, 32), (32, 24)), ((32,), (32, 40))]
)
def test_uniform_has_the_shape_of_accum(device, a_shape, b_shape):
    a, b = whole_numbers(*a_shape), whole_numbers(*b_shape)
    accum = product(a, b)
    check(device, a, b, "maximum(accum, uniform(seed))", np.maximum(accum, generator.uniform(accum.shape, 3)), seed=3)


def test_rows_in_groups_keep_their_positions(device):
    a, b, ends = whole_numbers(50, 32), whole_numbers(2, 32, 40), np.array([13, 50], np.int32)
    accum = np.concatenate([product(a[:13], b[0]), product(a[13:], b[1])])
    check(device, a, b, "dropout(accum, 0.5, 3)", generator.dropout(accum, 0.5, 3), offsets=ends)


@pytest.mark.parametrize("first", [2**32 - 100, 2**45 + 12345])
def test_positions_go_on_past_32_bits(device, first):
    """Six rows of a huge value. In the first case the high word changes among them."""
    (a, b), row = operands(6, 40), first // 40
    huge = f"flatten(dropout(broadcast_to(1.0, ({2**20}, {2**20}, 40)), 0.5, 5), 0, 1)"
    kept = generator.uniform_at(np.arange(row * 40, (row + 6) * 40).reshape(6, 40), 5) >= 0.5
    check(device, a, b, f"accum + {huge}[{row}:{row + 6}]", product(a, b) + np.float32(kept) * 2)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_only_f64_is_not_scaled_in_f32(dtype):
    x = whole_numbers(4, 9, dtype=dtype)
    expected = generator.dropout(x if dtype == np.float64 else np.float32(x), 0.1, 2)
    result = epigemm.gemm(*operands(), "dropout(x, 0.1, 2)", x=x, out_dtype=expected.dtype)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_what_is_dropped_is_zero_even_if_it_was_not_finite():
    x = np.resize(np.float32([np.nan, np.inf, 0]), (8, 8))
    for p in 0.5, 1:
        result = epigemm.gemm(*operands(), "dropout(x, p, 2)", x=x, p=p, out_dtype="f32")
        np.testing.assert_array_equal(result, np.where(generator.kept(x.shape, p, 2), x, 0))


def test_an_element_whose_number_equals_p_is_kept():
    a, b = operands(4, 8)
    p = float(generator.uniform((4, 8), 1)[2, 3])
    for nudged, is_kept in [(p, True), (float(np.nextafter(np.float32(p), np.float32(1))), False)]:
        assert bool(epigemm.gemm(a, b, "dropout(accum * 0 + 1, p, 1)", p=nudged)[2, 3]) == is_kept


def test_a_call_may_advance_its_own_seed(device):
    (a, b), seed = operands(), np.array([SIGNED_SEED])
    out = np.empty((70, 136), np.float32), seed
    result, following = device.gemm(a, b, "return dropout(accum, 0.5, seed), seed + 1", seed=seed, out=out)
    np.testing.assert_array_equal(result, generator.dropout(product(a, b), 0.5, SEED))
    assert following == SIGNED_SEED + 1


@pytest.mark.parametrize(
    ("text", "inputs", "cause"),
    [
        ("dropout(accum, 1.5, 0)", {}, "dropout's p, which must be from 0 to 1"),
        *[("dropout(accum, p, 0)", {"p": p}, "'p' is dropout's p") for p in (-1e-9, 1 + 1e-9, np.nan, 2)],
        ("dropout(accum, p, 0)", {"p": np.zeros(1, np.float32)}, "p must be a literal or a host scalar"),
        ("dropout(accum, 0.1)", {}, "needs its argument 'seed'"),
        ("uniform(0.5)", {}, "seed must be an integer, not a float"),
        ("uniform(seed)", {"seed": True}, "seed must be an integer, not a bool"),
        ("uniform(seed)", {"seed": np.arange(2)}, "seed must have one element"),
        ("uniform(seed * 4)", {"seed": 2**62}, "is a seed, but does not fit 64 bits"),
        ("rand()", {}, "did you mean uniform"),
    ],
)
def test_misuse_is_refused_by_name(text, inputs, cause):
    with pytest.raises(epigemm.Error, match=cause):
        epigemm.gemm(*operands(4, 32), text, **inputs)


# ---- Statistics. Each score is normal with a deviation of 1 if the numbers are independent and uniform. ----

SHAPE = 4, 256, 1024
MOST_OF_FEW, MOST_OF_MILLIONS = 4.5, 6.5


def drawn(seed, shape=SHAPE):
    a, b = np.zeros((*shape[:-1], 0), np.float32), np.zeros((0, shape[-1]), np.float32)
    return epigemm.gemm(a, b, "uniform(seed)", seed=seed).astype(np.float64)


def standardised(x):
    return (x - x.mean()) / x.std()


def evenness(cells, count):
    """The score of Pearson's chi-squared."""
    counts = np.bincount(cells.astype(np.int64).ravel(), minlength=count)
    return (counts.var() / counts.mean() * count - (count - 1)) / np.sqrt(2 * (count - 1))


def evenness_of_pairs(x, y):
    return evenness(np.floor(x * 32) * 32 + np.floor(y * 32), 1024)


@pytest.mark.parametrize("seed", [0, 1, SEED])
def test_the_numbers_are_uniform_and_independent(seed):
    x = drawn(seed)
    assert x.min() >= 0 and x.max() < 1
    scores = [evenness(x * 4096, 4096), evenness(x * 2**24 % 4096, 4096)]
    for axis in range(x.ndim):
        slices = np.moveaxis(x, axis, 0)
        scores.append(evenness_of_pairs(slices[0::2], slices[1::2]))
    assert np.abs(scores).max() < MOST_OF_FEW
    for p in 0.1, 0.5:
        correlations = np.fft.irfft(np.abs(np.fft.rfft(standardised(x.ravel() >= p))) ** 2)  # at every distance
        assert np.abs(correlations[1:]).max() / np.sqrt(x.size) < MOST_OF_MILLIONS


def test_seeds_that_are_alike_give_unrelated_numbers():
    shape = 64, 1024
    first = drawn(0, shape)
    scores = [evenness_of_pairs(first, drawn(1 << bit, shape)) for bit in range(64)]
    # One position under consecutive seeds is a stream too.
    runs = np.stack([drawn(seed, (1, 64)) for seed in range(2048)])
    scores += [evenness(runs * 256, 256), evenness_of_pairs(runs[0::2], runs[1::2])]
    assert np.abs(scores).max() < MOST_OF_FEW
    # Nor does the next seed give the same numbers further on.
    spectra = [np.fft.rfft(standardised(x.ravel())) for x in (first, drawn(1, shape))]
    assert np.abs(np.fft.irfft(spectra[0] * spectra[1].conj())).max() / np.sqrt(first.size) < MOST_OF_MILLIONS


def test_the_definition_does_not_repeat_after_32_bits():
    positions = np.arange(2**16)
    first = generator.uniform_at(positions, 0)
    scores = [evenness_of_pairs(first, generator.uniform_at(positions + 2**bit, 0)) for bit in range(16, 63)]
    assert np.abs(scores).max() < MOST_OF_FEW


# ---- Other ways in ----


def test_in_a_traced_function():
    a, b = operands(4, 32)

    def epilogue(accum, keep, seed):
        return epigemm.dropout(accum.T, 1 - keep, seed), epigemm.uniform(seed + 1)

    for keep, seed in [(0.75, 1), (0.5, SEED), (0.5, np.array([7])), (np.float16(0.75), 2)]:
        dropped, numbers = epigemm.gemm(a, b, epilogue, keep=keep, seed=seed, out_dtype="f32")
        seed = np.asarray(seed).item()
        np.testing.assert_array_equal(dropped, generator.dropout(product(a, b).T, 1 - float(keep), seed))
        np.testing.assert_array_equal(numbers, generator.uniform((4, 32), seed + 1))


def test_the_command_and_its_judge(tmp_path):
    np.save(tmp_path / "seed.npy", np.array([SEED], np.uint64))
    given = "a=f32:6x16", "b=f32:16x32", f"seed={tmp_path}/seed.npy", "p=0.25", "step=-3"
    cli("run", "return dropout(accum, p, seed), dropout(accum, 1, seed + 1), uniform(step)", *given, "--check")
    cli("run", "uniform(seed)", *given[:3], "-o", tmp_path / "numbers.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "numbers.npy"), generator.uniform((6, 32), SEED))
