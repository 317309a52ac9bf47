//! Packs fields of codes into bytes, and takes them out again.
//!
//! The formats interleave: in each run of `RUN` bytes, the lowest `BITS` bits hold `RUN` successive
//! codes, the next `BITS` bits the next `RUN` codes, and so on.

/// A 1 in each byte of a word.
const ONES: u64 = u64::MAX / 255;

/// Stores `BITS` bits of each code, from bit `shift` up, in `LEN` bytes.
#[inline(always)]
pub fn pack<const BITS: usize, const RUN: usize, const LEN: usize>(
    codes: &[u8],
    shift: usize,
) -> [u8; LEN] {
    let (codes, width) = (&codes[..LEN * 8 / BITS], RUN.min(8));
    let mut bytes = [0; LEN];
    for at in (0..LEN / width).map(|word| word * width) {
        let mut packed = 0;
        for plane in 0..8 / BITS {
            let codes = load(&codes[code_at::<BITS, RUN>(at, plane)..][..width]);
            packed |= (codes >> shift & field(BITS)) << (plane * BITS);
        }
        store(packed, &mut bytes[at..][..width]);
    }
    bytes
}

/// Adds to `codes` the bits that `pack` stored.
#[inline(always)]
pub fn unpack<const BITS: usize, const RUN: usize>(bytes: &[u8], shift: usize, codes: &mut [u8]) {
    let width = RUN.min(8);
    for at in (0..bytes.len() / width).map(|word| word * width) {
        let packed = load(&bytes[at..][..width]);
        for plane in 0..8 / BITS {
            let codes = &mut codes[code_at::<BITS, RUN>(at, plane)..][..width];
            store(
                load(codes) | (packed >> (plane * BITS) & field(BITS)) << shift,
                codes,
            );
        }
    }
}

/// Which code lies in field `plane` of byte `at`.
#[inline(always)]
fn code_at<const BITS: usize, const RUN: usize>(at: usize, plane: usize) -> usize {
    (at / RUN * (8 / BITS) + plane) * RUN + at % RUN
}

/// The low `bits` bits of each byte of a word.
#[inline(always)]
fn field(bits: usize) -> u64 {
    ONES * ((1 << bits) - 1)
}

/// Up to eight bytes as a word, so that one operation serves them all.
#[inline(always)]
fn load(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

#[inline(always)]
fn store(word: u64, bytes: &mut [u8]) {
    bytes.copy_from_slice(&word.to_le_bytes()[..bytes.len()]);
}

/// `pack::<1, 1, LEN>`, eight codes at a time.
#[inline(always)]
pub fn pack_bits<const LEN: usize>(codes: &[u8], shift: usize) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    for (byte, codes) in bytes.iter_mut().zip(codes[..8 * LEN].as_chunks().0) {
        let bits = u64::from_le_bytes(*codes) >> shift & ONES;
        // The product moves the bit of byte `i` to bit `56 + i`, with no carries.
        *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    bytes
}

/// `unpack::<1, 1>`, eight codes at a time.
#[inline(always)]
pub fn unpack_bits(bytes: &[u8], shift: usize, codes: &mut [u8]) {
    for (&byte, codes) in bytes.iter().zip(codes.as_chunks_mut::<8>().0) {
        // Byte `i` keeps bit `i`, which the addition carries up to its top bit.
        let spread = (u64::from(byte) * ONES) & 0x8040_2010_0804_0201;
        let bits = (spread + 0x7f * ONES) >> 7 & ONES;
        store(load(codes) | bits << shift, codes);
    }
}
