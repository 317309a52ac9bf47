"""The towers that read a picture at its own size: those of Qwen, GLM, Kimi and their like."""

import json
from functools import partial

import torch
import transformers
from cases.dense import EXPERTS, as_flat_qwen
from cases.experts import DEEPSEEK3
from cases.recurrent import DELTA, DELTA_MOE
from cases.sectioned_rope import EXAONE_TEXT, GLM_MOE, GLM_OCR, HALF, HUNYUAN, PADDLE, sectioned
from models import edit_config, read_config, rename_tensors, save_as_loaded, set_tensors
from multimodal import tiny_multimodal

from projector_cases import NORMALISATION, ProjectorCase, nest_processor, picture

LAYERS = {"hidden_size": 32, "intermediate_size": 96, "patch_size": 14}
BLOCKS = LAYERS | {"depth": 3, "num_heads": 2, "out_hidden_size": 64}
ENCODER = LAYERS | {"num_hidden_layers": 2, "num_attention_heads": 2}
LIMITS = {"size": {"shortest_edge": 1000, "longest_edge": 100000}}
# 10 by 12 patches: not a square, and more than one window each way.
PICTURE = picture(140, 168)


def features(model, processor, image):
    inputs = processor(images=[image], do_resize=False, return_tensors="pt")
    found = model.get_image_features(inputs.pixel_values, inputs.image_grid_thw)
    deep = getattr(found, "deepstack_features", None) or []
    return torch.cat([found.pooler_output[0], *(torch.cat([*rows]) for rows in deep)], dim=-1)


def case(model_type, text, tower, processor="Qwen2VL", outer=None, settings=LIMITS, **options):
    make = partial(tiny_multimodal, model_type, text, vision_config=tower, **outer or {})
    processor = getattr(transformers, f"{processor}ImageProcessor")
    options = {"media": PICTURE, "features": features} | options
    return ProjectorCase(make, lambda: processor(**NORMALISATION, **settings), **options)


def write_processor(folder, settings):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def as_published_qwen(folder):
    """As transformers 4 saved it."""
    as_flat_qwen(folder)
    limits = {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2}
    name = {"image_processor_type": "Qwen2_5_VLImageProcessor"}
    write_processor(folder, NORMALISATION | limits | name)


def as_published_paddle(folder):
    as_flat_qwen(folder)
    write_processor(folder, NORMALISATION | {"min_pixels": 1000, "max_pixels": 100000})
    unused = ["embeddings.packing_position_embedding.weight", "head.probe"]
    set_tensors(folder, {f"visual.vision_model.{name}": torch.ones(2, 32) for name in unused})


def with_published_kimi_names(folder):
    rename_tensors(folder, "model.blocks.", "model.layers.")
    rename_tensors(folder, "encoder.patch_embed.", "patch_embed.")
    rename_tensors(folder, "model.mm_projector.", "mm_projector.")


def as_published_kimi(folder):
    with_published_kimi_names(folder)
    tower = {"vt_" + name: size for name, size in ENCODER.items() if name != "patch_size"}
    tower |= {"init_pos_emb_height": 6, "init_pos_emb_width": 6}
    edit_config(folder, architectures=["KimiK25ForConditionalGeneration"], vision_config=tower)
    write_processor(folder, {"media_proc_cfg": NORMALISATION | {"in_patch_limit": 400}})


def as_kimi_vl(folder):
    """Kimi-K2.5 kept Kimi-VL's tower and merger, and adds only what tells frames apart."""
    tower = ENCODER | {"init_pos_emb_height": 6, "init_pos_emb_width": 6}
    names = {"architectures": ["KimiVLForConditionalGeneration"], "model_type": "kimi_vl"}
    edit_config(folder, **names, vision_config=tower)
    with_published_kimi_names(folder)
    rename_tensors(folder, "mm_projector.", "multi_modal_projector.")
    rename_tensors(folder, "projector.proj.0.", "projector.linear_1.")
    rename_tensors(folder, "projector.proj.2.", "projector.linear_2.")
    write_processor(folder, NORMALISATION)


def with_unused_deepstack(folder):
    tower = read_config(folder)["vision_config"] | {"deepstack_visual_indexes": []}
    edit_config(folder, vision_config=tower)


def kimi(**options):
    tower = ENCODER | {"pos_emb_height": 6, "pos_emb_width": 6}
    outer = {"projection_hidden_size": 32}
    return case("kimi_k25", DEEPSEEK3, tower, "Kimi_K25", outer, {}, **options)


QWEN2, QWEN3 = sectioned([2, 3, 3]), sectioned([6, 5, 5]) | {"head_dim": 32}
QWEN2_TOWER = {"depth": 2, "num_heads": 2, "embed_dim": 32, "hidden_size": 64, "mlp_ratio": 3}
WINDOWED = BLOCKS | {"depth": 4, "fullatt_block_indexes": [1, 3]}
PLACED = BLOCKS | {"num_position_embeddings": 16}
DEEP = PLACED | {"deepstack_visual_indexes": [0, 2]}
GLM = BLOCKS | {"image_size": 56, "rms_norm_eps": 0.01}
GRID = ENCODER | {"image_size": 56}

CASES = {
    "qwen2vl": case("qwen2_vl", QWEN2, QWEN2_TOWER),
    "qwen2_5vl": case("qwen2_5_vl", QWEN2, WINDOWED, save=save_as_loaded, rewrite=nest_processor),
    "qwen2_5vl-published": case("qwen2_5_vl", QWEN2, WINDOWED, rewrite=as_published_qwen),
    "qwen2_5vl-only-windows": case("qwen2_5_vl", QWEN2, BLOCKS),
    "qwen3vl": case("qwen3_vl", QWEN3, DEEP),
    "qwen3vl-moe": case("qwen3_vl_moe", QWEN3 | EXPERTS, DEEP, rewrite=nest_processor),
    "qwen35": case("qwen3_5", DELTA, PLACED, rewrite=with_unused_deepstack),
    "qwen35-moe": case("qwen3_5_moe", DELTA_MOE, PLACED),
    "exaone4_5": case(
        "exaone4_5", EXAONE_TEXT, WINDOWED | {"num_heads": 4, "num_key_value_heads": 2}
    ),
    "glm4v": case("glm4v", HALF, GLM, "Glm4v"),
    "glm4v-moe": case("glm4v_moe", GLM_MOE, GLM | {"attention_bias": True}, "Glm46V"),
    "glm_ocr": case("glm_ocr", GLM_OCR, GLM, "Glm46V"),
    "paddleocr": case("paddleocr_vl", PADDLE, GRID, "PaddleOCRVL"),
    "paddleocr-published": case(
        "paddleocr_vl", PADDLE, GRID, "PaddleOCRVL", rewrite=as_published_paddle
    ),
    "hunyuan_vl": case(
        "hunyuan_vl",
        HUNYUAN,
        ENCODER | {"max_image_size": 56},
        "HunYuanVL",
        settings=LIMITS | {"patch_size": 14},
    ),
    "kimi_k25": kimi(),
    "kimi_k25-published": kimi(rewrite=as_published_kimi),
    # At the size of the learnt positions, which llama.cpp stretches in another way.
    "kimi_vl": kimi(rewrite=as_kimi_vl, media=picture(84, 84)),
}
