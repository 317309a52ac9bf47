"""Mistral's own format, judged by transformers' logits and by the file of the same model's twin."""

import json
import re
import urllib.request
from copy import deepcopy

import numpy as np
import pytest
import torch
from gguf import GGUFReader
from judges import EXACT, MAX_LOGIT_ERROR, TOOLS, convert
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from models import TINY, logit_error, randomized, tiny_model
from multimodal import tiny_multimodal
from runtime_vocabulary import Runtime
from safetensors.torch import save_file
from servers import free_port, serving
from transformers import (
    AutoConfig,
    Mistral4ForCausalLM,
    PixtralImageProcessor,
    VoxtralForConditionalGeneration,
    WhisperFeatureExtractor,
)
from transformers.models.whisper.modeling_whisper import sinusoids
from vocabulary_files import save_tekken

PARAMS = {"dim": 64, "n_layers": 2, "hidden_dim": 96, "n_heads": 4, "n_kv_heads": 2, "head_dim": 32}
PARAMS |= {"norm_eps": 1e-5, "vocab_size": 320, "rope_theta": 500.0, "max_position_embeddings": 256}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
TEXT = {"head_dim": 32, "rms_norm_eps": 1e-5, "sliding_window": None, "rope_parameters": ROPE}
TEXT |= {"bos_token_id": 1, "eos_token_id": 2}

ORIGINAL = {"original_max_position_embeddings": 16}
OWN_YARN = ORIGINAL | {"factor": 16, "beta": 32, "alpha": 1}
TEMPERED = {"yarn": OWN_YARN | {"apply_scale": False}, "llama_4_scaling": ORIGINAL | {"beta": 0.3}}
SCALED = {"yarn": OWN_YARN | {"apply_scale": True}, "llama_4_scaling": None}

LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16}
LATENT |= {"v_head_dim": 32}
OWN_MOE = {"expert_parallel": 1, "route_every_n": 1, "first_k_dense_replace": 1, "num_experts": 4}
OWN_MOE |= {"num_experts_per_tok": 2, "expert_hidden_dim": 32, "num_shared_experts": 1}
OWN_MOE |= {"routed_scale": 1.5, "num_expert_groups": 1, "num_expert_groups_per_tok": 1}

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "patch_size": 8}
TOWER |= {"num_attention_heads": 2, "image_size": 64}
MERGING = {"mm_projector_id": "patch_merge", "add_pre_mm_projector_layer_norm": True}
MERGING |= {"spatial_merge_size": 2, "adapter_bias": False, "image_break_token_id": -1}
WHISPER = {"dim": 32, "n_layers": 1, "hidden_dim": 128, "n_heads": 2, "max_source_positions": 1500}
WHISPER |= {"audio_encoding_args": {"num_mel_bins": 128, "window_size": 400, "hop_length": 160}}

# From transformers' names in memory to Mistral's.
RENAMES = [
    (r"^(model\.)?(language_model\.)?(model\.)?", ""),
    ("^embed_tokens", "tok_embeddings"),
    ("^lm_head", "output"),
    ("^vision_tower", "vision_encoder"),
    ("^multi_modal_projector.norm", "pre_mm_projector_norm"),
    ("^multi_modal_projector.patch_merger", "patch_merger"),
    ("^multi_modal_projector.linear_1", "vision_language_adapter.w_in"),
    ("^multi_modal_projector.linear_2", "vision_language_adapter.w_out"),
    (r"^audio_tower.conv(\d)", lambda found: f"whisper.conv_layers.{int(found[1]) - 1}"),
    ("^audio_tower.layer_norm", "whisper.transformer.norm"),
    ("^audio_tower", "whisper.transformer"),
    ("^whisper", "mm_whisper_embeddings.whisper_encoder"),
    ("input_layernorm|self_attn_layer_norm", "attention_norm"),
    ("post_attention_layernorm|final_layer_norm", "ffn_norm"),
    ("self_attn", "attention"),
    (r"\.([qkvo])(ut)?_proj", r".w\1"),
    (r"\.(q_a|q_b|kv_a|kv_b)_proj", r".w\1"),
    ("_a_layernorm", "_a_norm"),
    (r"\.fc(\d)", r".feed_forward.w\1"),
    (r"\.mlp\.", ".feed_forward."),
    ("gate_proj", "w1"),
    ("down_proj", "w2"),
    ("up_proj", "w3"),
]


def yarn(**more):
    rope = ROPE | ORIGINAL | {"rope_type": "yarn", "factor": 16.0, "beta_fast": 32, "beta_slow": 1}
    return {"rope_parameters": rope | {"mscale": 1.0} | more}


MINISTRAL = TEXT | yarn(mscale_all_dim=1.0, llama_4_scaling_beta=0.3)


def mistral4():
    torch.manual_seed(0)
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    experts |= {"first_k_dense_replace": 1, "routed_scaling_factor": 1.5, "num_key_value_heads": 4}
    # transformers writes into the rope's settings, which other cases share.
    config = AutoConfig.for_model("mistral4", **deepcopy(TINY | MINISTRAL | LATENT | experts))
    return randomized(Mistral4ForCausalLM._from_config(config, attn_implementation="eager"))


def with_vision(model_type, text, **settings):
    vision = TOWER | {"model_type": "pixtral", "head_dim": 16, "hidden_act": "silu"}
    settings |= {"vision_feature_layer": -1, "tie_word_embeddings": False}
    return tiny_multimodal(model_type, text, vision_config=vision, **settings)


def voxtral():
    torch.manual_seed(0)
    audio = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 1}
    audio |= {"num_attention_heads": 2}
    text = {key: value for key, value in TEXT.items() if key != "sliding_window"}
    config = AutoConfig.for_model("voxtral", text_config=TINY | text, audio_config=audio)
    model = randomized(VoxtralForConditionalGeneration(config))
    [table] = [t for name, t in model.state_dict().items() if "embed_positions" in name]
    table.copy_(sinusoids(*table.shape))
    return model


CASES = {
    "mistral": (lambda: tiny_model("mistral", **TEXT), {}),
    "mixtral": (
        lambda: tiny_model("mixtral", **TEXT, num_local_experts=4),
        {"moe": {"num_experts": 4, "num_experts_per_tok": 2}},
    ),
    "ministral3-tied": (
        lambda: tiny_model("ministral3", **MINISTRAL, tie_word_embeddings=True),
        TEMPERED | {"tied_embeddings": True, "q_lora_rank": None, "moe": None},
    ),
    "devstral2": (
        lambda: tiny_model("ministral3", **TEXT | yarn(mscale_all_dim=0.0, llama_4_scaling_beta=0)),
        SCALED,
    ),
    "mistral4": (mistral4, TEMPERED | LATENT | {"moe": OWN_MOE, "n_kv_heads": 4}),
    "pixtral": (
        lambda: with_vision(
            "llava", TEXT | {"model_type": "mistral"}, vision_feature_select_strategy="full"
        ),
        {"vision_encoder": TOWER},
    ),
    "ministral3-vision": (
        lambda: with_vision("mistral3", MINISTRAL | {"model_type": "ministral3"}),
        TEMPERED | {"vision_encoder": TOWER | MERGING},
    ),
    "voxtral": (voxtral, {"multimodal": {"whisper_model_args": {"encoder_args": WHISPER}}}),
}


def own_tensors(model, params):
    tensors = {}
    for name, tensor in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")) and "audio" not in name:
            half = 8 if "vision" in name else 16
            tensor = tensor.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        parts = {name: tensor}
        if ".experts." in name:
            stem, kind = name.rsplit(".", 1)
            kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
            parts = {
                f"{stem}.{expert}.{kind}.weight": part
                for expert, matrix in enumerate(tensor)
                for kind, part in zip(kinds, matrix.chunk(len(kinds)), strict=True)
            }
        for own, part in parts.items():
            for pattern, replacement in RENAMES:
                own = re.sub(pattern, replacement, own, count=1)
            if params.get("kv_lora_rank"):
                own = re.sub(r"feed_forward\.(?!w\d)", "", own)
            if "multimodal" in params:
                own = own.replace("vision_language_adapter.w_in", "audio_language_projection.0")
                own = own.replace("vision_language_adapter.w_out", "audio_language_projection.2")
                own = re.sub("^(?=audio_|tok_)", "mm_whisper_embeddings.", own)
            if "embed_positions" not in own:
                tensors[own] = part.clone().contiguous()
    if params.get("tied_embeddings"):
        del tensors["output.weight"]
    return tensors


def save_own(folder, tensors, params):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "consolidated.safetensors")
    (folder / "params.json").write_text(json.dumps(PARAMS | params))
    save_tekken(folder)
    return folder


def converted(folder, *flags):
    """The text file, then any projector."""
    done = convert("--model", folder, folder / "out.gguf", "--outtype", "f32", "--json", *flags)
    assert "projector is left out" not in done.stderr
    return [folder / "out.gguf", *folder.glob("mmproj*.gguf")]


def contents(path):
    """The keys that bear on what llama.cpp computes, and the tensors."""
    file = GGUFReader(path)
    keys = {name: field.contents() for name, field in file.fields.items()}
    keys = {k: v for k, v in keys.items() if not k.startswith(("general.", "GGUF."))}
    return keys, {tensor.name: np.array(tensor.data) for tensor in file.tensors}


@pytest.mark.parametrize("case", CASES)
def test_a_model_and_its_twin_give_the_same_files(case, tmp_path):
    make, params = CASES[case]
    model, twin = make(), tmp_path / "twin"
    own = converted(save_own(tmp_path / "own", own_tensors(model, params), params))
    error = logit_error(model, own[0], **EXACT)
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR
    convert("verify", own[0], "--model", tmp_path / "own")

    model.save_pretrained(twin)
    save_tekken(twin)
    if "vision_encoder" in params:
        PixtralImageProcessor(patch_size=8, size={"longest_edge": 64}).save_pretrained(twin)
    if "multimodal" in params:
        WhisperFeatureExtractor(feature_size=128).save_pretrained(twin)
    assert len(own) == 1 + bool({"vision_encoder", "multimodal"} & params.keys())
    for found, wanted in zip(own, converted(twin), strict=True):
        (keys, tensors), (wanted_keys, wanted_tensors) = contents(found), contents(wanted)
        assert keys == wanted_keys
        assert tensors.keys() == wanted_tensors.keys()
        for name, values in tensors.items():
            # Whisper's sines are computed here in 64 bits, and by transformers in 32.
            tolerance = 1e-3 if name == "a.position_embd.weight" else 0
            np.testing.assert_allclose(values, wanted_tensors[name], 0, tolerance, err_msg=name)


def test_fp8_weights_and_their_type(tmp_path):
    model = CASES["mistral"][0]()
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = (module.weight * 64).to(torch.float8_e4m3fn).float() / 64
    tensors = own_tensors(model, {})
    for name in [name for name in tensors if re.search(r"\.w\w\.weight", name)]:
        stem = name.removesuffix("weight")
        tensors[name] = (tensors[name] * 64).to(torch.float8_e4m3fn)
        tensors[f"{stem}qscale_weight"] = torch.tensor(1 / 64, dtype=torch.bfloat16)
        tensors[f"{stem}qscale_act"] = torch.tensor(3.0, dtype=torch.bfloat16)
    params = {"quantization": {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}}
    [path] = converted(save_own(tmp_path, tensors, params))
    assert logit_error(model, path) < MAX_LOGIT_ERROR

    [path] = converted(tmp_path, "--fp8-as-q8", "--tensor-type", "attn_v=f16")
    types = {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(path).tensors}
    assert list(types.values()).count("Q8_0") == 12
    assert (types["output.weight"], types["blk.0.attn_v.weight"]) == ("F32", "F16")
    assert logit_error(model, path) < 0.1


@pytest.mark.parametrize("version", ["v3", "v7"])
def test_llama_server_renders_the_built_in_template(version, tmp_path):
    save_own(tmp_path, own_tensors(CASES["mistral"][0](), {}), {})
    save_tekken(tmp_path, version=version)
    [path], port = converted(tmp_path), free_port()
    turns = [("system", "Be brief."), ("user", "One?"), ("assistant", "Two."), ("user", "Three?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    address, body = f"http://127.0.0.1:{port}", json.dumps({"messages": messages}).encode()
    command = [TOOLS / "bin/llama-server", "-m", path, "--host", "127.0.0.1", "--port", port]
    with (
        serving([*command, "-t", 1], f"{address}/health", tmp_path / "server.log"),
        urllib.request.urlopen(f"{address}/apply-template", body, timeout=60) as response,
    ):
        prompt = json.load(response)["prompt"]
    source = MistralTokenizer.from_file(tmp_path / "tekken.json")
    wanted = source.encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens
    assert Runtime(path).encode(prompt) == wanted
