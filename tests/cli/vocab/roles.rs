//! Rows, control tokens, BOS and stop tokens.

use serde_json::{Value, json};

use super::fixtures::*;
use super::{assert_refused, keys_of, keys_with};
use crate::support::{TinyModel, Workspace};

const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

#[test]
fn spare_rows_get_unused_tokens() {
    let mut model = TinyModel::llama();
    set_rows(&mut model, 280);
    let keys = keys_of(&model);
    assert_eq!(keys["tokens"].as_array().unwrap().len(), 280);
    assert_eq!(keys["tokens"][279], "[PAD279]");
    assert_eq!(
        [271, 272].map(|id| &keys["token_type"][id]),
        [CONTROL, UNUSED]
    );

    model.config["vocab_size"] = json!(NEXT_ID);
    assert_eq!(keys_of(&model), keys, "the tensor's rows decide");
}

#[test]
fn a_token_with_no_row_is_dropped_unless_it_is_needed() {
    let mut model = TinyModel::llama();
    add_tokens(&mut model, &["<late>"], true);
    model.tokenizer_config["pad_token"] = json!("<late>");
    let workspace = Workspace::with(&model);
    workspace
        .convert_vocabulary()
        .says(&["warning", "dropped", "\"<late>\" (272)"]);
    assert_eq!(workspace.tokenizer_keys(), keys_of(&TinyModel::llama()));

    for (key, role) in [
        ("bos_token", "begins a text"),
        ("eos_token", "ends a text"),
        ("chat_template", "is in the chat template"),
    ] {
        let mut model = model.clone();
        model.tokenizer_config[key] = json!("<late>");
        assert_refused(
            &Workspace::with(&model),
            &["<late>", role, "272 rows", "resize"],
        );
    }
}

#[test]
fn a_marker_that_any_file_calls_special_is_a_control_token() {
    let plain = with_tokens(&["[turn]"], false);
    let type_of = |keys: Value| keys["token_type"][NEXT_ID as usize].clone();
    assert_eq!(type_of(keys_of(&plain)), USER_DEFINED);
    let map = [(
        "special_tokens_map.json",
        r#"{"additional_special_tokens": ["[turn]"]}"#,
    )];
    assert_eq!(type_of(keys_with(&plain, &map)), CONTROL);
    assert_eq!(
        type_of(keys_of(&with_tokens(&["<|turn|>"], false))),
        CONTROL
    );

    let described = |special| json!({"272": {"content": "[turn]", "special": special}});
    let mut absent = TinyModel::llama();
    set_rows(&mut absent, NEXT_ID + 1);
    for (mut model, key, value) in [
        (plain.clone(), "added_tokens_decoder", described(true)),
        (
            with_tokens(&["[turn]"], true),
            "added_tokens_decoder",
            described(false),
        ),
        (absent, "added_tokens_decoder", described(true)),
        (plain.clone(), "extra_special_tokens", json!(["[turn]"])),
        (
            plain,
            "extra_special_tokens",
            json!({"turn_token": "[turn]"}),
        ),
    ] {
        model.tokenizer_config[key] = value;
        let workspace = Workspace::with(&model);
        workspace.convert_vocabulary();
        assert_eq!(type_of(workspace.tokenizer_keys()), CONTROL, "{key}");
        assert_eq!(workspace.tokens_of("a[turn]b"), "a [turn] b");
    }
}

#[test]
fn stop_ids_are_gathered_from_all_three_files() {
    let mut model = with_tokens(&["@fin", "@halt", "@over"], true);
    model.tokenizer_config = json!({"eos_token": "@fin"});
    model.config["eos_token_id"] = json!(273);
    let generation = [("generation_config.json", r#"{"eos_token_id": [274, 272]}"#)];
    let keys = keys_with(&model, &generation);
    let ids = ["eos_token_id", "eot_token_id", "eom_token_id"].map(|key| &keys[key]);
    assert_eq!(ids, [272, 274, 273]);
    assert_eq!(keys["eos_token_ids"], json!([272, 274, 273]));
}

#[test]
fn stop_ids_that_do_not_fit_are_named() {
    let mut model = with_tokens(&["@fin", "@halt", "@over", "@turn"], true);
    let template = "{% for m in messages %}{{ m.content }}@turn{% endfor %}";
    model.tokenizer_config = json!({"eos_token": "@fin", "chat_template": template});
    model.config["eos_token_id"] = json!([IM_END, 273, 274, 275]);
    let workspace = Workspace::with(&model);
    workspace
        .convert_vocabulary()
        .says(&["will not stop at \"@over\" (274)\n"]);
    let keys = workspace.tokenizer_keys();
    // llama.cpp knows <|im_end|> by itself, and the token that ends a turn comes first.
    assert_eq!([&keys["eot_token_id"], &keys["eom_token_id"]], [275, 273]);
}

#[test]
fn a_left_over_stop_id_that_names_ordinary_text_is_passed_over() {
    let mut model = TinyModel::llama();
    model.config["eos_token_id"] = json!(2);
    assert_eq!(keys_of(&model), keys_of(&TinyModel::llama()));
}

#[test]
fn a_stop_id_copied_from_the_models_config_is_passed_over_too() {
    let generation = |copied| json!({"eos_token_id": 2, "_from_model_config": copied}).to_string();
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.write("model/generation_config.json", generation(true));
    assert!(!workspace.convert_vocabulary().stderr.contains("warning"));
    assert_eq!(workspace.tokenizer_keys(), keys_of(&TinyModel::llama()));

    workspace.write("model/generation_config.json", generation(false));
    workspace
        .convert_vocabulary()
        .says(&["warning", "at ordinary text: \"#\" (2)"]);
    assert_eq!(workspace.tokenizer_keys()["eot_token_id"], 2);
    workspace
        .run("verify out.gguf")
        .succeeds()
        .prints(&["at ordinary text"]);
}

#[test]
fn a_usual_spelling_outranks_a_left_over_id() {
    let mut model = bare_model(NEXT_ID as usize);
    model.config["eos_token_id"] = json!(2);
    assert_eq!(keys_of(&model)["eos_token_id"], END_OF_TEXT);
}

#[test]
fn markers_that_a_chat_parser_reads_are_not_hidden() {
    let keys = keys_of(&with_tokens(&["<|channel>", "<|\"|>", "<|turn>"], true));
    let types = [272, 273, 274].map(|id| &keys["token_type"][id]);
    assert_eq!(types, [USER_DEFINED, USER_DEFINED, CONTROL]);
}

#[test]
fn a_token_that_repeats_another_up_to_a_nul_only_warns() {
    let mut model = marked_bpe(false);
    let rows = marked_tokens().len();
    let bpe = &mut model.tokenizer["model"];
    bpe["vocab"]["\0"] = json!(rows);
    bpe["vocab"]["▁\0"] = json!(rows + 1);
    bpe["merges"]
        .as_array_mut()
        .unwrap()
        .push(json!(["▁", "\0"]));
    set_rows(&mut model, rows as u64 + 2);
    let workspace = Workspace::with(&model);
    workspace
        .convert_vocabulary()
        .says(&["warning", "NUL", "\"▁\\0\""]);
    assert_eq!(workspace.tokenizer_keys()["token_type"][rows + 1], UNUSED);
    assert_eq!(workspace.tokens_of("e e"), "e ▁ e");
}

#[test]
fn the_bos_flag_says_what_the_source_does() {
    let template = "{{ bos_token }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    // The flag, the post-processor and the template, then whether the runtime must add BOS.
    for (flag, processor, in_template, adds) in [
        (None, false, false, false),
        (Some(false), false, false, false),
        (Some(true), false, false, true),
        (None, true, false, true),
        (Some(false), true, false, true),
        (None, false, true, false),
        (None, true, true, true),
    ] {
        let mut model = TinyModel::llama();
        model.tokenizer_config["add_bos_token"] = json!(flag);
        if processor {
            put_before_text(&mut model, "<|endoftext|>", END_OF_TEXT);
        }
        if in_template {
            model.tokenizer_config["chat_template"] = json!(template);
        }
        let workspace = Workspace::with(&model);
        let run = workspace.convert_vocabulary();
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        let keys = workspace.tokenizer_keys();
        assert_eq!(
            [&keys["add_bos_token"], &keys["add_eos_token"]],
            [adds, false]
        );
    }
}

#[test]
fn bos_is_the_token_that_the_post_processor_adds() {
    let mut model = TinyModel::llama();
    put_before_text(&mut model, "<|im_start|>", IM_START);
    assert_eq!(keys_of(&model)["bos_token_id"], IM_START);

    let ids = "/post_processor/special_tokens/<|im_start|>/ids";
    *model.tokenizer.pointer_mut(ids).unwrap() = json!([END_OF_TEXT, IM_START]);
    Workspace::with(&model)
        .convert_vocabulary()
        .says(&["warning", "but the source puts"]);
}
