//! Kimi Linear: delta attention in most layers, and latent attention without rope in the others.

use super::Graph;
use crate::graph::blocks::{LatentAttention, Routing, SWIGLU, Scoring};

pub const KIMI_LINEAR: Graph = Graph::new(|layer, x| {
    let inputs = layer.norm("attn_norm", x)?;
    let mixed = match layer.has_attention() {
        true => layer.latent_attention(&inputs, &LatentAttention::new(None))?,
        false => layer.kimi_delta_attention(&inputs)?,
    };
    layer.add(x, mixed)?;
    let inputs = layer.norm("ffn_norm", x)?;
    if layer.is_leading_dense() {
        return layer.add(x, layer.feed_forward(&inputs, SWIGLU)?);
    }
    let mut routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
    routing.normalizes = true;
    layer.add(x, layer.mixture(&inputs, SWIGLU, &routing)?)
});
