"""OpenELM, Nanbeige, Talkie and Jais."""

import torch
from models import TINY

from made_up import MadeUp, numbered, under
from made_up.shapes import (
    HEAD,
    HEADS,
    INNER,
    LAYERS,
    LLAMA_LAYER,
    ROWS,
    WIDTH,
    decoder,
)

LLAMA = TINY | {"head_dim": HEAD, "rope_theta": 700.0, "rms_norm_eps": 1e-5}
OPENELM = {
    "architectures": ["OpenELMForCausalLM"],
    "model_type": "openelm",
    "vocab_size": ROWS,
    "model_dim": WIDTH,
    "head_dim": HEAD,
    "num_transformer_layers": 3,
    "max_context_length": 256,
    "num_query_heads": [2, 4, 6],
    "num_kv_heads": [1, 2, 2],
    # Rounded up since down would lose over a tenth, rounded down, and rounded up.
    "ffn_multipliers": [0.7, 1.6, 1.9],
    "ffn_dim_divisor": 32,
    "rope_freq_constant": 700,
    "share_input_output_layers": True,
    "eos_token_id": 0,
}


def openelm_layer(number, heads, kv_heads, inner):
    layer = {
        "attn_norm.weight": (WIDTH,),
        "ffn_norm.weight": (WIDTH,),
        "attn.q_norm.weight": (HEAD,),
        "attn.k_norm.weight": (HEAD,),
        "attn.qkv_proj.weight": ((heads + 2 * kv_heads) * HEAD, WIDTH),
        "attn.out_proj.weight": (WIDTH, heads * HEAD),
        "ffn.proj_1.weight": (2 * inner, WIDTH),
        "ffn.proj_2.weight": (WIDTH, inner),
    }
    return under(f"transformer.layers.{number}", layer)


OPENELM_TENSORS = {
    "transformer.token_embeddings.weight": (ROWS, WIDTH),
    "transformer.norm.weight": (WIDTH,),
    **openelm_layer(0, 2, 1, 64) | openelm_layer(1, 4, 2, 96) | openelm_layer(2, 6, 2, 128),
}
TALKIE_LAYER = {
    **{f"attn.attn_{part}.weight": (WIDTH, WIDTH) for part in ("query", "key", "value", "resid")},
    "mlp.mlp_gate.weight": (INNER, WIDTH),
    "mlp.mlp_linear.weight": (INNER, WIDTH),
    "mlp.mlp_resid.weight": (WIDTH, INNER),
    "attn.head_gain.head_g": (HEADS,),
    **{f"{part}.a_g": (1,) for part in ("attn_gain", "mlp_gain", "embed_skip")},
}
TALKIE = {
    "model.embed.weight": (ROWS, WIDTH),
    "lm_head": (ROWS, WIDTH),
    "lm_head_gain.w_g": torch.tensor([3.0]),
    **numbered("model.blocks", LAYERS, TALKIE_LAYER),
}
JAIS = {
    "architectures": ["JAISLMHeadModel"],
    "model_type": "jais",
    "vocab_size": ROWS,
    "n_embd": WIDTH,
    "n_inner": INNER,
    "n_layer": LAYERS,
    "n_head": HEADS,
    "n_positions": 256,
    "layer_norm_epsilon": 1e-5,
    "eos_token_id": 0,
    "activation_function": "swiglu",
    "position_embedding_type": "alibi",
    "mup_embeddings_scale": 9.0,
    "mup_output_alpha": 1.1,
    "mup_width_scale": 0.25,
    "mup_scale_qk_dot_by_d": True,
}


def transposed(name, inputs, outputs):
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


JAIS_LAYER = {
    **{f"ln_{number}.{part}": (WIDTH,) for number in (1, 2) for part in ("weight", "bias")},
    **transposed("attn.c_attn", WIDTH, 3 * WIDTH) | transposed("attn.c_proj", WIDTH, WIDTH),
    **transposed("mlp.c_fc", WIDTH, INNER) | transposed("mlp.c_fc2", WIDTH, INNER),
    **transposed("mlp.c_proj", INNER, WIDTH),
}
EMBEDDING = torch.linspace(0, 1e4, ROWS * WIDTH).sin().view(ROWS, WIDTH)
JAIS_TENSORS = {
    "transformer.wte.weight": EMBEDDING,
    "lm_head.weight": EMBEDDING,
    "transformer.ln_f.weight": (WIDTH,),
    "transformer.ln_f.bias": (WIDTH,),
    "transformer.relative_pe.slopes": 0.25 ** torch.arange(1.0, HEADS + 1)[:, None],
    **numbered("transformer.h", LAYERS, JAIS_LAYER),
}


def llama(class_name, model_type, **settings):
    return LLAMA | {"architectures": [class_name], "model_type": model_type} | settings


CASES = {
    "openelm": MadeUp(OPENELM, OPENELM_TENSORS, is_in_mlx=True),
    "nanbeige": MadeUp(
        llama("NanbeigeForCausalLM", "nanbeige", num_loops=2), decoder(LLAMA_LAYER), is_in_mlx=True
    ),
    "talkie": MadeUp(
        llama("TalkieForCausalLM", "talkie", num_key_value_heads=HEADS), TALKIE, is_in_mlx=True
    ),
    "jais": MadeUp(JAIS, JAIS_TENSORS),
}
