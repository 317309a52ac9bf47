//! Sums up how the rows of one tensor differ from their source.

use super::tolerance;
use crate::quant::TensorType;
use crate::source::SAMPLED_ROWS;

#[derive(Clone, Default)]
pub struct Tally {
    pub rows: u64,
    squared_error: f64,
    squared_norm: f64,
    /// The dot product of the file and the source.
    overlap: f64,
    pub not_finite: BadRows,
    pub zeroed: BadRows,
    too_far: BadRows,
}

#[derive(Clone, Copy, Default)]
pub struct BadRows {
    pub count: u64,
    pub first: u64,
}

impl Tally {
    /// `slack` multiplies the error that the row may have.
    pub fn compare(&mut self, row: u64, ty: TensorType, slack: f64, found: &[f32], wanted: &[f32]) {
        let (mut error, mut norm, mut overlap) = (0.0, 0.0, 0.0);
        for (&found, &wanted) in found.iter().zip(wanted) {
            error += (f64::from(found) - f64::from(wanted)).powi(2);
            norm += f64::from(wanted).powi(2);
            overlap += f64::from(found) * f64::from(wanted);
        }
        // The error is NaN if the source has one.
        if error.is_nan()
            || (error > 0.0 && error > slack * tolerance::allowed_squared_error(ty, wanted))
        {
            self.too_far.record(row);
        }
        // Rows too small for the type to hold say nothing about the tensor.
        if tolerance::is_visible(ty, wanted) {
            self.squared_error += error;
            self.squared_norm += norm;
            self.overlap += overlap;
        }
    }

    /// `later` is of later rows.
    pub fn add(&mut self, later: &Self) {
        self.rows += later.rows;
        self.squared_error += later.squared_error;
        self.squared_norm += later.squared_norm;
        self.overlap += later.overlap;
        self.not_finite.add(later.not_finite);
        self.zeroed.add(later.zeroed);
        self.too_far.add(later.too_far);
    }

    pub fn relative_error(&self) -> f64 {
        (self.squared_error / self.squared_norm.max(f64::MIN_POSITIVE)).sqrt()
    }

    pub fn is_close(&self, ty: TensorType) -> bool {
        let scale_error = (self.overlap - self.squared_norm).abs();
        let is_to_scale = self.rows <= SAMPLED_ROWS
            || scale_error <= tolerance::allowed_scale_error(ty) * self.squared_norm;
        self.too_far.count == 0
            && is_to_scale
            && self.relative_error() <= tolerance::MAX_TENSOR_ERROR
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
