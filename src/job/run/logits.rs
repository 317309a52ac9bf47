//! A prompt's ids and logits, as a safetensors file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use safetensors::tensor::{Dtype, TensorView};

use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::pipeline;
use crate::tokenizer::TokenId;

const MAX_LOGIT_BYTES: usize = 1 << 30;

/// Also refuses a `count` of logits that is past the limit.
pub fn check_destination(path: &Path, count: usize, inputs: &[PathBuf]) -> Result<()> {
    pipeline::refuse_unusable_destination(path, inputs)?;
    if count > MAX_LOGIT_BYTES / 4 {
        let [size, limit] = [4 * count, MAX_LOGIT_BYTES].map(|bytes| HumanBytes(bytes as u64));
        let cause = format!("the logits would take {size}, past the limit of {limit}");
        return Err(Error::invalid(
            path.display(),
            cause,
            "Give a shorter prompt.",
        ));
    }
    // Checkpoints have the same ending.
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    if read.is_ok_and(|len| len > 0) && !String::from_utf8_lossy(&start).contains("\"logits\":") {
        return Err(pipeline::occupied(path, "holds no logits"));
    }
    Ok(())
}

pub fn save(path: &Path, ids: &[TokenId], logits: &Matrix) -> Result<()> {
    // PyTorch indexes with i64.
    let ids = Vec::from_iter(ids.iter().flat_map(|&id| i64::from(id).to_le_bytes()));
    let shape = vec![logits.row_count(), logits.row_len];
    let values = bytemuck::cast_slice(&logits.values);
    let tensors = [
        ("ids", TensorView::new(Dtype::I64, vec![shape[0]], &ids)),
        ("logits", TensorView::new(Dtype::F32, shape, values)),
    ];
    let tensors = tensors.map(|(name, view)| (name, view.expect("the bytes fit the shape")));
    let bytes = safetensors::serialize(tensors, None).expect("the header is small");
    pipeline::write_whole(path, &bytes)
}
