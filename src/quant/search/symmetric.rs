//! The search for types in which a weight is `step * level`.

use fearless_simd::prelude::*;

use super::fit::{Fit, Sums};
use super::nesting::to_stored;
use super::sample::{NEGLIGIBLE, Sample};
use super::{MOST_CANDIDATES, Nesting};
use crate::quant::CodecError;
use crate::quant::dispatch::kernel;
use crate::quant::grid::Grid;
use crate::quant::lanes::{Lanes, inverse_or_zero, round_to_f16, to_f16s};
use crate::quant::scales::Scales;
use crate::quant::tile::Tile;

pub struct Search {
    /// How much more the errors of large weights count.
    pub emphasis: f32,
    /// The candidates: where the weight of the largest magnitude lands, in steps.
    pub landings: &'static [f32],
    pub nesting: Option<Nesting>,
}

/// Chooses scales for a tile of groups of `N` weights.
pub fn choose_scales<S: Simd, const N: usize>(
    simd: S,
    tile: Tile,
    grid: impl Grid,
    search: &Search,
) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let groups_in_block = search.nesting.as_ref().map_or(1, |nesting| nesting.groups);
        let mut sample = Sample::<S, N>::empty(simd);
        sample.fill(simd, tile, search.emphasis, groups_in_block)?;
        let (least, greatest) = (sample.least, sample.greatest);
        let extreme = greatest.simd_gt(-least).select(greatest, least);
        let zero = Lanes::splat(simd, 0.0);
        let extreme = extreme.abs().simd_gt(NEGLIGIBLE).select(extreme, zero);
        let inverse_extreme = inverse_or_zero(extreme);

        let mut best = Fit::none(simd);
        let mut fits = [best; MOST_CANDIDATES];
        let fits = &mut fits[..search.landings.len()];
        for (fit, &landing) in fits.iter_mut().zip(search.landings) {
            let step = extreme * landing.recip();
            *fit = measure(&sample, grid, step, inverse_extreme * landing);
            best.improve(fit);
        }
        match &search.nesting {
            Some(nesting) => nest(&sample, grid, nesting, fits, best),
            None => {
                let step = round_to_f16(best.step);
                Ok(Scales {
                    scale: to_f16s(step)?,
                    inverse_step: inverse_or_zero(step).to_array(),
                    ..Scales::default()
                })
            }
        }
    })
}

#[inline(always)]
fn measure<S: Simd, const N: usize>(
    sample: &Sample<S, N>,
    grid: impl Grid,
    step: Lanes<S>,
    inverse_step: Lanes<S>,
) -> Fit<S> {
    let zero = Lanes::splat(step.simd, 0.0);
    let (mut residual_squares, mut residual_values) = (zero, zero);
    for (&value, &weight) in sample.values.iter().zip(&sample.weights) {
        let residual = grid.residual(value, inverse_step);
        let weighted = weight * residual;
        residual_squares = weighted.mul_add_precise(residual, residual_squares);
        residual_values = weighted.mul_add_precise(value, residual_values);
    }
    let sums = Sums {
        residual_squares,
        residual_values,
        value_squares: sample.energy,
        bulk: sample.total_weight + residual_squares,
    };
    Fit::new(step, inverse_step, sums)
}

/// Chooses each block's unit, then the candidate that is best once its step is a multiple of that.
#[inline(always)]
fn nest<S: Simd, const N: usize>(
    sample: &Sample<S, N>,
    grid: impl Grid,
    nesting: &Nesting,
    fits: &[Fit<S>],
    best: Fit<S>,
) -> Result<Scales, CodecError> {
    let unit = nesting.choose_unit(best.step, best.stiffness)?;
    // A step of a few units moves so far in rounding that the fits' codes no longer suit it. One more
    // pass measures the next multiple outwards, which clips nothing.
    let outwards = (unit.size.abs() * 0.5).copysign(best.step);
    let mut chosen = nesting.multiples(unit, best.step + outwards);
    let nonzero = Lanes::splat(chosen.simd, 1.0);
    let step = chosen.simd_eq(0.0).select(nonzero, chosen) * unit.size;
    let coarse = measure(sample, grid, step, inverse_or_zero(step));

    let mut least_error = Lanes::splat(chosen.simd, f32::INFINITY);
    for index in 0..fits.len() + 1 {
        let fit = fits.get(index).unwrap_or(&coarse);
        let multiples = nesting.multiples(unit, fit.step);
        let error = fit.error_at(multiples * unit.size);
        let better = error.simd_lt(least_error);
        least_error = better.select(error, least_error);
        chosen = better.select(multiples, chosen);
    }
    Ok(Scales {
        scale: to_f16s(unit.size)?,
        group_scale: to_stored(chosen),
        inverse_step: inverse_or_zero(chosen * unit.size).to_array(),
        ..Scales::default()
    })
}
