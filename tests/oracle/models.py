"""Tiny random models, built and saved by transformers itself."""

import json
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from judges import convert, relative_error, runtime_logits
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY_SIZE = 320
TINY = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
TEXT = """The keeper climbed the tower at dusk, trimmed the wick and wrote the weather in her log.
Ships passed at 12, 40 and 315 minutes past midnight; she didn't see their names.
When the fog came in, the horn sounded twice a minute until the morning wind cleared it."""


def tiny_model(model_type, **settings):
    torch.manual_seed(0)
    # transformers writes a family's defaults into the rope settings, which cases share.
    config = AutoConfig.for_model(model_type, **deepcopy(TINY | settings))
    return randomized(AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def randomized(model):
    """Norms and biases are random too: at their initial 1 and 0, a mix-up would not show."""
    model = model.float().eval()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not tensor.is_floating_point():
                continue
            if "norm" in name and name.endswith("weight"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.ndim <= 1:
                tensor.normal_(0.1, 0.2)
            else:
                # Large enough that attention is far from uniform, so that rope matters.
                tensor.normal_(0, 1.2 / tensor.shape[-1] ** 0.5)
    return model


def save_tokenizer(folder: Path):
    """GPT-2's pipeline, with a vocabulary trained here."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|endoftext|>"}))


def save(model, folder: Path, **options) -> Path:
    model.save_pretrained(folder, **options)
    save_tokenizer(folder)
    return folder


def save_as_loaded(model, folder: Path) -> Path:
    """Under the names that transformers 5 uses in memory, with experts fused, not as published."""
    return save(model, folder, save_original_format=False)


def read_config(folder: Path):
    return json.loads((folder / "config.json").read_text())


def write_config(folder: Path, config):
    (folder / "config.json").write_text(json.dumps(config))


def edit_config(folder: Path, remove=(), **settings):
    kept = {key: value for key, value in read_config(folder).items() if key not in remove}
    write_config(folder, kept | settings)


@contextmanager
def edited_tensors(folder: Path):
    """The folder's tensors by name, which are saved again afterwards."""
    tensors = load_file(folder / "model.safetensors")
    yield tensors
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def set_tensors(folder: Path, changes):
    with edited_tensors(folder) as tensors:
        tensors |= changes


def rename_tensors(folder: Path, old: str, new: str):
    with edited_tensors(folder) as tensors:
        names = [name for name in tensors if old in name]
        assert names
        tensors |= {name.replace(old, new, 1): tensors.pop(name) for name in names}


def random_ids(model, count=48):
    return (
        np.random.default_rng(0)
        .integers(1, model.config.get_text_config().vocab_size, count)
        .tolist()
    )


def source_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def logit_error(model, gguf: Path, ids=None, **options) -> float:
    """How far llama.cpp's logits for the file lie from transformers' for the model."""
    ids = ids or random_ids(model)
    return relative_error(runtime_logits(gguf, ids, **options), source_logits(model, ids))


def to_f32(folder: Path, *options) -> Path:
    path = folder / "f32.gguf"
    convert("--model", folder, path, "--outtype", "f32", *options)
    return path
