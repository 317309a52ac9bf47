"""Nomic's mixture, the other forms of Jina's second version, and WavTokenizer's decoder."""

from made_up import MadeUp, numbered, under
from made_up.shapes import HEADS, INNER, LAYERS, ROWS, WIDTH

EXPERTS = 4


def biased(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def norms(*names):
    return {f"{name}.{part}": (WIDTH,) for name in names for part in ("weight", "bias")}


def embeddings(types):
    tables = {"word_embeddings.weight": (ROWS, WIDTH)}
    return under("embeddings", tables | {"token_type_embeddings.weight": (types, WIDTH)})


NOMIC = {
    "architectures": ["NomicBertModel"],
    "model_type": "nomic_bert",
    "vocab_size": ROWS,
    "n_embd": WIDTH,
    "n_inner": INNER,
    "n_layer": LAYERS,
    "n_head": HEADS,
    "n_positions": 2048,
    "max_trained_positions": 2048,
    "layer_norm_epsilon": 1e-5,
    "type_vocab_size": 1,
    "activation_function": "gelu",
    "causal": False,
    "prenorm": False,
    "qkv_proj_bias": True,
    "mlp_fc1_bias": True,
    "mlp_fc2_bias": True,
    "rotary_emb_base": 10000,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
    "moe_every_n_layers": 2,
    "moe_top_k": 2,
    "num_experts": EXPERTS,
}
NOMIC_ATTENTION = biased("attn.Wqkv", 3 * WIDTH, WIDTH) | biased("attn.out_proj", WIDTH, WIDTH)
NOMIC_EXPERTS = {
    **dict.fromkeys(["experts.mlp.w1", "experts.mlp.w2"], (EXPERTS * INNER, WIDTH)),
    "experts.bias": (WIDTH,),
    "router.layer.weight": (EXPERTS, WIDTH),
}
NOMIC_TENSORS = {
    **embeddings(1) | norms("emb_ln"),
    **numbered("encoder.layers", LAYERS, NOMIC_ATTENTION | norms("norm1", "norm2")),
    **under("encoder.layers.0.mlp", biased("fc1", INNER, WIDTH) | biased("fc2", WIDTH, INNER)),
    **under("encoder.layers.1.mlp", NOMIC_EXPERTS),
}

JINA = {
    "architectures": ["JinaBertModel"],
    "model_type": "bert",
    "vocab_size": ROWS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "max_position_embeddings": 256,
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "alibi",
    "feed_forward_type": "geglu",
}
FOR_CODE = {
    **norms("attention.self.layer_norm_q", "attention.self.layer_norm_k"),
    **norms("layer_norm_1", "layer_norm_2") | biased("mlp.down_layer", WIDTH, INNER),
    "mlp.up_gated_layer.weight": (2 * INNER, WIDTH),
}
FOR_TEXT = {
    **norms("mlp.layernorm") | biased("mlp.wo", WIDTH, INNER),
    "mlp.gated_layers.weight": (2 * INNER, WIDTH),
}


def jina(layer):
    layer = layer | norms("attention.output.LayerNorm")
    for name in ("self.query", "self.key", "self.value", "output.dense"):
        layer |= biased(f"attention.{name}", WIDTH, WIDTH)
    ends = embeddings(2) | norms("embeddings.LayerNorm") | biased("pooler.dense", WIDTH, WIDTH)
    return ends | numbered("encoder.layer", LAYERS, layer)


FEATURES, SPECTRUM, COLUMN = 32, 34, (WIDTH, 1)
WAVTOKENIZER = {
    "architectures": ["WavTokenizerDec"],
    "vocab_size": ROWS,
    "max_position_embeddings": 256,
    "hidden_size": SPECTRUM,
    "n_embd_features": FEATURES,
    "n_ff": INNER,
    "n_head": 1,
    "layer_norm_epsilon": 1e-6,
    "group_norm_epsilon": 1e-6,
    "group_norm_groups": 8,
    **{part: {"n_embd": WIDTH, "n_layer": 6} for part in ("posnet", "convnext")},
    "n_layer": 6,
}


def with_column_bias(names, *shape):
    weights = {f"{name}.weight": shape for name in names}
    return weights | {f"{name}.bias": COLUMN for name in names}


RESIDUAL = {
    **with_column_bias(["norm1", "norm2"], *COLUMN),
    **with_column_bias(["conv1", "conv2"], WIDTH, WIDTH, 3),
}
CONVNEXT = {
    **with_column_bias(["dwconv"], WIDTH, 1, 7) | norms("norm") | {"gamma.weight": (WIDTH,)},
    **biased("pwconv1", INNER, WIDTH) | biased("pwconv2", WIDTH, INNER),
}
BACKBONE = {
    "embedding.weight": (ROWS, FEATURES),
    **with_column_bias(["embed"], WIDTH, FEATURES, 7) | norms("norm", "final_layer_norm"),
    **numbered("posnet", [0, 1, 3, 4], RESIDUAL),
    **numbered("posnet", [2, 5], with_column_bias(["norm"], *COLUMN)),
    **under("posnet.2", with_column_bias(["q", "k", "v", "proj_out"], WIDTH, WIDTH, 1)),
    **numbered("convnext", 6, CONVNEXT),
}

CASES = {
    "nomic_bert_moe": MadeUp(NOMIC, NOMIC_TENSORS),
    "jina_bert_v2-code": MadeUp(JINA, jina(FOR_CODE)),
    "jina_bert_v2-reranker": MadeUp(
        JINA | {"id2label": {"0": "LABEL_0"}},
        under("bert", jina(FOR_TEXT)) | biased("classifier", 1, WIDTH),
    ),
    "wavtokenizer": MadeUp(
        WAVTOKENIZER,
        under("backbone", BACKBONE) | biased("head.out", SPECTRUM, WIDTH),
        save_tokenizer=lambda folder: None,
    ),
}
