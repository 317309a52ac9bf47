//! Scales that put a group's extreme weights on the end levels, with no search.
//!
//! Each operation and tie is that of ggml's reference encoders, so that the bytes are the same.

use fearless_simd::i32x16;
use fearless_simd::prelude::*;

use super::CodecError;
use super::dispatch::kernel;
use super::lanes::{LANES, Lanes, columns, inverse_or_zero, to_f16s};
use super::scales::Scales;
use super::tile::{Tile, groups};

/// Puts the first weight of the largest magnitude on the level `-half`.
pub fn signed<S: Simd>(simd: S, tile: Tile, half: f32) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let mut extreme = Lanes::splat(simd, 0.0);
        let mut largest = magnitude(extreme);
        for start in [0, LANES] {
            for value in &columns::<S, 32>(simd, groups(tile.values), start) {
                extreme = magnitude(*value).simd_gt(largest).select(*value, extreme);
                largest = largest.max(magnitude(*value));
            }
        }
        from_step(extreme / -half)
    })
}

/// Puts the largest magnitude on the level `top`.
pub fn absolute<S: Simd>(simd: S, tile: Tile, top: f32) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let zero = Lanes::splat(simd, 0.0);
        let mut partial = [[0.0; LANES]; LANES];
        let groups = tile.values.chunks_exact(tile.values.len() / LANES);
        for (partial, group) in partial.iter_mut().zip(groups) {
            let mut largest = magnitude(zero);
            for values in group.as_chunks().0 {
                largest = largest.max(magnitude(Lanes::load_array_ref(simd, values)));
            }
            *partial = largest.bitcast::<Lanes<S>>().to_array();
        }
        let mut largest = magnitude(zero);
        for value in &columns(simd, &partial, 0) {
            largest = largest.max(value.bitcast::<i32x16<S>>());
        }
        let mut scales = from_step(largest.bitcast::<Lanes<S>>() / top)?;
        // In these types ggml's overflow leaves the code of the origin, as an inverse of zero does.
        scales.underflowed = 0;
        Ok(scales)
    })
}

/// Puts the least weight on the level 0 and the greatest on the level `top`.
pub fn range<S: Simd>(simd: S, tile: Tile, top: f32) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let mut least = Lanes::splat(simd, f32::MAX);
        let mut greatest = Lanes::splat(simd, f32::MIN);
        let mut largest = i32x16::splat(simd, 0);
        for start in [0, LANES] {
            for value in &columns::<S, 32>(simd, groups(tile.values), start) {
                // Unlike `min` and `max`, these keep the first of two zeros everywhere.
                least = value.simd_lt(least).select(*value, least);
                greatest = value.simd_gt(greatest).select(*value, greatest);
                largest = largest.max(magnitude(*value));
            }
        }
        super::in_range(largest.simd_lt(f32::INFINITY.to_bits() as i32).all_true())?;
        Ok(Scales {
            min: to_f16s(least)?,
            origin: least.to_array(),
            ..from_step((greatest - least) / top)?
        })
    })
}

/// Takes the mean magnitude of 128 weights, summed in order, as the step.
pub fn mean_magnitude<S: Simd>(simd: S, tile: Tile) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let mut sum = Lanes::splat(simd, 0.0);
        for start in (0..128).step_by(LANES) {
            for value in &columns::<S, 128>(simd, groups(tile.values), start) {
                sum += value.abs();
            }
        }
        Ok(Scales {
            scale: to_f16s(sum / 128.0)?,
            ..Scales::default()
        })
    })
}

/// Orders values as their magnitudes are ordered, with NaN above all.
#[inline(always)]
fn magnitude<S: Simd>(values: Lanes<S>) -> i32x16<S> {
    values.abs().bitcast()
}

#[inline(always)]
fn from_step<S: Simd>(step: Lanes<S>) -> Result<Scales, CodecError> {
    let inverse = inverse_or_zero(step);
    let underflowed = (inverse.simd_eq(0.0) & step.simd_ne(0.0)).to_bitmask();
    Ok(Scales {
        scale: to_f16s(step)?,
        inverse_step: inverse.to_array(),
        underflowed: underflowed as u16,
        ..Scales::default()
    })
}
