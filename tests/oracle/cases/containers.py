"""Text models under another class: inside a multimodal model, or renamed by training."""

from models import edit_config, read_config, rename_tensors, save_as_loaded
from multimodal import tiny_multimodal

from cases import Case
from cases.dense import TOWER, qwen_vl
from cases.experts import DEEPSEEK3, routed_error

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}
SIGLIP = VISION | {"model_type": "siglip_vision_model"}


def inside(model_type, text, vision=VISION, **options):
    settings = {"text_config": text, "vision_config": vision}
    return Case(model_type, settings, make=tiny_multimodal, **options)


def with_text_settings(**settings):
    """Publishers leave the class of the model that they started from in `text_config`."""

    def rewrite(folder):
        edit_config(folder, text_config=read_config(folder)["text_config"] | settings)

    return rewrite


def as_published_kimi(folder):
    with_text_settings(architectures=["DeepseekV3ForCausalLM"], model_type="kimi_k2")(folder)
    rename_tensors(folder, "model.blocks.", "model.layers.")


def as_class(name):
    return lambda folder: edit_config(folder, architectures=[name])


CASES = {
    "llama-sharded-class": Case("llama", {}, as_class("FSDPLlamaForCausalLM")),
    "qwen3-wrong-class": Case("qwen3", {"head_dim": 32}, as_class("Qwen2ForCausalLM")),
    "qwen2vl-text-class": qwen_vl(
        "qwen2_5_vl",
        [2, 3, 3],
        TOWER,
        rewrite=with_text_settings(architectures=["Qwen2ForCausalLM"]),
    ),
    "llama-in-llava": inside(
        "llava", {}, rewrite=with_text_settings(architectures=["LlamaForCausalLM"])
    ),
    "mistral-in-llava-next": inside(
        "llava_next", {"model_type": "mistral", "sliding_window": None}, save=save_as_loaded
    ),
    "qwen2-in-llava-onevision": inside("llava_onevision", {}),
    "llama-in-smolvlm": inside(
        "smolvlm", {}, rewrite=with_text_settings(architectures=["VLlama3ForCausalLM"])
    ),
    "cohere2-in-aya-vision": inside(
        "aya_vision", {"num_hidden_layers": 4, "sliding_window": 8}, SIGLIP
    ),
    "deepseek3-in-kimi": inside("kimi_k25", DEEPSEEK3, error=routed_error),
    "deepseek3-in-kimi-published": inside(
        "kimi_k25", DEEPSEEK3, rewrite=as_published_kimi, error=routed_error
    ),
}
