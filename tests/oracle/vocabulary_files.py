"""Small vocabularies in the forms that publishers use in place of tokenizer.json.

Each `save_` function fills a folder with at most 320 ordinary and named tokens.
"""

import base64
import collections
import functools
import io
import json
from importlib.resources import files
from pathlib import Path

import sentencepiece
from vocabularies import BYTE_TOKENS, SENTENCES, sentences, write_json

MISTRAL_DATA = Path(str(files("mistral_common") / "data"))
TEKKEN_FILE = MISTRAL_DATA / "tekken_240911.json"
GLM4_SPECIALS = ["<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>", "<|system|>"]
GLM4_SPECIALS += ["<|user|>", "<|assistant|>", "<|observation|>"]
PLAMO_MARKERS = [f"<|plamo:{name}|>" for name in ("unk", "bos", "eos", "pad", "op")]


@functools.cache
def real_tekken():
    return json.loads(TEKKEN_FILE.read_text())


def ranked_tokens(count: int) -> list[bytes]:
    """The first of Mistral's tokens, which make a whole vocabulary wherever they are cut off."""
    return [base64.b64decode(token["token_bytes"]) for token in real_tekken()["vocab"][:count]]


def numbered(tokens, first: int):
    """As `added_tokens_decoder`."""
    return {str(id): {"content": text, "special": True} for id, text in enumerate(tokens, first)}


def save_tiktoken(folder: Path, name: str, count: int, **settings):
    lines = (f"{base64.b64encode(t).decode()} {n}\n" for n, t in enumerate(ranked_tokens(count)))
    (folder / name).write_text("".join(lines))
    write_json(folder / "tokenizer_config.json", **settings)


def save_qwen(folder: Path, count=300):
    """Its code adds 208 tokens, of which only the first three matter."""
    save_tiktoken(folder, "qwen.tiktoken", count, tokenizer_class="QWenTokenizer")


def save_hunyuan(folder: Path, count=300):
    save_tiktoken(folder, "hy.tiktoken", count, tokenizer_class="HYTokenizer")


def save_glm4(folder: Path, count=300):
    settings = {
        "added_tokens_decoder": numbered(GLM4_SPECIALS, count),
        "eos_token": "<|endoftext|>",
    }
    save_tiktoken(folder, "tokenizer.model", count, tokenizer_class="ChatGLM4Tokenizer", **settings)


def save_kimi(folder: Path, count=300):
    added = numbered(["[BOS]", "[EOS]", "<|im_end|>"], count) | numbered(["[PAD]"], count + 9)
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    save_tiktoken(folder, "tiktoken.model", count, **settings)


def save_grok(folder: Path, count=300):
    def entries(tokens, first):
        return [{"bytes": list(text), "token": id} for id, text in enumerate(tokens, first)]

    write_json(
        folder / "tokenizer.tok.json",
        special_tokens=entries([b"<|pad|>", b"<|separator|>", b"<|eos|>"], 0),
        regular_tokens=entries(ranked_tokens(count), 8),
        word_split="V1",
    )


def save_tekken(folder: Path, size=320, specials=20, version="v7", **more):
    sizes = {"default_vocab_size": size, "default_num_special_tokens": specials}
    config = real_tekken()["config"] | sizes | {"version": version}
    write_json(folder / "tekken.json", config=config, vocab=real_tekken()["vocab"][:size], **more)


def save_rwkv(folder: Path, count=300):
    """Returns the tokens, whose ids start at 1. The settings have a published file's mistake."""
    awkward = [b"\n\n", b"'\"", b"\\n", b" '", "é\xa0".encode(), "\u2028".encode(), b"a b"]
    tokens = list(dict.fromkeys(ranked_tokens(count - len(awkward)) + awkward))

    def literal(token):
        try:
            return repr(token.decode())
        except UnicodeDecodeError:
            return repr(token)

    lines = (f"{id} {literal(token)} {len(token)}\n" for id, token in enumerate(tokens, 1))
    (folder / "rwkv_vocab_v20230424.txt").write_text("".join(lines))
    added = numbered(["<s>"], 0) | numbered(["\n\n"], count + 1)
    settings = {"bos_token": "<s>", "eos_token": "\n\n", "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", tokenizer_class="RwkvTokenizer", **settings)
    return tokens


def save_plamo(folder: Path, count=50, **settings):
    """Returns the rows. Scores are coarse, so that ties are common."""
    text = " ".join(SENTENCES)
    spans = collections.Counter(text[at : at + n] for n in (1, 2, 3) for at in range(len(text)))
    pieces = [piece for piece, _ in spans.most_common(count)]
    rows = [[text, 0.0, "CONTROL" if id else "UNKNOWN"] for id, text in enumerate(PLAMO_MARKERS)]
    rows += [[text, 0.0, "BYTE"] for text in BYTE_TOKENS]
    rows += [[text, -2.5 - rank // 40 / 2, "NORMAL"] for rank, text in enumerate(pieces)]
    (folder / "tokenizer.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_json(folder / "tokenizer_config.json", tokenizer_class="Plamo2Tokenizer", **settings)
    return rows


@functools.cache
def sentencepiece_model(size=305, **options) -> bytes:
    """BPE with byte fallback. A small one has few characters of its own."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(400, seed=1) if size > 600 else SENTENCES[:1]),
        model_writer=file,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    return file.getvalue()


def save_sentencepiece(folder: Path, size=305, **settings):
    """As Baichuan, Orion, MiniCPM and PLaMo 1 have it."""
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(size))
    write_json(folder / "tokenizer_config.json", **settings)


def save_chatglm3(folder: Path, size=305):
    save_sentencepiece(folder, size, tokenizer_class="ChatGLMTokenizer")


def save_internlm2(folder: Path, size=305):
    """Its turn markers take the place of spare pieces, and it adds no leading space."""
    spare = "[UNUSED_TOKEN_145],[UNUSED_TOKEN_146]"
    model = sentencepiece_model(size, add_dummy_prefix=False, user_defined_symbols=spare)
    (folder / "tokenizer.model").write_bytes(model)
    added = numbered(["<|im_end|>", "<|im_start|>"], 3)
    settings = {"tokenizer_class": "InternLM2Tokenizer", "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", **settings)
