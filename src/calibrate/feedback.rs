//! Chooses codes one column at a time, so that later columns make up for the errors of earlier ones.
//!
//! With the inputs' second moments H = L Lᵀ, a row's errors e cost |e L|². Term j of that holds
//! only the errors from column j on. So columns are settled from the last to the first, each aiming
//! to cancel its own term. Columns are sorted by energy, which puts the costliest first in line.

use std::num::NonZeroUsize;
use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor;
use faer::{Accum, Par};

use crate::matrix::{self, Matrix, add_scaled};
use crate::parallel;
use crate::quant::ScaledRows;

/// Correlations are shrunk by at least this share. Trusted in full, they fit the calibration text
/// and harm text of another kind.
const LEAST_SHRINKAGE: f32 = 0.2;
/// They are halved again where there is only this share of a token for each column.
const HALVING_TOKENS: f32 = 0.25;
/// A weight is aimed at most this many levels from itself. A few inputs can be thousands of times
/// the others, and making up for their errors in full would wreck whole rows.
const REACH: f32 = 1.0;
const BLOCK_TOKENS: usize = 1024;
/// So many columns are settled one by one. Wider spans are halved, and joined by a matrix product.
const NARROW_SPAN: usize = 8;

pub struct Feedback {
    /// The columns, by rising energy. Everything else here is in this order.
    order: Vec<usize>,
    /// Entry (j, k) is the share of column k's error that column j makes up for. It is 1 on the
    /// diagonal, and 0 below.
    shares: Matrix,
    /// The cost of each column's own term.
    pivots: Vec<f32>,
}

impl Feedback {
    /// `energies` are above zero, and no less than the columns' sums of squares in units of `unit`².
    /// `None` if the moments cannot be factored.
    pub fn new(
        inputs: &Matrix,
        energies: &[f32],
        unit: f64,
        threads: NonZeroUsize,
    ) -> Option<Self> {
        let len = inputs.row_len;
        let mut order = Vec::from_iter(0..len);
        order.sort_by(|&a, &b| energies[a].total_cmp(&energies[b]));
        let spreads = Vec::from_iter(order.iter().map(|&column| energies[column].sqrt()));

        // With ones on the diagonal and the rest shrunk, no eigenvalue is near zero, however few
        // or alike the tokens were.
        let tokens = inputs.row_count() as f32;
        let kept = (1.0 - LEAST_SHRINKAGE) * tokens / (tokens + HALVING_TOKENS * len as f32);
        let gain = |&spread: &f32| (f64::from(kept.sqrt() / spread) / unit) as f32;
        let gains = Vec::from_iter(spreads.iter().map(gain));
        let mut shares = upper_moments(inputs, &order, &gains, threads);
        shares.view_mut().diagonal_mut().fill(1.0);

        let parallelism = Par::rayon(threads.min(parallel::core_count()).get());
        let scratch =
            factor::cholesky_in_place_scratch::<f32>(len, parallelism, Default::default());
        factor::cholesky_in_place(
            shares.view_mut().transpose_mut(),
            Default::default(),
            parallelism,
            MemStack::new(&mut MemBuffer::new(scratch)),
            Default::default(),
        )
        .ok()?;

        let pivots = (0..len)
            .map(|j| (shares.row(j)[j] * spreads[j]).powi(2))
            .collect();
        shares.change_rows(threads, |j, row| {
            let scale = (row[j] * spreads[j]).recip();
            row[..j].fill(0.0);
            (row.iter_mut().zip(&spreads).skip(j))
                .for_each(|(share, spread)| *share *= spread * scale);
        });
        Some(Self {
            order,
            shares,
            pivots,
        })
    }

    /// A code for each of `values`, which are whole rows.
    pub fn choose_codes(&self, values: &[f32], scaled: &ScaledRows) -> Vec<u8> {
        let len = self.order.len();
        let groups = Vec::from_iter(0..len / scaled.group_len);
        let weights = by_columns(values, &self.order);
        let mut work = Settling {
            feedback: self,
            scaled,
            origins: by_columns(&scaled.origins, &groups),
            steps: by_columns(&scaled.steps, &groups),
            aims: weights.clone(),
            errors: weights,
            reach: REACH * scaled.levels.usual_gap(),
        };
        work.settle(0..len);
        let mut codes = vec![0; values.len()];
        for (&column, levels) in self.order.iter().zip(work.aims.rows()) {
            for (row, &level) in levels.iter().enumerate() {
                codes[row * len + column] = scaled.levels.code(level);
            }
        }
        codes
    }

    /// |e L|², summed over rows of errors.
    pub fn loss(&self, errors: &Matrix) -> f64 {
        let errors = by_columns(&errors.values, &self.order);
        let mut terms = Matrix::zeros(self.order.len(), errors.row_len);
        matrix::multiply(
            terms.view_mut(),
            Accum::Replace,
            self.shares.view(),
            errors.view(),
        );
        let cost = |(terms, pivot): (&[f32], &f32)| {
            f64::from(pivot * terms.iter().map(|t| t * t).sum::<f32>())
        };
        terms.rows().zip(&self.pivots).map(cost).sum()
    }
}

/// The sums of products of the inputs' columns, in `order` and times `gains`. Below the diagonal
/// some are left out.
fn upper_moments(inputs: &Matrix, order: &[usize], gains: &[f32], threads: NonZeroUsize) -> Matrix {
    let len = order.len();
    let side = (len / 8).next_multiple_of(64).clamp(192, 512);
    let mut moments = Matrix::zeros(len, len);
    // Rows of a power of two would all fall in the same few lines of the cache.
    let mut sorted = Matrix::zeros(0, len + 16);
    for first in (0..inputs.row_count()).step_by(BLOCK_TOKENS) {
        let tokens = BLOCK_TOKENS.min(inputs.row_count() - first);
        sorted.values.resize(tokens * sorted.row_len, 0.0);
        sorted.change_rows(threads, |token, row| {
            let input = inputs.row(first + token);
            for ((value, &column), gain) in row.iter_mut().zip(order).zip(gains) {
                *value = input[column] * gain;
            }
        });
        let mut blocks = matrix::blocks(moments.view_mut(), side, side);
        blocks.retain(|block| block.columns.end > block.rows.start);
        parallel::consume(threads, blocks, |block| {
            let [left, right] = [block.rows, block.columns]
                .map(|span| sorted.view().subcols(span.start, span.len()));
            matrix::multiply(block.values, Accum::Add, left.transpose(), right);
        });
    }
    moments
}

/// Row j of the result is column `order[j]` of `values`.
fn by_columns(values: &[f32], order: &[usize]) -> Matrix {
    // So many rows are read side by side, to fill whole lines of the cache.
    const BAND: usize = 16;
    let len = order.len();
    let mut columns = Matrix::zeros(len, values.len() / len);
    for (band, rows) in values.chunks(BAND * len).enumerate() {
        for (j, &column) in order.iter().enumerate() {
            let places = columns.row_mut(j)[band * BAND..].iter_mut();
            (places.zip(rows[column..].iter().step_by(len)))
                .for_each(|(place, value)| *place = *value);
        }
    }
    columns
}

/// Some rows of weights on their way to levels, all at once. Each matrix holds them by columns.
struct Settling<'a> {
    feedback: &'a Feedback,
    scaled: &'a ScaledRows,
    origins: Matrix,
    steps: Matrix,
    /// The value that each weight should take, and once it is settled, its level.
    aims: Matrix,
    /// The weight, and once it is settled, how far its level falls short of it.
    errors: Matrix,
    /// How far an aim may lie from its weight, in steps.
    reach: f32,
}

impl Settling<'_> {
    /// The aims in `span` already make up for all columns after it.
    fn settle(&mut self, span: Range<usize>) {
        let shares = &self.feedback.shares;
        if span.len() <= NARROW_SPAN {
            for j in span.clone().rev() {
                for k in j + 1..span.end {
                    add_scaled(self.aims.row_mut(j), self.errors.row(k), shares.row(j)[k]);
                }
                self.round(j);
            }
            return;
        }
        let waiting = (span.len() / 2).next_multiple_of(NARROW_SPAN);
        let (middle, settled) = (span.start + waiting, span.len() - waiting);
        self.settle(middle..span.end);
        matrix::multiply(
            self.aims.view_mut().subrows_mut(span.start, waiting),
            Accum::Add,
            shares
                .view()
                .submatrix(span.start, middle, waiting, settled),
            self.errors.view().subrows(middle, settled),
        );
        self.settle(span.start..middle);
    }

    fn round(&mut self, j: usize) {
        let group = self.feedback.order[j] / self.scaled.group_len;
        let grids = || self.origins.row(group).iter().zip(self.steps.row(group));
        let aims = self.aims.row_mut(j);
        for ((aim, weight), (origin, &step)) in aims.iter_mut().zip(self.errors.row(j)).zip(grids())
        {
            let inverse = if step == 0.0 { 0.0 } else { step.recip() };
            *aim = (weight - origin) * inverse
                + ((*aim - weight) * inverse).max(-self.reach).min(self.reach);
        }
        self.scaled.levels.round(aims);
        for ((error, level), (origin, step)) in
            self.errors.row_mut(j).iter_mut().zip(aims).zip(grids())
        {
            *error -= origin + step * *level;
        }
    }
}
