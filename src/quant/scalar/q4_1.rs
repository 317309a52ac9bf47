//! Q4_1: 32 weights, each `scale * code + min` with a 4-bit code.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand};
use crate::quant::bits::{pack, unpack};
use crate::quant::float::from_f16;
use crate::quant::scales::{Rounding, Scales};
use crate::quant::search::affine::{self, Search};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType, extremes};

/// Used with an importance matrix only.
const SEARCH: Search = Search {
    top: 15.0,
    emphasis: 0.25,
    overhangs: &[
        [-0.9, -1.0],
        [-0.8, -0.15],
        [-0.8, 0.2],
        [-0.1, -0.1],
        [-0.1, 0.2],
        [-0.1, 0.5],
        [0.1, -0.9],
        [0.2, 0.2],
        [0.2, 1.1],
        [0.25, -0.1],
        [0.65, -0.1],
        [0.8, 0.5],
    ],
    nesting: None,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    min: [u8; 2],
    codes: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q4_1;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 32];
        unpack::<4, 16>(&self.codes, 0, &mut codes);
        let (scale, min) = (from_f16(self.scale), from_f16(self.min));
        expand::<32>(&codes, out, |_, code| scale * f32::from(code) + min);
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 32;
    const ROUNDING: Rounding = Rounding::Uniform { zero: 0, top: 15 };

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        match tiles.importance {
            None => extremes::range(simd, tiles, 15.0, out),
            Some(_) => affine::choose_scales::<S, 32>(simd, tiles, &SEARCH, out),
        }
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            min: scales.min[first],
            codes: pack::<4, 16, _>(codes, 0),
        }
    }
}
