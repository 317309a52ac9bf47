//! Lays out a file before any tensor data exists, so that workers can write in any order.

use super::value::write_string;
use super::{MAGIC, Metadata, TensorInfo};

const VERSION: u32 = 3;

pub struct Layout {
    /// Everything before the first tensor, padding included.
    pub header: Vec<u8>,
    pub file_len: u64,
}

impl Layout {
    /// Encodes the header, and sets the offset of each tensor.
    pub fn new(metadata: &Metadata, tensors: &mut [TensorInfo]) -> Self {
        let alignment = metadata.alignment();
        let mut header = MAGIC.to_vec();
        header.extend(VERSION.to_le_bytes());
        header.extend((tensors.len() as u64).to_le_bytes());
        header.extend((metadata.iter().len() as u64).to_le_bytes());
        for (key, value) in metadata.iter() {
            write_string(key.as_bytes(), &mut header);
            value.write(&mut header);
        }

        let mut data_len = 0;
        for tensor in tensors.iter_mut() {
            tensor.offset = data_len;
            write_string(tensor.name.as_bytes(), &mut header);
            header.extend((tensor.shape.len() as u32).to_le_bytes());
            header.extend(tensor.shape.iter().rev().flat_map(|len| len.to_le_bytes()));
            header.extend(tensor.ty.id().to_le_bytes());
            header.extend(tensor.offset.to_le_bytes());
            // llama.cpp expects the padding after the last tensor too.
            data_len += tensor.byte_len().next_multiple_of(alignment);
        }

        header.resize(header.len().next_multiple_of(alignment as usize), 0);
        let data_start = header.len() as u64;
        tensors.iter_mut().for_each(|t| t.offset += data_start);
        Self {
            header,
            file_len: data_start + data_len,
        }
    }
}
