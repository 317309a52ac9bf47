//! Q8_0: 32 weights, each `scale * code` with a signed 8-bit code.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;

use super::{Layout, Tiled, expand};
use crate::quant::float::from_f16;
use crate::quant::scales::{Rounding, Scales};
use crate::quant::tile::Tiles;
use crate::quant::{CodecError, TensorType, extremes};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    scale: [u8; 2],
    codes: [u8; 32],
}

impl Layout for Block {
    const TYPE: TensorType = TensorType::Q8_0;

    #[inline]
    fn decode(&self, out: &mut [f32]) {
        let scale = from_f16(self.scale);
        expand::<32>(&self.codes, out, |_, code| scale * f32::from(code as i8));
    }
}

impl Tiled for Block {
    const GROUP_LEN: usize = 32;
    const ROUNDING: Rounding = Rounding::Outward { zero: 0 };

    fn choose_scales<S: Simd>(simd: S, tiles: Tiles, out: &mut [Scales]) -> Result<(), CodecError> {
        extremes::absolute(simd, tiles, 127.0, out)
    }

    #[inline]
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self {
        Self {
            scale: scales.scale[first],
            codes: codes.as_chunks().0[0],
        }
    }
}
