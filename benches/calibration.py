"""Compares --calibrate with llama-imatrix and llama-quantize, on the same tokens and tensor types.

Prints Markdown tables. Files and timings stay in the work folder, so that a stopped run can go on;
delete its JSON files to time again.
"""

import argparse
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import measures
from judges import BINARY, TOOLS, convert
from measures import Timing, once


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="a folder for the files")
    add("calibration", type=Path, help="the text to calibrate on")
    add("texts", type=Path, nargs="*", help="the texts to measure KL divergence on")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a Hub id")
    add("--presets", nargs="+", default=["Q4_K_M"])
    add("--chunks", type=int, default=32, help="of the calibration text")
    add("--text-chunks", type=int, default=8, help="of each other text")
    add("--threads", type=int, default=os.cpu_count())
    add("--built-in", action="store_true", help="add a run on the built-in text")
    add("--target-size", action="store_true", help="add a file of the first preset's size")
    return parser.parse_args()


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.work: Path = options.work
        self.work.mkdir(parents=True, exist_ok=True)
        self.source = once(
            self.work / "f16.gguf",
            lambda path: convert("--model", options.model, path, "--outtype", "f16"),
        )
        self.timings: dict[str, Timing] = {}
        self.files: dict[str, Path] = {}

    def step(self, title: str, command: Sequence[object], output: Path) -> None:
        def record(path: Path) -> None:
            path.write_text(json.dumps(asdict(measures.timed(command, [self.source], output))))

        saved = once(output.with_suffix(".json"), record)
        self.timings[title] = Timing(**json.loads(saved.read_text()))

    def run_peer(self) -> None:
        options, matrix = self.options, self.work / "imatrix.gguf"
        gather = [TOOLS / "bin/llama-imatrix", "-m", self.source, "-f", options.calibration]
        gather += ["--chunks", options.chunks, "--no-ppl", "-t", options.threads, "-o", matrix]
        self.step("llama-imatrix", gather, matrix)
        for preset in options.presets:
            title, output = f"llama-quantize {preset}", self.work / f"theirs-{preset}.gguf"
            quantize = [TOOLS / "bin/llama-quantize", "--imatrix", matrix, self.source, output]
            self.step(title, [*quantize, preset, options.threads], output)
            self.files[title] = output

    def run_own(self, title: str, name: str, presets: list[str], *arguments: object) -> list[Path]:
        """Writes all the presets in one run, as the peer makes one matrix for all."""
        options, output = self.options, self.work / f"{name}.gguf"
        command = [BINARY, "--model", options.model, output, *arguments]
        command += ["--outtype", ",".join(presets)] if presets else []
        self.step(
            title, [*command, "--chunks", options.chunks, "--threads", options.threads], output
        )
        return [output.with_stem(f"{name}-{p}") for p in presets] if presets[1:] else [output]

    def run_all(self) -> None:
        options, presets = self.options, self.options.presets
        calibrate = ["--calibrate", options.calibration]
        self.run_peer()
        ours = self.run_own("--calibrate", "ours", presets, *calibrate)
        for preset, file in zip(presets, ours, strict=True):
            assert types(file) == types(self.files[f"llama-quantize {preset}"])
            self.files[f"--calibrate {preset}"] = file
        if options.built_in:
            files = self.run_own("built-in text", "built-in", presets, "--calibrate")
            self.files |= {f"built-in text {p}": f for p, f in zip(presets, files, strict=True)}
        if options.target_size:
            size = ["--target-size", ours[0].stat().st_size]
            [file] = self.run_own("--target-size", "target", [], *size, *calibrate)
            self.files["--target-size"] = file

    def divergence(self, file: Path, text: Path) -> str:
        logits = measures.logits(self.source, text, self.options.text_chunks)
        return measures.divergence(file, logits)


def types(path: Path) -> dict[str, int]:
    return {name: tensor.tensor_type for name, tensor in measures.tensors(path).items()}


def main() -> None:
    options = parse_arguments()
    benchmark = Benchmark(options)
    benchmark.run_all()
    measures.print_table(
        {"Step": title, "Time": f"{timing.seconds:.0f} s", "Memory": f"{timing.peak_mib:.0f} MiB"}
        for title, timing in benchmark.timings.items()
    )
    print()
    measures.print_table(
        {"File": title, "Bytes": str(file.stat().st_size)}
        | {text.stem: benchmark.divergence(file, text) for text in options.texts}
        for title, file in benchmark.files.items()
    )


if __name__ == "__main__":
    main()
