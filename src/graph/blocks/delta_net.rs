//! The gated delta net: the linear attention of Qwen3-Next and Qwen3.5.
//!
//! Each head holds a matrix from keys to values. A token lets it decay, moves what it gives for the
//! token's key towards the token's value, and reads it with the token's query.

use super::{Activation, Layer};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::{add_scaled, exp, sigmoid, softplus};

/// Which heads of values share a head of keys.
#[derive(Clone, Copy, PartialEq)]
pub enum HeadOrder {
    /// Neighbours do. Their rates and decays come from one matrix, `ssm_ba`, a group at a time.
    Grouped,
    /// The heads of keys repeat in turn.
    Tiled,
}

impl Layer<'_> {
    pub fn delta_net(&mut self, inputs: &Matrix, order: HeadOrder) -> Result<Matrix> {
        if self.has("ssm_in") {
            return Err(self.unsupported("the delta net in its older layout, with ssm_in"));
        }
        let (heads, len) = (self.keys.required("ssm.time_step_rank")?, self.state_len()?);
        let key_heads = self.divisor("ssm.group_count", heads)?;
        let (parts, group) = (
            [key_heads * len, key_heads * len, heads * len],
            heads / key_heads,
        );
        let (qkv, gate) = (("attn_qkv", parts.iter().sum()), ("attn_gate", heads * len));
        let [qkv, gates, rates, decays] = if order == HeadOrder::Tiled {
            self.project_each(
                [qkv, gate, ("ssm_beta", heads), ("ssm_alpha", heads)],
                inputs,
            )?
        } else {
            let [qkv, gates, both] =
                self.project_each([qkv, gate, ("ssm_ba", 2 * heads)], inputs)?;
            let [rates, decays] =
                [0..group, group..2 * group].map(|half| both.head_columns(2 * group, half));
            [qkv, gates, rates, decays]
        };
        let [mut queries, mut keys, values] = self.ssm_convolution(&qkv)?.split(parts);
        drop(qkv);
        self.l2_norm(&mut queries, len);
        self.l2_norm(&mut keys, len);
        self.scale(&mut queries, (len as f32).sqrt().recip());
        let (bias, a) = (
            self.values("ssm_dt.bias", &[heads])?,
            self.values("ssm_a", &[heads])?,
        );

        let mut mixed = self.scan(heads * len, len, |token, columns, state, out| {
            let head = columns.start / len;
            let key_head = match order {
                HeadOrder::Grouped => head / group,
                HeadOrder::Tiled => head % key_heads,
            };
            let [query, key] = [&queries, &keys].map(|all| &all.row(token)[key_head * len..]);
            let decay = exp(a[head] * softplus(decays.row(token)[head] + bias[head]));
            let rate = sigmoid(rates.row(token)[head]);
            let mut error = values.row(token)[columns].to_vec();
            for (row, key) in state.chunks_exact(len).zip(key) {
                add_scaled(&mut error, row, -decay * key);
            }
            out.fill(0.0);
            for ((row, key), query) in state.chunks_exact_mut(len).zip(key).zip(query) {
                for ((state, error), out) in row.iter_mut().zip(&error).zip(&mut *out) {
                    *state = *state * decay + rate * key * error;
                    *out += *state * query;
                }
            }
        })?;
        self.norm_heads("ssm_norm", &mut mixed, len)?;
        self.project(
            "ssm_out",
            &self.gated(&mixed, gates, Activation::Silu),
            self.width,
        )
    }
}
