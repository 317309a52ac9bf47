"""A file that passes our checks runs in llama.cpp, whatever was done to its keys or its config.

`HF2GGUF_MUTATIONS=N` tries N mutations of each kind on every family, in place of the short run.
"""

import json
import os
import random
import subprocess
import tomllib

import pytest
from cases import all_cases
from forked_runtime import PROMPT, forked_runtime
from judges import BINARY, ROOT, TOOLS, inspect
from models import read_config, to_f32, write_config

CASES = all_cases()
MUTATIONS = int(os.environ.get("HF2GGUF_MUTATIONS", "40"))
FAMILIES = [
    *("llama", "phi2", "gemma3", "gemma4"),
    *("qwen3moe", "deepseek3"),
    *("mamba2", "qwen35", "nemotronh"),
    *("bert-classifier", "t5"),
]
if "HF2GGUF_MUTATIONS" in os.environ:
    FAMILIES = sorted({*FAMILIES, *(case for case in CASES if "-" not in case)})
KNOWN_KEYS = tomllib.loads((ROOT / "src/arch/known_keys.toml").read_text())
EXAMPLES = {"u32": 2, "i32": 2, "f32": 0.5, "bool": True, "string": "yarn"}


def other_values(value):
    """Of the same type."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return sorted({0, 1, 3, value // 2, abs(value - 2), value + 1, 2 * value, 513} - {value})
    if isinstance(value, float):
        return [-1.0, 0.0, 1e30]
    if isinstance(value, str):
        return ["", "x"]
    if isinstance(value, list) and value:
        changed = [[other, *value[1:]] for other in other_values(value[0])]
        return [[], value[1:], value + value[:1], value[::-1], value[-1:] * len(value), *changed]
    return []


def key_mutations(path):
    """Each is the arguments of an `edit`."""
    described = inspect(path)
    keys, types = described["metadata"], described["metadata_types"]
    architecture = keys["general.architecture"]
    layers = keys[f"{architecture}.block_count"]

    def setting(key, ty, value):
        return ["--set", f"{key}:{ty}={value if ty == 'string' else json.dumps(value)}"]

    for key, value in keys.items():
        ty = types[key]
        yield ["--remove", key]
        yield from (setting(key, ty, other) for other in other_values(value))
        if isinstance(value, list):
            yield from (setting(key, ty[1:-1], first) for first in value[:1])
        else:
            yield from (setting(key, f"[{ty}]", [value] * count) for count in (1, layers))
            yield setting(key, "i32" if ty == "u32" else "u32", value if ty == "u32" else 1)
    for key, known in KNOWN_KEYS.items():
        is_unprefixed = key.startswith(("general.", "tokenizer.", "diffusion."))
        key = key if is_unprefixed else f"{architecture}.{key}"
        if key not in keys:
            yield setting(key, known["type"], EXAMPLES[known["type"]])


def config_mutations(config):
    """Each is what it changes, and the whole config."""
    for name, value in config.items():
        yield f"no {name}", {key: kept for key, kept in config.items() if key != name}
        others = [*other_values(value), None, [value], str(value)]
        if type(value) is int:
            others += [-1, value + 0.5]
        yield from ((f"{name} = {other!r}", config | {name: other}) for other in others)
        if isinstance(value, dict):
            for change, inner in config_mutations(value):
                yield f"{name}: {change}", config | {name: inner}


def sample(mutations, seed):
    mutations = list(mutations)
    return random.Random(seed).sample(mutations, min(MUTATIONS, len(mutations)))


def run_quietly(*command):
    # More threads only wait for each other on a model this small.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1", "GGML_NO_BACKTRACE": "1"}
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 120}
    return subprocess.run(list(map(str, command)), check=False, env=environment, **options)


def complaint_of_build_9222(path, generates):
    if generates:
        done = run_quietly(TOOLS / "bin/llama-simple", "-m", path, "-n", 2, PROMPT.decode())
    else:
        options = ["-p", PROMPT.decode(), "-c", 32, "-t", 1, "--no-warmup", "-fit", "off"]
        done = run_quietly(TOOLS / "bin/llama-embedding", "-m", path, *options)
    return (
        f"build 9222, status {done.returncode}: {done.stderr[-400:]}" if done.returncode else None
    )


@pytest.fixture(scope="module")
def complaint_of_newest():
    with forked_runtime() as complaint:
        yield complaint


@pytest.mark.parametrize("family", FAMILIES)
def test_what_passes_the_checks_runs(family, complaint_of_newest, tmp_path):
    folder, mutant, generates = tmp_path / "model", tmp_path / "out.gguf", CASES[family].generates
    folder.mkdir()
    CASES[family].build(folder)
    original = to_f32(folder).rename(tmp_path / "original.gguf")
    assert complaint_of_newest(original) is None
    # A few families are newer than that build.
    is_established = complaint_of_build_9222(original, generates) is None
    statuses, escapes = [], []

    def judge(change, *arguments):
        done = run_quietly(BINARY, *arguments)
        statuses.append(done.returncode)
        assert done.returncode in (0, 1), f"{change}\n{done.stderr}"
        if done.returncode == 0:
            complaint = complaint_of_newest(mutant)
            if is_established and "recent runtime" not in done.stderr:
                complaint = complaint or complaint_of_build_9222(mutant, generates)
            if complaint:
                escapes.append(f"{str(change)[:200]}\n    {complaint}")
            mutant.unlink()

    for change in sample(key_mutations(original), family):
        judge(change, "edit", original, mutant, *change)
    for change, config in sample(config_mutations(read_config(folder)), family):
        write_config(folder, config)
        judge(change, "--model", folder, mutant, "--outtype", "f32")
    print(f"{family}: {len(statuses)} mutations, of which {statuses.count(0)} passed the checks")
    assert not escapes, "\n".join(escapes)
    assert set(statuses) == {0, 1}
