//! Mistral's own format. The oracle compares each family with its twin.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{CONVERT, refused, renamed};
use crate::support::{TinyModel, Workspace};

const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "tok_embeddings"),
    ("model.", ""),
    ("lm_head", "output"),
    ("input_layernorm", "attention_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attention.wq"),
    ("self_attn.k_proj", "attention.wk"),
    ("self_attn.v_proj", "attention.wv"),
    ("self_attn.o_proj", "attention.wo"),
    ("mlp.gate_proj", "feed_forward.w1"),
    ("mlp.down_proj", "feed_forward.w2"),
    ("mlp.up_proj", "feed_forward.w3"),
];
const TEMPLATE: &str = "tokenizer.chat_template";

fn tekken(size: &Value, version: &str) -> Value {
    let token = |byte| json!({"rank": byte, "token_bytes": BASE64_STANDARD.encode([byte])});
    let specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
        .iter()
        .zip(0..);
    let specials = specials.map(|(text, rank)| json!({"rank": rank, "token_str": text}));
    let config = json!({
        "pattern": r"\s+|\S+",
        "default_vocab_size": size,
        "default_num_special_tokens": size.as_u64().unwrap() - 256,
        "version": version,
    });
    let vocab = Vec::from_iter((0..=u8::MAX).map(token));
    json!({"config": config, "vocab": vocab, "special_tokens": Vec::from_iter(specials)})
}

/// A folder with both formats, as Mistral publishes most models. `more` is laid over the settings.
fn with_both(more: Value) -> Workspace {
    let model = TinyModel::llama();
    let own_name = |name: &str| (NAMES.iter()).fold(name.to_owned(), |n, (a, b)| n.replace(a, b));
    let (workspace, config) = (Workspace::with(&model), &model.config);
    let weights = &renamed(&model, own_name).files()["model.safetensors"];
    workspace.write("model/consolidated.safetensors", weights);
    let mut params = json!({
        "dim": config["hidden_size"],
        "n_layers": config["num_hidden_layers"],
        "hidden_dim": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "norm_eps": 1e-5,
        "vocab_size": config["vocab_size"],
        "tied_embeddings": !model.tensors.contains_key("lm_head.weight"),
    });
    (params.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    workspace.write("model/params.json", params.to_string());
    let tekken = tekken(&config["vocab_size"], "v7");
    workspace.write("model/tekken.json", tekken.to_string());
    workspace
}

fn remove(workspace: &Workspace, names: &[&str]) {
    for name in names {
        fs::remove_file(workspace.path("model").join(name)).unwrap();
    }
}

fn alone(more: Value) -> Workspace {
    let workspace = with_both(more);
    remove(&workspace, &["model.safetensors", "config.json"]);
    remove(&workspace, &["tokenizer.json", "tokenizer_config.json"]);
    workspace
}

fn key(workspace: &Workspace, flags: &str, name: &str) -> Value {
    workspace.run(&format!("{CONVERT} {flags}")).succeeds();
    workspace.inspect("out.gguf")["metadata"][name].take()
}

#[test]
fn the_flag_or_the_weights_choose_the_format() {
    let workspace = with_both(json!({"rope_theta": 123.0}));
    remove(&workspace, &["tokenizer_config.json"]);
    let base = |flags| key(&workspace, flags, "llama.rope.freq_base");
    assert_ne!(base(""), 123.0);
    assert_eq!(base("--mistral-format"), 123.0);
    remove(&workspace, &["model.safetensors"]);
    assert_eq!(base(""), 123.0);
    workspace.run("verify out.gguf --model model").succeeds();

    let plain = Workspace::with(&TinyModel::llama());
    let run = plain.run("--model model --mistral-format");
    run.fails(&["not in Mistral's format", "Leave out --mistral-format"]);
}

#[test]
fn shards_are_found_by_their_own_index() {
    let (workspace, shard) = (alone(json!({})), "consolidated-00001-of-00001.safetensors");
    let folder = workspace.path("model");
    fs::rename(folder.join("consolidated.safetensors"), folder.join(shard)).unwrap();
    let write_index = |map: Value| {
        let index = json!({"weight_map": map}).to_string();
        workspace.write("model/consolidated.safetensors.index.json", index);
    };
    write_index(json!({"a": shard, "b": "consolidated-2.safetensors"}));
    let index = "consolidated.safetensors.index.json";
    refused(&workspace, &[index, "missing: consolidated-2"]);
    write_index(json!({"a": shard}));
    workspace.run(CONVERT).succeeds();
}

#[test]
fn a_setting_that_is_not_understood_is_refused() {
    for (more, cause) in [
        (json!({"nope": "rope,nope"}), "nope is \"rope,nope\""),
        (json!({"dim": null}), "dim is missing"),
        (json!({"model_type": "mamba"}), "model_type is \"mamba\""),
        (json!({"yarn": 3}), "yarn is 3"),
        (
            json!({"moe": {"num_experts": 2}}),
            "moe.num_experts_per_tok",
        ),
        (
            json!({"llama_4_scaling": {"beta": 1}}),
            "llama_4_scaling is",
        ),
        (json!({"quantization": {"qformat_weight": "int3"}}), "int3"),
    ] {
        refused(&alone(more), &["params.json", cause]);
    }
    let uneven = alone(json!({"head_dim": 7}));
    refused(&uneven, &["attention.wk.weight", "heads of 7 rows"]);
}

#[test]
fn a_window_in_any_spelling_is_reported() {
    for more in [
        json!({"sliding_window": [null, 77]}),
        json!({"ragged_attention": "None,77,77"}),
    ] {
        alone(more).run(CONVERT).succeeds().says(&["77"]);
    }
}

#[test]
fn a_template_is_supplied_only_where_the_model_has_none() {
    let workspace = alone(json!({}));
    assert!(key(&workspace, "", TEMPLATE).to_string().contains("[INST]"));
    let flag = "--disable-mistral-community-chat-template";
    assert_eq!(key(&workspace, flag, TEMPLATE), Value::Null);

    let newer = tekken(&TinyModel::llama().config["vocab_size"], "v15");
    workspace.write("model/tekken.json", newer.to_string());
    let run = workspace.run(CONVERT).succeeds();
    run.says(&["none is built in for version 15"]);
    workspace.write("model/chat_template.jinja", "own");
    assert_eq!(key(&workspace, flag, TEMPLATE), "own");
}

#[test]
fn a_damaged_tekken_file_is_refused() {
    let workspace = alone(json!({}));
    for (pointer, value, cause) in [
        (
            "/config/default_vocab_size",
            json!(9999),
            "do not make 9999",
        ),
        ("/vocab/3/token_bytes", json!("?"), "entry 3"),
        ("/vocab/3/token_bytes", json!("AA=="), "are the same"),
        ("/vocab/3/token_bytes", json!("AAA="), "the byte 0x03"),
        ("/special_tokens/1/rank", json!(300), "has the rank 300"),
        ("/special_tokens", Value::Null, "no `special_tokens`"),
        ("/config/pattern", json!("(a"), "cannot be read"),
        ("/vocab", json!(1), "not a tekken tokenizer"),
    ] {
        let mut file = tekken(&TinyModel::llama().config["vocab_size"], "v11");
        *file.pointer_mut(pointer).unwrap() = value;
        workspace.write("model/tekken.json", file.to_string());
        refused(&workspace, &["tekken.json", cause]);
    }
}
