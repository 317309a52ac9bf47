"""Diffusion models, each judged through its autoregressive twin with the causal mask taken off."""

from contextlib import closing

import numpy as np
from judges import load, relative_error
from layouts import RMS, SIZES, STATED, publish, rename
from models import random_ids, source_logits

from cases import Case

MASK = {"mask_token_id": 1}
ROUTED = {"num_experts": 6, "num_experts_per_tok": 2}
EXPERTS = ROUTED | {"moe_intermediate_size": 32, "head_dim": 16}


def whole_text_error(model, gguf):
    """These have no cache, so llama.cpp takes the text in one batch."""
    ids = random_ids(model)
    with closing(load(gguf, n_ctx=128)) as runtime:
        runtime._batch.set_batch(ids, 0, True)
        runtime._ctx.decode(runtime._batch)
        found = np.ctypeslib.as_array(runtime._ctx.get_logits(), (len(ids), runtime.n_vocab()))
        return relative_error(found, source_logits(model, ids))


def diffusion(model_type, settings, rewrite):
    settings = RMS | settings | {"is_causal": False}
    return Case(model_type, settings, rewrite, error=whole_text_error, generates=False)


def as_dream(folder):
    publish(folder, "DreamModel", "Dream", **MASK, **STATED)


def as_rnd1(folder):
    publish(folder, "RND1", "rnd1", norm_topk_prob=True, **EXPERTS, **MASK, **STATED)


def as_llada(folder):
    sizes = {
        "vocab_size": "vocab_size",
        "hidden_size": "d_model",
        "intermediate_size": "mlp_hidden_size",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "num_key_value_heads": "n_kv_heads",
        "max_position_embeddings": "max_sequence_length",
        "hidden_act": "activation_type",
        "tie_word_embeddings": "weight_tying",
    }
    kinds = {"block_type": "llama", "layer_norm_type": "rms"}
    publish(folder, "LLaDAModelLM", "llada", sizes, **kinds, **MASK, **STATED)
    names = {
        r"model\.layers": "model.transformer.blocks",
        r"model\.embed_tokens": "model.transformer.wte",
        r"model\.norm": "model.transformer.ln_f",
        "lm_head": "model.transformer.ff_out",
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "ff_norm",
        "o_proj": "attn_out",
        "gate_proj": "ff_proj",
        "down_proj": "ff_out",
        r"(self_attn|mlp)\.": "",
    }
    rename(folder, names)


def as_llada_moe(folder):
    keep = [name for name in SIZES if name != "intermediate_size"]
    sizes = {"dense_intermediate_size": 96, "expert_intermediate_size": 32, "norm_topk_prob": None}
    publish(folder, "LLaDAMoEModel", "llada", keep, **sizes, **ROUTED, **MASK, **STATED)


CASES = {
    "dream": diffusion("qwen2", {}, as_dream),
    "rnd1": diffusion("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, as_rnd1),
    "llada": diffusion("llama", {}, as_llada),
    "llada_moe": diffusion("qwen3_moe", EXPERTS | {"norm_topk_prob": False}, as_llada_moe),
}
