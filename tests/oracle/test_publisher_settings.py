"""What llama.cpp cannot follow in a publisher's own config is refused, or warned about."""

import pytest
from cases import all_cases
from judges import convert
from made_up import all_made_up
from models import edit_config

CASES = all_cases() | all_made_up()
REFUSED = [
    ("arctic", {"moe_layer_frequency": 2}, "moe_layer_frequency"),
    ("arctic", {"num_experts_per_tok": 1}, "would normalise"),
    ("arwkv7", {"wkv_version": 6}, "wkv_version"),
    ("baichuan-13b", {"num_hidden_layers": 2}, "only with 32 layers"),
    ("bailingmoe", {"first_k_dense_replace": 1}, "every layer"),
    ("bailingmoe", {"norm_softmax": True}, "norm_softmax"),
    ("chatglm", {"position_encoding_2d": True}, "first ChatGLM"),
    ("chatglm", {"rmsnorm": False}, "rmsnorm"),
    ("chatglm", {"pre_seq_len": 8}, "prefix tuning"),
    ("chatglm", {"quantization_bit": 4}, "quantization_bit"),
    ("codeshell", {"position_embedding_type": "learned_absolute"}, "always applies a rope"),
    ("deepseek", {"moe_layer_freq": 2}, "moe_layer_freq"),
    ("deepseek", {"scoring_func": "sigmoid"}, "scoring_func"),
    ("jais", {"mup_scale_qk_dot_by_d": False}, "scale_qk_dot_by_d"),
    ("jais", {"activation_function": "gelu"}, "swiglu"),
    ("jina_bert_v2", {"feed_forward_type": "reglu"}, "reglu"),
    ("jina_bert_v2", {"position_embedding_type": "absolute"}, "ALiBi"),
    ("llada", {"scale_logits": True}, "scale_logits"),
    ("llada", {"block_type": "sequential"}, "sequential"),
    ("llada_moe", {"clip_qkv": 8}, "clip_qkv"),
    ("nanbeige", {"loop_share_kv": True}, "loop_share_kv"),
    ("nanbeige", {"num_loops": 300}, "512 layers"),
    ("nomic_bert_moe", {"moe_normalize_expert_weights": True}, "moe_normalize_expert_weights"),
    ("openelm", {"share_input_output_layers": False}, "share_input_output_layers"),
    ("openelm", {"normalization_layer_name": "layer_norm"}, "RMS norms"),
    ("plamo3", {"rope_scaling_factor": 4}, "rope_scaling_factor"),
    ("plm", {"q_lora_rank": 32}, "q_lora_rank"),
    ("qwen", {"scale_attn_weights": False}, "scale_attn_weights"),
    ("rwkv6", {"head_size": 48}, "size of a head"),
    ("rwkv6qwen2", {"use_rope": True}, "use_rope"),
    ("rwkv7", {"hidden_act": "gelu"}, "sqrelu"),
    ("smallthinker", {"rope_layout": [0, 1]}, "rope_layout"),
    ("smallthinker", {"moe_enable_early_router": False}, "before attention"),
    ("smallthinker-sliding", {"sliding_window_layout": [1] * 5}, "repeating"),
]
WARNED = [
    ("grok2", {}, "applies neither"),
    ("jais", {"alibi_scaling": {"type": "linear", "factor": 2.0}}, "alibi_scaling"),
    ("jina_bert_v2-reranker", {}, "pooler"),
    ("jina_bert_v3-published", {}, "adapters for retrieval.query"),
    ("jina_v5_nano", {}, "adapters/TASK"),
    ("minicpm", {"sparse_config": {"topk": 64}}, "sparse_config"),
    ("nomic_bert_moe", {}, "sum of the experts"),
    ("plamo2", {"attention_window_size": 8}, "up to 8 tokens"),
    ("rwkv6", {"head_size_divisor": 4}, "0.00064"),
    ("smallthinker-sliding", {"sliding_window_size": 512}, "always takes 4096"),
]


def plan(case, settings, folder, status):
    CASES[case].build(folder)
    edit_config(folder, **settings)
    return convert("--model", folder, "--dry-run", status=status).stderr


@pytest.mark.parametrize(("case", "settings", "cause"), REFUSED)
def test_refused(case, settings, cause, tmp_path):
    assert cause in plan(case, settings, tmp_path, 1).partition("error:")[2]


@pytest.mark.parametrize(("case", "settings", "cause"), WARNED)
def test_warned_about(case, settings, cause, tmp_path):
    lines = plan(case, settings, tmp_path, 0).splitlines()
    assert any(line.startswith("warning:") and cause in line for line in lines)
