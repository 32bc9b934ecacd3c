"""With the real NVRTC and no GPU: kernels compile for every target, and ptxas does nothing to make them slow."""

import dataclasses
import itertools
import json
import math
import re

import numpy as np
import pytest

import epigemm
import spread_cases
from joint_cases import ROTARY, rotary_arguments
from kernel_cases import CASES, LARGE_CASES, Case, spread

OTHER_TARGETS = ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"]
CHOSEN = [
    *((case, "sm_90a") for case in LARGE_CASES),
    *zip(LARGE_CASES + CASES[1::2] + CASES[-1:], itertools.cycle(OTHER_TARGETS)),
    (dataclasses.replace(LARGE_CASES[-1], epilogue="narrow"), "sm_80"),
    (LARGE_CASES[0], "sm_110"),
    *[
        (Case(types, "nt", "narrow", m, 2048, 2048, b_scale=scale), target)
        for types, scale in [
            ("bf16 e2m1", "e8m0:1x32"),
            ("bf16 e2m1", "e4m3:1x16"),
            ("bf16 nf4", "f32:1x64"),
            ("bf16 e4m3", "f32:128x128"),
        ]
        for m, target in [(16, "sm_90a"), (4096, "sm_90a"), (4096, "sm_80")]
    ],
]
HOPPER = ".*wgmma.*"
REGISTER_FILE = 65536
FEW_BYTES = 32  # that the largest tiles may spill for work that follows the main loop

pytestmark = pytest.mark.usefixtures("nvrtc")


def plan_for(case, target, kernel=None):
    a, b, inputs, _ = case.arguments()
    return epigemm.plan(a, b, case.text, options=case.options(kernel) | {"target": target}, **inputs)


def constant(source, name):
    return int(re.search(rf"^#define CONFIG_{name} (\d+)$", source, re.MULTILINE)[1])


def check_compiled(plan, spilled_bytes=0):
    logs = json.loads(plan.explain("json"))["compiler_logs"]
    sources = re.split(r"^// ==== .*\n", plan.source, flags=re.MULTILINE)[1:]
    for log, source in zip(logs, sources, strict=True):
        # "Potential Performance Loss" is how ptxas says that it serialised wgmma or ignored setmaxnreg.
        assert not re.search(r"Performance Loss|warning|\(C75\d\d\)", log), log
        assert max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", log))) <= spilled_bytes, log
        registers, threads = int(re.search(r"Used (\d+) registers", log)[1]), constant(source, "THREADS")
        is_hopper = '"hopper/config.cuh"' in source
        assert registers * threads * (1 if is_hopper else constant(source, "RESIDENT")) <= REGISTER_FILE
        if math_registers := is_hopper and constant(source, "MATH_REGISTERS"):
            # A block that asks setmaxnreg for more than it was launched with waits forever.
            wanted = constant(source, "WARPGROUPS") * math_registers + constant(source, "LOADER_REGISTERS")
            assert 128 * wanted <= registers * threads, log


@pytest.mark.parametrize(("case", "target"), CHOSEN, ids=str)
def test_the_chosen_kernels_compile_cleanly(case, target):
    """mma.sync tiles use all 255 registers, so an epilogue's inputs may spill a few; the main loop alone may not."""
    plan = plan_for(case, target, HOPPER if target == "sm_90a" else None)
    check_compiled(plan, 0 if target == "sm_90a" or case.epilogue == "narrow" else FEW_BYTES)


@pytest.mark.parametrize("case", [case for case in CASES if case.types != "f32"], ids=str)
def test_other_hopper_kernels_compile_cleanly(case):
    """A tile that leaves its epilogue too few registers is offered, at a price. The main loop alone never spills."""
    best = plan_for(case, "sm_90a", HOPPER)
    check_compiled(best)
    bare = case.epilogue == "narrow"
    for kernel in spread(case, best.candidates, 4 if bare else 1):
        splits = kernel.k_split > 1 or kernel.stream_k
        check_compiled(plan_for(case, "sm_90a", kernel), math.inf if not bare else FEW_BYTES if splits else 0)


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        (LARGE_CASES[0], "_128x256x64_shared_pairm"),
        (LARGE_CASES[0], "_192x192x64_shared_pairn"),
        (LARGE_CASES[1], "_128x128x64_pingpong"),
        (LARGE_CASES[5], "_late_16x192x256_shared_swapped"),
        (LARGE_CASES[7], "_128x256x128_shared_pairm"),
        (LARGE_CASES[8], "_128x192x64_pingpong_pairm"),
    ],
    ids=str,
)
def test_stream_k_compiles_cleanly(case, kernel):
    check_compiled(plan_for(case, "sm_90a", f".*{kernel}_streamk"))


@pytest.mark.parametrize(("types", "scale"), [("bf16 e2m1", "e4m3:1x16"), ("bf16 nf4", "bf16:1x64")])
@pytest.mark.parametrize(
    ("m", "kernel"),
    [(16, "_late_table2_16x192x256_shared"), (8, "_late_table4_8x320x256_single"), (64, "_table4_64x256x128_shared")],
)
def test_tables_of_pairs_compile_cleanly(types, scale, m, kernel):
    case = Case(types, "nt", "narrow", m, 2048, 2048, b_scale=scale)
    check_compiled(plan_for(case, "sm_90a", f".*{kernel}_swapped"))


@pytest.mark.parametrize(
    ("target", "m", "kernel"),
    [
        ("sm_90a", 1024, "_128x256x64_shared_pairm$"),
        ("sm_90a", 1024, "_128x128x64_pingpong_pairn$"),
        ("sm_90a", 16, "_swapped_split2$"),
        ("sm_80", 1024, "_128x128x32_4warps$"),
    ],
)
def test_joint_launches_compile_cleanly(target, m, kernel):
    a, b, inputs = rotary_arguments(m, 1024)
    plan = epigemm.plan(a, b, ROTARY, options={"target": target, "allow": kernel}, **inputs)
    assert plan.launches == 1
    check_compiled(plan, 0 if target == "sm_90a" else FEW_BYTES)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("m", [16, 4096])
@pytest.mark.parametrize("depths", [None, (4096, 1024, 1024), (512,) * 8], ids=str)
def test_kernels_for_lists_compile_cleanly(target, m, depths):
    if depths:
        a, b = [np.empty((m, k), np.float16) for k in depths], [np.empty((k, 4096), np.float16) for k in depths]
    else:
        a, b = np.empty((m, 4096), np.float16), [np.empty((4096, 4096), np.float16).T for _ in range(2)]
    text = "accum" if depths else "g, u = chunk(accum, 2); silu(g) * u"
    check_compiled(epigemm.plan(a, b, text, options={"target": target}))


@pytest.mark.parametrize(
    ("name", "n", "kernel"),
    [
        ("layer norm", 2048, "_128x256x64_shared_spread8_multicast$"),
        ("layer norm and statistics", 768, "_128x128x64_pingpong_spread6$"),
        ("rms norm", 768, "_128x192x64_pingpong_spread4_multicast$"),
        ("softmax", 500, "_128x256x64_shared_spread2$"),
        ("layer norm", 4096, "_128x256x64_shared_pairm_spread16_gang$"),
        ("wide sum", 264, "_128x64x64_shared_spread5$"),
    ],
)
def test_kernels_that_spread_rows_compile_cleanly(name, n, kernel):
    a, b, inputs = spread_cases.arguments(name, 512, n, 256)
    options = {"target": "sm_90a", "allow": kernel}
    check_compiled(epigemm.plan(a, b, spread_cases.EPILOGUES[name], options=options, **inputs))


def test_an_activation_is_carried_to_its_quantisation():
    x = np.empty((512, 512), np.float16)
    options = {"target": "sm_90a", "allow": "_128x256x64_shared$"}
    check_compiled(epigemm.plan(x, x.T, "Q, S = quantize(gelu(accum), e4m3, block=128); return Q, S", options=options))


@pytest.mark.parametrize(
    ("kernel", "seed"), [("_128x256x64_shared_pairm$", np.array([1])), ("_128x128x64_pingpong_pairn$", 1)], ids=str
)
def test_dropout_compiles_cleanly(kernel, seed):
    x, options = np.empty((1024, 1024), np.float16), {"target": "sm_90a", "allow": kernel}
    text = "dropout(accum + bias, p, seed) + C"
    check_compiled(epigemm.plan(x, x.T, text, options=options, bias=x[0], C=x, p=0.1, seed=seed))


@pytest.mark.parametrize("text", ["silu(accum + bias)", "gelu(accum + bias)"])
def test_the_widest_tiles_do_not_spill_their_sums(text):
    x = np.empty((2048, 1024), np.float16)
    options = {"target": "sm_90a", "allow": "_256x208x64_shared_pairn$"}
    check_compiled(epigemm.plan(x, x.T, text, bias=x[:, 0].copy(), options=options), FEW_BYTES)


def test_a_stored_value_is_reduced_before_it_could_spill():
    x, w = np.empty((2048, 1024), np.float16), np.empty((8200, 1024), np.float16)
    text = "p = exp(accum - shift); return p, sum(p, dim=-1), max(accum, dim=-1)"
    options = {"target": "sm_90a", "allow": "_128x192x64_pingpong_pairn$"}
    check_compiled(epigemm.plan(x, w.T, text, shift=np.empty((2048, 1), np.float32), options=options))


@pytest.mark.parametrize("axis", ["m", "k"])
def test_the_general_kernel_of_a_grouped_plan_compiles(axis, tmp_path):
    """Only an export has it. Its 64-bit coordinates meet overloads that the emulator's compiler lacks."""
    case = Case("e4m3", "nt", "narrow", 300, 264, 400, a_scale="f32:1x128", b_scale="f32:128x128", groups=axis)
    epigemm.emit.c(plan_for(case, "sm_80"), name="experts", sourcedir=tmp_path)
    assert any("#define CONFIG_COORD i64" in path.read_text() for path in tmp_path.rglob("*.cu"))


@pytest.mark.parametrize(
    ("along_k", "kernel"),
    [
        (False, "128x256x64_shared_pairm"),
        (False, "192x192x64_shared"),
        (False, "128x256x64_shared_swapped"),
        (True, "128x192x64_pingpong"),
        (True, "256x128x64_shared_pairn"),
    ],
)
def test_loaders_that_follow_an_index_compile_cleanly(along_k, kernel):
    x, ends = epigemm.gathered(np.empty((4096, 1024), np.float16), np.empty(8192, np.int64)), np.empty(8, np.int32)
    a, b = (np.empty((8192, 512), np.float16).T, x) if along_k else (x, np.empty((8, 512, 1024), np.float16).mT)
    check_compiled(epigemm.plan(a, b, offsets=ends, options={"target": "sm_90a", "allow": f"_indexed_{kernel}$"}))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_the_kernels_of_experts_compile_cleanly(target):
    x, w, index = np.empty((4096, 1024), np.float16), np.empty((16, 512, 1024), np.float16), np.empty(8192, np.int32)
    text, share = "g, u = chunk(accum, 2); silu(g) * u * share", np.empty((8192, 1), np.float32)
    options = {"target": target}
    gated = epigemm.plan(epigemm.gathered(x, index), w.mT, text, offsets=index[:16], share=share, options=options)
    check_compiled(gated, 0 if target == "sm_90a" else FEW_BYTES)
    sums = "return sum(take(x, at, 0), dim=1), _follow(x, at[:, 0], links, 0)"
    plan = epigemm.plan(x[:1], x[:1].T, sums, x=x, at=index.reshape(-1, 8), links=index[:4096], options=options)
    check_compiled(plan)
    assert "METHOD = SHIFTED" not in plan.source
