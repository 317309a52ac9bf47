"""The large mixtures of experts of 2025 and 2026. Inputs are longer than what an indexer keeps."""

from copy import deepcopy
from functools import partial

import torch
from judges import EXACT
from models import (
    TINY,
    edit_config,
    edited_tensors,
    logit_error,
    random_ids,
    randomized,
    read_config,
    rename_tensors,
    save_as_loaded,
    tiny_model,
    write_config,
)
from multimodal import tiny_multimodal
from transformers import AutoConfig, AutoModelForCausalLM, Mistral4ForCausalLM

from cases import Case
from cases.core import LLAMA3, YARN
from cases.experts import DEEPSEEK3, LATENT, ROPE, ROUTED, as_published_deepseek3, routed, yarn

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
HALF_ROPE = ROPE["rope_parameters"] | {"partial_rotary_factor": 0.5}
TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
FLASH = {"flash_attn": True}

MINIMAX_M2 = {
    "head_dim": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "rope_parameters": HALF_ROPE,
}
MINIMAX_M3 = MINIMAX_M2 | {
    "intermediate_size": 32,
    "dense_intermediate_size": 96,
    "shared_intermediate_size": 64,
    "rotary_dim": 16,
    "mlp_layer_types": ["dense", "sparse"],
    "layer_types": [FULL, "indexed_attention"],
    "index_n_heads": 2,
    "index_head_dim": 32,
    "index_block_size": 8,
    "index_topk_blocks": 3,
}
GLM_LITE = LATENT | {"n_routed_experts": 8}
# With few heads, keys would tie at a score of zero.
INDEXER = {"index_n_heads": 16, "index_head_dim": 64, "index_topk": 12}
DEEPSEEK32 = DEEPSEEK3 | INDEXER | {"qk_rope_head_dim": 32}
GLM_DSA = GLM_LITE | INDEXER | {"qk_rope_head_dim": 32}
MISTRAL4 = GLM_LITE | yarn(
    original_max_position_embeddings=16,
    factor=16.0,
    mscale=1.0,
    mscale_all_dim=1.0,
    llama_4_scaling_beta=0.3,
)
KIMI = {key: value for key, value in LATENT.items() if key not in ROPE} | {
    "q_lora_rank": None,
    "num_local_experts": 8,
    "layer_types": [LINEAR, FULL, LINEAR],
    "linear_head_dim": 32,
    "linear_num_heads": 4,
}
STEP = {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "layer_types": [FULL, SLIDING, FULL],
    "sliding_window": 8,
    "num_sliding_attention_heads": 6,
    "rope_parameters": {
        FULL: LLAMA3 | {"partial_rotary_factor": 0.5},
        SLIDING: {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 1.0},
    },
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "n_routed_experts": 6,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "share_expert_dim": 64,
    "moe_router_scaling_factor": 3.0,
    "swiglu_limits": [0.0, 0.0, 1.0],
    "swiglu_limits_shared": [1.5, 2.0, 0.0],
}
MIMO = ROUTED | {
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "head_dim": 48,
    "v_head_dim": 32,
    "layer_types": [FULL, SLIDING, FULL],
    "sliding_window": 9,
    "n_routed_experts": 8,
    "rope_parameters": {
        FULL: {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.334},
        SLIDING: {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.334},
    },
}
DOTS = ROUTED | {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 2,
    "routed_scaling_factor": 2.5,
}
HY = ROUTED | {"head_dim": 32, "num_experts": 6, "num_shared_experts": 2}
LAGUNA = ROUTED | {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "layer_types": [FULL, SLIDING, FULL],
    "sliding_window": 8,
    "num_attention_heads_per_layer": [4, 6, 4],
    "num_experts": 6,
    "shared_expert_intermediate_size": 64,
    "moe_routed_scaling_factor": 2.5,
    "rope_parameters": {
        FULL: YARN | {"partial_rotary_factor": 0.5, "attention_factor": 1.3, "beta_fast": 2.0},
        SLIDING: {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 1.0},
    },
}
LAGUNA_M = LAGUNA | {
    "layer_types": [FULL] * 3,
    "num_attention_heads_per_layer": None,
    "gating": "per-element",
}
DEEPSEEK4 = INDEXER | {
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 8,
    "compress_ratios": [0, 4, 128],
    "rope_theta": 100.0,
    "compress_rope_theta": 1000.0,
    "rope_parameters": dict(YARN),
    "num_hash_layers": 1,
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "swiglu_limit": 1.5,
}


def in_wrapper(model_type, text, vision=TOWER, make=tiny_multimodal, **options):
    settings = {"text_config": text, "vision_config": vision}
    return routed(model_type, settings, make=make, **options)


def damped(make=tiny_model):
    """At full strength, one other choice of a token or an expert changes all later ones in so small a
    model, and no quantized file stays near it. Trained models add less to the residual stream."""

    def make_damped(model_type, **settings):
        model = make(model_type, **settings)
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if name.removesuffix(".weight").endswith(("o_proj", "o_b_proj", "down_proj")):
                    weight *= 0.1
                elif name.endswith("embed_tokens.weight"):
                    weight *= 3
        return model

    return make_damped


def sparse_minimax(model_type, settings, make=tiny_model, **options):
    """Its sparse attention needs flash attention, which rounds to f16. So that this tips no near tie,
    no attention comes before the indexer, and the router's bias alone decides."""

    def without_ties(model_type, **settings):
        model = damped(make)(model_type, **settings)
        dense, sparse = model.get_decoder().layers
        dense.self_attn.o_proj.weight.data.zero_()
        bias = sparse.mlp.gate.e_score_correction_bias
        bias.copy_(torch.randperm(len(bias)))
        return model

    error = partial(logit_error, **EXACT, **FLASH)
    return Case(model_type, settings, make=without_ties, error=error, runtime=FLASH, **options)


def with_hashed_experts(model_type, **settings):
    """The table of each token's experts holds integers, which cannot be drawn as weights are."""
    torch.manual_seed(0)
    sizes = {key: value for key, value in TINY.items() if key != "intermediate_size"}
    config = AutoConfig.for_model(model_type, **sizes | settings)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    routers = [module for module in model.modules() if hasattr(module, "tid2eid")]
    for router in routers:
        router.tid2eid = router.tid2eid.float()
    randomized(model)
    for router in routers:
        order = torch.rand(config.vocab_size, config.n_routed_experts).argsort()
        router.tid2eid = order[:, : config.num_experts_per_tok].contiguous()
    return model


def tiny_mistral4(model_type, **settings):
    """transformers does not list this class among its causal language models."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **deepcopy(TINY | settings))
    return randomized(Mistral4ForCausalLM._from_config(config, attn_implementation="eager"))


def past_a_long_run(model, gguf):
    return logit_error(model, gguf, random_ids(model, 160), **EXACT)


def as_published_minimax_m2(folder):
    edit_config(
        folder,
        remove=["rope_parameters", "partial_rotary_factor"],
        rope_theta=500,
        rotary_dim=16,
        attn_type_list=[1, 1],
        scoring_func="sigmoid",
    )


def as_published_minimax_m3(folder):
    text = read_config(folder)["text_config"]
    sparse = {
        "sparse_num_index_heads": text.pop("index_n_heads"),
        "sparse_index_dim": text.pop("index_head_dim"),
        "sparse_block_size": text.pop("index_block_size"),
        "sparse_topk_blocks": text.pop("index_topk_blocks"),
        "sparse_local_block": text.pop("index_local_blocks"),
        "sparse_attention_freq": [0, 1],
    }
    for key in ["layer_types", "mlp_layer_types", "rope_parameters", "model_type"]:
        del text[key]
    text |= {"sparse_attention_config": sparse, "moe_layer_freq": [0, 1], "n_shared_experts": 2}
    text |= {"rope_theta": 500, "partial_rotary_factor": 0.5, "hidden_act": "swigluoai"}
    edit_config(folder, text_config=text)


def without(*settings, **stated):
    return partial(edit_config, remove=settings, **stated)


def as_published_kimi(folder):
    rename_tensors(folder, "layers.0.block_sparse_moe.", "layers.0.mlp.")
    config = read_config(folder)
    linear = {
        "full_attn_layers": [2],
        "kda_layers": [1, 3],
        "head_dim": config.pop("linear_head_dim"),
        "num_heads": config.pop("linear_num_heads"),
        "short_conv_kernel_size": config.pop("linear_conv_kernel_dim"),
    }
    for own, published in AutoConfig.for_model("kimi_linear").attribute_map.items():
        if own in config:
            config[published] = config.pop(own)
    del config["layer_types"], config["mlp_layer_types"]
    write_config(folder, config | {"linear_attn_config": linear, "head_dim": 72})


def as_published_step35(folder):
    """A text model alone, whose lists go on through a prediction layer."""
    text = read_config(folder)["text_config"]
    kept = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "head_dim"]
    kept += ["max_position_embeddings", "sliding_window", "moe_intermediate_size"]
    kept += ["share_expert_dim", "moe_router_scaling_factor", "eos_token_id"]
    config = {
        "architectures": ["Step3p5ForCausalLM"],
        "model_type": "step3p5",
        "num_attention_heads": 4,
        "num_attention_groups": 2,
        "attention_other_setting": {"num_attention_heads": 6, "num_attention_groups": 2},
        "layer_types": [FULL, SLIDING] * 2,
        "rope_theta": [500.0, 100.0] * 2,
        "partial_rotary_factors": [0.5, 1.0] * 2,
        "rope_scaling": {key: value for key, value in LLAMA3.items() if key != "rope_theta"},
        "yarn_only_types": [FULL],
        "use_rope_layers": [],
        "moe_layers_enum": "1,2",
        "moe_num_experts": 6,
        "moe_top_k": 2,
        "swiglu_limits": [0.0, None, 1, 0.0],
        "swiglu_limits_shared": [1.5, 2, 0.0, 0.0],
    }
    write_config(folder, config | {key: text[key] for key in kept})
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if name.startswith(("vision_", "vit_"))]:
            del tensors[name]


def as_published_mimo(folder):
    edit_config(
        folder,
        remove=["rope_parameters", "layer_types", "mlp_layer_types", "rms_norm_eps"],
        rope_theta=500,
        swa_rope_theta=50,
        partial_rotary_factor=0.334,
        sliding_window=8,
        sliding_window_size=8,
        hybrid_layer_pattern=[0, 1, 0],
        moe_layer_freq=[0, 1, 1],
        swa_num_key_value_heads=4,
        layernorm_epsilon=1e-5,
        routed_scaling_factor=None,
        n_shared_experts=None,
    )


def as_mimo_v25(folder, shards=1):
    """With Q, K and V in one matrix, which is a run of `shards` that each have a part of all three."""
    as_published_mimo(folder)
    names = {"architectures": ["MiMoV2ForCausalLM"], "model_type": "mimo_v2"}
    edit_config(folder, attention_projection_layout="fused_qkv", **names)
    with edited_tensors(folder) as tensors:
        for stem in [f"model.layers.{layer}.self_attn." for layer in range(3)]:
            parts = [tensors.pop(f"{stem}{part}_proj.weight").chunk(shards) for part in "qkv"]
            rows = [part for shard in zip(*parts, strict=True) for part in shard]
            tensors[f"{stem}qkv_proj.weight"] = torch.cat(rows)


def as_published_deepseek4(folder):
    rename_tensors(folder, "attn.norm.", "attn.kv_norm.")
    rename_tensors(folder, "embed_tokens.", "embed.")
    rename_tensors(folder, "hc_head.hc_", "hc_head_")
    rename_tensors(folder, "model.", "")
    edit_config(
        folder,
        remove=["rope_parameters", "layer_types", "mlp_layer_types", "compress_rates"]
        + ["partial_rotary_factor"],
        rope_scaling={"type": "yarn", "factor": 4, "original_max_position_embeddings": 64},
        compress_ratios=[0, 4, 128, 0],
        num_hash_layers=1,
        qk_rope_head_dim=16,
    )


exact_error = partial(logit_error, **EXACT)
deepseek4 = partial(Case, "deepseek_v4", DEEPSEEK4, make=with_hashed_experts, error=past_a_long_run)
PIXTRAL = TOWER | {"model_type": "pixtral", "intermediate_size": 16, "head_dim": 8}
M3_TOWER = TOWER | {"intermediate_size": 16}

CASES = {
    "minimax_m2": routed("minimax_m2", MINIMAX_M2, save=save_as_loaded),
    "minimax_m2-published": routed("minimax_m2", MINIMAX_M2, rewrite=as_published_minimax_m2),
    "minimax_m3": sparse_minimax("minimax_m3_vl_text", MINIMAX_M3, save=save_as_loaded),
    "minimax_m3-published": sparse_minimax(
        "minimax_m3_vl",
        {"text_config": MINIMAX_M3, "vision_config": M3_TOWER, "projector_hidden_size": 16},
        make=tiny_multimodal,
        rewrite=as_published_minimax_m3,
    ),
    "glm4moe_lite": routed("glm4_moe_lite", GLM_LITE),
    "glm_dsa": routed("glm_moe_dsa", GLM_DSA, make=damped()),
    "glm_dsa-shared-indexers": routed(
        "glm_moe_dsa",
        GLM_DSA | {"index_topk_freq": 2, "index_skip_topk_offset": 1},
        rewrite=without("indexer_types", "layer_types", "mlp_layer_types"),
    ),
    "deepseek32": routed(
        "deepseek_v32", DEEPSEEK32 | yarn(mscale=1.0, mscale_all_dim=0.5), make=damped()
    ),
    "deepseek32-published": routed(
        "deepseek_v32",
        DEEPSEEK32 | yarn(mscale=1.0, mscale_all_dim=1.0),
        rewrite=as_published_deepseek3,
    ),
    "deepseek4": deepseek4(make=damped(with_hashed_experts), save=save_as_loaded),
    "deepseek4-saved": deepseek4(),
    "deepseek4-published": deepseek4(rewrite=as_published_deepseek4),
    "mistral4": routed("mistral4", MISTRAL4, make=tiny_mistral4),
    "mistral4-vision": in_wrapper("mistral3", MISTRAL4 | {"model_type": "mistral4"}, PIXTRAL),
    "kimi_linear": routed("kimi_linear", KIMI, make=damped(), save=save_as_loaded),
    "kimi_linear-saved": routed("kimi_linear", KIMI),
    "kimi_linear-published": routed("kimi_linear", KIMI, rewrite=as_published_kimi),
    "step35": in_wrapper("step3p7", STEP, make=damped(tiny_multimodal), save=save_as_loaded),
    "step35-published": in_wrapper("step3p7", STEP, rewrite=as_published_step35),
    "mimo2": routed("mimo_v2_flash", MIMO | {"n_group": 2}, save=save_as_loaded),
    "mimo2-published": routed("mimo_v2_flash", MIMO, rewrite=as_published_mimo),
    "mimo2-fused": routed("mimo_v2_flash", MIMO, rewrite=as_mimo_v25),
    "dots1": routed("dots1", DOTS, rewrite=without(scoring_func="noaux_tc")),
    "hy_v3": routed("hy_v3", HY, save=save_as_loaded),
    "hy_v3-published": routed("hy_v3", HY, rewrite=without("mlp_layer_types", route_norm=True)),
    "laguna": Case("laguna", LAGUNA, error=exact_error),
    "laguna-without-window": Case("laguna", LAGUNA_M, error=exact_error, save=save_as_loaded),
}
