//! The files that a tokenizer may come in.

use serde_json::{Value, json};

use super::fixtures::*;
use super::{assert_refused, keys_of};
use crate::support::{TinyModel, Workspace};

fn merge_lines(model: &TinyModel) -> Vec<String> {
    let pairs = model.tokenizer["model"]["merges"].clone();
    let pairs: Vec<[String; 2]> = serde_json::from_value(pairs).unwrap();
    pairs.iter().map(|pair| pair.join(" ")).collect()
}

fn without_tokenizer_json(model: &TinyModel) -> Workspace {
    let workspace = Workspace::with(model);
    workspace.remove_from_model("tokenizer.json");
    workspace
}

#[test]
fn the_class_and_the_shape_of_extra_tokens_change_nothing() {
    let healthy = keys_of(&TinyModel::llama());
    for (key, value) in [
        ("tokenizer_class", json!("BertTokenizer")),
        ("tokenizer_class", json!("Qwen2Tokenizer")),
        ("tokenizer_class", json!("NotYetInvented")),
        ("extra_special_tokens", json!(["<|im_start|>"])),
        (
            "extra_special_tokens",
            json!({"turn_token": "<|im_start|>"}),
        ),
        ("extra_special_tokens", Value::Null),
        (
            "eos_token",
            json!({"__type": "AddedToken", "content": "<|im_end|>"}),
        ),
    ] {
        let mut model = TinyModel::llama();
        model.tokenizer_config[key] = value;
        assert_eq!(keys_of(&model), healthy, "{key}");
    }
}

#[test]
fn merges_may_be_pairs_or_strings() {
    let mut model = TinyModel::llama();
    let healthy = keys_of(&model);
    assert_eq!(healthy["merges"][2], "Ġt he");
    model.tokenizer["model"]["merges"] = json!(merge_lines(&model));
    assert_eq!(keys_of(&model), healthy);
}

#[test]
fn a_byte_order_mark_or_utf_16_changes_nothing() {
    let model = TinyModel::llama();
    let text = format!("\u{feff}{:#}", model.tokenizer).replace('\n', "\r\n");
    let utf_16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf_16, text.into_bytes()] {
        let workspace = Workspace::with(&model);
        workspace.write("model/tokenizer.json", bytes);
        workspace.convert_vocabulary();
        assert_eq!(workspace.tokenizer_keys(), keys_of(&model));
    }
}

#[test]
fn scores_are_rebuilt_from_the_order_of_merges() {
    let workspace = Workspace::with(&marked_bpe(true));
    workspace.convert_vocabulary().prints(&["token ids"]);
    assert_eq!(workspace.tokenizer_keys()["model"], "llama");
    // Scores by id would give `▁ th en`.
    assert_eq!(workspace.tokens_of("then?"), "▁t he n <0x3F>");
}

#[test]
fn tokenizer_model_alone_converts() {
    let mut model = marked_bpe(true);
    let rows = marked_tokens().len() as u64;
    set_rows(&mut model, rows + 1);
    let workspace = without_tokenizer_json(&model);
    workspace.write("model/tokenizer.model", sentencepiece_model());
    workspace.write(
        "model/added_tokens.json",
        json!({"<tool>": rows}).to_string(),
    );
    workspace.convert_vocabulary().prints(&["token ids"]);
    assert_eq!(
        workspace.tokens_of("then<tool></s>"),
        "<s> ▁t he n <tool> </s>"
    );
    let types = &workspace.tokenizer_keys()["token_type"];
    assert_eq!(
        [0, 1, 3, 259, rows as usize].map(|id| &types[id]),
        [2, 3, 6, 1, 4]
    );
}

#[test]
fn tokenizer_model_alone_warns_of_spaces_after_markers_unless_it_is_legacy() {
    let rows = marked_tokens().len() as u64;
    let template = "{% for m in messages %}<|turn|>{{ m.content }}</s>{% endfor %}";
    for (key, value, warns) in [
        ("legacy", json!(false), true),
        ("tokenizer_class", json!("CodeLlamaTokenizerFast"), true),
        ("legacy", json!(true), false),
        ("legacy", Value::Null, false),
    ] {
        let mut model = bare_model(rows as usize + 1);
        let marker = json!({"content": "<|turn|>", "special": true});
        model.tokenizer_config["added_tokens_decoder"][rows.to_string()] = marker;
        model.tokenizer_config["chat_template"] = json!(template);
        model.tokenizer_config[key] = value;
        let workspace = without_tokenizer_json(&model);
        workspace.write("model/tokenizer.model", sentencepiece_model());
        let said = workspace.convert_vocabulary().stderr;
        let warning = "a chat prompt does not get the source's ids: llama.cpp has other rules";
        assert_eq!(said.contains(warning), warns, "{key}: {said}");
        assert_eq!(workspace.tokens_of("then"), "<s> ▁t he n");
    }
}

#[test]
fn vocab_json_and_merges_txt_convert_with_either_line_end() {
    let mut model = TinyModel::llama();
    let healthy = keys_of(&model);
    let added = model.tokenizer["added_tokens"].as_array().unwrap().clone();
    for token in added {
        model.tokenizer_config["added_tokens_decoder"][token["id"].to_string()] = token.clone();
    }
    for line_end in ["\n", "\r\n"] {
        let workspace = without_tokenizer_json(&model);
        let lines = [
            vec!["#version: 0.2".into()],
            merge_lines(&model),
            vec![String::new()],
        ];
        workspace.write("model/merges.txt", lines.concat().join(line_end));
        workspace.write(
            "model/vocab.json",
            model.tokenizer["model"]["vocab"].to_string(),
        );
        workspace.convert_vocabulary();
        assert_eq!(workspace.tokenizer_keys(), healthy);

        // These files hold no split rule, so here the class does decide.
        workspace.write(
            "model/tokenizer_config.json",
            r#"{"tokenizer_class": "Qwen2Tokenizer"}"#,
        );
        workspace.convert_vocabulary().says(&["`qwen2`"]);
    }
}

#[test]
fn vocab_txt_alone_converts() {
    let tokens = [
        "[PAD]", "[UNK]", "[CLS]", "[SEP]", "walk", "##ing", "Walk", "!",
    ];
    let mut model = bare_model(tokens.len());
    model.config["is_causal"] = json!(false);
    let workspace = without_tokenizer_json(&model);
    workspace.write("model/vocab.txt", tokens.join("\r\n"));
    workspace.convert_vocabulary();
    assert_eq!(
        workspace.tokens_of("Walking far!"),
        "[CLS] ▁walk ing [UNK] ▁! [SEP]"
    );

    workspace.write("model/tokenizer_config.json", r#"{"do_lower_case": false}"#);
    workspace
        .convert_vocabulary()
        .says(&["capitals or accents needs a recent runtime"]);
    assert_eq!(workspace.tokens_of("Walking"), "[CLS] ▁Walk ing [SEP]");
}

#[test]
fn unigram_keeps_its_scores_and_a_repeated_piece_gives_way() {
    let pieces = [
        ("<pad>", 0),
        ("</s>", 0),
        ("<unk>", 0),
        ("▁", -2),
        ("a", -9),
        ("b", -3),
        ("▁a", -3),
        ("ab", -9),
        ("a", -4),
    ];
    let mut model = bare_model(pieces.len());
    model.config["is_causal"] = json!(false);
    model.tokenizer_config = json!({"eos_token": "</s>", "add_eos_token": true});
    model.tokenizer = json!({
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "model": {"type": "Unigram", "unk_id": 2, "vocab": pieces},
    });
    let workspace = Workspace::with(&model);
    workspace.convert_vocabulary();
    assert_eq!(workspace.tokens_of("ab ba"), "▁a b ▁ b a </s>");
    let keys = workspace.tokenizer_keys();
    assert_eq!([&keys["model"], &keys["tokens"][4]], ["t5", "[PAD4]"]);
}

#[test]
fn a_normalizer_that_runtimes_lack_warns_with_an_example() {
    for (form, example) in [("NFC", r"cafe\u{301}"), ("NFKC", "…")] {
        let mut model = TinyModel::llama();
        model.tokenizer["normalizer"] = json!({"type": form});
        let run = Workspace::with(&model).convert_vocabulary();
        run.says(&["warning", form, example, "source:", "llama.cpp:"]);
    }
}

#[test]
fn a_damaged_tokenizer_is_refused_with_its_cause() {
    let charsmap = |text| json!({"type": "Precompiled", "precompiled_charsmap": text});
    for (pointer, value, cause) in [
        ("/model", Value::Null, "not a tokenizer"),
        ("/model/vocab", json!({}), "no tokens"),
        ("/model/vocab/a", json!(-1), "within `model.vocab`"),
        ("/model/vocab/a", json!(4_000_000_000u32), "the limit is"),
        ("/model/vocab/a", json!(0), "both have the id 0"),
        (
            "/model/merges/0",
            json!(["Ġt", "Ġthe"]),
            "lacks the token \"ĠtĠthe\"",
        ),
        ("/model/merges/0", json!("one"), "a merge of two tokens"),
        ("/model/merges", Value::Null, "a GGUF file cannot describe"),
        (
            "/normalizer",
            json!({"type": "Novel"}),
            "normalizer cannot be read",
        ),
        ("/normalizer", charsmap(json!("AAAA")), "character map"),
        ("/normalizer", charsmap(json!("AAAAAA==")), "character map"),
        ("/normalizer", charsmap(Value::Null), "character map"),
        (
            "/pre_tokenizer",
            json!({"type": "Whitespace"}),
            "spells a space neither",
        ),
        ("/post_processor", json!({"cls": ["<s>"]}), "has no id"),
    ] {
        let mut model = TinyModel::llama();
        *model.tokenizer.pointer_mut(pointer).unwrap() = value;
        assert_refused(&Workspace::with(&model), &["tokenizer.json", cause]);
    }
    let unclosed = Workspace::with(&split_by(&["(a"]));
    assert_refused(&unclosed, &["pre-tokenizer cannot be read"]);
}

#[test]
fn missing_or_foreign_files_are_refused() {
    let workspace = without_tokenizer_json(&TinyModel::llama());
    assert_refused(
        &workspace,
        &["has no tokenizer.json", "Copy the tokenizer files"],
    );
    workspace.write("model/vocab.json", r#"{"a": 0}"#);
    workspace.write("model/merges.txt", "#version: 0.2\na b c\n");
    assert_refused(&workspace, &["merges.txt", "line 2"]);
    workspace.write("model/tokenizer.model", "neither");
    assert_refused(&workspace, &["tokenizer.model", "nor a tiktoken file"]);
}

#[test]
fn damaged_files_of_publishers_own_forms_are_refused() {
    let rwkv = "rwkv_vocab_v20230424.txt";
    for (name, text, cause) in [
        ("tokenizer.model", "IQ== 0\nIg==\n", "line 2"),
        ("tokenizer.model", "IQ== 0\nIg== 1\n", "the byte 0x00"),
        (
            "other.tiktoken",
            "IQ== 0\n",
            "does not say how text is split",
        ),
        (rwkv, "1 'a' 1\n2 '\\xe9' 1\n", "line 2"),
        (rwkv, "1 exit() 1\n", "line 1"),
        ("tokenizer.jsonl", "[\"a\"]\n", "a text and a score"),
        ("tokenizer.jsonl", "[\"a\", 0]\n", "the byte token <0x00>"),
    ] {
        let workspace = without_tokenizer_json(&TinyModel::llama());
        workspace.write(&format!("model/{name}"), text);
        assert_refused(&workspace, &[name, cause]);
    }
}

#[test]
fn only_a_model_that_reads_no_text_may_lack_a_vocabulary() {
    let workspace = Workspace::with(&TinyModel::llama());
    let line = "--model model out.gguf --override-kv tokenizer.ggml.model=str:none";
    workspace.run(line).fails(&["aborts on any text"]);
    workspace.run(&format!("{line} --no-verify")).succeeds();
    let run = workspace.run("verify out.gguf").exits(1);
    run.prints(&["there is no vocabulary"]);
}
