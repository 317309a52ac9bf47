//! PLM: latent attention, then a squared ReLU with no gate.

use super::Graph;
use crate::graph::blocks::{Pairing, RELU_SQUARED, Rope};

pub const PLM: Graph = Graph::new(|layer, x| {
    let rope = Rope::new(layer, Pairing::Neighbours);
    let attended = layer.expanded_latent_attention(&layer.norm("attn_norm", x)?, &rope)?;
    layer.add(x, attended)?;
    let fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, RELU_SQUARED)?;
    layer.add(x, fed)
});
