"""Head splits, permutes, repeats and indexed stores, as the graph pass takes them into an epilogue."""

import functools
import random as seeded

import pytest

from compiling import FORCE, PLACES, WithoutCodegen, assert_close, check, random, run, torch, widened

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_compiler")

HEAD = 32


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture
def make(place):
    return functools.partial(random, place=place)


def heads(x, w):
    return F.linear(x, w).unflatten(-1, (-1, HEAD)).transpose(1, 2)


def halves(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def pairs(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2) * sin


def part(x, cos, sin):
    return torch.cat([halves(x[..., :16], cos[..., :16], sin[..., :16]), x[..., 16:]], -1)


def normed(x, cos, sin):
    return halves(F.rms_norm(x, (HEAD,), eps=1e-6), cos, sin)


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


@pytest.mark.parametrize(
    ("rotate", "length", "dynamic"),
    [
        (halves, 20, False),
        (halves, 20, True),
        (halves, 1, False),
        (pairs, 20, False),
        (part, 9, True),
        (normed, 20, False),
    ],
)
def test_q_k_and_v_are_one_call_with_nothing_after_it(make, rotate, length, dynamic):
    def project(x, wq, wk, wv, cos, sin):
        return rotate(heads(x, wq), cos, sin), repeated(rotate(heads(x, wk), cos, sin)), repeated(heads(x, wv))

    weights = [make(count * HEAD, 48, scale=0.2) for count in (4, 2, 2)]
    arguments = make(3, length, 48), *weights, make(3, 1, length, HEAD), make(length, HEAD)
    if dynamic:
        for x, axis in [(arguments[0], 0), (arguments[0], 1), (arguments[4], 0), (arguments[4], 2), (arguments[5], 0)]:
            torch._dynamo.maybe_mark_dynamic(x, axis)
    code = check(project, *arguments)
    code.assert_ours(3)
    assert len(code.specs) == 1


def random_view(draw, x):
    dim = draw.randrange(x.ndim)
    size = x.shape[dim]
    views = [
        lambda: x.permute(draw.sample(range(x.ndim), x.ndim)),
        lambda: x.unflatten(dim, (2, -1)) if size % 2 == 0 and x.ndim < 5 else x,
        lambda: x.flatten(dim, min(dim + 1, x.ndim - 1)),
        lambda: x.narrow(dim, size // 3, size - size // 3),
        lambda: x.select(dim, -1) if x.ndim > 2 else x,
        lambda: torch.cat([x * 2, x], dim),
        lambda: torch.stack([x, -x], dim) if x.ndim < 5 else x,
        lambda: x.contiguous(),
        lambda: x + x.amax(dim, keepdim=True),
        lambda: x + x.argmax(),
        lambda: x * torch.arange(size, dtype=x.dtype, device=x.device).view(-1, *[1] * (x.ndim - dim - 1)),
    ]
    return draw.choice(views)() + 1


@pytest.mark.parametrize("seed", range(4))
def test_random_views_keep_their_values_and_strides(make, seed):
    def viewed(x, weights):
        results = []
        for number, w in enumerate(weights):
            draw, y = seeded.Random(f"{seed} {number}"), F.linear(x, w)
            for _ in range(5):
                y = random_view(draw, y)
            results.append(y)
        return results

    x, *weights = ((make(*shape, dtype=torch.float32) * 2).round() for shape in [(2, 6, 8), *[(24, 8)] * 12])
    traced = torch.fx.experimental.proxy_tensor.make_fx(viewed)(x, weights)
    backend = WithoutCodegen()
    for got, wanted in zip(backend.compile(traced)(x, weights), viewed(x, weights), strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)
        assert [step for step, size in zip(got.stride(), got.shape, strict=True) if size > 1] == [
            step for step, size in zip(wanted.stride(), wanted.shape, strict=True) if size > 1
        ]
    assert (backend.products, backend.other_products) == (len(weights), [])


def decode(x, wq, wk, wv, cos, sin, keys, values, positions):
    q, k = (halves(heads(x, w), cos, sin) for w in (wq, wk))
    keys[:, :, positions] = k
    values[:, :, positions] = heads(x, wv)
    return q, keys.sum(2, dtype=torch.float32), values.sum(2, dtype=torch.float32)


def decoding_arguments(make, place, positions):
    weights = [make(count * HEAD, 48, scale=0.2) for count in (4, 2, 2)]
    tables, caches = [make(len(positions), HEAD) for _ in "cs"], [make(3, 2, 10, HEAD) for _ in "kv"]
    return make(3, len(positions), 48), *weights, *tables, *caches, torch.tensor(positions, device=place)


@pytest.mark.parametrize("positions", [[4], [7, -1, 0]])
def test_keys_and_values_go_straight_into_a_static_cache(make, place, positions):
    arguments = decoding_arguments(make, place, positions)
    exact = widened(arguments)
    got, code = run(torch.compile(decode, backend="epigemm", options=FORCE, fullgraph=True), *arguments)
    assert_close((got, arguments[-3:-1]), (decode(*exact), exact[-3:-1]), 2**-6)
    assert (code.text.count("epigemm.gemm"), code.text.count("put("), code.text.count("extern_kernels.")) == (1, 2, 0)
    assert "(3, 2, 10, 32)" not in "".join(line for line in code.text.split("\n") if "= empty_strided" in line)


def test_a_position_past_the_cache_is_still_an_error():
    """On a GPU the assertion would end the process's use of it."""
    compiled = torch.compile(decode, backend="epigemm", options=FORCE, fullgraph=True)
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(*decoding_arguments(random, "cpu", [10]))


def test_a_transposed_residual_joins_the_products_and_results_keep_their_strides(make):
    def layers(x, channels, v, w):
        first = channels.mT + x @ v
        hidden = first.relu().contiguous()
        return (first + hidden @ w).tanh().contiguous(), channels.mT * 2

    arguments = make(2, 12, 16), make(2, 24, 12), make(16, 24, scale=0.2), make(24, 24, scale=0.2)
    code = check(layers, *arguments, tolerance=2**-5)
    code.assert_ours(2, kernels=True)
    assert "tanh(" in code.epilogues[1]
    assert not any("permute(" in text for text in code.epilogues)
