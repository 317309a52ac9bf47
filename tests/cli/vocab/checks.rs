//! What the check says of files that are wrong, and of sources that are odd.

use serde_json::{Value, json};

use super::fixtures::*;
use super::{CONVERT, assert_refused};
use crate::support::{Run, TinyModel, Workspace};

const VERIFY: &str = "verify out.gguf --model model";

/// Verifies a file that was made from `mistaken` against `source`.
fn verify_as(mistaken: &TinyModel, source: &TinyModel) -> Run {
    let workspace = Workspace::with(mistaken);
    workspace.run(&format!("{CONVERT} --no-verify")).succeeds();
    workspace.save("model", source);
    workspace.run(VERIFY)
}

/// Verifies a file of `source` in which one `tokenizer.ggml.` key was changed.
fn verify_with(change: &str, source: &TinyModel, line: &str) -> Run {
    let workspace = Workspace::with(source);
    let flags = format!("--no-verify --override-kv tokenizer.ggml.{change}");
    workspace.run(&format!("{CONVERT} {flags}")).succeeds();
    workspace.run(line)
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

#[test]
fn swapped_added_tokens_fail() {
    let [swapped, source] = [["</a>", "<a>"], ["<a>", "</a>"]].map(|two| with_tokens(&two, false));
    verify_as(&swapped, &source).fails(&["token 272 is \"</a>\", but \"<a>\""]);
}

#[test]
fn a_vocabulary_that_is_cut_short_fails_unless_the_config_cuts_it() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.run(&format!("{CONVERT} --vocab-only")).succeeds();
    let mut source = with_tokens(&["<think>"], false);
    workspace.save("model", &source);
    workspace.run(VERIFY).fails(&["lacks \"<think>\" (272)"]);
    set_rows(&mut source, NEXT_ID);
    workspace.save("model", &source);
    workspace.run(VERIFY).succeeds();
}

#[test]
fn a_control_token_that_is_not_special_fails_unless_llama_cpp_makes_it_one() {
    let verify = |text| verify_as(&with_tokens(&[text], true), &with_tokens(&[text], false));
    verify("<think>").fails(&["leaves out of replies", "\"<think>\" (272)"]);
    for text in ["<pad>", "<|odd|>", "<end_of_turn>"] {
        verify(text).succeeds();
    }
}

#[test]
fn an_eos_that_names_ordinary_text_fails() {
    let run = verify_with("eos_token_id=int:13", &TinyModel::llama(), VERIFY);
    run.fails(&[
        "ordinary text: \".\" (13)",
        "the source stops at \"<|im_end|>\"",
    ]);
}

#[test]
fn a_wrong_bos_or_eos_fails_if_the_template_uses_it() {
    let source = with_turn("{{ bos_token }}{{ m.content }}{{ eos_token }}");
    for role in ["bos", "eos"] {
        let change = format!("{role}_token_id=int:{IM_START}");
        verify_with(&change, &source, VERIFY)
            .fails(&[&format!("`{role}_token` is \"<|im_start|>\"")]);
        verify_with(&change, &TinyModel::llama(), VERIFY).succeeds();
    }
}

#[test]
fn a_stop_id_that_only_the_models_config_has_is_missed() {
    let forgetful = with_tokens(&["@fin"], true);
    let mut source = forgetful.clone();
    source.config["eos_token_id"] = json!([IM_END, NEXT_ID]);
    verify_as(&forgetful, &source)
        .succeeds()
        .prints(&["the source stops at \"@fin\""]);
}

#[test]
fn a_stop_token_only_after_the_whole_conversation_ends_no_turn() {
    let turn = "{{ m.content }}<|im_start|>{{ eos_token if loop.last }}";
    Workspace::with(&with_turn(turn))
        .convert_vocabulary()
        .says(&["replies may run on"]);
}

#[test]
fn merges_without_a_split_rule_warn_even_without_a_source() {
    let run = verify_with("pre=str:", &TinyModel::llama(), "verify out.gguf");
    run.succeeds()
        .prints(&["warning", "tokenizer.ggml.pre is missing"]);
}

#[test]
fn a_vocabulary_on_which_llama_cpp_crashes_says_so() {
    let mut model = marked_bpe(true);
    let tokens = marked_tokens()
        .into_iter()
        .map(|token| token.replace("<0x", "<"));
    model.tokenizer["model"]["vocab"] = numbered(&Vec::from_iter(tokens));
    model.tokenizer["model"]["byte_fallback"] = json!(false);
    let workspace = Workspace::with(&model);
    workspace
        .convert_vocabulary()
        .says(&["strings make llama.cpp crash"]);
    workspace
        .run("verify out.gguf")
        .succeeds()
        .prints(&["llama.cpp crashes"]);
}

#[test]
fn older_converters_spelling_of_unused_word_pieces_passes() {
    let word_piece = |last: &str| {
        let mut model = bare_model(5);
        let vocab = numbered(&["[UNK]", "[CLS]", "[SEP]", "a", last]);
        model.tokenizer = json!({
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
            "model": {"vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##"},
        });
        model
    };
    // A piece that continues a word is written without a mark.
    let verify = |text| verify_as(&word_piece(&format!("##{text}")), &word_piece(text));
    verify("[unused0]").prints(&["passed       vocabulary"]);
    verify("b").fails(&["token 4 is \"b\""]);
}

#[test]
fn a_pipeline_that_its_own_library_cannot_run_is_refused_without_a_panic() {
    let mut no_length = split_by(&[QWEN2]);
    no_length.tokenizer["pre_tokenizer"]["pretokenizers"][0] =
        json!({"type": "FixedLength", "length": 0});
    let mut no_pattern = TinyModel::llama();
    no_pattern.tokenizer["normalizer"] =
        json!({"type": "Replace", "pattern": {"Regex": ""}, "content": "x"});
    for model in [no_length, no_pattern, split_by(&[r"(.*)*(.*)*\d{9}x"])] {
        let workspace = Workspace::with(&model);
        assert_refused(&workspace, &["tokenizer.json", "cannot run"]);
        assert!(!workspace.run(CONVERT).stderr.contains("panicked"));
    }
}
