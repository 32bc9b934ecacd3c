"""A table with a scale for each column of b and each block of K is transposed first, where many warps read it."""

import numpy as np
import pytest

import epigemm
from arrays import Data
from devices import processors
from intervals import TYPES
from reference import check
from scaled_cases import Kind

pytestmark = pytest.mark.devices("sm_90a")

A_ALONG_K = Kind(("e4m3", "e4m3"), (1, 32), (1, 32))
B_ALONG_K = Kind(("e4m3", "e4m3"), (1, 128), (1, 32), "bf16", tables={"order": "F"})


def operands(m, n, k, order="C"):
    def operand(lines):
        return epigemm.scaled(np.empty((lines, k), TYPES["e4m3"]), np.empty((lines, k // 128), np.float32, order))

    return operand(m), operand(n).mT


@pytest.mark.parametrize(
    ("sizes", "order", "copies"),
    [((4096, 4096, 4096), "C", 2), ((4096, 4096, 4096), "F", 0), ((16, 4096, 4096), "C", 0)],
)
def test_tables_are_copied_only_where_that_pays(sizes, order, copies):
    assert epigemm.problem(*operands(*sizes, order)).estimate("sm_90a").launches == 1 + copies


def check_copied(device, name, a, b, text="accum", **arguments):
    check(device, a, b, text, options={"deny": "swapped"}, **arguments)
    assert f"transposes {name}.scale" in device.last_plan.explain()


@pytest.mark.parametrize("text", ["accum", "g, u = chunk(accum, 2); g * u", "accum[:, 9::2]"])
def test_the_copy_serves_any_view_of_the_columns(device, text):
    check_copied(device, "b", *B_ALONG_K.operands(Data(), 16 * processors(), 776, 1000, whole=True), text)


def test_each_batch_has_its_own_copy(device):
    a, b = B_ALONG_K.operands(Data(), 16 * processors(), 264, 544, whole=True, batch=(3,), b_batch=(3,))
    check_copied(device, "b", a, b)


def test_each_group_has_its_own_copy(device):
    a, b = B_ALONG_K.operands(Data(), 48 * processors(), 264, 544, whole=True, b_batch=(3,))
    check_copied(device, "b", a, b, offsets=np.array([10, 10, 45 * processors()], np.int32))


def test_the_table_of_a_is_copied_too(device):
    check_copied(device, "a", *A_ALONG_K.operands(Data(), 40 * processors(), 1032, 1000, whole=True))
