"""Tokenizers trained on the spot under the pipelines of published families, and their judge."""

import json
import random
from pathlib import Path

from judges import load
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UFAKZEKA = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + REST
QWEN2 = f"{CONTRACTIONS}|{UFAKZEKA}"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}" + REST
_LEAD, _UPPER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
_CASED_REST = REST.replace(r"[\r\n]*", r"[\r\n/]*")
TEKKEN = "|".join([*_CASED, r"\p{N}"]) + _CASED_REST
O200K = "|".join([*(f"{word}{CONTRACTIONS}?" for word in _CASED), r"\p{N}{1,3}"]) + _CASED_REST
DIGIT_GROUPS = r"\d{1,3}(?=(?:\d{3})*\b)"

SENTENCES = [
    "The baker's apprentice didn't sleep, so we've left the ovens cold and they'll wait.",
    "Ankara'da yaşıyor, İzmir'den geldi; Konya'ya ve Mersin'de oturan Zeynep'te kaldı.",
    "Über den Flüssen hängt früh der Nebel. El pájaro cantó. Où est passé le cœur?",
    "नदी के किनारे बच्चे खेल रहे हैं। আকাশে মেঘ জমেছে। மழை பெய்கிறது. వర్షం పడుతోంది.",
    "ಮಳೆ ಬರುತ್ತಿದೆ. മഴ പെയ്യുന്നു. વરસાદ પડે છે. ਮੀਂਹ ਪੈ ਰਿਹਾ ਹੈ। ବର୍ଷା ହେଉଛି।",
    "河边的孩子们在玩。 雨が降っています。 비가 옵니다. الأطفال يلعبون قرب النهر. Идёт дождь.",
    "for (i = 0; i < 128; i++) {\n    total += price[i] * 1.05;\n}\n\nreturn total;",
    "In 1987 it cost 4500, and by 2024 some 1234567 of them were sold! 🙂🚲",
]
WORDS = [word for sentence in SENTENCES for word in sentence.split(" ") if word]


def sentences(count: int, seed: int, gaps=(" ",) * 8 + ("\n", "\n\n", "  ", ", ")) -> list[str]:
    """The words above in new orders."""
    rng = random.Random(seed)

    def sentence():
        words = rng.choices(WORDS, k=rng.randint(1, 12))
        return "".join(word + rng.choice(gaps) for word in words[:-1]) + words[-1]

    return SENTENCES + [sentence() for _ in range(count)]


def train(tokenizer: Tokenizer, markers, size: int, alphabet=()) -> Tokenizer:
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=markers, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(sentences(400, seed=1), trainer)
    return tokenizer


def byte_level(regexes, markers=("<|endoftext|>",), size=900, **options) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**options))
    splits = [pre_tokenizers.Split(Regex(regex), "isolated") for regex in regexes]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return train(tokenizer, list(markers), size, pre_tokenizers.ByteLevel.alphabet())


def sentencepiece_style(markers, size=900) -> Tokenizer:
    """Merges over raw text with byte fallback. Like SentencePiece, it learns none across words."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+|▁*[^▁\n]+|▁+"), "isolated")
    train(tokenizer, [*markers, *(f"<0x{byte:02X}>" for byte in range(256))], size)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    # Byte tokens belong to the model, and are not added tokens.
    saved = json.loads(tokenizer.to_str())
    saved["added_tokens"] = saved["added_tokens"][: len(markers)]
    return Tokenizer.from_str(json.dumps(saved))


def write_json(path: Path, **content):
    path.write_text(json.dumps(content))


def differing(gguf: Path, encode, texts) -> list[str]:
    """The texts to which llama.cpp gives other ids than `encode`, BOS and EOS included."""
    runtime = load(gguf, vocab_only=True)
    found = [runtime.tokenize(text.encode(), add_bos=True, special=True) for text in texts]
    runtime.close()
    return [text for text, ids in zip(texts, found, strict=True) if ids != encode(text)]


def encoder(tokenizer: Tokenizer):
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode(text).ids


def stop_ids(gguf: Path) -> set[int]:
    """Where llama.cpp ends a reply."""
    from llama_cpp import llama_model_get_vocab, llama_vocab_is_eog

    runtime = load(gguf, vocab_only=True)
    vocabulary = llama_model_get_vocab(runtime.model)
    stops = {id for id in range(runtime.n_vocab()) if llama_vocab_is_eog(vocabulary, id)}
    runtime.close()
    return stops


def key(gguf: Path, name: str):
    """A key's value, by llama.cpp's own reader."""
    runtime = load(gguf, vocab_only=True)
    value = runtime.metadata[name]
    runtime.close()
    return value
