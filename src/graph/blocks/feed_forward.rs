//! Feed-forward networks: a layer's own, its shared expert, or one routed expert.

use super::{Activation, Scope};
use crate::error::Result;
use crate::graph::names::Slice;
use crate::matrix::Matrix;

/// Tokens whose gates are held at a time, which nearly halves the memory of the widest step.
const GATED_TOKENS: usize = 4096;

#[derive(Clone, Copy)]
pub struct FeedForward(pub Activation, pub Gating);

#[derive(Clone, Copy, PartialEq)]
pub enum Gating {
    None,
    /// By `ffn_gate`. Experts may have it fused with `ffn_up`, in `ffn_gate_up_exps`.
    Separate,
    /// By the first half of `ffn_up`.
    Fused,
}

pub const SWIGLU: FeedForward = FeedForward(Activation::Silu, Gating::Separate);
pub const GEGLU: FeedForward = FeedForward(Activation::Gelu, Gating::Separate);
pub const GELU: FeedForward = FeedForward(Activation::Gelu, Gating::None);
pub const RELU_SQUARED: FeedForward = FeedForward(Activation::ReluSquared, Gating::None);

impl Scope<'_> {
    pub fn feed_forward(&self, inputs: &Matrix, kind: FeedForward) -> Result<Matrix> {
        self.network(inputs, kind, "")
    }

    pub fn shared_expert(&self, inputs: &Matrix, kind: FeedForward) -> Result<Matrix> {
        self.network(inputs, kind, "_shexp")
    }

    /// Qwen's, whose output a sigmoid gate scales for each token.
    pub fn gated_shared_expert(&self, inputs: &Matrix, kind: FeedForward) -> Result<Matrix> {
        let mut gates = self.project("ffn_gate_inp_shexp", inputs, 1)?;
        Activation::Sigmoid.apply(&mut gates.values);
        let mut outputs = self.shared_expert(inputs, kind)?;
        outputs.scale_rows(&gates.values);
        Ok(outputs)
    }

    /// `suffix` ends the stems of its matrices.
    pub(super) fn network(
        &self,
        inputs: &Matrix,
        kind: FeedForward,
        suffix: &str,
    ) -> Result<Matrix> {
        let FeedForward(activation, gating) = kind;
        let [gate, up, gate_up, down] =
            ["gate", "up", "gate_up", "down"].map(|part| format!("ffn_{part}{suffix}"));
        let hidden = match gating {
            Gating::None => {
                let mut hidden = self.project(&up, inputs, self.row_count(&up)?)?;
                self.activate(&mut hidden, activation);
                hidden
            }
            Gating::Separate if self.slice.0 != Slice::Whole && self.has(&gate_up) => {
                self.fused_hidden(inputs, activation, &gate_up)?
            }
            Gating::Separate => self.gated_hidden(inputs, activation, [&gate, &up])?,
            Gating::Fused => self.fused_hidden(inputs, activation, &up)?,
        };
        self.project(&down, &hidden, inputs.row_len)
    }

    /// The input of the last matrix.
    pub fn gated_hidden(
        &self,
        inputs: &Matrix,
        activation: Activation,
        [gate, up]: [&str; 2],
    ) -> Result<Matrix> {
        self.observe(inputs, &[gate, up])?;
        let len = self.row_count(up)?;
        let mut hidden = self.multiply(up, inputs, len)?;
        if inputs.row_count() <= GATED_TOKENS {
            return Ok(self.gated(&hidden, self.multiply(gate, inputs, len)?, activation));
        }
        for (block, hidden) in hidden.values.chunks_mut(GATED_TOKENS * len).enumerate() {
            let tokens = (block * GATED_TOKENS..).take(hidden.len() / len);
            let mut gates = self.multiply(gate, &inputs.select(tokens), len)?;
            gates.change_rows(self.threads, |token, gates| {
                activation.gate(gates, &hidden[token * len..]);
            });
            hidden.copy_from_slice(&gates.values);
        }
        Ok(hidden)
    }

    fn fused_hidden(&self, inputs: &Matrix, activation: Activation, stem: &str) -> Result<Matrix> {
        let len = self.row_count(stem)?.div_ceil(2);
        let mut both = self.project(stem, inputs, 2 * len)?;
        both.change_rows(self.threads, |_, row| {
            let (gates, values) = row.split_at_mut(len);
            activation.gate(gates, values);
        });
        Ok(both.columns(0..len))
    }
}
