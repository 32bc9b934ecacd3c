"""Stock models of the transformers library at any sizes: random weights, sdpa attention and no dropout."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from .sizes import TINY, Sizes

_WORDS = 256
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LEAST_POSITIONS = 2048
_CHOSEN_EXPERTS = 8
_PATCH = 16
_COLOURS = 3
_MEL_BINS = 128
_FRAMES_A_TOKEN = 2
_GAIN_AND_BIAS_SPREAD = 0.1

Inputs = dict[str, Any]


class Recipe(NamedTuple):
    kind: Any
    config: Any
    inputs: Inputs
    """The model's keyword arguments."""


class _UncappedGemma2(transformers.Gemma2Model):  # type: ignore[no-untyped-call]
    # Newer releases refuse sdpa for the family, because it cannot cap the scores.
    _supports_sdpa = True


def _gemma2_with_head(config: transformers.Gemma2Config) -> nn.Module:
    config._attn_implementation = "eager"
    return transformers.Gemma2ForCausalLM(config)


def _tokens(sizes: Sizes) -> Tensor:
    return torch.randint(_WORDS, (sizes.batch, sizes.length))


def _head(sizes: Sizes) -> int:
    return sizes.head or sizes.width // sizes.heads


def _shape(sizes: Sizes) -> dict[str, Any]:
    return {
        "hidden_size": sizes.width,
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        # So that at any width a layer adds enough to the residual for an error in it to show.
        "initializer_range": sizes.width**-0.5,
    }


def _text(kind: Any, sizes: Sizes, **own: Any) -> Recipe:
    positions = max(sizes.length, _LEAST_POSITIONS)
    shared = {"vocab_size": _WORDS, "max_position_embeddings": positions, "use_cache": False, **_SPECIAL_TOKENS}
    return Recipe(kind, kind.config_class(**_shape(sizes), **shared, **own), {"input_ids": _tokens(sizes)})


def _decoder(kind: Any, sizes: Sizes, **own: Any) -> Recipe:
    return _text(kind, sizes, intermediate_size=sizes.inner, num_key_value_heads=sizes.kv_heads, **own)


def _qwen3_moe(sizes: Sizes) -> Recipe:
    """`inner` is that of one expert."""
    routing = {"num_experts": sizes.experts, "num_experts_per_tok": min(_CHOSEN_EXPERTS, sizes.experts)}
    return _decoder(
        transformers.Qwen3MoeModel, sizes, head_dim=_head(sizes), moe_intermediate_size=sizes.inner, **routing
    )


def _gpt2(sizes: Sizes) -> Recipe:
    return _text(transformers.GPT2Model, sizes, n_inner=sizes.inner, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)


def _bert(sizes: Sizes) -> Recipe:
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    recipe = _text(transformers.BertModel, sizes, intermediate_size=sizes.inner, **dropout)
    return recipe._replace(kind=lambda config: recipe.kind(config, add_pooling_layer=False))


def _vit(sizes: Sizes) -> Recipe:
    patches = math.isqrt(sizes.length)
    if patches**2 != sizes.length:
        raise ValueError(f"{sizes.length} patches do not make a square image")
    side = _PATCH * patches
    kind: Any = transformers.ViTModel
    config = kind.config_class(**_shape(sizes), intermediate_size=sizes.inner, image_size=side, patch_size=_PATCH)
    inputs = {"pixel_values": torch.randn(sizes.batch, _COLOURS, side, side)}
    return Recipe(lambda config: kind(config, add_pooling_layer=False), config, inputs)


def _t5(sizes: Sizes) -> Recipe:
    """Version 1.1, with a gated GELU. The encoder and the decoder each have all the layers and all the tokens."""
    kind: Any = transformers.T5Model
    config = kind.config_class(
        vocab_size=_WORDS,
        d_model=sizes.width,
        d_ff=sizes.inner,
        d_kv=_head(sizes),
        num_heads=sizes.heads,
        num_layers=sizes.layers,
        feed_forward_proj="gated-gelu",
        dropout_rate=0.0,
        use_cache=False,
    )
    return Recipe(kind, config, {"input_ids": _tokens(sizes), "decoder_input_ids": _tokens(sizes)})


def _whisper(sizes: Sizes) -> Recipe:
    """The encoder alone."""
    kind: Any = WhisperEncoder
    config = kind.config_class(
        d_model=sizes.width,
        encoder_ffn_dim=sizes.inner,
        encoder_attention_heads=sizes.heads,
        encoder_layers=sizes.layers,
        num_mel_bins=_MEL_BINS,
        max_source_positions=sizes.length,
        init_std=sizes.width**-0.5,
    )
    return Recipe(kind, config, {"input_features": torch.randn(sizes.batch, _MEL_BINS, _FRAMES_A_TOKEN * sizes.length)})


FAMILIES: dict[str, Callable[[Sizes], Recipe]] = {
    "llama": lambda sizes: _decoder(transformers.LlamaModel, sizes, head_dim=_head(sizes)),
    "mistral": lambda sizes: _decoder(transformers.MistralModel, sizes, head_dim=_head(sizes)),
    "qwen2": lambda sizes: _decoder(transformers.Qwen2Model, sizes),
    "qwen3": lambda sizes: _decoder(transformers.Qwen3Model, sizes, head_dim=_head(sizes)),
    "qwen3_moe": _qwen3_moe,
    "gemma": lambda sizes: _decoder(transformers.GemmaModel, sizes, head_dim=_head(sizes)),
    "gemma2": lambda sizes: _decoder(_UncappedGemma2, sizes, head_dim=_head(sizes), attn_logit_softcapping=None),
    "phi": lambda sizes: _decoder(transformers.PhiModel, sizes),
    "phi3": lambda sizes: _decoder(transformers.Phi3Model, sizes),
    "cohere": lambda sizes: _decoder(transformers.CohereModel, sizes),
    "gpt2": _gpt2,
    "gpt_neox": lambda sizes: _text(transformers.GPTNeoXModel, sizes, intermediate_size=sizes.inner),
    "bert": _bert,
    "vit": _vit,
    "t5": _t5,
    "whisper": _whisper,
}

_WITH_HEADS = {
    "qwen3": transformers.Qwen3ForCausalLM,
    "gemma2": _gemma2_with_head,
    "gpt2": transformers.GPT2LMHeadModel,
}


def cast_inputs(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    return {name: x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x for name, x in inputs.items()}


def build(
    family: str, sizes: Sizes = TINY, device: str = "cpu", dtype: torch.dtype = torch.bfloat16
) -> tuple[nn.Module, Inputs]:
    """A model in evaluation mode, and its inputs: `model(**inputs).last_hidden_state` is the result."""
    return _build(FAMILIES[family], sizes, device, dtype)


def build_with_loss(
    family: str, sizes: Sizes = TINY, device: str = "cpu", dtype: torch.dtype = torch.bfloat16
) -> tuple[nn.Module, Inputs]:
    """The same with a language head, and with labels: `model(**inputs).loss` is the result."""

    def recipe(sizes: Sizes) -> Recipe:
        _, config, inputs = FAMILIES[family](sizes)
        config.vocab_size = sizes.words or _WORDS
        labels = torch.randint_like(inputs["input_ids"], config.vocab_size)
        return Recipe(_WITH_HEADS[family], config, inputs | {"labels": labels})

    model, inputs = _build(recipe, sizes, device, dtype)
    # GPT-2 would log that it assumes this, which breaks the graph.
    model.loss_type = "ForCausalLM"  # type: ignore[assignment]
    return model, inputs


def _build(
    recipe: Callable[[Sizes], Recipe], sizes: Sizes, device: str, dtype: torch.dtype
) -> tuple[nn.Module, Inputs]:
    with torch.device(device):
        kind, config, inputs = recipe(sizes)
        config._attn_implementation = "sdpa"
        model: nn.Module = kind(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            # Gains of one and biases of zero would hide a rewrite that drops them.
            parameter.data += _GAIN_AND_BIAS_SPREAD * torch.randn_like(parameter)
        # Buffers, such as the rotary frequencies, stay in f32 as they do in a loaded model.
        parameter.data = parameter.data.to(dtype)
    return model.eval(), cast_inputs(inputs, dtype)
