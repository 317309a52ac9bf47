//! A tile as the searches read it: transposed, with the weight of each value's error.

use fearless_simd::prelude::*;

use crate::quant::lanes::{Lanes, fma, max_across, positive_zero, transpose};
use crate::quant::tile::Tiles;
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
    /// The weighted sums of `values` and of their squares.
    pub total: Lanes<S>,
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
            total: zero,
            energy: zero,
        }
    }

    /// An error weighs `importance * (1 + emphasis * value² / the group's mean square)`. Without
    /// emphasis a search would shrink and clip the large weights, on which a model depends most.
    #[inline(always)]
    pub fn fill(
        &mut self,
        simd: S,
        tile: Tiles,
        emphasis: f32,
        groups_in_block: usize,
    ) -> Result<(), CodecError> {
        let zero = Lanes::splat(simd, 0.0);
        transpose(simd, tile.values, &mut self.values);
        let (mut least, mut greatest, mut squares) = (self.values[0], self.values[0], [zero; 2]);
        // In pairs, which halves the chains of dependent operations.
        for &[first, second] in self.values.as_chunks().0 {
            least = least.min(first.min(second));
            greatest = greatest.max(first.max(second));
            squares = [
                fma(first, first, squares[0]),
                fma(second, second, squares[1]),
            ];
        }
        let squares = squares[0] + squares[1];
        // NaN fails this too.
        in_range(squares.simd_le(MOST_SQUARES).all_true())?;
        (self.least, self.greatest) = (positive_zero(least), positive_zero(greatest));

        let boost = Lanes::splat(simd, emphasis * N as f32) / (squares + NEGLIGIBLE * NEGLIGIBLE);
        let (mut total_weight, mut total, mut energy) = (zero, zero, zero);
        let (factor, floor) = match tile.importance {
            Some(importance) => self.load_importance(simd, importance, groups_in_block),
            None => (zero, zero),
        };
        for (&value, stored) in self.values.iter().zip(&mut self.weights) {
            let square = value * value;
            let mut weight = fma(square, boost, Lanes::splat(simd, 1.0));
            if tile.importance.is_some() {
                weight *= fma(*stored, factor, floor);
            }
            *stored = weight;
            total_weight += weight;
            total = fma(weight, value, total);
            energy = fma(weight, square, energy);
        }
        (self.total_weight, self.total, self.energy) = (total_weight, total, energy);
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
}
