"""Small published models, converted by name and judged against transformers in llama.cpp."""

import re
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers
from cases.encoders import ONE_LABEL, ROBERTA, build
from embeddings import centred_error, embedding_error, mean_state, reply_error, scores, states
from judges import MAX_LOGIT_ERROR, convert, hub_model, load, relative_error, runtime_logits, tool
from models import source_logits, to_f32

TEXTS = [
    "The keeper climbed the tower at dusk, and wrote the weather in her log: 12 knots, fog.",
    "Translate English to German: She didn't see the ships' names (all 315 of them)!",
    "Größe, naïve café; Ankara'da yağmur. Москва и 東京, नमस्ते",
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891 square km.",
    "Berlin is well known for its museums.",
    "The keeper trimmed the wick.",
]


def causal_error(model, gguf, texts):
    ids = [id for ids in texts for id in ids]
    return centred_error(runtime_logits(gguf, ids), source_logits(model, ids))


def translation_error(model, gguf, texts):
    return reply_error(model, gguf, texts[1], texts[0])


GENERATOR = ("AutoModelForCausalLM", causal_error)
EMBEDDER = ("AutoModel", embedding_error(mean_state))
ENCODER = ("AutoModelForMaskedLM", embedding_error(states))
TRANSLATOR = ("AutoModelForSeq2SeqLM", translation_error)
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODELS = {
    "openai-community/gpt2": GENERATOR,
    "distilbert/distilgpt2": GENERATOR,
    "sentence-transformers/all-MiniLM-L6-v2": EMBEDDER,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": EMBEDDER,
    "intfloat/e5-small-v2": EMBEDDER,
    RERANKER: ("AutoModelForSequenceClassification", embedding_error(scores)),
    "FacebookAI/roberta-base": ENCODER,
    "FacebookAI/xlm-roberta-base": ENCODER,
    "google-t5/t5-small": TRANSLATOR,
    "google/flan-t5-small": TRANSLATOR,
}


def source_of(name):
    folder = hub_model(name)
    model = getattr(transformers, MODELS[name][0]).from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", MODELS)
def test_ids_and_outputs_match_transformers(name, tmp_path):
    gguf = tmp_path / "f32.gguf"
    convert("--model", name, gguf, "--outtype", "f32")
    model, tokenizer = source_of(name)
    texts = [tokenizer.encode(text) for text in TEXTS]
    with closing(load(gguf, vocab_only=True)) as runtime:
        assert [runtime.tokenize(text.encode()) for text in TEXTS] == texts

    error = MODELS[name][1](model, gguf, texts)
    print(f"{name}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR


def runtime_pair_scores(gguf):
    """llama.cpp joins the query and each document itself, as the file's keys tell it."""
    prompts = "\n".join(f"{QUERY}\t{document}" for document in DOCUMENTS)
    options = ["--embd-normalize", "-1", "-t", "1"]
    printed = tool("llama-embedding", "-m", gguf, "-p", prompts, *options).stdout
    return np.array(re.findall(r"rerank score \d+: +(\S+)", printed), dtype=float)


def test_reranker_scores_pairs_as_the_source_does_without_token_types(tmp_path):
    gguf = tmp_path / "f32.gguf"
    assert "token type" in convert("--model", RERANKER, gguf, "--outtype", "f32").stderr
    found = runtime_pair_scores(gguf)

    model, tokenizer = source_of(RERANKER)
    pairs = tokenizer([QUERY] * len(DOCUMENTS), DOCUMENTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        typed = model(**pairs).logits[:, 0].numpy()
        untyped = model(pairs.input_ids, pairs.attention_mask).logits[:, 0].numpy()
    print(f"llama.cpp {found}, the source {typed}, and without token types {untyped}")
    assert relative_error(found, untyped) < MAX_LOGIT_ERROR
    assert list(np.argsort(found)) == list(np.argsort(typed))


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_random_reranker_joins_pairs_as_its_published_tokenizer_does(name, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_model(name))
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 1, "eos_token_id": 2}
    model = build("RobertaForSequenceClassification", **ROBERTA | ONE_LABEL | ids)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with torch.no_grad():
        wanted = [scores(model, tokenizer.encode(QUERY, text)).item() for text in DOCUMENTS]
    # The scores are printed with three decimals.
    assert runtime_pair_scores(to_f32(tmp_path)) == pytest.approx(wanted, abs=0.002)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_default_type_translates_as_the_source_does(name, tmp_path):
    """T5's activations are known to pass the range of 16-bit floats."""
    gguf, prompt = tmp_path / "out.gguf", "translate English to German: The house is wonderful."
    convert("--model", name, gguf)
    model, tokenizer = source_of(name)
    reply = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=16)[0]
    answer = tokenizer.decode(reply, skip_special_tokens=True)
    assert "Haus" in answer
    assert answer in tool("llama-simple", "-m", gguf, "-n", "16", prompt).stdout
