"""Arctic, Grok, GroveMoE and SmallThinker."""

from models import TINY

from made_up import MadeUp, numbered, under
from made_up.shapes import ATTENTION, HEAD, INNER, KV, LAYERS, NORMS, ROWS, WIDTH, decoder, gated

EXPERTS, NARROW = 4, 32
ROUTER = (EXPERTS, WIDTH)
COUNTS = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2}


def config(class_name, model_type, **settings):
    common = {"rope_theta": 700.0, "rms_norm_eps": 1e-5, "head_dim": HEAD}
    return TINY | common | {"architectures": [class_name], "model_type": model_type} | settings


def named(gate, up, down, inner):
    """A gated feed-forward layer under other names."""
    names = [f"{name}.weight" for name in (gate, up, down)]
    return dict(zip(names, gated(inner).values(), strict=True))


def mixtral(inner):
    experts = numbered("experts", EXPERTS, named("w1", "w3", "w2", inner))
    return under("block_sparse_moe", experts | {"gate.weight": ROUTER})


ARCTIC = {
    **NORMS | ATTENTION | mixtral(INNER),
    **under("residual_mlp", named("w1", "w3", "w2", WIDTH)),
    "residual_layernorm.weight": (WIDTH,),
}
GROK = COUNTS | {"embedding_multiplier_scale": 8.0, "output_multiplier_scale": 0.5}
GROK1_LAYER = {
    **{f"rms_norm{suffix}.weight": (WIDTH,) for suffix in ("", "_1", "_2", "_3")},
    **under("multi_head_attention", {"query.weight": (WIDTH, WIDTH), "key.weight": (KV, WIDTH)}),
    **under("multi_head_attention", {"value.weight": (KV, WIDTH), "linear.weight": (WIDTH, WIDTH)}),
    **numbered("moe", EXPERTS, named("linear", "linear_v", "linear_1", INNER)),
    "router.weight": ROUTER,
}
GROK1 = {"in_out_embed.weight": (ROWS, WIDTH), "rms_norm.weight": (WIDTH,)}
GROK2_SETTINGS = {
    "residual_moe": True,
    "moe_intermediate_size": NARROW,
    "attn_temperature_len": 1024,
    "final_logit_softcapping": 50,
    "attn_logit_softcapping": 30.0,
    "rope_type": "original",
    "original_max_position_embeddings": 64,
    "scaling_factor": 4.0,
    "extrapolation_factor": 1.0,
    "attn_factor": 1.0,
    "beta_fast": 8,
    "beta_slow": 1,
}
GROK2 = {
    **{f"{at}_{part}_norm.weight": (WIDTH,) for at in ("pre", "post") for part in ("attn", "moe")},
    **ATTENTION | mixtral(NARROW) | under("mlp", gated()),
}
GROVE_SETTINGS = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "norm_topk_prob": True}
GROVE = {
    **NORMS | ATTENTION,
    "self_attn.q_norm.weight": (HEAD,),
    "self_attn.k_norm.weight": (HEAD,),
    "mlp.gate.weight": ROUTER,
    "mlp.expert_bias": (EXPERTS,),
    **numbered("mlp.experts", EXPERTS, gated(NARROW)),
    **numbered("mlp.chunk_experts", EXPERTS // 2, gated(HEAD)),
}
SMALLTHINKER = {
    **NORMS | ATTENTION,
    **numbered("block_sparse_moe.experts", EXPERTS, named("gate", "up", "down", NARROW)),
    "block_sparse_moe.primary_router.weight": ROUTER,
}


def smallthinker(rope_layout, sliding_window_layout, **settings):
    layers = len(rope_layout)
    settings |= {
        "num_hidden_layers": layers,
        "tie_word_embeddings": False,
        "rope_layout": rope_layout,
        "sliding_window_layout": sliding_window_layout,
        "moe_num_primary_experts": EXPERTS,
        "moe_num_active_primary_experts": 2,
        "moe_ffn_hidden_size": NARROW,
        "sliding_window_size": 4096,
    }
    published = config("SmallThinkerForCausalLM", "smallthinker", **settings)
    del published["intermediate_size"]
    return MadeUp(published, decoder(SMALLTHINKER, layers))


PERIODIC = [0, 1, 1, 1, 0]

CASES = {
    "arctic": MadeUp(
        config("ArcticForCausalLM", "arctic", moe_layer_frequency=1, parallel_attn_mlp_res=True)
        | COUNTS,
        decoder(ARCTIC),
    ),
    "grok1": MadeUp(
        config("GrokForCausalLM", "grok", attn_output_multiplier=0.2, **GROK),
        under("transformer", GROK1 | numbered("decoder_layer", LAYERS, GROK1_LAYER)),
    ),
    "grok2": MadeUp(config("Grok1ForCausalLM", "git", **GROK, **GROK2_SETTINGS), decoder(GROK2)),
    "grovemoe": MadeUp(
        config("GroveMoeForCausalLM", "qwen3_moe", moe_intermediate_size=NARROW, **GROVE_SETTINGS),
        decoder(GROVE),
    ),
    "smallthinker": smallthinker([1, 1], [0, 0]),
    "smallthinker-sliding": smallthinker(PERIODIC, PERIODIC, moe_primary_router_apply_softmax=True),
}
