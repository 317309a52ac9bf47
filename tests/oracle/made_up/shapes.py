"""The tensors that many checkpoints share, at the sizes of `TINY`."""

from models import TINY

from made_up import numbered, under

ROWS, WIDTH, INNER = TINY["vocab_size"], TINY["hidden_size"], TINY["intermediate_size"]
LAYERS, HEADS = TINY["num_hidden_layers"], TINY["num_attention_heads"]
HEAD = WIDTH // HEADS
KV = TINY["num_key_value_heads"] * HEAD

NORMS = {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)}
ATTENTION = {
    "self_attn.q_proj.weight": (WIDTH, WIDTH),
    "self_attn.k_proj.weight": (KV, WIDTH),
    "self_attn.v_proj.weight": (KV, WIDTH),
    "self_attn.o_proj.weight": (WIDTH, WIDTH),
}


def gated(inner=INNER):
    wide = (inner, WIDTH)
    return {"gate_proj.weight": wide, "up_proj.weight": wide, "down_proj.weight": (WIDTH, inner)}


LLAMA_LAYER = NORMS | ATTENTION | under("mlp", gated())


def decoder(layer, count=LAYERS):
    """A whole model under Llama's names, with the given tensors in each layer."""
    ends = {"model.embed_tokens.weight": (ROWS, WIDTH), "lm_head.weight": (ROWS, WIDTH)}
    return ends | {"model.norm.weight": (WIDTH,)} | numbered("model.layers", count, layer)
