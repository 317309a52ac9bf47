"""Every family as sentence-transformers saves it, judged by that library's own results."""

import json
from contextlib import closing

import numpy as np
import pytest
import torch
from cases import all_cases
from cases.encoders import build
from embeddings import runtime_embeddings
from judges import EXACT, MAX_LOGIT_ERROR, convert, inspect, load, relative_error
from models import TEXT, TINY, read_config, save, to_f32
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import Pooling

CASES = all_cases()
# transformers has no headless class for these: their cases are another family's, rewritten.
DERIVED = {"bailingmoe2", "llama_bidirectional", "qwen3_classifier"}
DERIVED |= {"bitnet_b158", "deci", "kormo", "lfm2_bidirectional", "rugpt3xl", "stablelm_epoch"}
DERIVED |= {"baichuan", "bailingmoe", "chatglm", "codeshell", "deepseek", "internlm2", "maincoder"}
DERIVED |= {"minicpm", "orion", "pangu_embedded", "plm", "qwen", "refact", "xverse"}
DERIVED |= {"dream", "llada", "llada_moe", "rnd1"}
DERIVED |= {"jina_bert_v2", "jina_roberta", "jina_v5_nano", "jina_v5_small", "neo_bert"}
DERIVED |= {"cogvlm", "dots_ocr", "lfm2_audio", "lightonocr", "phi4_vision", "sarashina2_vision"}
# sentence-transformers cannot run these on text alone.
UNJUDGED = {"music_flamingo", "qwen2_5_omni", "qwen3_omni"}
# To embed, llama-cpp-python shares one cache among sequences. DeepSeek-V4 then aborts, and
# MiniMax-M3 attends to every token.
UNJUDGED |= {"deepseek4", "minimax_m3"}
FAMILIES = sorted({case.split("-")[0] for case in CASES} - DERIVED - UNJUDGED)
TEXTS = TEXT.splitlines()
QUERY = "Who climbed the tower?"


def transformer(folder, template=None, **options):
    """The module for a saved tiny model, whose tokenizer stands in for any processor."""
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_text())
    settings |= dict.fromkeys(["tokenizer_class", "processor_class"], "PreTrainedTokenizerFast")
    settings |= {"pad_token": settings["eos_token"], "chat_template": template}
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    path.write_text(json.dumps(settings))
    return Transformer(str(folder), model_kwargs={"attn_implementation": "eager"}, **options)


def runtime_results(gguf, texts, add_bos=True):
    """From the texts, so that the file's tokenizer and its added tokens are judged too."""
    with closing(load(gguf, vocab_only=True)) as runtime:
        ids = [runtime.tokenize(text.encode(), add_bos, special=True) for text in texts]
    # In a near tie, an f16 cache's rounding sends a token to another expert.
    return np.array(runtime_embeddings(gguf, ids, **EXACT))


def saved_embedder_error(modules, folder):
    model = SentenceTransformer(modules=modules, device="cpu")
    model.save(str(folder), create_model_card=False)
    gguf = to_f32(folder)
    convert("verify", gguf, "--model", folder)
    return relative_error(runtime_results(gguf, TEXTS), model.encode(TEXTS, batch_size=1))


@pytest.mark.parametrize("family", FAMILIES)
def test_headless_class_embeds_as_sentence_transformers_does(family, tmp_path):
    CASES[family].build(tmp_path / "source")
    first = transformer(tmp_path / "source")
    mode = "lasttoken" if CASES[family].generates else "mean"
    error = saved_embedder_error([first, Pooling(64, mode)], tmp_path / "saved")
    [saved_class] = read_config(tmp_path / "saved")["architectures"]
    print(f"{saved_class}: {error:.5f}")
    assert saved_class.endswith("Model")
    assert error < MAX_LOGIT_ERROR


def test_embedding_gemma_keeps_its_dense_modules(tmp_path):
    CASES["gemma_embedding"].build(tmp_path / "source")
    plain = {"bias": False, "activation_function": torch.nn.Identity()}
    modules = [transformer(tmp_path / "source"), Pooling(64, "mean")]
    modules += [Dense(64, 128, **plain), Dense(128, 64, **plain)]
    assert saved_embedder_error(modules, tmp_path / "saved") < MAX_LOGIT_ERROR


def test_reported_settings_can_be_followed_as_the_warnings_say(tmp_path):
    CASES["llama"].build(tmp_path / "source")
    template = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    modules = [transformer(tmp_path / "source", template), Pooling(64, "mean_sqrt_len_tokens")]
    model = SentenceTransformer(modules=[*modules, Normalize()], device="cpu", truncate_dim=24)
    model.save(str(tmp_path / "saved"), create_model_card=False)
    gguf = tmp_path / "out.gguf"
    said = convert("--model", tmp_path / "saved", gguf, "--outtype", "f32").stderr
    assert "chat template" in said
    assert "first 24 values" in said

    found = runtime_results(gguf, [f"[user] {text}\n" for text in TEXTS])
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    assert relative_error(found[:, :24], model.encode(TEXTS, batch_size=1)) < MAX_LOGIT_ERROR


PAIR_TEMPLATE = """{% for m in messages %}<{{ m.role }}>: {{ m.content }}
{% endfor %}{% if add_generation_prompt %}Answer:{% endif %}"""


@pytest.mark.parametrize(
    ("family", "no", "template"),
    [("qwen3", 80, PAIR_TEMPLATE), ("qwen3", None, None), ("qwen3vl", 80, PAIR_TEMPLATE)],
    ids=["qwen3", "one-token-no-template", "qwen3vl"],
)
def test_logit_score_ranks_as_the_cross_encoder_does(family, no, template, tmp_path):
    CASES[family].build(tmp_path / "source")
    options = {"transformer_task": "text-generation" if family == "qwen3" else "any-to-any"}
    prompts = {}
    if template:
        options["processing_kwargs"] = {"chat_template": {"add_generation_prompt": True}}
        prompts = {"prompts": {"query": "Judge it."}, "default_prompt_name": "query"}
    modules = [transformer(tmp_path / "source", template, **options), LogitScore(70, no)]
    model = CrossEncoder(modules=modules, device="cpu", **prompts)
    model.save(str(tmp_path / "saved"), create_model_card=False)
    gguf = to_f32(tmp_path / "saved")

    prompt = inspect(gguf)["metadata"]["tokenizer.chat_template.rerank"]
    pairs = [prompt.replace("{query}", QUERY).replace("{document}", text) for text in TEXTS]
    wanted = model.predict([(QUERY, text) for text in TEXTS], batch_size=1)
    assert relative_error(runtime_results(gguf, pairs, False)[:, 0], wanted) < MAX_LOGIT_ERROR


@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_scores_of_a_classifier_that_the_runtime_lacks_follow_from_the_embedding(family, tmp_path):
    model = build(f"{family}ForSequenceClassification", **TINY, num_labels=3)
    save(model, tmp_path)
    ids = list(range(5, 45))
    [embedding] = runtime_embeddings(to_f32(tmp_path), [ids])
    with torch.no_grad():
        wanted = model(torch.tensor([ids])).logits[0].numpy()
        assert relative_error(model.score.weight.numpy() @ embedding, wanted) < MAX_LOGIT_ERROR
