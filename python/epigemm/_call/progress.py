"""The bar that tuning and quantising draw."""

import sys

_WIDTH = 30


def draw_bar(label: str, done: int, total: int) -> None:
    """Draws only on a terminal, and wipes the bar when it is full."""
    terminal = sys.stderr
    if not (hasattr(terminal, "isatty") and terminal.isatty()):
        return
    filled = _WIDTH * done // total
    bar = f"{label} [{'#' * filled:<{_WIDTH}}] {done}/{total}" if done < total else ""
    terminal.write(f"\r{bar}\x1b[K")
    terminal.flush()


def draw_progress(activity: str, done: int, total: int) -> None:
    draw_bar(f"tuning: {activity:<9}", done, total)
