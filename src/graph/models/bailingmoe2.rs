//! Ling 2, Sarvam and dots.llm1.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring};
use crate::matrix::Matrix;

pub const BAILINGMOE2: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    layer.add(
        x,
        dense_then_mixture(layer, &layer.norm("ffn_norm", x)?, Scoring::Softmax)?,
    )
});

/// SwiGLU in the leading layers, and after them experts that the keys describe.
pub fn dense_then_mixture(layer: &Layer, inputs: &Matrix, usual: Scoring) -> Result<Matrix> {
    match layer.is_leading_dense() {
        true => layer.feed_forward(inputs, SWIGLU),
        false => layer.mixture(inputs, SWIGLU, &Routing::from_keys(layer, usual)?),
    }
}
