"""The text models inside models that hear."""

from functools import partial

import torch
from audio_models import (
    ENCODER,
    GRANITE_SPEECH,
    QWEN2_5_OMNI,
    QWEN3_AUDIO,
    QWEN3_OMNI,
    WHISPER,
    as_qwen3_asr_was_published,
    as_thinker_of,
    rename_all,
    tiny_listener,
)
from models import read_config, set_tensors, write_config

from cases import Case
from cases.experts import routed_error
from cases.gemma import GEMMA2, gemma

listener = partial(Case, make=tiny_listener)


def nested(outer, text_key, rename, others):
    """Puts a text model where a publisher's own code keeps it, beside tensors of the other parts."""

    def rewrite(folder):
        write_config(folder, outer | {text_key: read_config(folder)})
        rename_all(folder, rename)
        set_tensors(folder, {name: torch.ones(8) for name in others})

    return rewrite


LLAMA = {"head_dim": 16}
QWEN3_ASR = {
    "text_config": {"head_dim": 16, "tie_word_embeddings": True},
    "audio_config": QWEN3_AUDIO,
}
LFM2 = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
in_lfm2_audio = nested(
    {"architectures": ["Lfm2AudioForConditionalGeneration"], "depthformer": {"layers": 1}},
    "lfm",
    lambda name: name.replace("model.", "lfm."),
    ["conformer.pre_encode.out.bias", "depthformer.layers.0.ffn_norm.weight", "codebook_offsets"],
)
in_glm_asr = nested(
    {"architectures": ["GlmasrModel"], "model_type": "glmasr"},
    "lm_config",
    lambda name: name,
    ["audio_encoder.whisper.conv1.bias"],
)
in_meralion = nested(
    {"architectures": ["MERaLiON2ForConditionalGeneration"], "model_type": "meralion2"},
    "text_config",
    lambda name: f"text_decoder.{name}",
    ["speech_encoder.conv1.bias", "ln_speech.bias", "speech_audio_adapter.out_proj.bias"],
)

CASES = {
    "qwen2-in-qwen2-audio": listener("qwen2_audio", {"audio_config": WHISPER}),
    "qwen2-in-audio-flamingo": listener("audioflamingo3", {"audio_config": ENCODER}),
    "music_flamingo": listener(
        "musicflamingo", {"audio_config": ENCODER | {"model_type": "audioflamingo3_encoder"}}
    ),
    "llama-in-voxtral": listener("voxtral", {"text_config": LLAMA, "audio_config": ENCODER}),
    "llama-in-glm-asr": listener("glmasr", {"audio_config": ENCODER}),
    "llama-in-glm-asr-published": Case("llama", {}, in_glm_asr),
    "gemma2-in-meralion": gemma("gemma2", GEMMA2, in_meralion),
    "granite-in-granite-speech": listener("granite_speech", GRANITE_SPEECH),
    "lfm2_audio": Case("lfm2", LFM2, in_lfm2_audio),
    "qwen3_asr": listener("qwen3_asr", QWEN3_ASR),
    "qwen3_asr-published": listener("qwen3_asr", QWEN3_ASR, as_qwen3_asr_was_published),
    "qwen2_5_omni": listener("qwen2_5_omni_thinker", QWEN2_5_OMNI),
    "qwen2_5_omni-published": listener(
        "qwen2_5_omni_thinker", QWEN2_5_OMNI, as_thinker_of("qwen2_5_omni", "Qwen2_5OmniModel")
    ),
    "qwen3_omni": listener("qwen3_omni_moe_thinker", QWEN3_OMNI, error=routed_error),
    "qwen3_omni-published": listener(
        "qwen3_omni_moe_thinker",
        QWEN3_OMNI,
        as_thinker_of("qwen3_omni_moe", "Qwen3OmniMoeForConditionalGeneration"),
        error=routed_error,
    ),
}
