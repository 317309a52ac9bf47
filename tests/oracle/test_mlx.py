"""Exports that mlx-lm saves, judged by llama.cpp's logits against those of the source."""

import shutil
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from cases import all_cases
from cases.core import YARN
from cases.experts import GPT_OSS
from gguf import GGUFReader
from judges import MAX_LOGIT_ERROR, convert, relative_error, runtime_logits
from mlx_lm.utils import dequantize_model, load_model, quantize_model, save_config, save_model
from models import (
    VOCABULARY_SIZE,
    edit_config,
    random_ids,
    read_config,
    rename_tensors,
    save,
    tiny_model,
    to_f32,
)

CASES = all_cases()
GEMMA4 = {"global_head_dim": 32, "num_global_key_value_heads": 1}
QWEN_VL = {"tie_word_embeddings": False}
# Each family whose tensors mlx-lm renames or rearranges. With it stand the settings that published
# models have and mlx-lm needs for loading, but transformers 5 does not save.
REARRANGED = {
    "afmoe": {},
    "bailingmoe2": {"moe_router_enable_expert_bias": True},
    "deepseek2-lite": {"rope_scaling": YARN},
    "deepseek3": {},
    "gemma3-multimodal": {"vocab_size": VOCABULARY_SIZE},
    "gemma4-experts": GEMMA4,
    "gemma4-multimodal": GEMMA4 | {"vocab_size": VOCABULARY_SIZE},
    "glm4moe": {"partial_rotary_factor": 0.5},
    "gpt2": {"n_ctx": 256},
    "gptneox-published": {},
    "granite4-published": {"intermediate_size": 128},
    "granitehybrid-published": {},
    "granitemoe": {},
    "lfm2": {"block_dim": 64},
    "llama4-vision": {},
    "mamba": {},
    "mamba2": {},
    "mistral3": {},
    "mixtral": {},
    "nemotronh-published": {},
    "nemotronhmoe-published": {},
    "olmoe": {},
    "qwen2moe": {},
    "qwen2vl-published": {},
    "qwen35": {"model_type": "qwen3_5"},
    "qwen35-vision": {"full_attention_interval": 2},
    "qwen35moe-vision-fused": {"full_attention_interval": 2},
    "qwen3moe-published": {},
    "qwen3next-published": {},
    "qwen3vl": QWEN_VL,
    "qwen3vlmoe-published": QWEN_VL | {"num_experts": 4, "norm_topk_prob": True},
}
# What mlx-lm takes for granted, as it holds of every published model.
USUAL = {
    "deepseek2-lite": {"save": save},
    "gpt2": {"rewrite": lambda folder: rename_tensors(folder, "transformer.", "")},
    "gptneox-published": {
        "settings": CASES["gptneox-published"].settings | {"intermediate_size": 256}
    },
    "mixtral": {"settings": CASES["mixtral"].settings | {"head_dim": 16}},
}


def in_mlx(source: Path, **needed):
    config = read_config(source)
    older = {"rope_theta": 10000.0, "rope_scaling": None}
    settings = older | config | needed
    if "text_config" in config:
        settings["text_config"] = older | config["text_config"] | needed
    return load_model(source, model_config=settings)[0]


def export(model, config, source: Path, folder: Path) -> Path:
    save_model(folder, model)
    save_config(dict(config), folder / "config.json")
    for file in source.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize("case", REARRANGED)
def test_an_export_computes_what_its_source_does(case, tmp_path):
    source = tmp_path / "source"
    model = replace(CASES[case], **USUAL.get(case, {})).build(source)
    loaded = in_mlx(source, **REARRANGED[case])
    folder = export(loaded, read_config(source), source, tmp_path / "export")
    error = CASES[case].error(model, to_f32(folder))
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR


def tensors(gguf: Path):
    return {tensor.name: tensor for tensor in GGUFReader(gguf).tensors}


def mixed_widths(path, _module):
    return {"bits": 6, "group_size": 32} if "down_proj" in path else True


@pytest.mark.parametrize(
    ("mode", "bits"),
    [("affine", bits) for bits in (2, 3, 4, 5, 6, 8)] + [("mxfp4", 4), ("nvfp4", 4), ("mxfp8", 8)],
)
def test_a_quantized_export_computes_what_mlx_does(mode, bits, tmp_path):
    original = tiny_model("llama", intermediate_size=128)
    source = save(original, tmp_path / "source")
    group_size = 64 if mode == "affine" else None
    model, config = quantize_model(
        in_mlx(source), read_config(source), group_size, bits, mode, mixed_widths
    )
    gguf = to_f32(export(model, config, source, tmp_path / "export"))
    ids = random_ids(original)
    wanted = np.array(model(mx.array([ids]))[0].astype(mx.float32))
    assert relative_error(runtime_logits(gguf, ids), wanted) < MAX_LOGIT_ERROR


def test_quantized_experts_have_the_values_that_mlx_gives_them(tmp_path):
    source = tmp_path / "source"
    CASES["qwen3moe-published"].build(source)
    model, config = quantize_model(in_mlx(source), read_config(source), 32, 4)
    found = tensors(to_f32(export(model, config, source, tmp_path / "packed")))
    plain = export(dequantize_model(model), read_config(source), source, tmp_path / "plain")
    for name, wanted in tensors(to_f32(plain)).items():
        np.testing.assert_allclose(found[name].data, wanted.data, atol=1e-6)


def test_gpt_oss_keeps_its_experts_in_mxfp4(tmp_path):
    original = tiny_model("gpt_oss", **GPT_OSS | {"intermediate_size": 64})
    source = save(original, tmp_path / "source")
    # mlx-lm loads only the publisher's packed experts, which have their outputs first.
    weights = mx.load(str(source / "model.safetensors"))
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        codes, scales = mx.quantize(weights.pop(name).swapaxes(1, 2), mode="mxfp4")
        weights[f"{name}_blocks"] = codes.view(mx.uint8).reshape(*scales.shape, 16)
        weights[f"{name}_scales"] = scales
    mx.eval(weights)
    mx.save_safetensors(str(source / "model.safetensors"), weights)
    edit_config(source, quantization_config={"quant_method": "mxfp4"})
    model, config = load_model(source)
    folder = export(model, config, source, tmp_path / "export")

    for made in (source, folder):
        convert("--model", made, made / "own.gguf")
    found, wanted = tensors(folder / "own.gguf"), tensors(source / "own.gguf")
    assert found["blk.0.ffn_up_exps.weight"].tensor_type.name == "MXFP4"
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        np.testing.assert_array_equal(found[name].data, tensor.data)
