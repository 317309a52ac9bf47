//! IQ4_XS: 256 weights in groups of 32, each `scale * (group_scale - 32)` times one of IQ4_NL's
//! levels, with a 6-bit group scale.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand, level};
use crate::quant::bits::{pack, unpack};
use crate::quant::float::from_f16;
use crate::quant::grid::{NON_LINEAR_LEVELS, NonLinear};
use crate::quant::scales::{Rounding, Scales};
use crate::quant::search::symmetric::{self, Search};
use crate::quant::search::{Nesting, Searches};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType};

const SEARCHES: Searches<Search> = Searches {
    plain: Search {
        emphasis: 1.0,
        landings: &[-134.0, -128.0, -122.0, -110.0, 108.0, 114.0, 122.0],
        nesting: Some(Nesting {
            groups: 8,
            least: -32.0,
            most: 31.0,
            extremes: &[-32.0, -31.0],
        }),
    },
    weighted: Search {
        emphasis: 0.1,
        landings: &[
            -152.0, -140.0, -130.0, -122.5, -112.0, -102.0, 93.0, 110.0, 118.0, 127.0,
        ],
        nesting: Some(Nesting {
            groups: 8,
            least: -32.0,
            most: 31.0,
            extremes: &[-32.0, -31.0, -30.0, -29.0],
        }),
    },
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    group_high_bits: [u8; 2],
    group_low_bits: [u8; 4],
    codes: [u8; 128],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::IQ4_XS;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let (mut codes, mut groups) = ([0; 256], [0; 8]);
        unpack::<4, 16>(&self.codes, 0, &mut codes);
        unpack::<4, 1>(&self.group_low_bits, 0, &mut groups);
        unpack::<2, 1>(&self.group_high_bits, 4, &mut groups);
        let scale = from_f16(self.scale);
        expand::<32>(&codes, out, |group, code| {
            scale * level(groups[group], 32) * f32::from(NON_LINEAR_LEVELS[usize::from(code)])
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
        let groups = &scales.group_scale[first..];
        Self {
            scale: scales.scale[first],
            group_high_bits: pack::<2, 1, _>(groups, 4),
            group_low_bits: pack::<4, 1, _>(groups, 0),
            codes: pack::<4, 16, _>(codes, 0),
        }
    }
}
