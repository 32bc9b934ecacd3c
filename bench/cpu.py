"""The CPU back end against NumPy and PyTorch: `OMP_NUM_THREADS=1 python -m bench.cpu`."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

import epigemm

Kind = Literal["f32", "bf16", "W8A16", "W4A16"]
Layout = Literal["nt", "nn"]

GROUP = 128  # of K, for each 4-bit scale
ROUNDS = 3
RANDOM = np.random.default_rng(0)
CHECKED_COLUMNS = 256  # at a time, which keeps the reference in f64 small
# Each of these would override OMP_NUM_THREADS for one contender alone.
OWN_THREAD_SETTINGS = ("EPIGEMM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Case:
    kind: Kind
    m: int
    n: int
    k: int
    layout: Layout = "nt"
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        shape = f"{self.m} x {self.n} x {self.k}"
        return f"{self.kind} | {''.join(f'{size} of ' for size in self.batch)}{shape} | {self.layout}"


@dataclass(frozen=True)
class Contest:
    ours: Callable[[], torch.Tensor | np.ndarray]
    theirs: Callable[[], torch.Tensor | np.ndarray]
    peer: str
    a: torch.Tensor
    columns: Callable[[slice], torch.Tensor]  # the values of some of b's, as [..., columns, K]


CASES = [
    *(Case(kind, m, 4096, 4096) for kind in ("W4A16", "W8A16", "bf16", "f32") for m in (1, 4, 16)),
    *(Case("f32", m, 4096, 4096, "nn") for m in (1, 4, 16)),
    Case("f32", 4096, 1, 4096, "nn"),
    Case("f32", 512, 2048, 2048),
    Case("f32", 1024, 1024, 1024, "nn"),
    Case("f32", 8, 8, 8, "nn", (4096,)),
    Case("f32", 32, 32, 32, "nn", (512,)),
    Case("f32", 64, 64, 64, "nt", (64,)),
]


def drawn_cases(seed: int) -> list[Case]:
    random = np.random.default_rng(seed)

    def size(least: int, most: int, step: int = 1) -> int:
        return round(math.exp(random.uniform(math.log(least), math.log(most))) / step) * step

    kinds: list[Kind] = ["W4A16", "W8A16", "bf16", "f32"]
    layouts: list[Layout] = ["nt", "nn"]
    cases = [
        Case(kind, m, size(512, 6000, 64), size(512, 6000, GROUP))
        for kind in kinds
        for m in (1, size(2, 8), size(8, 32))
    ]
    for layout in layouts:
        cases += [
            Case("f32", size(1, 32), size(300, 5000), size(300, 5000), layout),
            Case("f32", size(64, 1000), size(200, 2000), size(200, 2000), layout),
            Case("f32", size(3, 24), size(3, 24), size(3, 24), layout, (size(500, 5000),)),
            Case("f32", size(16, 100), size(16, 100), size(16, 100), layout, (size(16, 200),)),
        ]
    return cases


def uniform(*shape: int) -> torch.Tensor:
    """In NumPy's memory, which has the large pages that a user's arrays would."""
    values = RANDOM.random(shape, np.float32)
    values -= 0.5
    return torch.from_numpy(values)


def floats(case: Case) -> Contest:
    a = uniform(*case.batch, case.m, case.k)
    b = uniform(*case.batch, case.n, case.k).mT if case.layout == "nt" else uniform(*case.batch, case.k, case.n)
    if case.kind == "bf16":
        a, b = a.bfloat16(), b.bfloat16()
        return Contest(lambda: epigemm.gemm(a, b), lambda: a @ b, "torch.matmul", a, lambda some: b.mT[..., some, :])
    x, y = a.numpy(), b.numpy()
    return Contest(lambda: epigemm.gemm(x, y), lambda: x @ y, "numpy.matmul", a, lambda some: b.mT[..., some, :])


def scales(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) + 0.5).bfloat16()


def w8a16(case: Case) -> Contest:
    a, scale = uniform(case.m, case.k).bfloat16(), scales(case.n)
    codes = torch.from_numpy(RANDOM.integers(-128, 128, (case.n, case.k), np.int8)).clone()
    b = epigemm.scaled(codes, scale[:, None], block=(1, None)).T
    return Contest(
        lambda: epigemm.gemm(a, b),
        lambda: torch._weight_int8pack_mm(a, codes, scale),
        "torch._weight_int8pack_mm",
        a,
        lambda some: codes[some] * scale[some, None].float(),
    )


def w4a16(case: Case) -> Contest:
    """PyTorch's weight is (code - 8) * scale + offset, in a layout of its own that is prepared beforehand."""
    a, scale = uniform(case.m, case.k).bfloat16(), scales(case.n, case.k // GROUP)
    codes = torch.from_numpy(RANDOM.integers(0, 16, (case.n, case.k), np.uint8))
    zero = torch.randint(6, 11, scale.shape, dtype=torch.uint8)  # so that the offsets are exact in bf16
    b = epigemm.scaled(epigemm.uint4(codes[:, ::2] | codes[:, 1::2] << 4), scale, zero, block=(1, GROUP)).T
    packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
    tables = torch.stack([scale.T, ((8 - zero.bfloat16()) * scale).T], -1).contiguous()

    def columns(some: slice) -> torch.Tensor:
        groups = codes[some].float().reshape(-1, case.k // GROUP, GROUP)
        return ((groups - zero[some, :, None]) * scale[some, :, None]).flatten(1)

    return Contest(
        lambda: epigemm.gemm(a, b),
        lambda: torch._weight_int4pack_mm_for_cpu(a, packed, GROUP, tables),
        "torch._weight_int4pack_mm_for_cpu",
        a,
        columns,
    )


def check(case: Case, contest: Contest) -> None:
    """Every element of both results, against f64. The errors of a sum in f32 grow with its terms' norms."""
    results = {"epigemm": torch.as_tensor(contest.ours()), contest.peer: torch.as_tensor(contest.theirs())}
    a = contest.a.double()
    for first in range(0, case.n, CHECKED_COLUMNS):
        some = slice(first, first + CHECKED_COLUMNS)
        b = contest.columns(some).double()
        expected = a @ b.mT
        norms = a.norm(dim=-1)[..., :, None] * b.norm(dim=-1)[..., None, :]
        for name, result in results.items():
            allowed = expected.abs() * torch.finfo(result.dtype).eps + norms * 2e-6
            if not ((result[..., some] - expected).abs() <= allowed).all():
                raise SystemExit(f"{name} gives a wrong result for {case}")


def least_seconds(call: Callable[[], object], clock: Callable[[], float], budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def race(contest: Contest, threads: int, seconds: float) -> tuple[float, float]:
    """The contenders take turns. One thread's CPU time leaves out the time that other programs had the core."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    turn = seconds / ROUNDS / 2
    rounds = [[least_seconds(call, clock, turn) for call in (contest.ours, contest.theirs)] for _ in range(ROUNDS)]
    return min(ours for ours, _ in rounds), min(theirs for _, theirs in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cpu", description=__doc__)
    parser.add_argument("--seed", type=int, help="draw the shapes at random")
    parser.add_argument("--only", default="", help="the cases whose line of the table has this text")
    parser.add_argument("--seconds", type=float, default=0.3, help="to time each case for")
    arguments = parser.parse_args()
    if settings := [name for name in OWN_THREAD_SETTINGS if os.environ.get(name)]:
        parser.error(f"unset {' and '.join(settings)}: OMP_NUM_THREADS gives all contenders the same threads")
    cases = CASES if arguments.seed is None else drawn_cases(arguments.seed)
    if not (cases := [case for case in cases if arguments.only in str(case)]):
        parser.error(f"no case has '{arguments.only}'")
    processors = len(os.sched_getaffinity(0))
    threads = min(int(os.environ.get("OMP_NUM_THREADS") or processors), processors)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    print(f"Threads: {threads}. NumPy {np.__version__}, PyTorch {torch.__version__}.\n")
    print("| Types | M x N x K | Layout | Peer | epigemm, ms | Peer, ms | Speed-up |\n|---|---|---|---|---|---|---|")
    ratios = []
    for case in cases:
        contest = {"W4A16": w4a16, "W8A16": w8a16}.get(case.kind, floats)(case)
        check(case, contest)
        ours, theirs = race(contest, threads, arguments.seconds)
        ratios.append(theirs / ours)
        print(f"| {case} | `{contest.peer}` | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nSpeed-up: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
