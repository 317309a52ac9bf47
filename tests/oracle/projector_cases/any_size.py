"""LFM2-VL and MiniCPM-V, which resize their positions to the picture, and Granite 4 Vision."""

import torch
import vision_models as tiny
from multimodal import tiny_multimodal
from transformers import Lfm2VlImageProcessor, LlavaNextImageProcessor, MiniCPMV4_6ImageProcessor

from projector_cases import NORMALISATION, ProjectorCase, nest_processor, picture

LFM2 = {"layer_types": ["conv", "full_attention"]}
SIGLIP2 = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIGLIP2 |= {"num_attention_heads": 2, "patch_size": 8, "num_patches": 64}


def features(*names):
    def of(model, processor, image):
        inputs = processor(images=[image], return_tensors="pt")
        return model.get_image_features(**{name: inputs[name] for name in names}).pooler_output[0]

    return of


def streams(model, processor, image):
    """Side by side in the order of their layers."""
    found = model.get_image_features(**processor(images=[image], return_tensors="pt"))
    by_layer = sorted(found.deepstack_features, key=lambda stream: stream[0])
    return torch.cat([rows for _, (rows,) in by_layer], -1)


def lfm2(rewrite=None, **settings):
    settings |= {"vision_config": SIGLIP2, "projector_hidden_size": 96}
    return ProjectorCase(
        make=lambda: tiny_multimodal("lfm2_vl", LFM2, **settings),
        processor=lambda: Lfm2VlImageProcessor(encoder_patch_size=8, **NORMALISATION),
        media=picture(112, 160),
        features=features("pixel_values", "spatial_shapes", "pixel_attention_mask"),
        rewrite=rewrite,
    )


def minicpmv(mode):
    settings = {"patch_size": 8, "scale_resolution": 64, "downsample_mode": mode}
    return ProjectorCase(
        make=lambda: tiny.minicpmv(downsample_mode=mode),
        processor=lambda: MiniCPMV4_6ImageProcessor(**settings, **NORMALISATION),
        media=picture(64, 64),
        features=features("pixel_values", "target_sizes"),
    )


GRANITE_TILES = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
GRANITE_TILES |= {"image_grid_pinpoints": [[64, 64], [64, 128]]}
CASES = {
    "lfm2_vl": lfm2(),
    "lfm2_vl-bare": lfm2(nest_processor, projector_bias=False, projector_use_layernorm=False),
    "minicpmv4_6": minicpmv("16x"),
    "minicpmv4_6-4x": minicpmv("4x"),
    "granite4_vision": ProjectorCase(
        make=tiny.granite4_vision,
        processor=lambda: LlavaNextImageProcessor(**GRANITE_TILES, **NORMALISATION),
        media=picture(64, 64),
        features=streams,
    ),
}
