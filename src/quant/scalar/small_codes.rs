//! The 32 codes of a block of Q4_0, Q4_1, Q5_0, Q5_1 or IQ4_NL.

use bytemuck::{Pod, Zeroable};

use crate::quant::bits::{pack, pack_bits, unpack, unpack_bits};

/// `HIGH_BYTES` is 4 for codes with a fifth bit, and otherwise 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct SmallCodes<const HIGH_BYTES: usize> {
    high_bits: [u8; HIGH_BYTES],
    low_bits: [u8; 16],
}

impl<const HIGH_BYTES: usize> SmallCodes<HIGH_BYTES> {
    #[inline(always)]
    pub fn pack(codes: &[u8]) -> Self {
        Self {
            high_bits: pack_bits(codes, 4),
            low_bits: pack::<4, 16, _>(codes, 0),
        }
    }

    #[inline(always)]
    pub fn unpack(self) -> [u8; 32] {
        let Self {
            high_bits,
            low_bits,
        } = self;
        let mut codes = [0; 32];
        unpack::<4, 16>(&low_bits, 0, &mut codes);
        unpack_bits(&high_bits, 4, &mut codes);
        codes
    }
}
