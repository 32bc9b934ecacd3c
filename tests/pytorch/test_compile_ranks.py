"""Data and tensor parallelism through the graph pass: two processes, joined by gloo on the loopback interface."""

import copy
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from compiling import FORCE, QUICK_ENVIRONMENT, assert_close, run, torch, training_step

RANKS = 2


class Mlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 48), torch.nn.Linear(48, 16, bias=False)

    def forward(self, x):
        return self.down(torch.nn.functional.gelu(self.up(x)))


def loss(model, x):
    return model(x).square().mean()


def data_parallel(model, x, rank):
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    compiled = torch.compile(wrapped, backend="epigemm", options=FORCE)
    (_, gradients), code = run(training_step, compiled, loss, x.chunk(RANKS)[rank])
    return gradients, code


def tensor_parallel(model, x, rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    parallelize_module(model, init_device_mesh("cpu", (RANKS,)), {"up": ColwiseParallel(), "down": RowwiseParallel()})
    assert model.up.weight.to_local().shape[0] * RANKS == model.up.out_features
    (_, gradients), code = run(training_step, torch.compile(model, backend="epigemm", options=FORCE), loss, x)
    return [gradient.full_tensor() for gradient in gradients], code


def main(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=4), RANKS, rank)
    torch.manual_seed(0)
    model = Mlp()
    x = torch.randn(8, 16)
    _, exact = training_step(copy.deepcopy(model).double(), loss, x.double())
    for parallel in (data_parallel, tensor_parallel):
        gradients, code = parallel(copy.deepcopy(model), x, rank)
        assert_close(gradients, exact, 1e-4)
        code.assert_ours(5, kernels=True)
        assert any(" gelu(" in epilogue for epilogue in code.epilogues)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_get_the_gradients_of_one(tmp_path):
    if not torch.distributed.is_available() or not torch.distributed.is_gloo_available():
        pytest.skip("needs PyTorch's gloo")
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
