//! The GGUF container: typed key-value metadata, a table of tensors, then their data.

mod input;
pub mod keys;
mod metadata;
mod names;
mod reader;
pub mod split;
mod strings;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use metadata::Metadata;
pub use names::{OUTPUT, TOKEN_EMBEDDING, split_layer};
pub use reader::{GgufFile, MAX_NAME_BYTES, MAX_RANK, MAX_ROW_LEN, MAX_TENSORS, open_seekable};
pub use strings::Strings;
pub use value::{Array, Value};
pub use writer::Layout;

use crate::quant::TensorType;

const MAGIC: [u8; 4] = *b"GGUF";
pub const DEFAULT_ALIGNMENT: u64 = 32;

/// One row of the tensor table.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    /// Outermost axis first, as in safetensors. The file stores the reverse.
    pub shape: Vec<u64>,
    pub ty: TensorType,
    /// From the start of the file.
    pub offset: u64,
}

impl TensorInfo {
    pub fn weight_count(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn row_len(&self) -> u64 {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn byte_len(&self) -> u64 {
        self.ty.bytes_for(self.weight_count())
    }
}
