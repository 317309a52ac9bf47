"""`eval` and `imatrix`, judged by llama-perplexity, llama-imatrix and llama-quantize."""

import json
import re

import numpy as np
import pytest
from builtin_text import save_builtin_text
from cases import all_cases
from gguf import GGUFReader
from judges import SMOLLM2, convert, hub_model, relative_error, tool
from models import edit_config, to_f32

TYPES = ["Q8_0", "Q5_1", "Q4_0", "Q2_K"]
NUMBER = r"\s+([\d.]+)"


def perplexity(gguf, *options):
    text = gguf.with_name("text.txt")
    # Keys and values in 16 bits would add to a divergence as small as Q8_0's.
    options += ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
    done = tool("llama-perplexity", "-m", gguf, "-f", text, "-c", 512, "--chunks", 2, *options)
    return done.stdout + done.stderr


def figures(pattern, output):
    return [float(number) for number in re.search(pattern, output).groups()]


def test_eval_agrees_with_llama_perplexity(tmp_path):
    source = hub_model(SMOLLM2)
    convert("--model", source, tmp_path / "m.gguf", "--outtype", ",".join(["F16", *TYPES]))
    f16, *files = (tmp_path / f"m-{name}.gguf" for name in ["F16", *TYPES])
    text = save_builtin_text(f16, tmp_path / "text.txt", "--chunks", 2)
    done = convert("eval", *files, "--against", f16, "--text", text, "--chunks", 2, "--json")
    ours = json.loads(done.stdout)

    base = ["--kl-divergence-base", tmp_path / "base"]
    value, error = figures(rf"PPL ={NUMBER} \+/-{NUMBER}", perplexity(f16, *base))
    found = ours["reference"]["perplexity"]
    print(f"F16: perplexity {found} against {value} ± {error}")
    assert found == pytest.approx({"value": value, "standard_error": error}, rel=0.01)

    theirs = []
    for name, file, found in zip(TYPES, files, ours["files"], strict=True):
        output = perplexity(file, *base, "--kl-divergence")
        mean, error = figures(rf"Mean\s+KLD:{NUMBER} ±{NUMBER}", output)
        (tail,) = figures(rf"99.0%\s+KLD:{NUMBER}", output)
        (top,) = figures(rf"Same top p:{NUMBER}", output)
        values = [found[key]["value"] for key in ("kl_mean", "kl_p99", "same_top")]
        print(f"{name}: mean, 99% and same top {values} against {mean}, {tail} and {top}%")
        theirs.append(mean)
        # This build of llama.cpp hands batches to BLAS, and so does not round the activations.
        assert found["kl_mean"] == pytest.approx({"value": mean, "standard_error": error}, rel=0.02)
        assert found["kl_p99"]["value"] == pytest.approx(tail, rel=0.05)
        assert found["same_top"]["value"] == pytest.approx(top / 100, abs=0.005)
    means = [found["kl_mean"]["value"] for found in ours["files"]]
    assert np.argsort(means).tolist() == np.argsort(theirs).tolist()


def read(path):
    file = GGUFReader(path)
    keys = {name: field.contents() for name, field in file.fields.items() if "GGUF." not in name}
    return keys, {tensor.name: np.array(tensor.data) for tensor in file.tensors}


# Gemma 3's tokenizer opens each chunk with BOS.
@pytest.mark.parametrize(
    "case",
    [
        *["llama", "gemma3-published", "qwen3moe", "sarvam", "qwen35", "qwen35moe"],
        *["gemma4", "gemma4-experts", "gptoss", "deepseek3", "granitehybrid"],
    ],
)
def test_imatrix_agrees_with_llama_imatrix_and_serves_llama_quantize(case, tmp_path):
    all_cases()[case].build(tmp_path)
    edit_config(tmp_path, max_position_embeddings=512)
    gguf, ours, theirs = to_f32(tmp_path), tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    text = save_builtin_text(gguf, tmp_path / "text.txt", "--chunks", 2)
    convert("imatrix", tmp_path, "--text", text, "--chunks", 2, "-o", ours)
    options = ["-f", text.name, "-c", 512, "--chunks", 2, "-o", theirs]
    # Keys in 16 bits can change which experts are chosen.
    options += ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    tool("llama-imatrix", "-m", gguf, *options, cwd=tmp_path)

    (keys, found), (wanted_keys, wanted) = read(ours), read(theirs)
    assert keys == wanted_keys
    assert sorted(found) == sorted(wanted)
    assert all(found[name].shape == wanted[name].shape for name in found)
    worst = max(relative_error(found[name], wanted[name]) for name in found)
    print(f"{case}: {worst:.5f}")
    assert worst < 0.005

    def quantized(*options):
        done = tool("llama-quantize", "--pure", *options, gguf, tmp_path / "q.gguf", "Q4_0")
        assert not re.search(r"did not find weights for blk", done.stdout + done.stderr)
        return read(tmp_path / "q.gguf")[1]

    plain, guided = quantized(), quantized("--imatrix", ours)
    for name in (name.removesuffix(".counts") for name in found if name.endswith(".counts")):
        # What llama-quantize leaves in floating point, such as a router, cannot change.
        assert plain[name].dtype != np.uint8 or not np.array_equal(plain[name], guided[name]), name
