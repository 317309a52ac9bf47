"""Calibrated files, judged by llama.cpp against its own importance matrix and quantizer."""

import re

import pytest
from cases import all_cases
from gguf import GGUFReader
from judges import ROOT, SMOLLM2, convert, hub_model, tool

TEXT = (ROOT / "src/calibrate/text.txt").read_text()


@pytest.fixture(scope="module")
def divergence(tmp_path_factory):
    """Makes a file of SmolLM2-135M, and measures it on text that calibration does not reach."""
    work = tmp_path_factory.mktemp("calibration")
    source, logits, unseen = work / "f16.gguf", work / "logits.bin", work / "unseen.txt"
    convert("--model", hub_model(SMOLLM2), source, "--outtype", "f16")
    unseen.write_text(TEXT[-20000:])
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
        matrix, text = source.with_name("imatrix.gguf"), ROOT / "src/calibrate/text.txt"
        tool("llama-imatrix", "-m", source, "-f", text, "--chunks", 8, "--no-ppl", "-o", matrix)
        tool("llama-quantize", "--imatrix", matrix, source, output, "Q4_0")

    def ours(source, output):
        convert("quantize", "Q4_0", source, output, "--calibrate", "--chunks", 8)

    (peer, peer_types), (own, own_types) = divergence(theirs), divergence(ours)
    print(f"{own} against {peer}")
    assert own_types == peer_types
    assert own < 0.8 * peer


@pytest.mark.parametrize(
    "case", ["llama-biases", "qwen3moe", "mixtral", "gemma3", "cohere2", "sarvam", "gpt2"]
)
def test_calibrated_families_run_in_llama_cpp(case, tmp_path):
    case = all_cases()[case]
    model, errors = case.build(tmp_path), []
    for flags in [["--outtype", "Q4_0"], ["--outtype", "Q4_0", "--calibrate"], ["--target-bpw", 8]]:
        convert("--model", tmp_path, tmp_path / "out.gguf", *flags)
        convert("verify", tmp_path / "out.gguf", "--model", tmp_path)
        errors.append(case.error(model, tmp_path / "out.gguf"))
    print(errors)
    plain, calibrated, larger = errors
    # Random tokens are unlike any text, so calibration need not help here.
    assert calibrated != plain and calibrated < 1.5 * plain
    assert larger < plain


def test_a_target_leaves_an_unmeasured_head_unquantized(tmp_path):
    all_cases()["qwen3_classifier"].build(tmp_path)
    convert("--model", tmp_path, tmp_path / "out.gguf", "--target-bpw", 6, "--chunks", 2)
    types = {t.name: t.tensor_type.name for t in GGUFReader(tmp_path / "out.gguf").tensors}
    assert types["cls.output.weight"] == "F16"
