"""torch.ops.epigemm by itself: PyTorch's rules, bad arguments, and what it shares with `gemm`."""

import concurrent.futures
import ctypes
import struct
import subprocess
import sys

import pytest

import epigemm
from compiling import run
from devices import BUILD
from epigemm._problem import Declaration
from gradients import leaf

torch = pytest.importorskip("torch")
operators = torch.ops.epigemm

TEXT = "g, u = chunk(accum * alpha + bias, 2); return g * u, argmax(g, dim=-1)"
PROBLEM, PRODUCT = Declaration(TEXT, ("bias",), ("alpha",)).text(), Declaration().text()
HALF = [1, 12, *struct.unpack("q", struct.pack("d", 0.5))]


def test_the_operators_pass_opcheck():
    tensors = [leaf(6, 8), leaf(8, 10), leaf(10)]
    plain = [x.detach() for x in tensors]
    for operator, arguments in [
        (operators.differentiable_gemm, (tensors, HALF, PROBLEM)),
        (operators.gemm.default, (tensors, HALF, PROBLEM)),
        (operators.gemm.no_grad, (plain, HALF, PROBLEM)),
        (operators.gemm_into, (plain[:2], [0], PRODUCT, [torch.zeros(6, 10)])),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("make", [torch.ones, leaf, lambda *shape: torch.ones(shape, device="meta")])
@pytest.mark.parametrize(
    ("count", "scalars", "problem", "message"),
    [
        (2, [0], "accum", "problem"),
        (2, [0], PRODUCT.replace("problem 1", "problem 99"), "version 99"),
        (2, [0], PRODUCT + "\0", "NUL"),
        (2, HALF, PROBLEM, "the problem takes"),
        (1, [0], PRODUCT, "the problem takes"),
        (3, [0], PROBLEM, "the problem takes"),
        (3, [], PROBLEM, "the problem takes"),
        (3, [1, 3, 0], PROBLEM, "the problem takes|none of bool"),
    ],
)
def test_bad_arguments_are_refused(make, count, scalars, problem, message):
    with pytest.raises(epigemm.Error, match=message):
        operators.gemm([make(2, 2)] * count, scalars, problem)


def test_a_lazily_negated_view_is_resolved():
    a = torch.ones(2, 2)
    assert torch.equal(operators.gemm.no_grad([a._neg_view(), a], [0], PRODUCT)[0], -a @ a)


def test_compiled_code_goes_straight_to_the_kernel_and_raises_our_errors(fresh_compiler):
    a = torch.ones(3, 3, dtype=torch.int8)
    compiled = torch.compile(lambda a, n: epigemm.gemm(a, a, "accum + n", n=n), fullgraph=True, dynamic=True)
    result, code = run(compiled, a, 5)
    code.assert_ours(1)
    assert torch.equal(result, torch.full((3, 3), 8, dtype=torch.int32))
    with pytest.raises(epigemm.Error, match="'n' does not fit i32"):
        compiled(a, 2**40)


def test_threads_share_more_problems_than_are_kept_parsed():
    def are_right(first):
        a = torch.ones(1, 1)
        texts = {n: PRODUCT.replace("accum", f"accum + {n}") for n in range(first, first + 1200)}
        return all(operators.gemm.no_grad([a, a], [0], text)[0] == 1 + n for n, text in texts.items())

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert all(pool.map(are_right, [0, 0, 1200]))


def test_the_operator_and_gemm_share_their_plans():
    a, text = torch.ones(3, 3), "accum * 0.71875"
    epigemm.gemm(a, a, text)
    made = epigemm._native.plan_cache_info()["plans_made"]
    assert torch.equal(operators.gemm([a, a], [0], Declaration(text).text())[0], a @ a * 0.71875)
    assert epigemm._native.plan_cache_info()["plans_made"] == made


def test_registering_says_why_it_cannot():
    program = (
        "import ctypes, sys; library = ctypes.CDLL(sys.argv[1]); library.eg_last_error.restype = ctypes.c_char_p;"
        "print(library.eg_torch_register(None, None), library.eg_last_error())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, BUILD / "libepigemm.so"], text=True)
    assert printed.startswith("4 ") and "PyTorch is not loaded" in printed
    second_copy = ctypes.CDLL(str(BUILD / "libepigemm.so"))
    second_copy.eg_last_error.restype = ctypes.c_char_p
    assert second_copy.eg_torch_register(None, None) == 4 and b"another copy" in second_copy.eg_last_error()
