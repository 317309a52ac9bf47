"""Tokenizers trained on the spot under the pipelines of published families, or fetched."""

import json
import random
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download
from judges import convert
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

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
GAPS = [" "] * 8 + ["\n", "\n\n", "  ", ", "]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def sentences(count: int, seed: int) -> list[str]:
    """The words above in new orders."""
    rng = random.Random(seed)

    def sentence():
        words = rng.choices(WORDS, k=rng.randint(1, 12))
        return "".join(word + rng.choice(GAPS) for word in words[:-1]) + words[-1]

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
    train(tokenizer, [*markers, *BYTE_TOKENS], size)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    # Byte tokens belong to the model, and are not added tokens.
    saved = json.loads(tokenizer.to_str())
    saved["added_tokens"] = saved["added_tokens"][: len(markers)]
    return Tokenizer.from_str(json.dumps(saved))


def add_bos(tokenizer, token: str):
    bos = [(token, tokenizer.token_to_id(token))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{token} $A", special_tokens=bos)


def encoder(tokenizer: Tokenizer):
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode(text).ids


def copy_published(repository: str, files, folder: Path) -> Path:
    """Copies `files` and the settings beside them. Returns the download, with tokenizer.json."""
    settings = ["tokenizer_config.json", "special_tokens_map.json"]
    wanted = ["tokenizer.json", *files, *settings]
    published = Path(snapshot_download(repository, allow_patterns=wanted))
    for file in files + [file for file in settings if (published / file).exists()]:
        shutil.copyfile(published / file, folder / file)
    return published


def write_json(path: Path, **content):
    path.write_text(json.dumps(content))


def convert_vocabulary(folder: Path, *flags, **config):
    """Gives the tokenizer in `folder` a model's config. Returns the file and the run."""
    # The tokenizer's own size counts where it is larger.
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 1}
    write_json(folder / "config.json", model_type="llama", num_hidden_layers=1, **sizes, **config)
    path = folder / "vocab.gguf"
    return path, convert("--model", folder, path, "--vocab-only", *flags)
