//! Changes weights, before they are rounded, to make up for the errors of what came before them.
//!
//! Y are a matrix's inputs in the quantized model, and R is how far its results there fall short of
//! their targets. The change is the ridge regression of R on Y. It is trusted only as far as it
//! helps on tokens that it was not fitted to.

use std::num::NonZeroUsize;

use faer::Accum;

use super::hessian::Hessian;
use crate::matrix::{self, Matrix};
use crate::quant::{self, TensorType};
use crate::vector::{add_scaled, dot, median};
use crate::verify::tolerance;

/// The ridge is a share of each column's energy plus the median one. It has a fixed part, since other
/// text is not like the calibration text, and a part that falls with the tokens for each column.
const LEAST_RIDGE: f32 = 0.25;
const RIDGE_PER_COLUMN: f32 = 7.0;
/// Of the squared error that the check allows on a row, and of the row's own squared norm.
const MOST_OF_TOLERANCE: f64 = 0.5;
const MOST_OF_NORM: f64 = 0.2;

pub enum Correction {
    /// A row of weights changes by itself times this square matrix, which predicts the error in the inputs.
    OfInputs(Matrix),
    /// The change of each row.
    OfRows(Matrix),
}

/// Turns RᵀY into the regression's coefficients. Tells whether it could. The Hessian holds the
/// factor meanwhile, and only its upper triangle is restored. `strength` multiplies the ridge.
pub fn regress(
    hessian: &mut Hessian,
    cross: &mut Matrix,
    strength: f32,
    threads: NonZeroUsize,
) -> bool {
    let (sums, len) = (&mut hessian.sums, cross.row_len);
    let triangle = Vec::from_iter((sums.rows().enumerate()).map(|(j, row)| row[j..].to_vec()));
    let energies = Vec::from_iter(triangle.iter().map(|tail| tail[0]));
    let median = median(&energies);
    let ridge = strength * (LEAST_RIDGE + RIDGE_PER_COLUMN * len as f32 / hessian.tokens as f32);
    for (j, energy) in energies.iter().enumerate() {
        sums.row_mut(j)[j] += ridge * (energy + median);
    }
    let is_factored = sums.factor_cholesky(threads);
    if is_factored {
        sums.solve_cholesky(cross, threads);
    }
    for (j, tail) in triangle.iter().enumerate() {
        sums.row_mut(j)[j..].copy_from_slice(tail);
    }
    is_factored && quant::all_finite(&cross.values)
}

impl Correction {
    /// For `weights`, which are the matrix's `rows`.
    pub fn changes(&self, rows: impl Iterator<Item = usize>, weights: &Matrix) -> Matrix {
        match self {
            Self::OfRows(changes) => changes.select(rows),
            Self::OfInputs(map) => {
                let mut changes = Matrix::zeros(weights.row_count(), weights.row_len);
                matrix::multiply(
                    changes.view_mut(),
                    Accum::Replace,
                    weights.view(),
                    map.view(),
                );
                changes
            }
        }
    }

    /// Adds `trust` times the changes, as far as the check of a file allows for `ty`.
    pub fn apply(&self, trust: f32, ty: TensorType, first_row: usize, weights: &mut Matrix) {
        let mut changes = self.changes(first_row..first_row + weights.row_count(), weights);
        let len = weights.row_len;
        for (row, change) in (weights.values.chunks_mut(len)).zip(changes.values.chunks_mut(len)) {
            let (squared_norm, trust) = (dot(row, row), f64::from(trust));
            if squared_norm == 0.0 {
                continue;
            }
            let growth = dot(change, row) / squared_norm;
            let most_growth = tolerance::allowed_scale_error(ty) / 2.0 / trust;
            let excess = growth - growth.clamp(-most_growth, most_growth);
            add_scaled(change, row, -excess as f32);
            let room = f64::min(
                MOST_OF_TOLERANCE * tolerance::allowed_squared_error(ty, row),
                MOST_OF_NORM * squared_norm,
            );
            add_scaled(
                row,
                change,
                trust.min((room / dot(change, change)).sqrt()) as f32,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: NonZeroUsize = NonZeroUsize::MIN;

    #[test]
    fn the_regression_finds_a_hidden_map_and_leaves_the_hessian_as_it_was() {
        let random = &mut fastrand::Rng::with_seed(1);
        let (inputs, hidden) = (
            Matrix::noise(random, 1500, 150),
            Matrix::noise(random, 5, 150),
        );
        let shortfall = matrix::times_transposed(&inputs, &hidden, ONE);
        let (mut hessian, mut found) = (Hessian::new(150), Matrix::zeros(5, 150));
        hessian.add(&inputs, Some((&shortfall, &mut found)), ONE);
        hessian.sums.mirror();
        let before = hessian.sums.clone();
        assert!(regress(&mut hessian, &mut found, 1.0, ONE));
        hessian.sums.mirror();
        assert!(hessian.sums.values == before.values);
        let (found, hidden) = (&found.values, &hidden.values);
        assert!(dot(found, hidden) > 0.95 * (dot(found, found) * dot(hidden, hidden)).sqrt());
    }

    #[test]
    fn no_correction_takes_a_row_past_the_checks() {
        let random = &mut fastrand::Rng::with_seed(2);
        let (weights, mut changes) = (Matrix::noise(random, 1, 256), Matrix::noise(random, 1, 256));
        add_scaled(&mut changes.values, &weights.values, -3.0);
        let (correction, source) = (Correction::OfRows(changes), &weights.values);
        for ty in [TensorType::Q8_0, TensorType::Q4_K, TensorType::IQ1_S] {
            let mut change = weights.clone();
            correction.apply(1.0, ty, 0, &mut change);
            add_scaled(&mut change.values, source, -1.0);
            let (change, squared_norm) = (&change.values, dot(source, source));
            let most = tolerance::allowed_squared_error(ty, source).min(squared_norm / 4.0);
            assert!((most / 10.0..most).contains(&dot(change, change)), "{ty}");
            assert!(dot(change, source).abs() < tolerance::allowed_scale_error(ty) * squared_norm);
        }
    }
}
