"""DDP, FSDP2 and tensor parallelism through the graph pass: two processes, joined by gloo on the loopback interface."""

import copy
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from compiling import FORCE, QUICK_ENVIRONMENT, WithoutCodegen, assert_close, run, torch, training_step

pytest.importorskip("transformers")
from torch.distributed._composable import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from bench.models.families import build
from bench.models.sizes import Sizes
from epigemm.nn import quantize_model

RANKS = 2


class Mlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 48), torch.nn.Linear(48, 16, bias=False)

    def forward(self, x):
        return self.down(torch.nn.functional.gelu(self.up(x)))


def split_tensors(module, columns, rows):
    plan = dict.fromkeys(columns, ColwiseParallel()) | dict.fromkeys(rows, RowwiseParallel())
    parallelize_module(module, init_device_mesh("cpu", (RANKS,)), plan)
    assert module.get_submodule(rows[0]).weight.to_local().shape[1] * RANKS == module.get_submodule(rows[0]).in_features


def whole(gradients):
    return [gradient.full_tensor() if isinstance(gradient, DTensor) else gradient for gradient in gradients]


def check_generated_code(rank):
    def loss(model, x):
        return model(x).square().mean()

    model, x = Mlp(), torch.randn(8, 16)
    _, exact = training_step(copy.deepcopy(model).double(), loss, x.double())
    replicated = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    split_tensors(model, ["up"], ["down"])
    for parallel, share in (replicated, x.chunk(RANKS)[rank]), (model, x):
        compiled = torch.compile(parallel, backend="epigemm", options=FORCE)
        (_, gradients), code = run(training_step, compiled, loss, share)
        assert_close(whole(gradients), exact, 1e-4)
        code.assert_ours(5, kernels=True)
        assert any(" gelu(" in epilogue for epilogue in code.epilogues)


def data_parallel(model, backend):
    return torch.nn.parallel.DistributedDataParallel(backend.compile(model))


def sharded(model, backend):
    mesh = init_device_mesh("cpu", (RANKS,))
    for layer in model.layers:
        layer.compile(backend=backend)
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, backend):
    for layer in model.layers:
        split_tensors(layer.self_attn, ["q_proj", "k_proj", "v_proj"], ["o_proj"])
        split_tensors(layer.mlp, ["gate_proj", "up_proj"], ["down_proj"])
    return backend.compile(model)


# The forward's launches, and its norms: those at a graph's ends, and any that follow a sum over the ranks.
# DDP cuts the graph where a bucket of gradients ends, which here parts v from q and k.
FORWARD = {data_parallel: (5, 2), sharded: (4, 1), tensor_parallel: (4, 3)}


def check_rewrites(rank):
    def loss(model, tokens):
        return (model(input_ids=tokens, use_cache=False).last_hidden_state * direction).mean()

    sizes = Sizes(width=384, inner=128, heads=4, kv_heads=2, layers=1, batch=2, length=16, head=64)
    model, inputs = build("llama", sizes, dtype=torch.float32)
    tokens, direction = inputs["input_ids"], 1e3 * torch.randn(sizes.length, sizes.width)
    _, exact = training_step(copy.deepcopy(model).double(), loss, tokens)
    for parallel, counts in FORWARD.items():
        torch.compiler.reset()
        backend, share = WithoutCodegen(), tokens if parallel is tensor_parallel else tokens.chunk(RANKS)[rank]
        wrapped = parallel(copy.deepcopy(model), backend)
        value = loss(wrapped, share)
        assert (backend.launches, backend.wide_norms) == counts, (parallel.__name__, backend.epilogues)
        value.backward()
        assert_close(whole(parameter.grad for parameter in wrapped.parameters()), exact, 1e-4)
        assert backend.other_products == []


def check_fp8_training(rank):
    """Each rank has scales of its own, so the gradients are the mean of those for the ranks' shares."""

    def loss(model, x):
        return model(x).square().mean()

    shares = torch.randn(RANKS, 9, 16)
    for scheme in "fp8", "fp8-block":
        model = quantize_model(torch.nn.Sequential(Mlp(), Mlp()), scheme, train=True)
        alone = [training_step(copy.deepcopy(model), loss, share)[1] for share in shares]
        model[0].compile(backend="aot_eager", fullgraph=True)
        checkpoint(model[1])
        for module in *model, model:
            fully_shard(module, mesh=init_device_mesh("cpu", (RANKS,)))
        _, gradients = training_step(model, loss, shares[rank])
        assert_close(whole(gradients), [sum(each) / RANKS for each in zip(*alone, strict=True)], 1e-4)


def main(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=4), RANKS, rank)
    torch.manual_seed(0)
    check_generated_code(rank)
    check_rewrites(rank)
    check_fp8_training(rank)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_get_the_gradients_of_one(tmp_path):
    settings = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    environment = os.environ | QUICK_ENVIRONMENT | settings
    commands = [[sys.executable, __file__, str(rank), tmp_path / "store"] for rank in range(RANKS)]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0] * RANKS
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
