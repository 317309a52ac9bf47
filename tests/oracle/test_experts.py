"""Mixtures of experts: MXFP4 sources, and settings that no file can follow."""

import numpy as np
import pytest
import torch
from cases.experts import CASES, GPT_OSS, routed_error
from gguf import GGUFReader, quants
from judges import MAX_LOGIT_ERROR, convert, tool
from models import edit_config, edited_tensors, save, tiny_model, to_f32
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

PACKED = "model.layers.0.mlp.experts.down_proj"


def save_packed(folder, exponents):
    """gpt-oss as published. The model returned holds the experts as transformers unpacks them."""
    model = tiny_model("gpt_oss", **GPT_OSS)
    weights, packed = model.state_dict(), {}
    for name in [name for name in weights if name.endswith("_proj")]:
        experts, inputs, outputs = weights[name].shape
        shape = (experts, outputs, inputs // 32)
        # Many blocks lack the large codes, and so have more than one encoding.
        masks = torch.tensor([0xFF, 0xBB, 0x99, 0xFF], dtype=torch.uint8)
        blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        blocks &= masks[torch.randint(4, (*shape, 1))]
        scales = torch.randint(*exponents, shape, dtype=torch.uint8)
        weights[name].copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        packed[name] = {f"{name}_blocks": blocks, f"{name}_scales": scales}

    with edited_tensors(save(model, folder)) as tensors:
        for name, parts in packed.items():
            del tensors[name]
            tensors.update(parts)
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    return model


@pytest.mark.parametrize("preset", [None, "f32", "Q8_0", "Q4_K_M", "Q2_K", "MXFP4_MOE"])
def test_mxfp4_is_kept_without_loss(preset, tmp_path):
    model, gguf = save_packed(tmp_path, exponents=(0, 253)), tmp_path / "out.gguf"
    done = convert("--model", tmp_path, gguf, *(["--outtype", preset] if preset else []))
    assert "6 tensors stay MXFP4" in done.stderr
    written = {tensor.name: tensor for tensor in GGUFReader(gguf).tensors}
    for number, layer in enumerate(model.model.layers):
        gate_up, down = layer.mlp.experts.gate_up_proj, layer.mlp.experts.down_proj
        for part, wanted in {
            "gate": gate_up[..., ::2],
            "up": gate_up[..., 1::2],
            "down": down,
        }.items():
            tensor = written[f"blk.{number}.ffn_{part}_exps.weight"]
            assert tensor.tensor_type.name == "MXFP4"
            found = quants.dequantize(tensor.data, tensor.tensor_type)
            np.testing.assert_array_equal(found, wanted.detach().mT.numpy())
    convert("verify", gguf, "--model", tmp_path)


def test_mxfp4_runs(tmp_path):
    model = save_packed(tmp_path, exponents=(121, 124))
    assert routed_error(model, to_f32(tmp_path, "--tensor-type", "exps=f32")) < MAX_LOGIT_ERROR
    # Against MXFP4 weights, llama.cpp rounds the activations to 8 bits.
    gguf = to_f32(tmp_path)
    assert routed_error(model, gguf) < 10 * MAX_LOGIT_ERROR
    assert "decoded" in tool("llama-simple", "-m", gguf, "-n", "4", "The keeper").stderr


DAMAGE = {
    "are missing": lambda all: all.pop(f"{PACKED}_scales"),
    "not those of MXFP4": lambda all: all.update({f"{PACKED}_scales": torch.ones(6, 64, 2).byte()}),
    "U8": lambda all: all.update({f"{PACKED}_scales": torch.ones(6, 64, 3)}),
    "is there too": lambda all: all.update({PACKED: torch.ones(6, 96, 64)}),
    "NaN": lambda all: all[f"{PACKED}_scales"].fill_(255),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_mxfp4_is_refused(cause, tmp_path):
    save_packed(tmp_path, exponents=(121, 124))
    with edited_tensors(tmp_path) as tensors:
        DAMAGE[cause](tensors)
    message = convert("--model", tmp_path, tmp_path / "out.gguf", status=1).stderr
    assert cause in message and f"{PACKED}_blocks" in message


@pytest.mark.parametrize(
    ("case", "settings", "status", "words"),
    [
        ("gptoss", {"quantization_config": {"quant_method": "hqq"}}, 1, "quantized with hqq"),
        ("gptoss", {"swiglu_limit": 10.0}, 1, "swiglu_limit 7"),
        ("gptoss", {"layer_types": ["full_attention"] * 2}, 1, "in turn"),
        ("qwen2moe", {"norm_topk_prob": True}, 1, "never normalises"),
        ("qwen3moe", {"norm_topk_prob": False}, 1, "always normalises"),
        ("qwen3moe", {"mlp_only_layers": [0]}, 1, "without experts"),
        ("qwen3moe", {"num_experts_per_tok": 7}, 1, "from 1 to 6"),
        ("olmoe", {"clip_qkv": 8.0}, 1, "does not clip"),
        ("deepseek2", {"num_hidden_layers": 27}, 1, "no q_lora_rank"),
        (
            "deepseek2",
            {"topk_method": "group_limited_greedy", "n_group": 3, "topk_group": 1},
            0,
            "by their best two",
        ),
        ("deepseek3", {}, 0, "(MTP) layers"),
        ("deepseek3", {"scoring_func": "softmax"}, 1, "route by softmax"),
        ("deepseek3", {"rope_interleave": False}, 1, "rope_interleave"),
        ("glm4moe", {"n_group": 3}, 1, "equal groups"),
        ("llama4", {"use_qk_norm": False}, 1, "128 experts"),
        ("llama4", {"no_rope_layers": [1, 0, 1, 0]}, 1, "every fourth"),
        ("llama4", {"attention_chunk_size": 16}, 0, "below 16 tokens"),
        ("llama4-vision", {}, 0, "vision part"),
        ("cohere2moe-dense-first", {"shared_expert_combination_strategy": "sum"}, 1, "averages"),
        ("afmoe", {"mup_enabled": False}, 1, "mup_enabled"),
        ("afmoe", {"layer_types": ["full_attention"] * 4}, 1, "every fourth"),
    ],
)
def test_what_the_runtime_would_not_follow_is_named(case, settings, status, words, tmp_path):
    CASES[case].build(tmp_path)
    edit_config(tmp_path, **settings)
    assert words in convert("--model", tmp_path, "--dry-run", "--no-mmproj", status=status).stderr
