"""Compares the estimate of --fit with the buffers that llama.cpp logs when it loads a model."""

import ctypes
import json
import multiprocessing
import os
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from judges import convert, tool

MIB = 1 << 20
# Sizes are logged in hundredths of a MiB.
ROUNDING = MIB // 200 + 1
# Not a multiple of 256, so that the padding shows.
CONTEXT = 16000
# Here the masks are small, so that their bound cannot make up for that of the layers.
SHORT_CONTEXT = 600
# A tiny model's recurrent state shows in the log only if there are many of them.
MANY_SEQUENCES = 64


@dataclass
class Buffers:
    # Bytes by kind: model, KV, RS or state (recurrent), compute and output.
    sizes: Counter
    # How far the sum of a kind's sizes may lie from the truth.
    rounding: Counter

    @classmethod
    def of(cls, log):
        buffers = cls(Counter(), Counter())
        for kind, mib in re.findall(r"(\w+) buffer size = +([\d.]+) MiB", log):
            kind = "state" if kind == "RS" else kind
            buffers.sizes[kind] += float(mib) * MIB
            buffers.rounding[kind] += ROUNDING
        return buffers

    def assert_equal(self, kind, estimate):
        assert abs(self.sizes[kind] - estimate) <= self.rounding[kind], (kind, self.sizes, estimate)

    def assert_within(self, kind, estimate):
        assert self.sizes[kind] - self.rounding[kind] <= estimate, (kind, self.sizes, estimate)

    def assert_covered_by(self, memory):
        """The caches exactly, and the rest at least."""
        self.assert_equal("KV", memory["kv_cache"])
        self.assert_equal("state", memory["recurrent_state"])
        self.assert_within("model", memory["weights"])
        self.assert_within("compute", memory["compute_buffer"])
        self.assert_within("output", memory["output_buffer"])
        assert self.sizes.total() - self.rounding.total() <= memory["total"]


def estimate(*arguments):
    """With so much memory that the model stays as it is."""
    done = convert(*arguments, "--fit", "1000G", "--dry-run", "--json")
    assert "does not know how" not in done.stderr
    return json.loads(done.stdout)["memory"]


def assert_memory_is_estimated(path, **options):
    """`options` are those without which llama.cpp does not load the file."""
    for context in (SHORT_CONTEXT, CONTEXT):
        memory = estimate("quantize", path, "--ctx-size", context)
        options["n_ubatch"] = memory["ubatch_size"]
        runtime_buffers(path, context, **options).assert_covered_by(memory)
        # A model that attends in both directions would compute all of a long context at once.
        if memory["ubatch_size"] == context:
            break
    if state := memory["recurrent_state"]:
        many = options | {"n_seq_max": MANY_SEQUENCES, "kv_unified": True}
        runtime_buffers(path, context, **many).assert_equal("state", MANY_SEQUENCES * state)


def assert_projector_is_estimated(folder, text, projector):
    memory = estimate("--model", folder)
    buffers = runtime_buffers(text, 0, projector)
    assert buffers.sizes["compute"] > 0
    buffers.assert_within("compute", memory["projector_compute_buffer"])


def tool_buffers(path, *flags):
    """As build 9222 logs them. Repacking would copy weights that the mapped file also holds."""
    quick = ["-n", 1, "-p", "a", "-no-cnv", "--no-warmup", "-fit", "off", "-t", 1]
    done = tool("llama-completion", "-m", path, "-v", "--no-repack", *quick, *flags)
    return Buffers.of(done.stderr)


def runtime_buffers(path, context, projector=None, **options):
    """As llama-cpp-python logs them. `options` are fields of `llama_context_params`.

    With a projector, they are that one's alone.
    """
    # llama.cpp aborts on a bad file, which must fail one test and not end them all.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["llama_cpp"])
    with ProcessPoolExecutor(1, processes) as pool:
        return Buffers.of(pool.submit(load, path, context, projector, options).result())


def load(path, context, projector, options):
    os.environ["GGML_NO_BACKTRACE"] = "1"
    import llama_cpp
    from llama_cpp import mtmd_cpp as mtmd

    lines = []
    keep = llama_cpp.llama_log_callback(lambda _, text, __: lines.append(text))
    llama_cpp.llama_log_set(keep, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    loading = llama_cpp.llama_model_default_params()
    loading.use_extra_bufts = False
    model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
    assert model, lines[-5:]
    if projector:
        lines.clear()
        mtmd.mtmd_log_set(keep, ctypes.c_void_p())
        loaded = mtmd.mtmd_init_from_file(
            bytes(projector), model, mtmd.mtmd_context_params_default()
        )
    else:
        settings = llama_cpp.llama_context_default_params()
        # Unlike the library, llama.cpp's programs keep only the window of a sliding layer.
        for name, value in ({"n_ctx": context, "swa_full": False} | options).items():
            setattr(settings, name, value)
        loaded = llama_cpp.llama_init_from_model(model, settings)
    assert loaded, lines[-5:]
    return b"".join(lines).decode(errors="replace")
