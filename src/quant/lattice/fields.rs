//! Ways of packing fields that several of the layouts use.

use super::format::Block;
use crate::quant::bits;

/// The `BITS` above the low byte of each index.
pub fn pack_high_bits<const BITS: usize>(block: &Block) -> [u8; 8] {
    bits::pack::<BITS, 1, 8>(&block.indices.map(|index| (index >> 8) as u8), 0)
}

pub fn unpack_indices<const BITS: usize>(low: &[u8], high: &[u8], block: &mut Block) {
    let mut high_bytes = [0; 64];
    bits::unpack::<BITS, 1>(high, 0, &mut high_bytes);
    for ((index, &low), high) in block.indices.iter_mut().zip(low).zip(high_bytes) {
        *index = u16::from_le_bytes([low, high]);
    }
}

pub fn pack_low_bytes(indices: &[u16], bytes: &mut [u8]) {
    for (byte, &index) in bytes.iter_mut().zip(indices) {
        *byte = index as u8;
    }
}

pub fn unpack_low_bytes(bytes: &[u8], indices: &mut [u16]) {
    for (index, &byte) in indices.iter_mut().zip(bytes) {
        *index = byte.into();
    }
}

pub fn pack_steps<const LEN: usize>(block: &Block) -> [u8; LEN] {
    bits::pack::<4, 1, LEN>(&block.steps, 0)
}

pub fn unpack_steps(bytes: &[u8], block: &mut Block) {
    block.steps = [0; _];
    bits::unpack::<4, 1>(bytes, 0, &mut block.steps);
}

/// Adds to the low seven of `bits` the sign that makes the count even.
pub fn even_signs(bits: u8) -> u8 {
    let seven = bits & 0x7f;
    seven | (seven.count_ones() as u8) << 7
}

/// The word of a sub-block of 32: four times seven signs, then its step.
pub fn pack_signs_and_step(block: &Block, sub_block: usize) -> [u8; 4] {
    let signs = block.signs[4 * sub_block..][..4].iter().rev();
    let step = u32::from(block.steps[sub_block]);
    let word = signs.fold(step, |word, &signs| word << 7 | u32::from(signs & 0x7f));
    word.to_le_bytes()
}

pub fn unpack_signs_and_step(word: [u8; 4], sub_block: usize, block: &mut Block) {
    let word = u32::from_le_bytes(word);
    for at in 0..4 {
        block.signs[4 * sub_block + at] = even_signs((word >> (7 * at)) as u8);
    }
    block.steps[sub_block] = (word >> 28) as u8;
}
