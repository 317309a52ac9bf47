//! Kimi Linear: delta attention in most layers, and latent attention without rope in the others.

use super::{Graph, minimax::normalized_mixture};
use crate::graph::blocks::{LatentAttention, SWIGLU};

pub const KIMI_LINEAR: Graph = Graph::new(|layer, x| {
    let inputs = layer.norm("attn_norm", x)?;
    let mixed = match layer.has_attention() {
        true => layer.latent_attention(&inputs, &LatentAttention::new(None))?,
        false => layer.kimi_delta_attention(&inputs)?,
    };
    layer.add(x, mixed)?;
    let inputs = layer.norm("ffn_norm", x)?;
    let fed = match layer.is_leading_dense() {
        true => layer.feed_forward(&inputs, SWIGLU)?,
        false => normalized_mixture(layer, &inputs)?,
    };
    layer.add(x, fed)
});
