//! Blocks of several groups, which store each group's step as a small multiple of one f16.

use fearless_simd::i32x16;
use fearless_simd::prelude::*;

use crate::quant::lanes::{
    F16_MAX, LANES, Lanes, inverse_or_zero, max_across, round_between, round_to_f16, sum_across,
    to_bytes,
};
use crate::quant::{CodecError, in_range};

/// Half the spacing of subnormal f16s.
const SUBNORMAL_HALF: f32 = 1.0 / (1 << 25) as f32;

pub struct Nesting {
    /// Groups in a block: 8 or 16.
    pub groups: usize,
    /// The range of a multiple.
    pub least: f32,
    pub most: f32,
    /// The multiples to try for the block's extreme group.
    pub extremes: &'static [f32],
}

/// A block's f16 unit, in each of its lanes.
#[derive(Clone, Copy)]
pub struct Unit<S: Simd> {
    pub size: Lanes<S>,
    pub inverse: Lanes<S>,
}

impl Nesting {
    /// The unit whose multiples come closest to `targets`, where a miss costs `stiffness * miss²`.
    #[inline(always)]
    pub fn choose_unit<S: Simd>(
        &self,
        targets: Lanes<S>,
        stiffness: Lanes<S>,
    ) -> Result<Unit<S>, CodecError> {
        let mut extreme = max_across(targets, self.groups);
        if self.least < 0.0 {
            let below = max_across(-targets, self.groups);
            extreme = below.simd_gt(extreme).select(-below, extreme);
        }
        let reach = self.most.max(-self.least) * F16_MAX;
        in_range(targets.abs().simd_le(reach).all_true())?;

        let mut best = Unit {
            size: extreme,
            inverse: extreme,
        };
        let mut least_cost = Lanes::splat(targets.simd, f32::INFINITY);
        for (index, multiple) in self.extremes.iter().enumerate() {
            let exact = extreme * multiple.recip();
            // Subnormal units are coarse, and one that was rounded down would clip.
            let size = round_to_f16(exact.abs() + SUBNORMAL_HALF).min(F16_MAX);
            let size = size.copysign(exact);
            let unit = Unit {
                size,
                inverse: inverse_or_zero(size),
            };
            let miss = self.multiples(unit, targets) * size - targets;
            let cost = sum_across(stiffness * miss * miss, self.groups);
            if index == 0 {
                best = unit;
            }
            let better = cost.simd_lt(least_cost);
            least_cost = better.select(cost, least_cost);
            best.size = better.select(unit.size, best.size);
            best.inverse = better.select(unit.inverse, best.inverse);
        }
        Ok(best)
    }

    /// The multiples of `unit` that are nearest to `targets`.
    #[inline(always)]
    pub fn multiples<S: Simd>(&self, unit: Unit<S>, targets: Lanes<S>) -> Lanes<S> {
        round_between(targets * unit.inverse, self.least, self.most)
    }
}

/// Multiples as they are stored.
#[inline(always)]
pub fn to_stored<S: Simd>(multiples: Lanes<S>) -> [u8; LANES] {
    let multiples: i32x16<S> = multiples.to_int();
    bytemuck::cast::<_, [[u8; LANES]; 2]>(to_bytes(multiples, multiples))[0]
}
