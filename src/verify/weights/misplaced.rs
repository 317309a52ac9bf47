//! Looks for the place that a stored row really came from.
//!
//! The rows of a trained matrix are often alike, so a misplaced row can still correlate well with
//! the source row in its place. It gives itself away by fitting another source row much better.

use std::ops::Range;

use faer::Accum;

use super::comparer::{Comparer, Subject, batches};
use super::correlation::RowSums;
use crate::error::Result;
use crate::matrix::{self, Matrix};
use crate::quant::{self, TensorType};
use crate::vector::sum_of;

/// How many rows of a tensor are looked up. One that is found out fails the tensor.
const SUSPECT_COUNT: usize = 32;

/// The rows of a tensor that correlate least with their source, the worst first.
#[derive(Clone, Default)]
pub struct Suspects(Vec<(f64, u64)>);

impl Suspects {
    pub fn offer(&mut self, correlation: f64, row: u64) {
        let rank = self.0.partition_point(|&(other, _)| other <= correlation);
        if rank < SUSPECT_COUNT {
            self.0.insert(rank, (correlation, row));
            self.0.truncate(SUSPECT_COUNT);
        }
    }

    pub fn add(&mut self, other: &Self) {
        for &(correlation, row) in &other.0 {
            self.offer(correlation, row);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Misplaced {
    pub row: u64,
    pub source_row: u64,
    /// Between those two.
    pub correlation: f64,
}

/// The suspects that came from one of the source's `rows`.
pub fn search(
    comparer: &mut Comparer,
    subject: &Subject,
    suspects: &Suspects,
    rows: Range<u64>,
) -> Result<Vec<Misplaced>> {
    let Some(source) = subject.source.filter(|_| !suspects.0.is_empty()) else {
        return Ok(Vec::new());
    };
    let row_len = subject.stored.row_len();
    let mut stored = Matrix::zeros(suspects.0.len(), row_len as usize);
    for (index, &(_, row)) in suspects.0.iter().enumerate() {
        comparer.read_stored(&subject.stored, row, stored.row_mut(index))?;
    }

    // For each suspect, its longest projection on a source row so far, and that row.
    let mut best = vec![(0.0, None); stored.row_count()];
    let mut batch = Matrix::zeros(0, stored.row_len);
    for span in batches(rows, row_len) {
        (batch.values).resize(((span.end - span.start) * row_len) as usize, 0.0);
        comparer.read_source(source, span.start, &mut batch.values)?;
        let mut products = Matrix::zeros(batch.row_count(), stored.row_count());
        let (left, right) = (batch.view(), stored.view().transpose());
        matrix::multiply(products.view_mut(), Accum::Replace, left, right);
        for (source_row, (values, products)) in span.zip(batch.rows().zip(products.rows())) {
            let norm = sum_of(values, |value| value * value).sqrt();
            for (best, &product) in best.iter_mut().zip(products) {
                if norm > 0.0 && f64::from(product) > best.0 * norm {
                    *best = (f64::from(product) / norm, Some(source_row));
                }
            }
        }
    }

    let mut misplaced = Vec::new();
    let [mut own, mut other] = [(); 2].map(|()| vec![0.0; stored.row_len]);
    for ((&(_, row), found), (_, source_row)) in suspects.0.iter().zip(stored.rows()).zip(best) {
        let Some(source_row) = source_row.filter(|&source_row| source_row != row) else {
            continue;
        };
        comparer.read_source(source, row, &mut own)?;
        comparer.read_source(source, source_row, &mut other)?;
        if fits_much_better(found, &other, &own) && encodes_closer(subject.ty, found, &other, &own)
        {
            misplaced.push(Misplaced {
                row,
                source_row,
                correlation: RowSums::of(found, &other).correlation(),
            });
        }
    }
    Ok(misplaced)
}

/// Among near copies, such as the embeddings of unused tokens, one fits a little better by chance,
/// and more so in short rows.
fn fits_much_better(found: &[f32], other: &[f32], own: &[f32]) -> bool {
    let margin = 1.5 + 128.0 / found.len() as f64;
    let noise = |source| RowSums::of(found, source).noise_to_signal();
    margin * noise(other) < noise(own)
}

/// A coarse type keeps only the outliers of a row, which may then resemble another row more than
/// its own. Encoding both source rows shows whether that explains it.
fn encodes_closer(ty: TensorType, found: &[f32], other: &[f32], own: &[f32]) -> bool {
    let distance = |source: &[f32]| {
        let mut bytes = vec![0; ty.bytes_for(source.len() as u64) as usize];
        let mut decoded = vec![0.0; source.len()];
        let outcome = quant::encode(ty, source, source.len(), None, &mut bytes)
            .and_then(|()| quant::decode(ty, &bytes, &mut decoded));
        RowSums::of(found, outcome.map_or(source, |()| &decoded)).squared_error
    };
    distance(other) < distance(own)
}
