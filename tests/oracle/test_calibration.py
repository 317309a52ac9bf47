"""Calibrated files, judged by llama.cpp against its own importance matrix and quantizer."""

import json
import re
from contextlib import closing

import numpy as np
import pytest
import torch
from builtin_text import save_builtin_text
from cases import all_cases
from embeddings import centred_error, runtime_embeddings, runtime_reply_logits
from gguf import GGUFReader
from judges import (
    EXACT,
    ROOT,
    SMOLLM2,
    convert,
    hub_model,
    load,
    relative_error,
    runtime_logits,
    tool,
)
from models import to_f32

CASES = all_cases()


def unseen_text(model):
    """The end of the built-in text, which calibration on a few chunks does not reach."""
    return save_builtin_text(model, model.with_name("built-in.txt")).read_text()[-20000:]


@pytest.fixture(scope="module")
def divergence(tmp_path_factory):
    """Makes a file of SmolLM2-135M, and measures it on text that calibration does not reach."""
    work = tmp_path_factory.mktemp("calibration")
    source, logits, unseen = work / "f16.gguf", work / "logits.bin", work / "unseen.txt"
    convert("--model", hub_model(SMOLLM2), source, "--outtype", "f16")
    unseen.write_text(unseen_text(source))
    base = ["-b", 512, "--kl-divergence-base", logits]
    tool("llama-perplexity", "-m", source, "-f", unseen, "--chunks", 4, *base)

    def measure(make):
        make(source, work / "out.gguf")
        done = tool("llama-perplexity", "-m", work / "out.gguf", *base, "--kl-divergence")
        tensors = GGUFReader(work / "out.gguf").tensors
        mean = float(re.search(r"Mean\s+KLD:\s+(\S+)", done.stdout + done.stderr)[1])
        return mean, {tensor.name: tensor.tensor_type for tensor in tensors}

    return measure


def test_calibration_beats_an_importance_matrix_in_the_same_types(divergence):
    def theirs(source, output):
        matrix = source.with_name("imatrix.gguf")
        text = ["-f", source.with_name("built-in.txt"), "--parse-special", "--chunks", 8]
        tool("llama-imatrix", "-m", source, *text, "--no-ppl", "-o", matrix)
        tool("llama-quantize", "--imatrix", matrix, source, output, "Q4_0")

    def ours(source, output):
        convert("quantize", "Q4_0", source, output, "--calibrate", "--chunks", 8)

    (peer, peer_types), (own, own_types) = divergence(theirs), divergence(ours)
    print(f"{own} against {peer}")
    assert own_types == peer_types
    assert own < 0.8 * peer


def unseen_ids(gguf, count):
    with closing(load(gguf, vocab_only=True)) as model:
        ids = model.tokenize(unseen_text(gguf).encode(), add_bos=False)
    return [ids[start : start + count] for start in range(0, 4000, 1000)]


def log_probabilities(gguf, texts):
    logits = np.concatenate([runtime_logits(gguf, ids, **EXACT) for ids in texts])
    return torch.tensor(logits).double().log_softmax(-1)


def divergences(source, files):
    """Each file's mean KL divergence in llama.cpp."""
    texts = unseen_ids(source, 200)
    wanted, *found = (log_probabilities(gguf, texts) for gguf in [source, *files])
    return [float((wanted.exp() * (wanted - one)).sum(-1).mean()) for one in found]


def embedding_errors(source, files):
    texts = unseen_ids(source, 100)
    wanted, *found = (np.array(runtime_embeddings(gguf, texts)) for gguf in [source, *files])
    return [relative_error(one, wanted) ** 2 for one in found]


def reply_errors(source, files):
    texts = unseen_ids(source, 100)
    wanted, *found = (
        np.concatenate([runtime_reply_logits(gguf, ids[:50], ids[50:]) for ids in texts])
        for gguf in [source, *files]
    )
    return [centred_error(one, wanted) ** 2 for one in found]


GENERATORS = ["llama-biases", "qwen3moe", "mixtral", "gemma3", "cohere2", "sarvam", "gpt2"]
GENERATORS += ["qwen35", "gemma4", "gemma4-experts", "gptoss", "deepseek3", "granitehybrid"]
GENERATORS += ["phi3", "lfm2", "mamba", "llama4", "nemotronhmoe"]
MEASURES = dict.fromkeys(GENERATORS, divergences) | {"t5-flan": reply_errors}
MEASURES |= dict.fromkeys(["bert-masked", "modern_bert", "t5_encoder"], embedding_errors)


@pytest.mark.parametrize("case", MEASURES)
def test_calibration_lowers_the_divergence_in_llama_cpp(case, tmp_path):
    CASES[case].build(tmp_path)
    plain, some = ["--outtype", "Q4_0"], ["--chunks", 32]
    runs = [plain, [*plain, "--calibrate", *some], ["--target-bpw", 11, *some]]
    files = [tmp_path / f"{number}.gguf" for number in range(len(runs))]
    for file, flags in zip(files, runs, strict=True):
        convert("--model", tmp_path, file, *flags)
        convert("verify", file, "--model", tmp_path)
    plain, calibrated, larger = MEASURES[case](to_f32(tmp_path), files)
    print(f"{case}: {calibrated / plain:.2f} and {larger / plain:.2f} of {plain:.5f}")
    assert calibrated < 0.95 * plain
    assert larger < calibrated


@pytest.mark.parametrize("case", ["llama-biases", "gemma3", "granite"])
def test_later_matrices_make_up_for_an_earlier_ones_errors(case, tmp_path):
    """Rounding them can only add error, unless they are fitted to what they are really given."""
    CASES[case].build(tmp_path)
    source, files = to_f32(tmp_path), [tmp_path / "exact.gguf", tmp_path / "fitted.gguf"]
    for file, later in zip(files, ["f16", "q8_0"], strict=True):
        types = ["--tensor-type", r"blk\.0\.attn_v=q4_0", "--tensor-type", f"blk={later}"]
        convert("quantize", "F16", source, file, *types, "--calibrate", "--chunks", 32)
        # So that llama.cpp does not round the activations.
        tool("llama-quantize", "--allow-requantize", file, file.with_suffix(".f32"), "F32")
    exact, fitted = divergences(source, [file.with_suffix(".f32") for file in files])
    print(f"{case}: {fitted / exact:.2f} of {exact:.5f}")
    assert fitted < 0.9 * exact


@pytest.mark.parametrize("case", sorted({case.split("-")[0] for case in CASES}))
def test_every_family_calibrates(case, tmp_path):
    model = CASES[case].build(tmp_path)
    matrix, gguf, few = tmp_path / "imatrix.gguf", tmp_path / "c.gguf", ["--chunks", 2]
    convert("imatrix", tmp_path, "-o", matrix, *few)
    convert("--model", tmp_path, tmp_path / "q.gguf", "--outtype", "Q4_0", "--imatrix", matrix)
    # In 8 bits, since 4 alone make some tiny random models nearly unrelated to their source.
    done = convert("--model", tmp_path, gguf, "--outtype", "Q8_0", "--calibrate", *few)
    assert "held-back tokens" in done.stdout, done.stderr
    # Unrelated outputs differ by 1.4. Most of this bound is for tokens that choose another expert.
    if (error := CASES[case].error(model, gguf)) >= 0.3:
        # So many may do so that the uncalibrated file comes close to the bound too.
        convert("--model", tmp_path, tmp_path / "plain.gguf", "--outtype", "Q8_0")
        assert error < 1.2 * CASES[case].error(model, tmp_path / "plain.gguf")
    if CASES[case].generates:
        text = ["--text", ROOT / "src/chunks/built_in/prose.jsonl", *few, "--json"]
        result = json.loads(convert("eval", gguf, "--against", tmp_path, *text).stdout)
        assert 0 < result["files"][0]["kl_mean"]["value"] < 0.1


def test_a_target_leaves_an_unmeasured_head_unquantized(tmp_path):
    CASES["qwen3_classifier"].build(tmp_path)
    convert("--model", tmp_path, tmp_path / "out.gguf", "--target-bpw", 6, "--chunks", 2)
    types = {t.name: t.tensor_type.name for t in GGUFReader(tmp_path / "out.gguf").tensors}
    assert types["cls.output.weight"] == "F16"
