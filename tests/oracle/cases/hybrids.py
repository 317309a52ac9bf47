"""Falcon-H1, Jamba, Bamba, and LFM2's mixture and embedders."""

import json

import torch
from embeddings import embedding_error, states
from models import TINY, edit_config, rename_tensors, save, save_as_loaded, write_config
from safetensors.torch import save_file
from twins import published_as

from cases import Case
from cases.dense import ROPE, older_rope
from cases.encoders import build, encoder
from cases.experts import ROUTED, routed
from cases.recurrent import LFM2, MAMBA

MAMBA2 = {"mamba_n_heads": 8, "mamba_d_state": 32, "mamba_chunk_size": 16}
FALCON = MAMBA2 | {
    "head_dim": 32,
    "mamba_d_ssm": 96,
    "embedding_multiplier": 5.0,
    "lm_head_multiplier": 0.4,
    "attention_in_multiplier": 1.3,
    "attention_out_multiplier": 0.7,
    "key_multiplier": 0.6,
    "ssm_in_multiplier": 1.2,
    "ssm_out_multiplier": 0.8,
    "ssm_multipliers": [0.6, 1.4, 0.8, 1.2, 0.5],
    "mlp_multipliers": [0.7, 1.5],
}
NORMED = {"mamba_rms_norm": True, "mamba_norm_before_gate": False, "mamba_n_groups": 2}
JAMBA = {
    "num_hidden_layers": 4,
    "attn_layer_period": 3,
    "attn_layer_offset": 1,
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "use_mamba_kernels": False,
}
FIRST_JAMBA_NAMES = {
    ".feed_forward.": ".moe.",
    ".moe.gate_proj": ".moe.experts.0.gate_proj",
    ".moe.up_proj": ".moe.experts.0.up_proj",
    ".moe.down_proj": ".moe.experts.0.down_proj",
    "pre_ff_": "pre_moe_",
    ".b_layernorm": ".B_layernorm",
    ".c_layernorm": ".C_layernorm",
}
BAMBA = MAMBA2 | {"num_hidden_layers": 3, "attn_layer_indices": [1]}
LFM2_MOE = ROUTED | {"num_experts": 6, "num_experts_per_tok": 3, "num_dense_layers": 1}
LFM2_MOE |= {key: LFM2[key] for key in ("num_hidden_layers", "layer_types")}
PROJECTION = torch.randn(32, 64, generator=torch.Generator().manual_seed(0)) / 8


def as_original_mamba(folder):
    config = {"architectures": ["MambaLMHeadModel"], "d_model": 64, "n_layer": 2}
    write_config(folder, config | {"ssm_cfg": {"d_state": 8}})
    rename_tensors(folder, "embeddings", "embedding")


def save_as_colbert(model, folder):
    """With PyLate's files."""
    save(model, folder)
    modules = [
        {"type": "sentence_transformers.models.Transformer", "path": ""},
        {"type": "pylate.models.Dense.Dense", "path": "1_Dense"},
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Dense").mkdir()
    dense = {"in_features": 64, "out_features": 32, "bias": False}
    write_config(folder / "1_Dense", dense | {"activation_function": "torch.nn.Identity"})
    save_file({"linear.weight": PROJECTION}, folder / "1_Dense/model.safetensors")


def projected_states(model, ids):
    return states(model, ids) @ PROJECTION.T


def with_centred_convolutions(class_name, **settings):
    model = build(class_name, **settings)

    def centre(mixer, _, arguments, __):
        before, after, values = mixer.in_proj(arguments["hidden_states"]).mT.chunk(3, dim=1)
        kernels = mixer.conv.weight
        mixed = torch.conv1d(before * values, kernels, padding="same", groups=len(kernels))
        return mixer.out_proj((after * mixed).mT)

    for layer in model.layers:
        if hasattr(layer, "conv"):
            layer.conv.register_forward_hook(centre, with_kwargs=True)
    return model


CASES = {
    "falcon_h1": Case("falcon_h1", FALCON | NORMED),
    "falcon_h1-small-tied": Case(
        "falcon_h1",
        FALCON | ROPE | {"tie_word_embeddings": True, "mamba_conv_bias": False},
        older_rope(),
    ),
    "jamba": routed("jamba", JAMBA),
    "jamba-first-release": routed(
        "jamba", JAMBA, rewrite=published_as("JambaForCausalLM", tensors=FIRST_JAMBA_NAMES)
    ),
    "jamba-fused": routed("jamba", JAMBA | {"mamba_conv_bias": False}, save=save_as_loaded),
    "jamba-dense": Case(
        "jamba", JAMBA | {"num_experts": 1, "num_experts_per_tok": 1, "tie_word_embeddings": True}
    ),
    "bamba": Case("bamba", BAMBA),
    "bamba-published": Case(
        "bamba",
        BAMBA | {"attention_bias": True, "mamba_n_groups": 2},
        lambda folder: edit_config(folder, ["rope_parameters", "partial_rotary_factor"]),
    ),
    "lfm2moe": routed("lfm2_moe", LFM2_MOE),
    "lfm2moe-fused-unbiased": routed(
        "lfm2_moe", LFM2_MOE | {"use_expert_bias": False}, save=save_as_loaded
    ),
    "lfm2_embedder": encoder("Lfm2Model", TINY | LFM2, projected_states, save=save_as_colbert),
    "lfm2_bidirectional": Case(
        "Lfm2Model",
        TINY | LFM2 | {"is_causal": False, "use_cache": False},
        published_as("Lfm2BidirectionalModel", remove=["is_causal"]),
        make=with_centred_convolutions,
        error=embedding_error(states),
        generates=False,
    ),
    "mamba-original": Case("mamba", MAMBA | {"state_size": 8}, as_original_mamba),
}
