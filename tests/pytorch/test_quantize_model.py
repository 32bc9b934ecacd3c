"""quantize_model: which layers it converts, what it keeps, and what it refuses."""

import copy
import io
import runpy
import sys
import weakref
from pathlib import Path

import pytest
from torch.nn import Linear, ModuleDict, Sequential

import epigemm
from compiling import PLACES, WithoutCodegen, assert_close, random, torch
from epigemm.nn import QuantizedLinear, QuantizedWeight, quantize_model
from quantized_layers import SCHEMES, assert_same_state, expected, relative_error

transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def quantized(model):
    return {name for name, each in model.named_modules(remove_duplicate=False) if isinstance(each, QuantizedLinear)}


def language_model(family):
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "llama":
        sizes |= {"intermediate_size": 160, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(family, bos_token_id=0, eos_token_id=None, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("family", "count"), [("llama", 7), ("gpt2", 4)])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_language_models(family, count, scheme, place):
    def check(layer, inputs, output):
        checked.append(layer)
        assert_close(output, expected(layer, *inputs), 2**-6)

    model, tokens, checked = language_model(family).to(place), torch.randint(96, (2, 6)).to(place), []
    exact = model(tokens).logits
    assert quantize_model(model, scheme) is model
    assert len(quantized(model)) == count and model.lm_head.weight is model.get_input_embeddings().weight
    for name in quantized(model):
        model.get_submodule(name).register_forward_hook(check)
    assert 0 < relative_error(model(tokens).logits, exact) < (0.25 if "4" in scheme else 0.08)
    assert len(checked) == count


@pytest.mark.parametrize("place", PLACES)
def test_decoding_gives_the_logits_of_a_whole_pass(place):
    model, prompt = quantize_model(language_model("llama"), "w4a16").to(place), torch.randint(96, (1, 4)).to(place)
    result = model.generate(prompt, max_new_tokens=3, do_sample=False, return_dict_in_generate=True, output_logits=True)
    assert_close(torch.stack(result.logits, 1), model(result.sequences).logits[:, 3:-1].cpu(), 2**-4)


def test_the_example(tmp_path, monkeypatch, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({chr(32 + i): i for i in range(96)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(tmp_path)
    language_model("llama").save_pretrained(tmp_path)
    settings = ["--model", str(tmp_path), "--tokens", "40", "--new-tokens", "2", "--device", "cpu"]
    monkeypatch.setattr(sys, "argv", ["quantize_model.py", *settings])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/quantize_model.py"), run_name="__main__")
    rows = {name: rest for name, *rest in map(str.split, capsys.readouterr().out.splitlines()[2:])}
    assert rows.keys() == {"original", *SCHEMES}
    assert all(float(rest[1]) == pytest.approx(float(rows["original"][1]), rel=0.1) for rest in rows.values())
    assert float(rows["original"][1]) == pytest.approx(96, rel=0.5)  # as for any random model


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_model_compiles_whole(place):
    model, tokens = quantize_model(language_model("llama").to(place), "w8a8"), torch.randint(96, (2, 6)).to(place)
    compiler = WithoutCodegen()
    with torch.no_grad():
        assert_close(compiler.compile(model.model)(tokens, use_cache=False)[0], model.model(tokens)[0].cpu(), 0.1)
    assert compiler.products >= 7 and set(compiler.operand_types) >= {torch.int8}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["fp8", "w4a16"])
def test_a_compiled_model_in_cuda_graphs(scheme):
    model = quantize_model(language_model("llama").cuda(), scheme).model
    compiled = torch.compile(model, backend="epigemm", mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for tokens in torch.randint(96, (4, 2, 6)).cuda():
            assert relative_error(compiled(tokens, use_cache=False)[0], model(tokens)[0]) < 0.05


def test_models_that_look_at_their_weights():
    config = transformers.T5Config(vocab_size=96, d_model=64, d_ff=96, d_kv=32, num_layers=1, num_heads=2)
    t5, tokens = transformers.T5EncoderModel(config).eval(), torch.randint(96, (2, 6))
    encoder, x = torch.nn.TransformerEncoderLayer(64, 2, 96, batch_first=True).eval(), torch.randn(2, 6, 64)
    for model, result in (t5, lambda: t5(tokens)[0]), (encoder, lambda: encoder(x)):
        with torch.no_grad():
            exact = result()
            quantize_model(model, "w8a8")
            assert 0 < relative_error(result(), exact) < 0.05
    assert quantized(encoder) == {"linear1", "linear2"}


def test_a_model_that_asks_whether_it_is_quantised():
    model, tokens = language_model("falcon_mamba").float(), torch.randint(96, (2, 6))
    with torch.no_grad():
        exact = model(tokens).logits
        assert 0 < relative_error(quantize_model(model, "w8a16")(tokens).logits, exact) < 0.05


def test_a_model_that_multiplies_by_a_weight_itself_is_told_so():
    with pytest.raises(epigemm.Error, match=r"the \(128, 4\) weight of a quantised layer.*skip"):
        quantize_model(language_model("mamba"), "w8a16")(torch.randint(96, (2, 6)))


class Doubling(Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def mixture():
    def layers(*names):
        return ModuleDict({name: Linear(8, 8) for name in names})

    model = ModuleDict({"embed": torch.nn.Embedding(8, 8), "own": Doubling(8, 8)})
    model.update({"dense": layers("gate", "up"), "moe": layers("gate"), "router": layers("layer")})
    model.moe["experts"] = Sequential(layers("gate", "up"))
    model.update(layers("classifier", "unembed"))
    model.unembed.weight = model.embed.weight
    return model


DENSE, EXPERTS = {"dense.gate", "dense.up"}, {"moe.experts.0.gate", "moe.experts.0.up"}
HEADS, ROUTERS = {"classifier", "unembed"}, {"moe.gate", "router.layer"}


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, DENSE | EXPERTS),
        ({"skip": ()}, DENSE | EXPERTS | HEADS | ROUTERS),
        ({"skip": "<head>"}, DENSE | EXPERTS | ROUTERS),
        ({"skip": ["<routers>", "experts"]}, DENSE | HEADS),
        ({"skip": ["<head>", "gate", "moe.*.up", "rout*"]}, {"dense.up"}),
    ],
)
def test_skip(settings, names):
    model = quantize_model(mixture(), "fp8", **settings)
    assert quantized(model) == names
    assert type(model.embed.weight) is torch.nn.Parameter


def test_two_schemes_in_one_model():
    model = quantize_model(quantize_model(mixture(), "w4a16"), "w8a16", skip="<routers>")
    assert (model.dense.up.scheme, model.unembed.scheme) == ("w4a16", "w8a16")


def test_ties_are_kept():
    def build():
        model = Sequential(Linear(64, 64), Linear(64, 64))
        model[1].weight = model[0].weight
        return quantize_model(model.append(model[0]), "w4a16")

    model, other = build(), build()
    other.load_state_dict(model.state_dict())
    assert_same_state(other, model)
    for each in model, other, copy.deepcopy(model).half():
        assert each[2] is each[0] and each[1].weight is each[0].weight and each[1].bias is not each[0].bias


def test_the_bias_and_the_hooks_and_the_mode_are_kept():
    model, x = Sequential(Linear(8, 8)).eval(), random(2, 8)
    bias, handle = model[0].bias, model[0].register_forward_hook(lambda layer, inputs, y: y * 0)
    quantize_model(model, "w8a8")
    assert model[0].bias is bias and not model[0].training and not model(x).any()
    handle.remove()
    assert_close(model(x), expected(model[0], x), 2**-6)


def test_a_meta_model_takes_a_saved_state():
    model, tokens = quantize_model(Sequential(Linear(64, 32)), "fp8-block"), random(2, 64)
    with torch.device("meta"):
        other = quantize_model(Sequential(Linear(64, 32)), "fp8-block")
    other.load_state_dict(model.state_dict(), assign=True)
    assert torch.equal(other(tokens), model(tokens))


def test_each_weight_is_freed_before_the_next_is_converted(monkeypatch):
    def from_float(weight, scheme):
        alive.append((len(weight), sum(each() is not None for each in weights)))
        return convert(weight, scheme)

    model, alive, convert = Sequential(Linear(8, 8), Linear(8, 32), Linear(8, 16)), [], QuantizedWeight.from_float
    weights = [weakref.ref(layer.weight) for layer in model]
    monkeypatch.setattr(QuantizedWeight, "from_float", from_float)
    quantize_model(model, "fp8")
    assert alive == [(32, 3), (16, 2), (8, 1)]


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", ["fp8-block", "w4a16"])
def test_converting_needs_less_than_a_layer_of_memory(scheme):
    model = Sequential(*(Linear(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(3)))
    torch.cuda.reset_peak_memory_stats()
    before, one_layer = torch.cuda.memory_allocated(), model[0].weight.nbytes
    quantize_model(model, scheme)
    assert torch.cuda.max_memory_allocated() < before + one_layer


def test_the_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    quantize_model(mixture(), "fp8")
    assert "quantising [" in terminal.getvalue() and "3/4" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")


@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (lambda layer: layer.weight.data[0].fill_(-torch.inf), {}, r"1\.weight holds NaN or infinity"),
        (lambda layer: layer.weight.data[0, 1].fill_(torch.nan), {}, r"1\.weight holds NaN or infinity"),
        (lambda layer: layer.double(), {}, r"1\.weight is torch\.float64"),
        (torch.nn.utils.parametrizations.weight_norm, {}, "1 computes its weight"),
        (lambda layer: setattr(layer, "forward", abs), {}, "1 has been given a forward of its own"),
        (None, {"scheme": "fp7"}, "there is no scheme 'fp7'; the schemes are fp8, "),
        (None, {"scheme": "nf4", "train": True}, "training takes fp8 or fp8-block, not nf4"),
        (None, {"skip": ["lm_haed"]}, "'lm_haed', which is the name of no module"),
        (None, {"skip": ["0", "1"]}, "no linear layer to quantise"),
        (None, {"options": {"fast": True}}, "fast"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(spoil, settings, message):
    model = Sequential(Linear(16, 16), Linear(8, 8))
    if spoil:
        spoil(model[1])
    layers = list(model)
    with pytest.raises(epigemm.Error, match=message):
        quantize_model(model, **{"scheme": "fp8", **settings})
    assert list(model) == layers


def test_a_lone_layer_is_refused():
    with pytest.raises(epigemm.Error, match="from_linear"):
        quantize_model(Linear(8, 8), "fp8")


def test_plain_transformers_refuses_our_checkpoint(tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_embd=96, vocab_size=32, bos_token_id=0, eos_token_id=0)
    quantize_model(transformers.AutoModelForCausalLM.from_config(config), "w8a16").save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with epigemm.nn.enable_in_transformers():
        _, findings = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(findings.values())
