//! Tokenizers that append the end token to every text.

use serde_json::{Value, json};

use super::fixtures::*;
use super::{CONVERT, keys_of};
use crate::support::{TinyModel, Workspace};

const NOTE: &str = "add_eos_token is written as false";

fn appending(ids: &[u64]) -> TinyModel {
    let mut model = TinyModel::llama();
    model.tokenizer["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}],
        "special_tokens": {"end": {"ids": ids}},
    });
    model
}

#[test]
fn a_generating_model_gets_the_keys_of_a_tokenizer_that_appends_nothing() {
    let mut by_flag = TinyModel::llama();
    by_flag.tokenizer_config["add_eos_token"] = json!(true);
    let healthy = keys_of(&TinyModel::llama());
    assert_eq!(healthy["add_eos_token"], false);
    for model in [
        appending(&[IM_END]),
        appending(&[END_OF_TEXT]),
        appending(&[IM_END, END_OF_TEXT]),
        by_flag,
    ] {
        let workspace = Workspace::with(&model);
        let run = workspace.convert_vocabulary().says(&[NOTE]);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        assert_eq!(workspace.tokenizer_keys(), healthy);
        workspace.run("verify out.gguf --model model").succeeds();
    }
}

#[test]
fn a_base_model_loses_the_appended_token_too() {
    let mut model = appending(&[IM_END]);
    model.tokenizer_config["chat_template"] = Value::Null;
    assert_eq!(keys_of(&model)["add_eos_token"], false);
}

#[test]
fn an_embedder_keeps_the_appended_token() {
    let model = appending(&[END_OF_TEXT]);
    let pooled = Workspace::with(&model);
    let modules = json!([
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]);
    pooled.write("model/modules.json", modules.to_string());
    let pooling = json!({"pooling_mode_lasttoken": true, "pooling_mode_mean_tokens": false});
    pooled.write("model/1_Pooling/config.json", pooling.to_string());

    let advice = "--override-kv llama.pooling_type=int:3";
    let plain = Workspace::with(&model);
    plain.convert_vocabulary().says(&[advice]);
    for (workspace, flags) in [(pooled, ""), (plain, advice)] {
        let run = workspace.run(&format!("{CONVERT} {flags}")).succeeds();
        assert!(!run.stderr.contains(NOTE));
        assert_eq!(workspace.tokens_of("a"), "a <|endoftext|>");
    }
}

#[test]
fn so_does_one_whose_pooling_llama_cpp_lacks() {
    for pooling in [json!({"pooling_mode": "weightedmean"}), json!({})] {
        let workspace = Workspace::with(&appending(&[END_OF_TEXT]));
        let modules =
            json!([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]);
        workspace.write("model/modules.json", modules.to_string());
        workspace.write("model/1_Pooling/config.json", pooling.to_string());
        let run = workspace.run("--model model out.gguf").succeeds();
        assert!(!run.stderr.contains(NOTE));
        assert_eq!(workspace.tokens_of("a"), "a <|endoftext|>");
        (workspace.run("--model model out.gguf --modelfile")).fails(&["pooling type"]);
    }
}
