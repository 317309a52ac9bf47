"""The large mixtures: their indexers, their published FP8 and FP4 layouts, and their refusals."""

import shutil

import pytest
import torch
from cases.large_mixtures import CASES, as_mimo_v25
from gguf import GGUFReader
from judges import MAX_LOGIT_ERROR, convert
from models import edit_config, edited_tensors, to_f32

FP8 = torch.float8_e4m3fn
BLOCK = 32
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize(
    "case, architecture",
    [
        ("glm_dsa", "glm-dsa"),
        ("deepseek32", "deepseek32"),
        ("minimax_m3", "minimax-m3"),
        ("deepseek4", "deepseek4"),
    ],
)
def test_the_cases_depend_on_what_the_indexer_chooses(case, architecture, tmp_path):
    model = CASES[case].build(tmp_path)
    gguf = to_f32(tmp_path, "--override-kv", f"{architecture}.attention.indexer.top_k=int:256")
    assert CASES[case].error(model, gguf) > 10 * MAX_LOGIT_ERROR


def nearest_fp4(values):
    return (values[..., None] - E2M1).abs().argmin(-1)


def build_exact(case, folder, rewrite=None, has_fp4_experts=False):
    """With weights that the small floats hold exactly, so that packing them changes no logit."""
    model = case.make(case.model_type, **case.settings)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if has_fp4_experts and ".experts." in name:
                weight.copy_(E2M1[nearest_fp4(8 * weight)] / 8)
            elif weight.ndim > 1:
                weight.copy_(weight.to(FP8))
    case.save(model, folder)
    (rewrite or case.rewrite)(folder)
    settings = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    edit_config(folder, quantization_config=settings)
    return model


def in_fp8(weight):
    """Codes and scales. The scales are random powers of two, which lose nothing."""
    *stack, rows, columns = weight.shape
    scales = 0.5 ** torch.randint(4, (*stack, -(-rows // BLOCK), -(-columns // BLOCK)))
    spread = scales.repeat_interleave(BLOCK, -2).repeat_interleave(BLOCK, -1)
    return (weight / spread[..., :rows, :columns]).to(FP8), scales


def in_fp4(weight):
    blocks = weight.unflatten(-1, (-1, BLOCK))
    scales = (blocks.abs().amax(-1) / 6).log2().ceil().exp2()
    codes = nearest_fp4(blocks / scales[..., None]).flatten(-2).to(torch.uint8)
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int8), scales


@pytest.mark.parametrize("case", ["minimax_m2", "deepseek32", "step35", "mimo2"])
def test_fp8_in_blocks_matches(case, tmp_path):
    case = CASES[f"{case}-published"]
    model = build_exact(case, tmp_path)
    with edited_tensors(tmp_path) as tensors:
        for name in [name for name in tensors if name.endswith(("_proj.weight", "w1.weight"))]:
            tensors[name], tensors[f"{name}_scale_inv"] = in_fp8(tensors[name])
    assert case.error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR


def test_mimo_shards_that_were_quantized_apart_match(tmp_path):
    case = CASES["mimo2-fused"]
    model = build_exact(case, tmp_path, lambda folder: as_mimo_v25(folder, shards=2))
    with edited_tensors(tmp_path) as tensors:
        for name in [name for name in tensors if name.endswith("qkv_proj.weight")]:
            parts = in_fp8(tensors[name].unflatten(0, (2, -1)))
            tensors[name], tensors[f"{name}_scale_inv"] = (part.flatten(0, 1) for part in parts)
    assert case.error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR


def test_deepseek4_matches_and_keeps_its_four_bit_experts(tmp_path):
    case = CASES["deepseek4-published"]
    model = build_exact(case, tmp_path, has_fp4_experts=True)
    with edited_tensors(tmp_path) as tensors:
        for name in list(tensors):
            if name.split(".")[-2:] in [[stem, "weight"] for stem in ["w1", "w2", "w3", "wq_b"]]:
                pack = in_fp4 if ".experts." in name else in_fp8
                tensors[name], scales = pack(tensors[name])
                tensors[name.replace(".weight", ".scale")] = scales.to(torch.float8_e8m0fnu)
    kept = to_f32(tmp_path).rename(tmp_path / "kept.gguf")
    experts = [tensor for tensor in GGUFReader(kept).tensors if "_exps" in tensor.name]
    assert {tensor.tensor_type.name for tensor in experts} == {"MXFP4"}
    # llama.cpp rounds the inputs of a quantized matrix, so the logits are judged once it is decoded.
    decoded = tmp_path / "decoded.gguf"
    convert("quantize", "F32", kept, decoded, "--allow-requantize", "--tensor-type", "exps=f32")
    assert case.error(model, decoded) < MAX_LOGIT_ERROR


FULL, SLIDING = "full_attention", "sliding_attention"
LINEAR_ROPE = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}
BY_TYPE = {FULL: {"rope_theta": 100.0}, SLIDING: LINEAR_ROPE}
# For each case, settings and the words with which they are refused.
REFUSED = {
    "minimax_m2": [
        ({"attn_type_list": [1, 0]}, "linear attention"),
        ({"scoring_func": "softmax"}, "scores by softmax"),
    ],
    "minimax_m3": [
        ({"swiglu_limit": 10}, "1.702 and 7"),
        ({"use_gemma_norm": False}, "use_gemma_norm"),
        ({"shared_intermediate_size": 48}, "multiple of intermediate_size"),
        ({"layer_types": [FULL] * 2}, "exactly the layers"),
        ({"index_n_heads": 4}, "for each key head"),
        ({"sparse_attention_config": {"sparse_init_block": 1}}, "sparse_init_block"),
    ],
    "glm4moe_lite": [({"mlp_layer_types": ["sparse", "dense", "sparse"]}, "must come first")],
    "glm_dsa": [
        ({"index_head_dim": 128}, "twice qk_rope_head_dim"),
        ({"q_lora_rank": None}, "the indexer takes"),
        ({"indexer_rope_interleave": False}, "indexer_rope_interleave"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "rope type yarn"),
    ],
    "kimi_linear": [
        ({"mla_use_nope": False}, "mla_use_nope"),
        ({"q_lora_rank": 32}, "no such projection"),
        ({"linear_num_heads": 2}, "as many heads"),
        ({"norm_topk_prob": False}, "always normalises"),
    ],
    "step35-published": [
        ({"rope_theta": [500.0, 100.0, 300.0]}, "differs among layers"),
        ({"use_rope_layers": [True, False, True]}, "differs among layers"),
        ({"partial_rotary_factors": [1.0] * 3}, "rotate half"),
        ({"yarn_only_types": [FULL, SLIDING]}, "only in those"),
        ({"query_pre_attn_scalar": 64}, "query_pre_attn_scalar"),
        ({"moe_layers_enum": "0,2"}, "must come first"),
    ],
    "mimo2": [
        ({"swa_head_dim": 32}, "no other size"),
        ({"rope_parameters": BY_TYPE}, "only in rope_theta"),
        ({"routed_scaling_factor": 2.5}, "does not scale the experts"),
    ],
    "dots1": [({"num_key_value_heads": 2}, "to equal num_attention_heads")],
    "laguna": [
        ({"layer_types": [SLIDING, FULL, SLIDING]}, "start with full_attention"),
        ({"rope_parameters": BY_TYPE}, "does not scale their rope"),
        ({"moe_router_logit_softcapping": 30.0}, "moe_router_logit_softcapping"),
    ],
    "deepseek4-published": [
        ({"hc_mult": 2}, "hc_mult is 2"),
        ({"compress_rates": {"heavily_compressed_attention": 64}}, "4 and 128"),
        ({"index_head_dim": 96}, "64, 128 or 256"),
        ({"rope_scaling": {"type": "yarn", "factor": 4, "attention_factor": 2}}, "factor of 1"),
        ({"mlp_layer_types": ["moe", "hash_moe", "moe"]}, "hash_moe"),
        ({"scoring_func": "sigmoid"}, "needs sqrtsoftplus"),
    ],
}
REPORTED = {
    "minimax_m3": [({"rotary_dim": 8}, "rotary_dim is 8"), ({}, "only with flash attention")],
    "laguna": [({}, "--yarn-beta-fast 2")],
    "glm_dsa": [({}, "only up to 12 tokens")],
    "mimo2-fused": [({}, "all of Q, then K"), ({}, "the window is 9 tokens")],
    "dots1": [({"layer_types": [FULL, SLIDING]}, "no window here")],
}


@pytest.mark.parametrize("case", REFUSED | REPORTED)
def test_what_the_runtime_would_not_follow_is_named(case, tmp_path):
    CASES[case].build(tmp_path)
    original = shutil.copy(tmp_path / "config.json", tmp_path / "original")
    for status, table in enumerate([REPORTED, REFUSED]):
        for settings, words in table.get(case, []):
            shutil.copy(original, tmp_path / "config.json")
            edit_config(tmp_path, **settings)
            assert words in convert("--model", tmp_path, "--dry-run", status=status).stderr


@pytest.mark.parametrize(
    "case, change",
    [
        ("kimi_linear", ["--set", "kimi-linear.attention.value_length:u32=72"]),
        ("step35", ["--remove", "step35.expert_gating_func"]),
        ("mistral4", ["--remove", "mistral4.expert_gating_func"]),
    ],
)
def test_keys_as_the_python_converter_writes_them_pass_the_checks(case, change, tmp_path):
    model, edited = CASES[case].build(tmp_path), tmp_path / "edited.gguf"
    convert("edit", to_f32(tmp_path), edited, *change)
    convert("verify", edited)
    assert CASES[case].error(model, edited) < MAX_LOGIT_ERROR
