"""Fits the Hopper cost model to timings, and prints its errors and regrets before and after. Needs no GPU."""

import argparse
import sys
from pathlib import Path

from . import timings
from .constants import use_writable_model


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    add = parser.add_argument
    add("--timings", type=Path, action="append", metavar="FILE", help=f"by default {timings.CHECKED_IN.name}")
    add("--steps", type=int, default=8, help="of the fit, at most (%(default)s); 0 only scores the shipped constants")
    add("--by-kind", action="store_true", help="also score each kind of problem")
    add = parser.add_subparsers(dest="command").add_parser("collect", help="take new timings, on a GPU").add_argument
    add("--output", type=Path, required=True, help="a file that does not exist yet")
    add("--time-limit", type=float, default=130, metavar="SECONDS", help="stop then (%(default)s)")
    add("--problems", type=int, default=320, help="or after so many (%(default)s)")
    add("--seed", type=int, default=0, help="another gives other shapes")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run at small sizes")
    return parser


def _collect(args: argparse.Namespace) -> int:
    from .collect import collect, sample

    workloads = sample(args.seed, args.problems, args.device)
    return int(not collect(args.output, workloads, args.device, args.time_limit))


def _fit(args: argparse.Namespace) -> int:
    races = [race for path in args.timings or [timings.CHECKED_IN] for race in timings.read(path)]
    cards = sorted({race.card for race in races})
    if len(cards) != 1:
        raise ValueError(f"one set of constants fits one card, but the timings are of {' and '.join(cards) or 'none'}")
    print(f"Timings of {cards[0]}")
    use_writable_model()
    from .refit import refit

    refit(races, args.steps, args.by_kind)
    return 0


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    try:
        return _collect(args) if args.command == "collect" else _fit(args)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
