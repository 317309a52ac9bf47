"""Each architecture file, judged by llama.cpp's logits against transformers'."""

import tomllib

import pytest
from buffers import assert_memory_is_estimated
from cases import all_cases
from cases.core import LINEAR, LLAMA3, YARN
from draft_models import DRAFTS
from judges import MAX_LOGIT_ERROR, ROOT, convert, tool
from models import edit_config, logit_error, read_config, save, tiny_model, to_f32, write_config

CASES = all_cases()
FAMILIES = sorted({case.split("-")[0] for case in CASES})


def test_every_architecture_has_a_case():
    files = {path.stem: tomllib.loads(path.read_text()) for path in ROOT.glob("arch/*.toml")}
    matching = {name for name, file in files.items() if "classes" in file}
    matching -= {name for name, file in files.items() if "unproven" in file}
    assert matching == set(FAMILIES) | {case.split("-")[0] for case in DRAFTS}


@pytest.mark.parametrize("case", CASES)
def test_logits_match(case, tmp_path):
    model = CASES[case].build(tmp_path)
    gguf = to_f32(tmp_path)
    error = CASES[case].error(model, gguf)
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR
    convert("verify", gguf, "--model", tmp_path)


@pytest.mark.parametrize("case", FAMILIES)
def test_quantized_file_runs(case, tmp_path):
    model = CASES[case].build(tmp_path)
    gguf = tmp_path / "q.gguf"
    notes = convert("--model", tmp_path, gguf, "--outtype", "Q4_K_M").stderr
    # Unrelated outputs differ by 1.4.
    assert CASES[case].error(model, gguf) < 0.6
    assert_memory_is_estimated(gguf, **({"flash_attn_type": 0} if "-fa off" in notes else {}))
    if "build 9222 does not know it" in notes:
        assert "unknown model architecture" in tool("llama-simple", "-m", gguf, status=1).stderr
    elif "run it with -fa off" in notes:
        tool("llama-completion", "-m", gguf, "-n", 4, "-p", "The keeper", "-no-cnv", "-fa", "off")
    elif CASES[case].generates:
        assert "decoded" in tool("llama-simple", "-m", gguf, "-n", "4", "The keeper").stderr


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


@pytest.mark.parametrize("case", [case for case in FAMILIES if not CASES[case].rewrite])
def test_settings_left_to_transformers_defaults(case, tmp_path):
    model = CASES[case].build(tmp_path)
    saved = read_config(tmp_path)
    lean = without_defaults(saved, type(model.config)().to_dict())
    assert lean != saved
    write_config(tmp_path, lean)
    assert CASES[case].error(model, to_f32(tmp_path)) < MAX_LOGIT_ERROR


def without_defaults(saved, defaults):
    lean = {k: v for k, v in saved.items() if k == "model_type" or defaults.get(k, ...) != v}
    if "text_config" in lean:
        lean["text_config"] = without_defaults(lean["text_config"], defaults["text_config"])
    return lean
