//! Encoding in two steps, for a caller that chooses the codes itself once the scales are fixed.

use fearless_simd::Level;

use super::codec::{Codec, Packer};
use super::codes::Rounding;
use super::dispatch::{self, with_simd};
use super::grid::NON_LINEAR_LEVELS;
use super::lanes::{LANES, ROUNDER};
use super::quantizer::Quantizer;
use super::scales::Scales;
use super::{CodecError, Rows, TensorType, tile};

/// Rows whose scales are chosen. A weight will be `origin + step * level`, with its group's
/// origin and step.
pub struct ScaledRows {
    pub group_len: usize,
    pub origins: Vec<f32>,
    pub steps: Vec<f32>,
    pub levels: Levels,
    scales: Vec<Scales>,
    pack: Packer,
}

#[derive(Clone, Copy)]
pub enum Levels {
    /// The code of a level is `zero` more than the level.
    Integers {
        least: f32,
        most: f32,
        zero: u8,
    },
    NonLinear,
}

fn stages_of(ty: TensorType) -> Option<(&'static Quantizer, Levels, Packer)> {
    let (quantizer, pack) = with_simd!(dispatch::level(), simd => Codec::of(simd, ty).stages)?;
    Some((quantizer, Levels::of(quantizer.rounding)?, pack))
}

fn choose_scales(quantizer: &Quantizer, rows: Rows) -> Result<Vec<Scales>, CodecError> {
    let (tile_len, mut scales) = (quantizer.tile_len(), Vec::new());
    tile::for_each_batch(rows, tile_len, &mut |tiles, _| {
        let done = scales.len();
        scales.resize(done + tiles.values.len() / tile_len, Scales::default());
        let out = &mut scales[done..];
        with_simd!(dispatch::level(), simd => quantizer.choose_scales(simd, tiles, out))
    })?;
    Ok(scales)
}

impl ScaledRows {
    /// True of the legacy types, the K-quants and IQ4.
    pub fn supports(ty: TensorType) -> bool {
        stages_of(ty).is_some()
    }

    /// The scales that `encode` would choose.
    pub fn new(ty: TensorType, values: &[f32], importance: &[f32]) -> Result<Self, CodecError> {
        let rows = Rows {
            values,
            row_len: importance.len(),
            importance: Some(importance),
        };
        let (quantizer, levels, pack) = stages_of(ty).ok_or(CodecError::Unsupported)?;
        let scales = choose_scales(quantizer, rows);
        let mut scaled = Self {
            group_len: quantizer.group_len,
            origins: Vec::new(),
            steps: Vec::new(),
            levels,
            scales: scales.map_err(|error| super::with_true_cause(error, values))?,
            pack,
        };
        scaled.read_back_grids(ty, values.len())?;
        Ok(scaled)
    }

    /// `codes` has one for each weight.
    pub fn pack(&self, codes: &[u8], out: &mut [u8]) {
        (self.pack)(&self.scales, codes, out);
    }

    /// Decodes two levels of each group. Some types search with a step that they then round, and
    /// only the decoder knows the one that is stored.
    fn read_back_grids(&mut self, ty: TensorType, len: usize) -> Result<(), CodecError> {
        const PIECE_LEN: usize = tile::BATCH_LEN;
        let (low, high) = self.levels.sample();
        let codes = [low, high]
            .map(|level| self.levels.code(level))
            .repeat(PIECE_LEN / 2);
        let (mut bytes, mut values) = (Vec::new(), Vec::new());
        let pieces = self.scales.chunks(PIECE_LEN / (LANES * self.group_len));
        for (start, scales) in (0..len).step_by(PIECE_LEN).zip(pieces) {
            values.resize(PIECE_LEN.min(len - start), 0.0);
            bytes.resize(ty.bytes_for(values.len() as u64) as usize, 0);
            (self.pack)(scales, &codes, &mut bytes);
            super::decode(ty, &bytes, &mut values)?;
            for group in values.chunks_exact(self.group_len) {
                let step = (group[1] - group[0]) / (high - low);
                self.steps.push(step);
                self.origins.push(group[0] - step * low);
            }
        }
        Ok(())
    }
}

impl Levels {
    /// `None` for the ternary and binary types.
    fn of(rounding: Rounding) -> Option<Self> {
        let integers = |least, most, zero| Some(Self::Integers { least, most, zero });
        match rounding {
            Rounding::Uniform { zero, top } => {
                integers(-f32::from(zero), f32::from(top - zero), zero)
            }
            Rounding::Outward { zero: 0 } => integers(-127.0, 127.0, 0),
            Rounding::NonLinear => Some(Self::NonLinear),
            Rounding::Outward { .. } | Rounding::Sign => None,
        }
    }

    /// Two of the levels.
    fn sample(self) -> (f32, f32) {
        match self {
            Self::Integers { most, .. } => (0.0, most),
            Self::NonLinear => (NON_LINEAR_LEVELS[8].into(), NON_LINEAR_LEVELS[15].into()),
        }
    }

    /// Moves each position to the nearest level.
    pub fn round(self, positions: &mut [f32]) {
        match self {
            Self::Integers { least, most, .. } => {
                // Unlike `round`, this needs no newer instruction set.
                for position in positions {
                    *position = (position.max(least).min(most) + ROUNDER) - ROUNDER;
                }
            }
            Self::NonLinear => positions.iter_mut().for_each(|position| {
                let levels = NON_LINEAR_LEVELS.map(f32::from);
                let passed = levels
                    .windows(2)
                    .filter(|pair| 2.0 * *position > pair[0] + pair[1]);
                *position = levels[passed.count()];
            }),
        }
    }

    #[inline]
    pub fn code(self, level: f32) -> u8 {
        match self {
            Self::Integers { zero, .. } => (level as i8 as u8).wrapping_add(zero),
            Self::NonLinear => {
                NON_LINEAR_LEVELS.partition_point(|&known| known < level as i8) as u8
            }
        }
    }
}
