//! Q1_0: 128 weights, each `scale` or `-scale` as its bit is set or clear.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand};
use crate::quant::bits::{pack_bits, unpack_bits};
use crate::quant::float::from_f16;
use crate::quant::scales::{Rounding, Scales};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType, extremes};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    signs: [u8; 16],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q1_0;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let mut codes = [0; 128];
        unpack_bits(&self.signs, 0, &mut codes);
        let scale = from_f16(self.scale);
        expand::<128>(
            &codes,
            out,
            |_, code| if code == 1 { scale } else { -scale },
        );
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 128;
    const ROUNDING: Rounding = Rounding::Sign;

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        extremes::mean_magnitude(simd, tiles, out)
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            signs: pack_bits(codes, 0),
        }
    }
}
