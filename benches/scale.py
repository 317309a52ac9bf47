"""Converts a small and a large generated mixture of 128 experts, and compares time and memory.

Both are read from the disk, not from the page cache, which could hold only the small one.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import measures
import torch
from judges import BINARY
from models import save_tokenizer
from safetensors.torch import save_file

HIDDEN, EXPERT, EXPERTS, HEAD, VOCABULARY = 2048, 640, 128, 128, 320


def layer_shapes() -> dict[str, tuple[int, ...]]:
    """A layer of Qwen3 MoE, of about 1 GB in bf16."""
    shapes: dict[str, tuple[int, ...]] = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        "self_attn.q_norm": (HEAD,),
        "self_attn.k_norm": (HEAD,),
        "mlp.gate": (EXPERTS, HIDDEN),
    }
    shapes |= {f"self_attn.{part}_proj": (HIDDEN, HIDDEN) for part in "qkvo"}
    for expert in range(EXPERTS):
        shapes[f"mlp.experts.{expert}.gate_proj"] = (EXPERT, HIDDEN)
        shapes[f"mlp.experts.{expert}.up_proj"] = (EXPERT, HIDDEN)
        shapes[f"mlp.experts.{expert}.down_proj"] = (HIDDEN, EXPERT)
    return shapes


def generate(folder: Path, layers: int) -> None:
    def random(shapes: dict[str, tuple[int, ...]]) -> dict[str, torch.Tensor]:
        return {name: (torch.randn(shape) * 0.02).bfloat16() for name, shape in shapes.items()}

    folder.mkdir(parents=True)
    torch.manual_seed(0)
    ends = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}
    save_file(random(ends), folder / "model-ends.safetensors")
    weights = random(layer_shapes())
    for layer in range(layers):
        named = {f"model.layers.{layer}.{name}.weight": tensor for name, tensor in weights.items()}
        save_file(named, folder / f"model-{layer:05}.safetensors")
    config = {
        "model_type": "qwen3_moe",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "moe_intermediate_size": EXPERT,
        "num_experts": EXPERTS,
        "num_hidden_layers": layers,
        "num_attention_heads": HIDDEN // HEAD,
        "num_key_value_heads": HIDDEN // HEAD,
        "norm_topk_prob": True,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    save_tokenizer(folder)


def evict(paths: list[Path]) -> None:
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_seconds(shards: list[Path], output: Path) -> float:
    """The same reading and writing, in order and with no work between."""
    share = output.stat().st_size / sum(shard.stat().st_size for shard in shards)
    output.unlink()
    evict(shards)
    started, buffer = time.perf_counter(), memoryview(bytearray(1 << 22))
    with output.open("wb", buffering=0) as copy:
        for shard in shards:
            with shard.open("rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    copy.write(buffer[: int(count * share)])
        os.fdatasync(copy.fileno())
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder with 30 GB free")
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 20], help="of 1 GB each")
    options = parser.parse_args()
    print("| Weights | Time | Throughput | Peak memory | The disk alone |\n" + "|---" * 5 + "|")
    for layers in options.layers:
        folder = options.work / f"experts-{layers}"
        generate(folder, layers)
        shards, output = list(folder.glob("*.safetensors")), folder / "out.gguf"
        evict(shards)
        command = [BINARY, "--model", folder, output, "--outtype", "Q4_K_M"]
        timing = measures.timed(command, [], output)
        gigabytes = sum(shard.stat().st_size for shard in shards) / 1e9
        rate = 1000 * gigabytes / timing.seconds
        cells = f"{gigabytes:.1f} GB | {timing.seconds:.1f} s | {rate:.0f} MB/s"
        disk = disk_seconds(shards, output)
        print(f"| {cells} | {timing.peak_mib:.0f} MiB | {disk:.1f} s |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
