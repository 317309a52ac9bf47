"""Dense families that transformers lacks, each judged through a class that computes the same."""

from functools import partial

import torch
from layouts import (
    EPSILON,
    QKV,
    RMS,
    ROPE,
    SIZES,
    STATED,
    THETA,
    as_neighbours,
    by_groups,
    drop,
    fuse,
    publish,
    rename,
    with_alibi,
)
from models import TINY, edited_tensors, set_tensors, tiny_model

from cases import Case

FULL = {"num_key_value_heads": TINY["num_attention_heads"]}
GPT2_SIZES = {
    "vocab_size": "vocab_size",
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}
GPT2_NAMES = {
    r"model\.layers": "transformer.h",
    "input_layernorm": "ln_1",
    "post_attention_layernorm": "ln_2",
    r"self_attn\.o_proj": "attn.c_proj",
    r"model\.norm": "transformer.ln_f",
}
WTE = {r"model\.embed_tokens": "transformer.wte"}


def chatglm(**rope):
    rope = {"rope_type": "default", "partial_rotary_factor": 0.5} | rope
    return {"head_dim": 16, "rms_norm_eps": EPSILON, "rope_parameters": rope}


def as_chatglm(folder, code="base = base * self.rope_ratio"):
    sizes = {
        "vocab_size": "padded_vocab_size",
        "hidden_size": "hidden_size",
        "intermediate_size": "ffn_hidden_size",
        "num_hidden_layers": "num_layers",
        "num_attention_heads": "num_attention_heads",
        "num_key_value_heads": "multi_query_group_num",
        "max_position_embeddings": "seq_length",
        "head_dim": "kv_channels",
        "rms_norm_eps": "layernorm_epsilon",
    }
    settings = {"multi_query_attention": True, "add_qkv_bias": True, "rope_ratio": 50}
    publish(folder, "ChatGLMModel", "chatglm", sizes, **settings)
    (folder / "modeling_chatglm.py").write_text(f"# {code}")
    fuse(folder, QKV, "self_attention.query_key_value")
    names = {
        r"model\.embed_tokens": "transformer.embedding.word_embeddings",
        r"model\.layers": "transformer.encoder.layers",
        r"model\.norm": "transformer.encoder.final_layernorm",
        r"self_attn\.o_proj": "self_attention.dense",
        "gate_up_proj": "dense_h_to_4h",
        "down_proj": "dense_4h_to_h",
        "lm_head": "transformer.output_layer",
    }
    rename(folder, names)
    set_tensors(folder, {"transformer.rotary_pos_emb.inv_freq": torch.ones(4)})


def as_internlm2(folder):
    rope = {"type": "dynamic", "factor": 2.0}
    publish(folder, "InternLM2ForCausalLM", "internlm2", bias=False, rope_scaling=rope, **STATED)
    fuse(folder, QKV, "attention.wqkv", by_groups(TINY["num_key_value_heads"]))
    names = {
        "embed_tokens": "tok_embeddings",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
        r"self_attn\.o_proj": "attention.wo",
        r"mlp\.gate_proj": "feed_forward.w1",
        r"mlp\.down_proj": "feed_forward.w2",
        r"mlp\.up_proj": "feed_forward.w3",
        "lm_head": "output",
    }
    rename(folder, names)


MINICPM = RMS | {
    "attention_multiplier": 0.25,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 1.4 / 2**0.5,
    "logits_scaling": 4.0,
    "tie_word_embeddings": True,
}
FACTORS = [1 + pair / 2 for pair in range(8)]
LONG_ROPE = {
    "rope_type": "longrope",
    "long_factor": FACTORS,
    "short_factor": FACTORS,
    "original_max_position_embeddings": 256,
}


def as_minicpm(folder, **more):
    scales = {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 16}
    publish(folder, "MiniCPMForCausalLM", "minicpm", **scales, **STATED, **more)


BAICHUAN = FULL | {"num_hidden_layers": 32, "rms_norm_eps": EPSILON}


def as_baichuan(folder):
    keep = [name for name in SIZES if name != "num_key_value_heads"]
    publish(folder, "BaichuanForCausalLM", "baichuan", keep, rms_norm_eps=EPSILON)
    fuse(folder, QKV, "self_attn.W_pack")


def with_unit_rows(model_type, **settings):
    model = tiny_model(model_type, **settings)
    model.lm_head.weight.data = torch.nn.functional.normalize(model.lm_head.weight)
    return model


def as_baichuan2(folder):
    as_baichuan(folder)
    (folder / "modeling_baichuan.py").write_text("# The head is a NormHead.")
    with edited_tensors(folder) as tensors:
        tensors["lm_head.weight"] *= torch.linspace(0.2, 5, TINY["vocab_size"])[:, None]


def alibi_model(model_type, **settings):
    return with_alibi(tiny_model(model_type, **settings))


def as_qwen(folder):
    keep = [name for name in SIZES if name != "num_key_value_heads"]
    settings = {"kv_channels": 16, "rotary_emb_base": THETA, "layer_norm_epsilon": EPSILON}
    settings["intermediate_size"] = 2 * TINY["intermediate_size"]
    publish(folder, "QWenLMHeadModel", "qwen", keep, **settings)
    fuse(folder, QKV, "attn.c_attn")
    rename(folder, GPT2_NAMES | WTE | {"gate_proj": "w2", "up_proj": "w1", "down_proj": "c_proj"})


def as_codeshell(folder):
    settings = {"group_query_attention": True, "num_query_groups": 2, "layer_norm_epsilon": EPSILON}
    sizes = GPT2_SIZES | {"intermediate_size": "n_inner"}
    publish(folder, "CodeShellForCausalLM", "codeshell", sizes, **settings)
    fuse(folder, QKV, "attn.c_attn")
    # The published model has its tied embedding under this name alone.
    rename(folder, GPT2_NAMES | {r"model\.embed_tokens": "lm_head"})


REFACT = {
    "num_key_value_heads": 1,
    "intermediate_size": 256,
    "layer_norm_eps": EPSILON,
    "partial_rotary_factor": 1.0,
}


def refact_twin(model_type, **settings):
    model = alibi_model(model_type, **settings)
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):
            tensor.data.zero_()
        elif name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
            # A mean that layer norms remove, and RMS norms would not.
            tensor.data += 0.1
    return model


def as_refact(folder):
    publish(folder, "GPTRefactForCausalLM", "gpt_refact", GPT2_SIZES, layer_norm_epsilon=EPSILON)
    drop(folder, "bias")
    fuse(folder, QKV[1:], "attn.kv")
    fuse(folder, ["gate_proj", "up_proj"], "gate_up_proj")
    names = {r"self_attn\.q_proj": "attn.q", "down_proj": "c_proj", r"transformer\.ln_f": "ln_f"}
    rename(folder, GPT2_NAMES | WTE | names)


LATENT = {"kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 24}
PLM = {"first_k_dense_replace": 2, "q_lora_rank": None, "tie_word_embeddings": True}


def squared_relu_model(model_type, **settings):
    """A ReLU gate that equals the up projection squares it."""
    model = tiny_model(model_type, hidden_act="relu", **settings)
    for layer in model.model.layers:
        layer.mlp.gate_proj.weight.data = layer.mlp.up_proj.weight.data.clone()
    return model


def as_plm(folder):
    publish(folder, "PLMForCausalLM", "plm", rope_theta=THETA, **LATENT)
    drop(folder, "gate_proj")


def as_maincoder(folder):
    sizes = {"head_dim": 16, "intermediate_size_mlp": 96, "tie_word_embeddings": False}
    publish(folder, "MaincoderForCausalLM", "maincoder", **sizes, **STATED)
    rename(folder, {"query_layernorm": "q_norm", "key_layernorm": "k_norm", "mlp": "feed_forward"})
    with edited_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            if ".q_" in name or ".k_" in name:
                tensors[name] = as_neighbours(tensor, 16)


def renamed(class_name, model_type, **settings):
    return partial(publish, class_name=class_name, model_type=model_type, **STATED | settings)


CASES = {
    "chatglm": Case("glm", chatglm(rope_theta=5e5), as_chatglm),
    "chatglm-32k": Case(
        "glm",
        chatglm(rope_theta=1e4, rope_type="linear", factor=50.0),
        partial(as_chatglm, code="positions / self.rope_ratio"),
    ),
    "internlm2": Case("llama", RMS, as_internlm2),
    "minicpm": Case("granite", MINICPM, as_minicpm),
    "minicpm-long-rope": Case(
        "granite",
        MINICPM | {"rope_parameters": LONG_ROPE | {"rope_theta": THETA, "factor": 1.0}},
        partial(as_minicpm, rope_scaling=LONG_ROPE),
    ),
    "baichuan": Case("llama", BAICHUAN, as_baichuan2, make=with_unit_rows),
    "baichuan-13b": Case(
        "llama", BAICHUAN | {"num_hidden_layers": 40}, as_baichuan, make=alibi_model
    ),
    "qwen": Case("qwen2", RMS | FULL, as_qwen),
    "xverse": Case("llama", RMS, renamed("XverseForCausalLM", "xverse")),
    "orion": Case(
        "stablelm",
        ROPE | {"layer_norm_eps": EPSILON, "partial_rotary_factor": 1.0},
        renamed("OrionForCausalLM", "orion"),
    ),
    "pangu_embedded": Case(
        "llama",
        RMS | {"attention_bias": True},
        renamed("PanguEmbeddedForCausalLM", "PanguEmbedded", bias=True),
    ),
    "codeshell": Case("starcoder2", {"norm_epsilon": EPSILON}, as_codeshell),
    "maincoder": Case("hunyuan_v1_dense", RMS | {"head_dim": 16}, as_maincoder),
    "refact": Case("stablelm", REFACT, as_refact, make=refact_twin),
    "plm": Case("deepseek_v2", ROPE | FULL | LATENT | PLM, as_plm, make=squared_relu_model),
}
