"""`convert tokenize` against llama.cpp: ids, decoded text and stop tokens."""

import itertools
import json
import random
import subprocess
import tomllib

import gguf
import pytest
import sentencepiece
from judges import ROOT, SMOLLM2, TOOLS, convert, finish_gguf
from runtime_vocabulary import Runtime, key
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from varied_text import varied_text
from vocabularies import BYTE_TOKENS, convert_vocabulary, copy_published

NAMES = tomllib.loads((ROOT / "src/tokenizer/pre_tokenizers.toml").read_text())["names"]
LOADABLE = [name for name, rule in NAMES.items() if rule.get("support") != "refused"]
MODELLED = [name for name in LOADABLE if "unmodelled" not in NAMES[name]]

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def ours(path, inputs, *flags):
    lines = "".join(json.dumps(value) + "\n" for value in inputs)
    output = convert("tokenize", path, "--json-lines", *flags, input=lines).stdout
    return [json.loads(line) for line in output.split("\n")[:-1]]


def assert_agrees(path, texts, add_special=True, parse_special=True, runtime=None):
    """Returns the ids."""
    runtime = runtime or Runtime(path)
    flags = ["--no-add-special"] * (not add_special) + ["--no-parse-special"] * (not parse_special)
    results = ours(path, texts, *flags)
    for text, result in zip(texts, results, strict=True):
        assert result["ids"] == runtime.encode(text, add_special, parse_special), ascii(text)
        assert result["text"] == runtime.decode(result["ids"], parse_special), ascii(text)
    assert results[0]["stop_ids"] == runtime.stop_ids()
    return [result["ids"] for result in results]


def assert_agrees_in_every_mode(path, count=10_000):
    runtime = Runtime(path)
    rng = random.Random(1)
    sampled = [runtime.decode([id]) for id in rng.choices(runtime.ids(), k=1000)]
    special = runtime.special_texts()
    tokens = sampled + rng.choices(special, k=500) if special else sampled
    assert_agrees(path, varied_text(count, 2, tokens), runtime=runtime)
    for seed, mode in enumerate([(False, False), (True, False), (False, True)], 3):
        assert_agrees(path, varied_text(count // 10 + 50, seed, tokens), *mode, runtime=runtime)

    every_id = list(runtime.ids())
    rng.shuffle(every_id)
    runs = [every_id[start : start + 8] for start in range(0, len(every_id), 8)]
    for ids, result in zip(runs, ours(path, runs, "--decode"), strict=True):
        assert result["text"] == runtime.decode(ids), ids


def write_vocabulary(path, model, tokens, **keys):
    """`tokens` maps text to type. A key is under `tokenizer.ggml.` unless it starts `general.`."""
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture", "llama"))
    keys = {"model": model, "tokens": list(tokens), "token_type": list(tokens.values())} | keys
    adders = {
        str: writer.add_string,
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
    }
    for name, value in keys.items():
        name = name if name.startswith("general.") else f"tokenizer.ggml.{name}"
        adders.get(type(value), writer.add_array)(name, value)
    finish_gguf(writer)
    return path


def train_bpe(raw_text):
    """Trained with no split rule, so that its merges cross every place where a rule might cut."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=raw_text))
    if raw_text:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        options = {"limit_alphabet": 600, "special_tokens": ["<unk>", "<bos>", "<eos>"]}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(
        vocab_size=5000, max_token_length=24, show_progress=False, **options
    )
    # llama.cpp cuts a token short at NUL, and aborts if that makes two alike.
    tokenizer.train_from_iterator(
        [text.replace("\0", "") for text in varied_text(3000, 0)], trainer
    )
    definition = json.loads(tokenizer.to_str())
    vocab = definition["model"]["vocab"]
    if raw_text:
        vocab.update(zip(BYTE_TOKENS, itertools.count(len(vocab))))
    return definition


@pytest.mark.parametrize(
    "repo",
    [
        SMOLLM2,
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-t5/t5-small",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_vocabulary(repo, tmp_path):
    copy_published(repo, ["tokenizer.json"], tmp_path)
    path, _ = convert_vocabulary(tmp_path)
    assert_agrees_in_every_mode(path)


def test_trained_sentencepiece(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(varied_text(3000, 0)),
        model_prefix=str(tmp_path / "tokenizer"),
        model_type="bpe",
        vocab_size=4000,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        user_defined_symbols=["<tool>", "ool>>"],
        minloglevel=2,
    )
    path, _ = convert_vocabulary(tmp_path)
    assert key(path, "tokenizer.ggml.model") == "llama"
    assert_agrees_in_every_mode(path)


@pytest.fixture(scope="module")
def raw_bpe():
    return train_bpe(raw_text=True)


def test_trained_sentencepiece_bpe(raw_bpe, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(raw_bpe))
    # Its merges cross newlines on purpose, so the runtime cannot match the source.
    path, _ = convert_vocabulary(tmp_path, "--pre", "sarvam-moe", "--no-verify")
    assert (key(path, "tokenizer.ggml.model"), key(path, "tokenizer.ggml.pre")) == (
        "gpt2",
        "sarvam-moe",
    )
    assert_agrees_in_every_mode(path)


def bpe_parts(definition):
    """Some merges are left out, so that it shows where a name takes a token without them."""
    model = definition["model"]
    tokens = {text: BYTE if text in BYTE_TOKENS else NORMAL for text in model["vocab"]}
    tokens |= {"<mask>": CONTROL, "<|user|>": CONTROL, "<|observation|>": NORMAL, "\n" * 7: NORMAL}
    merges = [" ".join(pair) for rank, pair in enumerate(model["merges"]) if rank % 10 != 9]
    return tokens, merges


@pytest.fixture(scope="module")
def file_named(raw_bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    parts = {True: bpe_parts(raw_bpe), False: bpe_parts(train_bpe(raw_text=False))}

    def write(name):
        path = folder / f"{name}.gguf"
        tokens, merges = parts["raw-text" in NAMES[name].get("flags", [])]
        if not path.exists():
            write_vocabulary(path, "gpt2", tokens, pre=name, merges=merges)
        return path

    return write


NAME_TEXTS = varied_text(1000, 7, ["<mask>", "<|user|>", "\n" * 7, "a", "b"])


@pytest.mark.parametrize("name", MODELLED)
def test_pre_tokenizer_name(name, file_named):
    assert_agrees(file_named(name), NAME_TEXTS)


def test_the_vocabulary_tells_the_rules_apart(file_named):
    """Otherwise a wrong rule could pass the test above."""
    name_of_rule = {}
    for name in MODELLED:
        rule = (*NAMES[name]["splits"], "ignore-merges" in NAMES[name].get("flags", []))
        name_of_rule.setdefault(rule, name)
    names_by_ids = {}
    for name in name_of_rule.values():
        results = ours(file_named(name), NAME_TEXTS, "--no-add-special")
        names_by_ids.setdefault(str([result["ids"] for result in results]), []).append(name)
    alike = [names for names in names_by_ids.values() if len(names) > 1]
    # These are one rule in two spellings.
    assert alike == [["qwen2", "bailingmoe"]]


@pytest.mark.parametrize("name", NAMES)
def test_which_runtimes_know_a_name(name, file_named):
    path, support = file_named(name), NAMES[name].get("support", "established")
    runtime = Runtime(path)
    assert bool(runtime.model) == (support != "refused")

    text = " ".join(NAME_TEXTS[4:400]).replace("\0", "")
    command = [TOOLS / "bin/llama-tokenize", "-m", path]
    command += ["--stdin", "--ids", "--no-escape", "--no-bos"]
    older = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if older.returncode != 0:
        assert b"unknown pre-tokenizer type" in older.stderr
        assert support in ("recent", "refused")
    else:
        same = json.loads(older.stdout) == runtime.encode(text, add_special=False)
        assert support == ("established" if same else "changed")


def test_every_name_with_a_hash_has_a_rule():
    rows = tomllib.loads((ROOT / "pre_tokenizer_hashes.toml").read_text())["tokenizer"]
    assert {row["name"] for row in rows} <= set(NAMES)


def test_every_character(tmp_path):
    """Its class under the split rules, and its accents and case under WordPiece."""
    codes = [*range(1, 0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0x10FFFF]
    characters = [chr(code) for code in codes]

    def in_lines(spell):
        starts = range(0, len(characters), 64)
        return ["".join(map(spell, characters[start : start + 64])) for start in starts]

    tokens = dict.fromkeys([*characters, "▁a", "▁b"], NORMAL)
    ids = {"unknown_token_id": 1, "bos_token_id": 2, "seperator_token_id": 3}
    for lowercase in (True, False):
        keys = ids | {"normalizer.lowercase": lowercase}
        path = write_vocabulary(tmp_path / "bert.gguf", "bert", tokens, **keys)
        assert_agrees(path, in_lines(lambda character: f"a{character}b "))

    # Each of these marks joins the byte after it, unless a rule cuts between them.
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    pairs = [(mark, byte) for mark in "a1!" for byte in sorted(alphabet) if not byte.isascii()]
    tokens = dict.fromkeys([*sorted(alphabet), *map("".join, pairs)], NORMAL)
    merges = [" ".join(pair) for pair in pairs]
    for name in ("deepseek-v3", "kimi-k2"):
        path = write_vocabulary(tmp_path / "bpe.gguf", "gpt2", tokens, pre=name, merges=merges)
        assert_agrees(path, in_lines(lambda character: f"a{character} 1{character} !{character} "))


STOP_SPELLINGS = (
    "<EOT> <end_of_turn> <end_of_utterance> <eos> <turn|> <|end_of_text|> <|endoftext|> <|eom_id|> "
    "<|eot_id|> <|eot|> <|ifm|im_end|> <|im_end|> <｜end▁of▁sentence｜> [EOS] [EOT] [e~[ _<EOT> "
    "<|END_OF_TURN_TOKEN|> <|end_of_turn|> <|channel|> <|constrain|> <|message|> <|start|> <|user|>"
)
INFILL_SPELLINGS = [
    "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|fim_pad|> <|fim_repo|> <|file_sep|>",
    "<fim-prefix> <fim-suffix> <fim-middle> <fim-pad> <fim-repo> <|plamo:file_separator|>",
    "<fim_prefix> <fim_suffix> <fim_middle> <fim_pad> <reponame>",
    "<｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜> [PAD] <|repo_name|>",
    "<PRE> <SUF> <MID> <PAD> <REPO>",
    "▁<PRE> ▁<SUF> ▁<MID>",
    "<|code_prefix|> <|code_suffix|> <|code_middle|>",
    "<|prefix|> <|suffix|> <|middle|>",
    "<|plamo:fim_prefix|> <|plamo:fim_suffix|> <|plamo:fim_middle|>",
]
# Further tokens, and further keys.
VARIATIONS = [
    (STOP_SPELLINGS, {}),
    *((spellings, {}) for spellings in INFILL_SPELLINGS),
    ("<|end|> <|call|>", {}),
    ("<|end|> <|call|> <|return|>", {}),
    ("<|end|> <|calls|> <|flush|>", {}),
    ("<|tool_response>", {}),
    ("<|plamo:eos|>", {}),
    ("<|plamo:eos|>", {"eot_token_id": 3}),
    ("<PRE> <PAD>", {"prefix_token_id": 9, "fim_pad_token_id": 10, "fim_sep_token_id": 12}),
    ("", {"eos_token_id": 7, "eot_token_id": 8, "eom_token_id": 9, "unknown_token_id": 10}),
    ("", {"eos_token_id": 10**6, "eot_token_id": 10**6}),
    ("", {"add_bos_token": False, "add_eos_token": False, "add_sep_token": False}),
    ("", {"add_bos_token": True, "add_eos_token": True, "bos_token_id": 5, "eos_token_id": 6}),
    ("", {"add_space_prefix": True}),
    ("", {"add_space_prefix": False, "remove_extra_whitespaces": True}),
    ("", {"metaspace.prepend_scheme": "never"}),
    ("", {"clean_spaces": True, "normalizer.nfc": True, "normalizer.lowercase": False}),
    ("", {"clean_spaces": False, "normalizer.strip_accents": False}),
    ("<|endoftext|> <|end|>", {"general.name": "My Phi-3 Mini"}),
    ("[MASK]", {"general.name": "modern-bert"}),
    ("<mask>", {"general.architecture": "jina-bert-v3"}),
]


@pytest.mark.parametrize("model", ["gpt2", "gemma4", "llama", "bert", "t5"])
def test_defaults_keys_and_well_known_spellings(model, raw_bpe, tmp_path):
    """On tokens of every type, and scores that often tie."""
    rng = random.Random(model)
    trained, merges = bpe_parts(raw_bpe)
    ordinary = [text for text in trained if len(text) <= 2 and text not in "<>"]
    types = [NORMAL] * 50 + [UNUSED, 0]
    body = {text: rng.choice(types) for text in ordinary} | {"": NORMAL, "nul\0x": NORMAL}
    body |= {"<tool>": USER_DEFINED, "ool>>>>": CONTROL, "—…—": USER_DEFINED, "   ": USER_DEFINED}
    body |= dict.fromkeys(BYTE_TOKENS, NORMAL if model == "bert" else BYTE)
    common = {"pre": "gpt-2", "merges": merges[:1000]}
    if model == "gemma4":
        common["bos_token_id"] = 1

    for (spellings, keys), type in itertools.product(VARIATIONS, [NORMAL, USER_DEFINED]):
        special = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL}
        special |= dict.fromkeys(spellings.split(), type)
        tokens = special | body
        scores = [rng.randrange(-12, 2) / 2 for _ in tokens]
        path = write_vocabulary(tmp_path / "v.gguf", model, tokens, scores=scores, **common | keys)
        texts = varied_text(80, 1, [*special, "<tool>", "<tool>>>>", "—…—", "nul"])
        texts += [f"a {text} b" for text in special]
        for parse_special in (True, False):
            assert_agrees(path, texts, parse_special=parse_special)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "sentencepiece"},
        {"pre": "no-such-name"},
        {"merges": []},
        {"tokens": []},
        {"token_type": [1]},
        {"token_type": [1.0, 1.0]},
        {"scores": [0.0]},
        {"bos_token_id": 1.0},
        {"padding_token_id": "0"},
        {"add_bos_token": 1},
        {"general.name": "phi3"},
    ],
    ids=str,
)
def test_refuses_what_llama_cpp_refuses(keys, tmp_path):
    def write(keys):
        keys = {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"]} | keys
        model, tokens = keys.pop("model"), keys.pop("tokens", ["a", "b"])
        return write_vocabulary(tmp_path / "v.gguf", model, dict.fromkeys(tokens, NORMAL), **keys)

    assert_agrees(write({}), ["ba"])
    path = write(keys)
    assert not Runtime(path).model
    result = convert("tokenize", path, "ba", status=1)
    assert "v.gguf" in result.stderr
