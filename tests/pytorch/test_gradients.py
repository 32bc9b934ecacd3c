"""Gradients of gemm against PyTorch's float64 autograd on the same formula, written independently."""

import re
from pathlib import Path

import pytest

import epigemm
import generator
from gradients import as_tuple, compare, leaf, run_calls_on

torch = pytest.importorskip("torch")
F = torch.nn.functional

M, K, N = 10, 6, 12
SHAPES = {"bias": (N,), "row": (M, 1), "C": (M, N), "s": (), "half": (N // 2,), "extra": (3, N)}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(text, formula, a=None, b=None, place="cpu", tolerance=1e-4, **inputs):
    a = leaf(M, K, place=place) if a is None else a
    b = leaf(K, N, place=place, scale=0.5) if b is None else b
    for name in set(re.findall(r"\w+", text)) & SHAPES.keys() - inputs.keys():
        inputs[name] = None
    inputs = {name: leaf(*SHAPES[name], place=place) if x is None else x for name, x in sorted(inputs.items())}
    compare(lambda a, b, **given: epigemm.gemm(a, b, text, **given), formula, a, b, tolerance, **inputs)


# ---- Operations ----

UNARY = {
    **{
        name: getattr(torch, name)
        for name in ["abs", "exp", "exp2", "sin", "cos", "erf", "floor", "ceil", "round", "sign", "sigmoid", "tanh"]
    },
    **{name: getattr(F, name) for name in ["relu", "silu", "gelu", "hardswish", "softplus"]},
    "expm1": torch.expm1,
    "identity": lambda x: x,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
OF_POSITIVES = {name: getattr(torch, name) for name in ["sqrt", "rsqrt", "log", "log2", "log1p"]}
OF_SEVERAL = {
    "accum + bias - row + -C": lambda x, bias, row, C: x + bias - row - C,
    "accum * bias / (abs(row) + 1)": lambda x, bias, row: x * bias / (row.abs() + 1),
    "accum // bias + accum % row": lambda x, bias, row: torch.floor(x / bias) + torch.remainder(x, row),
    "(abs(accum) + 0.1) ** bias": lambda x, bias: (x.abs() + 0.1) ** bias,
    "accum ** 2 + accum ** 5 + accum ** 0 + 2 ** accum": lambda x: x**2 + x**5 + x**0 + 2**x,
    "maximum(accum, bias) + 2 * minimum(accum, row)": lambda x, bias, row: x.maximum(bias) + 2 * x.minimum(row),
    "clamp(accum, bias, row)": lambda x, bias, row: torch.clamp(x, bias, row),
    "multiply_add(accum, bias, row)": lambda x, bias, row: x * bias + row,
    "where(accum > row, accum * row, bias)": lambda x, bias, row: torch.where(x > row, x * row, bias),
    "leaky_relu(accum, bias) + leaky_relu(C)": lambda x, bias, C: F.prelu(x, bias) + F.leaky_relu(C),
    "where(isnan(accum) | isinf(C), 0, accum * C)": lambda x, C: x * C,
}


@pytest.mark.parametrize("name", UNARY)
def test_a_function(name):
    check(f"{name}(2 * accum)", lambda x: UNARY[name](2 * x))


@pytest.mark.parametrize("name", OF_POSITIVES)
def test_a_function_of_positive_numbers(name):
    check(f"{name}(accum * accum + 0.5)", lambda x: OF_POSITIVES[name](x * x + 0.5))


@pytest.mark.parametrize("text", OF_SEVERAL)
def test_an_operation_of_several_operands(text):
    check(text, OF_SEVERAL[text])


def test_every_operation_on_floats_is_covered():
    table = (Path(__file__).parents[2] / "src/lang/operations.def").read_text()
    spellings = re.findall(r'^EG_OPERATION\(\w+,\s+"([^"]+)",\s+\d, (?:SAME|FLOAT|SELECT)', table, re.MULTILINE)
    assert len(spellings) > 30
    assert set(spellings) <= {*UNARY, *OF_POSITIVES, *re.findall(r"\w+|[-+*/%]+", " ".join(OF_SEVERAL))}


def test_kinks_in_text():
    """What PyTorch's own clamp does at a bound depends on its release."""
    whole = torch.arange(-5.0, 5.0)[:, None].expand(M, N).clone().requires_grad_()
    check(
        "accum + relu(C) + 2 * abs(C) + 4 * maximum(C, 1) + 8 * minimum(C, -1) + 16 * clamp(C, -2, 2) + leaky_relu(C)",
        lambda x, C: (
            (x + C.relu() + 2 * C.abs() + 4 * C.maximum(torch.tensor(1.0)) + 8 * C.minimum(torch.tensor(-1.0)))
            + (16 * torch.where(C.abs() <= 2, C, C.sign() * 2) + F.leaky_relu(C))
        ),
        C=whole,
    )


def test_a_tied_maximum_sends_its_gradient_to_the_first():
    C = torch.ones(M, N, requires_grad=True)
    epigemm.gemm(torch.zeros(M, K), torch.zeros(K, N), "max(accum + C, dim=-1)", C=C).sum().backward()
    assert torch.equal(C.grad, F.one_hot(torch.zeros(M, dtype=torch.long), N).float())


@pytest.mark.parametrize("name", ["amax", "amin"])
@pytest.mark.parametrize("dim", [0, 1, (0, 1)])
def test_ties_share_the_gradient_of_amax_and_amin(place, name, dim):
    a, b = (torch.randint(-1, 2, shape).float().to(place).requires_grad_() for shape in [(M, K), (K, N)])
    check(f"{name}(accum, dim={dim})", lambda x: getattr(x, name)(dim), a, b)


def test_stop_gradient():
    check(
        "accum * stop_gradient(accum + bias) + stop_gradient(round(accum) - accum) + bias, stop_gradient(accum)",
        lambda x, bias: (x * (x + bias).detach() + (x.round() - x).detach() + bias, x.detach()),
    )


# ---- Programs ----


def rms_norm(x, C, bias):
    return x + C, F.rms_norm(x + C, (N,), bias, 1e-6)


COMMON_PROGRAMS = {
    "gelu(s * accum + bias) + C": lambda x, s, bias, C: F.gelu(s * x + bias) + C,
    "gate, up = chunk(accum + bias, 2); silu(gate) * up": lambda x, bias: (
        F.silu((x + bias)[..., : N // 2]) * (x + bias)[..., N // 2 :]
    ),
    "x = accum + C; return x, x * rsqrt(mean(x * x, dim=-1, keepdim=True) + 1e-6) * bias": rms_norm,
    "logsumexp(accum, dim=-1), max(accum, dim=-1), argmax(accum, dim=-1)": lambda x: (x.logsumexp(-1), *x.max(-1)),
}
PROGRAMS = {
    "accum": lambda x: x,
    "accum + C": lambda x, C: x + C,
    "C = accum * C; return C, C": lambda x, C: (x * C, x * C),
    "softmax(accum * row, -1)": lambda x, row: (x * row).softmax(-1),
    "softmax(accum, -2) * bias": lambda x, bias: x.softmax(-2) * bias,
    "sum(accum), mean(accum), max(accum), min(accum)": lambda x: (x.sum(), x.mean(), x.max(), x.min()),
    "sum(accum * C, dim=0), mean(accum, dim=[-2]), min(accum, dim=0, keepdim=True)": lambda x, C: (
        (x * C).sum(0),
        x.mean(-2),
        x.amin(0, keepdim=True),
    ),
    "logsumexp(accum, dim=[-1, -2]) + sum(s) + max(s)": lambda x, s: x.logsumexp((-1, -2)) + 2 * s,
    "accum - mean(accum, dim=-2, keepdim=True)": lambda x: x - x.mean(-2, keepdim=True),
    "accum * row_index() + col_index() * row": lambda x, row: (
        x * torch.arange(x.shape[-2])[:, None] + torch.arange(N) * row
    ),
    "silu(accum[..., 0::2]) * accum[..., 1::2] + half": lambda x, half: F.silu(x[..., 0::2]) * x[..., 1::2] + half,
    "_, x, _ = chunk(accum, 3); exp(x)": lambda x: x[..., 4:8].exp(),
    "accum[..., 1:-1, 2:9:3], accum[..., ::-1], accum[..., ::-3, -2:0:-4]": lambda x: (
        x[..., 1:-1, 2:9:3],
        x.flip(-1),
        x.flip(-2, -1)[..., ::3, 1:-1:4],
    ),
    "accum[..., 1::2, :], accum[..., 3], accum[..., -1, None, :], accum[..., 5:2]": lambda x: (
        x[..., 1::2, :],
        x[..., 3],
        x[..., -1, None, :],
        x[..., 5:2],
    ),
    "accum * bias[::-1] + row[:, 0][:, None]": lambda x, bias, row: x * bias.flip(0) + row,
    "x, y = chunk(accum, 2); concat([-y, x * x, y], -1)": lambda x: torch.cat(
        [-x[..., 6:], x[..., :6] ** 2, x[..., 6:]], -1
    ),
    "concat([accum, accum * C], -2)": lambda x, C: torch.cat([x, x * C], -2),
    "stack([accum, exp(accum)], -1), stack([bias, bias * bias], 0)": lambda x, bias: (
        torch.stack([x, x.exp()], -1),
        torch.stack([bias, bias * bias]),
    ),
    "permute(reshape(tanh(accum + bias), (-1, 3, 4)), (1, 2, 0))": lambda x, bias: (
        (x + bias).tanh().reshape(-1, 3, 4).permute(1, 2, 0)
    ),
    "flatten(tanh(unflatten(accum + bias, -1, (3, 4))), 0, 1)": lambda x, bias: (
        (x + bias).tanh().unflatten(-1, (3, 4)).flatten(0, 1)
    ),
    "reshape(accum, (-1,)), sum(reshape(accum * accum, (-1, 4)), dim=-1)": lambda x: (
        x.flatten(),
        (x * x).reshape(-1, 4).sum(-1),
    ),
    "_0 = accum * -1e-3; __saved = sin(_0) * inf ** -1 + _0; return __saved": lambda x: x * -1e-3,
}


@pytest.mark.parametrize("text", COMMON_PROGRAMS)
def test_a_common_program(place, text):
    check(text, COMMON_PROGRAMS[text], place=place)


@pytest.mark.parametrize("batches", [(), (3,)], ids=["matrix", "batched"])
@pytest.mark.parametrize("text", PROGRAMS)
def test_a_program(text, batches):
    check(text, PROGRAMS[text], leaf(*batches, M, K))


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    "text", [text for text in PROGRAMS if re.match(r"silu|sum\(accum\)|_, x|accum\[..., 1::2", text)]
)
def test_zeros_and_positions_on_a_gpu(device, monkeypatch, text):
    """Only derived programs store constants, or compare with positions. This needs no PyTorch with CUDA."""
    run_calls_on(device, monkeypatch)
    check(text, PROGRAMS[text])
    assert device.last_plan.kernel.startswith("sm90a_")


def taken(x, index, dim):
    """Entries out of range give zeros."""
    index, dim = index.long(), dim % x.ndim
    padded = torch.cat([x, x.new_zeros(*x.shape[:dim], 1, *x.shape[dim + 1 :])], dim)
    entries = torch.where((index >= 0) & (index < x.shape[dim]), index, x.shape[dim])
    return padded.index_select(dim, entries.flatten()).unflatten(dim, index.shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("accum * take(C, at[:, 0], 0)", lambda x, C, at: x * taken(C, at[:, 0], 0)),
        ("take(accum + C, at, -1)", lambda x, C, at: taken(x + C, at, -1)),
        ("sum(take(accum, at, 0) * C[:, :3, None], dim=1)", lambda x, C, at: (taken(x, at, 0) * C[:, :3, None]).sum(1)),
        ("accum + take(C[0], at // 9, 0)[:, :1]", lambda x, C, at: x + taken(C[0], at // 9, 0)[:, :1]),
        ("accum + take(C, at[2, 1], 0)", lambda x, C, at: x + C[at[2, 1].long()]),
    ],
)
def test_take_adds_up_the_gradients_of_repeated_entries(place, text, formula, dtype):
    at = torch.randint(-1, N + 1, (M, 3))
    at[2, 1] = 4
    tolerance = 1e-2 if dtype == torch.bfloat16 else 1e-4
    check(text, formula, place=place, tolerance=tolerance, C=leaf(M, N, dtype=dtype, place=place), at=at.to(place))


def dropped(x, p=0.25, seed=7):
    return x * torch.from_numpy(generator.kept(x.shape, p, seed)).to(x.device) / (1 - p)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("dropout(accum + bias, 0.25, seed) + C", lambda x, bias, C, seed: dropped(x + bias) + C),
        ("gelu(dropout(permute(accum, (1, 0))[1::2], 0.25, seed))", lambda x, seed: F.gelu(dropped(x.T[1::2]))),
        ("sum(dropout(accum, 0.25, seed), dim=0) * dropout(bias, 0.25, seed + 1)",
         lambda x, bias, seed: dropped(x).sum(0) * dropped(bias, seed=8)),
        ("accum * uniform(seed)", lambda x, seed: x * torch.from_numpy(generator.uniform((M, N), 7)).to(x.device)),
        ("dropout(accum, 1, seed) + accum", lambda x, seed: x),
    ],
)  # fmt: skip
@pytest.mark.parametrize("on_host", [False, True])
def test_the_backward_draws_the_same_numbers(place, text, formula, on_host):
    check(text, formula, place=place, seed=7 if on_host else torch.tensor(7, device=place))


def test_dropout_saves_no_mask():
    a, b, saved = leaf(M, K), leaf(K, N), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape) or x, lambda x: x):
        epigemm.gemm(a, b, "dropout(accum + bias, p, seed)", bias=leaf(N), p=0.1, seed=torch.tensor(7))
    assert () in saved and (M, N) not in saved


@pytest.mark.parametrize("first", ["accum", "cast(accum, bf16)"])
@pytest.mark.parametrize(
    "chosen",
    [
        "take(t, argmax(accum, dim=-1), 0)",
        "where(argmax(accum, dim=-1, keepdim=True) == col_index(), t, 0)",
        "where(accum > 256.25, t, 0)",
        "t * (accum == max(accum))",
        "t * (ceil(accum) - 256)",
        "t * sign(accum - 256)",
        "t * (cast(2 * accum, i32) - 512)",
    ],
)
def test_a_rounded_output_does_not_change_what_the_forward_chose(first, chosen):
    """The sums are 256 and 256.5, which are one number in bf16."""
    a, b = torch.ones(1, 2).bfloat16(), torch.tensor([[256, 256], [0, 0.5]]).bfloat16()
    t = torch.tensor([10.0, 20.0], requires_grad=True)
    total = epigemm.gemm(a, b, f"return {first}, {chosen}", t=t)[1].sum()
    assert total == 20 and torch.autograd.grad(total, t)[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "branch",
    [
        "max(accum, dim=-1)",
        "amax(accum, dim=-1)",
        "-amin(-accum, dim=-1)",
        "maximum(accum, 256.25)",
        "clamp(accum, 256.25, 300)",
        "leaky_relu(accum - 256.25, 0) * accum / accum",
        "(abs(accum - 256.25) + accum) / 2",
    ],
)
def test_a_rounded_output_does_not_change_the_branch_that_a_gradient_takes(branch):
    a, b = torch.ones(1, 2).bfloat16(), torch.tensor([[256, 256], [0, 0.5]]).bfloat16().requires_grad_()
    total = epigemm.gemm(a, b, f"return accum, {branch}")[1].sum()
    torch.testing.assert_close(torch.autograd.grad(total, b)[0], torch.tensor([[0, 1], [0, 1]]).bfloat16())


def test_rows_from_an_input_are_joined():
    check("concat([extra, accum, extra], 0)", lambda x, extra: torch.cat([extra, x, extra]))


@pytest.mark.parametrize("text", COMMON_PROGRAMS | PROGRAMS)
def test_texts_derived_for_one_size_serve_others(monkeypatch, text):
    from epigemm._torch import recipe

    def example(arguments):
        sizes = {7: M, 2: 3}
        return tuple(
            (dtype, tuple(sizes.get(n, n) for n in shape), *rest) for dtype, shape, *rest in outline(arguments)
        )

    outline = recipe.outline
    monkeypatch.setattr(recipe, "outline", example)
    monkeypatch.setattr(recipe, "_known", {})
    inputs = {"row": leaf(7, 1), "C": leaf(7, N)}
    named = {name: x for name, x in inputs.items() if re.search(rf"\b{name}\b", text)}
    check(text, (COMMON_PROGRAMS | PROGRAMS)[text], leaf(2, 7, K), **named)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 4, 5), (4, 1, 1), (1, 1, 1), (0, 4, 5), (3, 0, 5), (70, 9, 1100)])
def test_edge_sizes(m, k, n):
    check(
        "softmax(accum * row + bias, -1) + C[::-1]",
        lambda x, row, bias, C: (x * row + bias).softmax(-1) + C.flip(0),
        leaf(m, k),
        leaf(k, n),
        row=leaf(m, 1),
        bias=leaf(n),
        C=leaf(m, n),
    )


# ---- Operands and types ----


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((2, 3), ()), ((), (3,)), ((3,), (3,)), ((2, 1), (3,)), ((1,), (2, 3)), ((3,), (1, 1))]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_batches_broadcast(of_a, of_b, transposed):
    a, b = (leaf(*of_a, K, M).mT, leaf(*of_b, N, K).mT) if transposed else (leaf(*of_a, M, K), leaf(*of_b, K, N))
    check("tanh(accum * bias)", lambda x, bias: (x * bias).tanh(), a, b)


def test_a_half_precision_layer(place):
    x, weight, bias = (leaf(*shape, dtype=torch.bfloat16, place=place) for shape in [(2, 100, 64), (136, 64), (136,)])
    check("gelu(accum / 8 + bias)", lambda x, bias: F.gelu(x / 8 + bias), x, weight.T, tolerance=1e-2, bias=bias)


def test_inputs_of_any_floating_type_and_numbers(place):
    inputs = {"bias": leaf(N, dtype=torch.float64, place=place), "C": leaf(M, N, dtype=torch.float16, place=place)}
    check(
        "accum * bias * s * alpha + C * mask",
        lambda x, bias, s, alpha, C, mask: x * bias * s * alpha + C * mask,
        place=place,
        tolerance=1e-3,
        s=leaf(),
        alpha=0.5,
        mask=torch.rand(M, N, device=place) > 0.5,
        **inputs,
    )


def test_the_scales_of_an_fp8_product():
    a, b = (leaf(*shape, dtype=torch.float8_e4m3fn).detach() for shape in [(M, K), (K, N)])
    check("accum * row * bias", lambda x, row, bias: x * row * bias, a, b, tolerance=1e-2)


def test_the_scales_of_an_integer_product():
    a, b = torch.randint(-8, 8, (M, K), dtype=torch.int8), torch.randint(-8, 8, (K, N), dtype=torch.int8)
    check("accum * row * bias", lambda x, row, bias: x * row * bias, a, b)
    packed = epigemm.int4(torch.from_numpy(epigemm.pack_int4(b.T.numpy()))).T
    compare(lambda a, _, s: epigemm.gemm(a, packed, "accum * s", s=s), lambda x, s: x * s, a, b, s=leaf(N))


@pytest.mark.parametrize("only", ["a", "b", "bias"])
def test_one_gradient_alone(only):
    given = {"a": leaf(M, K), "b": leaf(K, N), "bias": leaf(N)}
    given = {name: x if name == only else x.detach() for name, x in given.items()}
    check("silu(accum + bias)", lambda x, bias: F.silu(x + bias), **given)


@pytest.mark.parametrize("dtype", ["bf16", "e4m3", "i8"])
def test_cast_passes_gradients_through(dtype):
    C = leaf(M, N)
    epigemm.gemm(torch.ones(M, K), torch.ones(K, N), f"cast(accum + C, {dtype}) * 3.0", C=C).sum().backward()
    assert torch.equal(C.grad, torch.full((M, N), 3.0))


def test_stop_gradient_lets_a_backward_pass_quantize():
    a, b = leaf(M, K), leaf(K, N)
    text = "q, scale = quantize(stop_gradient(accum), e4m3); return q, scale, accum + q * scale"
    q, scale, plain = epigemm.gemm(a, b, text)
    assert [x.requires_grad for x in (q, scale, plain)] == [False, False, True]
    plain.sum().backward()
    torch.testing.assert_close(a.grad, b.detach().sum(1).expand(M, K))


def test_an_unused_output_adds_nothing():
    a, b, C = leaf(M, K), leaf(K, N), torch.zeros(M, N, requires_grad=True)
    used, _ = epigemm.gemm(a, b, "accum + C, sqrt(C) * accum", C=C)
    used.sum().backward()
    assert torch.equal(C.grad, torch.ones(M, N))


# ---- What is saved ----


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("accum + bias + C", []),
        ("accum * 2 + sum(C)", []),
        ("accum * mask", ["mask"]),
        ("relu(accum + bias)", ["output"]),
        ("cast(sigmoid(accum * 2 + C), f32)", ["output"]),
        ("cast(sigmoid(accum), f16)", [torch.float32]),
        ("x = cast(accum + bias, f16); return x, sin(x)", ["output"]),
        ("softmax(accum, -1)", ["output"]),
        ("x = accum + bias; return x, gelu(x)", ["output"]),
        ("gelu(accum + bias) + C", ["bias", torch.float32]),
        ("accum * bias", ["bias", torch.float32]),
        ("gelu(cast(accum + bias, bf16))", [torch.bfloat16]),
        ("logsumexp(accum, dim=-1)", ["output", torch.float32]),
    ],
)
def test_only_what_the_backward_needs_is_saved(text, expected):
    given = {"a": leaf(M, K), "b": leaf(K, N), "bias": leaf(N), "C": leaf(M, N), "mask": torch.rand(M, N)}
    given = {name: x for name, x in given.items() if name in ("a", "b", *re.findall(r"\w+", text))}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        outputs = as_tuple(epigemm.gemm(epilogue=text, **given))
    names = {x.data_ptr(): name for name, x in given.items()} | {x.data_ptr(): "output" for x in outputs}
    assert [names.get(x.data_ptr(), x.dtype) for x in saved] == ["a", "b", *expected]


def test_the_backward_is_our_kernels_alone():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if not operator.is_view and "empty" not in str(operator):
                computed.append(str(operator))
            return operator(*args, **kwargs or {})

    x, weight, bias = leaf(2, M, K), leaf(N, K), leaf(N)
    for text, launches in [("accum", 2), ("gelu(accum + bias)", 3)]:
        output = epigemm.gemm(x, weight.T, f"lambda accum, bias: {text}", bias=bias)
        seed, computed = torch.ones_like(output), []
        with Recorder():
            gradients = torch.autograd.grad(output, (x, weight, bias), seed, allow_unused=True)
        assert computed == ["epigemm.gemm.default"] * launches
        assert gradients[1].is_contiguous()


# ---- The interface ----


def test_a_function_with_captured_parameters_and_a_plan():
    def run(a, b, bias):
        return epigemm.gemm(a, b, lambda accum: F.layer_norm(accum, (N,), bias=bias))

    a, b, bias = leaf(M, K), leaf(K, N), leaf(N)
    compare(run, lambda x, bias: F.layer_norm(x, (N,)) + bias, a, b, bias=bias)
    kernel = epigemm.plan(a, b).kernel
    plan = epigemm.plan(a, b, "silu(accum + bias)", bias=bias, options={"allow": f"^{kernel}$", "precise": True})
    compare(plan, lambda x, bias: F.silu(x + bias), a, b, bias=bias)


def test_what_cannot_be_differentiated_is_refused():
    a, b = leaf(M, K), leaf(K, N)
    with pytest.raises(epigemm.Error, match="out cannot be used where an argument requires a gradient"):
        epigemm.gemm(a, b, out=torch.empty(M, N))
    with pytest.raises(epigemm.Error, match="b is a ndarray"):
        epigemm.gemm(a, b.detach().numpy())
    with pytest.raises(epigemm.Error, match="no operation 'gleu'"):
        epigemm.gemm(a, b, "gleu(accum)")
    with pytest.raises(epigemm.Error, match="no second derivative"):
        torch.autograd.grad(epigemm.gemm(a, b, "tanh(accum)").sum(), a, create_graph=True)


def test_changing_a_saved_tensor_is_noticed():
    output = epigemm.gemm(leaf(M, K), leaf(K, N), "tanh(accum)")
    output += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
