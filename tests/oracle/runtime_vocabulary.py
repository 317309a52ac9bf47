"""What llama.cpp makes of a file's vocabulary."""

import ctypes
from contextlib import closing, contextmanager
from pathlib import Path

import llama_cpp
from judges import load


@contextmanager
def quietly():
    """The package's own logger fails on a line that is cut inside a character."""
    ignore = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(ignore, None)
    yield
    llama_cpp.llama_log_set(llama_cpp._logger.llama_log_callback, None)


class Runtime:
    """The vocabulary of a file, as llama-cpp-python loads it."""

    def __init__(self, path):
        params = llama_cpp.llama_model_default_params()
        params.vocab_only = True
        with quietly():
            self.model = llama_cpp.llama_model_load_from_file(bytes(path), params)
        self.vocab = self.model and llama_cpp.llama_model_get_vocab(self.model)

    def __del__(self):
        if self.model:
            llama_cpp.llama_model_free(self.model)

    def ids(self):
        return range(llama_cpp.llama_vocab_n_tokens(self.vocab))

    def encode(self, text, add_special=True, parse_special=True):
        data = text.encode()
        ids = (llama_cpp.llama_token * (20 * len(data) + 8))()
        count = llama_cpp.llama_tokenize(
            self.vocab, data, len(data), ids, len(ids), add_special, parse_special
        )
        assert count >= 0
        return ids[:count]

    def decode(self, ids, show_special=True):
        text = ctypes.create_string_buffer(1024 * len(ids))
        ids = (llama_cpp.llama_token * len(ids))(*ids)
        size = llama_cpp.llama_detokenize(
            self.vocab, ids, len(ids), text, len(text), False, show_special
        )
        assert size >= 0
        return text[:size].decode(errors="replace")

    def stop_ids(self):
        return [id for id in self.ids() if llama_cpp.llama_vocab_is_eog(self.vocab, id)]

    def special_texts(self):
        special = (
            llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
            | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
            | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
        )
        ids = [id for id in self.ids() if llama_cpp.llama_vocab_get_attr(self.vocab, id) & special]
        return [llama_cpp.llama_vocab_get_text(self.vocab, id).decode() for id in ids]


def differing(gguf: Path, encode, texts) -> list[str]:
    """The texts to which llama.cpp gives other ids than `encode`, BOS and EOS included."""
    runtime = Runtime(gguf)
    assert runtime.model
    return [text for text in texts if runtime.encode(text) != encode(text)]


def key(gguf: Path, name: str):
    """A key's value, by llama.cpp's own reader."""
    with closing(load(gguf, vocab_only=True)) as model:
        return model.metadata[name]
