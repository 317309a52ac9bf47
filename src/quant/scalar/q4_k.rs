//! Q4_K: 256 weights in groups of 32, each `scale * group_scale * code - min * group_min`
//! with a 4-bit code.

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
    const RECIPE: Recipe = Recipe {
        group_len: 32,
        rounding: Rounding::Uniform { zero: 0, top: 15 },
        plain: Method::Affine(Search {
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
            nesting: Some(Nesting::new(8, 0..=63, &[63.0, 62.0])),
        }),
        weighted: Some(Method::Affine(Search {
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
            nesting: Some(Nesting::new(8, 0..=63, &[63.0, 62.0, 61.0, 60.0])),
        })),
    };

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            header: Header::pack(scales, first),
            codes: pack::<4, 32, _>(codes, 0),
        }
    }
}
