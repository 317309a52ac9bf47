"""Checkpoints that torch.save wrote give the file that their safetensors give."""

import json
import os
import zipfile
from collections import OrderedDict

import pytest
import torch
from judges import convert
from models import edit_config, save, tiny_model, to_f32
from safetensors.torch import load_file, save_file

BIN = "pytorch_model.bin"
UP = "model.layers.0.mlp.up_proj.weight"
FORMATS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}}


def in_one_storage(tensors):
    """As DeepSpeed and FSDP keep them."""
    flat = torch.cat([torch.zeros(3), *(tensor.flatten() for tensor in tensors.values())])
    pieces = flat[3:].split([tensor.numel() for tensor in tensors.values()])
    return {n: piece.view(tensors[n].shape) for n, piece in zip(tensors, pieces, strict=True)}


def spread_out(tensor):
    wide = torch.zeros(*tensor.shape[:-1], 2 * tensor.shape[-1] + 5)
    wide[..., 5::2] = tensor
    return wide[..., 5::2]


def with_attribute(tensor):
    tensor.note = "kept by a trainer"
    return tensor


def each(change):
    return lambda tensors: OrderedDict((name, change(t)) for name, t in tensors.items())


LAYOUTS = {
    "plain": dict,
    "one storage": in_one_storage,
    "transposed": each(lambda tensor: tensor.t().contiguous().t()),
    "strided": each(spread_out),
    "parameters": each(torch.nn.Parameter),
    "attributes": each(with_attribute),
    "parameters with attributes": each(lambda t: with_attribute(torch.nn.Parameter(t))),
}


def take_tensors(folder):
    """Returns the file that the safetensors give, and their tensors, and removes them."""
    wanted = to_f32(folder).read_bytes()
    tensors = {n: t.clone() for n, t in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return wanted, tensors


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("format", FORMATS)
def test_any_layout(format, layout, tmp_path):
    wanted, tensors = take_tensors(save(tiny_model("llama"), tmp_path))
    torch.save(LAYOUTS[layout](tensors), tmp_path / BIN, **FORMATS[format])
    assert to_f32(tmp_path).read_bytes() == wanted


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("format", FORMATS)
def test_a_state_dict_with_a_tied_head(format, protocol, dtype, tmp_path):
    model = tiny_model("llama", tie_word_embeddings=True).to(dtype)
    wanted, _ = take_tensors(save(model, tmp_path))
    torch.save(model.state_dict(), tmp_path / BIN, pickle_protocol=protocol, **FORMATS[format])
    assert to_f32(tmp_path).read_bytes() == wanted


def test_shards(tmp_path):
    wanted, tensors = take_tensors(save(tiny_model("llama"), tmp_path))
    files = {name: f"pytorch_model-0000{i % 3 + 1}-of-00003.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({n: t for n, t in tensors.items() if files[n] == file}, tmp_path / file)
    (tmp_path / f"{BIN}.index.json").write_text(json.dumps({"weight_map": files}))
    assert to_f32(tmp_path).read_bytes() == wanted


def test_fp8(tmp_path):
    _, tensors = take_tensors(save(tiny_model("llama"), tmp_path))
    tensors |= {UP: tensors[UP].to(torch.float8_e4m3fn), f"{UP}_scale_inv": torch.tensor(0.3)}
    save_file(tensors, tmp_path / "model.safetensors")
    edit_config(tmp_path, quantization_config={"quant_method": "fp8"})
    wanted, tensors = take_tensors(tmp_path)
    torch.save(tensors, tmp_path / BIN)
    assert to_f32(tmp_path).read_bytes() == wanted


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_not_a_state_dict_is_refused(format, tmp_path):
    model = tiny_model("llama")
    _, tensors = take_tensors(save(model, tmp_path))
    for content, words in [
        (tensors | {"extra": Hostile(tmp_path / "made")}, "mkdir, which is no part of a tensor"),
        (model, "LlamaForCausalLM"),
        ({"state_dict": tensors, "step": 7}, '"state_dict" is not a plain tensor'),
        (tensors | {UP: tensors[UP]._neg_view()}, "not a plain tensor"),
        (tensors | {UP: tensors[UP][:1].expand(96, 64)}, "repeats 64 stored values"),
    ]:
        torch.save(content, tmp_path / BIN, **FORMATS[format])
        assert words in convert("--model", tmp_path, "--dry-run", status=1).stderr
    assert not (tmp_path / "made").exists()


def test_a_compressed_archive_is_refused(tmp_path):
    _, tensors = take_tensors(save(tiny_model("llama"), tmp_path))
    torch.save(tensors, tmp_path / "saved")
    with (
        zipfile.ZipFile(tmp_path / "saved") as saved,
        zipfile.ZipFile(tmp_path / BIN, "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in saved.namelist():
            deflated.writestr(name, saved.read(name))
    assert "compressed" in convert("--model", tmp_path, "--dry-run", status=1).stderr
