//! MiniMax-M2, and M3 with its sparse attention.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::error::Result;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gating, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU,
    Scoring,
};
use crate::matrix::Matrix;

pub const MINIMAX_M2: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::Whole;
    pre_norm_layer(layer, x, &attention, "ffn_norm", normalized_mixture)
});

pub const MINIMAX_M3: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.chooses_blocks = !layer.is_leading_dense();
    let kind = FeedForward(Activation::ClampedSilu, Gating::Separate);
    pre_norm_layer(
        layer,
        x,
        &attention,
        "ffn_norm",
        |layer, inputs| match layer.is_leading_dense() {
            true => layer.feed_forward(inputs, kind),
            false => layer.mixture(inputs, kind, &Routing::from_keys(layer, Scoring::Sigmoid)?),
        },
    )
});

/// Experts whose weights sum to one, whatever the keys say.
pub fn normalized_mixture(layer: &Layer, inputs: &Matrix) -> Result<Matrix> {
    let mut routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
    routing.normalizes = true;
    layer.mixture(inputs, SWIGLU, &routing)
}
