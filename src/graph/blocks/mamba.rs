//! The selective state-space layers of Mamba and Mamba-2.

use super::{Activation, Layer};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::{exp, softplus};

/// Mamba's channels are independent. A thread takes this many at a time.
const CHANNEL_BLOCK: usize = 64;

impl Layer<'_> {
    pub fn mamba(&mut self, inputs: &Matrix) -> Result<Matrix> {
        self.mamba_with_norms(inputs, false)
    }

    /// Jamba has weighted norms on the time steps, B and C.
    pub fn mamba_with_norms(&mut self, inputs: &Matrix, has_norms: bool) -> Result<Matrix> {
        let (len, state_len) = (self.keys.required("ssm.inner_size")?, self.state_len()?);
        let rank = self.keys.required("ssm.time_step_rank")?;
        let [x, gates] = self.project("ssm_in", inputs, 2 * len)?.split([len; 2]);
        let x = self.ssm_convolution(&x)?;
        let selection = self.project("ssm_x", &x, rank + 2 * state_len)?;
        let mut selection = selection.split([rank, state_len, state_len]);
        if has_norms {
            for (part, stem) in
                selection
                    .iter_mut()
                    .zip(["ssm_dt_norm", "ssm_b_norm", "ssm_c_norm"])
            {
                *part = self.norm(stem, part)?;
            }
        } else if self.keys.flag("ssm.dt_b_c_rms") == Some(true) {
            for part in &mut selection {
                self.unweighted_norm(part, part.row_len);
            }
        }
        let [short_steps, b, c] = selection;
        let steps = self.project("ssm_dt", &short_steps, len)?;
        let (a, d) = (
            self.values("ssm_a", &[len, state_len])?,
            self.values("ssm_d", &[len])?,
        );

        let y = self.scan(len, CHANNEL_BLOCK, |token, channels, states, out| {
            let (b, c) = (b.row(token), c.row(token));
            for ((channel, state), out) in channels.zip(states.chunks_mut(state_len)).zip(out) {
                let (x, step) = (x.row(token)[channel], softplus(steps.row(token)[channel]));
                for ((state, a), b) in state.iter_mut().zip(&a[channel * state_len..]).zip(b) {
                    *state = *state * exp(step * a) + step * x * b;
                }
                *out =
                    d[channel] * x + state.iter().zip(c).map(|(state, c)| state * c).sum::<f32>();
            }
        })?;
        self.project(
            "ssm_out",
            &self.gated(&y, gates, Activation::Silu),
            self.width,
        )
    }

    pub fn mamba2(&mut self, inputs: &Matrix) -> Result<Matrix> {
        self.mamba2_with_norm(inputs, true)
    }

    /// The small Falcon-H1 models have no norm after the gate.
    pub fn mamba2_with_norm(&mut self, inputs: &Matrix, has_norm: bool) -> Result<Matrix> {
        let (len, state_len) = (self.keys.required("ssm.inner_size")?, self.state_len()?);
        let heads = self.divisor("ssm.time_step_rank", len)?;
        let groups = self.divisor("ssm.group_count", heads)?;
        let (head_len, shared_len) = (len / heads, groups * state_len);
        let parts = [len, len + 2 * shared_len, heads];
        let all = self.project("ssm_in", inputs, parts.iter().sum())?;
        let [gates, convolved, steps] = all.split(parts);
        let [x, b, c] = self
            .ssm_convolution(&convolved)?
            .split([len, shared_len, shared_len]);
        drop(convolved);
        let step_bias = self.values("ssm_dt.bias", &[heads])?;
        let (a, d) = (
            self.values("ssm_a", &[heads, 1])?,
            self.values("ssm_d", &[heads, 1])?,
        );

        let y = self.scan(len, head_len, |token, columns, state, out| {
            let head = columns.start / head_len;
            let step = softplus(steps.row(token)[head] + step_bias[head]);
            let (x, decay) = (&x.row(token)[columns], exp(step * a[head]));
            let [b, c] = [&b, &c].map(|all| &all.row(token)[head / (heads / groups) * state_len..]);
            (out.iter_mut().zip(x)).for_each(|(out, x)| *out = d[head] * x);
            for ((state, b), c) in state.chunks_exact_mut(head_len).zip(b).zip(c) {
                for ((state, x), out) in state.iter_mut().zip(x).zip(&mut *out) {
                    *state = *state * decay + step * b * x;
                    *out += *state * c;
                }
            }
        })?;
        let mut gated = self.gated(&y, gates, Activation::Silu);
        if has_norm {
            self.norm_heads("ssm_norm", &mut gated, len / groups)?;
        }
        self.project("ssm_out", &gated, self.width)
    }
}
