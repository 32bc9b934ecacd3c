"""A traced function gives what running it gives: in value, in type and in gradient."""

import contextlib
import math
import operator
import random
import re
import warnings

import numpy as np
import pytest

import epigemm
from epigemm._call import gemm as _gemm
from epigemm._expression import elementwise
from epigemm._expression.tracer import with_numpy, with_torch
from traced_cases import EDGES, ON_FLOATS, ON_INTEGERS, ON_NUMPY, REDUCTIONS, VIEWS, WRITES, Composer

torch = pytest.importorskip("torch")
F = torch.nn.functional

KINKS = [0.0, 0.5, -0.5, 1.0, -1.0, 2.5, 3.0, -3.0, 6.0, 20.0, 1.0, 0.0]
EXTREMES = [100.0, -100.0, 1e4, -1e4, 1e-20, -1e-20, 1e30, -3e29, 88.5, -0.0, 300.75, 1e-4]
SPECIAL = [math.inf, -math.inf, math.nan, 1.0, 0.0, -2.0, math.nan, 4.0, 4.0, math.inf, 0.25, -7.0]
ORDINARY = [0.3, -1.7, 2.2, 0.9, -0.2, 4.4, -2.6, 1.3, 0.05, -5.1, 3.3, 0.7]
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.fixture(autouse=True)
def numbers_are_constants():
    """The cases share one lambda, whose numbers would otherwise seem to change."""
    _gemm._GEMM._history.pasts.clear()


def function_of(text):
    """Of x and y. The last statement gives the result."""
    *steps, result = text.split("; ")
    scope = {"torch": torch, "F": F, "np": np, "inf": math.inf}
    exec("\n  ".join(["def function(x, y):", *steps, f"return {result}"]), scope)
    return scope["function"]


def as_tuple(x):
    return tuple(x) if isinstance(x, (tuple, list)) else (x,)


def assert_same(got, wanted, what, tolerance=None):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
    if wanted.is_floating_point():
        tolerance = tolerance or TOLERANCES.get(wanted.dtype, 1e-4)
        got, wanted = got.detach().double(), wanted.detach().double()
        torch.testing.assert_close(
            got,
            wanted,
            rtol=tolerance,
            atol=tolerance if tolerance > 1e-3 else tolerance / 10,
            equal_nan=True,
            msg=lambda text: f"{what}: {text}",
        )
    else:
        assert got.tolist() == wanted.tolist(), what


def compare(text, x, y, through_accum=False, gradients=True, tolerance=None):
    """x reaches the function as the product if `through_accum`. Otherwise it is an input, which may hold NaN."""
    function = function_of(text)
    eye = torch.eye(x.shape[-1], dtype=x.dtype if through_accum else None, device=x.device)

    def ours(x, y):
        if through_accum:
            return epigemm.gemm(x, eye, lambda h, y: function(h, y), y=y)
        return epigemm.gemm(eye[: len(x)], eye, lambda h, x, y: function(x.clone(), y), x=x, y=y)

    def theirs(x, y):
        return function(x @ eye if through_accum else x.clone(), y)

    for got, wanted in zip(as_tuple(ours(x, y)), as_tuple(theirs(x, y)), strict=True):
        assert_same(got, wanted, f"{text}: value", tolerance)
    if not gradients:
        return
    leaves = [each.clone().requires_grad_() for each in (x, y)]
    results = [as_tuple(run(*leaves)) for run in (ours, theirs)]
    for got, wanted in zip(*results, strict=True):
        assert_same(got, wanted, f"{text}: value in training", tolerance)
        assert got.requires_grad == wanted.requires_grad, text
    seeds = [
        (torch.arange(each.numel()) % 3 + 1).view(each.shape).to(each) for each in results[1] if each.requires_grad
    ]
    if not seeds:
        return
    found = [
        torch.autograd.grad([each for each in outputs if each.requires_grad], leaves, seeds, materialize_grads=True)
        for outputs in results
    ]
    for name, got, wanted in zip("xy", *found, strict=True):
        # Where PyTorch has no number it is not even consistent with itself: its releases and its loops differ.
        defined = wanted.isfinite() & x.isfinite() & y.isfinite()
        assert_same(got[defined], wanted[defined], f"{text}: gradient of {name}", tolerance)


def floats(place, *rows, dtype=torch.float32):
    x = torch.tensor(rows, dtype=dtype, device=place)
    return x, x.roll(1, -1).flip(0) if len(rows) > 1 else x.roll(1, -1)


@pytest.mark.parametrize("text", ON_FLOATS + REDUCTIONS)
def test_an_operator_on_floats(place, text):
    gradients = "//" not in text
    compare(text, *floats(place, KINKS, ORDINARY, KINKS[::-1], [0.0] * 12), through_accum=True, gradients=gradients)
    x, y = floats(place, EXTREMES, SPECIAL, EXTREMES[::-1], ORDINARY)
    compare(text, x, y, gradients=gradients)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_operators_keep_their_types(dtype):
    x, y = floats("cpu", KINKS, ORDINARY, ORDINARY[::-1], KINKS[::-1], dtype=dtype)
    for text in ON_FLOATS + REDUCTIONS + VIEWS:
        text = re.sub(r"1e(9|30)", "6e4", text)
        compare(text, x, y, through_accum=True, gradients=False, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("text", VIEWS + WRITES + EDGES)
def test_a_view_or_a_write(place, text):
    compare(text, *floats(place, KINKS, ORDINARY, ORDINARY[::-1], KINKS[::-1]), through_accum=True)


INTEGER_TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_operators_on_integers(place, dtype):
    values = torch.tensor([[0, 1, -1, 2, 100, 127, -128, 200, 255, 32767, 2**31 - 1, 2**40 + 7]] * 2, device=place)
    x, y = values.to(dtype), (values.roll(3, -1) | 1).to(dtype)
    accepted = []
    for text in ON_INTEGERS:
        try:
            function_of(text)(x.cpu().clone(), y.cpu())  # the types are those of PyTorch's CPU kernels
        except (RuntimeError, TypeError):
            with pytest.raises(epigemm.Error):
                compare(text, x, y, gradients=False)
        else:
            accepted.append(text)
    assert len(accepted) > 30
    # In a few kernels, which a GPU has to compile.
    for start in range(0, len(accepted), 16):
        compare(", ".join(accepted[start : start + 16]), x, y, gradients=False)


def test_mixed_types_promote_as_in_pytorch():
    types = [*INTEGER_TYPES, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    values = torch.tensor([[0, 1, 3, 100, 127, 2]] * 2)
    for first in types:
        for second in types:
            x, y = values.to(first), values.flip(-1).to(second)
            text = "x + y, x * y[0, 1], x < y, torch.where(x > 1, x, y), torch.cat([x, y]), x.to(y.dtype), x * 0.5"
            compare(text, x, y, gradients=False)


def test_every_operator_is_tested(monkeypatch):
    rows, operators = set(), set()
    build, translate = elementwise._operand, with_torch._translate
    monkeypatch.setattr(elementwise, "_operand", lambda name, *rest: rows.add(name) or build(name, *rest))
    monkeypatch.setattr(
        with_torch, "_translate", lambda m, name, *rest: operators.add(name) or translate(m, name, *rest)
    )
    a, b = torch.ones(4, 12), torch.ones(12, 12)
    for function in map(function_of, ON_FLOATS + REDUCTIONS + VIEWS + WRITES):
        epigemm.plan(a, b, lambda h, unseen, function=function: function(h, h + 1), unseen=0)
    for function in map(function_of, ON_INTEGERS):
        epigemm.plan(a, b, lambda h, unseen, function=function: function(h.int(), h.int()), unseen=0)
    epigemm.plan(a.numpy(), b.numpy(), lambda h, unseen: (np.sign(h), np.square(h), np.isfinite(h)), unseen=0)
    assert elementwise.NAMES - rows == {"fma"}  # which only Inductor's graphs hold
    assert operators >= with_torch.OPERATORS


@pytest.mark.parametrize("seed", range(60))
def test_a_random_composition(place, seed):
    text = Composer(random.Random(seed)).function()
    generator = torch.Generator().manual_seed(seed)
    # Quarters, so that ties and kinks are met, and both sides round alike at a jump.
    x, y = (torch.randint(-12, 13, (4, 12), generator=generator).to(place) / 4 for _ in range(2))
    compare(text, x, y, through_accum=True, tolerance=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f2", "?", "u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_numpy(dtype):
    is_float = dtype[0] == "f"
    rows = [KINKS, ORDINARY, SPECIAL, ORDINARY] if is_float else [[0, 1, -1, 2, 100, 127, -128, 200, 255, 3, 7, 9]] * 4
    x = np.array(rows).astype(dtype)
    y, eye, accepted = np.roll(x, 1, -1)[::-1].copy(), np.eye(12, dtype="f4"), 0
    for text in ON_NUMPY + [
        f"np.{name}({'x, y' if getattr(np, name).nin == 2 else 'x'})" for name in with_numpy.UFUNCS
    ]:
        if not is_float and (text == "np.reciprocal(x)" or (dtype == "u8" and "x > -1" in text)):
            with pytest.raises(epigemm.Error, match=r"no counterpart|does not fit u64"):
                epigemm.gemm(eye[:4], eye, lambda h, x, y, text=text: function_of(text)(x, y), x=x, y=y)
            continue
        if dtype in ("u4", "u8") and text in ("np.sin(x)", "np.cos(x)"):
            text = text.replace("(x)", "(x % 1000)")  # functions take their argument as an f32
        function = function_of(text)

        def ours(function=function):
            return epigemm.gemm(eye[:4], eye, lambda h, x, y: function(x.copy(), y), x=x, y=y)

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = as_tuple(function(x.copy(), y))
        except (TypeError, OverflowError):
            if "=" not in text:  # what NumPy cannot do in place is done out of place
                with pytest.raises(epigemm.Error):
                    ours()
            continue
        except ValueError:
            continue  # a negative power of an integer, which only the contents show
        accepted += 1
        for got, wanted in zip(as_tuple(ours()), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), text
            tolerance = {"f2": 4e-3}.get(wanted.dtype.str[1:], 1e-4) if wanted.dtype.kind == "f" else 0
            in_range = np.isnan(wanted) | (np.abs(wanted.astype("f8")) < 1e38) | np.isinf(wanted)
            np.testing.assert_allclose(got[in_range], wanted[in_range], tolerance, tolerance / 10, err_msg=text)
    assert accepted > 50


@pytest.mark.parametrize("size", [1e20, 1e-25])
def test_a_deviation_has_room_for_its_squares(place, size):
    x = torch.tensor([ORDINARY], device=place) * size
    got = epigemm.gemm(x, torch.eye(12, device=place), lambda h: h.std(-1))
    torch.testing.assert_close(got, x.double().std(-1).float(), rtol=1e-5, atol=0)


def test_overflow_guards_see_the_overflow(place):
    h = torch.full((16, 16), 75.0, device=place).half()
    for text in ["torch.nan_to_num(x)", "x.float().abs().amax().isfinite()", "x.isinf()", "x.clamp(max=65504)"]:
        function = function_of(text)
        assert_same(epigemm.gemm(h, h, lambda x, function=function: function(x, None)), function(h @ h, None), text)


def test_a_value_tells_its_type_and_device(place):
    def norm(h):
        dtype, seen[:] = h.dtype, [h.dtype, h.device, h.float().dtype, (h > 0).dtype, h.argmax().dtype, h.size(-1)]
        wide = h.to(h.device, torch.float32)
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + torch.finfo(dtype).eps)).to(dtype)

    for dtype in (torch.float16, torch.bfloat16):
        a, b, seen = torch.ones(4, 8, dtype=dtype, device=place), torch.ones(8, 8, dtype=dtype, device=place), []
        got, ours = epigemm.gemm(a, b, norm), list(seen)
        assert_same(got, norm(a @ b), "norm")
        assert ours == seen


def test_out_and_out_dtype_decide_unless_the_function_converts():
    a, bias = torch.ones(4, 4, dtype=torch.bfloat16), torch.ones(4)
    function = lambda h: (h + bias, h.argmax(-1), h.half())  # noqa: E731
    assert [x.dtype for x in epigemm.gemm(a, a, function)] == [torch.float32, torch.int64, torch.float16]
    results = epigemm.gemm(a, a, function, out=(None, torch.empty(4, dtype=torch.int32), None), out_dtype="bf16")
    assert [x.dtype for x in results] == [torch.bfloat16, torch.int32, torch.float16]
    # PyTorch can run neither of these, so the language's rules hold.
    assert epigemm.gemm(a, a, lambda h: epigemm.gelu(h + bias)).dtype == torch.bfloat16
    fp8 = a.to(torch.float8_e4m3fn)
    assert [x.dtype for x in epigemm.gemm(fp8, fp8, lambda h: (h * bias, (h * bias).float()))] == [a.dtype, bias.dtype]


def test_numbers_that_change_or_are_passed_keep_their_meaning():
    a, eye = torch.tensor([KINKS]), torch.eye(12)

    def function(h, n, eps):
        return F.leaky_relu(h, eps) / (n * n) + F.layer_norm(h, (12,), eps=eps) * 2**-n, torch.where(h > 0, h, n)

    for n, eps in [(3, 0.5), (65536, 0.25), (4, 101 / 137)]:
        for got, wanted in zip(epigemm.gemm(a, eye, function, n=n, eps=eps), function(a, n, eps), strict=True):
            assert_same(got, wanted, f"n = {n}")
    for divisor in (3 * 10**9, 6 * 10**9, 3 * 10**9):
        assert_same(epigemm.gemm(a, eye, lambda h, divisor=divisor: h / divisor * 1e9), a / divisor * 1e9, "divisor")


def test_any_count_of_numbers_may_change():
    a, eye = torch.tensor([ORDINARY]) / 6, torch.eye(12)
    for step in range(3):
        coefficients = [(i + step) / 70 for i in range(70)]

        def horner(h, coefficients=coefficients):
            total = h * 0
            for coefficient in coefficients:
                total = total * h + coefficient
            return total

        assert_same(epigemm.gemm(a, eye, horner), horner(a), f"step {step}")


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, gradient: gradient)


def under_no_grad(h):
    with torch.no_grad():
        h.clamp_(0, 1)
    return h


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda h: StraightThrough.apply(h), "autograd.Function"),
        (under_no_grad, "under no_grad"),
        (lambda h: h.detach().mul_(2) + h, "through detach"),
        (lambda h: h.detach_(), "detach_"),
        (lambda h: (y := h.T * 2).reshape(-1).add_(1).sum() + y, "may or may not have copied"),
        (lambda h: h[:1].expand(4, 4).add_(1), "broadcast value"),
        (lambda h: h.cumsum(0), "cumsum"),
        (lambda h: F.dropout(h), "dropout"),
        (lambda h: h.view(torch.int32), "bits"),
        (lambda h: h * h.stride(0), "cannot be traced"),
        (lambda h: h[h > 0], "plain integer"),
    ],
)
def test_what_would_differ_is_refused(function, message):
    with pytest.raises(epigemm.Error, match=message):
        epigemm.gemm(torch.ones(4, 4, requires_grad=True), torch.ones(4, 4), function)


def test_the_callers_arrays_are_not_written():
    a, bias = torch.ones(4, 4), torch.ones(4)
    for function in (lambda h, y: y.add_(1) + h, lambda h, y: h + y[:2].zero_().sum(), lambda h, y: y.unsqueeze_(0)):
        with pytest.raises(epigemm.Error, match="cannot change y in place"):
            epigemm.gemm(a, a, function, y=bias)
    with pytest.raises(epigemm.Error, match="cannot change a captured array in place"):
        epigemm.gemm(a, a, lambda h: a.add_(h))


@pytest.mark.parametrize("mode", ["torch", "inference", "numpy", "compiled"])
def test_an_array_that_changes_after_its_use_is_not_read_late(mode):
    library = np if mode == "numpy" else torch

    def function(h):
        factor, total = library.ones(2, dtype=library.float32), h * 0
        for _ in range(3):
            total = total + h * factor
            factor *= 0.5
        return total

    a, eye = library.asarray([[-3, 5]], dtype=library.float32), library.eye(2, dtype=library.float32)
    if mode == "compiled":
        run = torch.compile(lambda a: epigemm.gemm(a, eye, function), backend="aot_eager", fullgraph=True)
        assert_same(run(a), function(a), mode)
        return
    with torch.inference_mode(mode == "inference"), pytest.raises(epigemm.Error, match="after using it"):
        epigemm.gemm(a, eye, function)


@pytest.mark.parametrize("library", [torch, np])
def test_tests_of_type_take_the_functions_own_branch(library):
    def function(h, scale, shift, absent):
        assert isinstance(h, type(a)) and isinstance(scale, float) and np.isscalar(scale) and absent is None
        assert isinstance(-scale * 2, float) and isinstance(1 / scale, float) and isinstance(scale * h, type(a))
        return h / scale + (shift if isinstance(shift, type(a)) else 100)

    a, eye = library.asarray([[-3, 5]], dtype=library.float32), library.eye(2, dtype=library.float32)
    for shift in (a, 1, a):
        got = epigemm.gemm(a, eye, function, scale=2.0, shift=shift, absent=None)
        assert got.tolist() == function(a, 2.0, shift, None).tolist()
    with pytest.raises(epigemm.Error, match="no contents"):
        epigemm.gemm(a, eye, lambda h, n: h * {1: 2.0}.get(n, 1.0), n=1)


def test_numpy_and_jax_keep_their_doubles_and_conversions():
    a, eye, time = np.array([[-3, 500]], "f4"), np.eye(2, dtype="f4"), np.array([1.7e9])
    for function in (lambda h: h + time - 1.7e9, lambda h: h * 0 * (time * 1e40), lambda h: h.astype("u8")):
        np.testing.assert_array_equal(epigemm.gemm(a, eye, function), function(a), strict=True)
    jnp = pytest.importorskip("jax.numpy")
    a, eye = jnp.asarray(a), jnp.asarray(eye)
    for function in (lambda h: h.astype("uint8"), lambda h: h.argmax(1) * 0.5):
        np.testing.assert_array_equal(epigemm.gemm(a, eye, function), function(a), strict=True)


def test_text_keeps_the_integers_that_become_floats():
    a, one = np.full((64, 4096), 100, "i1"), np.ones((1, 1), "f4")
    assert epigemm.gemm(a, a.T, "sum(accum, dim=-1) * s", s=0.5).tolist() == [64 * 4096 * 100 * 100 / 2] * 64
    assert epigemm.gemm(a, a.T, "sum(accum, dim=-1)", out=np.zeros(64, "f4")).tolist() == [64 * 4096 * 100 * 100] * 64
    assert epigemm.gemm(one, one, "accum * (t - u)", t=np.array([1700000030]), u=1.7e9).tolist() == [[30]]


@pytest.fixture
def restored_default_type():
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("restored_default_type", "fresh_compiler")
@pytest.mark.parametrize("way", ["plain", "plan", "gradient", "watched", "compiled"])
@pytest.mark.parametrize(
    "function", [lambda h: h.int() / 3, lambda h: torch.where(h > 0, 0.1, 0.7), lambda h: h.to((h.int() / 3).dtype)]
)
def test_the_default_type_is_followed(way, function):
    a, eye = torch.tensor([[-100.0, 7]], requires_grad=way == "gradient"), torch.eye(2)
    run = epigemm.plan(a, eye, function) if way == "plan" else lambda a, b: epigemm.gemm(a, b, function)
    run = torch.compile(run, backend="aot_eager", fullgraph=True) if way == "compiled" else run
    for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.float16, torch.float32):
        torch.set_default_dtype(dtype)
        with torch.device("cpu") if way == "watched" else contextlib.nullcontext():
            assert_same(run(a, eye), function(a), str(dtype))


@pytest.mark.usefixtures("restored_default_type")
def test_an_integer_product_follows_the_default_type():
    a, one = torch.tensor([[100]], dtype=torch.int8), torch.ones(1, 1, dtype=torch.int8)
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        torch.set_default_dtype(dtype)
        assert_same(epigemm.gemm(a, one, lambda h: (h / 3).type_as(h / 3)), a.int() / 3, str(dtype))


@pytest.mark.parametrize(
    "function", [lambda h: h.astype(h.argmax(1).dtype), lambda h: (operator.iadd(h, 1), h)[1], lambda h: h.astype(int)]
)
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_the_width_of_jax_is_followed(function):
    jax = pytest.importorskip("jax")
    a, eye = jax.numpy.asarray([[-3, 500]], "f4"), jax.numpy.eye(2, dtype="f4")
    for is_wide in (False, True, False):
        with jax.enable_x64(is_wide):
            np.testing.assert_array_equal(epigemm.gemm(a, eye, function), function(a), strict=True)


def test_a_clamp_has_its_gradient_in_every_order_of_value_and_bounds(place):
    x, *bounds = torch.cartesian_prod(*[torch.arange(3.0, device=place)] * 3).T
    for text in ("x.clamp(y[0], y[1])", "x.clamp(y[0], y[0])", "x.clamp(1, 1) + y"):
        compare(text, torch.stack([x, x]), torch.stack(bounds), through_accum=True)


@pytest.mark.parametrize("library", [torch, np])
def test_a_flag_is_itself(library):
    a, eye = library.asarray([[-3, 5]], dtype=library.float32), library.eye(2, dtype=library.float32)
    for function in (lambda h, flag: h * (2 if flag is True else 3), lambda h, flag: h * flag):
        plan = epigemm.plan(a, eye, function, flag=True)
        for flag in (True, False, True):
            wanted = function(a, flag).tolist()
            assert epigemm.gemm(a, eye, function, flag=flag).tolist() == plan(a, eye, flag=flag).tolist() == wanted


def test_each_input_passes_for_its_own_kind():
    jax = pytest.importorskip("jax")
    a, eye = jax.numpy.asarray([[-3, 5]], "f4"), jax.numpy.eye(2, dtype="f4")

    def function(h, shift, scale):
        kinds = [isinstance(x, kind) for x in (h, h + 1, shift, scale) for kind in (jax.Array, np.ndarray, float)]
        return (a + h) * sum(2**i for i, is_one in enumerate(kinds) if is_one) + shift * scale

    for shift in (a, np.asarray(a), 1.0):
        got = epigemm.gemm(a, eye, function, shift=shift, scale=2.0)
        np.testing.assert_array_equal(got, function(a, shift, 2.0))


def test_an_i32_wraps_before_it_is_widened_whether_or_not_its_factor_changes():
    a, one = torch.tensor([[2.0**30]]), torch.ones(1, 1)
    for factor in (5, 7, 5):
        function = lambda h, factor=factor: (h.int() * factor).long()  # noqa: E731
        assert_same(epigemm.gemm(a, one, function), function(a), str(factor))
