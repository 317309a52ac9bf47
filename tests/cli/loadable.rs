//! What llama.cpp would refuse to load is refused here. `tests/oracle/test_loadable.py` asks it.

use serde_json::json;

use crate::support::{RawGguf, TinyModel, Workspace};

fn converted(model: &TinyModel) -> Workspace {
    let workspace = Workspace::with(model);
    workspace.run("--model model in.gguf").succeeds();
    workspace
}

/// `edit` refuses each change, and so does `verify` once the change is forced through.
fn refuses(model: &TinyModel, cases: &[(&str, &str)]) {
    let workspace = converted(model);
    for (index, (change, cause)) in cases.iter().enumerate() {
        let edit = format!("edit in.gguf {index}.gguf {change}");
        workspace.run(&edit).fails(&[cause]);
        workspace.run(&format!("{edit} --no-verify")).succeeds();
        let verified = workspace.run(&format!("verify {index}.gguf --json"));
        verified.exits(1).prints(&[cause]);
    }
}

#[test]
fn keys_that_disagree_with_the_tensors_or_each_other() {
    #[rustfmt::skip]
    refuses(&TinyModel::llama(), &[
        ("--set llama.rope.dimension_count=3", "rope.dimension_count (3)"),
        ("--set llama.rope.dimension_count=8", "equal the size of a head (16)"),
        ("--set llama.attention.value_length=1", "attention.value_length (1)"),
        ("--set llama.attention.head_count=0", "attention.head_count (0)"),
        ("--set llama.feed_forward_length=0", "wrong shape"),
        ("--set llama.feed_forward_length:[i32]=[64,32]", "blk.1.ffn_down.weight"),
        ("--set llama.expert_used_count:u32=2", "expert_count (0)"),
        ("--set llama.attention.key_length_swa:u32=2", "key_length_swa to be 16"),
        ("--set general.architecture=lama", "lama.block_count"),
    ]);
    #[rustfmt::skip]
    refuses(&TinyModel::sarvam(), &[
        ("--set bailingmoe2.rope.dimension_count=0", "an even number from 2"),
        ("--set bailingmoe2.expert_used_count=5", "expert_used_count (5)"),
        ("--set bailingmoe2.expert_group_count:u32=3", "expert_group_count (3)"),
        ("--set bailingmoe2.expert_shared_count=0", "ffn_down_shexp"),
        ("--remove bailingmoe2.expert_shared_count", "missing key"),
    ]);
}

#[test]
fn keys_of_the_wrong_type_or_range() {
    #[rustfmt::skip]
    refuses(&TinyModel::llama(), &[
        ("--set llama.embedding_length=0", "at least 1"),
        ("--set llama.attention.layer_norm_rms_epsilon=-1e-6", "at least 0"),
        ("--set llama.context_length:u64=128", "the type u32, not u64"),
        ("--set llama.context_length:[u32]=[128,128]", "one u32, not a list"),
        ("--set llama.attention.head_count:[i32]=[4]", "a list of 2 values"),
        ("--set llama.rope.scaling.type:string=ntk", "one of none, linear"),
        ("--set general.file_type:i32=1", "general.file_type"),
    ]);
}

#[test]
fn a_list_passes_where_llama_cpp_reads_one_for_each_layer() {
    converted(&TinyModel::llama())
        .run("edit in.gguf --set llama.attention.head_count_kv:[i32]=[2,2]")
        .succeeds();
}

#[test]
fn a_list_in_the_config_where_llama_cpp_reads_one_value() {
    for (mut model, setting, value, key) in [
        (
            TinyModel::llama(),
            "max_position_embeddings",
            json!([256]),
            "context_length",
        ),
        (
            TinyModel::llama(),
            "rms_norm_eps",
            json!([1e-6]),
            "layer_norm_rms_epsilon",
        ),
        (
            TinyModel::cohere2(),
            "sliding_window",
            json!([8]),
            "sliding_window",
        ),
    ] {
        model.config[setting] = value;
        let workspace = Workspace::with(&model);
        workspace
            .run("--model model out.gguf")
            .fails(&[key, "list"]);
        assert!(workspace.files().is_empty());
    }
}

#[test]
fn more_layers_than_any_llama_cpp_loads() {
    let convert =
        |layers| Workspace::with(&TinyModel::llama_sized(8, layers)).run("--model model --dry-run");
    convert(512).succeeds();
    convert(513).fails(&["llama.block_count is 513", "at most 512"]);
}

#[test]
fn more_experts_than_an_older_or_any_llama_cpp_loads() {
    let convert = |experts: usize| {
        let mut model = TinyModel::sarvam();
        model.config["num_experts"] = json!(experts);
        model.config["moe_intermediate_size"] = json!(1);
        model.add("model.layers.1.mlp.gate.weight", &[experts, 64]);
        model.add("model.layers.1.mlp.gate.expert_bias", &[experts]);
        let parts = (0..experts).map(|expert| format!("experts.{expert}"));
        for part in parts.chain(["shared_experts".into()]) {
            for (matrix, shape) in [("gate", [1, 64]), ("up", [1, 64]), ("down", [64, 1])] {
                model.add(
                    &format!("model.layers.1.mlp.{part}.{matrix}_proj.weight"),
                    &shape,
                );
            }
        }
        Workspace::with(&model).run("--model model --dry-run")
    };
    assert!(!convert(512).succeeds().stderr.contains("9222"));
    convert(513)
        .succeeds()
        .says(&["warning", "build 9222", "512 experts"]);
    convert(1025).fails(&["expert_count is 1025", "at most 1024"]);
}

#[test]
fn sliding_windows_that_only_a_recent_llama_cpp_runs() {
    converted(&TinyModel::cohere2())
        .run("edit in.gguf --set cohere2.attention.sliding_window_pattern:u32=5")
        .succeeds()
        .says(&["warning", "build 9222", "sliding window"]);
}

#[test]
fn a_generating_model_that_ends_every_prompt() {
    let change = "--set tokenizer.ggml.add_eos_token:bool=true";
    refuses(&TinyModel::llama(), &[(change, "add_eos_token:bool=false")]);
    let workspace = converted(&TinyModel::llama());
    let embedder = format!("edit in.gguf embedder.gguf {change} --set llama.pooling_type:u32=3");
    workspace.run(&embedder).succeeds();
    // The advice mends the file.
    for line in [
        &format!("edit in.gguf {change} --no-verify"),
        "edit in.gguf --set tokenizer.ggml.add_eos_token:bool=false",
        "verify in.gguf --model model",
    ] {
        workspace.run(line).succeeds();
    }
}

#[test]
fn a_misspelt_override_is_warned_about() {
    let workspace = Workspace::with(&TinyModel::llama());
    let convert =
        |setting| workspace.run(&format!("--model model out.gguf --override-kv {setting}"));
    convert("llama.context_lenght=int:4096").succeeds().says(&[
        "warning",
        "no key llama.context_lenght; the nearest is llama.context_length",
    ]);
    // A key that llama.cpp reads may be new, and takes the type that it is read as.
    let run = convert("llama.rope.scaling.factor=int:2").succeeds();
    assert!(!run.stderr.contains("nearest"), "{}", run.stderr);
    let types = &workspace.inspect("out.gguf")["metadata_types"];
    assert_eq!(types["llama.rope.scaling.factor"], "f32");
}

#[test]
fn a_container_that_ggml_refuses() {
    let workspace = Workspace::new();
    let long = "x".repeat(64);
    for (name, type_id, offset, cause) in [
        ("a", 0, 32, "without gaps"),
        (&*long, 0, 0, "63 bytes"),
        ("blk.0.attn_norm.weight", 1, 0, "norms in F32"),
    ] {
        let file = RawGguf::default().tensor(name, &[8], type_id, offset);
        workspace.write("bad.gguf", [file.header(32), vec![0; 64]].concat());
        workspace.run("verify bad.gguf").exits(1).prints(&[cause]);
    }
}
