"""One layer under a server's changing token counts, with no option set.

It must be a process of its own, since it starts with an empty kernel cache and watches the process's memory.
"""

import argparse
import functools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import epigemm

from . import record, report, timing
from .results import HostFigure, Settings

_EPILOGUE = "gelu(accum + bias)"
_CALLS, _SIZES, _MOST_ROWS = 300, 194, 4096
_STALL_SECONDS = 0.1
_TIMED_SIZES = 32


def token_counts() -> list[int]:
    """Half of the sizes are spread evenly, as in prefill, and half evenly over the octaves."""
    generator, sizes = random.Random(0), set[int]()
    while len(sizes) < _SIZES:
        share = generator.random()
        sizes.add(round(_MOST_ROWS**share if len(sizes) % 2 else 1 + (_MOST_ROWS - 1) * share))
    counts = [*sorted(sizes), *generator.choices(sorted(sizes), k=_CALLS - _SIZES)]
    generator.shuffle(counts)
    return counts


def _resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _loop(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> Iterator[HostFigure]:
    seconds, megabytes = [], [_resident_megabytes()]
    for m in token_counts():
        start = time.perf_counter()
        epigemm.gemm(x[:m], w.T, _EPILOGUE, bias=bias)
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 1:
            megabytes.append(_resident_megabytes())
    megabytes.append(_resident_megabytes())
    stalls = [f"{each:.2f}" for each in seconds if each > _STALL_SECONDS]
    yield HostFigure(f"{_CALLS} calls with {_SIZES} M on a cold cache, s", sum(seconds), goal=2)
    yield HostFigure(f"their stalls of over {_STALL_SECONDS} s", len(stalls), ", ".join(stalls))
    first = f"the first, which loads NVRTC, adds {megabytes[1] - megabytes[0]:.0f}"
    yield HostFigure("their growth after the first, MB", megabytes[2] - megabytes[1], first, goal=10)


def _kernels(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor, settings: Settings) -> HostFigure:
    device = settings.device
    # The first two sizes have their own kernels.
    shared = sorted(list(dict.fromkeys(token_counts()))[2:])
    sizes = shared[:: len(shared) // _TIMED_SIZES]
    with ThreadPoolExecutor() as pool:
        plans = list(pool.map(lambda m: epigemm.plan(x[:m], w.T, _EPILOGUE, bias=bias), sizes))
    weights = [w.clone().T for _ in range(timing.copies_needed(w.nbytes, device))]
    ratios = {}
    for m, plan in zip(sizes, plans, strict=True):
        served = [functools.partial(epigemm.gemm, x[:m], b, _EPILOGUE, bias=bias) for b in weights]
        own = [functools.partial(plan, x[:m], b, bias=bias) for b in weights]
        torch.testing.assert_close(served[0](), own[0](), rtol=2e-2, atol=1e-3)
        times = timing.race({"served": timing.record(served, device), "own": timing.record(own, device)}, settings)
        ratios[m] = times["served"] / times["own"]
    worst = max(ratios, key=ratios.__getitem__)
    note = f"{len(ratios)} M, worst {ratios[worst]:.2f} at {worst}"
    return HostFigure("their kernels' time over each M's own", statistics.geometric_mean(ratios.values()), note, 1.03)


def measure(settings: Settings) -> list[HostFigure]:
    device = settings.device
    width = 4096 if timing.set_up_torch(device) == "cuda" else 64
    shapes = (_MOST_ROWS, width), (width, width), (width,)
    x, w, bias = (torch.randn(shape, device=device).bfloat16() for shape in shapes)
    w /= width**0.5
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EPIGEMM_CACHE_DIR"] = cache
        return [*_loop(x, w, bias), _kernels(x, w, bias, settings)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("device", nargs="?", choices=["cuda", "cpu"], default="cuda")
    record.add_option(parser, "serving")
    args = parser.parse_args()
    settings = Settings(args.device, peers="library", candidates=None, turns=7, rest_seconds=0.01, host=True)
    figures = measure(settings)
    print("\n".join(map(report.host_line, figures)))
    record.write_rows("serving", settings, figures, args.json)


if __name__ == "__main__":
    main()
