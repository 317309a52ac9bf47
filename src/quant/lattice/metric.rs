//! What a block's errors cost when its inputs are correlated.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::format::BLOCK;
use crate::quant::lanes::Lanes;

/// A column costs at least this share of what the costliest does, so that nothing divides by zero.
const LEAST_PIVOT: f32 = 1e-12;

/// A value for each term, aligned for vector loads.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Terms(pub [f32; BLOCK]);

impl Terms {
    pub const ZERO: Self = Self([0.0; BLOCK]);

    /// The `index`th sixteen.
    #[inline(always)]
    pub fn lanes<S: Simd>(&self, simd: S, index: usize) -> Lanes<S> {
        Lanes::load_array_ref(simd, &self.0.as_chunks().0[index])
    }
}

/// The errors of a block cost the sum of 256 squared *terms*. Term j holds the errors of the columns
/// from `order[j]` on, so it is final once those are stored.
pub struct Metric {
    /// The columns, from the last in line to the first.
    pub(super) order: Vec<usize>,
    /// For each column, what a unit of its error adds to each term.
    pub(super) effects: Vec<Terms>,
    /// What each column's error costs in its own term.
    pub(super) importance: [f32; BLOCK],
}

impl Metric {
    /// `order` keeps aligned runs of 4, 8, 16 and 32 columns together. Term j is the root of
    /// `pivots[j]` times the sum over k ≥ j of `shares[256 j + k]` times the error of column `order[k]`.
    pub fn new(order: &[usize], shares: &[f32], pivots: &[f32]) -> Self {
        let greatest = pivots.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        let mut metric = Self {
            order: order.to_vec(),
            effects: vec![Terms::ZERO; BLOCK],
            importance: [0.0; BLOCK],
        };
        for (j, shares) in shares.chunks_exact(BLOCK).enumerate() {
            let pivot = (pivots[j] / greatest).max(LEAST_PIVOT);
            metric.importance[order[j]] = pivot;
            for (&column, share) in order.iter().zip(shares).skip(j) {
                metric.effects[column].0[j] = pivot.sqrt() * share;
            }
        }
        metric
    }

    /// Moves the `values` of the columns that are at `span` in line, so that they cancel `terms` there.
    pub(super) fn correct(&self, span: Range<usize>, terms: &Terms, values: &mut [f32; BLOCK]) {
        let mut terms = terms.0[span.clone()].to_vec();
        for j in span.clone().rev() {
            let effects = &self.effects[self.order[j]].0;
            let change = terms[j - span.start] / effects[j];
            values[self.order[j]] += change;
            for (term, effect) in terms.iter_mut().zip(&effects[span.clone()]) {
                *term -= change * effect;
            }
        }
    }

    #[inline(always)]
    pub(super) fn terms(&self, errors: &[f32; BLOCK]) -> [f32; BLOCK] {
        let mut terms = [0.0; BLOCK];
        for (j, &column) in self.order.iter().enumerate() {
            // The effects past j are zero, and whole vectors are quicker.
            for (term, effect) in terms[..=j | 31].iter_mut().zip(&self.effects[column].0) {
                *term += errors[column] * effect;
            }
        }
        terms
    }
}
