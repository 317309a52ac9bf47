"""Already-quantized models give the weights that their makers' libraries unpack."""

import numpy as np
import packers
import pytest
import torch
from cases.experts import GPT_OSS
from gguf import GGUFReader
from judges import MAX_LOGIT_ERROR, convert
from models import edit_config, logit_error, save, set_tensors, tiny_model, to_f32
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

# These libraries unpack in another order, or round to bf16. The rest must match exactly.
TOLERANCES = {"bnb-": 1e-6, "ct-nvfp4": 2**-8}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    packers.write_cases(folder, packers.CASES)
    return folder


def weights(gguf):
    return {tensor.name: tensor.data for tensor in GGUFReader(gguf).tensors}


@pytest.mark.parametrize("case", packers.CASES)
def test_weights_are_those_that_the_maker_unpacks(case, models):
    gguf = models / case / "packed.gguf"
    done = convert("--model", models / case / "packed", gguf, "--outtype", "f32")
    assert "7 weights were already quantized" in done.stderr
    found, wanted = weights(gguf), weights(to_f32(models / case / "plain"))
    assert found.keys() == wanted.keys()
    tolerance = next((t for start, t in TOLERANCES.items() if case.startswith(start)), 0)
    for name, values in wanted.items():
        assert values.std() > 0
        np.testing.assert_allclose(found[name], values, rtol=tolerance, atol=0, err_msg=name)


@pytest.mark.parametrize("block", [(32, 32), (1, 96)])
def test_a_stack_of_experts(block, tmp_path):
    name = "model.layers.0.mlp.experts.down_proj"
    folder = save(tiny_model("gpt_oss", **GPT_OSS | {"hidden_size": 96}), tmp_path)
    shape = load_file(folder / "model.safetensors")[name].shape
    codes = torch.randn(shape).to(torch.float8_e4m3fn)
    scales = torch.rand(shape[0], shape[1] // block[0], shape[2] // block[1])
    plain = Fp8Dequantize(None)._dequantize_one(codes, scales)
    set_tensors(folder, {name: plain})
    wanted = to_f32(folder).read_bytes()
    set_tensors(folder, {name: codes, f"{name}_scale_inv": scales})
    edit_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    assert to_f32(folder).read_bytes() == wanted


def test_a_decoded_model_runs_as_its_source_does(models):
    folder = models / "gptq-4-act-order"
    model = AutoModelForCausalLM.from_pretrained(folder / "plain", dtype=torch.float32)
    assert logit_error(model, to_f32(folder / "packed")) < MAX_LOGIT_ERROR
