"""Tries files in llama.cpp, each in a forked child, since a bad one may abort the process.

As a program, it reads a path from each line of its input, and answers with a line of JSON: null if
the file loads and computes a few tokens, or else llama.cpp's last words. It imports little, so
that a fork is quick.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

PROMPT = b"The keeper"


@contextmanager
def forked_runtime():
    """Gives a function from a path to llama.cpp's complaint about the file, or None."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as server:

        def complaint(path):
            print(path, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield complaint


def compute(llama, path):
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    assert model, "the model does not load"
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 32
    settings.n_threads = settings.n_threads_batch = 1
    has_encoder = llama.llama_model_has_encoder(model)
    has_decoder = llama.llama_model_has_decoder(model)
    name = ctypes.create_string_buffer(64)
    llama.llama_model_meta_val_str(model, b"general.architecture", name, len(name))
    # llama.cpp aborts if it is asked for the embeddings of any DeepSeek-V4.
    settings.embeddings = not (has_encoder and has_decoder) and name.value != b"deepseek4"
    context = llama.llama_init_from_model(model, settings)
    assert context, "no context can be made"
    tokens = (llama.llama_token * 32)()
    vocabulary = llama.llama_model_get_vocab(model)
    if llama.llama_vocab_type(vocabulary) == llama.LLAMA_VOCAB_TYPE_NONE:
        count = len(PROMPT)
    else:
        count = llama.llama_tokenize(vocabulary, PROMPT, len(PROMPT), tokens, 32, True, False)
    if has_encoder:
        assert llama.llama_encode(context, llama.llama_batch_get_one(tokens, count)) == 0
        tokens[0], count = max(llama.llama_model_decoder_start_token(model), 0), 1
    if has_decoder:
        assert llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)) == 0


def try_in_child(llama, path):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        if (child := os.fork()) == 0:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            signal.alarm(120)
            try:
                compute(llama, path)
            except AssertionError as error:
                print(error, file=sys.stderr, flush=True)
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return f"status {status}: {log.read()[-400:]}" if status else None


if __name__ == "__main__":
    os.environ["GGML_NO_BACKTRACE"] = "1"
    import llama_cpp

    llama_cpp.llama_backend_init()
    for line in sys.stdin:
        print(json.dumps(try_in_child(llama_cpp, line.strip())), flush=True)
