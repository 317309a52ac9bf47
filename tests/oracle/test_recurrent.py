"""What the logits of one batch cannot show about the families with recurrent layers."""

import gguf
import pytest
from cases.recurrent import CASES
from judges import convert
from models import edit_config, to_f32

REFUSED = [
    ("qwen35", {"layer_types": ["full_attention"] + ["linear_attention"] * 3}, "fixed interval"),
    ("qwen35", {"linear_value_head_dim": 16}, "linear_key_head_dim to equal"),
    ("qwen35moe", {"num_experts_per_tok": 7}, "from 1 to 6"),
    ("qwen3next", {"norm_topk_prob": False}, "always normalises"),
    ("qwen3next", {"mlp_only_layers": [0]}, "layers without experts"),
    ("lfm2", {"head_dim": 32}, "to equal hidden_size"),
    ("mamba", {"intermediate_size": 192}, "twice hidden_size"),
    ("mamba2", {"hidden_act": "gelu"}, "activation is gelu"),
    ("granitehybrid", {"mamba_expand": 3}, "only with 2"),
    ("nemotronh", {"mlp_hidden_act": "silu"}, "with relu2"),
    ("nemotronh", {"layers_block_type": ["mamba", "mlp", "moe"]}, "the layers are M-E"),
    # With one kind of layer, llama.cpp aborts.
    ("qwen35", {"layer_types": ["linear_attention"] * 4}, "needs both"),
    ("lfm2", {"layer_types": None}, "needs both"),
    ("granitehybrid", {"layer_types": ["attention"] * 3}, "needs both"),
    ("nemotronh", {"layers_block_type": ["mamba", "mlp"]}, "needs both"),
]
SAID = [
    ("mamba2", {"time_step_limit": [0.0, 0.1]}, "ignores time_step_limit"),
    ("granitehybrid", {"time_step_limit": [0.1, None]}, "ignores time_step_limit"),
    ("qwen35", {"rope_parameters": {"mrope_section": [16, 8, 8]}}, "mrope_section is uneven"),
    ("qwen35-vision", {}, "vision part is left out"),
    ("lfm2-vision", {}, "vision part is left out"),
]


def planned(case, settings, folder, status=0):
    CASES[case].build(folder)
    edit_config(folder, **settings)
    return convert("--model", folder, "--dry-run", "--no-mmproj", status=status).stderr


@pytest.mark.parametrize(("case", "settings", "words"), REFUSED)
def test_settings_that_the_runtime_cannot_follow_are_refused(case, settings, words, tmp_path):
    assert words in planned(case, settings, tmp_path, status=1)


@pytest.mark.parametrize(("case", "settings", "words"), SAID)
def test_what_is_left_out_is_said(case, settings, words, tmp_path):
    assert words in planned(case, settings, tmp_path)


@pytest.mark.parametrize("case", ["qwen35", "mamba2", "mamba2-published"])
def test_usual_settings_draw_no_warning(case, tmp_path):
    assert "warning" not in planned(case, {}, tmp_path)


@pytest.mark.parametrize(
    ("case", "architecture"),
    [
        ("granitehybrid", "granitehybrid"),
        ("granite4", "granite"),
        ("nemotronh", "nemotron_h"),
        ("nemotronhmoe", "nemotron_h_moe"),
        ("nemotronhmoe-published", "nemotron_h_moe"),
    ],
)
def test_the_layers_decide_the_architecture(case, architecture, tmp_path):
    CASES[case].build(tmp_path)
    file = gguf.GGUFReader(to_f32(tmp_path))
    assert file.get_field("general.architecture").contents() == architecture


@pytest.mark.parametrize("case", ["qwen35", "lfm2", "granitehybrid", "nemotronh"])
def test_verify_knows_each_layers_kind_without_the_source(case, tmp_path):
    CASES[case].build(tmp_path)
    path = to_f32(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"blk.0.s", b"blk.9.s"))
    assert "missing tensor" in convert("verify", path, status=1).stdout
