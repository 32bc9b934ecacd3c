"""Models of the transformers library, at small sizes, with every product forced into our kernels."""

import copy

import pytest

from compiling import FORCE, PLACES, assert_close, check_training, run, torch

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("place", PLACES), pytest.mark.usefixtures("fresh_compiler")]

SIZES = {"vocab_size": 56, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "use_cache": False}
SHARED = {**SIZES, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}

# Each model, its own settings, the products of its forward pass, and its activation.
MODELS = {
    "bert": ("BertForMaskedLM", {"intermediate_size": 48}, 8, "gelu"),
    "gpt2": ("GPT2LMHeadModel", {}, 5, "gelu_tanh"),
    "llama": ("LlamaForCausalLM", {"intermediate_size": 48, "num_key_value_heads": 1}, 8, "silu"),
}


def build(name, place, dtype):
    kind = getattr(transformers, MODELS[name][0])
    model = kind(kind.config_class(**SHARED, **MODELS[name][1])).to(place, dtype).eval()  # without dropout
    return model, torch.randint(56, (2, 8), device=place)


@pytest.mark.parametrize("name", MODELS)
def test_inference(name, place):
    model, tokens = build(name, place, torch.bfloat16)
    with torch.no_grad():
        exact = copy.deepcopy(model).cpu().double()(tokens.cpu()).logits
        got, code = run(torch.compile(model, backend="epigemm", options=FORCE), tokens)
    assert_close(got.logits, exact, 2**-4)
    *_, products, activation = MODELS[name]
    assert code.other_products == []
    assert code.products >= products
    assert any(f" {activation}(" in epilogue for epilogue in code.epilogues)


@pytest.mark.parametrize("name", MODELS)
def test_a_training_step(name, place):
    def loss(model, tokens):
        return torch.nn.functional.cross_entropy(model(tokens).logits.flatten(0, 1), tokens.flatten())

    model, tokens = build(name, place, torch.float32)
    code = check_training(model, loss, tokens, tolerance=1e-3)
    assert code.other_products == []
    assert code.products >= 3 * MODELS[name][2]
