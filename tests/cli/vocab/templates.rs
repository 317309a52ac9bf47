//! Where chat templates are found.

use serde_json::{Value, json};

use super::{assert_refused, keys_with};
use crate::support::{TinyModel, Workspace};

fn with_template(template: Value) -> TinyModel {
    let mut model = TinyModel::llama();
    model.tokenizer_config["chat_template"] = template;
    model
}

#[test]
fn templates_are_embedded_exactly_in_transformers_order() {
    let jinja = ("chat_template.jinja", "\u{feff} {{ 'ü' }}\r\n\n");
    let processor = ("chat_template.json", r#"{"chat_template": "processor"}"#);
    let found = |own, files: &[_]| keys_with(&with_template(own), files)["chat_template"].take();
    assert_eq!(found(json!("own"), &[jinja, processor]), " {{ 'ü' }}\n\n");
    assert_eq!(found(json!("own\r\n"), &[processor]), "own\r\n");
    assert_eq!(found(Value::Null, &[processor]), "processor");
    assert_eq!(found(Value::Null, &[]), Value::Null);
}

#[test]
fn named_templates_come_from_a_list_or_a_folder() {
    let list = json!([
        {"name": "tool-use", "template": "tools"},
        {"name": "default", "template": "plain"},
    ]);
    let listed = keys_with(&with_template(list), &[]);
    assert_eq!(listed["chat_template"], "plain");
    assert_eq!(listed["chat_template.tool_use"], "tools");
    assert_eq!(listed["chat_templates"], json!(["tool_use"]));
    let files = [
        ("chat_template.jinja", "plain"),
        ("additional_chat_templates/tool-use.jinja", "tools"),
    ];
    assert_eq!(keys_with(&TinyModel::llama(), &files), listed);
}

#[test]
fn a_template_that_is_not_text_is_refused() {
    let workspace = Workspace::with(&with_template(json!([7])));
    assert_refused(&workspace, &["tokenizer_config.json", "chat_template"]);
}
