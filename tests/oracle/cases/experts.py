"""Mixtures of experts, and the dense Granite that one of them builds on."""

from functools import partial

import torch
from llama_cpp import GGML_TYPE_F32
from models import edit_config, logit_error, save_as_loaded, set_tensors, tiny_model
from transformers import Llama4Config, Llama4ForConditionalGeneration

from cases import Case
from cases.core import LLAMA3, YARN

ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
ROUTED = ROPE | {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
MIXTRAL = {"num_local_experts": 4, "num_experts_per_tok": 3, "head_dim": 32}
QWEN2 = ROUTED | {"num_experts": 6, "shared_expert_intermediate_size": 128}
QWEN3 = ROUTED | {"num_experts": 6, "norm_topk_prob": True, "head_dim": 32}
OLMOE = ROPE | {"num_experts": 6, "num_experts_per_tok": 2, "num_key_value_heads": 4}
LATENT = ROUTED | {
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "q_lora_rank": 96,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
}
DEEPSEEK2 = LATENT | {"n_routed_experts": 6, "routed_scaling_factor": 3.0}
DEEPSEEK3 = LATENT | {"n_routed_experts": 16, "num_experts_per_tok": 4}
GLM = ROUTED | {
    "head_dim": 32,
    "n_routed_experts": 8,
    "attention_bias": True,
    "routed_scaling_factor": 2.5,
}
GPT_OSS = {"head_dim": 64, "num_local_experts": 6, "sliding_window": 8}
GRANITE = {
    "attention_multiplier": 0.15,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 3.0,
}
GRANITE_MOE = GRANITE | {"num_local_experts": 6, "num_experts_per_tok": 3}
LLAMA4 = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "intermediate_size": 32,
    "intermediate_size_mlp": 96,
    "num_local_experts": 4,
}
COHERE = {"num_hidden_layers": 5, "head_dim": 32, "sliding_window": 8}
NORTH = COHERE | {
    "first_k_dense_replace": 1,
    "prefix_dense_intermediate_size": 128,
    "rms_norm_eps": 1e-6,
    "expert_selection_fn": "sigmoid",
    "norm_topk_prob": False,
    "num_shared_experts": 2,
}
AFMOE = ROUTED | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "num_experts": 6,
    "sliding_window": 8,
    "route_scale": 2.8,
    "mup_enabled": True,
}


def yarn(**settings):
    return {"rope_parameters": YARN | settings}


def as_published_deepseek3(folder):
    """The older spelling of YaRN, the routing stated, and a prediction layer that is there."""
    scaling = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
    edit_config(
        folder,
        remove=["rope_parameters", "rope_interleave", "head_dim", "qk_head_dim"],
        rope_theta=1000,
        rope_scaling=scaling | {"beta_fast": 32, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 1},
        scoring_func="sigmoid",
        topk_method="noaux_tc",
        num_nextn_predict_layers=1,
    )
    set_tensors(folder, {"model.layers.3.enorm.weight": torch.ones(64)})


def as_published_qwen3(folder):
    edit_config(folder, remove=["num_local_experts"], num_experts=QWEN3["num_experts"])


def as_published_cohere(folder):
    edit_config(folder, remove=["layer_types", "mlp_layer_types"], first_k_dense_replace=1)


def llama4_with_vision(model_type, **settings):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 28,
        "vision_output_dim": 16,
        "projector_input_dim": 16,
        "projector_output_dim": 16,
    }
    text = tiny_model(model_type, **settings)
    config = Llama4Config(text_config=text.config, vision_config=vision)
    model = Llama4ForConditionalGeneration(config).eval()
    model.load_state_dict(
        {f"language_model.{name}": value for name, value in text.state_dict().items()}, strict=False
    )
    return model


# With an f32 cache: in a near tie, f16's rounding sends a token to another expert.
routed_error = partial(logit_error, type_k=GGML_TYPE_F32, type_v=GGML_TYPE_F32)
routed = partial(Case, error=routed_error)

CASES = {
    "mixtral": routed("mixtral", MIXTRAL),
    "mixtral-fused": routed("mixtral", MIXTRAL, save=save_as_loaded),
    "qwen2moe": routed("qwen2_moe", QWEN2),
    "qwen2moe-fused-tied": routed(
        "qwen2_moe", QWEN2 | {"tie_word_embeddings": True}, save=save_as_loaded
    ),
    "qwen3moe": routed("qwen3_moe", QWEN3),
    "qwen3moe-published": routed("qwen3_moe", QWEN3 | yarn(), rewrite=as_published_qwen3),
    "qwen3moe-fused": routed("qwen3_moe", QWEN3, save=save_as_loaded),
    "olmoe": routed("olmoe", OLMOE),
    "olmoe-fused-tied": routed("olmoe", OLMOE | {"tie_word_embeddings": True}, save=save_as_loaded),
    "deepseek2": routed("deepseek_v2", DEEPSEEK2),
    "deepseek2-lite": routed(
        "deepseek_v2",
        DEEPSEEK2 | {"q_lora_rank": None} | yarn(mscale=0.707, mscale_all_dim=0.707),
        save=save_as_loaded,
    ),
    "deepseek3": routed("deepseek_v3", DEEPSEEK3),
    "deepseek3-published": routed(
        "deepseek_v3",
        DEEPSEEK3 | yarn(mscale=1.0, mscale_all_dim=1.0),
        rewrite=as_published_deepseek3,
    ),
    "deepseek3-plain-yarn": routed("deepseek_v3", DEEPSEEK3 | yarn(), save=save_as_loaded),
    "deepseek3-uneven-yarn": routed(
        "deepseek_v3", DEEPSEEK3 | yarn(mscale=1.0, mscale_all_dim=0.5)
    ),
    "deepseek3-unscaled-yarn": routed("deepseek_v3", DEEPSEEK3 | yarn(attention_factor=1.0)),
    "glm4moe": routed("glm4_moe", GLM),
    "glm4moe-normed-grouped": routed(
        "glm4_moe", GLM | {"use_qk_norm": True, "n_group": 2}, save=save_as_loaded
    ),
    "gptoss": routed("gpt_oss", GPT_OSS),
    "gptoss-truncated-yarn": routed("gpt_oss", GPT_OSS | yarn() | {"tie_word_embeddings": True}),
    "granite": Case("granite", GRANITE | {"tie_word_embeddings": True}),
    "granite-biases": Case("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granitemoe": routed("granitemoe", GRANITE_MOE),
    "granitemoe-shared": routed(
        "granitemoeshared", GRANITE_MOE | {"shared_intermediate_size": 32}, save=save_as_loaded
    ),
    "llama4": routed("llama4_text", LLAMA4),
    "llama4-maverick": routed(
        "llama4_text",
        LLAMA4 | {"num_local_experts": 128, "use_qk_norm": False, "interleave_moe_layer_step": 2},
    ),
    "llama4-vision": routed(
        "llama4_text",
        LLAMA4 | {"rope_parameters": LLAMA3 | {"high_freq_factor": 1.0}},
        make=llama4_with_vision,
    ),
    # The llama.cpp tools among the judges are older than this architecture.
    "cohere2moe": routed("cohere2_moe", COHERE, generates=False),
    "cohere2moe-dense-first": routed("cohere2_moe", NORTH, save=save_as_loaded),
    "cohere2moe-published": routed("cohere2_moe", NORTH, rewrite=as_published_cohere),
    "afmoe": routed("afmoe", AFMOE),
    "afmoe-fused": routed("afmoe", AFMOE | {"num_dense_layers": 2}, save=save_as_loaded),
}
