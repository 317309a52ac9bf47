"""Each architecture file, judged by llama.cpp's logits against transformers'."""

import tomllib

import pytest
from judges import MAX_LOGIT_ERROR, ROOT, convert, tool
from models import edit_config, logit_error, save, tiny_model, to_f32

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0}
YARN = LINEAR | {"rope_type": "yarn", "original_max_position_embeddings": 64}
EXPERTS = {
    "head_dim": 16,
    "num_hidden_layers": 3,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
}
COHERE2 = {"num_hidden_layers": 4, "sliding_window": 8}

# The name before the first hyphen is that of the architecture file.
CASES = {
    "llama": ("llama", {}),
    "llama-tied": ("llama", {"tie_word_embeddings": True}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-wide-heads": ("llama", {"head_dim": 32}),
    "llama-llama3-rope": ("llama", {"rope_parameters": LLAMA3}),
    "llama-linear-rope": ("llama", {"rope_parameters": LINEAR}),
    "llama-dynamic-rope": ("llama", {"rope_parameters": LINEAR | {"rope_type": "dynamic"}}),
    "llama-yarn": ("llama", {"rope_parameters": YARN}),
    "llama-yarn-attention": ("llama", {"rope_parameters": YARN | {"attention_factor": 0.9}}),
    "llama-yarn-mscale": ("llama", {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 1}}),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 32}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3-yarn": ("qwen3", {"head_dim": 16, "rope_parameters": YARN}),
    "cohere": ("cohere", {}),
    "cohere-qk-norm": ("cohere", {"num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": ("cohere2", COHERE2),
    "cohere2-alternating": ("cohere2", COHERE2 | {"sliding_window_pattern": 2}),
    "sarvam": ("sarvam_moe", EXPERTS),
    "sarvam-two-shared-tied": (
        "sarvam_moe",
        EXPERTS | {"n_shared_experts": 2, "tie_word_embeddings": True},
    ),
    # transformers lacks Ling 2. Sarvam's code computes it, given half a rotary head.
    "bailingmoe2": (
        "sarvam_moe",
        EXPERTS | {"partial_rotary_factor": 0.5, "n_group": 2, "topk_group": 1},
    ),
}


def build(case, folder):
    model_type, settings = CASES[case]
    model = tiny_model(model_type, **settings)
    save(model, folder)
    if case == "bailingmoe2":
        edit_config(
            folder,
            remove=["n_routed_experts", "n_shared_experts", "partial_rotary_factor"],
            architectures=["BailingMoeV2ForCausalLM"],
            model_type="bailing_moe",
            num_experts=8,
            num_shared_experts=1,
            rope_parameters=None,
            rope_theta=model.config.rope_parameters["rope_theta"],
        )
    return model


def test_every_architecture_has_a_case():
    files = {path.stem: tomllib.loads(path.read_text()) for path in ROOT.glob("arch/*.toml")}
    matching = {name for name, file in files.items() if "classes" in file}
    assert matching == {case.split("-")[0] for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_logits_match(case, tmp_path):
    model = build(case, tmp_path)
    gguf = to_f32(tmp_path)
    error = logit_error(model, gguf)
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR
    convert("verify", gguf, "--model", tmp_path)


@pytest.mark.parametrize("case", sorted({case.split("-")[0] for case in CASES}))
def test_quantized_file_runs_in_the_older_runtime(case, tmp_path):
    build(case, tmp_path)
    convert("--model", tmp_path, tmp_path / "q.gguf", "--outtype", "Q4_K_M")
    done = tool("llama-simple", "-m", tmp_path / "q.gguf", "-n", "4", "The keeper")
    assert "decoded" in done.stderr


@pytest.mark.parametrize("rope", [LLAMA3, LINEAR, YARN], ids=lambda rope: rope["rope_type"])
def test_older_rope_spelling_matches_and_a_lost_setting_shows(rope, tmp_path):
    model = tiny_model("llama", rope_parameters=dict(rope))
    save(model, tmp_path)
    scaling = {key.removeprefix("rope_"): value for key, value in rope.items()}
    theta = scaling.pop("theta")
    edit_config(tmp_path, remove=["rope_parameters"], rope_theta=theta, rope_scaling=scaling)
    assert logit_error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR

    edit_config(tmp_path, rope_scaling=None)
    assert logit_error(model, to_f32(tmp_path)) > 10 * MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", ["llama", "mistral", "qwen2", "cohere", "cohere2", "sarvam"])
def test_settings_left_to_transformers_defaults(case, tmp_path):
    model = build(case, tmp_path)
    defaults = type(model.config)().to_dict()
    saved = model.config.to_dict()
    implied = {key for key in saved if defaults.get(key) == saved[key]} - {"model_type"}
    assert "rope_parameters" in implied
    edit_config(tmp_path, remove=implied | {"layer_types"})
    assert logit_error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR
