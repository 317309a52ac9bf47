"""Vocabularies without tokenizer.json, judged by llama.cpp's ids against those of their libraries."""

import base64
import json
import shutil
import tomllib

import pytest
import sentencepiece
import tiktoken
import vocabulary_files as saved
from judges import ROOT, convert, inspect
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from models import write_config
from runtime_vocabulary import Runtime, differing, key
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers.utils.chat_template_utils import render_jinja_template
from varied_text import varied_text
from vocabularies import LLAMA3, O200K, QWEN2, convert_vocabulary, encoder, sentences, train

TEXTS = varied_text(1000, seed=3)
SPLITS = tomllib.loads((ROOT / "src/tokenizer/pre_tokenizers.toml").read_text())["splits"]
RANKS = 20_000


def encoding(pattern, tokens, first=0):
    ranks = {token: id for id, token in enumerate(tokens, first)}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def assert_predicted(path, texts):
    """Our own tokenizer gives llama.cpp's ids for the file."""
    text, file = "".join(texts), path.with_name("text.txt")
    file.write_bytes(text.encode())
    ours = json.loads(convert("tokenize", path, "--json", "--file", file).stdout)["ids"]
    assert ours == Runtime(path).encode(text)


def test_real_tekken(tmp_path):
    shutil.copyfile(saved.TEKKEN_FILE, tmp_path / "tekken.json")
    path, done = convert_vocabulary(tmp_path)
    assert "`tekken`, found by its hash" in done.stderr
    source, runtime = Tekkenizer.from_file(saved.TEKKEN_FILE), Runtime(path)
    assert len(runtime.ids()) == source.n_words
    assert runtime.special_texts() == [source.id_to_piece(id) for id in range(1000)]
    assert runtime.stop_ids() == [source.eos_id]
    assert differing(path, lambda text: source.encode(text, bos=True, eos=False), TEXTS) == []


def save_llama3(folder, count):
    saved.save_tiktoken(folder, "tokenizer.model", count, tokenizer_class="PreTrainedTokenizerFast")


@pytest.mark.parametrize(
    ("save", "pattern", "first", "opening", "marker", "marker_id"),
    [
        (saved.save_qwen, QWEN2, 0, [], "<|extra_204|>", RANKS + 207),
        (saved.save_hunyuan, QWEN2, 0, [], "<|extra_0|>", RANKS + 5),
        (saved.save_glm4, LLAMA3, 0, [], "<|user|>", RANKS + 7),
        (save_llama3, LLAMA3, 0, [RANKS], "<|eot_id|>", RANKS + 9),
        (saved.save_grok, QWEN2, 8, [], "<|separator|>", 1),
    ],
    ids=["qwen", "hunyuan", "glm4", "llama3", "grok"],
)
def test_tiktoken(tmp_path, save, pattern, first, opening, marker, marker_id):
    save(tmp_path, RANKS)
    path, done = convert_vocabulary(tmp_path)
    source = encoding(pattern, saved.ranked_tokens(RANKS), first)
    assert differing(path, lambda text: [*opening, *source.encode(text)], TEXTS) == []
    assert Runtime(path).encode(marker, add_special=False) == [marker_id]
    # These classes compose accents first, and llama.cpp cannot.
    assert ("(NFC)" in done.stderr) == (save in (saved.save_qwen, saved.save_hunyuan))


def test_kimi(tmp_path):
    saved.save_kimi(tmp_path, RANKS)
    path, done = convert_vocabulary(tmp_path)
    assert key(path, "tokenizer.ggml.pre") == "kimi-k2"
    # llama.cpp's rule sees neither case nor marks. Given that rule, tiktoken agrees on every text.
    rule, tokens = SPLITS["kimi-k2"], saved.ranked_tokens(RANKS)
    assert differing(path, encoding(rule["runtime"], tokens).encode, TEXTS) == []
    misses = differing(path, encoding(rule["regex"], tokens).encode, TEXTS)
    print(f"{len(misses)} of {len(TEXTS)} texts differ")
    assert misses and "llama.cpp only approximates" in done.stderr
    assert Runtime(path).encode("[EOS]<|im_end|>") == [RANKS + 1, RANKS + 2]


def test_llama4(tmp_path):
    save_llama3(tmp_path, RANKS)
    write_config(tmp_path, {"model_type": "llama4_text", "vocab_size": 1})
    convert("--model", tmp_path, tmp_path / "vocab.gguf", "--vocab-only")
    source = encoding(O200K, saved.ranked_tokens(RANKS))
    assert differing(tmp_path / "vocab.gguf", lambda t: [RANKS, *source.encode(t)], TEXTS) == []


@pytest.mark.parametrize("form", ["v3", "v7", "v11", "v13", "model.v2", "model.v3", "model.v7"])
def test_the_template_for_mistral_gives_the_prompts_of_its_library(tmp_path, form):
    if form.startswith("model"):
        file = shutil.copy(
            next(saved.MISTRAL_DATA.glob(f"*.{form}")), tmp_path / f"tokenizer.{form}"
        )
    else:
        names = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
        listed = [{"rank": n, "token_str": t, "is_control": True} for n, t in enumerate(names)]
        saved.save_tekken(tmp_path, 3000, 40, form, special_tokens=listed)
        file = tmp_path / "tekken.json"
    path, done = convert_vocabulary(tmp_path)
    assert "has no tool calls" in done.stderr
    source, runtime = MistralTokenizer.from_file(file), Runtime(path)
    template = key(path, "tokenizer.chat_template")
    turns = [("system", "Be brief."), ("user", "Name a colour"), ("assistant", "Teal is one.")]
    turns += [("user", "And another?")]
    for chosen in (turns, turns[1:], turns[:2]):
        messages = [{"role": role, "content": content} for role, content in chosen]
        [prompt], _ = render_jinja_template(
            [messages], chat_template=template, bos_token="<s>", eos_token="</s>"
        )
        wanted = source.encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens
        assert runtime.encode(prompt, add_special=False) == wanted
    assert "cannot be rendered" not in done.stderr


def test_rwkv(tmp_path):
    ids = {token: id for id, token in enumerate(saved.save_rwkv(tmp_path, 3000), 1)}

    def longest_first(text):
        rest, found = text.encode(), []
        while rest:
            token = next(rest[:n] for n in range(80, 0, -1) if rest[:n] in ids)
            rest, found = rest[len(token) :], [*found, ids[token]]
        return found

    path, done = convert_vocabulary(tmp_path)
    texts = [*TEXTS, "'\" \\n é\xa0\u2028a b"]
    assert differing(path, longest_first, texts) == []
    assert "other ids" not in done.stderr
    assert Runtime(path).stop_ids() == [0, ids[b"\n\n"]]
    written = inspect(path)["metadata"]["tokenizer.ggml.tokens"]
    assert written == ["<s>", *(repr(token)[2:-1] for token in ids)]
    assert_predicted(path, texts)


def test_plamo(tmp_path):
    rows = saved.save_plamo(tmp_path, 600)
    path, done = convert_vocabulary(tmp_path)
    assert "warning" not in done.stderr
    runtime = Runtime(path)
    assert runtime.stop_ids() == [2, 4]
    # `tokenizers` breaks ties otherwise, so the sums of the scores are compared.
    source = Tokenizer(models.Unigram([(row[0], row[1]) for row in rows], 0, byte_fallback=True))
    for text in sentences(300, seed=2):
        found, wanted = runtime.encode(text), source.encode(text).ids
        assert runtime.decode(found) == text
        assert sum(rows[id][1] for id in found) == sum(rows[id][1] for id in wanted)
    assert_predicted(path, TEXTS + sentences(300, seed=2))


def test_plamo3_breaks_at_runs_and_llama_cpp_does_not(tmp_path):
    saved.save_plamo(tmp_path, 600, break_around_consecutive_spaces_threshold=2)
    assert "llama.cpp only approximates" in convert_vocabulary(tmp_path)[1].stderr


@pytest.mark.parametrize(
    ("save", "adds_bos", "markers"),
    [
        (saved.save_chatglm3, False, {"[gMASK]": 901, "sop": 903, "<|user|>": 906}),
        (saved.save_internlm2, True, {"<|im_end|>": 3, "<|im_start|>": 4}),
    ],
    ids=["chatglm3", "internlm2"],
)
def test_sentencepiece_under_a_publishers_class(tmp_path, save, adds_bos, markers):
    save(tmp_path, 900)
    path, _ = convert_vocabulary(tmp_path)
    file = str(tmp_path / "tokenizer.model")
    source = sentencepiece.SentencePieceProcessor(file, add_bos=adds_bos)
    assert differing(path, source.encode, [*sentences(300, seed=2), "people"]) == []
    assert Runtime(path).encode("".join(markers), add_special=False) == list(markers.values())


def test_bpe_within_words(tmp_path):
    source = Tokenizer(models.BPE())
    source.normalizer, source.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    train(source, ["<s>", "</s>"], 900).save(str(tmp_path / "tokenizer.json"))
    path, _ = convert_vocabulary(tmp_path)
    assert key(path, "tokenizer.ggml.model") == "whitespace"
    # llama.cpp makes one character of İ, where Unicode has two.
    texts = [text for text in sentences(500, seed=2) if "İ" not in text]
    assert differing(path, encoder(source), texts) == []
    assert_predicted(path, sentences(100, seed=2))


@pytest.mark.parametrize(("size", "start", "status"), [(128256, "", 1), (512, "\ufeff", 0)])
def test_a_tiktoken_file_may_have_a_bom_but_may_not_be_cut_off(tmp_path, size, start, status):
    write_config(tmp_path, {"model_type": "llama", "vocab_size": size})
    lines = (f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
    (tmp_path / "tokenizer.model").write_text(start + "".join(lines))
    done = convert("--model", tmp_path, "--vocab-only", "--dry-run", status=status)
    assert ("it is cut off: it has 256" in done.stderr) == bool(status)
