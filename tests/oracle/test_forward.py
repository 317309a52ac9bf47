"""The built-in forward pass, judged by transformers' logits and by llama.cpp's."""

import json

import pytest
import torch
from cases import all_cases
from judges import MAX_LOGIT_ERROR, convert, relative_error, runtime_logits
from models import TEXT, source_logits, to_f32
from safetensors.numpy import load_file

CASES = all_cases()
COVERED = ["llama", "mistral", "qwen2", "qwen3", "qwen3moe", "mixtral", "gemma3", "cohere2"]
COVERED += ["bailingmoe2", "sarvam", "gpt2"]
# Embedding models give no logits to compare with.
DECODERS = [name for name in CASES if name.split("-")[0] in COVERED and CASES[name].generates]
# Longer than the windows, the original contexts and a block of queries; shorter than the context.
PROMPT = TEXT[:90] + TEXT[90:210].upper()
STEPS = 12


def run(gguf, *options):
    """The prompt's ids, their logits, and the ids that follow."""
    saved = gguf.with_name("logits.safetensors")
    done = convert("run", gguf, PROMPT, "--logits", saved, "--json", *options)
    tensors, result = load_file(saved), json.loads(done.stdout)
    assert tensors["ids"].tolist() == result["prompt_ids"]
    return result["prompt_ids"], tensors["logits"], result["ids"]


@pytest.mark.parametrize("case", DECODERS)
def test_logits_and_greedy_steps_match_transformers(case, tmp_path):
    model = CASES[case].build(tmp_path)
    ids, logits, steps = run(to_f32(tmp_path), "-n", STEPS)
    assert len(ids) > 128
    error = relative_error(logits, source_logits(model, ids))
    print(f"{case}: {error:.7f}, {len(ids)} + {len(steps)} tokens")
    assert error < MAX_LOGIT_ERROR

    # Each step was taken with the cache, and is judged without one.
    wanted = torch.tensor(source_logits(model, ids + steps[:-1])).argmax(-1)[len(ids) - 1 :]
    assert steps == wanted.tolist()


def test_a_wrong_key_shows(tmp_path):
    model = CASES["llama"].build(tmp_path)
    gguf = to_f32(tmp_path, "--override-kv", "llama.rope.freq_base=float:5000")
    ids, logits, _ = run(gguf, "-n", 0)
    assert relative_error(logits, source_logits(model, ids)) > 10 * MAX_LOGIT_ERROR


@pytest.mark.parametrize("case", ["llama", "gemma3", "gpt2"])
def test_a_quantized_file_agrees_with_llama_cpp(case, tmp_path):
    model = CASES[case].build(tmp_path)
    gguf = tmp_path / "q.gguf"
    convert("--model", tmp_path, gguf, "--outtype", "Q4_0")
    ids, logits, _ = run(gguf, "-n", 0)
    # llama.cpp also rounds the activations to 8 bits, which costs far less than 4-bit weights do.
    apart = relative_error(logits, runtime_logits(gguf, ids))
    lost = relative_error(logits, source_logits(model, ids))
    print(f"{case}: {apart:.4f} from llama.cpp, {lost:.4f} from the source")
    assert apart < lost / 5


@pytest.mark.parametrize("case", ["phi3", "granite", "deepseek2", "mamba", "llama-bidirectional"])
def test_another_architecture_is_sent_to_an_importance_matrix(case, tmp_path):
    CASES[case].build(tmp_path)
    refusal = convert("run", to_f32(tmp_path), PROMPT, status=1).stderr
    assert "does not cover" in refusal and "--imatrix" in refusal
