"""Any size, stride and alignment is read rightly, and nothing outside a tensor is touched."""

import numpy as np
import pytest

import epigemm
from arrays import Data, assert_canaries_live, blank, place
from reference import check

LAYOUTS = {
    "padded": {"pad": 16},
    "odd_pitch": {"pad": 3},
    "off_by_one": {"offset": 1},
    "transposed": {"order": "F", "pad": 1},
    "every_other": {"step": 2},
    "reversed": {"flip": (-2, -1)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("type_name", ["f16", "e4m3"])
def test_every_tensor_in_an_awkward_layout(device, type_name, layout):
    data = Data()
    m, n, k = 70, 56, 80
    a, b = data.operands(type_name, m, n, k, whole=True)
    a, b = place(a, **LAYOUTS[layout]), place(b.T, **LAYOUTS[layout]).T
    shapes = {"C": (m, n), "bias": (1, n), "s": (m, 1)}
    inputs = {name: place(data.whole("bf16", *shape), **LAYOUTS[layout]) for name, shape in shapes.items()}
    out = blank("f16", m, n, **LAYOUTS[layout] | {"flip": ()})
    check(device, a, b, "accum * s + bias + C", out=out, **inputs)
    assert_canaries_live(out)


@pytest.mark.parametrize("rows", [(1,), (3, 1), (1, 1), (2,)])
def test_a_lone_row_may_be_added_to_in_place(device, rows):
    data = Data()
    a, b, residual = data.whole("f16", *rows, 32), data.whole("f16", 32, 24), data.whole("f16", *rows, 24)
    check(device, a, b, "accum + residual", residual=residual, out=residual)


@pytest.mark.parametrize(
    "term", ["sum(q, dim=-1, keepdim=True) * x", "permute(permute(x, (1, 0)), (1, 0))", "max(x, dim=0) + x"]
)
def test_an_input_that_meets_others_first_may_be_overwritten(device, term):
    data = Data()
    a, b, y, x, q = (data.whole("f32", *shape) for shape in [(40, 32), (32, 24), (40, 24), (40, 24), (40, 5)])
    others = {"x": x} | ({"q": q} if "q" in term else {})
    check(device, a, b, f"(y + ({term})) + accum", y=y, out=y, **others)


def test_strides_of_zero(device):
    data = Data()
    a = np.broadcast_to(data.normal("f16", 1, 48), (40, 48))
    b = np.broadcast_to(data.normal("f16", 1, 24), (48, 24))
    check(device, a, b, "accum + C", C=np.broadcast_to(data.normal("f32", 40, 1), (40, 24)))


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(128, 500, 576), (500, 128, 576), (128, 250, 576), (250, 128, 576), (125, 128, 576), (128, 251, 576)],
)
def test_sizes_that_break_alignment_still_use_tensor_cores(device, m, k, n):
    data = Data()
    a, b = data.normal("f16", m, k), data.normal("f16", k, n)
    check(device, a, b)
    assert device.last_plan.candidates
    assert not device.is_gpu or all("mma_" in name for name in device.last_plan.candidates)


def test_a_bias_of_each_type_layout_and_alignment(device):
    data = Data()
    a, b = data.normal("f16", 128, 250), data.normal("f16", 250, 576)
    layouts = [{"offset": 1}, {"step": 3}, {"flip": (0,)}]
    inputs = {
        f"{name}_{i}": place(data.normal(name, 576), **layout)
        for name in ("f16", "bf16", "f32", "i8")
        for i, layout in enumerate(layouts)
    }
    check(device, a, b, " + ".join(["accum", *inputs]), out_dtype="f32", **inputs)
    assert not device.is_gpu or "mma_" in device.last_plan.kernel


@pytest.mark.parametrize(("types", "n"), [("bf16", 1), ("bf16", 131), ("f32", 33), ("i8", 67), (("i8", "u4"), 7)])
def test_odd_sizes(device, types, n):
    data = Data()
    plan = None
    for m, k in [(67, 35), (131, 129), (3, 1)]:
        out = blank("f32", m, n)
        check(device, *data.operands(types, m, n, k), "accum + s", plan=plan, out=out, s=data.normal("f32", m, 1))
        assert_canaries_live(out)
        plan = device.last_plan


def test_an_aligned_output_whose_rows_end_between_vectors(device):
    out = blank("bf16", 140, 470, pad=42)
    check(device, *Data().operands("bf16", 140, 470, 64), out=out)
    assert_canaries_live(out)


def test_a_transposed_output_with_a_ragged_m(device):
    data = Data()
    plan = None
    for m in (136, 131):
        out = blank("bf16", m, 72, order="F", pad=160 - m)
        check(device, *data.operands("bf16", m, 72, 64), plan=plan, out=out)
        assert_canaries_live(out)
        plan = device.last_plan


@pytest.mark.parametrize("n", [256, 1368])
def test_fp8_with_a_pitch_that_is_no_multiple_of_16(device, n):
    data = Data()
    a, b = data.operands("e4m3", 70, n, 1368, whole=True)
    check(device, a, b, "accum * sa * sb", sa=data.normal("f32", 70, 1), sb=data.normal("f32", n))


@pytest.mark.parametrize("types", ["e4m3", ("i8", "i4")], ids=["fp8", "int4"])
def test_weights_that_start_one_byte_into_their_buffer(device, types):
    a, b = Data().operands(types, 130, 128, 256, whole=True)
    b = epigemm.int4(place(b.packed, offset=1)).T if isinstance(b, epigemm.Int4) else place(b.T, offset=1).T
    check(device, a, b, out_dtype="f32")


def test_a_slice_of_each_sequence_in_a_batch(device):
    a, b = Data().operands("bf16", 8, 256, 256, batch=(2,))
    assert check(device, a[:, 3:8], b).shape == (2, 5, 256)


def test_batch_axes_in_any_order(device):
    data = Data()
    a, b = data.operands("f16", 20, 24, 32, batch=(2, 3), b_batch=(2, 3))
    out = blank("f16", 2, 3, 20, 24, order=[0, 2, 1, 3])
    check(device, place(a, order=[1, 2, 0, 3]), place(b, flip=(0,), pad=8), out=out)
    assert_canaries_live(out)


@pytest.mark.parametrize(
    "shape", [(1, 0, 8, 16), (1, 5, 0, 16), (1, 5, 8, 0), (0, 5, 8, 16)], ids=["M", "N", "K", "batch"]
)
def test_empty_sizes(device, shape):
    batch, m, n, k = shape
    data = Data()
    out = blank("f16", batch, m, n)
    check(device, *data.operands("f16", m, n, k, batch=(batch,)), "accum + bias", out=out, bias=data.normal("f16", n))
    assert_canaries_live(out)


def test_a_plan_serves_empty_calls_and_then_full_ones(device):
    data = Data()
    bias = data.normal("f32", 40)
    plan = None
    for m, k in [(70, 64), (0, 64), (70, 0), (70, 64)]:
        a, b = data.operands("bf16", 70, 40, 64)
        check(device, a[:m, :k], b[:k], "accum + bias", plan=plan, bias=bias)
        plan = device.last_plan


@pytest.mark.parametrize(
    "text",
    ["accum + 0.5 * C", "x = accum + C; x * rsqrt(mean(x * x, dim=-1, keepdim=True))", "x = accum + C; x - max(x)"],
    ids=["residual", "norm", "global"],
)
def test_an_output_may_be_an_input(device, text):
    data = Data()
    c = place(data.normal("bf16", 150, 600))
    check(device, *data.operands("bf16", 150, 600, 64), text, out=c, C=c)
    assert_canaries_live(c)


def test_a_running_maximum(device):
    data = Data()
    peak = np.zeros((), np.float32)
    text = "accum, maximum(peak, max(abs(accum)))"
    for scale in (1, 8, 2):
        a, b = data.operands("f16", 150, 72, 64)
        check(device, a * scale, b, text, out=(None, peak), peak=peak)
    assert peak > 16


def test_outputs_may_interleave_in_one_buffer(device):
    both = blank("f16", 70, 80)
    check(device, *Data().operands("f16", 70, 40, 64), "accum, relu(accum)", out=(both[:, 0::2], both[:, 1::2]))
    assert_canaries_live(both)


@pytest.mark.parametrize("text", ["accum + C[:, ::-1]", "accum + permute(C, (1, 0))"])
def test_an_input_that_is_read_elsewhere_cannot_be_overwritten(device, text):
    data = Data()
    c = data.normal("f16", 32, 32)
    before = c.copy()
    with pytest.raises(epigemm.Error, match="overlap"):
        device.gemm(*data.operands("f16", 32, 32, 32), text, out=c, C=c)
    assert np.array_equal(c, before)
