//! How the pre-tokenizer name is found.

use serde_json::json;

use super::fixtures::*;
use super::{CONVERT, assert_refused, keys_of};
use crate::support::{Run, TinyModel, Workspace};

/// Keeps "the" whole and cuts "123" after two digits, as no known rule does.
const UNKNOWN: &str = r" ?\p{L}+|\p{N}{1,2}|'\p{L}|\s+";

#[test]
fn a_known_rule_with_a_new_vocabulary_is_found_by_its_structure() {
    for (model, name) in [
        (TinyModel::llama(), "gpt-2"),
        (split_by(&[QWEN2]), "qwen2"),
        (split_by(&[UFAKZEKA]), "ufakzeka"),
        (marked_bpe(false), "sarvam-moe"),
    ] {
        let workspace = Workspace::with(&model);
        let run = workspace.convert_vocabulary();
        run.says(&[&format!("`{name}`, found by its structure")])
            .prints(&["token ids"]);
        assert_eq!(workspace.tokenizer_keys()["pre"], name);
    }
}

#[test]
fn ignoring_merges_chooses_between_names_with_one_regex() {
    let mut model = split_by(&[&QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")]);
    assert_eq!(keys_of(&model)["pre"], "dbrx");
    model.tokenizer["model"]["ignore_merges"] = json!(true);
    assert_eq!(keys_of(&model)["pre"], "llama-bpe");
}

#[test]
fn a_known_rule_in_other_words_is_found_by_its_ids() {
    let model = split_by(&[&QWEN2.replace(r"\p{L}+", r"\p{L}\p{L}*")]);
    Workspace::with(&model)
        .convert_vocabulary()
        .says(&["`qwen2`, found by trying known names"]);
}

#[test]
fn an_unknown_rule_is_refused_with_the_evidence() {
    let workspace = Workspace::with(&split_by(&[UNKNOWN]));
    let parts = [
        UNKNOWN,
        "hash:",
        "The nearest is `",
        "text:",
        "source:",
        "llama.cpp:",
        "--pre",
    ];
    assert_refused(&workspace, &parts);
    workspace
        .run(&format!("{CONVERT} --pre gpt-2"))
        .fails(&["no known name fits"]);
    workspace
        .run(&format!("{CONVERT} --pre gpt-2 --no-verify"))
        .succeeds();
}

#[test]
fn a_forced_name_is_written_but_must_be_right() {
    let workspace = Workspace::with(&split_by(&[UFAKZEKA]));
    let force = |name| workspace.run(&format!("{CONVERT} --pre {name}"));
    force("qwen2").fails(&[
        "`qwen2` is the wrong split rule",
        "needs `ufakzeka`",
        "Ankara'da",
    ]);
    force("qwen-2").fails(&["no pre-tokenizer of this name", "`qwen2`"]);
    assert_eq!(workspace.files(), [""; 0]);

    let workspace = Workspace::with(&split_by(&[QWEN2]));
    workspace
        .run(&format!("{CONVERT} --pre stablelm2"))
        .succeeds()
        .says(&["given with --pre"]);
    assert_eq!(workspace.tokenizer_keys()["pre"], "stablelm2");
}

#[test]
fn the_users_table_is_read_and_its_names_are_confirmed() {
    let workspace = Workspace::with(&split_by(&[UNKNOWN]));
    let hash = |workspace: &Workspace| {
        let refusal = workspace.run(CONVERT).exits(1).stderr;
        refusal.split_once("hash:").unwrap().1.trim_start()[..64].to_owned()
    };
    let convert = |workspace: &Workspace, name: &str, hash: &str| {
        let table = format!("schema = 1\n[[tokenizer]]\nname = '{name}'\nhashes = ['{hash}']\n");
        workspace.write("settings/pre_tokenizer_hashes.toml", table);
        let mut command = workspace.command();
        Run::of(
            command
                .env("HF2GGUF_CONFIG_DIR", "settings")
                .args(CONVERT.split(' ')),
        )
    };
    let hash = hash(&workspace);
    convert(&workspace, "tomorrows-rule", "0123").fails(&["pre_tokenizer_hashes.toml", "0123"]);
    let run = convert(&workspace, "tomorrows-rule", &hash).succeeds();
    assert!(!run.prints(&["not checked"]).stdout.contains("token ids"));
    assert_eq!(workspace.tokenizer_keys()["pre"], "tomorrows-rule");
    convert(&workspace, "phi-2", &hash)
        .succeeds()
        .says(&["`phi-2`, found by its hash", "approximates"]);
}

#[test]
fn a_name_that_old_runtimes_lack_warns() {
    let run = Workspace::with(&split_by(&[UFAKZEKA])).convert_vocabulary();
    run.says(&["`ufakzeka` needs a recent runtime", "9222"]);
    let run = Workspace::with(&split_by(&[QWEN2])).convert_vocabulary();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
}

#[test]
fn merges_over_raw_text_can_be_written_with_scores_for_ollama() {
    let workspace = Workspace::with(&marked_bpe(false));
    workspace
        .convert_vocabulary()
        .says(&["Ollama 0.24 does not know", "`--pre default`"]);
    let run = workspace
        .run(&format!("{CONVERT} --pre default"))
        .succeeds();
    assert_eq!(run.prints(&["token ids"]).stderr, "");
    assert_eq!(workspace.tokenizer_keys()["model"], "llama");
}

#[test]
fn tokens_across_a_line_end_are_written_with_scores() {
    let mut model = marked_bpe(false);
    let rows = marked_tokens().len() as u64;
    model.tokenizer["model"]["vocab"][".\n"] = json!(rows);
    model.tokenizer["model"]["merges"]
        .as_array_mut()
        .unwrap()
        .push(json!([".", "\n"]));
    set_rows(&mut model, rows + 1);
    let workspace = Workspace::with(&model);
    workspace.convert_vocabulary();
    assert_eq!(workspace.tokenizer_keys()["model"], "llama");
    assert_eq!(workspace.tokens_of("he.\n"), "he .\n");
}
