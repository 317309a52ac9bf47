//! IQ2_XS: 512 points of eight magnitudes, with a step for each 16 weights.
//!
//! An f16 scale; 32 times nine bits of index and seven of signs; 16 steps of four bits.

use super::codebook::Codebook;
use super::fields::{even_signs, pack_steps, unpack_steps};
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

static CODEBOOK: Codebook = Codebook::new(&[8.0, 25.0, 43.0], members::IQ2_XS);

pub static IQ2_XS: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::Even,
    sub_block: 16,
    max_step: 15,
    unit: 0.125,
    scouts: &[0.031, 0.037, 0.044, 0.053],
    block_bytes: TensorType::IQ2_XS.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    for (at, word) in bytes[2..66].as_chunks_mut().0.iter_mut().enumerate() {
        *word = (block.indices[at] | u16::from(block.signs[at]) << 9).to_le_bytes();
    }
    bytes[66..].copy_from_slice(&pack_steps::<8>(block));
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    for (at, &word) in bytes[2..66].as_chunks().0.iter().enumerate() {
        let word = u16::from_le_bytes(word);
        block.indices[at] = word & 0x1ff;
        block.signs[at] = even_signs((word >> 9) as u8);
    }
    unpack_steps(&bytes[66..], block);
}
