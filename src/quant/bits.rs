//! Packs fields of codes into bytes, and takes them out again.
//!
//! The formats interleave: in each run of `RUN` bytes, the lowest `BITS` bits hold `RUN` successive
//! codes, the next `BITS` bits the next `RUN` codes, and so on.

/// Stores `BITS` bits of each code, from bit `shift` up, in `LEN` bytes.
#[inline(always)]
pub fn pack<const BITS: usize, const RUN: usize, const LEN: usize>(
    codes: &[u8],
    shift: usize,
) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    let planes = codes[..LEN * 8 / BITS].as_chunks::<RUN>().0;
    for (index, run) in bytes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        for plane in 0..8 / BITS {
            let codes = &planes[index * 8 / BITS + plane];
            for i in 0..RUN {
                run[i] |= (codes[i] >> shift & ((1 << BITS) - 1)) << (plane * BITS);
            }
        }
    }
    bytes
}

/// Adds to `codes` the bits that `pack` stored.
#[inline(always)]
pub fn unpack<const BITS: usize, const RUN: usize>(bytes: &[u8], shift: usize, codes: &mut [u8]) {
    let planes = codes[..bytes.len() * 8 / BITS].as_chunks_mut::<RUN>().0;
    for (index, run) in bytes.as_chunks::<RUN>().0.iter().enumerate() {
        for plane in 0..8 / BITS {
            let codes = &mut planes[index * 8 / BITS + plane];
            for i in 0..RUN {
                codes[i] |= (run[i] >> (plane * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// `pack::<1, 1, LEN>`, eight codes at a time.
#[inline(always)]
pub fn pack_bits<const LEN: usize>(codes: &[u8], shift: usize) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    for (byte, codes) in bytes.iter_mut().zip(codes[..8 * LEN].as_chunks().0) {
        let bits = u64::from_le_bytes(*codes) >> shift & 0x0101_0101_0101_0101;
        // The product moves the bit of byte `i` to bit `56 + i`, with no carries.
        *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    bytes
}
