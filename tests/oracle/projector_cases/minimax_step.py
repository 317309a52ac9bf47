"""MiniMax M3 and Step 3.7."""

from functools import partial

import transformers
from cases.large_mixtures import MINIMAX_M3, STEP
from models import edit_config, read_config
from multimodal import tiny_multimodal

from projector_cases import NORMALISATION, ProjectorCase, picture
from projector_cases.native_size import ENCODER, case, write_processor


def as_published_minimax(folder):
    tower = read_config(folder)["vision_config"]
    merging = {name: tower.pop(name) for name in ["spatial_merge_size", "temporal_patch_size"]}
    edit_config(folder, vision_config=tower | {"img_token_compression_config": merging})
    write_processor(folder, NORMALISATION | {"size": [672, 672], "patch_size": 14})


def as_published_step(folder):
    """The publisher's code has the processor's settings built in."""
    tower = {"width": 32, "layers": 2, "heads": 2, "mlp_ratio": 3.0, "patch_size": 91}
    edit_config(folder, vision_config=tower)
    (folder / "preprocessor_config.json").unlink()


def overview_features(model, processor, image):
    pixels = processor(images=[image], return_tensors="pt").pixel_values
    return model.get_image_features(pixels).pooler_output[0]


def step(settings, **options):
    """Few large patches, in an overview of the published size."""
    tower = ENCODER | {"mlp_ratio": 3.0, "patch_size": 91}
    make = partial(tiny_multimodal, "step3p7", STEP, vision_config=tower)
    processor = partial(transformers.Step3p7ImageProcessor, **settings)
    return ProjectorCase(make, processor, picture(728, 728), overview_features, **options)


def minimax(**options):
    outer = {"projector_hidden_size": 96}
    return case("minimax_m3_vl", MINIMAX_M3, ENCODER, "MiniMaxM3VL", outer, **options)


CASES = {
    "minimax_m3": minimax(),
    "minimax_m3-published": minimax(rewrite=as_published_minimax),
    "step3": step(NORMALISATION),
    "step3-published": step({}, rewrite=as_published_step),
}
