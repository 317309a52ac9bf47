//! Tables that are looked up by token or by position.

use std::ops::Range;

use super::{Layer, Scope};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::parallel;

/// Rows that a thread looks up at a time.
const JOB_ROWS: usize = 256;

impl Scope<'_> {
    /// Some columns of the row that each of `ids` names.
    pub fn look_up(&self, stem: &str, ids: &[u32], columns: Range<usize>) -> Result<Matrix> {
        let name = format!("{stem}.weight");
        let row_len = match self.shape(&name) {
            Some(&[rows, len]) if ids.iter().all(|&id| u64::from(id) < rows) => len as usize,
            Some(&[len]) if ids.iter().all(|&id| id == 0) => len as usize,
            _ => 0,
        };
        if row_len < columns.end {
            return Err(self.bad_tensor(&name));
        }
        let mut found = Matrix::zeros(ids.len(), columns.len());
        let jobs = (ids.chunks(JOB_ROWS)).zip(found.values.chunks_mut(JOB_ROWS * columns.len()));
        let new_row = || vec![0.0; row_len];
        parallel::try_consume(self.threads, jobs, new_row, |row, (ids, found)| {
            for (&id, found) in ids.iter().zip(found.chunks_exact_mut(columns.len())) {
                self.read(&name, id as usize * row_len, row)?;
                found.copy_from_slice(&row[columns.clone()]);
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Adds to each token's state the row that `ids` names for it.
    pub fn add_rows(&self, stem: &str, ids: &[u32], states: &mut Matrix) -> Result<()> {
        let name = format!("{stem}.weight");
        if self.shape(&name).and_then(<[u64]>::last) != Some(&(self.width as u64)) {
            return Err(self.bad_tensor(&name));
        }
        self.add(states, self.look_up(stem, ids, 0..self.width)?)
    }
}

impl Layer<'_> {
    /// Adds learned positions.
    pub fn add_positions(&self, states: &mut Matrix) -> Result<()> {
        let positions = (0..states.row_count()).map(|token| self.batch.position(token) as u32);
        self.add_rows("position_embd", &Vec::from_iter(positions), states)
    }
}
