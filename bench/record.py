"""The JSON files that the benchmarks write."""

import argparse
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from .results import HostFigure, Machine, Race, Settings

FORMAT_VERSION = 1


def add_option(parser: argparse.ArgumentParser, benchmark: str) -> None:
    parser.add_argument("--json", type=Path, default=Path(f"build/{benchmark}.json"), help="by default %(default)s")


def write(document: Mapping[str, object], path: Path) -> None:
    """A run that is stopped leaves a whole file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(document, indent=1) + "\n")
    draft.replace(path)


def write_rows(benchmark: str, settings: Settings, rows: Sequence[Race | HostFigure], path: Path) -> None:
    from .timing import name_and_versions  # it imports PyTorch

    document = {
        "version": FORMAT_VERSION,
        "benchmark": benchmark,
        "settings": dataclasses.asdict(settings),
        "machine": dataclasses.asdict(Machine(*name_and_versions(settings.device))),
        "rows": [dataclasses.asdict(row) for row in rows],
    }
    write(document, path)
