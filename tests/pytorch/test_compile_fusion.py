"""What the graph pass takes into its kernels. Most graphs here leave Inductor nothing to build."""

import functools

import pytest

from compiling import (
    FORCE,
    PLACES,
    WithoutCodegen,
    assert_close,
    check,
    check_training,
    random,
    run,
    torch,
    tree_leaves,
)

F = torch.nn.functional
pytestmark = [pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]


@pytest.fixture
def make(place):
    return functools.partial(random, place=place)


def test_activations_are_single_operations(make):
    def layers(x, w, bias):
        def written_out(h):
            return 0.5 * h * (1.0 + torch.tanh(0.7978845608028654 * (h + 0.044715 * torch.pow(h, 3.0))))

        def nearly(h):
            return 0.5 * h * (1 + torch.erf(h * 0.6))

        functions = F.gelu, functools.partial(F.gelu, approximate="tanh"), written_out, F.silu, nearly
        return [function(F.linear(x, w, bias)) for function in functions]

    code = check(layers, make(2, 9, 32), make(24, 32, scale=0.2), make(24))
    code.assert_ours(5)
    for epilogue, name in zip(code.epilogues, ["gelu", "gelu_tanh", "gelu_tanh", "silu", "erf"], strict=True):
        assert f" {name}(" in epilogue
    assert [epilogue.count("cast(") for epilogue in code.epilogues] == [1] * 5


def test_elementwise_operators(make):
    def many(a, b, c, mask, count):
        y = a @ b
        p = y.abs() + 0.5
        return (
            torch.sub(y, c, alpha=3).clamp(-1, 2) / p,
            p.log() + p.log2() + p.log10() + p.log1p() + p.sqrt() + p.rsqrt() + p.reciprocal() + p**1.7 + p**-2,
            y.sin() * y.cos() + y.exp2() - (-y).exp() + y.sigmoid() + y.tanh() + y.sign(),
            F.leaky_relu(y, 0.1) + F.hardswish(y) + F.softplus(y) + F.relu6(y) + F.mish(y),
            y.masked_fill(mask, -7.5) + torch.maximum(y, c) + y.clamp_min(0.25) + y * count,
            torch.where((y > c) & ~mask | y.isnan(), y, 2),
            torch.logical_xor(y <= 0, mask),
            y.floor() + y.ceil() + y.round() + y.trunc() + y % 0.75,
            (y * 5).to(torch.int32) * count + 3,
            (y * 50).round().clamp(-127, 127).to(torch.int8),
        )

    f32 = functools.partial(make, dtype=torch.float32)
    # Eighths keep the product exact, so that a step function cannot land on the other side.
    a, b = (f32(12, 16) * 4).round() / 8, (f32(16, 24) * 4).round() / 8
    check(many, a, b, f32(12, 24), f32(12, 1) > 0, (f32(24) * 3).int(), tolerance=1e-4).assert_ours(1)


@pytest.mark.parametrize(("m", "k", "n"), [(125, 250, 72), (33, 500, 125)])
def test_odd_shapes_and_every_kind_of_bias(make, m, k, n):
    biases = [make(n), make(m, 1), make(m, n), make(), make(n, m).T, make(n + 1)[1:], make(m, 2 * n + 1)[:, 1::2]]
    others = [make(n, dtype=dtype, scale=3) for dtype in (torch.float32, torch.float16, torch.int32, torch.int8)]

    def products(a, b, biases, others):
        y = a @ b
        return [torch.addmm(bias, a, b, alpha=0.5, beta=2) for bias in biases], [y + bias for bias in others]

    code = check(products, make(m, k), make(k, n, scale=0.1), biases, [*others, make(n) > 0])
    code.assert_ours(len(biases) + 1)


def test_a_bias_with_a_factor_of_zero_is_not_read(make):
    def product(bias, a, b):
        return torch.addmm(bias, a, b, beta=0)

    check(product, make(16) * torch.nan, make(8, 16), make(16, 16)).assert_ours(1)


def test_batches_and_inputs_that_tell_them_apart(make):
    def batched(q, k, mask, c, x, w, position, gain):
        scores = (q @ k.transpose(-1, -2) * 0.25 + mask).softmax(-1)
        return scores, torch.baddbmm(c, q[0], k[0].mT, alpha=2).relu(), (F.linear(x, w) + position) * gain

    attention = make(2, 3, 16, 8), make(2, 3, 16, 8), make(2, 1, 1, 16), make(3, 1, 16)
    check(batched, *attention, make(2, 5, 16), make(24, 16), make(5, 24), make(2, 1, 24)).assert_ours(3)


def test_gates(make):
    def gates(x, both, first, second):
        gate, up = F.linear(x, both).chunk(2, dim=-1)
        y = F.linear(x, both)
        swapped = torch.cat([-y[..., 24:], y[..., :24]], -1)
        return F.silu(gate) * up, y[..., ::2] * y[..., 1::2], swapped, F.silu(F.linear(x, first)) * F.linear(x, second)

    code = check(gates, make(2, 5, 16), make(48, 16), make(24, 16), make(24, 16), tolerance=2**-6)
    code.assert_ours(4)


def test_reductions(make):
    def reduced(x, w, gain):
        y, z = F.linear(x, w), F.linear(x, w).relu()
        sums = y.sum(-1), y.sum((0, 1)), y.square().mean(), y.amax(-1, keepdim=True), y.argmax(-1), (y > 9).any(-1)
        return sums, z.mean(1), F.layer_norm(F.linear(x, w), (24,), gain), F.rms_norm(F.linear(x, w), (24,), eps=1e-5)

    f32 = functools.partial(make, dtype=torch.float32)
    check(reduced, f32(3, 8, 16), f32(24, 16), f32(24), tolerance=1e-4).assert_ours(4)


def test_edge_arguments_of_reductions_slices_and_joins(make):
    def edges(x, w):
        y = x @ w
        positive, one = y > 0, y[..., :1]
        anys = torch.any(y, dim=[]), positive.any(()), positive.any(), positive.any((-1, 0), True), one.any(-1)
        sums = y.sum([]), y.sum((), True), y.mean([]), y.amax([]), y.amin((2, -3)), y.var([]), y.sum().sum(-1)
        typed = y.sum(-1, dtype=torch.float16), positive.sum(-1, dtype=torch.int32), positive.sum(1), positive.amax(-1)
        positions = y.argmax(), y.argmin(None, True), one.argmax(-1), *one.max(-1), y.var(-1, correction=2.5)
        slices = y[..., 5:5], y[..., 9:3], y[..., -99:99:7] * 2, y[:, -1:] * 2, y.split([0, 24], -1)[1] * 2
        joins = torch.cat([y, y.new_empty(0)], -1), torch.cat([one, one], -1), torch.cat([y, positive], -3)
        return anys, sums, typed, positions, slices, joins

    x, w = ((make(*shape, dtype=torch.float32) * 4).round() / 8 for shape in [(3, 4, 16), (16, 24)])
    backend = WithoutCodegen()
    torch.testing.assert_close(backend.compile(edges)(x, w), edges(x, w))
    assert len(backend.epilogues) == 1


def test_a_row_sum_that_is_broadcast_along_rows_is_not_confused(make):
    def square(a, b):
        y = a @ b
        return y + y.sum(-1), y + y.flip(0), y + y.T

    check(square, make(16, 16), make(16, 16), tolerance=2**-5).assert_ours(1, kernels=True)


def test_a_wide_norm_stays_with_inductor_and_gets_one_tensor(make):
    def block(x, w, bias):
        x = F.layer_norm(x, (264,))
        return F.layer_norm(F.linear(x, w, bias) + x, (264,))

    code = check(block, make(2, 4, 264), make(264, 264, scale=0.05), make(264), tolerance=2**-5)
    code.assert_ours(1, kernels=True)
    assert code.epilogues == ["t0 = accum + x0; t1 = t0 + x1; t2 = cast(t1, bf16); D0 = t2; return D0"]


def test_eight_bit_products(make):
    def quantised(a, b, sa, sb, one, bias, i, j):
        by_rows = torch._scaled_mm(a, b.T, sa, sb, bias, out_dtype=torch.bfloat16)
        whole = torch._scaled_mm(a, b.T, one, one, out_dtype=torch.float32)
        return by_rows.relu(), whole, (torch._int_mm(i, j.T) * sa * sb).bfloat16(), torch._int_mm(i, j.T)

    def exact(a, b, sa, sb, one, bias, i, j):
        whole = i.double() @ j.double().T
        return (a @ b.T * sa * sb + bias).relu(), a @ b.T * one * one, whole * sa * sb, whole

    fp8 = [make(32, 64, dtype=torch.float8_e4m3fn) for _ in "ab"]
    scales = [make(*shape, dtype=torch.float32).abs() for shape in ((32, 1), (1, 32), ())]
    integers = [make(32, 64, dtype=torch.int8, scale=20) for _ in "ab"]
    check(quantised, *fp8, *scales, make(32), *integers, reference=exact).assert_ours(4)


def test_what_the_language_would_get_wrong_is_left(make):
    def wide(a, b, large):
        return a @ b + large, a.double() @ b.double()

    f32 = functools.partial(make, dtype=torch.float32)
    code = check(wide, f32(8, 16), f32(16, 16), f32(16).long() + (1 << 40), tolerance=1e-5)
    assert code.epilogues == ["t0 = cast(accum, f32); D0 = t0; return D0"]
    assert len(code.other_products) == 1


def test_comparisons_see_stored_values(place):
    def tests(a, b, c):
        y = a @ b
        return y.isinf(), (c == 0.1) & (y > 0), ~torch.where(y > 0, c > 0, c < 0)

    a, b, c = (torch.full((8, 8), value, device=place, dtype=torch.float16) for value in (200, 200, 0.1))
    check(tests, a, b, c, reference=lambda a, b, c: (c > 0, c > 0, c < 0)).assert_ours(1)


def test_casts_and_integers_at_the_ends_of_their_ranges(place):
    def edges(a, b, u8, i8, i32, f64):
        y = a @ b
        inside = y.nan_to_num(0, 0, 0).clamp(-3e4, 3e4)
        casts = [y.to(dtype).float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.int32, torch.bool)]
        masks = u8 == -1, u8 > -1, i8 == 200, i8 < u8, i32 == 2**31 - 1, i32 > 2.5, f64.int() == 2**24 + 1
        numbers = u8 + u8, u8 - 200, -u8, ~u8, i8 * i8, i8.abs(), i8 << 4 >> 4, u8.to(torch.int8), i32 + i32, i32 // -7
        narrowed = inside.to(torch.uint8), inside.to(torch.int8), (inside.int() * i32).amax(-1)
        return casts, narrowed, [torch.where(mask, y, 0) for mask in masks], [inside + x for x in numbers]

    column = torch.tensor([-2.5, 0, 300.75, 464, 465, 61439, 70000, 3e9, -3e9, torch.inf, torch.nan], device=place)
    integers = torch.tensor([0, 1, 127, 128, 200, 255, -56, 2**31 - 1], device=place)
    arguments = (
        F.pad(column[:, None], (0, 15)),
        column.new_ones(16, 8),
        integers.byte(),
        integers.char(),
        integers.int(),
    )
    arguments += (torch.tensor(2.0**24 + 1, dtype=torch.float64, device=place),)
    backend = WithoutCodegen()
    # On a GPU, some of Inductor's conversions differ from eager's.
    functions = backend.compile(edges), edges, torch.compile(edges) if place == "cuda" else edges
    for got, *references in zip(*(tree_leaves(function(*arguments)) for function in functions), strict=True):
        wanted = torch.stack(references)
        assert got.dtype == wanted.dtype
        assert ((got == wanted) | (got.isnan() & wanted.isnan())).any(0).all(), (got, wanted)
    (epilogue,) = backend.epilogues
    assert "e5m2" in epilogue
    assert "u8)" in epilogue


def test_single_rows_and_columns(make):
    def thin(row, w, column, bias):
        return F.linear(row, w, bias).relu().sum(0), (w @ column).sigmoid().squeeze(-1) * bias

    check(thin, make(1, 40), make(24, 40), make(40, 1), make(24)).assert_ours(2)


def test_an_operand_that_is_overwritten_later(make):
    def update(x, w):
        y = x @ w
        x.add_(1)
        return y * x

    x, w = make(16, 16), make(16, 16)
    wanted = update(x.double(), w.double())
    got, code = run(torch.compile(update, backend="epigemm", options=FORCE), x, w)
    assert_close(got, wanted.cpu(), 2**-6)
    code.assert_ours(1, kernels=True)


def test_a_training_step(make, place):
    layers = torch.nn.Linear(16, 40), torch.nn.GELU(), torch.nn.Linear(40, 16, bias=False)
    model = torch.nn.Sequential(*layers).to(place, torch.bfloat16)
    code = check_training(model, lambda model, x: model(x).float().square().sum(), make(4, 8, 16), tolerance=2**-5)
    code.assert_ours(5)
    assert sum(" gelu(" in text and "return D0, D1" in text for text in code.epilogues) == 1
    assert sum(" erf(" in text and " sum(" in text for text in code.epilogues) == 1
