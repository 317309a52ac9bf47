"""Jina's embedders and rerankers, and NeoBERT. Most are judged through a twin."""

from functools import partial

import torch
from embeddings import embedding_error, first_state, last_state, mean_state, scores, states
from layouts import (
    EPSILON,
    QKV,
    ROPE,
    SIZES,
    THETA,
    as_neighbours,
    by_groups,
    fuse,
    publish,
    rename,
    with_alibi,
)
from models import TINY, edit_config, edited_tensors, randomized, save_as_loaded
from transformers import ModernBertConfig
from transformers.models.modernbert.modeling_modernbert import ModernBertMLP

from cases import Case
from cases.encoders import BERT, LABELS, ONE_LABEL, QWEN3, ROBERTA, build, encoder, pooled

ENCODER_SIZES = [name for name in SIZES if name != "num_key_value_heads"]
FLASH = {"auto_map": {"AutoConfig": "configuration_xlm_roberta.XLMRobertaFlashConfig"}}
V3 = ROBERTA | ROPE | {"pad_token_id": 1}
EUROBERT = TINY | {"pad_token_id": 0, "mask_token_id": 1}


def with_task_adapters(folder):
    keep = [*ENCODER_SIZES, "layer_norm_eps", "type_vocab_size", "pad_token_id"]
    rope = {"position_embedding_type": "rotary", "rotary_emb_base": THETA}
    tasks = {"lora_adaptations": ["retrieval.query", "separation"]}
    publish(folder, "XLMRobertaModel", "xlm-roberta", keep, **rope, **tasks, **FLASH)
    with edited_tensors(folder) as tensors:
        for name in list(tensors):
            tensor, name = tensors.pop(name), f"roberta.{name}"
            if tensor.ndim == 2:
                name = name.replace(".weight", ".parametrizations.weight")
                tensors[f"{name}.0.lora_A"] = torch.ones(2, 4, tensor.shape[1])
                tensors[f"{name}.0.lora_B"] = torch.ones(2, tensor.shape[0], 4)
                name += ".original"
            tensors[name] = tensor


def as_reranker_v2(folder):
    edit_config(folder, **FLASH)
    fuse(folder, [f"attention.self.{part}" for part in ("query", "key", "value")], "mixer.Wqkv")
    names = {
        r"encoder\.layer\.": "encoder.layers.",
        r"embeddings\.LayerNorm": "emb_ln",
        r"attention\.output\.dense": "mixer.out_proj",
        r"attention\.output\.LayerNorm": "norm1",
        r"intermediate\.dense": "mlp.fc1",
        r"output\.dense": "mlp.fc2",
        r"output\.LayerNorm": "norm2",
    }
    rename(folder, names)


def v2_twin(class_name, **settings):
    """The third version, with ModernBERT's feed-forward layer and ALiBi."""
    model = build(class_name, **settings)
    sizes = {name: settings[name] for name in ("hidden_size", "intermediate_size")}
    for layer in model.layers:
        layer.mlp = ModernBertMLP(ModernBertConfig(**sizes))
        layer.mlp.Wo.bias = torch.nn.Parameter(torch.zeros(sizes["hidden_size"]))
        randomized(layer.mlp)
    return with_alibi(model, is_causal=False)


def as_v2(folder):
    keep = [*ENCODER_SIZES, "layer_norm_eps", "type_vocab_size"]
    kinds = {"position_embedding_type": "alibi", "feed_forward_type": "geglu"}
    publish(folder, "JinaBertForMaskedLM", "bert", keep, **kinds)
    names = {
        r"^layers\.": "encoder.layer.",
        r"self_attn\.q_proj": "attention.self.query",
        r"self_attn\.k_proj": "attention.self.key",
        r"self_attn\.v_proj": "attention.self.value",
        r"self_attn\.o_proj": "attention.output.dense",
        "post_attention_layernorm": "attention.output.LayerNorm",
        "Wi": "gated_layers",
        "Wo": "wo",
        "post_mlp_layernorm": "mlp.layernorm",
    }
    rename(folder, names)


def as_v5(folder, **settings):
    names = {"architectures": ["JinaEmbeddingsV5Model"], "model_type": "jina_embeddings_v5"}
    edit_config(folder, remove=["is_decoder"], task_names=["retrieval"], **names, **settings)


NEOBERT = EUROBERT | {"num_key_value_heads": 4, "rms_norm_eps": EPSILON}


def with_classifier(class_name, **settings):
    model = build(class_name, **settings)
    model.dense = randomized(torch.nn.Linear(64, 64))
    model.classifier = randomized(torch.nn.Linear(64, len(LABELS["id2label"])))
    return model


def class_scores(model, ids):
    return model.classifier(model.dense(first_state(model, ids)).tanh())


def as_neobert(folder, class_name="NeoBERTLMHead", **more):
    keep = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"]
    # Two thirds of this are the width of the feed-forward layer.
    settings = {"intermediate_size": 144, "max_length": 256, "norm_eps": EPSILON}
    publish(folder, class_name, "neobert", keep, **settings, **more)

    def join(pieces):
        queries, keys, values = pieces
        return by_groups(4)([as_neighbours(queries, 16), as_neighbours(keys, 16), values])

    fuse(folder, QKV, "qkv", join)
    fuse(folder, ["mlp.gate_proj", "mlp.up_proj"], "ffn.w12")
    names = {
        "^embed_tokens": "model.encoder",
        "^layers": "model.transformer_encoder",
        "^norm": "model.layer_norm",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
        r"self_attn\.o_proj": "wo",
        r"mlp\.down_proj": "ffn.w3",
    }
    rename(folder, names)


def twin(make, class_name, settings, wanted, **options):
    error = embedding_error(wanted)
    return Case(class_name, settings, make=make, error=error, generates=False, **options)


CASES = {
    "jina_bert_v2": twin(
        v2_twin, "JinaEmbeddingsV3Model", BERT, states, save=save_as_loaded, rewrite=as_v2
    ),
    "jina_bert_v3": encoder(
        "JinaEmbeddingsV3Model", V3, mean_state, save=pooled(pooling_mode_mean_tokens=True)
    ),
    "jina_bert_v3-renamed": encoder("JinaEmbeddingsV3ForMaskedLM", V3, save=save_as_loaded),
    "jina_bert_v3-published": encoder("JinaEmbeddingsV3Model", V3, rewrite=with_task_adapters),
    "jina_roberta": encoder(
        "XLMRobertaForSequenceClassification", ROBERTA | ONE_LABEL, scores, rewrite=as_reranker_v2
    ),
    "jina_v5_nano": encoder(
        "EuroBertModel", EUROBERT, last_state, rewrite=partial(as_v5, is_decoder=False)
    ),
    "jina_v5_small": encoder("Qwen3Model", QWEN3, last_state, rewrite=as_v5),
    "neo_bert": encoder("EuroBertModel", NEOBERT, first_state, rewrite=as_neobert),
    "neo_bert-classifier": twin(
        with_classifier,
        "EuroBertModel",
        NEOBERT,
        class_scores,
        rewrite=partial(as_neobert, class_name="NeoBERTForSequenceClassification", **LABELS),
    ),
}
