//! Lays out a file before any tensor data exists, so that workers can write in any order.

use super::value::write_string;
use super::{GgufFile, MAGIC, Metadata, TensorInfo};

const VERSION: u32 = 3;

pub struct Layout {
    /// Everything before the first tensor, padding included.
    pub header: Vec<u8>,
    pub file_len: u64,
}

impl Layout {
    /// Encodes the header, and sets the offset of each tensor.
    pub fn new(metadata: &Metadata, tensors: &mut [TensorInfo]) -> Self {
        let mut data_len = 0;
        for tensor in tensors.iter_mut() {
            tensor.offset = data_len;
            // llama.cpp expects the padding after the last tensor too.
            data_len += tensor.byte_len().next_multiple_of(metadata.alignment());
        }
        let header = encode_header(metadata, tensors, 0);
        let data_start = header.len() as u64;
        tensors.iter_mut().for_each(|t| t.offset += data_start);
        Self {
            header,
            file_len: data_start + data_len,
        }
    }

    /// Other keys, of the same alignment, before the data of `file` as it lies there.
    pub fn over(file: &GgufFile, metadata: &Metadata) -> Self {
        let header = encode_header(metadata, &file.tensors, file.data_start);
        let file_len = header.len() as u64 + file.data_len();
        Self { header, file_len }
    }
}

/// The header gives each offset from `data_start`.
fn encode_header(metadata: &Metadata, tensors: &[TensorInfo], data_start: u64) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.extend(VERSION.to_le_bytes());
    header.extend((tensors.len() as u64).to_le_bytes());
    header.extend((metadata.iter().len() as u64).to_le_bytes());
    for (key, value) in metadata.iter() {
        write_string(key.as_bytes(), &mut header);
        value.write(&mut header);
    }
    for tensor in tensors {
        write_string(tensor.name.as_bytes(), &mut header);
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        header.extend(tensor.shape.iter().rev().flat_map(|len| len.to_le_bytes()));
        header.extend(tensor.ty.id().to_le_bytes());
        header.extend((tensor.offset - data_start).to_le_bytes());
    }
    header.resize(
        header.len().next_multiple_of(metadata.alignment() as usize),
        0,
    );
    header
}
