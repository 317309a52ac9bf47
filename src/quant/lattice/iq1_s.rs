//! IQ1_S: 2048 points of eight coordinates, with a step and a shift for each 32 weights.
//!
//! An f16 scale; the low bytes of 32 indices; for each sub-block, 16 bits: four times the high three
//! bits of an index, three bits of step, and the shift.

use super::codebook::Codebook;
use super::fields::pack_low_bytes;
use super::format::{Block, Format, Signs};
use super::members;
use crate::quant::TensorType;

pub static CODEBOOK: Codebook = Codebook::new(&[-1.0, 0.0, 1.0], members::IQ1);

pub static IQ1_S: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::ShiftBySubBlock,
    sub_block: 32,
    max_step: 7,
    unit: 1.0,
    scouts: &[1.15],
    block_bytes: TensorType::IQ1_S.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&block.scale);
    pack_low_bytes(&block.indices, &mut bytes[2..34]);
    for (sub_block, word) in bytes[34..].as_chunks_mut().0.iter_mut().enumerate() {
        let top = u16::from(block.signs[4 * sub_block] << 3 | block.steps[sub_block]);
        let indices = block.indices[4 * sub_block..][..4].iter().rev();
        *word = indices
            .fold(top, |word, index| word << 3 | index >> 8)
            .to_le_bytes();
    }
}

fn unpack(bytes: &[u8], block: &mut Block) {
    block.scale = [bytes[0], bytes[1]];
    for (sub_block, &word) in bytes[34..].as_chunks().0.iter().enumerate() {
        let word = u16::from_le_bytes(word);
        block.steps[sub_block] = (word >> 12 & 7) as u8;
        for place in 0..4 {
            let at = 4 * sub_block + place;
            block.indices[at] = u16::from(bytes[2 + at]) | (word >> (3 * place) & 7) << 8;
            block.signs[at] = (word >> 15) as u8;
        }
    }
}
