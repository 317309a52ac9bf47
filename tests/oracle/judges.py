"""Runs the program under test and its judges: llama.cpp's tools, its runtime, and Ollama."""

import json
import os
import subprocess
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HF2GGUF_BIN", ROOT / "target/release/convert")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
TOOLS = Path(os.environ.get("HF2GGUF_JUDGES", CACHE / "hf2gguf/judges")) / "tools"
OLLAMA = TOOLS.parent / "ollama/bin/ollama"
FLUSH_LOG = TOOLS.parent / "flush_log.so"

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A right conversion differs by about 0.0003, a lost rope setting by 0.3.
MAX_LOGIT_ERROR = 0.005
MAX_EMBEDDING_ERROR = 0.01

# Options of the runtime. Keys and values in f32 (type 0), since rounding them can change which
# experts are chosen, and YaRN's ramp as the file has it.
EXACT = {"type_k": 0, "type_v": 0, "yarn_beta_fast": -1, "yarn_beta_slow": -1}

# The presets that llama-quantize refuses without an importance matrix.
NEED_MATRIX = [
    "Q2_K_S",
    "IQ3_XS",
    "IQ3_XXS",
    "IQ2_M",
    "IQ2_S",
    "IQ2_XS",
    "IQ2_XXS",
    "IQ1_M",
    "IQ1_S",
]

Completed = subprocess.CompletedProcess[str]


def run(command: Sequence[object], status: int = 0, **options: Any) -> Completed:
    """Runs a command to its end, and insists on its exit status."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    words = [str(word) for word in command]
    options |= {"capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(words, check=False, **options)
    assert done.returncode == status, f"{words}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done


def convert(*arguments: object, **options: Any) -> Completed:
    """Our program."""
    return run([BINARY, *arguments], **options)


def tool(name: str, *arguments: object, **options: Any) -> Completed:
    """One of llama.cpp's programs, such as llama-quantize."""
    options["env"] = options.get("env", os.environ) | {"LD_PRELOAD": str(FLUSH_LOG)}
    return run([TOOLS / "bin" / name, *arguments], **options)


def ask_ollama(server: dict[str, str], endpoint: str, **request: Any) -> Any:
    """`server` is the environment that the fixture `ollama` gives. No request means a GET."""
    address = f"http://{server['OLLAMA_HOST']}/api/{endpoint}"
    body = json.dumps(request | {"stream": False}).encode() if request else None
    with urllib.request.urlopen(address, body, timeout=300) as response:
        return json.load(response)


def finish_gguf(writer: Any) -> None:
    """Writes out all that a `gguf.GGUFWriter` was given."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def inspect(path: Path) -> Any:
    """Our own description of a file: for finding things in it, not for judging it."""
    return json.loads(convert("inspect", path, "--json").stdout)


def load(path: Path, **options: Any) -> Any:
    """The file in llama-cpp-python, the newest runtime."""
    from llama_cpp import Llama

    return Llama(str(path), verbose=False, **options)


def runtime_logits(path: Path, ids: Sequence[int], **options: Any) -> Any:
    """llama.cpp's logits at every position."""
    model = load(path, n_ctx=256, logits_all=True, **options)
    model.eval(list(ids))
    logits = np.array(model.scores[: len(ids)])
    model.close()
    return logits


def relative_error(found: Any, wanted: Any) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def hub_model(name: str) -> Path:
    """Downloads a model with the Hub's own client."""
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.jinja", "README.md", "model*.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
