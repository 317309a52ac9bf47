"""DeepSeekMoE and the first Ling, judged through Qwen2-MoE, which computes the same."""

from functools import partial

import torch
from layouts import QKV, RMS, SIZES, STATED, drop, fuse, publish, rename
from models import TINY, edited_tensors, tiny_model

from cases.experts import routed

ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
TWIN = RMS | ROUTED | {"num_experts": 6, "shared_expert_intermediate_size": 64, "qkv_bias": False}


def with_half_open_gates(model_type, normalises_head=False, **settings):
    """The publishers' shared experts have no gate, so Qwen's stands at one half for every token."""
    model = tiny_model(model_type, **settings)
    for name, tensor in model.named_parameters():
        if "shared_expert_gate" in name:
            tensor.data.zero_()
    if normalises_head:
        model.lm_head.weight.data = torch.nn.functional.normalize(model.lm_head.weight, dim=0)
    return model


def without_gates(folder):
    drop(folder, "shared_expert_gate")
    with edited_tensors(folder) as tensors:
        for name in tensors:
            if "shared_expert.down_proj" in name:
                tensors[name] /= 2
    rename(folder, {"shared_expert": "shared_experts"})


def as_deepseek(folder):
    experts = {"n_routed_experts": 6, "n_shared_experts": 2, "first_k_dense_replace": 1}
    publish(folder, "DeepseekForCausalLM", "deepseek", **experts, **ROUTED, **STATED)
    without_gates(folder)


def as_ling(folder, norm_head=False):
    keep = [*SIZES, "num_experts", "norm_topk_prob"]
    settings = {"num_shared_experts": 2, "first_k_dense_replace": 0, "norm_head": norm_head}
    publish(folder, "BailingMoeForCausalLM", "bailing_moe", keep, **settings, **ROUTED, **STATED)
    without_gates(folder)
    fuse(folder, QKV, "attention.query_key_value")
    rename(folder, {"embed_tokens": "word_embeddings", r"self_attn\.o_proj": "attention.dense"})
    if norm_head:
        with edited_tensors(folder) as tensors:
            tensors["lm_head.weight"] *= torch.linspace(0.2, 5, TINY["hidden_size"])


twin = partial(routed, "qwen2_moe", make=with_half_open_gates)

CASES = {
    "deepseek": twin(TWIN | {"mlp_only_layers": [0]}, rewrite=as_deepseek),
    "bailingmoe": twin(TWIN | {"norm_topk_prob": True}, rewrite=as_ling),
    "bailingmoe-norm-head": twin(
        TWIN | {"normalises_head": True}, rewrite=partial(as_ling, norm_head=True)
    ),
}
