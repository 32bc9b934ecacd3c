"""Times candidate kernels, for fitting the Hopper cost model."""

import argparse
import sys
from pathlib import Path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("collect", help="take new timings").add_argument
    add("--output", type=Path, required=True, help="a file that does not exist yet")
    add("--time-limit", type=float, default=130, metavar="SECONDS", help="stop then (%(default)s)")
    add("--problems", type=int, default=320, help="or after so many (%(default)s)")
    add("--seed", type=int, default=0, help="another gives other shapes")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run at small sizes")
    return parser


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    from .collect import collect, sample

    try:
        workloads = sample(args.seed, args.problems, args.device)
        return int(not collect(args.output, workloads, args.device, args.time_limit))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
