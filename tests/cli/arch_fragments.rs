//! `[include]`: built-in fragments, and users' own.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf --outtype f32 --arch-dir rules";
const OTTER: &str =
    "schema = 1\nextends = 'llama'\nclasses = ['LlamaForCausalLM']\nmodel_types = ['llama']\n";

/// `fragments` are names and the rules below `schema`.
fn workspace(model: &TinyModel, rules: &str, fragments: &[(&str, &str)]) -> Workspace {
    let workspace = Workspace::with(model);
    workspace.write("rules/otter.toml", format!("{OTTER}{rules}"));
    for (name, rules) in fragments {
        let path = format!("rules/fragments/{name}.toml");
        workspace.write(&path, format!("schema = 1\n{rules}"));
    }
    workspace
}

fn context_length(rules: &str, fragments: &[(&str, &str)]) -> serde_json::Value {
    let workspace = workspace(&TinyModel::llama(), rules, fragments);
    workspace.run(CONVERT).succeeds();
    workspace.inspect("out.gguf")["metadata"]["llama.context_length"].take()
}

/// A Llama whose Q, K and V are one matrix.
fn fused_llama() -> TinyModel {
    let mut model = TinyModel::llama();
    for layer in 0..2 {
        let name = |matrix: &str| format!("model.layers.{layer}.self_attn.{matrix}_proj.weight");
        let mut values = Vec::new();
        for matrix in ["q", "k", "v"] {
            values.append(model.values(&name(matrix)));
            model.tensors.remove(&name(matrix));
        }
        model.add(&name("qkv"), &[values.len() / 64, 64]);
        *model.values(&name("qkv")) = values;
    }
    model
}

#[test]
fn a_part_replaces_the_inherited_one() {
    let mut model = fused_llama();
    let workspace = workspace(&model, "include.attention = 'fused'", &[]);
    workspace.run(CONVERT).succeeds();
    let tensors = workspace.tensors("out.gguf");
    let source = model.values("model.layers.1.self_attn.qkv_proj.weight");
    assert_eq!(tensors["blk.1.attn_qkv.weight"].floats(), *source);
    assert!(tensors.contains_key("blk.1.attn_output.weight"));
    assert!(!tensors.contains_key("blk.1.attn_q.weight"));
}

#[test]
fn leaving_out_a_fragment_restores_what_it_overrode() {
    let mut model = TinyModel::llama();
    let source = model
        .values("model.layers.0.self_attn.q_proj.weight")
        .clone();
    for (attention, is_unchanged) in [("interleaved", false), ("separate", true)] {
        let workspace = workspace(&model, &format!("include.attention = '{attention}'"), &[]);
        workspace.run(CONVERT).succeeds();
        let written = workspace.tensors("out.gguf")["blk.0.attn_q.weight"].floats();
        assert_eq!(written == source, is_unchanged, "{attention}");
    }
}

#[test]
fn users_write_fragments_and_override_built_in_ones() {
    let short = ("context/short", "keys.context_length = 8");
    let shorter = (
        "context/shorter",
        "include.context = 'short'\nkeys.context_length = 4",
    );
    assert_eq!(context_length("", &[short]), 128);
    assert_eq!(context_length("include.context = 'short'", &[short]), 8);
    let both = "include.context = ['shorter', 'short']";
    assert_eq!(context_length(both, &[short, shorter]), 4);
    let own_entry = "include.context = 'short'\nkeys.context_length = 2";
    assert_eq!(context_length(own_entry, &[short]), 2);
    let sizes = "include.sizes = 'decoder'\nkeys.context_length = 16";
    assert_eq!(context_length("", &[("sizes/decoder", sizes)]), 16);

    let refusal = "checks.never = { refuse_if = true, message = 'no otters' }";
    let removed = "include.rule = 'strict'\nremove = ['never']";
    assert_eq!(context_length(removed, &[("rule/strict", refusal)]), 128);
}

#[test]
fn fragments_are_not_architectures() {
    let workspace = workspace(&TinyModel::llama(), "", &[("context/short", "")]);
    let listed = workspace.run("archs --arch-dir rules --json").succeeds();
    assert!(listed.stdout.contains("otter") && !listed.stdout.contains("fragments"));
    workspace.write("rules/beaver.toml", "schema = 1\nextends = 'context/short'");
    (workspace.run("archs --arch-dir rules")).fails(&["beaver.toml", "no such file"]);
}

/// SmolLM3 extends `llama`, and keeps only its biases on Q, K and V.
#[test]
fn a_file_that_stands_in_for_a_built_in_one_reaches_those_that_extend_it() {
    let mut model = TinyModel::llama();
    model.config["architectures"] = json!(["SmolLM3ForCausalLM"]);
    model.config["model_type"] = json!("smollm3");
    let workspace = Workspace::with(&model);
    // It includes nothing, like a copy of the built-in file from before there were fragments.
    let mut spelled_out = "schema = 1\nextends = 'decoder'\nkeys.context_length = 8\n\
        [tensors]\n'blk.{layer}.attn_q.bias' = { values = [7] }\n"
        .to_owned();
    for matrix in ["attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
        spelled_out +=
            &format!("'blk.{{layer}}.{matrix}.bias' = {{ from = 'absent', shape = '1' }}\n");
    }
    workspace.write("rules/llama.toml", spelled_out);
    workspace.run(CONVERT).succeeds();
    let keys = &workspace.inspect("out.gguf")["metadata"];
    assert_eq!(keys["smollm3.context_length"], 8);
    let tensors = workspace.tensors("out.gguf");
    assert_eq!(tensors["blk.0.attn_q.bias"].floats(), [7.0]);
}

#[test]
fn mistakes_name_the_file_the_cause_and_the_way_out() {
    let fails = |rules: &str, fragments: &[(&str, &str)], parts: &[&str]| {
        let workspace = workspace(&TinyModel::llama(), rules, fragments);
        workspace.run(CONVERT).fails(parts);
        assert!(!workspace.path("out.gguf").exists());
    };
    let path = "fragments/attention/fuzed.toml";
    let misspelled = ["otter.toml", "no such fragment", path, "fused, "];
    fails("include.attention = 'fuzed'", &[], &misspelled);
    let no_part = ["otter.toml", "the parts: ", "attention, "];
    fails("include.atention = 'fused'", &[], &no_part);
    let as_list = ["otter.toml", "must be a table"];
    fails("include = ['attention/fused']", &[], &as_list);

    let one = "include.x = 'a'";
    let cycle = [("x/a", "include.x = 'b'"), ("x/b", "include.x = 'a'")];
    fails(one, &cycle, &["b.toml", "x/a -> x/b -> x/a", "Take one"]);
    fails(one, &[("x/a", one)], &["a.toml", "x/a -> x/a"]);
    fails(one, &cycle[..1], &["a.toml", "x = \"b\"", "no such"]);
    let class = [("x/a", "classes = ['A']")];
    fails(one, &class, &["a.toml", "cannot have `classes`"]);
    let broken = [("x/a", "tensors.y = { values = [0], ops = 'spin' }")];
    fails(one, &broken, &["otter.toml", "a.toml", "spin"]);

    let both = "include.x = ['a', 'b']";
    let rivals = ["x/a", "x/b"].map(|name| (name, "keys.context_length = 8"));
    let clash = ["otter.toml", "a.toml", "b.toml", "context_length in [keys]"];
    fails(both, &rivals, &clash);
    let decided = format!("{both}\nkeys.context_length = 2");
    assert_eq!(context_length(&decided, &rivals), 2);

    let link = |n: u32| (format!("x/{n}"), format!("include.x = '{}'", n + 1));
    let chain = Vec::from_iter((0..9).map(link));
    let chain = Vec::from_iter(chain.iter().map(|(name, rules)| (&**name, &**rules)));
    fails("include.x = '0'", &chain, &["7.toml", "limit of 8"]);
}

#[test]
fn no_built_in_tensor_rule_or_check_is_written_twice() {
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("arch")];
    let mut seen = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let mut file: toml::Table = fs::read_to_string(&path).unwrap().parse().unwrap();
            let tables = ["tensors", "checks"].map(|table| file.remove(table));
            for table in tables.iter().flatten() {
                for rule in table.as_table().unwrap().clone() {
                    assert!(!seen.contains(&rule), "{path:?} repeats {}", rule.0);
                    seen.push(rule);
                }
            }
        }
    }
    assert!(seen.len() > 500);
}
