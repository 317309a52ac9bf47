"""Adapters that mlx-lm saved, judged by llama.cpp's logits against mlx-lm's."""

from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
from cases import Case, all_cases
from judges import MAX_LOGIT_ERROR, convert, relative_error, runtime_logits
from llama_cpp import GGML_TYPE_F32
from mlx.utils import tree_flatten, tree_map
from mlx_lm import lora
from mlx_lm.tuner.utils import load_adapters
from mlx_lm.utils import load_model
from models import edited_tensors, random_ids, read_config, rename_tensors, to_f32
from test_adapters import merged_into_gguf

# mlx-lm takes no `head_dim` for Mixtral, and no `intermediate_size` for GPT-NeoX.
CASES = all_cases() | {"mixtral": Case("mixtral", {"num_local_experts": 4})}
CASES["gptneox"] = Case("gpt_neox", {"num_key_value_heads": 4, "intermediate_size": 256})
ENDS = ["model.embed_tokens", "lm_head", "self_attn.k_proj"]

# The base's case, the kind of adapter, and its modules if not every one.
ADAPTERS = {
    "llama": ("llama", "lora", None),
    "dora": ("llama", "dora", None),
    "ends": ("llama", "lora", ENDS),
    "tied-ends": ("llama-tied", "lora", ENDS),
    "tied-ends-dora": ("llama-tied", "dora", ENDS),
    "only-gates": ("qwen3moe-fused", "lora", ["mlp.switch_mlp.gate_proj"]),
} | {
    case: (case, "lora", None)
    for case in [
        "gpt2",
        "gptneox",
        "qwen3moe",
        "mixtral",
        "gptoss",
        "granitemoe",
        "granite4-published",
        "gemma4-experts",
        "nemotronhmoe-published",
    ]
}


def load_base(folder):
    """mlx-lm reads some settings only under their older names, and has no defaults for others."""
    config = read_config(folder)
    rope = config.get("rope_parameters") or {}
    older = {"rope_theta": rope.get("rope_theta", 10000.0)}
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = rope
    if "num_local_experts" in config:
        older["num_experts"] = config["num_local_experts"]
    if config["model_type"] == "gpt2":
        older["n_ctx"] = config["n_positions"]
    if config["model_type"] == "gpt_neox":
        older |= {
            "rotary_emb_base": rope["rope_theta"],
            "rotary_pct": rope["partial_rotary_factor"],
        }
    if config["model_type"] == "granitemoehybrid":
        older["intermediate_size"] = config["shared_intermediate_size"]
    if config["model_type"] == "gemma4_text":
        older |= {"global_head_dim": 32, "num_global_key_value_heads": 1}
    return load_model(folder, model_config=older)[0]


def save_for_mlx(case, folder):
    """The same model in a layout that mlx-lm loads."""
    CASES[case.removesuffix("-fused")].build(folder)
    if case == "gpt2":
        rename_tensors(folder, "transformer.", "")
    if case == "gptoss":
        with edited_tensors(folder) as tensors:
            for name in [name for name in tensors if name.endswith("_proj")]:
                tensors[f"{name}.weight"] = tensors.pop(name).mT.contiguous()


def train(base, adapter, kind, keys, monkeypatch):
    """Runs mlx_lm.lora's set-up and saving, with random steps in place of its training loop."""

    def move_and_save(model, args, **_):
        moved = tree_map(
            lambda w: w + 0.05 * mx.random.normal(w.shape), model.trainable_parameters()
        )
        mx.save_safetensors(str(args.adapter_file), dict(tree_flatten(moved)))

    parameters = {"rank": 4, "dropout": 0.0, "scale": 3.0} | ({"keys": keys} if keys else {})
    arguments = {"model": str(base), "adapter_path": str(adapter), "num_layers": 2}
    arguments |= {"fine_tune_type": kind, "lora_parameters": parameters}
    monkeypatch.setattr(lora, "train", move_and_save)
    lora.train_model(SimpleNamespace(**lora.CONFIG_DEFAULTS | arguments), load_base(base), [], [])


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_merge_matches_mlx_lm(name, tmp_path, monkeypatch):
    case, kind, keys = ADAPTERS[name]
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    ids = random_ids(CASES[case].build(base))
    trained_on = tmp_path / "mlx"
    save_for_mlx(case, trained_on)
    train(trained_on, adapter, kind, keys, monkeypatch)
    wanted = np.array(load_adapters(load_base(trained_on), adapter)(mx.array([ids]))[0])

    def error(gguf, **options):
        cache = {"type_k": GGML_TYPE_F32, "type_v": GGML_TYPE_F32}
        return relative_error(runtime_logits(gguf, ids, **cache, **options), wanted)

    assert error(to_f32(base, "--lora", adapter)) < MAX_LOGIT_ERROR
    if kind == "lora":
        assert error(merged_into_gguf(base, "--lora", adapter)) < MAX_LOGIT_ERROR
        assert error(tmp_path / "base.gguf") > 4 * MAX_LOGIT_ERROR
    if kind == "lora" and name not in ["tied-ends", "gemma4-experts"]:
        exported = tmp_path / "adapter.gguf"
        convert("--model", base, "--lora", adapter, "--lora-only", exported)
        assert error(tmp_path / "base.gguf", lora_path=str(exported)) < MAX_LOGIT_ERROR
