//! Bytes that were read by range before any hash could vouch for them, such as a file's header.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::failure::Failure;

/// By file, each with its offset.
#[derive(Default)]
pub struct Excerpts(Mutex<BTreeMap<String, Vec<Excerpt>>>);

pub struct Excerpt {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Excerpts {
    pub fn add(&self, name: &str, offset: u64, bytes: &[u8]) {
        let mut files = self.0.lock().expect("no holder panics");
        let bytes = bytes.to_vec();
        let excerpts = files.entry(name.into()).or_default();
        excerpts.push(Excerpt { offset, bytes });
    }

    /// The caller checks them.
    pub fn take(&self, name: &str) -> Vec<Excerpt> {
        let mut files = self.0.lock().expect("no holder panics");
        files.remove(name).unwrap_or_default()
    }
}

impl Excerpt {
    /// Compares it with the file's bytes from `offset` on, as far as the two overlap.
    pub fn check(&self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        let ours = self
            .bytes
            .get(offset.saturating_sub(self.offset) as usize..);
        let theirs = bytes.get(self.offset.saturating_sub(offset) as usize..);
        let mut pairs = (ours.unwrap_or_default().iter()).zip(theirs.unwrap_or_default());
        match pairs.all(|(ours, theirs)| ours == theirs) {
            true => Ok(()),
            false => Err(Failure::inconsistent()),
        }
    }
}
