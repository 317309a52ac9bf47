//! What the check says of files that are wrong, and of sources that are odd.

use serde_json::{Value, json};

use super::CONVERT;
use super::fixtures::*;
use crate::support::{Run, TinyModel, Workspace};

const VERIFY: &str = "verify out.gguf --model model";

/// Verifies a file that was made from `mistaken` against `source`.
fn verify_as(mistaken: &TinyModel, source: &TinyModel) -> Run {
    let workspace = Workspace::with(mistaken);
    workspace.run(&format!("{CONVERT} --no-verify")).succeeds();
    workspace.save("model", source);
    workspace.run(VERIFY)
}

fn outcome(run: Run, check: &str) -> Value {
    let checks = run.json()["checks"].take();
    let mut checks = checks.as_array().unwrap().iter();
    checks.find(|finding| finding["check"] == check).unwrap()["outcome"].clone()
}

fn with_turn(turn: &str) -> TinyModel {
    let mut model = TinyModel::llama();
    let template = format!("{{% for m in messages %}}{turn}{{% endfor %}}");
    model.tokenizer_config["chat_template"] = json!(template);
    model
}

#[test]
fn ids_pass_only_when_they_were_compared() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.convert_vocabulary();
    let ids = |line: &str| outcome(workspace.run(line).succeeds(), "token ids");
    assert_eq!(ids("verify out.gguf --json"), "not_checked");
    assert_eq!(ids("verify out.gguf --json --model model"), "passed");
}

#[test]
fn a_wrong_split_rule_fails_with_both_tokenizations() {
    let run = verify_as(&split_by(&[QWEN2]), &split_by(&[UFAKZEKA]));
    let run = run.fails(&["`qwen2` is the wrong split rule", "needs `ufakzeka`"]);
    run.prints(&["\"Ankara'da\"", r#""'d", "a"]"#]);
}

#[test]
fn a_rule_that_cuts_elsewhere_warns_even_if_no_probe_shows_it() {
    let mut source = TinyModel::llama();
    source.tokenizer["pre_tokenizer"] = split_by(&[UFAKZEKA]).tokenizer["pre_tokenizer"].take();
    let run = Workspace::with(&source).run(&format!("{CONVERT} --pre qwen2"));
    run.succeeds()
        .says(&["warning: no probe gets other ids, but `qwen2` cuts"]);
}

#[test]
fn tokens_recoded_to_gpt2_bytes_fail_even_without_a_source() {
    let source = marked_bpe(false);
    let mut recoded = source.clone();
    let recode = |json: &Value| json.to_string().replace('▁', "Ġ").replace('é', "Ã©");
    recoded.tokenizer["model"] = recode(&source.tokenizer["model"]).parse().unwrap();
    recoded.tokenizer["normalizer"] = json!({"type": "ByteLevel"});
    let workspace = Workspace::with(&recoded);
    workspace
        .run(&format!("{CONVERT} --pre sarvam-moe --no-verify"))
        .succeeds();
    workspace.save("model", &source);
    for line in [VERIFY, "verify out.gguf"] {
        workspace.run(line).fails(&["recoded to GPT-2 bytes"]);
    }
    workspace
        .run(&format!("{CONVERT} --pre gpt-2"))
        .fails(&["reads them as GPT-2 bytes"]);
}

#[test]
fn other_tokens_or_merges_fail() {
    let healthy = TinyModel::llama();
    let mut swapped = healthy.clone();
    swapped.tokenizer["model"]["vocab"]["!"] = json!(1);
    swapped.tokenizer["model"]["vocab"]["\""] = json!(0);
    verify_as(&swapped, &healthy).fails(&["token 0 is", "another vocabulary"]);

    let mut short = healthy.clone();
    short.tokenizer["model"]["merges"]
        .as_array_mut()
        .unwrap()
        .pop();
    verify_as(&short, &healthy).fails(&["merge 12 is missing, but \"d a\""]);
}

#[test]
fn a_missing_leading_space_fails() {
    let mut bare = marked_bpe(true);
    bare.tokenizer["normalizer"]["normalizers"]
        .as_array_mut()
        .unwrap()
        .remove(0);
    verify_as(&bare, &marked_bpe(true)).fails(&["token ids"]);
}

#[test]
fn a_marker_that_lost_its_type_fails() {
    let healthy = TinyModel::llama();
    let mut ordinary = healthy.clone();
    for (id, text) in [(END_OF_TEXT, "<|endoftext|>"), (IM_START, "<|im_start|>")] {
        ordinary.tokenizer["model"]["vocab"][text] = json!(id);
    }
    ordinary.tokenizer["added_tokens"]
        .as_array_mut()
        .unwrap()
        .remove(1);
    let run = verify_as(&ordinary, &healthy).exits(1);
    run.prints(&["FAILED       chat template: the marker \"<|im_start|>\" (270) is one id"]);
}

#[test]
fn a_lost_bos_fails() {
    let mut source = TinyModel::llama();
    put_before_text(&mut source, "<|endoftext|>", END_OF_TEXT);
    verify_as(&TinyModel::llama(), &source).fails(&["BOS", "puts nothing before"]);
}

#[test]
fn a_lost_stop_token_warns_and_fails_if_it_ends_the_turn() {
    for (ending, status) in [("<|im_end|>", 0), ("@turn", 1)] {
        let mut forgetful = with_turn(&format!("{{{{ m.content }}}}{ending}"));
        add_tokens(&mut forgetful, &["@turn"], true);
        set_rows(&mut forgetful, NEXT_ID + 1);
        let workspace = Workspace::with(&forgetful);
        workspace.convert_vocabulary();
        workspace.write("model/generation_config.json", r#"{"eos_token_id": 272}"#);
        workspace
            .run(VERIFY)
            .exits(status)
            .prints(&["the source stops at \"@turn\""]);
    }
}

#[test]
fn odd_templates_warn_but_convert() {
    for (turn, warning) in [
        ("{{ m.content }}<|im_start|>", "no stop token"),
        (
            "<|speaker|>{{ m.content }}<|im_end|>",
            "\"<|speaker|>\" is not one id",
        ),
        ("{{ bos_token * 2 }}{{ m.content }}<|im_end|>", "twice"),
        ("{{ m.content | novel_filter }}", "cannot be rendered"),
        ("{% if %}", "cannot be rendered"),
        (
            "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
            "cannot be rendered",
        ),
        ("{{ 'a ' * 9999999 }}", "cannot be rendered"),
        ("<|im_end|>", "leaves out part"),
    ] {
        let run = Workspace::with(&with_turn(turn)).convert_vocabulary();
        assert!(
            !run.says(&["warning", warning])
                .stdout
                .contains("chat template")
        );
    }
}

#[test]
fn a_turn_may_end_at_the_next_marker_or_only_at_the_last_reply() {
    for turn in [
        "<|im_end|>{{ m.content }}",
        "{{ m.content }}{{ '<|im_end|>' if loop.last else '<|im_start|>' }}",
    ] {
        Workspace::with(&with_turn(turn))
            .convert_vocabulary()
            .prints(&["chat template"]);
    }
}

#[test]
fn the_users_text_is_compared_and_cut_down_to_the_difference() {
    let mut model = TinyModel::llama();
    model.tokenizer["normalizer"] =
        json!({"type": "Replace", "pattern": {"String": "qq"}, "content": "k"});
    let workspace = Workspace::with(&model);
    workspace.convert_vocabulary().prints(&["token ids"]);
    let filler = "the rain in the hills ".repeat(500);
    workspace.write("notes.txt", format!("{filler}aqqa {filler}"));
    let run = workspace
        .run(&format!("{VERIFY} --text notes.txt"))
        .succeeds();
    assert!(run.prints(&["(Replace)", "qq"]).stdout.len() < 3000);
}
