"""Times `eval` and llama-perplexity on the same file, text and threads. Prints a Markdown table."""

import argparse
import os
import statistics
from pathlib import Path

import measures
from builtin_text import save_builtin_text
from judges import BINARY, TOOLS, convert, hub_model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=Path, help="a folder for the files")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Hub id")
    add("--type", default="F16", help="of the file")
    add("--text", type=Path, help="the built-in text by default")
    add("--chunks", type=int, default=8, help="of 512 tokens")
    add("--threads", type=int, default=os.cpu_count())
    add("--repeats", type=int, default=3, help="of each program, in turn; the median counts")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    gguf = measures.once(
        options.work / f"{options.type}.gguf",
        lambda path: convert("--model", hub_model(options.model), path, "--outtype", options.type),
    )
    options.text = options.text or save_builtin_text(gguf, options.work / "built-in.txt")
    shared = ["--chunks", options.chunks, "--threads", options.threads]
    commands = {
        "llama-perplexity": [TOOLS / "bin/llama-perplexity", "-m", gguf, "-f", options.text],
        "hf2gguf": [BINARY, "eval", gguf, "--text", options.text],
    }
    unused = options.work / "no-output"
    timings: dict[str, list[measures.Timing]] = {name: [] for name in commands}
    for _ in range(options.repeats):
        for name, command in commands.items():
            timings[name].append(measures.timed([*command, *shared], [gguf], unused))
    seconds = {name: statistics.median(one.seconds for one in timings[name]) for name in commands}
    row = {
        name: f"{seconds[name]:.1f} s, {max(one.peak_mib for one in timings[name]):.0f} MiB"
        for name in commands
    }
    row["Times faster"] = f"{seconds['llama-perplexity'] / seconds['hf2gguf']:.2f}"
    measures.print_table([row])


if __name__ == "__main__":
    main()
