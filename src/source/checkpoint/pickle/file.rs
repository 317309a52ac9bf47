//! The file being read, in either format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use super::objects::Fault;
use super::state_dict::Listed;
use crate::error::{Error, Result};
use crate::source::{Repository, save};

/// A tensor takes about 150 bytes.
pub const MAX_PICKLE_BYTES: u64 = 32 << 20;

/// The tensors, and where each storage lies in the file.
pub type Contents = (Vec<Listed>, BTreeMap<String, Range<u64>>);

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub repository: &'a dyn Repository,
    pub name: &'a str,
    pub len: u64,
}

impl Source<'_> {
    /// Stops at the end of the file.
    pub fn read(&self, start: u64, most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.len.saturating_sub(start)) as usize];
        if !bytes.is_empty() {
            self.repository.read_at(self.name, &mut bytes, start)?;
        }
        Ok(bytes)
    }

    pub fn explain(&self, fault: Fault) -> Error {
        match fault {
            Fault::Distributed(_) => {
                save::not_gathered(&self.repository.describe(self.name), fault)
            }
            _ => self.refusal(fault),
        }
    }

    pub fn refusal(&self, cause: impl Display) -> Error {
        Error::invalid(
            self.repository.describe(self.name),
            cause,
            "Download the file again. If it is whole and you trust it, load the model with \
             transformers and call save_pretrained, which writes safetensors.",
        )
    }
}
