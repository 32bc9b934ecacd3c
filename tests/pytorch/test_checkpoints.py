"""from_pretrained on checkpoints that each format's own library wrote, against what that library makes of them."""

import copy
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
NF4_STATE = f"{K_PROJ}.weight.quant_state.bitsandbytes__nf4"
MXFP8 = (
    "e4m3 weights in blocks of 1x32 with e8m0 scales, e4m3 activations in blocks of 32 with powers of two for scales"
)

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
    "ct-fp8-weights": ("fp8-weights", "e4m3 weights in blocks of 32x32, 16-bit activations"),
    "ct-groups-of-16": (
        "u4 weights in blocks of 1x16, 16-bit activations",
        "i8 weights in blocks of 1x16, 16-bit activations",
    ),
    "ct-mxfp4": ("mxfp4",) * 2,
    "ct-nvfp4": ("nvfp4",) * 2,
    "ct-mxfp8": (MXFP8, "e4m3 weights in blocks of 1x32 with e8m0 scales, 16-bit activations"),
    "ct-w4-fp8": (
        "e2m1 weights in blocks of 1x32 with e8m0 scales, e4m3 activations in blocks of 32",
        "i4 weights in blocks of 1x32, e4m3 activations",
    ),
    "gptq-groups-of-16": ("reordered u4 weights in blocks of 1x16, 16-bit activations",) * 2,
    "fp8-e8m0": (MXFP8,) * 2,
    # The blocks of the tiny down_proj run on from row to row.
    "bnb-nf4": ("nf4", "nf4 weights in blocks of 1x32, 16-bit activations" if WRITTEN == FIXTURES else "nf4"),
}
CASES["bnb-nf4-double"] = CASES["bnb-nf4"]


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
    precision = 2**-8 if case == "ct-nvfp4" else 2**-10  # the libraries round to f16, and FP4 to bf16
    for name, weight in wanted.items():
        torch.testing.assert_close(layers[name].weight.dequantize().cpu(), weight.float(), rtol=precision, atol=2**-24)
    # Quantised activations turn a difference of rounding into one of a whole step.
    limit = 0.1 if layers[K_PROJ].weight._scheme.activations else 4 * precision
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


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("compiled", [False, True])
def test_mxfp8_gives_its_activations_powers_of_two_for_scales(compiled, place, fresh_compiler):
    layer = load(FIXTURES / "ct-mxfp8", dtype=torch.float32).get_submodule(K_PROJ).to(place)
    x = torch.randn(2, 3, 2, 32) * torch.tensor([0, 1e-3, 50])[:, None, None]
    largest = x.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    seen = rounded_to(x, "e4m3", (largest / 0.875).log2().floor().exp2() / 256).flatten(-2)
    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    assert_close(run(x.flatten(-2).to(place)), seen.double() @ layer.weight.dequantize().cpu().double().T, 2**-10)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_scales_of_e8m0_may_be_stored_as_bytes_or_floats(dtype, tmp_path):
    def retype(state):
        scales = {name: x for name, x in state.items() if x.dtype == torch.float8_e8m0fnu}
        state.update({name: x.view(dtype) if dtype == torch.uint8 else x.to(dtype) for name, x in scales.items()})

    method = "mxfp8" if "mxfp8" in transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING else "fp8"
    folder = changed("fp8-e8m0", tmp_path, lambda settings: settings.update(quant_method=method), retype)
    ours, original = (load(each).get_submodule(K_PROJ).weight for each in (folder, FIXTURES / "fp8-e8m0"))
    assert ours.scale.dtype == dtype and torch.equal(ours.dequantize(), original.dequantize())


@pytest.mark.parametrize("case", ["gptq-order", "ct-fp8", "ct-mxfp8", "ct-nvfp4", "bnb-nf4-double"])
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


@pytest.mark.parametrize("family", ["nomic_bert", "dinov2"])
def test_layers_that_transformers_would_save_fused(family, tmp_path):
    sizes = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, intermediate_size=96, use_swiglu_ffn=True)
    model = quantize_model(transformers.AutoModel.from_config(config), "w4a16")
    for _ in range(2):
        model.save_pretrained(tmp_path)
        loaded = load(tmp_path, transformers.AutoModel)
        assert_same_state(loaded, model)
        model = loaded


def test_an_inner_model_is_saved_as_what_it_holds(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(text_config=sizes | {"vocab_size": 32}, vision_config=sizes | {"image_size": 32})
    parts = {
        "text": transformers.CLIPTextModel(copy.deepcopy(config.text_config)),
        "whole": transformers.CLIPModel(config),
    }
    quantize_model(torch.nn.ModuleDict(parts), "w4a16", skip=["text", "vision_model"])
    parts["whole"].save_pretrained(tmp_path / "first")
    loaded = load(tmp_path / "first", transformers.CLIPModel)
    for model in parts["text"], parts["whole"].text_model, loaded.text_model, loaded.vision_model:
        model.save_pretrained(tmp_path)
        assert_same_state(load(tmp_path, type(model)), model)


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


def with_activations(**settings):
    floats = {"type": "float", "dynamic": True, "strategy": "token"} | settings
    return lambda whole: next(iter(whole["config_groups"].values())).update(input_activations=floats)


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("awq", {"quant_method": "hqq"}, "quantised by hqq are not supported"),
        ("bnb-nf4", {"load_in_4bit": False, "load_in_8bit": True}, r"bitsandbytes \(load_in_8bit\)"),
        ("bnb-nf4", {"bnb_4bit_quant_type": "fp4"}, "bnb_4bit_quant_type='fp4'"),
        ("awq", {"version": "GEMV"}, "awq checkpoint: version='gemv' is not supported"),
        ("awq", {"zero_point": False}, "zero_point=False"),
        ("awq", {"group_size": 64}, "_proj: scales has the shape"),
        ("gptq", {"bits": 3}, "bits=3 is not supported; it must be 4 or 8"),
        ("gptq", {"group_size": 8}, "group_size=8"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format='marlin'"),
        ("gptq", {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, "dynamic="),
        ("fp8", {"weight_block_size": None}, "weight_block_size=None"),
        ("fp8", {"activation_scheme": "static"}, "activation_scheme='static'"),
        ("fp8", {"scale_fmt": "e4m3"}, "scale_fmt='e4m3'"),
        ("fp8", {"weight_block_size": [16, 16]}, "must be a multiple of 32"),
        ("fp8-e8m0", {"scale_fmt": "float"}, r"scales of torch\.float8_e8m0fnu"),
        ("fp8-e8m0", {"weight_block_size": [1, 128]}, "a short last block is not supported"),
        ("fp8", {"weight_block_size": [64, 64]}, "its scale has the shape"),
        ("fp8", {"quant_method": "gptq", "bits": 4}, r"is torch\.float8_e4m3fn, but is not the weight of a layer"),
        ("ct-fp8", {"format": "mxfp6-pack-quantized"}, "format='mxfp6-pack-quantized'"),
        ("ct-fp8", {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme="),
        ("ct-fp8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config="),
        ("ct-fp8", {"config_groups": {}}, "no group in config_groups"),
        ("ct-fp8", in_group("weights", num_bits=6), "in weights, num_bits=6"),
        ("ct-mxfp4", with_activations(num_bits=4), "in input_activations, num_bits=4"),
        ("ct-nvfp4", with_activations(num_bits=4), "in input_activations, num_bits=4"),
        ("ct-nvfp4", with_activations(num_bits=8), "against weights in groups of 16"),
        ("ct-nvfp4", in_group("weights", group_size=32), "group_size=32"),
        ("ct-mxfp4", in_group("weights", scale_dtype="torch.bfloat16"), r"scale_dtype='torch\.bfloat16'"),
        ("ct-mxfp8", in_group("input_activations", group_size=64), r"scale_dtype='torch\.uint8'"),
        ("ct-w4a16-asymmetric", with_activations(num_bits=8), "in input_activations, type='float'"),
        ("ct-w4a8-w8a8", in_group("input_activations", symmetric=False), "in input_activations, symmetric=False"),
        ("ct-fp8", in_group("input_activations", type="int"), "in input_activations, type='int'"),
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


def in_nf4_state(**changes):
    def change(state):
        fields = json.loads(bytes(state[NF4_STATE].tolist())) | changes
        state[NF4_STATE] = torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)

    return change


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("bnb-nf4", lambda state: state[f"{K_PROJ}.weight.quant_map"].neg_(), "does not hold the values of NF4"),
        ("bnb-nf4", lambda state: state[NF4_STATE].zero_(), "is damaged"),
        ("bnb-nf4", in_nf4_state(shape=[64, 32]), r"the shape \[64, 32\]"),
        ("bnb-nf4", in_nf4_state(blocksize=128), "absmax has 32 elements, but must have 16"),
        ("bnb-nf4-double", lambda state: state.pop(f"{K_PROJ}.weight.nested_absmax"), r"scales of torch\.uint8"),
        ("ct-nvfp4", lambda state: state.pop(f"{K_PROJ}.weight_global_scale"), "weight_global_scale is missing"),
        ("ct-nvfp4", lambda state: state.update({f"{K_PROJ}.input_global_scale": torch.ones(1)}), "input_global"),
        ("ct-mxfp4", lambda state: state.update({f"{K_PROJ}.weight_global_scale": torch.ones(1)}), "tensor_scale"),
    ],
)
def test_tensors_of_4_bit_floats_are_refused_by_name(case, change, message, tmp_path):
    with pytest.raises(epigemm.Error, match=message):
        load(changed(case, tmp_path, tensors=change))


def test_quantising_while_loading_is_refused(tmp_path):
    config = json.loads((FIXTURES / "fp8/config.json").read_text())
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(FIXTURES / "fp8/model.safetensors", tmp_path)
    with pytest.raises(epigemm.Error, match="call quantize_model"):
        load(tmp_path, quantization_config=transformers.FineGrainedFP8Config())


@pytest.mark.parametrize("train", [False, True])
def test_initialising_leaves_converted_layers_alone(train):
    config = transformers.GPT2Config(vocab_size=32, n_embd=64, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.AutoModel.from_config(config)
    model.h[0].mlp.c_fc.bias.data.normal_()
    before = copy.deepcopy(quantize_model(model, "fp8", train=train))
    model.init_weights()
    assert_same_state(model, before)
