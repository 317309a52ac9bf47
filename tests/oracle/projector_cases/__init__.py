"""The projectors' oracle cases: each module here has a dict `CASES`.

A case's name is that of its file in `arch/projectors/`, then optionally a hyphen and what it varies.
"""

import importlib
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from judges import relative_error
from models import save
from mtmd import runtime_embedding

# Unlike any class's defaults, so that a lost one shows.
NORMALISATION = {"image_mean": [0.3, 0.55, 0.4], "image_std": [0.2, 0.35, 0.27]}


@dataclass
class ProjectorCase:
    # Gives the tiny random model.
    make: Callable
    # Gives its image processor or feature extractor, or a processor that holds them.
    processor: Callable
    # A picture that neither side resizes, or a sound.
    media: np.ndarray
    # transformers' embedding, a row for each token, from the model, the processor and the media.
    features: Callable
    # Rewrites the saved folder, such as into the form that the publisher uses.
    rewrite: Callable[[Path], None] | None = None
    save: Callable = save
    # Fields of `mtmd_context_params`.
    options: dict = field(default_factory=dict)
    # llama.cpp's rows that transformers also gives, if it adds others, such as for padding.
    rows: Callable = lambda embedding: embedding

    def build(self, folder: Path):
        """Saves the model, and returns the embedding that is wanted of it."""
        model, processor = self.make(), self.processor()
        processor.save_pretrained(folder)
        self.save(model, folder)
        if self.rewrite:
            self.rewrite(folder)
        with torch.no_grad():
            wanted = self.features(model, processor, self.media)
        if isinstance(wanted, list | tuple):
            wanted = torch.cat(list(wanted))
        return wanted.reshape(-1, wanted.shape[-1]).float().numpy()

    def error(self, wanted, text: Path, projector: Path) -> float:
        found = self.rows(runtime_embedding(text, projector, self.media, **self.options))
        assert found.shape == wanted.shape
        return relative_error(found, wanted)


def picture(height: int, width: int):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def sound(samples: int):
    """Rising tones over noise, so that every band and frame differs."""
    seconds = np.arange(samples) / 16000
    tones = sum(np.sin(2 * np.pi * pitch * seconds * (1 + seconds / 8)) for pitch in (220, 1330))
    noise = np.random.default_rng(0).normal(0, 0.05, samples)
    return (0.2 * tones + noise).astype(np.float32)


def nest_processor(folder: Path, name="image_processor"):
    """Moves the settings to where a whole processor of transformers 5 saves them."""
    plain = folder / "preprocessor_config.json"
    (folder / "processor_config.json").write_text(json.dumps({name: json.loads(plain.read_text())}))
    plain.unlink()


def all_projector_cases() -> dict[str, ProjectorCase]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return {
        key: case for name in names for key, case in importlib.import_module(name).CASES.items()
    }
