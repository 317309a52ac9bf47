"""Exports that mlx-lm saves, judged by llama.cpp's logits against those of the source."""

import shutil
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from cases import all_cases
from cases.experts import GPT_OSS
from gguf import GGUFReader
from judges import MAX_LOGIT_ERROR, convert, relative_error, runtime_logits
from mlx_lm.utils import dequantize_model, load_model, quantize_model, save_config, save_model
from models import edit_config, random_ids, read_config, save, tiny_model, to_f32

CASES = all_cases()
# Each family whose tensors mlx-lm renames or rearranges, in a form that it loads.
REARRANGED = [
    "afmoe",
    "bailingmoe2",
    "deepseek2",
    "deepseek3",
    "gemma3-multimodal",
    "gemma3n-published",
    "gemma4-experts",
    "gemma4-multimodal",
    "glm4moe",
    "gpt2",
    "gptneox-published",
    "granite4-published",
    "granitehybrid-published",
    "granitemoe",
    "lfm2-published",
    "llama4-vision",
    "mamba",
    "mamba2",
    "mistral3",
    "mixtral",
    "nemotronh-published",
    "nemotronhmoe-published",
    "olmoe",
    "qwen2moe",
    "qwen2vl-published",
    "qwen35",
    "qwen35-vision",
    "qwen35moe-vision-fused",
    "qwen3moe-published",
    "qwen3next-published",
    "qwen3vl",
    "qwen3vlmoe-published",
]
# mlx-lm insists on settings that transformers 5 no longer saves. No weight depends on them.
OLDER_SETTINGS = {"rope_theta": 10000.0, "rope_scaling": None}


def in_mlx(source: Path):
    config = read_config(source)
    settings = OLDER_SETTINGS | config
    if "text_config" in config:
        settings["text_config"] = OLDER_SETTINGS | config["text_config"]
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
    model = CASES[case].build(source)
    folder = export(in_mlx(source), read_config(source), source, tmp_path / "export")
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
