//! A checkpoint's weights, read as they stream past instead of from downloaded files.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::{Checkpoint, Repository, Storage, Tensor};
use crate::error::Result;

/// The rows of each tensor that the check of a new file compares, spaced as it spaces them.
const SAMPLED_ROWS: u64 = 8;
/// A model of 70 billion weights needs 100 MiB.
const MOST_KEPT_BYTES: u64 = 128 << 20;

/// Fails if anything read so far proves not to be what the Hub lists. The request is a read of no
/// bytes at the start of a file, which means nothing to other storage.
pub fn finish_reading(storage: &dyn Storage, file: usize) -> Result<()> {
    storage.read_at(file, &mut [], 0)
}

pub struct Streamed<'a> {
    repository: &'a dyn Repository,
    checkpoint: Checkpoint<'a>,
    /// Rows by file and offset, kept as they pass so that the check need not fetch them again.
    samples: BTreeMap<(usize, u64), Sample>,
}

struct Sample {
    len: u64,
    bytes: OnceLock<Box<[u8]>>,
}

impl<'a> Streamed<'a> {
    pub fn new<'b>(
        repository: &'a dyn Repository,
        checkpoint: Checkpoint<'a>,
        tensors: impl Iterator<Item = &'b Tensor>,
    ) -> Self {
        repository.start_streaming();
        let mut total = 0;
        let samples = tensors.flat_map(sampled_rows).take_while(|(_, sample)| {
            total += sample.len;
            total <= MOST_KEPT_BYTES
        });
        Self {
            repository,
            checkpoint,
            samples: samples.collect(),
        }
    }

    fn kept(&self, file: usize, offset: u64, len: usize) -> Option<&[u8]> {
        let mut earlier = self.samples.range((file, 0)..=(file, offset));
        let (&(_, start), sample) = earlier.next_back()?;
        let rest = sample.bytes.get()?.get((offset - start) as usize..)?;
        rest.get(..len)
    }
}

/// Those that lie in one piece. For a packed weight this is a guess, and a wrong one costs a fetch.
fn sampled_rows(tensor: &Tensor) -> impl Iterator<Item = ((usize, u64), Sample)> {
    let row_len = tensor.row_len();
    let last_row = tensor.len() / row_len - 1;
    let count = SAMPLED_ROWS.min(last_row + 1);
    (0..count).filter_map(move |sample| {
        let start = sample * last_row / (count - 1).max(1) * row_len;
        let [first, last] = [start, start + row_len - 1].map(|at| tensor.trace(at));
        let stored = first.tensor.origin()?;
        let offset = stored.offset + stored.ty.bytes_for(first.position);
        let sample = Sample {
            len: stored.ty.bytes_for(row_len),
            bytes: OnceLock::new(),
        };
        (last.tensor.is(first.tensor) && last.position == first.position + row_len - 1)
            .then_some(((stored.file, offset), sample))
    })
}

impl Storage for Streamed<'_> {
    fn read_at(&self, file: usize, buffer: &mut [u8], offset: u64) -> Result<()> {
        if buffer.is_empty() && offset == 0 {
            return self.repository.check_streamed();
        }
        if let Some(bytes) = self.kept(file, offset, buffer.len()) {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        self.checkpoint.read_at(file, buffer, offset)?;
        let passed = (file, offset)..(file, offset + buffer.len() as u64);
        for (&(_, start), sample) in self.samples.range(passed) {
            if let Some(bytes) = buffer[(start - offset) as usize..].get(..sample.len as usize) {
                sample.bytes.get_or_init(|| bytes.into());
            }
        }
        Ok(())
    }

    fn describe(&self, file: usize) -> String {
        self.checkpoint.describe(file)
    }
}
