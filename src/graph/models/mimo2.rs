//! MiMo-V2: sliding layers with sinks, and values that are shorter than keys.

use super::{Graph, minimax::normalized_mixture};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, Rope, SWIGLU};
use crate::matrix::Matrix;

pub const MIMO2: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.value_len = layer.keys.required("attention.value_length")?;
    let heads = attention.product.heads.queries;
    attention.product.sinks = layer.values_if_present("attn_sinks.weight", &[heads])?;
    if let Some(window) = layer.sliding_window(1) {
        attention.product.window = window;
        attention.rope = attention.rope.map(|rope| rope.for_sliding_layers(layer));
    }
    let mut attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    if let Some(scale) = layer.keys.positive("attention.value_scale") {
        layer.scale(&mut attended, scale);
    }
    layer.add(x, attended)?;

    let inputs = layer.norm("ffn_norm", x)?;
    let fed = match layer.has("ffn_gate_inp") {
        true => normalized_mixture(layer, &inputs)?,
        false => layer.feed_forward(&inputs, SWIGLU)?,
    };
    layer.add(x, fed)
}
