"""From the JSON that a benchmark writes to a run that can be kept."""

import dataclasses
import json
from pathlib import Path

from .. import record
from ..models import results as model_results
from ..models import workloads as model_workloads
from ..models.sizes import Sizes
from ..models.workloads import INDUCTOR, TORCHAO
from ..results import HostFigure, Machine, Race, Result, Run, Settings
from ..warming import compiles
from ..workloads import Workload
from . import kept
from .models import BF16, DECODING, LORA, PREFILL, TRAINING, WITH_TORCHAO


def _begin(benchmark: str, settings: Settings, machine: Machine, host: list[HostFigure]) -> kept.Run:
    described = f"{machine.name}, {machine.versions}" + (f", {machine.cores} cores" if machine.cores else "")
    run = kept.Run(benchmark, described, settings.turns, settings.rest_seconds, machine.copy_bytes_per_second or None)
    run.host = [dataclasses.replace(figure, goal=None) for figure in host if figure.value is not None]
    run.failed = [figure.label for figure in host if figure.value is None]
    return run


def _products(whole: Run, machine: Machine) -> kept.Run:
    run = _begin("bench", whole.settings, machine, whole.host)
    for result in whole.results:
        w, share = result.workload, whole.bandwidth_share(result)
        if result.we_failed or result.microseconds is None or share is None:
            run.failed.append(w.name)
            continue
        shape = [*filter(None, [w.batch or w.groups]), *w.sizes]
        row = kept.Product(w.name, w.group, shape, w.operations, share, result.microseconds, result.peers, compiles(w))
        run.products.append(row)
    return run


def _work(workload: model_workloads.Workload) -> str:
    if workload.trains:
        return LORA if workload.adapters else TRAINING
    return DECODING if workload.sizes.length == 1 else PREFILL


def _model(result: model_results.Result, timed: dict[str, model_results.Result]) -> kept.Model:
    workload = result.workload
    rivals = [result, *(timed[name] for name, _ in workload.rivals if name in timed)]
    peers = {
        WITH_TORCHAO if (rival.workload.scheme or "").startswith(TORCHAO) else BF16: rival.microseconds[INDUCTOR]
        for rival in rivals
        if INDUCTOR in rival.microseconds
    }
    return kept.Model(
        workload.name,
        _work(workload),
        workload.scheme,
        workload.sizes.layers,
        workload.sizes.batch * workload.sizes.length,
        result.microseconds[model_workloads.OURS],
        peers,
        result.peak_megabytes,
        result.compile_seconds,
        result.gradient_error or result.output_error,
    )


def _models(results: list[model_results.Result]) -> kept.Run:
    timed = {result.workload.name: result for result in results if result.microseconds and not result.failures}
    ours = [result for result in results if model_workloads.OURS in result.workload.sides]
    # Those that use torchao name its version too.
    machine = max((result.machine for result in results), key=len)
    run = kept.Run("bench.models", machine, max(result.turns for result in results) or None)
    run.failed = [result.workload.name for result in ours if result.workload.name not in timed]
    run.models = [_model(result, timed) for result in ours if result.workload.name in timed]
    return run


def _parse(text: str) -> kept.Run:
    document = json.loads(text)
    if "version" not in document:
        results = []
        for row in document.values():
            workload = model_workloads.Workload(**row["workload"] | {"sizes": Sizes(*row["workload"]["sizes"])})
            results.append(model_results.Result(**row | {"workload": workload}))
        return _models(results)
    if document["version"] != record.FORMAT_VERSION:
        raise ValueError(f"it has format {document['version']}, not {record.FORMAT_VERSION}")
    settings, machine = Settings(**document["settings"]), Machine(**{"cores": 0} | document["machine"])
    if "benchmark" not in document:
        products = [Result(**row | {"workload": Workload(**row["workload"])}) for row in document["results"]]
        return _products(Run(settings, machine, products, [HostFigure(**row) for row in document["host"]]), machine)
    benchmark, rows = f"bench.{document['benchmark']}", document["rows"]
    if settings.host:
        return _begin(benchmark, settings, machine, [HostFigure(**row) for row in rows])
    return dataclasses.replace(_begin(benchmark, settings, machine, []), races=[Race(**row) for row in rows])


def read(path: Path) -> kept.Run:
    try:
        run = _parse(path.read_text())
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not as a benchmark writes it: {error!r}") from None
    if run.machine.startswith("CPU"):
        raise ValueError(f"{path} is a dry run on the CPU, and the pages are about GPUs")
    return run
