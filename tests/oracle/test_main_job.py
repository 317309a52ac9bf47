"""A real model, from the Hub to files that answer in llama.cpp and in Ollama."""

import os

import pytest
import torch
from judges import MAX_LOGIT_ERROR, OLLAMA, SMOLLM2, ask_ollama, convert, hub_model, load, run, tool
from models import logit_error
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTION = "What is the capital of France?"
FILES = ["out.gguf", "out-Q4_K_M.gguf"]
MOST_TOKENS = 400


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("main-job")
    convert("--model", SMOLLM2, "out.gguf", cwd=folder)
    convert("quantize", "Q4_K_M", cwd=folder)
    assert sorted(os.listdir(folder)) == sorted(FILES)
    return folder


def test_logits_and_ids_match_transformers(tmp_path):
    gguf = tmp_path / "f32.gguf"
    convert("--model", SMOLLM2, gguf, "--outtype", "f32")
    tokenizer = AutoTokenizer.from_pretrained(hub_model(SMOLLM2))
    question = "Größe: 1234 km², naïve café, 日本語, don't!\n\tfn main() {}"
    text = tokenizer.apply_chat_template([{"role": "user", "content": question}], tokenize=False)
    ids = tokenizer.encode(text)
    assert load(gguf, vocab_only=True).tokenize(text.encode(), special=True) == ids

    model = AutoModelForCausalLM.from_pretrained(hub_model(SMOLLM2), dtype=torch.float32)
    error = logit_error(model, gguf, ids)
    print(f"relative error over {len(ids)} tokens: {error:.5f}")
    assert error < MAX_LOGIT_ERROR


def test_direct_conversion_equals_the_two_steps(folder, tmp_path):
    convert("--model", SMOLLM2, "--outtype", "Q4_K_M", cwd=tmp_path)
    direct = tmp_path / "SmolLM2-135M-Instruct-Q4_K_M.gguf"
    assert direct.read_bytes() == (folder / "out-Q4_K_M.gguf").read_bytes()


@pytest.mark.parametrize("name", FILES)
def test_answers_and_stops_in_the_newest_runtime(folder, name):
    reply = load(folder / name).create_chat_completion(
        [{"role": "user", "content": QUESTION}], temperature=0, max_tokens=MOST_TOKENS
    )["choices"][0]
    assert "Paris" in reply["message"]["content"]
    assert reply["finish_reason"] == "stop"


@pytest.mark.parametrize("name", FILES)
def test_answers_in_llama_cpps_tools(folder, name):
    chat = ["--jinja", "--single-turn", "-p", QUESTION, "--temp", 0, "-n", 40, "-c", 512]
    assert "Paris" in tool("llama-completion", "-m", folder / name, *chat).stdout


@pytest.mark.parametrize("name", FILES)
def test_answers_and_stops_in_ollama(folder, ollama, name, tmp_path):
    (tmp_path / "Modelfile").write_text(f"FROM {folder / name}\n")
    run([OLLAMA, "create", "under-test"], env=ollama, cwd=tmp_path)
    messages = [{"role": "user", "content": QUESTION}]
    options = {"temperature": 0, "num_predict": MOST_TOKENS}
    reply = ask_ollama(ollama, "chat", model="under-test", messages=messages, options=options)
    print(reply["message"]["content"])
    assert "Paris" in reply["message"]["content"]
    assert reply["done_reason"] == "stop"
