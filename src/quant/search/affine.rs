//! The search for types in which a weight is `origin + step * code`.

use fearless_simd::prelude::*;

use super::fit::{Fit, Sums};
use super::sample::{NEGLIGIBLE, Sample};
use super::{MOST_CANDIDATES, SuperBlock};
use crate::quant::CodecError;
use crate::quant::dispatch::kernel;
use crate::quant::lanes::{
    LANES, Lanes, clamp_positive, fma, inverse_or_zero, positive_zero, round_to_f16, to_f16s,
};
use crate::quant::scales::Scales;
use crate::quant::tile::Tiles;

/// From here to twice this, clearing an f32's `FRACTION` bits rounds it down to an integer.
const BASE: f32 = 256.0;
const FRACTION: u32 = (1 << 15) - 1;
/// About the relative error of a sum in f32.
const SUM_NOISE: f32 = 4e-7;

pub struct Search {
    /// How much more the errors of large weights count.
    pub emphasis: f32,
    /// The candidates: how many steps the least weight lands below code 0, and the greatest
    /// above the highest code.
    pub clip_margins: &'static [[f32; 2]],
    /// In a super-block, origins are stored negated and cannot be above zero.
    pub super_block: Option<SuperBlock>,
}

/// A fit whose best origin, for any step, puts `mean_code` on the group's mean.
#[derive(Clone, Copy)]
struct Line<S: Simd> {
    fit: Fit<S>,
    mean_code: Lanes<S>,
}

impl<S: Simd> Line<S> {
    #[inline(always)]
    fn none(simd: S) -> Self {
        Self {
            fit: Fit::none(simd),
            mean_code: Lanes::splat(simd, 0.0),
        }
    }

    /// Takes the lanes in which `other` is better, were its error `error`.
    #[inline(always)]
    fn improve(&mut self, other: &Self, error: Lanes<S>) {
        let better = self.fit.improve(&Fit { error, ..other.fit });
        self.mean_code = better.select(other.mean_code, self.mean_code);
    }
}

/// A sample, seen from its weighted mean.
struct Centred<'a, S: Simd, const N: usize> {
    sample: &'a Sample<S, N>,
    mean: Lanes<S>,
    /// The weighted sum of squares about the mean.
    energy: Lanes<S>,
    inverse_weight: Lanes<S>,
    top: f32,
}

impl Search {
    /// Chooses scales for tiles of groups of `N` weights, whose highest code is `top`.
    pub fn choose_scales<S: Simd, const N: usize>(
        &self,
        simd: S,
        tiles: Tiles,
        top: f32,
        out: &mut [Scales],
    ) -> Result<(), CodecError> {
        kernel!(simd, {
            let groups_in_block = SuperBlock::groups_in_block(&self.super_block);
            let mut sample = Sample::<S, N>::empty(simd);
            let mut lines = [Line::none(simd); MOST_CANDIDATES];
            let lines = &mut lines[..self.clip_margins.len()];
            for (index, scales) in out.iter_mut().enumerate() {
                sample.fill(
                    simd,
                    tiles.get(index, LANES * N),
                    self.emphasis,
                    groups_in_block,
                )?;
                let centred = Centred::new(&sample, top);
                centred.measure_candidates(self, lines);
                match &self.super_block {
                    Some(super_block) => centred.quantize_scales(
                        super_block,
                        lines,
                        tiles.importance.is_some(),
                        scales,
                    )?,
                    None => centred.alone(lines, scales)?,
                }
            }
            Ok(())
        })
    }
}

impl<'a, S: Simd, const N: usize> Centred<'a, S, N> {
    #[inline(always)]
    fn new(sample: &'a Sample<S, N>, top: f32) -> Self {
        let inverse_weight = sample.total_weight.recip();
        let mean = sample.total * inverse_weight;
        // Far from zero the difference is mostly noise, and one that is too small would look like a good fit.
        let energy = (sample.energy - sample.total * mean).abs() + sample.energy * SUM_NOISE;
        Self {
            sample,
            mean,
            energy,
            inverse_weight,
            top,
        }
    }

    #[inline(always)]
    fn measure_candidates(&self, search: &Search, lines: &mut [Line<S>]) {
        let simd = self.mean.simd;
        let least = match search.super_block {
            Some(_) => positive_zero(self.sample.least.min(0.0)),
            None => self.sample.least,
        };
        let spread = self.sample.greatest - least;
        let spread = spread
            .simd_gt(NEGLIGIBLE)
            .select(spread, Lanes::splat(simd, 0.0));
        let inverse_spread = inverse_or_zero(spread);
        for (line, &[below, above]) in lines.iter_mut().zip(search.clip_margins) {
            let steps = below + self.top + above;
            let inverse_step = inverse_spread * steps;
            let zero_position = fma(-least, inverse_step, Lanes::splat(simd, -below));
            *line = self.measure(spread * steps.recip(), inverse_step, zero_position);
        }
    }

    /// Rounds with the value 0 at `zero_position`, in steps from code 0.
    #[inline(always)]
    fn measure(&self, step: Lanes<S>, inverse_step: Lanes<S>, zero_position: Lanes<S>) -> Line<S> {
        let sample = self.sample;
        let zero = Lanes::splat(step.simd, 0.0);
        let (mut residuals, mut residual_squares, mut residual_values) = (zero, zero, zero);
        // The half that turns rounding down into rounding to nearest stays in each residual. Like any
        // shift of the origin, it leaves with their mean.
        let start = zero_position + (BASE + 0.5);
        for (&value, &weight) in sample.values.iter().zip(&sample.weights) {
            let position = fma(value, inverse_step, start);
            let code = Lanes::from_bits(position.to_bits() & !FRACTION);
            let residual = position - clamp_positive(code, BASE, BASE + self.top);
            let weighted = weight * residual;
            residuals += weighted;
            residual_squares = fma(weighted, residual, residual_squares);
            residual_values = fma(weighted, value, residual_values);
        }
        let mean_residual = residuals * self.inverse_weight;
        let sums = Sums {
            residual_squares: fma(-residuals, mean_residual, residual_squares),
            residual_values: fma(-residuals, self.mean, residual_values),
            value_squares: self.energy,
            bulk: sample.total_weight + residual_squares,
        };
        Line {
            fit: Fit::new(step, inverse_step, sums),
            mean_code: fma(self.mean, inverse_step, start - BASE) - mean_residual,
        }
    }

    /// The negated origin that is best for `step`.
    #[inline(always)]
    fn depth(&self, line: &Line<S>, step: Lanes<S>) -> Lanes<S> {
        fma(step, line.mean_code, -self.mean)
    }

    /// The error at `step` with an origin that is `miss` away from the best.
    #[inline(always)]
    fn error_at(&self, line: &Line<S>, step: Lanes<S>, miss: Lanes<S>) -> Lanes<S> {
        fma(
            self.sample.total_weight * miss,
            miss,
            line.fit.error_at(step),
        )
    }

    /// The best step when the negated origin is fixed at `depth`, and how stiff that optimum is.
    #[inline(always)]
    fn step_for(&self, line: &Line<S>, depth: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let pull = self.sample.total_weight * line.mean_code;
        let stiffness = fma(pull, line.mean_code, line.fit.stiffness);
        let miss = depth - self.depth(line, line.fit.step);
        (line.fit.step + miss * pull / stiffness, stiffness)
    }

    /// Chooses the candidate that is best once its step and origin are f16s.
    #[inline(always)]
    fn alone(&self, lines: &[Line<S>], scales: &mut Scales) -> Result<(), CodecError> {
        let mut best = Line::none(self.mean.simd);
        for line in lines {
            let step = round_to_f16(line.fit.step);
            let depth = self.depth(line, step);
            best.improve(line, self.error_at(line, step, round_to_f16(depth) - depth));
        }
        let step = round_to_f16(best.fit.step);
        let origin = round_to_f16(-self.depth(&best, step));
        scales.scale = to_f16s(step)?;
        scales.min = to_f16s(origin)?;
        scales.origin = origin.to_array();
        scales.inverse_step = inverse_or_zero(step).to_array();
        Ok(())
    }

    /// Chooses each block's two units, then the candidate that is best in multiples of them.
    #[inline(always)]
    fn quantize_scales(
        &self,
        super_block: &SuperBlock,
        lines: &mut [Line<S>],
        refit: bool,
        scales: &mut Scales,
    ) -> Result<(), CodecError> {
        let (simd, weight) = (self.mean.simd, self.sample.total_weight);
        let mut best = Line::none(simd);
        for line in lines.iter_mut() {
            self.ground(line);
            best.improve(line, line.fit.error);
        }
        let step_unit = super_block.choose_unit(best.fit.step.max(0.0), best.fit.stiffness)?;
        let depth = self.depth(
            &best,
            super_block.multiples(step_unit, best.fit.step) * step_unit.size,
        );
        let depth_unit = super_block.choose_unit(depth.max(0.0), weight)?;

        let mut chosen = Line::none(simd);
        for line in &*lines {
            let step = super_block.multiples(step_unit, line.fit.step) * step_unit.size;
            let depth = self.depth(line, step);
            let miss = fma(
                super_block.multiples(depth_unit, depth),
                depth_unit.size,
                -depth,
            );
            chosen.improve(line, self.error_at(line, step, miss));
        }
        let steps = super_block.multiples(step_unit, chosen.fit.step);
        let depths = super_block.multiples(depth_unit, self.depth(&chosen, steps * step_unit.size));

        let (mut scale, mut min) = (step_unit.size, depth_unit.size);
        if refit {
            let (step, stiffness) = self.step_for(&chosen, depths * min);
            scale = super_block.refit(scale, steps, step, stiffness);
            min = super_block.refit(min, depths, self.depth(&chosen, steps * scale), weight);
        }
        // A group far smaller than its neighbours keeps more with one unit than with none.
        let steps = steps.max(1.0);
        scales.scale = to_f16s(scale)?;
        scales.min = to_f16s(min)?;
        scales.group_scale = super_block.to_stored(steps);
        scales.group_min = super_block.to_stored(depths);
        scales.origin = (-depths * min).to_array();
        scales.inverse_step = inverse_or_zero(steps * scale).to_array();
        Ok(())
    }

    /// Where a line's origin is above zero, moves it to zero and lets the step make up for that.
    #[inline(always)]
    fn ground(&self, line: &mut Line<S>) {
        let above = self.depth(line, line.fit.step).simd_lt(0.0);
        if above.any_true() {
            let (step, _) = self.step_for(line, Lanes::splat(self.mean.simd, 0.0));
            line.fit.error = above.select(line.fit.error_at(step), line.fit.error);
            line.fit.step = above.select(step, line.fit.step);
        }
    }
}
