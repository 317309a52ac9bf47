//! Reads the same rows from a file and from its source.

use std::ops::Range;

use super::tally::Tally;
use super::tolerance;
use crate::arch::{OUTPUT, TOKEN_EMBEDDING};
use crate::error::Result;
use crate::quant::{self, TensorType};
use crate::source::{GgufModel, Reader, Storage, Tensor};

const BATCH_LEN: u64 = 1 << 16;

/// A tensor of the file.
pub struct Subject<'a> {
    pub name: String,
    pub ty: TensorType,
    pub stored: Tensor,
    pub source: Option<&'a Tensor>,
    /// Multiplies the error that a row may have.
    pub slack: f64,
}

/// One thread's readers and buffers.
pub struct Comparer<'a> {
    file: Reader<'a>,
    original: Option<Reader<'a>>,
    found: Vec<f32>,
    wanted: Vec<f32>,
}

impl<'a> Comparer<'a> {
    pub fn new(file: &'a GgufModel, original: Option<&'a dyn Storage>) -> Self {
        Self {
            file: Reader::new(file),
            original: original.map(Reader::new),
            found: Vec::new(),
            wanted: Vec::new(),
        }
    }

    /// Fills `out` with the file's rows from `first` on.
    pub fn read_stored(&mut self, stored: &Tensor, first: u64, out: &mut [f32]) -> Result<()> {
        self.file.read(stored, first * stored.row_len(), out)
    }

    /// Fills `out` with the source's rows from `first` on.
    pub fn read_source(&mut self, source: &Tensor, first: u64, out: &mut [f32]) -> Result<()> {
        let reader = self.original.as_mut().expect("a source has its storage");
        reader.read(source, first * source.row_len(), out)
    }

    pub fn tally(
        &mut self,
        subject: &Subject,
        source: Option<&Tensor>,
        rows: Range<u64>,
    ) -> Result<Tally> {
        let row_len = subject.stored.row_len();
        // Unused tokens have zero rows, and vectors such as biases may be zero throughout.
        let may_be_blank = [TOKEN_EMBEDDING, OUTPUT].contains(&subject.name.as_str())
            || subject.stored.len() == row_len;
        let mut tally = Tally::default();
        for Range { start: first, end } in batches(rows, row_len) {
            let len = ((end - first) * row_len) as usize;
            self.found.resize(len, 0.0);
            self.file
                .read(&subject.stored, first * row_len, &mut self.found)?;
            self.wanted.resize(len, 0.0);
            if let (Some(reader), Some(source)) = (&mut self.original, source) {
                reader.read(source, first * row_len, &mut self.wanted)?;
            }
            let pairs = self
                .found
                .chunks(row_len as usize)
                .zip(self.wanted.chunks(row_len as usize));
            for (row, (found, wanted)) in (first..).zip(pairs) {
                tally.rows += 1;
                let is_zero = found.iter().all(|&value| value == 0.0);
                if !quant::all_finite(found) {
                    tally.not_finite.record(row);
                } else if source.is_some() {
                    tally.compare(row, subject.ty, subject.slack, found, wanted);
                    if is_zero && tolerance::is_visible(subject.ty, wanted) {
                        tally.zeroed.record(row);
                    }
                } else if is_zero && !may_be_blank {
                    tally.zeroed.record(row);
                }
            }
        }
        Ok(tally)
    }
}

/// Cuts `rows` into runs that fit a core's cache.
pub fn batches(rows: Range<u64>, row_len: u64) -> impl Iterator<Item = Range<u64>> {
    let (step, end) = (BATCH_LEN.div_ceil(row_len), rows.end);
    (rows.step_by(step as usize)).map(move |first| first..end.min(first + step))
}
