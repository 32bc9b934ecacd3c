"""Lists for a and b: a sum of products, in one main loop."""

import numpy as np
import pytest

import epigemm
from arrays import Data, aligned, ends, place
from reference import check, plan_on_main_family


def pairs(types, m, n, depths, *, a_order=None, b_order="F", **settings):
    data = Data()
    made = [data.operands(types, m, n, k, whole=True, **settings) for k in depths]
    return [aligned(a, order=a_order) for a, _ in made], [aligned(b, order=b_order) for _, b in made]


def assert_one_launch(device):
    device.assert_family()
    assert device.last_plan.launches == 1
    assert not device.is_gpu or "_summed" in device.last_plan.kernel


@pytest.mark.parametrize("types", ["bf16", "f32", "i8", "e4m3", ("f16", "i8")], ids=str)
def test_each_pair_has_its_own_k(device, types):
    a, b = pairs(types, 70, 72, [200, 16, 65])
    check(device, a, b, "relu(accum) + bias", bias=Data().whole("f32", 72), options={"tf32": True})
    assert_one_launch(device)


@pytest.mark.parametrize(("a_order", "b_order"), [(None, "F"), (None, None), ("F", None)])
def test_one_launch_takes_any_layout(device, a_order, b_order):
    check(device, *pairs("f16", 130, 136, [72, 8, 130], a_order=a_order, b_order=b_order))
    assert_one_launch(device)


def test_one_plan_serves_any_depths(device):
    plan = plan_on_main_family(device, *pairs("bf16", 40, 48, [64, 32, 32]), options=None)
    for m, depths in (1, [1, 600, 3]), (200, [0, 64, 0]), (9, [65, 0, 7]), (9, [0, 0, 0]), (0, [8, 8, 8]):
        check(device, *pairs("bf16", m, 48, depths), plan=plan)


def test_eight_pairs_fit_the_parameters(device):
    check(device, *pairs("f16", 70, 40, [8, 64, 16, 72, 8, 8, 24, 40]), "accum + c", c=Data().whole("f16", 70, 40))
    assert_one_launch(device)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    ("kernel", "m", "n", "depths"),
    [
        *[(kernel, 270, 264, [72, 16, 130]) for kernel in ("shared", "pingpong", "pairm", "pairn", "swapped")],
        ("swapped_pairm", 270, 264, [72, 130]),
        ("split2", 40, 72, [200, 8, 300]),
        ("split3", 40, 72, [8, 700, 0, 72]),
        ("streamk", 100, 136, [1100, 900, 72]),
        ("streamk", 100, 136, [2000, 72, 0]),
    ],
    ids=str,
)
def test_every_kind_of_wgmma_kernel_walks_the_segments(device, kernel, m, n, depths):
    check(device, *pairs("bf16", m, n, depths), options={"allow": f"wgmma.*_summed.*{kernel}$"})


@pytest.mark.devices("sm_80")
@pytest.mark.parametrize("kernel", ["split2", "split4", "128x256x32_8warps", "32x32x64_4warps"])
def test_mma_kernels_walk_the_segments(device, kernel):
    check(device, *pairs("bf16", 40, 40, [700, 8, 1400, 33]), options={"allow": f"_summed.*{kernel}$"})


@pytest.mark.parametrize("kernel", ["wgmma|cpu", "_mma.*gather", "_mma.*repackab"])
def test_segments_may_differ_in_layout(device, kernel):
    if device.target not in (("cpu", "sm_90a") if "wgmma" in kernel else ("sm_80",)):
        pytest.skip("another family's kernel")
    a, b = pairs("f16", 70, 72, [16, 136, 5])
    a, b = [place(a[0], order="F"), a[1], place(a[2], offset=1)], [b[0], place(b[1]), place(b[2], step=2)]
    check(device, a, b, options={"allow": kernel})


@pytest.mark.parametrize(
    "epilogue",
    [
        "g, u = chunk(accum, 2); relu(g) * u",
        "accum[..., ::2] * accum[..., 1::2]",
        "return accum, sum(accum * accum, dim=-1)",
        "sum(accum, dim=0)",
        "return accum[..., :56] * 2, accum[..., 56:]",
    ],
)
@pytest.mark.parametrize("b_order", ["F", None])
def test_any_epilogue_follows(device, epilogue, b_order):
    check(device, *pairs("f16", 20, 96, [72, 16], batch=[3], b_order=b_order), epilogue)


def test_batches_fold_only_where_every_segment_lets_them(device):
    a, b = pairs("f16", 20, 32, [40, 24], batch=[3], b_batch=[3])
    check(device, [np.ascontiguousarray(a[0]), a[1]], [np.broadcast_to(b[0][0], b[0].shape), b[1]])
    check(device, [np.ascontiguousarray(a[0]), a[1]], [x[:1] for x in b])


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(("m", "n"), [(2, 32), (100, 2), (700, 40)])
def test_every_main_loop_of_the_cpu_continues_the_sums(device, m, n):
    a, b = pairs("f32", m, n, [32, 1100, 0, 5, 48])
    check(device, a, b)
    check(device, [place(a[0], order="F"), *a[1:]], b)
    check(device, [*a[:-1], place(a[-1], order="F")], b)


def test_vectors_are_summed():
    a, b = pairs("f32", 1, 1, [5, 9])
    assert epigemm.gemm([x[0] for x in a], [x[:, 0] for x in b]) == (a[0] @ b[0] + a[1] @ b[1]).item()


def test_a_function_is_traced_against_the_sum():
    a, b = pairs("f32", 6, 8, [5, 9])
    result = epigemm.gemm(a, b, lambda accum: accum * accum.shape[-1])
    np.testing.assert_array_equal(result, (a[0] @ b[0] + a[1] @ b[1]) * 8)


def test_what_cannot_be_summed_is_refused_by_name():
    data = Data()
    a, b = pairs("i8", 6, 8, [32, 64])
    nibbles = [data.operands(("i8", "i4"), 6, 8, k)[1] for k in (32, 64)]
    for message, operands, offsets in [
        ("takes no scales", ([a[0], data.scaled(a[1], (1, None))], b), None),
        ("takes no scales", (a, [b[0], data.scaled(b[1], (None, 1))]), None),
        ("takes no 4-bit weights", (a, nibbles), None),
        ("takes no offsets", (a, b), ends(8)),
        ("a is a list of 2, so b must be", (a, b[0]), None),
        ("a is a list of 1, so b must be", (a[:1], b), None),
        (r"a\[1\] is \[6, 64\] and b\[1\] is \[32, 8\], but K differs", (a, [b[0], b[0]]), None),
        ("a's parts are .* and differ only in K", ([a[0], a[1][:5]], b), None),
        ("b's parts are .* and differ only in K", (a, [b[0], b[1][:, :5]]), None),
        ("a's parts share one type", ([a[0], a[1].view(np.uint8)], b), None),
    ]:
        with pytest.raises(epigemm.Error, match=message):
            epigemm.gemm(*operands, offsets=offsets)
