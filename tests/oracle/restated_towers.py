"""Audio towers that transformers cannot judge whole: it lacks them, or llama.cpp computes another thing.

The encoders are transformers' own, under the publishers' names. The few layers after them are stated
here as llama.cpp runs them. So these cases show that each weight is in its place, and no more.
"""

import re

import torch
import transformers
from audio_models import ENCODER, WHISPER, calm, tiny_listener
from models import TINY, write_config
from projector_cases import ProjectorCase
from projector_cases.speech import SHORT, spectrogram, whisper_extractor
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from transformers.models.whisper.modeling_whisper import WhisperEncoder

# No power of two, like the published 1280: llama.cpp miscounts a stack's padding otherwise.
WIDTH = 40
TEXT_WIDTH = TINY["hidden_size"]
TOWER = WHISPER | {"d_model": WIDTH, "num_mel_bins": 128}
NEMO = {"feat_in": 128, "d_model": 512, "n_layers": 1, "n_heads": 8, "ff_expansion_factor": 1}
NEMO |= {"subsampling_conv_channels": 4, "xscaling": False, "att_context_size": [-1, -1]}
NEMO_NAMES = {
    r"subsampl\w+\.layers": "pre_encode.conv",
    r"subsampl\w+\.linear": "pre_encode.out",
    r"relative_k_proj": "linear_pos",
    r"o_proj": "linear_out",
    r"([qkv])_proj": r"linear_\1",
    r"bias_([uv])": r"pos_bias_\1",
    r"conv\.norm\.": "conv.batch_norm.",
}


def modules(**named):
    return nn.ModuleDict(named)


def whisper():
    return WhisperEncoder(transformers.WhisperConfig(**TOWER))


def stacked(frames, count):
    return frames[0, : frames.shape[1] // count * count].reshape(-1, count * WIDTH)


def restated(make, config, features, names=None, extractor=whisper_extractor):
    def seeded():
        torch.manual_seed(0)
        return calm(make())

    def save(model, folder):
        tensors = model.state_dict()
        for old, new in (names or {}).items():
            tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        write_config(folder, config)

    def from_samples(model, extractor, samples):
        return features(model, spectrogram(extractor, samples))

    return ProjectorCase(seeded, extractor, SHORT, from_samples, save=save)


def ultravox():
    projector = modules(
        ln_pre=nn.RMSNorm(8 * WIDTH, 1e-6),
        linear_1=nn.Linear(8 * WIDTH, 192, bias=False),
        ln_mid=nn.RMSNorm(96, 1e-6),
        linear_2=nn.Linear(96, TEXT_WIDTH, bias=False),
    )
    return modules(audio_tower=whisper(), multi_modal_projector=projector)


def ultravox_features(model, mel):
    projector = model.multi_modal_projector
    stacks = stacked(model.audio_tower(mel).last_hidden_state, 8)
    values, gates = projector.linear_1(projector.ln_pre(stacks)).chunk(2, -1)
    return projector.linear_2(projector.ln_mid(values * functional.silu(gates)))


def meralion():
    inner = 5 * WIDTH
    adapter = modules(
        mlp_adapter=nn.Sequential(nn.Linear(15 * WIDTH, inner), nn.SiLU()),
        gate_proj=nn.Linear(inner, inner),
        pool_proj=nn.Linear(inner, inner),
        out_proj=nn.Linear(inner, TEXT_WIDTH),
    )
    norm = nn.LayerNorm(WIDTH)
    return modules(speech_encoder=whisper(), ln_speech=norm, speech_audio_adapter=adapter)


def meralion_features(model, mel):
    adapter, norm = model.speech_audio_adapter, model.ln_speech
    stacks = stacked(model.speech_encoder(mel).last_hidden_state, 15)
    normed = functional.layer_norm(stacks, [15 * WIDTH], norm.weight.tile(15), norm.bias.tile(15))
    inner = adapter.mlp_adapter(normed)
    return adapter.out_proj(functional.silu(adapter.gate_proj(inner)) * adapter.pool_proj(inner))


def glm_asr():
    tower, inner = whisper(), 2 * TEXT_WIDTH
    tower.layer_norm = nn.Identity()
    encoder = modules(
        whisper=tower,
        layer_norm=nn.LayerNorm(WIDTH),
        proj=nn.Linear(WIDTH, TEXT_WIDTH),
        adapting=nn.Sequential(
            nn.Linear(4 * WIDTH, inner), nn.GELU(), nn.Linear(inner, TEXT_WIDTH)
        ),
        audio_bos_eos_token=nn.Embedding(2, TEXT_WIDTH),
    )
    return modules(audio_encoder=encoder)


def glm_asr_features(model, mel):
    encoder = model.audio_encoder
    frames = encoder.layer_norm(encoder.whisper(mel).last_hidden_state)
    first, last = encoder.audio_bos_eos_token.weight.data.split(1)
    return [first, encoder.adapting(stacked(frames, 4)), last]


def lfm2_audio():
    sizes = {"hidden_size": 512, "intermediate_size": 512, "num_hidden_layers": 1}
    config = transformers.ParakeetEncoderConfig(
        **sizes, subsampling_conv_channels=4, num_mel_bins=128, scale_input=False
    )
    layers = [nn.Linear(512, TEXT_WIDTH), nn.GELU(), nn.Linear(TEXT_WIDTH, TEXT_WIDTH)]
    return modules(
        conformer=transformers.ParakeetEncoder(config),
        audio_adapter=modules(model=nn.Sequential(nn.LayerNorm(512), *layers)),
        audio_embedding=modules(embedding=nn.Embedding(2049, TEXT_WIDTH)),
    )


def lfm2_audio_features(model, mel):
    return model.audio_adapter.model(model.conformer(mel).last_hidden_state)


def pooled_voxtral_features(model, extractor, samples):
    """llama.cpp's average of each two frames stands before the last norm."""
    tower = model.model.audio_tower
    tower.layer_norm.register_forward_pre_hook(lambda _, x: functional.avg_pool1d(x[0].mT, 2).mT)
    frames = tower(spectrogram(extractor, samples)).last_hidden_state
    return model.model.multi_modal_projector(stacked(frames, 4))


VOXTRAL = ENCODER | {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH}
ULTRAVOX = {"architectures": ["UltravoxModel"], "model_type": "ultravox", "audio_config": TOWER}
ULTRAVOX |= {"hidden_size": 192, "projector_ln_mid": True, "text_model_id": "elsewhere/llama"}
MERALION = {"architectures": ["MERaLiON2ForConditionalGeneration"], "model_type": "meralion2"}
MERALION |= {"speech_config": TOWER, "text_config": TINY}
GLM_ASR = {"architectures": ["GlmasrModel"], "model_type": "glmasr", "merge_factor": 4}
GLM_ASR |= {"whisper_config": TOWER, "lm_config": TINY, "use_rope": True}
LFM2_AUDIO = {"architectures": ["Lfm2AudioForConditionalGeneration"], "codebooks": 1}
LFM2_AUDIO |= {"encoder": NEMO, "lfm": TINY, "preprocessor": {"sample_rate": 16000}}

CASES = {
    "voxtral": ProjectorCase(
        lambda: tiny_listener("voxtral", {"head_dim": 16}, audio_config=VOXTRAL),
        whisper_extractor,
        SHORT,
        pooled_voxtral_features,
    ),
    "ultravox": restated(ultravox, ULTRAVOX, ultravox_features),
    "meralion": restated(meralion, MERALION, meralion_features),
    "glm_asr": restated(glm_asr, GLM_ASR, glm_asr_features),
    "lfm2_audio": restated(
        lfm2_audio,
        LFM2_AUDIO,
        lfm2_audio_features,
        NEMO_NAMES,
        lambda: transformers.ParakeetFeatureExtractor(feature_size=128),
    ),
}
