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
        self.weighted_norm(stem, values, len, self.pass.network.norm)
    }

    /// As `norm_heads`, but always a layer norm, with PyTorch's usual epsilon.
    pub(super) fn layer_norm_heads(
        &self,
        stem: &str,
        values: &mut Matrix,
        len: usize,
    ) -> Result<()> {
        self.weighted_norm(stem, values, len, (true, 1e-5))
    }

    /// As `norm`, without weights.
    pub fn plain_norm(&self, inputs: &Matrix) -> Matrix {
        let (mut outputs, (centres, epsilon)) = (inputs.clone(), self.pass.network.norm);
        outputs.change_rows(self.threads, |_, row| {
            let (mean, scale) = mean_and_scale(row, centres, epsilon);
            row.iter_mut().for_each(|x| *x = (*x - mean) * scale);
        });
        outputs
    }

    fn weighted_norm(
        &self,
        stem: &str,
        values: &mut Matrix,
        len: usize,
        (centres, epsilon): (bool, f32),
    ) -> Result<()> {
        let name = format!("{stem}.weight");
        let sets = match self.shape(&name) {
            Some([_, _]) => values.row_len / len,
            _ => 1,
        };
        let gains = self.values(&name, &[sets, len])?;
        let bias = match sets {
            1 => self.bias(stem, len)?,
            _ => self.values_if_present(&format!("{stem}.bias"), &[sets, len])?,
        };
        let bias = bias.unwrap_or(vec![0.0; sets * len]);
        values.change_rows(self.threads, |_, row| {
            let weights = gains.chunks(len).zip(bias.chunks(len)).cycle();
            for (head, (gains, bias)) in row.chunks_exact_mut(len).zip(weights) {
                let (mean, scale) = mean_and_scale(head, centres, epsilon);
                for ((x, gain), bias) in head.iter_mut().zip(gains).zip(bias) {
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
