"""Operands with one axis, which mean what they do in matmul."""

import numpy as np
import pytest

import epigemm
from arrays import Data, ends, place
from reference import check
from scaled_cases import W4A16, Kind

M, N, K = 24, 40, 160
SHAPES = [((K,), (K, N)), ((M, K), (K,)), ((K,), (K,)), ((K,), (3, K, N)), ((3, M, K), (K,))]
EPILOGUES = [
    "accum",
    "relu(accum * 0.5 + C)",
    "accum + row_index() * 2 + col_index()",
    "sum(accum * C), max(accum)",
    "stack([accum, -accum], -1)",
]


@pytest.mark.parametrize(("of_a", "of_b"), SHAPES)
def test_accum_loses_the_axis_of_a_vector(device, of_a, of_b):
    data = Data()
    a, b = data.whole("bf16", *of_a), data.whole("bf16", *of_b)
    expected = a.astype(np.float32) @ b.astype(np.float32)
    result = check(
        device, a, b, "accum + C, accum + row_index() * 2 + col_index()", out_dtype="f32", C=np.array(expected)
    )
    np.testing.assert_array_equal(result[0], 2 * expected, strict=True)
    device.assert_family()


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("dtype", ["f32", "f16", "i8", "e4m3"])
@pytest.mark.parametrize(("of_a", "of_b"), SHAPES)
def test_epilogues_and_strides(device, dtype, of_a, of_b):
    data = Data()
    a, b = (place(data.whole(dtype, *shape), step=2, flip=(-1,)) for shape in (of_a, of_b))
    C = data.normal("f32", *(np.zeros(of_a) @ np.zeros(of_b)).shape)
    for text in EPILOGUES:
        check(device, a, b, text, **({"C": C} if "C" in text else {}))
    if C.ndim:
        check(device, a, b, "softmax(accum / 64, -1), argmax(accum, dim=-1), accum[..., 1::2]")


@pytest.mark.parametrize("kind", [Kind(("i8", "i4")), Kind(("f16", "u4")), W4A16], ids=str)
def test_a_vector_against_narrow_weights(device, kind):
    data = Data()
    a, b = kind.operands(data, 1, N, 256, whole=True)
    assert check(device, a[0], b, "accum + bias", bias=data.whole("f32", N)).shape == (N,)
    kind.assert_family(device)
    assert device.last_plan.launches == 1


def test_one_plan_serves_other_sizes():
    data = Data()
    plan = epigemm.plan(data.whole("f32", M, K), data.whole("f32", K), lambda accum: accum * 2)
    a, b = data.whole("f32", 7, 9), data.whole("f32", 9)
    np.testing.assert_array_equal(plan(a, b), a @ b * 2, strict=True)


def test_quantised_activations_may_be_a_vector():
    x, w = Data().normal("f32", K), Data(1).normal("f32", N, K)
    (q, sa), (wq, sb) = epigemm.quantize_activations(x, "i8"), epigemm.quantize_weights(w, "i8")
    result = epigemm.gemm(q, wq.T, "accum * sa * sb", sa=sa, sb=sb[0])
    np.testing.assert_allclose(result, (wq * sb.T) @ (q * sa), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("of_a", "of_b", "inputs", "message"),
    [
        ((), (K, N), {}, "a needs an axis"),
        ((K,), (), {}, "b needs an axis"),
        ((K,), (K + 1,), {}, r"K differs.*N\]$"),
        ((K,), (2, K, N), {"offsets": ends(1, 0)}, "with offsets a must be"),
        ((M, K), (K,), {"offsets": ends(1, 0)}, "with offsets a must be"),
    ],
)
def test_refusals(of_a, of_b, inputs, message):
    with pytest.raises(epigemm.Error, match=message):
        epigemm.gemm(np.ones(of_a, np.float32), np.ones(of_b, np.float32), **inputs)
