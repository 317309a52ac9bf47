"""--fuse-gate-up-exps, in each architecture that llama.cpp loads so."""

import pytest
from cases import all_cases
from gguf import GGUFReader
from judges import MAX_LOGIT_ERROR, convert, relative_error, runtime_logits
from models import TEXT, to_f32
from safetensors.numpy import load_file

CASES = all_cases()
FLAG = "--fuse-gate-up-exps"


@pytest.mark.parametrize(
    "case",
    ["cohere2moe", "deepseek3", "gemma4-experts", "hy_v3", "mistral4", "qwen35moe", "qwen3next"],
)
def test_logits_stay_the_same(case, tmp_path):
    model = CASES[case].build(tmp_path)
    path = to_f32(tmp_path, FLAG)
    kinds = {tensor.name.split(".")[-2] for tensor in GGUFReader(path).tensors}
    assert "ffn_gate_up_exps" in kinds and not {"ffn_gate_exps", "ffn_up_exps"} & kinds
    assert CASES[case].error(model, path) < MAX_LOGIT_ERROR
    checked = convert("verify", path, "--model", tmp_path, "--json").stdout
    assert "no architecture file describes" not in checked


def test_a_fused_file_runs_and_calibrates(tmp_path):
    CASES["deepseek3"].build(tmp_path)

    def logits(path):
        convert("run", path, TEXT[:60], "-n", 0, "--logits", tmp_path / "logits")
        return load_file(tmp_path / "logits")

    separate = logits(to_f32(tmp_path))
    assert relative_error(logits(to_f32(tmp_path, FLAG))["logits"], separate["logits"]) < 1e-5
    (tmp_path / "text.txt").write_text(TEXT * 8)
    errors = []
    for flags in ([], ["--calibrate", tmp_path / "text.txt"]):
        convert("--model", tmp_path, tmp_path / "q.gguf", "--outtype", "Q4_0", FLAG, *flags)
        found = runtime_logits(tmp_path / "q.gguf", separate["ids"].tolist())
        errors.append(relative_error(found, separate["logits"]))
    assert errors[1] < errors[0]


def test_other_architectures_are_refused(tmp_path):
    CASES["mixtral"].build(tmp_path)
    done = convert("--model", tmp_path, tmp_path / "out.gguf", FLAG, status=1)
    assert "not in llama" in done.stderr
