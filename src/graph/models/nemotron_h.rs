//! Nemotron-H: each layer is one of Mamba-2, attention without a rope, or feed-forward.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, RELU_SQUARED, Routing, Scoring};
use crate::matrix::Matrix;

pub const NEMOTRON_H: Graph = Graph::new(|layer, x| {
    let inputs = layer.norm("attn_norm", x)?;
    let change = if layer.keys.in_layer("feed_forward_length", layer.index) > Some(0) {
        feed_forward(layer, &inputs)?
    } else if layer.has_attention() {
        layer.attention(&inputs, &Attention::new(layer, None)?)?
    } else {
        layer.mamba2(&inputs)?
    };
    layer.add(x, change)
});

fn feed_forward(layer: &Layer, inputs: &Matrix) -> Result<Matrix> {
    if layer.keys.count("expert_count").is_none() {
        return layer.feed_forward(inputs, RELU_SQUARED);
    }
    let routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
    let Some(latent_len) = layer.keys.count("moe_latent_size") else {
        return layer.mixture(inputs, RELU_SQUARED, &routing);
    };
    // The routed experts work in a narrower space.
    let latent = layer.project("ffn_latent_down", inputs, latent_len)?;
    let routed = layer.routed_experts(
        &latent,
        &layer.router(inputs, &routing)?,
        RELU_SQUARED,
        &routing,
    )?;
    let mut sum = layer.project("ffn_latent_up", &routed, layer.width)?;
    layer.add(&mut sum, layer.shared_expert(inputs, RELU_SQUARED)?)?;
    Ok(sum)
}
