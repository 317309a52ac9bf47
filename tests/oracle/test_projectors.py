"""Each projector's file, judged by llama.cpp's embedding against transformers'."""

import json
import tomllib
from pathlib import Path

import peft
import pytest
import torch
from buffers import assert_projector_is_estimated
from judges import MAX_EMBEDDING_ERROR, ROOT, convert, relative_error
from projector_cases import all_projector_cases

CASES = all_projector_cases()
FAMILIES = sorted({case.split("-")[0] for case in CASES})


def convert_both(folder, *options):
    """The text file and its projector."""
    done = convert("--model", folder, folder / "text.gguf", "--json", *options)
    projectors = json.loads(done.stdout)["projectors"]
    assert projectors, done.stderr
    return folder / "text.gguf", Path(projectors[0]["files"][0]["path"])


def test_every_projector_has_a_case():
    paths = ROOT.glob("arch/projectors/*.toml")
    files = {path.stem: tomllib.loads(path.read_text()) for path in paths}
    proven = {name for name, file in files.items() if "classes" in file and "unproven" not in file}
    assert proven == set(FAMILIES)


@pytest.mark.parametrize("case", CASES)
def test_embedding_matches(case, tmp_path):
    wanted = CASES[case].build(tmp_path)
    text, projector = convert_both(tmp_path, "--outtype", "f32")
    error = CASES[case].error(wanted, text, projector)
    print(f"{case}: {error:.5f}")
    assert error < MAX_EMBEDDING_ERROR
    checked = convert("verify", projector, "--model", tmp_path, "--json").stdout
    assert "no architecture file describes" not in checked


@pytest.mark.parametrize("case", FAMILIES)
def test_smaller_types_run(case, tmp_path):
    """llama.cpp aborts on a tensor in a type that its operation lacks."""
    wanted = CASES[case].build(tmp_path)
    text, _ = convert_both(tmp_path, "--outtype", "f32")
    convert("--model", tmp_path, tmp_path / "p.gguf", "--mmproj", "--outtype", "F16,BF16,Q8_0")
    for name in ["F16", "BF16", "Q8_0"]:
        # Unrelated outputs differ by 1.4.
        assert CASES[case].error(wanted, text, tmp_path / f"p-{name}.gguf") < 0.15, name
    assert_projector_is_estimated(tmp_path, text, tmp_path / "p-F16.gguf")


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("qwen2vl", ["--set", "clip.vision.feed_forward_length=64"]),
        ("gemma4_vision", ["--remove", "clip.vision.projector.scale_factor"]),
    ],
)
def test_verify_passes_other_converters_keys_that_change_nothing(case, change, tmp_path):
    wanted = CASES[case].build(tmp_path)
    text, projector = convert_both(tmp_path, "--outtype", "f32")
    convert("edit", projector, tmp_path / "other.gguf", *change)
    assert CASES[case].error(wanted, text, tmp_path / "other.gguf") < MAX_EMBEDDING_ERROR
    convert("verify", tmp_path / "other.gguf", "--model", tmp_path)


def test_a_lost_mean_shows(tmp_path):
    wanted = CASES["idefics3"].build(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"max_image_size": {"longest_edge": 32}}')
    files = convert_both(tmp_path, "--outtype", "f32")
    assert CASES["idefics3"].error(wanted, *files) > 10 * MAX_EMBEDDING_ERROR


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_for_the_tower_is_merged_into_the_projector(tmp_path):
    case = CASES["idefics3"]
    plain = case.build(tmp_path)
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=32)
    tuned = peft.get_peft_model(case.make(), settings)
    tuned.save_pretrained(tmp_path / "tune")
    with torch.no_grad():
        wanted = case.features(tuned.merge_and_unload(), case.processor(), case.media)[0].numpy()
    assert relative_error(plain, wanted) > 10 * MAX_EMBEDDING_ERROR
    adapter = ["--lora", tmp_path / "tune"]
    text, projector = convert_both(tmp_path, "--outtype", "f32", *adapter)
    assert case.error(wanted, text, projector) < MAX_EMBEDDING_ERROR
    convert("verify", projector, "--model", tmp_path, *adapter)
    convert("verify", projector, "--model", tmp_path, status=1)
