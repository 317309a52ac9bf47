"""Runs drafts in llama-cpp-python, whose own classes cannot feed them another model's states."""

import ctypes
from contextlib import contextmanager

import llama_cpp as llama
import numpy as np


class Context:
    def __init__(self, model, handle):
        self.model, self.handle = model, handle

    def decode(self, ids=None, states=None, start=0, attach=llama.llama_batch_ext_set_embd_state):
        """Each position has a token, a row of states, or both, which `attach` then joins."""
        self._process(llama.LLAMA_PROCESS_TYPE_DECODE, ids, states, start, attach)

    def encode(self, states):
        self._process(llama.LLAMA_PROCESS_TYPE_ENCODE, None, states, 0, None)

    def logits(self, count):
        width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        return self._rows(llama.llama_get_logits_ith, count, width)

    def states(self, count, width):
        """What the model hands to the next step of drafting."""
        return self._rows(llama.llama_get_embeddings_nextn_ith, count, width)

    def _rows(self, row, count, width):
        return np.array([row(self.handle, index)[:width] for index in range(count)], np.float32)

    def _process(self, kind, ids, states, start, attach):
        batch = llama.llama_batch_ext_init(self.handle)
        for index in range(len(states if ids is None else ids)):
            if states is not None:
                data = states[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                row = llama.llama_embd(data, 1, states.shape[1])
            if ids is None:
                assert llama.llama_batch_ext_add_embd(batch, 0, row) == index
            else:
                assert llama.llama_batch_ext_add_token(batch, 0, ids[index]) == index
                assert states is None or attach(batch, index, row)
            # Sectioned rope has up to four positions for a token.
            position = (llama.llama_pos * 4)(*[start + index] * 4)
            assert llama.llama_batch_ext_set_pos(batch, index, position)
            assert llama.llama_batch_ext_set_output_logits(batch, index, True)
        assert llama.llama_process(self.handle, kind, batch) == 0
        llama.llama_batch_ext_free(batch)


@contextmanager
def context(path, target: Context | None = None, mtp=False, causal=True):
    """With `mtp`, it runs the file's prediction layer in place of the model."""
    llama.llama_backend_init()
    loading = llama.llama_model_default_params()
    loading.load_mtp = mtp
    model = llama.llama_model_load_from_file(str(path).encode(), loading)
    assert model, f"{path} does not load"
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 256
    settings.n_threads = settings.n_threads_batch = 1
    settings.type_k = settings.type_v = llama.GGML_TYPE_F32
    settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    if mtp:
        settings.ctx_type = llama.LLAMA_CONTEXT_TYPE_MTP
    if target:
        settings.ctx_other = target.handle
    handle = llama.llama_init_from_model(model, settings)
    assert handle, f"no context can be made for {path}"
    if target:
        llama.llama_set_embeddings_nextn(handle, True, True)
    if not causal:
        llama.llama_set_causal_attn(handle, False)
    try:
        yield Context(model, handle)
    finally:
        llama.llama_free(handle)
        llama.llama_model_free(model)
