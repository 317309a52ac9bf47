//! RMS norm and layer norm. The graph says which of the two a model has.

use super::Scope;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::sum_of;

impl Scope<'_> {
    /// Normalizes each row.
    pub fn norm(&self, stem: &str, inputs: &Matrix) -> Result<Matrix> {
        let mut outputs = inputs.clone();
        self.norm_heads(stem, &mut outputs, inputs.row_len)?;
        Ok(outputs)
    }

    /// Normalizes each run of `len` values. The heads share their weights, or each has its own.
    pub fn norm_heads(&self, stem: &str, values: &mut Matrix, len: usize) -> Result<()> {
        let name = format!("{stem}.weight");
        let sets = match self.shape(&name) {
            Some([_, _]) => values.row_len / len,
            _ => 1,
        };
        let gains = self.values(&name, &[sets, len])?;
        let bias = self.bias(stem, len)?.unwrap_or(vec![0.0; len]);
        let (centres, epsilon) = self.pass.network.norm;
        values.change_rows(self.threads, |_, row| {
            for (head, gains) in row.chunks_exact_mut(len).zip(gains.chunks(len).cycle()) {
                let (mean, scale) = mean_and_scale(head, centres, epsilon);
                for ((x, gain), bias) in head.iter_mut().zip(gains).zip(&bias) {
                    *x = (*x - mean) * scale * gain + bias;
                }
            }
        });
        Ok(())
    }

    /// RMS norm of each run of `len` values, without weights.
    pub fn unweighted_norm(&self, values: &mut Matrix, len: usize) {
        let (_, epsilon) = self.pass.network.norm;
        values.change_rows(self.threads, |_, row| {
            for head in row.chunks_exact_mut(len) {
                let (_, scale) = mean_and_scale(head, false, epsilon);
                head.iter_mut().for_each(|x| *x *= scale);
            }
        });
    }

    /// Gives each run of `len` values the Euclidean length 1.
    pub(super) fn l2_norm(&self, values: &mut Matrix, len: usize) {
        let (_, epsilon) = self.pass.network.norm;
        values.change_rows(self.threads, |_, row| {
            for head in row.chunks_exact_mut(len) {
                let length = (sum_of(head, |x| x * x).sqrt() as f32).max(epsilon);
                head.iter_mut().for_each(|x| *x /= length);
            }
        });
    }
}

fn mean_and_scale(values: &[f32], centres: bool, epsilon: f32) -> (f32, f32) {
    let len = values.len() as f32;
    let mean = match centres {
        true => sum_of(values, |x| x) as f32 / len,
        false => 0.0,
    };
    let variance = sum_of(values, |x| (x - mean) * (x - mean)) as f32 / len;
    (mean, (variance + epsilon).sqrt().recip())
}
