//! The folders that trainers, exporters and quantizers save. The oracle has the real libraries
//! save some.

mod experts;
mod folders;
mod mistral;
mod mlx;
mod ungathered;
mod wrappers;

use serde_json::Value;

use crate::support::{Run, TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf --outtype f32";
const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// `saved` gives the very file that `healthy` does.
#[track_caller]
fn same_as(healthy: &TinyModel, saved: &Workspace) -> Run {
    let reference = Workspace::with(healthy);
    reference.run(CONVERT).succeeds();
    let run = saved.run(CONVERT).succeeds();
    assert!(saved.read("out.gguf") == reference.read("out.gguf"));
    run
}

#[track_caller]
fn refused(saved: &Workspace, parts: &[&str]) -> Run {
    let run = saved.run(CONVERT).fails(parts);
    assert!(saved.files().is_empty());
    run
}

fn configure(model: &mut TinyModel, settings: Value) {
    let config = model.config.as_object_mut().unwrap();
    config.extend(settings.as_object().unwrap().clone());
}

fn renamed(model: &TinyModel, rename: impl Fn(&str) -> String) -> TinyModel {
    let tensors = model.tensors.iter();
    TinyModel {
        tensors: tensors.map(|(name, t)| (rename(name), t.clone())).collect(),
        ..model.clone()
    }
}

fn set(model: &mut TinyModel, name: &str, shape: &[usize], values: Vec<f32>) {
    model.add(name, shape);
    assert_eq!(model.values(name).len(), values.len());
    *model.values(name) = values;
}

fn take(model: &mut TinyModel, name: &str) -> Vec<f32> {
    model.tensors.remove(name).unwrap().values
}

/// Of a matrix whose rows have `row_len` values.
fn transposed(values: &[f32], row_len: usize) -> Vec<f32> {
    let column = |first| values[first..].iter().step_by(row_len).copied();
    (0..row_len).flat_map(column).collect()
}
