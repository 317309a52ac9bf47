use std::num::NonZeroUsize;

use fastrand::Rng;

use super::*;
use crate::quant::TensorType::*;
use crate::quant::{self, ScaledRows};

fn noise(seed: u64, rows: usize, row_len: usize) -> Matrix {
    let mut random = Rng::with_seed(seed);
    let value = |_| random.f32() + random.f32() + random.f32() - 1.5;
    let values = Vec::from_iter((0..rows * row_len).map(value));
    Matrix { row_len, values }
}

/// Columns of unequal energy, each with `correlation` to every thirteenth other.
fn feedback(len: usize, correlation: f32) -> Feedback {
    let energies = Vec::from_iter((0..len).map(|column| (1 + column * 7 % 11) as f32));
    feedback_of(&energies, correlation)
}

fn feedback_of(energies: &[f32], correlation: f32) -> Feedback {
    let len = energies.len();
    let mut hessian = Matrix::zeros(len, len);
    hessian.change_rows(NonZeroUsize::MIN, |j, row| {
        for k in (j % 13..len).step_by(13) {
            row[k] = correlation * (energies[j] * energies[k]).sqrt();
        }
    });
    Feedback::new(hessian, 1 << 20, energies, 1.0, NonZeroUsize::MIN).unwrap()
}

fn encoded(feedback: &Feedback, ty: TensorType, values: &[f32]) -> Result<Vec<u8>, CodecError> {
    let mut bytes = vec![0; ty.bytes_for(values.len() as u64) as usize];
    encode(feedback, ty, values, &mut bytes).map(|()| bytes)
}

fn errors(ty: TensorType, bytes: &[u8], weights: &Matrix) -> Matrix {
    let mut stored = weights.clone();
    quant::decode(ty, bytes, &mut stored.values).unwrap();
    difference(weights.clone(), &stored)
}

fn scalar_types() -> impl Iterator<Item = TensorType> {
    (TensorType::ALL.iter().copied()).filter(|&ty| ScaledRows::supports(ty))
}

/// Without correlations, the energies are an importance matrix.
fn assert_beats_weighted_encoder(ty: TensorType, energies: &[f32], weights: &Matrix) {
    let feedback = feedback_of(energies, 0.0);
    let searched = encoded(&feedback, ty, &weights.values).unwrap();
    let mut plain = searched.clone();
    quant::encode(ty, &weights.values, 256, Some(energies), &mut plain).unwrap();
    let [searched, plain] = [searched, plain].map(|b| feedback.loss(&errors(ty, &b, weights)));
    assert!(searched < plain, "{ty}: {searched} against {plain}");
}

#[test]
fn without_correlations_the_search_beats_the_weighted_encoders() {
    let energies = Vec::from_iter((0..256).map(|column| (1 + column * 7 % 11) as f32));
    scalar_types().for_each(|ty| assert_beats_weighted_encoder(ty, &energies, &noise(1, 16, 256)));
}

#[test]
fn a_small_weight_with_a_vast_input_gets_a_step_that_suits_it() {
    let (mut energies, mut weights) = (vec![1.0; 256], noise(8, 16, 256));
    energies[70] = 1e5;
    weights.change_rows(NonZeroUsize::MIN, |row, values| {
        values[70] = 0.02 * (row + 1) as f32
    });
    for ty in [Q4_0, IQ4_NL, IQ4_XS] {
        assert_beats_weighted_encoder(ty, &energies, &weights);
    }
}

#[test]
fn the_second_pass_helps_every_row() {
    for (ty, len) in [(Q2_K, 512), (Q4_K, 512), (Q6_K, 512), (IQ4_NL, 288)] {
        let (feedback, weights) = (feedback(len, 0.7), noise(2, 16, len));
        let mut once = vec![0; ty.bytes_for(weights.values.len() as u64) as usize];
        let columns = by_columns(&weights.values, &feedback.order);
        gptq::sweep(&feedback, columns.clone(), columns, &mut |band| {
            let (blocks, _) = quantize(ty, band)?;
            feedback.store(band.span.clone(), ty, &blocks.pack(&band.places), &mut once);
            Ok(blocks.errors().clone())
        })
        .unwrap();
        let twice = encoded(&feedback, ty, &weights.values).unwrap();
        let [once, twice] = [once, twice].map(|bytes| errors(ty, &bytes, &weights));
        for row in 0..16 {
            let [once, twice] = [&once, &twice].map(|errors| feedback.loss(&errors.select([row])));
            assert!(twice < once, "{ty}, row {row}: {twice} against {once}");
        }
    }
}

#[test]
fn what_is_stored_is_what_the_search_counted_on() {
    let (feedback, weights) = (feedback(256, 0.7), noise(3, 16, 256));
    let columns = by_columns(&weights.values, &feedback.order);
    let band = Band {
        span: 0..256,
        places: feedback.places(0..256),
        shares: feedback.shares.clone(),
        pivots: &feedback.pivots,
        weights: columns.clone(),
        targets: columns,
    };
    for ty in scalar_types() {
        let (mut blocks, _) = quantize(ty, &band).unwrap();
        // Any slopes will do, if they move the units.
        blocks.refit(&feedback.band_hessians[0], &mut noise(4, 256, 16));
        let stored = errors(ty, &blocks.pack(&band.places), &weights);
        let gaps = difference(by_columns(&stored.values, &feedback.order), blocks.errors());
        assert!(gaps.values.iter().all(|gap| gap.abs() < 1e-5), "{ty}");
    }
}

#[test]
fn a_row_does_not_depend_on_its_batch() {
    let (feedback, weights) = (feedback(512, 0.7), noise(5, 35, 512));
    for ty in [Q3_K, Q4_0] {
        let (first, rest) = weights.values.split_at(3 * 512);
        let apart = [first, rest].map(|rows| encoded(&feedback, ty, rows).unwrap());
        assert_eq!(encoded(&feedback, ty, &weights.values), Ok(apart.concat()));
    }
}

#[test]
fn odd_rows_stay_near_their_weights_and_huge_ones_are_refused() {
    type Change = fn(usize, f32) -> f32;
    let changes: [Change; 9] = [
        |_, x| x * 1e-40,
        |_, x| x * 1e-30,
        |_, x| x * 1e-5,
        |_, x| x * 1e4,
        |_, x| x + 2.0,
        |_, x| x - 2.0,
        |_, _| 0.37,
        |column, x| if column == 40 { 1e3 } else { x },
        |column, x| if column < 64 { x } else { 0.0 },
    ];
    let (feedback, mut weights) = (feedback(256, 0.9), noise(6, changes.len(), 256));
    weights.change_rows(NonZeroUsize::MIN, |row, values| {
        (values.iter_mut().enumerate()).for_each(|(column, x)| *x = changes[row](column, *x));
    });
    for ty in scalar_types() {
        let bytes = encoded(&feedback, ty, &weights.values).unwrap();
        let mut plain = bytes.clone();
        quant::encode(ty, &weights.values, 256, None, &mut plain).unwrap();
        let [errors, plain] = [bytes, plain].map(|bytes| errors(ty, &bytes, &weights));
        let norm = |row: &[f32]| {
            row.iter()
                .map(|&x| f64::from(x).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        for (row, weights) in weights.rows().enumerate() {
            let (error, plain) = (norm(errors.row(row)), norm(plain.row(row)));
            // The plain encoders store a constant row all but exactly. Here it may be a tenth of a step off.
            let step = 2.0 / f64::from(1 << (ty.block_bytes() * 8 / ty.block_len()));
            let allowed = 1.5 * plain + 0.1 * step * norm(weights);
            assert!(error <= allowed, "{ty}, row {row}: {error} against {plain}");
        }
        for huge in [1e10, f32::MIN] {
            let mut row = noise(7, 1, 256).values;
            row[100] = huge;
            assert_eq!(
                encoded(&feedback, ty, &row),
                Err(CodecError::Overflow),
                "{ty}"
            );
        }
    }
}
