//! The search for types in which a weight is `origin + step * code`.

use fearless_simd::prelude::*;

use super::fit::{Fit, Sums};
use super::nesting::{Unit, to_stored};
use super::sample::{NEGLIGIBLE, Sample};
use super::{MOST_CANDIDATES, Nesting};
use crate::quant::CodecError;
use crate::quant::dispatch::kernel;
use crate::quant::lanes::{Lanes, inverse_or_zero, positive_zero, round_to_f16, to_f16s};
use crate::quant::scales::Scales;
use crate::quant::tile::Tile;

/// From here to twice this, clearing an f32's `FRACTION` bits rounds it down to an integer.
const BASE: f32 = 256.0;
const FRACTION: u32 = (1 << 15) - 1;

pub struct Search {
    /// The highest code.
    pub top: f32,
    /// How much more the errors of large weights count.
    pub emphasis: f32,
    /// The candidates: how many steps the least weight lands below code 0, and the greatest above `top`.
    pub overhangs: &'static [[f32; 2]],
    /// With nesting, origins are stored negated and cannot be above zero.
    pub nesting: Option<Nesting>,
}

/// A fit whose best origin, for any step, puts `mean_code` on the group's mean.
#[derive(Clone, Copy)]
struct Line<S: Simd> {
    fit: Fit<S>,
    mean_code: Lanes<S>,
}

/// A sample from whose values their weighted mean has been taken.
struct Centred<'a, S: Simd, const N: usize> {
    sample: &'a Sample<S, N>,
    mean: Lanes<S>,
    inverse_weight: Lanes<S>,
    top: f32,
}

/// Chooses scales for a tile of groups of `N` weights.
pub fn choose_scales<S: Simd, const N: usize>(
    simd: S,
    tile: Tile,
    search: &Search,
) -> Result<Scales, CodecError> {
    kernel!(simd, {
        let groups_in_block = search.nesting.as_ref().map_or(1, |nesting| nesting.groups);
        let mut sample = Sample::<S, N>::empty(simd);
        sample.fill(simd, tile, search.emphasis, groups_in_block)?;
        let centred = Centred {
            mean: sample.centre(simd),
            inverse_weight: sample.total_weight.recip(),
            sample: &sample,
            top: search.top,
        };
        let least = match search.nesting {
            Some(_) => sample.least.min(0.0),
            None => sample.least,
        };
        let zero = Lanes::splat(simd, 0.0);
        let spread = sample.greatest - least;
        let spread = spread.simd_gt(NEGLIGIBLE).select(spread, zero);
        let inverse_spread = inverse_or_zero(spread);

        let mut best = Line {
            fit: Fit::none(simd),
            mean_code: zero,
        };
        let mut lines = [best; MOST_CANDIDATES];
        let lines = &mut lines[..search.overhangs.len()];
        for (line, &[below, above]) in lines.iter_mut().zip(search.overhangs) {
            let steps = below + search.top + above;
            let inverse_step = inverse_spread * steps;
            let mean_position = (centred.mean - least) * inverse_step - below;
            *line = centred.measure(spread * steps.recip(), inverse_step, mean_position);
            best.mean_code = best
                .fit
                .improve(&line.fit)
                .select(line.mean_code, best.mean_code);
        }
        match &search.nesting {
            Some(nesting) => centred.nest(nesting, lines, best),
            None => {
                let step = round_to_f16(best.fit.step);
                let origin = round_to_f16(centred.mean - step * best.mean_code);
                Ok(Scales {
                    scale: to_f16s(step)?,
                    min: to_f16s(origin)?,
                    origin: origin.to_array(),
                    inverse_step: inverse_or_zero(step).to_array(),
                    ..Scales::default()
                })
            }
        }
    })
}

impl<S: Simd, const N: usize> Centred<'_, S, N> {
    /// Rounds with the mean at `mean_position`, in steps from code 0.
    #[inline(always)]
    fn measure(&self, step: Lanes<S>, inverse_step: Lanes<S>, mean_position: Lanes<S>) -> Line<S> {
        let sample = self.sample;
        let zero = Lanes::splat(step.simd, 0.0);
        let (mut residuals, mut residual_squares, mut residual_values) = (zero, zero, zero);
        // The half that turns rounding down into rounding to nearest stays in each residual. Like any
        // shift of the origin, it leaves with their mean.
        let start = mean_position + (BASE + 0.5);
        for (&value, &weight) in sample.values.iter().zip(&sample.weights) {
            let position = value.mul_add_precise(inverse_step, start);
            let code = Lanes::from_bits(position.to_bits() & !FRACTION);
            let residual = position - code.max(BASE).min(BASE + self.top);
            let weighted = weight * residual;
            residuals += weighted;
            residual_squares = weighted.mul_add_precise(residual, residual_squares);
            residual_values = weighted.mul_add_precise(value, residual_values);
        }
        let mean_residual = residuals * self.inverse_weight;
        let sums = Sums {
            residual_squares: residual_squares - residuals * mean_residual,
            residual_values,
            value_squares: sample.energy,
            bulk: sample.total_weight + residual_squares,
        };
        Line {
            fit: Fit::new(step, inverse_step, sums),
            mean_code: start - BASE - mean_residual,
        }
    }

    /// The negated origin that is best for `step`.
    #[inline(always)]
    fn depth(&self, line: &Line<S>, step: Lanes<S>) -> Lanes<S> {
        step * line.mean_code - self.mean
    }

    /// Chooses each block's two units, then the candidate that is best in multiples of them.
    #[inline(always)]
    fn nest(
        &self,
        nesting: &Nesting,
        lines: &[Line<S>],
        best: Line<S>,
    ) -> Result<Scales, CodecError> {
        let weight = self.sample.total_weight;
        // Where the best origin is above zero, the step has to make up for it.
        let pull = weight * best.mean_code;
        let shortfall = self.depth(&best, best.fit.step).min(0.0);
        let step = best.fit.step - shortfall * pull / (best.fit.stiffness + pull * best.mean_code);
        let step = positive_zero(step.max(0.0));
        let step_unit = nesting.choose_unit(step, best.fit.stiffness)?;
        let depth = self.depth(&best, nesting.multiples(step_unit, step) * step_unit.size);
        let depth_unit = nesting.choose_unit(positive_zero(depth.max(0.0)), weight)?;

        // A step or depth of a few units moves so far in rounding that the lines' codes no longer suit
        // it. One more pass measures the multiples that cover the same range.
        let exact_depth = self.depth(&best, step);
        let mut depths = nesting.multiples(depth_unit, exact_depth + depth_unit.size * 0.25);
        let wider = step + (depths * depth_unit.size - exact_depth) * self.top.recip();
        let mut steps = nesting
            .multiples(step_unit, wider + step_unit.size * 0.25)
            .max(1.0);
        let inverse_step = inverse_or_zero(steps * step_unit.size);
        let mean_position = (self.mean + depths * depth_unit.size) * inverse_step;
        let coarse = self.measure(steps * step_unit.size, inverse_step, mean_position);

        let mut least_error = Lanes::splat(step.simd, f32::INFINITY);
        for index in 0..lines.len() + 1 {
            let line = lines.get(index).unwrap_or(&coarse);
            let floor = nesting.multiples(step_unit, line.fit.step - step_unit.size * 0.5);
            for multiples in [floor, (floor + 1.0).min(nesting.most)] {
                let (depth_multiples, error) =
                    self.place(nesting, line, multiples * step_unit.size, depth_unit);
                let better = error.simd_lt(least_error);
                least_error = better.select(error, least_error);
                steps = better.select(multiples, steps);
                depths = better.select(depth_multiples, depths);
            }
        }
        Ok(Scales {
            scale: to_f16s(step_unit.size)?,
            min: to_f16s(depth_unit.size)?,
            group_scale: to_stored(steps),
            group_min: to_stored(depths),
            origin: (-depths * depth_unit.size).to_array(),
            inverse_step: inverse_or_zero(steps * step_unit.size).to_array(),
            ..Scales::default()
        })
    }

    /// The best multiple of `unit` for the depth at `step`, and the error that results.
    #[inline(always)]
    fn place(
        &self,
        nesting: &Nesting,
        line: &Line<S>,
        step: Lanes<S>,
        unit: Unit<S>,
    ) -> (Lanes<S>, Lanes<S>) {
        let depth = self.depth(line, step);
        let multiples = nesting.multiples(unit, depth);
        let miss = multiples * unit.size - depth;
        (
            multiples,
            line.fit.error_at(step) + self.sample.total_weight * miss * miss,
        )
    }
}
