"""llama.cpp's embedding of a picture or a sound, through the library `mtmd`."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

TEXT_CHUNK = 0
NO_FLASH_ATTENTION = 0


def runtime_embedding(text: Path, projector: Path, media, **options):
    """A row for each token of `media`, with the tiles in the order of the prompt.

    A picture is an array of bytes, height by width by 3, and a sound is an array of floats.
    `options` are fields of `mtmd_context_params`, such as `image_min_tokens`.
    """
    # llama.cpp aborts on a bad file, which must fail one test and not end them all.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["llama_cpp"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(encode, text, projector, media, options).result()


def encode(text, projector, media, options):
    import llama_cpp
    from llama_cpp import mtmd_cpp as mtmd

    model = llama_cpp.Llama(str(text), n_ctx=256, verbose=False)
    params = mtmd.mtmd_context_params_default()
    exact = {"use_gpu": False, "warmup": False, "flash_attn_type": NO_FLASH_ATTENTION}
    for name, value in (exact | {"n_threads": 1} | options).items():
        setattr(params, name, value)
    context = mtmd.mtmd_init_from_file(bytes(projector), model.model, params)
    assert context, f"llama.cpp does not load {projector}"

    marker, chunks = mtmd.mtmd_default_marker(), mtmd.mtmd_input_chunks_init()
    prompt = mtmd.mtmd_input_text(marker, len(marker), False, True)
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap(mtmd, media))
    assert mtmd.mtmd_tokenize(context, chunks, ctypes.byref(prompt), bitmaps, 1) == 0

    width, parts = llama_cpp.llama_model_n_embd_inp(model.model), []
    for index in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk = mtmd.mtmd_input_chunks_get(chunks, index)
        if mtmd.mtmd_input_chunk_get_type(chunk) != TEXT_CHUNK:
            assert mtmd.mtmd_encode_chunk(context, chunk) == 0
            shape = (mtmd.mtmd_input_chunk_get_n_tokens(chunk), width)
            parts.append(np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(context), shape).copy())
    return np.concatenate(parts)


def bitmap(mtmd, media):
    if media.ndim == 1:
        samples = np.ascontiguousarray(media, np.float32)
        pointer = samples.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        return mtmd.mtmd_bitmap_init_from_audio(len(samples), pointer)
    pixels = np.ascontiguousarray(media, np.uint8)
    pointer = pixels.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
    return mtmd.mtmd_bitmap_init(pixels.shape[1], pixels.shape[0], pointer)
