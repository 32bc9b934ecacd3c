"""torch.func and forward-mode AD: right, or refused by name. The operator itself is held to the same."""

import itertools

import pytest

import epigemm
from epigemm._problem import Declaration

torch = pytest.importorskip("torch")
func, F = torch.func, torch.nn.functional

from torch.autograd import forward_ad  # noqa: E402

# It counts an axis from the left, and reduces them all.
TEXT = "x = gelu(accum + bias); return x * max(x, dim=0, keepdim=True) / sum(x * x)"
PROBLEM = Declaration(TEXT, ("bias",)).text()


def formula(accum, bias):
    x = F.gelu(accum + bias)
    return x * x.amax(0, keepdim=True) / (x * x).sum() * (accum.shape[0] / 4)


WAYS = {
    "text": lambda a, b, bias: epigemm.gemm(a, b, TEXT, bias=bias),
    "function": lambda a, b, bias: epigemm.gemm(a, b, formula, bias=bias),
    "capture": lambda a, b, bias: epigemm.gemm(a, b, lambda accum: formula(accum, bias)),
    "operator": lambda *tensors: torch.ops.epigemm.gemm(tensors, [0], PROBLEM)[0],
}


@pytest.fixture(params=WAYS)
def ours(request):
    torch.manual_seed(0)
    return WAYS[request.param]


def exact(a, b, bias):
    return formula(a.double() @ b.double(), bias.double()).float()


def arguments(batched=(None, None, None), size=3):
    shapes = [[4, 6], [6, 5], [5]]
    return [torch.randn(s if d is None else [*s[:d], size, *s[d:]]) for s, d in zip(shapes, batched, strict=True)]


def loss(function):
    return lambda *given: function(*given).sin().sum()


def with_backward(function):
    def run(*given):
        leaves = [x.detach().requires_grad_() for x in given]
        return torch.autograd.grad(loss(function)(*leaves), leaves)

    return run


def agree(transform, ours, given):
    torch.testing.assert_close(transform(ours)(*given), transform(exact)(*given), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        with_backward,
        func.functionalize,
        lambda f: func.grad(loss(f), (0, 1, 2)),
        lambda f: func.grad(loss(f), 2),
        lambda f: func.jacrev(f, (0, 2)),
        lambda f: lambda *given: func.vjp(f, *given)[1](torch.ones(4, 5)),
        lambda f: func.grad(lambda a, b, bias: (a * f(a.detach(), b, bias).sum()).sum()),
    ],
    ids=["backward", "functionalize", "grad", "grad of an input", "jacrev", "vjp", "constant"],
)
def test_reverse_mode(ours, transform):
    agree(transform, ours, arguments())


def test_vmap_over_any_arguments(ours):
    for axes in list(itertools.product([None, 0, 1], repeat=3))[1::2]:
        given = arguments(axes)
        agree(lambda f, axes=axes: func.vmap(f, axes), ours, given)
        agree(lambda f, axes=axes: func.vmap(func.grad(loss(f), (0, 1, 2)), axes), ours, given)
        agree(lambda f, axes=axes: func.grad(loss(func.vmap(f, axes)), (0, 1, 2)), ours, given)
        agree(lambda f, axes=axes: with_backward(func.vmap(f, axes)), ours, given)


def test_nested_and_empty_batches(ours):
    a, b, bias = arguments((0, 0, None))
    agree(lambda f: func.vmap(func.vmap(f, (0, None, None)), (None, 0, None)), ours, (a, b, bias))
    assert func.vmap(ours, (0, None, None))(a[:0], b[0], bias).shape == (0, 4, 5)


def test_an_outer_transform_keeps_its_gradient(ours):
    def nested(f):
        return func.grad(lambda a, b, bias: func.grad(lambda c: (c * f(a, b, bias)).square().sum())(torch.ones(())))

    agree(nested, ours, arguments())


def test_a_function_keeps_its_own_gradient_under_vmap():
    def function(accum):
        with torch.no_grad():
            scale = accum.abs().amax()
        return accum.clamp_min(0) / scale

    a, b, _ = arguments((0, None, None))
    ways = (lambda a, b: epigemm.gemm(a, b, function), lambda a, b: function(a @ b))
    torch.testing.assert_close(*(with_backward(func.vmap(way, (0, None)))(a, b) for way in ways))


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("index", range(3))
def test_forward_mode_is_refused(ours, index, grad_mode):
    given = arguments()
    with grad_mode(), pytest.raises(epigemm.Error, match="no forward-mode derivative"):
        func.jacfwd(ours, index)(*given)
    with grad_mode(), forward_ad.dual_level():
        torch.testing.assert_close(ours(*given), exact(*given))
        given[index] = forward_ad.make_dual(given[index], torch.ones_like(given[index]))
        with pytest.raises(epigemm.Error, match="no forward-mode derivative"):
            ours(*given)


def test_second_derivatives_are_refused(ours):
    a, b, bias = arguments()
    for inner, outer in itertools.product(range(3), repeat=2):
        with pytest.raises(epigemm.Error, match="no second derivative"):
            func.grad(loss(func.grad(lambda *given: ours(*given).sum(), inner)), outer)(a, b, bias)
    with pytest.raises(epigemm.Error, match="no second derivative"):
        func.grad(loss(ours))(a, b.requires_grad_(), bias).sum().backward()
    with pytest.raises(epigemm.Error, match="no forward-mode derivative"):
        func.hessian(loss(ours))(a, b, bias)


def test_a_gradient_through_scaled_weights():
    weights = epigemm.quantize_blocks(torch.randn(8, 32), "i4", (1, 32))
    gradient = func.grad(lambda a: epigemm.gemm(a, weights.T).sum())(torch.randn(4, 32))
    torch.testing.assert_close(gradient, epigemm.dequantize(weights).sum(0).expand(4, 32))


def test_missing_gradients_are_refused():
    a, fp8 = torch.randn(4, 32).bfloat16(), torch.ones(32, 8).to(torch.float8_e4m3fn)
    for function, message in [
        (lambda a: epigemm.gemm(a, epigemm.scaled(fp8, a[:1, :8], block=(32, 1))), "scaled operands"),
        (lambda a: epigemm.gemm(a.to(fp8.dtype), fp8), "FP8"),
        (lambda a: epigemm.gemm(a, a.T, out=torch.empty(4, 4)), "out cannot be used"),
        (lambda a: epigemm.quantize_activations(a, "i8")[1], "quantize_activations has no gradient"),
    ]:
        with pytest.raises(epigemm.Error, match=message):
            func.grad(loss(function))(a)


def test_the_operator_keeps_its_gradient_when_compiled(fresh_compiler):
    compiled = torch.compile(WAYS["operator"], backend="aot_eager", fullgraph=True)
    agree(with_backward, compiled, arguments())
