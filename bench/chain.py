"""Times a decoder layer's four products, each of which waits for the one before, with bf16 and 4-bit weights."""

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

import epigemm

from . import check, record, timing
from .data import Arguments, make_arguments
from .formulas import function_of
from .results import OURS, Race, Settings
from .workloads import KINDS, SWIGLU, Workload

_HEAD, _KEY_HEADS = 128, 8
_TURNS, _REST_SECONDS = 11, 0.01
_PEER = "PyTorch"

_Product = Callable[[torch.Tensor], torch.Tensor]


def _products(kind: str, rows: int, width: int, inner: int) -> list[Workload]:
    """Attention is left out: the queries stand for its result."""
    sizes = [(width + 2 * _KEY_HEADS * _HEAD, width), (width, width), (2 * inner, width), (width, inner)]
    qkv, out, gate, down = (KINDS[kind].resized(f"{rows}x{n}x{k}", kind, "chain") for n, k in sizes)
    return [qkv, out, replace(gate, epilogue=SWIGLU), down]


def _run(products: Sequence[Workload], layer: Sequence[_Product], x: torch.Tensor) -> list[torch.Tensor]:
    """Gives each product's result."""
    values = [x]
    for workload, product in zip(products, layer, strict=True):
        values.append(product(values[-1][:, : workload.k]))
    return values[1:]


def _ours(workload: Workload, arguments: Arguments) -> _Product:
    return functools.partial(epigemm.gemm, b=arguments.our_b, epilogue=workload.epilogue)


def _peer(workload: Workload, arguments: Arguments) -> _Product:
    formula = function_of("a @ b", workload.epilogue, [], None)
    return lambda x: formula(x, arguments.b)[0]


def _compile(workload: Workload, device: str) -> None:
    x = make_arguments(workload, device, filled=False)
    epigemm.plan(x.our_a, x.our_b, workload.epilogue)


def _measure(name: str, products: Sequence[Workload], settings: Settings) -> Race:
    first = [make_arguments(workload, settings.device) for workload in products]
    x, layer_bytes = first[0].a, sum(arguments.bytes for arguments in first)
    results = _run(products, list(map(_ours, products, first)), x)
    for workload, arguments, a, result in zip(products, first, [x, *results], results, strict=False):
        wanted = check.reference(workload, replace(arguments, a=a[:, : workload.k]))
        check.check_every_element(workload, [result], wanted)

    copies = timing.copies_needed(layer_bytes, settings.device)
    layers = [first, *([arguments.copy() for arguments in first] for _ in range(1, copies))]
    turns = {}
    for side, contender in ({OURS: _ours} if products[0].block else {OURS: _ours, _PEER: _peer}).items():
        calls = [functools.partial(_run, products, list(map(contender, products, layer)), x) for layer in layers]
        calls[0]()
        turns[side] = timing.record(calls, settings.device)
    return Race(name, timing.race(turns, settings), bytes_read=layer_bytes)


def _line(race: Race) -> str:
    times = race.microseconds.items()
    sides = (f"{side} {time:7.1f} us ({race.bytes_read / time / 1e6:.2f} TB/s)" for side, time in times)
    return f"{race.name:<32} {'  '.join(sides)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chain", description=__doc__)
    parser.add_argument("--layer", nargs="+", default=["4096x14336", "2048x6144"], metavar="WIDTHxINNER")
    parser.add_argument("--kind", nargs="+", default=["bf16-nt", "w4a16"], choices=["bf16-nt", "w8a16", "w4a16"])
    parser.add_argument("--rows", nargs="+", type=int, default=[16])
    record.add_option(parser, "chain")
    args = parser.parse_args()
    device = timing.set_up_torch("cuda" if torch.cuda.is_available() else "cpu")
    settings = Settings(device, "library", None, _TURNS, _REST_SECONDS, host=False)
    chains = {
        f"{kind}, {rows} rows, {layer}": _products(kind, rows, *map(int, layer.split("x")))
        for layer, kind, rows in itertools.product(args.layer, args.kind, args.rows)
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(_compile, device=device), itertools.chain(*chains.values())))
    races = []
    for name, products in chains.items():
        races.append(_measure(name, products, settings))
        print(_line(races[-1]), flush=True)
        record.write_rows("chain", settings, races, args.json)


if __name__ == "__main__":
    main()
