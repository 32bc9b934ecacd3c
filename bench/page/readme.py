"""The README's headline figures."""

from collections.abc import Callable, Mapping

from ..results import COMPILE_MODES, COMPILE_TIME, DECODING_ROWS
from . import models, products
from .kept import Model, Product, Runs
from .markdown import mean_and_worst, number, paragraphs, table

_FOUR_BITS = "w4a16", "w4a8", "mxfp4", "nvfp4", "nf4"


def _kind_of_model(row: Model) -> str:
    return f"{row.work}, {4 if row.scheme in _FOUR_BITS else 8} bits" if row.scheme else row.work


def _in(*groups: str) -> Callable[[Product], bool]:
    return lambda row: row.group in groups


_KINDS_OF_PRODUCT: dict[str, Callable[[Product], bool]] = {
    "Plain 16-bit": _in("plain", "layers"),
    "Epilogues and norms": _in("fused", "staged", "unrounded", "rows", "breadth"),
    "FP8": _in("fp8", "block-fp8"),
    "int8, W4A8": _in("int8", "w4a8"),
    "Decoding": lambda row: row.group in ("decode", "w4a16") and row.shape[-3] <= DECODING_ROWS,
    "Experts": _in("grouped", "experts"),
    "Odd sizes": _in("unaligned"),
}


def _summary(introduction: str, speeds: Mapping[str, list[float]]) -> str:
    columns = {kind: [*mean_and_worst(x), len(x)] for kind, x in speeds.items() if x}
    rows = zip(["Geometric mean", "Worst", "Workloads"], *columns.values(), strict=True)
    return paragraphs(introduction, table(["", *columns], rows)) if columns else ""


def _cards(runs: Runs) -> str:
    return " and ".join(dict.fromkeys(run.machine.partition(",")[0] for run in runs.values()))


def _models(runs: Runs) -> str:
    speeds: dict[str, list[float]] = {}
    for row in sorted(models.all_of(runs), key=lambda row: row.scheme is not None):
        if speed := models.speed(row):
            speeds.setdefault(_kind_of_model(row), []).append(speed)
    introduction = (
        "Stock `transformers` models of a few layers, as a multiple of their speed in bf16 under plain `torch.compile`:"
    )
    return _summary(introduction, speeds)


def _products(runs: Runs) -> str:
    timed = products.against_pytorch(runs)
    if not timed:
        return ""
    speeds = {kind: [speed for speed, row in timed if is_of(row)] for kind, is_of in _KINDS_OF_PRODUCT.items()}
    rows = [row for _, row in timed]
    peers = ", ".join(filter(None, ["PyTorch's library calls", products.compiled_peers(rows)]))
    if absent := [f"`{mode}`" for mode in COMPILE_MODES if not any(mode in row.peers for row in rows)]:
        peers += f"; not {' or '.join(absent)}"
    speed, row = min(timed, key=lambda pair: pair[0])
    return paragraphs(
        _summary(f"Single products, as a multiple of the fastest peer's speed ({peers}):", speeds),
        f"The worst of all {len(timed)} products is {products.title(row)}, at {number(speed)}.",
    )


def texts(runs: Runs) -> dict[str, str]:
    seconds = [figure.value for run in runs.values() for figure in run.host if figure.label == COMPILE_TIME]
    last = [f"A new epilogue compiles in {number(x, '.1f')} s." for x in seconds] + [f"Measured on the {_cards(runs)}."]
    return {"speed": paragraphs(_models(runs), _products(runs), " ".join(last)) if runs else ""}
