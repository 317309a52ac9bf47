//! Sums up how the rows of one tensor differ from their source.

use super::correlation::{RowSums, is_unrelated};
use super::misplaced::{Misplaced, Suspects};
use super::tolerance;
use crate::quant::TensorType;
use crate::source::SAMPLED_ROWS;

#[derive(Clone, Default)]
pub struct Tally {
    pub rows: u64,
    sums: RowSums,
    pub not_finite: BadRows,
    pub zeroed: BadRows,
    too_far: BadRows,
    /// The rows whose error is about as large as they are.
    lost: u64,
    pub unrelated: BadRows,
    pub suspects: Suspects,
    pub misplaced: Option<Misplaced>,
}

#[derive(Clone, Copy, Default)]
pub struct BadRows {
    pub count: u64,
    pub first: u64,
}

impl Tally {
    /// `slack` multiplies the error that the row may have.
    pub fn compare(&mut self, row: u64, ty: TensorType, slack: f64, found: &[f32], wanted: &[f32]) {
        let sums = RowSums::of(found, wanted);
        let error = sums.squared_error;
        // The error is NaN if the source has one.
        if error.is_nan()
            || (error > 0.0 && error > slack * tolerance::allowed_squared_error(ty, wanted))
        {
            self.too_far.record(row);
        }
        // Rows too small for the type to hold say nothing about the tensor.
        if !tolerance::is_visible(ty, wanted) {
            return;
        }
        self.sums.add(sums);
        self.lost += u64::from(error > tolerance::MAX_RELATIVE_ERROR.powi(2) * sums.squared_norm);
        // In the other types, the bound on the error leaves no room for another row.
        if ty.is_quantized() && error > 0.0 {
            self.suspects.offer(sums.correlation(), row);
            if is_unrelated(sums, found, wanted) {
                self.unrelated.record(row);
            }
        }
    }

    /// `later` is of later rows.
    pub fn add(&mut self, later: &Self) {
        self.rows += later.rows;
        self.sums.add(later.sums);
        self.lost += later.lost;
        self.not_finite.add(later.not_finite);
        self.zeroed.add(later.zeroed);
        self.too_far.add(later.too_far);
        self.unrelated.add(later.unrelated);
        self.suspects.add(&later.suspects);
    }

    /// Keeps the first row, with the source row that fits it best.
    pub fn record_misplaced(&mut self, found: Misplaced) {
        let rank = |misplaced: Misplaced| (misplaced.row, -misplaced.correlation);
        if self.misplaced.is_none_or(|kept| rank(found) < rank(kept)) {
            self.misplaced = Some(found);
        }
    }

    pub fn relative_error(&self) -> f64 {
        (self.sums.squared_error / self.sums.squared_norm.max(f64::MIN_POSITIVE)).sqrt()
    }

    pub fn is_close(&self, ty: TensorType) -> bool {
        let scale_error = (self.sums.overlap - self.sums.squared_norm).abs();
        let is_to_scale = self.rows <= SAMPLED_ROWS
            || scale_error <= tolerance::allowed_scale_error(ty) * self.sums.squared_norm;
        self.too_far.count == 0
            && self.unrelated.count == 0
            && self.misplaced.is_none()
            && is_to_scale
            && 2 * self.lost <= self.rows
    }
}

impl BadRows {
    pub fn record(&mut self, row: u64) {
        self.add(Self {
            count: 1,
            first: row,
        });
    }

    fn add(&mut self, later: Self) {
        if self.count == 0 {
            self.first = later.first;
        }
        self.count += later.count;
    }
}
