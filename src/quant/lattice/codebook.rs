//! A set of points that stand for runs of weights.

use std::sync::OnceLock;

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::search_table::SearchTable;
use crate::quant::lanes::Lanes;

/// The most coordinates that a point has.
const MAX_DIMENSION: usize = 8;

pub struct Codebook {
    /// The values that a coordinate takes: three or eight, evenly spaced but for the last.
    pub levels: &'static [f32],
    /// The points, in the form that `members.rs` describes.
    members: &'static [u128],
    points: OnceLock<Vec<[f32; MAX_DIMENSION]>>,
    search_table: OnceLock<SearchTable>,
}

impl Codebook {
    pub const fn new(levels: &'static [f32], members: &'static [u128]) -> Self {
        Self {
            levels,
            members,
            points: OnceLock::new(),
            search_table: OnceLock::new(),
        }
    }

    /// Coordinates in a point: eight of three levels, or four of eight.
    pub const fn dimension(&self) -> usize {
        if self.levels.len() == 3 { 8 } else { 4 }
    }

    /// The bits that each coordinate's level takes in a 16-bit key.
    pub const fn digit_bits(&self) -> usize {
        u16::BITS as usize / self.dimension()
    }

    /// The level that the lowest digit of each key stands for.
    #[inline(always)]
    pub fn lowest_level<S: Simd>(&self, keys: u32x16<S>) -> Lanes<S> {
        let (levels, last) = (self.levels, self.levels.len() - 1);
        let digit = keys & ((1 << self.digit_bits()) - 1);
        let digit: Lanes<S> = digit.cast_signed().to_float();
        let evenly_spaced = digit * (levels[1] - levels[0]) + levels[0];
        let is_last = digit.simd_eq(last as f32);
        is_last.select(Lanes::splat(keys.simd, levels[last]), evenly_spaced)
    }

    /// The half of a key that stands for the half-point `number`.
    fn half_key(&self, number: usize) -> u8 {
        let base = self.levels.len();
        (0..self.dimension() / 2)
            .map(|place| (number / base.pow(place as u32) % base) << (place * self.digit_bits()))
            .sum::<usize>() as u8
    }

    /// The key of each point, by index.
    pub fn keys(&self) -> impl Iterator<Item = u16> {
        let halves = 0..self.members.len();
        halves.clone().flat_map(move |high| {
            halves
                .clone()
                .filter(move |low| self.members[high] >> low & 1 == 1)
                .map(move |low| u16::from_le_bytes([self.half_key(low), self.half_key(high)]))
        })
    }

    /// The coordinates of each point, by index; those past the dimension are zero.
    pub fn points(&self) -> &[[f32; MAX_DIMENSION]] {
        let bits = self.digit_bits();
        let point = |key: u16| {
            let mut point = [0.0; MAX_DIMENSION];
            for (place, value) in point[..self.dimension()].iter_mut().enumerate() {
                *value = self.levels[usize::from(key) >> (place * bits) & ((1 << bits) - 1)];
            }
            point
        };
        self.points.get_or_init(|| self.keys().map(point).collect())
    }

    pub fn search_table(&self) -> &SearchTable {
        self.search_table.get_or_init(|| {
            let half_keys = (0..self.members.len()).map(|half| self.half_key(half).into());
            SearchTable::new(self.members, half_keys.collect(), self.keys())
        })
    }
}
