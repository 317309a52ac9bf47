//! DeepSeek V2, V3 and V3.2, and the models built like them: latent attention and experts.

use super::{Graph, bailingmoe2::dense_then_mixture};
use crate::error::Result;
use crate::graph::blocks::{LatentAttention, Layer, Pairing, Rope, Scoring, Temperature};
use crate::matrix::Matrix;

pub const DEEPSEEK2: Graph = Graph::new(|layer, x| {
    // The first files of GLM-4.7-Flash have no key for this, so llama.cpp knows them by their size.
    let usual = match (layer.layer_count(), layer.vocabulary_len()) {
        (47 | 48, 154_880) => Scoring::Sigmoid,
        _ => Scoring::Softmax,
    };
    let attention = with_temperature(layer, with_yarn(layer, |_| 1.0))?;
    latent_layer(layer, x, &attention, usual)
});

pub const MISTRAL4: Graph = Graph::new(|layer, x| {
    let attention = with_temperature(layer, with_yarn(layer, |strength| strength))?;
    latent_layer(layer, x, &attention, Scoring::Softmax)
});

pub const DEEPSEEK32: Graph = Graph::new(|layer, x| {
    let attention = with_indexer(layer, Pairing::Halves);
    latent_layer(layer, x, &attention, Scoring::Sigmoid)
});

pub const GLM_DSA: Graph = Graph::new(|layer, x| {
    const TYPES: &str = "attention.indexer.types";
    let (keys, index) = (layer.keys, layer.index);
    let mut attention = with_indexer(layer, Pairing::Neighbours);
    attention.shares_indexer = match keys.in_layer(TYPES, index) {
        Some(0) if index == 0 => return Err(keys.bad(TYPES)),
        Some(has_own) => has_own == 0,
        // The first files of GLM-5.2 have no such key, so llama.cpp knows them by their context.
        None => keys.count("context_length") >= Some(1 << 20) && index > 2 && index % 4 != 2,
    };
    latent_layer(layer, x, &attention, Scoring::Sigmoid)
});

fn with_indexer(layer: &Layer, pairing: Pairing) -> LatentAttention {
    let (mut attention, mut rope) = (
        with_yarn(layer, |strength| strength),
        Rope::new(layer, pairing),
    );
    rope.magnitude = attention.rope.as_ref().map_or(1.0, |main| main.magnitude);
    attention.indexer = Some(rope);
    attention
}

fn latent_layer(
    layer: &mut Layer,
    x: &mut Matrix,
    attention: &LatentAttention,
    usual: Scoring,
) -> Result<()> {
    let attended = layer.latent_attention(&layer.norm("attn_norm", x)?, attention)?;
    layer.add(x, attended)?;
    layer.add(
        x,
        dense_then_mixture(layer, &layer.norm("ffn_norm", x)?, usual)?,
    )
}

/// YaRN's factor goes into the scale of the scores, so that it reaches the values that do not turn.
/// From the file's strength, `cancelled` gives that of the factor which the rope loses in return.
fn with_yarn(layer: &Layer, cancelled: fn(f32) -> f32) -> LatentAttention {
    let mut rope = Rope::new(layer, Pairing::Neighbours);
    let tenth = layer.keys.number("rope.scaling.yarn_log_multiplier");
    let strength = 10.0 * tenth.unwrap_or(0.0);
    if rope.yarn_turns.is_some() && strength != 0.0 {
        rope.magnitude /= rope.mscale(cancelled(strength));
    }
    LatentAttention {
        gain: (rope.magnitude * rope.mscale(1.0) * rope.mscale(strength)).powi(2),
        ..LatentAttention::new(Some(rope))
    }
}

fn with_temperature(layer: &Layer, mut attention: LatentAttention) -> Result<LatentAttention> {
    if let Some(scale) = layer.keys.positive("attention.temperature_scale") {
        attention.temperature = Some(Temperature {
            scale,
            len: layer.keys.required("attention.temperature_length")?,
            offset: 0,
        });
    }
    Ok(attention)
}
