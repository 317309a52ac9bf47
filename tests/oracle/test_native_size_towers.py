"""The towers that read a picture at its own size: their limits, refusals and made-up checkpoints."""

import json
import re

import numpy as np
import pytest
from cases import all_cases
from judges import convert, relative_error
from made_up import MadeUp, numbered, under
from made_up.shapes import WIDTH
from models import edit_config, read_config, to_f32
from mtmd import runtime_embedding
from projector_cases import NORMALISATION, all_projector_cases, picture
from projector_cases.native_size import PICTURE, write_processor
from test_projectors import convert_both
from transformers import AutoImageProcessor

CASES = all_projector_cases()
INNER, TOWER = 96, 32


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def without_biases(tensors):
    return {name: shape for name, shape in tensors.items() if not name.endswith("bias")}


def made_up(name, model_type, tower, tensors):
    config = {"architectures": [name], "model_type": model_type, "hidden_size": WIDTH}
    tower |= {"hidden_size": TOWER, "intermediate_size": INNER, "patch_size": 14}
    settings = NORMALISATION | {"min_pixels": 3136, "max_pixels": 100000}
    config["vision_config"] = tower | {"spatial_merge_size": 2}
    return MadeUp(config, tensors, rewrite=lambda folder: write_processor(folder, settings))


def dots_ocr():
    block = layer("norm1", TOWER) | layer("norm2", TOWER) | layer("mlp.fc2", TOWER, INNER)
    block |= layer("attn.qkv", 3 * TOWER, TOWER) | layer("attn.proj", TOWER, TOWER)
    block |= layer("mlp.fc1", INNER, TOWER) | layer("mlp.fc3", INNER, TOWER)
    norms = layer("patch_embed.patchifier.norm", TOWER) | layer("post_trunk_norm", TOWER)
    tensors = without_biases(numbered("blocks", 3, block) | norms) | MERGER
    tensors |= layer("patch_embed.patchifier.proj", TOWER, 3, 14, 14) | layer("merger.ln_q", TOWER)
    tower = {"embed_dim": TOWER, "num_hidden_layers": 3, "num_attention_heads": 2}
    tower["rms_norm_eps"] = 1e-5
    return made_up("DotsOCRForCausalLM", "dots_ocr", tower, under("vision_tower", tensors))


def youtu_vl():
    block = layer("layer_norm1", TOWER) | layer("layer_norm2", TOWER)
    block |= layer("mlp.fc1", INNER, TOWER) | layer("mlp.fc2", TOWER, INNER)
    for name in ["q", "k", "v", "out"]:
        block |= layer(f"self_attn.{name}_proj", TOWER, TOWER)
    tensors = numbered("encoder.layers", 3, block) | layer("post_layernorm", TOWER)
    tensors |= layer("embeddings.patch_embedding", TOWER, 3 * 14 * 14)
    tensors = under("siglip2.vision_model", tensors) | MERGER | {"merger.ln_q.weight": (TOWER,)}
    tower = {"num_hidden_layers": 3, "num_attention_heads": 2, "window_size": 56}
    tower["fullatt_block_indexes"] = [1]
    return made_up("YoutuVLForConditionalGeneration", "youtu_vl", tower, tensors)


def mimo_v2():
    block = without_biases(layer("norm1", TOWER) | layer("norm2", TOWER))
    block |= layer("attn.qkv", 8 * 16, TOWER) | layer("attn.proj", TOWER, 4 * 16)
    block |= layer("mlp.gate_proj", INNER, TOWER) | layer("mlp.up_proj", INNER, TOWER)
    tensors = numbered("blocks", 3, block | layer("mlp.down_proj", TOWER, INNER))
    tensors |= numbered("blocks", [1, 2], {"attn.sinks": (4,)})
    tensors |= without_biases(MERGER | layer("merger.ln_q", TOWER))
    tensors["patch_embed.proj.weight"] = (TOWER, 3, 2, 14, 14)
    tower = {"depth": 3, "num_heads": 4, "num_key_value_heads": 2, "qk_channels": 16}
    tower |= {"fullatt_block_indexes": [0], "vit_window_attn_types": [-1, 0, 1]}
    tower |= {"visual_token_window_size": 8, "use_sink": True}
    tensors = under("visual", tensors) | {"speech_embeddings.0.weight": (8, 8)}
    return made_up("MiMoV2ForCausalLM", "mimo_v2", tower, tensors)


MERGER = layer("merger.mlp.0", 4 * TOWER, 4 * TOWER) | layer("merger.mlp.2", WIDTH, 4 * TOWER)
MADE_UP = {"dots_ocr": dots_ocr(), "youtu_vl": youtu_vl(), "mimo_v2": mimo_v2()}


@pytest.mark.parametrize("name", MADE_UP)
def test_a_made_up_projector_runs_in_each_type(name, tmp_path):
    all_cases()["llama"].build(tmp_path / "text")
    text = to_f32(tmp_path / "text")
    MADE_UP[name].build(tmp_path)
    convert("--model", tmp_path, tmp_path / "p.gguf", "--mmproj", "--outtype", "F32,BF16,Q8_0")
    files = [tmp_path / f"p-{kind}.gguf" for kind in ["F32", "BF16", "Q8_0"]]
    convert("verify", files[0], "--model", tmp_path)
    exact, *rounded = (runtime_embedding(text, file, PICTURE) for file in files)
    assert exact.shape == (30, WIDTH) and np.isfinite(exact).all()
    assert all(relative_error(embedding, exact) < 0.15 for embedding in rounded)


def edit_processor(folder, **settings):
    saved = json.loads((folder / "preprocessor_config.json").read_text())
    write_processor(folder, saved | settings)


@pytest.mark.parametrize(
    "case, limits",
    [
        ("qwen2vl", {"size": {"shortest_edge": 15680, "longest_edge": 39200}}),
        ("qwen2vl", {"min_pixels": 15680, "max_pixels": 39200}),
        ("glm4v", {"size": {"shortest_edge": 31360, "longest_edge": 78400}}),
        ("paddleocr", {"min_pixels": 15680, "max_pixels": 39200}),
    ],
)
def test_pictures_get_as_many_tokens_as_in_transformers(case, limits, tmp_path):
    """By the file's keys, or else by the flags that the conversion advises."""
    CASES[case].build(tmp_path)
    edit_processor(tmp_path, **limits)
    files = convert_both(tmp_path, "--outtype", "f32")
    said = convert("--model", tmp_path, "--mmproj", "--dry-run").stderr
    flags = re.findall(r"--image-(min|max)-tokens (\d+)", said)
    options = {f"image_{end}_tokens": int(count) for end, count in flags}
    processor = AutoImageProcessor.from_pretrained(tmp_path)
    for image in [picture(56, 84), picture(280, 420)]:
        patches = processor(images=[image], return_tensors="pt").image_grid_thw.prod()
        assert len(runtime_embedding(*files, image, **options)) == patches // 4


# By case: changes to the tower's settings, each with a part of its refusal.
TOWER_REFUSALS = {
    "qwen2_5vl-published": [
        ({"fullatt_block_indexes": [0, 3]}, "the last of every few layers"),
        ({"window_size": 224}, "always takes 112"),
        ({"spatial_merge_size": 4}, "only 2 by 2"),
        ({"temporal_patch_size": 1}, "temporal_patch_size is 1"),
        ({"hidden_act": "relu"}, "activation is relu"),
        ({"rope_parameters": {"rope_theta": 100.0}}, "always takes 10000"),
        ({"intermediate_size": 32}, "swaps"),
        ({"patch_size": 16}, "the vision tower's are 16 and 2"),
    ],
    "qwen3vl": [({"deepstack_visual_indexes": [2, 0]}, "rising order")],
    "paddleocr": [({"hidden_act": "quick_gelu"}, "for the merger")],
    "hunyuan_vl": [
        ({"interpolate_mode": "bicubic"}, "only bilinear"),
        ({"hidden_act": "silu"}, "always takes GELU"),
    ],
    "kimi_k25": [
        ({"merge_kernel_size": [2, 1]}, "needs a square"),
        ({"projector_ln_eps": 0.01}, "the epsilon 0.01"),
    ],
    "kimi_vl": [({"init_pos_emb_width": 4}, "6 by 4")],
    "step3": [({"image_size": 364}, "needs them equal")],
    "youtu_vl": [({"fullatt_block_indexes": []}, "no windows at all")],
    "mimo_v2": [({"use_sink": False}, "use_sink")],
}


def refusal(folder):
    return convert("--model", folder, "--mmproj", "--dry-run", status=1).stderr


@pytest.mark.parametrize("case", TOWER_REFUSALS)
def test_a_tower_that_llama_cpp_cannot_follow_is_refused(case, tmp_path):
    (CASES | MADE_UP)[case].build(tmp_path)
    tower = read_config(tmp_path)["vision_config"]
    for change, cause in TOWER_REFUSALS[case]:
        edit_config(tmp_path, vision_config=tower | change)
        assert cause in refusal(tmp_path)


def test_limits_that_contradict_each_other_are_refused(tmp_path):
    CASES["qwen2vl"].build(tmp_path)
    edit_processor(tmp_path, min_pixels=200000)
    assert "at least 200000 pixels and at most 100000" in refusal(tmp_path)


def test_a_bias_on_steps_projector_is_refused(tmp_path):
    CASES["step3"].build(tmp_path)
    edit_config(tmp_path, projector_bias=True)
    assert "projector_bias" in refusal(tmp_path)


@pytest.mark.parametrize("case", ["glm4v", "hunyuan_vl"])
def test_sections_that_miss_the_ropes_size_are_refused(case, tmp_path):
    all_cases()[case].build(tmp_path)
    text = read_config(tmp_path)["text_config"]
    text["rope_parameters"]["mrope_section"] = [1, 1, 1]
    edit_config(tmp_path, text_config=text)
    assert "[1, 1, 1]" in convert("--model", tmp_path, "--dry-run", status=1).stderr
