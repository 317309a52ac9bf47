//! Cuts a flat range of values at the ends of rows.

use crate::error::Result;

/// Calls `fill` with the row, the first column and the values of each piece of a flat range.
pub fn by_rows(
    row_len: u64,
    mut start: u64,
    mut out: &mut [f32],
    mut fill: impl FnMut(u64, usize, &mut [f32]) -> Result<()>,
) -> Result<()> {
    while !out.is_empty() {
        let column = start % row_len;
        let count = (row_len - column).min(out.len() as u64);
        let (piece, rest) = out.split_at_mut(count as usize);
        fill(start / row_len, column as usize, piece)?;
        (start, out) = (start + count, rest);
    }
    Ok(())
}
