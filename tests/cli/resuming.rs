//! Calibration within a limit on memory, and after a kill.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Running, TinyModel, Workspace};

const LINE: &str = "--model model out.gguf --outtype Q4_0 --calibrate text.txt --chunks 4";
const FOLDER: &str = "out.gguf.calibration";

fn workspace() -> Workspace {
    let mut model = TinyModel::llama_sized(32, 4);
    model.config["max_position_embeddings"] = json!(32);
    let workspace = Workspace::with(&model);
    let sentence = |n: u32| format!("Ship {} passed the tower at {n}. ", n * 37);
    workspace.write("text.txt", String::from_iter((0..40).map(sentence)));
    workspace
}

/// Gives the output's bytes, and removes it.
fn take_output(workspace: &Workspace) -> Vec<u8> {
    let bytes = workspace.read("out.gguf");
    fs::remove_file(workspace.path("out.gguf")).unwrap();
    assert!(!workspace.path(FOLDER).exists());
    bytes
}

/// Stopped once it has finished so many layers, or a few more. Dropping it kills it.
fn stopped_after(workspace: &Workspace, layers: u64) -> Running {
    let path = workspace.path(FOLDER).join("progress.json");
    let steps = || serde_json::from_slice::<Value>(&fs::read(&path).ok()?).ok()?["steps"].as_u64();
    let running = Running::until(workspace, LINE, || steps() > Some(layers));
    running.send("STOP");
    assert!(!workspace.path("out.gguf").exists());
    running
}

#[test]
fn a_run_that_is_killed_twice_ends_with_the_same_bytes() {
    let workspace = workspace();
    workspace.run(LINE).succeeds();
    let whole = take_output(&workspace);
    drop(stopped_after(&workspace, 1));
    let running = stopped_after(&workspace, 2);
    let refusal = workspace.run(LINE).fails(&[FOLDER, "another run"]).stderr;
    // The forecast comes before any weight is read.
    assert!(!refusal.contains("tokens takes"), "{refusal}");
    drop(running);
    let resumed = workspace.run(&format!("{LINE} --threads 3"));
    resumed.succeeds().says(&[
        "going on with an earlier run",
        "of 4 layers; the rest takes about",
    ]);
    assert!(take_output(&workspace) == whole);
}

#[test]
fn the_models_folder_may_change_in_files_that_hold_no_weights() {
    let workspace = workspace();
    drop(stopped_after(&workspace, 1));
    workspace.write("model/log.txt", "calibrating");
    workspace.run(LINE).succeeds().says(&["going on with"]);
}

#[test]
fn a_run_of_other_inputs_or_a_damaged_one_is_not_resumed() {
    let workspace = workspace();
    workspace.run(LINE).succeeds();
    let whole = take_output(&workspace);

    drop(stopped_after(&workspace, 1));
    fs::write(workspace.path(FOLDER).join("0.blocks"), "").unwrap();
    workspace.run(LINE).succeeds().says(&["is damaged", "anew"]);
    assert!(take_output(&workspace) == whole);

    drop(stopped_after(&workspace, 1));
    let other_type = workspace.run(&LINE.replace("Q4_0", "IQ4_NL"));
    other_type.succeeds().says(&["of another model", "anew"]);
    take_output(&workspace);

    drop(stopped_after(&workspace, 1));
    let mut weights = workspace.read("model/model.safetensors");
    let near_end = weights.len() - 4;
    weights[near_end] ^= 1;
    workspace.write("model/model.safetensors", weights);
    let notes = workspace.path(FOLDER).join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    workspace.run(LINE).succeeds().says(&["anew"]);
    assert_eq!(fs::read_dir(workspace.path(FOLDER)).unwrap().count(), 1);
    assert!(notes.exists());
}

#[test]
fn the_least_memory_is_named_and_gives_the_same_bytes() {
    let workspace = workspace();
    workspace.run(LINE).succeeds();
    let whole = take_output(&workspace);
    let refusal = workspace.run(&format!("{LINE} --max-memory 1MiB --dry-run"));
    let message = refusal.fails(&["takes more memory than"]).stderr;
    let least = message
        .split_whitespace()
        .rfind(|word| word.ends_with("MiB"));
    let line = format!("{LINE} --max-memory {}", least.unwrap());
    workspace.run(&line).succeeds();
    assert!(take_output(&workspace) == whole);
}

#[test]
fn parts_that_are_calibrated_alone_equal_those_of_one_run() {
    let workspace = workspace();
    let (line, part) = (
        format!("{LINE} --split-max-tensors 15"),
        "out-00002-of-00003.gguf",
    );
    workspace.run(&format!("{line} --only-split 2")).succeeds();
    let alone = workspace.read(part);
    workspace.run(&line).succeeds();
    assert!(workspace.read(part) == alone);
}
