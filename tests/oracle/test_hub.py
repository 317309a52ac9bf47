"""The real Hub, and one cache shared with huggingface_hub."""

import json
import os
import tomllib

from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from judges import ROOT, SMOLLM2, convert, hub_model


def test_each_client_reads_what_the_other_downloaded(tmp_path):
    theirs = hub_model(SMOLLM2)
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    convert("--model", SMOLLM2, tmp_path / "theirs.gguf", env=offline)

    cache = tmp_path / "hub"
    fresh = os.environ | {"HF_HUB_CACHE": str(cache)}
    convert("--model", SMOLLM2, "--dry-run", env=fresh)
    assert scan_cache_dir(cache).size_on_disk < 10 << 20
    convert("--model", SMOLLM2, tmp_path / "ours.gguf", env=fresh)
    assert (tmp_path / "ours.gguf").read_bytes() == (tmp_path / "theirs.gguf").read_bytes()

    scan = scan_cache_dir(cache)
    assert not scan.warnings
    [repo] = scan.repos
    files = repo.refs["main"].files
    assert {"model.safetensors", "tokenizer.json"} <= {file.file_name for file in files}
    for file in files:
        found = hf_hub_download(SMOLLM2, file.file_name, cache_dir=cache, local_files_only=True)
        assert os.readlink(found) == os.readlink(theirs / file.file_name)
    snapshot_download(SMOLLM2, allow_patterns="config.json", cache_dir=cache, local_files_only=True)

    tree = f"trees/{theirs.name}.json"
    listings = [(root / tree).read_text() for root in (repo.repo_path, theirs.parents[1])]
    assert json.loads(listings[0]) == json.loads(listings[1])


def test_streaming_gives_the_same_file_and_stores_no_weights(tmp_path):
    convert("--model", hub_model(SMOLLM2), tmp_path / "local.gguf")
    cache = tmp_path / "hub"
    fresh = os.environ | {"HF_HUB_CACHE": str(cache)}
    convert("--model", SMOLLM2, tmp_path / "remote.gguf", "--remote", env=fresh)
    assert scan_cache_dir(cache).size_on_disk < 10 << 20
    assert (tmp_path / "remote.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()


def test_update_hashes_reproduces_the_hash_of_gpt2(tmp_path):
    table = ROOT / "pre_tokenizer_hashes.toml"
    fresh = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    options = ["--only", "gpt-2", "--check", "--json", "--table", table]
    rows = json.loads(convert("update-hashes", *options, env=fresh).stdout)["rows"]

    repo = "openai-community/gpt2"
    [found] = [row for row in rows if row["repo"] == repo]
    [listed] = [row for row in tomllib.loads(table.read_text())["tokenizer"] if row["repo"] == repo]
    assert (found["status"], found["hash"]) == ("unchanged", listed["hashes"][0])
    assert not list(tmp_path.rglob("*.safetensors"))
