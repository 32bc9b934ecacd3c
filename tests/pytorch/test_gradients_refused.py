"""Every gradient is right or refused by name, whatever the types, and inference runs with grad mode on."""

import itertools

import pytest

import epigemm
from gradients import compare, leaf

torch = pytest.importorskip("torch")

M, K, N = 10, 63, 12
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
INTEGERS = {"i8": (-128, 127), "u8": (0, 255), "i4": (-8, 7), "u4": (0, 15)}
PAIRS = [
    *((name, name) for name in FLOATS),
    *itertools.product(FP8, FP8),
    *itertools.product(("f16", "bf16"), INTEGERS),
    *[("f16", "e5m2"), ("bf16", "e4m3"), ("f32", "e4m3"), ("f32", "i4"), ("f32", "u8"), ("e4m3", "u4")],
    ("i8", "i8"),
    ("i8", "i4"),
]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(params=["eager", "aot_eager"])
def wrap(request):
    if request.param == "eager":
        return lambda function: function
    return lambda function: torch.compile(function, backend=request.param, fullgraph=True)


def make(name, *shape):
    """An argument, and its values in float64. The last two axes of 4-bit weights are K and N."""
    if name not in INTEGERS:
        x = torch.randn(shape).to((FLOATS | FP8)[name])
        return x, x.double()
    low, high = INTEGERS[name]
    values = torch.randint(low, high + 1, shape)
    if name in ("i4", "u4"):
        view = epigemm.int4 if name == "i4" else epigemm.uint4
        return view(epigemm.pack_int4(values.mT), shape[-2]).T, values.double()
    return values.to(torch.int8 if name == "i8" else torch.uint8), values.double()


def assert_right(ours, exact, tolerance=2e-2):
    assert exact.abs().max() > 0
    torch.testing.assert_close(ours.double(), exact, rtol=tolerance, atol=tolerance * exact.abs().max().item())


def product(a, b, s):
    return epigemm.gemm(a, b, "accum * s", s=s, out_dtype="f32")


@pytest.mark.parametrize("s_type", ["f32", "e4m3"])
@pytest.mark.parametrize(("a_type", "b_type"), PAIRS)
def test_each_gradient_is_right_or_refused(a_type, b_type, s_type):
    types = {"a": a_type, "b": b_type, "s": s_type}
    floating = [name for name in types if types[name] not in INTEGERS]
    for count, (of_a, of_b) in itertools.product((1, 2, 3), [((M, K), (K, N)), ((K,), (2, K, N))]):
        for tracked in itertools.combinations(floating, count):
            made = {"a": make(a_type, *of_a), "b": make(b_type, *of_b), "s": make(s_type, N)}
            ours, exact = ({name: pair[i] for name, pair in made.items()} for i in range(2))
            for name in tracked:
                ours[name].requires_grad_(), exact[name].requires_grad_()
            result, expected = product(**ours), exact["a"] @ exact["b"] * exact["s"]
            assert_right(result, expected)
            seed = torch.randn(result.shape) / 100
            for name in tracked:
                if types[name] in FP8:
                    with pytest.raises(epigemm.Error, match=f"{name} is {types[name]}.*underflow"):
                        torch.autograd.grad(result, ours[name], seed, retain_graph=True)
                    continue
                (gradient,) = torch.autograd.grad(result, ours[name], seed, retain_graph=True)
                assert_right(gradient, *torch.autograd.grad(expected, exact[name], seed.double(), retain_graph=True))


@pytest.mark.parametrize("b_type", ["i4", "u4"])
def test_4_bit_weights_under_compile(b_type):
    run = torch.compile(product, backend="aot_eager", fullgraph=True)
    (a, _), (b, exact), s = make("f16", M, K), make(b_type, K, N), torch.rand(N)
    run(a.requires_grad_(), b, s).sum().backward()
    assert_right(a.grad, (exact @ s.double()).expand(M, K), 2e-3)


def test_pytorchs_own_fp4_and_e8m0(wrap):
    """Code 3 is 1.5 and code 12 is -2."""
    packed = torch.full((N, 32), 0xC3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    a, scale = torch.randn(M, 64), 2.0 ** torch.randint(-9, 9, (N, 2))
    b = epigemm.scaled(epigemm.e2m1(packed), scale.to(torch.float8_e8m0fnu), block=(1, 32)).T
    exact = torch.tensor([1.5, -2]).repeat(32) * scale.repeat_interleave(32, 1)
    assert_right(wrap(lambda a: epigemm.gemm(a, b, lambda accum: accum + 1))(a), (a @ exact.T + 1).double(), 1e-5)
    with pytest.raises(epigemm.Error, match=r"epigemm\.e2m1\(packed\)"):
        epigemm.gemm(a, packed.T)


def test_weights_packed_in_signed_bytes():
    (a, _), (b, exact) = make("f16", M, K), make("u4", K, N)
    epigemm.gemm(a.requires_grad_(), epigemm.uint4(b.packed.view(torch.int8), K).T).sum().backward()
    assert torch.equal(a.grad.double(), exact.sum(1).expand(M, K))


@pytest.mark.parametrize(("size", "factor", "seed"), [(2e3, 1e-5, 1e-4), (1e-3, 3e3, 1e3), (1, 0, 1)])
@pytest.mark.parametrize("text", ["accum * s", "tanh(accum * 1e-9) * 1e9 * s"])
def test_the_gradient_of_an_f16_accum_may_lie_outside_f16(text, size, factor, seed):
    """Those of a and b lie inside."""
    a, b = leaf(2, M, K, dtype=torch.float16, scale=size), leaf(K, N, dtype=torch.float16, scale=size)
    seeds = torch.randn(2, M, N) * seed
    epigemm.gemm(a, b, text, s=factor, out_dtype="f32", options={"precise": True}).backward(seeds)
    wide_a, wide_b = (x.detach().double().requires_grad_() for x in (a, b))
    accum = wide_a @ wide_b
    ((accum if text == "accum * s" else (accum * 1e-9).tanh() * 1e9) * factor).backward(seeds.double())
    for ours, exact in [(a.grad, wide_a.grad), (b.grad, wide_b.grad)]:
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-2 * exact.abs().max().item())


@pytest.mark.gpu
@pytest.mark.parametrize("b_type", ["f16", "i4", "u4"])
def test_a_small_factor_on_a_gpu(b_type):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    (a, _), (b, exact), s = make("f16", M, K), make(b_type, K, 4096), torch.rand(4096) * 1e-4
    b = b.cuda() if b_type == "f16" else epigemm.Int4(b.packed.cuda(), *b._parts[1:])
    a, seeds = a.cuda().requires_grad_(), torch.randn(M, 4096) * 1e-2
    product(a, b, s.cuda()).backward(seeds.cuda())
    assert_right(a.grad.cpu(), (seeds * s).double() @ exact.T, 2e-3)


def test_an_infinite_f16_gradient_stays_in_its_row():
    a, b, seeds = leaf(M, K, dtype=torch.float16), torch.ones(K, N).half(), torch.ones(M, N)
    seeds[0, 0] = torch.inf
    epigemm.gemm(a, b, "accum * 2", out_dtype="f32").backward(seeds)
    assert a.grad[0].isinf().all()
    assert torch.equal(a.grad[1:], torch.full((M - 1, K), 2.0 * N).half())


@pytest.mark.parametrize(("of_a", "of_b"), [((K,), (3, K, N)), ((3, M, K), (K,)), ((K,), (K,))])
def test_vectors(wrap, of_a, of_b):
    run = wrap(lambda a, b, s: epigemm.gemm(a, b, "tanh(accum * s / 8)", s=s))
    compare(run, lambda x, s: (x * s / 8).tanh(), leaf(*of_a), leaf(*of_b), s=leaf())


# ---- What has no gradient. Each function has a residual, so that a cut would leave a plausible gradient. ----

K32 = 64
W = torch.randn(K32, K32, generator=torch.Generator().manual_seed(0))


def through_activations(x, dtype):
    q, sa = epigemm.quantize_activations(x, dtype)
    return epigemm.gemm(q, W.to(q.dtype), "accum * sa + x", sa=sa, x=x)


def through_weights(x):
    q, sb = epigemm.quantize_weights(x, "i8")
    return epigemm.gemm(W.bfloat16(), q.T, "accum * sb + x", sb=sb, x=x)


def through_blocks(x):
    return epigemm.gemm(W.bfloat16(), epigemm.quantize_blocks(x, "i8", (1, 32)).T) + x


CUTS = {
    "activations-i8": (lambda x: through_activations(x, "i8"), "quantize_activations"),
    "activations-e4m3": (lambda x: through_activations(x, "e4m3"), "a is e4m3.*a quantising function"),
    "weights": (through_weights, "quantize_weights"),
    "blocks": (through_blocks, "scaled operands"),
    "scales-of-blocks": (lambda x: epigemm.quantize_blocks(x, "e4m3", (1, None)).scale + x, "quantize_blocks"),
    "dequantize": (lambda x: epigemm.dequantize(epigemm.scaled(W.char(), x[:, :2], block=(1, 32))) + x, "dequantize"),
    "quantize": (lambda x: epigemm.gemm(x, W, "q, s = quantize(accum, i8); q * s + accum"), "through quantize"),
    "fp8-output": (lambda x: epigemm.gemm(x, W, out_dtype="e5m2").float() + x, "e5m2.*underflow"),
    "fp8-operand": (lambda x: epigemm.gemm(x.to(FP8["e4m3"]), W.to(FP8["e4m3"])) + x, "a is e4m3.*underflow"),
}


@pytest.mark.parametrize("name", CUTS)
def test_the_forward_runs_and_the_backward_is_refused(wrap, name):
    function, message = CUTS[name]
    x = leaf(K32, K32)
    result = wrap(function)(x)
    assert torch.equal(result, function(x.detach()))
    result *= 2
    with pytest.raises(epigemm.Error, match=message):
        result.sum().backward()


def test_the_scales_of_a_checkpoint():
    words = torch.ones(K32, 1, dtype=torch.int32)
    weights = epigemm.from_awq(words, words[:2], leaf(2, 8), group_size=32)
    with pytest.raises(epigemm.Error, match="converting a checkpoint has no gradient"):
        weights.scale.sum().backward()


def test_inductor_keeps_a_refusal_in_the_backward(fresh_compiler):
    result = torch.compile(CUTS["quantize"][0], fullgraph=True)(leaf(K32, K32))
    with pytest.raises(epigemm.Error, match="through quantize"):
        result.sum().backward()


def test_an_unused_quantised_output_is_no_obstacle(wrap):
    run = wrap(lambda a, b: epigemm.gemm(a, b, "q, s = quantize(accum, e4m3); return q, s, tanh(accum / 8)")[2])
    compare(run, lambda x: (x / 8).tanh(), leaf(M, K), leaf(K, N))


@pytest.mark.parametrize("dtype", ["u4", "i8"])
def test_inference_on_a_quantised_parameter(wrap, dtype):
    w, x = torch.nn.Parameter(W.clone()), torch.randn(M, K32).bfloat16()

    def two_layers(x, weights):
        return epigemm.gemm(epigemm.gemm(x, weights.T, "relu(accum)"), weights.T)

    result = wrap(two_layers)(x, epigemm.quantize_blocks(w, dtype, (1, 32)))
    assert torch.equal(result, two_layers(x, epigemm.quantize_blocks(W, dtype, (1, 32))))
    with pytest.raises(epigemm.Error, match="scaled operands"):
        result.sum().backward()


@pytest.mark.parametrize(("is_view", "compiles"), [(False, False), (True, False), (False, True)])
def test_inference_into_out_on_a_quantised_parameter(is_view, compiles):
    def run(x, out):
        return epigemm.gemm(x, q.T, lambda accum: accum * sb, out=out)

    run = torch.compile(run, backend="aot_eager") if compiles else run
    q, sb = epigemm.quantize_weights(torch.nn.Parameter(W.clone()), "i8")
    x, out = torch.randn(M, K32).bfloat16(), torch.empty(2, M, K32)[1] if is_view else torch.empty(M, K32)
    for _ in range(2):
        assert run(x, out) is out
        assert torch.equal(out, product(x, q.T, sb.detach()))
    with pytest.raises(epigemm.Error, match="out cannot be used"):
        out.sum().backward()


def test_put_has_no_gradient_but_writes_a_cache_without_one(wrap):
    a, b, at, cache = (
        torch.randn(3, K, requires_grad=True),
        torch.randn(K, N),
        torch.tensor([4, 0, 2]),
        torch.zeros(M, N),
    )
    text = "put(cache, at, accum, 0)"
    with pytest.raises(Exception, match="would pass through put"):
        wrap(lambda a: epigemm.gemm(a, b, text, cache=cache, at=at))(a).sum().backward()
    with torch.no_grad():
        expected = cache.index_copy(0, at, a @ b)
        wrap(lambda a: epigemm.gemm(a, b, text, cache=cache, at=at, out=cache))(a)
    torch.testing.assert_close(cache, expected)


def test_other_outputs_beside_a_put_have_gradients(wrap):
    a, b, at, cache = (
        torch.randn(3, K, requires_grad=True),
        torch.randn(K, N),
        torch.tensor([4, 0, 2]),
        torch.zeros(M, N),
    )
    text = "return accum * accum, put(cache, at, stop_gradient(accum), 0)"
    square, written = wrap(lambda a: epigemm.gemm(a, b, text, cache=cache, at=at))(a)
    torch.testing.assert_close(written, cache.index_copy(0, at, a.detach() @ b))
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), a) for x in (square, (a @ b) ** 2)), rtol=1e-4, atol=1e-3)
