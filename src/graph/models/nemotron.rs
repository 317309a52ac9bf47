//! Nemotron-4 and Jais 2: layer norms and squared ReLU.

use super::{Graph, NormKind, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Attention, Pairing, RELU_SQUARED, Rope};

pub const NEMOTRON: Graph = Graph {
    norm: NormKind::Layer,
    biased: &["attn_norm", "ffn_norm", "output_norm"],
    ..Graph::new(|layer, x| {
        let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
        pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
            layer.feed_forward(inputs, RELU_SQUARED)
        })
    })
};
