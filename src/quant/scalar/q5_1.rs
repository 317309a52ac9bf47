//! Q5_1: 32 weights, each `scale * code + min` with a 5-bit code.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Tiled, expand};
use crate::quant::TensorType;
use crate::quant::bits::{pack, pack_bits, unpack, unpack_bits};
use crate::quant::codes::Rounding;
use crate::quant::float::from_f16;
use crate::quant::recipe::{Method, Recipe};
use crate::quant::scales::Scales;
use crate::quant::search::affine::Search;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    min: [u8; 2],
    high_bits: [u8; 4],
    low_bits: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q5_1;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 32];
        unpack::<4, 16>(&self.low_bits, 0, &mut codes);
        unpack_bits(&self.high_bits, 4, &mut codes);
        let (scale, min) = (from_f16(self.scale), from_f16(self.min));
        expand::<32>(&codes, out, |_, code| scale * f32::from(code) + min);
    }
}

impl Tiled for Block {
    const RECIPE: Recipe = Recipe {
        group_len: 32,
        rounding: Rounding::Uniform { zero: 0, top: 31 },
        plain: Method::Range,
        weighted: Some(Method::Affine(Search {
            emphasis: 0.2,
            overhangs: &[
                [-1.0, -0.8],
                [-0.9, 0.1],
                [-0.8, -1.1],
                [-0.2, 0.2],
                [-0.1, -0.7],
                [-0.1, -0.1],
                [-0.1, 0.6],
                [0.2, -1.15],
                [0.2, -0.1],
                [0.2, 0.3],
                [0.5, -0.1],
            ],
            nesting: None,
        })),
    };

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            min: scales.min[first],
            high_bits: pack_bits(codes, 4),
            low_bits: pack::<4, 16, _>(codes, 0),
        }
    }
}
