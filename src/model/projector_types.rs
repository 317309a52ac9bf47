//! The types in which llama.cpp can use a projector's tensors.

use super::roles::is_quantizable;
use crate::quant::TensorType;

/// Parts of the names of tensors with two axes that are added, looked up or convolved, rather than
/// multiplied as a matrix.
const NOT_MATRICES: &[&str] = &["pos_embd", "conv_dw", "mm.input_projection.weight"];
/// Parts of the names of the kernels of `ggml_conv_1d`, which takes only F16.
const HALF_KERNELS: &[&str] = &["a.conv1d."];
/// Parts of the names of MobileNet's kernels. Its depthwise convolutions take only F16, and the
/// others are most of its size.
const HALF_SQUARE_KERNELS: &[&str] = &["v.blk.", "v.msfa."];

/// The one type that a tensor must have, unless it is a matrix, which may have any.
pub fn fixed_projector_type(name: &str, shape: &[u64]) -> Option<TensorType> {
    let is_among = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match shape.len() {
        2 if is_quantizable(name, shape) && !is_among(NOT_MATRICES) => None,
        3 if name.ends_with(".weight") && is_among(HALF_KERNELS) => Some(TensorType::F16),
        4 if name.ends_with(".weight") && is_among(HALF_SQUARE_KERNELS) => Some(TensorType::F16),
        _ => Some(TensorType::F32),
    }
}
