"""The text models beside towers that read pictures at their own size. Most have a sectioned rope."""

from dataclasses import replace

from models import edit_config, edited_tensors, read_config, write_config
from multimodal import tiny_multimodal

from cases import Case
from cases.containers import VISION, with_text_settings
from cases.core import LLAMA3
from cases.dense import EXAONE, ROPE, TOWER, as_flat_qwen
from cases.experts import GLM, routed_error
from cases.large_mixtures import CASES as LARGE_MIXTURES
from cases.llama_like import RANKS


def sectioned(sections, **rope):
    return {"rope_parameters": ROPE["rope_parameters"] | {"mrope_section": sections} | rope}


def with_a_prediction_layer(prefix):
    def rewrite(folder):
        with_text_settings(num_nextn_predict_layers=1)(folder)
        with edited_tensors(folder) as tensors:
            tensors[f"{prefix}.eh_proj.weight"] = tensors["lm_head.weight"].clone()

    return rewrite


def as_flat_glm(folder):
    """GLM-4.1V was published with the text model's settings at the top."""
    as_flat_qwen(folder)
    edit_config(folder, partial_rotary_factor=0.5)


def as_published_hunyuan(folder):
    text = read_config(folder)["text_config"]
    del text["model_type"], text["rope_parameters"]
    rope = {"type": "xdrope", "alpha": 1000.0, "factor": 1.0, "xdrope_section": [4.0, 4, 4, 4]}
    text |= {"rope_theta": 700.0, "rope_scaling": rope, "pad_token_id": -1}
    edit_config(folder, ["text_config"], **text)


def named(model_type, name):
    return lambda folder: edit_config(folder, architectures=[name], model_type=model_type)


def around(model_type, name, prefix=""):
    """Puts a plain text model inside a class that only its publisher's code defines."""

    def rewrite(folder):
        outer = {"architectures": [name], "model_type": model_type}
        write_config(folder, outer | {"text_config": read_config(folder)})
        with edited_tensors(folder) as tensors:
            tensors |= {prefix + name: tensors.pop(name) for name in list(tensors)}

    return rewrite


def as_sarashina(folder):
    around("sarashina2_vision", "Sarashina2VisionForCausalLM", "llm.")(folder)
    with edited_tensors(folder) as tensors:
        tensors["norm.weight"] = tensors["llm.model.norm.weight"] + 1


def inside(model_type, text, vision, **options):
    settings = {"text_config": text, "vision_config": vision}
    return Case(model_type, settings, make=tiny_multimodal, **options)


GLM_TOWER = TOWER | {"depth": 1, "num_heads": 2, "image_size": 28}
HALF = sectioned([1, 1, 2], partial_rotary_factor=0.5)
GLM_MOE = GLM | sectioned([2, 3, 3], partial_rotary_factor=0.5)
GLM_OCR = sectioned([4, 6, 6]) | {"head_dim": 32}
PADDLE = sectioned([4, 6, 6]) | {"head_dim": 32}
HUNYUAN = sectioned([4, 4, 4, 4], rope_type="dynamic", alpha=1000.0, factor=1.0) | {"head_dim": 32}
HUNYUAN_TOWER = VISION | {"max_image_size": 32}
SMALL_GRID = VISION | {"image_size": 28}
EXAONE_TEXT = EXAONE | {"model_type": "exaone4", "rope_parameters": LLAMA3}
EXAONE_TOWER = TOWER | {"depth": 1, "num_heads": 2, "num_key_value_heads": 1}
EXAONE_TOWER |= {"fullatt_block_indexes": [0]}


def as_published_exaone(folder):
    with_a_prediction_layer("mtp")(folder)
    with_text_settings(model_type="exaone4_5_text")(folder)


CASES = {
    "glm4v": inside("glm4v", HALF, GLM_TOWER),
    "glm4v-published": inside("glm4v", HALF, GLM_TOWER, rewrite=as_flat_glm),
    "glm4vmoe": inside("glm4v_moe", GLM_MOE, GLM_TOWER, error=routed_error),
    "glm_ocr": inside("glm_ocr", GLM_OCR, GLM_TOWER),
    "glm_ocr-published": inside(
        "glm_ocr",
        GLM_OCR,
        GLM_TOWER,
        rewrite=with_a_prediction_layer("model.language_model.layers.2"),
    ),
    "paddleocr": inside("paddleocr_vl", PADDLE, SMALL_GRID),
    "paddleocr-published": inside("paddleocr_vl", PADDLE, SMALL_GRID, rewrite=as_flat_qwen),
    "exaone4_5": inside("exaone4_5", EXAONE_TEXT, EXAONE_TOWER),
    "exaone4_5-published": inside(
        "exaone4_5", EXAONE_TEXT, EXAONE_TOWER, rewrite=as_published_exaone
    ),
    "hunyuan_vl": inside("hunyuan_vl", HUNYUAN, HUNYUAN_TOWER),
    "hunyuan_vl-published": inside(
        "hunyuan_vl", HUNYUAN, HUNYUAN_TOWER, rewrite=as_published_hunyuan
    ),
    "dots_ocr": Case("qwen2", ROPE, named("dots_ocr", "DotsOCRForCausalLM")),
    "youtu-in-youtu-vl": Case("youtu", RANKS, named("youtu_vl", "YoutuVLForConditionalGeneration")),
    "sarashina2_vision": Case("llama", ROPE, as_sarashina),
    "glm_dsa-in-glm5v": replace(
        LARGE_MIXTURES["glm_dsa"],
        rewrite=around("glm5v", "Glm5vForConditionalGeneration", "language_model."),
    ),
    "qwen3-in-step3-vl": Case(
        "qwen3", {"head_dim": 32}, around("step_robotics", "StepVLForConditionalGeneration")
    ),
}
