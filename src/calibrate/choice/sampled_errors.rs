//! Estimates what each type would cost in each tensor from an importance matrix, without running
//! the model: its error on a sample of rows, relative to those rows' results, times the prior.

use std::num::NonZeroUsize;

use super::prior;
use super::typical_errors::typical_error;
use crate::error::Result;
use crate::model::Role;
use crate::parallel;
use crate::plan::Plan;
use crate::quant::{self, TensorType};
use crate::report::Reporter;
use crate::source::{Reader, Storage};

const SAMPLED_WEIGHTS: u64 = 1 << 15;
const LEAST_SAMPLED_ROWS: u64 = 8;
/// No column counts for more than this many median columns. A few have huge inputs on a few tokens,
/// and would hide the errors that all other tokens see.
const MOST_IMPORTANCE: f32 = 100.0;
/// A feed-forward layer with most of its input in one column makes the huge activations that
/// attention relies on. Its errors cost up to this many times more than usual.
const OUTLIER_COST: f64 = 10.0;

/// For each of the plan's tensors, the divergence that each of its `types` would cause.
pub fn divergences(
    plan: &Plan,
    types: &[Vec<TensorType>],
    storage: &dyn Storage,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<Vec<Vec<f64>>> {
    let mut all = Vec::from_iter(types.iter().map(|types| vec![0.0; types.len()]));
    let estimate = |reader: &mut Reader, (index, losses): (usize, &mut Vec<f64>)| {
        if losses.len() > 1 {
            *losses = of_tensor(plan, index, &types[index], reader)?;
        }
        reporter.advance(1);
        Ok(())
    };
    let jobs = all.iter_mut().enumerate();
    parallel::try_consume(threads, jobs, || Reader::new(storage), estimate)?;
    Ok(all)
}

fn of_tensor(
    plan: &Plan,
    index: usize,
    types: &[TensorType],
    reader: &mut Reader,
) -> Result<Vec<f64>> {
    let tensor = &plan.model.tensors[index];
    let row_len = tensor.data.row_len();
    let row_count = tensor.data.len() / row_len;
    let count = (SAMPLED_WEIGHTS / row_len)
        .max(LEAST_SAMPLED_ROWS)
        .min(row_count);
    let mut row = vec![0.0; row_len as usize];
    let (mut errors, mut energy, mut outlier_share) = (vec![0.0; types.len()], 0.0, 0.0);
    for sample in 0..count {
        let place = (2 * sample + 1) * row_count / (2 * count);
        reader.read(&tensor.data, place * row_len, &mut row)?;
        let importance = plan.importance(index, place * tensor.matrix_count() / row_count)?;
        let importance = importance.as_deref();
        let weights = importance.map_or_else(|| vec![1.0; row.len()], clipped);
        outlier_share += importance.map_or(0.0, largest_share) / count as f64;
        let row_energy = weighted_squares(row.iter().copied(), &weights);
        // Damaged weights are refused when they are written, with their place.
        if !row_energy.is_finite() {
            continue;
        }
        energy += row_energy;
        for (&ty, sum) in types.iter().zip(&mut errors) {
            *sum += squared_error(ty, &row, importance, &weights)
                .unwrap_or(row_energy * typical_error(ty));
        }
    }
    let mut weight = prior::sensitivity(&plan.model, &tensor.name);
    if Role::of(&tensor.name) == Role::FfnDown && tensor.matrix_count() == 1 {
        weight *= 1.0 + OUTLIER_COST * outlier_share;
    }
    let relative = |(&ty, error): (&TensorType, f64)| match energy > 0.0 {
        true => error / energy,
        false => typical_error(ty),
    };
    let relative = types.iter().zip(errors).map(relative);
    Ok(relative.map(|error| weight * error).collect())
}

/// `None` if the row is past the range of `ty`.
fn squared_error(
    ty: TensorType,
    row: &[f32],
    importance: Option<&[f32]>,
    weights: &[f32],
) -> Option<f64> {
    let mut bytes = vec![0; ty.bytes_for(row.len() as u64) as usize];
    let mut decoded = vec![0.0; row.len()];
    quant::encode(ty, row, row.len(), importance, &mut bytes).ok()?;
    quant::decode(ty, &bytes, &mut decoded).ok()?;
    let errors = decoded
        .iter()
        .zip(row)
        .map(|(decoded, exact)| decoded - exact);
    Some(weighted_squares(errors, weights))
}

fn weighted_squares(values: impl Iterator<Item = f32>, weights: &[f32]) -> f64 {
    let weighted = |(value, &weight): (f32, &f32)| f64::from(value).powi(2) * f64::from(weight);
    values.zip(weights).map(weighted).sum()
}

fn clipped(importance: &[f32]) -> Vec<f32> {
    let mut sorted = importance.to_vec();
    let (_, median, _) = sorted.select_nth_unstable_by(importance.len() / 2, f32::total_cmp);
    let most = MOST_IMPORTANCE * *median;
    importance.iter().map(|column| column.min(most)).collect()
}

/// The part of all importance that one column has.
fn largest_share(importance: &[f32]) -> f64 {
    let columns = || importance.iter().copied().map(f64::from);
    columns().fold(0.0, f64::max) / columns().sum::<f64>().max(f64::MIN_POSITIVE)
}
