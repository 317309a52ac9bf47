"""The built-in forward pass, judged by llama.cpp on every architecture, and by transformers."""

import json

import numpy as np
import pytest
import torch
from cases import all_cases
from embeddings import runtime_embeddings, runtime_reply_logits
from judges import EXACT, MAX_LOGIT_ERROR, convert, relative_error, runtime_logits, tool
from models import TEXT, source_logits, to_f32
from safetensors.numpy import load_file

CASES = all_cases()
T5S = [name for name in CASES if name.split("-")[0] in ("t5", "mt5", "umt5")]
DECODERS = [name for name in CASES if CASES[name].generates and name not in T5S]
EMBEDDERS = [name for name in CASES if not CASES[name].generates]
# Longer than the windows, the original contexts and a block of queries; shorter than the context.
PROMPT = TEXT[:90] + TEXT[90:210].upper()
SHORT = TEXT[:40] + TEXT[40:70].upper()
STEPS = 12


def run(gguf, *options, prompt=PROMPT):
    """The ids that were read, their logits, and the command's own result."""
    saved = gguf.with_name("logits.safetensors")
    done = convert("run", gguf, prompt, "--logits", saved, "--json", *options)
    tensors = load_file(saved)
    return tensors["ids"].tolist(), tensors["logits"], json.loads(done.stdout)


@pytest.mark.parametrize("case", DECODERS)
def test_logits_match_in_one_pass_and_token_by_token(case, tmp_path):
    CASES[case].build(tmp_path)
    gguf = to_f32(tmp_path)
    ids, together, result = run(gguf, "-n", 0)
    assert ids == result["prompt_ids"] and len(ids) > 128
    _, stepwise, _ = run(gguf, "-n", 0, "--batch-size", 1)
    wanted = runtime_logits(gguf, ids, **EXACT, **CASES[case].runtime)
    judged = np.s_[:, CASES[case].judged_tokens]
    errors = [relative_error(logits[judged], wanted[judged]) for logits in (together, stepwise)]
    print(f"{case}: {errors[0]:.7f} in one pass, {errors[1]:.7f} token by token")
    assert max(errors) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", T5S)
def test_a_t5_reply_matches_in_one_pass_and_token_by_token(case, tmp_path):
    CASES[case].build(tmp_path)
    gguf, reply = to_f32(tmp_path), ["-n", 0, "--reply", TEXT[100:140].upper()]
    ids, together, result = run(gguf, *reply, prompt=SHORT)
    assert len(ids) > 16
    _, stepwise, _ = run(gguf, *reply, "--batch-size", 1, prompt=SHORT)
    wanted = runtime_reply_logits(gguf, result["prompt_ids"], ids[1:])
    errors = [relative_error(logits, wanted) for logits in (together, stepwise)]
    print(f"{case}: {errors[0]:.7f} in one pass, {errors[1]:.7f} token by token")
    assert max(errors) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", EMBEDDERS)
def test_embeddings_match(case, tmp_path):
    CASES[case].build(tmp_path)
    gguf = to_f32(tmp_path)
    done = convert("embed", gguf, SHORT, TEXT[90:130], "--no-normalize", "--json")
    texts = json.loads(done.stdout)["texts"]
    wanted = runtime_embeddings(gguf, [text["ids"] for text in texts])
    found = np.concatenate([np.ravel(text["vectors"]) for text in texts])
    error = relative_error(found, np.concatenate([np.ravel(one) for one in wanted]))
    print(f"{case}: {error:.7f}")
    assert error < MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", ["llama", "qwen3moe", "gemma3", "gpt2", "mamba2", "qwen35"])
def test_greedy_steps_match_transformers(case, tmp_path):
    model = CASES[case].build(tmp_path)
    ids, logits, result = run(to_f32(tmp_path), "-n", STEPS)
    assert relative_error(logits, source_logits(model, ids)) < MAX_LOGIT_ERROR
    # Each step was taken with the cache, and is judged without one.
    wanted = torch.tensor(source_logits(model, ids + result["ids"][:-1])).argmax(-1)
    assert result["ids"] == wanted[len(ids) - 1 :].tolist()


def test_a_wrong_key_shows(tmp_path):
    model = CASES["llama"].build(tmp_path)
    gguf = to_f32(tmp_path, "--override-kv", "llama.rope.freq_base=float:5000")
    ids, logits, _ = run(gguf, "-n", 0)
    assert relative_error(logits, source_logits(model, ids)) > 10 * MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", ["llama", "gemma3", "gpt2"])
def test_a_quantized_file_agrees_with_llama_cpp(case, tmp_path):
    model = CASES[case].build(tmp_path)
    gguf, decoded = tmp_path / "q.gguf", tmp_path / "decoded.gguf"
    convert("--model", tmp_path, gguf, "--outtype", "Q4_0")
    ids, logits, _ = run(gguf, "-n", 0)
    # llama.cpp would round the activations of a quantized matrix, so it decodes the weights first.
    tool("llama-quantize", "--allow-requantize", gguf, decoded, "F32")
    assert relative_error(logits, runtime_logits(decoded, ids, **EXACT)) < MAX_LOGIT_ERROR
    assert relative_error(logits, source_logits(model, ids)) > 10 * MAX_LOGIT_ERROR
