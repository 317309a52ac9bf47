//! The inner loops, around the instruction that multiplies pairs of 16-bit integers and adds each pair.

use std::arch::x86_64::*;
use std::array;

use bytemuck::cast;

use super::{BLOCK_ROWS, Panel, Part, RUN_LEN, TILE_COLUMNS, TILE_ROWS};
use crate::matrix::Block;
use crate::vector::add_scaled;

type Tile = [[i32; TILE_COLUMNS]; TILE_ROWS];

fearless_simd::kernel!(
    pub fn add_tiles(
        avx2: Avx2,
        block: Block,
        left: &[Panel<TILE_ROWS>],
        right: &[Panel<TILE_COLUMNS>],
        part: Part,
    ) {
        let mut rows = Vec::from_iter(block.values.row_iter_mut().map(|row| {
            let row = row.try_as_row_major_mut().expect("matrices are by rows");
            row.as_slice_mut()
        }));
        let starts = (0..block.columns.len()).step_by(TILE_COLUMNS);
        let bands = rows.chunks_mut(BLOCK_ROWS);
        for (rows, left) in bands.zip(left.chunks(BLOCK_ROWS / TILE_ROWS)) {
            for run in 0..right[0].steps.len() {
                for (start, right) in starts.clone().zip(right) {
                    let end = block.columns.start + start + TILE_COLUMNS;
                    let height = match part {
                        Part::Whole => BLOCK_ROWS,
                        Part::UpperTriangle => end.saturating_sub(block.rows.start),
                    };
                    let tiles = rows.chunks_mut(TILE_ROWS).zip(left);
                    for (rows, left) in tiles.take(height.div_ceil(TILE_ROWS)) {
                        let sums = tile(avx2, left, right, run);
                        add_tile(rows, start, &sums, &left.steps[run], &right.steps[run]);
                    }
                }
            }
        }
    }
);

fearless_simd::kernel!(
    #[inline]
    fn tile(avx2: Avx2, left: &Panel<TILE_ROWS>, right: &Panel<TILE_COLUMNS>, run: usize) -> Tile {
        let span = run * RUN_LEN / 2..left.pairs.len().min((run + 1) * RUN_LEN / 2);
        let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
        for (left, &right) in left.pairs[span.clone()].iter().zip(&right.pairs[span]) {
            let [low, high]: [__m256i; 2] = cast(right);
            for (sums, &pair) in sums.iter_mut().zip(left) {
                let pair = _mm256_set1_epi32(cast(pair));
                sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(pair, low));
                sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(pair, high));
            }
        }
        cast(sums)
    }
);

#[inline(always)]
fn add_tile(
    rows: &mut [&mut [f32]],
    start: usize,
    sums: &Tile,
    row_steps: &[f32; TILE_ROWS],
    column_steps: &[f32; TILE_COLUMNS],
) {
    for ((row, sums), &row_step) in rows.iter_mut().zip(sums).zip(row_steps) {
        let terms: [f32; TILE_COLUMNS] = array::from_fn(|at| sums[at] as f32 * column_steps[at]);
        match row[start..].first_chunk_mut::<TILE_COLUMNS>() {
            Some(out) => *out = array::from_fn(|at| out[at] + row_step * terms[at]),
            None => add_scaled(&mut row[start..], &terms, row_step),
        }
    }
}
