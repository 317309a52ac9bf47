"""Edited files, judged by gguf-py and llama.cpp."""

import numpy as np
from gguf import GGUFReader, GGUFValueType, GGUFWriter
from judges import convert, finish_gguf, load, runtime_logits, tool
from models import random_ids, save, tiny_model, to_f32

TEMPLATE = "{% for m in messages %}«{{ m.content }}»{% endfor %}"


def fields(path):
    found = GGUFReader(path).fields.items()
    return {k: (f.types, f.contents()) for k, f in found if not k.startswith("GGUF.")}


def tensors(path):
    return [
        (t.name, t.tensor_type, list(t.shape), t.data.tobytes()) for t in GGUFReader(path).tensors
    ]


def test_llama_cpp_runs_its_own_split_file_after_an_edit(tmp_path):
    model = tiny_model("llama")
    whole = tmp_path / "q.gguf"
    tool("llama-quantize", to_f32(save(model, tmp_path)), whole, "Q4_K_M")
    tool("llama-gguf-split", "--split-max-tensors", 12, whole, tmp_path / "part")
    (tmp_path / "t.jinja").write_text(TEMPLATE)
    first = min(tmp_path.glob("part-*.gguf"))
    convert("edit", first, tmp_path / "new.gguf", "--chat-template", tmp_path / "t.jinja")
    convert("edit", first, "--set", "llama.context_length=777")

    copy = min(tmp_path.glob("new-*.gguf"))
    assert load(copy).metadata["tokenizer.chat_template"] == TEMPLATE
    assert load(first, n_ctx=0).n_ctx() >= 777
    assert load(first).metadata["llama.context_length"] == "777"
    ids = random_ids(model)
    for edited in (copy, first):
        assert np.array_equal(runtime_logits(edited, ids), runtime_logits(whole, ids))


def test_gguf_py_reads_what_was_set_and_all_else_as_it_wrote_it(tmp_path):
    original, edited = tmp_path / "in.gguf", tmp_path / "out.gguf"
    writer = GGUFWriter(original, "novel")
    writer.add_custom_alignment(256)
    writer.add_uint16("small", 1)
    writer.add_array("words", ["a", "b"])
    writer.add_float64("kept", 0.1)
    writer.add_bool("gone", True)
    writer.add_tensor("a", np.arange(5, dtype=np.int16))
    writer.add_tensor("b", np.arange(6, dtype=np.float64).reshape(2, 3))
    finish_gguf(writer)

    settings = ["small=65535", 'words=["ü"]', "new:[i64]=[-1, 2]", "long:string=" + "x" * 300]
    convert("edit", original, edited, "--remove=gone", *(f"--set={entry}" for entry in settings))
    kinds = GGUFValueType
    wanted = fields(original) | {
        "small": ([kinds.UINT16], 65535),
        "words": ([kinds.ARRAY, kinds.STRING], ["ü"]),
        "new": ([kinds.ARRAY, kinds.INT64], [-1, 2]),
        "long": ([kinds.STRING], "x" * 300),
    }
    del wanted["gone"]
    assert fields(edited) == wanted
    assert tensors(edited) == tensors(original)
