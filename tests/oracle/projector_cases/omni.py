"""Qwen's Omni models, which see as Qwen-VL does and hear as Qwen's audio models do."""

import json

import torch
import transformers
from audio_models import OMNI_AUDIO, QWEN2_5_OMNI, QWEN3_OMNI, as_thinker_of, tiny_listener

from projector_cases import NORMALISATION, ProjectorCase, native_size, picture
from projector_cases.speech import SHORT, TEN_SECONDS, spectrogram, whisper_extractor


class Processor:
    """Saves both parts in one file, as the publisher does."""

    def __init__(self, patch_size):
        self.images = transformers.Qwen2VLImageProcessor(patch_size=patch_size, **NORMALISATION)
        self.sounds = whisper_extractor()

    def save_pretrained(self, folder):
        images, sounds = (json.loads(part.to_json_string()) for part in (self.images, self.sounds))
        (folder / "preprocessor_config.json").write_text(json.dumps(images | sounds))


def features(model, processor, media):
    if media.ndim == 3:
        return native_size.features(model, processor.images, media)
    deepstack = getattr(model.config.vision_config, "deepstack_visual_indexes", [])
    # llama.cpp pads to 30 seconds for Qwen2.5-Omni, and to a whole second for Qwen3-Omni.
    mel = spectrogram(processor.sounds, media)[..., : 1000 if deepstack else 3000]
    rows = model.get_audio_features(mel, torch.ones(1, mel.shape[-1]).long()).pooler_output
    return torch.cat([rows] + [torch.zeros_like(rows)] * len(deepstack), dim=-1)


def qwen2_5(media):
    # The one window that llama.cpp has.
    settings = QWEN2_5_OMNI | {"audio_config": OMNI_AUDIO | {"n_window": 1500}}
    return ProjectorCase(
        lambda: tiny_listener("qwen2_5_omni_thinker", **settings),
        lambda: Processor(14),
        media,
        features,
        as_thinker_of("qwen2_5_omni", "Qwen2_5OmniModel"),
    )


def qwen3(media):
    return ProjectorCase(
        lambda: tiny_listener("qwen3_omni_moe_thinker", **QWEN3_OMNI),
        lambda: Processor(16),
        media,
        features,
        as_thinker_of("qwen3_omni_moe", "Qwen3OmniMoeForConditionalGeneration"),
    )


CASES = {
    "qwen2_5_omni": qwen2_5(SHORT),
    "qwen2_5_omni-picture": qwen2_5(picture(140, 168)),
    "qwen3_omni": qwen3(TEN_SECONDS),
    "qwen3_omni-picture": qwen3(picture(160, 192)),
}
