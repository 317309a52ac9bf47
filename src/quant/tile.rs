//! Cuts rows into tiles: sixteen groups of weights, one for each SIMD lane.
//!
//! A group is the run of weights that share a step: a whole block of Q4_0, a sub-block of Q4_K.
//! Tiles cross the ends of rows. No block's bytes depend on what else is in its tile.

use super::lanes::LANES;
use super::{CodecError, Rows};

#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub values: &'a [f32],
    /// One for each value.
    pub importance: Option<&'a [f32]>,
}

type EncodeTile<'a> = dyn FnMut(Tile, &mut [u8]) -> Result<(), CodecError> + 'a;

/// Views a tile's values or importance as its groups.
#[inline(always)]
pub fn groups<const N: usize>(values: &[f32]) -> &[[f32; N]; LANES] {
    let groups = values.as_chunks().0;
    groups.try_into().expect("a tile has a group for each lane")
}

/// Calls `encode` on each tile of `tile_len` values, with its `tile_bytes` of `out`. The last tile
/// is filled up with zeros, and its part of `out` is shorter.
pub fn for_each(
    rows: Rows,
    tile_len: usize,
    out: &mut [u8],
    tile_bytes: usize,
    encode: &mut EncodeTile,
) -> Result<(), CodecError> {
    if rows.values.is_empty() {
        return Ok(());
    }
    let repeats = match rows.row_len % tile_len {
        0 => 1,
        _ => 1 + tile_len.div_ceil(rows.row_len),
    };
    let importance = rows.importance.map(|row| row.repeat(repeats));
    let mut column = 0;
    let mut padded;
    for (mut values, out) in rows.values.chunks(tile_len).zip(out.chunks_mut(tile_bytes)) {
        if values.len() < tile_len {
            padded = values.to_vec();
            padded.resize(tile_len, 0.0);
            values = &padded;
        }
        let importance = importance.as_ref().map(|row| &row[column..][..tile_len]);
        encode(Tile { values, importance }, out)?;
        column = (column + tile_len) % rows.row_len;
    }
    Ok(())
}
