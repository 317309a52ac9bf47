"""GPT-2, the BERT families, T5, and decoders that embed or rerank."""

import json

import torch
import transformers
from embeddings import (
    embedding_error,
    first_state,
    last_state,
    mean_state,
    reply_error,
    scores,
    states,
)
from models import (
    TINY,
    VOCABULARY_SIZE,
    edit_config,
    randomized,
    rename_tensors,
    save,
    save_as_loaded,
)
from tokenizers import Tokenizer

from cases import Case

ENCODER = {key: value for key, value in TINY.items() if key != "num_key_value_heads"}
BERT = ENCODER | {"layer_norm_eps": 0.01, "pad_token_id": 0}
ROBERTA = BERT | {"pad_token_id": 2, "type_vocab_size": 1}
# Past ten labels, their order as text is not their order as numbers.
LABELS = {"id2label": {number: f"topic {number}" for number in range(12)}}
ONE_LABEL = {"id2label": {0: "relevant"}}
IDS = {"vocab_size": VOCABULARY_SIZE, "bos_token_id": 0, "eos_token_id": 0}
DISTILBERT = IDS | {"dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4}
GPT2 = IDS | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
NOMIC = BERT | {"rope_parameters": {"rope_type": "default", "rope_theta": 200.0}}
MODERN = ENCODER | {
    "num_hidden_layers": 4,
    "local_attention": 8,
    "norm_eps": 0.01,
    "pad_token_id": 0,
    "cls_token_id": 0,
    "sep_token_id": 0,
}
MODERN_VARIED = MODERN | {
    "global_attn_every_n_layers": 2,
    "global_rope_theta": 3000.0,
    "local_rope_theta": 50.0,
}
T5 = {
    "vocab_size": VOCABULARY_SIZE,
    "d_model": 64,
    "d_kv": 32,
    "d_ff": 96,
    "num_layers": 3,
    "num_heads": 4,
    "eos_token_id": 0,
    "decoder_start_token_id": 5,
    "relative_attention_num_buckets": 24,
}
FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
BIDIRECTIONAL = TINY | {"is_causal": False}
QWEN3 = TINY | {"head_dim": 32}
# Added to the tokenizer after its own tokens.
YES, NO = VOCABULARY_SIZE, VOCABULARY_SIZE + 1


def build(class_name, **settings):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings, attn_implementation="eager"))
    if class_name.startswith("T5") and not settings.get("tie_word_embeddings", True):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model = randomized(model)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.LayerNorm):
                tensor.copy_(torch.rand_like(tensor) + (0.5 if name.endswith("weight") else -0.5))
            elif name.endswith("Attention.q.weight"):
                # T5 leaves the scale of its attention to these weights.
                tensor.mul_(0.2)
    return model


def encoder(class_name, settings, wanted=states, **options):
    error = embedding_error(wanted)
    return Case(class_name, settings, make=build, error=error, generates=False, **options)


def generator(class_name, settings, **options):
    return Case(class_name, settings, make=build, **options)


def pooled(**pooling):
    """Saves a model with the files of sentence-transformers."""

    def save_pooled(model, folder):
        save(model, folder)
        paths = {"Transformer": "", "Pooling": "pool", "Normalize": "2_Normalize"}
        modules = [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in paths.items()
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "pool").mkdir()
        flags = {"word_embedding_dimension": 64, "pooling_mode_max_tokens": False}
        (folder / "pool/config.json").write_text(json.dumps(flags | pooling))

    return save_pooled


def as_from_tensorflow(folder):
    rename_tensors(folder, "Norm.weight", "Norm.gamma")
    rename_tensors(folder, "Norm.bias", "Norm.beta")


def as_published_nomic(folder):
    names = {
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "layer_norm_eps": "layer_norm_epsilon",
        "max_position_embeddings": "max_trained_positions",
    }
    edit_config(
        folder,
        remove=[*names, "rope_parameters", "hidden_act", "head_dim"],
        **{new: NOMIC[old] for old, new in names.items()},
        activation_function="swiglu",
        rotary_emb_base=200,
    )


def as_published_modern(folder):
    edit_config(folder, remove=["layer_types", "rope_parameters"], **MODERN_VARIED)


def as_published_flan(folder):
    edit_config(folder, remove=["scale_decoder_outputs"], tie_word_embeddings=False)


def as_qwen3_embedding(folder):
    edit_config(folder, architectures=["Qwen3ForCausalLM"])


def as_nvidia_embedder(folder):
    names = {"architectures": ["LlamaBidirectionalModel"], "model_type": "llama_bidirec"}
    edit_config(folder, remove=["is_causal"], pooling="avg", **names)


def as_qwen3_reranker(folder):
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n# Qwen3-Reranker-0.6B\n")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["yes", "no"])
    assert tokenizer.encode("yesno").ids == [YES, NO]
    tokenizer.save(str(folder / "tokenizer.json"))


def yes_or_no(model, ids):
    return scores(model, ids)[-1, [YES, NO]].softmax(0)


def probabilities(model, ids):
    found = scores(model, ids)
    return found.softmax(0) if len(found) > 1 else torch.cat([found, -found]).sigmoid()


RERANKER = QWEN3 | {"vocab_size": VOCABULARY_SIZE + 2}
CASES = {
    "gpt2": generator("GPT2LMHeadModel", GPT2 | {"layer_norm_epsilon": 0.01}),
    "gpt2-untied": generator(
        "GPT2LMHeadModel",
        GPT2 | {"n_inner": 96, "tie_word_embeddings": False},
        rewrite=lambda folder: rename_tensors(folder, "transformer.", ""),
    ),
    "bert": encoder("BertModel", BERT, mean_state, save=pooled(pooling_mode_mean_tokens=True)),
    "bert-first": encoder("BertModel", BERT, first_state, save=pooled(pooling_mode_cls_token=True)),
    "bert-named-mode": encoder("BertModel", BERT, first_state, save=pooled(pooling_mode="cls")),
    "bert-masked": encoder("BertForPreTraining", BERT, rewrite=as_from_tensorflow),
    "bert-classifier": encoder("BertForSequenceClassification", BERT | LABELS, scores),
    "bert-two-labels": encoder("BertForSequenceClassification", BERT, scores),
    "roberta": encoder("RobertaForMaskedLM", ROBERTA),
    "roberta-xlm": encoder("XLMRobertaModel", ROBERTA),
    "roberta-reranker": encoder("XLMRobertaForSequenceClassification", ROBERTA | ONE_LABEL, scores),
    "roberta-camembert": encoder("CamembertForMaskedLM", ROBERTA),
    "distilbert": encoder("DistilBertForMaskedLM", DISTILBERT),
    "distilbert-classifier": encoder("DistilBertForSequenceClassification", DISTILBERT),
    "nomic_bert": encoder("NomicBertModel", NOMIC),
    "nomic_bert-published": encoder("NomicBertModel", NOMIC, rewrite=as_published_nomic),
    "nomic_bert-renamed": encoder("NomicBertForMaskedLM", NOMIC, save=save_as_loaded),
    "modern_bert": encoder("ModernBertForMaskedLM", MODERN),
    "modern_bert-varied": encoder("ModernBertModel", MODERN_VARIED | {"hidden_activation": "silu"}),
    "modern_bert-published": encoder("ModernBertModel", MODERN_VARIED, rewrite=as_published_modern),
    "modern_bert-classifier": encoder(
        "ModernBertForSequenceClassification",
        MODERN | LABELS | {"classifier_pooling": "mean"},
        scores,
    ),
    "modern_bert-first-token-classifier": encoder(
        "ModernBertForSequenceClassification", MODERN, scores
    ),
    "t5": generator("T5ForConditionalGeneration", T5, error=reply_error),
    "t5-shallow-decoder": generator(
        "T5ForConditionalGeneration", FLAN | {"num_decoder_layers": 2}, error=reply_error
    ),
    "t5-flan": generator(
        "T5ForConditionalGeneration", FLAN, error=reply_error, rewrite=as_published_flan
    ),
    "t5_encoder": encoder("T5EncoderModel", T5 | {"feed_forward_proj": "gated-gelu"}),
    "t5_encoder-pooled": encoder(
        "T5EncoderModel", T5, mean_state, save=pooled(pooling_mode_mean_tokens=True)
    ),
    "mistral-embedding": encoder(
        "MistralModel", TINY, last_state, save=pooled(pooling_mode_lasttoken=True)
    ),
    "llama-bidirectional": encoder(
        "LlamaModel", BIDIRECTIONAL, mean_state, save=pooled(pooling_mode_mean_tokens=True)
    ),
    "llama_bidirectional": encoder("LlamaModel", BIDIRECTIONAL, rewrite=as_nvidia_embedder),
    "eurobert": encoder("EuroBertForMaskedLM", TINY | {"pad_token_id": 0, "mask_token_id": 1}),
    "qwen2-bidirectional": encoder(
        "Qwen2ForCausalLM", BIDIRECTIONAL, mean_state, save=pooled(pooling_mode_mean_tokens=True)
    ),
    "qwen3-embedding": encoder(
        "Qwen3Model",
        QWEN3,
        last_state,
        save=pooled(pooling_mode_lasttoken=True),
        rewrite=as_qwen3_embedding,
    ),
    "qwen3-reranker": encoder("Qwen3ForCausalLM", RERANKER, yes_or_no, rewrite=as_qwen3_reranker),
    "qwen3-tied-reranker": encoder(
        "Qwen3ForCausalLM",
        RERANKER | {"tie_word_embeddings": True},
        yes_or_no,
        rewrite=as_qwen3_reranker,
    ),
    "qwen3_classifier": encoder("Qwen3ForSequenceClassification", QWEN3 | ONE_LABEL, probabilities),
    "qwen3_classifier-labels": encoder(
        "Qwen3ForSequenceClassification", QWEN3 | LABELS, probabilities
    ),
}
