//! Reads the columns of a stored matrix of 32-bit words, a band of them at a time.
//!
//! A column costs one read for each stored row, and so does a band. Bands are kept, so that the
//! batches of a job share them.

use super::storage::{Storage, Stored};
use crate::error::Result;

/// A weight has up to four parts in use at once.
const MOST_KEPT: usize = 6;
/// Rows that are turned together fill one cache line of each column.
const ROWS_AT_ONCE: usize = 16;

pub type Word = [u8; 4];

#[derive(Debug)]
pub struct WordMatrix {
    /// As bytes.
    pub stored: Stored,
    pub rows: usize,
    pub columns: u64,
    pub band_width: u64,
}

/// The most recently used comes last.
#[derive(Default)]
pub struct Bands(Vec<Band>);

struct Band {
    place: Place,
    /// Column after column.
    words: Vec<Word>,
}

/// Where a band lies.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    file: usize,
    /// Of its first word.
    offset: u64,
    /// The words in a stored row.
    columns: u64,
    rows: usize,
    width: usize,
}

impl Bands {
    /// The words of `column`, followed by those of the later columns in its band.
    pub fn columns_from(
        &mut self,
        storage: &dyn Storage,
        matrix: &WordMatrix,
        column: u64,
    ) -> Result<&[Word]> {
        let skipped = column % matrix.band_width;
        let first = column - skipped;
        let place = Place {
            file: matrix.stored.file,
            offset: matrix.stored.offset + 4 * first,
            columns: matrix.columns,
            rows: matrix.rows,
            width: matrix.band_width.min(matrix.columns - first) as usize,
        };
        let band = match self.0.iter().position(|band| band.place == place) {
            Some(index) => self.0.remove(index),
            None => {
                if self.0.len() == MOST_KEPT {
                    self.0.remove(0);
                }
                let words = place.read(storage)?;
                Band { place, words }
            }
        };
        self.0.push(band);
        Ok(&self.0[self.0.len() - 1].words[skipped as usize * matrix.rows..])
    }
}

impl Place {
    fn read(self, storage: &dyn Storage) -> Result<Vec<Word>> {
        let Self {
            file,
            offset,
            columns,
            rows,
            width,
        } = self;
        let mut band = vec![Word::default(); rows * width];
        if columns == 1 {
            storage.read_at(file, band.as_flattened_mut(), offset)?;
            return Ok(band);
        }
        let mut buffer = vec![Word::default(); ROWS_AT_ONCE * width];
        for first in (0..rows).step_by(ROWS_AT_ONCE) {
            let tile = &mut buffer[..ROWS_AT_ONCE.min(rows - first) * width];
            // Whole rows lie end to end.
            let run = match width as u64 == columns {
                true => tile.len(),
                false => width,
            };
            for (row, words) in (first as u64..).zip(tile.chunks_mut(run)) {
                storage.read_at(file, words.as_flattened_mut(), offset + 4 * row * columns)?;
            }
            for (index, column) in band.chunks_mut(rows).enumerate() {
                for (word, row) in column[first..].iter_mut().zip(tile.chunks_exact(width)) {
                    *word = row[index];
                }
            }
        }
        Ok(band)
    }
}
