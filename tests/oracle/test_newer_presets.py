"""The presets that llama-quantize 9222 lacks, judged by the quantizer in llama-cpp-python."""

import ctypes

import llama_cpp
import pytest
from judges import convert, inspect, relative_error, runtime_logits
from models import save, tiny_model, to_f32
from runtime_vocabulary import quietly

IDS = list(range(1, 17))


def quantize(source, path, file_type):
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = file_type, True
    with quietly():
        assert llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(params)) == 0
    return path


def contents(path):
    """The gguf package does not know these types, so our reader finds the bytes."""
    file, data = inspect(path), path.read_bytes()
    return {t["name"]: (t["type"], data[t["offset"] :][: t["bytes"]]) for t in file["tensors"]}


@pytest.mark.parametrize(("tied", "width"), [(False, 256), (True, 96)])
def test_q2_0(tied, width, tmp_path):
    model = tiny_model("llama", hidden_size=256, intermediate_size=width, tie_word_embeddings=tied)
    source = to_f32(save(model, tmp_path))
    ours, decoded = tmp_path / "ours.gguf", tmp_path / "decoded.gguf"
    assert "recent runtime" in convert("--model", tmp_path, ours, "--outtype", "Q2_0").stderr
    theirs = quantize(source, tmp_path / "theirs.gguf", llama_cpp.LLAMA_FTYPE_MOSTLY_Q2_0)
    found, wanted = contents(ours), contents(theirs)
    assert {n: ty for n, (ty, _) in found.items()} == {n: ty for n, (ty, _) in wanted.items()}
    names = [name for name, (ty, _) in wanted.items() if ty == "Q2_0"]
    assert len(names) >= 12
    assert [name for name in names if found[name] != wanted[name]] == []
    assert inspect(ours)["metadata"]["general.file_type"] == llama_cpp.LLAMA_FTYPE_MOSTLY_Q2_0
    convert("verify", theirs, "--model", tmp_path)

    # No quantizer writes the fourth code, but a model that is trained in this type may have it.
    block = found[names[0]][1][:18]
    ours.write_bytes(ours.read_bytes().replace(block, block[:2] + bytes(range(240, 256))))
    convert("quantize", "F32", ours, decoded, "--allow-requantize")
    assert contents(decoded) == contents(quantize(ours, theirs, llama_cpp.LLAMA_FTYPE_ALL_F32))
    assert relative_error(runtime_logits(ours, IDS), runtime_logits(decoded, IDS)) < 0.3
