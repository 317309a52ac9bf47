//! DeepSeek V2 and V3, and the models built like them: latent attention and experts.

use super::{Graph, bailingmoe2::dense_then_mixture};
use crate::error::Result;
use crate::graph::blocks::{Layer, Pairing, Rope, Scoring, Temperature};
use crate::matrix::Matrix;

pub const DEEPSEEK2: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let (keys, mut rope) = (layer.keys, Rope::new(layer, Pairing::Neighbours));
    // YaRN's factor goes into the scale of the scores, so that it reaches the values that do not turn.
    let tenth = keys.number("rope.scaling.yarn_log_multiplier");
    let strength = tenth
        .filter(|&tenth| tenth != 0.0)
        .map(|tenth| 10.0 * tenth);
    if rope.yarn_turns.is_some() && strength.is_some() {
        rope.magnitude /= rope.mscale(1.0);
    }
    let gain = (rope.magnitude * rope.mscale(1.0) * rope.mscale(strength.unwrap_or(0.0))).powi(2);
    let temperature = match keys.positive("attention.temperature_scale") {
        Some(scale) => Some(Temperature {
            scale,
            len: keys.required("attention.temperature_length")?,
            offset: 0,
        }),
        None => None,
    };
    let attended =
        layer.latent_attention(&layer.norm("attn_norm", x)?, &rope, gain, temperature)?;
    layer.add(x, attended)?;

    // The first files of GLM-4.7-Flash have no key for this, so llama.cpp knows them by their size.
    let usual = match (layer.layer_count(), layer.vocabulary_len()) {
        (47 | 48, 154_880) => Scoring::Sigmoid,
        _ => Scoring::Softmax,
    };
    layer.add(
        x,
        dense_then_mixture(layer, &layer.norm("ffn_norm", x)?, usual)?,
    )
}
