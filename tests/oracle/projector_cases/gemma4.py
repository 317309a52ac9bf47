"""Gemma 3n and 4, which see and hear."""

import json

import transformers
from audio_models import tiny_listener
from cases.gemma import GEMMA3N, KEYS_AS_VALUES, SHARING
from models import edit_config, read_config
from scored_vocabulary import save_with_scored_vocabulary

from projector_cases import NORMALISATION, ProjectorCase, picture, sound

VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16}
VISION |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 32}
PATCHES = {"patch_size": 4}
AUDIO = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
AUDIO |= {"subsampling_conv_channels": [128, 4], "output_proj_dims": 96}
CLIPPED = {"vision_config": VISION | PATCHES | {"use_clipped_linears": True}, "audio_config": AUDIO}
STANDARDIZED = {"vision_config": VISION | PATCHES | {"standardize": True}, "audio_config": None}
UNIFIED = {"mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 16} | PATCHES
# 70 tokens of 3 by 3 patches, which is a size that both sides keep.
PICTURE = picture(7 * 12, 10 * 12)


def with_bounds(model):
    """Tight enough to cut many values. Matrices with one input have one bound on it, as if trained."""
    for index, (name, module) in enumerate(model.named_modules()):
        if hasattr(module, "input_min"):
            shared = name.endswith(("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"))
            module.input_min.fill_(-1.2 if shared else -0.3)
            module.input_max.fill_(1.6 if shared else 0.9)
            module.output_min.fill_(-0.8 - index % 5 / 10)
            module.output_max.fill_(float("inf") if "v_proj" in name else 1 + index % 7 / 10)
        if name.endswith("q_norm"):
            # There is no other scale on attention.
            module.weight.data *= 0.4
    return model


class Processor:
    """Saves both parts where Gemma4Processor does, which would need the real tokenizer."""

    def __init__(self, family, **image_settings):
        images = getattr(transformers, f"{family}ImageProcessor")
        self.images = images(max_soft_tokens=70, **PATCHES, **image_settings)
        self.sounds = getattr(transformers, f"{family}AudioFeatureExtractor")()

    def save_pretrained(self, folder):
        parts = {"image_processor": self.images, "feature_extractor": self.sounds}
        saved = {name: json.loads(part.to_json_string()) for name, part in parts.items()}
        (folder / "processor_config.json").write_text(json.dumps(saved))


def features(model, processor, media):
    if media.ndim == 3:
        inputs = processor.images(images=[media], return_tensors="pt")
        return model.get_image_features(
            inputs.pixel_values, inputs.image_position_ids
        ).pooler_output
    inputs = processor.sounds([media], return_tensors="pt")
    output = model.model.get_audio_features(inputs.input_features, inputs.input_features_mask)
    return output.pooler_output[output.attention_mask]


def as_published(folder):
    rope = {"rope_parameters": {"rope_theta": 100.0, "rope_type": "default"}}
    edit_config(folder, vision_config=read_config(folder)["vision_config"] | rope)


def case(model_type, towers, media, rewrite=None, as_loaded=False, **image_settings):
    is_unified = model_type == "gemma4_unified"
    text = KEYS_AS_VALUES if is_unified else SHARING

    def save(model, folder):
        save_with_scored_vocabulary(model, folder)
        if as_loaded:
            model.save_pretrained(folder, save_original_format=False)

    return ProjectorCase(
        make=lambda: with_bounds(tiny_listener(model_type, text, **towers)),
        processor=lambda: Processor("Gemma4Unified" if is_unified else "Gemma4", **image_settings),
        media=media,
        features=features,
        rewrite=rewrite,
        save=save,
        options={"image_min_tokens": 70, "image_max_tokens": 70},
    )


def unified(media, **options):
    return case("gemma4_unified", {"vision_config": UNIFIED, "audio_config": {}}, media, **options)


def tiny_gemma3n():
    vision = {"model_args": {"channel_multiplier": 0.0625}, "vocab_offset": 0}
    audio = {"hidden_size": 16, "conf_num_hidden_layers": 1, "conf_num_attention_heads": 2}
    # llama.cpp needs the text model to be as wide as the tower.
    text = GEMMA3N | {"hidden_size": 2048, "num_hidden_layers": 5, "num_kv_shared_layers": 0}
    text |= {"intermediate_size": 32, "activation_sparsity_pattern": [0.95] * 5}
    return tiny_listener("gemma3n", text, vision_config=vision, audio_config=audio)


def gemma3n_features(model, processor, image):
    return model.get_image_features(
        processor(image, return_tensors="pt").pixel_values
    ).pooler_output


def with_unit_norms(model):
    """timm calls most of its norms `bn`."""
    for name, tensor in model.state_dict().items():
        if ".bn" in name:
            tensor.uniform_(0.5, 1.5)
    return model


SOUND = sound(24000)
CASES = {
    "gemma4": case("gemma4", CLIPPED, SOUND, as_published),
    "gemma4-picture": case("gemma4", CLIPPED, PICTURE, as_published),
    "gemma4_vision": case("gemma4", STANDARDIZED, PICTURE, do_normalize=True, **NORMALISATION),
    "gemma4_unified": unified(PICTURE),
    "gemma4_unified-as-loaded": unified(
        PICTURE, as_loaded=True, do_normalize=True, **NORMALISATION
    ),
    "gemma4_unified-sound": unified(SOUND),
    "gemma3n": ProjectorCase(
        make=lambda: with_unit_norms(tiny_gemma3n()),
        processor=lambda: transformers.SiglipImageProcessor(
            size={"height": 256, "width": 256}, **NORMALISATION
        ),
        media=picture(256, 256),
        features=gemma3n_features,
        save=save_with_scored_vocabulary,
    ),
}
