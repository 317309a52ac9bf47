"""Made-up checkpoints, for the families that transformers cannot build.

Each has a publisher's names for settings and tensors, with tiny sizes and random values. Each
module here but `shapes` has a dict `CASES`. A case's name is that of its architecture file, then
optionally a hyphen and what it varies.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from models import save_tokenizer, write_config
from safetensors.torch import save_file


@dataclass
class MadeUp:
    config: dict
    # By tensor name: a shape, outermost axis first, or the tensor itself.
    tensors: dict
    save_tokenizer: Callable[[Path], None] = save_tokenizer
    # Changes the saved folder, such as by adding a file.
    rewrite: Callable[[Path], None] | None = None
    # Whether mlx-lm has a port of the publisher's code, whose logits then judge the file.
    is_in_mlx: bool = False

    def build(self, folder: Path):
        torch.manual_seed(0)
        tensors = {
            name: given.clone() if torch.is_tensor(given) else random_tensor(name, given)
            for name, given in self.tensors.items()
        }
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        write_config(folder, self.config)
        self.save_tokenizer(folder)
        if self.rewrite:
            self.rewrite(folder)


def random_tensor(name, shape):
    if len(shape) <= 1:
        return torch.rand(shape) + (-0.5 if name.endswith("bias") else 0.5)
    return torch.randn(shape) / shape[-1] ** 0.5


def under(prefix, tensors):
    return {f"{prefix}.{name}": shape for name, shape in tensors.items()}


def numbered(prefix, numbers, tensors):
    """The tensors under `prefix.N`, as of layers or experts. `numbers` is a count or a list."""
    numbers = range(numbers) if isinstance(numbers, int) else numbers
    return {f"{prefix}.{n}.{name}": shape for n in numbers for name, shape in tensors.items()}


def all_made_up() -> dict[str, MadeUp]:
    modules = (module.name for module in pkgutil.iter_modules(__path__))
    names = (f"{__name__}.{name}" for name in modules if name != "shapes")
    return {
        key: case for name in names for key, case in importlib.import_module(name).CASES.items()
    }
