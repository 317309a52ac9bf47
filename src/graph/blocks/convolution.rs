//! Short convolutions along a sequence, with a kernel for each channel.

use super::{Activation, Layer};
use crate::error::Result;
use crate::matrix::{Matrix, by_columns};

impl Layer<'_> {
    /// LFM2's mixer: a convolution between two gates.
    pub fn short_convolution(&mut self, inputs: &Matrix) -> Result<Matrix> {
        let width = self.width;
        let all = self.project("shortconv.in_proj", inputs, 3 * width)?;
        let [before, after, values] = all.split([width; 3]);
        let kernel_len = self.keys.required("shortconv.l_cache")?;
        let lookahead = if self.is_causal() {
            0
        } else {
            (kernel_len - 1) / 2
        };
        let gated = self.gated(&values, before, Activation::Identity);
        let mixed = self.convolve("shortconv.conv", &gated, kernel_len, lookahead)?;
        let gated = self.gated(&mixed, after, Activation::Identity);
        self.project("shortconv.out_proj", &gated, width)
    }

    /// The causal convolution and SiLU that come before a recurrence.
    pub(super) fn ssm_convolution(&mut self, inputs: &Matrix) -> Result<Matrix> {
        let kernel_len = self.keys.required("ssm.conv_kernel")?;
        let mut outputs = self.convolve("ssm_conv1d", inputs, kernel_len, 0)?;
        self.activate(&mut outputs, Activation::Silu);
        Ok(outputs)
    }

    /// The kernel's last tap falls `lookahead` tokens after the token itself.
    fn convolve(
        &mut self,
        stem: &str,
        inputs: &Matrix,
        kernel_len: usize,
        lookahead: usize,
    ) -> Result<Matrix> {
        let kernels = self.values(&format!("{stem}.weight"), &[inputs.row_len, kernel_len])?;
        let mut outputs = self.convolve_with(&kernels, inputs, lookahead);
        self.add_bias(stem, &mut outputs)?;
        Ok(outputs)
    }

    /// `kernels` has the taps of one channel after another.
    pub(super) fn convolve_with(
        &mut self,
        kernels: &[f32],
        inputs: &Matrix,
        lookahead: usize,
    ) -> Matrix {
        let kernel_len = kernels.len() / inputs.row_len;
        let taps = by_columns(kernels, &Vec::from_iter(0..kernel_len));
        let (threads, sequence_len) = (self.threads, self.batch.sequence_len);
        let seen = self.cache.as_mut().map_or(inputs, |cache| {
            cache.convolution.append(inputs);
            &cache.convolution
        });
        let earlier = seen.row_count() - inputs.row_count();
        let mut outputs = Matrix::zeros(inputs.row_count(), inputs.row_len);
        outputs.change_rows(threads, |token, sums| {
            let start = token - token % sequence_len;
            let own_rows = start..start + earlier + sequence_len;
            for (back, tap) in taps.values.rchunks(taps.row_len).enumerate() {
                let row = (earlier + token + lookahead).checked_sub(back);
                if let Some(row) = row.filter(|row| own_rows.contains(row)) {
                    let terms = seen.row(row).iter().zip(tap);
                    (sums.iter_mut().zip(terms)).for_each(|(sum, (x, weight))| *sum += x * weight);
                }
            }
        });
        if let Some(cache) = &mut self.cache {
            let count = cache.convolution.row_count();
            cache.convolution =
                (cache.convolution).select(count.saturating_sub(kernel_len - 1)..count);
        }
        outputs
    }
}
