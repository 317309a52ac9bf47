"""Families with recurrent layers: delta nets, short convolutions and state spaces."""

import math
from functools import partial

import torch
from models import edit_config, read_config, save_as_loaded, set_tensors, tiny_model
from transformers import AutoConfig, AutoModelForImageTextToText

from cases import Case
from cases.experts import GRANITE, ROPE, routed

DELTA = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rms_norm_eps": 1e-5,
}
EVERY_OTHER = {"layer_types": ["linear_attention", "full_attention"] * 2}
HALF_ROTARY = {"rope_parameters": ROPE["rope_parameters"] | {"partial_rotary_factor": 0.5}}
DELTA_MOE = DELTA | {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
LFM2 = {
    "num_hidden_layers": 4,
    "intermediate_size": 200,
    "block_multiple_of": 32,
    "layer_types": ["conv", "conv", "full_attention", "conv"],
}
LFM2_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
MAMBA = {"intermediate_size": 128}
MAMBA2 = {"num_heads": 8, "head_dim": 16, "state_size": 32, "n_groups": 2, "chunk_size": 16}
HYBRID = GRANITE | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "mamba_n_heads": 8,
    "mamba_d_state": 32,
    "mamba_chunk_size": 16,
    "num_local_experts": 6,
    "shared_intermediate_size": 128,
}
NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0}
NO_MAMBA = {"layer_types": ["full_attention"] * 3}
WITH_ROPE = ROPE | {"position_embedding_type": "rope"}
NEMOTRON = {
    "num_hidden_layers": 5,
    "hybrid_override_pattern": "M-*M-",
    "head_dim": 32,
    "mamba_num_heads": 6,
    "mamba_head_dim": 16,
    "ssm_state_size": 32,
    "n_groups": 2,
    "chunk_size": 16,
}
NEMOTRON_MOE = NEMOTRON | {
    "hybrid_override_pattern": "ME*ME",
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 96,
    "routed_scaling_factor": 2.5,
}


def with_vision(outer_type, vision, model_type, **settings):
    text = tiny_model(model_type, **settings)
    config = AutoConfig.for_model(
        outer_type,
        text_config=text.config.to_dict(),
        vision_config=dict(vision),
        tie_word_embeddings=text.config.tie_word_embeddings,
    )
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    return model


def add_prediction_layer(folder):
    set_tensors(folder, {"mtp.norm.weight": torch.ones(64)})


def as_published_qwen3next(folder):
    edit_config(
        folder,
        remove=["layer_types", "rope_parameters"],
        full_attention_interval=2,
        partial_rotary_factor=0.5,
        rope_theta=500,
        rope_scaling=None,
    )
    add_prediction_layer(folder)


def as_published_lfm2(folder):
    edit_config(
        folder,
        remove=["layer_types", "intermediate_size", "tie_word_embeddings", "rope_parameters"],
        full_attn_idxs=[2],
        block_ff_dim=LFM2["intermediate_size"],
        tie_embedding=False,
        rope_theta=500.0,
    )


def as_published_mamba2(folder):
    """With a bare Infinity."""
    edit_config(folder, time_step_limit=[0.0, math.inf])


def as_published_granite(folder):
    older = {"linear_attention": "mamba", "full_attention": "attention"}
    layers = read_config(folder)["layer_types"]
    edit_config(folder, layer_types=[older[layer] for layer in layers])


def as_published_nemotron(settings, folder):
    pattern = settings["hybrid_override_pattern"]
    edit_config(folder, remove=["layers_block_type"], hybrid_override_pattern=pattern)
    as_published_mamba2(folder)
    add_prediction_layer(folder)


CASES = {
    "qwen35": Case("qwen3_5_text", DELTA),
    "qwen35-vision": Case(
        "qwen3_5_text",
        DELTA | EVERY_OTHER | HALF_ROTARY | {"tie_word_embeddings": True},
        make=partial(with_vision, "qwen3_5", QWEN_VISION),
        rewrite=add_prediction_layer,
    ),
    "qwen35moe": routed("qwen3_5_moe_text", DELTA_MOE),
    "qwen35moe-vision-fused": routed(
        "qwen3_5_moe_text",
        DELTA_MOE | EVERY_OTHER | HALF_ROTARY | {"linear_conv_kernel_dim": 3},
        make=partial(with_vision, "qwen3_5_moe", QWEN_VISION),
        save=save_as_loaded,
    ),
    # With few experts in use, quantization noise in the routing swamps a random model.
    "qwen3next": routed("qwen3_next", DELTA_MOE | {"num_experts_per_tok": 5}, save=save_as_loaded),
    "qwen3next-published": routed(
        "qwen3_next", DELTA_MOE | EVERY_OTHER | HALF_ROTARY, rewrite=as_published_qwen3next
    ),
    "lfm2": Case("lfm2", LFM2),
    "lfm2-published": Case(
        "lfm2",
        LFM2 | ROPE | {"tie_word_embeddings": False, "block_ffn_dim_multiplier": 1.5},
        rewrite=as_published_lfm2,
    ),
    "lfm2-vision": Case(
        "lfm2",
        LFM2 | {"block_auto_adjust_ff_dim": False, "conv_L_cache": 4},
        make=partial(with_vision, "lfm2_vl", LFM2_VISION),
    ),
    "mamba": Case("mamba", MAMBA),
    "mamba-unbiased": Case(
        "mamba",
        MAMBA | {"use_conv_bias": False, "conv_kernel": 3, "time_step_rank": 6, "state_size": 8},
    ),
    "mamba-falcon": Case("falcon_mamba", MAMBA | {"expand": 16, "tie_word_embeddings": False}),
    "mamba2": Case("mamba2", MAMBA2),
    "mamba2-published": Case(
        "mamba2",
        MAMBA2 | {"n_groups": 1, "use_conv_bias": False, "tie_word_embeddings": True},
        rewrite=as_published_mamba2,
    ),
    "granitehybrid": routed("granitemoehybrid", HYBRID, save=save_as_loaded),
    "granitehybrid-published": routed(
        "granitemoehybrid", HYBRID | {"tie_word_embeddings": True}, rewrite=as_published_granite
    ),
    "granitehybrid-dense-rope": Case(
        "granitemoehybrid",
        HYBRID | NO_EXPERTS | WITH_ROPE | {"attention_bias": True, "mamba_n_groups": 2},
    ),
    "granitehybrid-unbiased": routed("granitemoehybrid", HYBRID | {"mamba_conv_bias": False}),
    "granite4": Case("granitemoehybrid", HYBRID | NO_EXPERTS | NO_MAMBA),
    "granite4-published": Case(
        "granitemoehybrid", HYBRID | NO_EXPERTS | NO_MAMBA | WITH_ROPE, rewrite=as_published_granite
    ),
    "nemotronh": Case("nemotron_h", NEMOTRON | {"mlp_bias": True}, save=save_as_loaded),
    "nemotronh-published": Case(
        "nemotron_h", NEMOTRON, rewrite=partial(as_published_nemotron, NEMOTRON)
    ),
    "nemotronh-no-ffn": Case("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M*M"}),
    "nemotronhmoe": routed(
        "nemotron_h",
        NEMOTRON_MOE | {"moe_latent_size": 32, "n_group": 2, "norm_topk_prob": False},
        save=save_as_loaded,
    ),
    "nemotronhmoe-every-group": routed(
        "nemotron_h", NEMOTRON_MOE | {"n_group": 2, "topk_group": 2}
    ),
    "nemotronhmoe-published": routed(
        "nemotron_h", NEMOTRON_MOE, rewrite=partial(as_published_nemotron, NEMOTRON_MOE)
    ),
}
