//! Kimi's delta attention: a delta net in which each channel of the keys has a decay of its own.

use super::{Activation, Layer};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::{add_scaled, exp, sigmoid, softplus};

impl Layer<'_> {
    pub fn kimi_delta_attention(&mut self, inputs: &Matrix) -> Result<Matrix> {
        let (heads, len) = (
            self.keys.required("attention.head_count")?,
            self.state_len()?,
        );
        let size = heads * len;
        let matrices = [
            ("attn_q", size),
            ("attn_k", size),
            ("attn_v", size),
            ("ssm_f_a", len),
            ("ssm_g_a", len),
            ("ssm_beta", heads),
        ];
        let [q, k, v, decays, gates, rates] = self.project_each(matrices, inputs)?;
        let [mut queries, mut keys, values] = self.convolve_each([q, k, v])?;
        self.l2_norm(&mut queries, len);
        self.l2_norm(&mut keys, len);
        self.scale(&mut queries, (len as f32).sqrt().recip());

        let mut decays = self.project("ssm_f_b", &decays, size)?;
        let bias = self.values("ssm_dt.bias", &[size])?;
        let a = self.values("ssm_a", &[heads, 1])?;
        decays.change_rows(self.threads, |_, row| {
            for (channel, (x, bias)) in row.iter_mut().zip(&bias).enumerate() {
                *x = exp(a[channel / len] * softplus(*x + bias));
            }
        });

        let mut mixed = self.scan(size, len, |token, columns, state, out| {
            let rate = sigmoid(rates.row(token)[columns.start / len]);
            let [query, key, value, decay] =
                [&queries, &keys, &values, &decays].map(|all| &all.row(token)[columns.clone()]);
            let mut error = value.to_vec();
            for ((row, key), decay) in state.chunks_exact_mut(len).zip(key).zip(decay) {
                row.iter_mut().for_each(|x| *x *= decay);
                add_scaled(&mut error, row, -key);
            }
            out.fill(0.0);
            for ((row, key), query) in state.chunks_exact_mut(len).zip(key).zip(query) {
                add_scaled(row, &error, rate * key);
                add_scaled(out, row, *query);
            }
        })?;
        self.norm_heads("ssm_norm", &mut mixed, len)?;
        let gates = self.project("ssm_g_b", &gates, size)?;
        let gated = self.gated(&mixed, gates, Activation::Sigmoid);
        self.project("attn_output", &gated, self.width)
    }

    /// Queries, keys and values have a causal convolution each, and then SiLU.
    fn convolve_each(&mut self, parts: [Matrix; 3]) -> Result<[Matrix; 3]> {
        let size = parts[0].row_len;
        let shape = [size, 1, self.keys.required("ssm.conv_kernel")?];
        let mut kernels = Vec::new();
        for part in ["q", "k", "v"] {
            kernels.extend(self.values(&format!("ssm_conv1d_{part}.weight"), &shape)?);
        }
        let joined = Matrix::side_by_side(&parts.each_ref());
        drop(parts);
        let mut outputs = self.convolve_with(&kernels, &joined, 0);
        self.activate(&mut outputs, Activation::Silu);
        Ok(outputs.split([size; 3]))
    }
}
