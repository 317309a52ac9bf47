"""CogVLM's projector, which transformers cannot build: llama.cpp must load and run it."""

import numpy as np
from cases import all_cases
from judges import convert, relative_error
from made_up import numbered, random_tensor, under
from models import edit_config, set_tensors, to_f32
from mtmd import runtime_embedding
from projector_cases import picture

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_heads": 2}
TOWER |= {"image_size": 32, "patch_size": 8, "hidden_act": "gelu", "layer_norm_eps": 1e-6}


def biased(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def build(folder):
    layer = biased("attention.query_key_value", 96, 32) | biased("attention.dense", 32, 32)
    layer |= biased("mlp.fc1", 64, 32) | biased("mlp.fc2", 32, 64)
    layer |= biased("input_layernorm", 32) | biased("post_attention_layernorm", 32)
    patches = biased("proj", 32, 3, 8, 8)
    patches |= {"cls_embedding": (1, 32), "position_embedding.weight": (17, 32)}
    merger = biased("norm1", 64) | {"linear_proj.weight": (64, 32), "gate_proj.weight": (96, 64)}
    merger |= {"dense_h_to_4h.weight": (96, 64), "dense_4h_to_h.weight": (64, 96)}
    shapes = numbered("transformer.layers", 2, layer) | {"boi": (1, 1, 64), "eoi": (1, 1, 64)}
    shapes |= under("patch_embedding", patches) | under("linear_proj", merger)

    all_cases()["cogvlm"].build(folder)
    shapes = under("model.vision", shapes)
    set_tensors(folder, {name: random_tensor(name, shape) for name, shape in shapes.items()})
    edit_config(folder, vision_config=TOWER)


def test_the_projector_converts_verifies_and_runs(tmp_path):
    build(tmp_path)
    text, found = to_f32(tmp_path, "--no-mmproj"), []
    for outtype in ("f32", "Q8_0"):
        projector = tmp_path / f"mmproj-{outtype}.gguf"
        convert("--model", tmp_path, projector, "--mmproj", "--outtype", outtype)
        convert("verify", projector, "--model", tmp_path)
        found.append(runtime_embedding(text, projector, picture(32, 32)))
    # The 16 patches stand between two learnt tokens.
    assert found[0].shape == (18, 64) and np.isfinite(found[0]).all()
    assert relative_error(found[1], found[0]) < 0.15
