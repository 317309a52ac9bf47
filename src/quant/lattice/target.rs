//! A block of weights as the search sees it: sixteen consecutive weights in each lane.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::format::{BLOCK, Format, Signs};
use super::nearest::Both;
use crate::quant::lanes::{LANES, Lanes, columns};

/// Importance counts as at least this share of the block's greatest, so that no sum is zero.
const LEAST_IMPORTANCE: f32 = 1e-9;
/// An error counts for `importance * sqrt(value² + EVENNESS * mean square)`: somewhat more for large
/// values, which least squares would otherwise shrink most.
const EVENNESS: f32 = 4.0;

pub struct Target<S: Simd> {
    /// Divided by the block's largest magnitude, and by the signs that will be stored.
    pub values: [Lanes<S>; LANES],
    /// What the squared error of each value counts for.
    pub weights: [Lanes<S>; LANES],
    /// A bit for each weight that is stored as negative, for each eight.
    pub signs: Both<u32x16<S>>,
    /// For each sub-block, a weighted root mean square of its values, and their largest magnitude.
    pub spread: Lanes<S>,
    pub peak: Lanes<S>,
}

impl<S: Simd> Target<S> {
    #[inline(always)]
    pub fn new(
        simd: S,
        format: &Format,
        values: &[f32; BLOCK],
        largest: f32,
        importance: &[f32; BLOCK],
    ) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        let mut values = columns(simd, values);
        let mut weights = columns(simd, importance);
        let (mut squares, mut greatest) = (zero, Lanes::splat(simd, f32::MIN_POSITIVE));
        for (value, &weight) in values.iter_mut().zip(&weights) {
            *value *= largest.recip();
            squares += *value * *value;
            greatest = greatest.max(weight);
        }
        let typical = squares.reduce_sum() / BLOCK as f32 * EVENNESS;
        let greatest = greatest.reduce_max();

        let (mut squares, mut total, mut peak) = (zero, zero, zero);
        for (&value, weight) in values.iter().zip(&mut weights) {
            let square = value * value;
            *weight = (*weight / greatest).max(LEAST_IMPORTANCE) * (square + typical).sqrt();
            // With its full weight, one important value would decide the spread alone.
            let tempered = weight.sqrt();
            squares += tempered * square;
            total += tempered;
            peak = peak.max(value.abs());
        }
        if format.sub_block != LANES {
            peak = peak.max(neighbours(peak));
        }
        let mut target = Self {
            values,
            weights,
            signs: [u32x16::splat(simd, 0); 2],
            spread: (pooled(squares, format) / pooled(total, format)).sqrt(),
            peak,
        };
        if !format.signs.are_shifts() {
            for eight in 0..2 {
                target.take_signs(eight, format.signs);
            }
        }
        target
    }

    /// Moves the signs of eight values into `signs`. Where their count has to be even and is not,
    /// the value that it costs least is stored with the wrong sign.
    #[inline(always)]
    fn take_signs(&mut self, eight: usize, rule: Signs) {
        let simd = self.spread.simd;
        let values = &mut self.values[8 * eight..][..8];
        let weights = &self.weights[8 * eight..][..8];
        let none = u32x16::splat(simd, 0);
        let (mut signs, mut odd, mut cheapest) = (none, none, none);
        let mut least = Lanes::splat(simd, f32::MAX);
        for (place, (value, &weight)) in (0..8).zip(values.iter().zip(weights)) {
            let negative = value.to_bits() >> 31;
            signs |= negative << place;
            odd ^= negative;
            // A wrong sign gets the lowest level, which is about 0.3 of the spread.
            let cost = weight * value.abs() * (value.abs() + self.spread * 0.3);
            let cheaper = cost.simd_lt(least);
            cheapest = cheaper.select(u32x16::splat(simd, place), cheapest);
            least = least.min(cost);
        }
        if rule == Signs::Even {
            signs ^= odd << cheapest;
        }
        for (place, value) in (0..8).zip(values) {
            *value = Lanes::from_bits(value.to_bits() ^ signs >> place << 31);
        }
        self.signs[eight] = signs;
    }
}

/// Gives each lane the sum for its sub-block, which is one lane or two.
#[inline(always)]
pub fn pooled<S: Simd>(lanes: Lanes<S>, format: &Format) -> Lanes<S> {
    if format.sub_block == LANES {
        lanes
    } else {
        lanes + neighbours(lanes)
    }
}

/// Swaps each even lane with the next.
#[inline(always)]
fn neighbours<S: Simd>(lanes: Lanes<S>) -> Lanes<S> {
    let (even, odd) = lanes.deinterleave(lanes);
    odd.zip_low(even)
}
