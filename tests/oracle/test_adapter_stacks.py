"""Several adapters at once, adapters for experts, and llama-export-lora as a second judge."""

import json

import gguf
import peft
import pytest
import torch
from embeddings import runtime_embeddings
from judges import MAX_LOGIT_ERROR, convert, relative_error, tool
from models import random_ids, source_logits, to_f32
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from test_adapters import (
    CASES,
    DORA,
    EMBEDDING,
    ENDS,
    HEAD,
    LINEAR,
    QV,
    build,
    merged_into_gguf,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

BOTH = {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
DOWN = BOTH | {"target_parameters": ["experts.down_proj"]}
UNGATED = BOTH | {"target_parameters": ["experts.up_proj", "experts.down_proj"]}
# peft turns these into `target_parameters`, with twice the rank for gate and up together.
MODULES = {"target_modules": ["q_proj", "gate", "gate_proj", "up_proj", "down_proj"]}

# The base's case, and each adapter's settings and scale.
STACKS = {
    "plain": ("llama", [(LINEAR, 0.5), (QV | {"r": 2, "use_rslora": True}, -1.5), (ENDS, 1)]),
    "experts": ("qwen3moe-fused", [(BOTH, 0.5), (BOTH | {"r": 2}, 2)]),
    "dora-last": ("llama", [(LINEAR, 1), (QV | DORA, 0.5)]),
    "dora-first": ("llama", [(QV | DORA, 1), (LINEAR, 0.5), (LINEAR | DORA, 1)]),
    "tied": ("llama-tied", [(EMBEDDING, 0.5), (HEAD, 2), (QV, 1)]),
}
ONLY_FACTORS = ["plain", "experts"]

MIXTURES = {
    "qwen3moe": MODULES,
    "qwen3moe-fused": MODULES,
    "qwen2moe": LINEAR,
    "mixtral": {"target_modules": ["gate", "w1", "w2", "w3"]},
    "mixtral-fused": BOTH,
    "olmoe": DOWN,
    "deepseek3": BOTH,
    "glm4moe": BOTH,
    "gptoss": BOTH,
    "granitemoe": BOTH | {"target_parameters": [*BOTH["target_parameters"], "router.weight"]},
    "granitemoe-shared": BOTH,
    "granitehybrid-published": BOTH,
    "llama4": BOTH,
    "cohere2moe": BOTH,
    "afmoe": BOTH,
    "sarvam": BOTH,
    "gemma4-experts": BOTH | {"target_parameters": ["experts.gate_up_proj"]},
    "qwen35moe": BOTH,
    "qwen3next": BOTH,
    "qwen3vlmoe": BOTH,
    "qwen3vlmoe-published": BOTH,
    "nemotronhmoe": UNGATED,
    "nemotronhmoe-published": UNGATED,
}


def assert_every_route_matches(case, judge, base, flags):
    """Merged into the folder, merged into a GGUF base, and exported for llama.cpp to apply."""
    error, exported = CASES[case].error, base.with_name("adapter.gguf")
    assert error(judge, to_f32(base, *flags)) < MAX_LOGIT_ERROR
    assert error(judge, merged_into_gguf(base, *flags)) < MAX_LOGIT_ERROR
    convert("--model", base, *flags, "--lora-only", exported)
    assert error(judge, base.with_name("base.gguf"), lora_path=str(exported)) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_matches_peft_with_all_adapters_active(name, tmp_path):
    (case, stack), base = STACKS[name], tmp_path / "base"
    folders, flags = [tmp_path / f"adapter{index}" for index in range(len(stack))], []
    for index, (folder, (settings, scale)) in enumerate(zip(folders, stack, strict=True)):
        model = CASES[case].build(base)
        torch.manual_seed(index)
        trained(model, folder, settings)
        flags += ["--lora", folder] if scale == 1 else ["--lora-scaled", f"{folder}:{scale}"]

    judge = peft.PeftModel.from_pretrained(CASES[case].build(base), folders[0], folders[0].name)
    for folder in folders[1:]:
        judge.load_adapter(folder, folder.name)
    alone = source_logits(judge.eval(), random_ids(judge))
    judge.base_model.set_adapter([folder.name for folder in folders])
    for layer in judge.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            for folder, (_, scale) in zip(folders, stack, strict=True):
                layer.set_scale(folder.name, scale)
    assert relative_error(alone, source_logits(judge, random_ids(judge))) > 10 * MAX_LOGIT_ERROR

    if name in ONLY_FACTORS:
        assert_every_route_matches(case, judge, base, flags)
    else:
        assert CASES[case].error(judge, to_f32(base, *flags)) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", MIXTURES)
def test_an_adapter_for_experts_matches_peft(case, tmp_path):
    base, adapter, adapted = build(case, MIXTURES[case], tmp_path)
    assert json.loads((adapter / "adapter_config.json").read_text())["target_parameters"]
    assert_every_route_matches(case, adapted, base, ["--lora", adapter])


def test_gemma4s_scaled_experts_are_merged_but_not_exported(tmp_path):
    base, adapter, adapted = build("gemma4-experts", BOTH, tmp_path)
    for merged in to_f32(base, "--lora", adapter), merged_into_gguf(base, "--lora", adapter):
        assert CASES["gemma4-experts"].error(adapted, merged) < MAX_LOGIT_ERROR
    refusal = convert("--model", base, "--lora", adapter, "--lora-only", "--dry-run", status=1)
    assert "ffn_down_exps" in refusal.stderr


@pytest.mark.parametrize("target", ["down_proj", "gate_up_proj"])
@pytest.mark.parametrize("case", ["qwen3moe", "llama4"])
def test_an_adapter_for_experts_from_before_peft_swapped_the_factors(case, target, tmp_path):
    """Up to 0.18, `lora_B * lora_A` was the transpose. In both cases, gate and up are square."""
    settings = BOTH | {"target_parameters": [f"experts.{target}"]}
    base, adapter, adapted = build(case, settings, tmp_path)
    assert CASES[case].error(adapted, to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR

    config, path = adapter / "adapter_config.json", adapter / "adapter_model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"peft_version": "0.18.1"}))
    tensors = load_file(path)
    for name in [name for name in tensors if "lora_A" in name]:
        other = name.replace("lora_A", "lora_B")
        a, b = tensors[name].unflatten(0, (-1, 4)), tensors[other].unflatten(1, (4, -1))
        tensors[name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[other] = a.permute(2, 1, 0).flatten(1).contiguous()
    save_file(tensors, path)
    assert CASES[case].error(adapted, to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("ty", ["f32", "q8_0"])
def test_gguf_adapters_merge_as_in_llama_export_lora(ty, tmp_path):
    base, adapter, _ = build("llama", ENDS, tmp_path)
    plain, one, other, ours, theirs = (tmp_path / f"{name}.gguf" for name in "abcde")
    convert("--model", base, plain, "--outtype", ty)
    convert("--model", base, "--lora", adapter, "--lora-only", one, "--outtype", "f16")
    convert("edit", one, other, "--set", "adapter.lora.alpha=3")
    flags = ["--lora", one, "--lora-scaled", f"{other}:-0.5"]
    tool("llama-export-lora", "-m", plain, "-o", theirs, *flags)
    convert("quantize", "COPY", plain, ours, *flags)
    convert("verify", theirs, "--model", plain, *flags)
    assert "weights" in convert("verify", theirs, "--model", plain, status=1).stderr

    wanted = {tensor.name: tensor for tensor in gguf.GGUFReader(theirs).tensors}
    for found in gguf.GGUFReader(ours).tensors:
        pair = found, wanted.pop(found.name)
        assert pair[0].tensor_type == pair[1].tensor_type
        values = (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in pair)
        assert relative_error(*values) < 1e-4
    assert not wanted


def test_an_embedder_that_sentence_transformers_saved_as_an_adapter(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    CASES["qwen3"].build(base)
    model = SentenceTransformer(modules=[Transformer(str(base)), Pooling(64, "lasttoken")])
    model.add_adapter(peft.LoraConfig(r=4, init_lora_weights=False, **QV))
    model.save(str(adapter))
    assert not (adapter / "model.safetensors").exists()

    text, judge = "The keeper climbed the tower", SentenceTransformer(str(adapter))
    [found] = runtime_embeddings(to_f32(base, "--lora", adapter), [judge.tokenizer.encode(text)])
    assert relative_error(found, judge.encode(text)) < MAX_LOGIT_ERROR
