"""A bar for each workload's speed."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Bar(NamedTuple):
    name: str
    group: str
    speed: float
    peer: str


def draw(bars: Sequence[Bar], title: str, path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.2 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = [colormaps["tab20"](shade) for shade in [*range(0, 20, 2), *range(1, 20, 2)]]
    for number, group in enumerate(dict.fromkeys(bar.group for bar in bars)):
        own = {place: bar for place, bar in enumerate(bars) if bar.group == group}
        colour = colours[number % len(colours)]
        drawn = axes.barh(list(own), [bar.speed for bar in own.values()], color=colour, label=group)
        axes.bar_label(drawn, [f" {bar.speed:.2f}x {bar.peer}" for bar in own.values()], fontsize=7)
    axes.set_yticks(range(len(bars)), [bar.name for bar in bars], fontsize=7)
    axes.set(xlim=(0, 1.3 * max(bar.speed for bar in bars)), ylim=(len(bars) - 0.3, -0.7))
    axes.set_xlabel("speed over the best peer")
    axes.set_title(title, fontsize=9, wrap=True)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(fontsize=7, loc="upper right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
