//! The scales that are worth trying for a group: a window of storable ones around those that span it.

use fearless_simd::mask32x16;
use fearless_simd::prelude::*;

use crate::quant::TensorType::{self, *};
use crate::quant::codes::Rounding;
use crate::quant::float::F16_MAX;
use crate::quant::lanes::{Lanes, inverse_or_zero, positive_zero, round_to_f16};
use crate::quant::scaled::Format;

/// A step and an origin in each lane, or the units in which they are counted.
#[derive(Clone, Copy)]
pub struct LaneScale<S: Simd> {
    pub step: Lanes<S>,
    pub origin: Lanes<S>,
}

impl<S: Simd> LaneScale<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        let lanes = Lanes::splat(simd, value);
        Self {
            step: lanes,
            origin: lanes,
        }
    }

    /// Takes `other` in the lanes of `mask`.
    #[inline(always)]
    pub fn take_where(&mut self, mask: mask32x16<S>, other: Self) {
        self.step = mask.select(other.step, self.step);
        self.origin = mask.select(other.origin, self.origin);
    }
}

#[derive(Clone, Copy)]
pub struct Window {
    /// The middle of the window. With an origin, it is the steps from the least target to the
    /// greatest. Without one, it is the level of the largest in magnitude, on each side that is tried.
    pub landings: &'static [f32],
    pub steps: Spacing,
    pub origins: Spacing,
}

#[derive(Clone, Copy)]
pub struct Spacing {
    pub count: usize,
    /// As a share of the step. It is never less than a unit.
    gap: f32,
}

impl Spacing {
    pub const SINGLE: Self = Self { count: 1, gap: 0.0 };
}

impl Window {
    /// Wider or finer windows gain less than half a percent.
    pub fn of(ty: TensorType) -> Self {
        const NO_ORIGIN: (usize, f32) = (1, 0.0);
        let (landings, steps, origins): (&[f32], _, _) = match ty {
            Q2_K => (&[2.85], (9, 0.06), (7, 0.1)),
            Q3_K => (&[-4.1, 4.0], (22, 0.025), NO_ORIGIN),
            Q4_K => (&[14.7], (13, 0.016), (9, 0.1)),
            Q5_K => (&[30.0], (13, 0.01), (8, 0.2)),
            Q6_K => (&[-29.0], (40, 0.008), NO_ORIGIN),
            Q4_0 => (&[-7.85], (48, 0.011), NO_ORIGIN),
            Q5_0 => (&[-15.2], (64, 0.005), NO_ORIGIN),
            Q4_1 => (&[14.8], (12, 0.014), (12, 0.085)),
            Q5_1 => (&[30.3], (12, 0.009), (12, 0.12)),
            IQ4_NL => (&[-121.0, 109.0], (20, 0.02), NO_ORIGIN),
            IQ4_XS => (&[-121.0, 109.0], (14, 0.02), NO_ORIGIN),
            _ => (&[122.0], (64, 0.0015), NO_ORIGIN),
        };
        let [steps, origins] = [steps, origins].map(|(count, gap)| Spacing { count, gap });
        Self {
            landings,
            steps,
            origins,
        }
    }

    /// The middle half, in each direction.
    pub fn narrowed(mut self) -> Self {
        for spacing in [&mut self.steps, &mut self.origins] {
            spacing.count = spacing.count.div_ceil(2);
        }
        self
    }
}

/// Where a group's targets lie.
#[derive(Clone, Copy)]
pub struct Extent<S: Simd> {
    /// What a landing is measured against.
    size: Lanes<S>,
    middle: Lanes<S>,
    middle_level: f32,
}

impl<S: Simd> Extent<S> {
    #[inline(always)]
    pub fn of(format: &Format, targets: &[Lanes<S>]) -> Self {
        let (mut least, mut greatest) = (targets[0], targets[0]);
        for &target in &targets[..format.group_len] {
            (least, greatest) = (least.min(target), greatest.max(target));
        }
        match format.rounding {
            Rounding::Uniform { top, .. } if format.has_origin => {
                // A super-block's origins cannot be above zero.
                if format.multiples.is_some() {
                    least = least.min(0.0);
                }
                Self {
                    size: greatest - least,
                    middle: (greatest + least) * 0.5,
                    middle_level: f32::from(top) / 2.0,
                }
            }
            _ => Self {
                size: greatest.simd_gt(-least).select(greatest, least),
                middle: Lanes::splat(least.simd, 0.0),
                middle_level: 0.0,
            },
        }
    }

    #[inline(always)]
    pub fn step(&self, landing: f32) -> Lanes<S> {
        self.size / landing
    }

    /// The origin that centres the levels on the targets.
    #[inline(always)]
    pub fn origin(&self, step: Lanes<S>) -> Lanes<S> {
        self.middle - step * self.middle_level
    }
}

/// Evenly spaced steps or origins that can be stored.
pub struct Ladder<S: Simd> {
    /// Both in units.
    first: Lanes<S>,
    gap: Lanes<S>,
    unit: Lanes<S>,
    multiples: Option<[f32; 2]>,
}

impl<S: Simd> Ladder<S> {
    /// It slides from `centre` to stay in range, so that no value is tried twice.
    #[inline(always)]
    pub fn new(
        format: &Format,
        spacing: Spacing,
        centre: Lanes<S>,
        step: Lanes<S>,
        unit: Lanes<S>,
    ) -> Self {
        let inverse = inverse_or_zero(unit);
        let gap = (step * inverse * spacing.gap).abs().max(1.0);
        let width = gap * (spacing.count - 1) as f32;
        let mut first = centre * inverse - width * 0.5;
        if let Some([least, most]) = format.multiples {
            first = first.min(-width + most).max(least);
        }
        Self {
            first,
            gap,
            unit,
            multiples: format.multiples,
        }
    }

    #[inline(always)]
    pub fn rung(&self, index: usize) -> Lanes<S> {
        // Ties all go up, or two rungs could meet and leave out zero.
        let multiple = (self.first + self.gap * index as f32 + 0.5).floor();
        positive_zero(match self.multiples {
            Some([_, most]) => multiple.min(most) * self.unit,
            None => round_to_f16((multiple * self.unit).max(-F16_MAX).min(F16_MAX)),
        })
    }
}
