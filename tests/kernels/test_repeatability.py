"""The same bits on every run, whatever else changes; and one plan for every M."""

import numpy as np
import pytest

from arrays import Data, same_bits
from reference import check


@pytest.mark.parametrize(("m", "n", "k"), [(16, 128, 3584), (300, 520, 64)], ids=["long_k", "many_tiles"])
def test_every_run_gives_the_same_bits(device, m, n, k):
    a, b = Data().operands("bf16", m, n, k)
    first = check(device, a, b, "cast(accum, f32), sum(accum, dim=0), logsumexp(accum, dim=1), mean(accum)")
    for _ in range(2 if device.emulated else 8):
        assert all(map(same_bits, first, device.run(device.last_plan, a, b)))


@pytest.mark.parametrize(
    ("type_name", "text"),
    [("bf16", "gelu(accum * 0.3 + bias)"), ("e4m3", "accum * 0.3 + bias"), ("f16", "softmax(accum + bias, -1)")],
)
def test_a_row_does_not_depend_on_the_batch_around_it(device, type_name, text):
    data = Data()
    n, k = 600, 1056
    row, b = data.operands(type_name, 1, n, k)
    settings = {"out_dtype": "f32", "options": {"batch_invariant": True}, "bias": data.normal("f32", n)}
    alone = check(device, row, b, text, **settings)[0]
    for m in (7, 64, 300):
        a = data.normal(type_name, m, k)
        positions = [0, m // 2 + 1, m - 1]
        a[positions] = row
        result = device.gemm(a, b, text, **settings)
        assert all(same_bits(result[position], alone) for position in positions), m


@pytest.mark.parametrize("types", [("bf16", "bf16"), ("i8", "i4")], ids="-".join)
def test_max_m_serves_every_m_with_a_handful_of_kernels(device, types, plans_made):
    data = Data()
    n, k = 136, 512
    text, options = "accum * sa * sb", {"max_m": 16384}
    sb = data.normal("f32", 1, n)
    plan = device.plan(*data.operands(types, 1, n, k), text, options=options, sa=np.ones((1, 1), np.float32), sb=sb)
    assert len(plan.kernels) <= 12
    plans_made()
    for m in (1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 600):
        check(device, *data.operands(types, m, n, k), text, plan=plan, sa=data.normal("f32", m, 1), sb=sb)
    assert plans_made() == 0, "a call was planned for again"
