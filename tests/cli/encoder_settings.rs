//! Settings of encoders that llama.cpp would not follow. The config alone shows them, so these
//! folders have no weights.

use serde_json::{Value, json};

use crate::support::{Run, Workspace};

fn convert(class: &str, mut config: Value, files: &[(&str, Value)]) -> Run {
    let workspace = Workspace::new();
    config["architectures"] = json!([class]);
    workspace.write("model/config.json", config.to_string());
    for (name, content) in files {
        workspace.write(&format!("model/{name}"), content.to_string());
    }
    workspace.run("--model model out.gguf")
}

#[test]
fn what_would_compute_something_else_is_refused() {
    let uneven = ["sliding_attention", "full_attention"];
    for (class, setting, value, cause) in [
        ("BertModel", "hidden_act", json!("relu"), "is relu"),
        ("BertModel", "is_decoder", json!(true), "is_decoder"),
        (
            "XLMRobertaModel",
            "position_embedding_type",
            json!("rotary"),
            "is rotary",
        ),
        ("DistilBertModel", "activation", json!("relu"), "is relu"),
        ("NomicBertModel", "prenorm", json!(true), "prenorm"),
        (
            "NomicBertModel",
            "rotary_emb_fraction",
            json!(0.5),
            "whole head",
        ),
        (
            "ModernBertModel",
            "layer_types",
            json!(uneven),
            "evenly spaced",
        ),
        (
            "GPT2LMHeadModel",
            "scale_attn_weights",
            json!(false),
            "scale_attn_weights",
        ),
        (
            "T5EncoderModel",
            "feed_forward_proj",
            json!("gated-silu"),
            "is gated-silu",
        ),
        (
            "T5EncoderModel",
            "relative_attention_max_distance",
            json!(64),
            "takes 128",
        ),
        (
            "T5ForConditionalGeneration",
            "num_decoder_layers",
            json!(7),
            "more layers",
        ),
    ] {
        convert(class, json!({}), &[]).fails(&["no .safetensors"]);
        convert(class, json!({setting: value}), &[]).fails(&[cause, "compute something else"]);
    }
}

#[test]
fn a_head_that_runs_otherwise_gets_a_warning() {
    for (family, warning) in [
        ("Bert", "token type of the first"),
        ("DistilBert", "leaving out the classifier"),
        ("ModernBert", "needs a recent llama.cpp"),
    ] {
        convert(
            &format!("{family}ForSequenceClassification"),
            json!({}),
            &[],
        )
        .says(&[warning]);
    }
}

#[test]
fn modules_that_do_not_run_get_a_warning() {
    let modules = json!([
        {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
        {"type": "sentence_transformers.models.Dense", "path": "2_Dense"},
    ]);
    let pooling = json!({"pooling_mode_mean_tokens": true, "pooling_mode_max_tokens": true});
    let files = [
        ("modules.json", modules),
        ("1_Pooling/config.json", pooling),
    ];
    for class in ["BertModel", "Qwen3ForCausalLM"] {
        convert(class, json!({}), &files).says(&["pooling mode mean+max", "not run the Dense"]);
    }
}
