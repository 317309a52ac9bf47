"""Tiny random models that hear, and the layouts in which their publishers store them."""

from copy import deepcopy

import torch
import transformers
from models import TINY, edited_tensors, randomized, read_config, write_config
from torch import nn

WHISPER = {"d_model": 32, "encoder_ffn_dim": 48, "encoder_layers": 2, "encoder_attention_heads": 2}
# The same sizes under the names that newer families use. Voxtral stacks four frames.
ENCODER = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2}
ENCODER |= {"num_attention_heads": 2}
OMNI_AUDIO = WHISPER | {"output_dim": TINY["hidden_size"]}
QWEN3_AUDIO = OMNI_AUDIO | {"downsample_hidden_size": 8}
OMNI_VISION = {"hidden_size": 32, "intermediate_size": 48, "depth": 2, "num_heads": 2}
OMNI_VISION |= {"out_hidden_size": TINY["hidden_size"]}
QWEN2_5_OMNI = {
    "text_config": {"rope_parameters": {"rope_theta": 100.0, "mrope_section": [2, 3, 3]}},
    "vision_config": OMNI_VISION | {"fullatt_block_indexes": [1]},
    "audio_config": OMNI_AUDIO,
}
QWEN3_OMNI = {
    "text_config": {"rope_parameters": {"rope_theta": 100.0, "mrope_section": [3, 3, 2]}},
    "vision_config": OMNI_VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
    "audio_config": QWEN3_AUDIO,
}
QWEN3_OMNI["text_config"] |= {"num_experts": 4, "num_experts_per_tok": 2}
QWEN3_OMNI["text_config"] |= {"moe_intermediate_size": 32}
CONFORMER = {"hidden_dim": 32, "num_layers": 4, "num_heads": 2, "feedforward_mult": 2}
CONFORMER |= {"context_size": 20, "max_pos_emb": 24, "conv_kernel_size": 5}
QFORMER = {"hidden_size": 32, "encoder_hidden_size": 32, "intermediate_size": 48}
QFORMER |= {"num_hidden_layers": 2, "num_attention_heads": 4, "cross_attention_frequency": 1}
GRANITE_SPEECH = {
    "text_config": {"attention_multiplier": 0.2, "embedding_multiplier": 3, "logits_scaling": 2},
    "encoder_config": CONFORMER,
    "projector_config": QFORMER,
    "has_lora_adapter": False,
}


def tiny_listener(model_type, text_config=None, **settings):
    torch.manual_seed(0)
    settings = deepcopy(
        settings | {"text_config": TINY | {"pad_token_id": 0} | (text_config or {})}
    )
    config = transformers.AutoConfig.for_model(model_type, **settings)
    name = type(config).__name__.replace("Config", "ForConditionalGeneration")
    return calm(getattr(transformers, name)._from_config(config, attn_implementation="eager"))


def calm(model):
    """Random weights, with kernels at a trained model's scale and batch norms that can be run."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm1d)]
    for norm in norms:
        norm.num_batches_tracked = None
    model = randomized(model)
    for norm in norms:
        norm.num_batches_tracked = torch.tensor(7)
        norm.running_var.uniform_(0.5, 2)
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            module.weight.data.normal_(0, 1.2 / module.weight[0].numel() ** 0.5)
    return model


def rename_all(folder, rename):
    with edited_tensors(folder) as tensors:
        renamed = {rename(name): tensor for name, tensor in tensors.items()}
        tensors.clear()
        tensors |= renamed


def as_thinker_of(model_type, architecture, speaks=True):
    """Qwen nests the settings and tensors of all that reads, beside those of what speaks."""

    def rewrite(folder):
        thinker = read_config(folder)
        config = {"model_type": model_type, "architectures": [architecture]}
        talker = {"talker_config": {"hidden_size": 8}} if speaks else {}
        write_config(folder, config | talker | {"thinker_config": thinker})
        rename_all(folder, lambda name: f"thinker.{name}")
        if speaks:
            parts = ["talker.model.layers.0.mlp.experts.0.up_proj", "token2wav.conv", "code2wav.up"]
            with edited_tensors(folder) as tensors:
                tensors |= {f"{part}.weight": torch.ones(8, 8) for part in parts}

    return rewrite


def as_qwen3_asr_was_published(folder):
    config = read_config(folder)
    text = config["text_config"]
    text["rope_theta"] = text.pop("rope_parameters")["rope_theta"]
    text["rope_scaling"] = {"type": "default", "interleaved": True, "mrope_section": [4, 2, 2]}
    write_config(folder, config)

    def rename(name):
        name = name.removeprefix("model.").replace("language_model.", "model.")
        return name.replace("multi_modal_projector.linear_", "audio_tower.proj")

    rename_all(folder, rename)
    as_thinker_of("qwen3_asr", "Qwen3ASRForConditionalGeneration", speaks=False)(folder)
