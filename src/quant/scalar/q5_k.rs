//! Q5_K: 256 weights in groups of 32, each `scale * group_scale * code - min * group_min`
//! with a 5-bit code.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::q4_k::Header;
use super::{Layout, Tiled};
use crate::quant::bits::{pack, unpack};
use crate::quant::scales::{Rounding, Scales};
use crate::quant::search::affine::{self, Search};
use crate::quant::search::{Nesting, Searches};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType};

const SEARCHES: Searches<Search> = Searches {
    plain: Search {
        top: 31.0,
        emphasis: 0.25,
        overhangs: &[
            [-0.9, 0.1],
            [-0.3, 0.2],
            [0.0, 0.0],
            [0.1, -0.9],
            [0.3, -0.2],
        ],
        nesting: Some(Nesting {
            groups: 8,
            least: 0.0,
            most: 63.0,
            extremes: &[63.0, 62.0],
        }),
    },
    weighted: Search {
        top: 31.0,
        emphasis: 0.12,
        overhangs: &[
            [-1.0, -1.0],
            [-0.7, 0.2],
            [-0.4, -1.0],
            [-0.1, -0.1],
            [-0.1, 0.25],
            [0.2, -1.0],
            [0.2, 0.5],
            [0.25, 0.1],
            [0.3, -0.4],
        ],
        nesting: Some(Nesting {
            groups: 8,
            least: 0.0,
            most: 63.0,
            extremes: &[63.0, 62.0, 61.0, 60.0],
        }),
    },
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    header: Header,
    high_bits: [u8; 32],
    low_bits: [u8; 128],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q5_K;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 256];
        unpack::<4, 32>(&self.low_bits, 0, &mut codes);
        unpack::<1, 32>(&self.high_bits, 4, &mut codes);
        self.header.expand(&codes, out);
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 32;
    const ROUNDING: Rounding = Rounding::Uniform { zero: 0, top: 31 };

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        affine::choose_scales::<S, 32>(simd, tiles, SEARCHES.for_tiles(tiles), out)
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            header: Header::pack(scales, first),
            high_bits: pack::<1, 32, _>(codes, 4),
            low_bits: pack::<4, 32, _>(codes, 0),
        }
    }
}
