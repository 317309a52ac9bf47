//! Llama 4: chunked attention, every fourth layer without a rope, and experts in some layers.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{
    Attention, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring, Temperature, Window,
};
use crate::matrix::Matrix;

/// llama.cpp reads none of these from the file.
const CHUNK_LEN: usize = 8192;
const TEMPERATURE: Temperature = Temperature {
    scale: 0.1,
    len: CHUNK_LEN,
    offset: 1,
};
const MAVERICK_EXPERTS: usize = 128;

pub const LLAMA4: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let (keys, mut attention) = (layer.keys, Attention::new(layer, None)?);
    let is_chunked = keys.integer("attention.sliding_window") != Some(0);
    let mut rope = Rope::new(layer, Pairing::Neighbours);
    if is_chunked && layer.is_sliding(4) {
        attention.product.window = Window::Chunked(CHUNK_LEN);
        rope = rope.with_sliding_base(layer);
    }
    if layer.ends_period(if is_chunked { 4 } else { layer.layer_count() }) {
        attention.temperature = is_chunked.then_some(TEMPERATURE);
    } else {
        attention.rope = Some(rope);
        if keys.count("expert_count") != Some(MAVERICK_EXPERTS) {
            attention.qk_norm = QkNorm::Unweighted;
        }
    }
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;

    let inputs = layer.norm("ffn_norm", x)?;
    if !layer.ends_period(keys.integer("interleave_moe_layer_step").unwrap_or(0)) {
        return layer.add(x, layer.feed_forward(&inputs, SWIGLU)?);
    }
    let mut routing = Routing::new(layer, Scoring::Sigmoid)?;
    routing.weighs_inputs = true;
    layer.add(x, layer.mixture(&inputs, SWIGLU, &routing)?)
}
