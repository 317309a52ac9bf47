"""Each scalar block type, judged by llama-quantize's bytes and errors and by ggml's decoders."""

import functools
import os

import numpy as np
import pytest
import torch
from gguf import GGUFReader
from judges import SMOLLM2, convert, hub_model, tool
from models import TEXT, save, tiny_model, to_f32
from safetensors.torch import load_file

SEARCHED_WITH_MATRIX = ["Q4_0", "Q4_1", "Q5_0", "Q5_1"]
NOT_SEARCHED = ["F16", "BF16", "Q8_0", "TQ1_0", "TQ2_0", "Q1_0", "MXFP4", *SEARCHED_WITH_MATRIX]
SEARCHED = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
PRESETS = {"MXFP4": "MXFP4_MOE"}
SHAPE = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}
# Of SmolLM2-135M. The candidates of the searches were chosen on another model.
SOURCE_LAYERS = [0, 14]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A small model made of corners of real tensors."""
    model = tiny_model("llama", **SHAPE)
    source = load_file(hub_model(SMOLLM2) / "model.safetensors")
    for name, tensor in model.model.layers.state_dict().items():
        layer, rest = name.split(".", 1)
        whole = source[f"model.layers.{SOURCE_LAYERS[int(layer)]}.{rest}"]
        tensor.copy_(whole[tuple(slice(size) for size in tensor.shape)])
    return to_f32(save(model, tmp_path_factory.mktemp("real")))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Rows on which rounding rules differ: ties, zeros of both signs, and tiny scales."""
    model = tiny_model("llama", **SHAPE)
    rng = np.random.default_rng(0)
    width = SHAPE["hidden_size"]
    rows = [rng.integers(-top, top + 1, width) / 4 for top in (1, 2, 8, 16, 30, 62, 127, 254)]
    rows += [rng.normal(size=width) * 10.0**power for power in range(-37, 4)]
    choices = [[0, -0.0], [0, -0.0, 1], [0, -0.0, -1], [3], [-3], [0.124999993, 0.01]]
    rows += [rng.choice(values, width) for values in choices]
    model.model.layers[0].mlp.up_proj.weight.data[: len(rows)] = torch.tensor(np.array(rows))
    return to_f32(save(model, tmp_path_factory.mktemp("awkward")))


@pytest.fixture(scope="module")
def matrix(real):
    text, path = real.with_name("text.txt"), real.with_name("imatrix.gguf")
    text.write_text(TEXT * 8)
    tool("llama-imatrix", "-m", real, "-f", text, "-o", path, "-c", 128, "--no-ppl")
    return path


def layer_matrices(path):
    tensors = GGUFReader(path).tensors
    return {t.name: t for t in tensors if t.name.startswith("blk.") and len(t.shape) == 2}


def options(matrix):
    return ["--pure", *(["--imatrix", matrix] if matrix else [])]


@functools.cache
def ours(source, name, matrix=None, simd=""):
    path = source.with_name(f"ours-{name}-{bool(matrix)}-{simd}.gguf")
    environment = os.environ | {"HF2GGUF_SIMD": simd}
    convert("quantize", PRESETS.get(name, name), source, path, *options(matrix), env=environment)
    assert {tensor.tensor_type.name for tensor in layer_matrices(path).values()} == {name}
    return path


@functools.cache
def theirs(source, name, matrix=None):
    path = source.with_name(f"theirs-{name}-{bool(matrix)}.gguf")
    tool("llama-quantize", *options(matrix), source, path, PRESETS.get(name, name))
    assert {tensor.tensor_type.name for tensor in layer_matrices(path).values()} == {name}
    return path


def decoded_by_ggml(path):
    """Each call writes over the last one's file, to spare the disk."""
    decoded = path.with_name("ggml-f32.gguf")
    tool("llama-quantize", "--allow-requantize", path, decoded, "F32")
    return decoded


def assert_same_bytes(found, wanted):
    found, wanted = layer_matrices(found), layer_matrices(wanted)
    assert len(wanted) == 7 * len(SOURCE_LAYERS)
    different = [
        name for name in wanted if found[name].data.tobytes() != wanted[name].data.tobytes()
    ]
    assert not different


def magnitude_weights(name, values, with_matrix):
    """The factor by which ggml's own search for the type favours large weights."""

    def mean_square(length):
        means = np.square(values).reshape(-1, length).mean(axis=1)
        return means.repeat(length).reshape(values.shape)

    if not with_matrix:
        if name in ("Q4_K", "Q5_K"):
            return np.sqrt(mean_square(32)) + np.abs(values)
        return np.abs(values) if name == "Q2_K" else np.square(values)
    if name == "Q6_K":
        return 1
    if name in SEARCHED_WITH_MATRIX:
        spread = mean_square(values.shape[1])
    else:
        spread = mean_square(32 if name == "IQ4_NL" else 256) * (1 if name == "Q2_K" else 2)
    return np.sqrt(spread + np.square(values))


def errors(source, quantized, name, matrix):
    """For each tensor, the squared error without ggml's weighting by magnitude and with it."""
    restored = layer_matrices(decoded_by_ggml(quantized))
    sums = {tensor.name: tensor.data for tensor in GGUFReader(matrix).tensors} if matrix else {}
    found = []
    for key, tensor in layer_matrices(source).items():
        values = tensor.data.astype(np.float64)
        squares = np.square(restored[key].data - values) * (sums[f"{key}.in_sum2"] if matrix else 1)
        weighted = squares * magnitude_weights(name, values, bool(matrix))
        found.append([squares.sum(), weighted.sum()])
    return np.array(found)


def assert_no_more_error(source, name, matrix):
    found = errors(source, ours(source, name, matrix), name, matrix)
    ratios = found / errors(source, theirs(source, name, matrix), name, matrix)
    print(f"{name}: mean {ratios.mean(axis=0).round(3)}, worst {ratios.max(axis=0).round(3)}")
    assert ratios.max() <= 1


@pytest.mark.parametrize("name", NOT_SEARCHED)
def test_types_with_no_search_have_llama_quantizes_bytes(real, awkward, name):
    for source in (real, awkward):
        assert_same_bytes(ours(source, name), theirs(source, name))


@pytest.mark.parametrize("name", SEARCHED)
def test_searched_types_have_no_more_error_in_any_tensor(real, name):
    assert_no_more_error(real, name, None)


@pytest.mark.parametrize("name", SEARCHED_WITH_MATRIX + SEARCHED)
def test_nor_have_they_with_an_importance_matrix(real, matrix, name):
    assert_no_more_error(real, name, matrix)


@pytest.mark.parametrize("name", NOT_SEARCHED + SEARCHED)
def test_our_decoder_agrees_with_ggmls(real, name):
    quantized = theirs(real, name)
    decoded = quantized.with_name("our-f32.gguf")
    decoded.unlink(missing_ok=True)
    convert("quantize", "F32", quantized, decoded, "--allow-requantize")
    assert_same_bytes(decoded, decoded_by_ggml(quantized))


@pytest.mark.parametrize("name", ["Q4_1", "Q2_K", "Q3_K", "Q4_K", "IQ4_XS"])
def test_every_instruction_set_writes_the_same_bytes(real, matrix, name):
    for simd in ("avx2", "baseline"):
        assert_same_bytes(ours(real, name, matrix, simd), ours(real, name, matrix))
