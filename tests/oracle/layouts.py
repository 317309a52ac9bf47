"""Rewrites a saved model into the layout of a publisher whose code computes the same."""

import re

import torch
from models import edited_tensors, read_config, write_config

SIZES = [
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings"),
]
QKV = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
# Far from every default, so that a lost one shows.
THETA, EPSILON = 700.0, 0.01
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": THETA}}
RMS = ROPE | {"rms_norm_eps": EPSILON}
STATED = {"rope_theta": THETA, "rms_norm_eps": EPSILON}


def publish(folder, class_name, model_type, keep=SIZES, **settings):
    """Writes a new config. `keep` lists the settings that stay, or gives each its new name."""
    saved = read_config(folder)
    names = keep if isinstance(keep, dict) else dict(zip(keep, keep, strict=True))
    config = {"architectures": [class_name], "model_type": model_type, "eos_token_id": 0}
    write_config(folder, config | {new: saved[old] for old, new in names.items()} | settings)


def rename(folder, replacements):
    """Applies each regular expression in turn to every tensor's name. Each must match one."""
    with edited_tensors(folder) as tensors:
        for old, new in replacements.items():
            names = [name for name in tensors if re.search(old, name)]
            assert names, old
            tensors |= {re.sub(old, new, name): tensors.pop(name) for name in names}


def fuse(folder, parts, fused, join=torch.cat):
    """Wherever a name holds the first of `parts`, joins the tensors of all of them."""
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if parts[0] in name]:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], fused)] = join(pieces).contiguous()


def drop(folder, pattern):
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if re.search(pattern, name)]:
            del tensors[name]


def by_groups(count):
    """Joins Q, K and V so that each of `count` groups has its queries, its key and its value."""

    def join(pieces):
        grouped = [piece.unflatten(0, (count, -1)) for piece in pieces]
        return torch.cat(grouped, 1).flatten(0, 1)

    return join


def as_neighbours(tensor, head_size):
    """Reorders Q or K for a rope that turns neighbouring rows, where the twin's turns halves."""
    return tensor.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2).contiguous()


def with_alibi(model, is_causal=True):
    """Gives a model with a rope ALiBi in its place: no token turns, and the mask has the bias."""
    heads = model.config.num_attention_heads
    assert heads.bit_count() == 1
    slopes = 2 ** (-8 * torch.arange(1, heads + 1) / heads)

    def add_bias(_, arguments, options):
        ids = arguments[0] if arguments else options["input_ids"]
        distances = torch.arange(ids.shape[1])[:, None] - torch.arange(ids.shape[1])
        mask = -slopes[None, :, None, None] * distances.abs()
        if is_causal:
            mask = mask.masked_fill(distances < 0, -torch.inf)
        return arguments, options | {"attention_mask": mask, "position_ids": torch.zeros_like(ids)}

    model.register_forward_pre_hook(add_bias, with_kwargs=True)
    return model
