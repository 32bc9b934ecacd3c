"""Scaled operands and groups at a model's size, on a real GPU, against float64 products computed there.

Values are small integers and scales are powers of two, so every sum is exact.
"""

import itertools

import pytest

import epigemm
from torch_arrays import random

pytestmark = [pytest.mark.gpu, pytest.mark.devices("sm_90a", "sm_89", "sm_80")]

GATE = "gate, up = chunk(accum, 2); quantize(silu(gate) * up, e4m3, block=128)"


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    yield module
    module.cuda.empty_cache()


def with_scales(torch, values, block):
    *batch, lines, k = values.shape
    return epigemm.scaled(
        values, 2 ** random(torch, "f32", *batch, -(-lines // block[0]), -(-k // block[1])), block=block
    )


def fp8(torch, *shape, block=(1, 128)):
    return with_scales(torch, random(torch, "e4m3", *shape), block)


def wide(operand, values=None):
    """What a scaled operand stands for. `values` replaces those that are stored."""
    values = operand.values if values is None else values
    scales = operand.scale.repeat_interleave(operand.block[0], -2).repeat_interleave(operand.block[1], -1)
    return values.double() * scales[..., : values.shape[-2], : values.shape[-1]]


def offsets_of(torch, sizes):
    """The offsets of groups of these sizes, and their slices."""
    ends = list(itertools.accumulate(sizes))
    slices = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
    return torch.tensor(ends, dtype=torch.int32, device="cuda"), slices


def run(device, a, b, epilogue=None, *, kernels=None, **arguments):
    """On the kernel that planning picks by itself, which at these sizes is of the target's main family."""
    device.last_plan = plan = epigemm.plan(a, b, epilogue, options=device.options(), **arguments)
    device.assert_family()
    assert kernels in (None, len(plan.kernels))
    arguments.pop("out_dtype", None)
    return plan(a, b, **arguments)


def test_a_gate_is_quantised_in_one_kernel_and_feeds_the_next_product(device, torch):
    m, n, k = 257, 4096, 7168
    a, b = fp8(torch, m, k), fp8(torch, n, k, block=(128, 128)).T
    a.values.view(torch.uint8)[3] = 0
    a.scale.mul_(2**-9)
    scale = torch.full((n // 256, m), torch.nan, device="cuda").T
    q, _ = run(device, a, b, GATE, out=(None, scale), kernels=1)
    gate, up = (wide(a) @ wide(b)).chunk(2, -1)
    h = torch.nn.functional.silu(gate) * up
    largest = h.view(m, -1, 128).abs().amax(-1)
    torch.testing.assert_close(scale.double(), torch.where(largest == 0, 1, largest / 448), rtol=1e-4, atol=0)
    hidden = epigemm.scaled(q, scale)
    step = wide(hidden, torch.full_like(h, 2**-9))  # between subnormal codes
    assert ((wide(hidden) - h).abs() <= h.abs() * 2**-4 * 1.01 + step).all()
    assert not q[3].float().any()

    w = fp8(torch, k, n // 2, block=(128, 128)).T
    result = run(device, hidden, w, out_dtype="f32", kernels=1)
    assert ((result - wide(hidden) @ wide(w)).abs() <= 2**-8 * (wide(hidden).abs() @ wide(w).abs())).all()


@pytest.mark.parametrize("transposed", ["a", "b"])
def test_fp8_in_the_layouts_of_training(device, torch, transposed):
    m, n, k = 4096, 3072, 3072
    x = random(torch, "e4m3", k, m).T if transposed == "a" else random(torch, "e4m3", m, k)
    w = random(torch, "e4m3", k, n).T if transposed == "b" else random(torch, "e4m3", n, k)
    a, b = with_scales(torch, x, (1, 32)), with_scales(torch, w, (1, 32)).T
    assert torch.equal(run(device, a, b, out_dtype="f32").double(), wide(a) @ wide(b))


@pytest.mark.parametrize(("group", "k"), [(32, 8192), (64, 8192), (128, 8192), (128, 320)])
def test_w4a8_groups_are_independent_of_the_tile(device, torch, group, k):
    m, n = 2048, 5120
    a, codes = random(torch, "i8", m, k), torch.randint(-8, 8, (n, k), device="cuda")
    packed = (codes[:, 0::2] & 15 | (codes[:, 1::2] & 15) << 4).to(torch.uint8)
    w = with_scales(torch, epigemm.int4(packed), (1, group))
    assert torch.equal(run(device, a, w.T, kernels=1).double(), a.double() @ wide(w, codes).T)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(("m", "n", "k"), [(4, 36864, 7168), (8, 10240, 12288), (16, 28672, 4096)])
def test_decoding_never_refills_a_stage_that_is_still_being_read(device, torch, m, n, k):
    """Scales in many lines of memory hold up the reads of shared memory, which a barrier's arrival can overtake."""
    a, codes = random(torch, "bf16", m, k), torch.randint(0, 16, (n, k), dtype=torch.uint8, device="cuda")
    scale = 2 ** random(torch, "bf16", n, k // 128)
    w = epigemm.scaled(epigemm.uint4(codes[:, 0::2] | codes[:, 1::2] << 4), scale, torch.full_like(scale, 8).byte())
    wanted = torch.cat(
        [
            a.double() @ wide(epigemm.scaled(part, s), part - 8.0).T
            for part, s in zip(codes.split(2048), scale.split(2048), strict=True)
        ],
        1,
    )
    for allow in ("_late_", "_late_[0-9]+x256x256_", "_late_[0-9]+x256x128_"):
        plan = epigemm.plan(a, w.T, out_dtype="f32", options=device.options(allow=allow))
        assert "_late_" in plan.kernel
        assert all(torch.equal(plan(a, w.T).double(), wanted) for _ in range(30)), plan.kernel


def test_experts_without_tokens_get_gradients_of_zero(device, torch):
    offsets, groups = offsets_of(torch, [162, 0, 2577, 446, 0, 83])
    x, dy = random(torch, "bf16", 3268, 2048), random(torch, "bf16", 3268, 768)
    out = torch.full((6, 2048, 768), torch.nan, dtype=torch.bfloat16, device="cuda")
    run(device, x.T, dy, out=out, offsets=offsets)
    assert torch.equal(out, torch.stack([x[rows].double().T @ dy[rows].double() for rows in groups]).bfloat16())


@pytest.mark.devices("sm_90a", "sm_89")
def test_groups_along_k_of_more_than_2_to_the_31_elements(device, torch):
    m, n, k = 7168, 128, 327680
    if torch.cuda.mem_get_info()[0] < 5 * m * k:
        pytest.skip("needs 11 GiB of free GPU memory")
    offsets, groups = offsets_of(torch, [100_000, 0, 27_681, 199_999])
    a, b = fp8(torch, m, k), fp8(torch, n, k).T
    result = run(device, a, b, out_dtype="f32", offsets=offsets)
    weights = wide(b)
    for rows in (slice(0, 256), slice(-768, None)):
        part = wide(epigemm.scaled(a.values[rows], a.scale[rows]))
        assert torch.equal(result[:, rows].double(), torch.stack([part[:, terms] @ weights[terms] for terms in groups]))


@pytest.mark.devices("sm_90a")
def test_max_m_serves_every_m_with_a_handful_of_kernels(device, torch, plans_made):
    most, n, k = 16384, 4096, 4096
    a, b = fp8(torch, most, k), fp8(torch, n, k, block=(128, 128)).T
    wanted = (wide(a) @ wide(b)).bfloat16()

    def first(m):
        return epigemm.scaled(a.values[:m], a.scale[:m])

    plan = epigemm.plan(first(1), b, options=device.options(max_m=most))
    assert len(plan.kernels) <= 12
    plans_made()
    for m in [*range(1, 520), *range(520, most, 251), most]:
        assert torch.equal(plan(first(m), b), wanted[:m]), m
    assert plans_made() == 0, "a call was planned for again"


@pytest.mark.devices("sm_90a")
def test_offsets_and_scales_written_by_the_kernel_before_are_never_stale(device, torch):
    """The writer is a product of our own, since that lets the next launch start before it has finished."""
    groups, m, width, states, rounds = 8, 256, 256, 7, 210
    sizes = [groups, m * 2, groups * 2 * 2]
    x, w = random(torch, "e4m3", m, width), random(torch, "e4m3", groups, width, width)

    def unpack(words):
        offsets, a_scale, b_scale = words[0].split(sizes)
        a = epigemm.scaled(x, a_scale.view(torch.float32).view(m, 2))
        return a, epigemm.scaled(w, b_scale.view(torch.float32).view(groups, 2, 2), block=(128, 128)).T, offsets

    sources, wanted = [], torch.zeros(states, m, width, device="cuda")
    for state in range(states):
        offsets, slices = offsets_of(torch, torch.randint(0, m // groups, (groups,)).tolist())
        sources.append(torch.cat([offsets, (2 ** random(torch, "f32", sum(sizes[1:]))).view(torch.int32)])[None])
        a, b, _ = unpack(sources[-1])
        for rows, expert in zip(slices, wide(b), strict=True):
            wanted[state, rows] = wide(a)[rows] @ expert

    words, out = sources[0].clone(), torch.empty(rounds, m, width, device="cuda")
    zeros = torch.zeros(sum(sizes), 4096, dtype=torch.int8, device="cuda")
    (a, b, offsets), nothing = unpack(words), (zeros[:1], zeros.T)
    write = epigemm.plan(*nothing, "accum + x", out=words, options=device.options(), x=sources[0])
    multiply = epigemm.plan(a, b, out=out[0], offsets=offsets, options=device.options(allow="wgmma"))

    def play():
        for turn, result in enumerate(out):
            write(*nothing, out=words, x=sources[turn % states])
            multiply(a, b, out=result, offsets=offsets)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        play()
    for launch in [play, graph.replay] * 24:
        out.fill_(torch.nan)
        torch.cuda._sleep(10_000_000)  # lets the host get ahead, so that kernels follow one another with no gap
        launch()
        assert torch.equal(out, wanted.repeat(rounds // states, 1, 1))
