"""backend="epigemm" joins a linear layer to its cross-entropy, where that gives what eager gives."""

import copy
import re

import pytest

import epigemm
from compiling import FORCE, PLACES, assert_close, run, torch, widened

from torch._dynamo.backends.debugging import aot_eager  # isort: skip
from torch.utils._pytree import tree_leaves  # isort: skip

from epigemm._torch import report  # isort: skip
from epigemm._torch.fusion import estimate  # isort: skip
from epigemm._torch.loss.returned import with_gradients  # isort: skip
from epigemm._torch.loss.rewrite import Policy, rewrite_losses  # isort: skip

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_compiler")

BATCH, LENGTH, WIDTH, WORDS = 3, 11, 16, 11  # as many words as positions, so that shapes cannot tell the two apart
FORCED = Policy({}, force=True, rounds_as_eager=False)


class Rewriting:
    """The back end without Inductor, whose C++ compiler is slow."""

    def __init__(self):
        self.decisions, self.operators = [], []

    def __call__(self, module, inputs):
        with report._collecting() as decisions:
            returned = rewrite_losses(module, FORCED)
        self.decisions += decisions
        return with_gradients(aot_eager(module, inputs, fw_compiler=self._note, bw_compiler=self._note), returned)

    def _note(self, module, _):
        self.operators += [str(node.target) for node in module.graph.nodes]
        return torch._functorch.aot_autograd.make_boxed_func(module)

    def assert_joined(self, count=1, other_products=False):
        assert [decision.taken for decision in self.decisions] == [True] * count, self.decisions
        assert self.operators.count("epigemm.linear_cross_entropy_forward.default") == count
        assert other_products or not [name for name in self.operators if re.match(r"aten\..*(mm|softmax)", name)]


def arguments(batch=BATCH, length=LENGTH, dtype=torch.float32, place="cpu"):
    shapes = [(batch, length, WIDTH), (WORDS, WIDTH), (WORDS,)]
    target = torch.randint(WORDS, (batch, length))
    target[:, 1::4] = -100
    return *((torch.randn(shape) / 2).to(place, dtype).requires_grad_() for shape in shapes), target.to(place)


def step(function, given, differentiated):
    """The outputs, and the gradients of a sum over the first so many."""
    outputs = tree_leaves(function(*given))
    terms = [x.flatten() @ torch.linspace(2, -1, x.numel()).to(x) for x in outputs[:differentiated] if x.requires_grad]
    leaves = [x for x in given if x.requires_grad]
    return outputs, torch.autograd.grad(sum(terms), leaves, materialize_grads=True) if terms else []


def compare(function, compiled, given, tolerance=1e-4, differentiated=(1, 9)):
    for count in differentiated:
        got, eager = step(compiled, given, count), step(function, given, count)
        layouts = [[(x.dtype, x.stride(), x.requires_grad) for x in side[0]] for side in (got, eager)]
        assert layouts[0] == layouts[1]
        assert_close(got, step(function, widened(given), count), tolerance)


def check(function, given=None, **settings):
    backend = Rewriting()
    compare(function, torch.compile(function, backend=backend, fullgraph=True), given or arguments(), **settings)
    return backend


def flat_loss(logits, target, **settings):
    return F.cross_entropy(logits.reshape(-1, logits.size(-1)), target.reshape(-1), **settings)


def capped(x, w, b, t):
    logits = 3 * torch.tanh(F.linear(x, w, b) / 2)
    return flat_loss(logits, t, reduction="sum"), logits


def returned(x, w, b, t):
    logits = F.linear(x, w, b) * 0.5
    return flat_loss(logits, t), logits, logits


def shifted(x, w, b, t):
    logits = F.linear(x, w, b)
    return flat_loss(logits[..., :-1, :].contiguous(), t[:, 1:], reduction="none"), logits


def measured(x, w, b, t):
    logits = F.linear(x, w).flatten(0, 1)
    return F.cross_entropy(logits, t.view(-1)), logits.argmax(-1), logits.detach()


def frozen_for_a_while(x, w, b, t):
    with torch.no_grad():
        logits = F.linear(x, w, b)
    return flat_loss(logits, t), logits


JOINED = {
    "plain": lambda x, w, b, t: flat_loss(F.linear(x, w, bias=b), t),
    "matmul": lambda x, w, b, t: flat_loss((x @ w.T).mul(-2), t, label_smoothing=0.1, weight=b.detach().abs()),
    "module": lambda x, w, b, t: torch.nn.CrossEntropyLoss(ignore_index=2)(F.linear(x[0], w), t[0].abs() % WORDS),
    "classes second": lambda x, w, b, t: F.cross_entropy(F.linear(x, w).transpose(1, 2), t, reduction="none"),
    "positions first": lambda x, w, b, t: F.cross_entropy(F.linear(x, w).permute(1, 2, 0), t.T, reduction="none"),
    "last position": lambda x, w, b, t: F.cross_entropy(F.linear(x, w, b)[:, -1], t[:, 0]),
    **{function.__name__: function for function in (capped, returned, shifted, measured, frozen_for_a_while)},
}


@pytest.mark.parametrize("name", JOINED)
def test_a_route_is_joined(name):
    backend = check(JOINED[name])
    backend.assert_joined()


def test_two_heads_and_a_layer_before_them():
    def function(x, w, b, t):
        hidden, other = torch.sin(x), w.flip(0)
        first, second = F.linear(hidden, w), F.linear(hidden, other, b)
        return flat_loss(first, t) + flat_loss(second, t), first, second

    check(function).assert_joined(2)


def test_returned_logits_may_be_changed_in_place():
    def outer(inner):
        def function(*given):
            loss, logits = inner(*given)
            return loss, logits.mul_(2)

        return function

    backend = Rewriting()
    compare(outer(capped), outer(torch.compile(capped, backend=backend)), arguments())
    backend.assert_joined()


@pytest.mark.parametrize("function", [capped, shifted], ids=lambda function: function.__name__)
def test_dynamic_sizes(function):
    backend = Rewriting()
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    for sizes in [(3, 7), (5, 9)]:
        compare(function, compiled, arguments(*sizes))
    backend.assert_joined()


@pytest.mark.parametrize("layer_casts", [True, False])
def test_autocast_around_only_one_of_the_two(layer_casts):
    def function(x, w, b, t):
        with torch.autocast("cpu", enabled=layer_casts):
            logits = F.linear(x, w, b)
        with torch.autocast("cpu", enabled=not layer_casts):
            return flat_loss(logits, t), logits

    check(function, tolerance=2**-5 if layer_casts else 1e-4).assert_joined()


def with_logits(use):
    """`use` gets the logits and x after the loss."""

    def function(x, w, b, t):
        x = x.clone()
        logits = F.linear(x, w.detach(), b)
        return flat_loss(logits, t), use(logits, x)

    return function


def before_the_loss(use):
    def function(x, w, b, t):
        x = x.clone()
        logits = F.linear(x, w.detach(), b)
        result = use(logits, x)
        return flat_loss(logits, t), result

    return function


def before_the_cap(x, w, b, t):
    logits = F.linear(x, w, b)
    return flat_loss(logits.tanh(), t), logits


LEFT = [
    (with_logits(lambda logits, x: logits.logsumexp(-1)), "differentiates the logits too"),
    (with_logits(lambda logits, x: logits.mul_(2)), "changes the logits"),
    (with_logits(lambda logits, x: (x.mul_(2), logits)), "may write to the layer's operands"),
    (before_the_loss(lambda logits, x: x[0].mul_(2)[0] * 1), "may write to the layer's operands"),
    (before_the_loss(lambda logits, x: logits[0].mul_(2) * 1), "reads the logits before"),
    (before_the_cap, "before their last factor"),
    (lambda x, w, b, t: F.cross_entropy(F.linear(x, w), t), "mixes them with the tokens"),
    (lambda x, w, b, t: F.cross_entropy(F.linear(x, w)[:, :, 0], t[:, 0]), "mixes them with the tokens"),
    (lambda x, w, b, t: flat_loss(F.linear(x, w)[..., :5], t.clamp(max=4)), "cuts the words"),
    (lambda x, w, b, t: flat_loss(F.linear(x, w).tanh().tanh(), t), "more than constant factors"),
    (lambda x, w, b, t: flat_loss(F.linear(x, w) * 0, t), "more than constant factors"),
    (lambda x, w, b, t: F.cross_entropy(F.linear(x[0], w), b.softmax(0).expand(LENGTH, -1)), "probabilities"),
    (lambda x, w, b, t: flat_loss(F.linear(x, w).to(torch.float64), t), "neither bf16 nor f32"),
    (lambda x, w, b, t: flat_loss(F.linear(x, w, b[:1]), t), "one value for each word"),
    (lambda x, w, b, t: flat_loss(F.linear(x[:0], w), t[:0], reduction="sum"), "sizes are 0"),
]


@pytest.mark.parametrize(("function", "reason"), LEFT, ids=[reason for _, reason in LEFT])
def test_a_route_is_left(function, reason):
    (decision,) = check(function, differentiated=[9]).decisions
    assert not decision.taken and reason in decision.reason


@pytest.mark.parametrize(
    ("sizes", "settings", "reason"),
    [
        ((4096, 1024, 151936), {}, "stores no logits"),
        ((256, 768, 1000), {}, "too few"),
        ((4096, 1024, 151936), {"reduction": "none"}, "a fourth product"),
    ],
)
def test_what_the_default_takes_on_hopper(monkeypatch, sizes, settings, reason):
    def backend(module, inputs):
        with report._collecting() as found:
            rewrite_losses(module, FORCED._replace(force=False))
        decisions.extend(found)
        return module

    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    (tokens, width, words), decisions = sizes, []
    x, w = (torch.empty(n, width, dtype=torch.bfloat16, device="meta", requires_grad=True) for n in (tokens, words))
    target = torch.zeros(tokens, dtype=torch.long, device="meta")
    torch.compile(lambda: F.cross_entropy(F.linear(x, w), target, **settings), backend=backend)()
    (decision,) = decisions
    assert reason in decision.reason


# ---- With Inductor ----


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_inductor_runs_no_product_and_explain_says_so(place, capsys):
    compiled = torch.compile(shifted, backend="epigemm", options=FORCE, fullgraph=True, dynamic=True)
    given = arguments(5, 9, torch.bfloat16, place)
    _, code = run(compare, shifted, compiled, given, 2**-5)
    assert "linear_cross_entropy_forward" in code.text and not code.other_products and not code.products
    epigemm.explain(compiled, *given)
    assert "45x16 @ 16x11\n    fused: cross_entropy, its gradients" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{}, FORCE | {"epigemm.loss": False}, FORCE | {"emulate_precision_casts": True}])
def test_settings_that_leave_every_loss(monkeypatch, options):
    modules = []
    monkeypatch.setattr(
        torch._inductor.compile_fx, "compile_fx", lambda module, *_, **__: modules.append(module) or module
    )
    torch.compile(capped, backend="epigemm", options=options)(*arguments())
    assert "epigemm" not in modules[0].code and "cross_entropy" in modules[0].code


# ---- Stock models ----


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3", "gemma2", "gpt2"])
def test_a_stock_model_with_labels(family):
    pytest.importorskip("transformers")
    from bench.models.families import build_with_loss

    model, inputs = build_with_loss(family, dtype=torch.float32)
    if family == "gemma2":
        model.config.final_logit_softcapping = 2.0  # low enough to matter
    inputs["labels"][0, :5] = -100

    def training_step(model):
        output = model(**inputs)
        weights, total = list(model.parameters()), output.loss + output.logits.square().mean()
        of_loss = torch.autograd.grad(output.loss, weights, retain_graph=True)
        return output.loss, output.logits, of_loss, torch.autograd.grad(total, weights)

    backend = Rewriting()
    with torch._functorch.config.patch(donated_buffer=False):
        got = training_step(torch.compile(model, backend=backend, fullgraph=True))
    assert_close(got, training_step(copy.deepcopy(model).double()), 1e-4)
    backend.assert_joined(other_products=True)
