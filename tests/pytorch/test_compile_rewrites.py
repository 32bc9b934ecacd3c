"""The graph pass's algebra: deferred norms, sums of products, widened operands, and what follows an explicit call."""

import functools

import pytest

import epigemm
from compiling import PLACES, WithoutCodegen, assert_close, check, random, torch, widened

F = torch.nn.functional
pytestmark = [pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]

WIDTH, INNER = 320, 128
SAMPLING = 1.1  # two errors of one size differ by this much over so few elements


@pytest.fixture
def make(place):
    return functools.partial(random, place=place)


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit(x):
    return wide(x) * torch.rsqrt(wide(x).pow(2).mean(-1, keepdim=True) + 1e-6)


NORMS = {
    "gain": lambda x, gain: gain * unit(x).to(x.dtype),
    "one_plus_gain": lambda x, gain: (unit(x) * (1 + wide(gain))).to(x.dtype),
    "builtin": lambda x, gain: F.rms_norm(x, (WIDTH,), gain, 1e-6),
    "length": lambda x, gain: (wide(x) / wide(x).square().sum(-1, keepdim=True).sqrt().clamp(1e-6) * gain).to(x.dtype),
}


def block(norm, y, residual, out, gain, gate, up, down):
    x = residual + F.linear(y, out)
    h = norm(x, gain)
    return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)


def block_arguments(make, dtype=torch.bfloat16, rows=(2, 12)):
    shapes = [(*rows, 64), (*rows, WIDTH), (WIDTH, 64), (WIDTH,), (INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)]
    return [make(*shape, dtype=dtype, scale=shape[-1] ** -0.5 if len(shape) == 2 else 1) for shape in shapes]


def error(got, exact):
    return float((got.detach().cpu().double() - exact.detach()).norm() / exact.detach().norm())


def is_deferred(epilogues):
    """Whether an epilogue adds up an input, as it does the sums that the product before a norm left."""
    return any("sum(x" in text for text in epilogues)


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_between_products_leaves_no_kernel(make, norm):
    code = check(functools.partial(block, NORMS[norm]), *block_arguments(make), tolerance=2**-5)
    code.assert_ours(4)
    assert len(code.specs) == 3


def with_outliers(x):
    x[..., ::61] = 1e4
    return x


RESIDUALS = {
    "outliers": with_outliers,
    "far_from_zero": lambda x: x + 1000,
    "tiny": lambda x: x * 1e-30,
    "zeros": torch.zeros_like,
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_deferred_norm_is_no_further_from_float64_than_eager(make, dtype):
    def branch(y, residual, out, gain, gate, *_):
        return F.linear(NORMS["gain"](residual + F.linear(y, out), gain * 8), gate)

    backend = WithoutCodegen()
    compiled = backend.compile(branch)
    for name, change in RESIDUALS.items():
        y, residual, *weights = block_arguments(make, dtype)
        arguments = y, change(residual), *weights
        exact = branch(*widened(arguments))
        assert error(compiled(*arguments), exact) <= SAMPLING * error(branch(*arguments), exact), name
    assert is_deferred(backend.epilogues) == (dtype == torch.bfloat16)


def test_the_largest_values_give_what_eager_gives(make):
    y, residual, *weights = block_arguments(make)
    arguments = y, residual.sign() * 3e38, *weights
    function, backend = functools.partial(block, NORMS["gain"]), WithoutCodegen()
    torch.testing.assert_close(backend.compile(function)(*arguments), function(*arguments))
    assert is_deferred(backend.epilogues)


def test_a_norm_that_is_read_elsewhere_stays(make):
    def both(y, residual, out, gain, gate, *_):
        h = NORMS["gain"](residual + F.linear(y, out), gain)
        return h, F.linear(h, gate)

    backend, arguments = WithoutCodegen(), block_arguments(make)
    assert_close(backend.compile(both)(*arguments), both(*widened(arguments)), 2**-5)
    assert (backend.products, is_deferred(backend.epilogues)) == (2, False)


@pytest.mark.parametrize(("norm", "frozen"), [("gain", ()), ("one_plus_gain", ()), ("builtin", ()), ("gain", (3, 4))])
def test_a_norm_and_its_gradients_leave_only_its_factor_to_inductor(make, norm, frozen):
    def gradients(function, arguments):
        wanted = [x for x in arguments if x.requires_grad]
        result = function(*arguments)
        return result, torch.autograd.grad(result, wanted, seed.to(result))

    arguments = block_arguments(make, torch.float32)
    arguments = [x.requires_grad_(number not in frozen) for number, x in enumerate(arguments)]
    function, backend, seed = functools.partial(block, NORMS[norm]), WithoutCodegen(), random(2, 12, WIDTH)
    assert_close(gradients(backend.compile(function), arguments), gradients(function, widened(arguments)), 1e-4)
    assert backend.other_products == []
    # Inductor finishes the factor that the backward reads, and touches nothing as large as an activation.
    assert max(backend.other_sizes) <= WIDTH


def test_products_that_are_added_up_are_one_call(make):
    def summed(xs, ws, bias, residual):
        first, second, third = (F.linear(x, w) for x, w in zip(xs[:3], ws[:3], strict=True))
        return (residual + first + F.linear(xs[3], ws[3], bias) + (second + third)).relu()

    depths = 64, 16, 40, 24
    xs, ws = [make(2, 9, k) for k in depths], [make(48, k, scale=0.2) for k in depths]
    code = check(summed, xs, ws, make(48), make(2, 9, 48))
    code.assert_ours(4)
    assert [spec.summed for spec in code.specs] == [True]


def test_products_that_are_not_just_added_up_stay_apart(make):
    def mixed(x, y, v, w):
        shown, first = x @ v, y @ v.flip(0)
        return shown, shown + y @ w, x @ w.flip(0) - y @ w.flip(1), first + first.relu() @ w.T

    backend, arguments = WithoutCodegen(), [make(16, 16, dtype=torch.float32) for _ in "xyvw"]
    assert_close(backend.compile(mixed)(*arguments), mixed(*widened(arguments)), 1e-5)
    assert (backend.products, backend.other_products) == (6, [])


def test_no_part_of_a_sum_is_stored_for_another_kernel(make):
    def spread(x, y, v, w, c):
        total = (x @ v + torch.addmm(c, y, w)).float()
        return [(total * factor).flip(0) for factor in (1, 2, 3, 4)]

    backend, arguments = WithoutCodegen(), [make(16, 16) for _ in "xyvwc"]
    assert_close(backend.compile(spread)(*arguments), spread(*widened(arguments)), 2**-7)
    assert (backend.products, len(backend.epilogues)) == (2, 1)


def test_the_gradients_of_weights_with_one_input_are_one_call(make):
    def weights_gradients(x, gradients):
        return [gradient.T @ x for gradient in gradients]

    code = check(weights_gradients, make(40, 24), [make(40, n) for n in (32, 16, 16)])
    code.assert_ours(3)
    assert len(code.specs) == 1


def test_widened_operands_are_multiplied_in_16_bits(make):
    def attention(q, k, v):
        scores = (q.float() * 0.5).transpose(1, 2) @ (k.float() * 0.25).permute(0, 2, 3, 1)
        return scores.softmax(-1) @ v.float().transpose(1, 2)

    def gradients(function, *arguments):
        result = function(*arguments)
        return result, torch.autograd.grad(result.bfloat16().float().square().sum(), arguments)

    backend, arguments = WithoutCodegen(), [make(2, 13, 3, 16).requires_grad_() for _ in "qkv"]
    got, wanted = gradients(backend.compile(attention), *arguments), gradients(attention, *arguments)
    assert_close(got[0], wanted[0].cpu(), 1e-5)
    assert_close(got[1], [x.cpu() for x in wanted[1]], 2**-7)
    assert backend.operand_types[:2] == [torch.bfloat16, torch.float32]


def test_what_follows_an_explicit_call_joins_it(make):
    def layer(x, w, bias, residual, count):
        text = "t0 = relu(accum + x0); more_y0 = cast(t0 * count, i8); return t0, more_y0, accum"
        y, rounded, _ = epigemm.gemm(x, w.T, text, x0=bias, count=count)
        return (y + residual).tanh(), rounded * 0.5, y.sum(0)

    arguments = make(18, 32), make(24, 32, scale=0.2), make(24), make(18, 24), 3
    check(layer, *arguments, reference=lambda *_: [x.cpu() for x in layer(*arguments)]).assert_ours(1)
