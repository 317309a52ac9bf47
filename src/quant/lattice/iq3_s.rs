//! IQ3_S: 512 points of four magnitudes, with a step for each 32 weights.
//!
//! An f16 scale; the low bytes of 64 indices; the high bit of each; 256 signs; 8 steps of four bits.

use super::codebook::Codebook;
use super::fields::{pack_high_bits, pack_low_bytes, pack_steps, unpack_indices, unpack_steps};
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

static CODEBOOK: Codebook =
    Codebook::new(&[1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0], members::IQ3_S);

pub static IQ3_S: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::Free,
    sub_block: 32,
    max_step: 15,
    unit: 1.0,
    scouts: &[0.124, 0.14, 0.158, 0.178],
    block_bytes: TensorType::IQ3_S.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    pack_low_bytes(&block.indices, &mut bytes[2..66]);
    bytes[66..74].copy_from_slice(&pack_high_bits::<1>(block));
    bytes[74..106].copy_from_slice(&block.signs);
    bytes[106..].copy_from_slice(&pack_steps::<4>(block));
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    unpack_indices::<1>(&bytes[2..66], &bytes[66..74], block);
    block.signs.copy_from_slice(&bytes[74..106]);
    unpack_steps(&bytes[106..], block);
}
