"""Pixtral, Mistral 3 and LightOnOCR."""

from dataclasses import replace
from functools import partial

import torch
from models import VOCABULARY_SIZE, edit_config, read_config, save, save_as_loaded
from multimodal import tiny_multimodal
from tokenizers import Tokenizer
from transformers import PixtralImageProcessor
from vision_models import PIXTRAL, as_published_lighton, lighton_ocr

from projector_cases import NORMALISATION, ProjectorCase, nest_processor, picture

ROW_BREAK = VOCABULARY_SIZE + 1
MISTRAL = {"model_type": "mistral", "sliding_window": None, "vocab_size": VOCABULARY_SIZE + 8}


def with_row_break(save, model, folder):
    save(model, folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    assert tokenizer.token_to_id("[IMG_BREAK]") == ROW_BREAK
    tokenizer.save(str(folder / "tokenizer.json"))


def patches(model, processor, image):
    inputs = processor(images=[image], do_resize=False, return_tensors="pt")
    return model.get_image_features(**inputs).pooler_output[0]


def patches_and_breaks(model, processor, image):
    """The processor puts the token between rows into the prompt, and llama.cpp into the embedding."""
    side = PIXTRAL["patch_size"] * getattr(model.config, "spatial_merge_size", 1)
    rows = patches(model, processor, image).chunk(len(image) // side)
    row_break = model.get_input_embeddings().weight[ROW_BREAK, None]
    return torch.cat([part for row in rows for part in (row, row_break)][:-1])


def case(make, rewrite=None, save=save):
    sizes = {"size": {"longest_edge": 80}, "patch_size": {"height": 8, "width": 8}}
    return ProjectorCase(
        make=make,
        processor=lambda: PixtralImageProcessor(**sizes, **NORMALISATION),
        media=picture(48, 80),
        features=patches_and_breaks,
        rewrite=rewrite,
        save=partial(with_row_break, save),
    )


def model(model_type, text=MISTRAL, vision=PIXTRAL, **settings):
    return lambda: tiny_multimodal(model_type, text, vision_config=vision, **settings)


def as_version_4(folder):
    vision = read_config(folder)["vision_config"] | {"rope_theta": 10000.0}
    del vision["rope_parameters"]
    edit_config(folder, vision_config=vision)


def with_stale_vocabulary_size(folder):
    text = read_config(folder)["text_config"] | {"vocab_size": VOCABULARY_SIZE}
    edit_config(folder, text_config=text)


WHOLE = {"vision_feature_select_strategy": "full"}
CASES = {
    "pixtral": case(model("llava", vision_feature_layer=-1, **WHOLE), as_version_4),
    "pixtral-shorter-gelu": case(model("llava", vision=PIXTRAL | {"hidden_act": "gelu"}, **WHOLE)),
    "mistral3": case(model("mistral3", tie_word_embeddings=False), as_version_4),
    "mistral3-resized": case(model("mistral3"), with_stale_vocabulary_size),
    "mistral3-ministral": case(
        model("mistral3", MISTRAL | {"model_type": "ministral3"}, multimodal_projector_bias=True),
        nest_processor,
        save_as_loaded,
    ),
    "lightonocr": ProjectorCase(
        make=lighton_ocr,
        processor=lambda: PixtralImageProcessor(size={"longest_edge": 80}, **NORMALISATION),
        media=picture(48, 80),
        features=patches,
        rewrite=as_published_lighton,
    ),
}
CASES["lightonocr-own-type"] = replace(CASES["lightonocr"], rewrite=nest_processor)
