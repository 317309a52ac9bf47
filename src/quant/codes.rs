//! The second step of encoding a tile: the code of each weight, under the scales that were chosen.

use fearless_simd::i32x16;
use fearless_simd::prelude::*;

use super::dispatch::kernel;
use super::grid;
use super::lanes::{LANES, Lanes, to_bytes};
use super::scales::Scales;

/// How a value's position, in steps from the origin, becomes a code.
#[derive(Clone, Copy)]
pub enum Rounding {
    /// The nearest of the codes 0 to `top`, of which `zero` is the origin. Ties go up.
    Uniform { zero: u8, top: u8 },
    /// The nearest integer, plus `zero`. Ties go away from the origin.
    Outward { zero: u8 },
    /// The nearest level of IQ4.
    NonLinear,
    /// 1 from zero up, and 0 below it.
    Sign,
}

/// Chooses a code for each value of the tiles that `scales` describe.
pub fn choose_codes<S: Simd>(
    simd: S,
    values: &[f32],
    scales: &[Scales],
    rounding: Rounding,
    codes: &mut [u8],
) {
    let tile_len = values.len() / scales.len();
    let tiles = values
        .chunks_exact(tile_len)
        .zip(codes.chunks_exact_mut(tile_len));
    kernel!(simd, {
        for (scales, (values, codes)) in scales.iter().zip(tiles) {
            match rounding {
                Rounding::Uniform { zero, top } => scales.round(
                    simd,
                    values,
                    codes,
                    #[inline(always)]
                    |position| {
                        let raised = position + (f32::from(zero) + 0.5);
                        raised.max(0.0).min(f32::from(top)).to_int()
                    },
                ),
                Rounding::Outward { zero } => scales.round(
                    simd,
                    values,
                    codes,
                    #[inline(always)]
                    |position| {
                        // Adding a full half would round the number just under it up to one.
                        let half = Lanes::splat(simd, 0.5f32.next_down()).copysign(position);
                        (position + half).to_int::<i32x16<S>>() + i32::from(zero)
                    },
                ),
                Rounding::NonLinear => scales.round(
                    simd,
                    values,
                    codes,
                    #[inline(always)]
                    |position| grid::nearest_non_linear(position).0,
                ),
                Rounding::Sign => {
                    for (code, value) in codes.iter_mut().zip(values) {
                        *code = u8::from(*value >= 0.0);
                    }
                }
            }
            if scales.underflowed != 0 {
                scales.clear_underflowed(codes);
            }
        }
    });
}

impl Scales {
    #[inline(always)]
    fn round<S: Simd>(
        &self,
        simd: S,
        values: &[f32],
        codes: &mut [u8],
        to_code: impl Fn(Lanes<S>) -> i32x16<S>,
    ) {
        let group_shift = (values.len() / (LANES * LANES)).trailing_zeros();
        let pairs = values.as_chunks::<LANES>().0.as_chunks::<2>().0;
        for (index, (pair, codes)) in pairs.iter().zip(codes.as_chunks_mut().0).enumerate() {
            let first = self.positions(simd, pair[0], (2 * index) >> group_shift);
            let second = self.positions(simd, pair[1], (2 * index + 1) >> group_shift);
            *codes = to_bytes(to_code(first), to_code(second));
        }
    }

    #[inline(always)]
    fn positions<S: Simd>(&self, simd: S, values: [f32; LANES], group: usize) -> Lanes<S> {
        let values = Lanes::load_array(simd, values);
        (values - self.origin[group % LANES]) * self.inverse_step[group % LANES]
    }

    #[cold]
    fn clear_underflowed(&self, codes: &mut [u8]) {
        for (group, codes) in codes.chunks_mut(codes.len() / LANES).enumerate() {
            if self.underflowed >> group & 1 == 1 {
                codes.fill(0);
            }
        }
    }
}
