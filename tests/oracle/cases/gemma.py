"""Gemma 1 to 4, with a tokenizer of their kind."""

from functools import partial

import torch
from embeddings import embedding_error, states
from models import (
    VOCABULARY_SIZE,
    edit_config,
    edited_tensors,
    read_config,
    rename_tensors,
    set_tensors,
    tiny_model,
    write_config,
)
from multimodal import tiny_multimodal
from scored_vocabulary import save_with_scored_vocabulary
from transformers import AutoConfig

from cases import Case
from cases.core import LINEAR


def as_gemma3_was_published(folder):
    edit_config(
        folder,
        remove=["rope_parameters", "layer_types", "_sliding_window_pattern"],
        rope_theta=1000.0,
        rope_scaling={"rope_type": "linear", "factor": 4.0},
        rope_local_base_freq=50.0,
        sliding_window_pattern=2,
    )


def with_both_rope_spellings(folder):
    rope = read_config(folder)["rope_parameters"]
    rope["full_attention"] = {"rope_type": "default", "rope_theta": LINEAR["rope_theta"]}
    scaling = {"rope_type": "linear", "factor": LINEAR["factor"]}
    edit_config(folder, rope_parameters=rope, rope_scaling=scaling, rope_theta=9.0)
    assert AutoConfig.from_pretrained(folder).rope_parameters == TWO_ROPES["rope_parameters"]


def headless(model_type, **settings):
    return tiny_model(model_type, **settings).model


def as_gemma4_was_published(folder):
    edit_config(folder, ["per_layer_config"], global_head_dim=32, num_global_key_value_heads=1)


def with_unused_keys_and_values(folder):
    """The publisher stores them for the layers that reuse others', and transformers does not."""
    config = read_config(folder)
    last = config["num_hidden_layers"] - 1
    earlier = last - config["num_kv_shared_layers"]
    with edited_tensors(folder) as tensors:
        for part in ("k_proj", "v_proj", "k_norm"):
            name = f"model.layers.{{}}.self_attn.{part}.weight"
            tensors[name.format(last)] = torch.randn_like(tensors[name.format(earlier)])


def with_towers(folder):
    """Nests the text model as Gemma 3n does. transformers needs timm to build the real towers."""
    text = read_config(folder)
    config = {"architectures": ["Gemma3nForConditionalGeneration"], "model_type": "gemma3n"}
    text |= {"architectures": None}
    config |= {"text_config": text, "vision_config": {"hidden_size": 8}}
    write_config(folder, config)
    rename_tensors(folder, "model.", "model.language_model.")
    parts = ["vision_tower", "audio_tower", "embed_vision", "embed_audio"]
    set_tensors(folder, {f"model.{part}.weight": torch.ones(8) for part in parts})


def as_gemma3n_was_published(folder):
    with_unused_keys_and_values(folder)
    with_towers(folder)


def calmly(make):
    """Brings the weights to a trained model's scale, at which llama.cpp's f16 rounding stays small."""

    def build(model_type, **settings):
        model = make(model_type, **settings)
        config = model.config.get_text_config()
        has_plain_norms = model_type.startswith(("gemma3n", "gemma4"))
        for name, tensor in model.state_dict().items():
            if name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
                tensor.uniform_(0.5, 1.5)
            elif name.endswith("q_norm.weight") and has_plain_norms:
                # These families have no other scale on attention.
                tensor *= len(tensor) ** -0.5
            elif ".post_" in name and config.num_hidden_layers > 8:
                tensor *= 0.3
            if name.endswith("norm.weight") and not has_plain_norms:
                tensor -= 1
        return model

    return build


gemma = partial(Case, make=calmly(tiny_model), save=save_with_scored_vocabulary)

GEMMA2 = {"head_dim": 32, "query_pre_attn_scalar": 32, "num_hidden_layers": 3, "sliding_window": 8}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
LOCAL_ROPE = {"rope_type": "default", "rope_theta": 50.0}
TWO_ROPES = {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": LOCAL_ROPE}}
GEMMA3 = GEMMA2 | TWO_ROPES | {"sliding_window_pattern": 2}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2}
SIGLIP = {"text_config": GEMMA3, "vision_config": TOWER, "mm_tokens_per_image": 4}
GEMMA3N = {
    "head_dim": 16,
    "num_hidden_layers": 25,
    "num_kv_shared_layers": 5,
    "sliding_window": 8,
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    # For sparsity, llama.cpp divides the variance by one less than this, and transformers by this.
    "intermediate_size": 512,
}
PROPORTIONAL = {"rope_type": "proportional", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "rope_parameters": {"full_attention": PROPORTIONAL, "sliding_attention": LOCAL_ROPE},
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    "hidden_size_per_layer_input": 32,
}
SHARING = GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
KEYS_AS_VALUES = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
KEYS_AS_VALUES |= {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 3.0}
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
EXPERTS |= {"moe_intermediate_size": 32}
AUDIO = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA4_TOWERS = {"text_config": SHARING, "vision_config": TOWER, "audio_config": AUDIO}
UNIFIED = {"text_config": KEYS_AS_VALUES, "audio_config": {}}
UNIFIED["vision_config"] = {"mm_embed_dim": 16, "output_proj_dims": 16}

CASES = {
    "gemma": gemma("gemma", {"head_dim": 32}),
    "gemma2": gemma("gemma2", GEMMA2 | CAPS),
    "gemma2-own-scale": gemma("gemma2", GEMMA2 | CAPS | {"query_pre_attn_scalar": 8}),
    "gemma2-27b-scale": gemma(
        "gemma2", GEMMA2 | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}
    ),
    "gemma3": gemma("gemma3_text", GEMMA2 | {"num_hidden_layers": 7}),
    "gemma3-27b-scale": gemma(
        "gemma3_text", GEMMA2 | {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}
    ),
    "gemma3-capped-untied": gemma(
        "gemma3_text", GEMMA3 | {"final_logit_softcapping": 3.0, "tie_word_embeddings": False}
    ),
    "gemma3-no-window": gemma("gemma3_text", GEMMA3 | {"sliding_window_pattern": 1}),
    "gemma3-published": gemma("gemma3_text", GEMMA3, as_gemma3_was_published),
    "gemma3-both-spellings": gemma("gemma3_text", GEMMA3, with_both_rope_spellings),
    "gemma_embedding": gemma(
        "gemma3_text",
        GEMMA3 | {"use_bidirectional_attention": True},
        make=calmly(headless),
        error=embedding_error(states),
        generates=False,
    ),
    "gemma3-multimodal": gemma("gemma3", SIGLIP, make=calmly(tiny_multimodal)),
    "gemma3n": gemma("gemma3n_text", GEMMA3N),
    "gemma3n-published": gemma("gemma3n_text", GEMMA3N | TWO_ROPES, as_gemma3n_was_published),
    "gemma4": gemma("gemma4_text", SHARING),
    "gemma4-unused-keys": gemma("gemma4_text", SHARING, with_unused_keys_and_values),
    "gemma4-experts": gemma("gemma4_text", KEYS_AS_VALUES | EXPERTS),
    "gemma4-published": gemma("gemma4_text", KEYS_AS_VALUES, as_gemma4_was_published),
    "gemma4-multimodal": gemma("gemma4", GEMMA4_TOWERS, make=calmly(tiny_multimodal)),
    "gemma4_unified": gemma("gemma4_unified", UNIFIED, make=calmly(tiny_multimodal)),
}
