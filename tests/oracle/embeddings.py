"""Runs the models that do more than predict the next token: encoders, classifiers and T5."""

from contextlib import closing
from pathlib import Path

import llama_cpp
import numpy as np
import torch
from judges import load, relative_error
from models import random_ids


def runtime_embeddings(path: Path, texts, **options):
    """For each list of ids, what the file's own pooling gives: vectors, one vector, or scores."""
    with closing(load(path, n_ctx=128, embedding=True, **options)) as model:
        return [_embed(model, ids) for ids in texts]


def _embed(model, ids):
    context = model.ctx
    model._ctx.kv_cache_clear()
    model._batch.set_batch(ids, 0, True)
    has_encoder = llama_cpp.llama_model_has_encoder(model.model)
    (model._ctx.encode if has_encoder else model._ctx.decode)(model._batch)
    if model.pooling_type() == llama_cpp.LLAMA_POOLING_TYPE_NONE:
        shape = (len(ids), llama_cpp.llama_model_n_embd_out(model.model))
        return np.ctypeslib.as_array(llama_cpp.llama_get_embeddings(context), shape).copy()
    classifies = model.pooling_type() == llama_cpp.LLAMA_POOLING_TYPE_RANK
    size = llama_cpp.llama_model_n_cls_out(model.model) if classifies else model.n_embd()
    return np.array(llama_cpp.llama_get_embeddings_seq(context, 0)[:size])


def runtime_reply_logits(path: Path, prompt, reply):
    """The decoder's logits along `reply`, which follows the start token that the file names."""
    with closing(load(path, n_ctx=128)) as model:
        model._batch.set_batch(prompt, 0, True)
        model._ctx.encode(model._batch)
        ids = [llama_cpp.llama_model_decoder_start_token(model.model), *reply]
        model._batch.set_batch(ids, 0, True)
        model._ctx.decode(model._batch)
        return np.ctypeslib.as_array(model._ctx.get_logits(), (len(ids), model.n_vocab())).copy()


def states(model, ids):
    return model.base_model(torch.tensor([ids])).last_hidden_state[0]


def mean_state(model, ids):
    return states(model, ids).mean(0)


def first_state(model, ids):
    return states(model, ids)[0]


def last_state(model, ids):
    return states(model, ids)[-1]


def scores(model, ids):
    return model(torch.tensor([ids])).logits[0]


def embedding_error(wanted):
    """A measure of how far llama.cpp's embeddings lie from `wanted(model, ids)`."""

    def error(model, gguf: Path, texts=None) -> float:
        # Without the padding id, which RoBERTa gives no position.
        ids = [id for id in random_ids(model) if id != model.config.pad_token_id]
        texts = texts or [ids, ids[5:30], ids[::-1], ids[20:]]
        with torch.no_grad():
            source = [wanted(model, ids).numpy() for ids in texts]
        found = runtime_embeddings(gguf, texts)
        assert [one.shape for one in found] == [one.shape for one in source]
        return relative_error(np.concatenate(found), np.concatenate(source))

    return error


def reply_error(model, gguf: Path, prompt=None, reply=None) -> float:
    """How far the logits of an encoder and decoder lie from transformers'."""
    prompt, reply = prompt or random_ids(model), reply or random_ids(model, 80)[48:]
    decoded = torch.tensor([[model.config.decoder_start_token_id, *reply]])
    with torch.no_grad():
        source = model(torch.tensor([prompt]), decoder_input_ids=decoded).logits[0].numpy()
    return centred_error(runtime_reply_logits(gguf, prompt, reply), source)


def centred_error(found, wanted) -> float:
    """Trained logits can share a large offset, which means nothing and would hide errors."""
    return relative_error(*(logits - logits.mean(-1, keepdims=True) for logits in (found, wanted)))
