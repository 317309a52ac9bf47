"""Adapters that peft saved, judged by llama.cpp's logits against peft's."""

import copy
import json

import peft
import pytest
import torch
from cases import all_cases
from judges import MAX_LOGIT_ERROR, convert, inspect, load, relative_error
from models import VOCABULARY_SIZE, logit_error, random_ids, source_logits, to_f32
from packers import write_cases
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

CASES = all_cases()
LINEAR = {"target_modules": "all-linear"}
QV = {"target_modules": ["q_proj", "v_proj"]}
ENDS = {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}
EMBEDDING = {"target_modules": ["k_proj", "embed_tokens"]}
HEAD = {"target_modules": ["k_proj", "lm_head"]}
TIE = {"ensure_weight_tying": True}
DORA = {"use_dora": True}
TOKENS = {"trainable_token_indices": list(range(300, 0, -3))}
PATTERNS = LINEAR | {
    # `proj` is no whole part of a name, and of two matches the first decides.
    "rank_pattern": {"proj": 1, r"1\.self_attn\.[qk]_proj": 2, "^model.layers.0.mlp.up_proj": 7},
    "alpha_pattern": {"layers.0.*": 3, "v_proj": 20, "^layers.1.mlp.down_proj": 50},
}

# The base's case, and the adapter's settings.
EXPORTED = {
    "plain": ("llama", LINEAR),
    "tied": ("llama-tied", LINEAR),
    "rslora-patterns": ("llama", PATTERNS | {"use_rslora": True}),
    "patterns": ("llama", PATTERNS),
    "one-layer": ("qwen3", QV | {"layers_to_transform": [1]}),
    "embedding-and-head": ("llama", ENDS),
    "conv1d": ("gpt2", LINEAR | {"fan_in_fan_out": True}),
    "fused": ("phi3", LINEAR),
    "interleaved-qkv": ("gptneox", LINEAR),
    "grouped-qkv": ("falcon", LINEAR),
    "split-gate": ("glm4", LINEAR),
    "partly-reordered-rows": ("glm4v", QV),
    "reordered-columns": ("qwen35", LINEAR),
    "one-row": ("qwen35moe", {"target_modules": ["shared_expert_gate", "in_proj_z"]}),
    "gemma": ("gemma3", LINEAR),
}
ONLY_MERGED = {
    "dora": ("llama", LINEAR | DORA),
    "dora-embedding": ("llama", ENDS | DORA),
    "dora-conv1d": ("gpt2", LINEAR | DORA | {"fan_in_fan_out": True}),
    "conv1d-and-head": ("gpt2", {"target_modules": ["c_proj", "lm_head"]}),
    "biases": ("llama-biases", QV | {"bias": "all"}),
    "lora-biases": ("llama-biases", LINEAR | {"lora_bias": True}),
    "saved": ("llama", QV | {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}),
    "tokens": ("llama", QV | TOKENS),
    "tied-tokens": ("llama-tied", QV | TOKENS),
    "tied-saved-head": ("llama-tied", QV | {"modules_to_save": ["lm_head"]}),
    "tied-saved-embedding": ("llama-tied", QV | {"modules_to_save": ["embed_tokens"]}),
    "kept-tied-saved": ("llama-tied", QV | TIE | {"modules_to_save": ["embed_tokens"]}),
    "kept-tied-embedding": ("llama-tied", EMBEDDING | TIE),
    "tied-embedding": ("llama-tied", EMBEDDING),
    "tied-head": ("llama-tied", HEAD),
    "tied-both": ("llama-tied", ENDS),
    "latent-attention": ("deepseek2", {"target_modules": ["kv_b_proj", "kv_a_proj_with_mqa"]}),
}
# peft's merge adds a tied module's factors to the shared weight, so that the other module gets
# them too, and the result is not the model that was trained. Here the trained model is the judge.
PEFT_MERGES_OTHERWISE = {
    "conv1d-and-head",
    "kept-tied-embedding",
    "tied-embedding",
    "tied-head",
    "tied-both",
}


def trained(model, folder, settings, **saving):
    """`model` with an adapter whose every trainable weight has moved, saved in `folder`."""
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | copy.deepcopy(settings))
    adapted = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, tensor in adapted.named_parameters():
            if tensor.requires_grad:
                tensor.add_(torch.randn_like(tensor), alpha=0.03 if "embedding" in name else 0.1)
    adapted.save_pretrained(folder, **saving)
    return adapted


def merged_into_gguf(base, *flags):
    """The base's folder as a GGUF file, and the adapters merged into that."""
    plain, merged = base.with_name("base.gguf"), base.with_name("merged.gguf")
    convert("--model", base, plain, "--outtype", "f32")
    convert("quantize", "F32", plain, merged, *flags)
    return merged


def build(case, settings, tmp_path, **saving):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    model = CASES[case].build(base)
    before = source_logits(model, random_ids(model))
    adapted = trained(model, adapter, settings, **saving)
    after = source_logits(adapted, random_ids(model))
    assert relative_error(before, after) > 10 * MAX_LOGIT_ERROR
    return base, adapter, adapted


@pytest.mark.parametrize("name", EXPORTED | ONLY_MERGED)
def test_a_merge_matches_peft(name, tmp_path):
    case, settings = (EXPORTED | ONLY_MERGED)[name]
    base, adapter, adapted = build(case, settings, tmp_path)
    gguf = to_f32(base, "--lora", adapter)
    error = CASES[case].error(adapted, gguf)
    print(f"{name}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR
    agrees = CASES[case].error(adapted.merge_and_unload(), gguf) < MAX_LOGIT_ERROR
    assert agrees == (name not in PEFT_MERGES_OTHERWISE)
    if name.startswith("kept-tied"):
        assert "output.weight" not in [tensor["name"] for tensor in inspect(gguf)["tensors"]]


@pytest.mark.parametrize("name", EXPORTED)
def test_an_export_matches_in_llama_cpp(name, tmp_path):
    base, adapter, adapted = build(*EXPORTED[name], tmp_path)
    exported = tmp_path / "adapter.gguf"
    convert("--model", base, "--lora", adapter, "--lora-only", exported)
    error = logit_error(adapted, to_f32(base), lora_path=str(exported))
    print(f"{name}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR


@pytest.mark.parametrize("name", [*EXPORTED, "biases", "saved", "latent-attention"])
def test_a_merge_into_a_gguf_base_matches_peft(name, tmp_path):
    case, settings = (EXPORTED | ONLY_MERGED)[name]
    base, adapter, adapted = build(case, settings, tmp_path)
    assert CASES[case].error(adapted, merged_into_gguf(base, "--lora", adapter)) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("name", ONLY_MERGED)
def test_an_export_that_would_lose_something_is_refused(name, tmp_path):
    base, adapter, _ = build(*ONLY_MERGED[name], tmp_path)
    exported = tmp_path / "adapter.gguf"
    refusal = convert("--model", base, "--lora", adapter, "--lora-only", exported, status=1)
    assert "Leave out --lora-only" in refusal.stderr
    assert not exported.exists()


@pytest.mark.parametrize("case", ["llama", "llama-tied"])
@pytest.mark.parametrize(
    "settings",
    [QV, ENDS, QV | TOKENS, QV | {"modules_to_save": ["embed_tokens", "lm_head"]}],
    ids=["plain", "factors", "tokens", "saved"],
)
def test_a_grown_vocabulary(case, settings, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    model = CASES[case].build(base)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<|turn|>", "<|done|>"], special_tokens=True)
    tokenizer.chat_template = "{% for m in messages %}<|turn|>{{ m.content }}<|done|>{% endfor %}"
    tokenizer.eos_token = "<|done|>"
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = trained(model, adapter, settings, save_embedding_layers=True)
    tokenizer.save_pretrained(adapter)

    gguf = to_f32(base, "--lora", adapter)
    ids = [VOCABULARY_SIZE, *random_ids(model), VOCABULARY_SIZE + 1]
    assert logit_error(adapted, gguf, ids) < MAX_LOGIT_ERROR
    runtime = load(gguf, vocab_only=True)
    text = "<|turn|>The keeper<|done|>"
    assert runtime.tokenize(text.encode(), special=True) == tokenizer.encode(text)
    assert runtime.metadata["tokenizer.chat_template"] == tokenizer.chat_template
    convert("verify", gguf, "--model", base, "--lora", adapter)


@pytest.mark.parametrize(
    ("case", "config", "named"),
    [
        ("llama", peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]), "IA3"),
        ("llama", peft.LoraConfig(init_lora_weights="pissa", **QV), "pissa"),
        ("llama", peft.LoraConfig(layer_replication=[(0, 2), (1, 2)], **QV), "layer_replication"),
    ],
)
def test_other_methods_are_refused_by_name(case, config, named, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    peft.get_peft_model(CASES[case].build(base), config).save_pretrained(adapter)
    assert named in convert("--model", base, "--lora", adapter, "--dry-run", status=1).stderr


def test_a_pickled_adapter(tmp_path):
    base, adapter, adapted = build("llama", LINEAR, tmp_path, safe_serialization=False)
    assert (adapter / "adapter_model.bin").exists()
    assert logit_error(adapted, to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR


def test_qlora(tmp_path):
    """The judge is peft on the weights as bitsandbytes unpacks them."""
    case, adapter, exported = "bnb-nf4-double", tmp_path / "adapter", tmp_path / "adapter.gguf"
    write_cases(tmp_path, [case])
    base = tmp_path / case / "packed"
    adapted = trained(
        AutoModelForCausalLM.from_pretrained(base.with_name("plain")), adapter, LINEAR
    )
    assert logit_error(adapted, to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR
    convert("--model", base, "--lora", adapter, "--lora-only", exported)
    plain = to_f32(base)
    assert logit_error(adapted, plain) > 10 * MAX_LOGIT_ERROR
    assert logit_error(adapted, plain, lora_path=str(exported)) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", ["qwen3moe", "qwen3moe-fused"])
def test_an_adapter_for_each_expert(case, tmp_path):
    """As peft saved them while transformers kept a module for each expert."""
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    model = CASES[case].build(base)
    down = model.model.layers[1].mlp.experts.down_proj.data
    tensors = {}
    # The first expert has none, and the last another rank.
    for expert in range(1, len(down)):
        rank = 3 if expert == len(down) - 1 else 2
        a, b = torch.randn(rank, down.shape[2]) / 3, torch.randn(down.shape[1], rank) / 3
        down[expert] += 4 / rank * b @ a
        module = f"base_model.model.model.layers.1.mlp.experts.{expert}.down_proj"
        tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    adapter.mkdir()
    save_file(tensors, adapter / "adapter_model.safetensors")
    settings = {"r": 2, "lora_alpha": 4, "rank_pattern": {f"{len(down) - 1}.down_proj": 3}}
    (adapter / "adapter_config.json").write_text(json.dumps(settings | {"peft_type": "LORA"}))

    assert logit_error(model, to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR
    exported = tmp_path / "adapter.gguf"
    convert("--model", base, "--lora", adapter, "--lora-only", exported)
    plain = to_f32(base)
    assert logit_error(model, plain) > 10 * MAX_LOGIT_ERROR
    assert logit_error(model, plain, lora_path=str(exported)) < MAX_LOGIT_ERROR
