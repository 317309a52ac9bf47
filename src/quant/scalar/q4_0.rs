//! Q4_0: 32 weights, each `scale * (code - 8)` with a 4-bit code.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Tiled, expand, level};
use crate::quant::TensorType;
use crate::quant::bits::{pack, unpack};
use crate::quant::codes::Rounding;
use crate::quant::float::from_f16;
use crate::quant::recipe::{Method, Recipe};
use crate::quant::scales::Scales;
use crate::quant::search::symmetric::Search;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    codes: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q4_0;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 32];
        unpack::<4, 16>(&self.codes, 0, &mut codes);
        let scale = from_f16(self.scale);
        expand::<32>(&codes, out, |_, code| scale * level(code, 8));
    }
}

impl Tiled for Block {
    const RECIPE: Recipe = Recipe {
        group_len: 32,
        rounding: Rounding::Uniform { zero: 8, top: 15 },
        plain: Method::SignedExtreme,
        weighted: Some(Method::Symmetric(Search {
            emphasis: 0.2,
            landings: &[
                -10.5, -9.6, -8.8, -8.6, -8.4, -8.1, -7.95, -7.8, -7.45, -7.15, -6.85, -6.5, -6.1,
                8.0, 8.8,
            ],
            nesting: None,
        })),
    };

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            codes: pack::<4, 16, _>(codes, 0),
        }
    }
}
