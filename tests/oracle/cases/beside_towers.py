"""The text models of LightOnOCR, InternVL, Janus, MiniCPM-V, Granite Vision, DeepSeek-OCR and others."""

import torch
import vision_models as tiny
from models import edit_config, edited_tensors, logit_error

from cases import Case
from cases.experts import routed_error


def text_of(make, rewrite=None, error=logit_error):
    return Case("", make=lambda _: make(), rewrite=rewrite, error=error)


def as_cogvlm(folder):
    """On text it computes what Llama does. A picture's weights are random, so that a mix-up shows."""
    tiny.joined(folder, [f"{name}_proj" for name in "qkv"], "language_expert_query_key_value")
    tiny.renamed(folder, ("o_proj", "language_expert_dense"), (r"mlp\.", "mlp.language_mlp."))
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if "language_" in name]:
            tensors[name.replace("language_", "vision_")] = torch.randn_like(tensors[name])
    unstated = ["model_type", "num_key_value_heads", "head_dim", "rope_parameters"]
    edit_config(folder, remove=unstated, architectures=["CogVLMForCausalLM"])


CASES = {
    "lightonocr": text_of(tiny.lighton_ocr, tiny.as_published_lighton),
    "qwen3-in-lighton-ocr": text_of(tiny.lighton_ocr),
    "qwen2-in-internvl": text_of(tiny.internvl),
    "qwen2-in-internvl-chat": text_of(tiny.internvl, tiny.as_internvl_chat),
    "llama-in-janus": text_of(tiny.janus),
    "qwen35-in-minicpmv": text_of(tiny.minicpmv),
    "granite4_vision": text_of(tiny.granite4_vision),
    "granite4_vision_fused": text_of(tiny.granite4_vision, tiny.as_granite_4_0),
    "phi4_vision": text_of(tiny.phi4_vision_twin, tiny.as_phi4_vision),
    "deepseek2ocr": text_of(tiny.deepseek_ocr2, error=routed_error),
    "deepseek2ocr-unlimited": text_of(tiny.unlimited_ocr, error=routed_error),
    "deepseek2ocr-published": text_of(
        tiny.unlimited_ocr, tiny.as_published_deepseek_ocr, routed_error
    ),
    "nemotronh-in-omni": text_of(tiny.nemotron_omni),
    "nemotronh-in-nano-vl": text_of(tiny.nemotron_omni, tiny.as_published_nemotron_vl),
    "cogvlm": Case("llama", {"num_key_value_heads": 4}, as_cogvlm),
}
