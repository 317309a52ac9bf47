"""The two drafts that a DeepSeek-V4 checkpoint may hold under `mtp`: one MTP layer, or DSpark."""

import draft_runtime
import gguf
import numpy as np
import torch
from cases import all_cases
from cases.large_mixtures import DEEPSEEK4, with_hashed_experts
from draft_models import IDS, WIDTH, random_states
from judges import MAX_LOGIT_ERROR, convert, relative_error
from models import VOCABULARY_SIZE, edit_config, randomized, set_tensors, to_f32
from safetensors.torch import load_file
from torch import nn

STREAMS = 4


def add_stages(folder, count):
    """Layers without compression or tables of experts. Returns them as a model."""
    plain = {"num_hidden_layers": count, "compress_ratios": [0] * count, "num_hash_layers": 0}
    stages = with_hashed_experts("deepseek_v4", **DEEPSEEK4 | plain)
    stages.save_pretrained(folder / "stages")
    tensors = {}
    for name, tensor in load_file(folder / "stages/model.safetensors").items():
        name = name.removeprefix("model.").replace("hc_head.hc_", "hc_head_")
        if name.startswith("layers."):
            tensors[name.replace("layers", "mtp", 1)] = tensor
        elif name.startswith(("hc_head", "norm")):
            tensors[f"mtp.{count - 1}.{name}"] = tensor
    set_tensors(folder, tensors)
    return stages


def written(folder, flag):
    path = folder / "draft.gguf"
    convert("--model", folder, path, "--outtype", "f32", flag)
    convert("verify", path, "--model", folder)
    return path


def test_mtp_logits_match(tmp_path):
    model = all_cases()["deepseek4-published"].build(tmp_path)
    plain = to_f32(tmp_path).read_bytes()
    stage, norm = add_stages(tmp_path, 1).model, type(model.model.norm)
    own = nn.ModuleDict({f"{side}_proj": nn.Linear(WIDTH, WIDTH, bias=False) for side in "eh"})
    own.update({f"{side}norm": norm(WIDTH) for side in "eh"})
    set_tensors(tmp_path, randomized(own).state_dict(prefix="mtp.0."))
    assert to_f32(tmp_path).read_bytes() == plain

    ids, states = torch.tensor([IDS]), random_states(len(IDS), STREAMS * WIDTH)
    with torch.no_grad():
        streams = own.h_proj(own.hnorm(torch.from_numpy(states).view(1, -1, STREAMS, WIDTH)))
        streams += own.e_proj(own.enorm(model.model.embed_tokens(ids)))[:, :, None]
        stage.layers[0].register_forward_pre_hook(lambda _module, given: (streams, *given[1:]))
        wanted = model.lm_head(stage(ids, use_cache=False).last_hidden_state)[0].numpy()
    with draft_runtime.context(written(tmp_path, "--mtp"), mtp=True) as draft:
        draft.decode(IDS, states)
        error = relative_error(draft.logits(len(IDS)), wanted)
    print(f"draft.gguf: {error:.5f}")
    assert error < MAX_LOGIT_ERROR


def test_dspark_runs_beside_its_model(tmp_path):
    all_cases()["deepseek4-published"].build(tmp_path)
    assert "has no DSpark" in convert("--model", tmp_path, "--dspark", status=1).stderr
    add_stages(tmp_path, 2)
    shapes = {
        "0.main_proj": (WIDTH, 2 * WIDTH),
        "0.main_norm": (WIDTH,),
        "1.markov_head.markov_w1": (VOCABULARY_SIZE, 32),
        "1.markov_head.markov_w2": (VOCABULARY_SIZE, 32),
        "1.confidence_head.proj": (1, WIDTH + 32),
    }
    set_tensors(tmp_path, {f"mtp.{k}.weight": torch.randn(v) / 8 for k, v in shapes.items()})
    settings = {"block_size": 4, "noise_token_id": 7, "target_layer_ids": [0, 1], "markov_rank": 32}
    edit_config(tmp_path, **{f"dspark_{name}": value for name, value in settings.items()})
    assert "--dspark" in convert("--model", tmp_path, "--dry-run").stderr

    path = written(tmp_path, "--dspark")
    fields = gguf.GGUFReader(path).fields
    wanted = {"block_count": 2, "block_size": 4, "target_layers": [1, 2], "hash_layer_count": 0}
    assert {key: fields[f"dflash.{key}"].contents() for key in wanted} == wanted
    with (
        draft_runtime.context(to_f32(tmp_path)) as target,
        draft_runtime.context(path, target, causal=False) as draft,
    ):
        draft.decode(states=random_states(6, 2 * WIDTH))
        draft.decode([IDS[0], 7, 7, 7], start=6)
        assert np.isfinite(draft.logits(4)).all()
