"""The accuracy of every function, over the whole range of f32."""

import numpy as np
import pytest

from intervals import TYPES, convert
from reference_operations import FUNCTIONS, LIBM_ACCURACY

NAMES = list(FUNCTIONS)
WIDTH = 128


def samples():
    """Dense where functions bend, logarithmic over all normal magnitudes, and the special values."""
    magnitudes = np.concatenate(
        [np.geomspace(1.2e-38, 3.4e38, 4000), np.linspace(0, 10, 6000), np.linspace(10, 130, 1500)]
    )
    near_one = 1 + np.outer([-1, 1], np.geomspace(1e-7, 0.3, 200)).ravel()
    magnitudes = np.concatenate([magnitudes, near_one, np.pi / 2 * np.arange(200), [np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    return np.resize(x, (len(x) // WIDTH + 1, WIDTH))


def apply_all(device, names, x, **settings):
    a, b = np.zeros((len(x), 8), np.float16), np.zeros((8, WIDTH), np.float16)
    text = "v = where(accum == 0, x, 1)\n" + ", ".join(f"{name}(v)" for name in names)
    return device.gemm(a, b, text, x=x, **settings)


def assert_close(name, x, result, allowed_error):
    type_name = next(key for key, dtype in TYPES.items() if dtype == result.dtype)
    with np.errstate(all="ignore"):
        exact = np.asarray(FUNCTIONS[name][0](x.astype(np.float64)), np.float64)
        error = np.where(np.isfinite(exact), allowed_error(np.abs(exact)), 0)
        low, high = exact - error, exact + error
        found = result.astype(np.float64)
        right = ((low <= found) & (found <= high)) | (np.isnan(exact) & np.isnan(found))
        right |= np.isinf(found) & ((convert(low, type_name) == found) | (convert(high, type_name) == found))
    # These are x times a step. At minus infinity the formula gives NaN, the limit is 0, and either will do.
    if name in ("silu", "gelu", "gelu_tanh", "hardswish"):
        right |= (x == -np.inf) & (found == 0)
    assert right.all(), f"{name}({x[~right][:4]}) gave {found[~right][:4]}, not {exact[~right][:4]}"


@pytest.mark.parametrize("names", [NAMES[:9], NAMES[9:]], ids=["elementary", "activations"])
@pytest.mark.parametrize("precise", [False, True], ids=["fast", "precise"])
def test_f32_results(device, names, precise):
    x = samples()
    results = apply_all(device, names, x, out_dtype="f32", options={"precise": precise})
    for name, result in zip(names, results, strict=True):
        relative, absolute = LIBM_ACCURACY if precise else (1e-5, 1e-6)
        if precise and name in ("gelu", "gelu_tanh", "silu", "hardswish"):
            absolute = 1e-7  # far down the tail, rounding the argument of libm's function costs more than it does
        assert_close(name, x, result, lambda size, r=relative, a=absolute: np.maximum(r * size, a))


@pytest.mark.parametrize("names", [NAMES[:9], NAMES[9:]], ids=["elementary", "activations"])
def test_16_bit_results_are_within_one_unit_in_the_last_place(device, names):
    x = samples()
    for name, result in zip(names, apply_all(device, names, x, out_dtype="f16"), strict=True):
        assert_close(name, x, result, lambda size: np.maximum(2.0 ** (np.floor(np.log2(size)) - 10), 1e-5))


def test_expm1_keeps_its_relative_accuracy_near_zero(device):
    x = np.outer([-1, 1], np.geomspace(1e-44, 1, 8 * WIDTH)).astype(np.float32).reshape(-1, WIDTH)
    assert_close("expm1", x, apply_all(device, ["expm1"], x, out_dtype="f32"), lambda size: 1e-5 * size)


def test_division_and_powers_over_the_range(device):
    random = np.random.default_rng(0)
    x, y = (np.exp2(random.uniform(-125, 127.9, (64, WIDTH))).astype(np.float32) for _ in range(2))
    p = random.uniform(-1, 1, x.shape).astype(np.float32)
    a, b = np.zeros((64, 8), np.float16), np.zeros((8, WIDTH), np.float16)
    results = device.gemm(a, b, "v = accum + x; v / y, v ** p", out_dtype="f32", x=x, y=y, p=p)
    x = x.astype(np.float64)
    for result, exact in zip(results, (x / y, x**p), strict=True):
        np.testing.assert_allclose(result, np.where(exact > 3.4028235e38, np.inf, exact), rtol=1e-5, atol=1e-6)
