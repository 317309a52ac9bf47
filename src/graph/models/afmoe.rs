//! Arcee's Trinity: gated attention, a norm on both sides of each branch, and experts.

use super::{Graph, bailingmoe2::dense_then_mixture, gemma::scale_embedding};
use crate::error::Result;
use crate::graph::blocks::{Attention, Gate, Layer, Pairing, QkNorm, Rope, Scoring};
use crate::matrix::Matrix;

pub const AFMOE: Graph = Graph {
    start: scale_embedding,
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.gate = Gate::Separate;
    if let Some(window) = layer.sliding_window(4) {
        attention.product.window = window;
        attention.rope = attention.rope.map(|rope| rope.with_sliding_base(layer));
    }
    if layer.ends_period(4) {
        attention.rope = None;
    }
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, layer.norm("post_attention_norm", &attended)?)?;
    let fed = dense_then_mixture(layer, &layer.norm("ffn_norm", x)?, Scoring::Sigmoid)?;
    layer.add(x, layer.norm("post_ffw_norm", &fed)?)
}
