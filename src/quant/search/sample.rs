//! A tile as the searches read it: transposed, with the weight of each value's error.

use fearless_simd::prelude::*;

use crate::quant::lanes::{LANES, Lanes, columns, max_across, positive_zero};
use crate::quant::tile::{Tile, groups};
use crate::quant::{CodecError, in_range};

/// A group whose spread is less than this is constant: every type stores it so.
pub const NEGLIGIBLE: f32 = 1e-12;
/// No type can store a group whose squares sum to more, and below it no sum overflows.
const MOST_SQUARES: f32 = 1e21;
/// The least importance, relative to the group's greatest. Sums in f32 would lose anything less.
const IMPORTANCE_FLOOR: f32 = 1e-6;
/// The same relative to the block's greatest. It gives equal weights to a block with no importance.
const BLOCK_IMPORTANCE_FLOOR: f32 = 1e-10;

pub struct Sample<S: Simd, const N: usize> {
    pub values: [Lanes<S>; N],
    pub weights: [Lanes<S>; N],
    pub least: Lanes<S>,
    pub greatest: Lanes<S>,
    pub total_weight: Lanes<S>,
    /// The weighted sum of the squares of `values`.
    pub energy: Lanes<S>,
}

impl<S: Simd, const N: usize> Sample<S, N> {
    #[inline(always)]
    pub fn empty(simd: S) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        Self {
            values: [zero; N],
            weights: [zero; N],
            least: zero,
            greatest: zero,
            total_weight: zero,
            energy: zero,
        }
    }

    /// An error weighs `importance * (1 + emphasis * value² / the group's mean square)`. Without
    /// emphasis a search would shrink and clip the large weights, on which a model depends most.
    #[inline(always)]
    pub fn fill(
        &mut self,
        simd: S,
        tile: Tile,
        emphasis: f32,
        groups_in_block: usize,
    ) -> Result<(), CodecError> {
        let zero = Lanes::splat(simd, 0.0);
        transpose(simd, tile.values, &mut self.values);
        let (mut least, mut greatest, mut squares) = (self.values[0], self.values[0], zero);
        for &value in &self.values {
            least = least.min(value);
            greatest = greatest.max(value);
            squares = value.mul_add_precise(value, squares);
        }
        // NaN fails this too.
        in_range(squares.simd_le(MOST_SQUARES).all_true())?;
        (self.least, self.greatest) = (positive_zero(least), positive_zero(greatest));

        let boost = Lanes::splat(simd, emphasis * N as f32) / (squares + NEGLIGIBLE * NEGLIGIBLE);
        let (mut total_weight, mut energy) = (zero, zero);
        let (factor, floor) = match tile.importance {
            Some(importance) => self.load_importance(simd, importance, groups_in_block),
            None => (zero, zero),
        };
        for (&value, stored) in self.values.iter().zip(&mut self.weights) {
            let square = value * value;
            let mut weight = square.mul_add_precise(boost, 1.0);
            if tile.importance.is_some() {
                weight *= stored.mul_add_precise(factor, floor);
            }
            *stored = weight;
            total_weight += weight;
            energy = weight.mul_add_precise(square, energy);
        }
        (self.total_weight, self.energy) = (total_weight, energy);
        Ok(())
    }

    /// Puts the importance in `weights`. Returns the factor and the floor that normalize it.
    #[inline(always)]
    fn load_importance(
        &mut self,
        simd: S,
        importance: &[f32],
        groups_in_block: usize,
    ) -> (Lanes<S>, Lanes<S>) {
        transpose(simd, importance, &mut self.weights);
        let mut greatest = Lanes::splat(simd, 1e-36);
        for &importance in &self.weights {
            greatest = greatest.max(importance);
        }
        let factor = max_across(greatest, groups_in_block).recip();
        let floor = (greatest * factor * IMPORTANCE_FLOOR).max(BLOCK_IMPORTANCE_FLOOR);
        (factor, floor)
    }

    /// Subtracts the weighted mean from `values`, and returns it.
    #[inline(always)]
    pub fn centre(&mut self, simd: S) -> Lanes<S> {
        let zero = Lanes::splat(simd, 0.0);
        let (mut sum, mut energy) = (zero, zero);
        for (&value, &weight) in self.values.iter().zip(&self.weights) {
            sum = weight.mul_add_precise(value, sum);
        }
        let mean = sum / self.total_weight;
        for (value, &weight) in self.values.iter_mut().zip(&self.weights) {
            *value -= mean;
            energy = (weight * *value).mul_add_precise(*value, energy);
        }
        self.energy = energy;
        mean
    }
}

#[inline(always)]
fn transpose<S: Simd, const N: usize>(simd: S, values: &[f32], out: &mut [Lanes<S>; N]) {
    for (index, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        *out = columns::<S, N>(simd, groups(values), index * LANES);
    }
}
