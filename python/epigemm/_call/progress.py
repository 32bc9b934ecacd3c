"""The bar that tuning and quantising draw."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

_WIDTH = 30


def _draw_bar(label: str, done: int, total: int) -> None:
    """Draws only on a terminal, and wipes the bar when it is full."""
    terminal = sys.stderr
    if not (hasattr(terminal, "isatty") and terminal.isatty()):
        return
    filled = _WIDTH * done // total
    bar = f"{label} [{'#' * filled:<{_WIDTH}}] {done}/{total}" if done < total else ""
    terminal.write(f"\r{bar}\x1b[K")
    terminal.flush()


def draw_progress(activity: str, done: int, total: int) -> None:
    _draw_bar(f"tuning: {activity:<9}", done, total)


def with_bar(label: str, items: Sequence[_Item]) -> Iterator[_Item]:
    try:
        for done, item in enumerate(items):
            _draw_bar(label, done, len(items))
            yield item
    finally:
        _draw_bar(label, 1, 1)
