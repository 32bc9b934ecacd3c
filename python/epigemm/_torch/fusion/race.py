"""Whether a region beats Inductor, by compiling both and timing them on random data of the example's sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import tracing
from torch._inductor import config
from torch._inductor.runtime.benchmarking import benchmarker
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ..._problem import Problem
from ..op import run
from ..shapes import hint
from .estimate import Times, memory_microseconds
from .nodes import is_tensor, value_of
from .products import Product
from .region import Region
from .translate import Fusion

_CALLS_IN_A_GRAPH = 4

# Models repeat their layers, and each kind of layer is timed once.
_known: dict[str, Times] = {}


def _layout(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return hint(value)
    sizes = ([hint(size) for size in sizes] for sizes in (value.shape, value.stride()))
    return *sizes, hint(value.storage_offset()) % 16, value.dtype, value.device


def _random_like(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return hint(value)
    shape, strides, offset, dtype, device = _layout(value)
    count = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    generator = torch.Generator(device).manual_seed(0)  # the caller's random numbers stay as they were
    numbers = torch.randn(count, generator=generator, device=device, dtype=torch.float16)
    return numbers.to(dtype).as_strided(shape, strides, offset)


def _example(node: Node, product: Product) -> Any:
    """Random, except for offsets, which make even groups of the multiples that PyTorch demands."""
    example = _random_like(value_of(node))
    if node is product.metadata.get("offsets"):
        length, count = hint(value_of(product.a).shape[0 if value_of(product.b).ndim == 3 else 1]), len(example)
        ends = [length * group // count // 16 * 16 for group in range(1, count)]
        example.copy_(torch.tensor([*ends, length]))
    return example


def _extract(core: Fusion) -> tuple[GraphModule, list[Node]]:
    """The nodes that the core replaces as a module of static shapes, and its inputs."""
    inputs = list(dict.fromkeys(node for node, _ in (*core.operands, *core.tensors.values())))
    graph = Graph()
    copies: dict[Node, Any] = {node: graph.placeholder(f"x{i}") for i, node in enumerate(inputs)}

    def copy(node: Node) -> Any:
        if node not in copies:
            if isinstance(value_of(node), (torch.SymInt, torch.SymFloat, torch.SymBool)):
                return hint(value_of(node))
            target: Any = node.target
            copies[node] = graph.call_function(target, map_arg(node.args, copy), map_arg(node.kwargs, copy))
        return copies[node]

    graph.output(tuple(copy(node) for node, _ in core.outputs))
    return GraphModule(torch.nn.Module(), graph), inputs


def _microseconds(function: Callable[[], Any], device: torch.device) -> float:
    function()
    if device.type == "cpu":
        return float(benchmarker.benchmark_cpu(function, warmup=5, rep=20)) * 1e3
    # In a CUDA graph, so that the time of the Python around each side does not count.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):  # type: ignore[no-untyped-call]
            for _ in range(_CALLS_IN_A_GRAPH):
                function()
        return float(benchmarker.benchmark_gpu(graph.replay)) * 1e3 / _CALLS_IN_A_GRAPH


def _time_ours(arguments: Sequence[Any], device: torch.device) -> float:
    tensors, scalars, text = arguments
    # The winner of tuning is stored, and the compiled graph finds it there without ever timing at run time.
    declaration = Problem.parse(text).declaration
    tuned = declaration._replace(options=declaration.options._replace(tune=device.type == "cuda"))
    return _microseconds(functools.partial(run, tensors, scalars, tuned.text()), device)


def _time_inductor(module: GraphModule, real: list[Any], device: torch.device) -> float:
    without_our_passes = {"joint_custom_post_pass": None, "post_grad_custom_pre_pass": None}
    with config.patch({**without_our_passes, "triton.cudagraphs": False, "freezing": False}):
        compiled = torch._inductor.compile(module, real)
    return _microseconds(functools.partial(compiled, *real), device)


def race(region: Region, product: Product, core: Fusion, call: Node, target: str) -> Times:
    """Inductor runs only the core: the other members would ride in kernels that it runs in any case."""
    module, inputs = _extract(core)
    device = value_of(product.node).device
    layouts = [_layout(value_of(node)) for node in (*call.all_input_nodes, *inputs) if is_tensor(node)]
    key = repr((call.args[-1], layouts, module.code, config.max_autotune_gemm_backends))
    if key not in _known:
        with unset_fake_temporarily(), tracing(None), torch.no_grad(), torch.autocast(device.type, enabled=False):
            example = functools.partial(_example, product=product)
            ours = _time_ours(map_arg(call.args, example), device)
            _known[key] = Times(ours, _time_inductor(module, list(map(example, inputs)), device))
    ours, inductor = _known[key]
    return Times(ours, inductor + memory_microseconds(region.spared_bytes, target))
