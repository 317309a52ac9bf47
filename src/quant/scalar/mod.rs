//! The block types in which each weight has a code of its own.

pub mod iq4_nl;
pub mod iq4_xs;
pub mod mxfp4;
pub mod q1_0;
pub mod q2_k;
pub mod q3_k;
pub mod q4_0;
pub mod q4_1;
pub mod q4_k;
pub mod q5_0;
pub mod q5_1;
pub mod q5_k;
pub mod q6_k;
pub mod q8_0;
pub mod tq1_0;
pub mod tq2_0;

use bytemuck::Pod;
use fearless_simd::Simd;

use super::lanes::LANES;
use super::scales::{Rounding, Scales};
use super::tile::{self, Tile};
use super::{CodecError, Rows, TensorType};

/// A block as it is stored. Its fields are byte arrays, so it has no alignment or byte order.
pub trait Layout: Pod {
    const TYPE: TensorType;

    /// Fills `out`, which has room for exactly one block.
    fn decode(&self, out: &mut [f32]);
}

/// A layout that is encoded a tile at a time: scales, then codes, then packing.
pub trait Tiled: Layout {
    /// Weights that share a step.
    const GROUP_LEN: usize;
    const ROUNDING: Rounding;

    fn choose_scales<S: Simd>(simd: S, tile: Tile) -> Result<Scales, CodecError>;

    /// The block whose groups start at entry `first` of `scales`.
    fn pack(scales: &Scales, first: usize, codes: &[u8]) -> Self;
}

pub fn encode<S: Simd, B: Tiled>(simd: S, rows: Rows, out: &mut [u8]) -> Result<(), CodecError> {
    let (tile_len, block_len) = (LANES * B::GROUP_LEN, B::TYPE.block_len());
    let tile_bytes = tile_len / block_len * size_of::<B>();
    let mut codes = vec![0; tile_len];
    tile::for_each(rows, tile_len, out, tile_bytes, &mut |tile, out| {
        let scales = B::choose_scales(simd, tile)?;
        scales.choose_codes(simd, tile.values, B::ROUNDING, &mut codes);
        pack_tile::<B>(&scales, &codes, out);
        Ok(())
    })
}

fn pack_tile<B: Tiled>(scales: &Scales, codes: &[u8], out: &mut [u8]) {
    let block_len = B::TYPE.block_len();
    let blocks = bytemuck::cast_slice_mut::<u8, B>(out).iter_mut();
    for (index, (block, codes)) in blocks.zip(codes.chunks_exact(block_len)).enumerate() {
        *block = B::pack(scales, index * block_len / B::GROUP_LEN, codes);
    }
}

pub fn decode<S: Simd, B: Layout>(_: S, bytes: &[u8], out: &mut [f32]) {
    decode_blocks::<B>(bytemuck::cast_slice(bytes), out);
}

/// Apart from `decode` so that all instruction sets share one copy.
fn decode_blocks<B: Layout>(blocks: &[B], out: &mut [f32]) {
    const { assert!(size_of::<B>() == B::TYPE.block_bytes()) };
    for (block, out) in blocks.iter().zip(out.chunks_exact_mut(B::TYPE.block_len())) {
        block.decode(out);
    }
}

/// Writes `value(group, code)` for each code, in groups of `N`.
#[inline(always)]
fn expand<const N: usize>(codes: &[u8], out: &mut [f32], value: impl Fn(usize, u8) -> f32) {
    let groups = codes
        .as_chunks::<N>()
        .0
        .iter()
        .zip(out.as_chunks_mut::<N>().0);
    for (group, (codes, out)) in groups.enumerate() {
        for i in 0..N {
            out[i] = value(group, codes[i]);
        }
    }
}

/// The level of `code` when the code `zero` stands for 0.
#[inline(always)]
fn level(code: u8, zero: i32) -> f32 {
    (i32::from(code) - zero) as f32
}
