"""The timings file, format 1. After the first line, a line is a comment, a card, a problem or a kernel:

    epigemm timings 1
    # any text
    card NVIDIA H100 80GB HBM3
    problem fp8 64x4096x14336
      sm90a_wgmma_e4m3_nt_64x128x256_single_split4 25.31

A kernel's line gives its microseconds on the problem and the card above it.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from ..workloads import Workload
from .sample import KINDS, shape_of, workload_of

FIRST_LINE = "epigemm timings 1"
TARGET = "sm_90a"
CHECKED_IN = Path(__file__).with_name("h200.txt")


@dataclass
class Race:
    card: str
    workload: Workload
    microseconds: dict[str, float]
    """By kernel."""


def lines_of(race: Race, card_above: str | None) -> list[str]:
    return [
        *([] if race.card == card_above else [f"card {race.card}"]),
        f"problem {race.workload.group} {shape_of(race.workload)}",
        *(f"  {kernel} {time:.2f}" for kernel, time in race.microseconds.items()),
    ]


def read(path: Path) -> list[Race]:
    lines = path.read_text().splitlines()
    if lines[:1] != [FIRST_LINE]:
        raise ValueError(f"{path} does not begin with '{FIRST_LINE}'")
    races: list[Race] = []
    card = None
    for number, line in enumerate(lines[1:], 2):
        problem = re.fullmatch(r"problem (\S+) ([1-9]\d*(?:x[1-9]\d*){2,3})", line)
        kernel = re.fullmatch(r"  (\w+) (\d+\.\d+)", line)
        if line.startswith("card "):
            card = line.removeprefix("card ")
        elif problem and card and problem[1] in KINDS:
            races.append(Race(card, workload_of(problem[1], problem[2]), {}))
        elif kernel and races and float(kernel[2]) > 0:
            races[-1].microseconds[kernel[1]] = float(kernel[2])
        elif line and not line.startswith("#"):
            raise ValueError(f"{path}:{number}: expected a card, a problem of a known kind, or a kernel's time: {line}")
    return [race for race in races if race.microseconds]
