"""What the seeded groups draw their cases with."""

import itertools
import math
import random
from collections.abc import Callable, Sequence

from .workloads import Workload

MOST_OPERATIONS = 4e11  # about half a millisecond in 16 bits


def draw_size(rng: random.Random, least: int, most: int, unit: int = 1) -> int:
    """A multiple of the unit, with an even chance for each factor of two."""
    return max(round(math.exp(rng.uniform(math.log(least), math.log(most))) / unit), 1) * unit


def in_rounds(
    seed: int, count: int, kinds: Sequence[str], draw: Callable[[random.Random, str], Workload]
) -> list[Workload]:
    """The kinds take turns, so every seed has the same mixture, and a larger count only adds cases."""
    rng = random.Random(seed)
    return [draw(rng, kind) for kind in itertools.islice(itertools.cycle(kinds), count)]
