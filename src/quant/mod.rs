//! Block formats: how weights are stored in a GGUF file.

mod tensor_type;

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

/// Encodes whole rows of `row_len` values into `out`. `importance` has one weight for each column.
pub fn encode(
    _ty: TensorType,
    _values: &[f32],
    _row_len: usize,
    _importance: Option<&[f32]>,
    _out: &mut [u8],
) -> Result<(), CodecError> {
    Err(CodecError::Unsupported)
}

/// Decodes whole blocks into `out`. `bytes` need not be aligned.
pub fn decode(_ty: TensorType, _bytes: &[u8], _out: &mut [f32]) -> Result<(), CodecError> {
    Err(CodecError::Unsupported)
}
