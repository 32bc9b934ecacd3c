"""peft's LoRA over quantised models."""

import copy

import pytest

import epigemm
from quantized_layers import SCHEMES, relative_error

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

TOKENS = torch.arange(48).view(2, 24) * 7 % 64


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))


def with_lora(model):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False))


def gradients(model):
    model(TOKENS, labels=TOKENS).loss.backward()
    return {name: x.grad for name, x in model.named_parameters() if x.requires_grad}


@pytest.mark.parametrize("scheme", ["nf4", "w4a16", "w4a8", "fp8-block"])
def test_the_gradients_are_those_over_the_dequantised_model(scheme):
    plain = llama()
    model = epigemm.nn.quantize_model(copy.deepcopy(plain), scheme)
    for name, layer in model.named_modules():
        if isinstance(layer, epigemm.nn.QuantizedLinear):
            plain.get_submodule(name).weight.data = layer.weight.dequantize()
    ours, exact = gradients(with_lora(model)), gradients(with_lora(plain))
    assert ours.keys() == exact.keys() and len(ours) == 28
    tolerance = {None: 0.02, "i8": 0.05, "e4m3": 0.15}[SCHEMES[scheme][2]]  # the plain model rounds no activations
    assert max(relative_error(ours[name], exact[name]) for name in ours) < tolerance


def test_adapters_that_are_there_already_are_left_to_train():
    before = gradients(epigemm.nn.quantize_model(with_lora(llama()), "nf4"))
    after = gradients(with_lora(epigemm.nn.quantize_model(llama(), "nf4")))
    assert before.keys() == after.keys() and len(before) == 28
    assert all(torch.equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize(("scheme", "train"), [("w8a16", False), ("fp8", True)])
def test_modules_to_save_are_left_too(scheme, train):
    model = peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["down_proj"]))
    trained = {name.removesuffix(".weight") for name, x in model.named_parameters() if x.requires_grad}
    epigemm.nn.quantize_model(model, scheme, train=train)
    assert {type(model.get_submodule(name)) for name in trained} == {torch.nn.Linear}
    assert len(trained) == 6 and all(x is not None for x in gradients(model).values())


def test_a_checkpoint_is_trained_and_its_adapter_loaded(tmp_path):
    def loaded():
        with epigemm.nn.enable_in_transformers():
            return transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")

    def trained(base):
        model = with_lora(base)
        settings = {"max_steps": 8, "learning_rate": 1e-2, "gradient_checkpointing": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[], **settings)
        transformers.Trainer(model, arguments, train_dataset=[{"input_ids": x, "labels": x} for x in TOKENS]).train()
        return model, model.eval()(TOKENS, labels=TOKENS).loss

    epigemm.nn.quantize_model(llama(), "nf4").save_pretrained(tmp_path / "base")
    before = llama()(TOKENS, labels=TOKENS).loss
    (model, after), (_, plain) = trained(loaded()), trained(llama())
    assert before - after > 0.8 * (before - plain) > 0.1, (before, after, plain)
    model.save_pretrained(tmp_path / "adapter")
    assert peft.PeftModel.from_pretrained(loaded(), tmp_path / "adapter")(TOKENS, labels=TOKENS).loss == after


@pytest.mark.parametrize("safe", [False, True])
def test_merging_is_refused(safe):
    with pytest.raises(epigemm.Error, match="merge adapters into the model before it is quantised"):
        with_lora(epigemm.nn.quantize_model(llama(), "nf4")).merge_and_unload(safe_merge=safe)
