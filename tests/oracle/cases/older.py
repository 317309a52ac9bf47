"""BLOOM, MPT, DBRX, OLMo, StarCoder, Phi-MoE, BitNet, Chameleon, mT5, and first releases."""

import json
from functools import partial

import torch
from embeddings import reply_error
from judges import relative_error, runtime_logits
from models import (
    TINY,
    VOCABULARY_SIZE,
    edit_config,
    edited_tensors,
    random_ids,
    randomized,
    save,
    save_as_loaded,
    source_logits,
    write_config,
)
from transformers import ChameleonConfig, ChameleonForConditionalGeneration
from transformers.models.mpt.modeling_mpt import build_mpt_alibi_tensor
from twins import in_turn, published_as, rename_all

from cases import Case
from cases.dense import PARTIAL_ROPE, ROPE, long_rope, older_rope
from cases.encoders import FLAN, GPT2, IDS, build, encoder, generator
from cases.experts import routed

BLOOM = IDS | {"hidden_size": 64, "n_layer": 2, "n_head": 4}
FOUNDRY = IDS | {"d_model": 64, "n_layers": 2, "n_heads": 4, "max_seq_len": 256}
DBRX = FOUNDRY | {
    "attn_config": {"kv_n_heads": 2, "clip_qkv": 1.5, "rope_theta": 10000.0},
    "ffn_config": {"ffn_hidden_size": 96, "moe_num_experts": 6, "moe_top_k": 3},
}
# Without jitter no tie is near enough to share a weight, which llama.cpp cannot follow.
PHIMOE = {"num_local_experts": 4, "router_jitter_noise": 0.0}
BIASED = {"attention_bias": True, "lm_head_bias": True}
BITNET = {"hidden_act": "silu", "tie_word_embeddings": True}
IMAGE_TOKENS = range(4, 8196)
TEXT_TOKENS = slice(IMAGE_TOKENS.stop, None)
AS_MPT = {
    "transformer.h.": "transformer.blocks.",
    "ln_f": "norm_f",
    "ln_": "norm_",
    "attn.c_attn": "attn.Wqkv",
    "attn.c_proj": "attn.out_proj",
    "mlp.c_fc": "ffn.up_proj",
    "mlp.c_proj": "ffn.down_proj",
}
AS_LLAMA = {
    "transformer.h.": "model.layers.",
    "transformer.wte": "model.embed_tokens",
    "transformer.wpe": "model.embed_positions",
    "transformer.ln_f": "model.norm",
    "ln_1": "input_layernorm",
    "ln_2": "post_attention_layernorm",
    "attn.c_proj": "self_attn.o_proj",
    "c_fc": "up_proj",
    "c_proj": "down_proj",
}


def mpt_with_steeper_alibi(class_name, **settings):
    """transformers has the setting, but passes it nowhere."""
    model = build(class_name, **settings)
    limit = model.config.attn_config.alibi_bias_max
    model.transformer.build_mpt_alibi_tensor = partial(build_mpt_alibi_tensor, alibi_bias_max=limit)
    return model


def as_mpt_with_positions(folder):
    """From StarCoder, since transformers' MPT has neither biases nor learned positions."""
    config = FOUNDRY | {"architectures": ["MPTForCausalLM"], "model_type": "mpt", "no_bias": False}
    config["attn_config"] = {"alibi": False, "attn_type": "multiquery_attention"}
    write_config(folder, config | {"expansion_ratio": 1.5})
    rename_all(folder, AS_MPT)


def as_rugpt3xl(folder):
    config = TINY | {"architectures": ["RuGPT3XLForCausalLM"], "model_type": "rugpt3xl"}
    del config["num_key_value_heads"]
    write_config(folder, config | {"tie_word_embeddings": True})
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if ".c_" in name]:
            tensors[name] = tensors[name].t().contiguous()
            if ".c_attn." in name:
                for letter, part in zip("qkv", tensors.pop(name).chunk(3), strict=True):
                    tensors[name.replace("attn.c_attn", f"self_attn.{letter}_proj")] = part.clone()
    rename_all(folder, AS_LLAMA)


def save_unrounded(model, folder):
    """Then makes the model's matrices ternary, as the publisher's code does in each pass."""
    save(model, folder)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("proj.weight"):
                scale = weight.abs().mean()
                weight.copy_((weight / scale).round().clamp(-1, 1) * scale)


def chameleon(_, **settings):
    torch.manual_seed(0)
    images = {"base_channels": 32, "channel_multiplier": [1], "num_res_blocks": 1}
    images |= {"embed_dim": 4, "latent_channels": 4, "num_embeddings": 4}
    settings = TINY | settings | {"vocab_size": len(IMAGE_TOKENS) + VOCABULARY_SIZE}
    config = ChameleonConfig(
        **settings, vq_config=images, vocabulary_map={"<image>": 3}, attn_implementation="eager"
    )
    return randomized(ChameleonForConditionalGeneration(config))


def save_with_image_tokens(model, folder):
    save(model, folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    tokens[IMAGE_TOKENS.start : IMAGE_TOKENS.start] = [f"IMGIMG{id}Z" for id in IMAGE_TOKENS]
    tokenizer["model"]["vocab"] = {token: id for id, token in enumerate(tokens)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def text_logit_error(model, gguf):
    """llama.cpp rules out the image tokens only at a batch's first position."""
    ids = random_ids(model)
    found, wanted = runtime_logits(gguf, ids), source_logits(model, ids)
    return relative_error(found[:, TEXT_TOKENS], wanted[:, TEXT_TOKENS])


def untied(class_name, **settings):
    model = build(class_name, **settings)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 8)
    return model


def with_separate_head(class_name, **options):
    return Case(class_name, FLAN, make=untied, error=reply_error, **options)


def as_published_t5(folder):
    edit_config(folder, ["scale_decoder_outputs"], tie_word_embeddings=False)


as_published_bloom = published_as(
    "BloomModel",
    settings={"hidden_size": "n_embed", "n_head": "num_attention_heads"},
    tensors={"transformer.": ""},
)
as_1bitllm = published_as(
    "BitnetForCausalLM",
    "llama",
    tensors={"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"},
)
as_epoch = published_as(
    "StableLMEpochForCausalLM", "stablelm_epoch", settings={"layer_norm_eps": "norm_eps"}
)

CASES = {
    "bloom": generator("BloomForCausalLM", BLOOM),
    # ALiBi has another rule for the heads past a power of two.
    "bloom-published": generator(
        "BloomForCausalLM", BLOOM | {"hidden_size": 96, "n_head": 6}, rewrite=as_published_bloom
    ),
    "mpt": generator("MptForCausalLM", FOUNDRY),
    "mpt-storywriter": Case(
        "MptForCausalLM",
        FOUNDRY
        | {"d_model": 96, "n_heads": 6, "attn_config": {"alibi_bias_max": 16, "clip_qkv": 1.5}},
        published_as("MPTForCausalLM"),
        make=mpt_with_steeper_alibi,
    ),
    "mpt-learned-positions": generator(
        "GPTBigCodeForCausalLM", GPT2 | {"n_inner": 96}, rewrite=as_mpt_with_positions
    ),
    "dbrx": routed("DbrxForCausalLM", DBRX, make=build),
    "dbrx-published": routed(
        "DbrxForCausalLM",
        DBRX | ROPE | {"attn_config": DBRX["attn_config"] | {"rope_theta": 700.0}},
        lambda folder: edit_config(folder, ["rope_parameters"]),
        make=build,
    ),
    "olmo": Case("olmo", {"clip_qkv": 1.5}),
    "olmo-tied": Case("olmo", {"tie_word_embeddings": True}, published_as("OLMoForCausalLM")),
    "starcoder": generator("GPTBigCodeForCausalLM", GPT2),
    "starcoder-all-heads": generator("GPTBigCodeForCausalLM", GPT2 | {"multi_query": False}),
    "rugpt3xl": generator("GPT2LMHeadModel", GPT2 | {"n_inner": 96}, rewrite=as_rugpt3xl),
    "stablelm_epoch": Case(
        "stablelm",
        PARTIAL_ROPE | {"layer_norm_eps": 0.01},
        in_turn(older_rope(share="rope_pct"), as_epoch),
    ),
    "phimoe": routed("phimoe", PHIMOE | {"tie_word_embeddings": True}, save=save_as_loaded),
    "phimoe-published": routed(
        "phimoe",
        PHIMOE
        | BIASED
        | long_rope(
            8, 256, original_max_position_embeddings=256, short_mscale=1.2, long_mscale=1.2
        ),
        in_turn(older_rope(), published_as("PhiMoEForCausalLM")),
    ),
    "bitnet": Case("bitnet", BITNET),
    "bitnet_b158": Case("bitnet", BITNET, as_1bitllm, save=save_unrounded),
    "chameleon": Case(
        "chameleon",
        make=chameleon,
        save=save_with_image_tokens,
        error=text_logit_error,
        judged_tokens=TEXT_TOKENS,
    ),
    "mt5": with_separate_head("MT5ForConditionalGeneration"),
    "mt5-published": with_separate_head("MT5ForConditionalGeneration", rewrite=as_published_t5),
    "mt5_encoder": encoder("MT5EncoderModel", FLAN),
    "umt5": generator(
        "UMT5ForConditionalGeneration", FLAN | {"tie_word_embeddings": True}, error=reply_error
    ),
    "umt5-published": with_separate_head("UMT5ForConditionalGeneration", rewrite=as_published_t5),
    "umt5_encoder": encoder("UMT5EncoderModel", FLAN),
}
