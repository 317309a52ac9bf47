"""The three generations of PLaMo."""

from models import TINY
from vocabulary_files import save_plamo, save_sentencepiece

from made_up import MadeUp, numbered, under
from made_up.shapes import ATTENTION, HEAD, HEADS, INNER, KV, LAYERS, ROWS, WIDTH, gated

ENDS = {"model.embed_tokens.weight": (ROWS, WIDTH), "model.norm.weight": (WIDTH,)}
FIRST = {"norm.weight": (WIDTH,)} | ATTENTION | under("mlp", gated())
COMMON = {
    **{f"{at}_{part}_norm.weight": (WIDTH,) for at in ("pre", "post") for part in ("mixer", "mlp")},
    "mlp.gate_up_proj.weight": (2 * INNER, WIDTH),
    "mlp.down_proj.weight": (WIDTH, INNER),
}
FUSED = {"qkv_proj.weight": (WIDTH + 2 * KV, WIDTH), "o_proj.weight": (WIDTH, WIDTH)}
STATE, MAMBA_HEADS, STEP = 16, 8, 64
MIXER = MAMBA_HEADS * HEAD
MAMBA = {
    "in_proj.weight": (2 * MIXER, WIDTH),
    "conv1d.weight": (MIXER, 1, 4),
    "bcdt_proj.weight": (2 * STATE + STEP, MIXER),
    "dt_proj.weight": (MAMBA_HEADS, STEP),
    **dict.fromkeys(["dt_bias", "A_log", "D"], (MAMBA_HEADS,)),
    "dt_norm_weight": (STEP,),
    "B_norm_weight": (STATE,),
    "C_norm_weight": (STATE,),
    "out_proj.weight": (WIDTH, MIXER),
}
SECOND = FUSED | {"q_weight": (HEADS, HEAD), "k_weight": (KV // HEAD, HEAD)}
THIRD = FUSED | {"q_norm.weight": (HEAD,), "k_norm.weight": (HEAD,)}


def config(class_name, model_type, **settings):
    names = {"architectures": [class_name], "model_type": model_type}
    return TINY | names | {"rms_norm_eps": 1e-6} | settings


def layers(numbers, mixer):
    return numbered("model.layers.layers", numbers, COMMON | under("mixer", mixer))


CASES = {
    "plamo": MadeUp(
        config("PlamoForCausalLM", "plamo", n_shared_head=2, num_key_value_heads=HEADS),
        ENDS | {"lm_head.weight": (ROWS, WIDTH)} | numbered("model.layers.layers", LAYERS, FIRST),
        save_sentencepiece,
        is_in_mlx=True,
    ),
    "plamo2": MadeUp(
        config("Plamo2ForCausalLM", "plamo2", hidden_size_per_head=HEAD)
        | {"mamba_d_state": STATE, "mamba_num_heads": MAMBA_HEADS},
        ENDS | layers([0], MAMBA) | layers([1], SECOND),
        save_plamo,
        is_in_mlx=True,
    ),
    "plamo3": MadeUp(
        config("Plamo3ForCausalLM", "plamo3", head_dim=HEAD, rope_theta=700, rope_local_theta=50)
        | {"window_size": 8, "sliding_window_pattern": 2},
        ENDS | layers(LAYERS, THIRD),
        save_plamo,
        is_in_mlx=True,
    ),
}
