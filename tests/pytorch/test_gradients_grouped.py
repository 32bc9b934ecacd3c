"""Gradients of grouped products, against a loop over the groups in float64."""

import itertools

import pytest

import epigemm
from gradients import assert_gradients, leaf, run_calls_on

torch = pytest.importorskip("torch")
flop_counter = pytest.importorskip("torch.utils.flop_counter")
F = torch.nn.functional

M, K, N = 40, 24, 16
ENDS = {
    "even": [10, 20, 30, 40],
    "empty": [0, 17, 17, 40],
    "short": [5, 19, 31, 31],
    "disordered": [-3, 22, 9, 90],
    "unused": [0, 0, 0, 0],
    "one": [33],
}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def ranges(ends, length):
    clamped = [min(end, length) for end in itertools.accumulate(ends, max, initial=0)]
    return list(itertools.pairwise(clamped))


def product(a, b, ends):
    if b.ndim == 2:
        return torch.stack([a[:, low:high] @ b[low:high] for low, high in ranges(ends, len(b))])
    parts = [a[low:high] @ each for (low, high), each in zip(ranges(ends, len(a)), b, strict=True)]
    return F.pad(torch.cat(parts), (0, 0, 0, len(a) - sum(map(len, parts))))


def per_group(x, ends, accum):
    x = x.reshape(len(x), *[1] * (3 - x.ndim), *x.shape[1:])
    if accum.ndim == 3:
        return x
    groups = torch.full((len(accum),), len(ends) - 1)
    for group, (low, high) in enumerate(ranges(ends, len(accum))):
        groups[low:high] = group
    return x.expand(-1, len(accum), -1)[groups, torch.arange(len(accum))]


def check(epilogue, formula, ends, place="cpu", index=torch.int32, wrap=None, **given):
    """`formula` takes accum, per_group and the inputs."""
    offsets = torch.tensor(ends, dtype=index, device=place)

    def run(a, b, **inputs):
        return epigemm.gemm(a, b, epilogue, offsets=offsets, **inputs)

    def exact(a, b, **inputs):
        accum = product(a, b, ends)
        return formula(accum, lambda x: per_group(x, ends, accum), **inputs)

    assert_gradients(wrap(run) if wrap else run, exact, TOLERANCES[given["a"].dtype], **given)


def operands(along, groups=4, m=M, **settings):
    if along == "m":
        return {"a": leaf(m, K, scale=0.3, **settings), "b": leaf(groups, K, N, **settings)}
    return {"a": leaf(m, K, scale=0.3, **settings).T, "b": leaf(m, N, **settings)}


def expert(accum, per_group, gain, bias):
    return F.gelu(accum * per_group(gain) + per_group(bias))


EXPERT = "gelu(accum * per_group(gain) + per_group(bias))"


@pytest.mark.parametrize("along", "mk")
@pytest.mark.parametrize("name", ENDS)
def test_any_ends(along, name):
    groups = len(ENDS[name])
    inputs = {"gain": leaf(groups), "bias": leaf(groups, N)}
    check(EXPERT, expert, ENDS[name], **operands(along, groups), **inputs)


@pytest.mark.parametrize("along", "mk")
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("activation", ["identity", "silu"])
def test_types_and_transposed_weights(along, dtype, activation):
    given = operands(along, dtype=dtype)
    given["b"] = given["b"].mT.contiguous().mT
    function = F.silu if activation == "silu" else torch.positive
    text, formula = f"{activation}(accum + per_group(bias))", lambda x, per_group, bias: function(x + per_group(bias))
    check(text, formula, ENDS["short"], index=torch.int64, **given, bias=leaf(4, N, dtype=dtype))


@pytest.mark.parametrize("along", "mk")
@pytest.mark.parametrize("shape", ["G", "G1", "G11", "GN", "G1N", "GM1", "GMN"])
@pytest.mark.parametrize("used_alone", [False, True])
def test_each_shape_of_per_group(along, shape, used_alone):
    """It is read twice, and perhaps without per_group too."""
    sizes = {"G": 4, "1": 1, "N": N, "M": M if along == "m" else K}
    text = "tanh(accum * per_group(x)) + per_group(x)" + " * mean(x)" * used_alone

    def formula(accum, per_group, x):
        return (accum * per_group(x)).tanh() + per_group(x) * (x.mean() if used_alone else 1)

    check(text, formula, ENDS["short"], **operands(along), x=leaf(*map(sizes.get, shape)))


@pytest.mark.parametrize("trained", ["a", "b", "gain", "bias"])
def test_one_argument_alone(trained):
    given = {**operands("m"), "gain": leaf(4), "bias": leaf(4, N)}
    check(EXPERT, expert, ENDS["empty"], **{name: x.requires_grad_(name == trained) for name, x in given.items()})


@pytest.mark.parametrize("along", "mk")
@pytest.mark.parametrize("m", [0, 1])
def test_few_rows(along, m):
    check(EXPERT, expert, [0, 1, 1, 1], **operands(along, m=m), gain=leaf(4), bias=leaf(4, N))


def test_a_gate_with_a_narrower_bias_after_it_and_a_reduction():
    def function(accum, per_group, bias, shift, weight):
        gate, up = (accum + per_group(bias)).chunk(2, -1)
        return (F.silu(gate) * up + per_group(shift)) * weight, accum.square().sum(0)

    def traced(accum, bias, shift, weight):
        return function(accum, epigemm.per_group, bias, shift, weight)

    inputs = {"bias": leaf(4, N), "shift": leaf(4, N // 2), "weight": leaf(M, 1)}
    check(traced, function, ENDS["short"], **operands("m"), **inputs)


@pytest.mark.parametrize("along", "mk")
def test_parts_side_by_side(along):
    ends = torch.tensor(ENDS["short"])

    def run(a, b, c, d):
        return epigemm.gemm(a, [b, c, d], "x, y, z = chunk(accum, 3); silu(x) * y + z", offsets=ends)

    def exact(a, b, c, d):
        x, y, z = (product(a, each, ENDS["short"]) for each in (b, c, d))
        return F.silu(x) * y + z

    assert_gradients(run, exact, **operands(along), c=operands(along)["b"], d=operands(along)["b"])


def test_the_flops_are_those_of_the_products():
    """Three, and the bias's product with ones."""
    given, bias = operands("m"), leaf(4, N)
    with flop_counter.FlopCounterMode(display=False) as counter:
        text = "accum + per_group(bias)"
        epigemm.gemm(**given, epilogue=text, bias=bias, offsets=torch.tensor(ENDS["even"])).sum().backward()
    assert counter.get_total_flops() == 2 * M * N * (3 * K + 1)


def test_rows_past_the_last_end_reach_no_weight():
    a, b, seeds = leaf(M, K), leaf(4, K, N), torch.ones(M, N)
    a.data[31:], seeds[31:] = torch.nan, torch.inf
    epigemm.gemm(a, b, offsets=torch.tensor(ENDS["short"])).backward(seeds)
    assert torch.equal(a.grad[31:], torch.zeros(M - 31, K))
    assert torch.equal(b.grad[3], torch.zeros(K, N))
    torch.testing.assert_close(b.grad[2], a.detach()[19:31].sum(0)[:, None].expand(K, N))


def test_changed_offsets_are_noticed():
    ends = torch.tensor(ENDS["even"])
    result = epigemm.gemm(**operands("m"), offsets=ends)
    ends[0] = 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("along", "mk")
def test_one_compiled_graph_serves_any_rows(along):
    def run(a, b, gain, bias, ends):
        return epigemm.gemm(a, b, EXPERT, gain=gain, bias=bias, offsets=ends)

    def exact(a, b, gain, bias, ends):
        accum, ends = product(a, b, ends.long().tolist()), ends.long().tolist()
        return expert(accum, lambda x: per_group(x, ends, accum), gain, bias)

    run = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    for m, name in [(M, "short"), (57, "empty")]:
        given = {each: x.detach().requires_grad_() for each, x in operands(along, m=m).items()}
        with torch.compiler.set_stance("default" if m == M else "fail_on_recompile"):
            assert_gradients(run, exact, **given, gain=leaf(4), bias=leaf(4, N), ends=torch.tensor(ENDS[name]))


@pytest.mark.parametrize(("along", "rows"), [("m", ()), ("m", (M,)), ("k", ())], ids=["m", "m-by-row", "k"])
def test_on_each_device(device, monkeypatch, along, rows):
    plans = run_calls_on(device, monkeypatch)
    given = {**operands(along, dtype=torch.bfloat16), "gain": leaf(4), "bias": leaf(4, *rows, N)}
    check(EXPERT, expert, [0, 17, 17, 31], **given)
    forward, *_, of_a, of_b = plans
    family = {"cpu": "", "sm_90a": "wgmma"}.get(device.target, "mma")
    assert all(plan.kernel.startswith(device.prefix + family) for plan in (forward, of_a, of_b))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_under_the_back_end(place, fresh_compiler):
    def wrap(run):
        return torch.compile(run, backend="epigemm", fullgraph=True, options={"epigemm.force": True})

    inputs = {"gain": leaf(4, place=place), "bias": leaf(4, N, place=place)}
    check(EXPERT, expert, ENDS["short"], place, wrap=wrap, **operands("m", place=place), **inputs)
