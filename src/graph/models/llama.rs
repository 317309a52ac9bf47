//! Llama, and what differs from it only in its rope: Mistral, Mixtral, Mistral 3 and SmolLM3.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, Rope, Routing, SWIGLU, Temperature};
use crate::matrix::Matrix;

pub const LLAMA: Graph = Graph::new(|layer, x| {
    let rope = Rope::new(layer, Pairing::Neighbours);
    llama_layer(layer, x, &Attention::new(layer, Some(rope))?)
});

pub const SMOLLM3: Graph = Graph::new(|layer, x| {
    let rope = (!layer.ends_period(4)).then(|| Rope::new(layer, Pairing::Neighbours));
    llama_layer(layer, x, &Attention::new(layer, rope)?)
});

pub const MISTRAL3: Graph = Graph::new(|layer, x| {
    let (keys, mut rope) = (layer.keys, Rope::new(layer, Pairing::Neighbours));
    rope = rope.with_stated_turns(layer);
    if rope.yarn_turns.is_some() {
        let strength = keys.positive("rope.scaling.yarn_log_multiplier");
        rope.magnitude /= strength.map_or(1.0, |strength| rope.mscale(strength));
    }
    let mut attention = Attention::new(layer, Some(rope))?;
    if let Some(scale) = keys.positive("attention.temperature_scale") {
        let len = keys.count("rope.scaling.original_context_length");
        let len = len.map_or_else(|| keys.required("context_length"), Ok)?;
        attention.temperature = Some(Temperature {
            scale,
            len,
            offset: 0,
        });
    }
    llama_layer(layer, x, &attention)
});

/// Attention, then SwiGLU or a mixture of such experts, each after a norm.
pub fn llama_layer(layer: &mut Layer, x: &mut Matrix, attention: &Attention) -> Result<()> {
    let attended = layer.attention(&layer.norm("attn_norm", x)?, attention)?;
    layer.add(x, attended)?;
    layer.add(x, dense_or_mixture(layer, &layer.norm("ffn_norm", x)?)?)
}

/// A model that counts experts has them in every layer.
pub fn dense_or_mixture(layer: &Layer, inputs: &Matrix) -> Result<Matrix> {
    match layer.keys.count("expert_count") {
        Some(_) => layer.mixture(inputs, SWIGLU, &Routing::top_k_softmax(layer)?),
        None => layer.feed_forward(inputs, SWIGLU),
    }
}
