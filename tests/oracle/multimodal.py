"""Tiny random text models inside their multimodal wrappers."""

from copy import deepcopy

import torch
from models import TINY, randomized
from transformers import AutoConfig, AutoModelForImageTextToText


def tiny_multimodal(model_type, text_config, **settings):
    torch.manual_seed(0)
    settings = deepcopy(settings | {"text_config": TINY | {"pad_token_id": 0} | text_config})
    config = AutoConfig.for_model(model_type, **settings)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    return randomized(model)
