//! Shows tensors. Shapes are in GGUF's order: the length of a row comes first.

use indicatif::HumanBytes;
use serde_json::json;

use crate::gguf::{MAX_NAME_BYTES, TensorInfo};

pub fn bits_per_weight<'a>(tensors: impl Iterator<Item = &'a TensorInfo>) -> f64 {
    let sizes = tensors.map(|tensor| (tensor.byte_len(), tensor.weight_count()));
    let (bytes, weights) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
    8.0 * bytes as f64 / weights.max(1) as f64
}

pub fn tensor_json(tensor: &TensorInfo) -> serde_json::Value {
    json!({
        "name": tensor.name,
        "type": tensor.ty.name(),
        "shape": Vec::from_iter(tensor.shape.iter().rev()),
        "offset": tensor.offset,
        "bytes": tensor.byte_len(),
    })
}

pub fn tensor_table<'a>(tensors: impl Iterator<Item = &'a TensorInfo> + Clone) -> Vec<String> {
    let widest = tensors
        .clone()
        .map(|tensor| tensor.name.len())
        .max()
        .unwrap_or(0);
    let width = widest.min(MAX_NAME_BYTES);
    let line = |tensor: &TensorInfo| {
        let shape: Vec<String> = tensor.shape.iter().rev().map(u64::to_string).collect();
        let (shape, size) = (shape.join(" x "), HumanBytes(tensor.byte_len()).to_string());
        format!(
            "{:width$}  {:7}  {shape:18}  {size:>10}",
            tensor.name, tensor.ty
        )
    };
    tensors.map(line).collect()
}
