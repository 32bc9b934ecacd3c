"""Products in groups: along M for experts, and along K for their weights' gradients."""

import numpy as np
import pytest

import epigemm
from arrays import Data, assert_canaries_live, blank, ends, place, same_bits
from intervals import TYPES
from reference import check
from scaled_cases import BLOCK_FP8, FP8, INTEGER, W4A16, WEIGHT_ONLY, Kind

BF16 = Kind(("bf16", "bf16"))
GRADIENT = Kind(("bf16", "bf16"), layout="tn")
INT32 = np.iinfo(np.int32)
N = 136

# For an axis of 300. Ends fall inside tiles, inside blocks of scales and inside the bytes of 4-bit weights.
OFFSETS = [
    ends(5, 0, 162, 133),
    ends(0, 0, 128, 128, 1, 0),  # 43 are left over
    np.int32([77, 20, INT32.min, 201, INT32.max, 250]),
    ends(0, 0),
]

ALONG_M = [
    BF16,
    Kind(("f16", "f16"), layout="nn"),
    Kind(("bf16", "bf16"), layout="tn"),
    Kind(("i8", "i8"), layout="tt"),
    BLOCK_FP8,
    W4A16,
    Kind(("i8", "i4"), (7, 64), (1, 32)),
]
ALONG_K = [
    GRADIENT,
    Kind(("f16", "f16"), layout="nn"),
    Kind(("bf16", "bf16"), layout="tt"),
    Kind(("i8", "i4")),
    BLOCK_FP8,
    W4A16,
]


@pytest.mark.parametrize("kind", ALONG_M, ids=str)
def test_groups_along_m(device, kind):
    data, plan = Data(), None
    for offsets in [*OFFSETS, ends(*[3, 0, 11] * (3 if device.emulated else 20))]:
        a, b = kind.operands(data, 300, N, 160, whole=True, b_batch=offsets.shape)
        out, bias = blank("f32", 300, N, pad=24), data.whole("f32", len(offsets), N)
        check(device, a, b, "accum + per_group(bias)", plan=plan, out=out, offsets=place(offsets), bias=bias)
        assert_canaries_live(out)
        plan = device.last_plan
    kind.assert_family(device)
    assert plan.launches == 1 or kind.layout != "nt"


@pytest.mark.parametrize("along_m", [True, False], ids=["m", "k"])
def test_offsets_of_64_bits_are_clamped_whole(device, along_m):
    data, plan, limits = Data(), None, np.iinfo(np.int64)
    a, b = BF16.operands(data, *((300, 24, 32) if along_m else (32, 24, 300)), whole=True, b_batch=(5,) * along_m)
    bias = data.whole("f32", 5, 24)
    for offsets in [
        np.cumsum([5, 0, 162, 100, 20]),
        np.int64([7, 100 - 2**32, 50, 2**32 + 60, 70]),
        np.int64([limits.min, 9, limits.min, 2**31, limits.max]),
    ]:
        offsets = place(offsets, step=3, flip=(0,))
        check(device, a, b, "accum + per_group(bias)", plan=plan, offsets=offsets, bias=bias)
        plan = device.last_plan
    device.assert_family()
    assert plan.launches == 1


@pytest.mark.parametrize("kind", ALONG_K, ids=str)
def test_groups_along_k(device, kind):
    data, plan = Data(), None
    a, b = kind.operands(data, 70, N, 300, whole=True)
    for offsets in OFFSETS:
        out, s = blank("f32", len(offsets), 70, N, pad=24), data.whole("f32", len(offsets), low=1)
        check(device, a, b, "accum * per_group(s)", plan=plan, out=out, offsets=place(offsets), s=s)
        assert_canaries_live(out)
        plan = device.last_plan
    kind.assert_family(device, groups_split_k=True)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("types", [("f32", "f32"), ("f16", "f16"), *WEIGHT_ONLY, *FP8, *INTEGER], ids="-".join)
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_every_type_and_layout_with_groups_longer_than_a_task(device, types, layout):
    data, offsets = Data(), ends(3, 1101, 0, 16, 48)
    for kind in (Kind(types, layout=layout), Kind(types, None, (1, 64), layout=layout))[: 1 + (types[1][0] != "f")]:
        for n in (3, 48):
            check(device, *kind.operands(data, 1200, n, 272, b_batch=(5,)), offsets=offsets)
            check(device, *kind.operands(data, 48 if n == 3 else 5, n, 1200), offsets=offsets)


def test_nan_stays_in_its_group_of_rows(device):
    data, offsets = Data(), ends(37, 70, 0, 100)
    a, b = BF16.operands(data, 300, N, 160, b_batch=(4,))
    a[37:107] = a[207:] = b[1] = b[2] = np.nan
    bias = data.normal("f32", 4, N)
    bias[1:3] = np.nan
    out = blank("f32", 300, N, pad=24)
    check(device, a, b, "accum + per_group(bias)", out=out, offsets=offsets, bias=bias)
    assert np.isnan(out).any(1).nonzero()[0].tolist() == list(range(37, 107))


@pytest.mark.parametrize("kind", [GRADIENT, BLOCK_FP8], ids=str)
def test_nan_stays_in_its_group_of_terms(device, kind):
    data, offsets = Data(), ends(37, 70, 0, 100)
    a, b = kind.operands(data, 70, N, 300)
    for terms in (slice(37, 107), slice(207, None)):
        getattr(a, "values", a)[:, terms] = getattr(b, "values", b)[terms] = np.nan
    if kind.a_block:
        a.scale[:, 2] = b.scale[2] = np.nan  # past the last end
    out = blank("f32", 4, 70, N, pad=24)
    check(device, a, b, "accum * per_group(s)", out=out, offsets=offsets, s=data.normal("f32", 4))
    assert np.isnan(out).any((1, 2)).tolist() == [False, True, False, False]


@pytest.mark.parametrize("types", [("e4m3", "e4m3"), ("bf16", "i8")], ids="-".join)
def test_a_scale_stays_in_its_group_of_terms(device, types):
    """The blocks are shorter than a kernel's step, so one step meets the scales of several groups."""
    a, b = Data().scaled_operands(types, 40, 64, 256, a_block=None, b_block=(1, 32))
    b.scale[1] = b.scale[5:] = np.nan
    result = check(device, a, b, out_dtype="f32", offsets=ends(32, 32, 96))
    assert np.isnan(result).any((1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("layout", [{"step": 3}, {"flip": (0,)}], ids=["strided", "reversed"])
def test_offsets_of_any_stride(device, layout):
    data, offsets = Data(), place(OFFSETS[0], **layout)
    a, b = BF16.operands(data, 300, N, 160, b_batch=(4,))
    out, bias = blank("f32", 300, N, pad=24), data.normal("f32", 4, N)
    check(device, a, b, "accum + per_group(bias)", out=out, offsets=offsets, bias=bias)


@pytest.mark.scaled_down
@pytest.mark.parametrize(("groups", "m", "k"), [(0, 20, 64), (2, 0, 64), (2, 20, 0)])
def test_empty_sizes(device, groups, m, k):
    data, offsets = Data(), ends(*[7] * groups)
    check(device, *BF16.operands(data, m, N, k, b_batch=(groups,)), "accum + 1", offsets=offsets)
    check(device, *BF16.operands(data, m, N, k), "accum + 1", offsets=offsets)


def problem(data, axis, *, whole=True):
    """a, b and offsets for four groups that split this axis and leave some of it over."""
    a, b = (
        BF16.operands(data, 150, N, 64, whole=whole, b_batch=(4,))
        if axis == "m"
        else GRADIENT.operands(data, 70, N, 150, whole=whole)
    )
    return a, b, ends(5, 0, 100, 30)


@pytest.mark.parametrize("axis", ["m", "k"])
def test_per_group_inputs_beside_ordinary_ones_and_reductions(device, axis):
    data = Data()
    a, b, offsets = problem(data, axis)
    m = a.shape[0]
    shapes = {"p": (4,), "q": (4, 1), "r": (4, 1, 1), "s": (4, 1, N), "row": (m, 1), "C": (m, N)}
    text = """
        x = accum * per_group(p) + per_group(q) * row + per_group(r) * per_group(s) + C + row_index()
        return x, max(x, dim=-1), sum(x, dim=-2)
    """
    check(device, a, b, text, offsets=offsets, **{name: data.whole("f16", *shape) for name, shape in shapes.items()})
    device.assert_family()


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("axis", ["m", "k"])
@pytest.mark.parametrize(
    "text",
    [
        "softmax(accum * per_group(c), -1)",
        "accum - mean(accum + per_group(c), dim=-2, keepdim=True)",
        "sum(accum * per_group(c))",
        "sum(accum, dim=0), argmax(accum + per_group(c), dim=-2)",
        "(accum + per_group(c))[..., 3::2, 5:]",
        "accum[..., ::-1, :] + per_group(c)",
        "x = accum + per_group(c); x[..., 0::2, :] * x[..., 1::2, :]",
        "gate, up = chunk(accum + per_group(c), 2); quantize(relu(gate) * up, i8, block=32)",
        "reshape(accum + per_group(c), (-1, 8))",
        "accum[1] + sum(per_group(c))",
        "concat([accum, accum * per_group(c)], -2)",
        "accum, per_group(c) * 2",
    ],
)
def test_any_epilogue(device, axis, text):
    data = Data()
    a, b, offsets = problem(data, axis)
    check(device, a, b, text, offsets=offsets, c=data.whole("f32", 4, N))


@pytest.mark.parametrize(
    "text",
    ["gate, up = chunk(accum, 2); silu(gate) * up", "silu(accum[:, 0::2]) * accum[:, 1::2]"],
    ids=["concatenated", "interleaved"],
)
def test_experts_with_a_gate_are_one_launch(device, text):
    n, k = (272, 128) if device.emulated else (768, 512)
    result = check(device, *BF16.operands(Data(), 305, n, k, b_batch=(3,)), text, offsets=ends(5, 0, 300))
    assert (result.shape, device.last_plan.launches) == ((305, n // 2), 1)
    device.assert_family()


def test_an_expert_mlp_in_block_fp8_is_two_launches(device):
    data, offsets = Data(), ends(5, 0, 140)
    x, w1 = BLOCK_FP8.operands(data, 150, 512, 256, whole=True, b_batch=(3,))
    _, w2 = BLOCK_FP8.operands(data, 150, N, 256, b_batch=(3,))
    text = "gate, up = chunk(accum, 2); quantize(silu(gate) * up, e4m3, block=128)"
    q, scale = check(device, x, w1, text, offsets=offsets)
    first = device.last_plan
    check(device, epigemm.scaled(q, scale), w2, offsets=offsets)
    assert (first.launches, device.last_plan.launches) == (1, 1)
    device.assert_family()


@pytest.mark.scaled_down
def test_experts_without_tokens_get_gradients_of_zero(device):
    out = blank("bf16", 6, 128, 48)
    check(device, *GRADIENT.operands(Data(), 128, 48, 327), out=out, offsets=ends(16, 0, 258, 45, 0, 8))
    assert not out[[1, 4]].astype(np.float32).any()


@pytest.mark.scaled_down
def test_fp8_groups_along_a_long_k(device):
    kind = Kind(("e4m3", "e4m3"), (1, 128), (1, 128))
    check(device, *kind.operands(Data(), 72, 128, 4096, whole=True), out_dtype="f32", offsets=ends(2560, 1, 1535))
    kind.assert_family(device, groups_split_k=True)


def test_a_row_does_not_depend_on_the_groups_around_it(device):
    a, b = BF16.operands(Data(), 200, N, 1056, b_batch=(3,))
    settings = {"out_dtype": "f32", "options": {"batch_invariant": True}}
    among_many = device.gemm(a, b, offsets=ends(30, 150, 20), **settings)
    assert same_bits(device.gemm(a, b, offsets=ends(30, 150, 20), **settings), among_many)
    assert same_bits(device.gemm(a[170:173], b, offsets=ends(1, 2, 0), **settings)[1:], among_many[171:173])


def ones(*shape):
    return np.ones(shape, TYPES["f16"])


BAD_CALLS = {
    "f32": ({"offsets": np.float32([2, 4])}, "offsets.*i32"),
    "rank": ({"offsets": np.int32([[2, 4]])}, "offsets"),
    "count": ({"offsets": ends(1, 1, 2)}, "offsets"),
    "batched_a": ({"a": ones(2, 4, 16)}, "offsets|group"),
    "batched_experts": ({"b": ones(1, 2, 16, 8)}, "offsets|group"),
    "no_offsets": ({"offsets": None, "epilogue": "accum + per_group(c)", "c": ones(2, 8)}, "per_group.*offsets"),
    "too_many_entries": ({"epilogue": "accum + per_group(c)", "c": ones(3, 8)}, "per_group"),
    "computed_entries": ({"epilogue": "accum + per_group(c * 2)", "c": ones(2, 8)}, "per_group"),
    "a_number": ({"epilogue": "accum + per_group(c)", "c": 2.0}, "per_group"),
    "no_groups": (
        {"b": ones(0, 16, 8), "offsets": ends(), "epilogue": "accum + per_group(c)", "c": ones(0, 8)},
        "per_group",
    ),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_calls_are_explained(device, name):
    changes, message = BAD_CALLS[name]
    with pytest.raises(epigemm.Error, match=message):
        device.gemm(**{"a": ones(4, 16), "b": ones(2, 16, 8), "offsets": ends(2, 2)} | changes)


@pytest.mark.devices("cpu")
def test_a_plan_checks_the_number_of_groups_of_every_call(device):
    plan = device.plan(ones(4, 16), ones(2, 16, 8), offsets=ends(2, 2))
    with pytest.raises(epigemm.Error, match="offsets"):
        plan(ones(4, 16), ones(2, 16, 8), offsets=ends(1, 1, 2))
