//! The levels that a code can stand for, in steps.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, u8x16, u8x64};

use super::lanes::{Lanes, fma, round_product};

/// The levels of IQ4_NL and IQ4_XS, which are closer together near zero.
pub const NON_LINEAR_LEVELS: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

/// A cubic, highest power first, that maps the midpoint of levels `i` and `i + 1` to about `i + 0.5`.
const INDEX_CURVE: [f32; 4] = [-1.493e-6, -1.203e-5, 0.08174, 7.904];

/// The levels above the lowest one. Entry 0 being zero clears the high bytes of a lane in a look-up.
const RAISED_LEVELS: [u8; 16] = {
    let mut raised = [0; 16];
    let mut i = 0;
    while i < 16 {
        raised[i] = NON_LINEAR_LEVELS[i].abs_diff(NON_LINEAR_LEVELS[0]);
        i += 1;
    }
    raised
};

pub trait Grid: Copy {
    /// How far `values * inverse_step` lies above the nearest level.
    fn residual<S: Simd>(self, values: Lanes<S>, inverse_step: Lanes<S>) -> Lanes<S>;
}

/// The integers from `-n` to `n - 1`.
#[derive(Clone, Copy)]
pub struct Integers(pub f32);

impl Grid for Integers {
    #[inline(always)]
    fn residual<S: Simd>(self, values: Lanes<S>, inverse_step: Lanes<S>) -> Lanes<S> {
        let level = round_product(values, inverse_step, -self.0, self.0 - 1.0);
        fma(values, inverse_step, -level)
    }
}

#[derive(Clone, Copy)]
pub struct NonLinear;

impl Grid for NonLinear {
    #[inline(always)]
    fn residual<S: Simd>(self, values: Lanes<S>, inverse_step: Lanes<S>) -> Lanes<S> {
        nearest_non_linear(values * inverse_step).1
    }
}

/// The index of the nearest non-linear level, and how far `position` lies above that level.
#[inline(always)]
pub fn nearest_non_linear<S: Simd>(position: Lanes<S>) -> (i32x16<S>, Lanes<S>) {
    let [lowest, .., highest] = NON_LINEAR_LEVELS;
    let inside = position.max(f32::from(lowest)).min(f32::from(highest));
    let mut curve = Lanes::splat(position.simd, INDEX_CURVE[0]);
    for &coefficient in &INDEX_CURVE[1..] {
        curve = fma(curve, inside, Lanes::splat(position.simd, coefficient));
    }
    // The nearest level is this one or the next.
    let index: i32x16<S> = curve.to_int();
    let raised = position - f32::from(lowest);
    let below = raised - raised_level(index);
    let above = raised - raised_level(index + 1);
    let next = below.simd_gt(-above);
    (next.select(index + 1, index), next.select(above, below))
}

#[inline(always)]
fn raised_level<S: Simd>(index: i32x16<S>) -> Lanes<S> {
    let table = u8x64::block_splat(u8x16::load_array(index.simd, RAISED_LEVELS));
    let level: i32x16<S> = table.swizzle_dyn_within_blocks(index.to_bytes()).bitcast();
    level.to_float()
}
