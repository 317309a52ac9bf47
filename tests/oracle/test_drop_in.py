"""Names and keys must be those that convert_hf_to_gguf.py gets from the gguf package."""

import json
import math
from pathlib import Path

import gguf
import pytest
from judges import convert, finish_gguf, inspect, runtime_logits
from models import save, tiny_model

# With the billions of weights of such a model, by which that program tells a size from a length.
FOLDERS = {
    "merged": 1,
    "my_model-final": 1,
    "checkpoint-500": 1,
    "tiny-chat-v2": 1,
    "Llama-3.2-1B-Instruct": 1.2,
    "gemma-2-2b-it": 2.6,
    "Mixtral-8x7B-Instruct-v0.1": 47,
    "Qwen3-30B-A3B": 30,
    "Phi-3-mini-4k-instruct": 3.8,
    "phi-4": 15,
    "gpt2-medium": 0.35,
    "OLMo-2-1124-7B": 7.3,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tiny_model("llama"), tmp_path_factory.mktemp("model"))


def planned(*arguments):
    done = convert(*arguments, "--dry-run", "--json", "--no-verify")
    return json.loads(done.stdout)["outputs"][0]["files"][0]


@pytest.mark.parametrize("name", FOLDERS)
def test_unnamed_outputs(model, tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    for file in model.iterdir():
        (folder / file.name).symlink_to(file)
    file = planned(folder, "--outtype", "f16")
    counted = gguf.size_label(sum(math.prod(t["shape"]) for t in file["tensors"]), 0, 0, 0)
    keys = gguf.Metadata.load(model_path=folder, total_params=int(FOLDERS[name] * 1e9))
    parts = [keys.name, keys.basename, keys.finetune, keys.version]
    # Where the name has no size, it counts the weights.
    size = keys.size_label or counted
    wanted = gguf.naming_convention(*parts, size, "F16")
    assert Path(file["path"]) == folder / f"{wanted}.gguf"
    wanted = gguf.naming_convention(*parts, None, None, "vocab")
    assert Path(planned(folder, "--vocab-only")["path"]) == folder / f"{wanted}.gguf"


def test_metadata_gives_the_same_keys_and_types(model, tmp_path):
    texts = """name author version organization finetune basename description quantized_by
    size_label license.name license.link url doi uuid repo_url source.url source.doi source.uuid
    source.repo_url"""
    fields = "name author version organization description url doi uuid repo_url"
    given = {key: f"some {key}" for key in texts.split()}
    given |= {"tags": ["a", "b"], "languages": ["en"]}
    entry = {key: key for key in fields.split()}
    given |= {"base_models": [entry], "datasets": [entry, entry]}
    given = {f"general.{key}": value for key, value in given.items()}
    for name, key in vars(gguf.Keys.General).items():
        if name.startswith("SAMPLING_"):
            given[key] = "top_k;temp" if name == "SAMPLING_SEQUENCE" else 2
    (tmp_path / "keys.json").write_text(json.dumps(given))
    done = convert(model, "--outfile", tmp_path / "ours.gguf", "--metadata", tmp_path / "keys.json")
    assert "passing over" not in done.stderr

    writer = gguf.GGUFWriter(tmp_path / "theirs.gguf", "llama")
    gguf.Metadata.load(tmp_path / "keys.json").set_gguf_meta_model(writer)
    finish_gguf(writer)
    ours, theirs = (gguf.GGUFReader(tmp_path / f"{who}.gguf").fields for who in ["ours", "theirs"])
    wanted = [key for key in theirs if key.startswith("general.")]
    assert len(wanted) > len(given)
    for key in wanted:
        assert (ours[key].types, ours[key].contents()) == (
            theirs[key].types,
            theirs[key].contents(),
        )


def test_llama_cpp_loads_a_first_part_without_tensors(model, tmp_path):
    convert(model, "--outfile", tmp_path / "whole.gguf")
    convert(model, "--outfile", tmp_path / "part.gguf", "--no-tensor-first-split")
    first = tmp_path / "part-00001-of-00002.gguf"
    assert inspect(first)["tensors"] == []
    assert (runtime_logits(first, [1, 2]) == runtime_logits(tmp_path / "whole.gguf", [1, 2])).all()
