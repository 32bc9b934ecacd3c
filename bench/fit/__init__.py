"""Timings of candidate kernels, and the fit of the Hopper cost model to them: `python -m bench.fit --help`."""
