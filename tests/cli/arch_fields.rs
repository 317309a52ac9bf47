//! The fields of architecture files that look beyond `config.json` and the usual layers.

use crate::support::{TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf --outtype f32 --arch-dir archs";

fn workspace(model: &TinyModel, rules: &str) -> Workspace {
    let workspace = Workspace::with(model);
    let file =
        format!("schema = 1\nextends = \"llama\"\nclasses = [\"LlamaForCausalLM\"]\n{rules}");
    workspace.write("archs/llama.toml", file);
    workspace
}

#[test]
fn one_file_can_name_the_next() {
    let rules = r#"
        [files]
        index = "'index.json'"
        part = "index[0] if index"
        [checks.part]
        note_if = true
        message = "the part is {{ part.size if part else 'absent' }}"
    "#;
    let workspace = workspace(&TinyModel::llama(), rules);
    workspace.run(CONVERT).succeeds().says(&["part is absent"]);

    workspace.write("model/index.json", "\u{feff}[\"sub/part.json\"]");
    workspace.write("model/sub/part.json", r#"{"size": 7}"#);
    workspace.run(CONVERT).succeeds().says(&["part is 7"]);

    workspace.write("outside.json", r#"{"size": 8}"#);
    workspace.write("model/index.json", r#"["../outside.json"]"#);
    workspace.run(CONVERT).succeeds().says(&["part is absent"]);

    workspace.write("model/index.json", "[");
    workspace.run(CONVERT).fails(&["index.json", "not JSON"]);
}

#[test]
fn a_named_token_must_be_one_token() {
    let rules = |text| {
        format!(
            "[tokens]\nid = \"'{text}'\"\n[tensors]\n\"cls.output.weight\" = {{ values = \"[id]\" }}"
        )
    };
    let [a, b] = ["a", "b"].map(|text| {
        let workspace = workspace(&TinyModel::llama(), &rules(text));
        workspace.run(CONVERT).succeeds();
        (workspace.run("verify out.gguf --model model --arch-dir archs")).succeeds();
        workspace.tensors("out.gguf")["cls.output.weight"].floats()[0]
    });
    assert_eq!(a + 1.0, b);
    let split = workspace(&TinyModel::llama(), &rules("qzqz"));
    split.run(CONVERT).fails(&["\"qzqz\" to be one token"]);
}

#[test]
fn a_rule_can_have_its_own_layers() {
    let rules = r#"
        [tensors]
        "dec.blk.{layer}.scale" = [
            { layers = "[7]", values = "[layer]", ops = "mul(0.5)" },
            { layers = "range(7, 9)", values = "[layer]" },
        ]
    "#;
    let workspace = workspace(&TinyModel::llama(), rules);
    workspace.run(CONVERT).succeeds();
    let tensors = workspace.tensors("out.gguf");
    let added = tensors.iter().filter(|(name, _)| name.starts_with("dec."));
    let added = Vec::from_iter(added.map(|(name, tensor)| (name.as_str(), tensor.floats()[0])));
    assert_eq!(added, [("dec.blk.7.scale", 3.5), ("dec.blk.8.scale", 8.0)]);
}

#[test]
fn a_file_matches_only_when_its_condition_holds() {
    let workspace = |condition: &str| {
        let rules =
            format!("when = \"{condition}\"\n[checks.a]\nrefuse_if = true\nmessage = \"mine\"");
        let workspace = workspace(&TinyModel::llama(), "");
        let head = "schema = 1\nextends = \"llama\"\nclasses = [\"LlamaForCausalLM\"]";
        workspace.write("archs/other.toml", format!("{head}\n{rules}"));
        workspace
    };
    workspace("hidden_size > 1").run(CONVERT).fails(&["mine"]);
    workspace("hidden_size == 1").run(CONVERT).succeeds();
    (workspace("absent").run(CONVERT)).fails(&["\"absent\" is missing", "other.toml"]);
}

#[test]
fn tensor_rules_use_a_named_key_in_both_directions() {
    let rules = |scale: &str| {
        format!(
            r#"
            [keys]
            kinds = {{ name = "kinds", per_layer = true, type = "u32", value = "layer * 5" }}
            [tensors]
            "blk.{{layer}}.scale" = {{ when = "{scale}", values = "[kinds[layer]]" }}
            "#
        )
    };
    let verify = "verify out.gguf --arch-dir archs";
    let workspace = workspace(&TinyModel::llama(), &rules("kinds[layer]"));
    workspace.run(CONVERT).succeeds();
    assert_eq!(workspace.tensors("out.gguf")["blk.1.scale"].floats(), [5.0]);
    workspace.run(verify).succeeds();

    let head = "schema = 1\nextends = \"llama\"\n";
    workspace.write(
        "archs/llama.toml",
        head.to_owned() + &rules("kinds[layer] < 9"),
    );
    assert!(!workspace.tensors("out.gguf").contains_key("blk.0.scale"));
    workspace.run(verify).fails(&[]);
}
