"""The runs that the repository keeps: only what the pages show, with a line for each row."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..results import HostFigure, Race, fastest

FORMAT_VERSION = 1
_TABLES = "products", "models", "races", "host"
_DIGITS = 6


@dataclass
class Product:
    name: str
    group: str
    shape: list[int]
    """M, N and K, after the number of batches or groups if there is one."""
    operations: int
    bandwidth_share: float
    microseconds: float
    peers: dict[str, float]
    compiles: bool
    """Whether torch.compile would have anything to fuse."""

    @property
    def best_peer(self) -> str | None:
        return fastest(self.peers)


@dataclass
class Model:
    name: str
    work: str
    scheme: str | None
    layers: int
    tokens: int
    microseconds: float
    peers: dict[str, float]
    """Inductor's time in bf16, and with torchao."""
    peak_megabytes: dict[str, float]
    compile_seconds: dict[str, float]
    errors: dict[str, float]
    """Against f32: the gradients' in training, or else the output's."""


@dataclass
class Run:
    benchmark: str
    """The module that made it."""
    machine: str
    turns: int | None
    rest_seconds: float | None = None
    copy_bytes_per_second: float | None = None
    failed: list[str] = field(default_factory=list)
    products: list[Product] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    host: list[HostFigure] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """Of all that it tried to measure."""
        rows: list[Product | Model | Race] = [*self.products, *self.models, *self.races]
        return {*self.failed, *(row.name for row in rows), *(figure.label for figure in self.host)}

    def without(self, names: set[str]) -> "Run":
        return dataclasses.replace(
            self,
            failed=[name for name in self.failed if name not in names],
            products=[row for row in self.products if row.name not in names],
            models=[row for row in self.models if row.name not in names],
            races=[row for row in self.races if row.name not in names],
            host=[row for row in self.host if row.label not in names],
        )


Runs = dict[str, Run]
"""By the file's name."""


def _read(path: Path) -> Run:
    fields = json.loads(path.read_text())
    if (version := fields.pop("version", None)) != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, not {FORMAT_VERSION}")
    for name, kind in zip(_TABLES, (Product, Model, Race, HostFigure), strict=True):
        fields[name] = [kind(**row) for row in fields.get(name, [])]
    return Run(**fields)


def _text(run: Run) -> str:
    exact = json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(run)})
    lines = []
    for name, value in json.loads(exact, parse_float=lambda x: float(f"{float(x):.{_DIGITS}g}")).items():
        if name not in _TABLES:
            lines.append(f'"{name}": {json.dumps(value)}')
        elif value:
            lines.append(f'"{name}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def load(folder: Path) -> Runs:
    return {path.name: _read(path) for path in sorted(folder.glob("*.json"))}


def keep(folder: Path, added: Iterable[tuple[str, Run]]) -> None:
    """Each run replaces the file of its name, and takes the rows that it measured again out of the others."""
    runs = load(folder)
    for name, run in added:
        runs = {other: older.without(run.names) for other, older in runs.items()} | {name: run}
    folder.mkdir(parents=True, exist_ok=True)
    for name, run in runs.items():
        if run.names:
            (folder / name).write_text(_text(run))
        else:
            (folder / name).unlink(missing_ok=True)
