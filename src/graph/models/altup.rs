//! Gemma 3n's alternating updates. Each token has several streams, side by side in its row. A layer
//! runs on the first, and the others are predicted and corrected from it.

use crate::error::Result;
use crate::graph::blocks::{Activation, Scope};
use crate::graph::names::Slice;
use crate::matrix::Matrix;
use crate::vector::{add_scaled, sum_of};

/// llama.cpp does not read it from the file.
const STREAMS: usize = 4;

pub fn expand(scope: &Scope, embedded: &Matrix) -> Result<Matrix> {
    let others =
        (1..STREAMS).map(|stream| projected(scope, "altup_proj", stream, embedded, embedded));
    let others = others.collect::<Result<Vec<_>>>()?;
    Ok(Matrix::side_by_side(&Vec::from_iter(
        [embedded].into_iter().chain(&others),
    )))
}

/// The mean of the streams.
pub fn merge(scope: &Scope, streams: &Matrix) -> Result<Matrix> {
    let streams = streams.clone().split([scope.width; STREAMS]);
    let mut sum = streams[0].clone();
    for (index, stream) in streams.iter().enumerate().skip(1) {
        scope.add(
            &mut sum,
            projected(scope, "altup_unembd_proj", index, stream, &streams[0])?,
        )?;
    }
    scope.scale(&mut sum, 1.0 / STREAMS as f32);
    Ok(sum)
}

/// Adds to each stream a mix of them all.
pub fn predict(scope: &Scope, streams: &mut Matrix) -> Result<()> {
    let (width, active) = (scope.width, streams.columns(0..scope.width));
    let shares = scope.project(
        "altup_predict_coef",
        &modalities(scope, &active)?,
        STREAMS * STREAMS,
    )?;
    streams.change_rows(scope.threads, |token, row| {
        let before = row.to_vec();
        for (stream, shares) in row.chunks_mut(width).zip(shares.row(token).chunks(STREAMS)) {
            (before.chunks(width).zip(shares))
                .for_each(|(other, &share)| add_scaled(stream, other, share));
        }
    });
    Ok(())
}

/// Adds to each stream a share of what the layer's `result` differs by from the first.
pub fn correct(scope: &Scope, streams: &mut Matrix, result: &Matrix) -> Result<()> {
    let shares = scope.project("altup_correct_coef", &modalities(scope, result)?, STREAMS)?;
    streams.change_rows(scope.threads, |token, row| {
        let mut change = result.row(token).to_vec();
        add_scaled(&mut change, row, -1.0);
        for (stream, share) in row.chunks_mut(scope.width).zip(shares.row(token)) {
            add_scaled(stream, &change, share + 1.0);
        }
    });
    Ok(())
}

pub fn add_to_inactive(scope: &Scope, streams: &mut Matrix, term: &Matrix) {
    streams.change_rows(scope.threads, |token, row| {
        for stream in row.chunks_mut(scope.width).skip(1) {
            add_scaled(stream, term.row(token), 1.0);
        }
    });
}

fn modalities(scope: &Scope, active: &Matrix) -> Result<Matrix> {
    let mut inputs = scope.norm("altup_router_norm", active)?;
    scope.scale(&mut inputs, (scope.width as f32).recip());
    let mut modalities = scope.project("altup_router", &inputs, STREAMS)?;
    scope.activate(&mut modalities, Activation::Tanh);
    Ok(modalities)
}

/// `inputs` times a stream's own matrix, with each row made as long as that of `like`.
fn projected(
    scope: &Scope,
    stem: &str,
    stream: usize,
    inputs: &Matrix,
    like: &Matrix,
) -> Result<Matrix> {
    let own = scope.sliced(Slice::Head(stream - 1), STREAMS - 1);
    let mut outputs = own.multiply(stem, inputs, scope.width)?;
    let squares = |row| sum_of(row, |x| x * x);
    let ratio =
        |(own, wanted)| (squares(wanted) / squares(own).max(f64::MIN_POSITIVE)).sqrt() as f32;
    let ratios = Vec::from_iter(outputs.rows().zip(like.rows()).map(ratio));
    outputs.scale_rows(&ratios);
    Ok(outputs)
}
