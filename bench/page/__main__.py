"""Keeps the given runs in bench/measured, and writes the figures of all that are kept into the pages."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import kept, markdown, performance, products, reading, readme

ROOT = Path(__file__).parents[2]
_KEPT = "bench/measured"


def pages(root: Path) -> dict[Path, str]:
    """As they should be."""
    runs, found = kept.load(root / _KEPT), {}
    for name, texts in ("README.md", readme.texts), ("docs/performance.md", performance.texts):
        try:
            found[root / name] = markdown.fill((root / name).read_text("utf-8"), texts(runs))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return found


def update(root: Path, files: Sequence[Path]) -> None:
    added = {f"{path.stem}.json": reading.read(path) for path in files}
    if len(added) < len(files):
        raise ValueError("two files have one name, and the later would replace the earlier")
    kept.keep(root / _KEPT, added.items())
    for path, text in pages(root).items():
        path.write_text(text, "utf-8")
    products.draw(kept.load(root / _KEPT), root / "docs" / products.PLOT)
    for name, run in added.items():
        print(f"{name}: {len(run.names) - len(run.failed)} rows", *(f"{each} FAILED" for each in run.failed), sep="; ")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.page", description=__doc__)
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="JSON",
        help="a benchmark's output; it replaces the kept file of its name, and the same rows in the others",
    )
    try:
        update(ROOT, parser.parse_args().files)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
