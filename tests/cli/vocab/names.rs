//! How the pre-tokenizer name is found.

use serde_json::json;

use super::fixtures::*;
use super::{CONVERT, assert_refused, keys_of};
use crate::support::{Run, TinyModel, Workspace};

/// Keeps "the" whole and cuts "123" after two digits, as no known rule does.
const UNKNOWN: &str = r" ?\p{L}+|\p{N}{1,2}|'\p{L}|\s+";

const O200K: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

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

/// Of a model that is refused.
fn hash(workspace: &Workspace) -> String {
    let refusal = workspace.run(CONVERT).exits(1).stderr;
    refusal.split_once("hash:").unwrap().1.trim_start()[..64].to_owned()
}

/// With a table that lists `hash` under `name`.
fn convert(workspace: &Workspace, name: &str, hash: &str) -> Run {
    let table = format!("schema = 1\n[[tokenizer]]\nname = '{name}'\nhashes = ['{hash}']\n");
    workspace.write("settings/pre_tokenizer_hashes.toml", table);
    let mut command = workspace.command();
    Run::of(
        command
            .env("HF2GGUF_CONFIG_DIR", "settings")
            .args(CONVERT.split(' ')),
    )
}

#[test]
fn a_hash_does_not_vouch_for_another_rule() {
    let workspace = Workspace::with(&split_by(&["h", QWEN2]));
    let run = convert(&workspace, "qwen2", &hash(&workspace));
    run.fails(&["no pre-tokenizer that splits", "listed as `qwen2`"]);
}

#[test]
fn a_hash_stands_where_llama_cpp_approximates_a_rule_in_other_words() {
    let in_other_words = O200K.replace(r"\p{N}{1,3}", r"\p{N}\p{N}?\p{N}?");
    let mut model = split_by(&[r"\d{1,3}(?=(?:\d{3})*\b)", &in_other_words]);
    // Under this name llama.cpp does not cut where the case changes.
    let word = "aBcDeFg";
    for end in 2..=word.len() {
        add_word(
            &mut model,
            &word[..end],
            Some([&word[..end - 1], &word[end - 1..end]]),
        );
    }
    let workspace = Workspace::with(&model);
    let run = convert(&workspace, "tiny_aya", &hash(&workspace)).succeeds();
    let said = run
        .says(&["`tiny_aya`, found by its hash, but some ids differ"])
        .stderr;
    let counts = said.split_once("warning: ").unwrap().1.split(' ').take(3);
    let counts: Vec<usize> = counts.filter_map(|word| word.parse().ok()).collect();
    assert!(
        counts[0] * 20 > counts[1],
        "too rare to need the excuse: {said}"
    );
}

#[test]
fn an_older_name_is_preferred_if_every_token_gets_the_same_ids() {
    let mut model = split_by(&[O200K]);
    model.tokenizer["model"]["ignore_merges"] = json!(true);
    add_word(&mut model, "xy", Some(["x", "y"]));
    assert_eq!(keys_of(&model)["pre"], "gpt-4o");
    // No merge leads to this token, and no probe has it.
    add_word(&mut model, "zq", None);
    assert_eq!(keys_of(&model)["pre"], "granite-embed-multi-97m");
}

#[test]
fn the_users_table_is_read_and_its_names_are_confirmed() {
    // This differs from `qwen2` on one probe.
    let workspace = Workspace::with(&split_by(&["(?<=weat)h", QWEN2]));
    let hash = hash(&workspace);
    convert(&workspace, "tomorrows-rule", "0123").fails(&["pre_tokenizer_hashes.toml", "0123"]);
    let run = convert(&workspace, "tomorrows-rule", &hash).succeeds();
    assert!(!run.prints(&["not checked"]).stdout.contains("token ids"));
    assert_eq!(workspace.tokenizer_keys()["pre"], "tomorrows-rule");
    convert(&workspace, "megrez", &hash).succeeds().says(&[
        "`megrez`, found by its hash, but some ids differ",
        "approximates",
    ]);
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
