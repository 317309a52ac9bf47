use std::num::NonZeroUsize;

use fastrand::Rng;

use super::choice::allocation::{Candidate, allocate};
use super::hessian::Hessian;
use super::statistics::InputStatistics;
use crate::matrix::Matrix;
use crate::quant::{self, CodecError, ScaledRows, TensorType};

const LEN: usize = 256;
pub const ONE: NonZeroUsize = NonZeroUsize::MIN;

pub fn noise(random: &mut Rng, rows: usize, row_len: usize) -> Matrix {
    let values = (0..rows * row_len)
        .map(|_| random.f32() + random.f32() - 1.0)
        .collect();
    Matrix { row_len, values }
}

/// Each column follows one of a few causes, as real activations do.
fn correlated(random: &mut Rng, tokens: usize) -> Matrix {
    let (causes, mut inputs) = (noise(random, tokens, 13), noise(random, tokens, LEN));
    inputs.change_rows(ONE, |token, row| {
        for (column, value) in row.iter_mut().enumerate() {
            *value = (0.3 * *value + causes.row(token)[column % 13]) * (1 + column % 3) as f32;
        }
    });
    inputs
}

fn statistics_of(inputs: &Matrix) -> InputStatistics {
    Hessian::of(inputs, ONE).into_statistics(ONE)
}

fn encoded(
    statistics: &InputStatistics,
    ty: TensorType,
    weights: &Matrix,
) -> Result<Vec<u8>, CodecError> {
    let mut bytes = vec![0; ty.bytes_for(weights.values.len() as u64) as usize];
    statistics
        .encode(ty, &weights.values, &mut bytes)
        .map(|()| bytes)
}

/// The squared error of the matrix's results.
fn result_error(
    statistics: &InputStatistics,
    ty: TensorType,
    weights: &Matrix,
    inputs: &Matrix,
) -> f32 {
    let mut errors = weights.clone();
    quant::decode(
        ty,
        &encoded(statistics, ty, weights).unwrap(),
        &mut errors.values,
    )
    .unwrap();
    crate::vector::add_scaled(&mut errors.values, &weights.values, -1.0);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    (errors
        .rows()
        .flat_map(|row| inputs.rows().map(move |input| dot(row, input).powi(2))))
    .sum()
}

fn scalar_types() -> Vec<TensorType> {
    let types = TensorType::ALL.iter().copied();
    types.filter(|&ty| ScaledRows::supports(ty)).collect()
}

#[test]
fn feedback_halves_the_error_on_unseen_inputs_in_every_scalar_type() {
    let random = &mut Rng::with_seed(1);
    let (seen, unseen, weights) = (
        correlated(random, 600),
        correlated(random, 40),
        noise(random, 19, LEN),
    );
    let (with, without) = (statistics_of(&seen), InputStatistics::neutral(LEN));
    assert_eq!(scalar_types().len(), 12);
    for ty in scalar_types() {
        let [with, without] = [&with, &without].map(|s| result_error(s, ty, &weights, &unseen));
        assert!(with < 0.5 * without, "{ty}: {with} against {without}");
    }
}

#[test]
fn singular_inputs_do_no_harm() {
    let random = &mut Rng::with_seed(2);
    let (ty, weights, one_token) = (
        TensorType::Q4_K,
        noise(random, 5, LEN),
        correlated(random, 1),
    );
    let mut dead_columns = correlated(random, 300);
    dead_columns.change_rows(ONE, |_, row| row[..200].fill(0.0));
    let (mut huge, mut overflowing) = (correlated(random, 300), correlated(random, 300));
    (huge.values[7], overflowing.values[7]) = (1e15, 1e30);
    let usual = noise(random, 50, LEN);
    let plain = result_error(&InputStatistics::neutral(LEN), ty, &weights, &usual);
    for (inputs, has_feedback) in [
        (one_token.select([0; 300]), true),
        (dead_columns, true),
        (huge, true),
        (overflowing, false),
        (one_token, false),
        (Matrix::zeros(300, LEN), false),
        (Matrix::zeros(0, LEN), false),
    ] {
        let statistics = statistics_of(&inputs);
        assert_eq!(statistics.has_feedback(), has_feedback);
        assert!(result_error(&statistics, ty, &weights, &usual) < 3.0 * plain);
    }
}

#[test]
fn zero_and_damaged_weights() {
    let statistics = statistics_of(&correlated(&mut Rng::with_seed(3), 100));
    let (inputs, mut weights) = (noise(&mut Rng::with_seed(4), 3, LEN), Matrix::zeros(2, LEN));
    for ty in scalar_types() {
        assert_eq!(
            result_error(&statistics, ty, &weights, &inputs),
            0.0,
            "{ty}"
        );
    }
    weights.values[300] = f32::NAN;
    for ty in scalar_types() {
        assert_eq!(
            encoded(&statistics, ty, &weights),
            Err(CodecError::NotFinite),
            "{ty}"
        );
    }
}

#[test]
fn allocation_finds_the_best_of_all_combinations() {
    let random = &mut Rng::with_seed(5);
    for _ in 0..50 {
        let list = |_| {
            let mut bytes = 0;
            let candidate = |_| {
                bytes += random.u64(1..200);
                Candidate {
                    bytes,
                    loss: random.f64(),
                }
            };
            Vec::from_iter((0..3).map(candidate))
        };
        let lists = Vec::from_iter((0..5).map(list));
        let room = lists
            .iter()
            .map(|candidates| candidates[0].bytes)
            .sum::<u64>()
            + random.u64(..900);
        let loss = |chosen: Vec<usize>| {
            let candidates = || {
                lists
                    .iter()
                    .zip(&chosen)
                    .map(|(candidates, &index)| candidates[index])
            };
            let fits = candidates().map(|candidate| candidate.bytes).sum::<u64>() <= room;
            fits.then(|| candidates().map(|candidate| candidate.loss).sum::<f64>())
        };
        let combination =
            |number: usize| (0..5).map(|list| number / 3usize.pow(list) % 3).collect();
        let best = (0..243)
            .filter_map(|number| loss(combination(number)))
            .reduce(f64::min);
        assert_eq!(loss(allocate(&lists, room)), best);
    }
}

#[test]
fn allocation_spends_what_its_coarse_units_leave() {
    let candidates = [(0, 1.0), (1 << 20 | 1, 0.0)].map(|(bytes, loss)| Candidate { bytes, loss });
    let chosen = allocate(&vec![candidates.to_vec(); 40], 37 * candidates[1].bytes);
    assert_eq!(chosen.iter().sum::<usize>(), 37);
}
