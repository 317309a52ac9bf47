//! Quantizes a band in a type where each weight has a code of its own.

use super::gptq::Band;
use crate::matrix::{Matrix, by_columns};
use crate::quant::{CodecError, ScaledRows, TensorType};
use crate::vector::add_scaled;

/// A target lies at most this many levels from its weight. A few inputs can be thousands of times
/// the others, and making up for their errors in full would wreck whole rows.
const REACH: f32 = 1.0;
/// Before there are scales, the gap between levels is judged by the largest of so many weights.
const REACH_GROUP: usize = 32;

pub fn encode(ty: TensorType, band: &Band) -> Result<Vec<u8>, CodecError> {
    let (len, rows) = (band.places.len(), band.weights.row_len);
    let level_count = (1 << (ty.block_bytes() * 8 / ty.block_len()).min(8)) as f32;
    let mut reaches = Matrix::zeros(len / REACH_GROUP, rows);
    for (j, weights) in band.weights.rows().enumerate() {
        for (reach, weight) in reaches.row_mut(j / REACH_GROUP).iter_mut().zip(weights) {
            *reach = reach.max(REACH * 2.0 * weight.abs() / level_count);
        }
    }
    let clamp = |j: usize, targets: &mut [f32]| {
        let limits = band.weights.row(j).iter().zip(reaches.row(j / REACH_GROUP));
        for (target, (weight, reach)) in targets.iter_mut().zip(limits) {
            *target = target.max(weight - reach).min(weight + reach);
        }
    };

    let mut values = vec![0.0; len * rows];
    for (j, &place) in band.places.iter().enumerate() {
        let mut targets = band.targets.row(j).to_vec();
        clamp(j, &mut targets);
        (values[place..].iter_mut().step_by(len).zip(targets)).for_each(|(value, t)| *value = t);
    }
    let scaled = ScaledRows::new(ty, &values, band.importance)?;
    let groups = Vec::from_iter(0..len / scaled.group_len);
    let [origins, steps] = [&scaled.origins, &scaled.steps].map(|all| by_columns(all, &groups));

    let (mut errors, mut codes) = (band.weights.clone(), vec![0; len * rows]);
    for (j, &place) in band.places.iter().enumerate().rev() {
        let mut levels = band.targets.row(j).to_vec();
        for k in j + 1..len {
            add_scaled(&mut levels, errors.row(k), band.shares.row(j)[k]);
        }
        clamp(j, &mut levels);
        let group = place / scaled.group_len;
        let grid = || origins.row(group).iter().zip(steps.row(group));
        for (level, (origin, &step)) in levels.iter_mut().zip(grid()) {
            *level = if step == 0.0 {
                0.0
            } else {
                (*level - origin) / step
            };
        }
        scaled.levels.round(&mut levels);
        for (row, (&level, (origin, step))) in levels.iter().zip(grid()).enumerate() {
            errors.row_mut(j)[row] -= origin + step * level;
            codes[row * len + place] = scaled.levels.code(level);
        }
    }
    let mut bytes = vec![0; ty.bytes_for(codes.len() as u64) as usize];
    scaled.pack(&codes, &mut bytes);
    Ok(bytes)
}
