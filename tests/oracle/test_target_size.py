"""Files that are made for a size: their names on a Hub, and the memory that they take."""

import hashlib
import json
import re
import shlex
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import pytest
from buffers import assert_memory_is_estimated, estimate, tool_buffers
from cases import all_cases
from judges import SMOLLM2, convert, hub_model, tool
from made_up import all_made_up
from models import TEXT, save, tiny_model
from projector_cases import all_projector_cases

CASES = all_cases()
REPOSITORY = "owner/model-GGUF"
COMMIT = "c" * 40


def written(*arguments):
    result = json.loads(convert(*arguments, "--json").stdout)
    return Path(result["outputs"][0]["files"][0]["path"]), result


@contextmanager
def hub_of(files, root):
    """A Hub on loopback with one repository, which lists `files` in their order."""
    api, folder = root / "api/models" / REPOSITORY, root / REPOSITORY / "resolve" / COMMIT
    (api / "tree").mkdir(parents=True)
    folder.mkdir(parents=True)
    listing = []
    for file in files:
        (folder / file.name).hardlink_to(file)
        oid = hashlib.sha256(file.read_bytes()).hexdigest()
        listing.append({"type": "file", "path": file.name, "lfs": {"oid": oid}})
    (api / "tree" / COMMIT).write_text(json.dumps(listing))
    (api / "refs").write_text(json.dumps({"branches": [{"name": "main", "targetCommit": COMMIT}]}))
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.mark.parametrize("order", [1, -1], ids=["mixture first", "preset first"])
def test_each_tag_finds_its_own_file(order, tmp_path):
    model = save(tiny_model("llama", hidden_size=256, intermediate_size=256), tmp_path / "model")
    mixture, result = written("--model", model, tmp_path, "--target-bpw", 4.9, "--chunks", 2)
    assert result["outputs"][0]["type"] == "Q4_K_M"
    preset, _ = written("--model", model, tmp_path, "--outtype", "Q4_K_M")
    with hub_of([mixture, preset][::order], tmp_path / "hub") as endpoint:
        # Nothing else of the environment, so that no token and no other cache is used.
        environment = {"MODEL_ENDPOINT": endpoint, "HOME": str(tmp_path / "home")}
        tags = {result["tag"]: mixture, "4.90bpw": mixture, "Q4_K_M": preset}
        for tag, wanted in tags.items():
            quick = ["-n", 1, "-p", "a", "-no-cnv", "-t", 1, "-v"]
            log = tool("llama-completion", "-hf", f"{REPOSITORY}:{tag}", *quick, env=environment)
            loaded = re.findall(r"tensors from (\S+) \(version", log.stderr)
            assert {Path(path).name for path in loaded} == {wanted.name}, tag
        cached = tool("llama-server", "--cache-list", env=environment).stdout
    assert set(re.findall(f"{REPOSITORY}:(\\S+)", cached)) == {result["tag"], "Q4_K_M"}


@pytest.mark.parametrize("case", ["gemma3", "gemma4", "deepseek3", "qwen35", "falcon_h1"])
def test_the_suggested_command_stays_within_the_memory(case, tmp_path):
    CASES[case].build(tmp_path)
    source = ["--model", tmp_path, tmp_path / "out.gguf", "--ctx-size", 5000]
    unquantized = estimate(*source)
    limit = unquantized["total"] - unquantized["weights"] // 3
    source += ["--fit", limit, "--chunks", 1]
    memory = json.loads(convert(*source, "--dry-run", "--json").stdout)["memory"]
    command = shlex.split(convert(*source).stdout.splitlines()[-1])
    buffers = tool_buffers(tmp_path / "out.gguf", *command[command.index("-c") :])
    size = (tmp_path / "out.gguf").stat().st_size
    others = memory["total"] - memory["weights"]
    assert 0.97 * (limit - others) < size <= limit - others
    buffers.assert_covered_by(memory | {"weights": size, "total": limit})


@pytest.mark.parametrize("types", [("q8_0", "q4_0"), ("f32", "bf16")])
def test_a_long_window_and_other_cache_types(types, tmp_path):
    layers = ["sliding_attention", "full_attention"]
    model = tiny_model("gemma2", head_dim=64, sliding_window=3000, layer_types=layers)
    path, _ = written("--model", save(model, tmp_path), tmp_path / "out.gguf")
    flags = ["--ctx-size", 9000, "--cache-type-k", types[0], "--cache-type-v", types[1]]
    tool_buffers(path, *flags).assert_covered_by(estimate("quantize", path, *flags))


def test_latent_heads_as_long_as_published_ones(tmp_path):
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16, "kv_lora_rank": 512}
    case = CASES["deepseek3"]
    replace(case, settings=case.settings | heads).build(tmp_path)
    assert_memory_is_estimated(written("--model", tmp_path, tmp_path / "out.gguf")[0])


def test_the_memory_of_a_published_model(tmp_path):
    path, _ = written("--model", hub_model(SMOLLM2), tmp_path / "out.gguf")
    assert_memory_is_estimated(path)
    memory, buffers = estimate("quantize", path), tool_buffers(path, "-c", 8192)
    buffers.assert_covered_by(memory)
    assert memory["total"] < 1.1 * buffers.sizes.total()


def test_a_family_without_a_graph_takes_llama_cpps_matrix(tmp_path):
    all_made_up()["openelm"].build(tmp_path)
    whole, _ = written("--model", tmp_path, tmp_path / "whole.gguf")
    text, matrix = tmp_path / "text.txt", tmp_path / "imatrix.gguf"
    text.write_text(TEXT * 4)
    tool("llama-imatrix", "-m", whole, "-f", text, "-o", matrix, "-c", 64, "--chunks", 2, "-t", 1)
    size = whole.stat().st_size * 45 // 100
    arguments = ["quantize", whole, tmp_path / "out.gguf", "--target-size", size]
    assert "--imatrix" in convert(*arguments, status=1).stderr
    path, _ = written(*arguments, "--imatrix", matrix)
    assert 0.98 * size < path.stat().st_size <= size
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) > 1]
    assert len({tensor.tensor_type for tensor in matrices}) > 1
    assert "decoded" in tool("llama-simple", "-m", path, "-n", "4", "The keeper").stderr


def test_the_projector_counts_toward_memory_but_not_toward_a_size(tmp_path):
    all_projector_cases()["idefics3"].build(tmp_path)
    source = ["--model", tmp_path, tmp_path / "out.gguf"]
    whole, alone = estimate(*source), estimate(*source, "--no-mmproj")
    path, result = written(*source, "--fit", whole["total"] - 5000, "--chunks", 1)
    projector = Path(result["projectors"][0]["files"][0]["path"])
    assert result["memory"]["projector"] == projector.stat().st_size
    assert whole["total"] - alone["total"] > projector.stat().st_size
    assert path.stat().st_size <= whole["weights"] - 5000
    path, _ = written(*source, "--target-size", whole["weights"])
    assert path.stat().st_size == whole["weights"]
