//! Values in `generation_config.json` that are not of the usual type.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::support::{Run, Workspace};

/// The run, and the output's keys.
fn convert_with(generation: Value) -> (Run, Value) {
    let workspace = Workspace::with(&with_tokens(&["@fin"], true));
    workspace.write("model/generation_config.json", generation.to_string());
    let run = workspace.convert_vocabulary();
    (run, workspace.inspect("out.gguf")["metadata"].take())
}

#[test]
fn numbers_are_read_as_floats_and_strings_too() {
    let (_, usual) =
        convert_with(json!({"top_k": 20, "temperature": 0.7, "eos_token_id": [271, 272]}));
    assert_eq!(usual["general.sampling.top_k"], 20);
    assert_eq!(usual["tokenizer.ggml.eot_token_id"], 272);
    for generation in [
        json!({"top_k": 20.0, "temperature": "0.7", "eos_token_id": [271.0, 272.0]}),
        json!({"top_k": "20", "temperature": " 7e-1", "eos_token_id": "272", "top_p": null}),
    ] {
        let (run, keys) = convert_with(generation);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        assert_eq!(keys, usual);
    }
}

#[test]
fn a_value_that_cannot_be_read_is_named_and_left_out() {
    let (_, without) = convert_with(json!({}));
    for (field, value, shown) in [
        ("top_k", json!(20.5), "top_k is 20.5"),
        ("top_k", json!(1u64 << 40), "top_k is 1099511627776"),
        ("top_p", json!([0.9]), "top_p is [0.9]"),
        ("min_p", json!(true), "min_p is true"),
        ("temperature", json!("warm"), "temperature is \"warm\""),
        ("temperature", json!("nan"), "temperature is \"nan\""),
        ("eos_token_id", json!("@fin"), "eos_token_id has \"@fin\""),
        ("eos_token_id", json!([271, 2.5]), "eos_token_id has 2.5"),
        ("eos_token_id", json!([271, 9000]), "eos_token_id has 9000"),
    ] {
        let (run, keys) = convert_with(json!({field: value}));
        run.says(&["warning", "generation_config.json", shown]);
        assert_eq!(keys, without);
    }
}
