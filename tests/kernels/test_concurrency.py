"""Streams, threads, graphs and forks on a GPU.

Most tests run a chain, in which each call replaces x by (x @ w) % 7. The arithmetic is exact, and w is invertible
modulo 7, so one element read too early or too late spoils the end, which a matrix power predicts.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import epigemm
from arrays import Data
from reference import check, verify

MODULUS = 7
PLAIN = f"accum % {MODULUS}"
MIXING_ROWS = f"(accum + sum(accum, dim=0)) % {MODULUS}"
WIDTH, STREAM_K_WIDTH = 1024, 4096
PAUSE_CYCLES = 10_000_000  # lets the host get ahead, so that kernels follow one another with no gap


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def power(torch, matrix, exponent):
    result = torch.eye(len(matrix), dtype=torch.float64, device=matrix.device)
    for bit in f"{exponent:b}":
        result = result @ result % MODULUS
        if bit == "1":
            result = result @ matrix.double() % MODULUS
    return result


class Chain:
    def __init__(self, torch, rows, epilogue=PLAIN, *, seed=0, where="cuda", **options):
        def random(*shape):
            return torch.tensor(generator.integers(0, MODULUS, shape), dtype=torch.float64, device=where)

        generator = np.random.default_rng(seed)
        width = STREAM_K_WIDTH if "_streamk" in options.get("allow", "") else WIDTH  # it splits only a deep K
        unit = torch.eye(width, device=where)
        w = (random(width, width).tril(-1) + unit) @ (random(width, width).triu(1) + unit) % MODULUS
        self.torch, self.start, self.w = torch, random(rows, width), w.bfloat16().T
        self.mixing = torch.eye(rows, device=where) + int(epilogue == MIXING_ROWS)
        self.x, self.y = self.start.bfloat16(), self.start.bfloat16()
        self.epilogue, self.options = epilogue, options

    def plan(self):
        return epigemm.plan(self.x, self.w, self.epilogue, out=self.y, options=self.options)

    def run(self, plan, steps):
        for _ in range(steps // 2):
            plan(self.x, self.w, out=self.y)
            plan(self.y, self.w, out=self.x)

    def assert_after(self, steps):
        mixed = power(self.torch, self.mixing, steps) @ self.start % MODULUS
        wanted = mixed @ power(self.torch, self.w, steps) % MODULUS
        assert wanted.any()
        assert self.torch.equal(self.x.double(), wanted)


@pytest.mark.gpu
def test_a_first_call_during_capture_is_captured(torch):
    chain = Chain(torch, 24, f"(accum + {12345 * MODULUS}) % {MODULUS}")  # a kernel that no other test has loaded
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain.run(chain.plan(), 20)
    chain.assert_after(0)
    for _ in range(50):
        graph.replay()
    chain.assert_after(1000)


CHAINS = {
    "decode": (16, PLAIN, r"wgmma.*_swapped$"),
    "split_k": (16, PLAIN, r"wgmma.*_split"),
    "stream_k_tails": (128, PLAIN, r"_64x96x64_pingpong_streamk"),
    "stream_k_partitions": (128, PLAIN, r"_64x128x64_single_pairm_streamk"),
    "clusters": (512, PLAIN, r"wgmma.*_pair[mn]$"),
    "several_launches": (64, MIXING_ROWS, r"wgmma"),
    "mma_split_k": (16, PLAIN, r"_mma_.*_split"),
}


@pytest.mark.devices("sm_90a")
@pytest.mark.gpu
@pytest.mark.parametrize("name", CHAINS)
def test_ten_thousand_dependent_calls(device, torch, name):
    rows, epilogue, allow = CHAINS[name]
    chain = Chain(torch, rows, epilogue, **device.options(allow=allow))
    plan = chain.plan()
    assert plan.launches > 1 or epilogue == PLAIN
    for _ in range(50):
        torch.cuda._sleep(PAUSE_CYCLES)
        chain.run(plan, 200)
    chain.assert_after(10_000)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain.run(plan, 100)
    for _ in range(20):
        graph.replay()
    chain.assert_after(12_000)


@pytest.mark.gpu
@pytest.mark.devices("sm_90a", "sm_80")
def test_two_streams_run_one_plan_at_once(device, torch):
    rows, allow = (64, "_64x64x64_single_streamk") if device.target == "sm_90a" else (16, "_mma_.*_split")
    chains = {torch.cuda.Stream(): Chain(torch, rows, seed=seed, **device.options(allow=allow)) for seed in range(2)}
    plan = next(iter(chains.values())).plan()
    assert plan.workspace_bytes
    torch.cuda.synchronize()
    for turn in range(1000):
        for stream, chain in chains.items():
            with torch.cuda.stream(stream):
                if turn % 100 == 0:
                    torch.cuda._sleep(PAUSE_CYCLES)
                chain.run(plan, 2)
    torch.cuda.synchronize()
    for chain in chains.values():
        chain.assert_after(2000)


@pytest.mark.gpu
def test_many_threads_plan_and_run_on_their_own_streams(torch):
    chains = [Chain(torch, 64, MIXING_ROWS, seed=seed) for seed in range(8)]
    torch.cuda.synchronize()
    together = threading.Barrier(len(chains))

    def work(chain):
        together.wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            chain.run(chain.plan(), 400)

    with ThreadPoolExecutor(len(chains)) as pool:
        list(pool.map(work, chains))
    torch.cuda.synchronize()
    for chain in chains:
        chain.assert_after(400)


@pytest.mark.devices("sm_90a")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_the_gpu_and_keeps_the_cpu(device):
    a, b = Data().operands("bf16", 24, 64, 64)
    out = check(device, a, b)
    plan, (gpu_a, gpu_b, gpu_out) = device.last_plan, device.put((a, b, out))
    if (child := os.fork()) == 0:
        passed = False
        try:
            with pytest.raises(epigemm.Error, match="forked"):
                plan(gpu_a, gpu_b, out=gpu_out)
            np.testing.assert_allclose(epigemm.gemm(a, b).astype(np.float32), out.astype(np.float32), 2**-7, 1e-5)
            passed = True
        finally:
            os._exit(not passed)
    assert os.waitpid(child, 0)[1] == 0
    verify(device.run(plan, a, b), a, b, on_gpu=True)
