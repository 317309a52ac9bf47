//! A target size from an importance matrix and in a dry run, and `--fit`.

use serde_json::{Value, json};

use crate::support::{TinyModel, Workspace};

const PARTS: [&str; 7] = [
    "weights",
    "kv_cache",
    "recurrent_state",
    "compute_buffer",
    "output_buffer",
    "projector",
    "projector_compute_buffer",
];
/// An architecture that has no graph.
const WITHOUT_GRAPH: &str = "--no-verify --override-kv general.architecture=str:jais";

/// With `m.gguf` in 16 bits, and its `imatrix.gguf`.
fn workspace(mut model: TinyModel) -> Workspace {
    model.config["max_position_embeddings"] = json!(64);
    let workspace = Workspace::with(&model);
    workspace.write("text.txt", "The keeper climbed the tower. ".repeat(40));
    workspace.run("--model model m.gguf").succeeds();
    (workspace.run("imatrix m.gguf --text text.txt --chunks 1 -o imatrix.gguf")).succeeds();
    workspace
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn file(result: &Value) -> &Value {
    &result["outputs"][0]["files"][0]
}

/// The figure that a refusal gives in brackets.
fn least_bytes(message: &str) -> u64 {
    let (before, _) = message.split_once(" bytes)").unwrap();
    before.rsplit('(').next().unwrap().parse().unwrap()
}

#[test]
fn a_matrix_alone_meets_a_size_and_its_types_can_be_used_again() {
    for model in [TinyModel::llama(), TinyModel::sarvam()] {
        let workspace = workspace(model);
        let size = workspace.read("m.gguf").len() * 45 / 100;
        let matrix = "--imatrix imatrix.gguf";
        let line = format!("quantize m.gguf out.gguf --target-size {size} {matrix}");
        let run = workspace.run(&line).succeeds();
        assert!(!run.stderr.contains("calibrating"), "{}", run.stderr);
        let found = workspace.read("out.gguf").len();
        assert!((size * 99 / 100..=size).contains(&found), "{found}");

        let again = format!("Q8_0 m.gguf again.gguf --tensor-type-file out.types.txt {matrix}");
        workspace.run(&format!("quantize {again}")).succeeds();
        assert!(workspace.tensors("again.gguf") == workspace.tensors("out.gguf"));
    }
}

#[test]
fn with_a_matrix_the_weights_own_errors_decide() {
    let mut model = TinyModel::llama();
    // Q4_0 holds these exactly, as it does the weights of a model that was trained for it.
    let values = model.values("model.layers.0.self_attn.v_proj.weight");
    for (index, value) in values.iter_mut().enumerate() {
        *value = ((index * 7 % 16) as f32 - 8.0) / 64.0;
    }
    let workspace = workspace(model);
    let line = "quantize m.gguf out.gguf --target-bpw 6 --imatrix imatrix.gguf";
    workspace.run(line).succeeds();
    let tensors = workspace.tensors("out.gguf");
    assert_eq!(tensors["blk.0.attn_v.weight"].ty, "Q4_0");
    assert_ne!(tensors["blk.1.attn_v.weight"].ty, "Q4_0");
}

#[test]
fn a_family_without_a_graph_needs_a_matrix() {
    let workspace = workspace(TinyModel::llama());
    let line = format!("quantize m.gguf out.gguf --target-bpw 6 {WITHOUT_GRAPH}");
    for flags in ["", "--dry-run"] {
        (workspace.run(&format!("{line} {flags}"))).fails(&["does not cover", "--imatrix"]);
    }
    (workspace.run(&format!("{line} --imatrix imatrix.gguf"))).succeeds();
}

#[test]
fn a_dry_run_gives_likely_types_and_the_tag() {
    let workspace = workspace(TinyModel::llama());
    let before = workspace.files();
    let run = workspace.run("quantize m.gguf --target-bpw 5.7 --dry-run --json");
    let result = run.succeeds().says(&["the real run measures"]).json();
    assert_eq!(workspace.files(), before);
    assert_eq!(file(&result)["path"], "m-5.70bpw-Q5_K_M_MIX.gguf");
    assert_eq!(result["tag"], "Q5_K_M_MIX");
    let bits = result["outputs"][0]["bits_per_weight"].as_f64().unwrap();
    assert!((5.6..=5.7).contains(&bits), "{bits}");

    let named = workspace.run("quantize m.gguf out.gguf --target-bpw 5.7 --dry-run --json");
    assert_eq!(named.succeeds().json()["tag"], Value::Null);
}

#[test]
fn a_refusal_gives_the_very_least_that_is_accepted() {
    let workspace = workspace(TinyModel::llama());
    for flag in ["--target-size", "--fit"] {
        for way in ["--imatrix imatrix.gguf", "--chunks 1"] {
            let run =
                |bytes: u64| workspace.run(&format!("quantize m.gguf {way} --json {flag} {bytes}"));
            let least = least_bytes(&run(1000).fails(&["cannot be made that small"]).stderr);
            run(least - 1).fails(&["cannot be made that small"]);
            let result = run(least).succeeds().json();
            let taken = result["memory"].get("total");
            assert_eq!(number(taken.unwrap_or(&file(&result)["bytes"])), least);
        }
    }
}

#[test]
fn the_context_and_the_cache_types_take_room_from_the_weights() {
    let mut model = TinyModel::llama_sized(128, 2);
    model.config["max_position_embeddings"] = json!(9000);
    let workspace = Workspace::with(&model);
    let memory = |flags: &str| {
        let line = format!("--model model --no-verify --chunks 1 --dry-run --json {flags}");
        let memory = workspace.run(&line).succeeds().json()["memory"].clone();
        let sum: u64 = PARTS.iter().map(|part| number(&memory[part])).sum();
        assert_eq!(sum, number(&memory["total"]));
        memory
    };
    let usual = memory("--fit 1G");
    assert_eq!(usual["ctx_size"], 8192);
    let half = memory("--fit 1G --ctx-size 4000");
    assert_eq!(2 * number(&half["kv_cache"]), number(&usual["kv_cache"]));

    let limit = number(&usual["total"]) - number(&usual["weights"]) / 2;
    let tight = memory(&format!("--fit {limit}"));
    assert!(number(&tight["total"]) <= limit);
    assert!(number(&tight["weights"]) > number(&usual["weights"]) * 49 / 100);
    for flags in ["--ctx-size 4000", "--cache-type-k q8_0"] {
        let roomy = memory(&format!("--fit {limit} {flags}"));
        assert_eq!(roomy["weights"], usual["weights"], "{flags}");
    }
}

#[test]
fn a_model_that_fits_as_it_is_is_not_calibrated() {
    let workspace = workspace(TinyModel::llama());
    let run = workspace
        .run("--model model out.gguf --fit 1GiB")
        .succeeds();
    let run = run.says(&["needs no calibration"]);
    assert!(!run.stderr.contains("calibrating"));
    run.prints(&["KV cache", "out.gguf -c 64 -np 1"]);
    assert!(workspace.read("out.gguf") == workspace.read("m.gguf"));
}

#[test]
fn ollama_is_told_the_context_that_was_counted() {
    let workspace = workspace(TinyModel::llama());
    let line = "--model model out.gguf --fit 1GiB --ctx-size 48 --modelfile";
    workspace.run(line).succeeds();
    let modelfile = String::from_utf8(workspace.read("out.Modelfile")).unwrap();
    assert!(
        modelfile.contains("\nPARAMETER num_ctx 48\n"),
        "{modelfile}"
    );
}

#[test]
fn what_cannot_be_estimated_well_is_said() {
    let workspace = workspace(TinyModel::llama());
    let run = |flags: &str| workspace.run(&format!("quantize m.gguf --dry-run --fit 1G {flags}"));
    (run("--ctx-size 65").succeeds()).says(&["--ctx-size 65 is more than the model's 64"]);
    run("--ctx-size 4294967295").fails(&["KV cache", "lower --ctx-size"]);
    run("--cache-type-v q8_0").fails(&["heads of 16 values as Q8_0"]);
    run("--no-verify --override-kv llama.block_count=int:4000000000").fails(&["block_count"]);
    let unknown = "--no-verify --override-kv general.architecture=str:new \
        --override-kv new.block_count=int:2 --override-kv new.embedding_length=int:64";
    (run(unknown).succeeds()).says(&["does not know how llama.cpp caches the architecture new"]);
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    let workspace = Workspace::new();
    for flags in [
        "--fit 1G --target-size 1G",
        "--fit 1G --outtype Q4_0",
        "--fit 1G --ctx-size 0",
        "--fit 1G --cache-type-k q4_k",
        "--fit 1G --mmproj",
        "--ctx-size 512",
        "--target-size 1G --ctx-size 512",
        "--target-size 1G --cache-type-v q8_0",
        "--target-size 1G --imatrix imatrix.gguf --calibrate",
        "--target-size 1G --imatrix imatrix.gguf --chunks 2",
    ] {
        workspace.run(&format!("--model model {flags}")).exits(2);
    }
}

#[cfg(feature = "hub")]
#[test]
fn neither_a_dry_run_nor_a_refusal_downloads_weights() {
    use crate::support::hub_workspace::{HubWorkspace, ID};

    let setup = HubWorkspace::new();
    let run = |flags: &str| setup.run(&format!("--model {ID} --chunks 1 {flags}"));
    (run("--target-bpw 6 --dry-run").succeeds()).prints(&["6.00bpw"]);
    for flags in ["--fit 100K", "--target-size 10K"] {
        run(flags).fails(&["the least is"]);
    }
    let downloads = setup.downloads();
    assert!(downloads.contains(&"config.json".into()));
    assert!(!downloads.iter().any(|name| name.ends_with(".safetensors")));
}
