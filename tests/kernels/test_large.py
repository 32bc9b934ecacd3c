"""Real sizes and CUDA graphs, on a real GPU. Data is made there, and the reference checks chosen rows and columns."""

import pytest

import epigemm
from intervals import TYPES
from reference import verify
from torch_arrays import assert_same_bits, random, to_host

pytestmark = [pytest.mark.gpu, pytest.mark.devices("sm_90a", "sm_89", "sm_80")]


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    yield module
    module.cuda.empty_cache()


@pytest.mark.devices("sm_90a", "sm_80")
def test_an_output_of_2_to_the_32_elements(device, torch):
    m, n, k = 32768, 131072, 1024
    if torch.cuda.mem_get_info()[0] < 7 * m * n:
        pytest.skip("needs 28 GiB of free GPU memory")
    a, b = random(torch, "bf16", m, k), random(torch, "bf16", n, k).T
    plain = epigemm.gemm(a, b, options=device.options())
    summed = epigemm.gemm(a, b, "accum + C", options=device.options(), C=plain)
    for rows in (slice(0, 32), slice(m // 2 - 16, m // 2 + 16), slice(-64, None)):
        for cols in (slice(0, 256), slice(-256, None)):
            part = to_host(torch, a[rows]), to_host(torch, b[:, cols])
            verify(to_host(torch, plain[rows, cols]), *part)
            verify(to_host(torch, summed[rows, cols]), *part, "accum + C", C=to_host(torch, plain[rows, cols]))


@pytest.mark.parametrize(
    ("m", "n", "k", "offset"),
    [(8352, 1536, 4096, 0), (2048, 2048, 2048, 1), (512, 4096, 1368, 0)],
    ids=["ragged_m", "misaligned_b", "odd_pitch"],
)
def test_row_wise_scaled_fp8(device, torch, m, n, k, offset):
    a, b = random(torch, "e4m3", m, k), random(torch, "e4m3", n * k + offset)[offset:].view(n, k).T
    sa, sb = (2 ** random(torch, "f32", *shape) for shape in [(m, 1), (1, n)])
    result = epigemm.gemm(a, b, "accum * sa * sb", options=device.options(), sa=sa, sb=sb)
    assert_same_bits(torch, result + 0, (a.double() @ b.double() * sa * sb + 0).to(torch.bfloat16))


def test_a_tall_product_viewed_in_three_dimensions(device, torch):
    a, b, x = random(torch, "bf16", 16384, 64), random(torch, "bf16", 64, 128), random(torch, "bf16", 128, 128, 128)
    plan = epigemm.plan(a, b, "reshape(accum, (128, 128, 128)) + X", options=device.options(), X=x)
    assert plan.launches == 1
    assert torch.equal(plan(a, b, X=x), ((a.double() @ b.double()).view(128, 128, 128) + x).to(torch.bfloat16))


@pytest.mark.parametrize("type_name", ["bf16", "e4m3"])
def test_batch_invariance_at_a_models_size(device, torch, type_name):
    dtype = getattr(torch, TYPES[type_name].name)
    a, b = torch.randn(2048, 4096, device="cuda").to(dtype), torch.randn(4096, 4096, device="cuda").to(dtype).T
    settings = {"out_dtype": "f32", "options": device.options(batch_invariant=True)}
    whole = epigemm.gemm(a, b, **settings)
    verify(to_host(torch, whole[-8:, :256]), to_host(torch, a[-8:]), to_host(torch, b[:, :256]), on_gpu=True)
    for start, m in [(1234, 1), (125, 7), (1001, 64)]:
        assert_same_bits(torch, epigemm.gemm(a[start : start + m], b, **settings), whole[start : start + m])


@pytest.mark.parametrize(
    ("type_name", "m", "n", "k", "text"),
    [
        ("i8", 32, 512, 4096, "cast(s * accum, i8), sum(accum, dim=0)"),
        ("e4m3", 512, 1368, 1368, "s * accum, max(accum)"),
    ],
    ids=["split_k", "padded_copy"],
)
def test_replaying_a_graph_equals_a_direct_call(device, torch, type_name, m, n, k, text):
    a, b, s = random(torch, type_name, m, k), random(torch, type_name, n, k).T, torch.full((m, 1), 0.25, device="cuda")
    plan = epigemm.plan(a, b, text, options=device.options(), s=s)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = plan(a, b, s=s)
    for _ in range(3):
        a.copy_(random(torch, type_name, m, k))
        graph.replay()
        for replayed, direct in zip(captured, plan(a, b, s=s), strict=True):
            assert_same_bits(torch, replayed, direct)
    verify(
        to_host(torch, captured[0][:16]), to_host(torch, a[:16]), to_host(torch, b), "s * accum", on_gpu=True, s=0.25
    )
