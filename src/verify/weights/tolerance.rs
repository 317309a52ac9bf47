//! How far a stored row may lie from its source.
//!
//! The bounds hold for any sane encoder, with or without an importance matrix, so that a right
//! file never fails. From four bits up, a row from another place lies far outside them. Below that,
//! `correlation` and `misplaced` find it.

use crate::quant::TensorType::{self, *};

/// The error that most rows of a tensor must stay within, relative to their norms. Zeros would
/// give 1, and so nearly does a row that is all outlier, in the coarsest types.
pub const MAX_RELATIVE_ERROR: f64 = 0.97;

/// Error feedback aims a weight up to a step away on purpose, and then rounds by half a step.
pub const CALIBRATED_SLACK: f64 = 1.5 * 1.5;

/// The squared error that `ty` allows on a row: one whole step on every weight, which is twice
/// what rounding can cause.
pub fn allowed_squared_error(ty: TensorType, source: &[f32]) -> f64 {
    let (step, floor) = (step(ty), resolution(ty));
    let of_block = |block: &[f32]| {
        let largest = block
            .iter()
            .fold(0f32, |largest, value| largest.max(value.abs()));
        block.len() as f64 * (f64::from(largest) * step + floor).powi(2)
    };
    source.chunks(ty.block_len()).map(of_block).sum()
}

/// How much larger or smaller than its source a whole tensor may come out. Errors of rounding
/// cancel, so this is far tighter than the bound on a row. The coarsest types shrink by design.
pub fn allowed_scale_error(ty: TensorType) -> f64 {
    match step(ty) {
        step @ ..=0.25 => step / 2.0 + 0.01,
        _ => 1.0,
    }
}

/// Whether `ty` could not have rounded this whole row to zero.
pub fn is_visible(ty: TensorType, source: &[f32]) -> bool {
    source
        .iter()
        .any(|value| f64::from(value.abs()) > 8.0 * resolution(ty))
}

/// The distance between codes, as a share of a block's largest weight.
fn step(ty: TensorType) -> f64 {
    let whole_bits = (ty.block_bytes() * 8 - 1) / ty.block_len();
    let bits = match ty {
        // A file may have passed through bf16 on its way.
        _ if !ty.is_quantized() => 8,
        // Uneven codes have wider gaps.
        IQ4_NL | IQ4_XS | MXFP4 | NVFP4 | IQ3_S | IQ3_XXS | IQ2_S | IQ2_XS | IQ2_XXS => {
            whole_bits - 1
        }
        _ => whole_bits.min(8),
    };
    2.0 / f64::from(1 << bits)
}

/// Scales are f16, so small blocks lose more: its smallest step times the largest code.
fn resolution(ty: TensorType) -> f64 {
    let largest_code = match ty.block_len() {
        1 => 1.0,
        ..=128 => 128.0,
        _ => 4096.0,
    };
    largest_code * 2f64.powi(-24)
}
