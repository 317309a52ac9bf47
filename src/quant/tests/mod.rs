//! Tests that hold for every type, and comparisons with results recorded from ggml.

mod properties;
mod recorded;

use super::*;

fn encoded(ty: TensorType, rows: Rows) -> Result<Vec<u8>, CodecError> {
    encoded_at(dispatch::level(), ty, rows)
}

fn encoded_at(level: Level, ty: TensorType, rows: Rows) -> Result<Vec<u8>, CodecError> {
    // Not zero, so that a byte that the encoder leaves alone shows.
    let mut bytes = vec![0xa5; ty.bytes_for(rows.values.len() as u64) as usize];
    encode_at(level, ty, rows, &mut bytes).map(|()| bytes)
}

fn decoded(ty: TensorType, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / ty.block_bytes() * ty.block_len()];
    decode(ty, bytes, &mut values).unwrap();
    values
}

/// The squared error of a round trip, weighted by the importance if there is one.
fn squared_error(ty: TensorType, rows: Rows) -> f64 {
    let restored = decoded(ty, &encoded(ty, rows).unwrap());
    let pairs = rows.values.iter().zip(restored).enumerate();
    pairs
        .map(|(index, (&value, restored))| {
            let weight = rows.importance.map_or(1.0, |row| row[index % rows.row_len]);
            f64::from(weight) * (f64::from(value) - f64::from(restored)).powi(2)
        })
        .sum()
}
