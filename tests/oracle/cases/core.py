"""Llama, Mistral, Qwen, Cohere, Ling and Sarvam."""

from models import edit_config

from cases import Case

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


def as_ling(folder):
    edit_config(
        folder,
        remove=["n_routed_experts", "n_shared_experts", "partial_rotary_factor", "rope_parameters"],
        architectures=["BailingMoeV2ForCausalLM"],
        model_type="bailing_moe",
        num_experts=8,
        num_shared_experts=1,
        rope_theta=8e6,
    )


CASES = {
    "llama": Case("llama", {}),
    "llama-tied": Case("llama", {"tie_word_embeddings": True}),
    "llama-biases": Case("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-wide-heads": Case("llama", {"head_dim": 32}),
    "llama-llama3-rope": Case("llama", {"rope_parameters": LLAMA3}),
    "llama-linear-rope": Case("llama", {"rope_parameters": LINEAR}),
    "llama-dynamic-rope": Case("llama", {"rope_parameters": LINEAR | {"rope_type": "dynamic"}}),
    "llama-yarn": Case("llama", {"rope_parameters": YARN}),
    "llama-yarn-attention": Case("llama", {"rope_parameters": YARN | {"attention_factor": 0.9}}),
    "llama-yarn-mscale": Case(
        "llama", {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 1}}
    ),
    "mistral": Case("mistral", {"sliding_window": None, "head_dim": 32}),
    "mistral-ministral": Case("ministral", {"sliding_window": 256, "head_dim": 32}),
    "qwen2": Case("qwen2", {"tie_word_embeddings": True}),
    "qwen2-yarn": Case("qwen2", {"rope_parameters": YARN}),
    "qwen3": Case("qwen3", {"head_dim": 32}),
    "qwen3-yarn": Case("qwen3", {"head_dim": 16, "rope_parameters": YARN}),
    "cohere": Case("cohere", {}),
    "cohere-qk-norm": Case("cohere", {"num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": Case("cohere2", COHERE2),
    "cohere2-alternating": Case("cohere2", COHERE2 | {"sliding_window_pattern": 2}),
    "sarvam": Case("sarvam_moe", EXPERTS),
    "sarvam-two-shared-tied": Case(
        "sarvam_moe",
        EXPERTS | {"n_shared_experts": 2, "tie_word_embeddings": True},
    ),
    # transformers lacks Ling 2. Sarvam's code computes it, given half a rotary head.
    "bailingmoe2": Case(
        "sarvam_moe",
        EXPERTS | {"partial_rotary_factor": 0.5, "n_group": 2, "topk_group": 1},
        rewrite=as_ling,
    ),
}
