//! `convert embed`, and the other commands on a model that only gives embeddings.

use serde_json::Value;

use crate::support::{Run, TinyModel, Workspace};

/// `m.gguf` attends in both directions, and takes the mean of its tokens.
fn embedder() -> Workspace {
    let workspace = Workspace::with(&TinyModel::llama());
    let keys =
        "--override-kv llama.attention.causal=bool:false --override-kv llama.pooling_type=int:1";
    workspace
        .run(&format!("--model model m.gguf {keys}"))
        .succeeds();
    workspace
}

fn vectors(workspace: &Workspace, arguments: &str) -> Vec<Vec<f64>> {
    let result: Value = (workspace.run(&format!("embed m.gguf {arguments} --json")))
        .succeeds()
        .json();
    serde_json::from_value(result["texts"][0]["vectors"].clone()).unwrap()
}

#[test]
fn pools_as_the_file_or_the_flag_says() {
    let workspace = embedder();
    let tokens = vectors(&workspace, "xyz --pooling none --no-normalize");
    assert_eq!(tokens.len(), 3);
    assert_eq!(
        vectors(&workspace, "xyz --pooling cls --no-normalize"),
        tokens[..1]
    );
    assert_eq!(
        vectors(&workspace, "xyz --pooling last --no-normalize"),
        tokens[2..]
    );

    let sums = Vec::from_iter((0..64).map(|at| tokens.iter().map(|row| row[at]).sum::<f64>()));
    let length = sums.iter().map(|x| x * x).sum::<f64>().sqrt();
    let mean = vectors(&workspace, "xyz").remove(0);
    assert!(
        mean.iter()
            .zip(sums)
            .all(|(found, sum)| (found - sum / length).abs() < 1e-5)
    );

    let printed = workspace.run("embed m.gguf xyz abc").succeeds().stdout;
    assert_eq!(
        Vec::from_iter(printed.lines().map(|line| line.split(' ').count())),
        [64, 64]
    );
}

#[test]
fn refuses_what_it_cannot_embed() {
    let workspace = embedder();
    Run::of(workspace.command().args(["embed", "m.gguf", "a", ""])).fails(&["text 2", "empty"]);
    let long = format!("embed m.gguf {}", "x".repeat(129));
    workspace
        .run(&long)
        .fails(&["text 1", "129 tokens", "holds 128"]);
    workspace
        .run("embed m.gguf a --pooling rank")
        .fails(&["m.gguf", "no classifier's head"]);
    workspace
        .run("embed m.gguf a --query b")
        .fails(&["m.gguf", "Leave out --query"]);
    workspace
        .run("embed m.gguf a --query b --pooling cls")
        .fails(&["--pooling asks for vectors"]);
}

#[test]
fn an_embedder_calibrates_but_predicts_nothing() {
    let workspace = embedder();
    workspace.write("text.txt", "The keeper trimmed the wick. ".repeat(20));
    for line in ["run m.gguf a", "eval m.gguf --text text.txt"] {
        workspace
            .run(line)
            .fails(&["m.gguf", "both directions", "embed"]);
    }
    for line in [
        "imatrix m.gguf --text text.txt",
        "quantize Q4_0 m.gguf q.gguf --calibrate text.txt",
        "quantize m.gguf t.gguf --target-bpw 6 --calibrate text.txt",
    ] {
        workspace.run(line).succeeds();
    }
    workspace.run("embed t.gguf a").succeeds();
}
