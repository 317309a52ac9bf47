//! The least-squares step for one set of codes.

use fearless_simd::prelude::*;

use crate::quant::lanes::{Lanes, fma};

/// Holds a step near its candidate when the codes say too little, as when they are all equal.
const DAMPING: f32 = 1e-6;

/// With the codes kept, the error at a step `s` is `error + stiffness * (s - step)²`.
#[derive(Clone, Copy)]
pub struct Fit<S: Simd> {
    pub step: Lanes<S>,
    pub error: Lanes<S>,
    pub stiffness: Lanes<S>,
}

/// The weighted sums of one pass. A residual is a value in steps, less its level. Sums of residuals
/// stay accurate in f32 where sums of levels would cancel, as under one dominant importance.
pub struct Sums<S: Simd> {
    pub residual_squares: Lanes<S>,
    pub residual_values: Lanes<S>,
    pub value_squares: Lanes<S>,
    /// The size of the terms, for damping.
    pub bulk: Lanes<S>,
}

impl<S: Simd> Fit<S> {
    /// Worse than any real fit.
    #[inline(always)]
    pub fn none(simd: S) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        Self {
            step: zero,
            error: Lanes::splat(simd, f32::INFINITY),
            stiffness: zero,
        }
    }

    #[inline(always)]
    pub fn new(step: Lanes<S>, inverse_step: Lanes<S>, sums: Sums<S>) -> Self {
        let residual_levels = fma(sums.residual_values, inverse_step, -sums.residual_squares);
        let value_levels = fma(sums.value_squares, inverse_step, -sums.residual_values);
        let level_squares = fma(value_levels, inverse_step, -residual_levels);
        let damping = Lanes::splat(step.simd, DAMPING);
        let stiffness = fma(sums.bulk, damping, level_squares.abs());
        let growth = residual_levels / stiffness;
        Self {
            step: fma(step, growth, step),
            error: fma(-growth, residual_levels, sums.residual_squares) * (step * step),
            stiffness,
        }
    }

    #[inline(always)]
    pub fn error_at(&self, step: Lanes<S>) -> Lanes<S> {
        let miss = step - self.step;
        fma(self.stiffness * miss, miss, self.error)
    }

    /// Takes the lanes in which `other` is better, and returns them.
    #[inline(always)]
    pub fn improve(&mut self, other: &Self) -> fearless_simd::mask32x16<S> {
        let better = other.error.simd_lt(self.error);
        self.step = better.select(other.step, self.step);
        self.error = better.select(other.error, self.error);
        self.stiffness = better.select(other.stiffness, self.stiffness);
        better
    }
}
