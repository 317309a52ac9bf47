//! The unquantized model's outputs, from which a probe's divergence is measured.

use crate::matrix::Matrix;
use crate::vector::{add_scaled, softmax, sum_of};

pub struct Reference {
    /// Logits, or an embedding model's last states.
    outputs: Matrix,
    /// `None` for an embedding model.
    probabilities: Option<Matrix>,
}

impl Reference {
    pub fn new(outputs: Matrix, are_logits: bool) -> Self {
        let probabilities = are_logits.then(|| {
            let mut probabilities = outputs.clone();
            (probabilities.values.chunks_exact_mut(outputs.row_len)).for_each(softmax);
            probabilities
        });
        Self {
            outputs,
            probabilities,
        }
    }

    /// The KL divergence of logits, or the relative squared error of states.
    pub fn divergence(&self, outputs: &Matrix) -> f64 {
        if let Some(probabilities) = &self.probabilities {
            return self.kl_divergence(outputs, probabilities);
        }
        let mut errors = outputs.values.clone();
        add_scaled(&mut errors, &self.outputs.values, -1.0);
        let energy = |values| sum_of(values, |x| x * x);
        energy(&errors) / energy(&self.outputs.values).max(f64::MIN_POSITIVE)
    }

    /// To second order: half the variance of the change in the logits. Unlike the exact figure, that
    /// grows as the squared error does, so it can be scaled to other types.
    fn kl_divergence(&self, logits: &Matrix, probabilities: &Matrix) -> f64 {
        let of_token = |token| {
            let changes = logits.row(token).iter().zip(self.outputs.row(token));
            let (mut total, mut mean, mut square) = (0.0, 0.0, 0.0);
            for ((after, before), &probability) in changes.zip(probabilities.row(token)) {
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
