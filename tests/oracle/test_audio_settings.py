"""Settings that llama.cpp cannot follow in a projector that hears, or in Gemma's, are named."""

import json
import os
import shutil
from functools import cache

import pytest
import restated_towers
from judges import convert
from projector_cases import all_projector_cases

CASES = all_projector_cases() | restated_towers.CASES
CONFIG, PLAIN, NESTED = "config.json", "preprocessor_config.json", "processor_config.json"

REFUSED = [
    (
        "qwen2_audio",
        PLAIN,
        "sampling_rate",
        8000,
        "sampling_rate is 8000, but llama.cpp takes 16000",
    ),
    ("qwen2_audio", PLAIN, "feature_size", 80, "feature_size is 80, but llama.cpp takes 128"),
    ("qwen2_audio", CONFIG, "audio_config.activation_function", "relu", "only gelu"),
    ("qwen2_audio", CONFIG, "audio_config.max_source_positions", 750, "always feeds it 1500"),
    ("audio_flamingo3", NESTED, "feature_extractor.hop_length", 80, "hop_length is 80"),
    ("audio_flamingo3", CONFIG, "projector_hidden_act", "relu", "projector_hidden_act is relu"),
    ("voxtral", CONFIG, "audio_config.intermediate_size", 100, "stacks whole frames"),
    ("qwen3_asr", CONFIG, "audio_config.n_window", 100, "are 100 and 800"),
    ("granite_speech", PLAIN, "melspec_kwargs.n_fft", 400, "n_fft is 400"),
    ("granite_speech", CONFIG, "window_size", 10, "projector_window_size is 15"),
    ("granite_speech", CONFIG, "encoder_config.dim_head", 8, "dim_head"),
    ("granite_speech", CONFIG, "encoder_config.conv_kernel_size", 4, "an odd one"),
    ("granite_speech", CONFIG, "encoder_config.context_size", 30, "past its max_pos_emb"),
    ("granite_speech", CONFIG, "encoder_config.cat_hidden_layers", [2], "the middle layer, 2"),
    ("granite_speech", CONFIG, "projector_config.num_hidden_layers", 3, "num_hidden_layers 2"),
    ("gemma4", NESTED, "feature_extractor.preemphasis", 0.97, "preemphasis is 0.97"),
    ("gemma4", NESTED, "image_processor.patch_size", 8, "are 8 and 3, but the model's are 4 and 3"),
    ("gemma4", CONFIG, "audio_config.attention_context_left", 7, "attention_context_left is 7"),
    ("gemma4", CONFIG, "vision_config.num_key_value_heads", 1, "num_key_value_heads"),
    ("gemma4", CONFIG, "vision_config.rope_parameters.rope_theta", 50, "rope_theta is 50"),
    ("gemma4", CONFIG, "vision_config.hidden_activation", "silu", "hidden_activation is silu"),
    ("gemma4_unified", CONFIG, "audio_config.audio_embed_dim", 320, "audio_embed_dim is 320"),
    ("gemma3n", PLAIN, "size.width", 512, "a square"),
    ("gemma3n", CONFIG, "vision_config.model_args.pad_type", "", "pad_type"),
    ("gemma3n", CONFIG, "vision_soft_tokens_per_image", 64, "vision_soft_tokens_per_image"),
    ("gemma3n", CONFIG, "text_config.hidden_size", 64, "the vision tower's 2048"),
    ("ultravox", CONFIG, "audio_config", None, "the audio tower is not saved"),
    ("ultravox", CONFIG, "projector_ln_mid", False, "projector_ln_mid"),
    ("glm_asr", CONFIG, "mlp_adapter_act", "relu", "mlp_adapter_act gelu"),
    ("lfm2_audio", CONFIG, "encoder.xscaling", True, "xscaling is"),
    ("lfm2_audio", CONFIG, "preprocessor.window_size", 0.02, "window_size is 0.02"),
]
WARNED = [
    ("qwen2_5_omni", CONFIG, "thinker_config.audio_config.n_window", 100, "within 2.0 seconds"),
    ("qwen2_audio", PLAIN, "feature_extractor_type", "Otter", "the feature extractor is Otter"),
    ("gemma4", NESTED, "feature_extractor", None, "has a feature extractor"),
    ("gemma4", NESTED, "image_processor.max_soft_tokens", 560, "--image-max-tokens 560"),
    ("gemma4", CONFIG, "audio_config.gradient_clipping", 10, "gradient_clipping, 10"),
    ("glm_asr", CONFIG, "use_rope", True, "has rotary positions"),
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def build(case):
        folder = tmp_path_factory.mktemp(case)
        CASES[case].build(folder)
        return folder

    return build


@pytest.mark.parametrize("change", REFUSED + WARNED, ids=lambda change: f"{change[0]}-{change[2]}")
def test_setting_is_named(change, saved, tmp_path):
    case, file, path, value, message = change
    folder = shutil.copytree(saved(case), tmp_path / "model", copy_function=os.link)
    inner = settings = json.loads((folder / file).read_text())
    *outer, name = path.split(".")
    for key in outer:
        inner = inner[key]
    inner[name] = value
    (folder / file).unlink()
    (folder / file).write_text(json.dumps(settings))

    done = convert("--model", folder, "--mmproj", "--dry-run", status=int(change in REFUSED))
    assert message in " ".join(done.stderr.split())
