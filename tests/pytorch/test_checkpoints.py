"""from_pretrained on checkpoints that each format's own library wrote, against what that library makes of them."""

import json
import os
import shutil
from pathlib import Path

import pytest

import epigemm
from compiling import PLACES, assert_close, torch
from epigemm.nn import QuantizedLinear, enable_in_transformers, quantize_model
from quantized_layers import assert_same_state, relative_error, rounded_to

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
WRITTEN = Path(os.environ.get("EPIGEMM_TEST_CHECKPOINTS", FIXTURES))
K_PROJ = "model.layers.0.self_attn.k_proj"

# The schemes of the attention's layers and of down_proj.
CASES = {
    "gptq": ("u4 weights in blocks of 1x32, 16-bit activations",) * 2,
    "gptq-order": ("reordered u4 weights in blocks of 1x32, 16-bit activations",) * 2,
    "gptq-v2-8-bit": ("u8 weights in blocks of 1xK, 16-bit activations",) * 2,
    "awq": ("u4 weights in blocks of 1x32, 16-bit activations",) * 2,
    "fp8": ("e4m3 weights in blocks of 32x32, e4m3 activations in blocks of 32",) * 2,
    "ct-w4a16-w8a16": (
        "i4 weights in blocks of 1x32, 16-bit activations",
        "i8 weights in blocks of 1x32, 16-bit activations",
    ),
    "ct-w4a16-asymmetric": ("u4 weights in blocks of 1x32, 16-bit activations",) * 2,
    "ct-w4a16-order": ("reordered i4 weights in blocks of 1x32, 16-bit activations",) * 2,
    "ct-w4a8-w8a8": ("i4 weights in blocks of 1x32, i8 activations", "w8a8"),
    "ct-w8a8-asymmetric": (
        "u8 weights in blocks of 1xK, static i8 activations",
        "u8 weights in blocks of 1xK, i8 activations in blocks of 32",
    ),
    "ct-fp8": ("e4m3 weights in blocks of 1xK, static e4m3 activations", "fp8"),
    "ct-fp8-block": ("e4m3 weights in blocks of 32x32, e4m3 activations in blocks of 32",) * 2,
}


@pytest.fixture(autouse=True)
def enabled():
    torch.manual_seed(0)
    with enable_in_transformers():
        yield


def load(folder, kind=transformers.AutoModelForCausalLM, **settings):
    model, report = kind.from_pretrained(folder, output_loading_info=True, **settings)
    assert not any(report.values()), report
    return model


def quantized_layers(model):
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}


def changed(case, folder, settings=None, tensors=None):
    """A copy of a checkpoint, after functions have changed its quantization_config and its tensors."""
    config = json.loads((FIXTURES / case / "config.json").read_text())
    state = safetensors.load_file(FIXTURES / case / "model.safetensors")
    if settings:
        settings(config["quantization_config"])
    if tensors:
        tensors(state)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.save_file(state, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", CASES)
def test_weights_and_logits(case, place):
    model, wanted = load(WRITTEN / case).to(place), safetensors.load_file(WRITTEN / case / "expected.safetensors")
    tokens, logits, layers = wanted.pop("tokens"), wanted.pop("logits"), quantized_layers(model)
    assert len(layers) == 7 * model.config.num_hidden_layers and model.dtype == torch.float16
    assert (layers[K_PROJ].scheme, model.model.layers[0].mlp.down_proj.scheme) == CASES[case]
    assert K_PROJ in wanted
    for name, weight in wanted.items():  # the libraries round to f16
        torch.testing.assert_close(layers[name].weight.dequantize().cpu(), weight.float(), rtol=2**-10, atol=2**-24)
    # Quantised activations turn a difference of rounding into one of a whole step.
    limit = 0.004 if "16-bit" in CASES[case][0] else 0.1
    assert relative_error(model(tokens.to(place)).logits, logits) < limit


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("case", ["ct-fp8", "gptq-order"])
def test_a_stored_scale_or_order_of_the_input(case, compiled, place, fresh_compiler):
    layer, x = load(FIXTURES / case).get_submodule(K_PROJ).to(place), 2 * torch.randn(5, 64).half()
    seen = x if case == "gptq-order" else rounded_to(x.float(), "e4m3", layer.weight.input_scale.cpu())
    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    assert_close(run(x.to(place)), seen.double() @ layer.weight.dequantize().cpu().double().T, 2**-8)
    with pytest.raises(epigemm.Error, match="65"):
        layer(torch.ones(5, 65, device=place))


@pytest.mark.parametrize("case", ["gptq-order", "ct-fp8"])
def test_a_loaded_model_saves_and_loads_in_our_format(case, tmp_path):
    model = load(FIXTURES / case, dtype=torch.bfloat16)
    assert_same_state(model.get_submodule(K_PROJ), load(FIXTURES / case).get_submodule(K_PROJ))
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["quantization_config"] == {"quant_method": "epigemm"}
    assert_same_state(load(tmp_path), model)
    assert model.to(torch.float16).generate(torch.ones(1, 2, dtype=torch.long), max_new_tokens=1).shape == (1, 3)


@pytest.mark.parametrize(("family", "skip"), [("gpt2", "<head>"), ("gpt2", ()), ("t5", "<head>")])
def test_a_quantised_model_saves_and_loads(family, skip, tmp_path):
    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    sizes = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"d_ff": 96, "num_decoder_layers": 1} if family == "t5" else {"bos_token_id": 0, "eos_token_id": 0}
    model = kind.from_config(transformers.AutoConfig.for_model(family, **sizes), dtype=torch.float16).eval()
    model.save_pretrained(tmp_path / "plain")
    model = load(tmp_path / "plain", kind)  # which keeps some of T5's layers in f32
    quantize_model(model, "fp8", skip=skip).save_pretrained(tmp_path, max_shard_size="40KB")
    other, tokens = load(tmp_path, kind), torch.randint(32, (1, 4))
    assert_same_state(other, model)
    inputs = {"input_ids": tokens} | ({"decoder_input_ids": tokens} if family == "t5" else {})
    assert torch.equal(other(**inputs).logits, model(**inputs).logits)


def test_a_base_model_takes_the_layers_of_a_whole_one():
    assert_same_state(load(FIXTURES / "awq", transformers.AutoModel), load(FIXTURES / "awq").model)


def test_a_bias_that_only_the_checkpoint_has(tmp_path):
    bias = torch.randn(32).half()
    model = load(changed("gptq", tmp_path, tensors=lambda state: state.update({f"{K_PROJ}.bias": bias})))
    assert torch.equal(model.get_submodule(K_PROJ)(torch.zeros(64).half()), bias)


def test_options_reach_the_layers():
    with (
        enable_in_transformers({"allow": "no such kernel"}),
        pytest.raises(epigemm.Error, match="does not match the option allow"),
    ):
        load(FIXTURES / "awq").get_submodule(K_PROJ)(torch.ones(1, 64))


def test_leaving_the_block_restores_the_tables():
    tables = (
        transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING,
        transformers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING,
    )
    before = [dict(table) for table in tables]
    with enable_in_transformers():
        assert list(tables) != before
    assert list(tables) == before


def in_group(part, **changes):
    return lambda settings: next(iter(settings["config_groups"].values()))[part].update(changes)


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("awq", {"quant_method": "mxfp4"}, "quantised by mxfp4 are not supported"),
        ("awq", {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, r"\(nf4\)"),
        ("awq", {"version": "GEMV"}, "awq checkpoint: version='gemv' is not supported"),
        ("awq", {"zero_point": False}, "zero_point=False"),
        ("awq", {"group_size": 64}, "_proj: scales has the shape"),
        ("gptq", {"bits": 3}, "bits=3 is not supported; it must be 4 or 8"),
        ("gptq", {"group_size": 16}, "group_size=16"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format='marlin'"),
        ("gptq", {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, "dynamic="),
        ("fp8", {"weight_block_size": None}, "weight_block_size=None"),
        ("fp8", {"activation_scheme": "static"}, "activation_scheme='static'"),
        ("fp8", {"scale_fmt": "ue8m0"}, "scale_fmt='ue8m0'"),
        ("fp8", {"weight_block_size": [64, 64]}, "its scale has the shape"),
        ("fp8", {"quant_method": "gptq", "bits": 4}, r"is torch\.float8_e4m3fn, but is not the weight of a layer"),
        ("ct-fp8", {"format": "mxfp4-pack-quantized"}, "format='mxfp4-pack-quantized'"),
        ("ct-fp8", {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme="),
        ("ct-fp8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config="),
        ("ct-fp8", {"config_groups": {}}, "no group in config_groups"),
        ("ct-fp8", in_group("weights", num_bits=4), "in weights, num_bits=4"),
        ("ct-w4a8-w8a8", in_group("input_activations", symmetric=False), "in input_activations, symmetric=False"),
        ("ct-w4a8-w8a8", in_group("input_activations", type="float"), "in input_activations, type='float'"),
        ("ct-w4a16-asymmetric", in_group("weights", symmetric=True), "weight_zero_point is not zero"),
    ],
)
def test_settings_are_refused_by_name(case, change, message, tmp_path):
    folder = changed(case, tmp_path, settings=change if callable(change) else lambda settings: settings.update(change))
    with pytest.raises(epigemm.Error, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop(f"{K_PROJ}.qzeros"), "k_proj: its qzeros is missing"),
        (lambda state: state.update({f"{K_PROJ}.lora_A": torch.ones(2)}), r"k_proj\.lora_A is not supported"),
        (lambda state: state.update({"model.layers.0.mlp.act.scales": torch.ones(96)}), r"mlp\.act is quantised"),
        (lambda state: state.update({"model.embed_tokens.qweight": torch.ones(2)}), "embed_tokens"),
    ],
)
def test_tensors_are_refused_by_name(change, message, tmp_path):
    with pytest.raises(epigemm.Error, match=message):
        load(changed("awq", tmp_path, tensors=change))


def test_quantised_experts_are_refused(tmp_path):
    def as_experts(state):
        for name in [name for name in state if ".mlp." in name]:
            state[name.replace(".mlp.", ".mlp.experts.0.")] = state.pop(name)

    config = json.loads((changed("fp8", tmp_path, tensors=as_experts) / "config.json").read_text())
    config |= {"model_type": "qwen3_moe", "num_experts": 1, "num_experts_per_tok": 1, "moe_intermediate_size": 96}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(epigemm.Error, match=r"experts\.0\.\w+ is quantised"):
        load(tmp_path)


def test_quantising_while_loading_is_refused(tmp_path):
    config = json.loads((FIXTURES / "fp8/config.json").read_text())
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(FIXTURES / "fp8/model.safetensors", tmp_path)
    with pytest.raises(epigemm.Error, match="call quantize_model"):
        load(tmp_path, quantization_config=transformers.FineGrainedFP8Config())
