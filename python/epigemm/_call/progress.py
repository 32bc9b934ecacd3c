"""The bar that tuning draws."""

import sys

_WIDTH = 30


def draw_progress(activity: str, done: int, total: int) -> None:
    """Draws only on a terminal, and wipes the bar when it is full."""
    terminal = sys.stderr
    if not (hasattr(terminal, "isatty") and terminal.isatty()):
        return
    filled = _WIDTH * done // total
    bar = f"tuning: {activity:<9} [{'#' * filled:<{_WIDTH}}] {done}/{total}" if done < total else ""
    terminal.write(f"\r{bar}\x1b[K")
    terminal.flush()
