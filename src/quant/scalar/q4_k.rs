//! Q4_K: 256 weights in groups of 32, each `scale * group_scale * code - min * group_min`
//! with a 4-bit code.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand};
use crate::quant::bits::{pack, unpack};
use crate::quant::float::from_f16;
use crate::quant::lanes::LANES;
use crate::quant::scales::{Rounding, Scales};
use crate::quant::search::affine::{self, Search};
use crate::quant::search::{Nesting, Searches};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType};

const SEARCHES: Searches<Search> = Searches {
    plain: Search {
        top: 15.0,
        emphasis: 0.25,
        overhangs: &[
            [-0.2, 0.2],
            [-0.05, -0.8],
            [0.0, 0.55],
            [0.1, 0.2],
            [0.2, -1.0],
            [0.2, 0.0],
            [0.4, -0.1],
        ],
        nesting: Some(Nesting {
            groups: 8,
            least: 0.0,
            most: 63.0,
            extremes: &[63.0, 62.0],
        }),
    },
    weighted: Search {
        top: 15.0,
        emphasis: 0.12,
        overhangs: &[
            [-0.85, -1.0],
            [-0.7, 0.3],
            [-0.2, 0.45],
            [-0.1, -0.75],
            [-0.1, -0.1],
            [0.1, 0.5],
            [0.2, -1.1],
            [0.2, 0.2],
            [0.25, -0.1],
            [0.5, 0.2],
            [0.6, -0.1],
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
    codes: [u8; 128],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q4_K;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 256];
        unpack::<4, 32>(&self.codes, 0, &mut codes);
        self.header.expand(&codes, out);
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 32;
    const ROUNDING: Rounding = Rounding::Uniform { zero: 0, top: 15 };

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        affine::choose_scales::<S, 32>(simd, tiles, SEARCHES.for_tiles(tiles), out)
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            header: Header::pack(scales, first),
            codes: pack::<4, 32, _>(codes, 0),
        }
    }
}

/// The scales of a block, which Q5_K stores in the same way. Those of a group have 6 bits each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    scale: [u8; 2],
    min: [u8; 2],
    /// The scales of groups 0 to 3, under the top two bits of those of groups 4 to 7.
    early_scales: [u8; 4],
    /// Their minimums, in the same way.
    early_mins: [u8; 4],
    /// The low four bits of the scales of groups 4 to 7, under those of their minimums.
    late_nibbles: [u8; 4],
}

impl Header {
    #[inline]
    pub fn pack(scales: &Scales, first: usize) -> Self {
        // Four groups in each word.
        let halves = |groups: &[u8; LANES]| -> [u32; 2] {
            let words = groups[first..][..8].as_chunks().0;
            [u32::from_le_bytes(words[0]), u32::from_le_bytes(words[1])]
        };
        let (steps, mins) = (halves(&scales.group_scale), halves(&scales.group_min));
        let early = |[early, late]: [u32; 2]| (early | (late & 0x3030_3030) << 2).to_le_bytes();
        Self {
            scale: scales.scale[first],
            min: scales.min[first],
            early_scales: early(steps),
            early_mins: early(mins),
            late_nibbles: (steps[1] & 0x0f0f_0f0f | (mins[1] & 0x0f0f_0f0f) << 4).to_le_bytes(),
        }
    }

    #[inline]
    pub fn expand(&self, codes: &[u8; 256], out: &mut [f32]) {
        let groups = |unit, early: [u8; 4], shift: u8| -> [f32; 8] {
            let unit = from_f16(unit);
            from_fn(|group| {
                unit * f32::from(match group.checked_sub(4) {
                    None => early[group] & 63,
                    Some(i) => self.late_nibbles[i] >> shift & 15 | early[i] >> 6 << 4,
                })
            })
        };
        let steps = groups(self.scale, self.early_scales, 0);
        let mins = groups(self.min, self.early_mins, 4);
        expand::<32>(codes, out, |group, code| {
            steps[group] * f32::from(code) - mins[group]
        });
    }
}
