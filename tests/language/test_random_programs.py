"""Random programs agree with the reference. EPIGEMM_TEST_SEEDS=first:last tries other seeds."""

import os

import numpy as np
import pytest

import epigemm
from arrays import assert_canaries_live, blank
from devices import GPU_TARGETS
from intervals import TYPE_NAMES
from random_programs import DroppingProgram, RandomProgram, TakingProgram
from reference import check

SEEDS = range(*map(int, os.environ.get("EPIGEMM_TEST_SEEDS", "0:300").split(":")))
GROUPS = 10
MOST_UNDECIDED = 0.125  # of an output's elements, in the mean over a test's outputs


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_programs(device, group):
    seeds = SEEDS[group::GROUPS]
    if device.is_gpu and "EPIGEMM_TEST_SEEDS" not in os.environ:
        # Each costs a compilation, so the targets share them out. The emulator's compiler is much the slower.
        seeds = seeds[GPU_TARGETS.index(device.target) :: len(GPU_TARGETS)]
        seeds = seeds[-1:] if device.emulated else seeds
    check_programs(device, RandomProgram, seeds)


def test_random_programs_that_take(device):
    check_programs(device, TakingProgram, SEEDS[:: 100 if device.emulated else 20 if device.is_gpu else 2])


def test_random_programs_with_dropout(device):
    check_programs(device, DroppingProgram, SEEDS[:: 150 if device.emulated else 20 if device.is_gpu else 10])


@pytest.mark.parametrize("summed", [False, True])
def test_random_programs_on_lists(device, summed):
    """b is cut along N, or both operands along K, often in the middle, where a gate's halves meet."""
    for seed in SEEDS[:: 100 if device.emulated else 20 if device.is_gpu else 2]:
        program = RandomProgram(seed)
        a, b = program.a, program.b
        if not isinstance(b, np.ndarray) or b.ndim < 2 or a.ndim < 2:
            continue
        random, length = np.random.default_rng(seed), b.shape[-2 if summed else -1]
        cuts = [length // 2] if random.random() < 0.5 else sorted(random.integers(0, length + 1, 2))
        a, b = (np.split(a, cuts, -1), np.split(b, cuts, -2)) if summed else (a, np.split(b, cuts, -1))
        try:
            check(device, a, b, program.text, most_unknown=1, **program.inputs)
        except Exception as error:
            raise AssertionError(f"seed {seed}, cut at {cuts}:\n{program.text}") from error


def check_programs(device, make_program, seeds):
    """One output may be wholly undecided, as an argmax among near ties is, but few may."""
    shares = []
    for seed in seeds:
        program = make_program(seed)
        try:
            check_program(device, program, shares)
        except Exception as error:
            raise AssertionError(f"seed {seed}:\n{program.text}") from error
    assert sum(shares) <= MOST_UNDECIDED * len(shares), "the reference says too little about these programs"


def check_program(device, program, shares):
    """Half the programs write into buffers with random layouts. A run on the CPU tells which types those need."""
    arguments = program.a, program.b, program.text
    out = None
    if program.random.random() < 0.5:
        allocated = epigemm.gemm(*arguments, **program.inputs)
        allocated = allocated if isinstance(allocated, tuple) else (allocated,)
        out = tuple(blank(TYPE_NAMES[x.dtype], *x.shape, **program.layout(x.ndim, writable=True)) for x in allocated)
    check(device, *arguments, out=out, most_unknown=1, shares=shares, **program.inputs)
    for buffer in out or ():
        assert_canaries_live(buffer)

    # A plan must either serve another M or have a guard that asks for a new one.
    if other := program.with_other_rows():
        a, inputs = other
        check(device, a, program.b, program.text, plan=device.last_plan, most_unknown=1, shares=shares, **inputs)
