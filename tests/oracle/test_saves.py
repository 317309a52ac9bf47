"""Saves with PyTorch's and PEFT's own wrappers, and experts in the layouts of quantizers."""

import json
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from cases import all_cases
from judges import MAX_LOGIT_ERROR, convert, load, relative_error, run
from models import edited_tensors, logit_error, save, tiny_model, to_f32
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

CASES = all_cases()


def test_a_merged_model_inside_every_wrapper(tmp_path):
    model = tiny_model("llama")
    save(model, tmp_path)
    settings = LoraConfig(
        target_modules=["q_proj"], modules_to_save=["lm_head"], init_lora_weights=False
    )
    adapted = get_peft_model(model, settings)
    with torch.no_grad():
        model.lm_head.modules_to_save["default"].weight.normal_(0, 0.15)
    adapted.merge_adapter()
    layers = model.model.layers
    layers[0] = checkpoint_wrapper(layers[0])
    trained = torch.nn.ModuleDict(
        {
            "pretrained_model": torch.compile(adapted),
            "v_head": torch.nn.ModuleDict({"summary": torch.nn.Linear(64, 1)}),
        }
    )
    weights = torch.nn.DataParallel(trained).named_parameters()
    weights = {name: weight.detach() for name, weight in weights if "lora_" not in name}
    save_file(weights, tmp_path / "model.safetensors")
    assert logit_error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR


def test_a_distributed_checkpoint_converts_once_it_is_gathered_as_advised(tmp_path):
    model = tiny_model("llama")
    (save(model, tmp_path) / "model.safetensors").unlink()
    shards = tmp_path / "pytorch_model_fsdp_0"
    dcp.save({"model": model.state_dict()}, checkpoint_id=shards, no_dist=True)
    advice = convert("--model", tmp_path, tmp_path / "out.gguf", status=1).stderr
    assert f"accelerate merge-weights {shards} OUT" in advice
    accelerate = [sys.executable, "-m", "accelerate.commands.accelerate_cli"]
    run([*accelerate, "merge-weights", shards, tmp_path])
    assert logit_error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR


def test_weights_in_the_folder_that_modules_json_names(tmp_path):
    from sentence_transformers import SentenceTransformer

    save(tiny_model("llama").model, tmp_path / "0_Transformer")
    tokenizer = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"}
    (tmp_path / "0_Transformer/tokenizer_config.json").write_text(json.dumps(tokenizer))
    kinds = {"0_Transformer": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (path, kind) in enumerate(kinds.items())
    ]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": True}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(pooling))

    text = "The keeper climbed the tower at dusk"
    wanted = SentenceTransformer(str(tmp_path), device="cpu").encode(text)
    found = load(to_f32(tmp_path), embedding=True).embed(text)
    assert relative_error(found, wanted) < MAX_LOGIT_ERROR


def as_linear_layers(name, stack, *, is_transposed, is_interleaved):
    """Each expert's projections as `torch.nn.Linear` saves them."""
    block, projection = name.rsplit(".", 1)
    parameter = "bias" if projection.endswith("_bias") else "weight"
    for expert, tensor in enumerate(stack):
        rows = tensor.T if is_transposed and tensor.ndim == 2 else tensor
        if projection.startswith("down"):
            parts = {"down_proj": rows}
        else:
            gate, up = (rows[::2], rows[1::2]) if is_interleaved else rows.chunk(2)
            parts = {"gate_proj": gate, "up_proj": up}
        for part, values in parts.items():
            yield f"{block}.{expert}.{part}.{parameter}", values.clone().contiguous()


@pytest.mark.parametrize(
    "case",
    ["gemma4-experts", "gptoss", "granitemoe-shared", "llama4", "mixtral-fused", "qwen3vlmoe"],
)
def test_one_tensor_for_each_expert(case, tmp_path):
    model = CASES[case].build(tmp_path)
    layout = {"is_transposed": case in ("gptoss", "llama4"), "is_interleaved": case == "gptoss"}
    with edited_tensors(tmp_path) as tensors:
        fused = [name for name in tensors if ".experts." in name]
        assert fused
        for name in fused:
            tensors |= dict(as_linear_layers(name, tensors.pop(name), **layout))
    assert CASES[case].error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR
