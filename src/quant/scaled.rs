//! Encoding in two steps, for a caller that chooses the codes itself once the scales are fixed.

use fearless_simd::{Level, Simd};

use super::dispatch::{self, with_simd};
use super::grid::NON_LINEAR_LEVELS;
use super::lanes::LANES;
use super::scalar::{self, Tiled};
use super::scales::{Rounding, Scales};
use super::{CodecError, Rows, TensorType, tile};

/// Rows whose scales are chosen. A weight will be `origin + step * level`, with its group's
/// origin and step.
pub struct ScaledRows {
    pub group_len: usize,
    pub origins: Vec<f32>,
    pub steps: Vec<f32>,
    pub levels: Levels,
    scales: Vec<Scales>,
    pack: fn(&[Scales], &[u8], &mut [u8]),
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

type Scaler<S> = fn(S, Rows) -> Result<ScaledRows, CodecError>;

fn scaler<S: Simd>(_: S, ty: TensorType) -> Option<Scaler<S>> {
    use TensorType::*;
    Some(match ty {
        Q4_0 => scale::<S, scalar::q4_0::Block>,
        Q4_1 => scale::<S, scalar::q4_1::Block>,
        Q5_0 => scale::<S, scalar::q5_0::Block>,
        Q5_1 => scale::<S, scalar::q5_1::Block>,
        Q8_0 => scale::<S, scalar::q8_0::Block>,
        Q2_K => scale::<S, scalar::q2_k::Block>,
        Q3_K => scale::<S, scalar::q3_k::Block>,
        Q4_K => scale::<S, scalar::q4_k::Block>,
        Q5_K => scale::<S, scalar::q5_k::Block>,
        Q6_K => scale::<S, scalar::q6_k::Block>,
        IQ4_NL => scale::<S, scalar::iq4_nl::Block>,
        IQ4_XS => scale::<S, scalar::iq4_xs::Block>,
        _ => return None,
    })
}

fn scale<S: Simd, B: Tiled>(simd: S, rows: Rows) -> Result<ScaledRows, CodecError> {
    let (tile_len, mut scales) = (LANES * B::GROUP_LEN, Vec::new());
    tile::for_each_batch(rows, tile_len, &mut |tiles, _| {
        let done = scales.len();
        scales.resize(done + tiles.values.len() / tile_len, Scales::default());
        B::choose_scales(simd, tiles, &mut scales[done..])
    })?;
    let mut scaled = ScaledRows {
        group_len: B::GROUP_LEN,
        origins: Vec::new(),
        steps: Vec::new(),
        levels: Levels::of(B::ROUNDING),
        scales,
        pack: scalar::pack_blocks::<B>,
    };
    scaled.read_back_grids(B::TYPE, rows.values.len())?;
    Ok(scaled)
}

impl ScaledRows {
    /// True of the legacy types, the K-quants and IQ4.
    pub fn supports(ty: TensorType) -> bool {
        with_simd!(dispatch::level(), simd => scaler(simd, ty).is_some())
    }

    /// The scales that `encode` would choose.
    pub fn new(ty: TensorType, values: &[f32], importance: &[f32]) -> Result<Self, CodecError> {
        let rows = Rows {
            values,
            row_len: importance.len(),
            importance: Some(importance),
        };
        let scaled = with_simd!(dispatch::level(), simd => {
            scaler(simd, ty).ok_or(CodecError::Unsupported)?(simd, rows)
        });
        scaled.map_err(|error| super::with_true_cause(error, values))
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
    fn of(rounding: Rounding) -> Self {
        let integers = |least, most, zero| Self::Integers { least, most, zero };
        match rounding {
            Rounding::Uniform { zero, top } => {
                integers(-f32::from(zero), f32::from(top - zero), zero)
            }
            Rounding::Outward { zero: 0 } => integers(-127.0, 127.0, 0),
            Rounding::NonLinear => Self::NonLinear,
            Rounding::Outward { .. } | Rounding::Sign => unreachable!("these have no scaler"),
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
        // A sum this large has no fraction. Unlike `round`, it needs no newer instruction set.
        const WHOLE: f32 = 12_582_912.0;
        match self {
            Self::Integers { least, most, .. } => {
                (positions.iter_mut()).for_each(|p| *p = (p.max(least).min(most) + WHOLE) - WHOLE);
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
