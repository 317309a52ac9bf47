"""Packs a tiny model with each scheme's own library, which then unpacks it again.

`write_cases` runs this file as a program, with the libraries of packers.txt on its path.
"""

import importlib
import json
import os
import shutil
import sys
import types
from functools import partial
from pathlib import Path

import torch
from judges import TOOLS, run
from models import edit_config, save, tiny_model
from safetensors.torch import load_file, save_file

PACKERS = TOOLS.parent / "packers"
# More than 256 outputs, and not a multiple of 128.
SIZES = {"hidden_size": 128, "intermediate_size": 320, "num_hidden_layers": 1}


def skip_initializers(*packages):
    """These import every model class and GPU kernel, some for versions of transformers long gone."""
    for name in packages:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(PACKERS.joinpath(*name.split(".")))]


def linear(weight):
    layer = torch.nn.Linear(*reversed(weight.shape), bias=False)
    layer.weight.data = weight.clone()
    return layer


def integer_grid(weight, bits, groups):
    """Scales and zeros, as [outputs, groups], and the weight rounded to them. No zero is 0, which
    AutoGPTQ cannot pack."""
    scales = (torch.rand(len(weight), int(groups.max()) + 1) + 0.5) * 0.5 / 2**bits
    scales, zeros = scales.half().float(), torch.randint(1, 2**bits, scales.shape).float()
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**bits - 1)
    return scales, zeros, (codes - zeros[:, groups]) * scales[:, groups]


def gptq(weight, module, bits, group_size, reorder=False):
    outputs, inputs = weight.shape
    groups = torch.arange(inputs) // (inputs if group_size == -1 else group_size)
    groups = groups[torch.randperm(inputs)] if reorder else groups
    scales, zeros, weight = integer_grid(weight, bits, groups)
    is_original = module.startswith("auto_gptq")
    layer = importlib.import_module(module).QuantLinear(
        bits, group_size, inputs, outputs, is_original
    )
    layer.device = "cpu"
    layer.pack(linear(weight), scales, zeros, groups.int() if is_original else None)
    layer.scales = layer.scales.half()
    parts = {name: part.clone() for name, part in layer.state_dict().items()}
    layer.scales = layer.scales.float()
    return parts, layer(torch.eye(inputs)).T


AUTO_GPTQ = "auto_gptq.nn_modules.qlinear.qlinear_cuda"
ROUND_V1, ROUND_V2 = (f"auto_round_extension.torch.qlinear_torch{end}" for end in ["_zp", ""])


def gptq_of_any_bits(weight):
    """Among them are zero points that wrap around, which AutoGPTQ reads but cannot pack."""
    from auto_gptq.nn_modules.qlinear.qlinear_cuda_old import QuantLinear

    outputs, inputs = weight.shape
    layer = QuantLinear(4, 32, inputs, outputs, False, weight_dtype=torch.float32)
    layer.qweight.random_(-(2**31), 2**31)
    layer.qzeros.random_(-(2**31), 2**31)
    layer.scales.uniform_(0.01, 0.02)
    return layer.state_dict(), layer(torch.eye(inputs)).T


def awq(weight, version):
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.modules.linear.gemv import WQLinear_GEMV
    from awq.utils.packing_utils import dequantize_gemm

    scales, zeros, weight = integer_grid(weight, 4, torch.arange(weight.shape[1]) // 32)
    gemm = WQLinear_GEMM.from_linear(linear(weight), 4, 32, False, scales.T, zeros.T)
    # Only a GPU kernel reads GEMV, so its values are those of the same codes packed as GEMM.
    gemv = WQLinear_GEMV.from_linear(linear(weight), 4, 32, False, scales, zeros)
    plain = dequantize_gemm(gemm.qweight, gemm.qzeros, gemm.scales.float(), 4, 32).T
    return {"gemm": gemm, "gemv": gemv}[version].state_dict(), plain


def bnb_4bit(weight, **options):
    from bitsandbytes.backends.default.ops import _dequantize_4bit_compute
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    codes, state = quantize_4bit(weight, **options)
    parts = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    plain = dequantize_4bit(codes, state)
    if weight.shape[1] % state.blocksize:
        # The CPU kernel takes the wrong scale for a block that runs into the next row.
        blocks = state.absmax, state.code, state.blocksize
        plain = _dequantize_4bit_compute(codes.flatten(), *blocks, weight.shape, weight.dtype)
    return {"weight": codes, **parts}, plain


def bnb_8bit(weight):
    from bitsandbytes.functional import int8_vectorwise_dequant
    from bitsandbytes.nn import Linear8bitLt

    layer = Linear8bitLt(*reversed(weight.shape), bias=False, has_fp16_weights=False)
    layer.load_state_dict({"weight": weight})
    parts = layer.to("cpu").state_dict()
    return parts, int8_vectorwise_dequant(parts["weight"], parts["SCB"])


def compressed(weight, format, **settings):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args = QuantizationArgs(**settings)
    rows, columns = weight.shape
    block = args.block_structure or [1, args.group_size or columns]
    block = [rows, columns] if args.strategy == "tensor" else block
    low, high = (
        sign * torch.nn.functional.max_pool2d(sign * weight[None], block, ceil_mode=True)[0]
        for sign in [-1, 1]
    )
    low, high = (bound.flatten() if args.strategy == "tensor" else bound for bound in [low, high])
    parts = {"weight": weight, "input_scale": torch.ones(1)}
    if args.strategy == "tensor_group":
        parts["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    overall = parts.get("weight_global_scale")
    parts["weight_scale"], parts["weight_zero_point"] = calculate_qparams(low, high, args, overall)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(format)
    parts = compressor.compress(parts, scheme)
    return parts, compressor.decompress(parts, scheme)["weight"]


def compressed_case(format, **settings):
    group = {"targets": ["Linear"], "weights": json.loads(json.dumps(settings, default=str))}
    config = {"quant_method": "compressed-tensors", "format": format}
    return partial(compressed, format=format, **settings), config | {"config_groups": {"0": group}}


def transformers_fp8(weight, block, dtype=torch.float8_e4m3fn, scale_type=torch.float32):
    """Random bytes, so that every finite code occurs."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    rows, columns = weight.shape
    codes = torch.randint(256, (rows, columns // (2 if dtype == torch.int8 else 1))).byte()
    codes = torch.where(codes.view(dtype).float().isfinite(), codes, 0).view(dtype)
    grid = (rows // block[0], columns // block[1]) if block else ()
    if scale_type == torch.float32:
        scales = (torch.rand(grid) + 0.5) / 1000
    else:
        scales = torch.randint(112, 120, grid).byte().view(scale_type)
    plain = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, "weight_scale_inv": scales, "activation_scale": torch.ones(())}, plain


def deepseek_fp8(weight):
    """With blocks cut short at the edges, which transformers' dequantizer refuses."""
    settings = {"type": "float", "strategy": "block", "block_structure": [128, 128]}
    parts, plain = compressed(weight, "float-quantized", **settings)
    return {"weight": parts["weight"], "weight_scale_inv": parts["weight_scale"]}, plain


def fbgemm_fp8(weight):
    """FBGEMM needs a GPU, so this is the product that transformers asks of torch instead."""
    scales = weight.abs().amax(1, keepdim=True) / 448
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scales}, codes.float() * scales


def modelopt(weight, algorithm):
    from modelopt.torch.quantization import qtensor

    if algorithm == "NVFP4":
        packed, scales, overall = qtensor.NVFP4QTensor.quantize(weight, 16)
        plain = packed.dequantize(scale=scales, double_scale=overall, block_sizes={-1: 16})
        parts = {"weight_scale": scales, "weight_scale_2": overall}
    elif algorithm == "MXFP4":
        packed, scales = qtensor.MXFP4QTensor.quantize(weight, 32)
        plain = packed.dequantize(scale=scales, block_sizes={-1: 32})
        parts = {"weight_scale": scales.reshape(len(weight), -1)}
    elif algorithm == "MXFP8":
        packed, scales = qtensor.MXFP8QTensor.quantize(weight)
        parts, plain = {"weight_scale": scales}, packed.dequantize(scale=scales)
    else:
        sizes = {-1: 128, -2: 128} if algorithm == "FP8_PB_WO" else None
        axis = 0 if algorithm == "FP8_PER_CHANNEL_PER_TOKEN" else None
        packed, scales = qtensor.FP8QTensor.quantize(weight, axis=axis, block_sizes=sizes)
        plain = packed.dequantize(scale=scales, block_sizes=sizes)
        parts = {"weight_scale": scales[:, None, :, None] if sizes else scales.squeeze()}
    return {"weight": packed._quantized_data, "input_scale": torch.ones(()), **parts}, plain


def gptq_case(module, bits, group_size, reorder=False, **settings):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "desc_act": reorder}
    pack = partial(gptq, module=module, bits=bits, group_size=group_size, reorder=reorder)
    return pack, config | settings


def fp8_case(block, **options):
    config = {"quant_method": "fp8", "weight_block_size": block}
    return partial(transformers_fp8, block=block, **options), config


def bnb_case(**options):
    return partial(bnb_4bit, **options), {"quant_method": "bitsandbytes"}


def modelopt_case(algorithm):
    config = {"quant_method": "modelopt", "quant_algo": algorithm}
    return partial(modelopt, algorithm=algorithm), config


ROUND = {"quant_method": "auto-round"}
GROUPS = {"strategy": "group", "group_size": 32}
MX = {"type": "float", "scale_dtype": torch.uint8, **GROUPS}
NV = {"type": "float", "strategy": "tensor_group", "scale_dtype": torch.float8_e4m3fn}
CASES = {
    **{f"gptq-{bits}": gptq_case(AUTO_GPTQ, bits, 32) for bits in [2, 3, 4, 8]},
    **{f"gptq-{bits}-act-order": gptq_case(AUTO_GPTQ, bits, 128, True) for bits in [3, 4]},
    "gptq-whole-rows": gptq_case(AUTO_GPTQ, 4, -1),
    "gptq-any-bits": (gptq_of_any_bits, {"quant_method": "gptq"}),
    "gptq-v2": gptq_case(ROUND_V2, 4, 64, checkpoint_format="gptq_v2"),
    "auto-round-v1": gptq_case(ROUND_V1, 4, 32, **ROUND, packing_format="auto_round:auto_gptq"),
    "auto-round-v2": gptq_case(ROUND_V2, 3, 32, **ROUND, packing_format="auto_round"),
    **{
        f"awq-{version}": (
            partial(awq, version=version),
            {"quant_method": "awq", "bits": 4, "group_size": 32, "version": version},
        )
        for version in ["gemm", "gemv"]
    },
    "bnb-nf4": bnb_case(quant_type="nf4"),
    "bnb-fp4": bnb_case(quant_type="fp4", blocksize=256),
    "bnb-nf4-double": bnb_case(quant_type="nf4", compress_statistics=True),
    "bnb-fp4-double": bnb_case(quant_type="fp4", compress_statistics=True),
    "bnb-nf4-in-bf16": bnb_case(quant_type="nf4", quant_storage=torch.bfloat16),
    "bnb-int8": (bnb_8bit, {"quant_method": "bitsandbytes"}),
    **{
        f"ct-pack-{bits}{'' if symmetric else '-zeros'}": compressed_case(
            "pack-quantized", num_bits=bits, symmetric=symmetric, **GROUPS
        )
        for bits in [2, 3, 4, 8]
        for symmetric in [True, False]
    },
    "ct-pack-channel": compressed_case("pack-quantized", strategy="channel", symmetric=False),
    "ct-pack-tensor": compressed_case("pack-quantized", strategy="tensor", symmetric=False),
    "ct-int-channel": compressed_case("int-quantized", strategy="channel"),
    "ct-naive-zeros": compressed_case("naive-quantized", symmetric=False, **GROUPS),
    "ct-fp8-tensor": compressed_case("float-quantized", type="float", strategy="tensor"),
    "ct-fp8-channel": compressed_case("float-quantized", type="float", strategy="channel"),
    "ct-fp8-block": compressed_case(
        "float-quantized", type="float", strategy="block", block_structure=[48, 128]
    ),
    "ct-mxfp8": compressed_case("mxfp8-quantized", num_bits=8, **MX),
    "ct-mxfp4": compressed_case("mxfp4-pack-quantized", num_bits=4, **MX),
    "ct-nvfp4": compressed_case("nvfp4-pack-quantized", num_bits=4, group_size=16, **NV),
    "fp8-tensor": fp8_case(None),
    "fp8-block": fp8_case([32, 64]),
    "fp8-e5m2": fp8_case([32, 64], dtype=torch.float8_e5m2),
    "fp8-e8m0": fp8_case([32, 64], scale_type=torch.float8_e8m0fnu),
    "fp8-byte-scales": fp8_case([1, 32], scale_type=torch.uint8),
    "fp8-with-fp4": fp8_case([1, 32], dtype=torch.int8, scale_type=torch.float8_e8m0fnu),
    "fp8-deepseek": (deepseek_fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "fp8-fbgemm": (fbgemm_fp8, {"quant_method": "fbgemm_fp8"}),
    **{
        f"modelopt-{algorithm}": modelopt_case(algorithm)
        for algorithm in [
            "FP8",
            "FP8_PER_CHANNEL_PER_TOKEN",
            "FP8_PB_WO",
            "MXFP8",
            "MXFP4",
            "NVFP4",
        ]
    },
}


def write_cases(root: Path, cases):
    """Writes CASE/packed, and CASE/plain with the weights as the library reads them, in f32."""
    path = {"PYTHONPATH": str(PACKERS), "TORCHDYNAMO_DISABLE": "1"}
    run([sys.executable, __file__, root, *cases], env=os.environ | path)


def write(base: Path, folder: Path, tensors):
    shutil.copytree(base, folder)
    tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")


@torch.no_grad()
def main(root: Path, cases):
    base = save(tiny_model("llama", **SIZES), root / "base")
    skip_initializers("auto_gptq", "auto_gptq.nn_modules", "awq", "awq.modules.linear")
    skip_initializers("auto_round", "auto_round.utils")
    sys.modules["auto_round.utils"].get_packing_device = lambda _: "cpu"
    skip_initializers("modelopt.torch", "modelopt.torch.quantization")
    skip_initializers("modelopt.torch.quantization.backends")
    for case in cases:
        pack, config = CASES[case]
        torch.manual_seed(0)
        plain = load_file(base / "model.safetensors")
        packed = dict(plain)
        for name in [name for name in plain if name.endswith("_proj.weight")]:
            parts, plain[name] = pack(packed.pop(name))
            packed |= {name.removesuffix("weight") + part: parts[part] for part in parts}
        write(base, root / case / "plain", plain)
        write(base, root / case / "packed", packed)
        edit_config(root / case / "packed", quantization_config=config)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
