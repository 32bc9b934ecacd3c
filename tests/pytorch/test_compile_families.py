"""Stock models of the transformers library: what a layer launches under the back end, and that it is as accurate."""

import copy
import functools

import pytest

import epigemm
from compiling import FORCE, WithoutCodegen, torch
from epigemm._torch.fusion import nodes

pytest.importorskip("transformers")
from bench.models.families import FAMILIES, build, cast_inputs
from bench.models.sizes import Sizes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]

SIZES = Sizes(width=384, inner=128, heads=6, kv_heads=3, layers=2, batch=2, length=16, head=64)

# Our launches for each layer on a Hopper GPU, and the norms that stay: those with no product before or after them.
LAYERS = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma", "phi3", "gpt2", "bert", "vit", "whisper"], (4, 2)),
    "gemma2": (4, 3),  # it has two after the last product
    "t5": (4 + 7, 3),
    "phi": (3, 2),
    "cohere": (3, 2),
    "gpt_neox": (3, 4),  # two norms of one value start each layer, and a region takes no norm past attention
}


def output_of(model, inputs):
    return model(**inputs).last_hidden_state


def error(got, exact):
    return float((got.detach().double() - exact.detach()).norm() / exact.detach().norm())


def test_every_family_is_counted():
    assert LAYERS.keys() == FAMILIES.keys() - {"qwen3_moe"}  # which test_stock_experts.py has


@pytest.mark.parametrize("family", LAYERS)
def test_the_launches_of_a_layer(family):
    (model, inputs), backend = build(family, SIZES), WithoutCodegen()
    with torch.no_grad():
        exact = output_of(copy.deepcopy(model).double(), cast_inputs(inputs, torch.float64))
        assert error(output_of(backend.compile(model), inputs), exact) <= 1.05 * error(output_of(model, inputs), exact)
    launches, norms = LAYERS[family]
    assert (backend.launches, backend.wide_norms) == (SIZES.layers * launches, norms)
    assert backend.other_products == []


def checkpointed(model):
    model.train().gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})


class LowRank(torch.nn.Module):
    def __init__(self, base, rank=8):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down = torch.nn.Linear(base.in_features, rank, bias=False, dtype=base.weight.dtype)
        self.up = torch.nn.Linear(rank, base.out_features, bias=False, dtype=base.weight.dtype)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * 2.0


def with_low_ranks(model):
    for layer in model.layers:
        for name in ("q_proj", "v_proj"):
            setattr(layer.self_attn, name, LowRank(getattr(layer.self_attn, name)))


# What is done to the model, the type of its weights, and whether its shapes are dynamic.
SETTINGS = {
    "plain": (None, torch.bfloat16, False),
    "autocast": (None, torch.float32, False),
    "checkpointing": (checkpointed, torch.bfloat16, False),
    "lora": (with_low_ranks, torch.bfloat16, False),
    "dynamic": (None, torch.bfloat16, True),
}


@pytest.mark.parametrize("setting", SETTINGS)
# Some releases of transformers note the layer that is running, which Dynamo refuses within a checkpoint.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_training_defers_the_norms(setting):
    def step(model, form, autocast):
        with torch.autocast("cpu", enabled=autocast):
            output = output_of(form, inputs)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        return output, *torch.autograd.grad(output, weights, gradient.to(output.dtype))

    change, dtype, dynamic = SETTINGS[setting]
    (model, inputs), backend = build("llama", SIZES, dtype=dtype), WithoutCodegen()
    if change:
        change(model)
    if dynamic:
        torch._dynamo.maybe_mark_dynamic(inputs["input_ids"], (0, 1))
    wide, gradient = copy.deepcopy(model).double(), torch.randn(SIZES.batch, SIZES.length, SIZES.width)
    ours = functools.partial(step, model, autocast=setting == "autocast")
    for got, eager, exact in zip(ours(backend.compile(model)), ours(model), step(wide, wide, False), strict=True):
        assert error(got, exact) <= 1.25 * error(eager, exact)
    assert backend.other_products == []
    forward = backend.graphs[0]
    assert (forward.launches, forward.wide_norms) == (SIZES.layers * (6 if setting == "lora" else 4), 2)
    if dtype == torch.bfloat16:
        results = [x for graph in backend.graphs for call in graph.calls for x in call.meta["val"]]
        assert all(x.dtype == dtype or x.shape[-1] == 1 for x in results)  # only sums of rows are stored in f32


@pytest.mark.parametrize(("heads", "recomputed"), [(8, set()), (1, {"sin", "cos"})])
def test_the_backward_reads_small_tables_of_angles(heads, recomputed):
    def rotated(x, w, angles):
        h = (x @ w).view(len(x), heads, 16)
        return h * angles.cos()[:, None] + h.flip(-1) * angles.sin()[:, None]

    given, backend = (
        (torch.randn(24, 32), torch.randn(32, heads * 16).requires_grad_(), torch.randn(24, 16)),
        WithoutCodegen(),
    )
    found, wanted = (
        torch.autograd.grad(f(*given).square().sum(), given[1]) for f in (backend.compile(rotated), rotated)
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)
    assert {nodes.name_of(node) for node in backend.graphs[1].calls[0].graph.nodes} & {"sin", "cos"} == recomputed


def test_explain_says_what_was_fused_and_what_was_left(capsys, monkeypatch):
    from epigemm._torch.fusion import estimate

    def block(x, out, gain, gate, up, exact):
        x = x + x @ out
        h = torch.nn.functional.rms_norm(x, (512,), gain)
        return torch.nn.functional.silu(h @ gate) * (h @ up), exact @ exact

    monkeypatch.setattr(estimate, "target_of", lambda device: "sm_90a")
    shapes = [(16, 512), (512, 512), (512,), (512, 1024), (512, 1024)]
    arguments = *(torch.randn(shape).bfloat16() for shape in shapes), torch.randn(8, 8).double()
    compiled = torch.compile(block, backend="epigemm")
    for _ in range(2):  # the second time it is compiled already
        epigemm.explain(compiled, *arguments)
        text = capsys.readouterr().out
        assert text.startswith("Forward: 3 of 4 products taken, in 2 calls, with an estimated gain of ")
        for words in ("applies the norm before it", "16x512 @ 512x1024", "fused: add", "no kernel takes its types"):
            assert words in text
    with pytest.raises(epigemm.Error, match="met no product"):
        epigemm.explain(block, *arguments)


def test_explain_covers_the_backward(capsys):
    layer = torch.nn.Sequential(torch.nn.Linear(16, 24))
    epigemm.explain(torch.compile(layer, backend="epigemm", options=FORCE), torch.randn(8, 16))
    assert "Backward: 1 of 1 products taken" in capsys.readouterr().out
