//! IQ3_XXS: 256 points of four magnitudes, with a step for each 32 weights.
//!
//! An f16 scale; 64 indices; for each sub-block, a word of signs and step.

use super::codebook::Codebook;
use super::fields::{pack_low_bytes, pack_signs_and_step, unpack_low_bytes, unpack_signs_and_step};
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

static CODEBOOK: Codebook = Codebook::new(
    &[4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0],
    members::IQ3_XXS,
);

pub static IQ3_XXS: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::Even,
    sub_block: 32,
    max_step: 15,
    unit: 0.25,
    scouts: &[0.027, 0.0305, 0.0345, 0.039, 0.044],
    block_bytes: TensorType::IQ3_XXS.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    pack_low_bytes(&block.indices, &mut bytes[2..66]);
    for (sub_block, word) in bytes[66..].as_chunks_mut().0.iter_mut().enumerate() {
        *word = pack_signs_and_step(block, sub_block);
    }
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    unpack_low_bytes(&bytes[2..66], &mut block.indices);
    for (sub_block, &word) in bytes[66..].as_chunks().0.iter().enumerate() {
        unpack_signs_and_step(word, sub_block, block);
    }
}
