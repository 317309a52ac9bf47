"""Phi, Mistral 3, SmolLM3, OLMo, EXAONE, GLM, Qwen-VL, and the decoders with layer norms."""

from functools import partial

import torch
from models import (
    edit_config,
    edited_tensors,
    logit_error,
    read_config,
    save_as_loaded,
    set_tensors,
    write_config,
)
from multimodal import tiny_multimodal
from scored_vocabulary import PHI3, save_with_scored_vocabulary

from cases import Case
from cases.core import LLAMA3, YARN

ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 700.0}}
PARTIAL_ROPE = {"rope_parameters": ROPE["rope_parameters"] | {"partial_rotary_factor": 0.75}}
SLIDING = {"num_hidden_layers": 4, "sliding_window": 8}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 2}


def long_rope(pairs, original_context=32, **more):
    """Both sides use the long factors past 32 tokens, and the short ones within 256."""
    rope = {
        "rope_type": "longrope",
        "rope_theta": 700.0,
        "short_factor": [1 + pair / 4 for pair in range(pairs)],
        "long_factor": [2.0 + 3 * pair for pair in range(pairs)],
    }
    return {
        "rope_parameters": rope | more,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": original_context,
    }


def older_rope(theta="rope_theta", share="partial_rotary_factor", **scaling):
    """Spells the rope settings as transformers 4 did."""

    def rewrite(folder):
        rope = read_config(folder)["rope_parameters"]
        rope = rope.get("full_attention", rope)
        outer = {theta: rope.pop("rope_theta"), share: rope.pop("partial_rotary_factor", 1.0)}
        rope["type"] = rope.pop("rope_type")
        rope = None if rope["type"] == "default" else rope | scaling
        gone = ["rope_parameters", "partial_rotary_factor"]
        edit_config(folder, remove=gone, rope_scaling=rope, **outer)

    return rewrite


def as_pythia(folder):
    older_rope("rotary_emb_base", "rotary_pct")(folder)
    buffers = {
        "bias": torch.ones(1, 1, 256, 256, dtype=torch.bool).tril(),
        "masked_bias": torch.tensor(-torch.inf),
        "rotary_emb.inv_freq": torch.ones(6),
    }
    set_tensors(folder, {f"gpt_neox.layers.0.attention.{name}": t for name, t in buffers.items()})


def as_refined_web(folder):
    config = {"architectures": ["RWForCausalLM"], "model_type": "RefinedWeb", "hidden_size": 64}
    config |= {"n_layer": 2, "n_head": 4, "n_head_kv": 2}
    write_config(folder, config)


def as_flat_qwen(folder):
    """The publisher keeps the text model's settings at the top."""
    text = read_config(folder)["text_config"]
    rope = text.pop("rope_parameters")
    del text["model_type"]
    scaling = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    edit_config(folder, ["text_config"], **text, rope_theta=700.0, rope_scaling=scaling)


def with_transposed_experts(folder):
    with edited_tensors(folder) as tensors:
        tensors |= {name: t.mT.contiguous() for name, t in tensors.items() if ".experts." in name}


def with_the_files_yarn_ramp(model, gguf):
    """llama-cpp-python overrides the ramp unless told not to."""
    return logit_error(model, gguf, yarn_beta_fast=-1, yarn_beta_slow=-1)


def phi3(settings, rewrite=None):
    return Case("phi3", settings, rewrite, save=partial(save_with_scored_vocabulary, like=PHI3))


def mistral3(text, tied=False, **options):
    vision = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    settings = {"text_config": text, "vision_config": vision, "tie_word_embeddings": tied}
    return Case("mistral3", settings, make=tiny_multimodal, **options)


def qwen_vl(model_type, sections, vision, head=None, tied=False, **options):
    text = {"rope_parameters": ROPE["rope_parameters"] | {"mrope_section": sections}}
    vision = vision | {"depth": 1, "num_heads": 2}
    settings = {"text_config": text | (head or {}), "vision_config": vision}
    settings["tie_word_embeddings"] = tied
    return Case(model_type, settings, make=tiny_multimodal, **options)


MISTRAL = ROPE | {"model_type": "mistral", "head_dim": 32, "sliding_window": None}
TEMPERED = YARN | {"factor": 16.0, "original_max_position_embeddings": 16}
TEMPERED |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MINISTRAL = {"head_dim": 32, "rope_parameters": TEMPERED}
RAMP = TEMPERED | {"beta_fast": 1.5, "beta_slow": 0.2, "mscale": 0.7}
OLMO_YARN = {"full_attention": YARN | {"attention_factor": 1.3}}
OLMO_YARN["sliding_attention"] = {"rope_type": "default", "rope_theta": YARN["rope_theta"]}
EXAONE = {"sliding_window": None, "layer_types": ["full_attention"] * 2}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 64}
DEEP_TOWER = TOWER | {"deepstack_visual_indexes": [0], "num_position_embeddings": 4}
EXPERTS = {"head_dim": 32, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
NEW_FALCON = {"new_decoder_architecture": True, "num_kv_heads": 2}

CASES = {
    "llama-long-rope": Case("llama", long_rope(8)),
    "llama-long-rope-short": Case("llama", long_rope(8, 256, factor=4.0)),
    "phi2": Case("phi", PARTIAL_ROPE | {"layer_norm_eps": 0.01}),
    "phi2-published": Case("phi", PARTIAL_ROPE | {"tie_word_embeddings": True}, older_rope()),
    "phi3": phi3(ROPE),
    "phi3-long-rope": phi3(long_rope(8)),
    "phi3-long-rope-short": phi3(long_rope(8, 256, attention_factor=1.4)),
    "phi3-su": phi3(long_rope(8), older_rope(type="su")),
    "phi3-long-rope-called-yarn": phi3(long_rope(8), older_rope(type="yarn")),
    "phi3-partial-tied": phi3(
        long_rope(6, partial_rotary_factor=0.75) | {"tie_word_embeddings": True},
        older_rope(),
    ),
    "mistral3": mistral3(MISTRAL),
    "mistral3-tied-as-loaded": mistral3(MISTRAL, tied=True, save=save_as_loaded),
    "ministral3": Case("ministral3", MINISTRAL),
    "ministral3-ramp": Case(
        "ministral3", MINISTRAL | {"rope_parameters": RAMP}, error=with_the_files_yarn_ramp
    ),
    "ministral3-multimodal": mistral3(MINISTRAL | {"model_type": "ministral3"}, tied=True),
    "arcee": Case("arcee"),
    "arcee-yarn": Case("arcee", {"rope_parameters": YARN}, older_rope()),
    "smollm3": Case("smollm3", {"num_hidden_layers": 5}),
    "smollm3-yarn": Case(
        "smollm3", {"num_hidden_layers": 4, "rope_parameters": YARN}, older_rope()
    ),
    "olmo2": Case("olmo2", ROPE),
    "olmo2-tied": Case("olmo2", {"tie_word_embeddings": True}),
    "olmo3": Case("olmo3", SLIDING),
    "olmo3-yarn": Case("olmo3", SLIDING | ALTERNATING | {"rope_parameters": OLMO_YARN}),
    "olmo3-published": Case("olmo3", SLIDING | {"rope_parameters": OLMO_YARN}, older_rope()),
    "exaone4": Case("exaone4", EXAONE | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "exaone4-sliding": Case(
        "exaone4",
        {"num_hidden_layers": 64, "sliding_window": 8},
        lambda folder: edit_config(folder, ["layer_types"], sliding_window_pattern="LLLG"),
    ),
    "glm": Case("glm", {"head_dim": 16}),
    "glm-edge": Case(
        "glm",
        PARTIAL_ROPE | {"head_dim": 16, "attention_bias": False, "tie_word_embeddings": True},
        older_rope(),
    ),
    "glm4": Case("glm4", {"head_dim": 32}),
    "glm4-no-biases": Case(
        "glm4", PARTIAL_ROPE | {"head_dim": 16, "attention_bias": False}, older_rope()
    ),
    "qwen2vl": qwen_vl("qwen2_5_vl", [2, 3, 3], TOWER),
    "qwen2vl-published": qwen_vl("qwen2_5_vl", [2, 3, 3], TOWER, tied=True, rewrite=as_flat_qwen),
    "qwen2vl-2.0-as-loaded": qwen_vl("qwen2_vl", [2, 3, 3], {"embed_dim": 16}, save=save_as_loaded),
    "qwen3vl": qwen_vl("qwen3_vl", [6, 5, 5], DEEP_TOWER, {"head_dim": 32}),
    "qwen3vl-tied": qwen_vl("qwen3_vl", [6, 5, 5], DEEP_TOWER, {"head_dim": 32}, tied=True),
    "qwen3vlmoe": qwen_vl("qwen3_vl_moe", [6, 5, 5], DEEP_TOWER, EXPERTS, save=save_as_loaded),
    "qwen3vlmoe-published": qwen_vl(
        "qwen3_vl_moe",
        [6, 5, 5],
        DEEP_TOWER,
        EXPERTS,
        save=save_as_loaded,
        rewrite=with_transposed_experts,
    ),
    "starcoder2": Case("starcoder2", ROPE | {"norm_epsilon": 0.01}),
    "stablelm": Case("stablelm", {"use_qkv_bias": True}),
    "stablelm-parallel-qk-norm": Case(
        "stablelm", PARTIAL_ROPE | {"use_parallel_residual": True, "qk_layernorm": True}
    ),
    "gptneox": Case("gpt_neox", {"num_key_value_heads": 4}, save=save_as_loaded),
    "gptneox-published": Case(
        "gpt_neox",
        PARTIAL_ROPE | {"num_key_value_heads": 4, "use_parallel_residual": False},
        as_pythia,
    ),
    "falcon": Case("falcon", ROPE | {"layer_norm_epsilon": 0.01}),
    "falcon-all-heads": Case("falcon", {"multi_query": False, "tie_word_embeddings": False}),
    "falcon-two-norms": Case("falcon", NEW_FALCON),
    "falcon-one-norm": Case(
        "falcon", NEW_FALCON | {"num_ln_in_parallel_attn": 1, "ffn_hidden_size": 96}
    ),
    "falcon-first-release": Case("falcon", NEW_FALCON, as_refined_web),
}
