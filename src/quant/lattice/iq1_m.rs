//! IQ1_M: the points of IQ1_S, with a step for each 16 weights and a shift for each eight.
//!
//! The low bytes of 32 indices; for each, four bits: its high three, and the shift; four times 16
//! bits: four steps of three bits, and four bits of the f16 scale.

use super::fields::pack_low_bytes;
use super::format::{Block, Format, Signs};
use super::iq1_s::CODEBOOK;
use crate::quant::{TensorType, bits};

pub static IQ1_M: Format = Format {
    codebook: &CODEBOOK,
    signs: Signs::ShiftByPoint,
    sub_block: 16,
    max_step: 7,
    unit: 1.0,
    scouts: &[0.95, 1.2, 1.5],
    block_bytes: TensorType::IQ1_M.block_bytes(),
    pack,
    unpack,
};

fn pack(block: &Block, bytes: &mut [u8]) {
    pack_low_bytes(&block.indices, &mut bytes[..32]);
    let nibbles: [u8; 32] =
        std::array::from_fn(|at| (block.indices[at] >> 8) as u8 | block.signs[at] << 3);
    bytes[32..48].copy_from_slice(&bits::pack::<4, 1, 16>(&nibbles, 0));
    for (at, word) in bytes[48..].as_chunks_mut().0.iter_mut().enumerate() {
        let top = u16::from_le_bytes(block.scale) >> (4 * at) & 15;
        let steps = block.steps[4 * at..][..4].iter().rev();
        *word = steps
            .fold(top, |word, &step| word << 3 | u16::from(step))
            .to_le_bytes();
    }
}

fn unpack(bytes: &[u8], block: &mut Block) {
    let mut nibbles = [0; 32];
    bits::unpack::<4, 1>(&bytes[32..48], 0, &mut nibbles);
    for (at, nibble) in nibbles.into_iter().enumerate() {
        block.indices[at] = u16::from_le_bytes([bytes[at], nibble & 7]);
        block.signs[at] = nibble >> 3;
    }
    let mut scale = 0;
    for (at, &word) in bytes[48..].as_chunks().0.iter().enumerate() {
        let word = u16::from_le_bytes(word);
        scale |= word >> 12 << (4 * at);
        for place in 0..4 {
            block.steps[4 * at + place] = (word >> (3 * place) & 7) as u8;
        }
    }
    block.scale = scale.to_le_bytes();
}
