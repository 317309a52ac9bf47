"""Towers that take pictures or tiles of one size: Gemma 3, LLaVA, Janus, InternVL and others."""

from functools import partial

import transformers
import vision_models as tiny
from models import edit_config, read_config, save_as_loaded
from multimodal import tiny_multimodal
from vision_models import SIGLIP, TOWER

from projector_cases import NORMALISATION, ProjectorCase, nest_processor, picture

SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
GRIDS = [[32, 64], [64, 32]]
LLAMA4_TEXT = {"num_hidden_layers": 4, "intermediate_size_mlp": 96, "num_local_experts": 2}
LLAMA4_TOWER = TOWER | {"intermediate_size": 128, "image_size": 48, "vision_output_dim": 96}
LLAMA4_TOWER |= {"projector_input_dim": 96, "projector_output_dim": 96}


def features(model, processor, image):
    pixels = processor(images=[image], return_tensors="pt").pixel_values.float()
    # Janus has the method only on its inner model, and Llama 4 has no inner one.
    return getattr(model, "model", model).get_image_features(pixels).pooler_output[0]


def after_the_first(model, processor, image):
    """With a class token, llama.cpp gives every patch but the first, and then that token."""
    return features(model, processor, image)[1:]


def overview(model, processor, image):
    """llama.cpp gives a small picture no tiles."""
    inputs = processor(images=[image], return_tensors="pt")
    return model.get_image_features(**inputs).pooler_output[0][:16]


def packed_features(model, processor, image):
    inputs = processor(images=[image], return_tensors="pt")
    return model.get_image_features(**inputs).pooler_output[0]


def case(make, processor_class, rewrite=None, sizes=None, features=features, side=32, **options):
    settings = (sizes or {"size": {"height": side, "width": side}}) | NORMALISATION
    return ProjectorCase(
        make=make,
        processor=lambda: getattr(transformers, processor_class)(**settings),
        media=picture(side, side),
        features=features,
        rewrite=rewrite,
        **options,
    )


def gemma3(tokens):
    vision = SIGLIP | {"image_size": 64, "vision_use_head": tokens != 4}
    text = {"head_dim": 32, "query_pre_attn_scalar": 32}
    return lambda: tiny_multimodal("gemma3", text, vision_config=vision, mm_tokens_per_image=tokens)


def llava(model_type, vision, **settings):
    return lambda: tiny_multimodal(model_type, {}, vision_config=vision, **settings)


def as_version_4(folder):
    """Version 4 has one more module around the tower, and omits its defaults."""
    tiny.renamed(folder, (r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model."))
    vision = read_config(folder)["vision_config"]
    stated = {key: vision[key] for key in [*TOWER, "model_type"]}
    edit_config(folder, vision_config=stated)


def as_internvl_chat(folder):
    tiny.as_internvl_chat(folder)
    older = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
    tiny.edit_processor(folder, ["image_processor_type"], **older)


def as_nemotron_vl(folder):
    tiny.as_published_nemotron_vl(folder)
    older = {"norm_mean": NORMALISATION["image_mean"], "norm_std": NORMALISATION["image_std"]}
    tiny.edit_processor(
        folder, NORMALISATION, image_processor_type="NemotronNanoVLV2ImageProcessor", **older
    )


def as_phi4_vision(folder):
    tiny.as_phi4_vision(folder)
    tiny.edit_processor(
        folder, ["size"], image_processor_type="Siglip2ImageProcessor", patch_size=8
    )


nemotron = partial(
    case,
    tiny.nemotron_omni,
    "NemotronH_Omni_Reasoning_V3ImageProcessor",
    sizes={"patch_size": 8, "min_num_patches": 16, "max_num_patches": 16},
    features=packed_features,
)
WHOLE = {"vision_feature_select_strategy": "full"}
CASES = {
    "gemma3": case(gemma3(4), "Gemma3ImageProcessor", as_version_4, side=64),
    "gemma3-version-5": case(
        gemma3(16), "Gemma3ImageProcessor", nest_processor, side=64, save=save_as_loaded
    ),
    "llava": case(
        llava("llava", TOWER),
        "CLIPImageProcessor",
        as_version_4,
        CROPPED,
        after_the_first,
        rows=lambda embedding: embedding[:-1],
    ),
    "llava_siglip": case(llava("llava", SIGLIP, **WHOLE), "SiglipImageProcessor", as_version_4),
    "llava_siglip-several-layers": case(
        llava(
            "llava_next",
            SIGLIP,
            vision_feature_layer=[-3, -1],
            image_grid_pinpoints=GRIDS,
            multimodal_projector_bias=False,
            **WHOLE,
        ),
        "LlavaNextImageProcessor",
        sizes=CROPPED | {"image_grid_pinpoints": GRIDS},
        features=overview,
    ),
    "llava_siglip-onevision": case(
        llava("llava_onevision", SIGLIP, image_grid_pinpoints=GRIDS),
        "LlavaOnevisionImageProcessor",
        sizes={"size": SQUARE, "image_grid_pinpoints": GRIDS},
        features=overview,
    ),
    "phi4_vision": case(tiny.phi4_vision_twin, "SiglipImageProcessor", as_phi4_vision),
    "janus": case(tiny.janus, "JanusImageProcessor"),
    "internvl": case(tiny.internvl, "GotOcr2ImageProcessor"),
    "internvl-last-norm": case(
        partial(tiny.internvl, attention_bias=False, use_mean_pooling=False, use_mask_token=True),
        "GotOcr2ImageProcessor",
        nest_processor,
    ),
    "internvl_chat": case(tiny.internvl, "GotOcr2ImageProcessor", as_internvl_chat),
    "llama4": case(
        lambda: tiny_multimodal("llama4", LLAMA4_TEXT, vision_config=LLAMA4_TOWER),
        "Llama4ImageProcessor",
        side=48,
        # llama.cpp gives the tokens column by column.
        rows=lambda embedding: embedding.reshape(3, 3, -1).swapaxes(0, 1).reshape(9, -1),
    ),
    "nemotron_vl": nemotron(as_nemotron_vl),
    "nemotron_vl-omni": nemotron(),
}
