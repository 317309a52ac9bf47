//! DeepSeek-V4's residual streams, which lie side by side in a token's row.
//!
//! A branch reads a weighted sum of them, and adds to each with a weight, while they are mixed among
//! themselves. All these weights are projections of the streams.

use crate::error::Result;
use crate::graph::blocks::{Layer, Scope};
use crate::matrix::Matrix;
use crate::vector::{add_scaled, sigmoid, softmax};

/// llama.cpp runs no other number.
const STREAMS: usize = 4;
/// Far past the 20 of real models.
const MAX_ITERATIONS: usize = 1024;

/// For each token, the weights with which a branch reads the streams, then those with which it adds
/// to them, and then a row for each stream of its shares in the new ones.
pub struct Mix(Matrix);

pub fn expand(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    if layer.keys.count("hyper_connection.count") != Some(STREAMS) {
        return Err(layer.keys.bad("hyper_connection.count"));
    }
    *x = Matrix::side_by_side(&[&*x; STREAMS]);
    Ok(())
}

pub fn merge(scope: &Scope, streams: &Matrix) -> Result<Matrix> {
    let weights = logits(scope, "output_hc", streams, &[STREAMS])?;
    Ok(Mix(with_reading_weights(scope, weights)).input(scope, streams))
}

impl Mix {
    pub fn new(scope: &Scope, stem: &str, streams: &Matrix) -> Result<Self> {
        const ITERATIONS: &str = "hyper_connection.sinkhorn_iterations";
        let iterations = (scope.keys.count(ITERATIONS)).filter(|&count| count <= MAX_ITERATIONS);
        let iterations = iterations.ok_or_else(|| scope.keys.bad(ITERATIONS))?;
        let parts = [STREAMS, STREAMS, STREAMS * STREAMS];
        let mut weights = with_reading_weights(scope, logits(scope, stem, streams, &parts)?);
        let epsilon = epsilon(scope);
        weights.change_rows(scope.threads, |_, row| {
            let (adding, shares) = row[STREAMS..].split_at_mut(STREAMS);
            adding.iter_mut().for_each(|x| *x = 2.0 * sigmoid(*x));
            sinkhorn(shares, iterations, epsilon);
        });
        Ok(Self(weights))
    }

    pub fn input(&self, scope: &Scope, streams: &Matrix) -> Matrix {
        let mut sum = Matrix::zeros(streams.row_count(), scope.width);
        sum.change_rows(scope.threads, |token, sum| {
            let each = streams.row(token).chunks_exact(sum.len());
            (each.zip(self.0.row(token))).for_each(|(x, &weight)| add_scaled(sum, x, weight));
        });
        sum
    }

    pub fn add(&self, scope: &Scope, streams: &mut Matrix, branch: &Matrix) -> Result<()> {
        let width = scope.width;
        streams.change_rows(scope.threads, |token, row| {
            let (adding, shares) = self.0.row(token)[STREAMS..].split_at(STREAMS);
            let before = row.to_vec();
            row.fill(0.0);
            for (to, stream) in row.chunks_exact_mut(width).enumerate() {
                add_scaled(stream, branch.row(token), adding[to]);
                for (from, source) in before.chunks_exact(width).enumerate() {
                    add_scaled(stream, source, shares[from * STREAMS + to]);
                }
            }
        });
        scope.require_finite(streams)
    }
}

fn epsilon(scope: &Scope) -> f32 {
    scope.keys.number("hyper_connection.epsilon").unwrap_or(0.0)
}

/// The projections of the streams. Each of the `parts` of a row has a scale of its own.
fn logits(scope: &Scope, stem: &str, streams: &Matrix, parts: &[usize]) -> Result<Matrix> {
    let (len, mut normed) = (parts.iter().sum(), streams.clone());
    scope.unweighted_norm(&mut normed, streams.row_len);
    // These matrices are never quantized, so calibration need not see their inputs.
    let mut logits = scope.multiply(&format!("{stem}_fn"), &normed, len)?;
    let bases = scope.values(&format!("{stem}_base.weight"), &[len])?;
    let scales = scope.values(&format!("{stem}_scale.weight"), &[parts.len()])?;
    let scales = (scales.into_iter().zip(parts)).flat_map(|(scale, &len)| vec![scale; len]);
    let terms = Vec::from_iter(scales.zip(bases));
    logits.change_rows(scope.threads, |_, row| {
        (row.iter_mut().zip(&terms)).for_each(|(x, (scale, base))| *x = *x * scale + base);
    });
    Ok(logits)
}

fn with_reading_weights(scope: &Scope, mut logits: Matrix) -> Matrix {
    let epsilon = epsilon(scope);
    logits.change_rows(scope.threads, |_, row| {
        (row[..STREAMS].iter_mut()).for_each(|x| *x = sigmoid(*x) + epsilon);
    });
    logits
}

/// Turns a square of logits into shares whose rows and columns each sum to nearly one.
fn sinkhorn(shares: &mut [f32], iterations: usize, epsilon: f32) {
    shares.chunks_exact_mut(STREAMS).for_each(softmax);
    shares.iter_mut().for_each(|x| *x += epsilon);
    let mut normalize = |between_lines: usize, within_line: usize| {
        for line in 0..STREAMS {
            let places = (0..STREAMS).map(|index| line * between_lines + index * within_line);
            let sum: f32 = places.clone().map(|place| shares[place]).sum();
            places.for_each(|place| shares[place] /= sum + epsilon);
        }
    };
    normalize(1, STREAMS);
    for _ in 1..iterations {
        normalize(STREAMS, 1);
        normalize(1, STREAMS);
    }
}
