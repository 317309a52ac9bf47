"""RWKV-6 and RWKV-7, and the Qwen2 models that were given their layers."""

import torch
from vocabulary_files import save_rwkv

from made_up import MadeUp, numbered, under
from made_up.shapes import INNER, LAYERS, ROWS

# Two heads of the only size that every backend of llama.cpp runs.
WIDTH, HEAD = 128, 64
SIZES = {
    "vocab_size": ROWS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "eos_token_id": 0,
}
MIX, SQUARE, TABLE = (1, 1, WIDTH), (WIDTH, WIDTH), (ROWS, WIDTH)
CHANNEL_MIX = {"key.weight": (INNER, WIDTH), "value.weight": (WIDTH, INNER)}
RANKS = {"w": 64, "a": 64, "v": 32, "g": 128}


def config(class_name, model_type, **settings):
    return SIZES | {"architectures": [class_name], "model_type": model_type} | settings


def norms(*names):
    return {f"{name}.{part}": (WIDTH,) for name in names for part in ("weight", "bias")}


def squares(*names):
    return {f"{name}.weight": SQUARE for name in names}


def qwen2(mixer):
    layer = under("self_attn", mixer) | {
        "input_layernorm.weight": (WIDTH,),
        "post_attention_layernorm.weight": (WIDTH,),
        "mlp.gate_proj.weight": (INNER, WIDTH),
        "mlp.up_proj.weight": (INNER, WIDTH),
        "mlp.down_proj.weight": (WIDTH, INNER),
    }
    ends = {"model.embed_tokens.weight": TABLE, "lm_head.weight": TABLE}
    return ends | {"model.norm.weight": (WIDTH,)} | numbered("model.layers", LAYERS, layer)


SHIFT_AND_DECAY = {f"time_maa_{mix}": MIX for mix in "xwkvrg"} | {
    "time_maa_w1": (WIDTH, 5 * 32),
    "time_maa_w2": (5, 32, WIDTH),
    "time_decay": MIX,
    "time_decay_w1": (WIDTH, 64),
    "time_decay_w2": (64, WIDTH),
}
RWKV6_LAYER = {
    **norms("ln1", "ln2", "attention.ln_x"),
    **under("attention", SHIFT_AND_DECAY | {"time_faaaa": (WIDTH // HEAD, HEAD)}),
    **under("attention", squares("receptance", "key", "value", "gate", "output")),
    **under("feed_forward", CHANNEL_MIX | squares("receptance")),
    **under("feed_forward", {"time_maa_k": MIX, "time_maa_r": MIX}),
}
RWKV6 = {
    "rwkv.embeddings.weight": TABLE,
    "head.weight": TABLE,
    **norms("rwkv.blocks.0.pre_ln", "rwkv.ln_out"),
    **numbered("rwkv.blocks", LAYERS, RWKV6_LAYER),
}
QRWKV6 = {
    **SHIFT_AND_DECAY,
    **squares("q_proj", "gate", "o_proj"),
    "q_proj.bias": (WIDTH,),
    "k_proj.bias": (HEAD,),
    "v_proj.bias": (HEAD,),
    "k_proj.weight": (HEAD, WIDTH),
    "v_proj.weight": (HEAD, WIDTH),
}


def time_mix7(gate="g"):
    """Under the names of RWKV's authors."""
    return {
        **{f"x_{mix}": MIX for mix in "rwkva" + gate},
        **{f"{part}0": MIX for part in "wav"},
        **{f"{part}1": (WIDTH, RANKS[part]) for part in "wav" + gate},
        **{f"{part}2": (RANKS[part], WIDTH) for part in "wav" + gate},
        "k_k": MIX,
        "k_a": MIX,
        "r_k": (WIDTH // HEAD, HEAD),
        **squares("receptance", "key", "value", "output"),
    }


BLOCK = {
    **norms("ln1", "ln2", "attention.ln_x"),
    **under("attention", time_mix7()),
    **under("feed_forward", CHANNEL_MIX | {"x_k": MIX}),
}
BLOCKS = {
    "model.embeddings.weight": TABLE,
    "head.weight": TABLE,
    **norms("model.pre_ln", "model.ln_out"),
    **numbered("model.blocks", LAYERS, BLOCK),
}
BLOCK_RANKS = dict.fromkeys(["lora_rank_decay", "lora_rank_iclr"], 64) | {
    "lora_rank_value_residual_mix": None,
    "lora_rank_gate": 128,
}


def low_rank(part):
    bias = {} if part == "g" else {"2.bias": (WIDTH,)}
    pair = {"0.weight": (RANKS[part], WIDTH), "2.weight": (WIDTH, RANKS[part])}
    return under(f"attn.{part}_lora.lora", pair | bias)


def flash_linear_attention(mixes):
    layer = {
        **norms("attn_norm", "ffn_norm", "attn.g_norm"),
        **under("attn", mixes | squares("r_proj", "k_proj", "v_proj", "o_proj")),
        **under("attn", {"k_k": (WIDTH,), "k_a": (WIDTH,), "r_k": (WIDTH // HEAD, HEAD)}),
        **low_rank("w") | low_rank("a") | low_rank("g"),
        **under("ffn", CHANNEL_MIX | {"x_k": (WIDTH,)}),
    }
    return {
        "model.embeddings.weight": TABLE,
        "lm_head.weight": TABLE,
        **norms("model.layers.0.pre_norm", "model.norm"),
        **numbered("model.layers", LAYERS, layer),
        **numbered("model.layers", range(1, LAYERS), low_rank("v")),
    }


RWKV7 = config(
    "RWKV7ForCausalLM",
    "rwkv7",
    head_dim=HEAD,
    norm_eps=1e-5,
    decay_low_rank_dim=RANKS["w"],
    a_low_rank_dim=RANKS["a"],
    v_low_rank_dim=RANKS["v"],
    gate_low_rank_dim=RANKS["g"],
)
# Far apart, so that their order shows.
MIXES = {f"x_{mix}": torch.full(MIX, at / 5) for at, mix in enumerate("rwkvag")}
HEADS = {"head_size": HEAD, "layer_norm_epsilon": 1e-5}
ARWKV = config("RwkvHybridForCausalLM", "rwkv_hybrid", head_size=HEAD, rms_norm_eps=1e-6)

CASES = {
    "rwkv6": MadeUp(
        config("Rwkv6ForCausalLM", "rwkv6", rescale_every=1, **HEADS), RWKV6, save_rwkv
    ),
    "rwkv6qwen2": MadeUp(
        config("RWKV6Qwen2ForCausalLM", "rwkv6qwen2", rms_norm_eps=1e-6)
        | {"num_attention_heads": 2, "num_key_value_heads": 1},
        qwen2(QRWKV6),
    ),
    "rwkv7": MadeUp(RWKV7, flash_linear_attention(MIXES), save_rwkv, is_in_mlx=True),
    "rwkv7-fused-mixes": MadeUp(RWKV7, flash_linear_attention({"x_x": (6, WIDTH)})),
    "rwkv7_blocks": MadeUp(
        config("Rwkv7ForCausalLM", "rwkv7", **HEADS, **BLOCK_RANKS), BLOCKS, save_rwkv
    ),
    "arwkv7": MadeUp(
        ARWKV | {"wkv_version": 7, "wkv_has_gate": True, "wkv_has_group_norm": False},
        qwen2(under("time_mixer", time_mix7())),
    ),
    "arwkv7-ungated": MadeUp(
        ARWKV | {"wkv_version": 7, "wkv_has_gate": False},
        qwen2(under("time_mixer", time_mix7(gate="") | norms("ln_x"))),
    ),
}
