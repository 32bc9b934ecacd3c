"""PyTorch's ways of computing a workload."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import epigemm

from .data import DTYPES, Arguments
from .formulas import function_of
from .results import BARE, COMPILE_MODES, COMPILED_ON_THE_SPOT, INT4PACK, Settings
from .warming import compiles, is_warm
from .workloads import SCALED, Workload

Call = Callable[[], Any]
Contender = Callable[[Arguments], Call]
"""Does what may be done ahead of time, and gives the call to be timed."""


def _product(workload: Workload) -> tuple[str, str]:
    """The library call, and what is left of the epilogue."""
    if workload.is_fp8:
        fast = bool(workload.options.get("fast_accum"))
        call = f"torch._scaled_mm(a, b, sa, sb, out_dtype={DTYPES[workload.out]}, use_fast_accum={fast})"
        return call, workload.epilogue.replace(SCALED, "accum")
    if workload.groups:
        gathered = "a.T.index_select(0, index).T" if workload.split == "k" else "a.index_select(0, index)"
        return f"torch._grouped_mm({gathered if workload.choices else 'a'}, b, offsets)", workload.epilogue
    return "torch._int_mm(a, b)" if workload.a == "i8" else "a @ b", workload.epilogue


def _input_names(workload: Workload) -> list[str]:
    scales = ["sa", "sb"] if workload.is_fp8 and workload.block else []
    routing = ["offsets", "index"] if workload.choices else ["offsets"] if workload.groups else []
    return [*workload.inputs, *scales, *routing]


def _contender(workload: Workload, function: Callable[..., Any]) -> Contender:
    def prepare(arguments: Arguments) -> Call:
        a, b, inputs = arguments.a, arguments.b, arguments.inputs
        if arguments.a_scales and arguments.b_scales:
            # _scaled_mm demands that a's scales be adjacent along M, and b's along K unless each column has its own.
            sa, sb = arguments.a_scales.scale.mT.contiguous().mT, arguments.b_scales.scale.mT
            inputs = inputs | {"sa": sa, "sb": sb.contiguous() if workload.column_scales else sb}
        elif arguments.b_scales:
            b = arguments.values(a.dtype)[1]  # 16-bit weights, made ahead of time
        if workload.choices:
            inputs = inputs | {"index": arguments.index}
        if workload.a == "i8" and workload.m <= 16:
            # _int_mm refuses so few rows. The padding is not timed.
            rows = (0, 0, 0, 32 - workload.m)
            a, inputs = F.pad(a, rows), inputs | {"sa": F.pad(inputs["sa"], rows)}
        return functools.partial(function, a, b, **inputs)

    return prepare


def _formula(workload: Workload) -> Callable[..., Any]:
    return function_of(*_product(workload), _input_names(workload), DTYPES[workload.out])


def compiled_peer(workload: Workload, name: str) -> Contender:
    # Dynamo counts all the formulas as one function.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    function = torch.compile(_formula(workload), mode=COMPILE_MODES[name], dynamic=False, fullgraph=True)
    return _contender(workload, function)


def _int4pack(arguments: Arguments) -> Call:
    """Its weights are (q - 8) * scale + shift for q from 0 to 15, with [groups, N, 2] pairs of scale and shift."""
    a, q, scales = arguments.a, arguments.b.mT.int(), arguments.b_scales
    assert scales is not None
    if scales.zero is None:
        q, shift = q + 8, torch.zeros_like(scales.scale)
    else:
        shift = (8 - scales.zero.to(a.dtype)) * scales.scale
    pairs = torch.stack([scales.scale.T, shift.T], -1).contiguous()
    if not a.is_cuda:
        packed = torch._convert_weight_to_int4pack_for_cpu(q, 1)
        return functools.partial(torch._weight_int4pack_mm_for_cpu, a, packed, scales.block[1], pairs)
    high_nibble_first = (q[:, 0::2] * 16 + q[:, 1::2]).to(torch.uint8).contiguous()
    packed = torch._convert_weight_to_int4pack(high_nibble_first, 8)
    return functools.partial(torch._weight_int4pack_mm, a, packed, scales.block[1], pairs)


def _library_peers(workload: Workload, on_gpu: bool) -> dict[str, Contender]:
    name = "_scaled_mm" if workload.is_fp8 else "_grouped_mm" if workload.groups else "cuBLAS" if on_gpu else "matmul"
    peers = {name: _contender(workload, _formula(workload))}
    decodes = workload.m <= 64 and not workload.batch and not workload.groups
    if (
        workload.block
        and workload.b in ("i4", "u4")
        and decodes
        and workload.k % workload.block == workload.n % 16 == 0
    ):
        peers[INT4PACK] = _int4pack
    return peers


def _tensor_wise(workload: Workload) -> Contender:
    def prepare(arguments: Arguments) -> Call:
        scales = {name: x[0, 0] for name, x in arguments.inputs.items()}
        settings: dict[str, Any] = {"out_dtype": workload.out, "options": workload.options}
        return functools.partial(epigemm.gemm, arguments.a, arguments.b, workload.epilogue, **settings, **scales)

    return prepare


TENSOR_WISE = "our tensor-wise"
UNCHECKED = (BARE, TENSOR_WISE)


def peers_of(workload: Workload, settings: Settings) -> dict[str, Contender]:
    which, on_gpu = settings.peers, settings.device == "cuda"
    if which == "none":
        return {}
    if workload.group == "scaling":
        return {TENSOR_WISE: _tensor_wise(workload)}
    if workload.is_fp8 and (workload.groups or not on_gpu):
        return {}  # _scaled_mm has no groups, and on the CPU takes only one scale for a whole tensor
    product, rest = _product(workload)
    if rest == "D = accum":
        return _library_peers(workload, on_gpu)

    peers = {"_int_mm eager" if workload.a == "i8" else "eager": _contender(workload, _formula(workload))}
    peers[BARE] = _contender(workload, function_of(product, "D = accum", _input_names(workload), None))
    if rest == "D = gelu(accum + bias)" and not workload.batch:
        fused = "torch._addmm_activation(bias, a, b, use_gelu=True)"
        peers["cuBLASLt" if on_gpu else "addmm"] = _contender(
            workload, function_of(fused, "D = accum", workload.inputs, None)
        )
    for name in COMPILE_MODES if compiles(workload) else ():
        if name in COMPILED_ON_THE_SPOT.get(which, ()) or (which == "warmed" and is_warm(workload, name)):
            peers[name] = compiled_peer(workload, name)
    return peers
