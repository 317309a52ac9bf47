"""What the dense families say about their settings, and their tokenizers in llama.cpp."""

import pytest
from cases import all_cases
from gguf import GGUFReader
from judges import convert, inspect, load
from models import TEXT, save_tokenizer, to_f32, write_config
from tokenizers import Tokenizer

CASES = all_cases()
FULL, SLIDING = "full_attention", "sliding_attention"
UNEVEN = {"num_hidden_layers": 3, "layer_types": [SLIDING, FULL, FULL]}
LINEAR = {"rope_type": "linear", "factor": 2}
SCALED_SLIDING = {"rope_parameters": {FULL: {}, SLIDING: LINEAR}}
LONG = {"type": "longrope", "long_factor": [1], "short_factor": [1]}


def convert_config(folder, model_type, settings, status):
    """A vocabulary alone is enough to run a file's checks."""
    write_config(folder, {"model_type": model_type} | settings)
    save_tokenizer(folder)
    options = ["--vocab-only", "--dry-run", "--no-verify"]
    return convert("--model", folder, *options, status=status).stderr


@pytest.mark.parametrize(
    ("model_type", "settings", "cause"),
    [
        ("gemma", {"hidden_act": "silu"}, "with gelu"),
        ("gemma2", {"query_pre_attn_scalar": 144, "attention_bias": True}, "would use 256"),
        ("gemma3_text", {"query_pre_attn_scalar": 144}, "would use 256"),
        ("gemma2", {"attn_logit_softcapping": None}, "always applies both"),
        ("gemma2", UNEVEN, "evenly spaced"),
        ("gemma3_text", {"num_hidden_layers": 62}, "would use 288"),
        ("gemma3_text", SCALED_SLIDING, "only in the full ones"),
        ("gemma3n_text", {"laurel_rank": 32}, "laurel_rank 64"),
        ("gemma3n_text", {"num_kv_shared_layers": 10}, "from layer 20"),
        ("gemma3n_text", {"activation_sparsity_pattern": [0.0] * 35}, "sparsity"),
        ("gemma3n_text", {"intermediate_size": [8192] * 34 + [16384]}, "differs between layers"),
        ("gemma3n_text", {"layer_types": [FULL] * 35}, "every fifth"),
        ("gemma4_text", {"num_kv_shared_layers": 5}, "share K and V"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "causally"),
        ("gemma4_text", SCALED_SLIDING, "sliding layers"),
        ("phi", {"qk_layernorm": True}, "qk_layernorm"),
        ("phi3", {"head_dim": 64}, "head_dim"),
        ("pixtral", {"architectures": ["Mistral3ForConditionalGeneration"]}, "type pixtral"),
        ("smollm3", {"no_rope_layers": [1] * 36}, "every fourth"),
        ("smollm3", {"no_rope_layer_interval": 2}, "every fourth"),
        ("smollm3", {"rope_scaling": LONG}, "not supported"),
        ("olmo3", UNEVEN, "evenly spaced"),
        ("olmo3", SCALED_SLIDING, "no scaling"),
        ("exaone4", {}, "64 layers"),
        ("exaone4", {"num_hidden_layers": 64, "sliding_window": None}, "64 layers"),
        ("starcoder2", {"use_bias": False}, "requires biases"),
        ("gpt_neox", {"attention_bias": False}, "requires biases"),
        ("stablelm", {"hidden_act": "gelu"}, "with silu"),
        ("falcon", {"alibi": True}, "alibi"),
    ],
)
def test_settings_that_llama_cpp_would_ignore_are_refused(model_type, settings, cause, tmp_path):
    assert cause in convert_config(tmp_path, model_type, settings, status=1)


@pytest.mark.parametrize(
    ("model_type", "settings", "remark"),
    [
        ("gemma", {"tie_word_embeddings": False}, "the two must be equal"),
        ("phi3", {"sliding_window": 2047}, "up to 2047 tokens"),
        ("phi3", {"rope_scaling": LONG}, "above 4096"),
        ("starcoder2", {"sliding_window": 1024}, "up to 1024 tokens"),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 64}, "up to 64 tokens"),
        ("gemma3", {"vision_config": {"hidden_size": 8}}, "vision part is left out"),
        ("gemma3n", {"audio_config": {"hidden_size": 8}}, "audio parts are left out"),
        ("gemma4", {"vision_config": {"hidden_size": 8}}, "audio parts are left out"),
        ("mistral3", {}, "vision part is left out"),
        ("qwen2_5_vl", {}, "vision part is left out"),
        ("qwen2_5_vl", {"rms_norm_eps": 0.01}, "rms_norm_eps for zero"),
        ("qwen3_vl", {}, "vision part is left out"),
    ],
)
def test_what_the_file_will_lack_is_said(model_type, settings, remark, tmp_path):
    assert remark in convert_config(tmp_path, model_type, settings, status=0)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        (
            "gemma3n_text",
            {
                "num_hidden_layers": 30,
                "num_kv_shared_layers": 10,
                "activation_sparsity_pattern": [0.95] * 10 + [0.0] * 20,
            },
        ),
        (
            "gemma4_text",
            {
                "num_hidden_layers": 35,
                "num_kv_shared_layers": 20,
                "layer_types": ([SLIDING] * 4 + [FULL]) * 7,
                "num_experts": None,
            },
        ),
        ("gemma4_text", {"num_hidden_layers": 42, "num_kv_shared_layers": 18}),
        ("ministral3", {}),
        ("exaone4", {"sliding_window": None, "sliding_window_pattern": None}),
    ],
)
def test_layouts_of_published_sizes_pass_in_silence(model_type, settings, tmp_path):
    assert "llama.cpp" not in convert_config(tmp_path, model_type, settings, status=0)


@pytest.mark.parametrize(
    ("case", "needs"), [("gemma3", "scores"), ("gemma4", "merges"), ("phi3", "scores")]
)
def test_the_familys_tokenizer_gives_the_sources_ids(case, needs, tmp_path):
    CASES[case].build(tmp_path)
    gguf = to_f32(tmp_path)
    assert f"tokenizer.ggml.{needs}" in inspect(gguf)["metadata"]
    text = TEXT + "\n\n     Größe"
    wanted = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids
    assert load(gguf, vocab_only=True).tokenize(text.encode()) == wanted


@pytest.mark.parametrize(
    ("case", "types"), [("gemma4", ["UINT32"]), ("gemma4-experts", ["ARRAY", "INT32"])]
)
def test_head_counts_have_the_types_that_ollama_reads(case, types, tmp_path):
    CASES[case].build(tmp_path)
    field = GGUFReader(to_f32(tmp_path)).fields["gemma4.attention.head_count_kv"]
    assert [kind.name for kind in field.types] == types
