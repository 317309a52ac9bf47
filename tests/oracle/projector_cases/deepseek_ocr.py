"""DeepSeek-OCR, DeepSeek-OCR-2 and Unlimited-OCR.

llama.cpp cuts a picture of the overview's size into tiles too, which takes long. So these pictures
are smaller, and both sides enlarge them with Pillow's bicubic filter.
"""

import json

import vision_models as tiny
from transformers import DeepseekOcr2ImageProcessorPil, UnlimitedOcrImageProcessor

from projector_cases import NORMALISATION, ProjectorCase, picture


def overview(model, processor, image):
    pixels = processor(images=[image], return_tensors="pt").pixel_values
    return model.get_image_features(pixels).pooler_output[0]


def as_published(folder):
    tiny.as_published_deepseek_ocr(folder)
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps(NORMALISATION | {"normalize": True}))


def case(make, processor_class, rewrite=None):
    return ProjectorCase(
        make, lambda: processor_class(**NORMALISATION), picture(256, 256), overview, rewrite
    )


CASES = {
    "deepseekocr": case(tiny.unlimited_ocr, UnlimitedOcrImageProcessor, as_published),
    "deepseekocr-unlimited": case(tiny.unlimited_ocr, UnlimitedOcrImageProcessor),
    "deepseekocr2": case(tiny.deepseek_ocr2, DeepseekOcr2ImageProcessorPil),
}
