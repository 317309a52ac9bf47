//! IQ2_XXS: 256 points of eight magnitudes, with a step for each 32 weights.
//!
//! An f16 scale; for each sub-block, four indices and a word of signs and step.

use super::codebook::Codebook;
use super::fields::{pack_low_bytes, pack_signs_and_step, unpack_low_bytes, unpack_signs_and_step};
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

static CODEBOOK: Codebook = Codebook::new(&[8.0, 25.0, 43.0], members::IQ2_XXS);

pub static IQ2_XXS: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::Even,
    sub_block: 32,
    max_step: 15,
    unit: 0.125,
    scouts: &[0.033, 0.039, 0.046, 0.054],
    block_bytes: TensorType::IQ2_XXS.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    let words = bytes[2..].as_chunks_mut::<4>().0;
    for (sub_block, [indices, word]) in words.as_chunks_mut().0.iter_mut().enumerate() {
        pack_low_bytes(&block.indices[4 * sub_block..], indices);
        *word = pack_signs_and_step(block, sub_block);
    }
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    let words = bytes[2..].as_chunks::<4>().0;
    for (sub_block, [indices, word]) in words.as_chunks().0.iter().enumerate() {
        unpack_low_bytes(indices, &mut block.indices[4 * sub_block..]);
        unpack_signs_and_step(*word, sub_block, block);
    }
}
