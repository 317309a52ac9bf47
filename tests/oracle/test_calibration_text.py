"""Conversations and held-back text, judged by transformers, llama-imatrix and llama-perplexity."""

import json
import re
from copy import deepcopy
from importlib.resources import files
from unittest.mock import patch

import numpy as np
import pytest
import torch
from builtin_text import save_builtin_text
from cases import all_cases
from embeddings import runtime_embeddings
from gguf import GGUFReader
from judges import ROOT, convert, relative_error, tool
from models import TEXT, tiny_model, to_f32
from transformers import PreTrainedTokenizerFast
from vocabularies import LLAMA3, add_bos, byte_level

PROSE = ROOT / "src/chunks/built_in/prose.jsonl"
BOS, EOS = "<|begin|>", "<|finish|>"
MARKER = r"<[|｜][^<>\s'\"]+>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"
ENTRY = "blk.1.ffn_down.weight.in_sum2"

PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "Où"}}}
FUNCTION = {"name": "tide", "description": "The next <high> tide.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "tide", "arguments": {"port": "Brest é", "days": 2}}


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


PLAIN = [turn("user", " Who keeps it?\n"), turn("assistant", "She does.")]
PLAIN += [turn("user", "夜は?"), turn("assistant", TEXT)]
WITH_SYSTEM = [turn("system", "Be brief."), *PLAIN]
CALLING = [
    turn("user", "When is high tide?"),
    turn("assistant", "", tool_calls=[{"id": "a1b2c3d4e", "type": "function", "function": CALL}]),
    turn("tool", '{"at": "06:40"}', tool_call_id="a1b2c3d4e", name="tide"),
    turn("assistant", "At 06:40."),
]
RECORDS = {
    "plain": {"messages": PLAIN},
    "system": {"messages": WITH_SYSTEM},
    "tools": {"messages": CALLING, "tools": TOOLS},
    "reasoning_content": {"messages": [PLAIN[0], PLAIN[1] | {"reasoning_content": "Hm, 2 + 2."}]},
    "thinking": {"messages": [PLAIN[0], PLAIN[1] | {"thinking": "Hm, 2 + 2."}]},
}

# Published templates, of which TRL has copies, and what each is given besides "plain".
TEMPLATES = {
    "qwen3": ["system", "tools", "reasoning_content"],
    "qwen3_coder": ["system", "tools"],
    "llama3_1": ["system", "tools"],
    "gptoss": ["system", "tools", "thinking"],
    "glm4moe": ["system", "tools", "reasoning_content"],
    "gemma4": ["system", "tools"],
    "mistral_medium_3_5": ["system", "tools"],
    "gemma": [],
}


def published(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()


def chat_model(folder, template):
    """A tiny model that wants BOS, and whose special tokens are the template's markers."""
    markers = [BOS, EOS, *sorted(set(re.findall(MARKER, template)))]
    backend = byte_level([LLAMA3], markers)
    add_bos(backend, BOS)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=BOS, eos_token=EOS)
    tokenizer.chat_template = template
    settings = {"vocab_size": len(tokenizer), "eos_token_id": 1, "max_position_embeddings": 4096}
    model = tiny_model("llama", **settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def their_rendering(tokenizer, record, **options):
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now().strftime.return_value = "1 January 2025"
        return tokenizer.apply_chat_template(record["messages"], record.get("tools"), **options)


def entries(path):
    return {tensor.name: np.array(tensor.data) for tensor in GGUFReader(path).tensors}


def assert_runs_on(ids, model, folder, *options):
    """What the last matrix is given depends on every id, and on their order."""
    convert("imatrix", folder, "-c", len(ids), "--chunks", 1, "-o", folder / "i.gguf", *options)
    inputs = []
    layer = model.model.layers[1].mlp.down_proj
    with layer.register_forward_pre_hook(lambda _, given: inputs.extend(given)), torch.no_grad():
        model(torch.tensor([ids]))
    wanted = inputs[0][0].square().sum(0).numpy()
    assert relative_error(entries(folder / "i.gguf")[ENTRY].ravel(), wanted) < 2e-5


@pytest.mark.parametrize("name", TEMPLATES)
def test_conversations_get_the_ids_of_apply_chat_template(name, tmp_path):
    model, tokenizer = chat_model(tmp_path, published(name))
    records = [RECORDS[kind] for kind in ["plain", *TEMPLATES[name]]]
    options = ["--text", write_jsonl(tmp_path / "chats.jsonl", records)]
    done = convert("imatrix", tmp_path, *options, "-c", 8, "--print-text")
    wanted = "".join(their_rendering(tokenizer, record, tokenize=False) for record in records)
    assert done.stdout == wanted.removeprefix(BOS) + "\n"
    assert "leaves out" not in done.stderr

    ids = [id for record in records for id in their_rendering(tokenizer, record)["input_ids"]]
    assert_runs_on(ids if ids[0] == 0 else [0, *ids], model, tmp_path, *options)


def test_other_layouts_give_the_same_text(tmp_path):
    _, tokenizer = chat_model(tmp_path, published("qwen3"))
    open_ai = deepcopy(CALLING)
    open_ai[0]["content"] = [{"type": "text", "text": text} for text in ("When is ", "high tide?")]
    open_ai[1]["content"] = None
    open_ai[1]["tool_calls"][0]["function"]["arguments"] = json.dumps(CALL["arguments"])
    speakers = ["human", "function_call", "observation", "gpt"]
    values = [message["content"] or json.dumps(CALL) for message in CALLING]
    share_gpt = [{"from": who, "value": what} for who, what in zip(speakers, values, strict=True)]
    system = [turn("system", "Be brief.")]
    records = [
        {"messages": system + open_ai, "tools": TOOLS},
        {"conversations": share_gpt, "system": "Be brief.", "tools": json.dumps([FUNCTION])},
    ]
    wanted = {"messages": system + CALLING, "tools": TOOLS}
    (tmp_path / "chats.json").write_text(json.dumps(records, indent=1))
    done = convert("imatrix", tmp_path, "--text", tmp_path / "chats.json", "-c", 8, "--print-text")
    assert done.stdout == 2 * their_rendering(tokenizer, wanted, tokenize=False) + "\n"


@pytest.mark.parametrize("name", ["deepseekv3", "smolvlm"])
def test_a_template_gets_a_conversation_in_the_form_that_it_wants(name, tmp_path):
    _, tokenizer = chat_model(tmp_path, published(name))
    given = CALLING if name == "deepseekv3" else PLAIN
    wanted = deepcopy(given)
    for message in wanted:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(CALL["arguments"], ensure_ascii=False)
        if name == "smolvlm":
            message["content"] = [{"type": "text", "text": message["content"]}]
    path = write_jsonl(tmp_path / "chats.jsonl", [{"messages": given}])
    done = convert("imatrix", tmp_path, "--text", path, "-c", 8, "--print-text")
    text = their_rendering(tokenizer, {"messages": wanted}, tokenize=False)
    assert done.stdout == text.removeprefix(BOS) + "\n"


def test_a_special_token_in_a_message_is_text_unless_it_is_to_be_parsed(tmp_path):
    model, tokenizer = chat_model(tmp_path, published("smollm2"))
    record = {"messages": [turn("system", "What does <|im_end|> mean?"), *PLAIN]}
    options = ["--text", write_jsonl(tmp_path / "chats.jsonl", [record])]
    ids = their_rendering(tokenizer, record)["input_ids"]
    assert_runs_on([0, *ids], model, tmp_path, *options, "--parse-special")

    ends = [at for at, id in enumerate(ids) if id == tokenizer.vocab["<|im_end|>"]]
    tokenizer.backend_tokenizer.encode_special_tokens = True
    quoting = tokenizer.backend_tokenizer.encode("system\nWhat does <|im_end|> mean?").ids[1:]
    assert_runs_on([0, ids[0], *quoting, *ids[ends[1] :]], model, tmp_path, *options)


@pytest.mark.parametrize("name", ["llama3_1", "gemma"])
def test_llama_imatrix_gets_the_same_tokens_from_the_printed_text(name, tmp_path):
    chat_model(tmp_path, published(name))
    gguf, ours, theirs = to_f32(tmp_path), tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    few = ["--chunks", 24]
    text = save_builtin_text(gguf, tmp_path / "text.txt", *few)
    assert BOS in text.read_text()[:12_000], "a conversation must be among the chunks"
    convert("imatrix", gguf, *few, "-o", ours)
    options = ["--parse-special", "--no-ppl", "-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    tool("llama-imatrix", "-m", gguf, "-f", text, "-c", 512, *few, *options, "-o", theirs)
    # The first matrix's inputs depend on the ids alone. llama-imatrix's sums in f32 are off by
    # 2e-5, and one other id would make 1e-4.
    first = "blk.0.attn_q.weight.in_sum2"
    assert relative_error(entries(ours)[first], entries(theirs)[first]) < 5e-5
    assert relative_error(entries(ours)[ENTRY], entries(theirs)[ENTRY]) < 1e-3


def test_the_held_back_divergence_is_llama_perplexitys(tmp_path):
    all_cases()["llama"].build(tmp_path)
    source, text = to_f32(tmp_path), tmp_path / "text.txt"
    text.write_text(json.loads(PROSE.read_text().splitlines()[0])["text"] + TEXT * 8)
    flags = ["--calibrate", text, "--chunks", 4, "--chunk-len", 64, "--json"]
    done = convert("quantize", "Q4_0,Q5_1", source, tmp_path / "m.gguf", *flags)

    def theirs(file, chunks):
        base = ["-c", 64, "-b", 64, "--kl-divergence-base", tmp_path / "base"]
        tool("llama-perplexity", "-m", source, "-f", text, "--chunks", chunks, *base)
        output = tool("llama-perplexity", "-m", file, *base, "--kl-divergence")
        patterns = [r"Mean\s+KLD:\s+([\d.]+)", r"Same top p:\s+([\d.]+)"]
        return np.array([float(re.search(p, output.stdout + output.stderr)[1]) for p in patterns])

    for output in json.loads(done.stdout)["outputs"]:
        file, found = output["files"][0]["path"], output["held_back"]
        # The four chunks that are held back follow the four that are calibrated on.
        divergence, same_top = 2 * theirs(file, 8) - theirs(file, 4)
        print(f"{found} against {divergence} and {same_top}%")
        assert found["kl_mean"]["value"] == pytest.approx(divergence, rel=0.02)
        assert found["same_top"]["value"] == pytest.approx(same_top / 100, abs=0.01)


def test_an_embedding_models_similarity_is_llama_cpps(tmp_path):
    all_cases()["bert-masked"].build(tmp_path)
    source, file, text = to_f32(tmp_path), tmp_path / "q.gguf", tmp_path / "text.txt"
    text.write_text(TEXT * 4)
    flags = ["--calibrate", text, "--chunks", 1, "--chunk-len", 64, "--json"]
    done = convert("quantize", "Q4_0", source, file, *flags)
    found = json.loads(done.stdout)["outputs"][0]["held_back"]["cosine_similarity"]["value"]

    # With quantized weights, llama.cpp would round the activations too.
    decoded = tmp_path / "decoded.gguf"
    tool("llama-quantize", "--allow-requantize", file, decoded, "F32")
    ids = json.loads(tool("llama-tokenize", "-m", source, "-f", text, "--ids").stdout)
    wanted, own = (
        torch.tensor(np.array(runtime_embeddings(gguf, [ids[64:128]])))
        for gguf in (source, decoded)
    )
    theirs = float(torch.cosine_similarity(wanted, own, dim=-1).mean())
    assert 1 - found == pytest.approx(1 - theirs, rel=0.005)
