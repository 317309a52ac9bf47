"""Tokenizers such as transformers derives from SentencePiece's scores, trained here."""

import json

from models import TEXT, VOCABULARY_SIZE
from tokenizers import AddedToken, Tokenizer, models, normalizers, trainers
from vocabularies import BYTE_TOKENS, add_bos

GEMMA = {"eos": "<eos>", "pad": "<pad>", "bos": "<bos>", "unk": "<unk>"}
PHI3 = {"eos": "<|endoftext|>", "pad": "</s>", "bos": "<s>", "unk": "<unk>"}


def scored_vocabulary(roles):
    # Runs of spaces can be merged in several ways, which is what marks such a vocabulary.
    runs = ["▁" * length for length in range(2, 7)]
    reserved = [*roles.values(), *BYTE_TOKENS]
    trained = Tokenizer(models.BPE())
    size = VOCABULARY_SIZE - len(runs)
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=reserved, show_progress=False)
    trained.train_from_iterator(TEXT.replace(" ", "▁").splitlines(), trainer)
    tokens = sorted(trained.get_vocab(), key=trained.token_to_id) + runs
    cuts = ((token[:at], token[at:]) for token in tokens for at in range(1, len(token)))
    merges = [cut for cut in cuts if set(cut) <= set(tokens)]
    ids = {token: id for id, token in enumerate(tokens)}

    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    prefix = [normalizers.Prepend("▁")] if roles is PHI3 else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    add_bos(tokenizer, roles["bos"])
    tokenizer.add_special_tokens([AddedToken(t, rstrip=t == "</s>") for t in roles.values()])
    return tokenizer


def save_with_scored_vocabulary(model, folder, like=GEMMA):
    model.save_pretrained(folder)
    scored_vocabulary(like).save(str(folder / "tokenizer.json"))
    roles = {f"{role}_token": token for role, token in like.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))
