//! Sixteen f32 lanes, on every instruction set, and what the encoders do across them.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

use super::dispatch::kernel;
use super::float::{F16_OVERFLOW, to_f16};
use super::{CodecError, in_range};

pub const LANES: usize = 16;
pub type Lanes<S> = f32x16<S>;

/// Turns a tile so that `columns[i]` has weight `i` of every group, one group in each lane.
#[inline(never)]
pub fn transpose<S: Simd>(simd: S, tile: &[f32], columns: &mut [Lanes<S>]) {
    kernel!(simd, {
        let squares = columns.as_chunks_mut::<LANES>().0;
        let stride = squares.len();
        let vectors = &tile.as_chunks::<LANES>().0[..LANES * stride];
        for (index, square) in squares.iter_mut().enumerate() {
            let mut rows = [Lanes::splat(simd, 0.0); LANES];
            for (group, row) in rows.iter_mut().enumerate() {
                *row = Lanes::load_array_ref(simd, &vectors[group * stride + index]);
            }
            *square = transposed(rows);
        }
    });
}

/// As `transpose`, for groups of sixteen, and inlined.
#[inline(always)]
pub fn columns<S: Simd>(simd: S, tile: &[f32; LANES * LANES]) -> [Lanes<S>; LANES] {
    let mut rows = [Lanes::splat(simd, 0.0); LANES];
    for (row, group) in rows.iter_mut().zip(tile.as_chunks().0) {
        *row = Lanes::load_array_ref(simd, group);
    }
    transposed(rows)
}

/// Four perfect shuffles transpose a 16 by 16 matrix.
#[inline(always)]
fn transposed<S: Simd>(rows: [Lanes<S>; LANES]) -> [Lanes<S>; LANES] {
    shuffled(shuffled(shuffled(shuffled(rows))))
}

#[inline(always)]
fn shuffled<S: Simd>(rows: [Lanes<S>; LANES]) -> [Lanes<S>; LANES] {
    let mut out = rows;
    for i in 0..LANES / 2 {
        (out[2 * i], out[2 * i + 1]) = rows[i].interleave(rows[i + LANES / 2]);
    }
    out
}

/// Gives each lane the sum of its run of `run` lanes, which is 1, 8 or 16.
#[inline(always)]
pub fn sum_across<S: Simd>(mut lanes: Lanes<S>, run: usize) -> Lanes<S> {
    for distance in [8, 4, 2, 1] {
        if distance < run {
            lanes += partners(lanes, distance);
        }
    }
    lanes
}

/// Gives each lane the maximum of its run of `run` lanes, which is 1, 8 or 16.
#[inline(always)]
pub fn max_across<S: Simd>(mut lanes: Lanes<S>, run: usize) -> Lanes<S> {
    for distance in [8, 4, 2, 1] {
        if distance < run {
            lanes = lanes.max(partners(lanes, distance));
        }
    }
    positive_zero(lanes)
}

/// The lanes `distance` away, given that those twice as far away are already equal.
#[inline(always)]
fn partners<S: Simd>(lanes: Lanes<S>, distance: usize) -> Lanes<S> {
    let (low, high) = lanes.split();
    match distance {
        1 => lanes.slide_within_blocks::<1>(lanes),
        2 => lanes.slide_within_blocks::<2>(lanes),
        4 => low.slide::<4>(low).combine(high.slide::<4>(high)),
        _ => high.combine(low),
    }
}

/// `a * b + c`, rounded once on every instruction set.
#[inline(always)]
pub fn fma<S: Simd>(a: Lanes<S>, b: Lanes<S>, c: Lanes<S>) -> Lanes<S> {
    if const { cfg!(target_arch = "x86_64") && S::f32s::LEN == 4 } {
        emulated_fma(a, b, c)
    } else {
        a.mul_add_precise(b, c)
    }
}

/// SSE2 needs hundreds of instructions for it. Inlined, they would double the time to compile.
#[inline(never)]
fn emulated_fma<S: Simd>(a: Lanes<S>, b: Lanes<S>, c: Lanes<S>) -> Lanes<S> {
    a.mul_add_precise(b, c)
}

/// Limits `lanes` to a range of positive numbers. Comparing them as integers has less latency.
#[inline(always)]
pub fn clamp_positive<S: Simd>(lanes: Lanes<S>, least: f32, most: f32) -> Lanes<S> {
    let bits: i32x16<S> = lanes.bitcast();
    let bits = bits.max(least.to_bits() as i32).min(most.to_bits() as i32);
    bits.bitcast()
}

/// Instruction sets disagree on which zero `min` and `max` return.
#[inline(always)]
pub fn positive_zero<S: Simd>(lanes: Lanes<S>) -> Lanes<S> {
    lanes + 0.0
}

/// `1 / lanes`, or zero where that is not finite.
#[inline(always)]
pub fn inverse_or_zero<S: Simd>(lanes: Lanes<S>) -> Lanes<S> {
    let inverse = lanes.recip();
    let finite = inverse.abs().simd_le(f32::MAX);
    finite.select(inverse, Lanes::splat(lanes.simd, 0.0))
}

/// The whole number from `least` to `most` that is nearest to `a * b`. It is never negative zero.
#[inline(always)]
pub fn round_product<S: Simd>(a: Lanes<S>, b: Lanes<S>, least: f32, most: f32) -> Lanes<S> {
    let raised = fma(a, b, Lanes::splat(a.simd, ROUNDER));
    clamp_positive(raised, ROUNDER + least, ROUNDER + most) - ROUNDER
}

/// Around this number the f32s are the integers, so that adding it rounds.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// The nearest number with the precision of an f16.
#[inline(always)]
pub fn round_to_f16<S: Simd>(lanes: Lanes<S>) -> Lanes<S> {
    let power_of_two = Lanes::from_bits(lanes.to_bits() & f32::INFINITY.to_bits());
    let rounder = (power_of_two * 8192.0).max(0.5);
    (lanes.abs() + rounder - rounder).copysign(lanes)
}

/// Each lane as a stored f16.
#[inline(always)]
pub fn to_f16s<S: Simd>(lanes: Lanes<S>) -> Result<[[u8; 2]; LANES], CodecError> {
    in_range(lanes.abs().simd_lt(F16_OVERFLOW).all_true())?;
    let mut out = [[0; 2]; LANES];
    for (half, value) in out.iter_mut().zip(lanes.to_array()) {
        *half = to_f16(value);
    }
    Ok(out)
}

/// The low byte of each lane of both.
#[inline(always)]
pub fn to_bytes<S: Simd>(first: i32x16<S>, second: i32x16<S>) -> [u8; 2 * LANES] {
    let (first, second) = first.narrow(second).split();
    first.narrow(second).cast_unsigned().to_array()
}
