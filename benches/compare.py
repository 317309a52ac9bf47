"""Times hf2gguf and llama-quantize side by side, and judges both results with llama.cpp.

Prints a Markdown table. A run without `speed` reuses the peer's files in the work folder.
"""

import argparse
import os
import statistics
from pathlib import Path

import measures
from judges import BINARY, NEED_MATRIX, TOOLS, convert, hub_model, inspect, run, tool
from measures import Timing, once

USE_MATRIX = [
    "Q6_K",
    "Q5_K_M",
    "Q5_K_S",
    "Q5_1",
    "Q5_0",
    "Q4_K_M",
    "Q4_K_S",
    "Q4_1",
    "Q4_0",
    "IQ4_NL",
    "IQ4_XS",
    "Q3_K_L",
    "Q3_K_M",
    "Q3_K_S",
    "Q2_K",
    "IQ3_M",
    "IQ3_S",
]
IGNORE_MATRIX = ["Q8_0", "MXFP4_MOE", "TQ2_0", "TQ1_0", "Q1_0"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="a folder for the files")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a folder or a Hub id")
    add("--layers", type=int, help="keep only the first layers")
    add("--presets", nargs="+", default=["Q4_K_M"], help="or `all`")
    add("--from-gguf", action="store_true", help="start from the bf16 file too, not the folder")
    add("--calibration", type=Path, help="text for an importance matrix; adds runs that use it")
    add("--text", type=Path, help="text to measure KL divergence on")
    add("--chunks", type=int, default=8, help="of 512 tokens, for both texts")
    add("--threads", type=int, default=os.cpu_count())
    add("--repeats", type=int, default=3, help="of our own run, of which the median counts")
    add("--measure", nargs="+", default=["speed", "error"], choices=["speed", "error", "kl"])
    return parser.parse_args()


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.work: Path = options.work
        self.work.mkdir(parents=True, exist_ok=True)
        is_folder = Path(options.model).is_dir()
        self.folder = Path(options.model) if is_folder else hub_model(options.model)
        self.source = once(self.work / "bf16.gguf", self.write_source)

    def write_source(self, path: Path) -> None:
        convert("--model", self.folder, path, "--outtype", "bf16")
        if self.options.layers:
            keys = inspect(path)["metadata"]
            layers = range(self.options.layers, keys[keys["general.architecture"] + ".block_count"])
            shorter = path.with_name("shorter.gguf")
            convert("quantize", "COPY", path, shorter, "--prune-layers", ",".join(map(str, layers)))
            shorter.replace(path)

    def matrix(self) -> Path:
        arguments = ["-f", self.options.calibration, "--chunks", self.options.chunks, "--no-ppl"]
        return once(
            self.work / "imatrix.gguf",
            lambda path: tool("llama-imatrix", "-m", self.source, "-o", path, *arguments),
        )

    def row(self, preset: str, with_matrix: bool) -> dict[str, str]:
        options = self.options
        name = preset + ("-matrix" if with_matrix else "")
        ours, theirs = (self.work / f"{who}-{name}.gguf" for who in ("ours", "theirs"))
        flags: list[object] = ["--imatrix", self.matrix()] if with_matrix else []
        row = {"Preset": preset, "Matrix": "yes" if with_matrix else "no"}

        peer = [TOOLS / "bin/llama-quantize", *flags, self.source]
        own = [BINARY, "quantize", preset, self.source, ours]
        inputs = [self.source]
        if not (options.from_gguf or options.layers):
            own = [BINARY, "--model", self.folder, ours, "--outtype", preset]
            inputs = list(self.folder.glob("*.safetensors"))
        own += [*flags, "--threads", options.threads]

        if "speed" in options.measure:
            slow = measures.timed([*peer, theirs, preset, options.threads], [self.source], theirs)
            fast = [measures.timed(own, inputs, ours) for _ in range(options.repeats)]
            row |= speeds(fast, slow)
        else:
            once(theirs, lambda path: run([*peer, path, preset, options.threads]))
            run(own)
        if "error" in options.measure:
            row |= self.errors(ours, theirs, with_matrix)
        if "kl" in options.measure:
            row |= self.divergences(ours, theirs)
        return row

    def errors(self, ours: Path, theirs: Path, with_matrix: bool) -> dict[str, str]:
        source = measures.tensors(self.source)
        matrix = measures.tensors(self.matrix()) if with_matrix else {}
        own, peer = measures.tensors(ours), measures.tensors(theirs)
        same_types = all(own[name].tensor_type == peer[name].tensor_type for name in source)
        errors = [measures.squared_error(file, source, matrix) for file in (own, peer)]
        return {
            "Same types": "yes" if same_types else "NO",
            "Squared error": f"{errors[0] / errors[1]:.3f}",
        }

    def divergences(self, ours: Path, theirs: Path) -> dict[str, str]:
        logits = measures.logits(self.source, self.options.text, self.options.chunks)
        return {
            "Size": f"{ours.stat().st_size / 1e6:.0f} MB",
            "KL, llama-quantize": measures.divergence(theirs, logits),
            "KL, hf2gguf": measures.divergence(ours, logits),
        }


def speeds(own: list[Timing], peer: Timing) -> dict[str, str]:
    seconds = statistics.median(timing.seconds for timing in own)
    return {
        "llama-quantize": f"{peer.seconds:.1f} s, {peer.peak_mib:.0f} MiB",
        "hf2gguf": f"{seconds:.2f} s, {max(timing.peak_mib for timing in own):.0f} MiB",
        "Times faster": f"{peer.seconds / seconds:.1f}",
    }


def main() -> None:
    options = parse_arguments()
    benchmark = Benchmark(options)
    everything = IGNORE_MATRIX + USE_MATRIX + NEED_MATRIX
    cases = []
    for preset in everything if options.presets == ["all"] else options.presets:
        if preset not in NEED_MATRIX:
            cases.append((preset, False))
        if options.calibration and preset not in IGNORE_MATRIX:
            cases.append((preset, True))
    measures.print_table(benchmark.row(*case) for case in cases)


if __name__ == "__main__":
    main()
