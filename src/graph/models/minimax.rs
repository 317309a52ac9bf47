//! MiniMax-M2, and M3 with its sparse attention.

use super::Graph;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gating, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring,
};

pub const MINIMAX_M2: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::Whole;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let mut routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
    routing.normalizes = true;
    layer.add(
        x,
        layer.mixture(&layer.norm("ffn_norm", x)?, SWIGLU, &routing)?,
    )
});

pub const MINIMAX_M3: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.chooses_blocks = !layer.is_leading_dense();
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let inputs = layer.norm("ffn_norm", x)?;
    let kind = FeedForward(Activation::ClampedSilu, Gating::Separate);
    let fed = match layer.is_leading_dense() {
        true => layer.feed_forward(&inputs, kind)?,
        false => layer.mixture(&inputs, kind, &Routing::from_keys(layer, Scoring::Sigmoid)?)?,
    };
    layer.add(x, fed)
});
