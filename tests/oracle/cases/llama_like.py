"""Families near Llama: ERNIE, Hunyuan, Seed-OSS, EXAONE, Apertus, Nemotron, DeciLM and others."""

from copy import deepcopy
from functools import partial

import torch
from models import edit_config, edited_tensors, randomized, save_as_loaded, set_tensors, tiny_model
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP
from twins import in_turn, published_as

from cases import Case
from cases.core import LLAMA3, YARN
from cases.dense import PARTIAL_ROPE, ROPE, long_rope, older_rope
from cases.experts import LATENT, ROUTED, routed

WIDE = {"head_dim": 32}
NARROW = {"head_dim": 16}
ALPHA = {"rope_type": "dynamic", "rope_theta": 50.0, "factor": 1.0, "alpha": 30.0}
HUNYUAN = WIDE | {"rope_parameters": ALPHA}
HUNYUAN_MOE = HUNYUAN | {"num_experts": 6, "moe_topk": 2}
ERNIE_MOE = {"num_hidden_layers": 3, "moe_num_experts": 6, "moe_k": 3, "moe_intermediate_size": 32}
EXAONE_MOE = ROUTED | WIDE | {"num_hidden_layers": 4, "num_experts": 8, "sliding_window": 8}
MELLUM = ROUTED | WIDE | {"num_experts": 6, "num_hidden_layers": 3, "sliding_window": 8}
MELLUM["layer_types"] = ["sliding_attention", "full_attention", "sliding_attention"]
MELLUM["rope_parameters"] = {
    "full_attention": YARN | {"attention_factor": 1.3},
    "sliding_attention": {"rope_type": "default", "rope_theta": YARN["rope_theta"]},
}
RANKS = {key: value for key, value in LATENT.items() if key.endswith(("_rank", "_dim", "_heads"))}
# For each layer, its heads of K and V or what replaces attention, and its ffn_mult.
SEARCHED = [(2, 3.0), ("linear", 7.0), ("none", 1.0), ("none", None), (1, 2.5), (4, 6.0)]
SEARCHED_WIDTHS = {1.0: 256, 2.5: 256, 3.0: 256, 6.0: 256, 7.0: 512}
VARIED_HEADS = [(2, 1.0), (4, 1.0), (1, 1.0)]


class Linear(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear_attn = torch.nn.Linear(width, width, bias=False)

    def forward(self, hidden_states, **_):
        return self.linear_attn(hidden_states), None


class Nothing(torch.nn.Module):
    def __init__(self, is_attention):
        super().__init__()
        self.is_attention = is_attention

    def forward(self, hidden_states, **_):
        return (0 * hidden_states, None) if self.is_attention else 0 * hidden_states


def searched_llama(blocks, model_type, **settings):
    """Llama with its own kind and size of each branch in each layer."""
    model = tiny_model(model_type, num_hidden_layers=len(blocks), use_cache=False, **settings)
    for index, (layer, (heads, multiple)) in enumerate(
        zip(model.model.layers, blocks, strict=True)
    ):
        config = deepcopy(model.config)
        if heads == "none":
            layer.input_layernorm, layer.self_attn = torch.nn.Identity(), Nothing(True)
        elif heads == "linear":
            layer.self_attn = Linear(config.hidden_size)
        else:
            config.num_key_value_heads = heads
            layer.self_attn = LlamaAttention(config, index)
        if multiple is None:
            layer.post_attention_layernorm, layer.mlp = torch.nn.Identity(), Nothing(False)
        else:
            config.intermediate_size = SEARCHED_WIDTHS[multiple]
            layer.mlp = LlamaMLP(config)
    return randomized(model)


def block_config(heads, multiple):
    attention = {"no_op": heads == "none", "replace_with_linear": heads == "linear"}
    attention["n_heads_in_group"] = None if isinstance(heads, str) else 4 // heads
    ffn = {"no_op": multiple is None, "replace_with_linear": False, "ffn_mult": multiple}
    return {"attention": attention | {"window_length": None}, "ffn": ffn}


as_nemotron_nas = published_as(
    "DeciLMForCausalLM",
    "nemotron-nas",
    remove=["head_dim"],
    block_configs=[block_config(*block) for block in SEARCHED],
    num_key_value_heads=None,
    intermediate_size=None,
)
as_decilm = published_as(
    "DeciLMForCausalLM",
    "deci",
    num_key_value_heads_per_layer=[heads for heads, _ in VARIED_HEADS],
    intermediate_size=256,
)
as_published_exaone = published_as(
    "ExaoneForCausalLM",
    settings={
        "num_hidden_layers": "num_layers",
        "rms_norm_eps": "layer_norm_epsilon",
        "hidden_act": "activation_function",
    },
)
as_kormo = published_as(
    "KORMoForCausalLM",
    "kormo",
    tensors={"input_layernorm": "pre_attention_layernorm", "post_attention": "pre_mlp"},
)
as_published_internlm3 = published_as(
    "InternLM3ForCausalLM", settings={"attention_bias": "qkv_bias", "mlp_bias": "bias"}
)


def with_joined_matrices(folder):
    joints = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "up_gate_proj": ("gate_proj", "up_proj")}
    with edited_tensors(folder) as tensors:
        for joint, parts in joints.items():
            for first in [name for name in tensors if parts[0] in name]:
                matrices = [tensors.pop(first.replace(parts[0], part)) for part in parts]
                tensors[first.replace(parts[0], joint)] = torch.cat(matrices)


def as_published_ernie(folder):
    edit_config(folder, num_nextn_predict_layers=1)
    set_tensors(folder, {"model.mtp_emb_norm.0.weight": torch.ones(64)})


def as_published_hunyuan(folder):
    lists = {"moe_topk": 2, "moe_intermediate_size": 96, "num_shared_expert": 1}
    lists = {name: [value] * 2 for name, value in lists.items()}
    edit_config(folder, ["head_dim"], attention_head_dim=32, **lists)


def as_published_exaone_moe(folder):
    published_as(
        "ExaoneMoEForCausalLM",
        settings={"first_k_dense_replace": "first_last_k_dense_replace"},
        remove=["layer_types", "mlp_layer_types"],
        sliding_window_pattern="LG",
    )(folder)
    set_tensors(folder, {"mtp.norm.weight": torch.ones(64)})


def with_varied_xielu(model_type, **settings):
    """transformers starts these parameters in BF16, and the same in every layer."""
    model = tiny_model(model_type, **settings)
    for index, layer in enumerate(model.model.layers):
        layer.mlp.act_fn.beta.fill_(0.3 + index / 4)
        layer.mlp.act_fn.eps.fill_(-0.3 * index)
    return model


CASES = {
    "ernie4_5": Case("ernie4_5", WIDE),
    "ernie4_5-first-release": Case(
        "ernie4_5",
        NARROW | ROPE,
        in_turn(
            older_rope(),
            with_joined_matrices,
            published_as("Ernie4_5_ForCausalLM", tensors={"model.": "ernie."}),
        ),
    ),
    "ernie4_5_moe": routed("ernie4_5_moe", ERNIE_MOE),
    "ernie4_5_moe-unshared": routed(
        "ernie4_5_moe",
        ERNIE_MOE | {"moe_num_shared_experts": 0, "moe_layer_start_index": 2},
        as_published_ernie,
        save=save_as_loaded,
    ),
    "hunyuan_dense": Case("hunyuan_v1_dense", WIDE),
    "hunyuan_dense-alpha": Case(
        "hunyuan_v1_dense", HUNYUAN | {"tie_word_embeddings": True}, older_rope()
    ),
    "hunyuan_moe": routed("hunyuan_v1_moe", HUNYUAN_MOE, save=save_as_loaded),
    "hunyuan_moe-published": routed("hunyuan_v1_moe", HUNYUAN_MOE, as_published_hunyuan),
    "seed_oss": Case("seed_oss", WIDE),
    "exaone": Case("exaone"),
    "exaone-published": Case(
        "exaone",
        {"rope_parameters": LLAMA3, "rms_norm_eps": 0.01, "tie_word_embeddings": True},
        in_turn(older_rope(), as_published_exaone),
    ),
    # With few experts in use, quantization noise in the routing swamps a random model.
    "exaone_moe": routed(
        "exaone_moe", EXAONE_MOE | {"num_experts_per_tok": 6}, save=save_as_loaded
    ),
    "exaone_moe-published": routed(
        "exaone_moe",
        EXAONE_MOE | {"sliding_window_pattern": 2, "first_k_dense_replace": 2, "n_group": 2},
        as_published_exaone_moe,
    ),
    "apertus": Case("apertus", make=with_varied_xielu),
    "apertus-published": Case(
        "apertus",
        {"rope_parameters": LLAMA3, "attention_bias": True, "tie_word_embeddings": True},
        older_rope(),
        make=with_varied_xielu,
    ),
    "nemotron": Case("nemotron"),
    "nemotron-biases": Case(
        "nemotron",
        PARTIAL_ROPE | {"attention_bias": True, "mlp_bias": True, "norm_eps": 0.01},
        older_rope(),
    ),
    "deci": Case(
        "llama",
        {"rope_parameters": LLAMA3},
        as_nemotron_nas,
        make=partial(searched_llama, SEARCHED),
    ),
    "deci-varied-heads": Case("llama", {}, as_decilm, make=partial(searched_llama, VARIED_HEADS)),
    "jais2": Case("jais2", {"num_key_value_heads": 4}),
    "mellum": routed("mellum", MELLUM),
    "minicpm3": Case("minicpm3", RANKS),
    "minicpm3-long-rope": Case(
        "minicpm3", RANKS | long_rope(8) | {"v_head_dim": None}, older_rope()
    ),
    "internlm3": Case("internlm3", WIDE),
    "internlm3-published": Case(
        "internlm3", WIDE | {"attention_bias": True, "mlp_bias": True}, as_published_internlm3
    ),
    "iquestcoder": Case("iquestcoder", WIDE),
    "iquestcoder-published": Case("iquestcoder", WIDE, published_as("IQuestCoderForCausalLM")),
    "kormo": Case("llama", ROPE, as_kormo),
    "solar_open": routed("solar_open", ROUTED | WIDE | {"n_routed_experts": 8}),
    "youtu": Case("youtu", RANKS),
}
