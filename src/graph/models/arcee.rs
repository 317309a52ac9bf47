//! Arcee's AFM: Llama's attention, and squared ReLU without a gate.

use super::Graph;
use crate::graph::blocks::{Attention, Pairing, RELU_SQUARED, Rope};

pub const ARCEE: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, RELU_SQUARED)?;
    layer.add(x, fed)
});
