"""Tiny models with a multi-token prediction layer, stored as their publishers store it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from models import (
    edit_config,
    edited_tensors,
    randomized,
    read_config,
    rename_tensors,
    set_tensors,
    write_config,
)
from safetensors.torch import load_file
from transformers.modeling_layers import MtpLayer


def trailing_names(layers: int) -> dict[str, str]:
    """DeepSeek's and GLM's: one more layer, with its own copies of the embedding and the head."""
    layer = f"model.layers.{layers}"
    return {
        "block": layer,
        "eh_proj": f"{layer}.eh_proj",
        "enorm": f"{layer}.enorm",
        "hnorm": f"{layer}.hnorm",
        "post_norm": f"{layer}.shared_head.norm",
        "embedding": f"{layer}.embed_tokens",
        "head": f"{layer}.shared_head.head",
    }


def ling_names(layers: int) -> dict[str, str]:
    names = trailing_names(layers) | {"post_norm": f"model.layers.{layers}.final_layernorm"}
    return {part: name for part, name in names.items() if part not in ("embedding", "head")}


def step_names(layers: int) -> dict[str, str]:
    head = f"model.layers.{layers}.transformer.shared_head"
    return ling_names(layers) | {"post_norm": f"{head}.norm", "head": f"{head}.output"}


def mimo_names(_layers: int) -> dict[str, str]:
    return {part: name.replace("layers", "mtp.layers") for part, name in ling_names(0).items()}


def as_mimo(folder: Path):
    layer = "model.mtp.layers.0"
    rename_tensors(folder, f"{layer}.post_attention_", f"{layer}.pre_mlp_")
    with edited_tensors(folder) as tensors:
        parts = [tensors.pop(f"{layer}.self_attn.{part}_proj.weight") for part in "qkv"]
        tensors[f"{layer}.self_attn.qkv_proj.weight"] = torch.cat(parts)


def as_step(folder: Path):
    """The feed-forward net has the limit of the first layer, from which it was copied."""
    *limits, _ = read_config(folder)["swiglu_limits_shared"]
    edit_config(folder, swiglu_limits_shared=[*limits, limits[0]])


def qwen_names(_layers: int) -> dict[str, str]:
    return {
        "block": "mtp.layers.0",
        "eh_proj": "mtp.fc",
        "enorm": "mtp.pre_fc_norm_embedding",
        "hnorm": "mtp.pre_fc_norm_hidden",
        "post_norm": "mtp.norm",
    }


@dataclass
class Layout:
    names: Callable[[int], dict[str, str]] = trailing_names
    # The setting that announces the layer, if the publisher has one.
    setting: str | None = "num_nextn_predict_layers"
    # The model's layer that it resembles, counted back from the end.
    like: int = -1
    # Whether it has the first layer's plain feed-forward net in place of experts.
    is_dense: bool = False
    # Brings the folder, with the layer, into the publisher's form.
    rewrite: Callable[[Path], None] | None = None


def add_prediction_layer(model, folder: Path, layout: Layout) -> MtpLayer:
    """Adds one to the model's saved folder."""
    decoder = model.get_decoder()
    like = len(decoder.layers) + layout.like
    kinds = type(decoder.layers[like]), type(decoder.norm)
    layer = MtpLayer(decoder.config, *kinds, like)
    if layout.is_dense:
        layer.mtp_block.mlp = copy.deepcopy(decoder.layers[0].mlp)
    layer = randomized(layer)
    names = layout.names(len(decoder.layers))

    # transformers gives a layer's tensors their published names only as part of a model.
    holder = copy.deepcopy(model)
    holder.get_decoder().layers[like] = layer.mtp_block
    holder.save_pretrained(folder / "holder")
    saved = load_file(folder / "holder/model.safetensors")
    marker = f"layers.{like}."
    tensors = {
        f"{names['block']}.{name.split(marker)[1]}": tensor
        for name, tensor in saved.items()
        if marker in name and "vis" not in name
    }
    parts = dict(layer.named_children())
    parts |= {"embedding": model.get_input_embeddings(), "head": model.lm_head}
    for part in names.keys() - {"block"}:
        tensors[f"{names[part]}.weight"] = parts[part].weight.detach().clone()
    set_tensors(folder, tensors)
    config = read_config(folder)
    if layout.setting:
        config.get("text_config", config)[layout.setting] = 1
    write_config(folder, config)
    if layout.rewrite:
        layout.rewrite(folder)
    return layer


def draft_logits(model, layer: MtpLayer, like: int, ids, states):
    """transformers' logits for tokens that each follow one of the main model's `states`."""
    given = {}
    # It gets the mask and positions of the layer that it resembles.
    hook = (
        model.get_decoder()
        .layers[like]
        .register_forward_pre_hook(
            lambda _module, _arguments, options: given.update(options), with_kwargs=True
        )
    )
    # A layer with an indexer also returns the tokens that it chose.
    layer.mtp_block.register_forward_hook(
        lambda _module, _inputs, output: output[0] if isinstance(output, tuple) else output
    )
    ids = torch.tensor([ids])
    with torch.no_grad(), hook:
        model(ids, use_cache=False)
        inputs = model.get_input_embeddings()(ids), torch.from_numpy(states)[None]
        context = [given.get(name) for name in ("position_embeddings", "attention_mask")]
        output = layer(*inputs, *context, given.get("position_ids"), None)
        return (model.lm_head(output)[0] * getattr(model, "logit_scale", 1)).numpy()
