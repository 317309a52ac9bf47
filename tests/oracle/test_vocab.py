"""Vocabularies, judged by llama.cpp's ids against those of their own libraries."""

import io
import json
import re

import pytest
import sentencepiece
from judges import SMOLLM2, convert, hub_model, tool
from runtime_vocabulary import Runtime, differing, key
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers, processors
from vocabularies import (
    LLAMA3,
    O200K,
    QWEN2,
    TEKKEN,
    add_bos,
    byte_level,
    convert_vocabulary,
    copy_published,
    encoder,
    sentencepiece_style,
    sentences,
    write_json,
)

TEXTS = sentences(500, seed=2)
# llama.cpp's WordPiece drops spacing marks and the vowels of Hangul along with accents.
WITHOUT_MARKS = [text for text in TEXTS if not re.search("[\u0900-\u0dff\uac00-\ud7a3]", text)]

GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
T5 = "google-t5/t5-small"


@pytest.mark.parametrize(
    ("repository", "files", "model", "name"),
    [
        (SMOLLM2, ["tokenizer.json"], "gpt2", "smollm"),
        (GPT2, ["tokenizer.json"], "gpt2", "gpt-2"),
        (GPT2, ["vocab.json", "merges.txt"], "gpt2", "gpt-2"),
        (MINILM, ["tokenizer.json"], "bert", "jina-v2-en"),
        (MINILM, ["vocab.txt"], "bert", "jina-v2-en"),
        (T5, ["tokenizer.json"], "t5", "default"),
        (T5, ["spiece.model"], "t5", "default"),
        ("FacebookAI/xlm-roberta-base", ["tokenizer.json"], "t5", "default"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value.split("/")[-1],
)
def test_real_vocabulary(tmp_path, repository, files, model, name):
    published = copy_published(repository, files, tmp_path)
    # Only an encoder keeps the token that follows a text.
    path, done = convert_vocabulary(tmp_path, is_causal=model == "gpt2")
    assert (key(path, "tokenizer.ggml.model"), key(path, "tokenizer.ggml.pre")) == (model, name)
    assert ("found by its hash" in done.stderr) == (model == "gpt2")

    source = Tokenizer.from_file(str(published / "tokenizer.json"))
    markers = [f"one{token.content} two" for token in source.get_added_tokens_decoder().values()]
    texts = WITHOUT_MARKS if model == "bert" else TEXTS
    assert len(texts) > 100
    assert differing(path, encoder(source), texts + markers) == []
    # The one difference that remains is one that the user is told of.
    assert ("approximates" in done.stderr) == (model == "bert")


@pytest.fixture(scope="module")
def llama2_model() -> bytes:
    """Trained by SentencePiece, with Llama 2's settings."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(400, seed=1)),
        model_writer=file,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    return file.getvalue()


def test_tokenizer_model_alone(tmp_path, llama2_model):
    (tmp_path / "tokenizer.model").write_bytes(llama2_model)
    path, done = convert_vocabulary(tmp_path)
    source = sentencepiece.SentencePieceProcessor(model_proto=llama2_model, add_bos=True)
    assert differing(path, source.encode, [*TEXTS, "  two ", "\t☃"]) == []
    assert "warning" not in done.stderr


@pytest.mark.parametrize("legacy", [True, False])
def test_tokenizer_model_alone_with_turn_markers(tmp_path, llama2_model, legacy):
    from transformers import LlamaTokenizer

    (tmp_path / "tokenizer.model").write_bytes(llama2_model)
    marker = {"content": "<|turn|>", "special": True, "normalized": False}
    write_json(
        tmp_path / "tokenizer_config.json",
        legacy=legacy,
        add_bos_token=True,
        added_tokens_decoder={"900": marker},
        chat_template="{% for m in messages %}<|turn|>{{ m.content }}</s>{% endfor %}",
    )
    path, done = convert_vocabulary(tmp_path)
    source = LlamaTokenizer.from_pretrained(tmp_path)
    assert differing(path, source.encode, TEXTS) == []
    differs = bool(differing(path, source.encode, ["<|turn|>The ovens</s>"]))
    assert differs == ("a chat prompt does not get the source's ids" in done.stderr) == (not legacy)


def test_a_chat_model_whose_tokenizer_appends_the_end_token_generates(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in hub_model(SMOLLM2).iterdir():
        if file.name != "tokenizer.json":
            (folder / file.name).symlink_to(file)
    source = Tokenizer.from_file(str(hub_model(SMOLLM2) / "tokenizer.json"))
    end = ("<|im_end|>", source.token_to_id("<|im_end|>"))
    source.post_processor = processors.TemplateProcessing("$A <|im_end|>", special_tokens=[end])
    source.save(str(folder / "tokenizer.json"))
    done = convert("--model", folder, tmp_path / "out.gguf")
    prompt = ["-p", "The capital of France is", "-n", 4, "--temp", 0, "-no-cnv", "-c", 64]
    assert "Paris" in tool("llama-completion", "-m", tmp_path / "out.gguf", *prompt).stdout
    assert "add_eos_token is written as false" in done.stderr


@pytest.mark.parametrize("family", ["llama2", "mistral", "gemma"])
def test_scores_rebuilt_from_tokenizer_json(tmp_path, llama2_model, family):
    from transformers import LlamaTokenizer

    (tmp_path / "tokenizer.model").write_bytes(llama2_model)
    source = LlamaTokenizer.from_pretrained(tmp_path, add_bos_token=True).backend_tokenizer
    (tmp_path / "tokenizer.model").unlink()
    assert source.get_vocab_size() == 900
    mark = normalizers.Replace(" ", "▁")
    source.normalizer, source.pre_tokenizer = {
        "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), mark]), None),
        "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
        "gemma": (mark, pre_tokenizers.Split(" ", "merged_with_previous")),
    }[family]
    source.save(str(tmp_path / "tokenizer.json"))
    path, done = convert_vocabulary(tmp_path)
    assert key(path, "tokenizer.ggml.model") == "llama"
    assert differing(path, encoder(source), TEXTS) == []
    # Mistral's rule for a leading space is not llama.cpp's, and the warning's example is true.
    warned = "a leading space" in done.stderr
    assert warned == (family == "mistral") == bool(differing(path, encoder(source), [" lead"]))


@pytest.mark.parametrize(
    ("regex", "ignore_merges", "name"),
    [
        (LLAMA3, True, "llama-bpe"),
        (LLAMA3, False, "dbrx"),
        (QWEN2, False, "qwen2"),
        (TEKKEN, True, "tekken"),
        (O200K, False, "gpt-4o"),
        (O200K, True, "gpt-4o"),
    ],
    ids=lambda value: value if len(str(value)) < 20 else "",
)
def test_known_rule_with_a_new_vocabulary(tmp_path, regex, ignore_merges, name):
    source = byte_level([regex], ["<|begin|>", "<|end|>"], ignore_merges=ignore_merges)
    add_bos(source, "<|begin|>")
    source.save(str(tmp_path / "tokenizer.json"))
    path, done = convert_vocabulary(tmp_path, eos_token_id=1)
    assert f"`{name}`, found by its structure" in done.stderr
    assert differing(path, encoder(source), TEXTS) == []

    # The older runtime agrees too, unless the user is told that it may not.
    text = "\n".join(TEXTS[:40])
    (tmp_path / "text.txt").write_text(text)
    older = tool("llama-tokenize", "-m", path, "-f", tmp_path / "text.txt", "--ids").stdout
    agrees = json.loads(older) == source.encode(text).ids
    assert agrees != ("needs a recent runtime" in done.stderr)


def test_llama_cpp_stops_at_odd_spellings_from_each_file(tmp_path):
    source = byte_level([QWEN2], ["@fin", "@halt", "@over", "<|im_end|>", "@other"])
    source.save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "tokenizer_config.json", eos_token="@fin")
    write_json(tmp_path / "generation_config.json", eos_token_id=[3, 1])
    path, done = convert_vocabulary(tmp_path, eos_token_id=2)
    assert Runtime(path).stop_ids() == [0, 1, 2, 3]
    assert "warning" not in done.stderr


@pytest.mark.parametrize("folder", ["Phi-3-mini", "phi3-tuned", "my-tune"])
@pytest.mark.parametrize("strips", [True, False])
def test_whitespace_after_markers_does_not_depend_on_the_folders_name(tmp_path, folder, strips):
    source = sentencepiece_style(["<unk>", "<s>", "</s>", "<|endoftext|>"])
    source.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), source.normalizer])
    source.add_special_tokens([AddedToken(text, rstrip=strips) for text in ["<|user|>", "<|end|>"]])
    (tmp_path / folder).mkdir()
    source.save(str(tmp_path / folder / "tokenizer.json"))
    path, _ = convert_vocabulary(tmp_path / folder)
    assert differing(path, encoder(source), ["<|user|>\nThe ovens<|end|>\n"]) == []
