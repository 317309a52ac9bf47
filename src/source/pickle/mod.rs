//! Lists the tensors of a checkpoint that `torch.save` wrote, such as `pytorch_model.bin`.
//!
//! A pickle describes the tensors, and their bytes lie beside it as they are. Nothing that the
//! pickle names is ever called.

mod archive;
mod legacy;
mod objects;
mod state_dict;

use std::collections::BTreeMap;
use std::ops::Range;

use self::state_dict::Listed;
use super::Repository;
use super::entry::Entry;
use crate::error::{Error, Result};

/// A tensor takes about 150 bytes.
const MAX_PICKLE_BYTES: u64 = 32 << 20;
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// The opcode that starts every pickle of protocol 2 or later.
const PICKLE_SIGNATURE: &[u8] = b"\x80";

/// The tensors, and where each storage lies in the file.
type Contents = (Vec<Listed>, BTreeMap<String, Range<u64>>);

#[derive(Clone, Copy)]
struct Source<'a> {
    repository: &'a dyn Repository,
    name: &'a str,
    len: u64,
}

impl Source<'_> {
    /// Stops at the end of the file.
    fn read(&self, start: u64, most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.len.saturating_sub(start)) as usize];
        if !bytes.is_empty() {
            self.repository.read_at(self.name, &mut bytes, start)?;
        }
        Ok(bytes)
    }

    fn refusal(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(
            self.repository.describe(self.name),
            cause,
            "Download the file again. If it is whole and you trust it, load the model with \
             transformers and call save_pretrained, which writes safetensors.",
        )
    }
}

pub fn is_pickle(name: &str) -> bool {
    [".bin", ".pt", ".pth"].iter().any(|e| name.ends_with(e))
}

/// `file` is the index that the entries get.
pub(super) fn read_entries(
    repository: &dyn Repository,
    name: &str,
    file: usize,
) -> Result<Vec<Entry>> {
    let source = Source {
        repository,
        name,
        len: repository.files()[name],
    };
    let (tensors, storages) = match source.read(0, 4)? {
        start if start == ZIP_SIGNATURE => archive::read(source)?,
        start if start.starts_with(PICKLE_SIGNATURE) => legacy::read(source)?,
        _ => return Err(source.refusal("it is in neither format that torch.save writes")),
    };
    let locate = |tensor: Listed| {
        let storage = storages.get(&tensor.storage.key).cloned();
        tensor.locate(file, storage).map_err(|c| source.refusal(c))
    };
    tensors.into_iter().map(locate).collect()
}
