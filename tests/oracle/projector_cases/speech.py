"""The audio towers that descend from Whisper's, and Granite Speech's conformer."""

import numpy as np
import transformers
from audio_models import (
    CONFORMER,
    ENCODER,
    GRANITE_SPEECH,
    QFORMER,
    QWEN3_AUDIO,
    WHISPER,
    as_qwen3_asr_was_published,
    tiny_listener,
)

from projector_cases import ProjectorCase, nest_processor, sound

SHORT = sound(32000)
# Ten of Qwen3's pieces, so two of its windows. It ends in silence, since the two sides pad differently.
TEN_SECONDS = np.pad(sound(159000), (0, 999))


def whisper_extractor():
    return transformers.WhisperFeatureExtractor(feature_size=128)


def spectrogram(extractor, samples):
    """Padded to 30 seconds. llama.cpp masks none of them, so neither do these cases."""
    return extractor(samples, sampling_rate=16000, return_tensors="pt").input_features


def qwen2_features(model, extractor, samples):
    states = model.model.audio_tower(spectrogram(extractor, samples)).last_hidden_state
    return model.model.multi_modal_projector(states)


def flamingo_features(model, extractor, samples):
    mel = spectrogram(extractor, samples)
    return model.get_audio_features(mel, mel.new_ones(1, mel.shape[-1])).pooler_output


def qwen3_features(model, extractor, samples):
    inputs = extractor(
        samples, sampling_rate=16000, return_attention_mask=True, return_tensors="pt"
    )
    return model.get_audio_features(inputs.input_features, inputs.attention_mask).pooler_output


def granite_features(model, extractor, samples):
    return model.get_audio_features(extractor(samples).input_features).pooler_output


def flamingo(**settings):
    return ProjectorCase(
        lambda: tiny_listener("audioflamingo3", audio_config=ENCODER, **settings),
        whisper_extractor,
        SHORT,
        flamingo_features,
        lambda folder: nest_processor(folder, "feature_extractor"),
    )


def qwen3_asr(extractor, rewrite=None):
    return ProjectorCase(
        lambda: tiny_listener("qwen3_asr", {"head_dim": 16}, audio_config=QWEN3_AUDIO),
        extractor,
        TEN_SECONDS,
        qwen3_features,
        rewrite,
    )


def granite(model_type, rewrite=None, **settings):
    return ProjectorCase(
        lambda: tiny_listener(model_type, **GRANITE_SPEECH | settings),
        transformers.GraniteSpeechFeatureExtractor,
        sound(35000),
        granite_features,
        rewrite,
    )


CASES = {
    "qwen2_audio": ProjectorCase(
        lambda: tiny_listener("qwen2_audio", audio_config=WHISPER),
        whisper_extractor,
        SHORT,
        qwen2_features,
    ),
    "audio_flamingo3": flamingo(),
    "audio_flamingo3-no-bias": flamingo(projector_bias=False),
    "qwen3_asr": qwen3_asr(transformers.Qwen3ASRFeatureExtractor),
    "qwen3_asr-published": qwen3_asr(whisper_extractor, as_qwen3_asr_was_published),
    "granite_speech": granite("granite_speech"),
    "granite_speech-plus": granite(
        "granite_speech_plus",
        lambda folder: nest_processor(folder, "audio_processor"),
        encoder_config=CONFORMER | {"cat_hidden_layers": [0, 3]},
        projector_config=QFORMER | {"encoder_hidden_size": 96},
    ),
}
