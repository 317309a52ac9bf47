"""Settings of vision models that llama.cpp cannot follow are refused, or warned about."""

import json
import shutil

import pytest
from cases import all_cases
from judges import convert
from projector_cases import all_projector_cases

CASES = all_projector_cases()
PROCESSOR = "preprocessor_config.json"
# By case: the settings to change, and a part of the message. A dot leads into a map.
REFUSED = {
    "gemma3": [
        ({"mm_tokens_per_image": 9}, "cannot be pooled"),
        ({f"{PROCESSOR}:size": 224}, "the processor makes pictures of 224"),
    ],
    "pixtral": [
        ({"vision_config.rope_theta": 500}, "always takes 10000"),
        ({"vision_config.hidden_act": "relu"}, "only GELU and SiLU"),
        ({"vision_feature_layer": [-2, -1]}, "one of the tower's layers"),
        ({"vision_feature_select_strategy": "default"}, "keeps every patch"),
        ({"projector_hidden_act": "silu"}, "always applies GELU"),
        ({f"{PROCESSOR}:patch_size": 14}, "the processor's patch_size is 14"),
    ],
    "llava": [
        ({"vision_feature_layer": [-1, -2]}, "in rising order"),
        ({"vision_feature_layer": [1, -1]}, "from the same end"),
        ({"vision_feature_select_strategy": "full"}, "passes on the patches"),
    ],
    "janus": [
        ({"vision_config.depth": 3}, "runs two layers"),
        ({"vision_config.use_qk_norm": True}, "no bias for those norms"),
    ],
    "internvl": [
        ({"vision_config.norm_type": "rms_norm"}, "3200 wide"),
        ({"vision_config.use_qk_norm": True}, "one kind for all"),
        ({"vision_config.use_absolute_position_embeddings": False}, "llama.cpp needs them"),
        ({"vision_feature_select_strategy": "full"}, "leaves out the class token"),
        ({"downsample_ratio": 0.33}, "cannot be shrunk"),
    ],
    "internvl_chat": [
        ({"ps_version": "v1"}, "columns as rows"),
        ({"force_image_size": 64}, "positions are for 32"),
    ],
    "lfm2_vl": [
        ({"downsample_factor": 1}, "needs at least 2"),
        ({f"{PROCESSOR}:encoder_patch_size": 16}, "differ from the model's"),
    ],
    "minicpmv4_6": [
        ({"vision_config.image_size": 64}, "assumes 70"),
        ({"merger_times": 2}, "merger_times of 1"),
        ({"insert_layer_id": 3}, "has 3 layers"),
        ({"downsample_mode": "4x"}, "differ from the model's"),
    ],
    "granite4_vision": [
        ({"deepstack_layer_map": [[-3, 4], [-2, 1], [-1, 3]]}, "needs layer 0"),
        ({"spatial_vision_layer": 1}, "from its end"),
        ({"downsample_rate": "3/4"}, "needs a half"),
        ({"qformer_config.hidden_act": "relu"}, "Q-Formers read every patch"),
    ],
    "deepseekocr-unlimited": [
        ({"vision_config.sam_config.global_attn_indexes": [1]}, "in every third"),
        ({"vision_config.encoder_config.hidden_act": "gelu"}, "with quick_gelu"),
        ({f"{PROCESSOR}:tile_size": 512}, "tiles of 640"),
    ],
    "deepseekocr2": [({"vision_config.encoder_config.hidden_act": "gelu"}, "with SiLU")],
    "nemotron_vl": [({"ps_version": "v1"}, "ps_version of v2")],
}
WARNED = {
    "gemma3": [({f"{PROCESSOR}:do_pan_and_scan": True}, "without crops")],
    "mistral3": [({"text_config.rms_norm_eps": 0.01}, "takes 1e-5")],
    "llava": [({}, "leaves out the first"), ({"image_grid_pinpoints": [[32, 64]]}, "whole tiles")],
    "internvl_chat": [({"use_thumbnail": False}, "always adds the whole picture")],
    "lfm2_vl": [({f"{PROCESSOR}:max_image_tokens": 1024}, "--image-max-tokens")],
    "minicpmv4_6": [({f"{PROCESSOR}:slice_mode": False}, "up to 9 slices")],
    "deepseekocr2": [({f"{PROCESSOR}:crop_to_patches": False}, "always adds the tiles")],
    "llama4": [({}, "column by column")],
    "nemotron_vl": [({}, "32 by 32 pixels")],
}
REFUSED_TEXT = {
    "deepseek2ocr": [
        ({"text_config.use_mla": True}, "without latent attention"),
        ({"text_config.rope_parameters.rope_theta": 500}, "needs 10000"),
        ({"text_config.mlp_layer_types": ["sparse", "dense"]}, "dense layers before"),
    ],
    "cogvlm": [({"num_multi_query_heads": 2}, "not CogVLM2")],
}


def messages_with(changes, folder, *options, status):
    changed = shutil.copytree(folder, folder.with_name("changed"), dirs_exist_ok=True)
    for place, value in changes.items():
        file, _, path = place.rpartition(":")
        file, (*maps, name) = changed / (file or "config.json"), path.split(".")
        inner = settings = json.loads(file.read_text())
        for key in maps:
            inner = inner[key]
        inner[name] = value
        file.write_text(json.dumps(settings))
    return convert("--model", changed, "--dry-run", *options, status=status).stderr


@pytest.mark.parametrize("case", REFUSED | WARNED)
def test_a_projector_names_what_it_cannot_follow(case, tmp_path):
    CASES[case].build(tmp_path / "model")
    for table, status in [(REFUSED, 1), (WARNED, 0)]:
        for changes, message in table.get(case, []):
            assert message in messages_with(changes, tmp_path / "model", "--mmproj", status=status)


@pytest.mark.parametrize("case", REFUSED_TEXT)
def test_a_text_model_names_what_it_cannot_follow(case, tmp_path):
    all_cases()[case].build(tmp_path / "model")
    for changes, message in REFUSED_TEXT[case]:
        assert message in messages_with(changes, tmp_path / "model", status=1)
