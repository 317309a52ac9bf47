//! Q5_K: 256 weights in groups of 32, each `scale * group_scale * code - min * group_min`
//! with a 5-bit code.

use bytemuck::{Pod, Zeroable};

use super::k_header::Header;
use super::{Layout, Tiled};
use crate::quant::TensorType;
use crate::quant::bits::{pack, unpack};
use crate::quant::codes::Rounding;
use crate::quant::recipe::{Method, Recipe};
use crate::quant::scales::Scales;
use crate::quant::search::Nesting;
use crate::quant::search::affine::Search;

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
    const RECIPE: Recipe = Recipe {
        group_len: 32,
        rounding: Rounding::Uniform { zero: 0, top: 31 },
        plain: Method::Affine(Search {
            emphasis: 0.25,
            overhangs: &[
                [-0.9, 0.1],
                [-0.3, 0.2],
                [0.0, 0.0],
                [0.1, -0.9],
                [0.3, -0.2],
            ],
            nesting: Some(Nesting::new(8, 0..=63, &[63.0, 62.0])),
        }),
        weighted: Some(Method::Affine(Search {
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
            nesting: Some(Nesting::new(8, 0..=63, &[63.0, 62.0, 61.0, 60.0])),
        })),
    };

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            header: Header::pack(scales, first),
            high_bits: pack::<1, 32, _>(codes, 4),
            low_bits: pack::<4, 32, _>(codes, 0),
        }
    }
}
