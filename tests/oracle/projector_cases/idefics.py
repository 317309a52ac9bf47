"""SmolVLM and Idefics3."""

import transformers
from multimodal import tiny_multimodal

from projector_cases import NORMALISATION, ProjectorCase, nest_processor, picture

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TOWER |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
ONE_TILE = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}


def features(model, processor, image):
    pixels = processor(images=[[image]], do_resize=False, return_tensors="pt").pixel_values
    return model.get_image_features(pixels).pooler_output


def case(model_type, processor_class, rewrite=None, **settings):
    return ProjectorCase(
        make=lambda: tiny_multimodal(model_type, {}, vision_config=TOWER, scale_factor=2),
        processor=lambda: getattr(transformers, processor_class)(**ONE_TILE, **settings),
        media=picture(32, 32),
        features=features,
        rewrite=rewrite,
        # llama.cpp may give a picture of one tile twice: as that tile, and as the overview.
        rows=lambda embedding: embedding[-4:],
    )


CASES = {
    "idefics3": case("idefics3", "Idefics3ImageProcessor", **NORMALISATION),
    "idefics3-smolvlm": case("smolvlm", "SmolVLMImageProcessor", nest_processor, **NORMALISATION),
    "idefics3-rescaled": case("idefics3", "Idefics3ImageProcessor", rescale_factor=1 / 128),
    "idefics3-unnormalised": case("idefics3", "Idefics3ImageProcessor", do_normalize=False),
}
