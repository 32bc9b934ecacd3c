"""Graphs whose results hang on last bits: values compared with their own maxima, and guards against overflow."""

import functools

import pytest

import epigemm
from compiling import FORCE, PLACES, WithoutCodegen, assert_close, random, run, torch

F = torch.nn.functional
pytestmark = [pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]

recomputed = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)

POOLS = [
    lambda x, w: F.gelu(x @ w).amax(1),
    lambda x, w: (x @ w).tanh().amin(-1),
    lambda x, w: F.silu(x @ w).max(),
    lambda x, w: F.gelu(x @ w, approximate="tanh").float().amax((0, 1)),
    lambda x, w: torch.linalg.vector_norm(F.silu(x @ w) / 3, torch.inf, -1),
    lambda x, w: recomputed(lambda: F.gelu(x @ w).amax(1)),
    lambda x, w: recomputed(lambda: F.gelu(x @ w)).amax(1),
    # Inductor computes this maximum, and the elements would be recomputed in the epilogue of a gradient's product.
    lambda x, w: F.gelu(x * w[0]).amax(1, keepdim=True) + F.gelu(x * w[0]) @ w,
]


def exact_operands(place, dtype, count):
    """Their products are the same in any order of summation, so no two kernels differ about ties."""
    x, *weights = ((torch.randn(shape) * 4).round() / 8 for shape in [(2, 10, 32), *[(32, 32)] * count])
    return [each.to(place, dtype).requires_grad_() for each in (x, *(w / 2 for w in weights))]


def pools(x, *weights):
    return sum(pool(x, w).float().sum() for pool, w in zip(POOLS, weights, strict=True))


def gradients(function, *operands):
    return [x.cpu() for x in torch.autograd.grad(function(*operands).sum(), operands)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2**-5)])
def test_a_maximum_after_an_activation_has_eagers_gradient(place, dtype, tolerance):
    backend, operands = WithoutCodegen(), exact_operands(place, dtype, len(POOLS))
    assert_close(gradients(backend.compile(pools), *operands), gradients(pools, *operands), tolerance)
    assert backend.other_products == []
    assert sum(text.count(" gelu(") for text in backend.epilogues) >= 3


def test_inductors_backward_finds_a_16_bit_maximum(place):
    operands = exact_operands(place, torch.bfloat16, 1)
    got, code = run(gradients, torch.compile(POOLS[0], backend="epigemm", options=FORCE), *operands)
    assert_close(got, gradients(POOLS[0], *operands), 2**-6)
    code.assert_ours(3, kernels=True)


def test_a_checkpoint_around_a_maximum_saves_no_activation(place):
    saved = []
    x, w = exact_operands(place, torch.float32, 1)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()) or x, lambda x: x):
        WithoutCodegen().compile(POOLS[5])(x, w)
    assert set(saved) == {x.data_ptr(), w.data_ptr()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_value_equals_its_own_maximum(place, dtype):
    def found(x, w):
        y, z = F.gelu(x @ w), (x @ -w).sigmoid() * 3
        wide = (x @ w.flip(1)).float()
        return (
            (y == y.amax(1, keepdim=True)).any(1),
            (z.float() >= z.float().amax()).any(),
            (F.silu(x @ w.T) == F.silu(x @ w.T).amax(1, True)).any(1),
            (wide - wide.amin(0) == 0).any(0),
        )

    backend = WithoutCodegen()
    masks = backend.compile(found)(
        random(2, 10, 32, place=place, dtype=dtype), random(32, 32, place=place, dtype=dtype)
    )
    assert [bool(mask.all()) for mask in masks] == [True] * 4
    assert backend.products == 4


@pytest.mark.parametrize(("dtype", "scale", "fused"), [(torch.float32, 1e9, True), (torch.float16, 1, False)])
def test_the_backward_of_a_softmax_sees_the_values_whose_maximum_it_subtracts(place, dtype, scale, fused):
    def expectation(x, w):
        return (((x @ w).sin() * scale + 0.3).softmax(-1) * x).sum(-1)

    backend, operands = WithoutCodegen(), exact_operands(place, dtype, 1)
    assert_close(gradients(backend.compile(expectation), *operands), gradients(expectation, *operands), 2**-7)
    assert backend.other_products == []
    assert (" sin(" in backend.epilogues[0]) == fused


GUARDS = [
    torch.nan_to_num,
    lambda y: y.float().abs().amax().isfinite(),
    lambda y: y.float(),
    lambda y: y * 0.25,
    lambda y: (y * 0.25).isinf(),
    lambda y: y.clamp(min=0) == torch.inf,
    lambda y: y.argmax(-1),
    lambda y: y.sum(-1, dtype=torch.float32),
    lambda y: torch.nan_to_num(y.clamp(-6e4, 6e4) * 2),
    lambda y: (y.clamp(-6e4, 6e4) + 3e4).float(),
    lambda y: (y.clamp(-6e4, 6e4).float() * 2).half().isinf(),
]


def test_every_reader_sees_an_overflow_of_f16(place):
    def guarded(a, weights):
        return [guard(a @ b) for guard, b in zip(GUARDS, weights, strict=True)]

    a = torch.full((8, 16), 64.0, device=place).half()
    b = torch.tensor([1, 40, 63.96875, 64, 70, 80, -80, 0], device=place).half().expand(16, 8)
    weights = [b.clone() for _ in GUARDS]
    backend = WithoutCodegen()
    torch.testing.assert_close(
        backend.compile(guarded)(a, weights), guarded(a, weights), rtol=0, atol=0, equal_nan=True
    )
    assert backend.products == len(GUARDS)


def test_a_stored_value_and_its_statistics_agree(place):
    def stored(a, b):
        y = a @ b
        return y, y.float().amax(-1), y.float()

    backend = WithoutCodegen()
    y, largest, wide = backend.compile(stored)(random(8, 32, place=place), random(32, 24, place=place))
    assert torch.equal(wide, y.float())
    assert torch.equal(largest, wide.amax(-1))
    assert len(backend.epilogues) == 1


def test_smooth_bf16_arithmetic_is_rounded_only_when_stored(place):
    def layer(x, w, residual):
        y = x @ w
        return y, F.gelu(y) * 0.3 + residual

    backend = WithoutCodegen()
    backend.compile(layer)(*(random(16, 16, place=place) for _ in range(3)))
    (epilogue,) = backend.epilogues
    assert " gelu(accum)" in epilogue
    assert epilogue.count("cast(") == 2


def test_a_joint_pass_in_place_of_ours_leaves_every_product(place, caplog):
    config = torch._inductor.config
    with config.patch(config.get_config_copy()):
        epigemm.enable_in_inductor({"force": True})
        compiled = torch.compile(torch.mm, options={"joint_custom_post_pass": lambda graph: None})
        _, code = run(compiled, random(8, 16, place=place), random(16, 16, place=place))
    assert code.specs == []
    assert "set joint_custom_post_pass before" in caplog.text
