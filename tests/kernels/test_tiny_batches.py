"""Many products that are each smaller than a usual tile."""

import ml_dtypes
import numpy as np
import pytest

import epigemm
from arrays import Data
from devices import processors
from reference import check
from scaled_cases import Kind

pytestmark = pytest.mark.devices("sm_90a", "sm_80")


@pytest.mark.parametrize(
    ("kind", "sizes", "kernel"),
    [
        (Kind(("bf16", "bf16")), (16, 16, 16), "16x16x32_1warps"),
        (Kind(("f16", "f16"), layout="tn"), (24, 40, 24), "32x32x32_1warps"),
        (Kind(("i8", "i8")), (13, 16, 48), "16x16x64_1warps"),
    ],
    ids=str,
)
def test_a_lone_warp_takes_a_batch_at_any_k(device, kind, sizes, kernel):
    batch, text, plan = (
        (processors() + 1,),
        "relu(accum) - max(accum, dim=-1, keepdim=True)" if sizes[1] == 16 else "relu(accum)",
        None,
    )
    for k in (sizes[2], 208):
        a, b = kind.operands(Data(), *sizes[:2], k, whole=True, batch=batch, b_batch=batch)
        plan = plan or device.plan(a, b, text, options={"allow": f"_mma_.*_{kernel}$"})
        check(device, a, b, text, plan=plan)
        assert device.last_plan.kernel.endswith(kernel)


def test_tiny_batches_get_the_smallest_blocks():
    x = np.empty((65536, 16, 16), ml_dtypes.bfloat16)
    assert epigemm.problem(x, x.swapaxes(1, 2)).estimate("sm_90a").candidates[0].endswith("_16x16x32_1warps")
