use fastrand::Rng;

use super::statistics::InputStatistics;
use super::tests::{ONE, noise};
use crate::matrix::Matrix;
use crate::quant::{self, TensorType};
use crate::vector::add_scaled;

/// Two bands.
const LEN: usize = 512;

/// The sum of x xᵀ for inputs x of which each column follows one of 13 causes.
fn hessian() -> Matrix {
    let entry = |j: usize, k: usize| match (j == k, j % 13 == k % 13) {
        (true, _) => 1.1,
        (_, true) => 1.0,
        _ => 0.0,
    };
    Matrix {
        row_len: LEN,
        values: Vec::from_iter((0..LEN * LEN).map(|at| entry(at / LEN, at % LEN))),
    }
}

fn errors(ty: TensorType, bytes: &[u8], weights: &Matrix) -> Matrix {
    let mut errors = weights.clone();
    quant::decode(ty, bytes, &mut errors.values).unwrap();
    add_scaled(&mut errors.values, &weights.values, -1.0);
    errors
}

fn errors_with(statistics: &InputStatistics, ty: TensorType, weights: &Matrix) -> Matrix {
    let mut bytes = vec![0; ty.bytes_for(weights.values.len() as u64) as usize];
    statistics.encode(ty, &weights.values, &mut bytes).unwrap();
    errors(ty, &bytes, weights)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn codebook_types() -> impl Iterator<Item = TensorType> {
    (TensorType::ALL.iter().copied()).filter(|&ty| quant::has_codebook(ty))
}

#[test]
fn feedback_halves_the_error_in_every_codebook_type() {
    let (hessian, weights) = (hessian(), noise(&mut Rng::with_seed(1), 3, LEN));
    let with = InputStatistics::from_hessian(hessian.clone(), 10_000, ONE);
    let cost = |errors: &[f32]| {
        let pulls = Vec::from_iter(hessian.rows().map(|row| dot(row, errors)));
        dot(&pulls, errors)
    };
    assert_eq!(codebook_types().count(), 7);
    for ty in codebook_types() {
        let [with, without] = [&with, &InputStatistics::neutral(LEN)].map(|statistics| {
            errors_with(statistics, ty, &weights)
                .rows()
                .map(cost)
                .sum::<f32>()
        });
        assert!(with < 0.5 * without, "{ty}: {with} against {without}");
    }
}

#[test]
fn a_few_vast_inputs_wreck_no_row() {
    let random = &mut Rng::with_seed(2);
    let (mut hessian, mut token) = (hessian(), noise(random, 1, LEN).values);
    (token[77], token[81], token[300]) = (3000.0, -2000.0, 1000.0);
    hessian.change_rows(ONE, |j, row| add_scaled(row, &token, token[j]));
    let statistics = InputStatistics::from_hessian(hessian, 10_000, ONE);
    let weights = noise(random, 4, LEN);
    for ty in [TensorType::IQ1_S, TensorType::IQ2_XXS] {
        let errors = errors_with(&statistics, ty, &weights);
        for (errors, weights) in errors.rows().zip(weights.rows()) {
            let relative = (dot(errors, errors) / dot(weights, weights)).sqrt();
            assert!(relative < 0.9, "{ty}: {relative}");
        }
    }
}
