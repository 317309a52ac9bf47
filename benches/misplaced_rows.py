"""Checks that `verify` passes right files of a real model, and catches swapped rows in them.

For each preset it takes our file and llama-quantize's, with and without an importance matrix, and
a calibrated one. Each must pass. Then it swaps one seeded pair of rows in each of 20 matrices, and
counts the matrices that `verify` names. Prints a Markdown table, and exits with 1 on a fault.
llama-quantize's files stay in the work folder, so that a second run is quick.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import measures
from builtin_text import save_builtin_text
from compare import IGNORE_MATRIX, USE_MATRIX
from judges import BINARY, NEED_MATRIX, convert, hub_model, inspect, tool
from measures import once

PAIRS = 20
FLOATS = ["F32", "F16", "BF16"]
PRESETS = FLOATS + IGNORE_MATRIX + USE_MATRIX + NEED_MATRIX
MAKERS = ["ours", "ours-matrix", "ours-calibrated", "theirs", "theirs-matrix"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="a folder for the files")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a folder or a Hub id")
    add("--presets", nargs="+", default=PRESETS)
    add("--makers", nargs="+", default=MAKERS, choices=MAKERS)
    add("--calibration", type=Path, help="the built-in text by default")
    add("--chunks", type=int, default=2, help="of 512 tokens; few make the noisiest files")
    add("--threads", type=int, default=os.cpu_count())
    return parser.parse_args()


def applies(maker: str, preset: str) -> bool:
    if maker in ("ours", "theirs"):
        return preset not in NEED_MATRIX
    return preset not in FLOATS + IGNORE_MATRIX


def swap_rows(path: Path, seed: str) -> None:
    """One pair in each of `PAIRS` matrices. The types take turns, so that each is tried."""
    chance = random.Random(seed)
    matrices = [tensor for tensor in inspect(path)["tensors"] if len(tensor["shape"]) == 2]
    chance.shuffle(matrices)
    types = [matrix["type"] for matrix in matrices]
    order = sorted(range(len(matrices)), key=lambda index: types[:index].count(types[index]))
    assert len(matrices) >= PAIRS
    with path.open("r+b") as file:
        for matrix in (matrices[index] for index in order[:PAIRS]):
            size = matrix["bytes"] // matrix["shape"][1]
            rows = chance.sample(range(matrix["shape"][1]), 2)
            places = [matrix["offset"] + row * size for row in rows]
            contents = [os.pread(file.fileno(), size, place) for place in places]
            for place, content in zip(places, reversed(contents), strict=True):
                os.pwrite(file.fileno(), content, place)


def count_tensors(failure: str) -> int:
    """A message names the first few, and counts the rest."""
    rest = re.search(r" and (\d+) more$", failure)
    return failure.count(".weight") + (int(rest[1]) if rest else 0)


class Sweep:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.work: Path = options.work
        self.work.mkdir(parents=True, exist_ok=True)
        self.folder = options.model if Path(options.model).is_dir() else hub_model(options.model)
        self.source = once(
            self.work / "bf16.gguf",
            lambda path: convert("--model", self.folder, path, "--outtype", "bf16"),
        )
        if not options.calibration:
            options.calibration = save_builtin_text(self.source, self.work / "built-in.txt")
        self.faults = 0

    def matrix(self) -> Path:
        options = self.options
        arguments = ["-f", options.calibration, "--chunks", options.chunks, "-t", options.threads]
        return once(
            self.work / "imatrix.gguf",
            lambda path: tool("llama-imatrix", "-m", self.source, "-o", path, *arguments),
        )

    def make(self, maker: str, preset: str, path: Path) -> None:
        options = self.options
        flags: list[object] = ["--imatrix", self.matrix()] if maker.endswith("matrix") else []
        if maker.endswith("calibrated"):
            flags = ["--calibrate", options.calibration, "--chunks", options.chunks]
        if preset == "Q1_0":
            # llama-quantize has no other type for rows that are not whole blocks of this one.
            flags += ["--tensor-type", "attn|ffn_gate|ffn_up=q4_0"]
            flags += ["--token-embedding-type", "q8_0"]
        if maker.startswith("ours"):
            flags += ["--outtype", preset, "--threads", options.threads]
            convert("--model", self.folder, path, *flags)
            return
        kept = once(
            self.work / f"{maker}-{preset}.gguf",
            lambda new: tool("llama-quantize", *flags, self.source, new, preset, options.threads),
        )
        shutil.copyfile(kept, path)

    def failures(self, path: Path) -> list[str]:
        command = [BINARY, "verify", path, "--model", self.folder, "--json"]
        command += ["--threads", self.options.threads]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
        checks = json.loads(done.stdout)["checks"]
        return [check["detail"] for check in checks if check["outcome"] == "failed"]

    def rows(self) -> Iterator[dict[str, str]]:
        path = self.work / "subject.gguf"
        for preset in self.options.presets:
            for maker in (maker for maker in self.options.makers if applies(maker, preset)):
                self.make(maker, preset, path)
                false_alarms = self.failures(path)
                swap_rows(path, f"{maker} {preset}")
                caught = sum(map(count_tensors, self.failures(path)))
                path.unlink()
                self.faults += bool(false_alarms) or caught != PAIRS
                yield {
                    "Preset": preset,
                    "File": maker,
                    "Right file": "; ".join(false_alarms) or "passes",
                    "Swaps caught": f"{caught} of {PAIRS}",
                }


if __name__ == "__main__":
    sweep = Sweep(parse_arguments())
    measures.print_table(sweep.rows())
    sys.exit(bool(sweep.faults))
