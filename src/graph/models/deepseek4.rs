//! DeepSeek-V4: compressed attention and experts, between hyper-connections.

use super::hyper_connections::{self, Mix};
use super::{Graph, step35::limited_mixture};
use crate::error::Result;
use crate::graph::blocks::{Activation, Layer, Pairing, Rope, Routing, Scoring};
use crate::matrix::Matrix;

pub const DEEPSEEK4: Graph = Graph {
    start: hyper_connections::expand,
    finish: |scope, x| scope.norm("output_norm", &hyper_connections::merge(scope, x)?),
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, streams: &mut Matrix) -> Result<()> {
    const RATIOS: &str = "attention.compress_ratios";
    const BASE: &str = "attention.compress_rope_freq_base";
    let (keys, mut rope) = (layer.keys, Rope::new(layer, Pairing::Neighbours));
    let run = keys
        .item(RATIOS, layer.index)
        .ok_or_else(|| keys.bad(RATIOS))?;
    if run == 0 {
        rope.factor = 1.0;
    } else {
        rope.base = keys.positive(BASE).ok_or_else(|| keys.bad(BASE))?;
    }
    // YaRN changes only the frequencies.
    rope.magnitude = rope.yarn_turns.map_or(1.0, |_| rope.mscale(1.0).recip());
    let mix = Mix::new(layer, "hc_attn", streams)?;
    let inputs = layer.norm("attn_norm", &mix.input(layer, streams))?;
    let attended = layer.compressed_attention(&inputs, &rope, run)?;
    mix.add(layer, streams, &attended)?;

    let mut routing = Routing::from_keys(layer, Scoring::SqrtSoftplus)?;
    if layer.index < keys.count("hash_layer_count").unwrap_or(0) {
        routing = routing.assigned_by(layer, "ffn_gate_tid2eid", &layer.batch.tokens)?;
    }
    let mix = Mix::new(layer, "hc_ffn", streams)?;
    let inputs = layer.norm("ffn_norm", &mix.input(layer, streams))?;
    let fed = limited_mixture(layer, &inputs, Activation::LimitBeforeSilu, &routing)?;
    mix.add(layer, streams, &fed)
}
