"""Nemotron Omni, which hears through Parakeet's encoder."""

import json

import torch
import transformers
from audio_models import ENCODER, calm
from models import edit_config, read_config, set_tensors
from vision_models import nemotron_omni

from projector_cases import ProjectorCase, sound

PARAKEET = ENCODER | {"model_type": "parakeet_encoder", "num_mel_bins": 128}
PARAKEET |= {"subsampling_conv_channels": 4, "convolution_bias": False}
PARAKEET |= {"projection_hidden_size": 96, "projection_bias": False}
# transformers zeroes the last frame and llama.cpp does not, which the last tokens show.
KEPT = slice(-10)


def as_published(folder):
    tower = read_config(folder)["audio_config"] | {"sampling_rate": 16000}
    edit_config(folder, remove=["audio_config"], sound_config=tower)
    images = {"image_processor_type": "NemotronH_Nano_Omni_Reasoning_V3ImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    window = "sound_encoder.encoder.feature_extractor.featurizer.window"
    set_tensors(folder, {window: torch.hann_window(400, periodic=False)})


def features(model, extractor, samples):
    inputs = extractor(samples, sampling_rate=16000, return_tensors="pt")
    return model.get_audio_features(inputs.input_features, inputs.attention_mask).pooler_output[
        KEPT
    ]


CASES = {
    "nemotron_omni": ProjectorCase(
        lambda: calm(nemotron_omni(audio_config=PARAKEET)),
        lambda: transformers.ParakeetFeatureExtractor(feature_size=128),
        sound(160000),
        features,
        as_published,
        rows=lambda embedding: embedding[KEPT],
    ),
}
