"""The oracle cases: each module here has a dict `CASES` for a group of families.

A case's name is that of its architecture file, then optionally a hyphen and what it varies.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from models import logit_error, save, tiny_model


@dataclass
class Case:
    model_type: str
    settings: dict = field(default_factory=dict)
    # Rewrites the saved folder, such as into the form that the publisher uses.
    rewrite: Callable[[Path], None] | None = None
    make: Callable = tiny_model
    save: Callable = save
    # How far llama.cpp, running the file, lies from the model.
    error: Callable = logit_error
    generates: bool = True
    # Options without which llama.cpp computes something else.
    runtime: dict = field(default_factory=dict)
    # The part of the vocabulary whose logits llama.cpp gives at every position.
    judged_tokens: slice = field(default_factory=lambda: slice(None))

    def build(self, folder: Path):
        model = self.make(self.model_type, **self.settings)
        self.save(model, folder)
        if self.rewrite:
            self.rewrite(folder)
        return model


def all_cases() -> dict[str, Case]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return {
        key: case for name in names for key, case in importlib.import_module(name).CASES.items()
    }
