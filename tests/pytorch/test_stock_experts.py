"""transformers' mixtures of experts on our kernels: in eager, compiled, quantised, and from checkpoints."""

import copy
import json
import pickle
import re
from pathlib import Path

import pytest

import epigemm
from compiling import FORCE, PLACES, assert_close, run, torch
from epigemm.nn import QuantizedWeight, enable_in_transformers, quantize_model
from quantized_layers import assert_same_state, relative_error

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
SIZES = {
    "vocab_size": 32,
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
ROUTED = {"num_experts_per_tok": 2, "intermediate_size": 96, "initializer_range": 0.1, "pad_token_id": 0, **SIZES}
FAMILIES = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": {
        "n_routed_experts": 4,
        "moe_intermediate_size": 32,
        "first_k_dense_replace": 0,
        "n_group": 2,
        "topk_group": 1,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
    },
    "gpt_oss": {"num_local_experts": 4, "head_dim": 32},
}
every_family = pytest.mark.parametrize("family", FAMILIES)
TOKENS = torch.arange(1, 25).view(2, 12)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with enable_in_transformers():
        yield


def build(family, implementation="eager"):
    config = transformers.AutoConfig.for_model(family, **ROUTED, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation=implementation).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(0, 0.1)
    return model


def experts_of(model):
    return model.model.layers[0].mlp.experts


def results_of(model, call=None):
    logits = (model if call is None else call)(TOKENS, use_cache=False).logits
    return logits, torch.autograd.grad(logits.square().mean(), [x for x in model.parameters() if x.requires_grad])


def load(folder, **settings):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **settings)
    assert not any(report.values()), report
    return model


@every_family
def test_our_implementation_in_eager(family):
    model = build(family)
    wanted = results_of(model)
    model.set_experts_implementation("epigemm")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = results_of(model)
    assert_close(found, wanted, 1e-3)
    assert sum(event.name == "epigemm::differentiable_gemm" for event in profile.events()) >= 3


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_our_implementation_under_compile(family):
    model = build(family, "epigemm")
    assert_close(results_of(model, torch.compile(model, backend="aot_eager", fullgraph=True)), results_of(model), 1e-3)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_the_back_end_takes_an_unchanged_models_experts(family):
    block = build(family, "grouped_mm").model.layers[0].mlp.bfloat16()
    x = torch.randn(2, 12, 64).bfloat16()
    with torch.no_grad():
        found, code = run(torch.compile(block, backend="epigemm", options=FORCE, fullgraph=True), x)
        assert_close(found, block(x), 2**-4)
    assert [spec.a.index_axis for spec in code.specs if spec.grouped] == [0, None] and not code.other_products


def with_weights_of(model, quantized):
    """The plain model, with what the other's quantised weights stand for."""
    for name, weight in quantized.named_modules():
        if isinstance(weight, QuantizedWeight):
            is_transposed = len(weight.shape) == 3 and experts_of(model).is_transposed
            name = re.sub(r"quantized\.(\w+)\.weight", r"\1_proj", name)
            model.get_parameter(name).data = weight.dequantize().mT if is_transposed else weight.dequantize()
    return model


@pytest.mark.parametrize(("family", "scheme"), list(zip(FAMILIES, ["w4a16", "nvfp4", "w8a16", "mxfp4"], strict=True)))
def test_quantize_model_covers_experts(family, scheme, tmp_path):
    plain = build(family)
    model = quantize_model(copy.deepcopy(plain), scheme)
    assert experts_of(model).gate_up_proj.scheme == experts_of(model).down_proj.scheme == scheme
    # A rounding before the router could change its choice.
    routed = torch.randn(24, 64), torch.rand(24, 4).topk(2).indices, torch.rand(24, 2)
    assert_close(experts_of(model)(*routed), experts_of(with_weights_of(plain, model))(*routed), 2**-4)
    logits = model(TOKENS).logits
    assert torch.equal(pickle.loads(pickle.dumps(model))(TOKENS).logits, logits)
    assert model.generate(TOKENS, max_new_tokens=2, min_new_tokens=2).shape == (2, 14)
    for _ in range(2):
        model.save_pretrained(tmp_path)
        loaded = load(tmp_path)
        assert_same_state(loaded, model)
        assert torch.equal(loaded(TOKENS).logits, logits)
        model = loaded


@pytest.mark.parametrize(("family", "layers"), [("mixtral", 1), ("deepseek_v3", 4)])
def test_adapters_go_to_every_linear_layer_beside_quantised_experts(family, layers):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["o_proj", "gate_proj", "up_proj", "down_proj"])
    model = peft.get_peft_model(quantize_model(build(family), "nf4"), config)
    assert len(results_of(model)[1]) == 2 * layers


def test_experts_with_adapters_are_refused_unless_skipped():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["o_proj"], target_parameters=["experts.down_proj"])
    model = peft.get_peft_model(build("mixtral"), config)
    with pytest.raises(epigemm.Error, match=r"experts\.base_layer has adapters"):
        quantize_model(model, "nf4")
    assert len(results_of(quantize_model(model, "nf4", skip=["<head>", "experts"]))[1]) == 4


@pytest.mark.parametrize("implementation", ["eager", "batched_mm"])
def test_quantised_experts_keep_our_implementation(implementation):
    model = quantize_model(build("mixtral"), "w8a16")
    logits = model(TOKENS).logits
    model.set_experts_implementation(implementation)
    assert torch.equal(model(TOKENS).logits, logits)


def test_the_model_around_a_quantised_one_saves_its_experts(tmp_path):
    model = build("mixtral")
    quantize_model(model.model, "w8a16")
    model.save_pretrained(tmp_path)
    assert_same_state(load(tmp_path), model)


def test_experts_can_be_skipped_or_be_all_that_is_quantised(tmp_path):
    model = quantize_model(build("mixtral"), "fp8", skip=["<head>", "experts"])
    assert isinstance(experts_of(model).down_proj, torch.nn.Parameter)
    model = quantize_model(build("mixtral"), "fp8", skip=["<head>", "self_attn"])
    model.save_pretrained(tmp_path)
    assert_same_state(load(tmp_path), model)


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_plain_transformers_refuses_our_experts(family, tmp_path, monkeypatch):
    quantize_model(build(family), "fp8", skip=["<head>", "self_attn"]).save_pretrained(tmp_path)
    for table in "AUTO_QUANTIZATION_CONFIG_MAPPING", "AUTO_QUANTIZER_MAPPING":
        monkeypatch.delitem(getattr(transformers.quantizers.auto, table), "epigemm")
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def as_experts(case, folder, family="qwen3_moe", change=None):
    """A checkpoint's MLP as two experts, of which the second has the gate for its up, and the up for its gate."""
    config = json.loads((FIXTURES / case / "config.json").read_text())
    state = safetensors.load_file(FIXTURES / case / "model.safetensors")
    block, layers = ("block_sparse_moe", ["w1", "w3", "w2"]) if family == "mixtral" else ("mlp", [])
    names = dict(
        zip(["gate_proj", "up_proj", "down_proj"], layers or ["gate_proj", "up_proj", "down_proj"], strict=True)
    )
    swapped = names | {"gate_proj": names["up_proj"], "up_proj": names["gate_proj"]}
    for key in [key for key in state if ".mlp." in key]:
        tensor, (layer, rest) = state.pop(key), key.split(".mlp.")[1].split(".", 1)
        for number, renamed in enumerate([names, swapped]):
            state[f"model.layers.0.{block}.experts.{number}.{renamed[layer]}.{rest}"] = tensor.clone()
    state[f"model.layers.0.{block}.gate.weight"] = torch.randn(2, 64).half()
    if family == "qwen3_moe":
        state |= {f"model.layers.0.self_attn.{name}_norm.weight": torch.ones(32).half() for name in "qk"}
    if change:
        change(state)
    config |= {"model_type": family, "num_experts": 2, "num_local_experts": 2, "num_experts_per_tok": 1}
    (folder / "config.json").write_text(json.dumps(config | {"moe_intermediate_size": 96}))
    safetensors.save_file(state, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("case", "family"),
    [
        ("gptq", "mixtral"),
        ("gptq-order", "mixtral"),
        ("awq", "qwen3_moe"),
        ("fp8", "qwen3_moe"),
        ("fp8-e8m0", "mixtral"),
        ("ct-w4a16-asymmetric", "qwen3_moe"),
        ("ct-fp8-block", "qwen3_moe"),
        ("ct-nvfp4", "mixtral"),
        ("bnb-nf4-double", "qwen3_moe"),
    ],
)
def test_checkpoints_with_a_layer_for_each_expert(case, family, tmp_path):
    model, dense = load(as_experts(case, tmp_path, family)), load(FIXTURES / case).model.layers[0].mlp
    gate, up, down = (layer.weight.dequantize() for layer in (dense.gate_proj, dense.up_proj, dense.down_proj))
    module = experts_of(model)
    assert torch.equal(module.gate_up_proj.dequantize(), torch.stack([torch.cat([gate, up]), torch.cat([up, gate])]))
    assert torch.equal(module.down_proj.dequantize(), torch.stack([down, down]))
    x = torch.randn(5, 64).half()
    with torch.no_grad():
        found = module(x, torch.zeros(5, 1, dtype=torch.int64), torch.ones(5, 1))
        assert relative_error(found, dense(x)) < (0.05 if module.down_proj._scheme.activations else 2**-9)
    model.save_pretrained(tmp_path / "ours")
    assert_same_state(load(tmp_path / "ours"), model)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", ["gptq-order", "awq", "fp8", "ct-nvfp4", "ct-fp8"])
def test_mixtures_that_each_library_wrote(case, place, tmp_path):
    folder = FIXTURES / f"moe-{case}"
    model, wanted = load(folder).to(place), safetensors.load_file(folder / "expected.safetensors")
    weight, precision = experts_of(model).gate_up_proj, 2**-8 if case == "ct-nvfp4" else 2**-10
    if case != "fp8":  # whose reader joins the experts
        up = wanted["model.layers.0.mlp.experts.1.up_proj"].float()
        torch.testing.assert_close(weight.dequantize()[1, len(up) :].cpu(), up, rtol=precision, atol=2**-24)
    with torch.no_grad():
        logits = model(wanted["tokens"].to(place)).logits
    # Quantised activations turn a difference of rounding into one of a whole step.
    assert relative_error(logits, wanted["logits"]) < (0.1 if weight._scheme.activations else 4 * precision)
    model.save_pretrained(tmp_path)
    assert_same_state(load(tmp_path), model)


def test_an_expert_may_lack_the_act_order_of_the_others(tmp_path):
    def in_order(state):
        state["model.layers.0.mlp.experts.0.down_proj.g_idx"] = torch.arange(96, dtype=torch.int32) // 32

    order = experts_of(load(as_experts("gptq-order", tmp_path, change=in_order))).down_proj.order
    assert torch.equal(order[0], torch.arange(96))
    assert torch.equal(order[1], load(FIXTURES / "gptq-order").model.layers[0].mlp.down_proj.weight.order)


@pytest.mark.parametrize("kind", [transformers.AutoModelForCausalLM, transformers.AutoModel])
def test_a_model_with_the_same_configuration_stays_plain(kind, tmp_path):
    config = transformers.AutoConfig.for_model("mixtral", **ROUTED, **FAMILIES["mixtral"])
    model, plain = kind.from_config(config), kind.from_config(config)
    settings = copy.deepcopy(vars(plain.config))
    quantize_model(model, "w8a16")
    assert model.base_model.config is model.config
    if model.base_model is not model:
        assert vars(plain.config) == settings
    for each in model, plain:
        each.save_pretrained(tmp_path)
        assert_same_state(kind.from_pretrained(tmp_path), each)


def drop(part):
    def change(state):
        for key in [key for key in state if part in key]:
            del state[key]

    return change


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("ct-w4a16-order", None, "gate and up must share their input's act-order"),
        ("awq", drop("experts.1.down_proj"), r"down_proj: its quantised experts are not the model's 2"),
        ("awq", drop(".up_proj."), "gate_up_proj: only some of its parts are quantised"),
    ],
)
def test_experts_that_cannot_be_joined_are_refused(case, change, message, tmp_path):
    with pytest.raises(epigemm.Error, match=message):
        load(as_experts(case, tmp_path, change=change))


def test_mxfp4_as_gpt_oss_has_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    plain = build("gpt_oss")
    state = plain.state_dict()
    for name in "gate_up_proj", "down_proj":
        key = f"model.layers.0.mlp.experts.{name}"
        count, k, n = state.pop(key).shape
        blocks = state[f"{key}_blocks"] = torch.randint(256, (count, n, k // 32, 16), dtype=torch.uint8)
        scales = state[f"{key}_scales"] = torch.randint(120, 124, (count, n, k // 32), dtype=torch.uint8)
        plain.get_parameter(key).data = convert_moe_packed_tensors(blocks, scales).float()
    config = plain.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    safetensors.save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    model = load(tmp_path)
    assert torch.equal(experts_of(model).gate_up_proj.dequantize(), experts_of(plain).gate_up_proj.mT)
    assert relative_error(model(TOKENS).logits, plain(TOKENS).logits) < 2**-6
    model.save_pretrained(tmp_path / "ours")
    assert_same_state(load(tmp_path / "ours"), model)
