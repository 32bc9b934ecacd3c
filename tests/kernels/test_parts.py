"""A list for b: products side by side along N."""

import json

import numpy as np
import pytest

import epigemm
from arrays import Data, aligned, ends, place
from reference import check, plan_on_main_family, verify

GATE = "gate, up = chunk(accum, 2); relu(gate) * up"
QKV = """
q, k, v = accum[..., :96], accum[..., 96:128], accum[..., 128:]
x, y = chunk(reshape(q, (-1, 3, 32)), 2)
return concat([x * cos - y, y * cos + x], -1), k * 2, v
"""


def weights(types, m, widths, k, *, order="F", seed=0, **settings):
    data = Data(seed)
    pairs = [data.operands(types, m, n, k, whole=True, **settings) for n in widths]
    return aligned(pairs[0][0]), [aligned(b, order=order) for _, b in pairs]


def scaled_weights(types, m, widths, k, **settings):
    data = Data()
    pairs = [data.scaled_operands(types, m, n, k, whole=True, **settings) for n in widths]
    return pairs[0][0], [b for _, b in pairs]


def products(device):
    """The stages of the last plan that multiply."""
    return [text for stage in json.loads(device.last_plan.explain("json"))["stages"] if ", k " in (text := str(stage))]


def assert_one_tile_holds_all(device):
    device.assert_family()
    (stage,) = products(device)
    assert "parts with their own addresses" in stage
    assert "stage 2" not in device.last_plan.explain()


def test_parts_of_unequal_widths_have_epilogues_of_their_own(device):
    a, b = weights("bf16", 70, [96, 32, 32], 72)
    check(device, a, b, QKV, cos=Data().whole("f32", 70, 1, 16))
    device.assert_family()
    assert len(products(device)) == 3
    assert not device.is_gpu or device.last_plan.launches == 1


def test_one_epilogue_spans_eight_parts(device):
    a, b = weights("f16", 9, [16, 16, 1, 0, 24, 16, 16, 16], 40)
    check(device, a, b, "relu(accum + bias)", bias=Data().whole("f32", 105))
    assert len(products(device)) == 7


@pytest.mark.parametrize("order", ["F", None])
def test_a_gate_reads_two_tensors_in_one_tile(device, order):
    a, b = weights("bf16", 70, [72, 72], 136, order=order)
    check(device, a, b, GATE)
    assert_one_tile_holds_all(device)


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    "kernel", ["shared$", "pingpong$", "pairm$", "pairn$", "swapped$", "swapped_pairm$", "swapped_pairn$", "split2$"]
)
@pytest.mark.parametrize("order", ["F", None])
def test_every_kind_of_wgmma_kernel_takes_a_gate(device, kernel, order):
    a, b = weights("f16", 270, [200, 200], 136, order=order)
    if "split" in kernel:
        a, b = weights("f16", 40, [72, 72], 520, order=order)
    check(device, a, b, GATE, options={"allow": f"wgmma.*{kernel}"})
    assert_one_tile_holds_all(device)


@pytest.mark.devices("sm_90a", "sm_80")
@pytest.mark.parametrize("kernel", ["wgmma", "_mma.*gather", "_mma.*repackb"])
def test_a_second_part_may_be_misaligned(device, kernel):
    if kernel == "wgmma" and device.target != "sm_90a":
        pytest.skip("Hopper's kernel")
    a, b = weights("f16", 40, [48, 48], 64, batch=[2], b_batch=[2])
    b = [place(part, order="F", offset=offset) for offset, part in enumerate(b)]
    check(device, a, b, GATE, options={"allow": kernel})
    assert len(products(device)) == 1


def test_saved_halves_share_the_stage_of_their_gate(device):
    a, b = weights("bf16", 40, [48, 48], 64)
    check(device, a, b, "saved = accum + bias; g, u = chunk(saved, 2); return saved, relu(g) * u", bias=np.ones(96))
    assert_one_tile_holds_all(device)


def test_parts_may_start_anywhere_in_their_tensors(device):
    a, b = weights("bf16", 40, [64, 96], 64)
    check(device, a, b, "accum[:, :32] * accum[:, 32:64] + accum[:, 72:104] * accum[:, 128:]")
    assert_one_tile_holds_all(device)


def test_parts_with_other_strides_are_cut_apart(device):
    a, (gate, up) = weights("f16", 40, [48, 48], 64)
    check(device, a, [gate, place(up)], GATE)
    assert len(products(device)) == 2


def test_a_plan_serves_other_rows_and_refuses_other_parts(device):
    a, b = weights("f16", 40, [48, 48], 64)
    plan = plan_on_main_family(device, a, b, GATE, options=None)
    for m, k, seed in (1, 64, 1), (130, 40, 2):
        a, b = weights("f16", m, [48, 48], k, seed=seed)
        check(device, a, b, GATE, plan=plan)
    check(device, a, [b[0], place(b[1])], GATE, plan=plan)
    check(device, *weights("f16", 5, [32, 64], 64), GATE, plan=plan)


@pytest.mark.devices("sm_90a")
def test_varying_rows_stop_making_plans(device, plans_made):
    def call(m):
        a, b = weights("bf16", m, [64, 32, 32], 64)
        text, options = "return accum[:, :64], accum[:, 64:96] * accum[:, 96:]", device.options(dynamic=True)
        results = device.get(epigemm.gemm(*device.put((a, b)), text, options=options))
        verify(results, a, b, text, on_gpu=True)

    call(20)
    plans_made()
    for m in 1, 7, 130, 300:
        call(m)
    assert plans_made() == 0


@pytest.mark.parametrize(
    "epilogue",
    [
        "softmax(accum / 64, -1)",
        "sum(accum, dim=0)",
        "accum[:, ::-3]",
        "reshape(accum, (-1, 5, 16)) * 2",
        "q = accum[:, :40]; return q - mean(q, dim=0, keepdim=True), accum[:, 40:]",
        "q, k = chunk(accum, 2); return q - mean(q, dim=0, keepdim=True), k - amax(k, dim=0, keepdim=True)",
        "accum[:, 40:] + col_index()[40:]",
    ],
)
def test_any_epilogue_may_cross_the_parts(device, epilogue):
    check(device, *weights("f16", 21, [40, 40], 32), epilogue)


def test_a_cut_stores_only_the_part_that_needs_it(device):
    a, b = weights("f16", 200, [64, 640], 32)
    check(device, a, b, "q = accum[:, :64]; return q - amax(q, dim=0, keepdim=True), accum[:, 64:]")
    assert "accum" not in "".join(line for line in device.last_plan.explain().splitlines() if "load" in line)


@pytest.mark.parametrize(
    ("types", "settings"),
    [
        (("bf16", "u4"), {"b_block": (1, 64), "zero": "u8"}),
        (("f16", "i8"), {"b_block": (1, None)}),
        ("e4m3", {"a_block": (1, 128), "b_block": (32, 128)}),
        (("i8", "i4"), {"a_block": (1, None), "b_block": (1, 32)}),
    ],
    ids=str,
)
def test_each_part_has_its_own_scales(device, types, settings):
    check(device, *scaled_weights(types, 20, [64, 64], 256, **settings), GATE)
    assert_one_tile_holds_all(device)


@pytest.mark.parametrize("epilogue", ["accum", GATE])
def test_parts_may_differ_in_their_scales(device, epilogue):
    data = Data()
    a, plain = data.operands("i8", 20, 32, 64, whole=True)
    scaled = [data.scaled(data.operands("i8", 20, 32, 64, whole=True)[1], (k, 1), whole=True) for k in (32, None, 32)]
    check(device, a, [plain, *scaled], epilogue)


@pytest.mark.parametrize("b_batch", [[3], []])
def test_grouped_products_take_parts(device, b_batch):
    a, b = weights("bf16", 90, [48, 48], 96, b_batch=b_batch)
    check(device, a, b, GATE, offsets=ends(30, 0, 50))
    assert_one_tile_holds_all(device)


def test_batches_broadcast_against_every_part(device):
    check(device, *weights("f16", 20, [32, 32], 32, batch=[2, 1], b_batch=[1, 3]), GATE)
    check(device, *weights("f16", 20, [32, 24], 32, batch=[3]), "sum(accum, dim=0)")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.ones((8, 4), np.float16), "'b.1.' is f16 and 'b' is f32"),
        (np.ones((7, 4), np.float32), "differ only in N"),
        (np.ones((2, 8, 4), np.float32), "differ only in N"),
    ],
)
def test_parts_that_do_not_lie_side_by_side_are_refused(other, message):
    with pytest.raises(epigemm.Error, match=message):
        epigemm.gemm(np.ones((3, 8), np.float32), [np.ones((8, 4), np.float32), other])
