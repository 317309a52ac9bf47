//! Sums up all that a calibration's result depends on, so that only the same run resumes it.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::chunks::Chunks;
use crate::error::Result;
use crate::graph::Weights;
use crate::model::ModelTensor;
use crate::plan::Plan;
use crate::{dispatch, quant};

/// Raise this when a change between releases gives other bytes, so that no file mixes the two.
const METHOD_REVISION: u32 = 3;
const TEXT_ENDINGS: [&str; 5] = ["json", "jsonl", "txt", "md", "jinja"];

/// Hashing every weight would take minutes. A changed file shows by its size or time, and another
/// way to read it, such as an adapter's scale, by each tensor's first row.
pub fn fingerprint(
    plan: &Plan,
    chunks: &Chunks,
    weights: &dyn Weights,
    inputs: &[PathBuf],
) -> Result<String> {
    let mut hash = Sha256::new();
    let (version, level) = (env!("CARGO_PKG_VERSION"), dispatch::level());
    hash.update(format!(
        "{version} {METHOD_REVISION} {level:?} {}",
        chunks.len
    ));
    hash.update(bytemuck::cast_slice(&chunks.tokens));
    hash.update(format!("{:?}", plan.model.metadata));
    for output in &plan.outputs {
        hash.update(format!("{:?}", output.types));
    }
    // Settings arrive through the keys, and these endings also cover logs and the checkpoint itself.
    let is_text = |path: &PathBuf| {
        TEXT_ENDINGS
            .iter()
            .any(|it| path.extension() == Some(it.as_ref()))
    };
    let weight_files = inputs.iter().filter(|path| !is_text(path));
    for file in weight_files.filter_map(|path| fs::metadata(path).ok()) {
        hash.update(format!("{} {:?}", file.len(), file.modified().ok()));
    }
    let is_readable =
        |tensor: &&ModelTensor| tensor.data.len() > 0 && quant::can_decode(tensor.own_type);
    for tensor in plan.model.tensors.iter().filter(is_readable) {
        let mut row = vec![0.0; tensor.data.row_len() as usize];
        weights.read(&tensor.name, 0, &mut row)?;
        hash.update(&tensor.name);
        hash.update(bytemuck::cast_slice(&row));
    }
    Ok(hex::encode(hash.finalize()))
}
