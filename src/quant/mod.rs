//! Block formats: how weights are stored in a GGUF file.
//!
//! Each type's layout, encoder and decoder are in one file. `docs/encoders.md` explains the method.

mod bits;
mod codec;
mod codes;
pub mod coupled;
mod extremes;
mod float;
mod grid;
mod intrinsics;
mod lanes;
mod lattice;
mod quantizer;
mod scalar;
mod scaled;
mod scales;
mod search;
mod tensor_type;
#[cfg(test)]
mod tests;
mod tile;

use fearless_simd::Level;

use crate::dispatch::{self, with_simd};
use codec::Codec;
pub use lanes::rounded;
pub use lattice::Metric;
pub use scaled::ScaledRows;
pub use tensor_type::TensorType;

/// Why values could not be encoded or decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodecError {
    /// A value is NaN or infinite.
    NotFinite,
    /// A value, or the scale that it needs, is past the range of the type.
    Overflow,
    /// The type has no encoder, or no decoder.
    Unsupported,
}

/// What an encoder is given: whole rows, and perhaps one importance for each column.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a [f32],
    row_len: usize,
    importance: Option<&'a [f32]>,
}

/// Whether weights can be given this type. Only tables of indices are written as integers.
pub fn can_encode(ty: TensorType) -> bool {
    !matches!(ty, TensorType::I32 | TensorType::I64)
        && with_simd!(dispatch::level(), simd => Codec::of(simd, ty).encode.is_some())
}

pub fn can_decode(ty: TensorType) -> bool {
    with_simd!(dispatch::level(), simd => Codec::of(simd, ty).decode.is_some())
}

/// Whether knowing the inputs can improve a tensor of this type.
pub fn can_calibrate(ty: TensorType) -> bool {
    ScaledRows::supports(ty) || has_codebook(ty)
}

/// True of IQ1, IQ2 and IQ3.
pub fn has_codebook(ty: TensorType) -> bool {
    with_simd!(dispatch::level(), simd => Codec::of(simd, ty).codebook.is_some())
}

pub fn all_finite(values: &[f32]) -> bool {
    with_simd!(dispatch::level(), simd => float::all_finite(simd, values))
}

/// Whether the bytes are those of a 16-bit float type, and hold neither NaN nor infinity.
pub fn are_finite_halves(ty: TensorType, bytes: &[u8]) -> bool {
    let infinity = match ty {
        TensorType::F16 => 0x7c00,
        TensorType::BF16 => 0x7f80,
        _ => return false,
    };
    with_simd!(dispatch::level(), simd => float::largest_half_magnitude(simd, bytes)) < infinity
}

/// Encodes whole rows of `row_len` values into `out`. `importance` has one weight for each column,
/// finite and not negative.
pub fn encode(
    ty: TensorType,
    values: &[f32],
    row_len: usize,
    importance: Option<&[f32]>,
    out: &mut [u8],
) -> Result<(), CodecError> {
    let rows = Rows {
        values,
        row_len,
        importance,
    };
    encode_at(dispatch::level(), ty, rows, out)
}

fn encode_at(level: Level, ty: TensorType, rows: Rows, out: &mut [u8]) -> Result<(), CodecError> {
    assert!(rows.row_len.is_multiple_of(ty.block_len()));
    assert!(rows.values.len().is_multiple_of(rows.row_len));
    assert!(rows.importance.is_none_or(|row| row.len() == rows.row_len));
    assert_eq!(out.len() as u64, ty.bytes_for(rows.values.len() as u64));
    let outcome = with_simd!(level, simd => {
        Codec::of(simd, ty).encode.ok_or(CodecError::Unsupported)?(simd, rows, out)
    });
    outcome.map_err(|error| with_true_cause(error, rows.values))
}

/// Encodes blocks of a type that has a codebook. The errors of each cost what `metric` says.
pub fn encode_correlated(
    ty: TensorType,
    metric: &Metric,
    values: &[f32],
    out: &mut [u8],
) -> Result<(), CodecError> {
    assert_eq!(out.len() as u64, ty.bytes_for(values.len() as u64));
    let outcome = with_simd!(dispatch::level(), simd => {
        let format = Codec::of(simd, ty).codebook.ok_or(CodecError::Unsupported)?;
        lattice::encode_correlated(simd, format, metric, values, out)
    });
    outcome.map_err(|error| with_true_cause(error, values))
}

fn with_true_cause(error: CodecError, values: &[f32]) -> CodecError {
    match error {
        CodecError::Overflow if !all_finite(values) => CodecError::NotFinite,
        error => error,
    }
}

/// Decodes whole blocks into `out`. `bytes` need not be aligned.
pub fn decode(ty: TensorType, bytes: &[u8], out: &mut [f32]) -> Result<(), CodecError> {
    decode_at(dispatch::level(), ty, bytes, out)
}

fn decode_at(
    level: Level,
    ty: TensorType,
    bytes: &[u8],
    out: &mut [f32],
) -> Result<(), CodecError> {
    assert!(out.len().is_multiple_of(ty.block_len()));
    assert_eq!(bytes.len() as u64, ty.bytes_for(out.len() as u64));
    with_simd!(level, simd => {
        Codec::of(simd, ty).decode.ok_or(CodecError::Unsupported)?(simd, bytes, out);
    });
    Ok(())
}

/// `Overflow` unless every value or scale that was written is in range.
fn in_range(all: bool) -> Result<(), CodecError> {
    all.then_some(()).ok_or(CodecError::Overflow)
}
