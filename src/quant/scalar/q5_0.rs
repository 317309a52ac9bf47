//! Q5_0: 32 weights, each `scale * (code - 16)` with a 5-bit code.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Tiled, expand, level};
use crate::quant::TensorType;
use crate::quant::bits::{pack, pack_bits, unpack, unpack_bits};
use crate::quant::codes::Rounding;
use crate::quant::float::from_f16;
use crate::quant::recipe::{Method, Recipe};
use crate::quant::scales::Scales;
use crate::quant::search::symmetric::Search;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    high_bits: [u8; 4],
    low_bits: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q5_0;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 32];
        unpack::<4, 16>(&self.low_bits, 0, &mut codes);
        unpack_bits(&self.high_bits, 4, &mut codes);
        let scale = from_f16(self.scale);
        expand::<32>(&codes, out, |_, code| scale * level(code, 16));
    }
}

impl Tiled for Block {
    const RECIPE: Recipe = Recipe {
        group_len: 32,
        rounding: Rounding::Uniform { zero: 16, top: 31 },
        plain: Method::SignedExtreme,
        weighted: Some(Method::Symmetric(Search {
            emphasis: 0.2,
            landings: &[
                -17.3, -16.9, -16.6, -16.35, -16.15, -15.9, -15.7, -15.35, -15.05, -14.6, -14.1,
                -13.0,
            ],
            nesting: None,
        })),
    };

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            high_bits: pack_bits(codes, 4),
            low_bits: pack::<4, 16, _>(codes, 0),
        }
    }
}
