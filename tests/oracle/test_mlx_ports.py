"""Families that transformers lacks and mlx-lm has, judged by llama.cpp's logits against mlx-lm's."""

import mlx.core as mx
import numpy as np
import pytest
from judges import EXACT, MAX_LOGIT_ERROR, relative_error, runtime_logits
from made_up import all_made_up
from mlx_lm.utils import load_model
from models import VOCABULARY_SIZE, to_f32

CASES = {name: case for name, case in all_made_up().items() if case.is_in_mlx}


@pytest.mark.parametrize("case", CASES)
def test_logits_match(case, tmp_path):
    # On a CPU, mlx would call a C++ compiler for each fused operation.
    mx.disable_compile()
    CASES[case].build(tmp_path)
    ids = np.random.default_rng(0).integers(1, VOCABULARY_SIZE, 48).tolist()
    model, _ = load_model(tmp_path)
    wanted = np.array(model(mx.array([ids]))[0])
    error = relative_error(runtime_logits(to_f32(tmp_path), ids, **EXACT), wanted)
    print(f"{case}: {error:.5f}")
    assert error < MAX_LOGIT_ERROR
