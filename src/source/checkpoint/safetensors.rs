//! Reads and validates the header of one safetensors file.

use std::collections::BTreeMap;

use safetensors::tensor::Metadata;

use super::entry::{Entry, check_file_len};
use crate::error::{Error, Result};
use crate::source::Repository;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

/// `file` is the index that the entries get.
pub fn read_entries(repository: &dyn Repository, name: &str, file: usize) -> Result<Vec<Entry>> {
    let file_len = repository.files()[name];
    let damaged = |cause: String| {
        Error::invalid(repository.describe(name), cause, "Download the file again.")
    };
    if file_len < LENGTH_BYTES {
        return Err(damaged(format!("cut short: it has {file_len} bytes")));
    }
    let mut length = [0; LENGTH_BYTES as usize];
    repository.read_at(name, &mut length, 0)?;
    let header_len = u64::from_le_bytes(length);
    if header_len > MAX_HEADER_BYTES {
        return Err(damaged(format!(
            "not a safetensors file: it declares a header past the limit of \
             {MAX_HEADER_BYTES} bytes"
        )));
    }
    let data_start = LENGTH_BYTES + header_len;
    if data_start > file_len {
        return Err(damaged(format!(
            "cut short: its header alone needs {data_start} bytes, but the file has {file_len}"
        )));
    }

    let mut json = vec![0; header_len as usize];
    repository.read_at(name, &mut json, LENGTH_BYTES)?;
    // Deserializing also checks that the tensors tile the data, each with the size of its shape.
    let tensors: Metadata = serde_json::from_slice(&json)
        .map_err(|error| damaged(format!("not a valid safetensors header: {error}")))?;
    let expected = data_start.saturating_add(tensors.data_len() as u64);
    check_file_len(expected, file_len).map_err(damaged)?;
    let by_name = BTreeMap::from_iter(tensors.tensors());
    let entries = by_name.into_iter().map(|(name, info)| Entry {
        name,
        dtype: info.dtype,
        shape: info.shape.iter().map(|&len| len as u64).collect(),
        strides: None,
        file,
        offset: data_start + info.data_offsets.0 as u64,
    });
    Ok(entries.collect())
}
