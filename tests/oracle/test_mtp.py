"""Multi-token prediction layers: their layout, the runtimes that load them, and their logits."""

import json
import urllib.error
import urllib.request
from dataclasses import dataclass, field

import draft_runtime
import gguf
import numpy as np
import pytest
from buffers import assert_memory_is_estimated, estimate, tool_buffers
from cases import all_cases
from judges import (
    MAX_LOGIT_ERROR,
    OLLAMA,
    TOOLS,
    ask_ollama,
    convert,
    relative_error,
    run,
    runtime_logits,
    tool,
)
from models import random_ids
from prediction_layers import (
    Layout,
    add_prediction_layer,
    as_mimo,
    as_step,
    draft_logits,
    ling_names,
    mimo_names,
    qwen_names,
    step_names,
)
from servers import free_port, serving

CASES = all_cases()
QWEN = Layout(qwen_names, "mtp_num_hidden_layers")
PROJECTION = {"nextn.eh_proj.weight", "nextn.enorm.weight", "nextn.hnorm.weight"}
NORMED = PROJECTION | {"nextn.shared_head_norm.weight"}
WITH_COPIES = NORMED | {"nextn.embed_tokens.weight", "nextn.shared_head_head.weight"}
DENSE = {f"ffn_{part}.weight" for part in ("norm", "gate", "up", "down")}


@dataclass
class Family:
    layout: Layout = field(default_factory=Layout)
    # What the layer has beyond the tensors of the one that it resembles.
    extras: set = field(default_factory=lambda: WITH_COPIES)
    by_default: bool = False
    # Whether llama-cpp-python can run the layer.
    drafts: bool = True
    has_own_file: bool = True
    # The older runtimes that load the file without the layer, and whether they load it with it.
    older: dict = field(default_factory=dict)
    tokens: int = 24
    # The layer's entries in the keys that have one for each block.
    listed: dict = field(default_factory=dict)


ALL_LOAD = {"tools": True, "ollama": True}
FAMILIES = {
    "qwen35": Family(QWEN, NORMED, older={"tools": True, "ollama": False}),
    "qwen35moe": Family(QWEN, NORMED, older={"tools": True, "ollama": False}),
    "qwen35moe-vision-fused": Family(QWEN, NORMED),
    "qwen3next": Family(Layout(qwen_names, None), NORMED, older={"tools": False, "ollama": False}),
    "deepseek3": Family(older={"tools": False, "ollama": False}),
    "glm4moe": Family(by_default=True, older=ALL_LOAD),
    # llama.cpp rotates it like a sliding layer, but gives it no window.
    "cohere2moe-published": Family(Layout(like=-2), by_default=True, tokens=8),
    "glm4vmoe": Family(by_default=True),
    # Ollama cannot load it anyway, since its heads do not add up to the hidden size.
    "glm_ocr": Family(by_default=True, drafts=False, older={"tools": True}),
    "exaone4_5": Family(
        Layout(qwen_names), NORMED, drafts=False, older={"tools": False, "ollama": False}
    ),
    "exaone_moe": Family(
        Layout(qwen_names, is_dense=True),
        NORMED,
        by_default=True,
        drafts=False,
        older={"tools": True},
    ),
    "glm4moe_lite": Family(older={"tools": False, "ollama": False}),
    # These two, on a text so short that the indexer chooses every token: llama.cpp drafts without it.
    "glm_dsa": Family(by_default=True, older={"tools": True}, tokens=4),
    "deepseek32": Family(by_default=True, tokens=4),
    "hy_v3-published": Family(Layout(ling_names), NORMED, by_default=True),
    "step35-published": Family(
        Layout(step_names, like=-2, is_dense=True, rewrite=as_step),
        NORMED | {"nextn.shared_head_head.weight"},
        older={"tools": False},
        listed={
            "attention.head_count": 6,
            "attention.sliding_window_pattern": True,
            "swiglu_clamp_exp": 0,
            "swiglu_clamp_shexp": 1.5,
        },
    ),
    "mimo2-fused": Family(
        Layout(mimo_names, None, like=-2, is_dense=True, rewrite=as_mimo),
        PROJECTION | {"layer_output_norm.weight"},
        by_default=True,
        has_own_file=False,
        older={"tools": True},
        listed={"attention.head_count_kv": 4, "attention.sliding_window_pattern": True},
    ),
    "bailingmoe2": Family(
        Layout(ling_names),
        PROJECTION | {"layer_output_norm.weight"},
        by_default=True,
        drafts=False,
        older=ALL_LOAD,
    ),
}


class Converted:
    """A family's tiny model, with a file in each form."""

    def __init__(self, name, folder):
        self.family, self.folder = FAMILIES[name], folder
        self.model = CASES[name].build(folder)
        self.plain = self.write("plain")
        self.layer = add_prediction_layer(self.model, folder, self.family.layout)
        self.whole = self.write("whole", "--with-mtp")
        is_separable = self.family.drafts and self.family.has_own_file
        self.separate = self.write("separate", "--mtp") if is_separable else None

    def write(self, name, *flags):
        path = self.folder / f"{name}.gguf"
        convert("--model", self.folder, path, "--outtype", "f32", "--no-mmproj", *flags)
        return path


@pytest.fixture(scope="module", params=FAMILIES)
def converted(request, tmp_path_factory):
    return Converted(request.param, tmp_path_factory.mktemp("mtp"))


def contents(path):
    """The architecture's keys, and the tensors' bytes."""
    reader = gguf.GGUFReader(path)
    prefix = reader.fields["general.architecture"].contents() + "."
    own = (name for name in reader.fields if name.startswith(prefix))
    keys = {name.removeprefix(prefix): reader.fields[name].contents() for name in own}
    return keys, {tensor.name: tensor.data.tobytes() for tensor in reader.tensors}


def test_layout(converted):
    (keys, tensors), family = contents(converted.plain), converted.family
    count = keys["block_count"]
    last, added = f"blk.{count + family.layout.like}.", f"blk.{count}."
    usual = {name.removeprefix(last) for name in tensors if name.startswith(last)}
    if family.layout.is_dense:
        usual = {name for name in usual if not name.startswith(("ffn_", "exp_"))} | DENSE
    layer = {added + name for name in usual | family.extras}

    whole_keys, whole = contents(converted.whole)
    listed = {key: [*keys[key], value] for key, value in family.listed.items()}
    assert whole_keys == keys | listed | {"block_count": count + 1, "nextn_predict_layers": 1}
    assert whole.keys() == tensors.keys() | layer
    assert tensors.items() <= whole.items()
    if converted.separate:
        shared = {name for name in tensors if not name.startswith("blk.")}
        wanted = {name: whole[name] for name in layer | shared}
        assert contents(converted.separate) == (whole_keys, wanted)

    assert converted.write("without", "--no-mtp").read_bytes() == converted.plain.read_bytes()
    default = converted.whole if family.by_default else converted.plain
    assert converted.write("default").read_bytes() == default.read_bytes()
    for path in filter(None, [converted.plain, converted.whole, converted.separate]):
        checks = json.loads(convert("verify", path, "--model", converted.folder, "--json").stdout)
        judged = [it for it in checks["checks"] if it["check"] in ("structure", "source")]
        assert [it for it in judged if it["outcome"] in ("failed", "not_checked")] == []


def test_memory(converted):
    path = converted.folder / "f16.gguf"
    convert("quantize", "F16", converted.whole, path)
    assert_memory_is_estimated(path)
    if converted.family.older.get("tools"):
        memory = estimate("quantize", path, "--ctx-size", 4096)
        buffers = tool_buffers(path, "-c", 4096)
        assert buffers.sizes.total() <= memory["total"]
        # Only there does build 9222 keep a window for the layer, which it never uses.
        if converted.family is not FAMILIES["exaone_moe"]:
            buffers.assert_within("KV", memory["kv_cache"])


def test_logits(converted):
    ids = random_ids(converted.model, converted.family.tokens)
    assert np.array_equal(*(runtime_logits(it, ids) for it in (converted.plain, converted.whole)))
    if not converted.family.drafts:
        return
    width = converted.model.config.get_text_config().hidden_size
    states = np.random.default_rng(1).standard_normal((len(ids), width), np.float32)
    wanted = draft_logits(
        converted.model, converted.layer, converted.family.layout.like, ids, states
    )
    for path in filter(None, [converted.whole, converted.separate]):
        with draft_runtime.context(path, mtp=True) as draft:
            draft.decode(ids, states)
            error = relative_error(draft.logits(len(ids)), wanted)
        print(f"{path.name}: {error:.5f}")
        assert error < MAX_LOGIT_ERROR


def in_tools(path, loads=True):
    done = tool("llama-simple", "-m", path, "-n", "4", "The keeper", status=0 if loads else 1)
    return done.stdout if loads else None


def in_ollama(ollama, path):
    """The likeliest next tokens, or None if it refuses the file."""
    (path.parent / "Modelfile").write_text(f"FROM {path}")
    run([OLLAMA, "create", "tiny", "-f", path.parent / "Modelfile"], env=ollama)
    asked = {"raw": True, "logprobs": True, "top_logprobs": 5}
    asked["options"] = {"num_predict": 1, "temperature": 0, "num_ctx": 256, "num_thread": 1}
    try:
        replies = [
            ask_ollama(ollama, "generate", model="tiny", prompt=p, **asked) for p in "abcdef"
        ]
    except urllib.error.HTTPError:
        return None
    # It gives none with a token that is only part of a character.
    return [reply["logprobs"] for reply in replies if "logprobs" in reply]


def test_only_files_that_load_everywhere_are_the_default(converted, ollama):
    family = converted.family
    assert not family.by_default or all(family.older.values())
    for runtime, loads in family.older.items():
        if runtime == "tools":
            plain, whole = in_tools(converted.plain), in_tools(converted.whole, loads)
        else:
            plain, whole = (in_ollama(ollama, it) for it in (converted.plain, converted.whole))
        assert plain
        assert whole == (plain if loads else None)


def completion(folder, *flags):
    port = free_port()
    command = [TOOLS / "bin/llama-server", "--port", port, "-c", 256, "-t", 1, "-np", 1, *flags]
    request = {"prompt": "The keeper", "n_predict": 16, "temperature": 0, "ignore_eos": True}
    request |= {"return_tokens": True, "grammar": "root ::= [a-z ]+"}
    with serving(command, f"http://127.0.0.1:{port}/health", folder / "log"):
        address, body = f"http://127.0.0.1:{port}/completion", json.dumps(request).encode()
        with urllib.request.urlopen(address, body, timeout=300) as response:
            return json.load(response)


def test_llama_server_drafts_with_the_layer(tmp_path):
    converted = Converted("qwen35", tmp_path)
    wanted = completion(tmp_path, "-m", converted.plain)["tokens"]
    drafting = ["--spec-type", "draft-mtp", "--spec-draft-p-min", 0]
    for files in (["-m", converted.whole], ["-m", converted.plain, "-md", converted.separate]):
        reply = completion(tmp_path, *files, *drafting)
        assert reply["timings"]["draft_n"] > 0
        assert reply["tokens"] == wanted
