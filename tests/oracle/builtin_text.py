"""The built-in calibration text, in the form that llama.cpp's tools can read."""

import subprocess
from pathlib import Path

from judges import BINARY


def save_builtin_text(model: object, path: Path, *options: object) -> Path:
    """As `model` is given it, so with the conversations in its chat template."""
    command = [BINARY, "imatrix", model, "--print-text", "--quiet", *options]
    with path.open("wb") as file:
        subprocess.run([str(word) for word in command], stdout=file, check=True)
    return path
