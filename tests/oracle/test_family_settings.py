"""The settings of the smaller and older families that llama.cpp cannot follow, and their remarks."""

import pytest
from cases import all_cases
from cases.llama_like import block_config
from judges import convert
from models import set_tensors, to_f32
from test_dense_families import FULL, SLIDING, convert_config

CASES = all_cases()
WHOLE, EMPTY = block_config(2, 1.0), block_config("none", None)
WINDOWED = WHOLE | {"attention": WHOLE["attention"] | {"window_length": 8}}
LINEAR_FFN = WHOLE | {"ffn": WHOLE["ffn"] | {"replace_with_linear": True}}
UNEVEN_MSCALE = {"type": "longrope", "factor": 2, "short_mscale": 1.0, "long_mscale": 1.2}


def searched(*blocks):
    return {"num_hidden_layers": len(blocks), "block_configs": blocks}


@pytest.mark.parametrize(
    ("model_type", "settings", "cause"),
    [
        ("apertus", {"hidden_act": "silu"}, "with xielu"),
        ("bamba", {}, "both Mamba layers and attention layers"),
        ("bitnet", {}, "hidden_act is relu2"),
        ("bloom", {"apply_residual_connection_post_layernorm": True}, "input of its norm"),
        ("chameleon", {"vocab_size": 8000}, "from 4 to 8195"),
        ("chameleon", {"swin_norm": True}, "swin_norm"),
        ("dbrx", {"ffn_config": {"moe_normalize_expert_weights": None}}, "sum to one"),
        ("deci", {"block_configs": [WHOLE]}, "lists 1 layers"),
        ("deci", searched(WHOLE, WINDOWED), "window_length"),
        ("deci", searched(WHOLE, LINEAR_FFN), "with one matrix"),
        ("deci", searched(WHOLE, block_config(2, None), WHOLE), "would skip both"),
        ("deci", searched(EMPTY, WHOLE), "attention in the first"),
        ("deci", searched(WHOLE, EMPTY), "layer in the last"),
        ("ernie4_5_moe", {"moe_layer_interval": 2}, "dense layers after"),
        ("ernie4_5_moe", {"moe_layer_end_index": 26}, "dense layers after"),
        ("exaone_moe", {"sliding_window": None}, "rotates only sliding layers"),
        ("exaone_moe", {"mlp_layer_types": ["sparse", "dense"] * 16}, "come first"),
        ("exaone_moe", {"layer_types": [FULL] * 32}, "some sliding layers"),
        ("exaone_moe", {"scoring_func": "softmax"}, "routes by sigmoid"),
        ("falcon_h1", {"mamba_rms_norm": True}, "after its gate"),
        ("hunyuan_v1_dense", {"use_cla": True}, "share K and V"),
        ("hunyuan_v1_dense", {"use_qk_norm": False}, "always norms"),
        ("hunyuan_v1_moe", {"num_experts": 4, "moe_topk": [1, 2]}, "differs between layers"),
        ("iquestcoder", {"clip_qkv": 8}, "does not clip"),
        ("jais2", {"mlp_bias": False}, "requires biases"),
        ("jais2", {"num_key_value_heads": 2}, "to equal num_attention_heads"),
        ("jamba", {"mamba_expand": 3}, "only with 2"),
        ("lfm2_moe", {"routed_scaling_factor": 2.0}, "does not scale"),
        ("mellum", {"layer_types": [SLIDING, FULL] * 14}, "rope_theta of the full ones"),
        ("mellum", {"mlp_layer_types": ["dense", "sparse"] * 14}, "without experts"),
        ("minicpm3", {"scale_emb": 1}, "scale_emb 12"),
        ("minicpm3", {"q_lora_rank": None}, "needs a q_lora_rank"),
        ("mpt", {"attn_config": {"prefix_lm": True}}, "follows none of them"),
        ("mpt", {"attn_config": {"qk_ln": True}}, "aborts"),
        ("mpt", {"norm_type": "rmsnorm"}, "with layer norms"),
        ("mpt", {"logit_scale": "inv_sqrt_d_model"}, "does not scale"),
        ("nemotron", {"head_dim": 64}, "head_dim"),
        ("nemotron", {"hidden_act": "gelu"}, "with relu2"),
        ("olmo", {"d_model": 2048}, "ends in -hf"),
        ("phimoe", {"num_experts_per_tok": 3}, "always chooses 2"),
    ],
)
def test_a_setting_is_refused(model_type, settings, cause, tmp_path):
    assert cause in convert_config(tmp_path, model_type, settings, status=1)


@pytest.mark.parametrize(
    ("model_type", "settings", "remark"),
    [
        ("dbrx", {"attn_config": {"rope_theta": 5}, "rope_parameters": {"rope_theta": 7}}, ", 7"),
        ("phimoe", {}, "within 2.0%"),
        ("phimoe", {"rope_scaling": UNEVEN_MSCALE}, "not long_mscale"),
        ("rugpt3xl", {"sparse_mode": "alternating"}, "up to 128 tokens"),
    ],
)
def test_a_departure_is_reported(model_type, settings, remark, tmp_path):
    assert remark in convert_config(tmp_path, model_type, settings, status=0)


@pytest.mark.parametrize(
    ("case", "pattern"),
    [
        ("exaone_moe", "exaone-moe.attention.sliding_window_pattern:u32=1"),
        ("mellum", "mellum.attention.sliding_window_pattern:[bool]=[false, false, false]"),
    ],
)
def test_a_window_needs_a_layer_that_slides(case, pattern, tmp_path):
    CASES[case].build(tmp_path)
    done = convert("edit", to_f32(tmp_path), tmp_path / "edited.gguf", "--set", pattern, status=1)
    assert "give some layer the sliding window" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["--remove", "xielu.beta"], "xielu.beta"),
        (["--set", "xielu.beta:[f32]=[0.5]"], "a list of 2 values"),
    ],
)
def test_a_file_needs_its_trained_keys(change, cause, tmp_path):
    CASES["apertus"].build(tmp_path)
    done = convert("edit", to_f32(tmp_path), tmp_path / "edited.gguf", *change, status=1)
    assert cause in done.stdout + done.stderr


@pytest.mark.parametrize("parameter", ["alpha_n", "alpha_p"])
def test_trained_keys_are_compared_with_the_source(parameter, tmp_path):
    model = CASES["apertus"].build(tmp_path)
    gguf, name = to_f32(tmp_path), f"model.layers.1.mlp.act_fn.{parameter}"
    set_tensors(tmp_path, {name: model.state_dict()[name] + 1})
    done = convert("verify", gguf, "--model", tmp_path, status=1)
    assert f"wrong key: xielu.{parameter}" in done.stdout + done.stderr
