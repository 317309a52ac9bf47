//! IQ4_NL: 32 weights, each `scale` times one of 16 unevenly spaced levels.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand};
use crate::quant::bits::{pack, unpack};
use crate::quant::float::from_f16;
use crate::quant::grid::{NON_LINEAR_LEVELS, NonLinear};
use crate::quant::scales::{Rounding, Scales};
use crate::quant::search::Searches;
use crate::quant::search::symmetric::{self, Search};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType};

const SEARCHES: Searches<Search> = Searches {
    plain: Search {
        emphasis: 1.0,
        landings: &[-134.0, -128.0, -122.0, -110.0, 108.0, 114.0, 122.0],
        nesting: None,
    },
    weighted: Search {
        emphasis: 0.15,
        landings: &[
            -152.0, -140.0, -130.0, -122.5, -112.0, -102.0, 93.0, 110.0, 118.0, 127.0,
        ],
        nesting: None,
    },
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    codes: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::IQ4_NL;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 32];
        unpack::<4, 16>(&self.codes, 0, &mut codes);
        let scale = from_f16(self.scale);
        expand::<32>(&codes, out, |_, code| {
            scale * f32::from(NON_LINEAR_LEVELS[usize::from(code)])
        });
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 32;
    const ROUNDING: Rounding = Rounding::NonLinear;

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        symmetric::choose_scales::<S, 32>(simd, tiles, NonLinear, SEARCHES.for_tiles(tiles), out)
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            codes: pack::<4, 16, _>(codes, 0),
        }
    }
}
