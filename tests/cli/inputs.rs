//! Models as people really have them. Each case is one change to a healthy model.

use std::fs;

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Run, TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf";
const Q: &str = "model.layers.1.self_attn.q_proj.weight";
const EMBEDDING: &str = "model.embed_tokens.weight";

fn changed(change: impl FnOnce(&mut TinyModel)) -> Workspace {
    let mut model = TinyModel::llama();
    change(&mut model);
    Workspace::with(&model)
}

/// Sets the given settings, and removes those named in `without`.
fn configured(settings: Value, without: &[&str]) -> Workspace {
    changed(|model| {
        let config = model.config.as_object_mut().unwrap();
        config.retain(|key, _| !without.contains(&key.as_str()));
        config.extend(settings.as_object().unwrap().clone());
    })
}

#[track_caller]
fn same_as(reference: &Workspace, workspace: &Workspace) -> Run {
    reference.run(CONVERT).succeeds();
    let run = workspace.run(CONVERT).succeeds();
    assert!(workspace.read("out.gguf") == reference.read("out.gguf"));
    run
}

#[track_caller]
fn same(workspace: &Workspace) -> Run {
    same_as(&changed(|_| ()), workspace)
}

/// An earlier output must survive, and nothing else may be left.
#[track_caller]
fn refused_with(options: &str, workspace: &Workspace, parts: &[&str]) -> Run {
    workspace.write("out.gguf", "earlier");
    let run = workspace.run(&format!("{CONVERT} {options}")).fails(parts);
    assert_eq!(workspace.files(), ["out.gguf"]);
    assert_eq!(workspace.read("out.gguf"), b"earlier");
    run
}

#[track_caller]
fn refused(workspace: &Workspace, parts: &[&str]) -> Run {
    refused_with("", workspace, parts)
}

#[test]
fn rope_settings_in_any_spelling() {
    let older = configured(
        json!({"rope_scaling": {"type": "linear", "factor": 2}}),
        &[],
    );
    let newer =
        json!({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 5e4}});
    same_as(&older, &configured(newer, &["rope_theta"]));
    assert_eq!(
        older.inspect("out.gguf")["metadata"]["llama.rope.scaling.factor"],
        2.0
    );
    same(&configured(
        json!({"rope_scaling": null, "head_dim": null}),
        &[],
    ));
}

#[test]
fn head_dim_as_stated_or_else_from_the_hidden_size() {
    same(&configured(json!({"head_dim": 16}), &[]));
    let wide = changed(|model| {
        model.config["head_dim"] = json!(32);
        for layer in 0..2 {
            for (part, shape) in [
                ("q", [128, 64]),
                ("k", [64, 64]),
                ("v", [64, 64]),
                ("o", [64, 128]),
            ] {
                model.add(
                    &format!("model.layers.{layer}.self_attn.{part}_proj.weight"),
                    &shape,
                );
            }
        }
    });
    wide.run(CONVERT).succeeds();
    let keys = wide.inspect("out.gguf")["metadata"].take();
    for key in [
        "attention.key_length",
        "attention.value_length",
        "rope.dimension_count",
    ] {
        assert_eq!(keys[format!("llama.{key}")], 32);
    }
}

#[test]
fn unknown_or_unsupported_settings() {
    let cases = [
        (
            json!({"rope_scaling": {"type": "spiral", "factor": 2}}),
            "spiral",
        ),
        (json!({"rope_scaling": {"type": "linear"}}), "factor"),
        (json!({"hidden_act": "gelu"}), "gelu"),
        (json!({"rope_theta": -5}), "rope_theta"),
        (json!({"rope_theta": {"__float__": "NaN"}}), "rope_theta"),
        (json!({"hidden_size": "wide"}), "hidden_size"),
        (json!({"num_attention_heads": 0}), "num_attention_heads"),
        (json!({"rms_norm_eps": null}), "rms_norm_eps"),
        (json!({"num_hidden_layers": 4_000_000_000u32}), "limit"),
        (
            json!({"quantization_config": {"quant_method": "hqq"}}),
            "hqq",
        ),
    ];
    for (settings, cause) in cases {
        refused(&configured(settings, &[]), &["config.json", cause]);
    }
}

#[test]
fn a_rope_base_that_is_null() {
    const WARNING: &str = "rope_theta is null, so llama.cpp will take 10000";
    let workspace = configured(json!({"rope_theta": null}), &[]);
    workspace
        .run(CONVERT)
        .succeeds()
        .says(&["config.json", WARNING]);
    let own_base = r#"schema = 1
        extends = "llama"
        classes = ["LlamaForCausalLM"]
        model_types = ["llama"]
        keys."rope.freq_base" = "rope.theta or 500""#;
    workspace.write("archs/own.toml", own_base);
    let run = workspace.run(&format!("{CONVERT} --arch-dir archs"));
    assert!(!run.succeeds().stderr.contains(WARNING));
    let stated_inside = json!({"rope_theta": null, "rope_parameters": {"rope_theta": 50000}});
    same(&configured(stated_inside, &[]));

    let granite = |positions| {
        let settings = json!({
            "architectures": ["GraniteMoeHybridForCausalLM"], "num_local_experts": 0,
            "layer_types": ["attention", "attention"], "position_embedding_type": positions,
            "rope_theta": null,
        });
        configured(settings, &[]).run(&format!("{CONVERT} --vocab-only"))
    };
    assert!(!granite("nope").succeeds().stderr.contains(WARNING));
    granite("rope").succeeds().says(&[WARNING]);
}

#[test]
fn gemmas_sliding_and_full_layers_do_not_take_each_others_rope_base() {
    for (class, architecture) in [
        ("Gemma3ForCausalLM", "gemma3"),
        ("Gemma3nForCausalLM", "gemma3n"),
    ] {
        let convert = |local_base: Option<u32>, rope| {
            let settings = json!({
                "architectures": [class], "rope_local_base_freq": local_base, "rope_parameters": rope,
            });
            let workspace = configured(settings, &["num_hidden_layers"]);
            let run = workspace.run(&format!("{CONVERT} --vocab-only")).succeeds();
            (run, workspace.inspect("out.gguf")["metadata"].take())
        };
        let plain = json!({"rope_type": "default"});
        let both = json!({"full_attention": plain, "sliding_attention": plain});
        let only_sliding = json!({"sliding_attention": {"rope_theta": 70}});
        for (_, keys) in [convert(Some(70), &both), convert(Some(9), &only_sliding)] {
            assert_eq!(keys[format!("{architecture}.rope.freq_base")], 50000.0);
            assert_eq!(keys[format!("{architecture}.rope.freq_base_swa")], 70.0);
        }
        convert(None, &both)
            .0
            .says(&["rope_local_base_freq is null"]);
    }
}

#[test]
fn a_config_as_python_and_editors_save_it() {
    let text = serde_json::to_string_pretty(&TinyModel::llama().config).unwrap();
    let utf16 = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [Vec<u8>; 3] = [
        text.replacen('{', r#"{"limit": [0.0, Infinity, NaN],"#, 1)
            .into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        utf16,
    ];
    for bytes in variants {
        let workspace = changed(|_| ());
        workspace.write("model/config.json", bytes);
        same(&workspace);
    }
}

#[test]
fn a_config_that_is_broken_or_absent() {
    let workspace = changed(|_| ());
    workspace.write("model/config.json", "{\"hidden_size\": ");
    refused(&workspace, &["config.json", "not a JSON object"]);
    workspace.write(
        "model/config.json",
        format!("{{\"a\": {}", "[".repeat(100_000)),
    );
    refused(&workspace, &["config.json", "nested"]);
    fs::remove_file(workspace.path("model/config.json")).unwrap();
    refused(&workspace, &["no config.json"]);
    workspace.write("model/adapter_config.json", "{}");
    refused(&workspace, &["adapter", "base model"]);
}

#[test]
fn a_model_type_alone_or_settings_under_text_config() {
    same(&configured(json!({}), &["architectures"]));
    same(&changed(|model| {
        model.config = json!({"hidden_size": 8, "text_config": model.config})
    }));
}

#[test]
fn an_unknown_architecture() {
    let workspace = configured(json!({"architectures": ["LlamuForCausalLM"]}), &[]);
    refused(
        &workspace,
        &[
            "LlamuForCausalLM",
            "nearest are LlamaForCausalLM",
            "--arch-dir",
        ],
    );
}

#[test]
fn a_config_that_disagrees_with_the_tensors_gets_all_its_problems_at_once() {
    let workspace = configured(
        json!({"intermediate_size": 96, "num_hidden_layers": 1}),
        &[],
    );
    refused(
        &workspace,
        &[
            "4 problems",
            "gate_proj.weight has the shape [64, 64]",
            "model.layers.1.",
        ],
    );
    refused(
        &configured(json!({"num_hidden_layers": 3}), &[]),
        &["model.layers.2.", "is missing"],
    );
}

#[test]
fn a_declared_prediction_layer_that_the_weights_lack() {
    let mut model = TinyModel::sarvam();
    let healthy = Workspace::with(&model);
    model.config["num_nextn_predict_layers"] = json!(1);
    same_as(&healthy, &Workspace::with(&model)).says(&["note", "prediction"]);
}

#[test]
fn heads_tied_and_untied() {
    let tied = |change: fn(&mut TinyModel)| {
        changed(|model| {
            model.config["tie_word_embeddings"] = json!(true);
            model
                .tensors
                .insert("lm_head.weight".into(), model.tensors[EMBEDDING].clone());
            change(model);
        })
    };
    let headless = tied(|model| drop(model.tensors.remove("lm_head.weight")));
    same_as(&headless, &tied(|_| ()));
    same_as(
        &headless,
        &tied(|model| drop(model.tensors.remove(EMBEDDING))),
    );
    assert!(!headless.tensors("out.gguf").contains_key("output.weight"));

    let differing = tied(|model| model.values("lm_head.weight")[700] += 1.0);
    differing
        .run(CONVERT)
        .succeeds()
        .says(&["warning", "lm_head.weight", "differ"]);
    assert!(differing.tensors("out.gguf").contains_key("output.weight"));

    let untied = changed(|model| drop(model.tensors.remove("lm_head.weight")));
    refused(
        &untied,
        &["lm_head.weight is missing", "tie_word_embeddings"],
    );
}

#[test]
fn a_head_that_the_runtime_has_no_place_for() {
    let mut model = TinyModel::cohere2();
    let healthy = Workspace::with(&model);
    model
        .tensors
        .insert("lm_head.weight".into(), model.tensors[EMBEDDING].clone());
    same_as(&healthy, &Workspace::with(&model));
    model.values("lm_head.weight")[5] += 1.0;
    refused(&Workspace::with(&model), &["lm_head.weight", "differs"]);
}

#[test]
fn wrapper_prefixes() {
    let renamings: [fn(&str) -> String; 5] = [
        |name| name.trim_start_matches("model.").into(),
        |name| format!("_orig_mod.{name}"),
        |name| format!("module.{name}"),
        |name| format!("base_model.model.{name}"),
        |name| format!("language_model.{name}"),
    ];
    for rename in renamings {
        let workspace = changed(|model| {
            model.tensors = model
                .tensors
                .iter()
                .map(|(n, t)| (rename(n), t.clone()))
                .collect();
        });
        same(&workspace).says(&["note", "prefix"]);
    }
}

#[test]
fn buffers_pass_and_unknown_weights_do_not() {
    same(&changed(|model| {
        model.add("model.layers.0.self_attn.rotary_emb.inv_freq", &[8])
    }));
    let lora = "model.layers.0.self_attn.q_proj.lora_A.weight";
    refused(
        &changed(|model| model.add(lora, &[4, 64])),
        &[lora, "merge_and_unload"],
    );
    refused(
        &changed(|model| model.add("score.weight", &[2, 64])),
        &["score.weight"],
    );

    let bias = "model.norm.bias";
    refused(
        &changed(|model| model.add(bias, &[64])),
        &[bias, "not zero"],
    );
    same(&changed(|model| {
        model.add(bias, &[64]);
        model.values(bias).fill(0.0);
    }));
}

#[test]
fn values_that_no_type_or_not_this_type_can_hold() {
    for options in [
        "",
        "--outtype f32",
        "--outtype q8_0",
        "--outtype q4_k_m --no-verify",
    ] {
        for name in [Q, "model.layers.0.mlp.up_proj.weight", "model.norm.weight"] {
            refused_with(
                options,
                &changed(|model| model.values(name)[33] = f32::NAN),
                &[name, "NaN"],
            );
        }
    }
    refused(
        &changed(|model| model.values(Q)[0] = f32::NEG_INFINITY),
        &[Q, "infinity"],
    );
    let large = changed(|model| model.values(Q)[9] = 1e5);
    refused_with("--outtype f16", &large, &[Q, "range of F16", "bf16"]);
    large.run(CONVERT).succeeds();
    refused(&changed(|model| model.dtype = Dtype::I8), &["I8"]);

    let mut model = TinyModel::sarvam();
    let expert = "model.layers.1.mlp.experts.2.down_proj.weight";
    model.values(expert)[1] = f32::NAN;
    refused(&Workspace::with(&model), &[expert, "NaN"]);
}

#[test]
fn lfs_pointers() {
    let workspace = changed(|_| ());
    for name in ["model/model.safetensors", "model/tokenizer.json"] {
        workspace.write(
            name,
            "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        );
    }
    refused(
        &workspace,
        &["model.safetensors, tokenizer.json", "git lfs pull"],
    );
}

#[test]
fn shards_whole_cut_short_or_missing() {
    let workspace = changed(|model| model.shards = 3);
    workspace.write("model/consolidated.safetensors", "another copy");
    same(&workspace);

    let shard = "model/model-00002-of-00003.safetensors";
    let bytes = workspace.read(shard);
    workspace.write(shard, &bytes[..bytes.len() - 10]);
    let sizes = format!("expected {} bytes, found {}", bytes.len(), bytes.len() - 10);
    refused(&workspace, &[shard, &sizes]);
    for len in [0, 7, 20] {
        workspace.write(shard, &bytes[..len]);
        refused(&workspace, &[shard, "cut short"]);
    }
    fs::remove_file(workspace.path(shard)).unwrap();
    refused(&workspace, &["missing: model-00002-of-00003.safetensors"]);

    workspace.save("model", &TinyModel::llama());
    same(&workspace).says(&["warning", "absent"]);
}

#[test]
fn shards_with_unusual_names_follow_the_index_and_two_sets_are_never_mixed() {
    let workspace = changed(|model| model.shards = 2);
    let index = "model/model.safetensors.index.json";
    let mut text = String::from_utf8(workspace.read(index)).unwrap();
    for (part, name) in [
        (1, "teil eins.safetensors"),
        (2, "model.safetensors-2-of-2.safetensors"),
    ] {
        let usual = format!("model-0000{part}-of-00002.safetensors");
        let in_model = |name: &str| workspace.path("model").join(name);
        fs::rename(in_model(&usual), in_model(name)).unwrap();
        text = text.replace(&usual, name);
    }
    workspace.write(index, text);
    let mut other = TinyModel::llama();
    other.values(Q)[0] += 1.0;
    let copy = &other.files()["model.safetensors"];
    for name in ["consolidated", "model-00001-of-00001", "model"] {
        workspace.write(&format!("model/{name}.safetensors"), copy);
    }
    same(&workspace).says(&["warning", "using the shards"]);

    for name in [
        index,
        "model/model.safetensors",
        "model/model-00001-of-00001.safetensors",
    ] {
        fs::remove_file(workspace.path(name)).unwrap();
    }
    refused(&workspace, &["no index says which"]);
}

#[test]
fn an_index_cannot_lead_outside_the_folder() {
    let workspace = changed(|_| ());
    fs::create_dir(workspace.path("other")).unwrap();
    fs::rename(
        workspace.path("model/model.safetensors"),
        workspace.path("other/w"),
    )
    .unwrap();
    fs::create_dir(workspace.path("model/inner")).unwrap();
    let absolute = workspace.path("other/w").display().to_string();
    for name in [
        "../other/w",
        "inner/../../other/w",
        "..\\other\\w",
        &absolute,
    ] {
        let index = json!({"weight_map": {Q: name}});
        workspace.write("model/model.safetensors.index.json", index.to_string());
        refused(&workspace, &[&format!("missing: {name}")]);
    }
}

#[test]
fn no_tensors_at_all() {
    let workspace = changed(|model| model.tensors.clear());
    refused(&workspace, &["no tensors"]);
    fs::remove_file(workspace.path("model/model.safetensors")).unwrap();
    refused(&workspace, &["no .safetensors"]);
    workspace.run(&format!("{CONVERT} --vocab-only")).succeeds();
    assert!(workspace.tensors("out.gguf").is_empty());
}

#[cfg(unix)]
#[test]
fn odd_paths_and_links() {
    use std::os::unix::fs::symlink;
    let workspace = changed(|_| ());
    fs::create_dir(workspace.path("my модель")).unwrap();
    for name in TinyModel::llama().files().keys() {
        symlink(
            format!("../model/{name}"),
            workspace.path(&format!("my модель/{name}")),
        )
        .unwrap();
    }
    Run::of(
        workspace
            .command()
            .args(["--model", "my модель", "出力 1.gguf"]),
    )
    .succeeds();
    workspace.run(CONVERT).succeeds();
    assert!(
        workspace.tensors("out.gguf") == {
            fs::rename(workspace.path("出力 1.gguf"), workspace.path("linked.gguf")).unwrap();
            workspace.tensors("linked.gguf")
        }
    );

    let weights = workspace.read("model/model.safetensors");
    symlink("model/model.safetensors", workspace.path("link.gguf")).unwrap();
    fs::hard_link(
        workspace.path("model/model.safetensors"),
        workspace.path("hard.gguf"),
    )
    .unwrap();
    for output in [
        "model/model.safetensors",
        "link.gguf",
        "hard.gguf",
        "model/config.json",
    ] {
        workspace
            .run(&format!("--model model {output}"))
            .fails(&["would replace the input"]);
    }
    assert!(workspace.read("model/model.safetensors") == weights);
    workspace
        .run("--model model nowhere/out.gguf")
        .fails(&["no folder nowhere"]);
}
