"""A linear layer with cross-entropy: its data, and PyTorch's result in float64."""

import dataclasses

import pytest

import epigemm

torch = pytest.importorskip("torch")
F = torch.nn.functional

# Of the sum of the terms' sizes: a few roundings to the type, or for f32 the error of the functions.
TOLERANCES = {torch.float32: 3e-5, torch.bfloat16: 2**-6, torch.float16: 2**-9}


@dataclasses.dataclass
class Data:
    x: torch.Tensor
    weight: torch.Tensor
    target: torch.Tensor
    bias: torch.Tensor | None

    def __iter__(self):
        return iter((self.x, self.weight, self.target, self.bias))

    @property
    def leaves(self):
        return [each for each in (self.x, self.weight, self.bias) if each is not None and each.requires_grad]


def make(tokens=(37,), width=24, words=203, dtype=torch.bfloat16, bias=True, place="cpu", spread=2.0):
    """`spread` is the logits' deviation. A fifth of the labels are ignored."""
    generator = torch.Generator().manual_seed(0)

    def leaf(*shape, scale=1.0):
        return (torch.randn(shape, generator=generator) * scale).to(place, dtype).requires_grad_()

    target = torch.randint(words, tokens, generator=generator)
    target.view(-1)[2::5] = -100
    weight = leaf(words, width, scale=spread * max(width, 1) ** -0.5)
    return Data(leaf(*tokens, width), weight, target.to(place), leaf(words) if bias else None)


def loss_of(logits, target, softcap=None, class_weight=None, chunk_tokens=None, options=None, **settings):
    logits = logits if softcap is None else softcap * torch.tanh(logits / softcap)
    class_weight = None if class_weight is None else class_weight.to(logits)
    loss = F.cross_entropy(logits.reshape(-1, logits.shape[-1]), target.reshape(-1).long(), class_weight, **settings)
    return loss.view(target.shape) if loss.ndim else loss


def assert_within(got, exact, bound, name):
    got = got.detach().cpu().double()
    assert got.shape == exact.shape, name
    is_right = ((got - exact).abs() <= bound) | (got == exact) | (got.isnan() & exact.isnan())
    assert is_right.all(), f"{name}: {got[~is_right][:4]} should be {exact[~is_right][:4]}"


def check(data, function=epigemm.nn.linear_cross_entropy, seed=1.7, **settings):
    """Compares the loss and each gradient, for a loss whose own is about `seed`. Returns them."""
    loss = function(*data, **settings)
    assert loss.dtype == torch.float32
    wide = [None if each is None else each.detach().cpu().double() for each in (data.x, data.weight, data.bias)]
    x, weight = wide[0].reshape(data.target.numel(), wide[0].shape[-1]), wide[1]
    logits = F.linear(x, weight, wide[2]).requires_grad_()
    exact = loss_of(logits, data.target.cpu(), **settings)
    # An error in a logit is as much in the loss, and that share of a probability.
    of_a_logit = 2**-21 * max((x.abs() @ weight.abs().T).flatten().tolist(), default=0)
    assert_within(loss, exact.detach(), (1e-5 + of_a_logit) * (exact.detach().abs() + 1), "loss")
    if not loss.requires_grad:
        return (loss,)
    seeds = seed * torch.linspace(1, -0.5, loss.numel()).view(loss.shape)
    ours = torch.autograd.grad(loss, data.leaves, seeds.to(loss.device))
    (slope,) = torch.autograd.grad(exact, logits, seeds.double())
    size = slope.abs() + slope.abs().mean(-1, keepdim=True) + 1e-13  # float64 too rounds 1 - p
    expected = {
        data.x: ("x", slope @ weight, size @ weight.abs()),
        data.weight: ("weight", slope.T @ x, size.T @ x.abs()),
        data.bias: ("bias", slope.sum(0), size.sum(0)),
    }
    for leaf, got in zip(data.leaves, ours, strict=True):
        name, value, terms = expected[leaf]
        assert (got.dtype, got.shape) == (leaf.dtype, leaf.shape)
        underflow = torch.finfo(leaf.dtype).tiny * torch.finfo(leaf.dtype).eps * 4
        bound = (TOLERANCES[data.x.dtype] + of_a_logit) * terms + underflow
        assert_within(got.view(value.shape), value, bound, name)
    return loss, *ours
