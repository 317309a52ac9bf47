//! Block formats: how weights are stored in a GGUF file.
//!
//! One file a type holds its layout, encoder and decoder. `docs/encoders.md` explains the method.

mod bits;
mod dispatch;
mod extremes;
mod float;
mod grid;
mod lanes;
mod lattice;
mod scalar;
mod scaled;
mod scales;
mod search;
mod tensor_type;
#[cfg(test)]
mod tests;
mod tile;

use fearless_simd::{Level, Simd};

use dispatch::with_simd;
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

/// An encoder may report any value that it cannot store as `Overflow`: `encode` finds the cause.
type Encoder<S> = fn(S, Rows, &mut [u8]) -> Result<(), CodecError>;
type Decoder<S> = fn(S, &[u8], &mut [f32]);

fn encoder<S: Simd>(_: S, ty: TensorType) -> Option<Encoder<S>> {
    use TensorType::*;
    Some(match ty {
        F32 => float::encode_f32,
        F16 => float::encode_f16,
        BF16 => float::encode_bf16,
        Q4_0 => scalar::encode::<S, scalar::q4_0::Block>,
        Q4_1 => scalar::encode::<S, scalar::q4_1::Block>,
        Q5_0 => scalar::encode::<S, scalar::q5_0::Block>,
        Q5_1 => scalar::encode::<S, scalar::q5_1::Block>,
        Q8_0 => scalar::encode::<S, scalar::q8_0::Block>,
        Q2_K => scalar::encode::<S, scalar::q2_k::Block>,
        Q3_K => scalar::encode::<S, scalar::q3_k::Block>,
        Q4_K => scalar::encode::<S, scalar::q4_k::Block>,
        Q5_K => scalar::encode::<S, scalar::q5_k::Block>,
        Q6_K => scalar::encode::<S, scalar::q6_k::Block>,
        IQ4_NL => scalar::encode::<S, scalar::iq4_nl::Block>,
        IQ4_XS => scalar::encode::<S, scalar::iq4_xs::Block>,
        TQ1_0 => scalar::encode::<S, scalar::tq1_0::Block>,
        TQ2_0 => scalar::encode::<S, scalar::tq2_0::Block>,
        Q1_0 => scalar::encode::<S, scalar::q1_0::Block>,
        MXFP4 => scalar::mxfp4::encode,
        IQ1_S => |simd, rows, out| lattice::encode(simd, &lattice::IQ1_S, rows, out),
        IQ1_M => |simd, rows, out| lattice::encode(simd, &lattice::IQ1_M, rows, out),
        IQ2_XXS => |simd, rows, out| lattice::encode(simd, &lattice::IQ2_XXS, rows, out),
        IQ2_XS => |simd, rows, out| lattice::encode(simd, &lattice::IQ2_XS, rows, out),
        IQ2_S => |simd, rows, out| lattice::encode(simd, &lattice::IQ2_S, rows, out),
        IQ3_XXS => |simd, rows, out| lattice::encode(simd, &lattice::IQ3_XXS, rows, out),
        IQ3_S => |simd, rows, out| lattice::encode(simd, &lattice::IQ3_S, rows, out),
        _ => return None,
    })
}

fn decoder<S: Simd>(_: S, ty: TensorType) -> Option<Decoder<S>> {
    use TensorType::*;
    Some(match ty {
        F32 => |_, bytes, out| float::widen(bytes, out, f32::from_le_bytes),
        F16 => float::decode_f16,
        BF16 => float::decode_bf16,
        Q4_0 => scalar::decode::<S, scalar::q4_0::Block>,
        Q4_1 => scalar::decode::<S, scalar::q4_1::Block>,
        Q5_0 => scalar::decode::<S, scalar::q5_0::Block>,
        Q5_1 => scalar::decode::<S, scalar::q5_1::Block>,
        Q8_0 => scalar::decode::<S, scalar::q8_0::Block>,
        Q2_K => scalar::decode::<S, scalar::q2_k::Block>,
        Q3_K => scalar::decode::<S, scalar::q3_k::Block>,
        Q4_K => scalar::decode::<S, scalar::q4_k::Block>,
        Q5_K => scalar::decode::<S, scalar::q5_k::Block>,
        Q6_K => scalar::decode::<S, scalar::q6_k::Block>,
        IQ4_NL => scalar::decode::<S, scalar::iq4_nl::Block>,
        IQ4_XS => scalar::decode::<S, scalar::iq4_xs::Block>,
        TQ1_0 => scalar::decode::<S, scalar::tq1_0::Block>,
        TQ2_0 => scalar::decode::<S, scalar::tq2_0::Block>,
        Q1_0 => scalar::decode::<S, scalar::q1_0::Block>,
        MXFP4 => scalar::decode::<S, scalar::mxfp4::Block>,
        IQ1_S => |_, bytes, out| lattice::IQ1_S.decode(bytes, out),
        IQ1_M => |_, bytes, out| lattice::IQ1_M.decode(bytes, out),
        IQ2_XXS => |_, bytes, out| lattice::IQ2_XXS.decode(bytes, out),
        IQ2_XS => |_, bytes, out| lattice::IQ2_XS.decode(bytes, out),
        IQ2_S => |_, bytes, out| lattice::IQ2_S.decode(bytes, out),
        IQ3_XXS => |_, bytes, out| lattice::IQ3_XXS.decode(bytes, out),
        IQ3_S => |_, bytes, out| lattice::IQ3_S.decode(bytes, out),
        F64 => |_, bytes, out| float::widen(bytes, out, |b| f64::from_le_bytes(b) as f32),
        I8 => |_, bytes, out| float::widen(bytes, out, |b| i8::from_le_bytes(b).into()),
        I16 => |_, bytes, out| float::widen(bytes, out, |b| i16::from_le_bytes(b).into()),
        I32 => |_, bytes, out| float::widen(bytes, out, |b| i32::from_le_bytes(b) as f32),
        I64 => |_, bytes, out| float::widen(bytes, out, |b| i64::from_le_bytes(b) as f32),
        _ => return None,
    })
}

pub fn can_encode(ty: TensorType) -> bool {
    with_simd!(dispatch::level(), simd => encoder(simd, ty).is_some())
}

pub fn can_decode(ty: TensorType) -> bool {
    with_simd!(dispatch::level(), simd => decoder(simd, ty).is_some())
}

/// Whether knowing the inputs can improve a tensor of this type.
pub fn can_calibrate(ty: TensorType) -> bool {
    use TensorType::*;
    ty.is_quantized() && !matches!(ty, TQ1_0 | TQ2_0 | Q1_0 | MXFP4)
}

pub fn all_finite(values: &[f32]) -> bool {
    with_simd!(dispatch::level(), simd => float::all_finite(simd, values))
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
        encoder(simd, ty).ok_or(CodecError::Unsupported)?(simd, rows, out)
    });
    outcome.map_err(|error| with_true_cause(error, rows.values))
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
    with_simd!(level, simd => decoder(simd, ty).map(|decode| decode(simd, bytes, out)))
        .ok_or(CodecError::Unsupported)
}

/// `Overflow` unless every value or scale that was written is in range.
fn in_range(all: bool) -> Result<(), CodecError> {
    all.then_some(()).ok_or(CodecError::Overflow)
}
