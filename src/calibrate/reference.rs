//! The unquantized model's predictions, from which a probe's divergence is measured.

use crate::matrix::Matrix;
use crate::vector::softmax;

pub struct Reference {
    logits: Matrix,
    probabilities: Matrix,
}

impl Reference {
    pub fn new(logits: Matrix) -> Self {
        let mut probabilities = logits.clone();
        (probabilities.values.chunks_exact_mut(logits.row_len)).for_each(softmax);
        Self {
            logits,
            probabilities,
        }
    }

    /// To second order: half the variance of the change in the logits. Unlike the exact figure, that
    /// grows as the squared error does, so it can be scaled to other types.
    pub fn divergence(&self, logits: &Matrix) -> f64 {
        let of_token = |token| {
            let changes = logits.row(token).iter().zip(self.logits.row(token));
            let (mut total, mut mean, mut square) = (0.0, 0.0, 0.0);
            for ((after, before), &probability) in changes.zip(self.probabilities.row(token)) {
                let (change, probability) = (f64::from(after - before), f64::from(probability));
                total += probability;
                mean += probability * change;
                square += probability * change * change;
            }
            ((square - mean * mean / total) / 2.0).max(0.0)
        };
        (0..logits.row_count()).map(of_token).sum::<f64>() / logits.row_count() as f64
    }
}
