"""Forces a spread of the kernels that the cost model could choose, on the GPU or the emulator.

EPIGEMM_TEST_KERNELS sets how many are taken for each case.
"""

import math
import os

import numpy as np
import pytest

from devices import processors
from kernel_cases import CASES, FORMAT_CASES, LARGE_CASES, Case, spread

pytestmark = pytest.mark.devices("sm_90a", "sm_89", "sm_80")


def chosen(plan):
    return next(candidate for candidate in plan.candidates if candidate == plan.kernel)


def sizes_around(case, kernel):
    """M and K just under, at and over a tile, K of 0, and last enough rows for several tiles in each block."""
    rows, columns, depth = kernel.tile
    step = case.m_multiple
    yield from ((max(rows - step, step), depth + 1), (rows, depth), (rows + step, 3 * depth - 1), (2 * step, 0))
    tiles_across = math.prod(case.batch) * math.ceil(case.n / columns)
    yield math.ceil(4.5 * processors() / tiles_across) * rows - 3 * step, depth + 8


def plan_for(device, case, kernel=None):
    a, b, inputs, _ = case.arguments()
    return device.plan(a, b, case.text, options=case.options(kernel), **inputs)


def check_sizes(device, case, plan, sizes):
    for m, k in sizes:
        a, b, inputs, reference = case.arguments(m, k)
        results = device.run(plan, a, b, **inputs)
        for result, exact in zip(results if isinstance(results, tuple) else [results], reference(), strict=True):
            expected = exact.astype(result.dtype).astype(np.float64)
            np.testing.assert_array_equal(result.astype(np.float64), expected, f"{plan.kernel} with M = {m}, K = {k}")


@pytest.mark.parametrize("case", CASES + FORMAT_CASES, ids=str)
def test_forced_kernels_are_exact(device, case):
    count = int(os.environ.get("EPIGEMM_TEST_KERNELS", 4 if device.target == "sm_90a" else 1))
    for kernel in spread(case, plan_for(device, case).candidates, count):
        plan = plan_for(device, case, kernel)
        assert plan.kernel == kernel
        check_sizes(device, case, plan, [(case.m, case.k), *sizes_around(case, kernel)])


@pytest.mark.devices("sm_90a", "sm_89")
@pytest.mark.parametrize("case", LARGE_CASES, ids=str)
def test_the_kernel_for_a_large_problem_is_exact_on_small_ones(device, case):
    plan = plan_for(device, case, ".*wgmma.*" if device.target == "sm_90a" else None)
    device.assert_family()
    check_sizes(device, case, plan, sizes_around(case, chosen(plan)))


@pytest.mark.devices("sm_90a")
@pytest.mark.parametrize(
    ("trait", "case"),
    [
        ("_192x128x64_shared_pairn$", Case("bf16", "tn", "narrow", 400, 200, 200)),
        ("_80x192x128_shared_swapped_pairn$", Case("i8", "nt", "vectors", 200, 400, 400)),
        ("_160x128x64_shared_swapped$", Case("bf16", "nn", "narrow", 1700, 136, 72)),
        ("_copied", Case("f16", "nt", "narrow", 2048, 72, 200)),
        ("_late_16x256x256", Case("bf16 i4", "nt", "narrow", 16, 264, 600, b_scale="f32:1x128")),
        (
            "_late_16x192x256_shared_swapped$",
            Case("bf16 u4", "nt", "vectors", 16, 200, 1300, b_scale="bf16:1x128", zero="u8"),
        ),
        ("_late_8x320x256_single_swapped$", Case("f16 i4", "nt", "narrow", 5, 328, 1300, b_scale="f16:1x64")),
        ("_late.*_split", Case("f16 u8", "nt", "halves", 7, 272, 1100, b_scale="f16:1x32", zero="u8")),
    ],
    ids=str,
)
def test_rare_kinds_of_kernel_are_exact(device, trait, case):
    plan = plan_for(device, case, f".*wgmma.*{trait}.*")
    assert plan.launches == 1 + ("copied" in trait)
    check_sizes(device, case, plan, [(case.m, case.k), (130, 65), (3, 0)])
