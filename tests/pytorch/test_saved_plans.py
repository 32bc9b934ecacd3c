"""A module that holds a plan is copied and saved as any other."""

import copy

import pytest

import epigemm

torch = pytest.importorskip("torch")


class Layer(torch.nn.Module):
    def __init__(self, x):
        super().__init__()
        self.weight, self.bias = (torch.nn.Parameter(torch.randint(-3, 4, shape).float()) for shape in [(8, 12), (12,)])
        self.plan = epigemm.plan(x, self.weight, self.epilogue)

    def epilogue(self, accum):
        return accum + self.bias

    def forward(self, x):
        return self.plan(x, self.weight)


def test_a_copy_and_a_loaded_module_use_their_own_parameters(tmp_path):
    x = torch.randint(-3, 4, (5, 8)).float()
    layer = Layer(x)
    torch.save(layer, tmp_path / "layer.pt")
    for twin in (copy.deepcopy(layer), torch.load(tmp_path / "layer.pt", weights_only=False)):
        with torch.no_grad():
            twin.bias += 1
            assert torch.equal(twin(x), x @ layer.weight + layer.bias + 1)
        twin(x).sum().backward()
        assert torch.equal(twin.bias.grad, torch.full((12,), 5.0))
        assert layer.bias.grad is None
