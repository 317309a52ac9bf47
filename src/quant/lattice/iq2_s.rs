//! IQ2_S: 1024 points of eight magnitudes, with a step for each 16 weights.
//!
//! An f16 scale; the low bytes of 32 indices; 256 signs; the high two bits of each index; 16 steps
//! of four bits.

use super::codebook::Codebook;
use super::fields::{pack_high_bits, pack_low_bytes, pack_steps, unpack_indices, unpack_steps};
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

static CODEBOOK: Codebook = Codebook::new(&[8.0, 25.0, 43.0], members::IQ2_S);

pub static IQ2_S: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::Free,
    sub_block: 16,
    max_step: 15,
    unit: 0.125,
    scouts: &[0.032, 0.04, 0.05],
    block_bytes: TensorType::IQ2_S.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    pack_low_bytes(&block.indices, &mut bytes[2..34]);
    bytes[34..66].copy_from_slice(&block.signs);
    bytes[66..74].copy_from_slice(&pack_high_bits::<2>(block));
    bytes[74..].copy_from_slice(&pack_steps::<8>(block));
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    unpack_indices::<2>(&bytes[2..34], &bytes[66..74], block);
    block.signs.copy_from_slice(&bytes[34..66]);
    unpack_steps(&bytes[74..], block);
}
