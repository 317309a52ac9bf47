//! What the codebook types have in common: a block's fields before packing, and their meaning.

use super::codebook::Codebook;
use crate::quant::float::from_f16;

pub const BLOCK: usize = 256;
/// How far a point is shifted, up or down, in the types that do so.
pub const SHIFT: f32 = 0.125;

/// A weight is `scale * unit * (2 * step + 1) * coordinate`, with a sign or a shift.
pub struct Format {
    pub codebook: &'static Codebook,
    pub signs: Signs,
    /// Weights that share a step: 16 or 32.
    pub sub_block: usize,
    pub max_step: u8,
    pub unit: f32,
    /// The scales that the encoder tries first, as multiples of a sub-block's root mean square.
    pub scouts: &'static [f32],
    pub block_bytes: usize,
    pub pack: fn(&Block, &mut [u8]),
    pub unpack: fn(&[u8], &mut Block),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signs {
    /// Each weight has a sign.
    Free,
    /// Of eight weights an even number are negative, so seven signs are stored.
    Even,
    /// Points have signs of their own. Each eight weights are shifted up or down.
    ShiftByPoint,
    /// The same, but a whole sub-block is shifted one way.
    ShiftBySubBlock,
}

impl Signs {
    #[inline]
    pub fn are_shifts(self) -> bool {
        matches!(self, Self::ShiftByPoint | Self::ShiftBySubBlock)
    }
}

#[derive(Clone)]
pub struct Block {
    /// An f16.
    pub scale: [u8; 2],
    /// One for each sub-block.
    pub steps: [u8; BLOCK / 16],
    /// One index into the codebook for each point.
    pub indices: [u16; BLOCK / 4],
    /// For each eight weights, a bit for each that is negative, or 1 if they are shifted down.
    pub signs: [u8; BLOCK / 8],
}

impl Block {
    pub const ZERO: Self = Self {
        scale: [0; 2],
        steps: [0; _],
        indices: [0; _],
        signs: [0; _],
    };
}

impl Format {
    /// The sub-block that holds weight `at`.
    #[inline]
    pub fn sub_block_of(&self, at: usize) -> usize {
        at >> self.sub_block.trailing_zeros()
    }

    pub fn decode(&self, bytes: &[u8], out: &mut [f32]) {
        let points = self.codebook.points();
        let mut block = Block::ZERO;
        let blocks = bytes.chunks_exact(self.block_bytes);
        for (bytes, out) in blocks.zip(out.as_chunks_mut::<BLOCK>().0) {
            (self.unpack)(bytes, &mut block);
            let unit = from_f16(block.scale) * self.unit;
            for (eight, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let point = |at: usize| &points[usize::from(block.indices[at])];
                let mut levels;
                if self.codebook.dimension() == 8 {
                    levels = *point(eight);
                } else {
                    levels = *point(2 * eight);
                    levels[4..].copy_from_slice(&point(2 * eight + 1)[..4]);
                }
                let step = block.steps[self.sub_block_of(8 * eight)];
                let scale = unit * f32::from(2 * step + 1);
                let signs = usize::from(block.signs[eight]);
                if self.signs.are_shifts() {
                    *out = levels.map(|level| scale * (level + [SHIFT, -SHIFT][signs]));
                } else {
                    *out = std::array::from_fn(|i| scale * levels[i] * SIGN_FACTORS[signs][i]);
                }
            }
        }
    }
}

/// For each byte of signs, 1 or -1 for each bit.
static SIGN_FACTORS: [[f32; 8]; 256] = {
    let mut factors = [[1.0; 8]; 256];
    let mut at = 0;
    while at < 256 * 8 {
        if (at / 8) >> (at % 8) & 1 == 1 {
            factors[at / 8][at % 8] = -1.0;
        }
        at += 1;
    }
    factors
};
