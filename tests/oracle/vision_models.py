"""Tiny models with a vision tower, and the rewrites into their publishers' formats.

The text cases and the projector cases share them.
"""

import json
import re

import torch
from models import edit_config, edited_tensors, read_config, write_config
from multimodal import tiny_multimodal

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
TOWER |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
SIGLIP = TOWER | {"model_type": "siglip_vision_model"}
PIXTRAL = TOWER | {"model_type": "pixtral", "hidden_act": "silu", "image_size": 96}
GRANITE = {"attention_multiplier": 0.15, "embedding_multiplier": 6.0}
GRANITE |= {"residual_multiplier": 0.4, "logits_scaling": 3.0}
OCR_TEXT = {"num_key_value_heads": 4, "n_routed_experts": 6, "num_experts_per_tok": 3}
OCR_TEXT |= {"moe_intermediate_size": 32, "mlp_layer_types": ["dense", "sparse"]}
SAM = {"hidden_size": 8, "num_attention_heads": 1, "mlp_dim": 32, "output_channels": 8}
SAM |= {"downsample_channels": [8, 32]}


def renamed(folder, *changes):
    """Applies pairs of a pattern and its replacement to every tensor's name."""
    with edited_tensors(folder) as tensors:
        for old, new in changes:
            names = [name for name in tensors if re.search(old, name)]
            assert names, old
            tensors |= {re.sub(old, new, name): tensors.pop(name) for name in names}


def joined(folder, parts, whole):
    """Joins the rows of the tensors whose names differ only in `parts`."""
    with edited_tensors(folder) as tensors:
        names = [name for name in tensors if parts[0] in name]
        assert names
        for name in names:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], whole)] = torch.cat(pieces)


def edit_processor(folder, remove=(), **settings):
    path = folder / "preprocessor_config.json"
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(kept | settings))


def lighton_ocr():
    return tiny_multimodal("lighton_ocr", {"head_dim": 32}, vision_config=PIXTRAL)


def as_published_lighton(folder):
    edit_config(folder, model_type="mistral3", architectures=["LightOnOCRForConditionalGeneration"])


def internvl(**vision):
    vision = TOWER | {"attention_bias": True} | vision
    return tiny_multimodal("internvl", {}, vision_config=vision, tie_word_embeddings=False)


def as_internvl_chat(folder):
    joined(folder, [f"attention.{name}_proj" for name in "qkv"], "attn.qkv")
    renamed(
        folder,
        (r"vision_tower\.encoder\.layer\.", "vision_model.encoder.layers."),
        ("vision_tower", "vision_model"),
        ("cls_token", "class_embedding"),
        (r"patch_embeddings\.projection", "patch_embedding"),
        ("position_embeddings", "position_embedding"),
        (r"attention\.projection_layer", "attn.proj"),
        ("lambda_", "ls"),
        ("layernorm_before", "norm1"),
        ("layernorm_after", "norm2"),
        (r"multi_modal_projector\.layer_norm", "mlp1.0"),
        (r"multi_modal_projector\.linear_1", "mlp1.1"),
        (r"multi_modal_projector\.linear_2", "mlp1.3"),
    )
    vision = TOWER | {"norm_type": "layer_norm", "qkv_bias": True, "qk_normalization": False}
    config = {
        "architectures": ["InternVLChatModel"],
        "model_type": "internvl_chat",
        "llm_config": read_config(folder)["text_config"] | {"architectures": ["Qwen2ForCausalLM"]},
        "vision_config": vision | {"model_type": "intern_vit_6b"},
        "force_image_size": 32,
        "ps_version": "v2",
        "dynamic_image_size": True,
        "use_thumbnail": True,
        "max_dynamic_patch": 12,
    }
    write_config(folder, config)


def janus():
    vision = {key: value for key, value in TOWER.items() if key != "intermediate_size"}
    drawing = {"base_channels": 32, "latent_channels": 32, "channel_multiplier": [1]}
    drawing |= {"num_embeddings": 8, "projection_dim": 64, "image_token_embed_dim": 64}
    return tiny_multimodal(
        "janus",
        {},
        vision_config=vision | {"projection_dim": 64, "mlp_ratio": 3},
        vq_config=drawing,
        tie_word_embeddings=False,
    )


def minicpmv(**settings):
    text = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"head_dim": 64, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
    text |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
    vision = TOWER | {"image_size": 70 * 8}
    return tiny_multimodal("minicpmv4_6", text, vision_config=vision, insert_layer_id=1, **settings)


def granite4_vision():
    return tiny_multimodal(
        "granite4_vision",
        GRANITE | {"num_hidden_layers": 8},
        vision_config=SIGLIP | {"hidden_size": 64, "intermediate_size": 96, "image_size": 64},
        qformer_config={"num_hidden_layers": 1, "intermediate_size": 32},
        vision_feature_select_strategy="full",
        image_grid_pinpoints=[[64, 64], [64, 128]],
        downsample_rate="2/4",
        deepstack_layer_map=[[-3, 4], [-2, 1], [-1, 0]],
        spatial_vision_layer=-2,
        spatial_target_layers=[2, 5, 6, 7],
        image_token_index=5,
    )


def as_granite_4_0(folder):
    joined(folder, ["mlp.gate_proj", "mlp.up_proj"], "shared_mlp.input_linear")
    renamed(folder, (r"mlp\.down_proj", "shared_mlp.output_linear"))
    text = {"model_type": "granitemoehybrid", "layer_types": ["attention"] * 8}
    text |= {"num_local_experts": 0, "shared_intermediate_size": 96}
    text |= {"position_embedding_type": "rope"}
    edit_config(folder, text_config=read_config(folder)["text_config"] | text)


def phi4_vision_twin():
    """LLaVA computes the same, for a picture of the size for which the positions were learnt."""
    return tiny_multimodal(
        "llava",
        {"model_type": "phi3"},
        vision_config=SIGLIP,
        vision_feature_select_strategy="full",
    )


def as_phi4_vision(folder):
    with edited_tensors(folder) as tensors:
        (name,) = (name for name in tensors if name.endswith("patch_embedding.weight"))
        tensors[name] = tensors[name].permute(0, 2, 3, 1).flatten(1).contiguous()
    renamed(
        folder,
        (r"^language_model\.", ""),
        (r"^vision_tower\.(vision_model\.)?", "model.vision_tower.vision_tower.vision_model."),
        (r"multi_modal_projector\.linear_1", "model.mm_projector.0"),
        (r"multi_modal_projector\.linear_2", "model.mm_projector.2"),
    )
    vision = {key: value for key, value in TOWER.items() if key not in ("image_size", "patch_size")}
    outer = {"architectures": ["Phi4ForCausalLMV"], "model_type": "phi4-siglip"}
    outer |= {"vision_config": vision | {"num_patches": 16}}
    outer |= {"min_num_patches": 4, "max_num_patches": 64}
    write_config(folder, read_config(folder)["text_config"] | outer)


def deepseek_ocr2():
    encoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    encoder |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 8}
    encoder |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
    vision = {"sam_config": SAM, "encoder_config": encoder}
    return tiny_multimodal("deepseek_ocr2", OCR_TEXT, vision_config=vision)


def unlimited_ocr():
    encoder = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2}
    vision = {"sam_config": SAM, "encoder_config": encoder | {"num_attention_heads": 2}}
    text = OCR_TEXT | {"sliding_window": 256, "routed_scaling_factor": 2.0}
    return tiny_multimodal("unlimited_ocr", text, vision_config=vision)


def as_published_deepseek_ocr(folder):
    """The publisher's code has the widths of SAM's convolutions built in, so those stay stated."""
    saved = read_config(folder)
    unknown = ("model_type", "mlp_layer_types", "layer_types", "sliding_window", "rope_parameters")
    text = {key: value for key, value in saved["text_config"].items() if key not in unknown}
    text |= {"first_k_dense_replace": 1, "use_mla": False, "qk_rope_head_dim": 0}
    sizes = {"sam_vit_b": {"width": 8, "layers": 12, "heads": 1}}
    sizes["clip-l-14-224"] = {"width": 32, "layers": 2, "heads": 2}
    convolutions = {key: SAM[key] for key in ("output_channels", "downsample_channels")}
    config = {
        "architectures": ["DeepseekOCRForCausalLM"],
        "model_type": "deepseek_vl_v2",
        "language_config": text | {"architectures": ["DeepseekV2ForCausalLM"]},
        "vision_config": {"image_size": 1024, "width": sizes, "sam_config": convolutions},
    }
    write_config(folder, config)
    with edited_tensors(folder) as tensors:
        tensors["model.vision_model.embeddings.patch_embedding.weight"] = torch.ones(32, 3, 14, 14)


def nemotron_omni(**settings):
    text = {"num_hidden_layers": 3, "hybrid_override_pattern": "M*-", "head_dim": 32}
    text |= {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 32, "n_groups": 2}
    vision = {key: value for key, value in TOWER.items() if key != "intermediate_size"}
    return tiny_multimodal(
        "nemotron_h_omni",
        text | {"chunk_size": 16},
        vision_config=vision | {"max_img_size": 80, "video_temporal_patch_size": 2},
        force_image_size=32,
        vision_hidden_size=32,
        projector_hidden_size=96,
        **settings,
    )


def as_published_nemotron_vl(folder):
    saved = read_config(folder)
    vision = saved["vision_config"] | {"args": {"register_multiple": 10}, "num_registers": 0}
    vision["max_resolution"] = vision.pop("max_img_size")
    edit_config(
        folder,
        remove=["text_config"],
        architectures=["NemotronH_Nano_VL_V2"],
        model_type="NemotronH_Nano_VL_V2",
        llm_config=saved["text_config"] | {"architectures": ["NemotronHForCausalLM"]},
        vision_config=vision,
    )
