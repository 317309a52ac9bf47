//! Several adapters at once, GGUF files on either side, experts, and mlx-lm's folders.

use hf2gguf::Options;
use serde_json::json;

use crate::adapters::{QUERY, RANK, TinyAdapter};
use crate::support::{TinyModel, Workspace};

const F32: &str = "--outtype f32 --no-verify";
const KEY: &str = "model.layers.0.self_attn.k_proj";
const EXPERTS: &str = "model.layers.1.mlp.experts";

/// An adapter with these tensors alone.
fn adapter_of(tensors: &[(String, &[usize])]) -> TinyAdapter {
    let mut adapter = TinyAdapter::new();
    adapter.weights.tensors.clear();
    (tensors.iter()).fold(adapter, |adapter, (name, shape)| adapter.with(name, shape))
}

/// `model`, `tune`, and `other`, which shares one of its two modules with `tune`.
fn two_adapters() -> (Workspace, [TinyAdapter; 2]) {
    let mut other = TinyAdapter::new()
        .with(&format!("{KEY}.lora_A.weight"), &[RANK, 64])
        .with(&format!("{KEY}.lora_B.weight"), &[32, RANK]);
    (other.weights.tensors.values_mut()).for_each(|tensor| tensor.values.reverse());
    let workspace = TinyAdapter::new().workspace();
    other.save(&workspace, "other");
    (workspace, [TinyAdapter::new(), other])
}

/// Adds `scale` times the sum over the rank of `product(row, k, column)`. All is exact in f32.
fn add(model: &mut TinyModel, weight: &str, scale: f32, product: impl Fn([usize; 3]) -> f32) {
    model.dtype = safetensors::Dtype::F32;
    let row_len = model.tensors[weight].shape[1];
    for (at, value) in model.values(weight).iter_mut().enumerate() {
        let products = (0..RANK).map(|k| product([at / row_len, k, at % row_len]));
        *value += scale * products.sum::<f32>();
    }
}

fn values<'a>(adapter: &'a TinyAdapter, name: &str) -> &'a [f32] {
    &adapter.weights.tensors[&format!("base_model.model.{name}")].values
}

/// The two adapters, merged here with these scales, as `wanted.gguf`.
fn merge_by_hand(workspace: &Workspace, [tune, other]: &[TinyAdapter; 2], scales: [f32; 2]) {
    let mut model = TinyModel::llama();
    let modules = [
        (tune, QUERY, scales[0]),
        (other, QUERY, scales[1]),
        (other, KEY, scales[1]),
    ];
    for (adapter, module, scale) in modules {
        let [a, b] =
            ["A", "B"].map(|side| values(adapter, &format!("{module}.lora_{side}.weight")));
        let product = |[row, k, column]: [usize; 3]| b[row * RANK + k] * a[k * 64 + column];
        add(
            &mut model,
            &format!("{module}.weight"),
            2.0 * scale,
            product,
        );
    }
    convert_as_wanted(workspace, &model);
}

fn convert_as_wanted(workspace: &Workspace, model: &TinyModel) {
    workspace.save("merged", model);
    std::fs::remove_file(workspace.path("wanted.gguf")).ok();
    (workspace.run(&format!("--model merged wanted.gguf {F32}"))).succeeds();
}

#[track_caller]
fn gives_wanted(workspace: &Workspace, line: &str) {
    std::fs::remove_file(workspace.path("out.gguf")).ok();
    workspace.run(line).succeeds();
    assert!(
        workspace.tensors("out.gguf") == workspace.tensors("wanted.gguf"),
        "{line}"
    );
}

#[test]
fn every_adapter_applies_with_its_scale() {
    let (workspace, adapters) = two_adapters();
    for (flags, scales) in [
        ("--lora tune --lora other", [1.0, 1.0]),
        ("--lora tune,other", [1.0, 1.0]),
        ("--lora-scaled tune:0.5 --lora other", [0.5, 1.0]),
        ("--lora-scaled tune:-2,other:0.25", [-2.0, 0.25]),
    ] {
        merge_by_hand(&workspace, &adapters, scales);
        gives_wanted(&workspace, &format!("--model model out.gguf {F32} {flags}"));
        (workspace.run(&format!("verify wanted.gguf --model model {flags}"))).succeeds();
    }
    (workspace.run("verify out.gguf --model model --lora tune,other")).fails(&["attn_k"]);
    for value in ["tune", "tune:nan", "tune:1,other", ":1"] {
        let run = workspace.run(&format!("--model model --lora-scaled {value}"));
        run.exits(2).says(&["my-adapter:0.5"]);
    }
}

#[test]
fn either_side_may_be_a_gguf_file() {
    let (workspace, adapters) = two_adapters();
    merge_by_hand(&workspace, &adapters, [0.5, 1.0]);
    for line in [
        "--model model base.gguf --outtype f32",
        "--model model --lora-only tune.gguf --lora tune",
        "--model base.gguf --lora-only other.gguf --lora other",
        "--model model --lora-only both.gguf --lora-scaled tune.gguf:0.5 --lora other",
        // Other converters leave the scale to alpha over the rank.
        "edit tune.gguf half.gguf --set adapter.lora.alpha=2",
    ] {
        workspace.run(line).succeeds();
    }
    // A GGUF base needs nothing of the folder that the adapters name.
    std::fs::rename(workspace.path("model"), workspace.path("folder")).unwrap();
    for flags in [
        "--lora-scaled tune:0.5 --lora other",
        "--lora-scaled tune.gguf:0.5 --lora other",
        "--lora half.gguf --lora other.gguf",
        "--lora both.gguf",
    ] {
        gives_wanted(
            &workspace,
            &format!("quantize F32 base.gguf out.gguf {flags}"),
        );
        for base in ["base.gguf", "folder"] {
            gives_wanted(
                &workspace,
                &format!("--model {base} out.gguf --outtype f32 {flags}"),
            );
            (workspace.run(&format!("verify wanted.gguf --model {base} {flags}"))).succeeds();
        }
    }
    (workspace.run("verify out.gguf --model base.gguf --lora tune")).fails(&["attn_k"]);
    (workspace.run("verify other.gguf --model base.gguf --lora other")).succeeds();
    (workspace
        .run("quantize Q8_0 base.gguf --lora tune.gguf")
        .succeeds())
    .prints(&["base-tune-Q8_0.gguf"]);
}

#[test]
fn the_library_merges_them_too() {
    let (workspace, adapters) = two_adapters();
    merge_by_hand(&workspace, &adapters, [0.5, 2.0]);
    let path = |name| workspace.path(name);
    let options = (Options::default().lora(path("tune"), 0.5)).lora(path("other"), 2.0);
    hf2gguf::convert(path("model"), path("base.gguf"), "f32", &Options::default()).unwrap();
    hf2gguf::convert(path("model"), path("a.gguf"), "f32", &options).unwrap();
    hf2gguf::quantize(path("base.gguf"), path("b.gguf"), "f32", &options).unwrap();
    for file in ["a.gguf", "b.gguf"] {
        assert!(workspace.tensors(file) == workspace.tensors("wanted.gguf"));
    }
    let options = options.lora(path("tune"), f32::NAN);
    assert!(hf2gguf::convert(path("model"), path("c.gguf"), "f32", &options).is_err());
}

#[test]
fn a_quantized_base_keeps_the_tensors_that_no_adapter_changes() {
    let workspace = TinyAdapter::new().workspace();
    (workspace.run("--model model base.gguf --outtype Q8_0")).succeeds();
    (workspace
        .run("--model base.gguf out.gguf --lora tune")
        .succeeds())
    .says(&["already quantized"]);
    let (base, merged) = (
        workspace.tensors("base.gguf"),
        workspace.tensors("out.gguf"),
    );
    let changed = merged
        .iter()
        .filter(|(name, tensor)| base[*name] != **tensor);
    let changed = changed.map(|(name, tensor)| format!("{name} {}", tensor.ty));
    assert_eq!(Vec::from_iter(changed), ["blk.1.attn_q.weight F16"]);
}

#[test]
fn what_does_not_fit_a_gguf_file_is_refused() {
    let workspace = TinyAdapter::new().workspace();
    workspace.save("wider", &TinyModel::llama_sized(128, 2));
    workspace.save("shorter", &TinyModel::llama_sized(64, 1));
    workspace.save("cohere", &TinyModel::cohere2());
    (TinyAdapter::new().set("use_dora", json!(true)))
        .with(&format!("{QUERY}.lora_magnitude_vector"), &[64])
        .save(&workspace, "dora");
    (TinyAdapter::new().with("model.embed_tokens.weight", &[300, 64])).save(&workspace, "grown");
    for line in [
        "--model model base.gguf",
        "--model wider wider.gguf",
        "--model model --lora-only tune.gguf --lora tune",
        "edit tune.gguf activated.gguf --set adapter.alora.invocation_tokens:u32=1",
    ] {
        workspace.run(line).succeeds();
    }
    let before = workspace.files();
    for (base, adapter, message) in [
        ("wider", "tune.gguf", "do not fit"),
        ("wider.gguf", "tune", "lora_A of the shape [4, 64]"),
        ("shorter", "tune.gguf", "has no blk.1.attn_q.weight"),
        ("cohere", "tune.gguf", "its architecture is llama"),
        ("model", "base.gguf", "not a LoRA adapter"),
        ("model", "activated.gguf", "depends on the input"),
        ("tune.gguf", "tune", "not a whole model"),
        ("base.gguf", "dora", "cannot take DoRA"),
        ("base.gguf", "grown", "resizes the vocabulary"),
    ] {
        (workspace.run(&format!("--model {base} out.gguf --lora {adapter}"))).fails(&[message]);
    }
    let adapter = workspace.read("tune.gguf");
    for base in ["model", "base.gguf"] {
        (workspace.run(&format!("--model {base} tune.gguf --lora tune.gguf"))).exits(1);
    }
    assert!(workspace.files() == before && workspace.read("tune.gguf") == adapter);
}

#[test]
fn a_saved_weight_lies_under_every_adapters_factors() {
    let (workspace, _) = two_adapters();
    let mut saved = adapter_of(&[(format!("{QUERY}.weight"), &[64, 64])]);
    saved.save(&workspace, "whole");
    let mut model = TinyModel::llama();
    *model.values(&format!("{QUERY}.weight")) = values(&saved, &format!("{QUERY}.weight")).into();
    workspace.save("replaced", &model);
    (workspace.run(&format!("--model replaced --lora tune wanted.gguf {F32}"))).succeeds();
    workspace.run("--model model base.gguf").succeeds();
    for base in ["model", "base.gguf"] {
        gives_wanted(
            &workspace,
            &format!("--model {base} out.gguf {F32} --lora tune,whole,whole"),
        );
    }
    (workspace
        .run("--model model --dry-run --lora-scaled whole:0.5")
        .succeeds())
    .says(&["count in full"]);
    (saved.weights.tensors.values_mut()).for_each(|tensor| tensor.values.reverse());
    saved.save(&workspace, "rival");
    (workspace.run("--model model --lora whole,rival")).fails(&["and whole holds another"]);

    workspace.write("tune/chat_template.jinja", "one");
    workspace.write("other/chat_template.jinja", "another");
    (workspace
        .run("--model model --dry-run --no-verify --lora tune,other")
        .succeeds())
    .says(&["differ in chat_template.jinja", "here other"]);
}

#[test]
fn peft_adapts_all_experts_with_one_pair_of_factors() {
    let adapter = adapter_of(&[
        (
            format!("{EXPERTS}.base_layer.lora_A.weight"),
            &[4 * RANK, 64],
        ),
        (
            format!("{EXPERTS}.base_layer.lora_B.weight"),
            &[64, 4 * RANK],
        ),
        (format!("{EXPERTS}.lora_A.weight"), &[4 * RANK, 32]),
        (format!("{EXPERTS}.lora_B.weight"), &[64, 4 * RANK]),
    ]);
    let adapter = adapter.set("target_parameters", json!(["down_proj", "gate_up_proj"]));
    let mut model = TinyModel::sarvam();
    let workspace = Workspace::with(&model);
    adapter.save(&workspace, "tune");
    for (name, wrapper, first_row, inputs) in [
        ("gate", ".base_layer", 0, 64),
        ("up", ".base_layer", 32, 64),
        ("down", "", 0, 32),
    ] {
        let factor = |side| values(&adapter, &format!("{EXPERTS}{wrapper}.lora_{side}.weight"));
        for expert in 0..4 {
            let weight = format!("{EXPERTS}.{expert}.{name}_proj.weight");
            add(&mut model, &weight, 2.0, |[row, k, column]| {
                factor("B")[((first_row + row) * RANK + k) * 4 + expert]
                    * factor("A")[(expert * RANK + k) * inputs + column]
            });
        }
    }
    convert_as_wanted(&workspace, &model);
    (workspace.run("--model model --lora tune --lora-only tune.gguf")).succeeds();
    for adapter in ["tune", "tune.gguf"] {
        gives_wanted(
            &workspace,
            &format!("--model model out.gguf {F32} --lora {adapter}"),
        );
    }
    (adapter.set("target_parameters", json!(["down_proj"]))).save(&workspace, "tune");
    (workspace.run("--model model --lora tune")).fails(&["has factors for 2 parameters"]);
}

#[test]
fn an_mlx_adapter_is_merged() {
    let stack = "model.layers.1.mlp.switch_mlp.up_proj";
    let dense = "model.layers.0.attention.query_key_value";
    let mut model = TinyModel::sarvam();
    let workspace = Workspace::with(&model);
    let mut saved = adapter_of(&[]).weights;
    saved.add(&format!("{dense}.lora_a"), &[64, RANK]);
    saved.add(&format!("{dense}.lora_b"), &[RANK, 128]);
    saved.add(&format!("{stack}.lora_a"), &[4, RANK, 64]);
    saved.add(&format!("{stack}.lora_b"), &[4, 32, RANK]);
    workspace.write(
        "tune/adapters.safetensors",
        &saved.files()["model.safetensors"],
    );
    let mut config = json!({
        "model": "model", "fine_tune_type": "lora", "num_layers": 2, "iters": 100,
        "lora_parameters": {"rank": RANK, "dropout": 0.0, "scale": 16.0},
    });
    workspace.write("tune/adapter_config.json", config.to_string());

    let factor = |module, side| &saved.tensors[&format!("{module}.lora_{side}")].values;
    add(
        &mut model,
        &format!("{dense}.weight"),
        16.0,
        |[row, k, column]| {
            factor(dense, "a")[column * RANK + k] * factor(dense, "b")[k * 128 + row]
        },
    );
    for expert in 0..4 {
        add(
            &mut model,
            &format!("{EXPERTS}.{expert}.up_proj.weight"),
            16.0,
            |[row, k, column]| {
                factor(stack, "b")[(expert * 32 + row) * RANK + k]
                    * factor(stack, "a")[(expert * RANK + k) * 64 + column]
            },
        );
    }
    convert_as_wanted(&workspace, &model);
    gives_wanted(
        &workspace,
        &format!("--model model --lora tune out.gguf {F32}"),
    );
    gives_wanted(&workspace, &format!("--model tune out.gguf {F32}"));

    config["fine_tune_type"] = json!("full");
    workspace.write("tune/adapter_config.json", config.to_string());
    workspace.run("--model tune").fails(&["mlx_lm.fuse"]);
}

#[test]
fn an_adapter_in_a_subfolder_is_pointed_out() {
    let workspace = Workspace::with(&TinyModel::llama());
    TinyAdapter::new().save(&workspace, "saved/style");
    (workspace.run("--model model --lora saved")).fails(&["subfolders: style"]);
    workspace.run("--model model --lora saved/style").succeeds();
}

#[test]
fn a_value_head_in_an_adapter_is_left_out() {
    let workspace = TinyAdapter::new().workspace();
    let with_head = TinyAdapter::new().with("v_head.summary.weight", &[1, 64]);
    with_head.save(&workspace, "ppo");
    (workspace.run("--model model --lora tune wanted.gguf")).succeeds();
    let run = workspace.run("--model model --lora ppo out.gguf");
    run.succeeds().says(&["note", "v_head.summary.weight"]);
    assert!(workspace.tensors("out.gguf") == workspace.tensors("wanted.gguf"));
}

#[test]
fn flat_factors_were_never_gathered() {
    let flat = TinyAdapter::new().with(&format!("{QUERY}.lora_A.weight"), &[50]);
    (flat.workspace().run("--model model --lora tune")).fails(&["lora_A", "never gathered"]);
}
